"""Each pixel's evidence for an object, from 0 to 255; 128 is the decision threshold.

Images are split into three planes: luma, red minus blue, and green minus both. Each pixel has a
noise model, as running means of its residuals:

moments[0]    the square of luma
moments[1]    the square of chroma
moments[2:4]  the product of luma with each chroma plane

The products model leaves against the sky and ripples on water. Their two colors and every mixture
lie on one line, so the threshold can be wide along that line and narrow across it.

Every frame reads the model, so each update reduces it to four bytes per pixel:

parameters[0]    the threshold of luma
parameters[1]    the threshold of chroma, across that line
parameters[2:4]  the line's slope in each chroma plane
"""

from typing import Any, NamedTuple

import cv2
import numpy as np

from fgbr_cli.background.segmentation.bit_mask import BitMask
from fgbr_cli.background.segmentation.working_image import NEUTRAL_CHROMA
from fgbr_cli.background.stabilization import Tau
from fgbr_cli.jit import compile_pixel_kernel
from fgbr_cli.settings.background import EvidenceSettings
from fgbr_cli.structures import Array

_F: Any = np.float32  # a Python float would make numba compute in float64
_BLACK_OFFSET = _F(8)  # added to gray levels, so that black has a finite gain
_MIN_VARIANCE = _F(16)  # under which noise has no measurable direction
_BLEED_WEIGHT = _F(0.05)  # of a chroma change that may have bled from a stronger one
_BLEED_KERNEL = np.ones((7, 11), np.uint8)  # how far compression spreads chroma
_TILE_HEIGHT, _TILE_WIDTH = 4, 32  # pixels; unchanged tiles are skipped
_MIN_TILE_CHANGES = 4  # pixels
_LUMA_UNIT, _CHROMA_UNIT, _SLOPE_UNIT = _F(1 / 2), _F(1 / 4), _F(1 / 128)  # of the parameters
_ZERO_SLOPE = _F(128)


class Comparison(NamedTuple):
    """One image compared with its background. All arrays are uint8."""

    evidence: Array
    change_mask: Array  # 255 where the residual exceeds the noise, for an object or a shadow
    distance: Array  # the residual in gray levels, reduced where there is noise
    x: Array  # the image's planes, (3, height, width)
    u: Array  # the background's planes


class NoiseModel:
    """The noise of one camera's pixels, starting from a (height, width) standard `deviation`."""

    def __init__(self, deviation: Array, settings: EvidenceSettings) -> None:
        self._settings = settings
        self._moments = np.zeros((4, *deviation.shape), np.float32)
        self._moments[:2] = deviation**2, deviation**2 / 4
        self._observed_seconds = settings.prior_seconds
        self._parameters = np.empty(self._moments.shape, np.uint8)
        self._update_parameters()

    def reset_prior(self) -> None:
        """Assume more noise, as after an illumination change, and learn the true level quickly."""
        np.maximum(self._moments[0], self._settings.reset_deviation**2, out=self._moments[0])
        self._observed_seconds = self._settings.prior_seconds
        self._update_parameters()

    def warp(self, tau: Tau) -> None:
        self._moments = np.array([tau.warp(moment) for moment in self._moments])
        self._update_parameters()

    def compare(self, x: Array, u: Array) -> Comparison:
        """Compare the planes of an image, `x`, with those of its background, `u`."""
        settings, (height, width) = self._settings, x.shape[1:]
        evidence, change_mask, distance, chroma = np.zeros((4, height, width), np.uint8)
        spans = _find_changed_spans(x, u, self._parameters[0], settings.chroma_threshold)
        if not len(spans):
            return Comparison(evidence, change_mask, distance, x, u)
        edges = np.zeros((height + 2, width + 2), np.uint8)
        _measure_changes(spans, x, u, edges, chroma)
        rows = slice(spans[0, 0], spans[-1, 0] + 1)  # only the spans are read
        cv2.dilate(chroma[rows], _BLEED_KERNEL, chroma[rows])
        _compute_evidence(
            spans,
            x,
            u,
            edges,
            chroma,
            self._parameters,
            _F(settings.luma_threshold**2),
            _F(settings.edge_threshold**2),
            _F(settings.chroma_bleed),
            _F(1 / (1 - settings.min_shadow_gain)),
            _F(1 / (settings.max_highlight_gain - 1)),
            evidence,
            change_mask,
            distance,
        )
        return Comparison(evidence, change_mask, distance, x, u)

    def update(self, comparison: Comparison, freeze_mask: Array, seconds: float) -> None:
        settings = self._settings
        self._observed_seconds = min(self._observed_seconds + seconds, settings.memory_seconds)
        _update_moments(
            comparison.x,
            comparison.u,
            freeze_mask,
            _F(seconds / self._observed_seconds),
            _F(settings.deviations**2),
            _F(settings.chroma_threshold**2),
            self._moments,
        )
        self._update_parameters()

    def find_dynamic_pixels(self) -> BitMask:
        """Return the regions of high noise, such as foliage and water."""
        variance = cv2.blur(self._moments[0], (7, 7))
        return BitMask.from_image(variance, self._settings.dynamic_deviation**2)

    def _update_parameters(self) -> None:
        settings = self._settings
        _compute_parameters(
            self._moments.reshape(4, -1),
            _F(settings.deviations**2),
            _F(settings.luma_threshold**2),
            _F(settings.chroma_threshold**2),
            *self._parameters.reshape(4, -1),
        )


