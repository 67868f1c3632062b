"""The recordings under a directory, and a name for each one's outputs."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings import batch
from fgbr_cli.settings.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from fgbr_cli.storage.cache import compute_cache_key
from fgbr_cli.storage.event_files import EVENT_PAGE_NAME, list_event_media
from fgbr_cli.storage.scanning import DirectoryListing, scan_directory

_OUTPUT_SUFFIXES = (
    *("", batch.DETECTIONS_SUFFIX, batch.OVERLAY_SUFFIX),
    *map(str.casefold, batch.EXPORT_SUFFIXES.values()),
)
# One name with the first suffix can equal another with the second, as "a.det" and "a" can.
_COLLIDING_SUFFIXES = [
    (a, b) for a in _OUTPUT_SUFFIXES for b in _OUTPUT_SUFFIXES if a.endswith(b) or b.endswith(a)
]
_RESERVED_NAMES = (
    *(batch.MANIFEST_NAME, batch.SUMMARY_NAME, batch.COUNTS_NAME, batch.MOVEMENTS_NAME),
    *(batch.EVENTS_NAME, batch.CLIPS_DIRECTORY_NAME),
)


@dataclass(frozen=True, slots=True)
class BatchInput:
    relative_path: str  # to the input directory
    name: str  # of its outputs, relative to the output directory and without their suffixes
    byte_count: int
    version: str  # changes with the size or the modification time
    is_known_video: bool  # if not, being unreadable is no failure


@dataclass
class Inventory:
    """Every file under the input directory, by relative path."""

    inputs: list[BatchInput] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # the values are reasons
    skipped: dict[str, str] = field(default_factory=dict)


def scan_recordings(root: Path) -> Inventory:
    """List the recordings under `root`, except in directories that hold fgbr's results."""
    if not stat.S_ISDIR(root.stat().st_mode):
        raise FgbrError("is not a directory; for one recording, use fgbr detect", path=root)
    inventory = Inventory()
    output_directories = {root: Path()}  # for each input directory, relative to the output root

    def record_failure(path: Path, error: OSError) -> None:
        inventory.failed[path.relative_to(root).as_posix()] = error.strerror or str(error)

    for listing in scan_directory(root, record_failure):
        markers = batch.STORE_DIRECTORY_NAME, batch.WATCH_DIRECTORY_NAME
        if any(os.path.lexists(listing.path / name) for name in markers):
            listing.directory_names.clear()
            continue
        names = _NameAllocator(output_directories.pop(listing.path), listing.path == root)
        for name in listing.directory_names:
            output_directories[listing.path / name] = Path(names.allocate(name))
        _add_files(inventory, listing, listing.path.relative_to(root), names)
    return inventory


class _NameAllocator:
    """Names in one output directory that cannot collide, even where letter case is ignored."""

    def __init__(self, directory: Path, is_root: bool) -> None:
        self.directory = directory
        self._used_names = set(_RESERVED_NAMES if is_root else ())

    def allocate(self, name: str) -> str:
        is_too_long = len(os.fsencode(name)) > batch.BATCH_LIMITS.max_name_bytes
        if is_too_long or self._collides(name.casefold()):
            name = append_hash(name, compute_cache_key(name))
        self._used_names.add(name.casefold())
        return (self.directory / name).as_posix()

    def _collides(self, name: str) -> bool:
        return any(
            (name + suffix).removesuffix(other_suffix) in self._used_names
            for suffix, other_suffix in _COLLIDING_SUFFIXES
        )


def append_hash(file_name: str, digest: str) -> str:
    """Return a variant of `file_name` that is unique to `digest` and never too long."""
    return f"{file_name[:50]}~{digest[:12]}"


def _add_files(
    inventory: Inventory, listing: DirectoryListing, directory: Path, names: _NameAllocator
) -> None:
    """Add the files of `listing`, whose path relative to the input directory is `directory`."""
    images, has_video, event_media = [], False, list_event_media(listing.path / EVENT_PAGE_NAME)
    for file_name in listing.file_names:
        if file_name in event_media:
            continue
        relative_path, suffix = (directory / file_name).as_posix(), Path(file_name).suffix.lower()
        try:
            status = (listing.path / file_name).stat()
        except OSError as error:
            inventory.failed[relative_path] = error.strerror or str(error)
            continue
        is_video = suffix in VIDEO_SUFFIXES
        if suffix in IMAGE_SUFFIXES:
            images.append((file_name, status.st_size, status.st_mtime_ns))
        elif not stat.S_ISREG(status.st_mode):
            reasons = inventory.failed if is_video else inventory.skipped
            reasons[relative_path] = "a device or a pipe, not a file"
        elif suffix in batch.NON_VIDEO_SUFFIXES:
            inventory.skipped[relative_path] = "not a video"
        else:
            has_video |= is_video
            name, version = names.allocate(file_name), f"{status.st_size} {status.st_mtime_ns}"
            inventory.inputs.append(
                BatchInput(relative_path, name, status.st_size, version, is_video)
            )
    if len(images) > 1 and not has_video:
        name = names.directory.as_posix() if directory != Path() else names.allocate("frames")
        byte_count = sum(image[1] for image in images)
        inventory.inputs.append(
            BatchInput(directory.as_posix(), name, byte_count, compute_cache_key(images), True)
        )
    elif images:
        reason = f"{len(images)} still image{'s' * (len(images) > 1)}, not a recording"
        inventory.skipped[(directory / images[0][0]).as_posix()] = reason
