"""The phases of adaptation that both learners share, in order and within the time budget."""

import logging
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain, islice, takewhile, zip_longest
from pathlib import Path

from filelock import FileLock, Timeout

from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.camera_fingerprint import attach_fingerprints
from fgbr_cli.inference.weights import Weights, get_weights_path
from fgbr_cli.pipeline.pipeline import Pipeline
from fgbr_cli.settings.adapt import AdaptSettings, MiningSettings
from fgbr_cli.settings.training import RECIPES, Recipe
from fgbr_cli.storage.cache import compute_cache_key, get_cache_directory
from fgbr_cli.structures import LabelledFrame
from fgbr_cli.training.adapt import teachers, validation
from fgbr_cli.training.adapt.comparison import Evaluation, evaluate_pipeline
from fgbr_cli.training.adapt.mining import (
    MinedFrame,
    mine_frames,
)
from fgbr_cli.training.adapt.positives import KeyframeLabels
from fgbr_cli.training.adapt.segments import CameraRecordings, Segment
from fgbr_cli.training.adapt.snapshots import SegmentSurvey, Snapshot, survey_segment
from fgbr_cli.training.adapt.time_budget import TimeBudget
from fgbr_cli.training.datasets import get_stored_size

_log = logging.getLogger(__name__)

# Takes a phase's name and unit, and returns a context with a function to call after each unit.
ProgressFactory = Callable[[str, str | None], AbstractContextManager[Callable[[], None]]]
_MIN_COMPARED_SCORE = 0.05
CHECKPOINT_NAME = "checkpoint.safetensors"


@dataclass(frozen=True)
class AdaptationResult:
    weights: Weights
    before: Evaluation
    after: Evaluation
    is_improvement: bool
    summary: str  # of the comparison, as a clause
    training_summary: str  # such as "150 training steps"
    mined_frames: list[MinedFrame]
    validation_labels: dict[Snapshot, LabelledFrame]  # the teacher's
    teacher_name: str


def restore_input_area(recipe: Recipe) -> Recipe:
    """Return `recipe` with at least the default input area, which an adapted one has reduced."""
    return replace(recipe, pixels=max(recipe.pixels, RECIPES["default"].pixels))


@contextmanager
def open_workspace(
    recordings: CameraRecordings, weights_path: Path | None, settings: AdaptSettings
) -> Iterator[Path]:
    """Lock a job's directory. It has images from the camera, so only an unfinished job keeps it."""
    paths = dict.fromkeys(segment.path for segment in recordings.segments)
    versions = [(str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns) for p in paths]
    ranges = [(s.start, s.end, s.fps, s.rotate) for s in recordings.segments]
    key = compute_cache_key(
        versions, ranges, get_weights_path(weights_path), replace(settings, threads=None)
    )
    directory = get_cache_directory("adapt") / key
    directory.mkdir(0o700, exist_ok=True)
    try:
        with FileLock(directory / "lock", blocking=False):
            yield directory
    except Timeout as error:
        raise FgbrError("another fgbr is adapting to this video", path=recordings.name) from error
    except FgbrError:
        if not (directory / CHECKPOINT_NAME).exists():  # the input was refused
            shutil.rmtree(directory)
        raise
    shutil.rmtree(directory)


