"""One pass over a video stream, giving numbered, timed frames and the damaged time ranges."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import av
from av.video.codeccontext import VideoCodecContext

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.video import READING, ReadingSettings
from fgbr_cli.structures import Frame, Gap
from fgbr_cli.video.container import check_frame_size, open_container, select_video_stream
from fgbr_cli.video.gaps import add_gap
from fgbr_cli.video.packets import MICROSECONDS, PacketReader, TimedPacket, trim_to_entry_point
from fgbr_cli.video.picture import DecodedPicture, Orientation

DAMAGE_REASON = "damaged video data"

# Codecs with one frame in every packet, whose frames can be counted without decoding.
_COUNTABLE_CODECS = ("h264", "hevc", "mjpeg", "ffv1", "vp9")
_MIN_TIME_STEP = 0.001  # seconds; frame times must increase


class VideoDecoder:
    """Decodes one frame on construction, since only a frame tells the size and the orientation.

    Args:
        packet_reader: The demuxer, whose container `close` closes.
        path: The name of the input, for messages.
        rotate: Clockwise degrees to apply after the stream's own display matrix.
        packets: The packets to decode, if they do not come straight from `packet_reader`.
        settings: Buffer limits.
    """

    def __init__(
        self,
        packet_reader: PacketReader,
        path: Path | str,
        rotate: int = 0,
        packets: Iterable[TimedPacket] | None = None,
        settings: ReadingSettings = READING,
    ) -> None:
        self.gaps: list[Gap] = []
        self._packet_reader, self._settings = packet_reader, settings
        self._codec = packet_reader.stream.codec_context
        self._packets = iter(packet_reader if packets is None else packets)
        self._frame_count = 0
        self._time = 0.0
        self._last_timestamp: int | None = None
        self._damage_range: tuple[float, float] | None = None  # first and latest unhealed damage
        self._packet_index = self._damaged_index = -1
        self._refresh_time: float | None = None  # when intra refresh will have healed the damage
        self._replayed_times: list[int] = []  # of the packets buffered by a seek
        self._first_frames = self._decode_first_frames(path)

        frame, stream = self._first_frames[0], packet_reader.stream
        aspect_ratio = stream.sample_aspect_ratio or self._codec.sample_aspect_ratio or 1
        self._orientation = Orientation.from_frame(frame).rotate_clockwise(rotate)
        width = max(1, round(frame.width * aspect_ratio))
        self.size = self._orientation.transform_size((width, frame.height))
        check_frame_size(path, *self.size)
        self.first_picture = DecodedPicture(frame, self.size, self._orientation)
        self.fps = packet_reader.fps
        self.is_fps_assumed = packet_reader.is_fps_assumed
        self.duration = packet_reader.duration
        self.origin = self.first_timestamp / MICROSECONDS if packet_reader.has_timestamps else None
        self.tags = {**stream.metadata, **packet_reader.container.metadata}

    @classmethod
    def open(
        cls, path: Path, fps: float | None, rotate: int, settings: ReadingSettings
    ) -> "VideoDecoder":
        container = open_container(path)
        try:
            stream = select_video_stream(container, path)
            packet_reader = PacketReader(container, stream, fps, settings)
            return cls(packet_reader, path, rotate, settings=settings)
        except BaseException:
            container.close()
            raise

    @property
    def read_count(self) -> int:
        return self._packet_reader.read_count

    def close(self) -> None:
        self._packet_reader.container.close()

    def read_frames(self, start: float = 0.0) -> Iterator[Frame]:
        """Yield every frame from `start` seconds on, and possibly earlier ones. Call it once."""
        buffered_packets = self._seek(start) if start > 0 and self._can_seek() else []
        yield from map(self._build_frame, self._first_frames)
        self._first_frames = []
        for timed in chain(buffered_packets, self._packets):
            yield from map(self._build_frame, self._decode_packet(timed))
        yield from map(self._build_frame, self._flush())
        missing_seconds = self._packet_reader.missing_tail_seconds
        if missing_seconds or self._packet_reader.demux_error:
            end = self._time + self._frame_interval
            add_gap(self.gaps, end, end + missing_seconds, "the file is cut short")

    @property
    def _frame_interval(self) -> float:
        return self._packet_reader.frame_interval / MICROSECONDS

    @property
    def _has_display_order(self) -> bool:
        """Whether a packet's time is that of its own frame."""
        return self._packet_reader.has_pts or not self._codec.has_b_frames

    def _decode_first_frames(self, path: Path | str) -> list[av.VideoFrame]:
        self.first_timestamp = 0  # microseconds on the packets' clock
        frames: list[av.VideoFrame] = []
        accepted_times: list[int] = []
        lost_count, has_keyframe, has_failed = 0, False, False
        for timed in self._packets:
            has_keyframe |= timed.packet.is_keyframe
            try:
                frames = timed.packet.decode()
            except av.FFmpegError:
                lost_count, has_failed = lost_count + 1, True
                continue
            if not timed.packet.is_discard:
                if frames or has_keyframe:
                    accepted_times.append(timed.time)
                else:
                    lost_count += 1
            if frames:
                self.first_timestamp = timed.time
                break
        else:
            frames = self._flush()
        if not frames:
            cause = "damaged or encrypted" if has_failed or lost_count else "empty"
            raise FgbrError(f"no frame can be decoded; the video is {cause}", path=path)
        if (timestamp := self._get_timestamp(frames[0])) is not None:
            self.first_timestamp = timestamp
        self._opening_count = sum(time >= self.first_timestamp for time in accepted_times)
        if self._has_display_order:  # frames dropped during an initial intra refresh
            lost_count += sum(accepted_times[0] <= t < self.first_timestamp for t in accepted_times)
        if lost_count:
            reason = f"{lost_count} frames before the first cannot be decoded"
            self.gaps.append(Gap(0.0, 0.0, reason))
        # Interlaced video may have a packet for each field.
        self._is_countable = not has_failed and not frames[0].interlaced_frame
        return frames

    def _get_timestamp(self, frame: av.VideoFrame) -> int | None:
        return frame.pts if self._packet_reader.has_pts else frame.dts

    def _to_seconds(self, timestamp: int) -> float:
        return (timestamp - self.first_timestamp) / MICROSECONDS

    def _decode_packet(self, timed: TimedPacket) -> list[av.VideoFrame]:
        self._packet_index, time = timed.index, self._to_seconds(timed.time)
        if timed.loss_start is not None:
            start = self._to_seconds(timed.loss_start)
            add_gap(self.gaps, start, time, "part of the file is unreadable")
            # The packet itself is valid, and heals the picture if it is a keyframe.
            self._mark_damage(start, time - self._frame_interval / 2)
        try:
            frames, is_damaged = timed.packet.decode(), timed.is_corrupt
        except av.FFmpegError:
            frames, is_damaged = [], True
        if is_damaged:
            add_gap(self.gaps, time, time + self._frame_interval, DAMAGE_REASON)
            self._mark_damage(time, time)
        elif (
            self._damage_range
            and timed.entry_index is not None
            and self._damaged_index < timed.entry_index < timed.index
        ):
            self._refresh_time = self._refresh_time or time
        return frames

    def _flush(self) -> list[av.VideoFrame]:
        try:
            return self._codec.decode(None)
        except av.FFmpegError:
            return []

    def _mark_damage(self, start: float, end: float) -> None:
        first, last = self._damage_range or (start, end)
        self._damage_range = min(first, start), max(last, end)
        self._damaged_index, self._refresh_time = self._packet_index, None

    def _build_frame(self, frame: av.VideoFrame) -> Frame:
        timestamp = self._get_timestamp(frame)
        if self._replayed_times and timestamp is not None:  # the decoder drops incomplete frames
            self._frame_count += sum(time < timestamp for time in self._replayed_times)
            self._replayed_times = []
        time = 0.0 if timestamp is None else self._to_seconds(timestamp)
        if time <= self._time and self._frame_count:
            # A whole interval for a frame that is only out of order would delay all later frames.
            is_untimed = timestamp is None or timestamp == self._last_timestamp
            time = round(self._time + (self._frame_interval if is_untimed else _MIN_TIME_STEP), 6)
        self._time, self._last_timestamp = time, timestamp
        self._frame_count += 1
        picture = DecodedPicture(frame, self.size, self._orientation)
        return Frame(self._frame_count, time, picture, self._update_damage(frame, time))

    def _update_damage(self, frame: av.VideoFrame, time: float) -> bool:
        """Return whether `frame` is damaged. Errors propagate until a keyframe or a refresh."""
        if frame.is_corrupt:
            self._mark_damage(time, time)
        if self._damage_range is None or time < self._damage_range[0]:
            return False
        first, last = self._damage_range
        is_refreshed = self._refresh_time is not None and time >= self._refresh_time
        if time > last and (frame.key_frame or is_refreshed):
            add_gap(self.gaps, first, time, DAMAGE_REASON)
            self._damage_range = self._refresh_time = None
            return False
        add_gap(self.gaps, first, time + self._frame_interval, DAMAGE_REASON)
        return True

    def _can_seek(self) -> bool:
        is_countable = self._is_countable and self._codec.name in _COUNTABLE_CODECS
        return is_countable and self._has_display_order

    def _seek(self, start: float) -> list[TimedPacket]:
        """Count packets up to `start` without decoding, and return those still to be decoded.

        A seek in the container would lose the frame numbers. So would damage, which ends the skip.
        """
        parser = VideoCodecContext.create(self._codec.name, "r")
        assert isinstance(parser, VideoCodecContext)
        parser.extradata, parser.skip_frame, parser.thread_count = self._codec.extradata, "ALL", 1
        target_time = self.first_timestamp + start * MICROSECONDS
        buffer: list[TimedPacket] = []
        buffer_bytes = skipped_count = 0
        has_entry_point = False
        for timed in self._packets:
            buffer.append(timed)
            buffer_bytes += timed.packet.size
            if timed.time > target_time or not _is_packet_valid(timed, parser):
                break
            for skipped in trim_to_entry_point(buffer):
                skipped_count += not skipped.packet.is_discard
                buffer_bytes -= skipped.packet.size
                has_entry_point = True
            if buffer_bytes > self._settings.max_seek_buffer_bytes:
                break
        if not has_entry_point:
            return buffer
        self._codec.flush_buffers()
        self._first_frames = []
        self._frame_count = self._opening_count + skipped_count
        self._replayed_times = [timed.time for timed in buffer]
        # Leading frames of an open GOP need the previous GOP, and precede `start` in any case.
        return [timed for timed in buffer if timed.time >= buffer[0].time]


def _is_packet_valid(timed: TimedPacket, parser: VideoCodecContext) -> bool:
    try:
        parser.decode(timed.packet)
    except av.FFmpegError:
        return False
    return timed.loss_start is None and not timed.is_corrupt
