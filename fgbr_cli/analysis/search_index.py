"""A table of every object in a survey, cached so that a repeated search reads no detections."""

import logging
import os
import zipfile
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta, timezone, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from fgbr_cli.analysis.cameras import CameraTimeline, RecordingSpan
from fgbr_cli.analysis.coverage import get_assumed_fps
from fgbr_cli.analysis.inputs import find_inputs
from fgbr_cli.analysis.survey import Survey
from fgbr_cli.analysis.tracked_object import Trajectory
from fgbr_cli.errors import format_error
from fgbr_cli.scene.layout import SceneLayout
from fgbr_cli.settings.classes import LABELS
from fgbr_cli.storage.atomic import write_atomically
from fgbr_cli.storage.cache import compute_cache_key, get_cache_directory
from fgbr_cli.structures import Array, Gap

_log = logging.getLogger(__name__)
_MAX_INDEX_COUNT = 16  # the least recently written are deleted

HEADINGS = ("", "left", "right", "up", "down")  # net motion in the image; "" is stationary
# Times are seconds on the camera's timeline.
OBJECT_DTYPE = np.dtype(
    [
        ("object_id", "S32"),
        ("camera", "i4"),  # index into `cameras`
        ("label", "u1"),  # index into LABELS
        ("has_rider", "?"),
        ("colors", "u1", 2),  # indices into COLORS
        ("heading", "u1"),  # index into HEADINGS
        ("start", "f8"),
        ("end", "f8"),
        ("start_text", "S32"),  # formatting is the slowest part of listing many matches
        ("end_text", "S32"),
        ("view_time", "f8"),  # of the best view
        ("view_box", "f4", 4),
        ("track", "i8"),  # the id at the best view, in that file's saved detections
    ]
)


class SpanRecord(msgspec.Struct):
    """A `RecordingSpan`, with what search reads from its recording."""

    input_path: str
    video_path: str  # the input's path if its video was not found
    origin: float
    start: float
    last_frame_time: float
    end: float
    time_source: str
    assumed_fps: float | None
    gaps: list[Gap]


class CameraRecord(msgspec.Struct):
    name: str
    has_clock_time: bool
    timezone: str | float | None  # an IANA key, or a UTC offset in seconds
    summary: str
    spans: list[SpanRecord]
    readable_intervals: list[tuple[float, float]]

    def create_timeline(self, survey: Survey | None = None) -> CameraTimeline:
        """Return the timeline. It has spans, which cutting clips needs, only with a `survey`."""
        zone: tzinfo | None = None
        if isinstance(self.timezone, str):
            zone = ZoneInfo(self.timezone)
        elif self.timezone is not None:
            zone = timezone(timedelta(seconds=self.timezone))
        timeline = CameraTimeline(self.name, SceneLayout(None), self.has_clock_time, zone)
        timeline.readable_intervals = self.readable_intervals
        recordings = {str(each.path): each for each in survey.recordings} if survey else {}
        for span in self.spans:
            if recording := recordings.get(span.input_path):
                recording.gaps = span.gaps
                times = span.origin, span.start, span.last_frame_time, span.end
                timeline.spans.append(RecordingSpan(recording, *times, span.time_source))
        return timeline


class IndexHeader(msgspec.Struct):
    """Everything but the tables, including the survey's messages, which each search repeats."""

    fingerprint: str  # of the inputs, taken before they were read
    cameras: list[CameraRecord]
    routes: list[tuple[str, str | None]]  # (line, direction) or (zone, None)
    common_classes: list[str]  # that every input was searched for
    files: list[str]
    notes: list[str]
    warnings: list[str]
    failures: list[str]


@dataclass(frozen=True)
class SearchIndex:
    header: IndexHeader
    objects: Array  # (n,) OBJECT_DTYPE
    passages: Array  # (m, 4) float64 visits and crossings: object row, route index, start, end


def build_index(survey: Survey, fingerprint: str = "") -> SearchIndex:
    """Read all of `survey`, which must have no time range."""
    camera_indices: dict[CameraTimeline, int] = {}
    route_indices: dict[tuple[str, str | None], int] = {}
    object_bytes, passages = bytearray(), array("d")
    for row, (camera, trajectory) in enumerate(survey.filter_classes(LABELS)):
        camera_index = camera_indices.setdefault(camera, len(camera_indices))
        object_bytes += _pack_object(trajectory, camera, camera_index)
        routes: list[tuple[tuple[str, str | None], float, float]] = [
            *(((each.line, each.direction), each.time, each.time) for each in trajectory.crossings),
            *(((each.zone, None), each.start, each.end) for each in trajectory.visits),
        ]
        for route, start, end in routes:
            passages.extend((row, route_indices.setdefault(route, len(route_indices)), start, end))
    objects = np.frombuffer(object_bytes, OBJECT_DTYPE)
    # `survey.cameras` also has the cameras without objects.
    final_indices = np.array([survey.cameras.index(camera) for camera in camera_indices], int)
    objects["camera"] = final_indices[objects["camera"]]
    for camera in survey.cameras:
        for line in camera.layout.lines:
            for direction in line.directions:
                route_indices.setdefault((line.name, direction), len(route_indices))
        for zone in camera.layout.zones:
            route_indices.setdefault((zone.name, None), len(route_indices))
    searched_classes = set(map(survey.get_searched_classes, survey.recordings))
    header = IndexHeader(
        fingerprint,
        list(map(_describe_camera, survey.cameras)),
        list(route_indices),
        [name for name in LABELS if all(name in classes for classes in searched_classes)],
        list(map(str, survey.files)),
        list(survey.notes),
        list(survey.warnings),
        list(survey.failures),
    )
    return SearchIndex(header, objects, np.array(passages).reshape(-1, 4))


