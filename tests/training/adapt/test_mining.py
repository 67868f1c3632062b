"""A car drives past a parked one and a sign, and the general detector's boxes are scripted."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import pytest
from videos import create_background

from fgbr_cli.geometry.boxes import compute_iou
from fgbr_cli.settings.adapt import MiningSettings
from fgbr_cli.structures import Detections, LabelledFrame
from fgbr_cli.training.adapt import negatives
from fgbr_cli.training.adapt.fine_tuning import create_example
from fgbr_cli.training.adapt.mining import find_present_classes, mine_frames
from fgbr_cli.training.adapt.positives import KeyframeLabels
from fgbr_cli.training.adapt.segments import Segment
from fgbr_cli.training.adapt.snapshots import Snapshot
from fgbr_cli.training.adapt.teachers import order_keyframes
from fgbr_cli.video.images import save_image

SIZE, PERSON, CAR = (320, 200), 0, 3
SETTINGS = MiningSettings()
PARKED, SIGN = (20, 130, 80, 170), (250, 120, 262, 150)
SEGMENT = Segment(Path("road.mp4"), 0, 2, None, SIZE, 0)
MISSED = range(7, 11)


def get_car_box(index):
    return 40 + 5 * index, 40, 100 + 5 * index, 80


@pytest.fixture(scope="module")
def snapshots(tmp_path_factory):
    directory, scene, snapshots = tmp_path_factory.mktemp("survey"), create_background(SIZE), []
    texture = cv2.resize(np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8), (60, 40))
    scene[130:170, 20:80] = texture
    for index in range(20):
        image = scene.copy()
        image[40:80, get_car_box(index)[0] : get_car_box(index)[2]] = texture
        rows = slice(2 if index in MISSED else 3)
        detections = Detections.create([PARKED, SIGN, get_car_box(index)], 0.6, [CAR, PERSON, CAR])[
            rows
        ]
        fractions = np.array([0, 0, 1])[rows]
        snapshots.append(
            Snapshot(SEGMENT, index, index / 10, directory / f"{index}.jpg", detections, fractions)
        )
        save_image(snapshots[-1].image_path, image)
        save_image(snapshots[-1].background_path, scene)
    return snapshots


def mine_keyframes(snapshots, indices=(6, 12), **changes):
    def create_labels(index):
        return LabelledFrame(
            Detections.create([get_car_box(index), PARKED], 1, CAR), np.zeros((0, 4))
        )

    keyframes = {
        snapshots[index]: KeyframeLabels(Detections.create(), create_labels(index))
        for index in indices
    }
    return mine_frames([snapshots], keyframes, SIZE, replace(SETTINGS, **changes))


def test_tracklets_add_the_frames_that_the_detector_missed(snapshots):
    frames = mine_keyframes(snapshots)
    assert [frame.snapshot.number for frame in frames] == [6, *MISSED, 12]
    for frame in frames[1:-1]:
        [box] = frame.objects.boxes[frame.is_missed]
        assert compute_iou(box, np.array(get_car_box(frame.snapshot.number))) > 0.95
    assert len(mine_keyframes(snapshots, tracklets=False)) == 2


def test_a_sign_is_a_negative_and_a_parked_car_is_not(snapshots):
    for frame in mine_keyframes(snapshots):
        assert frame.negatives.boxes.tolist() == [list(SIGN)]
        assert frame.negative_kinds.tolist() == [negatives.FIXTURE]
        assert compute_iou(frame.objects.boxes, np.array(PARKED)).max() > 0.95
    for frame in mine_keyframes(snapshots, negatives=False):
        assert not len(frame.negatives)
        assert list(SIGN) in frame.ignored.tolist()


def test_a_position_where_something_arrived_is_exempt(snapshots):
    arrived = [replace(snapshots[0], foreground_fractions=np.array([1, 0, 1])), *snapshots[1:]]
    no_boxes = np.zeros((0, 4))
    assert negatives.find_fixtures([snapshots], no_boxes, SETTINGS).tolist() == [
        list(PARKED),
        list(SIGN),
    ]
    assert negatives.find_fixtures([arrived], no_boxes, SETTINGS).tolist() == [list(SIGN)]


def test_one_parked_car_cannot_fill_the_set(snapshots):
    frames = mine_keyframes(snapshots, max_stationary_samples=2)
    assert sum((~frame.is_moving).sum() for frame in frames) == 2
    assert sum(frame.is_moving.sum() for frame in frames) == len(frames)
    ignored = np.vstack([frame.ignored for frame in frames])
    assert (compute_iou(ignored, np.array(PARKED)) > 0.9).sum() == len(frames) - 2


def test_a_person_who_never_moves_is_no_positive_even_for_the_teacher(snapshots):
    teacher_labels = LabelledFrame(
        Detections.create([get_car_box(0), SIGN], 1, [CAR, PERSON]), np.zeros((0, 4))
    )
    [frame] = mine_frames(
        [snapshots],
        {snapshots[0]: KeyframeLabels(Detections.create(), teacher_labels)},
        SIZE,
        SETTINGS,
    )
    assert frame.objects.names == ["car"]
    assert list(SIGN) in frame.ignored.tolist()


def test_the_general_detector_seeds_what_moves_where_the_teacher_saw_nothing(snapshots):
    no_objects = LabelledFrame(Detections.create(), np.zeros((0, 4)))
    [frame] = mine_frames(
        [snapshots],
        {snapshots[0]: KeyframeLabels(snapshots[0].detections, no_objects)},
        SIZE,
        SETTINGS,
    )
    assert frame.objects.boxes.tolist() == [list(get_car_box(0))]
    assert list(PARKED) in frame.ignored.tolist()


def test_classes_that_the_video_lacks_are_unlabelled(snapshots):
    frames = mine_keyframes(snapshots, indices=range(0, 20, 4), negatives=False)
    assert create_example(frames[0], SIZE, find_present_classes(frames, SETTINGS)).classes == (
        "car",
    )


def test_groups_parts_and_wrong_aspect_ratios():
    cars = Detections.create([(20, 20, 80, 60), (90, 20, 150, 60)], 1, CAR)
    boxes = {
        (18, 18, 152, 62): negatives.GROUP,
        (22, 30, 50, 55): negatives.PART,
        (200, 20, 215, 120): negatives.WRONG_ASPECT,
        (305, 20, 320, 120): negatives.UNDECIDED,  # the frame's edge cuts it
        (200, 130, 260, 170): negatives.UNDECIDED,
    }
    all_positives = Detections.concatenate([cars] * 10)
    detections = Detections.create(list(boxes), 0.5, CAR)
    assert negatives.classify_by_shape(
        detections, cars, all_positives, SIZE, SETTINGS
    ).tolist() == [*boxes.values()]
    pedestrian = Detections.create([(30, 25, 42, 58)], 0.5, PERSON)  # in front of a car
    assert (
        negatives.classify_by_shape(pedestrian, cars, all_positives, SIZE, SETTINGS)
        == negatives.UNDECIDED
    )


def test_keyframes_cover_the_time_and_favor_activity():
    def create_snapshot(index):
        count = 8 * (index >= 500)
        detections = Detections.create([get_car_box(0)] * count)
        return Snapshot(SEGMENT, index, index / 10, Path(), detections, np.ones(count))

    keyframes = order_keyframes(list(map(create_snapshot, range(1000))), SETTINGS)
    first = np.array([keyframe.number for keyframe in islice(keyframes, 40)])
    assert np.histogram(first, 5, (0, 1000))[0].min() >= 2
    assert (first >= 500).sum() > 2 * (first < 500).sum()
    assert np.diff(np.sort([*first, *(keyframe.number for keyframe in keyframes)])).min() == 2
