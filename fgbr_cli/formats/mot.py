"""MOTChallenge text files: `frame,id,left,top,width,height,...`, all 1-based."""

import re
from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fgbr_cli.formats import rows
from fgbr_cli.formats.class_names import find_classes, find_label
from fgbr_cli.formats.detection_file import (
    DetectionFile,
    check_range,
    convert_to_xywh,
    convert_to_xyxy,
    require_fps,
    round_scores,
)
from fgbr_cli.formats.ground_truth import UNSCORED, build_labelled_frames
from fgbr_cli.formats.media_lookup import find_adjacent_video
from fgbr_cli.formats.text import check_size, iter_lines
from fgbr_cli.settings.classes import OBJECT, PERSON
from fgbr_cli.settings.evaluation import MIN_VISIBILITY
from fgbr_cli.structures import NO_TRACK, Array, Detections, FrameResult, Labels, Source, Summary

_PEDESTRIAN_CLASS = 1
_DISTRACTOR_CLASSES = (2, 7, 8, 12)  # person on vehicle, static person, distractor, reflection
_MOT20_DISTRACTOR_CLASS = 6  # non-motorized vehicle
_EARLIER_BENCHMARK = re.compile(r"mot1[67]", re.IGNORECASE)


class MotWriter:
    """Writes confirmed tracks, or with `tracks=False` every box with the id -1."""

    def __init__(self, stream: BinaryIO, tracks: bool = True) -> None:
        self._stream = stream
        self._tracks = tracks

    def write(self, result: FrameResult) -> None:
        detections = result.detections
        if self._tracks:
            detections = detections[detections.tracks != NO_TRACK]
        self._stream.write(
            rows.encode_rows(
                repeat(int(result.number)),
                detections.tracks.tolist() if self._tracks else repeat(-1),
                *convert_to_xywh(detections.boxes, origin=1).T.tolist(),
                round_scores(detections),
                repeat("-1,-1,-1"),
            )
        )

    def close(self, summary: Summary) -> None:
        """The format stores no summary."""


def read_results(path: Path, fps: float | None) -> DetectionFile:
    """Read a tracker's or detector's results, or UA-DETRAC's, which differ only in column 2."""
    table = rows.FrameTable(path, lambda: _iter_blocks(path))
    frame_rate = require_fps(fps, path)
    is_detrac = _has_box_numbers(path, next(_iter_blocks(path), np.zeros((0, 0))))
    is_tracked = bool(table.frame_count and table.column_max[1] >= 0 and not is_detrac)
    id_offset = int(is_tracked and table.column_min[1] == 0)
    has_scores = table.column_max.size > 6 and not table.column_min[6] == table.column_max[6] == -1

    def convert_block(block: Array) -> tuple[Array, Detections]:
        return (block[:, 0] - 1) / frame_rate, Detections.create(
            check_range(convert_to_xyxy(block[:, 2:6], origin=1)),
            check_range(block[:, 6], "score") if has_scores else 1,
            OBJECT,
            rows.convert_track_ids(block[:, 1] + id_offset) if is_tracked else NO_TRACK,
        )

    return DetectionFile(
        path,
        "detrac" if is_detrac else "mot" if is_tracked else "mot-det",
        Source(str(path), 0, 0, fps=frame_rate, frames=table.frame_count),
        Summary(table.frame_count),
        lambda: rows.insert_empty_frames(table.iter_results(convert_block)),
        is_tracked,
    )


def read_labels(path: Path) -> Labels:
    """Read MOT15's ten columns, or MOT16's nine, which end in class and visibility."""
    check_size(path)
    blocks = list(_iter_blocks(path))
    if not blocks:
        raise ValueError("the file contains no boxes")
    table = np.vstack(blocks)
    column_count, ones = table.shape[1], np.ones(len(table))
    is_considered = (table[:, 6] if column_count > 6 else ones) != 0
    class_ids = table[:, 7] if column_count in (8, 9) else ones
    class_ids = np.where(class_ids < 0, _PEDESTRIAN_CLASS, class_ids)
    visibility = table[:, 8] if column_count == 9 else ones

    label_by_class_id, classes = _read_class_map(path.absolute())
    labels = np.full(len(table), UNSCORED)
    for class_id, label in label_by_class_id.items():
        labels[class_ids == class_id] = UNSCORED if label is None else label
    is_optional = ~is_considered | ((visibility >= 0) & (visibility < MIN_VISIBILITY))
    # An occluded person counts in track metrics. A row that is not considered does not: no id.
    tracks = np.where(is_considered, table[:, 1] + (table[:, 1] == 0).any(), NO_TRACK)
    numbers = rows.check_frame_numbers(table[:, 0])
    boxes = convert_to_xyxy(table[:, 2:6], origin=1)
    label_rows = np.column_stack([numbers, boxes, labels, tracks, is_optional])

    if (directory := path.absolute().parent).name == "gt":
        video_path = find_adjacent_video(directory.parent / path.name, ["img1"])
    else:
        video_path = find_adjacent_video(path)
    frames = build_labelled_frames(label_rows, numbers.tolist())
    return Labels(path, frames, classes, video_path, "mot")


def _read_class_map(path: Path) -> tuple[dict[int, int | None], tuple[str, ...]]:
    """Return the label of each class id in the ground truth `path`, and the covered classes."""
    names_path = path.with_name("labels.txt")  # CVAT's export lists its classes there
    if path.parent.name == "gt" and names_path.is_file():
        names = [name for _, name in iter_lines(names_path)]
        return dict(enumerate(map(find_label, names), 1)), find_classes(names)
    class_map: dict[int, int | None] = dict.fromkeys(_DISTRACTOR_CLASSES, OBJECT)
    if not _EARLIER_BENCHMARK.search("/".join(path.parts[-3:])):
        class_map[_MOT20_DISTRACTOR_CLASS] = OBJECT
    return class_map | {_PEDESTRIAN_CLASS: PERSON}, ("person",)


def _iter_blocks(path: Path) -> Iterator[Array]:
    lines = rows.iter_data_lines(path)
    first = next(lines, None)
    if first and first[1].lstrip('"<').lower().startswith("frame"):
        first = next(lines, None)
    if first is None:
        return
    column_count = 0
    for block in rows.parse_blocks(chain([first], lines), rows.find_delimiter(first[1])):
        column_count = column_count or block.shape[1]
        if column_count < 6 or block.shape[1] != column_count:
            raise ValueError("every row needs the same columns: frame,id,left,top,width,height,...")
        yield block


def _has_box_numbers(path: Path, block: Array) -> bool:
    """Whether column 2 numbers each frame's boxes, as in UA-DETRAC, instead of holding ids."""
    if block.shape[1] != 7:
        return False
    is_sequential = (block[:, 1] == 1) | (np.diff(block[:, 1], prepend=0) == 1)
    return "_det_" in path.name.lower() or bool(is_sequential.all())
