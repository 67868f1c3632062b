from dataclasses import replace

import numpy as np
import pytest

from fgbr_cli.settings.tracking import SmoothingSettings
from fgbr_cli.structures import Detections
from fgbr_cli.tracking.smoothing import TrackedFrame, TrackSmoother
from fgbr_cli.tracking.tracker import Tracker

NO_DETECTIONS = Detections.create()


def create_car(time, score=0.8, speed=50):
    return Detections.create([[10 + speed * time, 10, 50 + speed * time, 50]], score, 3)


def smooth_scene(get_detections, frame_count=76, conf=0.4, partial_time=None):
    """Return the detections of each frame at 25 fps, with detection on every fifth."""
    tracker, smoother = Tracker(), TrackSmoother((640, 480), SmoothingSettings())
    results, times = [], []
    for index in range(frame_count):
        times.append(time := index / 25)
        if index % 5 == 0:
            detections = get_detections(time)
            tracks = tracker.apply(tracker.match(detections, time))
            detections = replace(detections, tracks=tracks["id"])
            frame = TrackedFrame(
                time, times, detections, tracks, NO_DETECTIONS, time == partial_time
            )
            results += smoother.add_frame(frame)
            times = []
    return [each[each.scores >= conf] for each in [*results, *smoother.flush()]]


def test_every_frame_gets_the_box_on_the_path_and_its_id_from_the_start():
    detections = Detections.concatenate(smooth_scene(create_car))
    np.testing.assert_allclose(detections.boxes[:, 0], 10 + np.arange(76) * 2, atol=0.01)
    np.testing.assert_allclose(detections.scores, 0.8, atol=1e-3)
    assert set(detections.tracks) == {1}
    assert detections.interpolated.tolist() == [index % 5 > 0 for index in range(76)]


@pytest.mark.parametrize(("partial_time", "expected_score"), [(None, 0.72), (1, 0.8)])
def test_a_missed_object_is_filled_in_and_loses_no_score_to_a_partial_search(
    partial_time, expected_score
):
    results = smooth_scene(
        lambda time: NO_DETECTIONS if time == 1 else create_car(time), partial_time=partial_time
    )
    np.testing.assert_allclose(results[25].boxes, create_car(1).boxes, atol=0.01)
    np.testing.assert_allclose(results[25].scores, expected_score, atol=1e-3)
    assert results[25].interpolated.all()


def test_a_box_seen_once_scores_less_than_a_weaker_one_that_lasts():
    once = smooth_scene(lambda time: create_car(time, 0.7) if time == 1 else NO_DETECTIONS, conf=0)
    lasting = smooth_scene(lambda time: create_car(time, 0.45), conf=0)
    assert once[25].scores[0] < 0.4 < lasting[25].scores[0]


@pytest.mark.parametrize(
    ("label", "score", "speed", "is_reported"),
    [(0, 0.4, 0, False), (0, 0.4, 20, True), (0, 0.6, 0, True), (3, 0.4, 0, True)],
    ids=["a post", "a walker who stops", "a clear stationary person", "a parked car"],
)
def test_a_low_score_person_is_reported_only_after_moving(label, score, speed, is_reported):
    def get_detections(time):
        left = 100 + speed * min(time, 1)
        return Detections.create([[left, 10, left + 20, 60]], score, label)

    assert set(map(len, smooth_scene(get_detections, conf=0.3))) == {is_reported}


def test_box_jitter_is_reduced():
    noise = np.random.default_rng(0).normal(0, 1.5, (100, 1))

    def get_detections(time):
        return replace(create_car(time), boxes=create_car(time).boxes + noise[round(time * 5)])

    lefts = [each.boxes[0, 0] for each in smooth_scene(get_detections, 276)[::5]]
    assert np.std(lefts - np.arange(56) * 10) < 0.8 * noise[:56].std()


def test_an_object_that_vanishes_is_gone_halfway_to_the_next_detection_frame():
    results = smooth_scene(lambda time: create_car(time) if time <= 2 else NO_DETECTIONS, conf=0.1)
    assert list(map(len, results[50:56])) == [1, 1, 1, 0, 0, 0]
    assert results[52].boxes[0, 0] == pytest.approx(114, abs=0.01)


def test_an_object_that_leaves_the_frame_is_followed_to_the_edge():
    results = smooth_scene(lambda time: create_car(time, speed=290)[: int(time <= 2)])
    assert list(map(len, results[50:56])) == [1, 1, 1, 1, 0, 0]


def test_an_approaching_object_is_interpolated_in_perspective():
    def get_detections(time):
        return Detections.create(np.array([[1, 2, 2.5, 3]]) * 200 / (4 - 4 * time), 0.8, 3)

    between = smooth_scene(get_detections, frame_count=6)[2]
    np.testing.assert_allclose(between.boxes, get_detections(0.08).boxes, atol=0.01)
