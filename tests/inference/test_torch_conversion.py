import numpy as np
import pytest
import torch
from av import VideoFrame
from videos import create_background

from fgbr_cli.inference.torch_conversion import convert_picture
from fgbr_cli.video.picture import DecodedPicture, Orientation

CPU = torch.device("cpu")


def create_picture(pixel_format, orientation, **options):
    image = create_background((150, 98)) + np.random.default_rng(0).integers(90, size=(98, 150, 3))
    frame = VideoFrame.from_ndarray(image.astype(np.uint8)).reformat(format=pixel_format, **options)
    return DecodedPicture(frame, orientation.transform_size((150, 98)), orientation)


@pytest.mark.parametrize("size", [(32, 24), (128, 64), (192, 160)])
@pytest.mark.parametrize(
    ("pixel_format", "orientation", "options"),
    [
        ("yuv420p", Orientation(), {}),
        ("yuv420p", Orientation(1, is_mirrored=True), {"dst_colorspace": "ITU709"}),
        ("yuvj422p", Orientation(3), {"dst_color_range": "JPEG"}),
        ("yuv444p", Orientation(2), {}),
    ],
)
def test_tensor_conversion_equals_that_on_the_cpu(size, pixel_format, orientation, options):
    picture = create_picture(pixel_format, orientation, **options)
    expected = picture.rgb_region((0, 0, *picture.size), size)
    errors = np.abs(convert_picture(picture, size, CPU).numpy().astype(int) - expected)
    assert errors.max() <= 3 and errors.mean() < 0.7


@pytest.mark.parametrize("pixel_format", ["rgb24", "gray", "nv12", "yuv420p10le"])
def test_other_pixel_formats_are_left_to_the_cpu(pixel_format):
    assert convert_picture(create_picture(pixel_format, Orientation()), (32, 24), CPU) is None