def scale_thresholds(evidence: Array, mask: Array, factor: float) -> None:
    """In place, give `evidence` the values that `factor` times all thresholds give in `mask`."""
    levels = np.arange(256) + 0.5
    table = 255 * levels / (levels + (255.5 - levels) * factor**2)
    cv2.copyTo(cv2.LUT(evidence, table.astype(np.uint8)), mask, evidence)


def _round_to_byte(value: Any) -> Any:
    return np.int32(min(max(value + _F(0.5), _F(0)), _F(255)))


@compile_pixel_kernel
def _compute_parameters(
    moments: Array,
    deviations: float,
    luma_floor: float,
    chroma_floor: float,
    luma_thresholds: Array,
    chroma_thresholds: Array,
    slopes_a: Array,
    slopes_b: Array,
) -> None:
    """`deviations` and the floors are passed squared."""
    for i in range(moments.shape[1]):
        yy, cc, ya, yb = moments[0, i], moments[1, i], moments[2, i], moments[3, i]
        luma_precision = _F(1) / (yy + _MIN_VARIANCE)
        slope_a, slope_b = ya * luma_precision, yb * luma_precision
        chroma_variance = max(cc - slope_a * ya - slope_b * yb, _F(0)) * _F(0.5)
        chroma_threshold = np.sqrt(deviations * chroma_variance + chroma_floor)
        luma_thresholds[i] = _round_to_byte(np.sqrt(deviations * yy + luma_floor) / _LUMA_UNIT)
        chroma_thresholds[i] = _round_to_byte(chroma_threshold / _CHROMA_UNIT)
        slopes_a[i] = _round_to_byte(slope_a / _SLOPE_UNIT + _ZERO_SLOPE)
        slopes_b[i] = _round_to_byte(slope_b / _SLOPE_UNIT + _ZERO_SLOPE)


def _compute_residual(x: Array, u: Array, y: Any, i: Any) -> tuple[Any, Any, Any]:
    return (
        _F(x[0, y, i]) - _F(u[0, y, i]),
        _F(x[1, y, i]) - _F(u[1, y, i]),
        _F(x[2, y, i]) - _F(u[2, y, i]),
    )


def _compute_absolute_difference(first: Any, second: Any) -> Any:
    return np.uint8(max(first, second) - min(first, second))


