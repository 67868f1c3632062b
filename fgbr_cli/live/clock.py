"""Mapping a camera's timestamps to the wall clock."""

import math
from collections import deque

from fgbr_cli.settings.live import CaptureSettings

_MIN_STEP_SECONDS = 0.02  # or half of the camera's own step, while its clock is ahead
_SLEW_SECONDS = 1.0  # the time constant of corrections


class WallClock:
    """Keeps the camera's spacing of frames, without network jitter, and follows its clock's drift.

    The offset between the two clocks is the least delay, from timestamp to arrival, in a sliding
    window. All times are in seconds. Results increase, and are later than `min_time`.
    """

    def __init__(self, settings: CaptureSettings, min_time: float = -math.inf) -> None:
        self._settings = settings
        self._delays: deque[tuple[float, float]] = deque()  # (arrival, delay), both increasing
        self._offset: float | None = None
        self._timestamp, self._time = -math.inf, min_time

    def add_arrival(self, timestamp: float, arrival_time: float) -> None:
        delay, delays = arrival_time - timestamp, self._delays
        while delays and delays[-1][1] >= delay:
            delays.pop()
        delays.append((arrival_time, delay))
        while abs(arrival_time - delays[0][0]) > self._settings.clock_window_seconds:
            delays.popleft()

    def convert(self, timestamp: float) -> float:
        """Return the wall-clock time of the next packet. Call `add_arrival` for it first."""
        target_offset, step = self._delays[0][1], max(timestamp - self._timestamp, 0.0)
        max_error = self._settings.max_clock_error_seconds
        if self._offset is None or abs(target_offset - self._offset) > max_error:
            self._offset = target_offset
        self._offset += (target_offset - self._offset) * min(step / _SLEW_SECONDS, 1.0)
        self._timestamp = timestamp
        self._time = max(timestamp + self._offset, self._time + min(step / 2, _MIN_STEP_SECONDS))
        return self._time
