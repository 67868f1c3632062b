import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fgbr_cli.geometry.polygons import find_boxes_outside
from fgbr_cli.geometry.scalars import compute_displacement, compute_scale_change

points = st.tuples(st.integers(0, 50), st.integers(0, 50))


@given(st.lists(points, min_size=3, max_size=9), points)
def test_polygon_containment_agrees_with_opencv(corners, point):
    polygon, (x, y) = np.array(corners, np.float32), (point[0] + 0.317, point[1] + 0.5713)
    distance = cv2.pointPolygonTest(polygon, (x, y), True)
    if abs(distance) > 1e-3:
        assert find_boxes_outside(np.array([[x, y, x, y]]), [polygon]).tolist() == [distance < 0]


@pytest.mark.parametrize(
    ("end_box", "expected"), [([30, 40, 40, 50], 5), ([0, 0, 20, 10], 0), ([-5, -5, 15, 15], 0)]
)
def test_displacement_needs_opposite_edges_to_move(end_box, expected):
    assert compute_displacement((0, 0, 10, 10), end_box) == expected


@pytest.mark.parametrize(
    ("end_size", "expected"), [((20, 15), 1.5), ((5, 8), 0.8), ((5, 10), 1), ((5, 20), 1)]
)
def test_scale_change_is_what_both_sides_share(end_size, expected):
    assert compute_scale_change((10, 10), end_size) == expected
