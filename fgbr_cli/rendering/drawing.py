"""Drawing primitives. They work directly on YUV planes, which avoids two colour conversions.

Positions are in pixels unless a docstring says chroma samples, which are 2x2 pixels each.
"""

import colorsys
import math
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike

from fgbr_cli.structures import NO_TRACK, Array, Size
from fgbr_cli.video.picture import YuvImage

Rgb = tuple[int, int, int]
Planes = tuple[Array, ...]  # Y (h, w), then U and V (h / 2, w / 2); uint8

WHITE: Rgb = (255, 255, 255)
_GOLDEN_RATIO = 0.618034  # a hue step of this size separates the colours of consecutive ids
_BLACK_LUMA = 16
_PLANE_SCALES = (2, 1, 1)  # samples of each plane per chroma sample


@lru_cache(maxsize=1024)
def get_track_color(track: int) -> Rgb:
    """A colour light enough for black text; white for NO_TRACK."""
    if track == NO_TRACK:
        return WHITE
    hue = track * _GOLDEN_RATIO % 1
    luma = colorsys.rgb_to_yiq(*colorsys.hls_to_rgb(hue, 0.5, 1.0))[0]
    red, green, blue = colorsys.hls_to_rgb(hue, 0.8 - 0.25 * luma, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def draw_rectangle(image: YuvImage, box: list[int], color: Rgb, thickness: int) -> None:
    """Outline the inside of `box` (x1, y1, x2, y2). It and `thickness` are in chroma samples."""
    values = _convert_color(color, image.bt709)
    for plane, value, scale in zip(image.planes, values, _PLANE_SCALES, strict=True):
        edge = thickness * scale
        region = plane[box[1] * scale : box[3] * scale, box[0] * scale : box[2] * scale]
        region[:edge] = region[-edge:] = region[:, :edge] = region[:, -edge:] = value


def draw_polyline(
    image: YuvImage, points: Array, color: Rgb, thickness: int, *, closed: bool = False
) -> None:
    """Connect the (n, 2) `points`."""
    paths = [np.rint(points).astype(np.int32)]
    luma, *chroma = _convert_color(color, image.bt709)
    cv2.polylines(image.planes[0], paths, closed, luma, thickness)
    for plane, value in zip(image.planes[1:], chroma, strict=True):
        cv2.polylines(plane, paths, closed, value, max(1, thickness // 2), shift=1)


def draw_text(
    image: YuvImage,
    text: str,
    text_height: int,
    color: Rgb,
    position: ArrayLike,
    anchor: ArrayLike = (0, 0),
) -> Size:
    """Draw black text on a rectangle of `color`, and return the rectangle's size.

    `anchor` is the point of the rectangle that lies at `position`, as fractions of its size:
    (0, 0) is the top left corner and (0.5, 0.5) the centre.
    """
    label = render_label(text, text_height, color, image.bt709)
    height, width = label[0].shape
    left, top = (position - np.multiply(anchor, (width, height))).tolist()
    paste_planes(image, label, round(left / 2), round(top / 2))
    return width, height


@lru_cache(maxsize=1024)
def render_label(text: str, text_height: int, color: Rgb, bt709: bool) -> Planes:
    """Black text on `color`. Cached, as rasterizing is slow and a track's label rarely changes."""
    glyphs, ascent = _rasterize_text(" ".join(text.split()), text_height)
    height, margin = 2 * round(text_height * 0.62), max(2, text_height // 5)
    width = 2 * math.ceil(glyphs.shape[1] / 2 + margin)
    top = round(text_height * 0.95) - ascent
    glyphs = glyphs[max(-top, 0) : height - top]
    coverage = np.zeros((height, width), np.uint8)
    coverage[max(top, 0) :, margin:][: len(glyphs), : glyphs.shape[1]] = glyphs
    luma, *chroma = _convert_color(color, bt709)
    return (
        (luma - coverage * ((luma - _BLACK_LUMA) / 255)).astype(np.uint8),
        *(np.full((height // 2, width // 2), value, np.uint8) for value in chroma),
    )


def paste_planes(image: YuvImage, patch: Planes, left: int, top: int) -> None:
    """Copy `patch` to (`left`, `top`) in chroma samples, shifted to lie inside the image."""
    (rows, columns), (height, width) = patch[1].shape, image.planes[1].shape
    left, top = max(0, min(left, width - columns)), max(0, min(top, height - rows))
    for plane, source, scale in zip(image.planes, patch, _PLANE_SCALES, strict=True):
        target = plane[top * scale : (top + rows) * scale, left * scale : (left + columns) * scale]
        target[...] = source[: target.shape[0], : target.shape[1]]


def _rasterize_text(text: str, text_height: int) -> tuple[Array, int]:
    """Return the (h, w) uint8 coverage of the glyphs, and its rows above the baseline.

    matplotlib ships DejaVu Sans (Latin, Greek, Cyrillic, Hebrew, Arabic) and bidirectional layout.
    OpenCV 4 draws only ASCII, and Pillow's layout depends on a system library.
    """
    from matplotlib import ft2font, get_data_path

    font = ft2font.FT2Font(str(Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")))
    font.set_size(text_height, 72)  # at 72 dpi, points are pixels
    font.set_text("".join(c if font.get_char_index(ord(c)) else "?" for c in text))
    font.draw_glyphs_to_bitmap()
    ascent = (font.get_width_height()[1] - font.get_descent()) / 64  # from 26.6 fixed point
    return np.array(font.get_image()), round(ascent) + 1


@lru_cache(maxsize=2048)
def _convert_color(color: Rgb, bt709: bool) -> tuple[int, int, int]:
    """RGB to limited-range YUV."""
    red_weight, blue_weight = (0.2126, 0.0722) if bt709 else (0.299, 0.114)
    red, green, blue = (value / 255 for value in color)
    luma = red_weight * red + (1 - red_weight - blue_weight) * green + blue_weight * blue
    return (
        round(_BLACK_LUMA + 219 * luma),
        round(128 + 112 * (blue - luma) / (1 - blue_weight)),
        round(128 + 112 * (red - luma) / (1 - red_weight)),
    )
