import re

import cv2
import numpy as np
import pytest
from tracks import ZONE, SyntheticObject, make_passing_object, read_rows, write_detections
from videos import SAMPLE, write_video

from fgbr_cli.settings.classes import CLASSES
from fgbr_cli.structures import Detections, FrameResult


@pytest.fixture
def yard(tmp_path):
    objects = [
        make_passing_object(0, 20, label="person"),
        make_passing_object(2, 4, y=280, track=2),
        SyntheticObject([(0, 300, 140), (20, 300, 140)], 3, "truck", jitter=2),
        make_passing_object(0, y=60, track=4, label="bus"),
    ]
    return write_detections(tmp_path / "yard.json", objects, 20)


@pytest.fixture
def list_events(fgbr):
    return lambda *arguments: read_rows(fgbr("events", "--zone", ZONE, "-o", "-", *arguments))


def test_each_visit_has_its_class_start_end_and_dwell(list_events, yard):
    columns = ("event", "zone", "class", "start", "end", "dwell_s", "time_source")
    assert [tuple(map(row.get, columns)) for row in list_events(yard)] == [
        ("1", "gate", "car", "00:00:02.800", "00:00:04.800", "2.000", "offset"),
        ("2", "gate", "person", "00:00:04.000", "00:00:14.000", "10.000", "offset"),
    ]


@pytest.mark.parametrize(
    ("options", "classes"),
    [
        (("--classes", "person,bus"), ["person"]),
        (("--min-duration", "2"), ["car", "person"]),
        (("--min-duration", "2.5s"), ["person"]),
        (("--max-duration", "5s"), ["car"]),
        (("--include-still",), ["truck", "car", "person"]),
    ],
)
def test_filters_select_events(list_events, yard, options, classes):
    assert [row["class"] for row in list_events(yard, *options)] == classes


def test_a_time_just_short_of_a_minute_rounds_up(list_events, tmp_path):
    path = write_detections(
        tmp_path / "a.json", [make_passing_object(299)], times=[299, 299.5, 299.9996, 301]
    )
    assert list_events(path)[0]["start"] == "00:05:00.000"


def test_the_terminal_lists_the_events(fgbr, yard):
    printed = fgbr("events", yard, "--zone", ZONE).stdout
    assert re.search(r"2 +gate +person +00:00:04.000 +00:00:14.000 +10.0\n\n2 events", printed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--after", "09:00"), "has no clock time"),
        (("--zone", "far:0,0,900,0,900,100"), "outside the 640x360 frame"),
        (("--zone", ZONE, "--min-duration", 5, "--max-duration", 1), "nothing could match"),
        (("--zone", ZONE, "--clips", "clips"), "its video was not found"),
        (("--zone", ZONE, "--video", SAMPLE), "is 768x576, but"),
    ],
)
def test_invalid_input_gets_one_message_and_writes_nothing(
    fgbr, yard, monkeypatch, options, message
):
    monkeypatch.chdir(yard.parent)
    result = fgbr("events", yard, *options, "-o", "events.csv")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr
    assert list(yard.parent.iterdir()) == [yard]


@pytest.mark.slow
def test_in_the_sample_pedestrians_make_events_and_the_parked_van_does_not(fgbr, tmp_path):
    options = "--end", 3, "--clips", tmp_path, "-o", "-"
    events = read_rows(fgbr("events", SAMPLE, *options))
    assert {event["class"] for event in events} == {"person"}
    assert cv2.imread(events[0]["thumbnail"]).shape == (300, 400, 3)


def test_with_no_zone_the_whole_frame_is_used_and_stationary_objects_are_reported(fgbr, yard):
    result = fgbr("events", yard, "-o", "-")
    events = [(row["zone"], row["class"]) for row in read_rows(result)]
    assert events == [("frame", "person"), ("frame", "bus"), ("frame", "car")]
    assert "1 stationary object was left out" in result.stderr


@pytest.mark.parametrize(
    ("options", "expected"), [((), "bicycle"), (("--classes", "person"), "person")]
)
def test_a_rider_makes_one_event_which_a_search_for_people_finds(
    list_events, tmp_path, options, expected
):
    rider = make_passing_object(y=190, track=2, label="person", size=(20, 50))
    path = write_detections(tmp_path / "a.json", [make_passing_object(label="bicycle"), rider])
    assert [row["class"] for row in list_events(path, *options)] == [expected]


def test_redaction_needs_clips(fgbr, yard):
    assert fgbr("events", yard, "--redact", "blur").exit_code == 2


def test_rotate_applies_to_the_frames_and_the_shapes(fgbr, tmp_path, monkeypatch):
    """The line fits only the rotated frame."""
    sizes = []

    class SizeRecorder:
        searched_classes = CLASSES

        def detect(self, video, *, ignored, carry_on):
            for frame in video:
                sizes.append(frame.picture.gray().shape[::-1])
                yield FrameResult(frame.number, frame.time, Detections.create())

    monkeypatch.setattr("fgbr_cli.cli.options.create_pipeline", lambda _: SizeRecorder())
    video = write_video(tmp_path / "a.mp4", [np.zeros((32, 64, 3), np.uint8)] * 2)
    assert fgbr("count", video, "--line", "a:5,0,5,60", "--rotate", 90).exit_code == 0
    assert fgbr("events", video, "--rotate", 270).exit_code == 0
    assert sizes == [(32, 64)] * 4
