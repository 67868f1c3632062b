"""Regional color histograms for dynamic background, such as foliage and water.

A gust moves a branch to pixels whose own noise model has never seen it, but it brings no new color
to the region. An object does, even where the per-pixel thresholds are too high to show it.
"""

import math
from typing import Any

import cv2
import numpy as np

from fgbr_cli.background.segmentation.bit_mask import BitMask
from fgbr_cli.background.segmentation.components import find_components
from fgbr_cli.background.segmentation.evidence import Comparison
from fgbr_cli.jit import compile_pixel_kernel
from fgbr_cli.settings.background import DynamicBackgroundSettings
from fgbr_cli.structures import Array

_CELL_SHIFT = 4  # a cell is 16 pixels wide, and its histogram covers 32
_LUMA_SHIFT, _CHROMA_STEP, _CHROMA_BINS = 4, 6, 12
_BIN_COUNT = (256 >> _LUMA_SHIFT) * _CHROMA_BINS**2
_CHROMA_BIN = ((np.arange(256) - 125) // _CHROMA_STEP + _CHROMA_BINS // 2).clip(0, _CHROMA_BINS - 1)
_MAX_SAMPLE_WEIGHT = 1e6  # at which the histograms are rescaled


class DynamicBackgroundModel:
    """The colors of the dynamic regions of an image of (height, width) `shape`."""

    def __init__(self, shape: tuple[int, ...], settings: DynamicBackgroundSettings) -> None:
        self._settings = settings
        grid_shape = (shape[0] >> _CELL_SHIFT) + 2, (shape[1] >> _CELL_SHIFT) + 2
        self._histograms = np.zeros((*grid_shape, _BIN_COUNT), np.float32)
        self._totals = np.zeros(grid_shape, np.float32)
        self._sample_weight = 1.0  # grows with time, which decays the older samples
        self._runs = np.zeros((0, 4), np.int32)

    def select_regions(self, dynamic_mask: BitMask, luma: Array) -> None:
        """Model the part of `dynamic_mask` that is textured in the background's `luma`, and wide.

        Busy lanes and vibrating edges are noisy too, but are neither.
        """
        settings, self._runs = self._settings, self._runs[:0]
        if dynamic_mask.open(settings.min_width).count_pixels() < settings.min_region_pixels:
            return
        texture = cv2.blur(cv2.absdiff(luma, cv2.blur(luma, (5, 5))), (15, 15))
        dynamic_mask &= BitMask.from_image(texture, settings.min_texture)
        regions = find_components(dynamic_mask.open(settings.min_width))
        is_large = regions.count_pixels() >= settings.min_region_pixels
        self._runs = regions.select(is_large).add_margin(settings.radius).find_runs()

    def update(self, x: Array, object_mask: Array, seconds: float) -> None:
        """Add the colors of the planes `x` in the selected regions, outside `object_mask`."""
        settings = self._settings
        if not len(self._runs):
            return
        self._sample_weight *= math.exp(seconds / settings.memory_seconds)
        if self._sample_weight > _MAX_SAMPLE_WEIGHT:
            for counts in self._histograms, self._totals:
                counts /= self._sample_weight
                counts[counts < 1 / _MAX_SAMPLE_WEIGHT] = 0  # or they would become subnormal
            self._sample_weight = 1.0
        weight = np.float32(self._sample_weight)
        _add_samples(self._runs, x, object_mask, weight, self._histograms, self._totals)

    def adjust_evidence(self, comparison: Comparison, detection_mask: Array | None) -> None:
        """In place, limit the evidence of a region's frequent colors and raise that of new ones."""
        if not len(self._runs):
            return
        settings = self._settings
        _adjust_pixels(
            self._runs,
            self._histograms,
            self._totals,
            settings.min_sample_count * self._sample_weight,
            settings.rare_fraction,
            settings.frequent_fraction,
            settings.rare_evidence,
            settings.frequent_evidence if detection_mask is None else settings.undetected_evidence,
            np.zeros_like(comparison.evidence) if detection_mask is None else detection_mask,
            comparison.x,
            comparison.u,
            comparison.evidence,
            comparison.distance,
        )


def _get_bin(x: Array, y: Any, i: Any) -> Any:
    chroma = _CHROMA_BIN[x[1, y, i]] * _CHROMA_BINS + _CHROMA_BIN[x[2, y, i]]
    return np.uint64((x[0, y, i] >> _LUMA_SHIFT) * _CHROMA_BINS**2 + chroma)


@compile_pixel_kernel
def _add_samples(
    runs: Array, x: Array, object_mask: Array, weight: Any, histograms: Array, totals: Array
) -> None:
    for index in range(len(runs)):
        y, start = runs[index, 0], runs[index, 1]
        for i in range(start + (start + y) % 2, runs[index, 2], 2):
            if not object_mask[y, i]:
                color, top, left = _get_bin(x, y, i), y >> _CELL_SHIFT, i >> _CELL_SHIFT
                for corner in range(4):
                    row, column = np.uint32(top + corner // 2), np.uint32(left + corner % 2)
                    histograms[row, column, color] += weight
                    totals[row, column] += weight


@compile_pixel_kernel
def _adjust_pixels(
    runs: Array,
    histograms: Array,
    totals: Array,
    min_total: float,
    rare_fraction: float,
    frequent_fraction: float,
    rare_evidence: int,
    frequent_evidence: int,
    detection_mask: Array,
    x: Array,
    u: Array,
    evidence: Array,
    distance: Array,
) -> None:
    half_cell = 1 << (_CELL_SHIFT - 1)
    for index in range(len(runs)):
        y = np.uint32(runs[index, 0])
        row = np.uint32((y + half_cell) >> _CELL_SHIFT)
        for position in range(runs[index, 1], runs[index, 2]):
            i, column = np.uint32(position), np.uint32((position + half_cell) >> _CELL_SHIFT)
            total = totals[row, column]
            if total < min_total:
                continue
            count = histograms[row, column, _get_bin(x, y, i)]
            if count > frequent_fraction * total:
                if evidence[y, i] > frequent_evidence and not detection_mask[y, i]:
                    evidence[y, i] = frequent_evidence
            elif count < rare_fraction * total and evidence[y, i] < rare_evidence:
                luma = abs(np.int32(x[0, y, i]) - np.int32(u[0, y, i]))
                chroma = abs(np.int32(x[1, y, i]) - np.int32(u[1, y, i]))
                chroma += abs(np.int32(x[2, y, i]) - np.int32(u[2, y, i]))
                if luma > 1 << _LUMA_SHIFT or chroma > _CHROMA_STEP:
                    evidence[y, i] = rare_evidence
                    distance[y, i] = max(distance[y, i], min(luma // 2 + chroma, 255))
