"""Haar-like features of sliding windows, on the integral image of a frame and its foreground.

shape    a row of width, height, and the first and last y at which a box of that size has its top
window   a row of a shape's index and the left and top of its box, in pixels of the channels
feature  a row of a channel and two rectangles (left, top, right, bottom) on a grid of cells that
         covers the box and a margin. Its value is the mean of the first rectangle minus that of
         the second, which may be empty.
"""

from functools import reduce
from typing import Any, NamedTuple

import cv2
import numpy as np

from fgbr_cli.geometry.transforms import resize_image
from fgbr_cli.jit import compile_pixel_kernel
from fgbr_cli.structures import Array, Size

CHANNEL_COUNT = 4
BOX_CELLS, MARGIN_CELLS = 12, 2
GRID_CELLS = BOX_CELLS + 2 * MARGIN_CELLS
_STRIDE_FRACTION = 0.15  # of a box's side
_MIN_FOREGROUND_MEAN = 50  # of the first channel in a box that is scanned
_LEVELS = np.arange(256)
# Saturation makes a gray car on gray asphalt resemble a white one. It is half at 20 gray levels.
_SATURATION_TABLE = (255 * _LEVELS**2 / (_LEVELS**2 + 20**2)).astype(np.uint8)
_LOG_TABLE = (255 * np.log1p(_LEVELS / 16) / np.log1p(16)).astype(np.uint8)


class FeatureTable(NamedTuple):
    """Features scaled to each shape of one `WindowGrid`."""

    offsets: Array  # (shapes, features, 8) into the integral image, from a window's corner
    weights: Array  # (shapes, features, 2) reciprocal areas


def compute_channels(image: Array, foreground: Array, size: Size) -> Array:
    """Return (height, width, 4) uint8 at `size`, from an RGB `image` and its |x - u|.

    The channels are the foreground, the image's horizontal and vertical gradients within it, and
    the logarithm of the luma, whose differences do not depend on the exposure.
    """
    gray = resize_image(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size)
    difference = resize_image(reduce(cv2.max, cv2.split(foreground)), size)
    gradients = (
        cv2.min(cv2.convertScaleAbs(gradient, alpha=0.25), difference)
        for gradient in cv2.spatialGradient(gray)
    )
    saturated = [cv2.LUT(plane, _SATURATION_TABLE) for plane in (difference, *gradients)]
    return cv2.merge([*saturated, cv2.LUT(gray, _LOG_TABLE)])


