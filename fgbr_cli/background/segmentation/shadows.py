"""Removal of hard cast shadows, which are too dark and too sharp for the per-pixel evidence.

In sunlight every shadow leaves about the same fraction of the light: its gain. A dark object can
have that gain too, but it hides the background's edges, whereas a shadow scales them. So the model
counts, for each gain, how often such edges survive.
"""

import math
from typing import Any

import numpy as np

from fgbr_cli.background.segmentation.bit_mask import BitMask
from fgbr_cli.background.segmentation.components import find_components
from fgbr_cli.background.segmentation.evidence import Comparison
from fgbr_cli.jit import compile_pixel_kernel
from fgbr_cli.settings.background import ShadowSettings
from fgbr_cli.structures import Array

_F: Any = np.float32
_BLACK_OFFSET, _NEUTRAL_CHROMA = _F(4), _F(128)
_BIN_COUNT, _BIN_WIDTH = 40, _F(0.055)  # of the attenuation, which is minus the log of the gain
_LOG_LEVELS = np.log(np.arange(256) + _BLACK_OFFSET).astype(np.float32)
_MIN_EDGE_RATIO, _MIN_EDGE_STEP = _F(0.13), 12  # log ratio, and gray levels, over two pixels
_EDGE_TOLERANCE = _F(0.45)  # of an edge's log ratio, within which it has survived
_PENUMBRA_RADIUS = 3  # pixels


class ShadowModel:
    """Learns the gain and the tint of one camera's shadows."""

    def __init__(self, settings: ShadowSettings) -> None:
        self._settings = settings
        # Per bin: the edges tested, those that survived, and the sums of their two chroma shifts.
        self._counts = np.zeros((4, _BIN_COUNT))
        self._is_shadow_bin = np.zeros(_BIN_COUNT, bool)
        self._tint = np.zeros(2, np.float32)

    def update(self, mask: BitMask, comparison: Comparison, seconds: float) -> None:
        """Learn from the foreground in `mask`, which includes the shadows."""
        settings = self._settings
        self._counts *= math.exp(-seconds / settings.memory_seconds)
        _count_edges(mask.find_runs(), mask.to_image(), comparison.x, comparison.u, self._counts)
        tested, survived = (np.convolve(row, [1, 1, 1], "same") for row in self._counts[:2])
        gains = np.exp(-(np.arange(_BIN_COUNT) + 0.5) * _BIN_WIDTH)
        is_shadow = survived > np.maximum(settings.min_survival * tested, settings.min_edge_count)
        is_shadow &= (gains < settings.max_gain) & (
            survived > settings.min_peak_fraction * survived.max()
        )
        self._is_shadow_bin = is_shadow
        if is_shadow.any():
            sums = self._counts[:, is_shadow].sum(axis=1)
            self._tint = (sums[2:] / max(sums[1], 1)).astype(np.float32)

    def find_shadows(
        self, mask: BitMask, comparison: Comparison, detection_mask: Array | None
    ) -> BitMask | None:
        """Return the part of `mask` that is shadow, or None if there is none."""
        settings = self._settings
        if not self._is_shadow_bin.any():
            return None
        umbra, penumbra = np.zeros((2, *mask.shape), np.uint8)
        _classify_pixels(
            mask.find_runs(),
            comparison.x,
            comparison.u,
            self._is_shadow_bin,
            self._tint,
            _F(settings.chroma_tolerance),
            umbra,
            penumbra,
        )
        regions = find_components(BitMask.from_image(umbra).apply_median().open(3))
        if not regions.label_count:
            return None
        # A window has the gain of a shadow too, but the rest of its vehicle surrounds it.
        outline, exposed = _measure_exposure(
            regions.runs, regions.label_count, umbra, mask.to_image()
        )
        area = regions.count_pixels()
        is_shadow = exposed > settings.min_exposed_fraction * outline
        if detection_mask is not None:
            is_shadow |= regions.sum_values(detection_mask) / 255 < 0.5 * area
        is_shadow &= area >= settings.min_pixels
        if not is_shadow.any():
            return None
        core = regions.select(is_shadow)
        nearby = core.add_margin(_PENUMBRA_RADIUS)
        remainder = mask - (core | (nearby & BitMask.from_image(penumbra)))
        return (mask & nearby) - remainder.open(settings.min_object_width)


