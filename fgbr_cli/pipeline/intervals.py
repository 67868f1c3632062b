"""The frames between two detection frames, and the bisection of such an interval."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from fgbr_cli.background.stabilization import IDENTITY, Tau
from fgbr_cli.detection.detector import Detector, DetectorOutput
from fgbr_cli.detection.regions import PackedRegions
from fgbr_cli.geometry.boxes import scale_boxes
from fgbr_cli.geometry.scalars import (
    compute_displacement,
    compute_pair_iou,
    get_area,
    get_center,
    interpolate_box,
    read_box,
    scale_box,
    write_box,
)
from fgbr_cli.geometry.suppression import find_best_matches
from fgbr_cli.inference.engine import DeviceImage
from fgbr_cli.jit import compile_kernel
from fgbr_cli.pipeline.changes import ChangeDetector
from fgbr_cli.pipeline.inference import EMPTY_RESULT, InferenceRequest, InferenceResult
from fgbr_cli.settings.detection import PipelineSettings, SchedulingSettings, StageSettings
from fgbr_cli.structures import Array, Detections, Frame, Picture
from fgbr_cli.tracking.association import Association
from fgbr_cli.tracking.features import Features

_MAX_REGION_OFFSET = 0.012  # image widths


@dataclass(eq=False)
class DistinctFrame:
    """A frame that differs from the previous one, with the identical frames that follow it."""

    frame: Frame
    time: float  # on the camera's clock
    thumbnail: Array  # stabilized
    tau: Tau
    previous_picture: Picture | None  # for optical flow
    frame_seconds: float  # since the previous distinct frame
    repeat_count: int = 0

    @property
    def is_displaced(self) -> bool:
        """Whether jitter exceeds the margin of a region, which is in stabilized coordinates."""
        return self.tau.distance_to(IDENTITY) > _MAX_REGION_OFFSET


@dataclass(eq=False)
class Bisection:
    """What all the parts of a bisected interval share."""

    paths: Array  # (n, 2, 4) of the objects, over the whole interval
    start_time: float
    end_time: float
    # Around foreground in which a search found no new object, such as a shadow.
    searched_boxes: Array = field(default_factory=lambda: np.zeros((0, 4)))

    def interpolate(self, times: Array) -> Array:
        """Return the (frames, m, 4) boxes that explain foreground at (frames,) `times`."""
        fractions = (times - self.start_time) / max(self.end_time - self.start_time, 1e-9)
        return _interpolate_paths(self.paths, fractions, self.searched_boxes)


@dataclass(eq=False)
class Interval:
    frames: list[DistinctFrame]  # since the previous detection frame, ending with this one's
    background: DeviceImage
    is_panning: bool
    regions: PackedRegions | None  # to search; None is the whole frame
    request: InferenceRequest | None = None  # None if there are no regions
    result: InferenceResult | None = None
    background_tau: Tau = IDENTITY
    is_inserted: bool = False  # by bisection; it reports nothing outside `regions`
    bisection: Bisection | None = None
    targets: Array | None = None  # the boxes that it was inserted for, until it is first matched

    def merge_result(
        self, base: InferenceResult, detector: Detector, settings: StageSettings
    ) -> InferenceResult:
        """Return the new detections, with those of the earlier `base` outside the regions."""
        result = self.result or EMPTY_RESULT
        if self.regions is None or self.is_inserted:
            return result
        new, old = result.output.detections, base.output.detections
        ious, _ = find_best_matches(old.boxes, new.boxes[new.scores >= settings.min_track_score])
        keep = ~detector.find_searched_boxes(old.boxes, self.regions)
        keep &= ious < settings.detection_iou
        old = replace(old[keep], interpolated=np.ones(keep.sum(), bool))
        old_features = Features(base.features.appearance[keep], np.full((len(old), 2), np.nan))
        detections = Detections.concatenate([new, old])
        order = np.argsort(-detections.scores, kind="stable")
        refinements = (self.result or base).output.refinements
        features = Features.concatenate(result.features, old_features)
        return InferenceResult(DetectorOutput(detections[order], refinements), features[order])


def bisect_interval(
    previous: DistinctFrame,
    interval: Interval,
    association: Association,
    changes: ChangeDetector,
    is_dense: bool,
    tuning: PipelineSettings,
) -> Interval | None:
    """Split off the first part of `interval`, if `association` does not explain its frames.

    `previous` is the detection frame before it. The new interval has no request yet. If the
    schedule `is_dense`, every interval is split.
    """
    settings, frames = tuning.scheduling, [previous, *interval.frames]
    if interval.bisection and interval.targets is not None:
        is_object = association.detections.scores >= tuning.tracking.high_score_threshold
        if (association.track_rows[is_object] >= 0).all():
            searched = scale_boxes(interval.targets, settings.searched_context)
            interval.bisection.searched_boxes = np.vstack(
                [interval.bisection.searched_boxes, searched]
            )
        interval.targets = None
    if len(frames) < 3:
        return None
    paths = association.get_paths(
        previous.time, settings.min_object_score, settings.max_extrapolation
    )
    bisection = Bisection(paths, previous.time, association.time)
    index, targets = len(frames) // 2, np.zeros((0, 4))
    if not is_dense:
        times = np.array([each.time for each in frames])
        boxes = all_boxes = bisection.interpolate(times)
        if interval.bisection:
            all_boxes = np.concatenate([boxes, interval.bisection.interpolate(times)], 1)
        thumbnails = [each.thumbnail for each in frames]
        if unexplained := changes.find_unexplained_frame(thumbnails, all_boxes):
            index, targets = unexplained
        elif not len(
            targets := find_crossing_boxes(
                boxes[0], boxes[index], boxes[-1], changes.settings_record
            )
        ):
            return None
    interval.bisection = interval.bisection or bisection
    is_whole = frames[index].is_displaced or is_dense
    inserted = replace(
        interval,
        frames=interval.frames[:index],
        regions=None if is_whole else changes.find_regions_around(targets),
        result=None,
        is_inserted=True,
        targets=targets,
    )
    interval.frames = interval.frames[index:]
    return inserted


@compile_kernel
def find_crossing_boxes(
    start: Array, middle: Array, end: Array, settings: SchedulingSettings
) -> Array:
    """Return boxes around the moving objects that pass each other too fast to be matched.

    The arrays are the (n, 4) objects at three times, and `settings` is a record.
    """
    is_moving, shifts = np.zeros(len(start), np.bool_), np.zeros((len(start), 2))
    for index in range(len(start)):
        first, last = read_box(start[index]), read_box(end[index])
        is_moving[index] = compute_displacement(first, last) > settings.min_crossing_step / 4
        for axis in range(2):
            shifts[index, axis] = get_center(last)[axis] - get_center(first)[axis]
    results, count = np.zeros((len(start), 4)), 0
    for a in range(len(start)):
        for b in range(len(start)):
            if not (is_moving[a] and is_moving[b]):
                continue
            area = max(get_area(read_box(middle[a])), get_area(read_box(middle[b])), 1.0)
            distance = math.hypot(shifts[a, 0] - shifts[b, 0], shifts[a, 1] - shifts[b, 1])
            iou = 0.0
            for boxes in start, middle, end:
                iou = max(iou, compute_pair_iou(read_box(boxes[a]), read_box(boxes[b])))
            is_fast = distance > settings.min_crossing_step * math.sqrt(area)
            if is_fast and iou > settings.min_crossing_iou:
                write_box(results[count], scale_box(read_box(middle[a]), settings.box_context))
                count += 1
                break
    return results[:count]


@compile_kernel
def _interpolate_paths(paths: Array, fractions: Array, fixed_boxes: Array) -> Array:
    """Return (fractions, paths + fixed_boxes, 4) boxes."""
    boxes = np.zeros((len(fractions), len(paths) + len(fixed_boxes), 4))
    for frame, fraction in enumerate(fractions):
        for index, path in enumerate(paths):
            box = interpolate_box(read_box(path[0]), read_box(path[1]), fraction)
            write_box(boxes[frame, index], box)
        for index, fixed in enumerate(fixed_boxes):
            write_box(boxes[frame, len(paths) + index], read_box(fixed))
    return boxes
