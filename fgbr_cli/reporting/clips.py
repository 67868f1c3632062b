"""Thumbnails and padded clips, cut from one camera's video files in few decoding passes.

Times are seconds on the camera's timeline unless they are called offsets, which count from the
first frame of one file.
"""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fgbr_cli.errors import FgbrError
from fgbr_cli.reporting.thumbnails import render_thumbnail
from fgbr_cli.settings.analysis import ClipSettings
from fgbr_cli.structures import Gap, Picture
from fgbr_cli.timestamps.clock import TIME_TOLERANCE
from fgbr_cli.video.images import JPEG_QUALITY_PREVIEW, save_image
from fgbr_cli.video.reader import VideoReader
from fgbr_cli.video.remux import RemuxSegment, remux_segments
from fgbr_cli.video.segments import TimeRange, decode_segments
from fgbr_cli.video.writer import VideoWriter

_MAX_THUMBNAIL_DELAY = 1.0  # seconds after the requested frame, if that frame is missing

# Replaces `decode_segments`. It takes the input's path, a reader of its video and sorted offset
# ranges, and yields the offset and redacted pixels of at least the frames in those ranges.
Redactor = Callable[[Path, VideoReader, Sequence[TimeRange]], Iterator[tuple[float, Picture]]]


@dataclass(frozen=True, eq=False)
class VideoSpan:
    """The analysed part of one video file."""

    input_path: Path  # the video, or the detections that were saved from it
    open_reader: Callable[[float], VideoReader]  # takes a start offset
    origin: float  # time of the file's first frame
    start: float
    last_frame_time: float
    gaps: Sequence[Gap]


SpanFinder = Callable[[float, float], Iterable[VideoSpan]]  # the spans between two times


class TimelineFrame(NamedTuple):
    time: float
    picture: Picture
    span: VideoSpan
    reader: VideoReader

    @property
    def duration(self) -> float:
        return 1 / (self.reader.source.fps or 1)

    def can_stand_for(self, time: float) -> bool:
        """Whether this is the frame at `time`, or follows it closely enough for a thumbnail."""
        return -TIME_TOLERANCE <= self.time - time <= _MAX_THUMBNAIL_DELAY + self.duration


@dataclass(frozen=True)
class ClipRequest:
    stem: Path  # the output path without ".mp4" or ".jpg"
    start: float  # before padding
    end: float
    thumbnail_time: float
    thumbnail_box: Sequence[float]  # x1, y1, x2, y2 in pixels


@dataclass
class EventMedia:
    """The names of an event's files; empty for a file that could not be written."""

    thumbnail: str = ""
    clip: str = ""
    is_shortened: bool = False  # the clip omits the middle of a long visit


def write_clips(
    requests: Sequence[ClipRequest],
    find_spans: SpanFinder,
    settings: ClipSettings,
    failures: list[str],
    advance: Callable[[], None],
    redactor: Redactor | None = None,
) -> list[EventMedia]:
    """Write a thumbnail and a clip for each request, and return their names in the same order.

    Args:
        failures: Receives a message for each video that cannot be read.
        advance: Called once for each finished request.
        redactor: If set, it supplies every frame: nothing is stream-copied and clips are silent.
    """
    jobs = [_ClipJob(request, settings, keep_audio=redactor is None) for request in requests]
    if redactor is None and not settings.reencode:
        _remux_clips(jobs, find_spans, settings)
    for pass_jobs in _schedule_passes(jobs, settings.max_encoders):
        time_ranges = sorted(time_range for job in pass_jobs for time_range in job.time_ranges)
        with closing(decode_timeline(find_spans, time_ranges, failures, redactor)) as frames:
            _run_pass(pass_jobs, frames, advance)
    return [job.media for job in jobs]


