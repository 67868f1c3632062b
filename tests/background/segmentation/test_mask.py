import cv2
import numpy as np
import pytest

from fgbr_cli.background.segmentation.evidence import Comparison
from fgbr_cli.background.segmentation.mask import extract_blobs
from fgbr_cli.background.segmentation.working_image import WorkingImage, split_planes
from fgbr_cli.settings.background import MaskSettings, SubtractionSettings
from fgbr_cli.video.picture import DecodedPicture

pytestmark = pytest.mark.slow  # compiles kernels


def test_a_hole_is_filled_if_it_is_small_or_has_changed():
    evidence, change_mask = np.zeros((2, 60, 200), np.uint8)
    for left in 0, 50, 100, 150:
        evidence[10:50, left : left + 40] = 255
    evidence[20:40, :20] = 0  # open to the border
    evidence[26:34, 66:74] = evidence[20:40, 110:130] = evidence[20:40, 160:180] = 0
    change_mask[20:40, :20] = change_mask[20:40, 110:130] = 255
    x = np.random.default_rng(0).integers(0, 256, (3, 60, 200), np.uint8)
    comparison = Comparison(evidence, change_mask, evidence, x, np.zeros_like(x))
    mask = extract_blobs(comparison, MaskSettings()).to_image()
    assert mask[30, [10, 70, 120, 170]].tolist() == [0, 255, 255, 0]


def test_both_forms_of_a_scaled_working_image_show_the_frame():
    image = cv2.resize(np.random.default_rng(0).integers(0, 256, (3, 4, 3), np.uint8), (128, 96))
    settings = SubtractionSettings(max_unscaled_pixels=0)
    working = WorkingImage(DecodedPicture.from_array(image), (128, 96), settings)
    assert cv2.absdiff(working.rgb, cv2.resize(image, (64, 48))).mean() < 1.5
    assert abs(working.planes.astype(int) - split_planes(working.rgb)).max() <= 1
