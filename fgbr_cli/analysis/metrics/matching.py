"""Greedy matching of predictions to ground truth, for all frames at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fgbr_cli.analysis.metrics.rules import IOU_TOLERANCE, BoxTable, Comparison
from fgbr_cli.geometry.boxes import compute_ioa, compute_iou
from fgbr_cli.settings.classes import LABELS, OBJECT
from fgbr_cli.structures import Array

IGNORED, FALSE_POSITIVE, TRUE_POSITIVE = -1, 0, 1

_PAIR_BATCH_SIZE = 2**15  # so that a batch stays in the CPU cache


@dataclass(frozen=True)
class Matches:
    """The outcome of each prediction, in order of descending score."""

    frame_count: int
    ground_truth_counts: Array  # indexed like LABELS
    scores: Array
    classes: Array
    outcomes: dict[float, Array]  # IGNORED, FALSE_POSITIVE or TRUE_POSITIVE, by IoU threshold

    @classmethod
    def concatenate(cls, parts: Sequence["Matches"]) -> "Matches":
        """Pool recordings that were matched under the same rules."""
        scores = np.concatenate([part.scores for part in parts])
        order = np.argsort(-scores, kind="stable")
        return cls(
            sum(part.frame_count for part in parts),
            np.sum([part.ground_truth_counts for part in parts], axis=0),
            scores[order],
            np.concatenate([part.classes for part in parts])[order],
            {
                threshold: np.concatenate([part.outcomes[threshold] for part in parts])[order]
                for threshold in parts[0].outcomes
            },
        )


def match_predictions(comparison: Comparison, class_map: Array) -> Matches:
    """Match each prediction, by descending score, to the free true box with the highest IoU.

    Args:
        comparison: The boxes and the rules.
        class_map: The scoring class of each label. Only boxes of one scoring class can match.
    """
    rules, settings, ground_truth = comparison.rules, comparison.settings, comparison.ground_truth
    predictions = comparison.predictions
    predictions = predictions[np.argsort(-predictions.detections.scores, kind="stable")]
    if rules.max_detections:
        predictions = predictions[_compute_ranks(predictions, class_map) < rules.max_detections]
    classes = class_map[predictions.detections.labels]
    true_classes = class_map[ground_truth.detections.labels]
    thresholds = sorted({*settings.iou_thresholds, *rules.averaged_ious})

    indices, true_indices, ious = find_overlaps(
        predictions, ground_truth, compute_iou, thresholds[0]
    )
    pairs = np.flatnonzero(classes[indices] == true_classes[true_indices])
    pairs = pairs[np.lexsort((-ious[pairs], indices[pairs]))]
    ignored_overlaps = _compute_ignored_overlaps(comparison, predictions, class_map)

    outcomes = {}
    for threshold in thresholds:
        ignore_threshold = threshold if rules.ignore_mode == "crowd" else settings.ignore_threshold
        outcome = np.where(ignored_overlaps >= ignore_threshold, IGNORED, FALSE_POSITIVE)
        eligible = pairs[ious[pairs] >= threshold - IOU_TOLERANCE]
        matched = _match_greedily(indices[eligible].tolist(), true_indices[eligible].tolist())
        outcome[matched] = TRUE_POSITIVE
        outcomes[threshold] = outcome.astype(np.int8)
    true_counts = np.bincount(true_classes, minlength=len(LABELS))
    scores = predictions.detections.scores
    return Matches(comparison.frame_count, true_counts, scores, classes, outcomes)


def find_overlaps(
    table: BoxTable,
    other_table: BoxTable,
    compute_overlap: Callable[[Array, Array], Array],
    min_overlap: float,
) -> tuple[Array, Array, Array]:
    """Find the pairs of boxes in the same frame that overlap by at least `min_overlap`.

    `other_table` must be ordered by frame. Returns the row indices into `table` (ascending) and
    `other_table`, and the overlaps.
    """
    starts = np.searchsorted(other_table.frame_numbers, table.frame_numbers)
    pair_counts = np.searchsorted(other_table.frame_numbers, table.frame_numbers, "right") - starts
    boxes, other_boxes = (each.detections.boxes.astype(float) for each in (table, other_table))
    other_lefts, other_rights = other_boxes[:, 0].copy(), other_boxes[:, 2].copy()
    batch_starts = np.flatnonzero(np.diff(np.cumsum(pair_counts) // _PAIR_BATCH_SIZE)) + 1
    parts = []
    for batch in np.split(np.arange(len(table)), batch_starts):
        counts = pair_counts[batch]
        indices = np.repeat(batch, counts)
        offsets = np.repeat(starts[batch] - counts.cumsum() + counts, counts)
        other_indices = np.arange(len(indices)) + offsets
        overlaps_in_x = other_lefts[other_indices] < np.repeat(boxes[batch, 2], counts)
        overlaps_in_x &= other_rights[other_indices] > np.repeat(boxes[batch, 0], counts)
        indices, other_indices = indices[overlaps_in_x], other_indices[overlaps_in_x]
        overlaps = compute_overlap(boxes[indices], other_boxes[other_indices])
        keep_mask = (overlaps >= min_overlap - IOU_TOLERANCE) & (overlaps > 0)
        parts.append((indices[keep_mask], other_indices[keep_mask], overlaps[keep_mask]))
    indices, other_indices, overlaps = map(np.concatenate, zip(*parts, strict=True))
    return indices, other_indices, overlaps


def _match_greedily(indices: list[int], true_indices: list[int]) -> list[int]:
    """Return the matched predictions, from pairs that are grouped by prediction, best first."""
    prediction_by_truth: dict[int, int] = {}
    last_matched = None
    for index, true_index in zip(indices, true_indices, strict=True):
        if index != last_matched and true_index not in prediction_by_truth:
            prediction_by_truth[true_index] = last_matched = index
    return list(prediction_by_truth.values())


def _compute_ranks(predictions: BoxTable, class_map: Array) -> Array:
    """Return each row's index among the rows of its frame and class."""
    groups = predictions.frame_numbers * len(LABELS) + class_map[predictions.detections.labels]
    order = np.argsort(groups, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _compute_ignored_overlaps(
    comparison: Comparison, predictions: BoxTable, class_map: Array
) -> Array:
    """Return each prediction's highest overlap with an ignored box that applies to its class."""
    compute_overlap = compute_iou if comparison.rules.ignore_mode == "distractor" else compute_ioa
    indices, ignored_indices, overlaps = find_overlaps(
        predictions, comparison.ignored, compute_overlap, comparison.settings.ignore_threshold
    )
    ignored_labels = comparison.ignored.detections.labels[ignored_indices]
    applies = class_map[ignored_labels] == class_map[predictions.detections.labels[indices]]
    applies |= ignored_labels == OBJECT
    max_overlaps = np.zeros(len(predictions))
    np.maximum.at(max_overlaps, indices[applies], overlaps[applies] + IOU_TOLERANCE)
    return max_overlaps
