"""Recovery of a pruned first stage, from the labels and from the stage before pruning.

Shapes: B images; N anchors; G objects; C classes.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fgbr_cli.detection.anchors import generate_anchors
from fgbr_cli.geometry.boxes import apply_deltas, compute_iou, get_centers, get_sizes
from fgbr_cli.models.gating import GatingNet
from fgbr_cli.settings.training import Recipe
from fgbr_cli.training import mosaic
from fgbr_cli.training.augmentation import add_poles, augment_pairs
from fgbr_cli.training.distillation import TEACHER_LOSS_WEIGHT, TeacherOutputs
from fgbr_cli.training.frozen_norm import equalize_filter_norms, fold_batch_norms
from fgbr_cli.training.loop import Budget, Progress, TrainingLoop
from fgbr_cli.training.losses import Assignment, assign_objects
from fgbr_cli.training.sample_cache import SampleCache

REPLAY_COUNT = 3  # mean number of steps that use one mosaic
FROZEN_BLOCK_COUNT = 4  # of the backbone: those up to stride 4, whose gradients cost the most
BUFFER_SIZE = 200  # mosaics
REFILL_MOSAIC_COUNT = 1200  # after which a cache that holds a subset of the examples is refilled
FEATURE_LOSS_WEIGHT = 4
BACKGROUND_WEIGHT = 0.03  # of a position in the feature loss; that of a certain object is 1
MIN_TEACHER_IOU, MIN_TEACHER_SCORE = 0.6, 0.3  # for an object to count as detected by the teacher
MAX_UNLABELLED_IOU = 0.3  # of a teacher's box with every label, for its object to be unlabelled
MIN_UNLABELLED_SCORE = 0.1  # of such a box


class Sample(NamedTuple):
    frames: Tensor
    foregrounds: Tensor
    targets: mosaic.Targets
    teacher_targets: Assignment
    teacher_features: list[Tensor]
    label_mask: Tensor


class FeatureRecorder:
    """Runs `net`, and also returns the input of each head's prediction layer."""

    def __init__(self, net: GatingNet) -> None:
        self._net = net
        self._features: list[Tensor] = []
        for head in net.heads:
            head.get_submodule("predict").register_forward_pre_hook(
                lambda _, inputs: self._features.extend(inputs)
            )

    def __call__(self, frames: Tensor, foregrounds: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        self._features = []
        logits, deltas = self._net(frames, foregrounds)
        return logits, deltas, self._features


def render_inputs(
    cache: SampleCache, count: int, recipe: Recipe
) -> tuple[Tensor, Tensor, mosaic.Targets]:
    """Return the frames, foregrounds and targets of `count` augmented mosaics."""
    layout = mosaic.sample_layout(cache, count, recipe)
    pairs = mosaic.render_mosaics(cache, layout, recipe.canvas)
    frames, backgrounds = (augment_pairs(pairs) if recipe.augment else pairs).unbind(1)
    frames, foregrounds = (
        images.contiguous(memory_format=torch.channels_last)
        for images in (frames, (frames - backgrounds).abs())
    )
    return frames, foregrounds, mosaic.build_targets(cache, layout)


def compute_teacher_mask(
    outputs: TeacherOutputs, anchors: Tensor, targets: mosaic.Targets
) -> Tensor:
    """Return (B, N): 0 for an anchor inside an object that `outputs` miss, and otherwise 1."""
    ious = compute_iou(targets.boxes[:, :, None], outputs.boxes[:, None])
    scores = (outputs.probabilities.sum(-1)[:, None] * (ious >= MIN_TEACHER_IOU)).amax(2)
    is_missed = (targets.labels >= 0) & (scores < MIN_TEACHER_SCORE)
    distances = (get_centers(anchors) - get_centers(targets.boxes)[:, :, None]).abs()
    is_inside = (distances < get_sizes(targets.boxes)[:, :, None] / 2).all(-1)
    return (~(is_inside & is_missed[..., None]).any(1)).float()


def compute_label_mask(outputs: TeacherOutputs, targets: mosaic.Targets) -> Tensor:
    """Return (B, N): 0 for an anchor at which `outputs` have an unlabelled object, and otherwise 1.

    Public datasets omit parked vehicles and most of a crowd, which must not become negatives.
    """
    ious = compute_iou(targets.boxes[:, :, None], outputs.boxes[:, None]).amax(1)
    is_detected = outputs.probabilities.amax(-1) >= MIN_UNLABELLED_SCORE
    return (~is_detected | (ious > MAX_UNLABELLED_IOU)).float()


def compute_feature_loss(
    features: list[Tensor], teacher_features: list[Tensor], teacher_targets: Assignment
) -> Tensor:
    """The squared error relative to the teacher's features, weighted towards objects."""
    scores = teacher_targets.probabilities.amax(-1)
    weights = (scores.sqrt() + BACKGROUND_WEIGHT) * teacher_targets.loss_mask[..., 0]
    errors, energies = (
        torch.cat([level.square().mean(1).flatten(1) for level in levels], 1)
        for levels in (map(torch.sub, features, teacher_features), teacher_features)
    )
    weights = weights.view(*errors.shape, -1).amax(-1)  # over the anchors of a position
    return (errors * weights).sum() / (energies * weights).sum().clamp(min=1e-6)


class RecoveryTrainer(TrainingLoop[GatingNet]):
    """Trains `net` to match `teacher` on the same augmented input, and to fit the labels.

    Mosaics are replayed from a buffer, since rendering one and running the teacher on it cost
    more than training on it.
    """

    def __init__(self, net: GatingNet, teacher: GatingNet, recipe: Recipe) -> None:
        equalize_filter_norms(net)
        for block in islice(net.stages[0].children(), FROZEN_BLOCK_COUNT):
            block.requires_grad_(False)
        super().__init__(net, replace(recipe, compile=False), torch.device("cpu"), recipe.batch)
        teacher = teacher.to(memory_format=torch.channels_last)
        for each in self.net, teacher:
            fold_batch_norms(each)
        self._run_student, self._run_teacher = FeatureRecorder(self.net), FeatureRecorder(teacher)
        self._anchors = torch.tensor(generate_anchors((recipe.canvas,) * 2, recipe))
        self._buffer: deque[Sample] = deque(maxlen=BUFFER_SIZE)

    def run(
        self,
        cache: SampleCache,
        budget: Budget,
        checkpoint: Path,
        on_report: Callable[[Progress], None] = lambda progress: None,
    ) -> None:
        """Train until `budget` is spent, saving to `checkpoint`."""
        rng = self._seed_generators()
        fresh_count = -(-self._batch_size // REPLAY_COUNT)

        def compute_losses() -> Tensor:
            fresh = [self._create_sample(cache) for _ in range(fresh_count)]
            self._buffer.extend(fresh)
            indices = rng.integers(len(self._buffer), size=self._batch_size - fresh_count)
            return self._compute_loss([*fresh, *(self._buffer[index] for index in indices)])

        for step_count in self._run_steps(compute_losses, budget, checkpoint, on_report):
            if not cache.is_complete and step_count % -(-REFILL_MOSAIC_COUNT // fresh_count) == 0:
                cache.fill(rng)

    @torch.no_grad()
    def _create_sample(self, cache: SampleCache) -> Sample:
        frames, foregrounds, targets = render_inputs(cache, 1, self._recipe)
        targets = _remove_padding(targets)
        logits, deltas, features = self._run_teacher(frames, foregrounds)
        outputs = TeacherOutputs(logits.sigmoid(), apply_deltas(self._anchors, deltas))
        mask = compute_teacher_mask(outputs, self._anchors, targets)
        taught = Assignment(*outputs, mask[..., None])
        label_mask = compute_label_mask(outputs, targets)[..., None]
        if self._recipe.augment:  # after the teacher, whose boxes then include the occluded parts
            frames, foregrounds = add_poles(frames, foregrounds)
        return Sample(frames, foregrounds, targets, taught, features, label_mask)

    def _compute_loss(self, samples: Sequence[Sample]) -> Tensor:
        logits, deltas, features = self._run_student(
            *_concatenate((sample.frames, sample.foregrounds) for sample in samples)
        )
        boxes = apply_deltas(self._anchors, deltas)
        assignments = (
            assign_objects(logits[None, index], boxes[None, index], self._anchors, sample.targets)
            for index, sample in enumerate(samples)
        )
        labelled = Assignment(*_concatenate(assignments))
        label_mask = torch.cat([sample.label_mask for sample in samples])
        is_assigned = labelled.probabilities.amax(-1, keepdim=True) > 0
        labelled = labelled._replace(loss_mask=labelled.loss_mask * label_mask.maximum(is_assigned))
        taught = Assignment(*_concatenate(sample.teacher_targets for sample in samples))
        teacher_features = _concatenate(sample.teacher_features for sample in samples)
        loss = labelled.compute_loss(logits, boxes)
        loss = loss.lerp(taught.compute_loss(logits, boxes), TEACHER_LOSS_WEIGHT)
        feature_loss = compute_feature_loss(features, teacher_features, taught)
        return (loss + FEATURE_LOSS_WEIGHT * feature_loss)[None]


def _remove_padding(targets: mosaic.Targets) -> mosaic.Targets:
    """For a single mosaic. The cost of assignment is proportional to the number of rows."""
    object_count = max(1, int((targets.labels >= 0).sum()))
    is_region = targets.unlabelled_classes[0].any(-1)
    return mosaic.Targets(
        targets.boxes[:, :object_count],
        targets.labels[:, :object_count],
        targets.regions[:, is_region],
        targets.unlabelled_classes[:, is_region],
    )


def _concatenate(rows: Iterable[Sequence[Tensor]]) -> list[Tensor]:
    """Concatenate each column of `rows` along the batch dimension."""
    return [torch.cat(column) for column in zip(*rows, strict=True)]
