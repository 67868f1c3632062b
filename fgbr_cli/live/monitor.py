"""One live camera's thread: it connects, decodes, detects, and reconnects after a failure."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from fgbr_cli.errors import FgbrError
from fgbr_cli.live.address import STDIN_URL, CameraAddress
from fgbr_cli.live.camera import CameraResults, WatchContext
from fgbr_cli.live.capture import Connection
from fgbr_cli.live.clips import ClipRecorder
from fgbr_cli.live.events import Record, build_gap_record
from fgbr_cli.live.store import CameraChanges, CameraState
from fgbr_cli.pipeline.pipeline import Pipeline
from fgbr_cli.scene.shapes import Scene
from fgbr_cli.settings.live import CaptureSettings
from fgbr_cli.structures import Frame, FrameResult, Gap, Source
from fgbr_cli.video.decoder import DAMAGE_REASON, VideoDecoder
from fgbr_cli.video.packets import MICROSECONDS, TimedPacket

_log = logging.getLogger(__name__)

OVERLOAD_REASON = "the machine could not keep up"
_SILENCE_REASON = "the camera sent no frames"
_UNREACHED_REASON = "no video since the run began: {}"
_MIN_GAP_INTERVALS = 3


class CameraMonitor:
    """`run` is the thread's body. The other methods are for the thread that saves the results.

    Args:
        address: The camera.
        pipeline: The networks, which all cameras share.
        scene: The lines and zones of all cameras.
        context: The settings and counters of the run.
        state: What an earlier run left of this camera.
        stop_event: Ends `run`.
        wake_event: Set here when there are records to report, or `run` has ended.

    Attributes:
        failure: The latest cause of missing video.
        error: The exception that ended `run`, if any.
    """

    def __init__(
        self,
        address: CameraAddress,
        pipeline: Pipeline,
        scene: Scene,
        context: WatchContext,
        state: CameraState,
        stop_event: threading.Event,
        wake_event: threading.Event,
    ) -> None:
        self.address = address
        self.frame_count = 0
        self.failure: str | None = None
        self.error: BaseException | None = None
        self.has_ended = False
        self._pipeline, self._scene, self._context, self._state = pipeline, scene, context, state
        self._settings = context.settings
        self._stop_event, self._wake_event = stop_event, wake_event
        self._lock = threading.Lock()  # guards `_results` and `_is_connected`
        self._results: CameraResults | None = None
        self._is_connected = False
        self._is_failure_reported = False
        self._startup_end = math.inf
        self._start_time = time.time()

    @property
    def is_busy(self) -> bool:
        """Whether results may still come. After `stop_event`, False is final."""
        with self._lock:
            return self._is_connected

    @property
    def has_gaps(self) -> bool:
        return self.failure is not None or bool(self._results and self._results.has_gaps)

    def run(self) -> None:
        try:
            self._retry_connections()
        except FgbrError as error:  # no retry would help, as with a scene that does not fit
            self.failure = str(error).removeprefix(f"{self.address.name}: ")
            _log.warning("%s: is not watched: %s", self.address.name, self.failure)
            self._begin_outage(f"the camera was stopped: {self.failure}")
        except BaseException as error:
            self.error = error
        finally:
            self.has_ended = True
            self._wake_event.set()

    def collect(self, is_final: bool = False) -> tuple[CameraChanges | None, list[Record]]:
        """Remove and return what is to be saved, and what is to be reported after that."""
        with self._lock:
            if self._results is None:
                if not (is_final and self.failure):
                    return None, []
                gap = Gap(self._start_time, time.time(), _UNREACHED_REASON.format(self.failure))
                return None, [build_gap_record(self.address.name, gap, self._context.timezone)]
            if is_final or self.has_ended:
                self._results.finish_objects()
            if is_final:
                self._results.end_outage(time.time())
            return self._results.take_changes(time.time()), self._results.take_records()

    def _retry_connections(self) -> None:
        capture = self._settings.capture
        delay = capture.min_retry_seconds
        while not self._stop_event.is_set():
            start_time, frame_count = time.monotonic(), self.frame_count
            failure, is_recording = self._read_connection()
            if failure is None:
                return
            is_stable = time.monotonic() - start_time > capture.max_retry_seconds
            if is_stable and self.frame_count > frame_count:
                delay = capture.min_retry_seconds
            if failure != self.failure or not self._is_failure_reported:
                action = "" if is_recording else "; retrying"
                _log.warning("%s: %s%s", self.address.name, failure, action)
            self.failure, self._is_failure_reported = failure, True
            if is_recording:
                return
            self._begin_outage(f"the connection was lost: {failure}")
            self._stop_event.wait(delay)
            delay = min(2 * delay, capture.max_retry_seconds)

    def _begin_outage(self, reason: str) -> None:
        with self._lock:
            if self._results and not self._results.outage_reason:
                self._results.outage_reason = reason

    def _read_connection(self) -> tuple[str | None, bool]:
        """Return why the connection failed, if it did, and whether it was to a recording."""
        min_time = self._results.end_time if self._results else self._state.end_time
        try:
            connection = Connection(
                self.address, self._settings, self._stop_event, min_time, self._get_max_lag
            )
        except FgbrError as error:
            return error.message, self.address.url == STDIN_URL
        with connection, ExitStack() as stack:
            with self._lock:
                if self._stop_event.is_set():
                    return None, connection.is_recording
                self._is_connected = True
            stack.callback(setattr, self, "_is_connected", False)
            clip_recorder = None
            if self._settings.clips:
                clip_recorder = ClipRecorder(connection.packet_reader.stream, self._settings)
                stack.callback(self._close_clips, clip_recorder)
            packets = self._record_packets(connection, clip_recorder)
            try:
                decoder = VideoDecoder(
                    connection.packet_reader, self.address.name, self._settings.rotate, packets
                )
            except FgbrError as error:
                failure = connection.failure or error.message
                return None if self._stop_event.is_set() else failure, connection.is_recording
            results = self._prepare_results(decoder, connection)
            with self._lock:
                results.clip_recorder = clip_recorder
            self._process_frames(decoder, connection, results)
            if connection.is_recording or self._stop_event.is_set():
                with self._lock:
                    results.finish_objects()
            return connection.failure, connection.is_recording

    def _close_clips(self, clip_recorder: ClipRecorder) -> None:
        """Detach the recorder too, as its stream is about to be closed."""
        with self._lock:
            if self._results:
                self._results.clip_recorder = None
            clip_recorder.close()

    def _prepare_results(self, decoder: VideoDecoder, connection: Connection) -> CameraResults:
        """Keep the background and the tracks across a reconnection, unless the size changed."""
        name, settings = self.address.name, self._settings
        self._is_failure_reported = False
        width, height = decoder.size
        self._context.report_status(f"{name}: {width}x{height} from {self.address.display_url}")
        if self._results and self._results.source.size == decoder.size:
            return self._results
        layout = self._scene.resolve(decoder.size, name)
        is_fps_assumed = decoder.is_fps_assumed and not connection.uses_arrival_times
        if is_fps_assumed:
            _log.warning("%s: has no timestamps; times assume %g fps", name, decoder.fps)
        provenance = replace(
            self._pipeline.build_provenance(), fps=settings.fps, rotate=settings.rotate
        )
        source = Source(
            name, *decoder.size, fps=decoder.fps, fps_assumed=is_fps_assumed, provenance=provenance
        )
        self._origin = decoder.first_timestamp / MICROSECONDS
        self._stream_state = self._pipeline.create_state()
        self._startup_end = time.monotonic() + settings.capture.startup_seconds
        with self._lock:
            if self._results:
                self._results.set_view(source, layout)
            else:
                start = self._origin
                if self.failure:
                    start = min(max(self._start_time, self._state.end_time), start)
                self._results = CameraResults(
                    name, source, layout, self._context, self._state, start
                )
                if self.failure:
                    self._results.outage_reason = _UNREACHED_REASON.format(self.failure)
            return self._results

    def _process_frames(
        self, decoder: VideoDecoder, connection: Connection, results: CameraResults
    ) -> None:
        settings, connection_origin = self._settings, decoder.first_timestamp / MICROSECONDS
        stream = self._pipeline.open_stream(
            results.source,
            pictures=settings.clips,
            ignored=results.layout.ignored,
            state=self._stream_state,
        )
        previous_time = -math.inf
        for frame in decoder.read_frames():
            if connection.is_recording and frame.time >= (settings.duration or math.inf):
                break
            decoder.gaps.clear()  # they are derived from the frames here, and must not accumulate
            frame_time = connection_origin + frame.time
            interval = connection.packet_reader.frame_interval / MICROSECONDS
            min_gap = _get_min_gap(connection, interval, settings.capture)
            is_after_gap = min_gap < frame_time - previous_time < math.inf
            with self._lock:
                if is_after_gap:
                    reason = OVERLOAD_REASON if connection.has_skipped else _SILENCE_REASON
                    results.outage_reason, connection.has_skipped = reason, False
                gap = results.end_outage(frame_time)
                if frame.damaged:
                    results.add_gap(
                        min(results.end_time, frame_time), frame_time + interval, DAMAGE_REASON
                    )
                results.end_time = frame_time + interval
            if gap:
                message = "%(camera)s: %(start)s to %(end)s was not analyzed: %(reason)s"
                _log.warning(message, gap)
            previous_time = frame_time
            self.frame_count += 1
            # In this order, the first connection's times are exactly those of a file.
            stream_time = connection_origin - self._origin + frame.time
            frame = Frame(self.frame_count, stream_time, frame.picture, frame.damaged)
            self._add_results(results, stream.submit(frame))
        self._add_results(results, stream.flush())

    def _add_results(self, results: CameraResults, frame_results: list[FrameResult]) -> None:
        with self._lock:
            for result in frame_results:
                results.add_result(replace(result, time=self._origin + result.time))
            if results.has_records:
                self._wake_event.set()

    def _get_max_lag(self) -> float:
        capture = self._settings.capture
        is_starting = time.monotonic() < self._startup_end
        return capture.max_startup_lag_seconds if is_starting else capture.max_lag_seconds

    def _record_packets(
        self, connection: Connection, clip_recorder: ClipRecorder | None
    ) -> Iterator[TimedPacket]:
        for timed in connection:
            if clip_recorder:
                with self._lock:  # `collect` may open a clip
                    clip_recorder.add_packet(timed)
            yield timed


def _get_min_gap(connection: Connection, interval: float, settings: CaptureSettings) -> float:
    """Return the seconds between two frames above which video is missing."""
    if connection.has_skipped:
        return 1.5 * interval
    if connection.uses_arrival_times:  # no frame rate is stated, so only a timeout is a gap
        return math.inf
    return max(settings.min_gap_seconds, _MIN_GAP_INTERVALS * interval)
