"""Cropping, resizing and masking images. `models.refining.extract_crops` crops tensors alike."""

import math

import cv2
import numpy as np

from fgbr_cli.geometry.scalars import Box, read_box
from fgbr_cli.jit import compile_kernel
from fgbr_cli.structures import Array, Picture, Size


def extract_crops(image: Array, windows: Array, side: int) -> Array:
    """Return (n, side, side, channels) bilinear crops of `image`. Pixels outside it are black.

    `windows` are (n, 4) boxes in fractions of the image's size. `n * side` must be under 32,767.
    """
    height, width = image.shape[:2]
    x, y = _compute_sample_points(np.array(windows, float, order="C"), width, height, side)
    # One call for all windows, because each call makes this thread wait for the interpreter lock.
    crops = cv2.remap(image, x, y, cv2.INTER_LINEAR)
    return crops.reshape(-1, side, side, image.shape[2])


def resize_image(image: Array, size: Size) -> Array:
    """Resize without aliasing, by halving first: OpenCV's area filter is slow at other factors."""
    width, height = size
    while image.shape[1] >= 2 * width or image.shape[0] >= 2 * height:
        rows, columns = image.shape[:2]
        half = (
            columns // 2 if columns >= 2 * width else columns,
            rows // 2 if rows >= 2 * height else rows,
        )
        image = cv2.resize(image, half, interpolation=cv2.INTER_LINEAR)
    return image if image.shape[:2] == (height, width) else cv2.resize(image, size)


def fill_boxes(mask: Array, boxes: Array, value: int) -> None:
    """Set every pixel of the (height, width) `mask` that one of `boxes` touches."""
    _fill_boxes(mask, np.array(boxes, float, order="C"), value)


def fill_box(mask: Array, box: Box, value: int) -> None:
    left, top, right, bottom = get_pixel_bounds(box, mask.shape[1], mask.shape[0])
    for y in range(top, bottom):
        for x in range(left, right):
            mask[y, x] = value


def get_pixel_bounds(box: Box, width: int, height: int) -> tuple[int, int, int, int]:
    """Return the pixels that `box` touches in an image, with exclusive ends."""
    left, top = math.floor(box[0]), math.floor(box[1])
    return max(left, 0), max(top, 0), min(math.ceil(box[2]), width), min(math.ceil(box[3]), height)


def crop_picture(picture: Picture, window: Array, side: int) -> Array:
    """Like `extract_crops` for one (4,) `window`, but converts only that part, without aliasing."""
    limits = picture.size * 2
    corners = [value * limit for value, limit in zip(window.tolist(), limits, strict=True)]
    region = [
        min(max(round(value), 0), limit) for value, limit in zip(corners, limits, strict=True)
    ]
    origin, size = corners[:2] * 2, (corners[2] - corners[0], corners[3] - corners[1]) * 2
    left, top, right, bottom = (
        min(max(round((edge - start) * side / max(length, 1e-9)), 0), side)
        for edge, start, length in zip(region, origin, size, strict=True)
    )
    crop = np.zeros((side, side, 3), np.uint8)
    if left < right and top < bottom:
        slot_size = right - left, bottom - top
        x1, y1, x2, y2 = region
        crop[top:bottom, left:right] = picture.rgb_region((x1, y1, x2, y2), slot_size)
    return crop


@compile_kernel
def _fill_boxes(mask: Array, boxes: Array, value: int) -> None:
    for box in boxes:
        fill_box(mask, read_box(box), value)


@compile_kernel
def _compute_sample_points(
    windows: Array, width: int, height: int, side: int
) -> tuple[Array, Array]:
    """Return the (n * side, side) x and y coordinates of the crops' pixels."""
    x = np.zeros((len(windows) * side, side), np.float32)
    y = np.zeros((len(windows) * side, side), np.float32)
    for index, window in enumerate(windows):
        left, top, right, bottom = read_box(window)
        x_step, y_step = (right - left) * width / side, (bottom - top) * height / side
        for row in range(side):
            for column in range(side):
                x[index * side + row, column] = left * width + (column + 0.5) * x_step - 0.5
                y[index * side + row, column] = top * height + (row + 0.5) * y_step - 0.5
    return x, y
