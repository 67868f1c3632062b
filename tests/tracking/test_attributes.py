from types import SimpleNamespace

import numpy as np
import pytest

from fgbr_cli.settings.classes import CLASSES
from fgbr_cli.settings.tracking import AttributeSettings
from fgbr_cli.settings.training import Recipe
from fgbr_cli.structures import Detections
from fgbr_cli.tracking.attributes import AttributeSampler
from fgbr_cli.tracking.tracker import Tracker
from fgbr_cli.video.picture import DecodedPicture

PICTURE = DecodedPicture.from_array(np.zeros((300, 400, 3), np.uint8))


def classify_track(detected_name, classified_name, sides):
    """Return the class of a track whose box has `sides`, and the number of classified crops."""
    calls = []

    def run_classifying(crops):
        calls.append(len(crops))
        return 8.0 * (np.array([CLASSES] * len(crops)) == classified_name)

    engine, recipe = SimpleNamespace(run_classifying=run_classifying), Recipe(classifier="resnet18")
    sampler, tracker = AttributeSampler(engine, recipe, (400, 300), AttributeSettings()), Tracker()
    for index, side in enumerate(sides):
        box = np.array([-1, -1, 1, 1]) * side / 2 + 150
        detections = Detections.create(box, 0.8, CLASSES.index(detected_name))
        tracks = tracker.apply(tracker.match(detections, index / 5))
        sampler.sample_classes(tracks, detections, PICTURE, np.zeros(1, bool))
        tracker.store_tracks(tracks)
    return CLASSES[sampler.get_attributes(tracks)[0][0]], sum(calls)


@pytest.mark.parametrize(
    ("detected_name", "classified_name", "expected"),
    [
        ("car", "van", ("van", 1)),
        ("truck", "bus", ("bus", 1)),
        ("car", "person", ("car", 1)),
        ("bicycle", "motorcycle", ("motorcycle", 1)),
        ("bicycle", "car", ("bicycle", 1)),
        ("person", "bicycle", ("person", 0)),
    ],
)
def test_the_classifier_chooses_within_a_class_group(detected_name, classified_name, expected):
    assert classify_track(detected_name, classified_name, [40] * 10) == expected


def test_an_approaching_vehicle_is_classified_only_when_its_view_is_clearly_better():
    assert classify_track("car", "van", np.geomspace(20, 120, 40)) == ("van", 3)
