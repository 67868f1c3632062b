"""Color conversion and resizing of a decoded frame as tensor operations."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from fgbr_cli.models.tensors import upload_arrays
from fgbr_cli.structures import Picture, Size
from fgbr_cli.video.color import build_yuv_to_rgb_matrix
from fgbr_cli.video.picture import DecodedPicture


def convert_picture(picture: Picture, size: Size, device: torch.device) -> Tensor | None:
    """Return `picture.rgb_region` of the whole frame at `size`, up to rounding, on `device`.

    Returns None unless the frame is 8-bit planar YUV of standard dynamic range.
    """
    if not isinstance(picture, DecodedPicture) or not (planes := picture.get_yuv_planes()):
        return None
    orientation = picture.orientation
    *columns, image = _upload_matrix_columns(
        picture.stored.colorspace, picture.is_full_range, device
    )
    for plane, column in zip(upload_arrays(planes, device), columns, strict=True):
        samples = _resize_plane(plane, orientation.transform_size(size))
        image = torch.addcmul(image, samples[..., None], column)
    image = image.round().clamp(0, 255).byte()
    if orientation.is_mirrored:
        image = image.flip(1)
    return image.rot90(orientation.turns).contiguous()


@cache
def _upload_matrix_columns(
    matrix_tag: int, is_full_range: bool, device: torch.device
) -> list[Tensor]:
    """Return the (3,) RGB coefficients of Y, of U and of V, and the offsets."""
    return upload_arrays(list(build_yuv_to_rgb_matrix(matrix_tag, is_full_range, 8).T), device)


def _resize_plane(plane: Tensor, size: Size) -> Tensor:
    """Resize in the steps of `resize_image`, whose sharpness the networks are trained on."""
    samples, shape = plane[None, None].float(), size[::-1]
    while (sides := samples.shape[2:]) != shape:
        halves = tuple(n // 2 if n >= 2 * m else n for n, m in zip(sides, shape, strict=True))
        samples = functional.interpolate(
            samples, shape if halves == sides else halves, mode="bilinear"
        )
    return samples[0, 0]
