"""What skipping frames costs in counts and saves in time, and what each part contributes.

    python benchmarks/gating.py VIDEO... --work DIR [--only NAME,...]

Each variant's detections are saved in DIR, and reused if they are there. Five horizontal and five
vertical lines cross each video. A variant's error is the sum, over lines and directions, of the
absolute differences from the counts of every-frame detection.
"""

import argparse
import math
import time
from collections import Counter
from pathlib import Path

import cv2

from fgbr_cli import Pipeline, VideoReader
from fgbr_cli.analysis.trajectories import TrajectoryBuilder
from fgbr_cli.formats.detections import open_writer, read_detections
from fgbr_cli.formats.scene import load_scene
from fgbr_cli.settings.detection import PipelineSettings, SchedulingSettings, StageSettings
from fgbr_cli.structures import Summary

POSITIONS = (0.2, 0.35, 0.5, 0.65, 0.8)
LINES = [
    *(f"h{index}:0,{y},1,{y}" for index, y in enumerate(POSITIONS)),
    *(f"v{index}:{x},0,{x},1" for index, x in enumerate(POSITIONS)),
]
# Whole frames at the interval that the tracks set, with no repeats and no bisection.
BLIND_SCHEDULING = SchedulingSettings(
    min_blob_area=2**31, min_crossing_step=math.inf, max_refresh_seconds=0, max_repeat_seconds=0
)
VARIANTS = {
    "every-frame": {"every_frame": True},
    "default": {},
    "no-foreground": {"tuning": PipelineSettings(scheduling=BLIND_SCHEDULING)},
    "no-second-stage": {"tuning": PipelineSettings(stages=StageSettings(min_refine_score=2))},
    "fast": {"preset": "fast"},
}


def save_detections(pipeline: Pipeline, video: Path, output_path: Path) -> None:
    """Write the detections, and beside them the processor seconds that they took."""
    with VideoReader(video, end=0.1) as reader:
        list(pipeline.detect(reader))  # loads the networks
    start_time = time.process_time()
    with VideoReader(video) as reader, output_path.open("wb") as stream:
        writer = open_writer(stream, "json", pipeline.describe(reader))
        for result in pipeline.detect(reader):
            writer.write(result)
        writer.close(Summary(result.number))
    output_path.with_suffix(".seconds").write_text(str(time.process_time() - start_time))


def count_crossings(path: Path) -> Counter:
    saved = read_detections(path)
    builder = TrajectoryBuilder(load_scene(lines=LINES).resolve(saved.source.size))
    trajectories = [
        each for frame in saved for each in builder.update(frame.detections, frame.time)
    ]
    trajectories += builder.finish()
    return Counter((c.line, c.direction) for each in trajectories for c in each.crossings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--only", default=",".join(VARIANTS))
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(1)
    references: dict[Path, Counter] = {}
    for name in dict.fromkeys(["every-frame", *arguments.only.split(",")]):
        pipeline, rows = Pipeline(device="cpu", threads=1, **VARIANTS[name]), []
        for video in arguments.videos:
            path = arguments.work / f"{video.stem}.{name}.json"
            if not path.with_suffix(".seconds").exists():
                save_detections(pipeline, video, path)
            counts = count_crossings(path)
            expected = references.setdefault(video, counts)
            error_count = (counts - expected).total() + (expected - counts).total()
            seconds = float(path.with_suffix(".seconds").read_text())
            rows.append((error_count, expected.total(), seconds))
            print(
                f"{video.stem:28}{name:17}{error_count:5} of {expected.total():4}{seconds:8.1f} s"
            )
        error_count, total, seconds = map(sum, zip(*rows, strict=True))
        share = error_count / max(total, 1)
        print(
            f"{'all':28}{name:17}{error_count:5} of {total:4}{seconds:8.1f} s {share:6.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
