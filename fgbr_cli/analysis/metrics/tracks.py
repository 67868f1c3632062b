"""CLEAR MOT (MOTA), identity (IDF1) and HOTA metrics, with the same results as TrackEval.

Only pairs of boxes that overlap are stored, so memory is linear in the number of boxes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from fgbr_cli.analysis.metrics.matching import find_overlaps
from fgbr_cli.analysis.metrics.rules import IOU_TOLERANCE, BoxTable, Comparison
from fgbr_cli.geometry.boxes import compute_ioa, compute_iou
from fgbr_cli.settings.classes import OBJECT
from fgbr_cli.structures import NO_TRACK, Array, Detections

_HOTA_THRESHOLDS = np.arange(1, 20) / 20
_CONTINUITY_BONUS = 1000  # CLEAR keeps the previous frame's pairs before it maximizes IoU


@dataclass(frozen=True)
class TrackCounts:
    """The sums from which the metrics follow. Those of several recordings add up."""

    ground_truth_count: int
    prediction_count: int
    clear_true_positives: int
    id_switches: int
    identity_true_positives: int
    hota_true_positives: Array  # one value per HOTA threshold
    association_sums: Array  # the sum of the true positives' association scores, likewise

    @classmethod
    def sum_recordings(cls, parts: Sequence["TrackCounts"]) -> "TrackCounts":
        sums: list[Any] = [sum(getattr(part, each.name) for part in parts) for each in fields(cls)]
        return cls(*sums)

    def compute_metrics(self) -> dict[str, float]:
        """Return the metrics under their keys in a scores file."""
        box_count = self.ground_truth_count + self.prediction_count
        false_positives = self.prediction_count - self.clear_true_positives
        net_true_positives = self.clear_true_positives - false_positives - self.id_switches
        deta = self.hota_true_positives / np.maximum(box_count - self.hota_true_positives, 1)
        assa = self.association_sums / np.maximum(self.hota_true_positives, 1)
        return {
            "mota": net_true_positives / max(self.ground_truth_count, 1),
            "idf1": 2 * self.identity_true_positives / max(box_count, 1),
            "hota": float(np.sqrt(deta * assa).mean()),
            "deta": float(deta.mean()),
            "assa": float(assa.mean()),
            "false_positives": false_positives,
            "misses": self.ground_truth_count - self.clear_true_positives,
            "id_switches": self.id_switches,
        }


class _OverlapGraph:
    """The bipartite graph of true and predicted boxes that overlap in the same frame.

    The attributes have one value per edge, and edges are ordered by true row.
    """

    def __init__(self, ground_truth: BoxTable, predictions: BoxTable) -> None:
        self._tables = ground_truth, predictions
        self.true_rows, self.predicted_rows, self.ious = find_overlaps(
            ground_truth, predictions, compute_iou, 0
        )

    def iter_frames(self) -> Iterator[tuple[slice, slice, slice]]:
        """Yield the edges, true rows and predicted rows of each frame with both kinds of box."""
        numbers = np.intersect1d(self._tables[0].frame_numbers, self._tables[1].frame_numbers)
        slices = (table.find_slices(numbers) for table in self._tables)
        for true_rows, predicted_rows in zip(*slices, strict=True):
            edges = slice(*self.true_rows.searchsorted([true_rows.start, true_rows.stop]))
            yield edges, true_rows, predicted_rows

    def match_frame(self, frame: tuple[slice, slice, slice], weights: Array) -> Array:
        """Return the edges of a maximum-weight matching. `weights` has one per edge of `frame`."""
        from scipy.optimize import linear_sum_assignment

        edges, true_rows, predicted_rows = frame
        rows = self.true_rows[edges] - true_rows.start
        columns = self.predicted_rows[edges] - predicted_rows.start
        # The whole frame's matrix, as in TrackEval, so that ties are resolved in the same way.
        shape = true_rows.stop - true_rows.start, predicted_rows.stop - predicted_rows.start
        costs = np.zeros(shape)
        costs[rows, columns] = -weights
        matched_rows, matched_columns = linear_sum_assignment(costs)
        column_by_row = np.full(len(costs), -1)
        column_by_row[matched_rows] = matched_columns
        return edges.start + np.flatnonzero((column_by_row[rows] == columns) & (weights > 0))

    def match_all_frames(self, weights: Array) -> Array:
        matches = [self.match_frame(frame, weights[frame[0]]) for frame in self.iter_frames()]
        return np.concatenate([np.zeros(0, int), *matches])


def has_tracks(comparison: Comparison) -> bool:
    true_ids = comparison.ground_truth.detections.tracks
    predicted_ids = comparison.predictions.detections.tracks
    return bool(
        len(true_ids) and (true_ids != NO_TRACK).all() and (predicted_ids != NO_TRACK).any()
    )


def score_tracks(comparison: Comparison) -> TrackCounts:
    """Score every prediction that has a track id, regardless of its score and class.

    Raises:
        ValueError: If a frame has one track id twice, or more boxes than the limit.
    """
    threshold = comparison.settings.iou_thresholds[0] - IOU_TOLERANCE
    ground_truth, predictions = _select_boxes(comparison, threshold)
    true_tracks = _index_tracks(ground_truth, "labels")
    predicted_tracks = _index_tracks(predictions, "result")
    graph = _OverlapGraph(ground_truth, predictions)

    # A pair is a true track and a predicted track with at least one edge between them.
    true_lengths, predicted_lengths = np.bincount(true_tracks), np.bincount(predicted_tracks)
    base = max(len(predicted_lengths), 1)
    keys = true_tracks[graph.true_rows] * base + predicted_tracks[graph.predicted_rows]
    pair_keys, edge_pairs = np.unique(keys, return_inverse=True)
    pair_true, pair_predicted = np.divmod(pair_keys, base)
    pair_lengths = true_lengths[pair_true] + predicted_lengths[pair_predicted]

    is_eligible = graph.ious >= threshold
    clear_matches = _match_clear(graph, edge_pairs, is_eligible)
    overlap_counts = np.bincount(edge_pairs[is_eligible], minlength=len(pair_keys))
    return TrackCounts(
        len(ground_truth),
        len(predictions),
        len(clear_matches),
        _count_id_switches(edge_pairs[clear_matches], pair_true),
        _match_identities(pair_true, pair_predicted, overlap_counts),
        *_compute_hota_sums(graph, edge_pairs, pair_lengths),
    )


def _select_boxes(comparison: Comparison, threshold: float) -> tuple[BoxTable, BoxTable]:
    """Return the ground truth to track, and the tracked predictions that are not ignored."""
    ground_truth, ignored = comparison.ground_truth, comparison.ignored
    predictions = comparison.predictions[comparison.predictions.detections.tracks != NO_TRACK]
    parts = ground_truth, ignored, comparison.unscored
    frame_numbers = np.concatenate([part.frame_numbers for part in parts])
    order = np.argsort(frame_numbers, kind="stable")
    labelled = BoxTable(frame_numbers, Detections.concatenate([p.detections for p in parts]))[order]
    max_count = comparison.settings.max_boxes_per_frame
    for table in (labelled, predictions):
        numbers, counts = np.unique(table.frame_numbers, return_counts=True)
        if counts.max(initial=0) > max_count:
            raise ValueError(
                f"frame {numbers[counts.argmax()]} has more boxes than the limit of {max_count:,}"
            )
    if not len(ignored):
        return ground_truth, predictions

    is_ignored = (order >= len(ground_truth)) & (order < len(ground_truth) + len(ignored))
    keep_mask = np.ones(len(predictions), bool)
    if comparison.rules.ignore_mode == "distractor":
        # Only distractors are ignored: a tracker must follow a person who is occluded.
        is_ignored &= labelled.detections.labels == OBJECT
        is_scored = order < len(ground_truth) + len(ignored)
        ground_truth = labelled[is_scored & ~is_ignored & (labelled.detections.tracks != NO_TRACK)]
    else:
        min_overlap = comparison.settings.ignore_threshold
        keep_mask[find_overlaps(predictions, ignored, compute_ioa, min_overlap)[0]] = False
    graph = _OverlapGraph(labelled, predictions)
    matches = graph.match_all_frames(graph.ious * (graph.ious >= threshold))
    keep_mask[graph.predicted_rows[matches]] = ~is_ignored[graph.true_rows[matches]]
    return ground_truth, predictions[keep_mask]


def _index_tracks(table: BoxTable, description: str) -> Array:
    """Return each row's track as an index from 0."""
    track_indices = np.unique(table.detections.tracks, return_inverse=True)[1]
    order = np.lexsort((track_indices, table.frame_numbers))
    is_duplicate = (np.diff(table.frame_numbers[order]) == 0) & (np.diff(track_indices[order]) == 0)
    if is_duplicate.any():
        number = table.frame_numbers[order[is_duplicate.argmax()]]
        raise ValueError(f"frame {number} of the {description} has one track id twice")
    return track_indices


def _match_clear(graph: _OverlapGraph, edge_pairs: Array, is_eligible: Array) -> Array:
    """Return the edges that CLEAR matches, in frame order."""
    matched_step = np.full(edge_pairs.max(initial=0) + 1, -2)  # by pair
    matches = [np.zeros(0, int)]
    for step, frame in enumerate(graph.iter_frames()):
        edges = frame[0]
        continues = matched_step[edge_pairs[edges]] == step - 1
        weights = (_CONTINUITY_BONUS * continues + graph.ious[edges]) * is_eligible[edges]
        matches.append(graph.match_frame(frame, weights))
        matched_step[edge_pairs[matches[-1]]] = step
    return np.concatenate(matches)


def _count_id_switches(matched_pairs: Array, pair_true: Array) -> int:
    """Count how often a true track is matched to another predicted track than the last time."""
    pairs = matched_pairs[np.argsort(pair_true[matched_pairs], kind="stable")]
    return int(((np.diff(pair_true[pairs]) == 0) & (np.diff(pairs) != 0)).sum())


def _match_identities(pair_true: Array, pair_predicted: Array, overlap_counts: Array) -> int:
    """Return IDTP: the highest total of `overlap_counts` in a one-to-one assignment of tracks."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    has_overlap = overlap_counts > 0
    if not has_overlap.any():
        return 0
    rows = np.unique(pair_true[has_overlap], return_inverse=True)[1]
    columns = pair_predicted[has_overlap]
    # One extra column per row, which stands for no match, guarantees a full matching. Adding 1
    # to every weight keeps those edges in the sparse matrix.
    extra_rows = np.arange(rows.max() + 1)
    weights = np.concatenate([overlap_counts[has_overlap] + 1.0, np.ones(len(extra_rows))])
    indices = np.r_[rows, extra_rows], np.r_[columns, columns.max() + 1 + extra_rows]
    matrix = csr_array((weights, tuple(index.astype(np.int32) for index in indices)))
    matches = min_weight_full_bipartite_matching(matrix, maximize=True)
    return round(matrix[matches].sum()) - len(extra_rows)


def _compute_hota_sums(
    graph: _OverlapGraph, edge_pairs: Array, pair_lengths: Array
) -> tuple[Array, Array]:
    """Return the true positives and the sum of their association scores, for each threshold."""
    ious, pair_count = graph.ious, len(pair_lengths)
    row_sums = np.bincount(graph.true_rows, ious)[graph.true_rows]
    column_sums = np.bincount(graph.predicted_rows, ious)[graph.predicted_rows]
    soft_counts = np.bincount(edge_pairs, ious / (row_sums + column_sums - ious), pair_count)
    alignment_scores = soft_counts / (pair_lengths - soft_counts)
    matches = graph.match_all_frames(alignment_scores[edge_pairs] * ious)
    true_positives, association_sums = [], []
    for threshold in _HOTA_THRESHOLDS:
        matched_pairs = edge_pairs[matches[ious[matches] >= threshold - IOU_TOLERANCE]]
        counts = np.bincount(matched_pairs, minlength=pair_count)
        true_positives.append(len(matched_pairs))
        association_sums.append((counts * counts / (pair_lengths - counts)).sum())
    return np.array(true_positives), np.array(association_sums)
