"""Distillation from a larger first stage, and from the base model of a fine-tuning run.

Shapes: B images; N anchors; K proposals; C classes.
"""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fgbr_cli.errors import FgbrError
from fgbr_cli.geometry.boxes import apply_deltas, compute_iou
from fgbr_cli.inference.weights import Weights
from fgbr_cli.models.fgbr_net import FgbrNet
from fgbr_cli.settings.classes import STAGE_CLASSES
from fgbr_cli.settings.training import Recipe
from fgbr_cli.training.losses import (
    BOX_LOSS_WEIGHT,
    CORRECTABLE_IOU,
    POSITIVE_IOU,
    Assignment,
    compute_box_loss,
)
from fgbr_cli.training.precision import autocast

TEACHER_LOSS_WEIGHT = 0.6  # fraction of each stage's loss; the labels have the rest


class TeacherOutputs(NamedTuple):
    """Soft targets, which also cover what the labels omit or ignore."""

    probabilities: Tensor  # (B, N, C)
    boxes: Tensor  # (B, N, 4)

    def compute_gating_loss(self, logits: Tensor, boxes: Tensor) -> Tensor:
        return Assignment(*self, torch.ones_like(logits[..., :1])).compute_loss(logits, boxes)

    def compute_refining_loss(self, logits: Tensor, deltas: Tensor, proposals: Tensor) -> Tensor:
        """Each proposal's target is the teacher's box with the best product of score and IoU."""
        boxes = apply_deltas(proposals, deltas)
        with torch.no_grad():
            ious = compute_iou(proposals[:, :, None], self.boxes[:, None])  # (B, K, N)
            affinities = ious**2 * (ious >= CORRECTABLE_IOU) * self.probabilities.amax(-1)[:, None]
            affinity, matched_indices = affinities.max(2, keepdim=True)
            probabilities = self.probabilities.take_along_dim(matched_indices, 1) * (affinity > 0)
            target_boxes = self.boxes.take_along_dim(matched_indices, 1)
            quality = compute_iou(boxes, target_boxes)
            quality = quality.clamp(0, 1).sqrt() * (quality >= POSITIVE_IOU)
        classification_loss = functional.binary_cross_entropy_with_logits(
            logits, probabilities * quality[..., None], reduction="sum"
        )
        box_loss = (compute_box_loss(boxes, target_boxes) * probabilities.amax(-1)).sum()
        return (classification_loss + 2 * BOX_LOSS_WEIGHT * box_loss) / quality.numel()


class DistillationTeacher(nn.Module):
    """The first stage of the weights at `path`, which must have the anchors of `student`."""

    def __init__(self, path: Path, student: Recipe) -> None:
        super().__init__()
        weights = Weights.load(path)
        recipe = weights.recipe
        if (len(recipe.widths), recipe.anchors) != (len(student.widths), student.anchors):
            raise FgbrError(
                "a mentor needs as many levels as the recipe, and its anchors", path=path
            )
        net = FgbrNet(recipe).load_arrays(weights.parameters)
        self.gating = net.gating.eval().requires_grad_(False)

    def forward(self, frames: Tensor, backgrounds: Tensor, anchors: Tensor) -> TeacherOutputs:
        with autocast(frames.device):
            logits, deltas = self.gating(frames, (frames - backgrounds).abs())
        return TeacherOutputs(logits.sigmoid(), apply_deltas(anchors, deltas))


class BaseModelDistiller(nn.Module):
    """Prevents forgetting: for `missing_classes`, the outputs stay near those of a copy of `net`.

    It compares logits, since probabilities are all near 0 where a class does not appear.
    """

    def __init__(self, net: FgbrNet, missing_classes: Sequence[str], weight: float) -> None:
        super().__init__()
        self.net = copy.deepcopy(net).eval().requires_grad_(False)
        self.is_missing = nn.Buffer(torch.tensor([c in missing_classes for c in STAGE_CLASSES]))
        self.weight = weight

    def compute_loss(
        self, stage: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> Tensor:
        """Compare the logits and deltas of `stage` on half of the batch, which halves the cost."""
        count = len(inputs[0]) // 2
        with autocast(inputs[0].device):
            base_logits, base_deltas = self.net.get_submodule(stage)(*(x[:count] for x in inputs))
        logits, deltas = (output[:count] for output in outputs)
        # The weight is highest for likely objects of missing classes, and lowest for the others.
        probabilities = base_logits.sigmoid()
        not_present = (1 - (probabilities * ~self.is_missing).amax(-1, keepdim=True)) ** 4
        weights = probabilities.sqrt() * self.is_missing * not_present
        drift = functional.smooth_l1_loss(logits, base_logits, reduction="none")
        drift = drift + 4 * (deltas - base_deltas).abs().mean(-1, keepdim=True)
        return self.weight * (weights * drift).sum() / (weights.sum() + 1e-9)
