import cv2
import numpy as np
import pytest

from fgbr_cli.geometry.transforms import crop_picture, extract_crops
from fgbr_cli.video.picture import DecodedPicture


@pytest.mark.parametrize("window", [(0.2, 0.1, 0.7, 0.9), (-0.25, 0.5, 0.25, 1.5), (2, 2, 3, 3)])
def test_a_crop_of_a_picture_equals_that_of_its_image(window):
    noise = np.random.default_rng(0).integers(256, size=(4, 5, 3), dtype=np.uint8)
    image, window = cv2.resize(noise, (200, 160)), np.array(window, float)
    actual = crop_picture(DecodedPicture.from_array(image), window, 48)
    assert cv2.absdiff(actual, extract_crops(image, window[None], 48)[0]).mean() < 2
