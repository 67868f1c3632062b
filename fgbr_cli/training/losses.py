"""The losses of both stages, and the sampling of proposals for the second.

A class's target is the quality (IoU) of the box, not 1, so that scores rank tight boxes first.
Shapes: B images; N anchors; G objects; K proposals; C classes.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fgbr_cli.geometry.boxes import (
    apply_deltas,
    compute_intersection,
    compute_iou,
    get_areas,
    get_centers,
    get_sizes,
)
from fgbr_cli.training.mosaic import Targets

ANCHORS_PER_OBJECT = 10
MIN_ASSIGNMENT_RADIUS = 6  # pixels around a tiny object's center in which anchors are candidates
BOX_LOSS_WEIGHT = 4
POSITIVE_IOU = 0.5
CORRECTABLE_IOU = 0.4  # minimum for a proposal that the second stage learns to correct
HARD_NEGATIVE_FRACTION = 0.3  # of the second stage's crops
PROPOSAL_JITTER = 0.09  # of a box's size; new cameras give worse proposals than the training set


class Assignment(NamedTuple):
    """The first stage's target for each anchor."""

    probabilities: Tensor  # (B, N, C)
    boxes: Tensor  # (B, N, 4)
    loss_mask: Tensor  # broadcastable to (B, N, C); 0 where there is no loss

    def compute_loss(self, logits: Tensor, boxes: Tensor) -> Tensor:
        weights = (self.probabilities * self.loss_mask).amax(-1)
        classification_loss = functional.binary_cross_entropy_with_logits(
            logits, self.probabilities, self.loss_mask, reduction="sum"
        )
        box_loss = (compute_box_loss(boxes, self.boxes) * weights).sum()
        return (classification_loss + BOX_LOSS_WEIGHT * box_loss) / weights.sum().clamp(min=1)


def compute_gating_loss(logits: Tensor, boxes: Tensor, anchors: Tensor, targets: Targets) -> Tensor:
    """The first stage's loss. The arguments are those of `assign_objects`."""
    return assign_objects(logits, boxes, anchors, targets).compute_loss(logits, boxes)


@torch.no_grad()
def assign_objects(logits: Tensor, boxes: Tensor, anchors: Tensor, targets: Targets) -> Assignment:
    """Task-aligned assignment of objects to anchors.

    Args:
        logits: (B, N, C).
        boxes: (B, N, 4) predictions in pixels.
        anchors: (N, 4).
        targets: The objects and ignored regions.
    """
    ious = compute_iou(targets.boxes[:, :, None], boxes[:, None])  # (B, G, N)
    classes = targets.labels.clamp(min=0)
    scores = logits.sigmoid().transpose(1, 2).gather(1, classes[..., None].expand_as(ious))
    distance = (get_centers(anchors) - get_centers(targets.boxes)[:, :, None]).abs()
    radius = (get_sizes(targets.boxes) / 2).clamp(min=MIN_ASSIGNMENT_RADIUS)[:, :, None]
    is_candidate = (distance < radius).all(-1) & (targets.labels >= 0)[..., None]
    alignment = is_candidate * (scores.sqrt() * ious.clamp(min=0.02) ** 6)
    threshold = alignment.topk(ANCHORS_PER_OBJECT).values[..., -1:]
    priorities = (ious + 1e-3) * (is_candidate & (alignment >= threshold))
    priority, matched_indices = priorities.max(1)  # (B, N)
    is_assigned = (priorities == priority[:, None]) & (priorities > 0)
    alignment = alignment * is_assigned
    scale = (ious * is_assigned).amax(2) / (alignment.amax(2) + 1e-20)
    quality = (alignment * scale[..., None]).amax(1)
    target_boxes, is_class = _gather_targets(targets, matched_indices, logits.shape[-1])
    loss_mask = _compute_loss_mask(boxes, ious.amax(1), priority > 0, targets)
    return Assignment(is_class * quality[..., None], target_boxes, loss_mask)