def decode_timeline(
    find_spans: SpanFinder,
    time_ranges: Sequence[TimeRange],
    failures: list[str],
    redactor: Redactor | None = None,
) -> Generator[TimelineFrame, None, None]:
    """Yield, in time order, the frames in the sorted `time_ranges` and some around them."""
    offset_ranges_by_span: dict[VideoSpan, list[TimeRange]] = defaultdict(list)
    for start, end in time_ranges:
        for span in find_spans(start, end):
            first, last = max(start, span.start - TIME_TOLERANCE), min(end, span.last_frame_time)
            offset_ranges_by_span[span].append((first - span.origin, last - span.origin))
    for span in sorted(offset_ranges_by_span, key=lambda span: span.start):
        offset_ranges = offset_ranges_by_span[span]
        first, last = span.start - TIME_TOLERANCE, span.last_frame_time + TIME_TOLERANCE
        try:
            with span.open_reader(max(offset_ranges[0][0], 0.0)) as reader:
                if redactor is None:
                    frames: Iterator[tuple[float, Picture]] = decode_segments(reader, offset_ranges)
                else:
                    frames = redactor(span.input_path, reader, offset_ranges)
                for offset, picture in frames:
                    if first <= span.origin + offset <= last:
                        yield TimelineFrame(span.origin + offset, picture, span, reader)
        except FgbrError as error:
            if str(error) not in failures:
                failures.append(str(error))


def decode_frames_at(
    find_spans: SpanFinder, times: Sequence[float], failures: list[str]
) -> Iterator[tuple[int, Picture]]:
    """Yield an index into `times` and the frame at that time, for each frame that is readable."""
    pending_indices = deque(sorted(range(len(times)), key=times.__getitem__))
    time_ranges = [(times[index] - TIME_TOLERANCE,) * 2 for index in pending_indices]
    with closing(decode_timeline(find_spans, time_ranges, failures)) as frames:
        for frame in frames:
            while pending_indices and times[pending_indices[0]] - TIME_TOLERANCE <= frame.time:
                index = pending_indices.popleft()
                if frame.can_stand_for(times[index]):
                    yield index, frame.picture


class _ClipJob:
    """One request in progress. `start` and `end` bound the frames that it still needs."""

    def __init__(self, request: ClipRequest, settings: ClipSettings, *, keep_audio: bool) -> None:
        self.media = EventMedia()
        self.clip_path = Path(f"{request.stem}.mp4")
        self.start = request.start - settings.pad - TIME_TOLERANCE
        self.end = request.end + settings.pad + TIME_TOLERANCE
        self.needs_clip = True
        self._request, self._settings, self._keep_audio = request, settings, keep_audio
        self._thumbnail_time = request.thumbnail_time - TIME_TOLERANCE
        self._omitted_range = math.inf, math.inf
        self._writer: VideoWriter | None = None
        self._resources = ExitStack()
        if not settings.max_length:
            self.skip_clip()
        elif self.end - self.start > settings.max_length + 2 * TIME_TOLERANCE:
            half_length = settings.max_length / 2
            self._omitted_range = self.start + half_length, self.end - half_length
            self.media.is_shortened = True

    @property
    def time_ranges(self) -> list[TimeRange]:
        if not self.media.is_shortened:
            return [(self.start, self.end)]
        omitted_start, omitted_end = self._omitted_range
        thumbnail_range = self._thumbnail_time, self._thumbnail_time
        return [(self.start, omitted_start), thumbnail_range, (omitted_end, self.end)]

    def skip_clip(self) -> None:
        """Decode only the thumbnail's frame."""
        self.needs_clip = False
        self.start = self.end = self._thumbnail_time

    def add_frame(self, frame: TimelineFrame) -> None:
        if not self.media.thumbnail and frame.can_stand_for(self._request.thumbnail_time):
            self._save_thumbnail(frame.picture)
        omitted_start, omitted_end = self._omitted_range
        # A clip that is shorter than one frame takes the next frame.
        is_past_end = frame.time > self.end + (0 if self._writer else frame.duration)
        if is_past_end or omitted_start <= frame.time < omitted_end or not self.needs_clip:
            return
        if self._writer is None:
            self.media.clip, self._origin = self.clip_path.name, frame.span.origin
            # Audio would continue through the omitted range.
            has_audio = self._keep_audio and not self.media.is_shortened
            reader = frame.reader
            writer = VideoWriter(self.clip_path, reader.source.size, reader, audio=has_audio)
            self._writer = self._resources.enter_context(writer)
        omitted_seconds = omitted_end - omitted_start if frame.time >= omitted_end else 0
        self._writer.write(frame.picture, frame.time - self._origin - omitted_seconds)

    def close(self) -> None:
        self._writer = None
        self._resources.close()

    def _save_thumbnail(self, picture: Picture) -> None:
        path = Path(f"{self._request.stem}.jpg")
        thumbnail = render_thumbnail(
            picture.rgb(),
            self._request.thumbnail_box,
            self._settings.thumbnail_size,
            self._settings.context_scale,
            self._settings.max_zoom,
        )
        save_image(path, thumbnail, JPEG_QUALITY_PREVIEW)
        self.media.thumbnail = path.name


