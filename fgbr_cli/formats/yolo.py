"""YOLO labels: one text file per image, with `class x y width height` normalized to 0..1."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from fgbr_cli.formats.class_names import find_classes, find_label
from fgbr_cli.formats.ground_truth import LabelRow, build_labelled_frames
from fgbr_cli.formats.media_lookup import is_image, read_image_size
from fgbr_cli.formats.text import (
    check_depth,
    check_size,
    iter_lines,
    read_text,
    translate_read_errors,
)
from fgbr_cli.settings.formats import LIMITS, SPLITS
from fgbr_cli.storage.scanning import scan_directory
from fgbr_cli.structures import NO_TRACK, Labels

CLASS_LIST_NAMES = ("classes.txt", "obj.names", "classes.names")

_MAX_NORMALIZED_VALUE = 1.5  # a box may extend past its image; larger values are pixels


class _DataFile(msgspec.Struct):
    names: list[Any] | dict[int, Any]
    path: Any = None
    train: Any = None
    val: Any = None
    test: Any = None
    kpt_shape: Any = None


def read_data_file(path: Path, split: str) -> Labels:
    """Read the images of `split` in a data.yaml, or those of its only split."""
    data = _load_data_file(path)
    available_splits = [name for name in SPLITS if getattr(data, name)]
    if split not in available_splits and len(available_splits) != 1:
        raise ValueError(
            f"it lists no {split} images; it has {', '.join(available_splits) or 'none'}"
        )
    entries = getattr(data, split if split in available_splits else available_splits[0])
    roots = [path.parent / str(data.path or ""), path.parent]
    image_paths = [
        image_path
        for entry in (entries if isinstance(entries, list) else [entries])
        for image_path in _list_split_images(roots, str(entry))
    ]
    names = enumerate(data.names) if isinstance(data.names, list) else data.names.items()
    class_names = {class_id: str(name) for class_id, name in names}
    return _read_images(path, image_paths, class_names, has_keypoints=data.kpt_shape is not None)


def read_directory(class_list_path: Path) -> Labels:
    """Read the images below the directory that contains a list of class names."""
    directory = class_list_path.absolute().parent
    if directory.name == "labels" and (directory.parent / "images").is_dir():
        directory = directory.parent / "images"
    class_names = dict(enumerate(name for _, name in iter_lines(class_list_path)))
    return _read_images(class_list_path, _list_images(directory), class_names)


def _load_data_file(path: Path) -> _DataFile:
    import yaml

    text = read_text(path, LIMITS.max_yaml_bytes)
    try:
        depth = 0
        for event in yaml.parse(text):
            if isinstance(event, yaml.AliasEvent):  # aliases can expand exponentially
                raise ValueError("YAML aliases are not allowed")
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            check_depth(depth)
        return msgspec.convert(yaml.safe_load(text), _DataFile, strict=False)
    except yaml.YAMLError as error:
        raise ValueError(f"not valid YAML: {' '.join(str(error).split())}") from error
    except msgspec.ValidationError as error:
        raise ValueError(f"not a YOLO data file: {error}") from error


def _list_images(directory: Path) -> list[Path]:
    paths = (each.path / name for each in scan_directory(directory) for name in each.file_names)
    return sorted(filter(is_image, paths))


def _list_split_images(roots: list[Path], entry: str) -> list[Path]:
    """`entry` names a directory of images, or a text file that lists them."""
    path = _resolve_path(roots, entry)
    if path.is_dir():
        return _list_images(path)
    return [_resolve_path([path.parent, *roots], line) for _, line in iter_lines(path)]


def _resolve_path(roots: list[Path], entry: str) -> Path:
    # For directories beside the file, Roboflow writes ../train/images and CVAT data/images.
    entry = entry.replace("\\", "/")
    for relative_path in (entry, entry.removeprefix("../"), entry.removeprefix("data/")):
        for root in roots:
            if (root / relative_path).exists():
                return root / relative_path
    raise ValueError(f"it names {entry}, which does not exist")


def _read_images(
    path: Path, image_paths: list[Path], class_names: dict[int, str], has_keypoints: bool = False
) -> Labels:
    classes = find_classes(class_names.values())
    images = dict(enumerate(image_paths, 1))
    label_paths = {number: _find_label_file(image_path) for number, image_path in images.items()}
    if not any(label_paths.values()):
        raise ValueError(f"none of its {len(images)} images has a label file")
    label_rows: list[LabelRow] = []
    for number, label_path in label_paths.items():
        if label_path is None:  # the image shows no objects
            continue
        width, height = read_image_size(images[number])
        with translate_read_errors(label_path):
            for label, x1, y1, x2, y2 in _iter_boxes(label_path, class_names, has_keypoints):
                box = x1 * width, y1 * height, x2 * width, y2 * height
                label_rows.append((number, *box, label, NO_TRACK, False))
    return Labels(path, build_labelled_frames(label_rows, images, images), classes)


def _find_label_file(image_path: Path) -> Path | None:
    adjacent_path = image_path.absolute().with_suffix(".txt")
    prefix, separator, relative_path = adjacent_path.as_posix().rpartition("/images/")
    candidates = [Path(f"{prefix}/labels/{relative_path}")] if separator else []
    return next(filter(Path.is_file, [*candidates, adjacent_path]), None)


def _iter_boxes(
    path: Path, class_names: dict[int, str], has_keypoints: bool
) -> Iterator[tuple[int, float, float, float, float]]:
    """Yield the label and the normalized x1, y1, x2, y2 of each box or polygon."""
    check_size(path)
    for number, line in iter_lines(path):
        try:
            class_id, *values = map(float, line.split()[: 5 if has_keypoints else None])
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from error
        if class_id not in class_names:
            raise ValueError(f"line {number}: class {class_id:g} has no name")
        if len(values) < 4 or not all(abs(value) <= _MAX_NORMALIZED_VALUE for value in values):
            raise ValueError(f"line {number}: expected a class, then x y width height from 0 to 1")
        if (label := find_label(class_names[int(class_id)])) is None:
            continue
        if len(values) < 6:  # a fifth value is a score
            x, y, width, height = values[:4]
            yield label, x - width / 2, y - height / 2, x + width / 2, y + height / 2
        else:
            xs, ys = values[0::2], values[1::2]
            yield label, min(xs), min(ys), max(xs), max(ys)
