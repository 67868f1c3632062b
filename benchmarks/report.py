"""The CPU time and peak memory of `fgbr count` and `fgbr report` on synthetic saved detections.

    python benchmarks/report.py DIRECTORY [--objects 100000] [--days 7] [--fps 1]

One calibrated camera watches a four-arm junction with morning and evening peaks. Each object
crosses two lines. There is no video, so thumbnails are not measured. DIRECTORY keeps the outputs.
A higher --fps adds frames and no objects, which shows that memory does not depend on them.
"""

import argparse
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

DAY_SECONDS = 86_400
PASSAGE_SECONDS = 6
CENTER = (320, 240)
ARM_POINTS = np.array([(320, 50), (590, 240), (320, 450), (50, 240)])
SCENE = """\
lines.North.points = [[220, 130], [420, 130]]
lines.East.points = [[470, 160], [470, 320]]
lines.South.points = [[220, 360], [420, 360]]
lines.West.points = [[170, 160], [170, 320]]
calibration.image_points = [[0, 0], [640, 0], [640, 480], [0, 480]]
calibration.world_points = [[0, 0], [80, 0], [80, 60], [0, 60]]
"""


def write_day(path: Path, object_count: int, fps: float, rng: np.random.Generator) -> None:
    hours = rng.choice([8, 13, 17.5], object_count) + rng.normal(0, 2, object_count)
    detections_by_frame = defaultdict(list)
    for track, start in enumerate(np.sort(hours % 23.99 * 3600), 1):
        origin, destination = ARM_POINTS[rng.choice(4, 2, replace=False, p=[0.4, 0.1, 0.3, 0.2])]
        xs, ys = np.transpose([origin, CENTER, destination])
        label = rng.choice(["car", "van", "truck", "bus"], p=[0.8, 0.1, 0.07, 0.03])
        score, seconds = round(rng.uniform(0.4, 0.95), 2), PASSAGE_SECONDS * rng.uniform(0.8, 1.3)
        frame_count = round(seconds * fps)
        positions = np.linspace(0, 2, frame_count + 1)
        points = np.round([np.interp(positions, (0, 1, 2), values) for values in (xs, ys)], 1)
        for step, (x, y) in enumerate(points.T.tolist()):
            box = [x - 20, y - 30, x + 20, y]
            detection = {"box": box, "label": label, "score": score, "track": track}
            detections_by_frame[int(start * fps) + step].append(detection)
    source = {"path": f"{path.stem}.mp4", "width": 640, "height": 480, "fps": fps}
    header = json.dumps({"format": "fgbr-detections", "version": 1, "source": source})
    frame_count = round(DAY_SECONDS * fps)
    with path.open("w") as file:
        file.write(f'{header[:-1]},\n"frames": [\n')
        for index in range(frame_count):
            detections = detections_by_frame.get(index, [])
            frame = {"frame": index + 1, "time": index / fps, "detections": detections}
            file.write(json.dumps(frame) + (",\n" if index < frame_count - 1 else "\n"))
        file.write(f'],\n"summary": {json.dumps({"frames": frame_count, "gaps": []})}}}\n')


def measure_command(directory: Path, command: str, output_name: str) -> None:
    arguments = [command, "input", "--scene", "scene.toml", "-o", output_name, "--force", "-q"]
    process = subprocess.Popen([sys.executable, "-m", "fgbr_cli", *arguments], cwd=directory)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    print(
        f"{output_name}: {usage.ru_utime + usage.ru_stime:.1f} CPU s, "
        f"{usage.ru_maxrss / 1024:.0f} MiB, {(directory / output_name).stat().st_size / 1e6:.1f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--objects", type=int, default=100_000)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--fps", type=float, default=1)
    arguments = parser.parse_args()
    (arguments.directory / "input").mkdir(parents=True)
    (arguments.directory / "scene.toml").write_text(SCENE)
    rng = np.random.default_rng(0)
    for day in range(1, arguments.days + 1):
        path = arguments.directory / "input" / f"junction_202407{day:02}_000000.json"
        write_day(path, round(arguments.objects / arguments.days), arguments.fps, rng)
    measure_command(arguments.directory, "count", "counts.csv")
    for output_name in "study.html", "study.xlsx":
        measure_command(arguments.directory, "report", output_name)


if __name__ == "__main__":
    main()
