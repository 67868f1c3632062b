"""From each pixel's evidence to whole objects, and then to the source's resolution."""

from typing import Any

import cv2
import numpy as np

from fgbr_cli.background.segmentation.bit_mask import CROSS, BitMask
from fgbr_cli.background.segmentation.components import find_components
from fgbr_cli.background.segmentation.evidence import Comparison
from fgbr_cli.jit import compile_pixel_kernel
from fgbr_cli.settings.background import MaskSettings
from fgbr_cli.structures import Array

_F: Any = np.float32
_DENSE_SAMPLE_COUNT, _SAMPLE_STRIDE = 100, 4  # larger blobs are sampled at the stride
_RANGE_SIGMA = _F(8)  # gray levels of difference that halve a neighbor's weight in upsampling


def extract_blobs(comparison: Comparison, settings: MaskSettings) -> BitMask:
    """Return the mask of the blobs that have a core of strong evidence and edges of their own.

    An illumination change keeps the background's edges and adds none. An object does the opposite.
    """
    evidence = _smooth_image(comparison.evidence)
    mask = BitMask.from_image(evidence, settings.low_threshold)
    if mask.is_empty():
        return mask
    blobs = find_components(mask)
    area, core_area, xx, uu, xu = _sum_blob_statistics(
        blobs.runs,
        blobs.label_count,
        evidence,
        settings.high_threshold,
        _F(settings.flat_threshold),
        comparison.x[0],
        comparison.u[0],
    )
    new_edges = xx - xu.clip(0) ** 2 / (uu + 1)  # what no multiple of the background's explains
    edge_noise = 4 * np.sqrt(area) * settings.flat_threshold**2
    keep_mask = core_area >= np.maximum(settings.min_core_pixels, settings.min_core_fraction * area)
    keep_mask &= new_edges > np.maximum(settings.min_new_edge_fraction * xx, edge_noise)
    mask = blobs.select(keep_mask).close(settings.closing_size)
    return _fill_holes(mask, comparison.change_mask, settings)


def trim_halo(mask: BitMask, distance: Array, settings: MaskSettings) -> BitMask:
    """Remove the rim that blur adds to a strong edge, whose true position is within the ramp."""
    width = settings.max_halo_width
    rim = mask - mask.erode(2 * width + 1)
    peak = cv2.dilate(distance, np.ones((2 * width + 1,) * 2, np.uint8))
    core = _select_core(rim.find_runs(), distance, peak, _F(settings.halo_fraction))
    core_mask = BitMask.from_image(core)
    for _ in range(width):
        mask = mask.erode(3, CROSS) | core_mask
    return mask.apply_median()


def upsample_mask(mask: BitMask, small_luma: Array, luma: Array) -> Array:
    """Return `mask` at the size of the gray image `luma`, with its outline on that image's edges.

    `small_luma` is `luma` at the size of `mask`. This is joint bilateral upsampling, computed only
    along the outline.
    """
    interior = mask.erode(3, CROSS)
    outline = mask.dilate(3, CROSS) - interior
    result = np.zeros(luma.shape, np.uint8)
    _paint_scaled_runs(interior.find_runs(), *mask.shape, result)
    _refine_outline(outline.find_runs(), mask.to_image(), small_luma, luma, result)
    return result


def _fill_holes(mask: BitMask, change_mask: Array, settings: MaskSettings) -> BitMask:
    """Fill the small holes, and the flat parts of an object that were taken for a shadow."""
    gaps = find_components(~mask, connectivity=4)
    if gaps.label_count == 1 and gaps.runs[0, 0] == 0:
        return mask
    blobs = find_components(mask)
    area = gaps.count_pixels()
    blob_area = _measure_enclosing_blobs(gaps.runs, area, blobs.runs, *mask.shape)
    is_hole = blob_area > 0
    holes = gaps._replace(runs=gaps.runs[is_hole[gaps.runs[:, 3]]])
    is_filled = area <= settings.max_hole_fraction * blob_area
    is_filled |= holes.sum_values(change_mask) > 255 * settings.min_hole_change * area
    return mask | holes.select(is_filled)


