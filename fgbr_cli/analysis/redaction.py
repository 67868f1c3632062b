"""Hides people and vehicles in video.

A first pass over a segment detects in every frame at a low threshold and subtracts the background.
A second pass replaces pixels. The first pass is independent of the user's `conf`, classes, ignored
regions and saved detections, so none of them can uncover an object.
"""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import tee
from pathlib import Path
from typing import Self

import cv2

from fgbr_cli.background.subtractor import subtract_frames
from fgbr_cli.errors import FgbrError
from fgbr_cli.pipeline.pipeline import Pipeline
from fgbr_cli.rendering.redaction import CleanBackground, HiddenRegions, blur_image
from fgbr_cli.settings.background import BackgroundSettings
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.settings.rendering import RedactionSettings
from fgbr_cli.structures import Array, Detections, Frame, FrameResult, Gap, Picture
from fgbr_cli.video.picture import DecodedPicture
from fgbr_cli.video.reader import VideoReader
from fgbr_cli.video.segments import TimeRange

_log = logging.getLogger(__name__)
_BACKGROUND_SAMPLE_INTERVAL = 0.2  # seconds between the frames searched for a clear view

# Takes a frame's time, its pixels and optionally its detections; returns the redacted pixels.
_FrameFilter = Callable[[float, Picture, Detections | None], Picture]


class Redactor:
    """Redacts overlays (`redact_results`), and clips and thumbnails (by being called).

    Args:
        settings: The mode, the tracks to keep and the margins.
        detection: Supplies the weights, device, engine and threads, and a preset above default.
        progress: Reports the frames of the first pass, as `Survey`'s does.
    """

    def __init__(
        self,
        settings: RedactionSettings,
        detection: DetectionSettings,
        progress: Callable[[str, int | None], AbstractContextManager[Callable[[], None]]] = (
            lambda unit, total: nullcontext(lambda: None)
        ),
    ) -> None:
        self.settings, self._detection, self._progress = settings, detection, progress
        self._cache_key: object = None  # the video that `_cache` describes
        self._cache: list[tuple[float, float, HiddenRegions]] = []

    def __call__(
        self, input_path: Path, reader: VideoReader, ranges: Sequence[TimeRange]
    ) -> Iterator[tuple[float, Picture]]:
        """Yield the time and redacted pixels of each frame in the sorted `ranges`, and the next."""
        last_time = -math.inf
        frame_seconds = 1 / (reader.source.fps or 1)
        for start, end in _merge_ranges(ranges, 2 * self.settings.context_seconds):
            redact_frame = self._create_filter(reader, start, end + 2 * frame_seconds)
            with _reopen_video(reader, start, math.inf) as segment:
                for frame in segment:
                    if frame.time > last_time:
                        last_time = frame.time
                        yield frame.time, redact_frame(frame.time, frame.picture, None)
                    if frame.time > end:
                        break

    def redact_results(
        self, reader: VideoReader, results: Iterable[FrameResult]
    ) -> Iterator[FrameResult]:
        """Yield `results`, which hold the frames of `reader`, with redacted pixels.

        Their boxes are hidden too, and `keep_tracks` refers to their track ids.
        """
        redact_frame = self._create_filter(reader, reader.start, reader.end)
        unseen_tracks = set(self.settings.keep_tracks)
        for result in results:
            assert result.frame is not None
            unseen_tracks.difference_update(result.detections.tracks.tolist())
            picture = redact_frame(result.time, result.frame.picture, result.detections)
            yield replace(result, frame=replace(result.frame, picture=picture))
        for track in sorted(unseen_tracks):
            _log.warning("%s: there is no track %d to keep visible", reader.path, track)

    def find_regions(self, reader: VideoReader, start: float, end: float) -> HiddenRegions:
        """Run the first pass from `start` to `end` seconds, unless its result is cached."""
        if not (reader.path.is_file() or reader.path.is_dir()):
            message = "redaction reads the video twice, so it needs a file, not a pipe"
            raise FgbrError(message, path=reader.path)
        key = reader.path, reader.path.stat().st_mtime_ns, reader.fps, reader.rotate
        if key != self._cache_key:
            self._cache_key, self._cache = key, []
        for cached_start, cached_end, regions in self._cache:
            if cached_start <= start and end <= cached_end:
                return regions
        size = reader.source.size
        regions = HiddenRegions(size, self.settings)
        with _FirstPassSource(reader, start, end, self.settings) as segment:
            results, subtractor_input = tee(self._pipeline.detect(segment, pictures=True))
            frames = (
                (result.frame, result.detections) for result in subtractor_input if result.frame
            )
            with self._progress("frames", segment.frame_count) as advance:
                for subtraction, result in zip(subtract_frames(frames, size), results, strict=True):
                    foreground = None if subtraction.camera_moving else subtraction.mask
                    regions.add_frame(result.time, result.detections, foreground)
                    if start <= result.time < end:
                        advance()
        regions.finish()
        self._cache.append((start, end, regions))
        return regions

    @cached_property
    def _pipeline(self) -> Pipeline:
        detection = self._detection
        return Pipeline(
            conf=self.settings.min_score,
            every_frame=True,
            preset="accurate" if detection.preset == "accurate" else "default",
            weights=detection.weights,
            device=detection.device,
            engine=detection.engine,
            threads=detection.threads,
        )

    def _create_filter(self, reader: VideoReader, start: float, end: float) -> _FrameFilter:
        regions, background = self.find_regions(reader, start, end), None
        if self.settings.mode == "remove":
            samples = self._sample_frames(reader, regions, start, end)
            background = CleanBackground(reader.source.size, samples, BackgroundSettings())

        def redact_frame(time: float, picture: Picture, detections: Detections | None) -> Picture:
            image, mask = picture.rgb(), regions.compute_mask(time, detections)
            if background is None:
                replacement = blur_image(image, regions.compute_blur_radius(time))
            else:
                # The background must not learn a kept track, which would stay behind as a ghost.
                is_keeping = bool(self.settings.keep_tracks)
                freeze_mask = mask | regions.compute_mask(time) if is_keeping else mask
                replacement = background.update(image, freeze_mask, time)
            return DecodedPicture.from_array(cv2.copyTo(replacement, mask, image.copy()))

        return redact_frame

    def _sample_frames(
        self, reader: VideoReader, regions: HiddenRegions, start: float, end: float
    ) -> Iterator[tuple[Array, Array]]:
        end = min(end, start + self.settings.background_search_seconds)
        next_time = -math.inf
        with _FirstPassSource(reader, start, end, self.settings) as segment:
            for frame in segment:
                if frame.time >= next_time and regions.has_frame(frame.time) and not frame.damaged:
                    next_time = frame.time + _BACKGROUND_SAMPLE_INTERVAL
                    yield frame.picture.rgb(), regions.compute_mask(frame.time)


