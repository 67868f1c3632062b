"""Finding the packets at which decoding can begin.

With intra refresh, H.264 flags recovery points as keyframes, but the picture is complete only
several frames after one. The bitstream's recovery point message gives the number of frames.
"""

from collections import deque
from collections.abc import Iterator
from typing import Any

import av
from av.video.stream import VideoStream

_START_CODE = b"\0\0\1"
_SLICE_NAL, _IDR_SLICE_NAL, _SEI_NAL = 1, 5, 6
_RECOVERY_POINT_SEI = 6


class EntryPointTracker:
    """Follows one stream's packets in decoding order."""

    def __init__(self, stream: VideoStream) -> None:
        codec = stream.codec_context
        self._is_h264 = codec.name == "h264"
        extradata = codec.extradata or b""
        is_avcc = len(extradata) > 4 and extradata[0] == 1
        self._length_size = (extradata[4] & 3) + 1 if is_avcc else 0
        self._max_time = -(2**63)
        self._reference_count = 0
        self._pending: deque[tuple[int, int]] = deque()  # packet index, reference count needed

    def add_packet(self, packet: "av.Packet[Any]", index: int, time: int) -> int | None:
        """Return the index of the keyframe, if any, whose picture is complete from this packet."""
        if time > self._max_time:  # a lower bound: reordered frames may be references too
            self._max_time = time
            self._reference_count += 1
        if packet.is_keyframe:
            frame_count = self._is_h264 and _read_recovery_count(bytes(packet), self._length_size)
            if not frame_count:
                self._pending.clear()
                return index
            self._pending.append((index, self._reference_count + frame_count + 1))
        entry_index = None
        while self._pending and self._pending[0][1] <= self._reference_count:
            entry_index = self._pending.popleft()[0]
        return entry_index


def _read_recovery_count(data: bytes, length_size: int) -> int:
    """Return the recovery_frame_cnt of an H.264 access unit (section D.1.8), or 0 without one."""
    for unit in _split_nal_units(data, length_size):
        unit_type = unit[0] & 0x1F
        if unit_type in (_SLICE_NAL, _IDR_SLICE_NAL):
            break
        if unit_type == _SEI_NAL:
            payloads = dict(_split_sei_messages(unit[1:].replace(b"\0\0\3", b"\0\0")))
            if payload := payloads.get(_RECOVERY_POINT_SEI):
                bits = int.from_bytes(payload[:4].ljust(4, b"\0"))
                zero_count = min(32 - bits.bit_length(), 15)  # of an Exp-Golomb code
                return max((bits >> (31 - 2 * zero_count)) - 1, 0)
    return 0


def _split_nal_units(data: bytes, length_size: int) -> Iterator[bytes]:
    """`length_size` is the width of each unit's length prefix, or 0 for Annex B start codes."""
    if not length_size:
        yield from filter(None, data.split(_START_CODE)[1:])
        return
    end = 0
    while (start := end + length_size) < len(data):
        end = start + int.from_bytes(data[end:start])
        if end == start:
            return
        yield data[start:end]


def _split_sei_messages(data: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0

    def read_number() -> int:
        nonlocal position
        start = position
        while position < len(data) and data[position] == 0xFF:
            position += 1
        position += 1
        return sum(data[start:position])

    while position + 2 < len(data):
        payload_type, size = read_number(), read_number()
        yield payload_type, data[position : position + size]
        position += size