@compile_pixel_kernel
def _measure_enclosing_blobs(
    gap_runs: Array, gap_areas: Array, blob_runs: Array, height: int, width: int
) -> Array:
    """Return the area, holes included, of the blob around each gap; 0 if it touches the border."""
    unassigned, exterior = -1, len(blob_runs)
    parents, areas = np.full(len(gap_areas), unassigned), np.zeros(exterior + 1)
    blob_index = 0
    for index in range(len(gap_runs)):
        y, start, end = gap_runs[index, 0], gap_runs[index, 1], gap_runs[index, 2]
        label = gap_runs[index, 3]
        if y == 0 or y == height - 1 or start == 0 or end == width:
            parents[label] = exterior
        elif parents[label] == unassigned:  # the enclosing blob ends where the first run starts
            while blob_runs[blob_index, 0] < y or blob_runs[blob_index, 2] < start:
                blob_index += 1
            parents[label] = blob_runs[blob_index, 3]
    for index in range(len(blob_runs)):
        areas[blob_runs[index, 3]] += blob_runs[index, 2] - blob_runs[index, 1]
    for label in range(len(parents)):
        areas[parents[label]] += gap_areas[label] if parents[label] != exterior else 0
    return areas[parents]


def _weigh_binomially(a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    outer, inner = np.uint16(a) + np.uint16(e), np.uint16(b) + np.uint16(d)
    return np.uint16(outer + np.uint16(4) * inner + np.uint16(6) * np.uint16(c))


@compile_pixel_kernel
def _smooth_image(image: Array) -> Array:
    """Apply a 5x5 Gaussian filter with a replicated border."""
    height, width = image.shape
    result, row = np.empty_like(image), np.empty(width + 4, np.uint16)
    for y in range(height):
        a, b, d, e = max(y - 2, 0), max(y - 1, 0), min(y + 1, height - 1), min(y + 2, height - 1)
        for i in range(width):
            row[i + 2] = _weigh_binomially(
                image[a, i], image[b, i], image[y, i], image[d, i], image[e, i]
            )
        row[0] = row[1] = row[2]
        row[width + 3] = row[width + 2] = row[width + 1]
        for i in range(width):
            total = _weigh_binomially(row[i], row[i + 1], row[i + 2], row[i + 3], row[i + 4])
            result[y, i] = np.uint16(total + np.uint16(128)) >> 8
    return result


@compile_pixel_kernel
def _select_core(runs: Array, distance: Array, peak: Array, min_fraction: float) -> Array:
    """Return 1 where `distance` reaches `min_fraction` of `peak`, within `runs`."""
    core = np.zeros(distance.shape, np.uint8)
    for index in range(len(runs)):
        y = np.uint32(runs[index, 0])
        for i in range(np.uint32(runs[index, 1]), np.uint32(runs[index, 2])):
            core[y, i] = _F(distance[y, i]) + _F(0.5) >= min_fraction * _F(peak[y, i])
    return core


def _compute_contrast(first: Any, second: Any, flat_threshold: float) -> Any:
    """Return the difference as it would be at mid gray, minus what noise or shading explains."""
    first, second = _F(first), _F(second)
    step = second - first
    step -= min(max(step, -flat_threshold), flat_threshold)
    return step * _F(256) / (first + second + _F(32))


@compile_pixel_kernel
def _sum_blob_statistics(
    runs: Array,
    label_count: int,
    evidence: Array,
    high_threshold: int,
    flat_threshold: float,
    x: Array,
    u: Array,
) -> Array:
    """Return (5, blobs): area, core area, and the products xx, uu and xu of the gradients."""
    height, width = evidence.shape
    sums = np.zeros((5, label_count))
    for index in range(len(runs)):
        y, start, end, label = runs[index, 0], runs[index, 1], runs[index, 2], runs[index, 3]
        stride = _SAMPLE_STRIDE if sums[0, label] >= _DENSE_SAMPLE_COUNT else 1
        above, below = max(y - 1, 0), min(y + 1, height - 1)
        area = core_area = xx = uu = xu = _F(0)
        for i in range(start + (-(start + y)) % stride, end, stride):
            left, right = max(i - 1, 0), min(i + 1, width - 1)
            x1 = _compute_contrast(x[y, left], x[y, right], flat_threshold)
            x2 = _compute_contrast(x[above, i], x[below, i], flat_threshold)
            u1 = _compute_contrast(u[y, left], u[y, right], flat_threshold)
            u2 = _compute_contrast(u[above, i], u[below, i], flat_threshold)
            area += _F(1)
            core_area += _F(evidence[y, i] > high_threshold)
            xx, uu, xu = xx + x1 * x1 + x2 * x2, uu + u1 * u1 + u2 * u2, xu + x1 * u1 + x2 * u2
        sums[0, label] += stride * area
        sums[1, label] += stride * core_area
        sums[2, label] += stride * xx
        sums[3, label] += stride * uu
        sums[4, label] += stride * xu
    return sums


def _scale_range(start: Any, end: Any, scale: float, limit: int) -> Any:
    return range(np.uint32(start * scale + 0.5), np.uint32(min(end * scale + 0.5, limit)))


@compile_pixel_kernel
def _paint_scaled_runs(runs: Array, row_count: int, column_count: int, result: Array) -> None:
    height, width = result.shape
    y_scale, x_scale = height / row_count, width / column_count
    for index in range(len(runs)):
        for y in _scale_range(runs[index, 0], runs[index, 0] + 1, y_scale, height):
            for x in _scale_range(runs[index, 1], runs[index, 2], x_scale, width):
                result[y, x] = 255


def _compute_vote(mask: Array, small_luma: Array, y: Any, x: Any, luma: Any) -> Any:
    difference = luma - _F(small_luma[y, x])
    return (_F(mask[y, x]) - _F(127.5)) / (_RANGE_SIGMA * _RANGE_SIGMA + difference * difference)


@compile_pixel_kernel
def _refine_outline(
    runs: Array, mask: Array, small_luma: Array, luma: Array, result: Array
) -> None:
    """Within `runs` of `mask`, let each pixel follow the nearby mask pixels of similar luma."""
    row_count, column_count = mask.shape
    height, width = result.shape
    y_scale, x_scale = height / row_count, width / column_count
    # For each column of the result: the mask's column to its left, and the next one's weight.
    columns, weights = np.empty(width, np.uint32), np.empty(width, np.float32)
    for i in range(width):
        position = max((i + 0.5) / x_scale - 0.5, 0.0)
        columns[i] = int(position)
        weights[i] = position - columns[i]
    for index in range(len(runs)):
        for y in _scale_range(runs[index, 0], runs[index, 0] + 1, y_scale, height):
            position = max((y + 0.5) / y_scale - 0.5, 0.0)
            top, bottom = np.uint32(position), np.uint32(min(position + 1, row_count - 1))
            y_weight = _F(position - top)
            for x in _scale_range(runs[index, 1], runs[index, 2], x_scale, width):
                left = columns[x]
                right = np.uint32(min(left + 1, column_count - 1))
                first = mask[top, left]
                if first == mask[top, right] == mask[bottom, left] == mask[bottom, right]:
                    result[y, x] = first
                    continue
                x_weight, value = weights[x], _F(luma[y, x])
                upper = _compute_vote(mask, small_luma, top, left, value) * (_F(1) - x_weight)
                upper += _compute_vote(mask, small_luma, top, right, value) * x_weight
                lower = _compute_vote(mask, small_luma, bottom, left, value) * (_F(1) - x_weight)
                lower += _compute_vote(mask, small_luma, bottom, right, value) * x_weight
                result[y, x] = 255 if upper * (_F(1) - y_weight) + lower * y_weight > 0 else 0