@torch.no_grad()
def sample_proposals(logits: Tensor, boxes: Tensor, targets: Targets, count: int) -> Tensor:
    """Return (B, count, 4): jittered first-stage boxes of random objects, and hard negatives."""
    ious = compute_iou(targets.boxes[:, :, None], boxes[:, None])
    scores = logits.sigmoid().amax(-1)
    max_ious = ious.amax(1)
    loss_mask = _compute_loss_mask(boxes, max_ious, max_ious >= POSITIVE_IOU, targets)
    negative_weights = (logits.sigmoid() * loss_mask).amax(-1) ** 2 * (max_ious < POSITIVE_IOU)
    negative_count = round(count * HARD_NEGATIVE_FRACTION)
    negatives = _draw_sampling_keys(negative_weights).topk(negative_count).indices

    object_counts = (targets.labels >= 0).sum(1, keepdim=True)  # padding comes last
    uniform = torch.rand(len(boxes), count - negative_count, device=boxes.device)
    object_indices = (uniform * object_counts).long()
    object_ious = ious.gather(1, object_indices[..., None].expand(-1, -1, ious.shape[2]))
    positive_weights = scores[:, None] * ((object_ious > CORRECTABLE_IOU) + 1e-6)
    positives = _draw_sampling_keys(positive_weights).argmax(-1)

    proposals = boxes.gather(1, torch.cat([positives, negatives], 1)[..., None].expand(-1, -1, 4))
    jitter = PROPOSAL_JITTER * torch.rand_like(proposals[..., :1])
    jitter[:, positives.shape[1] :] = 0
    proposals = apply_deltas(proposals, torch.randn_like(proposals) * jitter)
    return torch.cat([proposals[..., :2], proposals[..., 2:].maximum(proposals[..., :2] + 2)], -1)


def compute_refining_loss(
    logits: Tensor, deltas: Tensor, proposals: Tensor, targets: Targets
) -> Tensor:
    """The second stage's loss, for (B, K, C) `logits` and (B, K, 4) `deltas` and `proposals`."""
    boxes = apply_deltas(proposals, deltas)
    with torch.no_grad():
        ious, matched_indices = compute_iou(targets.boxes[:, :, None], proposals[:, None]).max(1)
        is_correctable = ious >= CORRECTABLE_IOU
        target_boxes, is_class = _gather_targets(targets, matched_indices, logits.shape[-1])
        quality = compute_iou(boxes, target_boxes)
        quality = quality * (is_correctable & (quality >= POSITIVE_IOU))
        loss_mask = _compute_loss_mask(proposals, ious, is_correctable, targets)
    classification_loss = functional.binary_cross_entropy_with_logits(
        logits, is_class * quality[..., None], loss_mask, reduction="sum"
    )
    box_loss = (compute_box_loss(boxes, target_boxes) * is_correctable).sum()
    return (classification_loss + 2 * BOX_LOSS_WEIGHT * box_loss) / ious.numel()


def compute_box_loss(boxes: Tensor, target_boxes: Tensor) -> Tensor:
    """1 - IoU, plus an L1 term that has a gradient even when the boxes do not overlap."""
    scale = get_sizes(target_boxes).clamp(min=4).repeat(1, 1, 2)
    valid_boxes = torch.cat([boxes[..., :2], boxes[..., 2:].maximum(boxes[..., :2])], -1)
    distance = ((boxes - target_boxes).abs() / scale).mean(-1)
    return 1 - compute_iou(valid_boxes, target_boxes) + 0.5 * distance.log1p()


def _gather_targets(targets: Targets, indices: Tensor, class_count: int) -> tuple[Tensor, Tensor]:
    """Return the boxes and one-hot classes of the objects at `indices`."""
    classes = torch.arange(class_count, device=indices.device)
    is_class = targets.labels.gather(1, indices)[..., None] == classes
    return targets.boxes.gather(1, indices[..., None].expand(-1, -1, 4)), is_class


def _compute_loss_mask(
    boxes: Tensor, max_ious: Tensor, is_positive: Tensor, targets: Targets
) -> Tensor:
    """1 for each box and class, or 0 where the box may be an unlabelled object of that class."""
    intersections = compute_intersection(boxes[:, :, None], targets.regions[:, None])
    is_inside = intersections > 0.5 * get_areas(boxes).abs()[..., None]
    is_unlabelled = is_inside.float() @ targets.unlabelled_classes.float() > 0
    return (~is_unlabelled | (is_positive | (max_ious > POSITIVE_IOU))[..., None]).float()


def _draw_sampling_keys(weights: Tensor) -> Tensor:
    """Random keys whose largest is at each index with a probability proportional to `weights`."""
    return weights / -torch.rand_like(weights).clamp(1e-9, 1 - 1e-6).log()