class IndexCache:
    """The stored index of one list of inputs under one set of settings.

    It is valid while the inputs expand to the same files, with the same size, inode, and
    modification and change times. Hashing an archive's content would take longer than a search.

    Args:
        paths: The survey's inputs.
        settings: Everything else that affects the survey. Its `repr` is part of the key.
        dependencies: Other files that affect it, such as the scene and the weights.
    """

    def __init__(
        self, paths: Sequence[Path], settings: object, dependencies: Sequence[Path | None] = ()
    ) -> None:
        self._name = compute_cache_key(str(Path.cwd()), list(map(str, paths)), settings) + ".npz"
        inputs = find_inputs(paths)
        # The source files stand for the version, whose rules decide what an object is.
        source_files = sorted(Path(__file__).parent.glob("*.py"))
        files = [*inputs.paths, *filter(None, dependencies), *source_files]
        self.fingerprint = compute_cache_key(
            inputs.warnings, inputs.unprocessed, list(map(_read_file_signature, files))
        )

    def load(self) -> SearchIndex | None:
        """Return None if there is no index, or it is stale or damaged."""
        try:
            with np.load(get_cache_directory("search") / self._name) as arrays:
                header = msgspec.msgpack.decode(arrays["header"].data, type=IndexHeader)
                if header.fingerprint == self.fingerprint:
                    return SearchIndex(header, arrays["objects"], arrays["passages"])
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile, msgspec.MsgspecError):
            pass
        return None

    def save(self, index: SearchIndex) -> None:
        """Store `index`. A failure is only a warning, as the search can go on."""
        try:
            header = np.frombuffer(msgspec.msgpack.encode(index.header), np.uint8)
            directory = get_cache_directory("search")
            with write_atomically(directory / self._name) as path:
                path.touch(0o600)  # it records who was where and when
                np.savez(path, header=header, objects=index.objects, passages=index.passages)
            paths = sorted(directory.glob("*.npz"), key=os.path.getmtime)
            for stale_path in paths[:-_MAX_INDEX_COUNT]:
                stale_path.unlink(missing_ok=True)
        except (OSError, UnicodeError) as error:
            _log.warning("the search index was not saved: %s", format_error(error))


def _read_file_signature(path: Path) -> object:
    if path.is_dir():  # an image directory
        return [_read_file_signature(child) for child in sorted(path.iterdir()) if child.is_file()]
    if not path.is_file():  # a pipe has other content each time
        return os.urandom(16)
    status = path.stat()
    return str(path), status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _pack_object(trajectory: Trajectory, camera: CameraTimeline, camera_index: int) -> bytes:
    view, first, last = trajectory.best_view, trajectory.first_box, trajectory.last_box
    heading = ""
    if trajectory.has_moved:
        dx = last[0] + last[2] - first[0] - first[2]
        dy = last[1] + last[3] - first[1] - first[3]
        heading = ("left", "right")[dx > 0] if abs(dx) >= abs(dy) else ("up", "down")[dy > 0]
    earlier_tracks = [track for time, track in trajectory.tracks if time <= view.time]
    row = (
        trajectory.object_id,
        camera_index,
        LABELS.index(trajectory.label),
        trajectory.has_rider,
        trajectory.colors,
        HEADINGS.index(heading),
        trajectory.start_time,
        trajectory.end_time,
        camera.format_time(trajectory.start_time),
        camera.format_time(trajectory.end_time),
        view.time,
        view.box,
        earlier_tracks[-1] if earlier_tracks else trajectory.tracks[0][1],
    )
    return np.array(row, OBJECT_DTYPE).tobytes()


def _describe_camera(camera: CameraTimeline) -> CameraRecord:
    zone: str | float | None = None
    if isinstance(camera.timezone, ZoneInfo):
        zone = camera.timezone.key
    elif camera.timezone is not None:
        zone = (camera.timezone.utcoffset(None) or timedelta()).total_seconds()
    spans = [
        SpanRecord(
            str(span.recording.path),
            str(span.recording.video_path or span.recording.path),
            span.origin,
            span.start,
            span.last_frame_time,
            span.end,
            span.time_source,
            get_assumed_fps(span.recording) or None,
            list(span.recording.gaps),
        )
        for span in camera.spans
    ]
    return CameraRecord(
        camera.name, camera.has_clock_time, zone, camera.summary, spans, camera.readable_intervals
    )
