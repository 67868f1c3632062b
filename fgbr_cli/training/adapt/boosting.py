"""Gentle AdaBoost over decision stumps, for one stage of a cascade."""

import numpy as np

from fgbr_cli.detection.cascade import Stage
from fgbr_cli.jit import compile_pixel_kernel
from fgbr_cli.settings.adapt import CascadeSettings
from fgbr_cli.structures import Array

_BIN_COUNT = 64  # thresholds that are tried for a feature
_RANGE_DEVIATIONS = 2.5  # either side of a feature's mean, which the thresholds cover


def train_stage(
    features: Array,
    positives: Array,
    negatives: Array,
    settings: CascadeSettings,
    random: np.random.Generator,
) -> Stage:
    """Add stumps until the stage meets the detection and false positive rates of `settings`.

    `positives` and `negatives` are the (samples, features) values of `features`.
    """
    values = np.vstack([positives, negatives])
    steps = 2 * _RANGE_DEVIATIONS / _BIN_COUNT * values[::8].std(0) + np.float32(1e-3)
    starts = values[::8].mean(0) - steps * (_BIN_COUNT / 2)
    bins = ((values - starts) / steps).clip(0, _BIN_COUNT - 1).astype(np.uint8).T.copy()
    is_positive = np.arange(len(values)) < len(positives)
    targets = np.where(is_positive, 1.0, -1.0)
    prior = np.where(is_positive, 1 / len(positives), 1 / len(negatives))
    sums, indices, stumps = np.zeros(len(values)), list[int](), list[tuple[float, ...]]()
    while len(stumps) < settings.max_stump_count:
        weights = prior * np.exp(-targets * sums)
        weights /= weights.sum()
        tried = random.permutation(len(features))[: settings.tried_feature_count]
        index, last_bin = _find_best_split(bins, tried, weights, len(positives))
        threshold = starts[index] + (last_bin + 1) * steps[index]
        sides = (values[:, index] > threshold).astype(int)
        # The weighted least-squares fit: each side's output is the mean of its targets.
        outputs = np.bincount(sides, weights * targets, 2) / (np.bincount(sides, weights, 2) + 1e-9)
        sums += outputs[sides]
        indices.append(index)
        stumps.append((threshold, *outputs))
        theta = _select_theta(sums, is_positive, settings.min_detection_rate)
        false_positive_rate = (sums[~is_positive] >= theta).mean()
        if (
            len(stumps) >= settings.min_stump_count
            and false_positive_rate <= settings.max_false_positive_rate
        ):
            break
    return Stage(features[indices], np.array(stumps, np.float32), np.array(theta, np.float32))


def _select_theta(sums: Array, is_positive: Array, min_detection_rate: float) -> float:
    """Return a threshold between two sums, so that no positive that passes has a margin of 0."""
    lowest = np.quantile(sums[is_positive], 1 - min_detection_rate, method="lower")
    return float(lowest + sums[sums < lowest - 1e-4].max(initial=lowest - 1)) / 2


@compile_pixel_kernel
def _find_best_split(
    bins: Array, indices: Array, weights: Array, positive_count: int
) -> tuple[int, int]:
    """Return the row of `bins` among `indices`, and the last bin of the lower side.

    The columns of `bins` are samples, and the first `positive_count` are positive.
    """
    best_gain, best_index, best_bin = -1.0, indices[0], 0
    histograms = np.empty((2, _BIN_COUNT))
    for index in indices:
        histograms[:] = 0
        for sample in range(len(weights)):
            histograms[np.uint64(sample < positive_count), bins[index, sample]] += weights[sample]
        negative_total, positive_total = histograms[0].sum(), histograms[1].sum()
        negative = positive = 0.0
        for last_bin in range(_BIN_COUNT - 1):
            negative += histograms[0, last_bin]
            positive += histograms[1, last_bin]
            upper_positive, upper_negative = positive_total - positive, negative_total - negative
            gain = (positive - negative) ** 2 / (positive + negative + 1e-9)
            gain += (upper_positive - upper_negative) ** 2 / (
                upper_positive + upper_negative + 1e-9
            )
            if gain > best_gain:
                best_gain, best_index, best_bin = gain, index, last_bin
    return best_index, best_bin
