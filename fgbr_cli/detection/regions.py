"""Rectangular regions of a frame, packed into one small input for the first stage.

Regions are (n, 4) integer boxes in the pixels of the first stage's input.
"""

from dataclasses import dataclass

import numpy as np

from fgbr_cli.geometry.boxes import get_sizes
from fgbr_cli.geometry.scalars import Box, Vector, intersect_boxes, read_box, write_box
from fgbr_cli.jit import compile_kernel
from fgbr_cli.structures import Array, Size

_GAP = 8  # pixels between packed regions
_ZOOMS = (1, 0.7, 0.5)  # that are tried in turn, until the regions fit


@dataclass(frozen=True)
class PackedRegions:
    boxes: Array  # (n, 4) in the frame
    slots: Array  # (n, 4) on the canvas; a slot is smaller than a region that is scaled down

    def __len__(self) -> int:
        return len(self.boxes)


NO_REGIONS = PackedRegions(np.zeros((0, 4), int), np.zeros((0, 4), int))


def find_regions(mask: Array, margin: int) -> Array:
    """Return disjoint boxes that cover the nonzero pixels of `mask` with `margin`, as floats."""
    height, width = mask.shape
    bounds = 0.0, 0.0, float(width), float(height)
    max_count = (height // (margin + 2) + 1) * (width // (margin + 2) + 1)
    regions, count = np.zeros((max_count, 4)), 0
    for y in range(height):
        run_start = 0
        for x in range(width + 1):
            if x < width and mask[y, x]:
                continue
            if run_start < x:
                start, end, row = float(run_start), float(x), float(y)
                run = start - margin, row - margin, end + margin, row + 1 + margin
                count = _merge_region(regions, count, intersect_boxes(run, bounds))
            run_start = x + 1
    return regions[:count]


def _merge_region(regions: Array, count: int, box: Box) -> int:
    """Add `box` to the first `count` rows, united with all that it touches, and count them."""
    index = 0
    while index < count:
        left, top, right, bottom = read_box(regions[index])
        if left <= box[2] and top <= box[3] and box[0] <= right and box[1] <= bottom:
            box = min(left, box[0]), min(top, box[1]), max(right, box[2]), max(bottom, box[3])
            count -= 1
            write_box(regions[index], read_box(regions[count]))
            index = 0
        else:
            index += 1
    write_box(regions[count], box)
    return count + 1


def pack_regions(regions: Array, min_zooms: Array, canvas_size: Size) -> PackedRegions | None:
    """Return the packing that shrinks the regions least, or None if they do not fit the canvas.

    No region is scaled by less than its entry in the (n,) `min_zooms`, which are at most 1.
    """
    for zoom in _ZOOMS:
        sizes = (get_sizes(regions) * np.maximum(min_zooms, zoom)[:, None]).astype(int)
        if (slots := _pack_shelves(sizes.tolist(), canvas_size)) is not None:
            return PackedRegions(regions, slots)
    return None


def find_contained_boxes(boxes: Array, regions: Array, size: Size, margin: float = 1) -> Array:
    """Return the (boxes, regions) mask of containment, at least `margin` inside a region's edges.

    A box that comes closer may be a fragment. An edge on that of the frame needs no margin.
    """
    arrays = np.array(boxes, float), regions.astype(float)
    return _find_contained_boxes(*arrays, (float(size[0]), float(size[1])), float(margin))


@compile_kernel
def _find_contained_boxes(boxes: Array, regions: Array, size: Vector, margin: float) -> Array:
    mask = np.zeros((len(boxes), len(regions)), np.bool_)
    for row, box in enumerate(boxes):
        for column, region in enumerate(regions):
            is_contained = True
            for axis in range(2):
                low, high = region[axis], region[axis + 2]
                is_contained &= low <= (box[axis] + box[axis + 2]) / 2 <= high
                is_contained &= low <= 0 or box[axis] >= low + margin
                is_contained &= high >= size[axis] or box[axis + 2] <= high - margin
            mask[row, column] = is_contained
    return mask


def _pack_shelves(sizes: list[list[int]], canvas_size: Size) -> Array | None:
    """Return a slot for each size. The tallest goes first, into the first free space that fits."""
    slots, spaces = np.zeros((len(sizes), 4), int), [(0, 0, *canvas_size)]
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index][1]):
        width, height = sizes[index]
        fitting = (s for s in spaces if s[0] + width <= s[2] and s[1] + height <= s[3])
        if (space := next(fitting, None)) is None:
            return None
        left, top, right, bottom = space
        slots[index] = left, top, left + width, top + height
        spaces.remove(space)
        spaces.insert(0, (left + width + _GAP, top, right, top + height))
        spaces.append((left, top + height + _GAP, right, bottom))
    return slots
