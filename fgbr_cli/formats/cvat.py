"""CVAT XML 1.1: reads the video (tracks) and image variants, and writes the video variant.

CVAT numbers frames from 0.
"""

import math
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from fgbr_cli.formats import rows
from fgbr_cli.formats.class_names import find_classes, find_label, is_generic_vehicle
from fgbr_cli.formats.detection_file import round_boxes, round_scores
from fgbr_cli.formats.ground_truth import LabelRow, build_labelled_frames
from fgbr_cli.formats.json_schema import Metadata
from fgbr_cli.formats.media_lookup import find_adjacent_video, find_image_root, is_image
from fgbr_cli.formats.text import get_float_attributes, iter_xml_elements
from fgbr_cli.settings.classes import CLASSES, LABELS
from fgbr_cli.settings.formats import LIMITS
from fgbr_cli.structures import NO_TRACK, Array, FrameResult, Labels, Source, Summary

_SHAPE_TAGS = ("box", "polygon", "ellipse", "mask")
_OPTIONAL_FLAGS = ("difficult", "crowd", "iscrowd", "is_crowd", "ignore", "ignored")
_SCORE_ATTRIBUTE = {
    "name": "score",
    "mutable": "True",
    "input_type": "number",
    "default_value": "1",
    "values": "0\n1\n0.0001",
}


class CvatWriter:
    """Writes one track per track id, and a single-frame track for each untracked box.

    The format groups boxes by track, so they are buffered until `close`, at 64 bytes each.
    """

    def __init__(self, stream: BinaryIO, source: Source) -> None:
        self._stream = stream
        self._metadata = Metadata(source)
        self._values = array("d")  # rows of frame number, x1, y1, x2, y2, score, label, track id

    def write(self, result: FrameResult) -> None:
        self._metadata.add_frame(result)
        if detections := result.detections:
            numbers, boxes = np.full(len(detections), result.number), round_boxes(detections.boxes)
            columns = numbers, boxes, round_scores(detections), detections.labels, detections.tracks
            self._values.frombytes(np.column_stack(columns).tobytes())

    def close(self, summary: Summary) -> None:
        table = np.array(self._values).reshape(-1, 8)
        is_untracked = table[:, 7] == NO_TRACK
        table[is_untracked, 7] = table[:, 7].max(initial=0) + 1 + np.arange(is_untracked.sum())
        table = table[np.argsort(table[:, 7], kind="stable")]
        self._stream.write(b'<?xml version="1.0" encoding="utf-8"?>\n<annotations>\n')
        self._stream.write(b"<version>1.1</version>\n")
        self._write_element(self._create_meta(summary, table[:, 6]))
        for track_id, indices in rows.iter_runs(table[:, 7]):
            self._write_element(self._create_track(track_id, table[indices]))
        self._stream.write(b"</annotations>\n")

    def _write_element(self, element: Element) -> None:
        indent(element)
        self._stream.write(tostring(element, encoding="utf-8") + b"\n")

    def _create_meta(self, summary: Summary, labels: Array) -> Element:
        metadata, source = self._metadata, self._metadata.source
        first_number = metadata.first_frame[0] if metadata.first_frame else 1
        last_number = metadata.last_frame[0] if metadata.last_frame else 0
        name = "".join(filter(str.isprintable, Path(source.path).name))
        meta = Element("meta")
        task = _add_fields(
            SubElement(meta, "task"),
            name=name,
            size=last_number - first_number + 1,
            mode="interpolation",
            start_frame=first_number - 1,
            stop_frame=last_number - 1,
        )
        names = {LABELS[label] for label in np.unique(labels).astype(int)}
        names.update(source.provenance.classes if source.provenance else names or CLASSES)
        label_list = SubElement(task, "labels")
        for class_name in filter(names.__contains__, LABELS):
            label = _add_fields(SubElement(label_list, "label"), name=class_name, type="rectangle")
            _add_fields(
                SubElement(SubElement(label, "attributes"), "attribute"), **_SCORE_ATTRIBUTE
            )
        _add_fields(SubElement(task, "original_size"), width=source.width, height=source.height)
        return _add_fields(meta, source=name, fgbr=metadata.encode(summary))

    def _create_track(self, track_id: int, table: Array) -> Element:
        """A CVAT track has one label: the one with the highest total score."""
        label = np.bincount(table[:, 6].astype(int), table[:, 5].clip(1e-9)).argmax()
        track = Element("track", id=str(track_id - 1), label=LABELS[label], source="auto")
        assert self._metadata.last_frame is not None
        next_numbers = [*table[1:, 0].tolist(), self._metadata.last_frame[0] + 1]
        for row, next_number in zip(table.tolist(), next_numbers, strict=True):
            corners = dict(zip(("xtl", "ytl", "xbr", "ybr"), map(str, row[1:5]), strict=True))
            # CVAT interpolates a track until a box that is marked as outside.
            for is_outside in (0, 1) if next_number > row[0] + 1 else (0,):
                frame = {"frame": str(int(row[0]) - 1 + is_outside), "outside": str(is_outside)}
                flags = {"occluded": "0", "keyframe": "1", "z_order": "0"}
                box = SubElement(track, "box", frame | corners | flags)
                SubElement(box, "attribute", name="score").text = str(row[5])
        return track


def _add_fields(parent: Element, /, **fields: object) -> Element:
    for tag, value in fields.items():
        SubElement(parent, tag).text = str(value)
    return parent


