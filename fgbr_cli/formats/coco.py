"""COCO JSON: datasets (images, annotations and categories) and lists of results.

In the files that fgbr writes, the image id is the frame number, and the key "fgbr" has the run's
metadata as a JSON string.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec
import numpy as np

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats import rows
from fgbr_cli.formats.class_names import find_classes, find_label
from fgbr_cli.formats.detection_file import (
    DetectionFile,
    check_range,
    convert_to_xywh,
    convert_to_xyxy,
    format_colors,
    parse_colors,
    parse_label,
    require_fps,
    round_scores,
    unpack_colors,
)
from fgbr_cli.formats.ground_truth import LabelRow, build_labelled_frames
from fgbr_cli.formats.json_schema import Count, FrameNumber, Metadata, Seconds
from fgbr_cli.formats.media_lookup import find_image_root, read_image_size
from fgbr_cli.formats.text import read_text
from fgbr_cli.settings.classes import CLASSES, LABELS, OBJECT
from fgbr_cli.structures import NO_TRACK, Detections, FrameResult, Labels, Source, Summary

_COCO_CATEGORY_IDS = {
    "object": 0,
    "person": 1,
    "bicycle": 2,
    "car": 3,
    "motorcycle": 4,
    "bus": 6,
    "truck": 8,
}
# COCO has no van. Results are scored against COCO's labels, in which a van is a car. A dataset
# declares its own categories, so there it takes an id after COCO's last, 90.
_RESULT_CATEGORY_IDS = _COCO_CATEGORY_IDS | {"van": _COCO_CATEGORY_IDS["car"]}
_DATASET_CATEGORY_IDS = _COCO_CATEGORY_IDS | {"van": 91}

_Id = int | str
_Parsed = TypeVar("_Parsed")


class _Category(msgspec.Struct):
    id: _Id
    name: str


class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str


class _Annotation(msgspec.Struct, gc=False):
    image_id: _Id
    category_id: _Id
    bbox: tuple[float, float, float, float]
    iscrowd: Any = 0
    ignore: Any = 0
    difficult: Any = 0

    @property
    def is_optional(self) -> bool:
        flags = self.iscrowd, self.ignore, self.difficult
        return any(flag not in (None, 0, "0") for flag in flags)


class _DatasetIndex(msgspec.Struct):
    categories: list[_Category]
    images: list[_Image]


class _Dataset(_DatasetIndex):
    """Segmentations, which are most of a file, are skipped without being decoded."""

    annotations: list[_Annotation]


class _Result(msgspec.Struct, gc=False, omit_defaults=True):
    image_id: _Id
    category_id: _Id
    bbox: tuple[float, float, float, float]
    score: float
    track_id: int | msgspec.UnsetType | None = msgspec.UNSET  # UNSET, so that null is written
    # Only in fgbr's files. Unlike ids, these do not depend on a label file.
    frame: FrameNumber | None = None
    label: str | None = None
    time: Seconds | None = None
    colors: str | None = None
    fgbr: str | None = None  # the metadata, in the last result of a list
    # Only in a dataset.
    id: Count | None = None
    area: float | None = None
    iscrowd: Any = None


class _DatasetResults(msgspec.Struct):
    annotations: list[_Result]
    fgbr: str


class CocoResultsWriter:
    """Writes the list that pycocotools' `loadRes` reads."""

    def __init__(self, stream: BinaryIO, source: Source) -> None:
        self._stream = stream
        self._metadata = Metadata(source)
        self._has_results = False
        stream.write(b"[")

    def write(self, result: FrameResult) -> None:
        self._metadata.add_frame(result)
        if records := _create_results(result, _RESULT_CATEGORY_IDS):
            # The last object stays open, so that `close` can add the metadata to it.
            separator = b"},\n" if self._has_results else b"\n"
            self._stream.write(separator + msgspec.json.encode(records)[1:-2])
            self._has_results = True

    def close(self, summary: Summary) -> None:
        if self._has_results:
            self._stream.write(b',"fgbr":%b}' % json.dumps(self._metadata.encode(summary)).encode())
        self._stream.write(b"\n]\n")


class CocoDatasetWriter:
    """Writes a dataset with one image entry per frame.

    If the source is an image directory, the entries name its files and boxes are in each file's
    own pixels. Otherwise they are named by `format_frame_name`.
    """

    def __init__(self, stream: BinaryIO, source: Source) -> None:
        if not source.width:
            raise FgbrError(
                "stores no frame size, so a COCO dataset of it requires the video",
                path=source.path,
                parameter="video",
            )
        self._stream = stream
        self._metadata = Metadata(source)
        self._image_paths = list_source_images(source)
        self._images: list[tuple[int, str, int, int]] = []  # id, file name, width, height
        self._annotation_count = 0
        self._class_names = set(source.provenance.classes if source.provenance else ())
        stream.write(b'{"annotations": [')

    def write(self, result: FrameResult) -> None:
        self._metadata.add_frame(result)
        number, size = int(result.number), self._metadata.source.size
        file_name = format_frame_name(number)
        if self._image_paths:
            if number > len(self._image_paths):
                raise FgbrError(f"has no image for frame {number}", path=self._metadata.source.path)
            image_path = self._image_paths[number - 1]
            file_name, frame_size, size = image_path.name, size, read_image_size(image_path)
            boxes = result.detections.boxes * np.tile(np.divide(size, frame_size), 2)
            result = replace(result, detections=replace(result.detections, boxes=boxes))
        self._images.append((number, file_name, *size))
        self._class_names.update(result.detections.names)
        if records := _create_results(result, _DATASET_CATEGORY_IDS):
            separator = b",\n" if self._annotation_count else b"\n"
            for record in records:
                self._annotation_count += 1
                record.id, record.iscrowd = self._annotation_count, 0
                record.area = round(record.bbox[2] * record.bbox[3], 2)
            self._stream.write(separator + msgspec.json.encode(records)[1:-1])

    def close(self, summary: Summary) -> None:
        categories = [
            {"id": category_id, "name": name, "supercategory": ""}
            for name, category_id in _DATASET_CATEGORY_IDS.items()
            if name in (self._class_names or CLASSES)
        ]
        keys = "id", "file_name", "width", "height"
        images = ",\n".join(json.dumps(dict(zip(keys, row, strict=True))) for row in self._images)
        self._stream.write(
            f'\n],\n"images": [\n{images}\n],\n"categories": {json.dumps(categories)},\n'
            '"info": {"description": "Model-labelled by fgbr"},\n"licenses": [],\n'
            f'"fgbr": {json.dumps(self._metadata.encode(summary))}}}\n'.encode()
        )


def format_frame_name(frame_number: int) -> str:
    """Return a video frame's file name in a dataset, as ffmpeg's pattern %06d.jpg makes it."""
    return f"{frame_number:06}.jpg"


def list_source_images(source: Source) -> list[Path]:
    """Return the files that are the frames of `source`, or [] if it is a video or was rotated."""
    if not Path(source.path).is_dir() or (source.provenance and source.provenance.rotate):
        return []
    from fgbr_cli.video.image_directory import list_image_files

    return list_image_files(Path(source.path))


def save_dataset_images(
    directory: Path, video_path: Path, source: Source, results: Iterable[FrameResult]
) -> None:
    """Create `directory` with the images that a dataset of `source` and `results` lists."""
    from fgbr_cli.video.images import save_image
    from fgbr_cli.video.reader import VideoReader

    directory.mkdir()
    if list_source_images(source):
        raise FgbrError("the dataset already lists the images in this directory", path=video_path)
    run = source.provenance
    start, fps, rotate = (run.start, run.fps, run.rotate) if run else (None, None, 0)
    with VideoReader(video_path, start=start, fps=fps, rotate=rotate) as reader:
        if reader.source.size != source.size:
            sizes = (*reader.source.size, *source.size)
            message = "is {}x{}, but the detections are from {}x{} frames".format(*sizes)
            raise FgbrError(message, path=video_path)
        frames = iter(reader)
        frame = next(frames, None)
        for result in results:
            while frame is not None and frame.number < result.number:
                frame = next(frames, None)
            if frame is None:
                raise FgbrError(f"ends before frame {result.number}", path=video_path)
            if frame.number == result.number:  # otherwise the frame cannot be decoded
                save_image(directory / format_frame_name(frame.number), frame.picture.rgb())


def read_labels(path: Path) -> Labels:
    """Read a dataset. Frame numbers are the image ids, or positions if those are not integers."""
    dataset = _decode(path, _Dataset, "COCO labels")
    classes = find_classes(category.name for category in dataset.categories)
    frame_numbers, labels = _map_frame_numbers(dataset), _map_labels(dataset)
    label_rows: list[LabelRow] = []
    for annotation in dataset.annotations:
        image_id, category_id = map(_normalize_id, (annotation.image_id, annotation.category_id))
        if image_id not in frame_numbers or category_id not in labels:
            raise ValueError(
                f"image {image_id!r} or category {category_id!r} is used but not listed"
            )
        if (label := labels[category_id]) is not None:
            x, y, width, height = annotation.bbox
            box = x, y, x + width, y + height
            number = frame_numbers[image_id]
            label_rows.append((number, *box, label, NO_TRACK, annotation.is_optional))

    names = [image.file_name.replace("\\", "/") for image in dataset.images]
    root = find_image_root(_list_image_roots(path), names)
    images = dict(zip(frame_numbers.values(), map(root.joinpath, names), strict=True))
    return Labels(path, build_labelled_frames(label_rows, images, images), classes)


def read_results(path: Path, fps: float | None, label_path: Path | None = None) -> DetectionFile:
    """Read a list of results. The format is "coco" if fgbr wrote it, and otherwise "coco-ids".

    Args:
        path: The JSON file.
        fps: The frame rate, for a file that stores no times.
        label_path: The dataset that defines the ids of a "coco-ids" file. By default, category
            ids are COCO's own. Results of other categories are dropped.
    """
    results = _decode(path, list[_Result], "a list of COCO results")
    if not all(result.frame and result.label for result in results):
        results = _resolve_ids(results, label_path)
        return _create_file(path, "coco-ids", results, fps, None)
    metadata = next((Metadata.decode(each.fgbr) for each in results if each.fgbr), None)
    return _create_file(path, "coco", results, fps, metadata)


def read_dataset_results(path: Path) -> DetectionFile:
    """Read a dataset from `CocoDatasetWriter` as detections."""
    dataset = _decode(path, _DatasetResults, "a COCO dataset from fgbr")
    if not all(result.frame and result.label for result in dataset.annotations):
        raise ValueError("it has annotations that fgbr did not write; use it as labels")
    metadata = Metadata.decode(dataset.fgbr)
    return _create_file(path, "coco-dataset", dataset.annotations, None, metadata)


def _create_results(result: FrameResult, category_ids: dict[str, int]) -> list[_Result]:
    detections, number, time = result.detections, int(result.number), round(float(result.time), 6)
    columns = zip(
        detections.names,
        convert_to_xywh(detections.boxes).tolist(),
        round_scores(detections),
        detections.tracks.tolist(),
        format_colors(detections),
        strict=True,
    )
    return [
        _Result(
            number,
            category_ids[name],
            box,
            score,
            track or None,
            number,
            name,
            time,
            colors or None,
        )
        for name, box, score, track, colors in columns
    ]


def _resolve_ids(results: list[_Result], label_path: Path | None) -> list[_Result]:
    """Set each result's `frame` and `label` from its ids, and drop those of other categories."""
    labels: dict[_Id, int | None]
    if label_path:
        index = _decode(label_path, _DatasetIndex, "COCO labels")
        frame_numbers = _map_frame_numbers(index)
        labels = {key: label for key, label in _map_labels(index).items() if label != OBJECT}
    else:
        image_ids = dict.fromkeys(_normalize_id(result.image_id) for result in results)
        frame_numbers = _number_images(list(image_ids))
        labels = {key: LABELS.index(name) for name, key in _COCO_CATEGORY_IDS.items()}
    for result in results:
        if (image_id := _normalize_id(result.image_id)) not in frame_numbers:
            raise ValueError(f"the image id {image_id!r} is not in {label_path}")
        label = labels.get(_normalize_id(result.category_id))
        result.frame, result.label = (
            frame_numbers[image_id],
            None if label is None else LABELS[label],
        )
    return [result for result in results if result.label]


def _create_file(
    path: Path,
    format_name: str,
    results: list[_Result],
    fps: float | None,
    metadata: Metadata | None,
) -> DetectionFile:
    """With `metadata`, every frame of the run is yielded; without, only frames with results."""
    results.sort(key=lambda result: result.frame or 0)
    numbers = np.array([result.frame for result in results], np.int64)
    times = np.array([result.time for result in results], float)
    if metadata is None or np.isnan(times).any():
        fps = require_fps(fps, path) if np.isnan(times).any() else fps
        times = (numbers - 1) / fps if fps else times
    detections = Detections.create(
        boxes=check_range(convert_to_xyxy(np.reshape([each.bbox for each in results], (-1, 4)))),
        scores=check_range(np.array([each.score for each in results]), "score"),
        labels=[parse_label(each.label or "") for each in results],
        tracks=rows.convert_track_ids(np.array([each.track_id or 0 for each in results], float)),
        colors=unpack_colors([parse_colors(each.colors or "") for each in results]),
    )

    def iter_results() -> Iterator[FrameResult]:
        for number, indices in rows.iter_runs(numbers):
            yield FrameResult(number, times.item(indices.start), detections[indices])

    is_tracked = bool(detections.tracks.any())
    if metadata is None:
        summary = Summary(len(np.unique(numbers)))
        source = Source(str(path), 0, 0, fps=fps, frames=summary.frames)
        return DetectionFile(path, format_name, source, summary, iter_results, is_tracked)
    rows.check_frame_numbers(numbers)
    return DetectionFile(
        path,
        format_name,
        metadata.source,
        metadata.summary,
        lambda: rows.insert_empty_frames(metadata.add_boundary_frames(iter_results())),
        is_tracked,
    )


def _decode(path: Path, schema: type[_Parsed], description: str) -> _Parsed:
    try:
        return msgspec.json.decode(read_text(path), type=schema, strict=False)
    except msgspec.DecodeError as error:
        raise ValueError(f"not {description}: {error}") from error


def _normalize_id(value: _Id) -> _Id:
    """Some tools quote their integer ids, and not in every list."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _number_images(image_ids: list[_Id]) -> dict[_Id, int]:
    are_integers = all(isinstance(key, int) and abs(key) < 2**53 for key in image_ids)
    return {key: int(key) if are_integers else number for number, key in enumerate(image_ids, 1)}


def _map_frame_numbers(index: _DatasetIndex) -> dict[_Id, int]:
    frame_numbers = _number_images([_normalize_id(image.id) for image in index.images])
    if len(frame_numbers) < len(index.images):
        raise ValueError("two images have the same id")
    return frame_numbers


def _map_labels(index: _DatasetIndex) -> dict[_Id, int | None]:
    return {_normalize_id(category.id): find_label(category.name) for category in index.categories}


def _list_image_roots(path: Path) -> list[Path]:
    """Where COCO, CVAT, Roboflow and FiftyOne put images: instances_val.json goes with val/."""
    subset = path.stem.rpartition("_")[2]
    names = ("", f"images/{subset}", subset, "images", "data")
    parents = path.parent, path.absolute().parent.parent
    return [parent / name for parent in parents for name in names]
