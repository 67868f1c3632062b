"""Adaptation by fine-tuning both networks."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch

from fgbr_cli.inference.devices import select_device
from fgbr_cli.inference.weights import Weights
from fgbr_cli.settings.adapt import MiningSettings
from fgbr_cli.settings.classes import STAGE_CLASSES
from fgbr_cli.structures import LabelledFrame
from fgbr_cli.training.adapt import fine_tuning, teachers
from fgbr_cli.training.adapt.adaptation import AdaptationJob, AdaptationResult
from fgbr_cli.training.adapt.comparison import is_improvement
from fgbr_cli.training.adapt.confidence import ConfidenceEstimator, get_platt_scaling
from fgbr_cli.training.adapt.mining import MinedFrame, find_present_classes
from fgbr_cli.training.adapt.positives import KeyframeLabels
from fgbr_cli.training.adapt.snapshots import Snapshot
from fgbr_cli.training.datasets import Example
from fgbr_cli.training.export import add_int8_graphs
from fgbr_cli.training.loop import Budget, Progress

_MIN_STEP_SECONDS = 0.25  # with less time for each of `min_steps`, they run with no deadline


class NetworkJob(AdaptationJob):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._device = select_device(self.settings.device)
        if self.settings.threads:
            torch.set_num_threads(self.settings.threads)

    def train_weights(self, frames: Sequence[MinedFrame], steps: int | None = None) -> Weights:
        """Train for the remaining time, or for `steps`, and export to INT8."""
        settings, base, size = self.settings.fine_tuning, self._base.weights, self.snapshot_size
        classes = find_present_classes(frames, self.settings.mining)
        examples = {
            frame.snapshot: fine_tuning.create_example(frame, size, classes) for frame in frames
        }
        boxes = np.vstack([frame.objects.boxes for frame in frames])
        recipe = fine_tuning.create_camera_recipe(
            base.recipe, boxes, size, self._source_size, settings, self._base.tuning.stages.tiling
        )
        tuner = fine_tuning.FineTuner(
            base, recipe, classes, settings, self._device, self._directory
        )
        budget = self._plan_training(len(frames), steps)
        with self._show_progress("Training", "steps") as advance:
            reported_steps = 0

            def report_progress(progress: Progress) -> None:
                nonlocal reported_steps
                self.budget.save()
                for _ in range(reported_steps, progress.steps):
                    advance()
                reported_steps = progress.steps

            weights = tuner.run(examples, self._training_segments, budget, report_progress)
        nonempty = [example for example in examples.values() if len(example.truth.objects)]
        stride = max(1, len(nonempty) // settings.calibration_image_count)
        with self._show_progress("Quantizing to INT8", None):
            weights = add_int8_graphs(weights, nonempty[::stride])
        return self._attach_fingerprints(weights)

    def compare_weights(self, weights: Weights, frames: list[MinedFrame]) -> AdaptationResult:
        (before, after), labels = self._evaluate_weights(weights), self._validation_labels
        speedup = before.inference_seconds / after.inference_seconds
        return AdaptationResult(
            weights,
            before,
            after,
            is_improvement(before, after, self.settings),
            f"on {len(labels)} later frames, agreement with the teacher went from "
            f"{100 * before.agreement:.1f} to {100 * after.agreement:.1f}, and the "
            f"networks run {speedup:.1f} times as fast",
            f"{weights.notes['steps']:,} training steps",
            frames,
            labels,
            self._teacher_name,
        )

    def _create_labeller(self) -> tuple[str, Callable[[Snapshot], LabelledFrame]]:
        size = self.snapshot_size
        if self.settings.teacher:
            labeller = teachers.create_teacher_labeller(size, self.settings.device)
        else:
            labeller = teachers.create_detector_labeller(size, self._base, self._directory)
        return labeller.name, labeller.label_snapshot

    def _collect_seeds(self, settings: MiningSettings) -> dict[Snapshot, KeyframeLabels]:
        base, size, labels = self._base, self.snapshot_size, self._training_labels
        estimator = ConfidenceEstimator(
            base.engine, base.weights.recipe, self.settings.confidence, base.tuning.stages
        )
        scaling = get_platt_scaling(base.weights) or estimator.fit_scaling(
            Example(s.image_path, s.background_path, truth, size, STAGE_CLASSES, s.image_path)
            for s, truth in labels.items()
        )
        keyframes = {}
        for snapshot in (*labels, *self._select_unlabelled_keyframes(settings)):
            detections, alphas = estimator.compute_alphas(*snapshot.read_images())
            is_seed = detections.scores >= settings.report_score
            if settings.confidence:
                is_seed = scaling.compute_confidence(alphas) >= scaling.threshold
            keyframes[snapshot] = KeyframeLabels(detections[is_seed], labels.get(snapshot))
        return keyframes

    def _select_unlabelled_keyframes(self, settings: MiningSettings) -> list[Snapshot]:
        """Return keyframes that no tracklet from a labelled keyframe reaches."""
        radius, labels = settings.tracklet.length, self._training_labels
        unreached = [
            snapshot
            for snapshots in self._training_segments
            for index, snapshot in enumerate(snapshots)
            if not any(s in labels for s in snapshots[max(0, index - radius) : index + radius])
        ]
        count = round(settings.unlabelled_keyframe_ratio * len(labels))
        return list(islice(teachers.order_keyframes(unreached, settings), count))

    def _plan_training(self, frame_count: int, steps: int | None) -> Budget:
        settings = self.settings
        reserve = min(self._get_seconds(settings.reserve_fraction), settings.max_reserve_seconds)
        remaining = self._get_seconds(1) - reserve - self.budget.elapsed_seconds
        remaining = self.budget.set_default("training", remaining)
        if steps or remaining < settings.min_steps * _MIN_STEP_SECONDS:
            return Budget(steps=steps or settings.min_steps)
        return Budget(remaining, settings.fine_tuning.max_steps_per_frame * frame_count)
