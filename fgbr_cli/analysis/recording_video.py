"""The video behind a camera's recordings: its spans for clips, and its background."""

import math
from collections.abc import Iterable, Sequence
from functools import cache, partial

import numpy as np

from fgbr_cli.analysis.cameras import CameraTimeline, RecordingSpan
from fgbr_cli.analysis.recordings import Recording
from fgbr_cli.errors import FgbrError
from fgbr_cli.reporting.clips import (
    SpanFinder,
    VideoSpan,
)
from fgbr_cli.reporting.pages import format_quantity
from fgbr_cli.structures import Array
from fgbr_cli.video.reader import VideoReader
from fgbr_cli.video.segments import decode_segments

_MISSING_VIDEO_MESSAGE = "its video was not found, so it has no images"
_BACKGROUND_FRAMES, _BACKGROUND_SECONDS = 15, 240.0  # spread over at most this much video
_MAX_BACKGROUND_SIDE = 1600  # pixels


def merge_missing_videos(messages: Iterable[str]) -> list[str]:
    """Reduce the messages about absent videos to one: recorders routinely delete old files."""
    messages = list(dict.fromkeys(messages))
    missing = [message for message in messages if message.endswith(_MISSING_VIDEO_MESSAGE)]
    if len(missing) > 1:
        missing = [f"{missing[0]}; likewise {format_quantity(len(missing) - 1, 'other file')}"]
    return missing + [each for each in messages if not each.endswith(_MISSING_VIDEO_MESSAGE)]


def create_span_finder(camera: CameraTimeline) -> SpanFinder:
    @cache  # spans are compared by identity
    def convert_span(span: RecordingSpan) -> VideoSpan:
        recording = span.recording
        opener = partial(open_recording_video, recording)
        return VideoSpan(
            recording.path, opener, span.origin, span.start, span.last_frame_time, recording.gaps
        )

    return lambda start, end: map(convert_span, camera.get_spans_between(start, end))


def open_recording_video(recording: Recording, start: float) -> VideoReader:
    """Open the video of `recording` at the offset `start`, in seconds."""
    if recording.video_path is None:
        raise FgbrError(_MISSING_VIDEO_MESSAGE, path=recording.path)
    reader = recording.open_video(start)
    if reader.source.size != recording.size:
        reader.close()
        raise FgbrError(f"is not the size that {recording.path} states", path=recording.video_path)
    return reader


def read_background(recordings: Sequence[Recording], failures: list[str]) -> Array | None:
    """Return the scene without traffic: the median of frames from as near noon as there are any.

    The result is (height, width, 3) uint8 RGB, reduced if it is large. It is None, with a message
    in `failures`, if the video cannot be read.
    """
    recording = min(recordings, key=lambda each: (each.video_path is None, _locate_noon(each)[0]))
    start = _locate_noon(recording)[1]
    images: list[Array] = []
    try:
        with open_recording_video(recording, start) as reader:
            seconds = min(reader.duration or _BACKGROUND_SECONDS, _BACKGROUND_SECONDS)
            offsets = np.linspace(start, start + seconds, _BACKGROUND_FRAMES, endpoint=False)
            scale = min(_MAX_BACKGROUND_SIDE / max(reader.source.size), 1)
            size = math.ceil(reader.source.width * scale), math.ceil(reader.source.height * scale)
            for offset, picture in decode_segments(reader, [(t, t) for t in offsets.tolist()]):
                if len(images) < len(offsets) and offset >= offsets[len(images)]:
                    images.append(picture.rgb(size))
    except FgbrError as error:
        failures.append(str(error))
    return np.median(images, axis=0).astype(np.uint8) if images else None


def _locate_noon(recording: Recording) -> tuple[float, float]:
    """Return the seconds between `recording` and a noon, and the offset from which to sample it."""
    first_offset = recording.settings.start or 0.0
    if recording.start is None:
        return 0.0, first_offset
    start = recording.start.time
    noon_offset = (start.replace(hour=12, minute=0, second=0) - start).total_seconds() % 86_400
    duration = (recording.source.frames or 0) / (recording.source.fps or math.inf)
    if noon_offset <= duration:
        return 0.0, max(min(noon_offset, duration - _BACKGROUND_SECONDS), first_offset)
    return min(noon_offset - duration, 86_400 - noon_offset), first_offset
