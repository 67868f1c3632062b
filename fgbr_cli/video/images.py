"""Reading and writing image files as RGB or gray arrays."""

from pathlib import Path

import cv2
import numpy as np

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.video import MAX_FRAME_PIXELS
from fgbr_cli.structures import Array
from fgbr_cli.video.container import check_frame_size

JPEG_QUALITY_HIGH, JPEG_QUALITY_PREVIEW = 95, 85


def read_image(path: Path) -> Array:
    """Return (height, width, 3) uint8 RGB, oriented by the file's EXIF tag."""
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB)
    except cv2.error:
        image = None
    if image is None:
        raise FgbrError(f"not a readable image of at most {MAX_FRAME_PIXELS:,} pixels", path=path)
    check_frame_size(path, image.shape[1], image.shape[0])
    return image


def encode_image(image: Array, suffix: str, quality: int = JPEG_QUALITY_HIGH) -> bytes:
    """Encode RGB or gray uint8 pixels in the format of `suffix`, such as ".jpg"."""
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.ndim == 3 else image
    options = [] if suffix.lower() == ".png" else [cv2.IMWRITE_JPEG_QUALITY, quality]
    return cv2.imencode(suffix, pixels, options)[1].tobytes()


def save_image(path: Path, image: Array, quality: int = JPEG_QUALITY_HIGH) -> None:
    path.write_bytes(encode_image(image, path.suffix, quality))