class AdaptationJob(ABC):
    """`run` does all phases. They are public so that a benchmark can vary one of them.

    Args:
        weights_path: the weights to start from; None is the shipped weights.
        directory: from `open_workspace`.
        elapsed_seconds: the part of `settings.minutes` that the caller has used.
    """

    def __init__(
        self,
        recordings: CameraRecordings,
        weights_path: Path | None,
        settings: AdaptSettings,
        directory: Path,
        show_progress: ProgressFactory = lambda name, unit: nullcontext(lambda: None),
        elapsed_seconds: float = 0,
    ) -> None:
        self.recordings, self.settings = recordings, settings
        self._directory, self._show_progress = directory, show_progress
        self.budget = TimeBudget(directory, elapsed_seconds)
        self._base = self._create_pipeline(weights_path)
        if self._base.weights.cascade:
            message = "holds a cascade; start from the weights that it was adapted from"
            raise FgbrError(message, path=weights_path, parameter="weights")
        self._source_size = recordings.segments[0].size
        recipe = restore_input_area(self._base.weights.recipe)
        self.snapshot_size = get_stored_size(self._source_size, recipe)
        self.surveys: list[SegmentSurvey] = []
        self._usable_surveys: list[SegmentSurvey] = []
        self._training_segments: list[list[Snapshot]] = []
        self._training_labels: dict[Snapshot, LabelledFrame] = {}
        self._validation_labels: dict[Snapshot, LabelledFrame] = {}
        self._teacher_name, self._split_time = "", 0.0

    def run(self) -> AdaptationResult:
        self.survey_recordings()
        self.label_keyframes()
        frames = self.mine_samples(self.settings.mining)
        return self.compare_weights(self.train_weights(frames), frames)

    def survey_recordings(self) -> None:
        settings, recordings = self.settings.survey, self.recordings
        validation.check_duration(recordings, settings)
        snapshot_count, deadline = 0, self._get_seconds(self.settings.survey_deadline)
        extended_deadline = self._get_seconds(self.settings.extended_survey_deadline)

        def is_sufficient() -> bool:
            is_late = self.budget.elapsed_seconds >= extended_deadline
            return len(self.surveys) >= 2 and (
                is_late or snapshot_count >= settings.target_snapshots
            )

        segments = takewhile(
            lambda _: snapshot_count < settings.max_snapshots, recordings.interleave_segments()
        )
        with self._show_progress("Surveying", "segments") as advance:
            selected = self.budget.iterate_until("survey", deadline, segments, is_sufficient)
            for index, segment in enumerate(selected):
                directory = self._directory / str(index)
                try:
                    self.surveys.append(
                        survey_segment(segment, self._base, self.snapshot_size, directory, settings)
                    )
                    snapshot_count += len(self.surveys[-1].snapshots)
                except FgbrError as error:
                    recordings.read_errors.append(str(error))
                advance()
        self._usable_surveys = validation.select_usable_surveys(
            self.surveys, recordings.name, settings
        )
        if (
            recordings.seconds < settings.recommended_seconds
            and len({s.path for s in recordings.segments}) < settings.recommended_recordings
        ):
            _log.warning(
                "%s: with only %.0f s of video, the weights may not suit other hours and weather",
                recordings.name,
                recordings.seconds,
            )

    def label_keyframes(self) -> None:
        """Label training and validation keyframes in turn, until the deadline."""
        settings, name, labels = self.settings, self.recordings.name, self._training_labels
        training, compared = self._split_keyframes()
        rounds = zip_longest(compared, training[::3], training[1::3], training[2::3])
        queue = self.budget.iterate_until(
            "keyframes",
            self._get_seconds(settings.labelling_deadline),
            filter(None, chain(*rounds)),
            lambda: len(labels) >= settings.min_keyframes,
        )
        with self._show_progress("Labelling", "frames") as advance:
            self._teacher_name, label_snapshot = self._create_labeller()
            for snapshot in queue:
                target = self._validation_labels if snapshot in compared else labels
                target[snapshot] = label_snapshot(snapshot)
                advance()
                if len(labels) == min(len(training), 2 * settings.min_keyframes):
                    has_objects = any(len(truth.objects) for truth in labels.values())
                    validation.check_has_objects(has_objects, name)
        if not any(len(truth.objects) for truth in self._validation_labels.values()):
            raise FgbrError(
                "the scene is empty in the last part of the video, on which the weights are "
                "compared; end it at a busier time",
                path=name,
            )

    def mine_samples(self, settings: MiningSettings) -> list[MinedFrame]:
        keyframes, size = self._collect_seeds(settings), self.snapshot_size
        with self._show_progress("Mining", "frames") as advance:
            frames = mine_frames(self._training_segments, keyframes, size, settings, advance)
        moving_count = sum(frame.is_moving.sum() for frame in frames)
        validation.check_has_objects(
            moving_count >= settings.min_moving_count, self.recordings.name
        )
        return frames

    @abstractmethod
    def train_weights(self, frames: Sequence[MinedFrame]) -> Weights: ...

    @abstractmethod
    def compare_weights(self, weights: Weights, frames: list[MinedFrame]) -> AdaptationResult: ...

    @abstractmethod
    def _create_labeller(self) -> tuple[str, Callable[[Snapshot], LabelledFrame]]:
        """Return the teacher's name and its function that labels a keyframe."""

    @abstractmethod
    def _collect_seeds(self, settings: MiningSettings) -> dict[Snapshot, KeyframeLabels]: ...

    def _attach_fingerprints(self, weights: Weights) -> Weights:
        return attach_fingerprints(weights, [s.fingerprints[-1] for s in self._usable_surveys])

    def _evaluate_weights(
        self, weights: Weights, segments: Sequence[Segment] = ()
    ) -> tuple[Evaluation, Evaluation]:
        """Evaluate the base weights and `weights` on the validation frames and on `segments`."""
        weights.save(candidate_path := self._directory / "candidate.fgbr")
        labels, size = self._validation_labels, self.snapshot_size
        with self._show_progress("Comparing before and after", None):
            before = evaluate_pipeline(self._base, labels, size, segments)
            after = evaluate_pipeline(self._create_pipeline(candidate_path), labels, size, segments)
        return before, after

    def _split_keyframes(self) -> tuple[list[Snapshot], list[Snapshot]]:
        """Set the training segments, and return the training and the validation keyframes."""
        settings, surveys = self.settings, self._usable_surveys
        snapshots = [snapshot for survey in surveys for snapshot in survey.snapshots]
        split = round(len(snapshots) * (1 - settings.survey.validation_fraction))
        split_time = self._split_time = snapshots[split].global_time
        earlier = (
            [s for s in survey.snapshots if s.global_time < split_time] for survey in surveys
        )
        self._training_segments = list(filter(None, earlier))
        training = teachers.order_keyframes(snapshots[:split], settings.mining)

        # Detection runs over whole segments, so the validation frames come from a few.
        later = list(teachers.order_keyframes(snapshots[split:], settings.mining))
        segments = list(dict.fromkeys(s.segment for s in later))[
            : settings.validation_segment_count
        ]
        compared = [s for s in later if s.segment in segments][: settings.validation_frame_count]
        return list(islice(training, settings.mining.max_keyframes)), compared

    def _get_seconds(self, budget_fraction: float) -> float:
        return self.settings.minutes * 60 * budget_fraction

    def _create_pipeline(self, weights_path: Path | None) -> Pipeline:
        device, threads = self.settings.device, self.settings.threads
        return Pipeline(
            weights=weights_path, conf=_MIN_COMPARED_SCORE, device=device, threads=threads
        )
