"""One input to a count or a search: a video, or the detections saved from it."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile, islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats.detection_file import DetectionFile
from fgbr_cli.formats.detections import is_detection_file, read_detections
from fgbr_cli.formats.media_lookup import find_source_video
from fgbr_cli.geometry.polygons import find_boxes_outside
from fgbr_cli.settings.analysis import InputSettings
from fgbr_cli.settings.classes import LABELS, OBJECT
from fgbr_cli.settings.formats import CLASSLESS_FORMATS, VIDEO_SUFFIXES
from fgbr_cli.storage.fingerprint import compute_recording_id
from fgbr_cli.structures import NO_TRACK, Array, FrameResult, Gap, Size, Source
from fgbr_cli.timestamps.clock import Clock, SegmentInfo, StartTime

if TYPE_CHECKING:
    from fgbr_cli.video.reader import VideoReader

_NATIVE_FORMATS = ("json", "jsonl", "csv")
_BLOCK_FRAME_COUNT = 256  # saved frames whose boxes are filtered together


class DetectionPipeline(Protocol):
    """The part of `Pipeline` that is needed here."""

    def detect(self, video: Any, *, ignored: Any, carry_on: bool) -> Iterator[FrameResult]: ...


@dataclass
class Recording:
    """An opened input.

    Attributes:
        path: The video or the detection file.
        naming_path: The absolute path that gives the camera: the video's, if that is known.
        video_path: Where the frames are, if they can be found.
        video_duration: Seconds of video beside a detection file that omits empty frames.
        first_time: Seconds from the video's first frame to the first frame that is read.
        end_time: Likewise to the end of the last frame. Infinite unless it has been measured.
        excluded_classes: Classes that another input with the same content provides.
        gaps: The unreadable segments, as of the last reading.
        min_score: The lowest score in the saved detections, as of the last reading.
        camera_motion_time: Seconds to the first frame of a pan or a zoom, likewise.
    """

    path: Path
    naming_path: Path
    source: Source
    start: StartTime | None
    segment: SegmentInfo
    settings: InputSettings
    video_path: Path | None
    detection_file: DetectionFile | None = None
    video_duration: float = 0.0
    first_time: float = 0.0
    end_time: float = math.inf
    excluded_classes: frozenset[str] = frozenset()
    gaps: list[Gap] = field(default_factory=list)
    min_score: float = math.inf
    camera_motion_time: float | None = None

    @property
    def size(self) -> Size | None:
        return self.segment.size

    @property
    def is_sparse(self) -> bool:
        """Whether empty frames are missing from both ends."""
        return self.detection_file is not None and not self.detection_file.source.width

    @property
    def is_classless(self) -> bool:
        return self.detection_file is not None and self.detection_file.format in CLASSLESS_FORMATS

    @property
    def searched_classes(self) -> tuple[str, ...] | None:
        """The classes that saved detections were limited to, or None if that is unknown."""
        return self.source.provenance.classes if self.source.provenance else None

    def open_video(self, start: float | None = None, end: float | None = None) -> "VideoReader":
        """Open `video_path` with the frame rate and the rotation that the detections have."""
        assert self.video_path is not None
        return _open_video(self.video_path, self.settings, self.source, start, end)

    def iterate_results(
        self,
        pipeline: DetectionPipeline | None,
        ignored: Sequence[Array],
        start: float,
        carry_on: bool,
    ) -> Iterator[FrameResult]:
        """Yield the tracked boxes of each frame from `start` seconds on, outside `ignored`."""
        start = max(start, self.settings.start or 0.0)
        if self.detection_file is not None:
            results = self._replay(self.detection_file, ignored, start)
        else:
            results = self._detect(pipeline, ignored, start, carry_on)
        if not self.excluded_classes:
            return results
        keep_mask = ~np.isin(LABELS, list(self.excluded_classes))
        return (
            replace(result, detections=result.detections[keep_mask[result.detections.labels]])
            for result in results
        )

    def _detect(
        self,
        pipeline: DetectionPipeline | None,
        ignored: Sequence[Array],
        start: float,
        carry_on: bool,
    ) -> Iterator[FrameResult]:
        if pipeline is None:
            raise FgbrError("is a video, and no pipeline was given to detect in it", path=self.path)
        with self.open_video(start, self.settings.end) as reader:
            try:
                yield from pipeline.detect(reader, ignored=ignored, carry_on=carry_on)
            finally:
                self.gaps = reader.gaps

    def _replay(
        self, saved: DetectionFile, ignored: Sequence[Array], start: float
    ) -> Iterator[FrameResult]:
        fps, end = self.settings.fps, self.settings.end or math.inf
        time_scale = saved.source.fps / fps if fps and saved.source.fps else 1.0
        gaps = (Gap(g.start * time_scale, g.end * time_scale, g.reason) for g in saved.summary.gaps)
        self.gaps = [gap for gap in gaps if gap.start < end and gap.end >= start]
        results: Iterable[FrameResult] = saved
        if fps:
            results = (replace(result, time=(result.number - 1) / fps) for result in results)
        results = dropwhile(lambda result: result.time < start, results)
        if end < math.inf:
            results = takewhile(lambda result: result.time < end, results)
        results = self._filter_boxes(iter(results), ignored)
        if not _is_untracked(saved):
            yield from results
            return
        from fgbr_cli.tracking.tracker import Tracker

        tracker = Tracker(size=self.size)
        for result in results:
            yield replace(result, detections=tracker.update(result.detections, result.time))

    def _filter_boxes(
        self, results: Iterator[FrameResult], ignored: Sequence[Array]
    ) -> Iterator[FrameResult]:
        """Drop the boxes that are under `conf` or in `ignored`.

        A NumPy call for each frame would cost several times as much as counting that frame.
        """
        while block := list(islice(results, _BLOCK_FRAME_COUNT)):
            parts = [result.detections for result in block if result.detections.scores.size]
            if not parts:
                yield from block
                continue
            scores = np.concatenate([part.scores for part in parts])
            self.min_score = min(self.min_score, float(scores.min()))
            keep_mask = scores >= (-math.inf if self.settings.conf is None else self.settings.conf)
            if ignored:
                keep_mask &= find_boxes_outside(np.concatenate([p.boxes for p in parts]), ignored)
            if keep_mask.all():
                yield from block
                continue
            keep_flags, end = keep_mask.tolist(), 0
            for result in block:
                rows = slice(end, end := end + len(result.detections))
                if not all(keep_flags[rows]):
                    result = replace(result, detections=result.detections[keep_mask[rows]])
                yield result


def open_recording(path: Path, clock: Clock, settings: InputSettings) -> Recording:
    """Read an input's frame size, camera and start time. No file stays open."""
    if is_detection_file(path):
        return _open_detections(path, clock, settings)
    with _open_video(path, settings) as reader:
        source, naming_path = reader.source, _make_absolute(path)
        start = clock.find_start_time(naming_path, reader.tags)
    segment = clock.describe_segment(naming_path, source.size, start.time if start else None)
    return Recording(path, naming_path, source, start, segment, settings, path)