def read_labels(path: Path) -> Labels:
    meta = Element("meta")
    label_rows: list[LabelRow] = []
    image_names: dict[int, str] = {}
    used_names = set()
    for element in iter_xml_elements(path):
        if element.tag == "meta":
            meta = element
        elif element.tag == "track":
            name, track_id = element.attrib["label"], int(element.attrib["id"]) + 1
            used_names.add(name)
            for shape in element:
                if shape.tag in _SHAPE_TAGS and shape.get("outside") != "1":
                    label_rows += _parse_shape(
                        shape, int(shape.attrib["frame"]) + 1, name, track_id
                    )
        elif element.tag == "image":
            # Each task of a project numbers its images from 0.
            is_project = "task_id" in element.attrib
            number = 1 + (len(image_names) if is_project else int(element.attrib["id"]))
            image_names[number] = str(Path(element.get("subset", ""), element.attrib["name"]))
            for shape in element:
                if shape.tag in _SHAPE_TAGS:
                    used_names.add(shape.attrib["label"])
                    label_rows += _parse_shape(shape, number, shape.attrib["label"], NO_TRACK)
    rows.check_frame_numbers(np.array([*image_names, *(row[0] for row in label_rows)], float))
    classes = find_classes([*sorted(used_names), *_iter_declared_names(meta)])

    sources = [Path(_get_text(meta, tag)) for tag in (".//source", "*/name")]
    source_names = [name for each in sources if each.name for name in (each.name, each.stem)]
    video_path = find_adjacent_video(path, source_names)
    if not image_names:
        numbers = _get_task_frames(meta)
        if video_path and video_path.is_dir() and numbers and numbers[-1] != len(numbers):
            # The task has a subset of a video's frames, which were exported as images.
            images = sorted(filter(is_image, video_path.iterdir()))
            if len(images) == len(numbers) and all(row[0] in numbers for row in label_rows):
                image_paths = dict(zip(numbers, images, strict=True))
                return Labels(
                    path, build_labelled_frames(label_rows, numbers, image_paths), classes
                )
        return Labels(path, build_labelled_frames(label_rows, numbers), classes, video_path)
    if video_path and video_path.is_file() and _get_text(meta, "*/mode") == "interpolation":
        return Labels(path, build_labelled_frames(label_rows, image_names), classes, video_path)
    image_paths = _find_images(path, image_names)
    return Labels(path, build_labelled_frames(label_rows, image_names, image_paths), classes)


def _find_images(path: Path, image_names: dict[int, str]) -> dict[int, Path]:
    suffixes = ("", ".png", ".PNG", ".jpg")  # video frames are listed without their suffix
    names = list(image_names.values())
    candidates = [name + suffix for name in names[:5] for suffix in suffixes]
    root = find_image_root([path.parent / "images", path.parent, path.parent / "data"], candidates)
    suffix = next((suffix for suffix in suffixes if (root / (names[0] + suffix)).is_file()), "")
    return {number: root / (name + suffix) for number, name in image_names.items()}


def _get_text(element: Element, xpath: str) -> str:
    return element.findtext(xpath, "").strip()


def _iter_declared_names(meta: Element) -> Iterator[str]:
    for label in meta.iter("label"):
        yield (name := _get_text(label, "name"))
        if is_generic_vehicle(name):
            for values in label.iter("values"):
                yield from (values.text or "").split()


def _get_task_frames(meta: Element) -> range:
    """Return the 1-based frames of the task, including those without boxes."""
    if len(list(meta.iter("task"))) > 1:
        raise ValueError("it joins the videos of a whole project; export each task separately")
    start, stop = (_get_text(meta, f".//{tag}_frame") for tag in ("start", "stop"))
    step = _get_text(meta, ".//frame_filter").removeprefix("step=")
    last_number = int(stop) + 1 if stop else int(_get_text(meta, ".//size") or 0)
    numbers = range(int(start or 0) + 1, last_number + 1, int(step or 1))
    if len(numbers) > LIMITS.max_task_frames:
        raise ValueError(f"more frames than the limit of {LIMITS.max_task_frames:,}")
    return numbers


def _parse_shape(shape: Element, frame_number: int, name: str, track_id: int) -> list[LabelRow]:
    """Return one row, or none if `name` is not one of fgbr's classes."""
    attributes = {each.get("name", "").lower(): (each.text or "").strip().lower() for each in shape}
    if is_generic_vehicle(name):  # the vehicle type is often an attribute
        name = next((value for value in attributes.values() if find_label(value) is not None), name)
    if (label := find_label(name)) is None:
        return []
    is_optional = any(attributes.get(flag) in ("true", "1") for flag in _OPTIONAL_FLAGS)
    return [(frame_number, *_compute_bounding_box(shape), label, track_id, is_optional)]


def _compute_bounding_box(shape: Element) -> tuple[float, float, float, float]:
    if shape.tag == "polygon":
        points = np.array([point.split(",") for point in shape.attrib["points"].split(";")], float)
        (x1, y1), (x2, y2) = points.min(0), points.max(0)
        return x1, y1, x2, y2
    if shape.tag == "mask":
        left, top, width, height = get_float_attributes(shape, "left", "top", "width", "height")
        return left, top, left + width, top + height
    angle = math.radians(float(shape.get("rotation", 0)))
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, rx, ry = get_float_attributes(shape, "cx", "cy", "rx", "ry")
        dx, dy = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
    else:
        x1, y1, x2, y2 = get_float_attributes(shape, "xtl", "ytl", "xbr", "ybr")
        x, y, rx, ry = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
        dx, dy = rx * cos + ry * sin, rx * sin + ry * cos
    return x - dx, y - dy, x + dx, y + dy
