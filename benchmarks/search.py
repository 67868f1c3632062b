"""Time a first and a repeated `fgbr search` over a synthetic archive.

python benchmarks/search.py [--objects 100000] [--files 500]
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np

from fgbr_cli.formats.detections import open_writer
from fgbr_cli.settings.classes import COLORS, LABELS
from fgbr_cli.structures import Detections, FrameResult, Source, Summary

LANE_COUNT, FRAMES_PER_OBJECT = 10, 4
QUERIES = (
    "--classes car --color red",
    "--classes car --color red",
    "--classes person --color blue --after 22:00 --before 06:00 --camera camera1",
    "--classes car",
)


def write_recording(path: Path, object_count: int, random: np.random.Generator) -> None:
    """Objects cross in lanes, LANE_COUNT at a time, at 2 fps."""
    lanes, number = np.arange(LANE_COUNT), 0
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as stream:
        source = Source(f"{path.stem}.mp4", 640, 360, fps=2, recording_id=random.bytes(16).hex())
        writer = open_writer(stream, "json", source)
        for first_track in range(1, object_count + 1, LANE_COUNT):
            labels = random.choice([LABELS.index("car"), LABELS.index("person")], LANE_COUNT)
            colors = np.column_stack([random.integers(2, len(COLORS), LANE_COUNT), 0 * lanes])
            for step in range(FRAMES_PER_OBJECT):
                boxes = lanes[:, None] * (0, 35, 0, 35) + (100 * step + 50, 2, 100 * step + 90, 32)
                detections = Detections.create(
                    boxes, 0.9, labels, first_track + lanes, colors=colors
                )
                writer.write(FrameResult(number + 1, number / 2, detections))
                number += 1
        writer.close(Summary(number))


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=100_000)
    parser.add_argument("--files", type=int, default=500)
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        archive, output = Path(name, "archive"), Path(name, "matches.csv")
        archive.mkdir()
        for index in range(arguments.files):
            start_time = datetime(2026, 3, 9) + timedelta(hours=index // 4)
            path = archive / f"camera{index % 4}" / f"{start_time:%Y%m%d_%H%M%S}.json"
            write_recording(path, arguments.objects // arguments.files, random)
        command = [sys.executable, "-m", "fgbr_cli", "search", archive]
        command += ["-o", output, "--force", "-q"]
        environment = os.environ | {"XDG_CACHE_HOME": name}
        for query in QUERIES:
            start, cpu_start = time.monotonic(), get_child_cpu_seconds()
            subprocess.run([*command, *query.split()], check=True, env=environment)
            seconds, cpu_seconds = time.monotonic() - start, get_child_cpu_seconds() - cpu_start
            match_count = len(output.read_text().splitlines()) - 1
            print(
                f"{seconds:6.2f} s, {cpu_seconds:6.2f} s of CPU, {match_count:6} matches: {query}"
            )
