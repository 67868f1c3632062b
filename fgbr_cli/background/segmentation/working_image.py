"""A frame at the working size. A large one comes straight from the decoder's 4:2:0 planes, whose
chroma already has half the size."""

import math
from functools import cached_property
from typing import Any

import cv2
import numpy as np

from fgbr_cli.background.camera import halve_image
from fgbr_cli.jit import compile_pixel_kernel
from fgbr_cli.settings.background import SubtractionSettings
from fgbr_cli.structures import Array, Picture, Size
from fgbr_cli.video.color import BT601_TAG, BT709_TAG, build_yuv_to_rgb_matrix
from fgbr_cli.video.picture import YuvView, convert_to_decoded, round_size_to_even

NEUTRAL_CHROMA = 128
_F = np.float32


class WorkingImage:
    """Converts `picture`, a frame of `size`, to each form on first use.

    Attributes:
        source: the full-size frame, or None if that is small enough to be the working image.
        scaled: the Y, U and V planes of `source` at the working size.
    """

    def __init__(self, picture: Picture, size: Size, settings: SubtractionSettings) -> None:
        self._picture, self._size = picture, size
        self.source: YuvView | None = None
        self.scaled: list[Array] = []
        if math.prod(size) > settings.max_unscaled_pixels:
            self.source = convert_to_decoded(picture).view_as_yuv(round_size_to_even(size))
            luma, cb, cr = self.source.planes
            self.scaled = [
                np.require(halve_image(plane, settings.max_working_pixels), requirements=["C", "W"])
                for plane in (cv2.resize(luma, cb.shape[::-1]), cb, cr)
            ]

    @cached_property
    def rgb(self) -> Array:
        if self.source is None:
            return self._picture.rgb(self._size)
        rgb = np.empty((*self.scaled[0].shape, 3), np.uint8)
        _convert_to_rgb(*self._get_conversion_inputs(self.source), rgb.reshape(-1))
        return rgb

    @cached_property
    def planes(self) -> Array:
        """`split_planes(rgb)`, without the RGB image in between."""
        if self.source is None:
            return split_planes(self.rgb)
        planes = np.empty((3, *self.scaled[0].shape), np.uint8)
        _convert_to_planes(*self._get_conversion_inputs(self.source), *planes.reshape(3, -1))
        return planes

    def _get_conversion_inputs(self, source: YuvView) -> tuple[Array, Array, Array, Array]:
        matrix = build_yuv_to_rgb_matrix(BT709_TAG if source.bt709 else BT601_TAG, False, 8)
        luma, cb, cr = (plane.ravel() for plane in self.scaled)
        return luma, cb, cr, matrix


def split_planes(image: Array) -> Array:
    """Return an RGB image as (3, height, width): luma, red minus blue, and green minus both."""
    planes = np.empty((3, *image.shape[:2]), np.uint8)
    _split_pixels(np.require(image, requirements=["C", "W"]).reshape(-1), *planes.reshape(3, -1))
    return planes


def _read_coefficients(matrix: Array) -> tuple[Any, ...]:
    """Return the nonzero entries, and the offsets with a half added for rounding."""
    offsets = matrix[0, 3] + _F(0.5), matrix[1, 3] + _F(0.5), matrix[2, 3] + _F(0.5)
    return matrix[0, 0], matrix[0, 2], matrix[1, 1], matrix[1, 2], matrix[2, 1], offsets


def _convert_pixel(luma: Any, cb: Any, cr: Any, coefficients: tuple[Any, ...]) -> tuple[Any, ...]:
    luma_gain, red_cr, green_cb, green_cr, blue_cb, offsets = coefficients
    y, u, v = luma_gain * _F(luma), _F(cb), _F(cr)
    return (
        _clip_level(y + red_cr * v + offsets[0]),
        _clip_level(y + green_cb * u + green_cr * v + offsets[1]),
        _clip_level(y + blue_cb * u + offsets[2]),
    )


def _clip_level(value: Any) -> Any:
    return np.uint8(np.int32(min(max(value, _F(0)), _F(255))))


def _split_pixel(red: Any, green: Any, blue: Any) -> tuple[Any, Any, Any]:
    red, green, blue = np.int16(red), np.int16(green), np.int16(blue)
    return (
        np.uint16(red + 2 * green + blue + 2) >> 2,
        np.uint16(red - blue + 2 * NEUTRAL_CHROMA) >> 1,
        np.uint16(2 * green - red - blue + 4 * NEUTRAL_CHROMA + 1) >> 2,
    )


@compile_pixel_kernel
def _convert_to_rgb(luma: Array, cb: Array, cr: Array, matrix: Array, rgb: Array) -> None:
    coefficients = _read_coefficients(matrix)
    for i in range(len(luma)):
        pixel = _convert_pixel(luma[i], cb[i], cr[i], coefficients)
        rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2] = pixel


@compile_pixel_kernel
def _convert_to_planes(
    luma: Array, cb: Array, cr: Array, matrix: Array, first: Array, second: Array, third: Array
) -> None:
    coefficients = _read_coefficients(matrix)
    for i in range(len(luma)):
        red, green, blue = _convert_pixel(luma[i], cb[i], cr[i], coefficients)
        first[i], second[i], third[i] = _split_pixel(red, green, blue)


@compile_pixel_kernel
def _split_pixels(rgb: Array, first: Array, second: Array, third: Array) -> None:
    for i in range(len(first)):
        first[i], second[i], third[i] = _split_pixel(rgb[3 * i], rgb[3 * i + 1], rgb[3 * i + 2])
