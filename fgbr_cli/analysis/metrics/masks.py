"""The seven foreground-mask metrics of CDnet 2014."""

from collections.abc import Iterable

import numpy as np

from fgbr_cli.structures import Array

FOREGROUND = 255
SHADOW = 50  # counts as background; true gray levels between the two are not scored


def score_masks(pairs: Iterable[tuple[Array, Array]]) -> dict[str, float]:
    """Score (true, predicted) pairs of (height, width) uint8 masks, pooling all pixels.

    Returns the metrics under their keys in a scores file.
    """
    totals = np.zeros(4, np.int64)
    for truth, mask in pairs:
        predicted, positive, negative = mask == FOREGROUND, truth == FOREGROUND, truth <= SHADOW
        selections = predicted & positive, predicted & negative, positive, negative
        totals += [np.count_nonzero(selection) for selection in selections]
    true_positives, false_positives, positives, negatives = totals.tolist()
    false_negatives = positives - true_positives
    return {
        "precision": true_positives / max(true_positives + false_positives, 1),
        "recall": _divide_or_nan(true_positives, positives),
        "f_measure": _divide_or_nan(
            2 * true_positives, true_positives + false_positives + positives
        ),
        "specificity": _divide_or_nan(negatives - false_positives, negatives),
        "false_positive_rate": _divide_or_nan(false_positives, negatives),
        "false_negative_rate": _divide_or_nan(false_negatives, positives),
        "wrong_share": _divide_or_nan(false_positives + false_negatives, positives + negatives),
    }


def _divide_or_nan(numerator: int, denominator: int) -> float:
    return numerator / denominator if denominator else np.nan
