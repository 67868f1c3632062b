"""Grouping recordings by camera, and ordering each camera's recordings on one timeline."""

import heapq
import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, tzinfo
from itertools import chain

from fgbr_cli.analysis.coverage import get_assumed_fps
from fgbr_cli.analysis.duplicates import remove_duplicates
from fgbr_cli.analysis.recordings import Recording
from fgbr_cli.scene.layout import SceneLayout
from fgbr_cli.settings.clock import ClockSettings
from fgbr_cli.timestamps.clock import (
    TIME_TOLERANCE,
    Clock,
    format_offset,
    format_time,
    from_seconds,
    get_file_key,
    to_seconds,
)

_TIME_SOURCE_DESCRIPTIONS = {
    "option": "the given start time",
    "pattern": "the time pattern",
    "name": "the file name",
    "tags": "the file's tags",
    "saved": "the saved detections",
}


@dataclass(frozen=True, eq=False)
class RecordingSpan:
    """The part of a recording that was read. Times are seconds on its camera's timeline."""

    recording: Recording
    origin: float  # of the recording's first frame, whether or not that was read
    start: float
    last_frame_time: float
    end: float
    time_source: str  # as `StartTime.source`, or "offset"


@dataclass(eq=False)
class CameraTimeline:
    """Times are as `to_seconds` returns them if `has_clock_time`, or else from the first frame."""

    name: str
    layout: SceneLayout
    has_clock_time: bool
    timezone: tzinfo | None
    spans: list[RecordingSpan] = field(default_factory=list)  # sorted and disjoint
    readable_intervals: list[tuple[float, float]] = field(default_factory=list)  # likewise

    @property
    def time_source(self) -> str:
        return "+".join(dict.fromkeys(span.time_source for span in self.spans))

    @property
    def summary(self) -> str:
        """A sentence that says how much video there was, and where its times come from."""
        start, end = self.spans[0].start, self.spans[-1].end
        sources = dict.fromkeys(_TIME_SOURCE_DESCRIPTIONS.get(s.time_source) for s in self.spans)
        times = "offsets, as no clock time is known"
        if self.has_clock_time:
            times = "from " + " and ".join(filter(None, sources))
        if any(get_assumed_fps(span.recording) for span in self.spans):
            times += ", at an assumed frame rate"
        files = f" in {len(self.spans):,} files" if len(self.spans) > 1 else ""
        return (
            f"{self.format_time(start, 0)} to {self.format_time(end, 0)}, with "
            f"{format_offset(self.readable_seconds, 0)} of video{files}. Times are {times}."
        )

    @property
    def readable_seconds(self) -> float:
        return sum(end - start for start, end in self.readable_intervals)

    def find_gaps(self) -> list[tuple[float, float]]:
        """Return the intervals between the first and the last frame that have no readable video."""
        edges = [self.spans[0].start, *chain(*self.readable_intervals), self.spans[-1].end]
        intervals = zip(edges[::2], edges[1::2], strict=True)
        return [(start, end) for start, end in intervals if end - start > 2 * TIME_TOLERANCE]

    def find_missing_intervals(self) -> list[tuple[float, float]]:
        """Return the gaps, and the lost end of the last recording if that is truncated."""
        span = self.spans[-1]
        expected_end = span.origin + max((gap.end for gap in span.recording.gaps), default=0)
        is_truncated = expected_end > span.end + 2 * TIME_TOLERANCE
        return self.find_gaps() + [(span.end, expected_end)] * is_truncated

    def find_camera_motion(self) -> float | None:
        """Return the time of the first pan or zoom, if there was one."""
        for span in self.spans:
            if span.recording.camera_motion_time is not None:
                return span.origin + span.recording.camera_motion_time
        return None

    def to_datetime(self, time: float) -> datetime | None:
        return from_seconds(time, self.timezone) if self.has_clock_time else None

    def format_time(self, time: float, digits: int = 3) -> str:
        clock_time = self.to_datetime(time)
        return format_time(clock_time, digits) if clock_time else format_offset(time, digits)

    def get_span_at(self, time: float) -> RecordingSpan:
        return self.spans[self._find_span_index(time)]

    def get_spans_between(self, start: float, end: float) -> Iterator[RecordingSpan]:
        for span in self.spans[self._find_span_index(start) : self._find_span_index(end) + 1]:
            if (
                span.start - TIME_TOLERANCE <= end
                and span.last_frame_time + TIME_TOLERANCE >= start
            ):
                yield span

    def _find_span_index(self, time: float) -> int:
        return max(bisect_right(self.spans, time + 1e-4, key=lambda span: span.start) - 1, 0)


