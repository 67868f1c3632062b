"""Writing video with its source's timing: H.264 for viewing, or lossless gray for masks."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import Self

import av
import cv2
import numpy as np
from av.video.reformatter import ColorRange

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.video import ENCODING, READING, EncodingSettings
from fgbr_cli.structures import Array, Picture, Size
from fgbr_cli.video.audio import AudioCopier
from fgbr_cli.video.color import BT601_TAG, BT709_TAG
from fgbr_cli.video.container import build_file_url
from fgbr_cli.video.picture import YuvImage, convert_to_yuv, round_size_to_even
from fgbr_cli.video.reader import VideoReader

TICKS_PER_SECOND = 90_000  # divisible by every common frame rate
MP4_OPTIONS = {"fflags": "+bitexact", "movflags": "+faststart"}

_MIN_PTS_STEP = TICKS_PER_SECOND // 1000  # Matroska has millisecond timestamps, which must differ


class VideoWriter:
    """Encodes on a thread. The first frame plays at 0, and later frames keep their spacing.

    Args:
        path: The file to write, whatever its suffix.
        size: The (width, height) of the output. It is rounded up to even unless `lossless`.
        reader: The source video, which gives the frame rate and a bit rate limit.
        audio: Copy the audio of `reader`.
        lossless: Write exact gray levels to Matroska, instead of an MP4 that browsers play.
        threads: Encoder threads, or None for every core. With 1, the bytes are reproducible.
        settings: Encoder quality and buffer limits.
    """

    def __init__(
        self,
        path: Path,
        size: Size,
        reader: VideoReader | None = None,
        *,
        audio: bool = False,
        lossless: bool = False,
        threads: int | None = None,
        settings: EncodingSettings = ENCODING,
    ) -> None:
        self._path, self._is_lossless, self._settings = path, lossless, settings
        self._error_path = reader.path if reader else path.name
        self.size = size if lossless else round_size_to_even(size)
        self._fps = (reader and reader.source.fps) or READING.default_fps
        self._start_time: float | None = None
        self._pts = -1
        self._pending: deque[Future[None]] = deque()
        self._max_pending = max(2, settings.max_queue_bytes // (2 * size[0] * size[1]))
        with ExitStack() as stack:
            muxer = "matroska" if lossless else "mp4"
            options = {"fflags": "+bitexact"} if lossless else dict(MP4_OPTIONS)
            self._container = stack.enter_context(
                av.open(build_file_url(path), "w", muxer, container_options=options)
            )
            self._stream = self._add_stream(reader, threads)
            self._audio, self._origin = None, 0.0
            if audio and reader is not None and reader.origin is not None:
                self._audio = AudioCopier(reader.media_path, self._container, reader.settings)
                self._origin = reader.origin
                stack.callback(self._audio.close)
            self._executor = stack.enter_context(ThreadPoolExecutor(1, "fgbr-encode"))
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        if exception_type is None:
            self.close()
        else:
            with suppress(av.FFmpegError):  # the first exception is the one to report
                self._resources.close()

    def write(self, pixels: Picture | Array | YuvImage, time: float) -> None:
        """Add a frame at `time` seconds. Pictures and RGB or gray arrays may have any size.

        An array is copied, but a `YuvImage` must not be modified afterwards.
        """
        if self._start_time is None:
            self._start_time = time
        elif not self._is_lossless:
            pause = time - self._start_time - self._pts / TICKS_PER_SECOND
            self._start_time += max(0.0, pause - self._settings.max_pause_seconds)
        min_pts = self._pts + _MIN_PTS_STEP if self._pts >= 0 else 0
        self._pts = max(round((time - self._start_time) * TICKS_PER_SECOND), min_pts)
        if isinstance(pixels, np.ndarray) and pixels.flags.writeable:
            pixels = pixels.copy()
        future = self._executor.submit(self._encode_frame, pixels, self._pts, self._start_time)
        self._pending.append(future)
        if len(self._pending) > self._max_pending:
            self._pending.popleft().result()

    def close(self) -> None:
        with self._resources:
            while self._pending:
                self._pending.popleft().result()
            if self._start_time is None:
                raise FgbrError("there are no frames to write", path=self._path.name)
            self._mux(None)
            if self._audio:
                self._audio.flush()

    def _add_stream(self, reader: VideoReader | None, threads: int | None) -> av.VideoStream:
        rate = Fraction(self._fps).limit_denominator(1001) or Fraction(1, 1001)
        stream = self._container.add_stream("libx264", rate)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        if self._is_lossless:
            codec.pix_fmt, codec.color_range, threads = "gray", ColorRange.JPEG, 1
            codec.options = {"qp": "0", "preset": "ultrafast", "g": "1"}  # a third of FFV1's time
        else:
            codec.pix_fmt, codec.color_range = "yuv420p", ColorRange.MPEG
            codec.color_primaries = codec.color_trc = BT709_TAG
            codec.options = {**build_x264_options(self.size, self._fps, reader, self._settings)}
        codec.width, codec.height = self.size
        stream.time_base = codec.time_base = Fraction(1, TICKS_PER_SECOND)
        codec.thread_type, codec.thread_count = "FRAME", threads or 0
        return stream

    def _encode_frame(
        self, pixels: Picture | Array | YuvImage, pts: int, start_time: float
    ) -> None:
        if self._is_lossless:
            assert isinstance(pixels, np.ndarray)
            if pixels.shape[::-1] != self.size:
                pixels = cv2.resize(pixels, self.size, interpolation=cv2.INTER_NEAREST_EXACT)
            frame = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(pixels, np.uint8), "gray")
        else:
            image = convert_to_yuv(pixels, self.size)
            frame = av.VideoFrame.from_numpy_buffer(image.data, "yuv420p")
            if pts == 0:
                self._stream.codec_context.colorspace = BT709_TAG if image.bt709 else BT601_TAG
        frame.pts, frame.time_base = pts, Fraction(1, TICKS_PER_SECOND)
        frame.duration = round(TICKS_PER_SECOND / self._fps)
        self._mux(frame)
        if self._audio:
            start = self._origin + start_time
            self._audio.copy_range(start, start + (pts + frame.duration) / TICKS_PER_SECOND)

    def _mux(self, frame: av.VideoFrame | None) -> None:
        try:
            self._container.mux(self._stream.encode(frame))
        except av.FFmpegError as error:
            if isinstance(error, OSError):  # a disk error, not an encoder error
                raise
            raise FgbrError(
                f"cannot be encoded as H.264 of {self.size[0]}x{self.size[1]} pixels",
                path=self._error_path,
            ) from error


def build_x264_options(
    size: Size, fps: float, reader: VideoReader | None, settings: EncodingSettings = ENCODING
) -> dict[str, str]:
    """Return constant-quality options, capped near the bit rate of a low-rate source."""
    gop_length = max(1, round(settings.keyframe_interval_seconds * fps))
    options = {"preset": settings.preset, "crf": str(settings.crf), "g": str(gop_length)}
    if reader is not None and reader.source.frames and reader.media_path.is_file():
        pixel_count = reader.source.frames * reader.source.width * reader.source.height
        source_bits_per_pixel = reader.media_path.stat().st_size * 8 / pixel_count
        bits_per_pixel = max(
            source_bits_per_pixel * settings.max_bit_rate_ratio, settings.min_bits_per_pixel
        )
        bit_rate = min(max(round(bits_per_pixel * size[0] * size[1] * fps), 10_000), 10**9)
        options |= {"maxrate": str(bit_rate), "bufsize": str(2 * bit_rate)}
    return options
