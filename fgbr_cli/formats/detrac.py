"""UA-DETRAC: XML labels, and results as `frame,n,left,top,width,height,score`. Both are 1-based.

`mot.read_results` reads the results.
"""

from itertools import count, repeat
from pathlib import Path
from typing import BinaryIO
from xml.etree.ElementTree import Element

import numpy as np

from fgbr_cli.formats import rows
from fgbr_cli.formats.class_names import find_label
from fgbr_cli.formats.detection_file import check_range, convert_to_xywh, round_scores
from fgbr_cli.formats.ground_truth import LabelRow, build_labelled_frames
from fgbr_cli.formats.media_lookup import find_adjacent_video, find_dataset_sequence
from fgbr_cli.formats.text import get_float_attributes, iter_xml_elements
from fgbr_cli.settings.classes import LABELS, VEHICLES
from fgbr_cli.settings.formats import LIMITS
from fgbr_cli.structures import FrameResult, Labels, Summary

_IS_WRITTEN = np.isin(LABELS, (*VEHICLES, "object"))
_VAN, _TRUCK = LABELS.index("van"), LABELS.index("truck")


class DetracWriter:
    """The benchmark has one vehicle class, so people and two-wheelers are omitted."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write(self, result: FrameResult) -> None:
        detections = result.detections[_IS_WRITTEN[result.detections.labels]]
        columns = convert_to_xywh(detections.boxes, origin=1).T.tolist()
        frame_numbers = repeat(int(result.number))
        self._stream.write(
            rows.encode_rows(frame_numbers, count(1), *columns, round_scores(detections))
        )

    def close(self, summary: Summary) -> None:
        """The format stores no summary."""


def read_labels(path: Path) -> Labels:
    elements = iter_xml_elements(path)
    sequence_name = next(elements).get("name", path.stem)
    regions, frame_numbers = [], []
    label_rows: list[LabelRow] = []
    for element in elements:
        if element.tag == "ignored_region":
            regions += [_parse_box(box) for box in element.iter("box")]
        elif element.tag == "frame":
            frame_numbers.append(number := int(element.attrib["num"]))
            label_rows += [_parse_target(number, target) for target in element.iter("target")]
    rows.check_frame_numbers(np.array(frame_numbers, float))
    if len(regions) > LIMITS.max_ignored_regions:
        raise ValueError(f"more ignored regions than the limit of {LIMITS.max_ignored_regions}")
    ignored_regions = check_range(np.reshape(regions, (-1, 4))).astype(np.float32)
    frames = build_labelled_frames(label_rows, frame_numbers, ignored_regions=ignored_regions)
    # The file declares no classes, and converted datasets often label vans as cars.
    has_vans = any(row[5] == _VAN for row in label_rows)
    classes = tuple(name for name in VEHICLES if has_vans or name != "van")
    video_path = find_adjacent_video(path, [sequence_name])
    return Labels(
        path, frames, classes, video_path or find_dataset_sequence(path, sequence_name), "detrac"
    )


def _parse_target(frame_number: int, target: Element) -> LabelRow:
    box, attribute = target.find("box"), target.find("attribute")
    if box is None:
        raise ValueError(f"a target in frame {frame_number} has no box")
    label = find_label("car" if attribute is None else attribute.get("vehicle_type", "car"))
    # The benchmark's type "others" covers trucks, tankers and pickups.
    label = _TRUCK if label is None else label
    return (frame_number, *_parse_box(box), label, int(target.get("id", 0)), False)


def _parse_box(box: Element) -> tuple[float, float, float, float]:
    left, top, width, height = get_float_attributes(box, "left", "top", "width", "height")
    return left - 1, top - 1, left - 1 + width, top - 1 + height
