"""The cascade's features against direct means, and a cascade trained on synthetic traffic."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from scenes import create_campus, draw_car

from fgbr_cli import FgbrError
from fgbr_cli.detection.candidates import Candidates
from fgbr_cli.detection.cascade import Cascade, measure_lighting
from fgbr_cli.detection.haar import WindowGrid, compute_channels
from fgbr_cli.geometry.boxes import compute_iou
from fgbr_cli.settings.adapt import CascadeSettings
from fgbr_cli.training.adapt.boosting import train_stage
from fgbr_cli.training.adapt.cascade_training import (
    TrainingImage,
    generate_features,
    train_cascade,
)

pytestmark = pytest.mark.slow  # compiles kernels

SETTINGS = CascadeSettings(sample_count=400, min_sample_count=40, feature_count=150)
BACKGROUND = create_campus()
SIZE = BACKGROUND.shape[1::-1]


def create_frame(seed):
    """Return an image with two cars and a long patch of light, and the cars' boxes."""
    random, image, boxes = np.random.default_rng(seed), BACKGROUND.copy(), []
    for lane_left in 0, 96:
        left, top, width = lane_left + random.integers(50), *random.integers((10, 32), (90, 42))
        boxes.append((int(left), int(top), int(left + width), int(top + width // 2 + 2)))
        image, _ = draw_car(image, boxes[-1])
    image[120:136] = cv2.add(image[120:136], (70, 70, 70, 0))
    return image, np.array(boxes, np.float32)


@pytest.fixture(scope="module")
def cascade():
    images = []
    for image, boxes in map(create_frame, range(30)):
        channels = compute_channels(image, cv2.absdiff(image, BACKGROUND), SIZE)
        images.append(TrainingImage(channels, boxes, boxes[:0], measure_lighting(BACKGROUND)))
    return Cascade.from_arrays(train_cascade(images, SETTINGS).export_arrays())


def refine_as_trucks(boxes):
    return Candidates(boxes + 1, np.tile(np.float32([0, 0, 0, 0, 0, 0.8]), (len(boxes), 1)))


def test_features_are_differences_of_means_with_black_beyond_the_edges():
    random = np.random.default_rng(0)
    channels = random.integers(100, 256, (30, 40, 4), np.uint8)
    grid = WindowGrid((40, 30), np.array([[24, 12, 0, 18]], np.int32))  # cells of 2 by 1 pixels
    integral, features = grid.compute_integral(channels), generate_features(40, random)
    windows = grid.find_foreground_windows(integral)
    assert len(windows) == grid.window_count == 5 * 10
    table = grid.scale_features(features)
    values = grid.compute_features(integral, windows, table)
    padded = np.pad(channels, ((2, 2), (4, 4), (0, 0)))
    for (_, x, y), row in zip(windows, values, strict=True):
        for (channel, *corners), value in zip(features, row, strict=True):
            first, second = (
                padded[y + top : y + bottom, x + 2 * left : x + 2 * right, channel]
                for left, top, right, bottom in np.reshape(corners, (2, 4))
            )
            assert abs(value - (first.mean() - (second.mean() if second.size else 0))) < 1e-3
    stumps = random.normal(0, 5, (40, 3)).astype(np.float32)
    expected = np.where(values > stumps[:, 0], stumps[:, 2], stumps[:, 1]).sum(1)
    assert grid.run_stage(integral, windows, table, stumps) == pytest.approx(expected, abs=1e-3)


def test_a_stage_selects_the_informative_features_and_meets_its_rates():
    random = np.random.default_rng(0)
    positives, negatives = random.normal(size=(2, 1000, 20)).astype(np.float32)
    positives[:, [3, 11]] += 1.8
    stage = train_stage(np.arange(20), positives, negatives, SETTINGS, random)
    assert set(stage.features[:2]) == {3, 11}
    thresholds, low, high = stage.stumps.T
    assert (abs(stage.stumps[:, 1:]) <= 1).all()  # unlike those of discrete AdaBoost
    detection_rate, false_positive_rate = (
        (np.where(values[:, stage.features] > thresholds, high, low).sum(1) >= stage.theta).mean()
        for values in (positives, negatives)
    )
    assert detection_rate >= SETTINGS.min_detection_rate
    assert false_positive_rate <= SETTINGS.max_false_positive_rate


def test_each_car_of_an_unseen_frame_gets_a_proposal_and_other_foreground_none(cascade):
    proposal_count = 0
    for image, boxes in map(create_frame, range(100, 110)):
        proposals = cascade.propose(image, cv2.absdiff(image, BACKGROUND))
        ious = compute_iou(boxes[:, None], proposals.boxes[proposals.scores > 0.5])
        assert ious.max(1).min() > 0.5 and ious.max(0).min() > 0
        proposal_count += ious.shape[1]
    assert proposal_count <= 23  # of 20 cars


def test_detections_have_the_second_stages_boxes_and_classes_and_lie_in_the_regions(cascade):
    image, boxes = create_frame(100)
    regions = np.array([[96, 0, *SIZE]])
    proposals = cascade.propose(image, cv2.absdiff(image, BACKGROUND), regions)
    detections = cascade.detect(image, BACKGROUND, regions, refine_as_trucks)
    assert detections.labels.tolist() == [5]
    assert (detections.boxes == proposals.boxes + 1).all()
    assert compute_iou(detections.boxes, boxes[1]) > 0.6
    assert len(cascade.detect(image, BACKGROUND, np.array([[0, 0, 4, 4]]), refine_as_trucks)) == 0


def test_darkness_infrared_and_a_blank_foreground_are_left_to_the_first_stage(cascade):
    image, _ = create_frame(100)
    infrared = cv2.cvtColor(BACKGROUND[..., 1], cv2.COLOR_GRAY2RGB)
    for background in BACKGROUND // 3, infrared, image:
        assert cascade.detect(image, background, None, refine_as_trucks) is None


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("size", lambda size: size // 2),
        ("size", lambda size: size * 100),
        ("shapes", np.negative),
        ("shapes", lambda shapes: shapes[:0]),
        ("0.features", lambda features: features + 17),
        ("0.features", lambda features: features[1:]),
        ("0.stumps", lambda stumps: stumps[:, :2]),
        ("lighting", lambda lighting: lighting[0]),
        ("0.stumps", lambda stumps: stumps * np.nan),
        ("scaling", lambda scaling: scaling * np.inf),
    ],
)
def test_a_damaged_cascade_is_refused_before_a_kernel_reads_it(cascade, name, corrupt):
    arrays = cascade.export_arrays()
    with pytest.raises(FgbrError, match="damaged"):
        Cascade.from_arrays(arrays | {name: corrupt(arrays[name])})


def test_training_without_objects_is_refused():
    image, boxes = create_frame(0)
    channels = compute_channels(image, cv2.absdiff(image, BACKGROUND), SIZE)
    empty = TrainingImage(channels, boxes[:0], boxes[:0], np.zeros(2))
    for images in [empty], [replace(empty, boxes=boxes)]:
        with pytest.raises(FgbrError, match="too few or too small"):
            train_cascade(images, SETTINGS)
