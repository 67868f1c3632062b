"""One connection to a camera: a thread receives packets, and the caller's thread decodes them."""

import errno
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Self

import av
from av.container import InputContainer

from fgbr_cli.errors import FgbrError
from fgbr_cli.live.address import STDIN_URL, CameraAddress
from fgbr_cli.live.clock import WallClock
from fgbr_cli.settings.live import CaptureSettings, WatchSettings
from fgbr_cli.settings.video import READING
from fgbr_cli.video.container import (
    ALLOWED_FORMATS,
    DEMUXER_OPTIONS,
    open_stdin_container,
    select_video_stream,
)
from fgbr_cli.video.packets import MICROSECONDS, PacketReader, TimedPacket

_POLL_SECONDS = 0.1  # between checks of the stop event while no packet arrives
_RTSP_OPTIONS = {
    "format_whitelist": ",".join(("rtsp", *ALLOWED_FORMATS)),
    "rtsp_transport": "tcp",  # UDP loses packets whenever the network or the machine is busy
    "allowed_media_types": "video",
}
_HTTP_OPTIONS = {
    # Requests, which may hold credentials, go to the given address only.
    "http_proxy": "none",
    "max_redirects": "0",
    "analyzeduration": "1000000",
}


class Connection:
    """Iterates over a camera's packets, with their times in microseconds since 1970.

    A live camera is never slowed down: packets that the caller is too late for are skipped, up to
    a keyframe. A recording (standard input, or a URL with a length) is read without loss,
    as if it had begun when it was opened.

    Args:
        address: The camera.
        settings: The frame rate override and the capture limits.
        stop_event: Ends the iteration, after the packets that are already queued.
        min_time: Seconds since 1970 that every packet must follow.
        get_max_lag: Returns the seconds for which a packet may be queued.

    Attributes:
        has_skipped: Packets were skipped. The caller resets it.
        failure: Why the stream ended, if that was not at its declared end or by `stop_event`.
    """

    def __init__(
        self,
        address: CameraAddress,
        settings: WatchSettings,
        stop_event: threading.Event,
        min_time: float,
        get_max_lag: Callable[[], float],
    ) -> None:
        self._settings, self._stop_event = settings.capture, stop_event
        self._min_time, self._get_max_lag = min_time, get_max_lag
        is_stdin = address.url == STDIN_URL
        container = open_stdin_container() if is_stdin else _open_url(address, settings.capture)
        try:
            self.is_recording = is_stdin or _is_finite(container)
            stream = select_video_stream(container, address.display_url)
            # Retrying a failed read would only repeat its timeout.
            reading = READING if is_stdin else replace(READING, max_demux_failures=1)
            self.packet_reader = PacketReader(container, stream, settings.fps, reading)
        except BaseException:
            container.close()
            raise
        self.uses_arrival_times = self.packet_reader.is_fps_assumed and not self.is_recording
        self.has_skipped = False
        self.failure: str | None = None
        self._queue: deque[tuple[TimedPacket, float]] = deque()  # with monotonic arrival times
        self._queue_bytes = 0
        self._condition = threading.Condition()
        self._error: Exception | None = None
        self._is_receiving, self._is_closed = True, False
        threading.Thread(target=self._receive, name="fgbr-capture", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Do not wait for the thread, which may be blocked: the last of the two closes."""
        with self._condition:
            self._is_closed = True
            self._queue.clear()
            self._condition.notify_all()
            if not self._is_receiving:
                self.packet_reader.container.close()

    def __iter__(self) -> Iterator[TimedPacket]:
        next_index, end_time = 0, 0
        while item := self._get_packet():
            timed, arrival_time = item
            lag, max_lag = time.monotonic() - arrival_time, self._get_max_lag()
            if timed.index != next_index:
                if not timed.packet.is_keyframe or lag > max_lag / 2:
                    continue
                timed.loss_start, self.has_skipped = min(end_time or timed.time, timed.time), True
            elif lag > max_lag and not self.is_recording:
                continue
            next_index = timed.index + 1
            end_time = max(end_time, timed.time + round(self.packet_reader.frame_interval))
            yield timed

    def _get_packet(self) -> tuple[TimedPacket, float] | None:
        with self._condition:
            while not self._queue and self._is_receiving and not self._stop_event.is_set():
                self._condition.wait(_POLL_SECONDS)
            if self._error:
                raise self._error
            if not self._queue or (self.is_recording and self._stop_event.is_set()):
                return None
            item = self._queue.popleft()
            self._queue_bytes -= item[0].packet.size
            self._condition.notify_all()
            return item

    def _receive(self) -> None:
        try:
            for timed in self._read_timed_packets():
                if not self._put_packet(timed):
                    return
            reader = self.packet_reader
            if reader.demux_error is not None:
                self.failure = describe_network_error(reader.demux_error)
            elif reader.missing_tail_seconds or not self.is_recording:
                self.failure = "the stream ended"
        except av.FFmpegError as error:  # it concerns this camera only, and may quote the URL
            self.failure = describe_network_error(error)
        except Exception as error:
            self._error = error
        finally:
            with self._condition:
                self._is_receiving = False
                self._condition.notify_all()
                if self._is_closed:
                    self.packet_reader.container.close()

    def _put_packet(self, timed: TimedPacket) -> bool:
        """Queue a packet within the memory limit, and return whether to continue."""
        with self._condition:
            while self._queue and self._queue_bytes > self._settings.max_queue_bytes:
                if self.is_recording:
                    self._condition.wait()
                else:
                    self._queue_bytes -= self._queue.popleft()[0].packet.size
            if self._is_closed or self._stop_event.is_set():
                return False
            self._queue.append((timed, time.monotonic()))
            self._queue_bytes += timed.packet.size
            self._condition.notify_all()
            return True

    def _read_timed_packets(self) -> Iterator[TimedPacket]:
        if self.is_recording:
            offset = None
            for timed in self.packet_reader:
                if offset is None:
                    offset = round(max(time.time(), self._min_time) * MICROSECONDS) - timed.time
                yield _shift_packet(timed, offset)
            return
        clock = WallClock(self._settings, self._min_time)
        # Probing has buffered the first packets, so only the last of that burst arrives on time.
        pending: list[tuple[TimedPacket, float]] = []
        release_time = time.monotonic() + self._settings.calibration_seconds

        def release_pending() -> Iterator[TimedPacket]:
            for timed, timestamp in pending:
                dts = round(clock.convert(timestamp) * MICROSECONDS)
                yield _shift_packet(timed, dts - (timed.packet.dts or 0))
            pending.clear()

        for timed in self.packet_reader:
            timestamp = (timed.packet.dts or 0) / MICROSECONDS
            if self.uses_arrival_times:
                timestamp = time.monotonic()
            clock.add_arrival(timestamp, time.time())
            pending.append((timed, timestamp))
            if time.monotonic() >= release_time:
                yield from release_pending()
        yield from release_pending()


def describe_network_error(error: Exception) -> str:
    """Return the cause alone: PyAV's full message includes the URL with its password."""
    if isinstance(error, TimeoutError | av.ExitError):
        return "no data arrived in time"
    if isinstance(error, av.InvalidDataError):
        return "the data is not a video stream that fgbr reads (playlists are not followed)"
    if getattr(error, "errno", None) == errno.EIO:
        return "the camera closed the connection"
    return getattr(error, "strerror", None) or type(error).__name__


def _is_finite(container: InputContainer) -> bool:
    """Whether a URL names a file, which a reconnection would count again."""
    if container.format.name == "rtsp":
        return bool(container.duration)
    # Live fragmented MP4 has a duration, and some MJPEG cameras declare a fictitious length.
    return container.format.name != "mpjpeg" and (container.size or 0) > 0


def _open_url(address: CameraAddress, settings: CaptureSettings) -> InputContainer:
    options = _RTSP_OPTIONS if address.url.startswith("rtsp") else _HTTP_OPTIONS
    try:
        return av.open(
            address.url,
            options=DEMUXER_OPTIONS | options | {"fpsprobesize": "3"},
            timeout=(settings.connect_timeout_seconds, settings.read_timeout_seconds),
        )
    except (av.FFmpegError, OSError) as error:
        raise FgbrError(describe_network_error(error), path=address.display_url) from None


def _shift_packet(timed: TimedPacket, offset: int) -> TimedPacket:
    packet = timed.packet
    packet.dts = (packet.dts or 0) + offset
    if packet.pts is not None:
        packet.pts += offset
    if timed.loss_start is not None:
        timed.loss_start += offset
    timed.time += offset
    return timed
