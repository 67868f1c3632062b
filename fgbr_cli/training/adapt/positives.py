"""Positive samples: seeds, their tracklets, and the fusion of those that reach one frame."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import cv2
import numpy as np

from fgbr_cli.geometry.boxes import compute_iou
from fgbr_cli.geometry.suppression import fuse_boxes
from fgbr_cli.settings.adapt import MiningSettings
from fgbr_cli.structures import Array, Detections, LabelledFrame
from fgbr_cli.training.adapt.confidence import match_class_groups
from fgbr_cli.training.adapt.snapshots import (
    Snapshot,
    compute_foreground_mask,
    compute_mask_fractions,
)
from fgbr_cli.training.adapt.tracklets import TrackletBuilder
from fgbr_cli.video.images import read_image


@dataclass(frozen=True)
class KeyframeLabels:
    confident: Detections  # the general detector's seeds
    teacher_labels: LabelledFrame | None


@dataclass
class FrameVotes:
    """The votes for one snapshot, with one list entry for each keyframe that reaches it."""

    # A vote's score is its weight. It is `interpolated` if it comes from a tracklet.
    votes: list[Detections] = field(default_factory=list)
    keyframe_weights: list[float] = field(default_factory=list)
    uncertain_boxes: list[Array] = field(default_factory=list)  # which may contain an object
    is_complete: bool = False  # whether most objects of some keyframe were tracked to here

    def add_votes(
        self, votes: Detections, weight: float, uncertain_boxes: Array, is_complete: bool
    ) -> None:
        self.votes.append(votes)
        self.keyframe_weights.append(weight)
        self.uncertain_boxes.append(uncertain_boxes)
        self.is_complete |= is_complete


def collect_votes(
    snapshots: Sequence[Snapshot],
    keyframes: Mapping[Snapshot, KeyframeLabels],
    settings: MiningSettings,
    on_keyframe: Callable[[], None],
) -> dict[Snapshot, FrameVotes]:
    """Propagate the seeds of one segment's keyframes to the snapshots around them."""

    @lru_cache(2 * settings.tracklet.length)
    def read_gray(snapshot: Snapshot) -> Array:
        return cv2.cvtColor(read_image(snapshot.image_path), cv2.COLOR_RGB2GRAY)

    votes: dict[Snapshot, FrameVotes] = defaultdict(FrameVotes)
    radius = settings.tracklet.length // 2
    for index, snapshot in enumerate(snapshots):
        if snapshot not in keyframes:
            continue
        mask = compute_foreground_mask(*snapshot.read_images(), settings.foreground_threshold)
        seeds, uncertain_boxes = _select_seeds(keyframes[snapshot], mask, settings)
        votes[snapshot].add_votes(seeds, 1, uncertain_boxes, is_complete=True)
        on_keyframe()
        if not settings.tracklets:
            continue
        all_boxes = np.vstack([seeds.boxes, uncertain_boxes])
        builder = TrackletBuilder(read_gray(snapshot), mask, all_boxes, settings.tracklet)
        is_seed = np.arange(len(all_boxes)) < len(seeds)
        earlier = snapshots[max(0, index - radius + 1) : index]
        for sequence in earlier[::-1], snapshots[index + 1 :][:radius]:
            steps = zip(sequence, builder.track_boxes(map(read_gray, sequence)), strict=True)
            for distance, (other, (boxes, is_tracked)) in enumerate(steps, 1):
                tracked = Detections.create(boxes[is_seed], seeds.scores, seeds.labels, 0, True)
                moving = is_tracked[is_seed & builder.is_moving]
                votes[other].add_votes(
                    tracked[is_tracked[is_seed]],
                    settings.tracklet_decay**distance,
                    boxes[~(is_seed & is_tracked)],
                    is_complete=moving.sum() >= settings.min_tracked_fraction * len(moving),
                )
    return {s: votes[s] for s in snapshots if s in votes and votes[s].is_complete}


def fuse_votes(frame_votes: FrameVotes, settings: MiningSettings) -> tuple[Detections, Array]:
    """Return the positives, `interpolated` if only tracklets voted, and the uncertain boxes."""
    votes, counts = Detections.concatenate(frame_votes.votes), list(map(len, frame_votes.votes))
    keyframe_weights = np.repeat(frame_votes.keyframe_weights, counts)
    keyframe_indices = np.repeat(np.arange(len(counts)), counts)
    weights = votes.scores * keyframe_weights
    ious = compute_iou(votes.boxes[:, None], votes.boxes)
    ious = ious * match_class_groups(votes.labels, votes.labels)
    is_unassigned = np.ones(len(votes), bool)
    objects, uncertain_boxes = [], list(frame_votes.uncertain_boxes)
    for leader in np.lexsort((-weights, votes.interpolated)):
        if not is_unassigned[leader]:
            continue
        members = np.flatnonzero(is_unassigned & (ious[leader] >= settings.match_iou))
        members = members[np.argsort(-ious[leader, members], kind="stable")]
        members = members[np.unique(keyframe_indices[members], return_index=True)[1]]
        is_unassigned[members] = is_unassigned[leader] = False
        if not len(members):  # a box with no area
            continue
        box = fuse_boxes(votes.boxes[members], weights[members])
        support = keyframe_weights[members].sum() / sum(frame_votes.keyframe_weights)
        if votes.interpolated[leader] and support < settings.min_support:
            uncertain_boxes.append(box[None])
            continue
        label = np.bincount(votes.labels[members], weights[members]).argmax()
        objects.append((box, support, label, 0, votes.interpolated[leader]))
    return Detections.create(*zip(*objects, strict=True)), np.vstack(uncertain_boxes)


def find_matched_boxes(boxes: Array, other_boxes: Array, iou_threshold: float) -> Array:
    """Return whether each of `boxes` overlaps one of `other_boxes` at `iou_threshold`."""
    return compute_iou(boxes[:, None], other_boxes).max(1, initial=0) >= iou_threshold


def _select_seeds(
    labels: KeyframeLabels, mask: Array, settings: MiningSettings
) -> tuple[Detections, Array]:
    """Return a keyframe's seeds, scored by their weights, and its uncertain boxes."""
    confident = labels.confident
    detected = Detections.create(confident.boxes, settings.detector_weight, confident.labels)
    if labels.teacher_labels is None:
        return detected, np.zeros((0, 4), np.float32)
    objects, ignored = labels.teacher_labels.objects, labels.teacher_labels.ignored
    detected = detected[~find_matched_boxes(detected.boxes, objects.boxes, settings.match_iou / 2)]
    # Where the teacher has no box at all, only motion can confirm a detection.
    is_confirmed = find_matched_boxes(detected.boxes, ignored, settings.match_iou)
    fractions = compute_mask_fractions(mask, detected.boxes)
    is_confirmed |= fractions >= settings.tracklet.min_foreground_fraction
    teacher_seeds = Detections.create(objects.boxes, 1, objects.labels)
    seeds = Detections.concatenate([teacher_seeds, detected[is_confirmed]])
    return seeds, np.vstack([ignored, detected.boxes[~is_confirmed]])
