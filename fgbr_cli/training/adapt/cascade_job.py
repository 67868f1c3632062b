"""Adaptation by training a boosted cascade, which needs neither torch nor a download."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

from fgbr_cli.detection.cascade import Cascade
from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.weights import Weights
from fgbr_cli.settings.adapt import MiningSettings
from fgbr_cli.settings.classes import CLASS_GROUPS, STAGE_CLASSES
from fgbr_cli.structures import Detections, LabelledFrame
from fgbr_cli.training.adapt import cascade_training, teachers
from fgbr_cli.training.adapt.adaptation import AdaptationJob, AdaptationResult
from fgbr_cli.training.adapt.crossings import compare_counts, has_same_counts
from fgbr_cli.training.adapt.mining import MinedFrame, find_present_classes
from fgbr_cli.training.adapt.positives import KeyframeLabels
from fgbr_cli.training.adapt.snapshots import Snapshot

_log = logging.getLogger(__name__)


class CascadeJob(AdaptationJob):
    def train_weights(self, frames: Sequence[MinedFrame]) -> Weights:
        settings, snapshot_size = self.settings.cascade, self.snapshot_size
        size = cascade_training.select_scan_size(frames, snapshot_size, settings)
        with self._show_progress("Boosting", "stages") as advance:
            images = cascade_training.load_training_images(frames, snapshot_size, size, settings)
            try:
                cascade = cascade_training.train_cascade(images, settings, advance)
            except FgbrError as error:
                raise FgbrError(error.message, path=self.recordings.name) from error
        self._warn_of_missing_classes(frames)
        weights = replace(self._base.weights, cascade=cascade.export_arrays())
        return self._attach_fingerprints(weights)

    def compare_weights(self, weights: Weights, frames: list[MinedFrame]) -> AdaptationResult:
        """Compare the counts in the validation segments, and in the latest ones if they are few."""
        latest = (survey.segment for survey in reversed(self._usable_surveys))
        segments = dict.fromkeys([*(s.segment for s in self._validation_labels), *latest])
        before, after = self._evaluate_weights(
            weights, list(segments)[: self.settings.validation_segment_count]
        )
        crossings, settings = (before.crossings, after.crossings), self.settings.counts
        error_count, count = compare_counts(*crossings)
        later_error_count, later_count = compare_counts(*crossings, self._split_time)
        summary = (
            f"counts differ from the general detector's by {error_count} of {count} line "
            f"crossings, and by {later_error_count} of the {later_count} that training did not "
            f"see; inference runs {before.inference_seconds / after.inference_seconds:.1f} "
            "times as fast"
        )
        if count < settings.min_crossing_count:
            summary += f"; a comparison needs {settings.min_crossing_count} crossings"
        stages = Cascade.from_arrays(weights.cascade).stages
        return AdaptationResult(
            weights,
            before,
            after,
            has_same_counts(*crossings, self._split_time, settings),
            summary,
            f"{sum(len(stage.stumps) for stage in stages):,} features in {len(stages)} stages",
            frames,
            self._validation_labels,
            self._teacher_name,
        )

    def _create_labeller(self) -> tuple[str, Callable[[Snapshot], LabelledFrame]]:
        return "the general detector", teachers.get_survey_labels

    def _collect_seeds(self, settings: MiningSettings) -> dict[Snapshot, KeyframeLabels]:
        """The labels are the general detector's already, so it has no further seeds."""
        labels = self._training_labels
        return {key: KeyframeLabels(Detections.create(), each) for key, each in labels.items()}

    def _warn_of_missing_classes(self, frames: Sequence[MinedFrame]) -> None:
        moving = [replace(frame, objects=frame.objects[frame.is_moving]) for frame in frames]
        groups = dict(zip(STAGE_CLASSES, CLASS_GROUPS, strict=False))
        learned = {groups[name] for name in find_present_classes(moving, self.settings.mining)}
        if missing := [name for name, group in groups.items() if group not in learned]:
            message = "%s: the cascade will miss the classes that it had no samples of: %s"
            _log.warning(message, self.recordings.name, ", ".join(missing))
