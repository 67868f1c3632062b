"""The files that a directory stands for in a count or a search, and those that it leaves out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats.json_schema import DETECTIONS_FORMAT
from fgbr_cli.settings.batch import (
    CLIPS_DIRECTORY_NAME,
    MANIFEST_NAME,
    OVERLAY_SUFFIX,
    STORE_DIRECTORY_NAME,
    WATCH_DIRECTORY_NAME,
)
from fgbr_cli.settings.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from fgbr_cli.storage.event_files import EVENT_PAGE_NAME, list_event_media
from fgbr_cli.storage.manifest import list_unprocessed
from fgbr_cli.storage.scanning import get_natural_sort_key, scan_directory

STANDARD_INPUT = Path("-")

_HEADER_BYTES = 4096


@dataclass
class InputFiles:
    paths: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unprocessed: list[str] = field(default_factory=list)  # "PATH: REASON" for each missing result


def find_inputs(paths: Sequence[Path | str]) -> InputFiles:
    """Expand directories to the detection files under them, or else to their videos."""
    inputs = InputFiles()
    for path in map(Path, paths):
        if path != STANDARD_INPUT and not path.exists():
            raise FgbrError("No such file or directory", path=path)
        inputs.paths += _expand_directory(path, inputs) if path.is_dir() else [path]
    inputs.paths = list({path.resolve(): path for path in inputs.paths}.values())
    return inputs


def _expand_directory(directory: Path, inputs: InputFiles) -> list[Path]:
    """Return the directory's inputs, and note in `inputs` what they leave out."""
    files = sorted(
        _iterate_files(directory, inputs),
        key=lambda path: (path.parent, get_natural_sort_key(path)),
    )
    detection_files = list(filter(_holds_detections, files))
    videos = [path for path in files if path.suffix.lower() in VIDEO_SUFFIXES]
    stems = {stem for path in detection_files for stem in (path.stem, Path(path.stem).stem)}
    if detection_files and (omitted := [path for path in videos if path.stem not in stems]):
        inputs.warnings.append(
            f"{directory}: only its saved detections are read; "
            f"{len(omitted)} of its videos, such as {omitted[0].name}, have none"
        )
    if videos and not detection_files and (omitted := _find_image_directories(files, videos)):
        inputs.warnings.append(
            f"{directory}: only its videos are read; name a directory of images, "
            f"such as {omitted[0]}, as an input of its own"
        )
    for path in files:
        if path.name == MANIFEST_NAME and path.with_name(STORE_DIRECTORY_NAME).exists():
            inputs.unprocessed += list_unprocessed(path)
    return detection_files or videos or [directory]


def _iterate_files(directory: Path, inputs: InputFiles) -> Iterator[Path]:
    """Yield every file except fgbr's own clips and overlays, which would count objects again."""

    def record_failure(path: Path, error: OSError) -> None:
        inputs.unprocessed.append(f"{path}: {error.strerror}")

    for listing in scan_directory(directory, record_failure):
        is_watched = (listing.path / WATCH_DIRECTORY_NAME).exists()
        if is_watched and CLIPS_DIRECTORY_NAME in listing.directory_names:
            listing.directory_names.remove(CLIPS_DIRECTORY_NAME)
        event_media = list_event_media(listing.path / EVENT_PAGE_NAME)
        for name in listing.file_names:
            if name not in event_media and not name.endswith(OVERLAY_SUFFIX):
                yield listing.path / name


def _find_image_directories(files: Sequence[Path], videos: Sequence[Path]) -> list[Path]:
    image_counts = Counter(path.parent for path in files if path.suffix.lower() in IMAGE_SUFFIXES)
    video_directories = {path.parent for path in videos}
    return [
        directory
        for directory, image_count in image_counts.items()
        if image_count > 1 and directory not in video_directories
    ]


def _holds_detections(path: Path) -> bool:
    """Whether a file holds fgbr's detections, or might if it were not empty or unreadable."""
    if path.suffix.lower() not in (".json", ".jsonl"):
        return False
    with suppress(OSError), path.open("rb") as stream:
        header = stream.read(_HEADER_BYTES).replace(b"\0", b"")  # an editor may have saved UTF-16
        return not header or DETECTIONS_FORMAT.encode() in header
    return True
