"""Which proposals the second stage sees, and how the two stages' results are combined."""

from dataclasses import dataclass

import numpy as np

from fgbr_cli.detection.candidates import NO_CANDIDATES, Candidates
from fgbr_cli.geometry.suppression import find_best_matches
from fgbr_cli.settings.detection import StageSettings
from fgbr_cli.structures import Array


@dataclass(frozen=True)
class Refinements:
    """Results of the second stage, which a later frame reuses for stationary objects."""

    proposals: Array  # (n, 4) boxes that were refined
    times: Array  # (n,) seconds at which they were
    results: Candidates  # of the second stage alone

    def __getitem__(self, rows: Array) -> "Refinements":
        return Refinements(self.proposals[rows], self.times[rows], self.results[rows])

    def extend(self, other: "Refinements") -> "Refinements":
        return Refinements(
            np.concatenate([self.proposals, other.proposals]),
            np.concatenate([self.times, other.times]),
            Candidates.concatenate(self.results, other.results),
        )


NO_REFINEMENTS = Refinements(NO_CANDIDATES.boxes, np.zeros(0), NO_CANDIDATES)


def select_proposals(
    proposals: Candidates, time: float, cache: Refinements, max_count: int, settings: StageSettings
) -> tuple[Array, Refinements, Array]:
    """Return the rows that reuse a result from `cache`, those results, and the rows to refine.

    `proposals` are sorted by score. The `max_count` most uncertain ones are refined.
    """
    scores = proposals.scores
    cache = cache[abs(time - cache.times) < settings.stationary_seconds]
    boxes = proposals.boxes[scores >= settings.min_refine_score]
    ious, cache_rows = find_best_matches(boxes, cache.proposals)
    is_stationary = ious >= settings.stationary_iou
    [reused_rows], [rows] = is_stationary.nonzero(), (~is_stationary).nonzero()
    rows = rows[abs(scores[rows] - settings.uncertain_score).argsort()[:max_count]]
    return reused_rows, cache[cache_rows[reused_rows]], rows


def combine_stages(first: Candidates, second: Candidates, settings: StageSettings) -> Candidates:
    """Blend the boxes, and take the weighted geometric mean of the class probabilities."""
    weight = settings.refined_score_weight
    boxes = first.boxes + (second.boxes - first.boxes) * settings.refined_box_weight
    probabilities = first.class_probabilities ** (1 - weight) * second.class_probabilities**weight
    return Candidates(boxes, probabilities)
