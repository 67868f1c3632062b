import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fgbr_cli.rendering.redaction import CleanBackground, HiddenRegions, blur_image
from fgbr_cli.settings.background import BackgroundSettings
from fgbr_cli.settings.rendering import RedactionSettings
from fgbr_cli.structures import Detections

SIZE = (400, 200)
NO_FOREGROUND = np.zeros(SIZE[::-1], np.uint8)


def build_regions(detections_by_second, seconds=5, foreground=NO_FOREGROUND, **overrides):
    """Two frames a second."""
    regions = HiddenRegions(SIZE, RedactionSettings(**overrides))
    for time in np.arange(0, seconds, 0.5):
        regions.add_frame(time, detections_by_second.get(time, Detections.create()), foreground)
    regions.finish()
    return regions


@settings(max_examples=30)
@given(st.floats(-50, 390), st.floats(-50, 190), st.floats(1, 500), st.floats(1, 500))
def test_a_weak_untracked_box_is_hidden_whole(left, top, width, height):
    box = np.array([left, top, left + width, top + height])
    mask = build_regions({0: Detections.create([box], 0.1)}, 1).compute_mask(0)
    left, top, right, bottom = box.clip(0).round().astype(int)
    assert mask[top:bottom, left:right].all()


def test_margins_are_hidden_and_the_rest_is_not():
    mask = build_regions({0: Detections.create([(100, 50, 140, 150)])}).compute_mask(0)
    assert mask[43:157, 95:145].all() and np.count_nonzero(mask) < 60 * 125


def test_a_track_is_hidden_before_it_starts_and_after_it_ends():
    first, last = (
        Detections.create([box], tracks=1) for box in [(10, 50, 30, 90), (310, 50, 330, 90)]
    )
    foreground = NO_FOREGROUND.copy()
    foreground[50:60] = 255  # overlaps both boxes
    regions = build_regions({2: first, 3: last}, foreground=foreground)
    assert [bool(regions.compute_mask(time)[70, 20]) for time in (0.5, 1)] == [False, True]
    assert [bool(regions.compute_mask(time)[70, 320]) for time in (4, 4.5)] == [True, False]


def test_a_stationary_track_stays_hidden_while_the_detector_misses_it():
    detections = Detections.create([(10, 50, 30, 90)], tracks=1)
    foreground = NO_FOREGROUND.copy()
    foreground[50:60] = 255
    regions = build_regions({0: detections, 8: detections}, 16, foreground)
    assert all(regions.compute_mask(time)[50:90, 10:30].all() for time in range(16))


def test_one_weak_sighting_hides_a_person_in_the_background():
    regions = build_regions({8: Detections.create([(10, 50, 30, 90)], 0.06)}, 21)
    assert all(regions.compute_mask(time)[50:90, 10:30].all() for time in range(19))
    assert not regions.compute_mask(20).any()


def test_unexplained_foreground_is_hidden():
    foreground = NO_FOREGROUND.copy()
    foreground[100:103, 200:203] = 255
    mask = build_regions({}, 1, foreground).compute_mask(0)
    assert mask[98:105, 198:205].all() and not mask[:80].any()


def test_a_frame_without_evidence_is_hidden_whole():
    assert build_regions({}, 1, foreground=None).compute_mask(0).all()
    assert build_regions({}, 1).compute_mask(7).all()


def test_a_kept_track_is_visible_except_behind_another_object():
    boxes = [(100, 50, 140, 150), (130, 50, 170, 150)]
    regions = build_regions({0: Detections.create(boxes, tracks=[8, 9])}, keep_tracks=(1,))
    mask = regions.compute_mask(0, Detections.create(boxes[:1], tracks=1))
    assert not mask[50:150, 100:130].any() and mask[50:150, 130:170].all()


@pytest.mark.parametrize("height", [30, 190])
def test_blur_destroys_the_detail_of_a_face_at_any_distance(height):
    detections = Detections.create([(100, 0, 100 + 0.4 * height, height)])
    radius = build_regions({0: detections}).compute_blur_radius(0)
    stripes = np.arange(SIZE[0]) // max(height // 21, 1) % 2 * 255  # three to a face
    image = np.broadcast_to(stripes[:, None], (*SIZE[::-1], 3)).astype(np.uint8)
    assert blur_image(image, radius).std() < 0.15 * image.std()


def test_blur_follows_the_size_of_an_undetected_object():
    foreground = NO_FOREGROUND.copy()
    foreground[:, 100:160] = 255
    detected = build_regions({0: Detections.create([(100, 0, 160, 200)])})
    radius = build_regions({}, 1, foreground).compute_blur_radius(0)
    assert radius == pytest.approx(detected.compute_blur_radius(0), rel=0.05)


def test_the_background_is_independent_of_hidden_pixels():
    masks = np.zeros((20, *SIZE[::-1]), np.uint8)
    masks[:, 20:60, 20:60] = masks[:10, 100:150, 100:150] = 255  # always hidden, and at first
    outputs = []
    for hidden_value in (0, 255):
        images = np.where(masks[..., None], hidden_value, 90).astype(np.uint8).repeat(3, -1)
        samples = list(zip(images, masks, strict=True))
        background = CleanBackground(SIZE, samples, BackgroundSettings())
        outputs.append([background.update(*each, time) for time, each in enumerate(samples)])
    assert np.array_equal(*outputs)
    assert np.abs(np.array(outputs[0], int) - 90).max() <= 5
