"""Geometry of (..., 4) boxes of x1, y1, x2, y2.

Written with operators and shared methods, so that NumPy arrays and torch tensors both work.
Functions of two sets of boxes broadcast: `a[:, None]` and `b` give every pair.
"""

from typing import Any, TypeVar

Boxes = TypeVar("Boxes", bound=Any)


def get_sizes(boxes: Boxes) -> Boxes:
    """Return the (..., 2) widths and heights."""
    return boxes[..., 2:] - boxes[..., :2]


def get_centers(boxes: Boxes) -> Boxes:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def get_areas(boxes: Boxes) -> Boxes:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_intersection(a: Boxes, b: Boxes) -> Boxes:
    """Return the area that lies in both `a` and `b`."""
    width = a[..., 2].clip(None, b[..., 2]) - a[..., 0].clip(b[..., 0], None)
    height = a[..., 3].clip(None, b[..., 3]) - a[..., 1].clip(b[..., 1], None)
    return width.clip(0, None) * height.clip(0, None)


def compute_ioa(a: Boxes, b: Boxes) -> Boxes:
    """Return the intersection over the area of `a`."""
    return compute_intersection(a, b) / get_areas(a).clip(1e-9, None)


def compute_iou(a: Boxes, b: Boxes) -> Boxes:
    """Return the intersection over union."""
    intersection = compute_intersection(a, b)
    return intersection / (get_areas(a) + get_areas(b) - intersection + 1e-9)


def apply_deltas(boxes: Boxes, deltas: Any) -> Boxes:
    """Move each edge by `deltas`, which are fractions of the box's width and height."""
    pairs = (*deltas.shape[:-1], 2, 2)
    return boxes + (deltas.reshape(pairs) * get_sizes(boxes)[..., None, :]).reshape(deltas.shape)


def scale_boxes(boxes: Boxes, factor: Any) -> Boxes:
    """Scale boxes about their centers."""
    corners = boxes.reshape(*boxes.shape[:-1], 2, 2)
    centers = get_centers(boxes)[..., None, :]
    return (centers + (corners - centers) * factor).reshape(boxes.shape)


def flip_boxes(boxes: Boxes, width: float) -> Boxes:
    """Flip boxes horizontally in an image of `width` pixels. A `width` of 0 flips deltas."""
    flipped = boxes[..., [2, 1, 0, 3]]
    flipped[..., ::2] = width - flipped[..., ::2]
    return flipped
