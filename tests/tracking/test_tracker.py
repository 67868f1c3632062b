from dataclasses import replace

import cv2
import numpy as np
import pytest
from videos import create_background

from fgbr_cli.structures import NO_TRACK, Detections
from fgbr_cli.tracking.features import (
    Features,
    compute_appearance_distance,
    sample_appearance,
)
from fgbr_cli.tracking.flow import measure_flow, measure_image_motion
from fgbr_cli.tracking.tracker import Tracker

PERSON, CAR, TRUCK = 0, 3, 5


def create_boxes(*lefts, score=0.8, label=CAR, width=40):
    return Detections.create([[left, 100, left + width, 140] for left in lefts], score, label)


def sample_colors(*colors):
    """Return the appearance of a box of each color, or of each image."""
    images = [np.full((40, 40, 3), color, np.uint8) for color in colors]
    return np.vstack([sample_appearance(each, each, np.array([[0, 0, 40, 40]])) for each in images])


def collect_ids(get_detections, seconds, fps=5):
    tracker = Tracker()
    times = np.arange(0, seconds, 1 / fps)
    return [tracker.update(get_detections(time), time).tracks.tolist() for time in times]


@pytest.mark.parametrize("fps", [2, 5, 30])
def test_objects_that_pass_each_other_keep_their_ids(fps):
    ids = collect_ids(lambda time: create_boxes(60 * time, 402 - 60 * time), 7, fps)
    assert ids[0] == [NO_TRACK] * 2
    assert ids[1:] == [[1, 2]] * (len(ids) - 1)


def test_an_object_faster_than_its_own_length_is_followed():
    assert collect_ids(lambda time: create_boxes(300 * time), 2)[1:] == [[1]] * 9


@pytest.mark.parametrize(("speed", "seconds"), [(40, 1.5), (0, 6)])
def test_a_track_survives_an_occlusion(speed, seconds):
    def get_detections(time):
        return create_boxes() if 4 < time < 4 + seconds else create_boxes(speed * time)

    ids = collect_ids(get_detections, 12)
    assert ids[15] == ids[-1] == [1]


def test_low_score_boxes_continue_a_track_but_confirm_none():
    ids = collect_ids(lambda time: create_boxes(30 * time, score=0.8 if time < 1 else 0.15), 4)
    assert ids[-1] == [1]
    assert collect_ids(lambda time: create_boxes(30 * time, score=0.15), 4)[-1] == [NO_TRACK]


def test_a_later_object_at_the_same_position_gets_a_new_id():
    ids = collect_ids(lambda time: create_boxes() if 1 < time < 20 else create_boxes(0), 22)
    assert ids[-1] == [2]


def test_one_misclassification_does_not_change_the_class():
    tracker, labels = Tracker(), enumerate([CAR, CAR, CAR, TRUCK, CAR])
    names = {tracker.update(create_boxes(0, label=label), i / 5).names[0] for i, label in labels}
    assert names == {"car"}


def test_appearance_ignores_the_ground_behind_an_object():
    appearances = []
    for ground in (40, 160, 40), (150, 150, 150):
        image = (background := np.full((40, 40, 3), ground, np.uint8)).copy()
        image[:, 15:25] = 200, 30, 30
        appearances.append(sample_appearance(image, background, np.array([[0, 0, 40, 40]])))
    assert compute_appearance_distance(*np.vstack(appearances)) < 0.15


@pytest.mark.parametrize(("flow", "is_matched"), [(0.15, True), (-0.15, False)])
def test_a_lost_track_does_not_take_an_object_that_goes_the_other_way(flow, is_matched):
    tracker = Tracker()
    seen, similar = np.split(sample_colors(100, 115), 2)
    for step in range(7):
        detections = create_boxes(30 * step)[: int(step < 5)]
        features = replace(Features.create_unknown(1), appearance=seen)[: len(detections)]
        tracker.apply(tracker.match(detections, step / 5, features))
    features = Features(similar, np.array([[flow, 0]]))
    association = tracker.match(create_boxes(190), 7 / 5, features, frame_seconds=0.04)
    assert (association.track_rows[0] == 0) == is_matched


def test_appearance_separates_two_people_who_meet_and_turn_back():
    tracker = Tracker()
    features = replace(Features.create_unknown(2), appearance=sample_colors(200, 40))
    for step, gap in enumerate([30, 24, 18, 12, 6, 2, 2, 6, 12, 18]):
        detections = create_boxes(200 - gap, 200 + gap, label=PERSON, width=20)
        tracks = tracker.apply(tracker.match(detections, step / 5, features))
        assert tracks["serial"].tolist() == [1, 2]


