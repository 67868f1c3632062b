"""From seeds to training frames, in which a box is a positive, a negative or an ignored region."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from fgbr_cli.geometry.boxes import get_areas, scale_boxes
from fgbr_cli.geometry.transforms import fill_boxes
from fgbr_cli.settings.adapt import MiningSettings
from fgbr_cli.settings.classes import PERSON, STAGE_CLASSES
from fgbr_cli.structures import Array, Detections, Size
from fgbr_cli.training.adapt import negatives
from fgbr_cli.training.adapt.positives import (
    KeyframeLabels,
    collect_votes,
    find_matched_boxes,
    fuse_votes,
)
from fgbr_cli.training.adapt.snapshots import (
    Snapshot,
    compute_foreground_mask,
    compute_mask_fractions,
)

_MIN_BLOB_AREA = 25  # pixels of foreground that may be an object


@dataclass(frozen=True, eq=False)
class MinedFrame:
    snapshot: Snapshot
    objects: Detections  # `interpolated` where only tracklets voted
    is_missed: Array  # for each object: the general detector had no accurate box
    is_moving: Array  # for each object: it is in the foreground
    negatives: Detections
    negative_kinds: Array  # as defined in the module `negatives`
    ignored: Array


def mine_frames(
    segments: Sequence[Sequence[Snapshot]],
    keyframes: Mapping[Snapshot, KeyframeLabels],
    size: Size,
    settings: MiningSettings,
    on_keyframe: Callable[[], None] = lambda: None,
) -> list[MinedFrame]:
    """Return, in time order, the keyframes and the tracklet frames with most missed objects."""
    fused = {
        snapshot: fuse_votes(votes, settings)
        for snapshots in segments
        for snapshot, votes in collect_votes(snapshots, keyframes, settings, on_keyframe).items()
    }
    all_positives = Detections.concatenate([objects for objects, _ in fused.values()])
    object_boxes = np.vstack([all_positives.boxes, *(fused[key][1] for key in keyframes)])
    fixtures = negatives.find_fixtures(segments, object_boxes, settings)

    missed = {s: _find_missed_objects(s, objects, settings) for s, (objects, _) in fused.items()}
    tracked = [s for s in fused if s not in keyframes and missed[s].any()]
    tracked.sort(key=lambda snapshot: -(missed[snapshot] * fused[snapshot][0].scores).sum())
    max_tracked_count = max(0, min(2 * len(keyframes), settings.max_frames - len(keyframes)))
    selected = {*keyframes, *tracked[:max_tracked_count]}

    frames = []
    for snapshot in filter(selected.__contains__, fused):
        objects, uncertain = fused[snapshot]
        has_teacher = snapshot in keyframes and keyframes[snapshot].teacher_labels is not None
        uncertain = uncertain[~find_matched_boxes(uncertain, objects.boxes, settings.match_iou)]
        hard = snapshot.detections[snapshot.detections.scores >= settings.hard_score]
        hard = hard[~find_matched_boxes(hard.boxes, objects.boxes, settings.match_iou)]

        kinds = negatives.classify_by_shape(hard, objects, all_positives, size, settings)
        kinds[find_matched_boxes(hard.boxes, fixtures, negatives.FIXTURE_IOU)] = negatives.FIXTURE
        if has_teacher:
            is_unconfirmed = negatives.find_unconfirmed(hard, objects, settings)
            kinds[(kinds == negatives.UNDECIDED) & is_unconfirmed] = negatives.UNCONFIRMED
        is_negative = (kinds != negatives.UNDECIDED) & settings.negatives
        is_negative &= ~find_matched_boxes(hard.boxes, uncertain, 0.3)

        mask = compute_foreground_mask(*snapshot.read_images(), settings.foreground_threshold)
        fractions = compute_mask_fractions(mask, objects.boxes)
        blobs = _find_unexplained_blobs(mask, objects.boxes)
        if has_teacher:
            blobs = blobs[get_areas(blobs) < settings.min_teacher_size**2]
        ignored = np.vstack([uncertain, hard.boxes[~is_negative], blobs])
        frame = MinedFrame(
            snapshot,
            objects,
            is_missed=missed[snapshot],
            is_moving=fractions >= settings.tracklet.min_foreground_fraction,
            negatives=hard[is_negative],
            negative_kinds=kinds[is_negative],
            ignored=ignored[[cluster[0] for cluster in negatives.cluster_boxes(ignored, 0.7)]],
        )
        frames.append(frame)
    return _limit_stationary_samples(frames, settings)


def find_present_classes(frames: Sequence[MinedFrame], settings: MiningSettings) -> tuple[str, ...]:
    labels = np.concatenate([f.objects.labels[~f.objects.interpolated] for f in frames])
    counts = zip(STAGE_CLASSES, np.bincount(labels, minlength=len(STAGE_CLASSES)), strict=True)
    return tuple(name for name, count in counts if count >= settings.min_class_count)


def _find_missed_objects(
    snapshot: Snapshot, objects: Detections, settings: MiningSettings
) -> Array:
    reported = snapshot.detections.boxes[snapshot.detections.scores >= settings.report_score]
    return ~find_matched_boxes(objects.boxes, reported, settings.detected_iou)


def _find_unexplained_blobs(mask: Array, boxes: Array) -> Array:
    """Return boxes around the foreground outside `boxes`, which may be undetected objects."""
    remainder = mask.copy()
    fill_boxes(remainder, scale_boxes(boxes, 1.25), 0)
    stats = cv2.connectedComponentsWithStats(remainder)[2][1:]
    stats = stats[stats[:, cv2.CC_STAT_AREA] >= _MIN_BLOB_AREA].astype(np.float32)
    return scale_boxes(np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]), 1.3)


def _limit_stationary_samples(
    frames: list[MinedFrame], settings: MiningSettings
) -> list[MinedFrame]:
    """Ignore most samples of a stationary object, or one parked car would dominate the set.

    Ignore all samples of a person who never moves: the teacher labels bollards as people too.
    """
    objects = Detections.concatenate([frame.objects for frame in frames])
    boxes, is_moving = objects.boxes, np.concatenate([frame.is_moving for frame in frames])
    stationary_rows, is_person = np.flatnonzero(~is_moving), objects.labels == PERSON
    keep_mask, random = np.ones(len(boxes), bool), np.random.default_rng(0)
    for cluster in negatives.cluster_boxes(boxes[stationary_rows], 0.8):
        rows = random.permutation(stationary_rows[cluster])
        moving_people = boxes[is_moving & is_person]
        has_moved = find_matched_boxes(boxes[rows[:1]], moving_people, settings.match_iou).item()
        is_object = has_moved or not is_person[rows].any()
        keep_mask[rows[settings.max_stationary_samples if is_object else 0 :]] = False
    keep_masks = np.split(keep_mask, np.cumsum([len(frame.objects) for frame in frames])[:-1])
    return [
        replace(
            frame,
            objects=frame.objects[keep],
            is_missed=frame.is_missed[keep],
            is_moving=frame.is_moving[keep],
            ignored=np.vstack([frame.objects.boxes[~keep], frame.ignored]),
        )
        for frame, keep in zip(frames, keep_masks, strict=True)
    ]
