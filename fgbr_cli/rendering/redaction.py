"""The pixel operations of redaction: which pixels are hidden, and what replaces them.

Masks are uint8, and not zero where pixels are hidden.
"""

import math
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np

from fgbr_cli.background.bs_rnn import BsRnn
from fgbr_cli.geometry.boxes import (
    compute_iou,
    get_areas,
    get_sizes,
)
from fgbr_cli.geometry.scalars import compute_displacement
from fgbr_cli.geometry.transforms import fill_boxes
from fgbr_cli.settings.background import BackgroundSettings
from fgbr_cli.settings.rendering import RedactionSettings
from fgbr_cli.structures import NO_TRACK, Array, Detections, Size

_TIME_TOLERANCE = 1e-3  # seconds
_INPAINT_WIDTH = 160  # pixels; inpainting is slow, and its result is smooth anyway
_INPAINT_RADIUS = 3  # pixels at that width


@dataclass
class _TrackExtent:
    first_time: float
    first_box: Array
    last_time: float
    last_box: Array


class HiddenRegions:
    """What to hide in each frame of one segment of video, for frames of `size` pixels.

    Call `add_frame` for every frame in order, then `finish`; then masks can be queried in any
    order. Regions are stored as compressed masks on a coarse grid.
    """

    def __init__(self, size: Size, settings: RedactionSettings) -> None:
        self._size, self._settings = size, settings
        scale = min(settings.grid_cells / max(size), 1)
        self._grid_size = max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
        self._times: list[float] = []
        self._compressed_masks: list[bytes] = []
        self._confident_boxes: list[Array] = []
        self._object_sizes: list[float] = []  # of each frame's largest confident box or blob
        self._background_masks: dict[int, Array] = {}  # packed bits, by whole second
        self._tracks: dict[int, _TrackExtent] = {}
        self._padding_boxes = np.zeros((0, 6))  # start time, end time, x1, y1, x2, y2

    def add_frame(self, time: float, detections: Detections, foreground: Array | None) -> None:
        """`foreground` is an (h, w) mask; None hides the whole frame, as when the camera moves."""
        settings, blob_area = self._settings, 0.0
        if foreground is None:
            mask = np.full(self._grid_size[::-1], 255, np.uint8)
        else:
            mask = cv2.resize(foreground, self._grid_size, interpolation=cv2.INTER_AREA)
            self._add_background_boxes(time, detections.boxes, mask)
            blob_area = self._measure_largest_blob(mask)
            kernel = np.ones((2 * settings.foreground_margin + 1,) * 2, np.uint8)
            mask = cv2.dilate(mask, kernel)
        self._fill_with_margins(mask, detections.boxes)
        self._times.append(time)
        self._compressed_masks.append(zlib.compress(np.packbits(mask).tobytes(), 1))
        confident_boxes = detections.boxes[detections.scores >= settings.confident_score]
        self._confident_boxes.append(confident_boxes)
        self._object_sizes.append(math.sqrt(get_areas(confident_boxes).max(initial=blob_area)))
        for track, box in zip(detections.tracks.tolist(), detections.boxes, strict=True):
            if track != NO_TRACK:
                extent = self._tracks.setdefault(track, _TrackExtent(time, box, time, box))
                extent.last_time, extent.last_box = time, box

    def finish(self) -> None:
        """Extend each track in time: an object is visible before it is detected, and after."""
        settings, rows = self._settings, []
        for track in self._tracks.values():
            seconds = settings.track_padding_seconds
            if (
                compute_displacement(track.first_box.tolist(), track.last_box.tolist())
                < settings.min_displacement
            ):
                # The background absorbs it in time, and then only the detector can see it.
                seconds = settings.stationary_padding_seconds
                rows.append((track.first_time, track.last_time, *track.last_box))
            rows.append((track.first_time - seconds, track.first_time, *track.first_box))
            rows.append((track.last_time, track.last_time + seconds, *track.last_box))
        self._padding_boxes = np.array(rows).reshape(-1, 6)
        self._tracks.clear()

    def has_frame(self, time: float) -> bool:
        index = bisect_left(self._times, time - _TIME_TOLERANCE)
        return index < len(self._times) and self._times[index] <= time + _TIME_TOLERANCE

    def compute_mask(self, time: float, detections: Detections | None = None) -> Array:
        """Return the (h, w) mask of the frame at `time`. A frame that was not added is all hidden.

        `detections` are hidden too, except that those in `keep_tracks` are made visible.
        """
        if not self.has_frame(time):
            return np.full(self._size[::-1], 255, np.uint8)
        window = self._get_window(time, self._settings.window_seconds)
        bits = [np.frombuffer(zlib.decompress(m), np.uint8) for m in self._compressed_masks[window]]
        seconds = self._settings.stationary_padding_seconds
        for second in range(math.floor(time - seconds), math.floor(time + seconds) + 1):
            if second in self._background_masks:
                bits.append(self._background_masks[second])
        cells = np.unpackbits(np.bitwise_or.reduce(bits), count=math.prod(self._grid_size))
        grid = cells.reshape(self._grid_size[::-1]) * np.uint8(255)
        is_active = (self._padding_boxes[:, 0] <= time) & (time <= self._padding_boxes[:, 1])
        self._fill_with_margins(grid, self._padding_boxes[is_active, 2:])
        if detections is not None:
            self._fill_with_margins(grid, detections.boxes)
        mask = cv2.resize(grid, self._size, interpolation=cv2.INTER_NEAREST_EXACT)
        if detections is not None and self._settings.keep_tracks:
            index = bisect_left(self._times, time - _TIME_TOLERANCE)
            self._reveal_kept_tracks(mask, detections, self._confident_boxes[index])
        return mask

    def compute_blur_radius(self, time: float) -> float:
        """Return the size in pixels of the detail to destroy, which follows the largest object."""
        settings = self._settings
        window = self._get_window(time, settings.stationary_padding_seconds)
        radius = max(self._object_sizes[window], default=0) / settings.blur_cells
        return max(radius, min(self._size) / settings.max_blur_cells, 4)

    def _measure_largest_blob(self, foreground_grid: Array) -> float:
        """Return its area in pixels. The detector can miss a person who is next to the camera."""
        areas = cv2.connectedComponentsWithStats(foreground_grid)[2][1:, cv2.CC_STAT_AREA]
        area = float(areas.max(initial=0)) * math.prod(self._size) / foreground_grid.size
        return min(area, (self._settings.max_blob_fraction * min(self._size)) ** 2)

    def _add_background_boxes(self, time: float, boxes: Array, foreground_grid: Array) -> None:
        """Record the boxes with little foreground, which nothing hides while they are missed."""
        cells = boxes * np.tile(np.divide(self._grid_size, self._size), 2)
        left, top, right, bottom = np.rint(cells).clip(0, self._grid_size * 2).astype(int).T
        sums = cv2.integral(foreground_grid)
        totals = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        areas = (right - left) * (bottom - top)
        is_background = totals <= 255 * self._settings.min_foreground_fraction * areas
        if is_background.any():
            grid, second = np.zeros_like(foreground_grid), math.floor(time)
            self._fill_with_margins(grid, boxes[is_background])
            earlier_bits = self._background_masks.get(second, 0)
            self._background_masks[second] = np.packbits(grid) | earlier_bits

    def _get_window(self, time: float, seconds: float) -> slice:
        """The frames within `seconds` of `time`, and at least one on each side."""
        start = bisect_right(self._times, time - seconds) - 1
        return slice(max(start, 0), bisect_left(self._times, time + seconds) + 1)

    def _fill_with_margins(self, grid: Array, boxes: Array) -> None:
        x_margin, y_margin = self._settings.box_margins
        padded = boxes + np.tile(get_sizes(boxes), 2) * (-x_margin, -y_margin, x_margin, y_margin)
        fill_boxes(grid, padded * np.tile(np.divide(self._grid_size, self._size), 2), 255)

    def _reveal_kept_tracks(self, mask: Array, detections: Detections, own_boxes: Array) -> None:
        """Clear the kept tracks' boxes, except where another object overlaps them."""
        is_kept = np.isin(detections.tracks, self._settings.keep_tracks)
        if not is_kept.any():
            return
        kept_boxes = detections.boxes[is_kept]
        fill_boxes(mask, kept_boxes, 0)
        is_other = np.ones(len(own_boxes), bool)
        for ious in compute_iou(kept_boxes[:, None], own_boxes[None]) if len(own_boxes) else ():
            if ious.max() >= self._settings.duplicate_iou:
                is_other[ious.argmax()] = False  # only one: a second may be someone behind
        fill_boxes(mask, own_boxes[is_other], 255)
        fill_boxes(mask, detections.boxes[~is_kept], 255)


