"""Geometry of single boxes and vectors as tuples, for kernels and for loops in Python."""

import math
from collections.abc import Sequence

import numpy as np

from fgbr_cli.structures import Array

Box = Sequence[float]  # x1, y1, x2, y2; in a kernel, a tuple
Vector = tuple[float, float]


def read_box(row: Array) -> Box:
    return np.float64(row[0]), np.float64(row[1]), np.float64(row[2]), np.float64(row[3])


def write_box(row: Array, box: Box) -> None:
    row[0], row[1], row[2], row[3] = box


def read_vector(row: Array) -> Vector:
    return row[0], row[1]


def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def compute_squared_distance(a: Vector, b: Vector, unit: Vector) -> float:
    """Return the squared distance in multiples of `unit`, which has a length for each axis."""
    x, y = (a[0] - b[0]) / unit[0], (a[1] - b[1]) / unit[1]
    return x * x + y * y


def get_size(box: Box) -> Vector:
    """Return the width and height, which are at least 1."""
    return max(box[2] - box[0], 1.0), max(box[3] - box[1], 1.0)


def get_center(box: Box) -> Vector:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2


def get_area(box: Box) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def intersect_boxes(a: Box, b: Box) -> Box:
    """Return the part of `a` that is in `b`. It has no area if they are disjoint."""
    left, top = max(a[0], b[0]), max(a[1], b[1])
    return left, top, max(min(a[2], b[2]), left), max(min(a[3], b[3]), top)


def compute_pair_iou(a: Box, b: Box) -> float:
    intersection = get_area(intersect_boxes(a, b))
    return intersection / (get_area(a) + get_area(b) - intersection + 1e-9)


def shift_box(box: Box, velocity: Vector, seconds: float) -> Box:
    x, y = velocity[0] * seconds, velocity[1] * seconds
    return box[0] + x, box[1] + y, box[2] + x, box[3] + y


def scale_box(box: Box, factor: float) -> Box:
    """Scale `box` about its center."""
    x, y = (box[2] - box[0]) * (factor - 1) / 2, (box[3] - box[1]) * (factor - 1) / 2
    return box[0] - x, box[1] - y, box[2] + x, box[3] + y


def blend_boxes(start: Box, end: Box, weight: float) -> Box:
    """Return the linear interpolation, in which `end` has `weight`."""
    return (
        start[0] + weight * (end[0] - start[0]),
        start[1] + weight * (end[1] - start[1]),
        start[2] + weight * (end[2] - start[2]),
        start[3] + weight * (end[3] - start[3]),
    )


def interpolate_box(start: Box, end: Box, fraction: float) -> Box:
    """Return the box after `fraction` of the time, at a constant speed seen in perspective."""
    scale = compute_scale_change(get_size(start), get_size(end))
    return blend_boxes(start, end, fraction / (fraction + (1 - fraction) * scale))


def compute_displacement(start: Box, end: Box) -> float:
    """Return how far a box has moved, in units of the square root of its final area.

    Only the shift that opposite edges have in common counts: glare or an occlusion moves one edge.
    """
    total = 0.0
    for axis in range(2):
        low, high = end[axis] - start[axis], end[axis + 2] - start[axis + 2]
        if low * high > 0:
            total += min(low * low, high * high)
    return math.sqrt(total / max(abs(get_area(end)), 1.0))


def compute_scale_change(start_size: Vector, end_size: Vector) -> float:
    """Return the factor by which distance has scaled a size.

    Distance scales both sides alike and occlusion does not, so it is the ratio nearer to 1, or 1
    if the sides disagree.
    """
    x, y = end_size[0] / start_size[0], end_size[1] / start_size[1]
    return clip(clip(1.0, min(x, y), max(x, y)), 0.4, 2.5)
