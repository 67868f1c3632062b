"""How close counts from detections come to those that labelled tracks give.

    python benchmarks/counts.py TRUTH RESULT.json [TRUTH RESULT.json ...]

Ten lines cut each frame into sixths, both ways. A count is good if it is within 5% of the
reference, or within one object. There are two references: fgbr's counter on the true tracks, and a
plain rule that shares no code with it: how often the anchor of a true box changes side, by at least
a tenth of the box's size. It also counts excursions within the counter's hysteresis. Classes that
the labels lack, and regions that they ignore, are left out as in `fgbr eval`.
"""

import sys
from collections import Counter
from dataclasses import replace

import numpy as np

from fgbr_cli.analysis.metrics.rules import BoxTable, build_comparison
from fgbr_cli.analysis.trajectories import TrajectoryBuilder
from fgbr_cli.formats.detections import read_detections
from fgbr_cli.formats.labels import read_labels
from fgbr_cli.formats.scene import load_scene
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.structures import Array, Size

DIVISION_COUNT = 6
DEAD_BAND = 0.1  # box sizes
LINES = [(axis, index) for axis in "xy" for index in range(1, DIVISION_COUNT)]
DIRECTIONS = {"x": ("left", "right"), "y": ("up", "down")}

Counts = Counter[tuple[str, str]]


def count_side_changes(truth: BoxTable, size: Size) -> Counts:
    counts: Counts = Counter()
    for track in np.unique(truth.detections.tracks):
        x1, y1, x2, y2 = truth.detections.boxes[truth.detections.tracks == track].T
        band = DEAD_BAND * np.sqrt((x2 - x1) * (y2 - y1))
        for axis, index in LINES:
            anchor, extent = ((x1 + x2) / 2, size[0]) if axis == "x" else (y2, size[1])
            distance = anchor - extent * index / DIVISION_COUNT
            is_clear = abs(distance) > band
            is_clear[[0, -1]] = True
            for change in np.diff((distance[is_clear] > 0).astype(int)):
                counts[f"{axis}{index}", DIRECTIONS[axis][int(change > 0)]] += abs(int(change))
    return counts


def count_crossings(boxes: BoxTable, numbers: Array, times: list[float], size: Size) -> Counts:
    templates = {"x": "x{0}:{1},0,{1},1", "y": "y{0}:0,{1},1,{1}"}
    lines = [templates[axis].format(index, index / DIVISION_COUNT) for axis, index in LINES]
    builder = TrajectoryBuilder(load_scene(lines=lines).resolve(size))
    frames = zip(boxes.iter_frames(numbers), times, strict=True)
    trajectories = [trajectory for frame in frames for trajectory in builder.update(*frame)]
    trajectories += builder.finish()
    return Counter(
        (c.line, c.direction) for trajectory in trajectories for c in trajectory.crossings
    )


def print_report(truth: str, result: str) -> None:
    (labels,), saved = read_labels(truth), read_detections(result)
    results = [
        replace(r, detections=r.detections[r.detections.scores >= DetectionSettings().conf])
        for r in saved
    ]
    boxes, size = build_comparison(labels, results), saved.source.size
    numbers, times = np.array([r.number for r in results]), [r.time for r in results]
    detected = count_crossings(boxes.predictions, numbers, times, size)
    references = {
        "true tracks": count_crossings(boxes.ground_truth, numbers, times, size),
        "plain rule": count_side_changes(boxes.ground_truth, size),
    }
    keys = sorted(sum(references.values(), detected))  # the directions with any crossing
    print(
        f"\n{result}\n{'':12}"
        + "".join(f"{line} {direction[0]}".rjust(5) for line, direction in keys)
    )
    print(f"{'detections':12}" + "".join(f"{detected[key]:5}" for key in keys))
    for name, expected in references.items():
        errors = {key: abs(detected[key] - expected[key]) for key in keys}
        good_count = sum(error <= max(1, 0.05 * expected[key]) for key, error in errors.items())
        verdict = (
            f"{good_count} of {len(keys)} good, off by {sum(errors.values())} in {expected.total()}"
        )
        print(f"{name:12}" + "".join(f"{expected[key]:5}" for key in keys), verdict, sep="   ")


if __name__ == "__main__":
    if len(sys.argv) < 3 or not len(sys.argv) % 2:
        sys.exit(__doc__)
    for pair in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        print_report(*pair)
