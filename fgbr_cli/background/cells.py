"""Comparison of an image with its background in coarse cells: scene cuts and exposure changes."""

import cv2
import numpy as np

from fgbr_cli.jit import compile_kernel
from fgbr_cli.settings.background import CameraSettings
from fgbr_cli.structures import Array

Exposure = tuple[Array, Array]  # each channel's gain and offset

_GRID_SIZE = 12  # cells along each axis
_MIN_CELL_COUNT = 12  # for any decision
_UNOCCLUDED_CORRELATION = 0.9  # of a cell with no object in it
_GAIN_PRIOR = 20.0  # gray levels; pairs of cells closer than this say little about contrast


class CellComparison:
    """Statistics of two RGB images of one size, per cell."""

    def __init__(self, image: Array, background: Array, settings: CameraSettings) -> None:
        self._settings = settings
        means = _compute_cell_means(image, background)
        self._x, self._u = means[:, :3], means[:, 3:6]
        x, u = means[:, 1], means[:, 4]
        x_variance, u_variance = (means[:, 6] - x * x).clip(0), (means[:, 7] - u * u).clip(0)
        self._correlation = (means[:, 8] - x * u) / np.sqrt(x_variance * u_variance + 1e-3)
        # The image has noise that the background has averaged away, so its threshold is higher.
        self._is_textured = np.maximum(u_variance, x_variance / 4) > settings.min_texture**2
        low, high = sorted(abs(rgb - rgb[:, 1:2]).sum() / rgb.size for rgb in (self._x, self._u))
        chroma = settings.infrared_chroma
        self._is_infrared_switch = low < chroma / 2 and high > 2 * chroma

    def estimate_exposure(self) -> Exposure | None:
        """Return the exposure change from background to image, or None if it is negligible."""
        x, u = self._x, self._u
        is_unoccluded = self._correlation > _UNOCCLUDED_CORRELATION
        if is_unoccluded.sum() >= _MIN_CELL_COUNT:
            x, u = x[is_unoccluded], u[is_unoccluded]
        difference = _select_median(abs(x - u))
        if self._is_infrared_switch or difference.max() < self._settings.min_exposure_change:
            return None
        # A Theil-Sen line through pairs of a dark and a bright cell, with a pure gain as prior.
        order, half = u[:, 1].argsort(), (len(u) + 1) // 2
        dark, bright = order[:half], order[-half:]
        ratio = _select_median((x + 1) / (u + 1))
        rise, run = x[bright] - x[dark], (u[bright] - u[dark]).clip(0)
        gain = _select_median((rise + _GAIN_PRIOR * ratio) / (run + _GAIN_PRIOR)).clip(0.1, 10)
        offset = _select_median(x - gain * u)
        # Water and crowds differ in every cell, but no line fits them.
        residual = _select_median(abs(x - gain * u - offset))
        return (gain, offset) if residual.sum() < 0.7 * difference.sum() else None

    def is_scene_cut(self) -> bool:
        settings = self._settings
        matches = self._correlation[self._is_textured] > settings.min_cell_correlation
        return len(matches) >= _MIN_CELL_COUNT and matches.mean() < settings.cut_match_fraction

    def is_illumination_change(self) -> bool:
        """Return whether many cells changed their mean and, unlike objects, not their texture."""
        settings = self._settings
        has_same_texture = ~self._is_textured | (self._correlation > _UNOCCLUDED_CORRELATION)
        has_changed = abs(self._x - self._u).max(axis=1) > settings.illumination_threshold
        fraction = (has_same_texture & has_changed).mean()
        return self._is_infrared_switch or fraction > settings.illumination_fraction


def apply_exposure(image: Array, exposure: Exposure) -> Array:
    gain, offset = exposure
    table = (np.arange(256)[:, None] * gain + offset).clip(0, 255).round().astype(np.uint8)
    return cv2.LUT(image, table[None])


def _select_median(rows: Array) -> Array:
    return np.sort(rows, axis=0)[len(rows) // 2]  # np.median's overhead exceeds the work


@compile_kernel
def _compute_cell_means(image: Array, background: Array) -> Array:
    """Return (cells, 9) means over every second pixel: x's RGB, u's RGB, and green's xx, uu, xu."""
    height, width = (image.shape[0] + 1) // 2, (image.shape[1] + 1) // 2
    row_count, column_count = min(_GRID_SIZE, height), min(_GRID_SIZE, width)
    means = np.empty((row_count * column_count, 9))
    for cell in range(len(means)):
        row, column = divmod(cell, column_count)
        top, bottom = -(-row * height // row_count), -(-(row + 1) * height // row_count)
        left, right = -(-column * width // column_count), -(-(column + 1) * width // column_count)
        x_red = x_green = x_blue = u_red = u_green = u_blue = xx = uu = xu = np.int64(0)
        for row_index in range(top, bottom):
            for column_index in range(left, right):
                y, i = np.uint64(2 * row_index), np.uint64(2 * column_index)
                x, u = np.int64(image[y, i, 1]), np.int64(background[y, i, 1])
                x_red += np.int64(image[y, i, 0])
                x_blue += np.int64(image[y, i, 2])
                u_red += np.int64(background[y, i, 0])
                u_blue += np.int64(background[y, i, 2])
                x_green, u_green = x_green + x, u_green + u
                xx, uu, xu = xx + x * x, uu + u * u, xu + x * u
        for index, total in enumerate((x_red, x_green, x_blue, u_red, u_green, u_blue, xx, uu, xu)):
            means[cell, index] = total / ((bottom - top) * (right - left))
    return means
