"""Tiled inference, for objects that are too small to detect in a whole high-resolution frame.

Boxes and tiles are in the pixels of the first stage's input.
"""

import math
from functools import cache

import cv2
import numpy as np

from fgbr_cli.detection.candidates import Candidates
from fgbr_cli.geometry.blobs import find_blobs
from fgbr_cli.geometry.boxes import compute_intersection, get_areas, get_sizes
from fgbr_cli.geometry.suppression import find_best_matches
from fgbr_cli.settings.detection import TilingSettings
from fgbr_cli.structures import Array, Size


@cache
def generate_tiles(size: Size, settings: TilingSettings) -> Array:
    """Return (n, 4) overlapping tiles that cover an image of `size`."""
    side, overlap = settings.side, settings.max_object_side
    counts = [max(1, math.ceil((length - overlap) / (side - overlap))) for length in size]
    starts = [
        np.linspace(0, max(0, length - side), n) for length, n in zip(size, counts, strict=True)
    ]
    corners = np.stack(np.meshgrid(*starts), -1).reshape(-1, 2)
    return np.hstack([corners, corners + side]).astype(np.float32)


def select_tiles(
    foreground: Array,
    boxes: Array,
    max_count: int,
    settings: TilingSettings,
    regions: Array | None = None,
) -> Array:
    """Return the tiles with the most small blobs of the gray `foreground` outside `boxes`.

    With `regions`, only the blobs that touch one count.
    """
    mask = cv2.threshold(foreground, settings.foreground_threshold, 1, cv2.THRESH_BINARY)[1]
    blobs, areas = find_blobs(mask)
    keep = get_sizes(blobs).max(1, initial=0) <= settings.max_object_side
    keep &= areas >= settings.min_blob_area
    blobs = blobs[keep]
    weights = areas[keep] * ~compute_intersection(blobs[:, None], boxes).any(1)
    if regions is not None:
        weights *= compute_intersection(blobs[:, None], regions).any(1)
    tiles = generate_tiles(foreground.shape[::-1], settings)
    contains_blob = compute_intersection(tiles[:, None], blobs) >= get_areas(blobs) - 1e-3
    indices = []
    for _ in range(max_count):
        gains = contains_blob @ weights
        if not gains.any():
            break
        indices.append(best := gains.argmax())
        weights = weights * ~contains_blob[best]
    return tiles[indices]


def has_new_object(tile: Candidates, others: Candidates, settings: TilingSettings) -> bool:
    """Whether the candidates of a `tile` include an object that `others` lack."""
    boxes, other_boxes = (x.boxes[x.scores >= settings.min_object_score] for x in (tile, others))
    ious, _ = find_best_matches(boxes, other_boxes)
    return bool((ious < settings.min_known_iou).any())
