"""Boxes against polygons."""

from collections.abc import Sequence

import numpy as np

from fgbr_cli.geometry.boxes import get_sizes
from fgbr_cli.structures import Array

_SAMPLE_POINTS = np.stack(np.meshgrid(*[np.array([1, 3, 5]) / 6] * 2), -1).reshape(-1, 2)


def find_boxes_outside(boxes: Array, polygons: Sequence[Array]) -> Array:
    """Return the mask of the boxes that lie mostly outside the (k, 2) polygons, by nine points."""
    points = boxes[:, None, :2] + get_sizes(boxes)[:, None] * _SAMPLE_POINTS
    x, y = points[..., :1], points[..., 1:]
    is_inside = np.zeros(points.shape[:2], bool)
    for polygon in polygons:
        (x1, y1), (x2, y2) = np.transpose(polygon), np.roll(polygon, 1, 0).T
        is_edge_on_right = ((x2 - x1) * (y - y1) > (x - x1) * (y2 - y1)) == (y2 > y1)
        is_inside |= (((y1 > y) != (y2 > y)) & is_edge_on_right).sum(-1) % 2 == 1
    return is_inside.mean(1) < 0.5