def _schedule_passes(jobs: list[_ClipJob], max_concurrent: int) -> list[list[_ClipJob]]:
    """Partition `jobs` so that at most `max_concurrent` jobs of a pass overlap in time."""
    passes: list[tuple[list[_ClipJob], list[float]]] = []  # with a heap of its slots' end times
    for job in sorted(jobs, key=lambda job: job.start):
        selected = next((entry for entry in passes if entry[1][0] <= job.start), None)
        if selected is None:
            passes.append(selected := ([], [-math.inf] * max_concurrent))
        selected[0].append(job)
        heapq.heapreplace(selected[1], job.end)
    return [pass_jobs for pass_jobs, _ in passes]


def _run_pass(
    jobs: list[_ClipJob], frames: Iterator[TimelineFrame], advance: Callable[[], None]
) -> None:
    pending_jobs, active_jobs = deque(jobs), list[_ClipJob]()
    try:
        for frame in frames:
            while pending_jobs and pending_jobs[0].start <= frame.time:
                active_jobs.append(pending_jobs.popleft())
            for job in list(active_jobs):
                job.add_frame(frame)
                if frame.time > job.end:
                    active_jobs.remove(job)
                    job.close()
                    advance()
    finally:
        with ExitStack() as stack:
            for job in active_jobs:
                stack.callback(job.close)
    for _ in range(len(active_jobs) + len(pending_jobs)):
        advance()


def _remux_clips(jobs: list[_ClipJob], find_spans: SpanFinder, settings: ClipSettings) -> None:
    """Stream-copy the clips that lie in an undamaged segment of a single file."""
    jobs_by_span: dict[VideoSpan, list[_ClipJob]] = defaultdict(list)
    for job in jobs:
        spans = list(find_spans(job.start, job.end))
        if job.needs_clip and not job.media.is_shortened and len(spans) == 1:
            start, end = job.start - spans[0].origin, job.end - spans[0].origin
            if not any(gap.start < end and gap.end > start for gap in spans[0].gaps):
                jobs_by_span[spans[0]].append(job)
    for span, span_jobs in jobs_by_span.items():
        for pass_jobs in _schedule_passes(span_jobs, settings.max_concurrent_copies):
            segments = [
                RemuxSegment(
                    max(job.start + TIME_TOLERANCE, span.start) - span.origin,
                    min(job.end, span.last_frame_time + TIME_TOLERANCE) - span.origin,
                    job.clip_path,
                )
                for job in pass_jobs
            ]
            # The decoding pass for thumbnails meets the same error and reports it.
            with suppress(FgbrError), span.open_reader(0.0) as reader:
                written_paths = remux_segments(reader, segments)
                for job in pass_jobs:
                    if job.clip_path in written_paths:
                        job.media.clip = job.clip_path.name
                        job.skip_clip()
