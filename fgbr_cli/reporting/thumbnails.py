"""A small image of one object."""

import math
from collections.abc import Sequence

import cv2

from fgbr_cli.structures import Array, Size

_OUTLINE_COLOR = (255, 214, 0)  # RGB
_OUTLINE_MARGIN = 3  # pixels between the box and its outline


def render_thumbnail(
    image: Array, box: Sequence[float], size: Size, context_scale: float, max_zoom: float
) -> Array:
    """Crop `image` around an object, and outline the object.

    Args:
        image: (height, width, 3) uint8 RGB.
        box: x1, y1, x2, y2 in pixels of `image`.
        size: Width and height of the result. One is smaller if the crop reaches across `image`.
        context_scale: The crop spans this multiple of the box's width or height.
        max_zoom: The largest magnification, at which the crop is widened instead.
    """
    (image_height, image_width), (width, height) = image.shape[:2], size
    box_fraction = max((box[2] - box[0]) / width, (box[3] - box[1]) / height)
    scale = max(context_scale * box_fraction, 1 / max_zoom)
    requested_size = round(width * scale), round(height * scale)
    crop_width, crop_height = map(min, requested_size, (image_width, image_height))
    left = round(min(max((box[0] + box[2] - crop_width) / 2, 0), image_width - crop_width))
    top = round(min(max((box[1] + box[3] - crop_height) / 2, 0), image_height - crop_height))
    zoom = min(width / crop_width, height / crop_height)
    if (crop_width, crop_height) != requested_size:
        size = math.ceil(crop_width * zoom - 0.01), math.ceil(crop_height * zoom - 0.01)
    thumbnail = cv2.resize(
        image[top : top + crop_height, left : left + crop_width],
        size,
        interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC,
    )
    x1, y1, x2, y2 = (
        round((coordinate - origin) * zoom)
        for coordinate, origin in zip(box, (left, top) * 2, strict=True)
    )
    margin = _OUTLINE_MARGIN
    cv2.rectangle(
        thumbnail, (x1 - margin, y1 - margin), (x2 + margin, y2 + margin), _OUTLINE_COLOR, 2
    )
    return thumbnail
