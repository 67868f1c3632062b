"""One camera's recordings, in time order and split into short segments."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import numpy as np

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.adapt import SurveySettings
from fgbr_cli.structures import Size
from fgbr_cli.timestamps.filenames import parse_path_time
from fgbr_cli.video.reader import VideoReader

Item = TypeVar("Item")

_ASPECT_TOLERANCE = 0.02  # between a camera's main stream and its substream
_FALLBACK_FPS = 25


@dataclass(frozen=True)
class Segment:
    path: Path
    start: float  # seconds into the recording
    end: float
    fps: float | None  # replaces the recording's own timing
    size: Size
    offset: float  # from the recording's time to seconds into all recordings
    rotate: int = 0  # degrees clockwise

    def open_video(self) -> VideoReader:
        return VideoReader(
            self.path, start=self.start, end=self.end, fps=self.fps, rotate=self.rotate
        )


class CameraRecordings:
    """The segments of the recordings at `paths`. The keywords are those of `VideoReader`.

    Attributes:
        seconds: the total duration.
        read_errors: a message for each recording or segment that could not be read.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        settings: SurveySettings,
        *,
        start: float | None = None,
        end: float | None = None,
        fps: float | None = None,
        rotate: int = 0,
    ) -> None:
        self.name = f"{paths[0]}{f' and {len(paths) - 1:,} more' * (len(paths) > 1)}"
        self.segments: list[Segment] = []
        self.seconds = 0.0
        self.read_errors: list[str] = []
        self._settings = settings
        for path in sample_evenly(_sort_by_time(paths), settings.max_recordings):
            try:
                with VideoReader(path, start=start, end=end, fps=fps, rotate=rotate) as video:
                    self._add_segments(video)
            except FgbrError as error:
                self.read_errors.append(str(error))
        if not self.segments:
            raise FgbrError(self.read_errors[0])
        first = self.segments[0]
        for other in self.segments:
            products = first.size[0] * other.size[1], first.size[1] * other.size[0]
            if not math.isclose(*products, rel_tol=_ASPECT_TOLERANCE):
                raise FgbrError(
                    f"has another aspect ratio than {first.path}; adapt to one camera at a time",
                    path=other.path,
                )

    def interleave_segments(self) -> list[Segment]:
        """Return every segment, in an order of which any prefix covers all days and hours.

        Golden-ratio steps do not alias with the period of a day, as halving would.
        """
        last, inner = len(self.segments) - 1, np.arange(1, len(self.segments) - 1)
        order = np.argsort(np.argsort((inner * (5**0.5 - 1) / 2) % 1)) + 1
        return [self.segments[index] for index in dict.fromkeys([0, last, *order.tolist()])]

    def _add_segments(self, video: VideoReader) -> None:
        settings, rate = self._settings, video.source.fps or _FALLBACK_FPS
        seconds = video.duration if video.source.frames else None
        if seconds is None:
            for frame in video:
                if (seconds := frame.time - video.start + 1 / rate) >= settings.max_unknown_seconds:
                    break
        assert seconds is not None
        length = max(settings.segment_seconds, settings.min_segment_frames / rate)
        edges = video.start + np.linspace(0, seconds, max(1, round(seconds / length)) + 1)
        offset = self.seconds - video.start
        self.segments += [
            Segment(video.path, start, end, video.fps, video.source.size, offset, video.rotate)
            for start, end in pairwise(edges.tolist())
        ]
        self.seconds += seconds


def sample_evenly(items: Sequence[Item], max_count: int) -> list[Item]:
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items))).round().astype(int)
    return [items[index] for index in indices]


def _sort_by_time(paths: Sequence[Path]) -> list[Path]:
    """Sort by the times in the names if all have one, and otherwise keep the order."""
    distinct = list({path.resolve(): path for path in paths}.values())
    times = {
        path: time.replace(tzinfo=None)
        for path in distinct
        if (time := parse_path_time(path, None))
    }
    return sorted(distinct, key=times.__getitem__) if len(times) == len(distinct) else distinct
