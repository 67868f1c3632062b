"""Locates the video or the images that a label or detection file describes."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from fgbr_cli.formats.text import translate_read_errors
from fgbr_cli.settings.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from fgbr_cli.structures import Size

_EXIF_ORIENTATION = 274
_DATASET_DIRECTORY = re.compile("detrac|insight|image|video|data|sequence|train|test", re.I)


def find_adjacent_video(label_path: Path, names: Iterable[str] = ()) -> Path | None:
    """Find a video or image directory in the directory of `label_path`.

    It has one of `names` or the label file's stem, or else is the only one there.
    """
    directory = label_path.parent
    entries = [(entry, entry.rpartition(".")) for entry in _list_names(directory)]
    for name in (*names, label_path.stem, re.sub(r"[-_.]?gt$", "", label_path.stem)):
        for entry, (stem, _, _) in entries:
            if name in (entry, stem) and is_frame_source(directory / entry):
                return directory / entry
    label_file_count = sum(
        f".{suffix}" == label_path.suffix and stem != "det" for _, (stem, _, suffix) in entries
    )
    if label_file_count > 1 and label_path.stem.lower() not in ("gt", "annotations", "labels"):
        return None
    paths = (directory / entry for entry, _ in entries)
    candidates = list(islice(filter(is_frame_source, paths), 2))
    return candidates[0] if len(candidates) == 1 else None


def find_dataset_sequence(label_path: Path, name: str) -> Path | None:
    """Find the sequence `name` where labels and images are separate archives, as in UA-DETRAC."""
    for ancestor in label_path.absolute().parents[:3]:
        for directory in (ancestor, *_iter_dataset_directories(ancestor, depth=2)):
            if name and is_frame_source(directory / Path(name).name):
                return directory / Path(name).name
    return None


def find_source_video(detection_path: Path, recorded_path: str) -> Path | None:
    """Find the input of a detection file. `recorded_path` is relative to where detection ran."""
    directory, path = detection_path.parent, Path(recorded_path)
    candidates = (directory / path, path, directory / path.name) if path.name else ()
    # Unlike Path.exists, os.path.exists accepts any text that a file may contain.
    return next(filter(os.path.exists, candidates), None)


def find_image_root(candidates: Sequence[Path], names: Sequence[str]) -> Path:
    """Return the first candidate directory that contains one of the first `names`, or the first."""
    matches = (root for root in candidates if any((root / name).is_file() for name in names[:20]))
    return next(matches, candidates[0])


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_frame_source(path: Path) -> bool:
    """Whether `path` is a video or a directory of images."""
    if path.is_dir():
        return any(is_image(Path(name)) for name in _list_names(path))
    return is_video(path)


def read_image_size(path: Path) -> Size:
    """Read the width and height from an image's header, after its EXIF orientation."""
    from PIL import Image

    with translate_read_errors(path):
        try:
            with Image.open(path) as image:
                orientation = (
                    image.getexif().get(_EXIF_ORIENTATION, 1) if image.format != "PNG" else 1
                )
                return (image.height, image.width) if orientation > 4 else image.size
        except Image.DecompressionBombError as error:
            raise ValueError(error) from error


def _iter_dataset_directories(parent: Path, depth: int) -> Iterator[Path]:
    for name in _list_names(parent) if depth else ():
        if _DATASET_DIRECTORY.search(name) and (parent / name).is_dir():
            yield parent / name
            yield from _iter_dataset_directories(parent / name, depth - 1)


def _list_names(directory: Path) -> list[str]:
    """Return the visible entries of `directory`, or [] if it is unreadable."""
    try:
        return sorted(name for name in os.listdir(directory) if name[0] != ".")  # noqa: PTH208
    except OSError:
        return []
