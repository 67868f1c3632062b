"""Score the colours that detection saves, and measure their share of its CPU time.

python benchmarks/colors.py VIDEO_DIRECTORY

color_labels.csv is model-labelled, from two enlarged views of each track and without its predicted
colour, in public CCTV clips that the network was not fitted on. Each row is a box in one frame. The
tracks are a random draw of up to 10 from each clip, among the people and four-wheeled vehicles that
reach 24 pixels (the square root of the area), without false detections and repeats of a parked car.
A colour is empty where the views fit two names or none. Those rows are not scored, nor are the
tracks that the detector misses.
"""

import argparse
import csv
import time
from collections import Counter, defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np

from fgbr_cli import Pipeline, VideoReader
from fgbr_cli.geometry.boxes import compute_iou
from fgbr_cli.settings.classes import COLORS, PERSON
from fgbr_cli.tracking.attributes import AttributeSampler

LABELS_PATH = Path(__file__).with_name("color_labels.csv")
SECONDS = 3  # of each video; the labelled frames lie within them
ADJACENT_SHADES = {"black", "gray"}, {"gray", "white"}


def predict_colors(pipeline: Pipeline, path: Path, rows: list[dict[str, str]]) -> list[list[str]]:
    """Return the final colours of the track that matches each row, or [] if there is none.

    A vehicle has one colour, and a person two.
    """
    with VideoReader(path, end=SECONDS) as reader:
        frames = {result.number: result.detections for result in pipeline.detect(reader)}
    track_colors = {
        track: [COLORS[code] for code in codes]
        for detections in frames.values()
        for track, codes in zip(detections.tracks.tolist(), detections.colors, strict=True)
        if track and codes.any()
    }
    predictions = []
    for row in rows:
        detections = frames[int(row["frame"])]
        box = np.array([float(row[name]) for name in ("x1", "y1", "x2", "y2")])
        ious = compute_iou(box, detections.boxes) * (detections.tracks > 0)
        if ious.max(initial=0) < 0.5:
            predictions.append([])
        else:
            names = track_colors.get(detections.tracks[ious.argmax()], [COLORS[0]] * 2)
            predictions.append(names if detections.labels[ious.argmax()] == PERSON else names[:1])
    return predictions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    directory = parser.parse_args().directory
    rows_by_video = defaultdict(list)
    with LABELS_PATH.open() as stream:
        for row in csv.DictReader(stream):
            if row["color"] or row["lower_color"]:
                rows_by_video[row["video"]].append(row)

    color_seconds, sample_colors = 0.0, AttributeSampler.sample_colors

    def time_sampling(*arguments):
        nonlocal color_seconds
        start = time.thread_time()
        sample_colors(*arguments)
        color_seconds += time.thread_time() - start

    pipeline = Pipeline(threads=1)
    predict_colors(pipeline, directory / max(rows_by_video), [])  # loads or compiles the kernels
    start = time.process_time()
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    with patch.object(AttributeSampler, "sample_colors", time_sampling):
        for name, rows in rows_by_video.items():
            predictions = predict_colors(pipeline, directory / name, rows)
            for row, prediction in zip(rows, predictions, strict=True):
                for column, predicted in zip(("color", "lower_color"), prediction, strict=False):
                    if not row[column]:
                        continue
                    expected = row[column]
                    part = "body" if len(prediction) == 1 else f"person's {column}"
                    totals[f"{column} {predicted}"]["predicted"] += 1
                    for group in (column, part, f"{column} {expected}"):
                        totals[group]["tracks"] += 1
                        totals[group]["correct"] += predicted == expected
                        totals[group]["adjacent shade"] += {predicted, expected} in ADJACENT_SHADES
    for group, counts in sorted(totals.items()):
        print(f"{group:24}", ", ".join(f"{key} {count}" for key, count in counts.items()))
    print(f"colours took {color_seconds / (time.process_time() - start):.1%} of the CPU time")


if __name__ == "__main__":
    main()
