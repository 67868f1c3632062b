"""Everything that is derived from one live camera's detections, between two commits."""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path

from fgbr_cli.analysis.cameras import CameraTimeline, RecordingSpan
from fgbr_cli.analysis.events import Event
from fgbr_cli.analysis.incremental import AnalysisUpdate, IncrementalAnalyzer
from fgbr_cli.analysis.presentation import build_file_stem
from fgbr_cli.analysis.recordings import Recording
from fgbr_cli.analysis.tracked_object import Trajectory
from fgbr_cli.live.clips import ClipRecorder, OpenClip
from fgbr_cli.live.counts import CROSSING, MOVEMENT, LiveCounter
from fgbr_cli.live.detection_log import TIME_SOURCE, DetectionChunk, DetectionSegment
from fgbr_cli.live.events import EventTracker, Record, build_gap_record
from fgbr_cli.live.redaction import RedactionQueue
from fgbr_cli.live.store import CameraChanges, CameraState, encode_rows
from fgbr_cli.reporting.clips import EventMedia
from fgbr_cli.reporting.thumbnails import render_thumbnail
from fgbr_cli.scene.layout import SceneLayout
from fgbr_cli.settings.analysis import InputSettings
from fgbr_cli.settings.batch import (
    CLIPS_DIRECTORY_NAME,
    COUNTS_NAME,
    DETECTIONS_SUFFIX,
    EVENTS_NAME,
    MANIFEST_NAME,
    MOVEMENTS_NAME,
)
from fgbr_cli.settings.live import WatchSettings
from fgbr_cli.structures import FrameResult, Gap, Picture, Source
from fgbr_cli.timestamps.bins import get_bin_edges
from fgbr_cli.timestamps.clock import SegmentInfo, from_seconds
from fgbr_cli.video.gaps import add_gap
from fgbr_cli.video.images import JPEG_QUALITY_PREVIEW, save_image

_REFRESH_SECONDS = 0.2  # of video between updates of the open events
_MAX_SPAN_COUNT = 200  # files that an open event may have begun in
_EVENT_DIGIT_COUNT = 6
_TABLE_NAMES = {CROSSING: COUNTS_NAME, MOVEMENT: MOVEMENTS_NAME}


class SharedCounter:
    """A thread-safe `itertools.count` whose next `value` can be saved."""

    def __init__(self, value: int) -> None:
        self.value = value
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[int]:
        return self

    def __next__(self) -> int:
        with self._lock:
            self.value += 1
            return self.value - 1


@dataclass(frozen=True)
class WatchContext:
    """What all cameras of one run share."""

    settings: WatchSettings
    directory: Path | None  # None saves nothing
    timezone: tzinfo
    event_numbers: SharedCounter
    object_numbers: SharedCounter
    report_status: Callable[[str], None]
    redaction_queue: RedactionQueue | None  # if set, every clip and thumbnail comes through it


