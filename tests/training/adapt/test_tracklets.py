import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from videos import create_background

from fgbr_cli.settings.adapt import TrackletSettings
from fgbr_cli.training.adapt.tracklets import TrackletBuilder, run_ransac

SCENE = create_background((240, 160))[..., 0]
OBJECT = cv2.resize(np.random.default_rng(1).integers(0, 256, (8, 10), np.uint8), (50, 40))
SEED = np.array([[90, 60, 140, 100]], np.float32)


def render_scene(dx, dy, texture=OBJECT):
    image = SCENE.copy()
    image[60 + dy : 100 + dy, 90 + dx : 140 + dx] = texture
    return image


def track_seed(images, box=SEED):
    mask = (cv2.absdiff(images[0], SCENE) > 0).astype(np.uint8)
    return list(TrackletBuilder(images[0], mask, box, TrackletSettings()).track_boxes(images[1:]))


@settings(max_examples=20)
@given(st.integers(-7, 7), st.integers(-5, 5))
def test_a_box_moves_with_its_object_and_not_with_the_scene_in_it(dx, dy):
    padded = SEED + np.array([-25, -20, 25, 20], np.float32) * 0.8
    boxes, is_tracked = track_seed([render_scene(dx * i, dy * i) for i in range(6)], padded)[-1]
    assert is_tracked.all()
    np.testing.assert_allclose(boxes, padded + np.tile([5 * dx, 5 * dy], 2), atol=1.5)


def test_an_object_that_disappears_is_lost_permanently():
    steps = track_seed([render_scene(0, 0), render_scene(3, 0), SCENE, render_scene(9, 0)])
    assert [is_tracked.item() for _, is_tracked in steps] == [True, False, False]


def test_a_parked_object_with_no_foreground_stays():
    [(boxes, is_tracked)] = TrackletBuilder(
        render_scene(0, 0), np.zeros_like(SCENE), SEED, TrackletSettings()
    ).track_boxes([render_scene(0, 0)])
    assert is_tracked.all()
    np.testing.assert_allclose(boxes, SEED, atol=0.1)


def test_ransac_ignores_a_neighbor_and_trusts_reliable_features_over_more_others():
    random = np.random.default_rng(0)
    start = random.uniform(-30, 30, (20, 2))
    end = np.vstack([1.1 * start[:8] + (5, 2), start[8:] - (9, 0)])
    scale, shift, residuals = run_ransac(start, end, np.repeat([1, 0.2], [8, 12]), 1, 24, random)
    assert (scale, *shift) == pytest.approx((1.1, 5, 2), abs=0.02)
    assert (residuals <= 1).tolist() == [True] * 8 + [False] * 12
    assert run_ransac(start, end, np.ones(20), 1, 24, random)[1] == pytest.approx((-9, 0))
