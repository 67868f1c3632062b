"""Each pixel's recent foreground history, which decides where the background may learn."""

import math
from typing import Any

import numpy as np

from fgbr_cli.background.segmentation.bit_mask import BitMask
from fgbr_cli.jit import compile_pixel_kernel
from fgbr_cli.settings.background import HistorySettings
from fgbr_cli.structures import Array

_F: Any = np.float32
_DECAY_RATE = _F(4)  # seconds of foreground time that one second of background removes
_MIN_RECURRENCE_COUNT = _F(1e-3)  # or it would decay into slow subnormal numbers
_UNCHANGED = _F(-1)  # the stationary time of a pixel that matches the background


class PixelHistory:
    """Per pixel: its time in the foreground, its time with one color, and how often one
    foreground color has recurred."""

    def __init__(self, shape: tuple[int, ...], settings: HistorySettings) -> None:
        self._settings = settings
        self._stationary_color, self._recurring_color = np.zeros((2, 3, *shape[:2]), np.uint8)
        self._mask = self._dynamic_mask = BitMask.create_empty(shape)
        self._foreground_seconds, self._stationary_seconds, self._recurrence_count = np.zeros(
            (3, *shape[:2]), np.float32
        )

    def update(
        self, x: Array, mask: BitMask, change_mask: BitMask, dynamic_mask: BitMask, seconds: float
    ) -> None:
        """`x` is the image's planes, and `mask` its foreground."""
        settings = self._settings
        _advance_time(
            mask.to_image().ravel(),
            _F(seconds),
            _F(2 * settings.absorption_seconds),
            _F(math.exp(-seconds / settings.recurrence_memory_seconds)),
            self._foreground_seconds.ravel(),
            self._recurrence_count.ravel(),
        )
        times, change_mask = np.full_like(self._stationary_seconds, _UNCHANGED), change_mask | mask
        for part, threshold in (
            (change_mask - dynamic_mask, settings.motion_threshold),
            (change_mask & dynamic_mask, settings.dynamic_motion_threshold),
        ):
            state = self._stationary_color, self._stationary_seconds
            _update_stationary_time(part.find_runs(), x, _F(seconds), threshold, *state, times)
        _count_recurrences(
            (mask - self._mask).find_runs(),
            x,
            settings.recurrence_threshold,
            self._recurring_color,
            self._recurrence_count,
        )
        self._mask, self._dynamic_mask, self._stationary_seconds = mask, dynamic_mask, times

    def find_stationary_pixels(self) -> BitMask:
        """Return where the image differs from the background and does not change."""
        return BitMask.from_image(self._stationary_seconds, self._settings.stationary_seconds)

    def find_objects(self) -> BitMask:
        """Return the foreground that the background must not learn, with a margin.

        A branch recurs in the same pixels, next to dynamic background. If it were frozen like an
        object, it would stay in the foreground indefinitely.
        """
        settings, seconds = self._settings, self._foreground_seconds
        objects = self._mask - BitMask.from_image(seconds, settings.absorption_seconds)
        if not self._dynamic_mask.is_empty():
            swaying = BitMask.from_image(self._recurrence_count, settings.min_recurrence_count)
            swaying &= self._dynamic_mask.add_margin(settings.neighborhood_radius)
            swaying = swaying.add_margin(2 * settings.margin)
            objects -= swaying - BitMask.from_image(seconds, settings.max_sway_seconds)
        return objects.add_margin(settings.margin)


def _compute_color_distance(first: Array, second: Array, y: Any, i: Any) -> Any:
    total = np.int32(0)
    for plane in range(3):
        total += abs(np.int32(first[plane, y, i]) - np.int32(second[plane, y, i]))
    return total


@compile_pixel_kernel
def _advance_time(
    mask: Array, seconds: float, max_seconds: float, decay: float, times: Array, counts: Array
) -> None:
    for i in range(len(mask)):
        change = seconds if mask[i] else -_DECAY_RATE * seconds
        times[i] = min(max(times[i] + change, _F(0)), max_seconds)
        counts[i] = max(counts[i] * decay, _MIN_RECURRENCE_COUNT)


@compile_pixel_kernel
def _update_stationary_time(
    runs: Array,
    x: Array,
    seconds: float,
    threshold: int,
    colors: Array,
    previous_times: Array,
    times: Array,
) -> None:
    for index in range(len(runs)):
        y = np.uint32(runs[index, 0])
        for i in range(np.uint32(runs[index, 1]), np.uint32(runs[index, 2])):
            previous = previous_times[y, i]
            if previous == _UNCHANGED or _compute_color_distance(x, colors, y, i) > threshold:
                times[y, i] = 0
                for plane in range(3):
                    colors[plane, y, i] = x[plane, y, i]
            else:
                times[y, i] = previous + seconds


@compile_pixel_kernel
def _count_recurrences(runs: Array, x: Array, threshold: int, colors: Array, counts: Array) -> None:
    for index in range(len(runs)):
        y = np.uint32(runs[index, 0])
        for i in range(np.uint32(runs[index, 1]), np.uint32(runs[index, 2])):
            is_same = _compute_color_distance(x, colors, y, i) <= threshold
            counts[y, i] = counts[y, i] + _F(1) if is_same else counts[y, i] * _F(0.5)
            for plane in range(3):
                colors[plane, y, i] = x[plane, y, i]