def test_a_walker_is_matched_sideways_rather_than_to_someone_a_whole_height_away():
    tracker = Tracker()
    tracker.update(Detections.create([[200, 100, 230, 190]], 0.8), 0)
    detections = Detections.create([[200, 200, 230, 290], [130, 100, 160, 190]], 0.8)
    assert tracker.associate(detections, 1).tolist() == [2, 1]


def test_optical_flow_resolves_a_convoy_that_advances_by_nearly_its_spacing():
    tracker, serials = Tracker(), []
    features = replace(Features.create_unknown(3), flow=np.tile([0.2, 0], (3, 1)))
    for step in range(3):  # 8 pixels a frame at 25 fps, seen every ninth frame
        detections = create_boxes(*(np.array([0, 80, 160]) + 72 * step))
        tracks = tracker.apply(tracker.match(detections, 0.36 * step, features, 0.04))
        serials.append(tracks["serial"].tolist())
    assert serials == [[1, 2, 3]] * 3


def test_the_motion_field_gives_a_new_track_the_usual_velocity():
    tracker = Tracker()
    for step in range(60):
        tracker.update(create_boxes(step % 20 * 20), step / 10)
    [track] = tracker.apply(tracker.match(create_boxes(200), 30))
    assert track["hit_count"] == 1
    assert 150 < track["velocity"][0] <= 200


def test_an_approaching_object_keeps_its_track_as_it_doubles_in_size():
    tracker, serials = Tracker(), set()
    for time in np.arange(0, 2.5, 0.4):
        box = np.array([[1, 3, 2.5, 4.5]]) * 100 / (8.4 - 3 * time)
        serials |= set(tracker.associate(Detections.create(box, 0.8, CAR), time).tolist())
    assert serials == {1}


def test_an_object_that_leaves_the_frame_does_not_pass_on_its_id():
    tracker = Tracker(size=(200, 200))
    for time in np.arange(0, 6, 0.2):
        left = 60 * time if time < 3 else 180 - 60 * (time - 4)
        ids = tracker.update(create_boxes() if 2.9 < time < 4 else create_boxes(left), time).tracks
    assert ids.tolist() == [2]


def test_only_a_track_much_faster_than_the_camera_keeps_its_id_during_a_pan():
    tracker = Tracker()
    for step in range(8):
        association = tracker.match(create_boxes(2 * step, 200 + 30 * step), step / 5)
        tracks = tracker.apply(association, camera_speed=10 if step > 3 else None)
    assert tracks["id"].tolist() == [NO_TRACK, 2]


def test_appearance_tells_a_pattern_from_its_mean_color_and_from_its_upside_down_copy():
    top, bottom = np.full((20, 40, 3), (220, 30, 30)), np.full((20, 40, 3), (30, 30, 220))
    stripes = np.where(np.arange(40)[:, None] % 8 < 4, top[0], bottom[0])
    images = np.vstack([top, bottom]), np.vstack([bottom, top]), stripes, (125, 30, 125)
    upright, flipped, striped, mean = sample_colors(*images)
    [shaded] = sample_colors(images[0] * 0.95)
    assert compute_appearance_distance(upright, shaded) < 0.05
    assert compute_appearance_distance(upright, flipped) == pytest.approx(2)
    assert compute_appearance_distance(striped, mean) > 0.5
    assert compute_appearance_distance(upright, Features.create_unknown(1).appearance[0]) == 0


@pytest.mark.parametrize("shift", [0, 3, -10, 48, 96])
def test_flow_follows_an_object_over_a_textured_background(shift):
    background = create_background((320, 192))[..., 0].copy()
    frames = [background.copy(), background.copy()]
    for frame, left in zip(frames, (150 - shift, 150), strict=True):
        frame[80:112, left : left + 32] = create_background((32, 32), seed=1)[..., 0] * 2 - 80
    flow = measure_flow(*frames, background, np.array([[150.0, 80, 182, 112], [10, 10, 40, 40]]))
    np.testing.assert_allclose(flow[0], (shift / 32, 0), atol=0.08)
    assert np.isnan(flow[1]).all()


def test_image_motion_is_the_shift_of_the_view():
    image = cv2.cvtColor(create_background((200, 96)), cv2.COLOR_RGB2GRAY)
    previous, current = image[:, :160].copy(), cv2.add(image[:, 4:164], np.array([20.0]))
    assert measure_image_motion(previous, current, np.zeros((0, 4))) == pytest.approx(4, 0.1)


def test_traffic_that_fills_most_of_the_image_is_no_image_motion():
    previous = cv2.cvtColor(create_background((160, 96)), cv2.COLOR_RGB2GRAY)
    current = previous.copy()
    current[:, :104] = previous[:, 4:108]
    assert measure_image_motion(previous, current, np.array([[0.0, 0, 96, 96]])) < 0.3
