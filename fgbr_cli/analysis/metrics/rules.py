"""Each benchmark's scoring rules, and the selection of the boxes that they apply to."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fgbr_cli.geometry.boxes import get_areas
from fgbr_cli.settings.classes import LABELS, OBJECT
from fgbr_cli.settings.evaluation import DEFAULT_EVALUATION, EvaluationSettings
from fgbr_cli.structures import Array, Detections, FrameResult, LabelledFrame, Labels

IOU_TOLERANCE = 1e-9  # so that an overlap exactly at a threshold passes

_CAR, _VAN = LABELS.index("car"), LABELS.index("van")


@dataclass(frozen=True)
class Rules:
    """How a benchmark computes average precision.

    Attributes:
        ignore_mode: The effect of ignored boxes. With "region", all boxes mostly inside their
            union are dropped. Otherwise an unmatched prediction is ignored if it overlaps one
            ("distractor"), lies inside one of its class by the IoU threshold ("crowd"), or lies
            mostly inside one ("uncertain").
        all_frames_labelled: A frame without labels is empty, not unknown.
        per_class: AP is the mean over classes. Otherwise all vehicles are one class.
        recall_point_count: Points at which precision is sampled; None integrates all points.
        max_detections: Per class and frame.
        averaged_ious: The thresholds of AP50:95.
    """

    ignore_mode: Literal["region", "distractor", "crowd", "uncertain"]
    all_frames_labelled: bool = False
    per_class: bool = False
    recall_point_count: int | None = None
    max_detections: int | None = None
    averaged_ious: tuple[float, ...] = ()


RULES = {
    "detrac": Rules("region", all_frames_labelled=True),
    "mot": Rules("distractor", all_frames_labelled=True),
    "coco": Rules(
        "crowd",
        per_class=True,
        recall_point_count=101,
        max_detections=100,
        averaged_ious=tuple(percent / 100 for percent in range(50, 100, 5)),
    ),
    "model": Rules("uncertain"),
}


@dataclass(frozen=True)
class BoxTable:
    """The boxes of many frames, one row each."""

    frame_numbers: Array  # (n,) int64
    detections: Detections

    @classmethod
    def from_frames(cls, frames: Mapping[int, Detections]) -> "BoxTable":
        """Build a table that is ordered by frame number."""
        numbers = sorted(frames)
        counts = [len(frames[number]) for number in numbers]
        return cls(
            np.repeat(np.array(numbers, np.int64), counts),
            Detections.concatenate([frames[number] for number in numbers]),
        )

    def __len__(self) -> int:
        return len(self.frame_numbers)

    def __getitem__(self, rows: Array | slice) -> "BoxTable":
        return BoxTable(self.frame_numbers[rows], self.detections[rows])

    def find_slices(self, numbers: Array) -> list[slice]:
        """Return the rows of each frame in `numbers`. The table must be ordered by frame."""
        starts, ends = (self.frame_numbers.searchsorted(numbers + step) for step in (0, 1))
        return list(map(slice, starts.tolist(), ends.tolist()))

    def iter_frames(self, numbers: Array) -> Iterator[Detections]:
        return (self.detections[rows] for rows in self.find_slices(numbers))


@dataclass(frozen=True)
class Comparison:
    """The boxes of one recording that take part in scoring. Each table is ordered by frame."""

    rules: Rules
    settings: EvaluationSettings
    frame_count: int
    ground_truth: BoxTable
    ignored: BoxTable  # labelled OBJECT where they apply to every class
    unscored: BoxTable  # objects of other classes
    predictions: BoxTable

    @property
    def is_classless(self) -> bool:
        return bool((self.predictions.detections.labels == OBJECT).any())


def build_comparison(
    labels: Labels,
    results: Iterable[FrameResult],
    rules: str | None = None,
    settings: EvaluationSettings = DEFAULT_EVALUATION,
) -> Comparison:
    """Select the boxes to score. `rules` names an entry of RULES; the default is the labels'.

    If the labels have no van class, predicted vans are scored as cars.
    """
    selected_rules = RULES[rules or labels.rules]
    predicted_frames, frame_count = {}, len(labels.frames)
    for result in results:
        if result.number not in labels.frames:
            if not selected_rules.all_frames_labelled:
                continue
            frame_count += 1
        if result.detections:
            predicted_frames[result.number] = result.detections
    predictions = BoxTable.from_frames(predicted_frames)
    predicted_labels = predictions.detections.labels
    if "van" not in labels.classes:
        predicted_labels = np.where(predicted_labels == _VAN, _CAR, predicted_labels)
        detections = replace(predictions.detections, labels=predicted_labels)
        predictions = replace(predictions, detections=detections)
    predictions = predictions[
        np.isin(predicted_labels, [OBJECT, *map(LABELS.index, labels.classes)])
    ]

    frames = labels.frames.items()
    ground_truth = BoxTable.from_frames({number: frame.objects for number, frame in frames})
    unscored = {n: Detections.create(f.unscored) for n, f in frames if f.unscored is not None}
    if selected_rules.ignore_mode == "region":
        ground_truth, predictions = (
            table[_compute_ignored_fractions(table, labels) < settings.ignore_threshold]
            for table in (ground_truth, predictions)
        )
        ignored = {}
    else:
        ignored = {number: _get_ignored(frame) for number, frame in frames if len(frame.ignored)}
    return Comparison(
        rules=selected_rules,
        settings=settings,
        frame_count=frame_count,
        ground_truth=ground_truth,
        ignored=BoxTable.from_frames(ignored),
        unscored=BoxTable.from_frames(unscored),
        predictions=predictions,
    )


def _get_ignored(frame: LabelledFrame) -> Detections:
    if frame.optional is not None and len(frame.optional) == len(frame.ignored):
        return frame.optional
    return Detections.create(frame.ignored, labels=OBJECT)


def _compute_ignored_fractions(table: BoxTable, labels: Labels) -> Array:
    """Return the fraction of each box that its frame's ignored regions cover."""
    regions = [frame.ignored for frame in labels.frames.values()]
    first_regions, boxes = regions[0] if regions else np.zeros((0, 4)), table.detections.boxes
    if all(each is first_regions or np.array_equal(each, first_regions) for each in regions):
        return _compute_union_coverage(boxes, first_regions)
    fractions = np.zeros(len(table))
    slices = table.find_slices(np.array(list(labels.frames)))
    for rows, frame_regions in zip(slices, regions, strict=True):
        fractions[rows] = _compute_union_coverage(boxes[rows], frame_regions)
    return fractions


def _compute_union_coverage(boxes: Array, regions: Array) -> Array:
    """Return the fraction of each box in the union of `regions`, in whole pixels as UA-DETRAC."""
    if not len(regions):
        return np.zeros(len(boxes))
    boxes, regions = (np.rint(each.astype(float)).clip(0, None) for each in (boxes, regions))
    # The regions' edges divide the frame into cells, each entirely inside or outside the union.
    overlap_lengths, contains_cell = [], []
    for axis in (0, 1):
        edges = np.unique(regions[:, axis::2])
        overlap_lengths.append(np.diff(edges.clip(boxes[:, axis, None], boxes[:, axis + 2, None])))
        contains_cell.append(
            (regions[:, axis, None] <= edges[:-1]) & (edges[1:] <= regions[:, axis + 2, None])
        )
    is_covered = contains_cell[0].T @ contains_cell[1]
    covered_areas = ((overlap_lengths[0] @ is_covered) * overlap_lengths[1]).sum(1)
    return covered_areas / get_areas(boxes).clip(1, None)