def identify_video(path: Path) -> str | None:
    """Return the `recording_id` of a video or an image directory, or None if it is unreadable."""
    try:
        if path.is_dir():
            from fgbr_cli.video.image_directory import find_event_video, list_image_files

            if (event_video := find_event_video(path)) is None:
                return compute_recording_id(path, list_image_files(path))
            path = event_video
        return compute_recording_id(path) if path.is_file() else None
    except OSError:
        return None


def _open_detections(path: Path, clock: Clock, settings: InputSettings) -> Recording:
    video_path = settings.video
    if video_path is None and path.suffix.lower() in (".txt", ".csv"):
        suffixes = (*VIDEO_SUFFIXES, *map(str.upper, VIDEO_SUFFIXES))
        video_path = next(filter(Path.exists, map(path.with_suffix, suffixes)), None)
    video, tags, duration = None, {}, 0.0
    if video_path:
        with _open_video(video_path, settings) as reader:
            video, tags, duration = reader.source, dict(reader.tags), reader.duration or 0.0
    saved = read_detections(path, fps=settings.fps or (video.fps if video else None))
    source = replace(saved.source, fps=settings.fps or saved.source.fps)
    naming_path, provenance = path, source.provenance
    if source.width:
        naming_path = path.parent / source.path  # a relative path depends on where `detect` ran
        if video_path is None and (video_path := find_source_video(path, source.path)):
            is_replaced = source.recording_id and identify_video(video_path) != source.recording_id
            video_path = None if is_replaced else video_path
        is_transposed = provenance and (provenance.rotate - settings.rotate) % 180
        if video and video.size != (source.size[::-1] if is_transposed else source.size):
            raise FgbrError(
                f"is {video.width}x{video.height}, but {path} "
                f"was made from a video of {source.width}x{source.height}",
                path=video_path,
            )
    elif video and video_path:
        naming_path, source = video_path, replace(video, frames=source.frames)
    start = clock.find_start_time(naming_path, tags, source.start_time)
    if start is None and (start := clock.find_start_time(path)):
        naming_path = path
    naming_path = _make_absolute(naming_path)
    size = source.size if source.width else None
    segment = clock.describe_segment(naming_path, size, start.time if start else None)
    first_time = (provenance.start if provenance else None) or 0.0
    return Recording(
        path, naming_path, source, start, segment, settings, video_path, saved, duration, first_time
    )


def _open_video(
    path: Path,
    settings: InputSettings,
    source: Source | None = None,
    start: float | None = None,
    end: float | None = None,
) -> "VideoReader":
    from fgbr_cli.video.reader import VideoReader

    provenance = source.provenance if source else None
    fps = settings.fps or (provenance.fps if provenance else None)
    rotate = provenance.rotate if provenance else settings.rotate
    return VideoReader(path, start=start, end=end, fps=fps, rotate=rotate)


def _is_untracked(saved: DetectionFile) -> bool:
    """In fgbr's own formats, a box with a class and no id belongs to an unconfirmed track."""
    if saved.format not in _NATIVE_FORMATS and not saved.source.provenance:
        return not saved.tracked
    frames = (result.detections for result in saved if len(result.detections))
    first = next(frames, None)
    if first is None or (first.labels != OBJECT).any():
        return False
    return (first.tracks == NO_TRACK).all() and all((f.tracks == NO_TRACK).all() for f in frames)


def _make_absolute(path: Path) -> Path:
    """Links are not followed: the name that the user sees is the one that gives the camera."""
    return Path(os.path.abspath(path))  # noqa: PTH100
