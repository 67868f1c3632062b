"""Opening a video file or standard input, with a specific message when that fails."""

import io
import sys
import tempfile
import threading
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.video import MAX_FRAME_PIXELS, STDIN_PATH

# Elementary streams: FFmpeg synthesizes their timestamps, or gives none.
RAW_FORMATS = ("h264", "hevc", "vvc", "obu", "m4v", "mjpeg", "mpjpeg", "mpegvideo", "h263")
# Only self-contained formats. Playlists and concat lists would open other files or addresses.
ALLOWED_FORMATS = (
    *RAW_FORMATS,
    *("mov", "matroska", "avi", "mpegts", "mpeg", "flv", "live_flv", "asf", "ogg", "nut", "mxf"),
    *("ivf", "yuv4mpegpipe", "gif", "apng", "dv", "rm", "wtv", "jpeg_pipe"),
    *("dhav", "ifv", "hxvs", "mxg", "luodat", "nc", "lvf", "sdr2", "iv8"),  # recorder formats
)
DEMUXER_OPTIONS = {
    "format_whitelist": ",".join(ALLOWED_FORMATS),
    "max_pixels": str(MAX_FRAME_PIXELS),
}

_HEADER_BYTES = 8
_MP4_FIRST_BOXES = (b"ftyp", b"moov", b"mdat")
_SPOOL_CHUNK_BYTES = 2**16


def build_file_url(path: Path) -> str:
    """Name the protocol, or FFmpeg takes whatever precedes a colon in `path` for one."""
    return f"file:{path.absolute()}"


def open_container(path: Path) -> InputContainer:
    """Open a file, or standard input from its first byte if `path` is `-`."""
    target: str | _SpoolReader
    if path == STDIN_PATH:
        spool = _get_spool(_get_stdin_stream())
        header = spool.read_at(0, _HEADER_BYTES)
        # An MP4's index may follow its frames. Other formats are demuxed as the bytes arrive.
        target = _SpoolReader(spool, is_seekable=header[4:] in _MP4_FIRST_BOXES)
    elif path.exists() and not path.is_file():  # opening a named pipe would block
        raise FgbrError("is a device or a pipe; send it to standard input and pass -", path=path)
    else:
        with path.open("rb") as file:  # Python reports a missing or forbidden file more clearly
            header = file.read(_HEADER_BYTES)
        target = build_file_url(path)
    if not header:
        raise FgbrError("the file is empty", path=path)
    try:
        return av.open(target, "r", options=dict(DEMUXER_OPTIONS))
    except av.FFmpegError as error:
        cause = "not a video in a format that fgbr reads (playlists are not followed)"
        if header[4:] in _MP4_FIRST_BOXES:
            cause = "an MP4 file with no usable index, as when a recording or a copy is truncated"
        raise FgbrError(cause, path=path) from error


def open_stdin_container() -> InputContainer:
    """Open standard input for a single pass, which unlike `open_container` keeps no copy of it."""
    try:
        return av.open(_get_stdin_stream(), "r", options=dict(DEMUXER_OPTIONS))
    except av.FFmpegError as error:
        raise FgbrError(
            "not a video in a streaming format, such as MPEG-TS or Matroska", path=STDIN_PATH
        ) from error


def select_video_stream(container: InputContainer, path: Path | str) -> VideoStream:
    """Return the main video stream, not cover art or a thumbnail, configured for decoding."""
    streams = [
        stream
        for stream in container.streams.video
        if not stream.disposition & Disposition.attached_pic
    ]
    if not streams:
        raise FgbrError("has no video stream", path=path)
    best_stream = container.streams.best("video")
    stream = next((stream for stream in streams if stream is best_stream), streams[0])
    if stream.codec_context is None:
        raise FgbrError("the video's codec is unknown, or the recording is encrypted", path=path)
    check_frame_size(path, stream.codec_context.width, stream.codec_context.height)
    # With more threads, decoders report damage late or never, and conceal it differently.
    stream.codec_context.thread_count = 1
    stream.codec_context.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    return stream


def check_frame_size(path: Path | str, width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise FgbrError(
            f"frames of {width}x{height} exceed the limit of {MAX_FRAME_PIXELS:,} pixels", path=path
        )


def _get_stdin_stream() -> BinaryIO:
    """Return unbuffered standard input: a thread blocked in a buffered read aborts the exit."""
    if sys.stdin is None or sys.stdin.isatty():
        raise FgbrError("standard input is not a video; pipe one into it", path=STDIN_PATH)
    return getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)


class _Spool:
    """Copies a pipe to a temporary file on demand, so that it can be read more than once."""

    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe = pipe
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - open for as long as the pipe is
        self._lock = threading.Lock()

    def __del__(self) -> None:
        self._file.close()

    def read_at(self, position: int, byte_count: int) -> bytes:
        """Return up to `byte_count` bytes, waiting only for the first few of them."""
        with self._lock:
            self._fill(position + min(byte_count, _HEADER_BYTES))
            self._file.seek(position)
            return self._file.read(byte_count)

    def read_size(self) -> int:
        with self._lock:
            return self._fill(sys.maxsize)

    def _fill(self, min_size: int) -> int:
        size = self._file.seek(0, io.SEEK_END)
        while size < min_size and (chunk := self._pipe.read(_SPOOL_CHUNK_BYTES)):
            size += self._file.write(chunk)
        return size


_get_spool = lru_cache(maxsize=1)(_Spool)


class _SpoolReader(io.RawIOBase):
    """One demuxer's position in a `_Spool`."""

    def __init__(self, spool: _Spool, is_seekable: bool) -> None:
        self._spool, self._is_seekable = spool, is_seekable
        self._position = 0

    def read(self, size: int = _SPOOL_CHUNK_BYTES) -> bytes:
        data = self._spool.read_at(self._position, size)
        self._position += len(data)
        return data

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._is_seekable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += self._spool.read_size()
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position
