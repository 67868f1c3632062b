"""Labelling a recording with the teacher, resumably, or with fgbr weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np

from fgbr_cli.detection.detector import Detector
from fgbr_cli.inference.devices import select_device
from fgbr_cli.pipeline.pipeline import Pipeline
from fgbr_cli.settings.detection import PRESETS, StageSettings
from fgbr_cli.settings.training import TeacherSettings
from fgbr_cli.storage.cache import compute_cache_key, get_cache_directory, save_array
from fgbr_cli.structures import Array, Detections, Frame, LabelledFrame
from fgbr_cli.tracking.smoothing import smooth_tracks
from fgbr_cli.training.datasets import iter_backgrounds
from fgbr_cli.training.teacher import Teacher
from fgbr_cli.training.teacher_views import fuse_views, threshold_labels
from fgbr_cli.video.reader import VideoReader

CUDA_BATCH_SIZE = 10
MAX_REFINED_COUNT = 40  # proposals in one frame
MAX_SMOOTHING_INTERVAL = 0.7  # seconds; over longer ones, wrong associations would corrupt labels


class Labeller:
    def __init__(self, settings: TeacherSettings, device: str = "auto") -> None:
        self._settings = settings
        self._device = select_device(device)

    def label_video(
        self, video: VideoReader, on_frame: Callable[[Frame], None] = lambda frame: None
    ) -> dict[int, LabelledFrame]:
        """Return labels by frame number. Predictions are cached, so a second call resumes."""
        settings = self._settings
        view_settings = replace(settings, interval=0, label_threshold=0, ignore_threshold=0)
        key = compute_cache_key(Path(video.source.path), view_settings, video.rotate)
        directory = get_cache_directory("teacher") / key
        directory.mkdir(exist_ok=True)
        frames = filter(_create_interval_filter(settings.interval, on_frame), video)
        times: dict[int, float] = {}
        fused = []
        while batch := list(islice(frames, CUDA_BATCH_SIZE if self._device.type == "cuda" else 1)):
            times.update((frame.number, frame.time) for frame in batch)
            fused += [
                fuse_views(predictions, video.source.size, settings)
                for predictions in self._predict_cached(batch, directory)
            ]
        fused = [
            detections[detections.scores >= settings.ignore_threshold / 2] for detections in fused
        ]
        if settings.interval <= MAX_SMOOTHING_INTERVAL:
            fused = smooth_tracks(fused, list(times.values()), video.source.size)
        return {
            number: threshold_labels(detections, settings)
            for number, detections in zip(times, fused, strict=True)
        }

    @cached_property
    def _teacher(self) -> Teacher:
        return Teacher(self._settings, self._device)

    def _predict_cached(self, frames: list[Frame], directory: Path) -> list[Array]:
        paths = [directory / f"{frame.number}.npy" for frame in frames]
        uncached = {
            path: frame for path, frame in zip(paths, frames, strict=True) if not path.exists()
        }
        if uncached:
            outputs = self._teacher.predict_views(
                [frame.picture.rgb() for frame in uncached.values()]
            )
            for path, predictions in zip(uncached, outputs, strict=True):
                save_array(path, predictions)
        return [np.load(path) for path in paths]


class WeightsLabeller:
    """Labels from both stages of `weights`, which are more accurate than the first stage alone."""

    def __init__(self, weights: Path, settings: TeacherSettings, device: str = "auto") -> None:
        self._settings = settings
        self._pipeline = Pipeline(weights=weights, device=device)

    def label_video(
        self, video: VideoReader, on_frame: Callable[[Frame], None] = lambda frame: None
    ) -> dict[int, LabelledFrame]:
        """Return labels by frame number."""
        settings, weights = self._settings, self._pipeline.weights
        detector = Detector(
            self._pipeline.engine,
            weights.recipe,
            replace(PRESETS["default"], max_refined_count=MAX_REFINED_COUNT, max_tile_count=0),
            video.source.size,
            settings.ignore_threshold,
            StageSettings(large_min_score=1),  # every large object gets the half-scale pass
        )
        labels = {}

        def label_frame(frame: Frame, background: Array) -> Detections:
            output = detector.detect(detector.prepare_input(frame.picture, background))
            labels[frame.number] = threshold_labels(output.detections, settings)
            return labels[frame.number].objects

        is_selected = _create_interval_filter(settings.interval, on_frame)
        for _ in iter_backgrounds(video, weights.recipe, weights.rho, is_selected, label_frame):
            pass
        return labels


def _create_interval_filter(
    interval: float, on_frame: Callable[[Frame], None]
) -> Callable[[Frame], bool]:
    """Return a predicate that calls `on_frame`, and accepts one undamaged frame per `interval`."""
    next_time = 0.0

    def is_selected(frame: Frame) -> bool:
        nonlocal next_time
        on_frame(frame)
        if frame.time < next_time or frame.damaged:
            return False
        next_time = frame.time + interval * 0.95  # timestamps are rounded
        return True

    return is_selected
