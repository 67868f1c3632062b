"""The stream processor: the frames of one camera in, their tracked detections out."""

import logging
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fgbr_cli.background.model import BackgroundModel
from fgbr_cli.background.stabilization import IDENTITY
from fgbr_cli.background.thumbnails import StillnessTest
from fgbr_cli.detection.detector import Detector, DetectorInput
from fgbr_cli.inference.engine import DeviceImage
from fgbr_cli.pipeline.changes import ChangeDetector
from fgbr_cli.pipeline.inference import EMPTY_RESULT, InferenceRequest, InferenceResult
from fgbr_cli.pipeline.intervals import DistinctFrame, Interval, bisect_interval
from fgbr_cli.pipeline.results import ResultQueue, transform_detections
from fgbr_cli.pipeline.scheduler import DetectionScheduler
from fgbr_cli.pipeline.state import DEFAULT_FPS, StreamState
from fgbr_cli.settings.detection import PRESETS, DetectionSettings, PipelineSettings
from fgbr_cli.structures import Array, Detections, Frame, FrameResult, Source
from fgbr_cli.tracking.association import Association
from fgbr_cli.tracking.attributes import AttributeSampler
from fgbr_cli.tracking.flow import measure_image_motion
from fgbr_cli.tracking.smoothing import TrackedFrame, TrackSmoother

_log = logging.getLogger(__name__)
_PAN_WARNING = "%s: the camera moves at %.1f s; slow objects have no track ids while it does"
_MAX_PAN_DELAY = 0.5  # seconds
_INITIAL_PASS_COUNT = 2  # over everything; they are flipped differently, and confirm the tracks


@dataclass(frozen=True)
class StreamOptions:
    refine: bool = True  # False runs the first stage alone, and labels every box "object"
    pictures: bool = False  # whether results carry their frames
    ignored: Sequence[Array] = ()  # (k, 2) polygons whose boxes are dropped


@dataclass
class StreamOutput:
    requests: list[InferenceRequest] = field(default_factory=list)  # to be run
    results: list[FrameResult] = field(default_factory=list)  # finished frames, in order


