from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.clock import ClockSettings
from fgbr_cli.timestamps.clock import Clock, format_offset, format_time

TAGS = {"creation_time": "2024-05-17T07:30:00.000000Z"}


def find_start(name, tags=None, saved=None, **settings):
    start = Clock(ClockSettings(**settings)).find_start_time(name, tags, saved)
    return start and (start.time.isoformat(), start.source)


@pytest.mark.parametrize(
    "name", ["MVI_40852.mp4", "01-02-2024_083000.mp4", "20241399_083000.mp4", "2024-05-17.mp4"]
)
def test_a_time_is_never_guessed(name):
    assert (
        find_start(name, {"creation_time": "1970-01-01T00:00:00Z"}, timezone="Europe/Paris") is None
    )


def test_the_option_comes_before_the_name_and_the_name_before_the_tags():
    name = "gate_20240517_093000.mp4"
    assert find_start(name, TAGS, start_time="2024-05-17 10:30") == (
        "2024-05-17T10:30:00",
        "option",
    )
    assert find_start(name, TAGS) == ("2024-05-17T09:30:00", "name")
    assert find_start("gate.mp4", TAGS, timezone="Europe/London") == (
        "2024-05-17T08:30:00+01:00",
        "tags",
    )


def test_a_pattern_may_reach_into_directories():
    start = find_start("2024-05-17/08/gate/30.05.mp4", time_pattern="%Y-%m-%d/%H/{camera}/%M.%S")
    assert start == ("2024-05-17T08:30:05", "pattern")
    assert (
        find_start("a_01-02-24_0830.mp4", time_pattern="%d-%m-%y_%H%M")[0] == "2024-02-01T08:30:00"
    )


def test_a_recorder_may_keep_another_zone_than_the_results():
    start = find_start("20240717_083000.mp4", timezone="Europe/London", recorder_timezone="UTC")
    assert start[0] == "2024-07-17T09:30:00+01:00"


def test_tags_tell_which_occurrence_of_a_repeated_hour_a_name_means():
    tags = {"creation_time": "2024-10-27T01:30:01Z"}
    start = find_start("20241027_013000.mp4", tags, timezone="Europe/London")
    assert start[0] == "2024-10-27T01:30:00+00:00"


def test_a_saved_time_that_came_from_the_name_still_shows_that_its_hour_came_twice():
    clock = Clock(ClockSettings(timezone="Europe/London"))
    saved = datetime.fromisoformat("2024-10-27T01:30:00+01:00")
    assert clock.find_start_time("20241027_013000.mp4", None, saved).alternative


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"timezone": "Mars/Olympus"}, "unknown time zone 'Mars/Olympus'"),
        ({"timezone": "Europe"}, "unknown time zone"),
        ({"start_time": "17/05/2024 8:30"}, "should look like"),
        ({"start_time": "2024-03-31T01:30", "timezone": "Europe/London"}, "clocks skipped"),
        ({"start_time": "2024-10-27T01:30", "timezone": "Europe/London"}, "happens twice"),
        ({"time_pattern": "%H%M"}, "needs a year"),
        ({"time_pattern": "%Y%m%d%Q"}, "unknown code '%Q'"),
        ({"time_pattern": "%Y%m%d_%H"}, "gate.mp4: the name has no time"),
    ],
)
def test_invalid_settings_are_named(settings, message):
    with pytest.raises(FgbrError, match=message):
        find_start("gate.mp4", **settings)


def test_no_field_ever_reads_sixty():
    assert format_offset(299.9996) == "00:05:00.000"
    assert format_time(datetime(2024, 12, 31, 23, 59, 59, 999_600)) == "2025-01-01 00:00:00.000"


@given(st.floats(0, 1e6))
def test_an_offset_reads_back_to_the_millisecond(seconds):
    hours, minutes, rest = map(float, format_offset(seconds).split(":"))
    assert max(minutes, rest) < 60
    assert hours * 3600 + minutes * 60 + rest == pytest.approx(seconds, abs=5.1e-4)


@pytest.mark.parametrize(
    ("saved", "recorder", "expected"),
    [
        ("19:02:21+01:00", "UTC", ("2017-07-09T20:02:21+01:00", "name")),
        ("20:02:21+01:00", None, ("2017-07-09T20:02:21+01:00", "saved")),
        ("19:07:00+01:00", "UTC", ("2017-07-09T19:07:00+01:00", "saved")),
    ],
    ids=["given only now", "given only then", "a corrected clock"],
)
def test_the_recorders_zone_applies_to_saved_detections(saved, recorder, expected):
    time = datetime.fromisoformat(f"2017-07-09T{saved}")
    zones = {"timezone": "Europe/London", "recorder_timezone": recorder}
    assert find_start("a_20170709_190221.mp4", None, time, **zones) == expected
