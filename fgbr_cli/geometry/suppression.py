"""Overlaps within sets of boxes: non-maximum suppression, best matches and box fusion."""

import numpy as np

from fgbr_cli.geometry.scalars import compute_pair_iou, read_box
from fgbr_cli.jit import compile_kernel
from fgbr_cli.structures import Array


def run_nms(boxes: Array, scores: Array, groups: Array, iou_threshold: float) -> Array:
    """Return the indices, best first, of the boxes that no better kept box of their group covers.

    `boxes` are (n, 4), and `scores` and `groups` are (n,).
    """
    order = np.argsort(-scores, kind="stable")
    return _suppress_boxes(np.array(boxes, float), groups.astype(int), order, iou_threshold)


def find_best_matches(boxes: Array, others: Array) -> tuple[Array, Array]:
    """Return each box's largest IoU with `others`, or 0, and the row that has it."""
    return _find_best_matches(np.array(boxes, float), np.array(others, float))


def fuse_boxes(boxes: Array, weights: Array) -> Array:
    """Return weighted means of the (n, 4) `boxes`, one for each row of the (..., n) `weights`."""
    return weights @ boxes / weights.sum(-1, keepdims=True)


@compile_kernel
def _suppress_boxes(boxes: Array, groups: Array, order: Array, iou_threshold: float) -> Array:
    kept, count = np.zeros(len(order), np.int64), 0
    for index in order:
        box = read_box(boxes[index])
        for other in kept[:count]:
            is_rival = groups[other] == groups[index]
            if is_rival and compute_pair_iou(box, read_box(boxes[other])) > iou_threshold:
                break
        else:
            kept[count], count = index, count + 1
    return kept[:count]


@compile_kernel
def _find_best_matches(boxes: Array, others: Array) -> tuple[Array, Array]:
    ious, rows = np.zeros(len(boxes)), np.zeros(len(boxes), np.int64)
    for index, box in enumerate(boxes):
        for row, other in enumerate(others):
            iou = compute_pair_iou(read_box(box), read_box(other))
            if iou > ious[index]:
                ious[index], rows[index] = iou, row
    return ious, rows