def blur_image(image: Array, radius: float) -> Array:
    """Return a copy of `image` without detail under `radius` pixels.

    It is resampled from that resolution, so unlike a convolution it cannot be inverted.
    """
    height, width = image.shape[:2]
    small_size = max(1, round(width / radius)), max(1, round(height / radius))
    small = cv2.resize(image, small_size, interpolation=cv2.INTER_AREA)
    return cv2.resize(cv2.GaussianBlur(small, (3, 3), 0), (width, height))


class CleanBackground:
    """A BS-RNN background that never learns from a hidden pixel, so it cannot show an object.

    Args:
        samples: (image, mask) pairs in time order. Each pixel starts from the first sample in
            which it is not hidden; a pixel that is hidden in all of them is inpainted.
    """

    def __init__(
        self, size: Size, samples: Iterable[tuple[Array, Array]], settings: BackgroundSettings
    ) -> None:
        width, height = size
        image = np.zeros((height, width, 3), np.uint8)
        self._unknown_mask = np.full((height, width), 255, np.uint8)
        for sample, mask in samples:
            cv2.copyTo(sample, self._unknown_mask & ~mask, image)
            self._unknown_mask &= mask
            if not cv2.hasNonZero(self._unknown_mask):
                break
        self._image = _inpaint_image(image, self._unknown_mask)
        self._rnn = BsRnn(self._image, settings.rho, settings.epsilon)
        self._settings, self._update_time = settings, -math.inf

    def update(self, image: Array, mask: Array, time: float) -> Array:
        """Learn from `image` outside `mask`, and return the background. Do not modify it."""
        elapsed = time - self._update_time
        if not 0 <= elapsed < self._settings.update_interval:
            self._update_time = time
            self._rnn.replace_pixels(image, self._unknown_mask & ~mask)
            self._unknown_mask &= mask
            self._image = self._rnn.update(image, self._settings.clamp_step(elapsed), mask)
        return self._image


def _inpaint_image(image: Array, mask: Array) -> Array:
    if not cv2.hasNonZero(mask):
        return image
    height, width = mask.shape
    size = _INPAINT_WIDTH, max(2, round(height * _INPAINT_WIDTH / width))
    small_mask = cv2.resize(mask, size, interpolation=cv2.INTER_AREA)
    small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    filled = cv2.inpaint(small, small_mask, _INPAINT_RADIUS, cv2.INPAINT_TELEA)
    return cv2.copyTo(cv2.resize(filled, (width, height)), mask, image)
