"""A range of clock time that selects crossings, movements and visits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, time, timedelta

from fgbr_cli.analysis.cameras import CameraTimeline
from fgbr_cli.errors import FgbrError
from fgbr_cli.timestamps.clock import from_seconds, to_seconds

TimeBound = datetime | time | None

_DAY = timedelta(days=1)


@dataclass(frozen=True)
class TimeRange:
    """From `after`, inclusive, to `before`, exclusive. The default range holds every time.

    A bound without a UTC offset is on the camera's clock. A time of day applies to every day, and
    an `after` that is later in the day than `before` spans midnight.
    """

    after: TimeBound = None
    before: TimeBound = None

    @property
    def is_bounded(self) -> bool:
        return self.after is not None or self.before is not None

    def contains(self, camera: CameraTimeline, seconds: float) -> bool:
        return self.overlaps(camera, seconds, seconds)

    def overlaps(self, camera: CameraTimeline, start: float, end: float) -> bool:
        """Return whether any time from `start` to `end`, inclusive, is in the range."""
        return not self.is_bounded or any(self.clip(camera, start, end))

    def clip(
        self, camera: CameraTimeline, start: float, end: float
    ) -> Iterator[tuple[float, float]]:
        """Yield the parts of an interval of the camera's timeline that are in the range."""
        earliest = _to_camera_seconds(camera, self.after, "after", -math.inf)
        latest = _to_camera_seconds(camera, self.before, "before", math.inf)
        if latest <= earliest:
            raise FgbrError("the time range ends before it starts", parameter="before")
        for window_start, window_end in self._iterate_daily_windows(camera, start, end):
            low, high = max(window_start, earliest), min(window_end, latest)
            if low < high and start < high and end >= low:
                yield max(start, low), min(end, high)

    def _iterate_daily_windows(
        self, camera: CameraTimeline, start: float, end: float
    ) -> Iterator[tuple[float, float]]:
        if not isinstance(self.after, time) and not isinstance(self.before, time):
            yield -math.inf, math.inf
            return
        after, before = (
            bound if isinstance(bound, time) else time() for bound in (self.after, self.before)
        )
        day, last_day = (from_seconds(each, camera.timezone).date() for each in (start, end))
        day -= _DAY
        while day <= last_day:
            end_day = day + _DAY if before <= after else day
            yield (
                to_seconds(datetime.combine(day, after, camera.timezone)),
                to_seconds(datetime.combine(end_day, before, camera.timezone)),
            )
            day += _DAY


def _to_camera_seconds(
    camera: CameraTimeline, bound: TimeBound, parameter: str, default: float
) -> float:
    if not isinstance(bound, datetime):
        return default
    if bound.tzinfo and not camera.timezone:
        raise FgbrError(
            f"{parameter} has a UTC offset, but the time zone of {camera.name} is unknown",
            parameter="timezone",
        )
    return to_seconds(bound if bound.tzinfo else bound.replace(tzinfo=camera.timezone))
