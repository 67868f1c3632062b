"""The Python interface to detection, tracking and background subtraction."""

import logging
import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from fgbr_cli.detection.detector import Detector
from fgbr_cli.inference.camera_fingerprint import matches_camera
from fgbr_cli.inference.engine import Engine
from fgbr_cli.inference.weights import Weights, get_weights_path
from fgbr_cli.pipeline.engines import select_engine
from fgbr_cli.pipeline.inference import InferenceQueue
from fgbr_cli.pipeline.orientation import OrientationCheck
from fgbr_cli.pipeline.processor import StreamOptions, StreamProcessor
from fgbr_cli.pipeline.state import StreamState
from fgbr_cli.pipeline.stream import Stream
from fgbr_cli.settings.classes import CLASSES, LABELS, OBJECT, STAGE_CLASSES
from fgbr_cli.settings.detection import PRESETS, DetectionSettings, PipelineSettings
from fgbr_cli.storage.cache import compute_cache_key
from fgbr_cli.structures import Array, Frame, FrameResult, Provenance, Size, Source
from fgbr_cli.tracking.attributes import AttributeSampler
from fgbr_cli.video.reader import VideoReader
from fgbr_cli.video.sources import VideoInput, open_source, sample_frames

if TYPE_CHECKING:
    from fgbr_cli.background.subtraction import Subtraction
    from fgbr_cli.detection.cascade import Cascade

_log = logging.getLogger(__name__)
_DEFAULTS, _DEFAULT_TUNING = DetectionSettings(), PipelineSettings()
_OTHER_CAMERA = "%s: does not look like the camera that %s was adapted to; objects may be missed"


