from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fgbr_cli.timestamps.bins import get_bin_edges

OFFSET_CHANGES = [
    ("Europe/London", "2024-03-31T01:00Z"),
    ("Europe/London", "2024-10-27T01:00Z"),
    ("America/Santiago", "2024-09-08T04:00Z"),  # midnight is skipped
    ("America/Havana", "2024-11-03T05:00Z"),  # and here repeated
    ("Australia/Lord_Howe", "2024-04-06T15:00Z"),  # by half an hour
    ("Asia/Kathmandu", "2024-01-01T00:00Z"),
]


@given(
    st.sampled_from(OFFSET_CHANGES),
    st.sampled_from([1, 420, 900, 3600, 7200, 21600, 86400]),
    st.floats(-3, 3),
)
def test_bins_contain_their_time_and_are_contiguous(change, length, bin_offset):
    zone, time = (
        ZoneInfo(change[0]),
        datetime.fromisoformat(change[1]).timestamp() + bin_offset * length,
    )
    start, end = get_bin_edges(time, length, zone)
    assert start <= time < end
    assert (
        get_bin_edges(start, length, zone) == get_bin_edges(end - 0.5, length, zone) == (start, end)
    )
    assert get_bin_edges(end, length, zone)[0] == end


@pytest.mark.parametrize(("day", "hours"), [("03-30", 24), ("03-31", 23), ("10-27", 25)])
def test_a_day_runs_from_midnight_to_midnight(day, hours):
    zone = ZoneInfo("Europe/London")
    midnight = datetime.fromisoformat(f"2024-{day}").replace(tzinfo=zone).timestamp()
    assert get_bin_edges(midnight + 40_000, 86_400, zone) == (midnight, midnight + hours * 3600)


def test_hours_are_local_where_the_offset_is_not_whole():
    zone = ZoneInfo("Asia/Kathmandu")
    start, _ = get_bin_edges(1.7e9, 3600, zone)
    assert datetime.fromtimestamp(start, zone).minute == 0