@compile_pixel_kernel
def _find_changed_spans(
    x: Array, u: Array, luma_threshold: Array, chroma_threshold: float
) -> Array:
    """Return rows of y, start and end that cover the tiles with changes, and their neighbors."""
    height, width = luma_threshold.shape
    column_count = (width + _TILE_WIDTH - 1) // _TILE_WIDTH
    spans = np.empty((height * (column_count // 2 + 1), 3), np.int32)
    changes = np.zeros(column_count * _TILE_WIDTH, np.uint8)
    chroma_limit, span_count = np.uint8(chroma_threshold), 0
    for top in range(0, height, _TILE_HEIGHT):
        bottom = min(top + _TILE_HEIGHT, height)
        changes[:] = 0
        for y in range(max(top - 1, 0), min(bottom + 1, height)):
            for i in range(width):
                luma_limit = np.uint8(luma_threshold[y, i] >> 1)  # from `_LUMA_UNIT`
                changes[i] += np.uint8(
                    (_compute_absolute_difference(x[0, y, i], u[0, y, i]) > luma_limit)
                    | (_compute_absolute_difference(x[1, y, i], u[1, y, i]) > chroma_limit)
                    | (_compute_absolute_difference(x[2, y, i], u[2, y, i]) > chroma_limit)
                )
        start = -1
        for left in range(0, (column_count + 1) * _TILE_WIDTH, _TILE_WIDTH):
            count = 0
            if left < width:
                for i in range(max(left - 1, 0), min(left + _TILE_WIDTH + 1, width)):
                    count += changes[np.uint64(i)]
            if count >= _MIN_TILE_CHANGES:
                start = left if start < 0 else start
            elif start >= 0:
                for y in range(top, bottom):
                    spans[span_count, 0], spans[span_count, 1] = y, start
                    spans[span_count, 2] = min(left, width)
                    span_count += 1
                start = -1
    return spans[:span_count]


def _compute_unexplained_step(x: Array, u: Array, y1: Any, i1: Any, y2: Any, i2: Any) -> Any:
    """Return the luma step between two pixels, minus the background's in the same illumination."""
    x1, x2 = _F(x[0, y1, i1]) + _BLACK_OFFSET, _F(x[0, y2, i2]) + _BLACK_OFFSET
    u1, u2 = _F(u[0, y1, i1]) + _BLACK_OFFSET, _F(u[0, y2, i2]) + _BLACK_OFFSET
    return _F(2) * abs(x1 * u2 - x2 * u1) / max(u1 + u2, x1 + x2)


@compile_pixel_kernel
def _measure_changes(spans: Array, x: Array, u: Array, edges: Array, chroma: Array) -> None:
    """Write the edges that no illumination change explains, and the size of the chroma change.

    `edges` has a border of one pixel.
    """
    height, width = chroma.shape
    for index in range(len(spans)):
        y, start, end = np.uint32(spans[index, 0]), np.uint32(spans[index, 1]), spans[index, 2]
        for offset in range(end - start):
            i = np.uint64(start + offset)
            chroma[y, i] = max(
                _compute_absolute_difference(x[1, y, i], u[1, y, i]),
                _compute_absolute_difference(x[2, y, i], u[2, y, i]),
            )
        if 0 < y < height - 1:
            start, above, below = (
                np.uint32(start + (start == 0)),
                np.uint32(y - 1),
                np.uint32(y + 1),
            )
            for offset in range(min(end, width - 1) - start):
                i = np.uint64(start + offset)
                left, right = np.uint64(start + offset - 1), np.uint64(start + offset + 1)
                horizontal = _compute_unexplained_step(x, u, y, left, y, right)
                vertical = _compute_unexplained_step(x, u, above, i, below, i)
                edges[below, right] = np.int32(min(horizontal + vertical, _F(255)))


def _sum_neighborhood(image: Array, top: Any, left: Any) -> Any:
    total = np.uint16(0)
    for row in range(3):
        for column in range(3):
            value = image[np.uint64(top) + np.uint64(row), left + np.uint64(column)]
            total = np.uint16(total + value)
    return total


@compile_pixel_kernel
def _compute_evidence(
    spans: Array,
    x: Array,
    u: Array,
    edges: Array,
    peak_chroma: Array,
    parameters: Array,
    luma_threshold: float,
    edge_threshold: float,
    chroma_bleed: float,
    shadow_scale: float,
    highlight_scale: float,
    evidence: Array,
    change_mask: Array,
    distance: Array,
) -> None:
    """A score is a sum of squares, each 1 at its threshold. The thresholds are passed squared."""
    for index in range(len(spans)):
        y, start, end = np.uint32(spans[index, 0]), np.uint32(spans[index, 1]), spans[index, 2]
        for offset in range(end - start):
            i = np.uint64(start + offset)
            luma, a, b = _compute_residual(x, u, y, i)
            luma_limit = _F(parameters[0, y, i]) * _LUMA_UNIT
            chroma_limit = _F(parameters[1, y, i]) * _CHROMA_UNIT
            is_bleed = max(abs(a), abs(b)) < chroma_bleed * _F(peak_chroma[y, i])
            chroma_weight = (_BLEED_WEIGHT if is_bleed else _F(1)) / (chroma_limit * chroma_limit)
            a -= (_F(parameters[2, y, i]) - _ZERO_SLOPE) * _SLOPE_UNIT * luma
            b -= (_F(parameters[3, y, i]) - _ZERO_SLOPE) * _SLOPE_UNIT * luma
            luma_score = luma * luma / (luma_limit * luma_limit)
            change_score = luma_score + (a * a + b * b) * chroma_weight
            change_mask[y, i] = 255 if change_score > _F(1) else 0
            magnitude = np.sqrt(luma_score * luma_threshold + a * a + b * b)
            distance[y, i] = np.int32(min(magnitude, _F(255)))

            # The alternative hypothesis: the same surface in another illumination.
            gain = (_F(x[0, y, i]) + _BLACK_OFFSET) / (_F(u[0, y, i]) + _BLACK_OFFSET)
            neutral = _F(NEUTRAL_CHROMA)
            a = _F(x[1, y, i]) - neutral - gain * (_F(u[1, y, i]) - neutral)
            b = _F(x[2, y, i]) - neutral - gain * (_F(u[2, y, i]) - neutral)
            depth = max((_F(1) - gain) * shadow_scale, (gain - _F(1)) * highlight_scale)
            surface_score = (a * a + b * b) * chroma_weight + depth * depth * depth * depth
            edge = _F(_sum_neighborhood(edges, y, i)) * _F(1 / 9)
            noise = max(luma_limit * luma_limit - luma_threshold, _F(0))
            surface_score += edge * edge / (noise + edge_threshold)

            score = min(change_score, surface_score)
            evidence[y, i] = np.int32(_F(255) * score / (_F(1) + score))


@compile_pixel_kernel
def _update_moments(
    x: Array,
    u: Array,
    freeze_mask: Array,
    rate: float,
    deviations: float,
    min_variance: float,
    moments: Array,
) -> None:
    """A residual is clipped at the threshold, so a missed object cannot inflate the noise much."""
    height, width = freeze_mask.shape
    for y in range(height):
        for i in range(width):
            luma, a, b = _compute_residual(x, u, y, i)
            limit = deviations * (moments[0, y, i] + moments[1, y, i]) + min_variance
            step = rate * limit / max(luma * luma + a * a + b * b, limit)
            step = _F(0) if freeze_mask[y, i] else step
            moments[0, y, i] += step * (luma * luma - moments[0, y, i])
            moments[1, y, i] += step * (a * a + b * b - moments[1, y, i])
            moments[2, y, i] += step * (luma * a - moments[2, y, i])
            moments[3, y, i] += step * (luma * b - moments[3, y, i])
