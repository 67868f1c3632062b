"""Frames from a video file or an image directory, in bounded memory and with their true times."""

import math
import os
import weakref
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Self

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.video import READING, ROTATIONS, STDIN_PATH, ReadingSettings
from fgbr_cli.storage.fingerprint import compute_recording_id
from fgbr_cli.structures import Frame, Gap, Source
from fgbr_cli.video.decoder import VideoDecoder
from fgbr_cli.video.image_directory import ImageDirectory, find_event_video
from fgbr_cli.video.prefetch import MAX_LIVE_BATCHES, prefetch
from fgbr_cli.video.urls import reject_url


class VideoReader:
    """A `FrameSource` that decodes ahead on a thread. Each iteration begins again at `start`.

    Damage does not raise: it is listed in `gaps`, and the affected frames are marked.

    Args:
        path: A video file, a directory of images, or "-" for standard input.
        start: Seconds from the first frame at which to begin. Frame numbers and times remain
            those of the whole recording.
        end: Seconds from the first frame at which to stop, exclusive.
        fps: Frames per second, replacing the file's timing.
        rotate: Clockwise degrees (0, 90, 180 or 270), applied after the file's display matrix.
        settings: Buffer limits and damage thresholds.

    Attributes:
        source: The path, displayed size and nominal frame rate.
        media_path: The file that is decoded, which is `path` except in a ZoneMinder event.
        first_picture: The recording's first decodable picture, regardless of `start`.
        origin: The first frame's time in seconds on the file's clock; None if that is not used.
        duration: The seconds that iteration should cover, according to the header.
        tags: The file's metadata.
        start, end, fps, rotate: The arguments; `start` defaults to 0 and `end` to infinity.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        start: float | None = None,
        end: float | None = None,
        fps: float | None = None,
        rotate: int = 0,
        settings: ReadingSettings = READING,
    ) -> None:
        reject_url(path)
        self.path = self.media_path = Path(path)
        self.start, self.end = start or 0.0, math.inf if end is None else end
        if not 0 <= self.start < self.end:
            raise FgbrError("the start must be at least 0 and come before the end", path=path)
        if fps is not None and not 0 < fps < math.inf:
            raise FgbrError("the frame rate must be above 0", path=path)
        if rotate not in ROTATIONS:
            raise FgbrError(f"rotate must be 0, 90, 180 or 270, not {rotate!r}", path=path)
        self.rotate, self.settings, self.fps = rotate, settings, fps
        # Weak references, so that an iteration that its consumer drops stops its thread.
        self._iterations: weakref.WeakSet[Generator[Frame, None, None]] = weakref.WeakSet()
        self._decoder = decoder = self._open_decoder()
        self._must_reopen = False
        width, height = decoder.size
        self.source = Source(
            os.fspath(path),
            width,
            height,
            fps=decoder.fps,
            frames=round(decoder.duration * decoder.fps) if decoder.duration else None,
            fps_assumed=decoder.is_fps_assumed,
            recording_id=self._compute_recording_id(),
        )
        self.first_picture = decoder.first_picture
        self.tags = decoder.tags
        self.origin = decoder.origin
        duration = min(decoder.duration or math.inf, self.end) - self.start
        self.duration = duration if 0 < duration < math.inf else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Frame]:
        if self._must_reopen:
            self.close()
            self._decoder = self._open_decoder()
        self._must_reopen = True
        frame_bytes = sum(plane.buffer_size for plane in self.first_picture.stored.planes)
        batch_size = self.settings.prefetch_bytes // (MAX_LIVE_BATCHES * frame_bytes)
        batch_size = min(max(batch_size, 1), self.settings.max_batch_size)
        frames = prefetch(self._read_range(self._decoder), batch_size)
        self._iterations.add(frames)
        return frames

    @property
    def gaps(self) -> list[Gap]:
        """The time ranges between `start` and `end` found unreadable so far."""
        return [
            gap
            for gap in list(self._decoder.gaps)
            if gap.start < self.end and (gap.end > self.start or not self.start)
        ]

    @property
    def read_count(self) -> int:
        """The packets or images read, which increases even while no frame is produced."""
        return self._decoder.read_count

    def close(self) -> None:
        for frames in self._iterations:
            frames.close()  # joins the thread, which must not outlive the file
        self._decoder.close()
        self._must_reopen = True

    def _open_decoder(self) -> VideoDecoder | ImageDirectory:
        try:
            if self.path != STDIN_PATH and self.path.is_dir():
                event_video = find_event_video(self.path)
                if event_video is None:
                    return ImageDirectory(self.path, self.fps, self.rotate, self.settings)
                self.media_path = event_video
            return VideoDecoder.open(self.media_path, self.fps, self.rotate, self.settings)
        except OSError as error:
            raise FgbrError(str(error.strerror), path=self.path) from error

    def _compute_recording_id(self) -> str | None:
        if isinstance(self._decoder, ImageDirectory):
            return compute_recording_id(self.path, self._decoder.image_paths)
        return None if self.path == STDIN_PATH else compute_recording_id(self.media_path)

    def _read_range(self, decoder: VideoDecoder | ImageDirectory) -> Iterator[Frame]:
        has_frames = False
        for frame in decoder.read_frames(self.start):
            if frame.time >= self.end:
                break
            if frame.time >= self.start:
                has_frames = True
                yield frame
        if not has_frames:
            until = f"to {self.end:g} s" if self.end < math.inf else "on"
            raise FgbrError(f"there are no frames from {self.start:g} s {until}", path=self.path)