class _FirstPassSource:
    """A `FrameSource` with every frame from `start` to `end` seconds, and context around them.

    The detector finds a stationary object only in some frames, so a short segment needs the
    evidence of `stationary_padding_seconds` on each side. Most of that context is subsampled.

    Attributes:
        frame_count: The expected number of frames from `start` to `end`, or None if unknown.
    """

    def __init__(
        self, reader: VideoReader, start: float, end: float, settings: RedactionSettings
    ) -> None:
        padding = settings.stationary_padding_seconds
        self._reader = _reopen_video(reader, start - padding, end + padding)
        self._full_rate_range = start - settings.context_seconds, end + settings.context_seconds
        self._interval = settings.context_interval
        self.source = self._reader.source
        fps = self.source.fps or 0
        last_time = min(end, (self.source.frames or 0) / (fps or math.inf))
        self.frame_count = round(max(last_time - start, 0) * fps) or None

    @property
    def gaps(self) -> list[Gap]:
        return self._reader.gaps

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._reader.close()

    def __iter__(self) -> Iterator[Frame]:
        (start, end), previous_slot = self._full_rate_range, None
        for frame in self._reader:
            slot = frame.time // self._interval
            if start <= frame.time <= end or slot != previous_slot:
                yield frame
            previous_slot = slot


def _reopen_video(reader: VideoReader, start: float, end: float) -> VideoReader:
    start = max(start, 0.0)
    return VideoReader(reader.path, start=start, end=end, fps=reader.fps, rotate=reader.rotate)


def _merge_ranges(ranges: Sequence[TimeRange], max_gap: float) -> list[TimeRange]:
    merged: list[TimeRange] = []
    for start, end in ranges:
        if merged and start <= merged[-1][1] + max_gap:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged
