"""The `*.labels.json` files of `fgbr label`: a model's boxes for some frames of one recording."""

import json
import os
from pathlib import Path
from typing import Annotated, Any, TextIO

import msgspec
import numpy as np

from fgbr_cli.formats.detection_file import check_range, parse_label, round_boxes
from fgbr_cli.formats.json_schema import Count
from fgbr_cli.formats.text import read_text
from fgbr_cli.settings.classes import CLASSES, LABELS, STAGE_CLASSES
from fgbr_cli.structures import NO_TRACK, Detections, LabelledFrame, Labels

SUFFIX = ".labels.json"
LABELS_FORMAT = "fgbr-labels"
VERSION = 1

_Box = tuple[float, float, float, float]


class _ObjectRecord(msgspec.Struct, gc=False):
    box: _Box
    label: str
    score: float = 1.0
    track: Count | None = NO_TRACK


class _FrameRecord(msgspec.Struct):
    frame: Count
    objects: list[_ObjectRecord]
    ignored: list[_Box] = []


class _Document(msgspec.Struct, kw_only=True, omit_defaults=True):
    format: str
    version: int
    model: str = ""
    video_path: str = msgspec.field(name="footage")
    fps: float | None = None
    rotate: Annotated[int, msgspec.Meta(ge=0, le=270, multiple_of=90)] = 0
    classes: list[str] | None = None  # STAGE_CLASSES if absent
    frames: list[_FrameRecord]


def write_labels(stream: TextIO, labels: Labels, model: str) -> None:
    """Write `labels`, made by `model`. The video's path is stored relative to `labels.path`."""
    assert labels.video_path is not None
    document = _Document(
        format=LABELS_FORMAT,
        version=VERSION,
        model=model,
        video_path=os.path.relpath(labels.video_path.resolve(), labels.path.resolve().parent),
        fps=labels.fps,
        rotate=labels.rotate,
        classes=list(labels.classes),
        frames=[_encode_frame(number, frame) for number, frame in labels.frames.items()],
    )
    json.dump(msgspec.to_builtins(document), stream)


def read_labels(path: Path) -> Labels:
    try:
        # The standard library accepts file names that are not valid Unicode; msgspec does not.
        members = msgspec.convert(json.loads(read_text(path)), dict[str, Any])
        version = msgspec.convert(members.get("version", VERSION), int, strict=False)
        if members.get("format") != LABELS_FORMAT or version > VERSION:
            raise ValueError(f"not {LABELS_FORMAT} version {VERSION}; a newer fgbr may read it")
        document = msgspec.convert(members, _Document, strict=False)
    except (json.JSONDecodeError, msgspec.ValidationError) as error:
        raise ValueError(f"not a valid label file: {error}") from error
    frames = {record.frame: _decode_frame(record) for record in document.frames}
    declared_names = document.classes or STAGE_CLASSES
    names = {LABELS[parse_label(name)] for name in declared_names}
    names.update(*(frame.objects.names for frame in frames.values()))
    video_path = path.resolve().parent / document.video_path
    return Labels(
        path,
        frames,
        classes=tuple(name for name in CLASSES if name in names),
        video_path=video_path if video_path.exists() else None,
        rules="model",
        fps=document.fps,
        rotate=document.rotate,
    )


def _encode_frame(number: int, frame: LabelledFrame) -> _FrameRecord:
    objects = frame.objects
    records = map(
        _ObjectRecord,
        round_boxes(objects.boxes).tolist(),
        objects.names,
        objects.scores.astype(float).round(3).tolist(),
        objects.tracks.tolist(),
    )
    return _FrameRecord(int(number), list(records), round_boxes(frame.ignored).tolist())


def _decode_frame(record: _FrameRecord) -> LabelledFrame:
    for item in record.objects:
        if item.label.strip().lower() not in CLASSES:
            raise ValueError(
                f"frame {record.frame}: the label {item.label!r} is not one of {', '.join(CLASSES)}"
            )
    objects = Detections.create(
        check_range(np.array([item.box for item in record.objects])),
        check_range(np.array([item.score for item in record.objects]), "score"),
        [parse_label(item.label) for item in record.objects],
        [item.track or NO_TRACK for item in record.objects],
    )
    ignored = check_range(np.reshape(record.ignored, (-1, 4)))
    return LabelledFrame(objects, ignored.astype(np.float32))