def _compute_attenuation(x: Array, u: Array, y: Any, i: Any) -> Any:
    return _LOG_LEVELS[u[0, y, i]] - _LOG_LEVELS[x[0, y, i]]


def _compute_chroma_shift(x: Array, u: Array, plane: int, y: Any, i: Any) -> Any:
    """Return the chroma minus that of the background at the same gain."""
    gain = (_F(x[0, y, i]) + _BLACK_OFFSET) / (_F(u[0, y, i]) + _BLACK_OFFSET)
    return _F(x[plane, y, i]) - _NEUTRAL_CHROMA - gain * (_F(u[plane, y, i]) - _NEUTRAL_CHROMA)


@compile_pixel_kernel
def _count_edges(runs: Array, mask: Array, x: Array, u: Array, counts: Array) -> None:
    height, width = mask.shape
    for index in range(len(runs)):
        y = runs[index, 0]
        for i in range(runs[index, 1], runs[index, 2]):
            for axis in range(2):
                j, k = y + 2 * axis, i + 2 - 2 * axis
                if j >= height or k >= width:
                    continue
                if abs(np.int32(u[0, y, i]) - np.int32(u[0, j, k])) < _MIN_EDGE_STEP:
                    continue
                edge = abs(_LOG_LEVELS[u[0, y, i]] - _LOG_LEVELS[u[0, j, k]])
                if edge < _MIN_EDGE_RATIO or not mask[j, k]:
                    continue
                first, second = _compute_attenuation(x, u, y, i), _compute_attenuation(x, u, j, k)
                # The darker side is the road, and the brighter one a marking.
                attenuation = first if u[0, y, i] < u[0, j, k] else second
                if 0 <= attenuation < _BIN_COUNT * _BIN_WIDTH:
                    bin_index = min(int(attenuation / _BIN_WIDTH), _BIN_COUNT - 1)
                    counts[0, bin_index] += 1
                    if abs(first - second) < _EDGE_TOLERANCE * edge:
                        counts[1, bin_index] += 1
                        counts[2, bin_index] += _compute_chroma_shift(x, u, 1, y, i)
                        counts[3, bin_index] += _compute_chroma_shift(x, u, 2, y, i)


@compile_pixel_kernel
def _classify_pixels(
    runs: Array,
    x: Array,
    u: Array,
    is_shadow_bin: Array,
    tint: Array,
    tolerance: float,
    umbra: Array,
    penumbra: Array,
) -> None:
    last_bin = np.flatnonzero(is_shadow_bin)[-1]
    for index in range(len(runs)):
        y = np.uint32(runs[index, 0])
        for position in range(runs[index, 1], runs[index, 2]):
            i = np.uint32(position)
            level = _compute_attenuation(x, u, y, i) / _BIN_WIDTH
            if not -2 < level < last_bin + 1:
                continue
            a = _compute_chroma_shift(x, u, 1, y, i) - tint[0]
            b = _compute_chroma_shift(x, u, 2, y, i) - tint[1]
            if a * a + b * b < 4 * tolerance * tolerance:
                penumbra[y, i] = 255
                if a * a + b * b < tolerance * tolerance and is_shadow_bin[max(int(level), 0)]:
                    umbra[y, i] = 255


@compile_pixel_kernel
def _measure_exposure(runs: Array, label_count: int, umbra: Array, mask: Array) -> Array:
    """Return (2, regions): the length of each outline, and of its part next to the background."""
    height, width = mask.shape
    lengths, radius = np.zeros((2, label_count)), _PENUMBRA_RADIUS + 1
    for index in range(len(runs)):
        y, label = runs[index, 0], runs[index, 3]
        for i in range(runs[index, 1], runs[index, 2]):
            for side in range(4):
                dy, dx = (side == 0) - (side == 1), (side == 2) - (side == 3)
                j, k = y + radius * dy, i + radius * dx
                if 0 <= j < height and 0 <= k < width and not umbra[y + dy, i + dx]:
                    lengths[0, label] += not umbra[j, k]
                    lengths[1, label] += not mask[j, k]
    return lengths
