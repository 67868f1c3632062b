"""Average precision (AP), precision-recall curves and operating points."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fgbr_cli.analysis.metrics.matching import IGNORED, TRUE_POSITIVE, Matches, match_predictions
from fgbr_cli.analysis.metrics.rules import Comparison, build_comparison
from fgbr_cli.settings.classes import LABELS, OBJECT, VEHICLES
from fgbr_cli.settings.evaluation import DEFAULT_EVALUATION, EvaluationSettings
from fgbr_cli.structures import Array, FrameResult, Labels

# Maps from a label to its scoring class.
_SEPARATE_CLASSES = np.arange(len(LABELS))
_MERGED_VEHICLES = np.where(np.isin(LABELS, VEHICLES), LABELS.index("car"), _SEPARATE_CLASSES)
_SINGLE_CLASS = np.full(len(LABELS), OBJECT)


@dataclass(frozen=True)
class OperatingPoint:
    """The metrics of the predictions that score at least `conf`."""

    conf: float
    precision: float
    recall: float
    f1: float
    false_positives_per_frame: float


@dataclass(frozen=True)
class PrecisionRecallCurve:
    """One point per prediction, in order of descending score."""

    scores: Array
    is_true_positive: Array
    ground_truth_count: int

    @property
    def precision(self) -> Array:
        return self.is_true_positive.cumsum() / np.arange(1, len(self.scores) + 1)

    @property
    def recall(self) -> Array:
        return self.is_true_positive.cumsum() / max(self.ground_truth_count, 1)

    def compute_ap(self, recall_point_count: int | None) -> float:
        """Integrate interpolated precision at evenly spaced recalls, or at all if None."""
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        if recall_point_count is None:
            return float(envelope[self.is_true_positive].sum() / self.ground_truth_count)
        indices = np.searchsorted(self.recall, np.linspace(0, 1, recall_point_count))
        return float(np.append(envelope, 0)[indices].mean())


class BoxScores:
    """The box metrics of one recording, or of several pooled, each computed on request.

    All values are fractions. An AP is NaN if there is no true box. An `iou` argument must be one
    of the thresholds in the settings or the rules.
    """

    def __init__(self, comparisons: Sequence[Comparison]) -> None:
        self._comparisons = comparisons
        self.rules, self.settings = comparisons[0].rules, comparisons[0].settings
        self._is_classless = any(comparison.is_classless for comparison in comparisons)

    def ap(self, iou: float) -> float:
        """Return the benchmark's overall AP."""
        matches = self._overall_matches
        labels = np.flatnonzero(matches.ground_truth_counts).tolist()
        if not labels:
            return np.nan
        if not self.rules.per_class:
            return self._compute_ap(matches, iou, None)
        return float(np.mean([self._compute_ap(matches, iou, label) for label in labels]))

    def class_ap(self, iou: float) -> dict[str, float]:
        """Return the AP of each class in `class_counts`."""
        return {
            name: self._compute_ap(self._class_matches, iou, LABELS.index(name))
            for name in self.class_counts
        }

    @property
    def class_counts(self) -> dict[str, int]:
        """The number of true boxes of each class that has any; empty for classless predictions."""
        counts = [] if self._is_classless else self._class_matches.ground_truth_counts.tolist()
        return {LABELS[label]: count for label, count in enumerate(counts) if count}

    @property
    def frame_count(self) -> int:
        return self._overall_matches.frame_count

    def compute_curve(self, iou: float) -> PrecisionRecallCurve:
        """Return the curve of all classes together."""
        return _build_curve(self._overall_matches, iou)

    def get_operating_point(self, conf: float) -> OperatingPoint:
        """Return the metrics at the score threshold `conf` and the first IoU threshold."""
        curve = self.compute_curve(self.settings.iou_thresholds[0])
        outcomes = curve.is_true_positive[curve.scores >= np.float32(conf)]
        true_positives = int(outcomes.sum())
        return OperatingPoint(
            conf,
            precision=true_positives / max(len(outcomes), 1),
            recall=true_positives / max(curve.ground_truth_count, 1),
            f1=2 * true_positives / max(len(outcomes) + curve.ground_truth_count, 1),
            false_positives_per_frame=(len(outcomes) - true_positives) / max(self.frame_count, 1),
        )

    def best(self) -> OperatingPoint:
        """Return the operating point with the highest F1."""
        curve = self.compute_curve(self.settings.iou_thresholds[0])
        # A threshold cannot separate predictions with equal scores.
        ends = np.flatnonzero(np.diff(curve.scores, append=-np.inf))
        f1 = curve.is_true_positive.cumsum()[ends] / (ends + 1 + curve.ground_truth_count)
        conf = float(str(curve.scores[ends[f1.argmax()]])) if len(ends) else 0.0
        return self.get_operating_point(conf)

    @cached_property
    def _class_matches(self) -> Matches:
        return self._match_all(_SEPARATE_CLASSES)

    @cached_property
    def _overall_matches(self) -> Matches:
        if self._is_classless:
            return self._match_all(_SINGLE_CLASS)
        return self._class_matches if self.rules.per_class else self._match_all(_MERGED_VEHICLES)

    def _match_all(self, class_map: Array) -> Matches:
        return Matches.concatenate([match_predictions(c, class_map) for c in self._comparisons])

    def _compute_ap(self, matches: Matches, iou: float, label: int | None) -> float:
        return _build_curve(matches, iou, label).compute_ap(self.rules.recall_point_count)


def score_boxes(
    labels: Labels,
    results: Iterable[FrameResult],
    rules: str | None = None,
    settings: EvaluationSettings = DEFAULT_EVALUATION,
) -> BoxScores:
    """Score detections against ground truth: `score_boxes(labels, results).ap(0.5)`.

    Args:
        labels: The ground truth of one recording.
        results: The detections, matched to `labels` by frame number.
        rules: "detrac", "mot", "coco" or "model". The default is that of the labels' format.
        settings: IoU thresholds and limits.
    """
    return BoxScores([build_comparison(labels, results, rules, settings)])


def _build_curve(matches: Matches, iou: float, label: int | None = None) -> PrecisionRecallCurve:
    outcomes, true_counts = matches.outcomes[iou], matches.ground_truth_counts
    keep_mask = outcomes != IGNORED
    if label is not None:
        keep_mask &= matches.classes == label
    return PrecisionRecallCurve(
        matches.scores[keep_mask],
        outcomes[keep_mask] == TRUE_POSITIVE,
        int(true_counts.sum() if label is None else true_counts[label]),
    )
