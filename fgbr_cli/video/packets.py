"""Demuxing a video stream onto one monotonic clock, noting the data lost between packets."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from fgbr_cli.settings.video import READING, ReadingSettings
from fgbr_cli.video.container import RAW_FORMATS
from fgbr_cli.video.keyframes import EntryPointTracker

MICROSECONDS = 1_000_000  # per second; the unit of this module's times and of packets' timestamps

_ZERO_RUN = bytes(2048)
_NONZERO_BYTE = re.compile(b"[^\\x00]")


@dataclass(slots=True)
class TimedPacket:
    packet: "av.Packet[Any]"
    index: int  # in decoding order, from 0
    time: int  # presentation time, or decoding time where the format has no other
    entry_index: int | None = None  # decoding from that packet is exact from this one on
    loss_start: int | None = None  # the video from this time up to `time` is missing
    is_corrupt: bool = False

    @property
    def is_random_access_point(self) -> bool:
        return self.entry_index == self.index


def trim_to_entry_point(packets: list[TimedPacket]) -> list[TimedPacket]:
    """Remove and return the leading `packets` that the last one no longer depends on."""
    entry_index = packets[-1].entry_index
    count = 0 if entry_index is None else max(entry_index - packets[0].index, 0)
    removed_packets = packets[:count]
    del packets[:count]
    return removed_packets


class PacketReader:
    """Iterates over `TimedPacket`s in decoding order. `fps` replaces the stream's timing."""

    def __init__(
        self,
        container: InputContainer,
        stream: VideoStream,
        fps: float | None = None,
        settings: ReadingSettings = READING,
    ) -> None:
        self.container, self.stream = container, stream
        self._settings = settings
        self._format = container.format.name.split(",")[0]
        self.is_fps_assumed = fps is None and self._format in RAW_FORMATS
        self.has_timestamps = fps is None and self._format not in RAW_FORMATS
        # AVI and ASF store only the decoding order, and FFmpeg infers wrong presentation times.
        self.has_pts = self.has_timestamps and self._format not in ("avi", "asf")
        self._tick = float(stream.time_base or 0) * MICROSECONDS
        # A raw stream's average rate is synthetic. Elsewhere the guessed rate may be the time base.
        rates = [stream.average_rate] * self.has_timestamps + [stream.guessed_rate]
        valid_rates = (float(rate) for rate in rates if rate and rate < 1000)
        self.fps = fps or next(valid_rates, settings.default_fps)
        self.frame_interval = MICROSECONDS / self.fps  # follows changes of the frame rate
        self.missing_tail_seconds = 0.0  # known after the last packet
        self.demux_error: Exception | None = None  # what ended the packets early
        self.read_count = 0  # packets of any stream
        self._avi_lost_time = 0.0

    @property
    def duration(self) -> float | None:
        """The length in seconds according to the header, which may be wrong."""
        stream = self.stream
        if not self.has_timestamps:
            return stream.frames / self.fps or None
        if stream.duration:
            return stream.duration * self._tick / MICROSECONDS
        length = (self._get_declared_end() or 0) - (self.container.start_time or 0)
        return length / MICROSECONDS if length > 0 else None

    def __iter__(self) -> Iterator[TimedPacket]:
        tick, max_backward_step = self._tick, self._settings.clock_reset_seconds * MICROSECONDS
        previous_dts: float | None = None
        offset, zeroed_bytes, valid_bytes = 0.0, 0, 0
        escapes_zeros = self.stream.codec_context.name in ("h264", "hevc")
        entry_points = EntryPointTracker(self.stream)
        for index, (packet, follows_lost_bytes) in enumerate(self._demux_video()):
            raw_dts, raw_pts = (packet.dts, packet.pts) if self.has_timestamps else (None, None)
            expected_dts = 0.0 if previous_dts is None else previous_dts + self.frame_interval
            loss_start = None
            if follows_lost_bytes and raw_dts is not None and self._format == "avi":
                lost_time = (self._find_indexed_dts(packet) - raw_dts) * tick
                offset = self._avi_lost_time = max(offset, lost_time)
            if raw_dts is None:
                dts = expected_dts
                if zeroed_bytes and self._format in RAW_FORMATS:  # estimate the loss from its size
                    dts += round(zeroed_bytes * index / valid_bytes) * self.frame_interval
                    loss_start = round(expected_dts) if dts > expected_dts else None
                if raw_pts is None:
                    previous_dts = dts
            else:
                dts = raw_dts * tick + offset
                if previous_dts is not None:
                    if dts < previous_dts - max_backward_step:
                        offset += expected_dts - dts
                        dts = expected_dts
                    elif follows_lost_bytes and dts > expected_dts + self.frame_interval / 2:
                        loss_start = round(expected_dts)
                    if dts > previous_dts:
                        self._update_frame_interval(dts - previous_dts)
                previous_dts = dts
            pts = round(raw_pts * tick + offset) if raw_pts is not None and self.has_pts else None
            packet.dts, packet.pts = round(dts), pts
            time = round(dts) if pts is None else pts
            may_have_zeros = escapes_zeros and packet.size > len(_ZERO_RUN)
            zeroed_bytes = _count_zeroed_bytes(packet) if may_have_zeros else 0
            valid_bytes += packet.size - zeroed_bytes
            entry_index = entry_points.add_packet(packet, index, time)
            is_corrupt = packet.is_corrupt or zeroed_bytes > 0
            yield TimedPacket(packet, index, time, entry_index, loss_start, is_corrupt)

    def _find_indexed_dts(self, packet: "av.Packet[Any]") -> int:
        """AVI's demuxer counts frames and so misses lost ones, but its index lists them."""
        entries = self.stream.index_entries
        index = bisect_right(range(len(entries)), packet.pos or 0, key=lambda i: entries[i].pos)
        return entries[index - 1].timestamp if index else 0

    def _update_frame_interval(self, interval: float) -> None:
        """Follow a change of frame rate, but not a single pause."""
        current = self.frame_interval
        self.frame_interval = min(max(interval, current * 0.8), current * 1.25)

    def _demux_video(self) -> Iterator[tuple["av.Packet[Any]", bool]]:
        """Yield each video packet, and whether the demuxer skipped bytes since the previous one.

        Demuxers resynchronize after damage silently, so byte positions are the only evidence.
        """
        video_index = self.stream.index
        skipped_bytes, position = 0.0, None
        latest_by_stream: dict[int, tuple[int, av.Packet[Any]]] = {}
        for packet in self._demux_all():
            timestamp = packet.pts if packet.pts is not None else packet.dts
            stream_index = packet.stream_index
            latest = latest_by_stream.get(stream_index)
            if timestamp is not None and (latest is None or timestamp >= latest[0]):
                latest_by_stream[stream_index] = timestamp, packet
            if stream_index == video_index:
                if packet.pos is not None:
                    skipped_bytes += packet.pos - position if position is not None else 0
                    position = packet.pos
                is_lost = skipped_bytes > self._settings.max_overhead_bytes
                skipped_bytes = 0.0
                yield packet, is_lost and self._format != "mov"
            skipped_bytes -= packet.size * 1.1  # transport streams add up to 10% in headers
        stream_ends = [
            float((timestamp + (packet.duration or 0)) * packet.time_base)
            for stream_index, (timestamp, packet) in latest_by_stream.items()
            # In MP4 and AVI the video stream declares its own length.
            if stream_index == video_index or self._format not in ("mov", "avi")
        ]
        declared_end = self._get_declared_end()
        if declared_end is not None and stream_ends:
            missing_seconds = declared_end / MICROSECONDS - max(stream_ends)
            two_frames = 2 * self.frame_interval / MICROSECONDS
            if missing_seconds > max(self._settings.min_truncation_seconds, two_frames):
                self.missing_tail_seconds = missing_seconds

    def _demux_all(self) -> Iterator["av.Packet[Any]"]:
        failure_count = 0
        packets = self.container.demux()
        while self.demux_error is None:
            try:
                packet = next(packets)
            except StopIteration:
                return
            except (av.FFmpegError, IndexError) as error:  # IndexError: a stream was added midway
                packets, failure_count = self.container.demux(), failure_count + 1
                if failure_count >= self._settings.max_demux_failures:
                    self.demux_error = error
                continue
            if packet.size:
                failure_count = 0
                self.read_count += 1
                yield packet

    def _get_declared_end(self) -> float | None:
        """Return the end time in the header, for formats whose header has one."""
        stream = self.stream
        if self._format == "mov" and stream.duration:
            return ((stream.start_time or 0) + stream.duration) * self._tick
        if self._format == "avi":
            return stream.frames * self._tick - self._avi_lost_time
        if self._format in ("matroska", "flv", "asf"):
            return self.container.duration
        return None


def _count_zeroed_bytes(packet: "av.Packet[Any]") -> int:
    """Measure a run of zeros in H.264 or H.265, as disk errors leave. Decoders often accept one.

    These codecs escape their own zeros, so a valid run is padding before a start code or the end.
    """
    data = bytes(packet)
    start = data.find(_ZERO_RUN)
    end = _NONZERO_BYTE.search(data, start) if start >= 0 else None
    return end.start() - start if end and end[0] != b"\x01" else 0
