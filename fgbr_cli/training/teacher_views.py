"""The teacher's views of a frame, and the fusion of its predictions on them."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from fgbr_cli.geometry.boxes import compute_iou, get_areas
from fgbr_cli.geometry.suppression import fuse_boxes, run_nms
from fgbr_cli.settings.classes import CLASS_GROUPS, OBJECT
from fgbr_cli.settings.training import TeacherSettings
from fgbr_cli.structures import Array, Detections, LabelledFrame, Size

SAME_OBJECT_IOU = 0.55
DUPLICATE_IOU = 0.6
RELIABLE_OBJECT_SIZE = 56  # pixels in a view from which the teacher detects an object reliably
TILE_MARGIN = 0.02  # fraction of a tile's side; a box nearer to its edge may be a fragment


@dataclass(frozen=True)
class View:
    window: tuple[int, int, int, int]
    zoom: float
    is_flipped: bool


def plan_views(size: Size, settings: TeacherSettings) -> list[View]:
    width, height = size

    def get_zoom(side: int) -> float:
        return min(side / min(size), settings.longest_side / max(size))

    views = [
        View((0, 0, width, height), get_zoom(side), is_flipped)
        for side, is_flipped in product(settings.sides, (False, True))
    ]
    if settings.tile:
        tile_width, tile_height = round(width * settings.tile), round(height * settings.tile)
        for left, top in product((0, width - tile_width), (0, height - tile_height)):
            window = (left, top, left + tile_width, top + tile_height)
            views.append(
                View(window, get_zoom(settings.tile_side) / settings.tile, bool(left) != bool(top))
            )
    return views


def fuse_views(predictions: Array, size: Size, settings: TeacherSettings) -> Detections:
    """Return one box for each object, scored by the agreement of the views that contain it.

    `predictions` has rows of x1, y1, x2, y2, score, label and view index.
    """
    views = plan_views(size, settings)
    view_weights = _compute_view_weights(predictions[:, :4], views, size)
    is_whole = view_weights[np.arange(len(predictions)), predictions[:, 6].astype(int)] > 0
    predictions, view_weights = predictions[is_whole], view_weights[is_whole]
    boxes, scores = predictions[:, :4], predictions[:, 4]
    labels, view_indices = predictions[:, 5].astype(int), predictions[:, 6].astype(int)
    weights = scores * view_weights[np.arange(len(boxes)), view_indices]

    groups = np.take(CLASS_GROUPS, labels)
    ious = compute_iou(boxes[:, None], boxes) * (groups[:, None] == groups)
    ious[ious < SAME_OBJECT_IOU] = 0
    is_unassigned = np.ones(len(boxes), bool)
    objects = []
    # The best-supported box seeds a cluster, so that an outlier cannot merge two objects.
    for seed in np.argsort(-(ious @ weights) * scores, kind="stable"):
        if not is_unassigned[seed]:
            continue
        members = np.flatnonzero(is_unassigned & (ious[seed] > 0))
        members = members[np.argsort(-ious[seed, members] * scores[members], kind="stable")]
        members = members[
            np.unique(view_indices[members], return_index=True)[1]
        ]  # one from each view
        is_unassigned[members] = False
        weight = weights[members]
        box = fuse_boxes(boxes[members], weight * scores[members] ** 2)
        agreement = min(1.0, weight.sum() / view_weights[seed].sum())
        objects.append((box, agreement, np.bincount(labels[members], weight).argmax()))
    return Detections.create(*zip(*objects, strict=True))


def threshold_labels(detections: Detections, settings: TeacherSettings) -> LabelledFrame:
    """Split `detections` into labels and ignored regions by score. OBJECT is never a label."""
    # Even as ignored regions, second boxes on one object would hide duplicates from the loss.
    groups = np.take(CLASS_GROUPS, detections.labels).astype(np.int32)
    detections = detections[
        np.sort(run_nms(detections.boxes, detections.scores, groups, DUPLICATE_IOU))
    ]
    is_label = (detections.scores >= settings.label_threshold) & (detections.labels != OBJECT)
    is_ignored = ~is_label & (detections.scores >= settings.ignore_threshold)
    return LabelledFrame(detections[is_label], detections.boxes[is_ignored])


def _compute_view_weights(boxes: Array, views: list[View], size: Size) -> Array:
    """Return (boxes, views) weights: low where the box is tiny in the view, 0 where it is cut."""
    windows = np.array([view.window for view in views], float)
    margins = np.tile(windows[:, 2:] - windows[:, :2], 2) * TILE_MARGIN * (1, 1, -1, -1)
    inner_windows = windows + margins * (windows != (0, 0, *size))
    is_inside = (boxes[:, None, :2] >= inner_windows[:, :2] - 0.1) & (
        boxes[:, None, 2:] <= inner_windows[:, 2:] + 0.1
    )
    apparent_sizes = np.sqrt(get_areas(boxes))[:, None] * [view.zoom for view in views]
    return (
        is_inside.all(2)
        * np.minimum(apparent_sizes / RELIABLE_OBJECT_SIZE, 1) ** 2
        * (apparent_sizes > 1)
    )
