"""Evaluation defaults. The benchmarks prescribe most of them."""

from dataclasses import dataclass

RULE_NAMES = ("detrac", "mot", "coco", "model")
DEFAULT_SPLIT = "val"  # of a YOLO data file
MIN_VISIBILITY = 0.25  # a MOTChallenge person with a lower visible fraction is ignored in AP


@dataclass(frozen=True)
class EvaluationSettings:
    iou_thresholds: tuple[float, ...] = (0.5, 0.7)  # the first also applies to F1 and tracks
    ignore_threshold: float = 0.5  # overlap with an ignored box from which a box is ignored
    max_lowest_score: float = 0.2  # a result whose lowest score is higher gets a warning
    max_unlabelled_fraction: float = 0.05  # of predictions after the last label, without a warning
    max_boxes_per_frame: int = 5000  # for track metrics, which solve one assignment per frame


DEFAULT_EVALUATION = EvaluationSettings()
