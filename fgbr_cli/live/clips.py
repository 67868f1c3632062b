"""Clips of a live camera's events, copied from a bounded buffer of its packets."""

import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import av
from av.video.stream import VideoStream

from fgbr_cli.settings.live import WatchSettings
from fgbr_cli.video.packets import MICROSECONDS, TimedPacket
from fgbr_cli.video.remux import PacketMuxer

_log = logging.getLogger(__name__)

_MAX_GOP_SECONDS = 10.0


@dataclass(eq=False)
class OpenClip:
    """Times are seconds since 1970. The caller advances `event_end`, and sets `has_ended`."""

    muxer: PacketMuxer
    event_start: float
    event_end: float
    next_position: int  # of the next packet to copy, counted over all buffered packets
    has_ended: bool = False
    on_close: Callable[[], None] = lambda: None


class ClipRecorder:
    """Records clips from one connection.

    A clip begins at the last keyframe before its padding, and shows every frame that it stores.
    It is a fragmented MP4 file, which plays while it grows and after a crash.
    """

    def __init__(self, stream: VideoStream, settings: WatchSettings) -> None:
        self._stream, self._clip_settings, self._settings = stream, settings.clip, settings
        # An event is announced after its minimum duration, and a hidden object may yet extend it.
        delay = max(settings.events.min_duration, settings.trajectories.max_age_seconds)
        self._history = (delay + settings.clip.pad + _MAX_GOP_SECONDS) * MICROSECONDS
        self._packets: deque[TimedPacket] = deque()
        self._first_position = self._byte_count = 0
        self._clips: list[OpenClip] = []

    def add_packet(self, timed: TimedPacket) -> None:
        packets = self._packets
        packets.append(timed)
        self._byte_count += timed.packet.size
        while len(packets) > 1 and (
            timed.time - packets[0].time > self._history
            or self._byte_count > self._settings.max_clip_buffer_bytes
        ):
            self._byte_count -= packets.popleft().packet.size
            self._first_position += 1
        for clip in list(self._clips):
            self._extend_clip(clip)

    def open_clip(self, path: Path, event_start: float, event_end: float) -> OpenClip | None:
        """Begin a clip at `path`. Return None if that is impossible or over the limit."""
        offset = self._find_entry_offset((event_start - self._clip_settings.pad) * MICROSECONDS)
        if offset is None or len(self._clips) >= self._settings.max_open_clips:
            return None
        try:
            muxer = PacketMuxer(
                path,
                self._stream,
                self._packets[offset].time,
                is_fragmented=True,
                rotate=self._settings.rotate,
            )
        except (av.FFmpegError, ValueError) as error:  # ValueError: MP4 cannot hold the codec
            _log.warning("%s: cannot be written: %s", path, getattr(error, "strerror", error))
            return None
        clip = OpenClip(muxer, event_start, event_end, self._first_position + offset)
        self._clips.append(clip)
        self._extend_clip(clip)
        return clip

    def call_when_closed(self, clip: OpenClip, callback: Callable[[], None]) -> None:
        """Call `callback` once the file of `clip` is complete, which it may be already."""
        if clip in self._clips:
            clip.on_close = callback
        else:
            callback()

    def close(self) -> None:
        for clip in list(self._clips):
            clip.has_ended = True
            self._extend_clip(clip)
            self._close_clip(clip)

    def _find_entry_offset(self, start: float) -> int | None:
        """Return the last keyframe that gives complete frames from `start`, or else the first."""
        offset_by_index = {
            timed.index: offset
            for offset, timed in enumerate(self._packets)
            if timed.packet.is_keyframe
        }
        offsets = [
            offset_by_index[timed.entry_index]
            for timed in self._packets
            if timed.time <= start and timed.entry_index in offset_by_index
        ]
        return offsets[-1] if offsets else next(iter(offset_by_index.values()), None)

    def _extend_clip(self, clip: OpenClip) -> None:
        pad = self._clip_settings.pad
        max_end = clip.event_start - pad + self._clip_settings.max_length
        end = min(clip.event_end + pad, max_end)
        offset = clip.next_position - self._first_position
        is_complete = offset < 0  # the packets that it needs next have left the buffer
        try:
            for timed in () if is_complete else islice(self._packets, offset, None):
                if timed.time > end * MICROSECONDS:
                    is_complete = clip.has_ended or end == max_end
                    break
                clip.muxer.write(timed)
                clip.next_position += 1
        except av.FFmpegError as error:
            _log.warning("%s: is incomplete: %s", clip.muxer.path, error.strerror)
            is_complete = True
        if is_complete:
            self._close_clip(clip)

    def _close_clip(self, clip: OpenClip) -> None:
        if clip in self._clips:
            self._clips.remove(clip)
            with suppress(av.FFmpegError):  # the fragments that were written still play
                clip.muxer.close()
            clip.on_close()