class WindowGrid:
    """The windows of (n, 4) int32 `shapes`, which must lie within channels of `size`."""

    def __init__(self, size: Size, shapes: Array) -> None:
        self.size, self.shapes = size, shapes
        self._padding = (shapes[:, :2].max(0) * MARGIN_CELLS // BOX_CELLS + 2).tolist()
        self._row_stride = (size[0] + 2 * self._padding[0] + 1) * CHANNEL_COUNT
        self._origin = self._padding[1] * self._row_stride + self._padding[0] * CHANNEL_COUNT
        self._strides = (shapes[:, :2] * _STRIDE_FRACTION).round().astype(np.int32).clip(1)
        spans = np.column_stack([size[0] - shapes[:, 0], shapes[:, 3] - shapes[:, 2]])
        self.window_count = int((spans // self._strides + 1).prod(1).sum())

    def compute_integral(self, channels: Array) -> Array:
        """Return the flat integral image of `channels`, with black around them for the margins."""
        x, y = self._padding
        return cv2.integral(cv2.copyMakeBorder(channels, y, y, x, x, cv2.BORDER_CONSTANT)).ravel()

    def find_foreground_windows(self, integral: Array) -> Array:
        """Return the (n, 3) int16 windows whose box has enough foreground to hold an object."""
        windows = np.empty((self.window_count, 3), np.int16)
        layout = integral, self._origin, self._row_stride
        return windows[: _find_windows(*layout, self.size[0], self.shapes, self._strides, windows)]

    def get_boxes(self, windows: Array) -> Array:
        corners = windows[:, 1:]
        return np.hstack([corners, corners + self.shapes[windows[:, 0], :2]]).astype(np.float32)

    def scale_features(self, features: Array) -> FeatureTable:
        cells = features[:, 1:].reshape(-1, 2, 2, 2)  # feature, rectangle, corner, axis
        cell_sizes = self.shapes[:, None, None, None, :2] / np.float32(BOX_CELLS)
        starts, ends = (
            np.rint((cells[:, :, corner] - MARGIN_CELLS) * cell_sizes).astype(np.int32)
            for corner in range(2)
        )
        starts, ends = starts[:, 0], np.maximum(ends, starts + 1)[:, 0]
        is_empty = (cells[:, :, 0] == cells[:, :, 1]).any(-1)
        weights = (~is_empty / (ends - starts).prod(-1)).astype(np.float32)
        rows = [corner[..., 1] * self._row_stride for corner in (starts, ends)]
        columns = [corner[..., 0] * CHANNEL_COUNT + features[:, :1] for corner in (starts, ends)]
        offsets = np.stack([row + column for row in rows for column in columns], -1)
        return FeatureTable(offsets.reshape(*weights.shape[:2], 8).astype(np.int32), weights)

    def compute_features(self, integral: Array, windows: Array, table: FeatureTable) -> Array:
        """Return the (windows, features) values."""
        values = np.empty((len(windows), table.weights.shape[1]), np.float32)
        _compute_features(integral, *self._locate_windows(windows), *table, values)
        return values

    def run_stage(
        self, integral: Array, windows: Array, table: FeatureTable, stumps: Array
    ) -> Array:
        """Return each window's sum of `stumps`, one for each feature of `table`.

        A stump is a row of a threshold, its output up to that value, and its output above it.
        """
        return _sum_stumps(integral, *self._locate_windows(windows), *table, stumps)

    def _locate_windows(self, windows: Array) -> tuple[Array, Array]:
        """Return the indices of the windows' corners in the integral image, and of their shapes."""
        shapes, x, y = windows.T.astype(np.int32, order="C")
        return self._origin + y * self._row_stride + x * CHANNEL_COUNT, shapes


def _sum_rectangle(
    integral: Array, top_left: Any, top_right: Any, bottom_left: Any, bottom_right: Any
) -> Any:
    top = integral[np.uint64(top_right)] - integral[np.uint64(top_left)]
    return integral[np.uint64(bottom_right)] - integral[np.uint64(bottom_left)] - top


def _compute_feature(integral: Array, corner: Any, offsets: Any, weights: Any) -> Any:
    first = _sum_rectangle(
        integral, corner + offsets[0], corner + offsets[1], corner + offsets[2], corner + offsets[3]
    )
    second = _sum_rectangle(
        integral, corner + offsets[4], corner + offsets[5], corner + offsets[6], corner + offsets[7]
    )
    return np.float32(first) * weights[0] - np.float32(second) * weights[1]


def _load_feature(offsets: Array, weights: Array, shape: Any, index: Any) -> tuple[Any, Any]:
    """Return tuples, which stay in registers during a loop over windows."""
    row = offsets[shape, index]
    return (
        (row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7]),
        (weights[shape, index, 0], weights[shape, index, 1]),
    )


@compile_pixel_kernel
def _find_windows(
    integral: Array,
    origin: int,
    row_stride: int,
    width: int,
    shapes: Array,
    strides: Array,
    windows: Array,
) -> int:
    count = 0
    for shape in range(len(shapes)):
        box_width, box_height = shapes[shape, 0], shapes[shape, 1]
        min_sum = _MIN_FOREGROUND_MEAN * box_width * box_height
        right, down = box_width * CHANNEL_COUNT, box_height * row_stride
        for y in range(shapes[shape, 2], shapes[shape, 3] + 1, strides[shape, 1]):
            start = origin + y * row_stride
            end = start + width * CHANNEL_COUNT
            if _sum_rectangle(integral, start, end, start + down, end + down) < min_sum:
                continue
            for x in range(0, width - box_width + 1, strides[shape, 0]):
                i = start + x * CHANNEL_COUNT
                if _sum_rectangle(integral, i, i + right, i + down, i + down + right) >= min_sum:
                    windows[count, 0], windows[count, 1], windows[count, 2] = shape, x, y
                    count += 1
    return count


@compile_pixel_kernel
def _compute_features(
    integral: Array, corners: Array, shapes: Array, offsets: Array, weights: Array, values: Array
) -> None:
    for row in range(len(corners)):
        for index in range(weights.shape[1]):
            feature = _load_feature(offsets, weights, shapes[row], index)
            values[row, index] = _compute_feature(integral, corners[row], feature[0], feature[1])


@compile_pixel_kernel
def _sum_stumps(
    integral: Array, corners: Array, shapes: Array, offsets: Array, weights: Array, stumps: Array
) -> Array:
    sums, start = np.zeros(len(corners), np.float32), 0
    for end in range(1, len(corners) + 1):
        if end < len(corners) and shapes[end] == shapes[start]:
            continue
        for index in range(len(stumps)):
            feature = _load_feature(offsets, weights, shapes[start], index)
            threshold, low, high = stumps[index, 0], stumps[index, 1], stumps[index, 2]
            for row in range(np.uint64(start), np.uint64(end)):
                value = _compute_feature(integral, corners[row], feature[0], feature[1])
                sums[row] += low + (high - low) * np.float32(value > threshold)
        start = end
    return sums
