"""The compiled geometry against array code and OpenCV."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fgbr_cli.geometry.blobs import find_blobs
from fgbr_cli.geometry.boxes import compute_iou, get_sizes, scale_boxes
from fgbr_cli.geometry.scalars import scale_box
from fgbr_cli.geometry.suppression import find_best_matches, run_nms
from fgbr_cli.geometry.transforms import fill_boxes

rectangles = st.tuples(*[st.integers(-10, 40)] * 2, *[st.integers(1, 20)] * 2)
box_sets = st.lists(rectangles, min_size=1, max_size=12).map(
    lambda rows: np.array([[x, y, x + width, y + height] for x, y, width, height in rows], float)
)


@given(box_sets, box_sets)
def test_the_best_match_has_the_largest_iou(boxes, others):
    ious, rows = find_best_matches(boxes, others)
    expected = compute_iou(boxes[:, None], others)
    np.testing.assert_allclose(ious, expected.max(1))
    np.testing.assert_allclose(ious, expected[np.arange(len(boxes)), rows])


@given(box_sets)
def test_one_box_is_scaled_as_an_array_is(boxes):
    assert scale_box(boxes[0], 1.7) == pytest.approx(tuple(scale_boxes(boxes, 1.7)[0]))


@given(box_sets)
def test_suppression_agrees_with_opencv(boxes):
    scores = np.random.default_rng(0).uniform(0.1, 1, len(boxes))
    expected = cv2.dnn.NMSBoxes(np.hstack([boxes[:, :2], get_sizes(boxes)]), scores, 0, 0.3071)
    assert run_nms(boxes, scores, np.zeros(len(boxes), int), 0.3071).tolist() == list(expected)
    assert len(run_nms(boxes, scores, np.arange(len(boxes)), 0.3071)) == len(boxes)


@given(box_sets)
def test_blobs_agree_with_opencv(boxes):
    mask = np.zeros((36, 44), np.uint8)
    fill_boxes(mask, boxes, 1)
    blobs, areas = find_blobs(mask)
    rows = np.column_stack([blobs[:, :2], get_sizes(blobs), areas])
    assert sorted(rows.tolist()) == sorted(cv2.connectedComponentsWithStats(mask)[2][1:].tolist())
