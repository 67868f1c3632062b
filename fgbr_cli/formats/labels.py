"""Reads ground truth from a label file in any format, or from all label files in a directory."""

import re
from collections.abc import Iterator
from pathlib import Path

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats import coco, cvat, detrac, model_labels, mot, yolo
from fgbr_cli.formats.text import iter_xml_elements, translate_read_errors
from fgbr_cli.storage.scanning import scan_directory
from fgbr_cli.structures import Labels

_FORMAT_NAMES = "UA-DETRAC, MOTChallenge, CVAT, COCO, YOLO or `fgbr label`"

# By suffix, what the start of a file must contain for a directory search to select it.
_SIGNATURES = {
    ".xml": re.compile(rb"<(sequence|annotations)[\s>]"),
    ".json": re.compile(rb'"(images|annotations|categories)"\s*:\s*\[\s*\{'),
    ".yaml": re.compile(rb"\bnames\s*:"),
    ".yml": re.compile(rb"\bnames\s*:"),
}
# COCO ships these files beside its boxes, for the same images.
_OTHER_COCO_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_SPLIT_WORDS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def read_labels(path: Path | str, *, split: str = "train") -> list[Labels]:
    """Read one `Labels` for each recording or set of still images.

    Args:
        path: A label file, or a directory to search recursively.
        split: The images to take from a YOLO data.yaml: "train", "val" or "test".
    """
    path = Path(path)
    with translate_read_errors(path):
        label_paths = list(_iter_label_files(path)) if path.is_dir() else [path]
    if not label_paths:
        raise FgbrError(f"the directory contains no labels from {_FORMAT_NAMES}", path=path)
    _check_single_split(path, label_paths)
    return [_read_label_file(label_path, split) for label_path in label_paths]


def _check_single_split(directory: Path, label_paths: list[Path]) -> None:
    """Without this check, training on a dataset's root directory would include its test set."""
    example_by_split = {}
    for label_path in label_paths:
        if not label_path.name.lower().endswith(model_labels.SUFFIX):
            relative_path = label_path.relative_to(directory)
            words = re.findall("[a-z]+", str(relative_path).lower())
            if split := next(filter(None, map(_SPLIT_WORDS.get, reversed(words))), None):
                example_by_split[split] = str(relative_path)
    if len(example_by_split) > 1:
        raise FgbrError(
            f"contains labels of several splits, such as {' and '.join(example_by_split.values())};"
            " name the files or directories of one split",
            path=directory,
        )


def _iter_label_files(root: Path) -> Iterator[Path]:
    for listing in scan_directory(root):
        paths = list(filter(_is_label_file, map(listing.path.joinpath, listing.file_names)))
        # A YOLO data file or class list describes everything below its directory.
        for suffixes in ((".yaml", ".yml"), yolo.CLASS_LIST_NAMES):
            if dataset_paths := [path for path in paths if path.name.lower().endswith(suffixes)]:
                paths = dataset_paths[:1]
                listing.directory_names.clear()
                break
        yield from paths


def _is_label_file(path: Path) -> bool:
    name = path.name.lower()
    if name.startswith(_OTHER_COCO_TASKS):
        return False
    if name in ("gt.txt", *yolo.CLASS_LIST_NAMES):
        return True
    if name.endswith((model_labels.SUFFIX, "-gt.txt", "_gt.txt")):
        return True
    if (signature := _SIGNATURES.get(path.suffix.lower())) and path.is_file():
        with path.open("rb") as stream:
            return bool(signature.search(stream.read(2**16)))
    return False


def _read_label_file(path: Path, split: str) -> Labels:
    name = path.name.lower()
    with translate_read_errors(path):
        path.stat()  # report a missing file before an unknown suffix
        if name.endswith(model_labels.SUFFIX):
            return model_labels.read_labels(path)
        if name in yolo.CLASS_LIST_NAMES:
            return yolo.read_directory(path)
        match path.suffix.lower():
            case ".json":
                return coco.read_labels(path)
            case ".txt" | ".csv":
                return mot.read_labels(path)
            case ".yaml" | ".yml":
                return yolo.read_data_file(path, split)
            case ".xml":
                root_tag = next(iter_xml_elements(path)).tag
                if root_tag in ("sequence", "annotations"):
                    return (detrac if root_tag == "sequence" else cvat).read_labels(path)
        raise ValueError(f"not labels from {_FORMAT_NAMES}")