class CameraResults:
    """Turns frame results into detection files, counts and events. It is not thread-safe.

    All times are seconds since 1970.

    Attributes:
        clip_recorder: Set by the caller for each connection, if clips are saved.
        end_time: Set by the caller to the end of the latest frame that it has submitted.
        outage_reason: Set by the caller when video is missing. The next frame ends the gap.
    """

    def __init__(
        self,
        name: str,
        source: Source,
        layout: SceneLayout,
        context: WatchContext,
        state: CameraState,
        start: float,
    ) -> None:
        self.clip_recorder: ClipRecorder | None = None
        self.outage_reason: str | None = None
        self.has_gaps = False
        self._context, settings = context, context.settings
        self._camera = CameraTimeline(name, layout, True, context.timezone)
        record_media = self._record_media if settings.clips else None
        self._events = EventTracker(
            self._camera, settings.events, context.event_numbers, record_media
        )
        classes = source.provenance.classes if source.provenance else ()
        self._counter = LiveCounter(
            state.bins, settings.bin, classes, settings.max_provisional_seconds
        )
        self.end_time = start
        self._time = self._refresh_time = start  # of the latest result
        self._picture: Picture | None = None
        self._segment: DetectionSegment | None = None
        self._closed_chunks: list[DetectionChunk] = []
        self._gaps: list[Gap] = []  # since the start of the current file
        self._analyzer: IncrementalAnalyzer | None = None
        self.set_view(source, layout)

    @property
    def has_records(self) -> bool:
        return bool(self._events.records)

    def set_view(self, source: Source, layout: SceneLayout) -> None:
        """Begin a new file with the next result, for a stream whose tracks are new."""
        self.finish_objects()
        self.source = source
        self.layout = self._camera.layout = layout
        self._segment_end, self._continues_segment = -math.inf, False
        context = self._context
        self._analyzer = IncrementalAnalyzer(
            layout, context.settings.trajectories, context.object_numbers
        )
        self._counter.set_camera(self._camera, self._time)

    def add_gap(self, start: float, end: float, reason: str) -> None:
        """Record missing or damaged video, before any result that follows it is added."""
        add_gap(self._gaps, start, end, reason)
        self.has_gaps = True

    def end_outage(self, time: float) -> Record | None:
        """Record the gap from the last frame up to `time`, if there is an outage."""
        reason, self.outage_reason = self.outage_reason, None
        if reason is None or time <= self.end_time:
            return None
        self.add_gap(self.end_time, time, reason)
        gap = Gap(self.end_time, time, reason)
        record = build_gap_record(self._camera.name, gap, self._context.timezone)
        self._events.records.append(record)
        return record

    def add_result(self, result: FrameResult) -> None:
        assert self._analyzer is not None
        time = result.time
        if self._segment is not None and time < self._segment_end:
            self._segment.add_result(result)
        else:
            self._begin_segment(result)
        self._add_coverage(self._time, time)
        self._time, self._picture = time, result.frame.picture if result.frame else None
        self._add_update(self._analyzer.update(result.detections, time))
        if self._events.has_open_events and time - self._refresh_time >= _REFRESH_SECONDS:
            self._refresh_time = time
            self._events.refresh(self._analyzer.builder.get_active_trajectories())

    def finish_objects(self) -> None:
        if self._analyzer is not None:
            self._add_update(self._analyzer.finish())

    def take_records(self) -> list[Record]:
        records, self._events.records = self._events.records, []
        return records

    def take_changes(self, now: float) -> CameraChanges | None:
        """Return what is new since the last call, or None before the first result."""
        if self._segment is None or self._analyzer is None:
            return None
        gaps, time = self._gaps, self._time
        if self.outage_reason is not None and now > self.end_time:
            gaps = [*gaps, Gap(self.end_time, now, self.outage_reason)]
            # A reconnection's first frames are somewhat older than the connection.
            time = max(time, now - self._context.settings.trajectories.max_age_seconds)
            if time > self._time:
                self.finish_objects()
        active = self._analyzer.builder.get_active_trajectories()
        self._events.refresh(active)
        closed_bins, open_bins = self._counter.collect(active, time)
        closed_chunks, self._closed_chunks = self._closed_chunks, []
        chunk = self._segment.take_chunk(gaps)
        event_rows, self._events.rows = self._events.rows, []
        final_rows = {
            EVENTS_NAME: encode_rows(event_rows),
            MANIFEST_NAME: b"".join(each.manifest_line for each in closed_chunks),
        }
        open_rows = {
            EVENTS_NAME: encode_rows(self._events.build_open_rows()),
            MANIFEST_NAME: chunk.manifest_line,
        }
        for kind, table_name in _TABLE_NAMES.items():
            final_rows[table_name] = encode_rows(self._counter.build_rows(closed_bins, kind))
            open_rows[table_name] = encode_rows(self._counter.build_rows(open_bins, kind))
        state = CameraState(self.end_time, open_bins, open_rows)
        return CameraChanges(state, final_rows, [*closed_chunks, chunk])

    def _add_update(self, update: AnalysisUpdate) -> None:
        self._events.add_update(update)
        for trajectory in update.finished:
            self._counter.add_finished(trajectory)
        for trajectory, crossing in update.crossings:
            self._events.records.append(
                {
                    "type": CROSSING,
                    "camera": self._camera.name,
                    "line": crossing.line,
                    "direction": crossing.direction,
                    "class": trajectory.label,
                    "object": trajectory.object_number,
                    "time": self._camera.format_time(crossing.time),
                }
            )

    def _add_coverage(self, start: float, end: float) -> None:
        for gap in reversed(self._gaps):
            if gap.end <= start:
                break
            if gap.start < end:
                self._counter.add_coverage(gap.end, end)
                end = gap.start
        self._counter.add_coverage(start, end)

    def _begin_segment(self, result: FrameResult) -> None:
        context, time, previous = self._context, result.time, self._segment
        if previous is not None:
            self._closed_chunks.append(previous.take_chunk(self._gaps, time))
            self._gaps = [gap for gap in self._gaps if gap.end > self._time]
        previous_name = previous.name if previous and self._continues_segment else None
        name = self._find_unused_name(time)
        self._segment = DetectionSegment(name, self.source, result, context.timezone, previous_name)
        _, self._segment_end = get_bin_edges(time, context.settings.file_seconds, context.timezone)
        self._continues_segment = True
        source, path = self._segment.source, self._get_path(name)
        segment_info = SegmentInfo(self._camera.name, source.size, source.start_time)
        recording = Recording(path, path, source, None, segment_info, InputSettings(), None)
        end = self._segment_end
        self._camera.spans.append(RecordingSpan(recording, time, time, end, end, TIME_SOURCE))
        del self._camera.spans[:-_MAX_SPAN_COUNT]

    def _find_unused_name(self, time: float) -> str:
        """A name has whole seconds, so it may be taken. The file has the exact start time."""
        camera_name, used_paths = self._camera.name, {s.recording.path for s in self._camera.spans}
        while True:
            start = from_seconds(time, self._context.timezone)
            name = f"{camera_name}/{camera_name}_{start:%Y%m%dT%H%M%S%z}"
            if (path := self._get_path(name)) not in used_paths and not path.exists():
                return name
            time += 1

    def _get_path(self, name: str) -> Path:
        return (self._context.directory or Path()) / (name + DETECTIONS_SUFFIX)

    def _record_media(
        self, event: Event, trajectory: Trajectory
    ) -> tuple[EventMedia, OpenClip | None]:
        assert self._context.directory is not None
        settings, media, clip = self._context.settings.clip, EventMedia(), None
        stem = f"{build_file_stem(event, _EVENT_DIGIT_COUNT)}_{self._camera.name}"
        event_range = event.visit.start, event.visit.end
        if queue := self._context.redaction_queue:
            if self.clip_recorder:
                view = event.visit.best_time, event.visit.best_box
                clip = queue.open_clip(self.clip_recorder, stem, event_range, *view)
            return EventMedia(f"{stem}.jpg", f"{stem}.mp4") if clip else media, clip
        directory = self._context.directory / CLIPS_DIRECTORY_NAME
        directory.mkdir(exist_ok=True)
        if self._picture is not None:
            thumbnail = render_thumbnail(
                self._picture.rgb(),
                trajectory.last_box,
                settings.thumbnail_size,
                settings.context_scale,
                settings.max_zoom,
            )
            media.thumbnail = f"{stem}.jpg"
            save_image(directory / media.thumbnail, thumbnail, JPEG_QUALITY_PREVIEW)
        if self.clip_recorder and settings.max_length:
            path = directory / f"{stem}.mp4"
            if clip := self.clip_recorder.open_clip(path, *event_range):
                media.clip = path.name
        return media, clip
