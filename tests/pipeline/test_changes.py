import numpy as np
import pytest
from videos import create_background

from fgbr_cli.geometry.boxes import compute_ioa
from fgbr_cli.pipeline.changes import ChangeDetector
from fgbr_cli.settings.detection import SchedulingSettings

SIZE = 640, 352
BACKGROUND = create_background((160, 88))[..., 0].copy()
NO_BOXES = np.zeros((0, 4))


def create_change_detector(thumbnail=BACKGROUND):
    changes = ChangeDetector(SIZE, SIZE, (320, 192), SchedulingSettings())
    changes.update_thresholds(thumbnail)
    changes.schedule_regions(thumbnail, 0, force_whole=True)
    return changes


def draw_box(box, thumbnail=BACKGROUND, level=255):
    left, top, right, bottom = np.array(box) // 4
    thumbnail = thumbnail.copy()
    thumbnail[top:bottom, left:right] = level
    return thumbnail


def test_a_static_frame_is_searched_whole_at_growing_intervals():
    changes = create_change_detector()
    times = [t for t in range(1, 90) if changes.schedule_regions(BACKGROUND, t, False) is None]
    assert times == [3, 9, 21, 45, 77]


def test_only_the_surroundings_of_a_small_change_are_searched():
    box = np.array([100, 100, 132, 132])
    [region] = create_change_detector().schedule_regions(draw_box(box), 1, False).boxes
    assert compute_ioa(box, region) == 1
    assert compute_ioa(region, box) > 0.1


def test_a_new_scene_is_searched_whole_and_not_scaled_down():
    assert create_change_detector().schedule_regions(255 - BACKGROUND // 4, 1, False) is None


def test_a_change_on_a_known_object_searches_all_of_it():
    changes, bus = create_change_detector(), np.array([100.0, 100, 400, 200])
    changes.set_known_boxes(bus[None])
    [region] = changes.schedule_regions(draw_box([100, 100, 116, 116]), 1, False).boxes
    assert compute_ioa(bus, region) == 1


def test_the_change_threshold_follows_contrast_and_learned_noise():
    dim, box = BACKGROUND // 32, [100, 100, 132, 132]
    assert create_change_detector(dim).has_changed(dim, draw_box(box, dim, level=6))
    changes, flicker = (
        create_change_detector(),
        [draw_box(box, level=level) for level in (100, 120)],
    )
    assert changes.has_changed(*flicker)
    for _ in range(20):
        changes.update_noise(*flicker, NO_BOXES)
    assert not changes.has_changed(*flicker)
    assert changes.has_changed(flicker[0], draw_box(box))


@pytest.mark.parametrize(("offset", "is_explained"), [(0, True), (200, False)])
def test_foreground_between_detection_frames_must_lie_in_an_interpolated_box(offset, is_explained):
    boxes = np.array([[[left, 100, left + 40, 140]] for left in range(40, 300, 60)])
    thumbnails = [draw_box(box) for [box] in boxes]
    result = create_change_detector().find_unexplained_frame(
        thumbnails, boxes + np.array([0, 1, 0, 1]) * offset
    )
    assert (result is None) == is_explained
    if result:
        assert result[0] == 2
        assert compute_ioa(boxes[2], result[1]).max() == 1
