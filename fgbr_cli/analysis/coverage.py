"""The intervals of a recording that had readable frames."""

import math
from collections.abc import Iterator

from fgbr_cli.analysis.recordings import Recording
from fgbr_cli.errors import FgbrError

_MAX_DURATION_DAYS = 400
_MAX_DURATION = _MAX_DURATION_DAYS * 86_400  # seconds


class Coverage:
    """Times are seconds from the recording's first frame; reading begins at `start`."""

    def __init__(self, recording: Recording, max_frame_interval: float, start: float) -> None:
        self.segments: list[list[float]] = []  # the times of each one's first and last frames
        self._recording, self._max_frame_interval = recording, max_frame_interval
        fps = recording.source.fps or 0.0
        self._frame_interval = min(1 / fps, _MAX_DURATION) if fps > 0 else 0.0
        self._has_fixed_interval = recording.is_sparse and fps > 0
        if recording.is_sparse:
            duration = min(recording.video_duration, recording.settings.end or math.inf)
            self.segments.append([start, max(start, duration - self._frame_interval)])
            self._max_frame_interval = math.inf

    def add_frame(self, time: float) -> None:
        if time > _MAX_DURATION:
            raise FgbrError(
                f"a frame is {time:g} s after the first; the limit is {_MAX_DURATION_DAYS} days",
                path=self._recording.path,
            )
        interval = time - self.segments[-1][1] if self.segments else math.inf
        # A recorder that pauses while nothing moves leaves gaps that no decoder reports.
        if interval > self._max_frame_interval and interval > 2 * self._frame_interval:
            self.segments.append([time, time])
        elif interval > 0:
            self.segments[-1][1] = time
            if not self._has_fixed_interval:
                self._frame_interval = interval

    @property
    def bounds(self) -> tuple[float, float, float]:
        """The times of the first frame and of the last, and when the last one ends."""
        last_time = self.segments[-1][1]
        return self.segments[0][0], last_time, last_time + self._frame_interval

    def iterate_readable_intervals(self) -> Iterator[tuple[float, float]]:
        """Yield the segments in order, without the recording's gaps."""
        gaps = sorted(self._recording.gaps, key=lambda gap: gap.start, reverse=True)
        for start, last_time in self.segments:
            end = last_time + self._frame_interval
            while gaps and gaps[-1].start < end:
                if gaps[-1].start > start:
                    yield start, gaps[-1].start
                start = max(start, gaps[-1].end)
                if start > end:
                    break
                gaps.pop()
            if start < end:
                yield start, end


def get_assumed_fps(recording: Recording) -> float | None:
    """Return the default frame rate that the recording's times rest on, if it has no real one."""
    is_assumed = recording.source.fps_assumed and not recording.settings.fps
    return recording.source.fps if is_assumed else None