def reconcile_recordings(
    recordings: Sequence[Recording], clock: Clock, notes: list[str]
) -> list[Recording]:
    """Remove duplicated content, with a line in `notes`, and assign each `segment.camera`."""
    recordings = remove_duplicates(recordings, notes)
    camera_keys = clock.assign_camera_keys(
        [
            (r.naming_path, r.segment.start, (r.source.frames or 0) / (r.source.fps or math.inf))
            for r in recordings
        ]
    )
    for recording, camera_key in zip(recordings, camera_keys, strict=True):
        recording.segment = replace(recording.segment, camera=camera_key)
    return recordings


def get_camera_key(recording: Recording) -> str:
    """Return the path that `[cameras.NAME]` tables are matched against."""
    if recording.start:
        return recording.segment.camera
    return get_file_key(recording.naming_path)


def group_by_camera(recordings: Sequence[Recording]) -> list[tuple[str, list[Recording]]]:
    """Return each camera's name and recordings. A recording with no clock time stands alone."""
    groups = defaultdict(list)
    for index, recording in enumerate(recordings):
        start = recording.segment.start
        timeline = ("naive" if start.tzinfo is None else "aware") if start else index
        groups[get_camera_key(recording), recording.size, timeline].append(recording)
    return list(zip(shorten_camera_keys([key[0] for key in groups]), groups.values(), strict=True))


def shorten_camera_keys(camera_keys: list[str]) -> list[str]:
    """Return the fewest trailing path components that tell the keys apart. Repeats are numbered."""
    components = [key.split("/") for key in camera_keys]
    names: list[str] = []
    for depth in range(1, max(map(len, components), default=0) + 1):
        names = ["/".join(parts[-depth:]) or "/" for parts in components]
        if len(set(names)) == len(set(camera_keys)):
            break
    use_counts: Counter[str] = Counter()
    for index, name in enumerate(names):
        use_counts[name] += 1
        names[index] = name if use_counts[name] == 1 else f"{name} ({use_counts[name]})"
    return names


def order_recordings(
    camera: CameraTimeline,
    recordings: list[Recording],
    clock: ClockSettings,
    overlapping: list[Recording],
    warnings: list[str],
) -> Iterator[tuple[Recording, float, str]]:
    """Yield each recording with the time of its first frame and the source of that time.

    A recording's length is known only once it has been read, so the caller adds its span to
    `camera` before asking for the next. Recordings that cover the same time as an earlier one
    cannot be of this camera, and are appended to `overlapping`.
    """
    if clock.consecutive or not camera.has_clock_time:
        start = recordings[0].start
        for recording in recordings:
            first_origin = to_seconds(start.time) if start else 0.0
            origin = camera.spans[-1].end if camera.spans else first_origin
            yield recording, origin, start.source if start else "offset"
        return
    queue = [
        (to_seconds(r.start.time) + r.first_time, index, to_seconds(r.start.time), r.start)
        for index, r in enumerate(recordings)
        if r.start
    ]
    heapq.heapify(queue)
    while queue:
        first_time, index, origin, start = heapq.heappop(queue)
        recording = recordings[index]
        previous = camera.spans[-1] if camera.spans else None
        overlap = previous.end - first_time if previous else -math.inf
        later_origin = to_seconds(start.alternative) if start.alternative else origin
        if previous and overlap > min(
            clock.max_overlap_seconds, (previous.end - previous.origin) / 2
        ):
            if origin < later_origin:
                entry = later_origin + recording.first_time, index, later_origin, start
                heapq.heappush(queue, entry)
            else:
                overlapping.append(recording)
                warnings.append(
                    f"{recording.path}: covers the same time as {previous.recording.path}, "
                    "so it is reported as another camera"
                )
            continue
        if origin < later_origin and overlap < -clock.join_tolerance_seconds:
            warnings.append(
                f"{recording.path}: the clocks showed its start time twice; "
                f"it is taken to be {start.time.isoformat(' ')}"
            )
        is_rounded = not start.time.microsecond and not recording.first_time
        if previous and is_rounded and abs(overlap) < clock.name_precision_seconds:
            origin = previous.end
        elif previous and overlap > clock.join_tolerance_seconds:
            warnings.append(
                f"{recording.path}: its first {overlap:.0f} s are skipped, "
                f"as {previous.recording.path} covers them"
            )
        yield recording, origin, start.source