class Pipeline:
    """FG-BR Net on fixed-camera video. The networks load on first use.

    Args:
        conf: the score, from 0 to 1, below which boxes are not reported.
        classes: the names of the classes that are reported.
        weights: a `.fgbr` file, in place of the shipped weights.
        preset: "fast", "default" or "accurate".
        every_frame: run the first stage on every whole frame, and interpolate nothing.
        device: "auto", "cpu", "cuda" or "cuda:N".
        engine: "auto", "openvino" or "torch".
        threads: the number of cores for the networks; the default is all.
        tuning: the settings of the stages, for experiments.
    """

    def __init__(
        self,
        *,
        conf: float = _DEFAULTS.conf,
        classes: Sequence[str] = _DEFAULTS.classes,
        weights: Path | str | None = None,
        preset: str = _DEFAULTS.preset,
        every_frame: bool = False,
        device: str = _DEFAULTS.device,
        engine: str = _DEFAULTS.engine,
        threads: int | None = None,
        tuning: PipelineSettings = _DEFAULT_TUNING,
    ) -> None:
        self.settings = DetectionSettings(
            conf=conf,
            classes=tuple(classes),
            weights=Path(weights) if weights else None,
            preset=preset,
            every_frame=every_frame,
            device=device,
            engine=engine,
            threads=threads,
        )
        self.tuning = tuning
        self._state: StreamState | None = None  # after the last call of `detect` or `propose`
        self._detectors: dict[tuple[Size, float], Detector] = {}
        self._lock = threading.Lock()

    @cached_property
    def weights(self) -> Weights:
        return Weights.load(get_weights_path(self.settings.weights))

    @cached_property
    def engine(self) -> Engine:
        return select_engine(self.weights, self.settings)

    @property
    def searched_classes(self) -> tuple[str, ...]:
        """The selected classes that the weights can report."""
        known = CLASSES if self.weights.recipe.has_classifier else STAGE_CLASSES
        return tuple(name for name in self.settings.classes if name in known)

    def detect(
        self,
        video: VideoInput,
        *,
        fps: float | None = None,
        pictures: bool = False,
        ignored: Sequence[Array] = (),
        carry_on: bool = False,
    ) -> Iterator[FrameResult]:
        """Run both stages and the tracker, and yield a result for every frame.

        Args:
            video: a path, a `VideoReader`, or an iterable of (height, width, 3) uint8 RGB arrays
                or of (time in seconds, array) pairs.
            fps: frames per second, for arrays without times.
            pictures: whether each result carries its frame.
            ignored: (k, 2) polygons in pixels. Boxes that lie mostly inside them are dropped.
            carry_on: keep the background and the tracks of the previous call.
        """
        options = StreamOptions(refine=True, pictures=pictures, ignored=ignored)
        return self._process_video(video, fps, options, self.settings, carry_on)

    def propose(
        self,
        video: VideoInput,
        *,
        fps: float | None = None,
        pictures: bool = False,
        ignored: Sequence[Array] = (),
        carry_on: bool = False,
    ) -> Iterator[FrameResult]:
        """Like `detect`, but with the first stage alone. Every box is labelled "object"."""
        options = StreamOptions(refine=False, pictures=pictures, ignored=ignored)
        return self._process_video(video, fps, options, self.settings, carry_on)

    def subtract(
        self,
        video: VideoInput,
        *,
        fps: float | None = None,
        feedback: bool = False,
        detailed: bool = False,
    ) -> Iterator["Subtraction"]:
        """Yield the foreground of every frame. `video` and `fps` are as for `detect`.

        With `feedback`, objects that stop remain in the foreground. With `detailed`, backgrounds
        have the source's resolution.
        """
        from fgbr_cli.background.subtractor import subtract

        detect = partial(
            self._process_video,
            fps=None,
            options=StreamOptions(pictures=True),
            settings=replace(self.settings, conf=self.tuning.feedback.min_score),
            carry_on=False,
        )
        return subtract(video, fps=fps, detailed=detailed, detect=detect if feedback else None)

    def open_stream(
        self,
        source: Source,
        *,
        pictures: bool = False,
        ignored: Sequence[Array] = (),
        state: StreamState | None = None,
    ) -> Stream:
        """Return a stream that takes the frames of `source` one at a time.

        Streams are independent, and their inferences share the engine and its batches. A `state`
        from `create_state` carries the background and the tracks on to a later stream.
        """
        options = StreamOptions(refine=True, pictures=pictures, ignored=ignored)
        return self._open_stream(source, options, self.settings, state or self.create_state())

    def build_provenance(self, *, proposals: bool = False) -> Provenance:
        """Return the version, weights and options that detections are made with."""
        return Provenance(
            version=version("fgbr"),
            weights=self._weights_digest,
            conf=self.settings.conf,
            classes=(LABELS[OBJECT],) if proposals else self.searched_classes,
            preset=self.settings.preset,
            every_frame=self.settings.every_frame,
        )

    def describe(self, video: VideoReader, *, proposals: bool = False) -> Source:
        """Return the source of `video` with the provenance of its detections, for saving."""
        provenance = replace(
            self.build_provenance(proposals=proposals),
            start=video.start or None,
            end=video.end if video.end < math.inf else None,
            fps=video.fps,
            rotate=video.rotate,
        )
        return replace(video.source, provenance=provenance)

    def state(self) -> dict[str, Array]:
        """Return what `restore` needs so that the next call with `carry_on` continues exactly."""
        return (self._state or self.create_state()).state_dict()

    def restore(self, state: Mapping[str, Array]) -> None:
        self._state = self.create_state()
        self._state.load_state_dict(state)

    def create_state(self) -> StreamState:
        with self._lock:
            return StreamState(self.tuning, self.weights.rho, self.engine.device)

    def create_detector(self, size: Size, conf: float | None = None) -> Detector:
        """Return the detector for frames of `size`. Streams that share one share batches."""
        key = size, self.settings.conf if conf is None else conf
        preset = PRESETS[self.settings.preset]
        detector = Detector(
            self.engine, self.weights.recipe, preset, *key, self.tuning.stages, self._cascade
        )
        return self._detectors.setdefault(key, detector)

    @cached_property
    def _cascade(self) -> "Cascade | None":
        if not self.weights.cascade:
            return None
        from fgbr_cli.detection.cascade import Cascade  # only such weights need numba

        return Cascade.from_arrays(self.weights.cascade)

    @cached_property
    def _weights_digest(self) -> str:
        return compute_cache_key(get_weights_path(self.settings.weights))

    @cached_property
    def _queue(self) -> InferenceQueue:
        return InferenceQueue(self.engine)

    def _process_video(
        self,
        video: VideoInput,
        fps: float | None,
        options: StreamOptions,
        settings: DetectionSettings,
        carry_on: bool,
    ) -> Iterator[FrameResult]:
        with open_source(video, fps) as frames:
            self._state = (self._state if carry_on else None) or self.create_state()
            stream = self._open_stream(frames.source, options, settings, self._state)
            for frame in frames:
                yield from stream.submit(frame)
        yield from stream.flush()

    def _open_stream(
        self,
        source: Source,
        options: StreamOptions,
        settings: DetectionSettings,
        state: StreamState,
    ) -> Stream:
        with self._lock:
            detector, queue = self.create_detector(source.size, settings.conf), self._queue
        queue.load_models(detector)
        needs_background = state.tracker.size != source.size

        def create_processor(first_frames: list[Frame]) -> StreamProcessor:
            if needs_background:
                self._start_background(first_frames, source, detector, state)
            state.start_recording(first_frames[0].time, source.fps)
            recipe, tuning = self.weights.recipe, self.tuning
            sampler = AttributeSampler(self.engine, recipe, source.size, tuning.attributes)
            return StreamProcessor(source, detector, sampler, state, options, settings, tuning)

        check = OrientationCheck(self.create_detector, source.path, self.tuning.orientation)
        return Stream(create_processor, queue, check, source.size, needs_background, self.tuning)

    def _start_background(
        self, frames: list[Frame], source: Source, detector: Detector, state: StreamState
    ) -> None:
        settings = self.tuning.background
        seconds = min(frames[-1].time - frames[0].time, settings.start_seconds)
        samples = sample_frames(frames, seconds, settings.start_count)
        images = [detector.prepare_input(frame.picture).image for frame in samples]
        if not any(matches_camera(self.weights, image) for image in (images[0], images[-1])):
            _log.warning(_OTHER_CAMERA, source.path, self.settings.weights)
        state.reset_view(images, source.size)
