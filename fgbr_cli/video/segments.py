"""Decoding a few time ranges of a long recording, in one pass that decodes little else."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress

import av

from fgbr_cli.structures import Picture
from fgbr_cli.video.container import open_container, select_video_stream
from fgbr_cli.video.packets import MICROSECONDS, PacketReader, TimedPacket, trim_to_entry_point
from fgbr_cli.video.picture import DecodedPicture
from fgbr_cli.video.reader import VideoReader

TimeRange = tuple[float, float]  # seconds since the first frame


def decode_segments(
    reader: VideoReader, ranges: Sequence[TimeRange]
) -> Generator[tuple[float, Picture], None, None]:
    """Yield (time, picture) for each frame in the sorted `ranges`, the one after each, and more."""
    pending_ranges = deque(ranges)
    for time, picture in _decode_pictures(reader, pending_ranges):
        yield time, picture
        while pending_ranges and time > pending_ranges[0][1]:
            pending_ranges.popleft()
        if not pending_ranges:
            return


def _decode_pictures(
    reader: VideoReader, pending_ranges: deque[TimeRange]
) -> Iterator[tuple[float, Picture]]:
    size, orientation = reader.first_picture.size, reader.first_picture.orientation
    if reader.origin is not None:
        with open_container(reader.media_path) as container:
            stream = select_video_stream(container, reader.path)
            packets = PacketReader(container, stream, settings=reader.settings)
            if packets.has_pts:
                max_bytes = reader.settings.max_seek_buffer_bytes
                for frame in _decode_frames(packets, pending_ranges, reader.origin, max_bytes):
                    if frame.pts is not None:
                        time = frame.pts / MICROSECONDS - reader.origin
                        yield time, DecodedPicture(frame, size, orientation)
                return
    # Without presentation timestamps, a frame's time comes only from counting frames.
    yield from ((frame.time, frame.picture) for frame in reader)


def _decode_frames(
    packets: PacketReader, pending_ranges: deque[TimeRange], origin: float, max_buffer_bytes: int
) -> Iterator[av.VideoFrame]:
    """Buffer packets until a range needs them, and drop those before an earlier entry point."""
    codec = packets.stream.codec_context
    buffer: list[TimedPacket] = []
    buffer_bytes = 0

    def decode_buffer() -> Iterator[av.VideoFrame]:
        for timed in buffer:
            with suppress(av.FFmpegError):
                yield from codec.decode(timed.packet)
        buffer.clear()

    for timed in packets:
        buffer.append(timed)
        buffer_bytes += timed.packet.size
        is_before_range = timed.time / MICROSECONDS - origin < pending_ranges[0][0]
        if is_before_range and (skipped_packets := trim_to_entry_point(buffer)):
            buffer_bytes -= sum(skipped.packet.size for skipped in skipped_packets)
            codec.flush_buffers()
        if not is_before_range or buffer_bytes > max_buffer_bytes:
            yield from decode_buffer()
            buffer_bytes = 0
    yield from decode_buffer()
    with suppress(av.FFmpegError):
        yield from codec.decode(None)
