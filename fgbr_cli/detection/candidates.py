"""Boxes with class probabilities, decoded from the first stage's outputs."""

import math
from dataclasses import dataclass

import numpy as np

from fgbr_cli.geometry.boxes import apply_deltas, get_sizes
from fgbr_cli.geometry.scalars import blend_boxes, compute_pair_iou, read_box, write_box
from fgbr_cli.geometry.suppression import run_nms
from fgbr_cli.jit import compile_kernel
from fgbr_cli.settings.classes import CLASS_GROUPS, STAGE_CLASSES
from fgbr_cli.structures import Array

_GROUPS = np.array(CLASS_GROUPS[: len(STAGE_CLASSES)], np.int32)
_MAX_GROUP_SIZE = int(np.bincount(_GROUPS).max())


@dataclass(frozen=True)
class Candidates:
    boxes: Array  # (n, 4)
    class_probabilities: Array  # (n, len(STAGE_CLASSES)) independent sigmoid outputs

    @classmethod
    def concatenate(cls, *parts: "Candidates") -> "Candidates":
        return cls(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.class_probabilities for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Array | slice) -> "Candidates":
        return Candidates(self.boxes[rows], self.class_probabilities[rows])

    @property
    def labels(self) -> Array:
        return self.class_probabilities.argmax(1)

    @property
    def scores(self) -> Array:
        """The largest sum over a class group: half car and half truck is a certain vehicle."""
        return _compute_scores(np.ascontiguousarray(self.class_probabilities, np.float32))


NO_CANDIDATES = Candidates(np.zeros((0, 4), "f4"), np.zeros((0, len(STAGE_CLASSES)), "f4"))


def compute_sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-np.maximum(logits, -30)))


def compute_min_logit(min_score: float) -> float:
    """Return the logit that some class of a box must exceed for its score to reach `min_score`."""
    probability = min_score / _MAX_GROUP_SIZE
    return math.log(probability / (1 - probability))


def decode_candidates(logits: Array, deltas: Array, anchors: Array, min_score: float) -> Candidates:
    """Apply `deltas` to `anchors`, one row each, and keep the boxes that reach `min_score`."""
    candidates = Candidates(apply_deltas(anchors, deltas), compute_sigmoid(logits))
    return candidates[candidates.scores >= min_score]


def suppress_candidates(
    candidates: Candidates, iou_threshold: float, max_count: int, by_group: bool = True
) -> Candidates:
    """Return the result of non-maximum suppression, best first."""
    sizes = get_sizes(candidates.boxes)
    has_size = np.minimum(sizes[:, 0], sizes[:, 1]) >= 1
    if not has_size.all():
        candidates = candidates[has_size]
    groups = _GROUPS[candidates.labels] * by_group
    rows = run_nms(candidates.boxes, candidates.scores, groups, iou_threshold)
    return candidates[rows[:max_count]]


def vote_boxes(
    kept: Candidates, voters: Candidates, iou_threshold: float, min_score: float
) -> Candidates:
    """Replace each box by the mean of the `voters` that overlap it, which include itself.

    Boxes under `min_score` neither vote nor move.
    """
    arrays = kept.boxes.astype(np.float32), kept.scores, voters.boxes.astype(np.float32)
    boxes = _vote_boxes(*arrays, voters.scores, iou_threshold, min_score)
    return Candidates(boxes, kept.class_probabilities)


@compile_kernel
def _compute_scores(class_probabilities: Array) -> Array:
    scores = np.zeros(len(class_probabilities), np.float32)
    for row, probabilities in enumerate(class_probabilities):
        for group in range(_GROUPS[-1] + 1):
            total = 0.0
            for label, probability in enumerate(probabilities):
                if _GROUPS[label] == group:
                    total += probability
            scores[row] = max(scores[row], min(total, 1.0))
    return scores


@compile_kernel
def _vote_boxes(
    boxes: Array,
    scores: Array,
    voter_boxes: Array,
    voter_scores: Array,
    iou_threshold: float,
    min_score: float,
) -> Array:
    for index, row in enumerate(boxes):
        box = mean = read_box(row)
        weight_sum = 0.0
        for voter_index, score in enumerate(voter_scores):
            voter = read_box(voter_boxes[voter_index])
            is_eligible = min(scores[index], score) >= min_score
            if is_eligible and compute_pair_iou(box, voter) >= iou_threshold:
                weight_sum += score * score
                mean = blend_boxes(mean, voter, score * score / weight_sum)
        write_box(row, mean)
    return boxes
