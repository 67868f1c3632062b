"""Joint training of both stages. The second learns from the first one's proposals."""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from fgbr_cli.detection.anchors import generate_anchors
from fgbr_cli.geometry.boxes import apply_deltas, scale_boxes
from fgbr_cli.models.fgbr_net import FgbrNet
from fgbr_cli.models.refining import extract_crops
from fgbr_cli.settings.training import Recipe
from fgbr_cli.training import losses, mosaic
from fgbr_cli.training.augmentation import augment_pairs
from fgbr_cli.training.distillation import (
    TEACHER_LOSS_WEIGHT,
    BaseModelDistiller,
    DistillationTeacher,
    TeacherOutputs,
)
from fgbr_cli.training.loop import Budget, Progress, TrainingLoop
from fgbr_cli.training.precision import autocast, compile_if
from fgbr_cli.training.sample_cache import SampleCache


class Trainer(TrainingLoop[FgbrNet]):
    """Trains the stages of `net`, and leaves its classifier unchanged.

    Args:
        net: The networks, which are moved to `device` and changed in place.
        recipe: The training parameters.
        device: Where to train.
        base_distiller: Preserves the classes that the training data lacks.
        teacher: A larger first stage whose outputs are additional targets.
    """

    def __init__(
        self,
        net: FgbrNet,
        recipe: Recipe,
        device: torch.device,
        base_distiller: BaseModelDistiller | None = None,
        teacher: DistillationTeacher | None = None,
    ) -> None:
        batch_size = recipe.cuda_batch if device.type == "cuda" else recipe.batch
        super().__init__(net, recipe, device, batch_size)
        self._base_distiller, self._teacher = base_distiller, teacher
        for module in filter(None, (base_distiller, teacher)):
            module.to(device).to(memory_format=torch.channels_last)
        self._anchors = torch.tensor(generate_anchors((recipe.canvas,) * 2, recipe), device=device)
        self._compiled_render = compile_if(self._is_compiled, self._render_batch)
        self._compiled_teacher = compile_if(self._is_compiled, self._run_teacher)
        self._compiled_gating = compile_if(self._is_compiled, self._run_gating)
        self._compiled_refining = compile_if(self._is_compiled, self._run_refining)

    def run(
        self,
        cache: SampleCache,
        budget: Budget,
        checkpoint: Path,
        on_report: Callable[[Progress], None] = lambda progress: None,
        until: float = 1,
    ) -> None:
        """Train until the fraction `until` of `budget` is spent, saving to `checkpoint`."""
        rng = self._seed_generators()
        cache.fill(rng)
        refill_steps = math.ceil(len(cache.pixels) / self._recipe.canvas**2 / self._batch_size)
        for step_count in self._run_steps(
            lambda: self._compute_losses(cache), budget, checkpoint, on_report, until
        ):
            if not cache.is_complete and step_count % refill_steps == 0:
                cache.fill(rng)

    def _compute_losses(self, cache: SampleCache) -> Tensor:
        layout = mosaic.sample_layout(cache, self._batch_size, self._recipe)
        targets = mosaic.build_targets(cache, layout)
        clean_pairs, frames, backgrounds = self._compiled_render(cache, layout)
        teacher_outputs = self._compiled_teacher(clean_pairs) if self._teacher else None
        gating_loss, proposals = self._compiled_gating(
            frames, backgrounds, targets, teacher_outputs
        )
        refining_loss = self._compiled_refining(
            frames, backgrounds, proposals, targets, teacher_outputs
        )
        return torch.stack([gating_loss, refining_loss])

    def _render_batch(self, cache: SampleCache, layout: mosaic.MosaicLayout) -> tuple[Tensor, ...]:
        """Return the mosaics before augmentation, then the augmented frames and backgrounds."""
        pairs = mosaic.render_mosaics(cache, layout, self._recipe.canvas)
        return pairs, *_split_pairs(augment_pairs(pairs) if self._recipe.augment else pairs)

    def _run_teacher(self, pairs: Tensor) -> TeacherOutputs:
        assert self._teacher is not None
        return self._teacher(*_split_pairs(pairs), self._anchors)

    def _run_gating(
        self,
        frames: Tensor,
        backgrounds: Tensor,
        targets: mosaic.Targets,
        teacher_outputs: TeacherOutputs | None,
    ) -> tuple[Tensor, Tensor]:
        """Return the first stage's loss and the proposals for the second."""
        inputs = frames, (frames - backgrounds).abs()
        with autocast(self._device):
            logits, deltas = self.net.gating(*inputs)
        boxes = apply_deltas(self._anchors, deltas)
        proposals = losses.sample_proposals(logits, boxes, targets, self._recipe.crops)
        loss = losses.compute_gating_loss(logits, boxes, self._anchors, targets)
        if teacher_outputs:
            teacher_loss = teacher_outputs.compute_gating_loss(logits, boxes)
            loss = loss.lerp(teacher_loss, TEACHER_LOSS_WEIGHT)
        if self._base_distiller is not None:
            loss = loss + self._base_distiller.compute_loss("gating", inputs, (logits, deltas))
        return loss, proposals

    def _run_refining(
        self,
        frames: Tensor,
        backgrounds: Tensor,
        proposals: Tensor,
        targets: mosaic.Targets,
        teacher_outputs: TeacherOutputs | None,
    ) -> Tensor:
        recipe = self._recipe
        windows = scale_boxes(proposals, recipe.context) / recipe.canvas
        crops = [extract_crops(images, windows, recipe.crop) for images in (frames, backgrounds)]
        with autocast(self._device):
            outputs = self.net.refining(*crops)
        logits, deltas = (output.unflatten(0, proposals.shape[:2]) for output in outputs)
        loss = losses.compute_refining_loss(logits, deltas, proposals, targets)
        if teacher_outputs:
            teacher_loss = teacher_outputs.compute_refining_loss(logits, deltas, proposals)
            loss = loss.lerp(teacher_loss, TEACHER_LOSS_WEIGHT)
        if self._base_distiller is not None:
            loss = loss + self._base_distiller.compute_loss("refining", crops, outputs)
        return loss


def _split_pairs(pairs: Tensor) -> list[Tensor]:
    """Split (B, 2, 3, S, S) into frames and backgrounds."""
    return [half.contiguous(memory_format=torch.channels_last) for half in pairs.unbind(1)]
