"""The confidence measure for cascade detectors: Eq. 2 to 4 of Feris et al."""

from dataclasses import dataclass

import numpy as np

from fgbr_cli.detection.candidates import compute_sigmoid
from fgbr_cli.structures import Array


def compute_delta(margins: Array) -> Array:
    """Eq. 2 for (..., stages) `margins`: the smallest one, weighted by the depth of its stage."""
    return margins.min(-1) * (margins.argmin(-1) + 1) / margins.shape[-1]


def compute_alpha(deltas: Array, rank: int) -> Array:
    """Eq. 3 for (..., neighbors) `deltas`: the smallest of the best `rank`."""
    return np.sort(deltas, -1)[..., -rank]


@dataclass(frozen=True)
class PlattScaling:
    """The field names are keys of the weights file."""

    a: float
    b: float
    threshold: float = 1  # the confidence from which a detection is a seed

    def compute_confidence(self, alphas: Array) -> Array:
        """Eq. 4."""
        return compute_sigmoid(-(self.a * alphas + self.b))
