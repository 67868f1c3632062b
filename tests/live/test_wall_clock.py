import numpy as np
import pytest

from fgbr_cli.live.clock import WallClock
from fgbr_cli.settings.live import CaptureSettings

TRUE_TIMES = 1000 + np.arange(3000) / 10


def convert_timestamps(timestamps, arrival_times):
    clock, times = WallClock(CaptureSettings()), []
    for timestamp, arrival_time in zip(timestamps, arrival_times, strict=True):
        clock.add_arrival(timestamp, arrival_time)
        times.append(clock.convert(timestamp))
    return np.array(times)


@pytest.mark.parametrize("rate", [0.999, 1.0, 1.001])
def test_times_follow_the_wall_clock_without_network_jitter(rate):
    delays = np.random.default_rng(0).exponential(0.05, len(TRUE_TIMES))
    times = convert_timestamps(TRUE_TIMES * rate, np.maximum.accumulate(TRUE_TIMES + delays))
    assert np.abs(times - TRUE_TIMES)[50:].max() < 0.03
    assert np.abs(np.diff(times)[50:] - 0.1).max() < 0.002


def test_frames_that_a_stall_delays_keep_their_times():
    arrival_times = TRUE_TIMES.copy()
    arrival_times[100:140] = TRUE_TIMES[140]
    assert convert_timestamps(TRUE_TIMES, arrival_times) == pytest.approx(TRUE_TIMES)


def test_a_jump_of_the_cameras_clock_is_not_a_gap():
    timestamps = TRUE_TIMES + 3600 * (np.arange(len(TRUE_TIMES)) >= 100)
    assert convert_timestamps(timestamps, TRUE_TIMES) == pytest.approx(TRUE_TIMES)


def test_times_increase_when_the_wall_clock_is_set_back():
    arrival_times = TRUE_TIMES - 30 * (np.arange(len(TRUE_TIMES)) >= 100)
    times = convert_timestamps(TRUE_TIMES, arrival_times)
    assert (np.diff(times) > 0).all() and times[-1] == pytest.approx(arrival_times[-1])
