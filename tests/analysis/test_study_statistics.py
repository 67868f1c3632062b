"""Peak hours and speed distributions, against worked examples and a brute-force search."""

import statistics
from datetime import date, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fgbr_cli.analysis.study.peak_hours import find_peak_hours, list_candidate_hours
from fgbr_cli.analysis.study.speeds import compute_speed_histogram, summarize_speeds
from fgbr_cli.timestamps.clock import from_seconds, to_seconds


def find_peaks(start, quarter_volumes, gaps=()):
    """`start` is a datetime, or None for offsets. `gaps` are pairs of seconds from it."""
    origin, timezone = (to_seconds(start), start.tzinfo) if start else (0, None)
    edges = [origin + time for time in (0, *sum(gaps, ()), 900 * len(quarter_volumes))]
    intervals = zip(edges[::2], edges[1::2], strict=True)
    hours = list_candidate_hours(intervals, timezone, start is not None, 0.9)
    times = [
        origin + 900 * i + n for i, volume in enumerate(quarter_volumes) for n in range(volume)
    ]
    return find_peak_hours(times, hours)


def test_each_period_of_each_day_has_its_own_peak_and_factor():
    volumes = [1] * 192
    volumes[30:34] = [100, 120, 110, 100]  # 07:30 on the first day
    volumes[96 + 68 : 96 + 72] = [50, 50, 50, 50]  # 17:00 on the second
    volumes[96 + 48 : 96 + 52] = [60, 60, 60, 60]  # and a busier lunch hour
    peaks = find_peaks(datetime(2024, 5, 17), volumes)
    assert [(peak.hour.day.day, peak.hour.period, peak.volume) for peak in peaks] == [
        (17, "Morning", 430),
        (17, "Midday", 4),
        (17, "Evening", 4),
        (18, "Morning", 4),
        (18, "Midday", 240),
        (18, "Evening", 200),
    ]
    assert from_seconds(peaks[0].hour.quarters[0].start, None) == datetime(2024, 5, 17, 7, 30)
    assert (peaks[0].factor, peaks[5].factor) == (pytest.approx(430 / 480), 1)


def test_a_quarter_hour_with_too_little_video_is_in_no_peak():
    volumes = [5, 5, 5, 5, 90, 5]
    assert [peak.volume for peak in find_peaks(None, volumes, [(3700, 3780)])] == [105]
    assert [peak.volume for peak in find_peaks(None, volumes, [(3700, 3800)])] == [20]
    assert find_peaks(None, volumes, [(1900, 2100)]) == []


def test_a_peak_hour_lasts_sixty_minutes_when_the_clocks_go_back():
    start = datetime(2024, 10, 27, tzinfo=ZoneInfo("Europe/London"))
    (peak,) = find_peaks(start, [1] * 6 + [9] * 4 + [1] * 6)
    assert (peak.hour.day, peak.volume, peak.factor) == (date(2024, 10, 27), 36, 1)


@given(st.lists(st.integers(1, 30), min_size=4, max_size=16))
def test_the_peak_is_the_earliest_of_the_busiest_hours(volumes):
    sums = [sum(volumes[index : index + 4]) for index in range(len(volumes) - 3)]
    (peak,) = find_peaks(None, volumes)
    assert (peak.volume, peak.hour.quarters[0].start) == (max(sums), 900 * sums.index(max(sums)))


@given(st.lists(st.floats(0, 300), min_size=2, max_size=40))
def test_speed_statistics_agree_with_the_standard_library(speeds):
    percentile_85 = statistics.quantiles(speeds, n=20, method="inclusive")[16]
    expected = len(speeds), statistics.mean(speeds), statistics.median(speeds), percentile_85
    assert summarize_speeds(speeds) == pytest.approx(expected)
    edges, counts = compute_speed_histogram(speeds)
    bins = pairwise(edges)
    assert counts == [sum(low <= speed < high for speed in speeds) for low, high in bins]
    assert sum(counts) == len(speeds)
