"""Selection of keyframes, and their labelling by the teacher or by the general detector."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fgbr_cli.detection.detector import Detector
from fgbr_cli.errors import FgbrError
from fgbr_cli.pipeline.pipeline import Pipeline
from fgbr_cli.settings.adapt import MiningSettings
from fgbr_cli.settings.detection import PRESETS
from fgbr_cli.settings.training import QUICK_TEACHER, TeacherSettings
from fgbr_cli.storage.cache import compute_cache_key, get_cache_directory, save_array
from fgbr_cli.structures import Array, LabelledFrame, Size
from fgbr_cli.training.adapt.snapshots import Snapshot
from fgbr_cli.training.teacher_views import fuse_views, plan_views, threshold_labels
from fgbr_cli.video.images import read_image
from fgbr_cli.video.picture import DecodedPicture

# The general detector's scores estimate the IoU of a box, so they are lower than the teacher's.
_DETECTOR_VIEWS = TeacherSettings(
    model="", sides=(320, 448, 576), tile=0, label_threshold=0.4, ignore_threshold=0.15
)


def order_keyframes(snapshots: Sequence[Snapshot], settings: MiningSettings) -> Iterator[Snapshot]:
    """Yield keyframes from chronological `snapshots`, so that any prefix covers the whole time.

    This is farthest-point sampling, weighted by the scores of the moving detections.
    """
    min_fraction = settings.tracklet.min_foreground_fraction
    activity = [
        s.detections.scores[s.foreground_fractions >= min_fraction].sum() for s in snapshots
    ]
    weights = np.sqrt(1 + np.array(activity, float))
    times = np.array([snapshot.global_time for snapshot in snapshots])
    distances = np.full(len(snapshots), len(snapshots))
    while distances.any():
        index = int((distances * weights).argmax())
        yield snapshots[index]
        distances = np.minimum(distances, abs(np.arange(len(snapshots)) - index))
        distances[abs(times - times[index]) < settings.min_keyframe_interval * 0.95] = 0


class KeyframeLabeller:
    """`predict` returns a snapshot's rows as `Teacher.predict_views` does. They are cached."""

    def __init__(
        self,
        predict: Callable[[Snapshot], Array],
        settings: TeacherSettings,
        size: Size,
        cache_directory: Path,
    ) -> None:
        self._predict, self._settings, self._size = predict, settings, size
        self._cache_directory = cache_directory
        self.name = settings.model or "the general detector in six views"

    def label_snapshot(self, snapshot: Snapshot) -> LabelledFrame:
        settings = self._settings
        path = self._cache_directory / f"{compute_cache_key(snapshot.image_path, settings)}.npy"
        if not path.exists():
            save_array(path, self._predict(snapshot))
        return threshold_labels(fuse_views(np.load(path), self._size, settings), settings)


def get_survey_labels(snapshot: Snapshot) -> LabelledFrame:
    return threshold_labels(snapshot.detections, _DETECTOR_VIEWS)


def create_teacher_labeller(size: Size, device: str) -> KeyframeLabeller:
    from fgbr_cli.inference.devices import select_device
    from fgbr_cli.training.teacher import Teacher

    torch_device = select_device(device)
    try:
        teacher = Teacher(QUICK_TEACHER, torch_device)
    except FgbrError as error:
        raise FgbrError(error.message, path=error.path, parameter="no_teacher") from error

    def predict(snapshot: Snapshot) -> Array:
        return teacher.predict_views([read_image(snapshot.image_path)])[0]

    return KeyframeLabeller(predict, QUICK_TEACHER, size, get_cache_directory("teacher"))


def create_detector_labeller(size: Size, pipeline: Pipeline, directory: Path) -> KeyframeLabeller:
    engine, recipe, stages = pipeline.engine, pipeline.weights.recipe, pipeline.tuning.stages
    views = plan_views(size, _DETECTOR_VIEWS)
    preset = replace(PRESETS["default"], max_refined_count=128, max_tile_count=0, coarse_area=0)
    presets = [
        replace(preset, input_area=size[0] * size[1] * view.zoom**2 / recipe.pixels)
        for view in views
    ]
    detectors = [Detector(engine, recipe, p, size, stages.min_track_score, stages) for p in presets]

    def predict(snapshot: Snapshot) -> Array:
        image, background = snapshot.read_images()
        picture, rows = DecodedPicture.from_array(image), []
        for index, (view, detector) in enumerate(zip(views, detectors, strict=True)):
            inputs = detector.prepare_input(picture, background, view.is_flipped)
            detections = detector.detect(inputs).detections
            columns = detections.boxes, detections.scores, detections.labels
            rows.append(np.column_stack([*columns, np.full(len(detections), index)]))
        return np.vstack(rows)

    return KeyframeLabeller(predict, _DETECTOR_VIEWS, size, directory)
