"""Print the confusion matrix of vehicles and two-wheelers on labelled stills.

    python benchmarks/classes.py LABELS... [--weights FILE] [--max-images N]

An object counts if a detection of its class group overlaps it. Where a label set has no van
class, a detected van counts as a car.
"""

import argparse
from pathlib import Path

import numpy as np

from fgbr_cli import Pipeline
from fgbr_cli.formats.labels import read_labels
from fgbr_cli.geometry.boxes import compute_iou
from fgbr_cli.settings.classes import CLASS_GROUPS, CLASSES, PERSON, TWO_WHEELERS
from fgbr_cli.structures import Labels
from fgbr_cli.video.images import read_image

VEHICLE_IOU = 0.5
TWO_WHEELER_IOU = 0.35  # lower, since a box may or may not include the rider
CAR, VAN = CLASSES.index("car"), CLASSES.index("van")
REPORTED_CLASSES = ("bicycle", "motorcycle", "car", "van", "bus", "truck")


def compute_confusion(pipeline: Pipeline, labels: Labels, max_image_count: int) -> np.ndarray:
    """Return counts by true class and detected class, on images that show more than cars."""
    frames = [f for f in labels.frames.values() if {*f.objects.labels.tolist()} - {PERSON, CAR}]
    confusion, groups = np.zeros((len(CLASSES), len(CLASSES)), int), np.array(CLASS_GROUPS)
    for truth in frames[:: max(1, -(-len(frames) // max_image_count))]:
        [result] = pipeline.detect([read_image(truth.image)], fps=1)
        detections = result.detections
        for box, label in zip(truth.objects.boxes, truth.objects.labels.tolist(), strict=True):
            ious = compute_iou(detections.boxes, box) * (groups[detections.labels] == groups[label])
            if ious.max(initial=0) >= (TWO_WHEELER_IOU if label in TWO_WHEELERS else VEHICLE_IOU):
                detected = detections.labels[ious.argmax()]
                confusion[
                    label, CAR if detected == VAN and "van" not in labels.classes else detected
                ] += 1
    return confusion


def print_confusion(title: str, confusion: np.ndarray) -> None:
    indices = [CLASSES.index(name) for name in REPORTED_CLASSES]
    print(f"\n| {title} | {' | '.join(REPORTED_CLASSES)} | Correct |\n" + "|---" * 8 + "|")
    for index in indices:
        if total := confusion[index].sum():
            counts = " | ".join(map(str, confusion[index, indices]))
            print(
                f"| {CLASSES[index]} | {counts} | {confusion[index, index] / total:.0%} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("labels", type=Path, nargs="+")
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--max-images", type=int, default=100, help="from each label set")
    arguments = parser.parse_args()
    pipeline, matrices = Pipeline(weights=arguments.weights, conf=0.25, threads=1), []
    for labels in (labels for path in arguments.labels for labels in read_labels(path)):
        matrices.append(compute_confusion(pipeline, labels, arguments.max_images))
        print_confusion(labels.path.stem, matrices[-1])
    print_confusion("All", np.sum(matrices, 0))


if __name__ == "__main__":
    main()
