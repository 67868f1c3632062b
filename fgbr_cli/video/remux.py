"""Copying compressed packets to MP4 files without decoding them.

A copy can begin only at a keyframe. No frame outside the requested range is stored, since frames
that an edit list hides from players are still in the file.
"""

from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
from av.video.stream import VideoStream

from fgbr_cli.video.audio import AudioCopier
from fgbr_cli.video.container import build_file_url, open_container, select_video_stream
from fgbr_cli.video.packets import MICROSECONDS, PacketReader, TimedPacket
from fgbr_cli.video.picture import UPRIGHT
from fgbr_cli.video.reader import VideoReader
from fgbr_cli.video.writer import MP4_OPTIONS, TICKS_PER_SECOND

_BROWSER_PIXEL_FORMATS = ("yuv420p", "yuvj420p")
_FRAGMENT_OPTIONS = {
    "movflags": "+frag_keyframe+delay_moov+default_base_moof",
    "frag_duration": "1000000",
    "flush_packets": "1",
}
_TIME_TOLERANCE = 1000  # microseconds; saved times are rounded


class RemuxSegment(NamedTuple):
    start: float  # seconds since the first frame
    end: float
    target: Path


def remux_segments(reader: VideoReader, segments: Sequence[RemuxSegment]) -> set[Path]:
    """Copy `segments` with their audio in one pass, and return the targets that were written.

    A segment is left for the caller to encode if it depends on frames outside it, if packets are
    missing, or if a browser would not show the copy as `reader` shows the video. Damage that only
    decoding reveals is not detected here.
    """
    picture = reader.first_picture
    if (
        reader.origin is None
        or reader.rotate
        or picture.orientation != UPRIGHT
        or (picture.stored.width, picture.stored.height) != picture.size
        or picture.stored.format.name not in _BROWSER_PIXEL_FORMATS
    ):
        return set()
    with open_container(reader.media_path) as container:
        stream = select_video_stream(container, reader.path)
        packets = PacketReader(container, stream, settings=reader.settings)
        if stream.codec_context.name != "h264" or not packets.has_pts:
            return set()
        origin = reader.origin
        timestamp_ranges = [
            (
                round((origin + start) * MICROSECONDS) - _TIME_TOLERANCE,
                round((origin + end) * MICROSECONDS),
                target,
            )
            for start, end, target in sorted(segments)
        ]
        return _copy_ranges(packets, deque(timestamp_ranges), reader.media_path)


class PacketMuxer:
    """Writes packets of `stream` to an MP4 file that begins with the keyframe at `start`.

    Args:
        path: The file to write.
        stream: The stream that the packets come from.
        start: The keyframe's time, in microseconds on the packets' clock.
        audio_path: A file on the same clock whose audio is copied too.
        is_fragmented: Write a file that plays even if it is never closed.
        rotate: Clockwise degrees by which players should rotate the frames.
    """

    def __init__(
        self,
        path: Path,
        stream: VideoStream,
        start: int,
        audio_path: Path | None = None,
        *,
        is_fragmented: bool = False,
        rotate: int = 0,
    ) -> None:
        self.path, self.start = path, start
        self._last_dts = -(2**62)
        self._duration_scale = float(stream.time_base or 0) * TICKS_PER_SECOND
        with ExitStack() as stack:
            options = MP4_OPTIONS | (_FRAGMENT_OPTIONS if is_fragmented else {})
            output = av.open(build_file_url(path), "w", "mp4", container_options=options)
            self._output = stack.enter_context(output)
            self._stream = output.add_stream_from_template(stream)
            self._stream.time_base = Fraction(1, TICKS_PER_SECOND)
            if rotate:
                self._stream.set_display_rotation(-rotate)
            self._audio = AudioCopier(audio_path, output) if audio_path else None
            if self._audio:
                stack.callback(self._audio.close)
            self._resources = stack.pop_all()

    def write(self, timed: TimedPacket) -> None:
        """Add the next packet in decoding order."""
        if timed.time < self.start:  # a leading frame of an open GOP needs the previous GOP
            return
        source = timed.packet
        packet = av.Packet(bytes(source))  # muxing modifies a packet, and this one is shared
        self._last_dts = max(self._to_ticks(source.dts or 0), self._last_dts + 1)
        packet.pts, packet.dts = max(self._to_ticks(timed.time), self._last_dts), self._last_dts
        packet.duration = round((source.duration or 0) * self._duration_scale)
        packet.time_base, packet.is_keyframe = Fraction(1, TICKS_PER_SECOND), source.is_keyframe
        packet.stream = self._stream
        self._output.mux(packet)
        if self._audio:
            self._audio.copy_range(self.start / MICROSECONDS, timed.time / MICROSECONDS)

    def close(self) -> None:
        with self._resources:
            if self._audio:
                self._audio.flush()

    def discard(self) -> None:
        with suppress(av.FFmpegError):
            self._resources.close()
        self.path.unlink(missing_ok=True)

    def _to_ticks(self, time: int) -> int:
        return round((time - self.start) * TICKS_PER_SECOND / MICROSECONDS)


def _copy_ranges(
    packets: PacketReader, pending_ranges: deque[tuple[int, int, Path]], audio_path: Path
) -> set[Path]:
    """Copy (start, end, target) ranges, keeping only the copies with every frame of theirs."""
    copies: list[_Copy] = []
    written_paths: set[Path] = set()
    try:
        for timed in packets:
            while pending_ranges and pending_ranges[0][0] <= timed.time:
                start, end, target = pending_ranges.popleft()
                if timed.is_random_access_point and timed.time <= end:
                    muxer = PacketMuxer(target, packets.stream, timed.time, audio_path)
                    copies.append(_Copy(muxer, start, end))
            for copy in list(copies):
                if (timed.packet.dts or 0) > copy.end:
                    copy.muxer.close()
                    written_paths.add(copy.muxer.path)
                    copies.remove(copy)
                elif not copy.try_write(timed):
                    copy.muxer.discard()
                    copies.remove(copy)
            if not pending_ranges and not copies:
                break
        while copies:
            copies[-1].muxer.close()
            written_paths.add(copies.pop().muxer.path)
    finally:
        for copy in copies:
            copy.muxer.discard()
    return written_paths


@dataclass
class _Copy:
    muxer: PacketMuxer
    start: int  # microseconds on the packets' clock
    end: int
    has_passed_end: bool = False

    def try_write(self, timed: TimedPacket) -> bool:
        """Write `timed` if it is in range. Return False if an exact copy is impossible."""
        if not self.start <= timed.time <= self.end:
            self.has_passed_end |= timed.time > self.end
            return True
        has_outside_reference = self.has_passed_end or timed.time < self.muxer.start
        if has_outside_reference or timed.is_corrupt or timed.loss_start is not None:
            return False
        try:
            self.muxer.write(timed)
        except av.FFmpegError:  # timestamps that MP4 cannot represent
            return False
        return True
