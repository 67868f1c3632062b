import cv2
import numpy as np
import pytest

from fgbr_cli.background.thumbnails import StillnessTest

TEXTURE = cv2.resize(
    np.random.default_rng(0).integers(256, size=(30, 50), dtype=np.uint8), (160, 88)
)


def test_a_large_object_leaves_the_view_still():
    image = TEXTURE.copy()
    image[:, :80] = 0
    assert StillnessTest(TEXTURE).is_still(image)


@pytest.mark.parametrize("shift", [(0.5, 0), (0, 0.5), (6, 3)])
def test_a_shift_is_noticed_despite_a_fixed_overlay(shift):
    image = cv2.warpAffine(TEXTURE, np.column_stack([np.eye(2), shift]), (160, 88))
    image[:24, :80] = TEXTURE[:24, :80]
    assert not StillnessTest(TEXTURE).is_still(image)


def test_a_view_without_texture_is_no_evidence():
    blank = np.zeros_like(TEXTURE)
    assert not StillnessTest(blank).is_still(blank)
