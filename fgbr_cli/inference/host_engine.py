"""The image operations of an engine whose images are NumPy arrays. `Engine` documents them."""

from collections.abc import Sequence

import cv2
import numpy as np

from fgbr_cli.geometry.transforms import extract_crops
from fgbr_cli.structures import Array, Picture, Size


class HostEngine:
    device = None

    def upload(self, image: Array) -> Array:
        return image

    def download(self, image: Array) -> Array:
        return image

    def convert_picture(self, picture: Picture, size: Size) -> Array | None:
        return None

    def compute_foreground(self, image: Array, background: Array) -> Array:
        return cv2.absdiff(image, background)

    def create_canvas(self, size: Size) -> Array:
        return np.zeros((*size[::-1], 3), np.uint8)

    def flip(self, image: Array) -> Array:
        return cv2.flip(image, 1)

    def resize(self, image: Array, size: Size) -> Array:
        return cv2.resize(image, size)

    def crop(self, image: Array, window: Array, side: int) -> Array:
        return extract_crops(image, window[None], side)[0]


def crop_batch(images: Sequence[Array], windows: Array, batch_indices: Array, side: int) -> Array:
    """Return the (n, side, side, 3) crops for the arguments of `Engine.run_refining`."""
    return np.concatenate(
        [
            extract_crops(images[index], windows[batch_indices == index], side)
            for index in np.unique(batch_indices)
        ]
    )
