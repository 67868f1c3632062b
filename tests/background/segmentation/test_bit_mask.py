import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fgbr_cli.background.segmentation.bit_mask import CROSS, DISC, SQUARE, BitMask
from fgbr_cli.background.segmentation.components import find_components

pytestmark = pytest.mark.slow  # compiles kernels


@st.composite
def draw_mask(draw):
    """Widths lie around the multiples of a word's 64 bits."""
    shape = draw(st.integers(1, 12)), draw(st.sampled_from([1, 2, 9, 63, 64, 65, 127, 130]))
    noise = np.random.default_rng(draw(st.integers(0, 999))).random(shape)
    return (noise < draw(st.sampled_from([0, 0.02, 0.4, 0.6, 0.98, 1]))) * np.uint8(255)


def assert_mask_equals(mask, expected):
    np.testing.assert_array_equal(mask.to_image(), expected)
    assert mask.count_pixels() == np.count_nonzero(expected)  # no padding bit is set


@settings(deadline=None, derandomize=True)
@given(draw_mask(), st.sampled_from([1, 3, 5, 7, 21]), st.sampled_from([SQUARE, CROSS, DISC]))
def test_morphology_equals_that_of_opencv(image, size, shape):
    mask, element = BitMask.from_image(image), cv2.getStructuringElement(shape, (size, size))
    assert_mask_equals(~mask, ~image)
    assert_mask_equals(mask.dilate(size, shape), cv2.dilate(image, element))
    assert_mask_equals(mask.erode(size, shape), cv2.erode(image, element))
    median = cv2.medianBlur(np.pad(image, ((0, 0), (1, 1))), 3)[:, 1:-1]
    assert_mask_equals(mask.apply_median(), median)


@settings(deadline=None, derandomize=True, max_examples=50)
@given(draw_mask(), st.sampled_from([4, 8]))
def test_components_equal_those_of_opencv(image, connectivity):
    count, labels = cv2.connectedComponents(image, connectivity=connectivity)
    components = find_components(BitMask.from_image(image), connectivity)
    assert components.label_count == count - 1
    sums = components.sum_values(image)
    for label, area in enumerate(components.count_pixels()):
        selected = components.select(np.arange(count - 1) == label).to_image() > 0
        assert (selected == (labels == labels[selected][0])).all()
        assert selected.sum() == area == sums[label] / 255