class StreamProcessor:
    """Detects and tracks objects in the frames of one camera. It owns no reader, thread or file.

    The caller runs every request that it receives, in any order and batch. After each call, it
    passes the result of `awaited_request` to `complete_inference` until there is none. Feedback
    thus has a fixed order, and the results depend only on the frames.

    Tracking works in stabilized coordinates, and each frame's jitter is added to its result.
    """

    def __init__(
        self,
        source: Source,
        detector: Detector,
        sampler: AttributeSampler,
        state: StreamState,
        options: StreamOptions,
        settings: DetectionSettings,
        tuning: PipelineSettings,
    ) -> None:
        assert state.background is not None
        self._background: BackgroundModel = state.background
        self._source, self._detector, self._sampler, self._state = source, detector, sampler, state
        self._options, self._conf, self._tuning = options, settings.conf, tuning
        self._results = ResultQueue(source.size, settings.classes, options.refine, options.pictures)
        preset = PRESETS[settings.preset]
        self._every_frame = settings.every_frame or not preset.max_interval
        self._scheduler = DetectionScheduler(preset, source.fps, tuning.scheduling)
        sizes = source.size, detector.input_size, detector.canvas_size
        self._changes = ChangeDetector(*sizes, tuning.scheduling)
        self._smoother = TrackSmoother(source.size, tuning.smoothing, settings.conf)
        self._open_frames: list[DistinctFrame] = []  # since the last scheduled detection frame
        self._pending: deque[Interval] = deque()  # scheduled, and not yet tracked
        self._latest: DistinctFrame | None = None
        self._tracked: DistinctFrame | None = None  # the last detection frame that was tracked
        self._tracked_result = EMPTY_RESULT
        self._time = self._scheduled_time = self._learning_time = -math.inf
        self._camera_speeds: deque[float] = deque(maxlen=3)  # tracks are slower to come to rest
        self._stillness_test: StillnessTest | None = None  # against the last background update
        self._downloaded: tuple[DeviceImage, Array] = None, np.zeros(0)  # the latest background
        self._request_count = 0
        self._is_flushing = self._has_warned = False

    @property
    def awaited_request(self) -> InferenceRequest | None:
        """The request whose result is needed before the next frame, if there is one."""
        return self._pending[0].request if self._must_track_oldest() else None

    def submit_frame(self, frame: Frame) -> StreamOutput:
        assert self.awaited_request is None
        settings, output = self._tuning.scheduling, StreamOutput()
        self._time = self._state.advance_clock(frame.time)
        self._add_frame(frame)
        pixel_count = len(self._open_frames) * math.prod(self._source.size)
        if self._open_frames and (
            self._every_frame
            or self._scheduler.is_scheduled(self._time - self._scheduled_time)
            or pixel_count >= settings.max_interval_pixels
        ):
            self._schedule_interval(output)
        return self._track_frames(output)

    def complete_inference(self, result: InferenceResult) -> StreamOutput:
        """Take the result of `awaited_request`."""
        pending = self._pending[0]
        pending.result = result
        if result.output.has_tile_objects:
            self._scheduler.record_tile_object(pending.frames[-1].time)
        return self._track_frames(StreamOutput())

    def flush(self) -> StreamOutput:
        """End the stream. The remaining results follow as the last requests are completed."""
        output, self._is_flushing = StreamOutput(), True
        if self._open_frames:
            self._schedule_interval(output)
        return self._track_frames(output)

    def _add_frame(self, frame: Frame) -> None:
        """Append `frame` to the open interval, or count it as a repeat of the latest one."""
        changes, latest = self._changes, self._latest
        thumbnail = frame.picture.gray(changes.thumbnail_size)
        tau = self._background.estimate_tau(thumbnail)
        if tau != IDENTITY:
            thumbnail = tau.invert().warp(thumbnail)
        self._results.add_frame(frame, tau, self._background.camera_panning)
        seconds = self._time - latest.time if latest else math.inf
        is_recent = seconds < self._tuning.scheduling.max_repeat_seconds
        if latest is None:
            changes.update_thresholds(thumbnail)
        elif (
            is_recent
            and not self._every_frame
            and not changes.has_changed(thumbnail, latest.thumbnail)
        ):
            latest.repeat_count += 1
            return
        is_steady = latest and tau.distance_to(latest.tau) < self._tuning.scheduling.max_flow_jitter
        has_flow = is_steady and is_recent and not frame.damaged
        previous_picture = latest.frame.picture if latest and has_flow else None
        if not 0 < seconds < math.inf:
            seconds = 1 / (self._source.fps or DEFAULT_FPS)
        self._latest = DistinctFrame(frame, self._time, thumbnail, tau, previous_picture, seconds)
        self._open_frames.append(self._latest)

    def _schedule_interval(self, output: StreamOutput) -> None:
        """Make the last frame of the open interval a detection frame."""
        frames, self._open_frames = self._open_frames, []
        last, model = frames[-1], self._background
        self._scheduled_time = last.time
        regions = None
        if not self._every_frame:
            force_whole = self._request_count < _INITIAL_PASS_COUNT or last.is_displaced
            force_whole |= self._scheduler.is_dense(last.time)
            regions = self._changes.schedule_regions(last.thumbnail, last.time, force_whole)
            if model.camera_panning and not regions:
                regions = None  # only a background update can find that the pan has ended
        pending = Interval(frames, model.background, model.camera_panning, regions)
        if regions is None or len(regions):
            inputs = self._detector.prepare_input(last.frame.picture)
            pending.background = self._update_background(last, inputs)
            pending.is_panning = model.camera_panning
            self._create_request(pending, inputs, output)
        pending.background_tau = model.tau
        self._pending.append(pending)
        if pending.is_panning:  # a pan is recognized some frames after its start
            start_time = max(model.pan_start_time, last.time - _MAX_PAN_DELAY)
            for each in self._pending:
                each.is_panning |= each.frames[-1].time > start_time
        if pending.is_panning and not self._has_warned:
            self._has_warned = True
            _log.warning(_PAN_WARNING, self._source.path, last.frame.time)

    def _update_background(self, frame: DistinctFrame, inputs: DetectorInput) -> DeviceImage:
        model, test = self._background, self._stillness_test
        if test and model.can_skip_update(frame.time) and test.is_still(frame.thumbnail):
            tau = frame.tau if model.camera_jittering else model.tau
            return model.warp_background(tau, inputs.device_image)
        if model.is_update_scheduled(frame.time):
            self._stillness_test = StillnessTest(frame.thumbnail)
        return model.update(inputs.image, frame.time, frame.frame.damaged, inputs.device_image)

    def _create_request(
        self, pending: Interval, inputs: DetectorInput, output: StreamOutput
    ) -> None:
        last = pending.frames[-1]
        is_dense = self._scheduler.is_dense(last.time)  # then flipped as in every-frame detection
        inputs = replace(
            inputs,
            background=pending.background,
            # Alternate frames are flipped, so that their errors partly cancel in the smoother.
            flip=(last.frame.number - 1 if is_dense else self._request_count) % 2 == 1,
            regions=pending.regions,
            # An inserted frame only has to continue the tracks.
            use_coarse_pass=not pending.is_inserted,
            use_tiles=not pending.is_inserted and self._scheduler.schedule_tiles(last.time),
            time=last.time,
            refinements=self._tracked_result.output.refinements,
        )
        if self._downloaded[0] is not pending.background:
            self._downloaded = (
                pending.background,
                self._detector.engine.download(pending.background),
            )
        pending.request = InferenceRequest(
            self._detector,
            inputs,
            self._downloaded[1],
            self._options.refine,
            self._options.ignored,
            (last.previous_picture, last.frame.picture) if last.previous_picture else None,
            self._tuning.scheduling.min_object_score,
            self._state.tracker.predict_established_boxes(last.time, last.frame_seconds),
        )
        self._request_count += 1
        output.requests.append(pending.request)

    def _must_track_oldest(self) -> bool:
        """Whether the oldest pending detection frame must be tracked before the next frame."""
        settings, count = self._tuning.scheduling, len(self._pending)
        if not count:
            return False
        oldest = self._pending[0]
        is_old = self._time - oldest.frames[-1].time > settings.max_pending_seconds
        return (
            self._is_flushing
            or oldest.request is None
            or oldest.bisection is not None
            or count > settings.max_pending_count
            or (is_old and count > 1)
        )

    def _track_frames(self, output: StreamOutput) -> StreamOutput:
        """Track the pending frames that may wait no longer, up to one that awaits its inference."""
        while self._must_track_oldest():
            pending = self._pending[0]
            if pending.request and pending.result is None:
                return output
            last, tracker = pending.frames[-1], self._state.tracker
            result = pending.merge_result(self._tracked_result, self._detector, self._tuning.stages)
            detections = transform_detections(
                result.output.detections, last.tau.invert(), self._source.size
            )
            count = int((detections.scores >= self._tuning.stages.min_track_score).sum())
            association = tracker.match(
                detections[:count], last.time, result.features[:count], last.frame_seconds
            )
            if not self._bisect_interval(pending, association, output):
                self._pending.popleft()
                if not pending.is_inserted:
                    self._tracked_result = result
                untracked = detections[count : max(count, (detections.scores >= self._conf).sum())]
                tracked = self._apply_association(pending, association, untracked)
                output.results += self._results.finish_frames(self._smoother.add_frame(tracked))
        if self._is_flushing:
            repeat_count = self._tracked.repeat_count if self._tracked else 0
            output.results += self._results.finish_frames(self._smoother.flush(repeat_count))
        return output

    def _bisect_interval(
        self, pending: Interval, association: Association, output: StreamOutput
    ) -> bool:
        is_dense = self._scheduler.is_dense(association.time)
        inserted = self._tracked and bisect_interval(
            self._tracked, pending, association, self._changes, is_dense, self._tuning
        )
        if inserted:
            picture = inserted.frames[-1].frame.picture
            self._create_request(inserted, self._detector.prepare_input(picture), output)
            self._pending.appendleft(inserted)
        return inserted is not None

    def _apply_association(
        self, pending: Interval, association: Association, untracked: Detections
    ) -> TrackedFrame:
        """Update the tracks, and from them the background's feedback and the scheduler."""
        previous, last, tracker = self._tracked, pending.frames[-1], self._state.tracker
        camera_speed = self._measure_camera_speed(last, association) if pending.is_panning else None
        tracks = tracker.apply(association, camera_speed, pending.is_inserted)
        detections = replace(association.detections, tracks=tracks["serial"])
        shown = transform_detections(detections, last.tau, self._source.size)
        learning_interval = self._tuning.scheduling.learning_interval
        is_learning = (
            not pending.is_inserted and last.time >= self._learning_time + learning_interval
        )
        if is_learning:
            self._learning_time = last.time
            self._background.feed_back(shown, last.time, pending.background_tau)
        if pending.request and self._options.refine:
            inputs = pending.request.inputs
            is_continuous = ~np.isnan(association.features.flow[:, 0])
            self._sampler.sample_classes(tracks, shown, inputs.picture, is_continuous)
            self._sampler.sample_colors(
                tracks, shown, inputs.image, pending.request.background, last.time
            )
            tracker.store_tracks(tracks)
        is_high_score = detections.scores >= self._tuning.tracking.high_score_threshold
        strong_tracks = tracks.compress(is_high_score)
        self._scheduler.check_frame_steps(strong_tracks, last.time, last.frame_seconds)
        if not (self._every_frame or pending.is_inserted):
            self._scheduler.update_interval(strong_tracks, last.time)
            min_score = self._tuning.scheduling.min_object_score
            self._changes.set_known_boxes(detections.boxes[detections.scores >= min_score])
            if is_learning and previous and not pending.is_panning:
                boxes = association.get_paths(previous.time, min_score).reshape(-1, 4)
                self._changes.update_noise(previous.thumbnail, last.thumbnail, boxes)
        self._tracked = last
        earlier = [previous.time] * previous.repeat_count if previous else []
        times = [each.time for each in pending.frames[:-1] for _ in range(each.repeat_count + 1)]
        labels, colors = self._sampler.get_attributes(tracks)
        detections = replace(detections, tracks=tracks["id"], labels=labels, colors=colors)
        output_times = [*earlier, *times, last.time]
        return TrackedFrame(
            last.time, output_times, detections, tracks, untracked, pending.is_inserted
        )

    def _measure_camera_speed(self, frame: DistinctFrame, association: Association) -> float:
        """Return the image's recent peak speed, in source pixels per second."""
        if self._tracked is None or frame.time <= self._tracked.time:
            return math.inf
        scale = self._source.width / frame.thumbnail.shape[1]
        paths = association.get_paths(self._tracked.time, self._tuning.scheduling.min_object_score)
        pixels = measure_image_motion(
            self._tracked.thumbnail, frame.thumbnail, paths.reshape(-1, 4) / scale
        )
        # The thumbnails are stabilized, so they lack the part of the motion that tau has.
        pixels = pixels * scale + frame.tau.distance_to(self._tracked.tau) * self._source.width
        self._camera_speeds.append(pixels / (frame.time - self._tracked.time))
        return max(self._camera_speeds)
