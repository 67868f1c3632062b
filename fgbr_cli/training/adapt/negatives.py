"""Hard negatives: detections of the general detector that cannot be objects."""

from collections.abc import Sequence

import numpy as np

from fgbr_cli.geometry.boxes import compute_intersection, compute_iou, get_areas, get_sizes
from fgbr_cli.settings.adapt import MiningSettings
from fgbr_cli.structures import Array, Detections, Size
from fgbr_cli.training.adapt.confidence import match_class_groups
from fgbr_cli.training.adapt.positives import find_matched_boxes
from fgbr_cli.training.adapt.snapshots import Snapshot

GROUP, PART, WRONG_ASPECT, FIXTURE, UNCONFIRMED = range(5)  # the kinds of negative
UNDECIDED = -1
FIXTURE_IOU = 0.6
_MIN_AREA_RATIO = 1.8  # of a group to its members, and of a whole to its parts


def classify_by_shape(
    detections: Detections,
    objects: Detections,
    all_positives: Detections,
    size: Size,
    settings: MiningSettings,
) -> Array:
    """Return the kind of each of `detections`, given its frame's `objects` and all positives."""
    intersections = compute_intersection(detections.boxes[:, None], objects.boxes)
    areas, object_areas = get_areas(detections.boxes)[:, None], get_areas(objects.boxes)
    is_same_group = match_class_groups(detections.labels, objects.labels)  # a bus has passengers
    contains = is_same_group & (intersections >= settings.part_ioa * object_areas)
    contains &= areas >= _MIN_AREA_RATIO * object_areas
    is_inside = is_same_group & (intersections >= settings.part_ioa * areas)
    is_inside &= object_areas >= _MIN_AREA_RATIO * areas

    aspects, positive_aspects = map(_compute_log_aspects, (detections.boxes, all_positives.boxes))
    is_outlier, margin = np.zeros(len(detections), bool), np.log(settings.aspect_factor)
    for label in np.unique(detections.labels):
        samples = positive_aspects[all_positives.labels == label]
        if len(samples) >= settings.min_class_count:
            low, high = np.quantile(samples, (0.01, 0.99))
            is_outside = (aspects < low - margin) | (aspects > high + margin)
            is_outlier |= (detections.labels == label) & is_outside
    boxes = detections.boxes
    is_untruncated = ((boxes[:, :2] > 1) & (boxes[:, 2:] < np.subtract(size, 1))).all(1)
    conditions = contains.sum(1) >= 2, is_inside.any(1), is_outlier & is_untruncated
    return np.select(conditions, (GROUP, PART, WRONG_ASPECT), UNDECIDED)


def find_fixtures(
    segments: Sequence[Sequence[Snapshot]], object_boxes: Array, settings: MiningSettings
) -> Array:
    """Return the boxes that are detected persistently while nothing moves in them.

    A parked car is such a box too. So a position is exempt if it has one of `object_boxes`, or if
    a detection there was ever in the foreground, as a car is when it arrives or leaves.
    """
    candidates, exempt = [np.zeros((0, 4))], [object_boxes]
    for snapshots in segments:
        detections = Detections.concatenate([snapshot.detections for snapshot in snapshots])
        fractions = np.concatenate([snapshot.foreground_fractions for snapshot in snapshots])
        is_moving = fractions >= settings.tracklet.min_foreground_fraction
        is_hard = detections.scores >= settings.hard_score
        exempt.append(detections.boxes[is_hard & is_moving])
        boxes = detections.boxes[is_hard & ~is_moving]
        for cluster in cluster_boxes(boxes, FIXTURE_IOU):
            if len(cluster) >= settings.min_fixture_fraction * len(snapshots):
                candidates.append(np.median(boxes[cluster], 0, keepdims=True))
    exempt_boxes, boxes = np.vstack(exempt), np.vstack(candidates)
    return boxes[[not (compute_iou(box, exempt_boxes) >= FIXTURE_IOU).any() for box in boxes]]


def find_unconfirmed(
    detections: Detections, objects: Detections, settings: MiningSettings
) -> Array:
    """Return which `detections` are too large for the teacher to have missed, and unmatched."""
    is_large = get_areas(detections.boxes) >= settings.min_teacher_size**2
    return is_large & ~find_matched_boxes(detections.boxes, objects.boxes, settings.match_iou / 2)


def cluster_boxes(boxes: Array, iou_threshold: float) -> list[Array]:
    """Return the indices of `boxes`, in clusters that overlap their first box."""
    remaining, clusters = np.arange(len(boxes)), []
    while len(remaining):
        is_member = compute_iou(boxes[remaining[0]], boxes[remaining]) >= iou_threshold
        is_member[0] = True
        clusters.append(remaining[is_member])
        remaining = remaining[~is_member]
    return clusters


def _compute_log_aspects(boxes: Array) -> Array:
    widths, heights = get_sizes(boxes).clip(1).T
    return np.log(widths / heights)
