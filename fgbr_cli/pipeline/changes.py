"""Foreground gating: where the networks run, decided on a gray thumbnail of each frame.

Boxes are in source pixels, and regions in the pixels of the first stage's input. In place of
regions, None is the whole frame. The kernels take boxes in thumbnail pixels.
"""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from fgbr_cli.detection.regions import NO_REGIONS, PackedRegions, find_regions, pack_regions
from fgbr_cli.geometry.blobs import find_blobs
from fgbr_cli.geometry.scalars import (
    get_area,
    get_size,
    intersect_boxes,
    read_box,
    scale_box,
    write_box,
)
from fgbr_cli.geometry.transforms import fill_box, fill_boxes, get_pixel_bounds
from fgbr_cli.jit import compile_kernel, convert_to_record
from fgbr_cli.settings.detection import SchedulingSettings
from fgbr_cli.structures import Array, Size

_NOISE_KERNEL = np.ones((3, 3), np.uint8)


class ChangeDetector:
    """Finds the parts of one stream's frames that need a search.

    A pixel has changed if it differs by more than a fraction of the image's contrast and by more
    than its own noise, which is learned from the changes that no detection explains.
    """

    def __init__(
        self, source_size: Size, input_size: Size, canvas_size: Size, settings: SchedulingSettings
    ) -> None:
        self._settings, self._canvas_size = settings, canvas_size
        self.settings_record = convert_to_record(settings)
        width, height = (side // settings.thumbnail_factor for side in input_size)
        self.thumbnail_size = width, height
        self._to_thumbnail = np.tile(np.divide(self.thumbnail_size, source_size), 2)
        # A matrix that also adds the context: each edge moves away from the opposite one.
        margin = (settings.box_context - 1) / 2
        expansion = np.eye(4) * (1 + margin) - np.roll(np.eye(4), 2, 0) * margin
        self._to_padded_thumbnail = expansion * self._to_thumbnail
        self._noise = np.zeros((height, width), np.float32)
        self._thresholds = np.zeros((height, width), np.uint8)
        self._reference = self._thresholds.copy()  # each pixel when it was last searched
        self._boxes = np.zeros((0, 4))  # of the known objects, in thumbnail pixels
        self._refresh_time = self._change_time = -math.inf

    def has_changed(self, thumbnail: Array, other: Array) -> bool:
        return cv2.hasNonZero(self._find_changes(thumbnail, other))

    def update_noise(self, previous: Array, thumbnail: Array, boxes: Array) -> None:
        """Learn from the change between two detection frames, outside the objects' `boxes`."""
        difference = cv2.dilate(cv2.absdiff(thumbnail, previous), _NOISE_KERNEL)
        fill_boxes(difference, boxes @ self._to_padded_thumbnail, 0)
        cv2.accumulateWeighted(difference, self._noise, self._settings.noise_gain)
        self.update_thresholds(thumbnail)

    def update_thresholds(self, thumbnail: Array) -> None:
        settings = self._settings
        contrast = cv2.meanStdDev(thumbnail)[1].item()
        floor = min(settings.contrast_fraction * contrast, settings.max_threshold)
        thresholds = np.minimum(self._noise, settings.max_noise) * settings.noise_deviations
        self._thresholds = np.maximum(thresholds, floor).astype(np.uint8)

    def set_known_boxes(self, boxes: Array) -> None:
        self._boxes = boxes @ self._to_padded_thumbnail

    def schedule_regions(
        self, thumbnail: Array, time: float, force_whole: bool
    ) -> PackedRegions | None:
        """Return the regions that have changed since they were last searched.

        They include the known objects that the changes touch. The whole frame is also searched at
        intervals, which grow while nothing changes, so that stationary objects are found.
        """
        settings, mask = self._settings, self._find_changes(thumbnail, self._reference)
        if changed_count := cv2.countNonZero(mask):
            self._change_time = time
            _fill_touched_boxes(mask, self._boxes)
        idle_seconds = max(self._refresh_time - self._change_time, 0)
        period = min(settings.refresh_seconds + idle_seconds, settings.max_refresh_seconds)
        is_whole = force_whole or time - self._refresh_time >= period
        # After a cut or a switch of lights, nothing says how small the objects are.
        is_whole |= changed_count > settings.max_changed_fraction * mask.size
        regions = (
            None if is_whole else self._pack_regions(mask, self._boxes, settings.min_scaled_side)
        )
        if regions is None:
            self._reference, self._refresh_time = thumbnail.copy(), time
        else:
            cv2.copyTo(thumbnail, mask, self._reference)
        return regions

    def find_unexplained_frame(
        self, thumbnails: Sequence[Array], boxes: Array
    ) -> tuple[int, Array] | None:
        """Return the most central frame with unexplained foreground and boxes to search, or None.

        The first and last of `thumbnails` are detection frames, and foreground is what differs
        from both. `boxes` are the (frames, n, 4) objects, interpolated for all of `thumbnails`.
        """
        settings, ends = self._settings, (thumbnails[0], thumbnails[-1])
        # An object that is in view for three frames is in one of every two.
        step = 2 if len(thumbnails) > settings.min_sampled_length else 1
        middle = len(thumbnails) // 2
        indices = [i for i in range(1, len(thumbnails) - 1) if (i - middle) % step == 0]
        all_boxes = boxes @ self._to_padded_thumbnail
        for index in sorted(indices, key=lambda index: abs(index - middle)):
            frame_boxes = all_boxes[index]
            mask, area = _find_foreground(thumbnails[index], *ends, self._thresholds, frame_boxes)
            if area >= settings.min_blob_area:
                targets = _select_targets(*find_blobs(mask), frame_boxes, self.settings_record)
                if len(targets):
                    return index, targets / self._to_thumbnail
        return None

    def find_regions_around(self, boxes: Array) -> PackedRegions | None:
        mask, boxes = np.zeros_like(self._reference), boxes * self._to_thumbnail
        fill_boxes(mask, boxes, 1)
        return self._pack_regions(mask, boxes, self._settings.min_inserted_side) or None

    def _find_changes(self, thumbnail: Array, other: Array) -> Array:
        return cv2.subtract(cv2.absdiff(thumbnail, other), self._thresholds)

    def _pack_regions(self, mask: Array, boxes: Array, min_side: float) -> PackedRegions | None:
        """Return the regions around `mask`, unless they do not fit the canvas.

        A region may be scaled down until the smallest of its `boxes`, or else its changed pixels,
        measure `min_side`.
        """
        settings = self._settings
        regions, sides = _measure_regions(mask, boxes, settings.region_margin)
        if not len(regions):
            return NO_REGIONS
        min_zooms = np.minimum(min_side * settings.box_context / sides, 1)
        regions = regions.astype(int) * settings.thumbnail_factor
        return pack_regions(regions, min_zooms, self._canvas_size)


@compile_kernel
def _fill_touched_boxes(mask: Array, boxes: Array) -> None:
    """Fill the boxes that contain a nonzero pixel of `mask`."""
    is_touched = np.zeros(len(boxes), np.bool_)
    for index, box in enumerate(boxes):
        left, top, right, bottom = get_pixel_bounds(read_box(box), mask.shape[1], mask.shape[0])
        for y in range(top, bottom):
            for x in range(left, right):
                is_touched[index] |= mask[y, x] > 0
    for index, box in enumerate(boxes):
        if is_touched[index]:
            fill_box(mask, read_box(box), 1)


@compile_kernel
def _measure_regions(mask: Array, boxes: Array, margin: int) -> tuple[Array, Array]:
    """Return the regions of `mask`, and the root of the smallest object's area in each."""
    regions = find_regions(mask, margin)
    sides = np.zeros(len(regions))
    for index, region in enumerate(regions):
        width, height = get_size(read_box(region))
        area = max(width - 2 * margin, 1.0) * max(height - 2 * margin, 1.0)
        for box in boxes:
            if get_area(intersect_boxes(read_box(box), read_box(region))) > 0:
                area = min(area, get_area(read_box(box)))
        sides[index] = math.sqrt(max(area, 1.0))
    return regions, sides


@compile_kernel
def _find_foreground(
    thumbnail: Array, first: Array, last: Array, thresholds: Array, boxes: Array
) -> tuple[Array, int]:
    """Return the mask of what differs from `first` and `last` outside `boxes`, and its area.

    The mask is opened with a square of two pixels.
    """
    height, width = thumbnail.shape
    mask, opened = np.zeros((height, width), np.uint8), np.zeros((height, width), np.uint8)
    for y in range(height):
        for x in range(width):
            value = np.int32(thumbnail[y, x])
            mask[y, x] = min(abs(value - first[y, x]), abs(value - last[y, x])) > thresholds[y, x]
    for box in boxes:
        fill_box(mask, read_box(box), 0)
    area = 0
    for y in range(height - 1):
        for x in range(width - 1):
            if mask[y, x] and mask[y, x + 1] and mask[y + 1, x] and mask[y + 1, x + 1]:
                for row in y, y + 1:
                    area += 2 - opened[row, x] - opened[row, x + 1]
                    opened[row, x] = opened[row, x + 1] = 1
    return opened, area


@compile_kernel
def _select_targets(
    blobs: Array, areas: Array, boxes: Array, settings: SchedulingSettings
) -> Array:
    """Return boxes around the blobs that are too large for shadows, and the `boxes` near those.

    A blob may be only the part of an object that the boxes near it leave uncovered.
    """
    targets, count = np.zeros((len(blobs) + len(boxes), 4)), 0
    is_near, is_target = np.zeros(len(boxes), np.bool_), np.zeros(len(boxes), np.bool_)
    for row in range(len(blobs)):
        blob, min_area = read_box(blobs[row]), float(settings.min_blob_area)
        for index, box in enumerate(boxes):
            surroundings = scale_box(read_box(box), settings.shadow_context)
            is_near[index] = get_area(intersect_boxes(blob, surroundings)) > 0
            if is_near[index]:
                area = get_area(read_box(box)) / settings.box_context**2
                min_area = max(min_area, settings.min_blob_fraction * area)
        if areas[row] >= min_area:
            write_box(targets[count], scale_box(blob, settings.blob_context))
            count += 1
            for index in range(len(boxes)):
                is_target[index] |= is_near[index]
    for index, box in enumerate(boxes):
        if is_target[index]:
            write_box(targets[count], read_box(box))
            count += 1
    return targets[:count]
