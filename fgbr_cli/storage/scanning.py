"""Recursive directory scanning, shared by every command that accepts a directory."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

# Deleted files, thumbnails and metadata that operating systems and file servers create.
_SYSTEM_DIRECTORIES = frozenset(
    ("__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found", "@eaDir", "#recycle")
)


@dataclass(frozen=True)
class DirectoryListing:
    """The entries of one directory, sorted by name."""

    path: Path
    directory_names: list[str]  # remove names to exclude those subdirectories from the scan
    file_names: list[str]  # all other entries, including broken links, pipes and devices


def scan_directory(
    root: Path, on_error: Callable[[Path, OSError], None] | None = None
) -> Iterator[DirectoryListing]:
    """List `root` and its subdirectories, depth first, parents before children.

    Symbolic links are followed, but each directory is listed once. Hidden entries and system
    directories are omitted.

    Args:
        root: The directory to scan. An `OSError` from listing it always propagates.
        on_error: Called with each unreadable subdirectory and its error. By default the error
            propagates.
    """

    def handle_error(error: OSError) -> None:
        if on_error is None or Path(error.filename) == root:
            raise error
        on_error(Path(error.filename), error)

    visited_paths = set()
    for parent, directory_names, file_names in os.walk(root, True, handle_error, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited_paths:
            directory_names.clear()
            continue
        visited_paths.add(real_path)
        directory_names[:] = sorted(
            name for name in directory_names if name[0] != "." and name not in _SYSTEM_DIRECTORIES
        )
        visible_names = sorted(name for name in file_names if name[0] != ".")
        yield DirectoryListing(Path(parent), directory_names, visible_names)


def get_natural_sort_key(path: Path) -> tuple[list[str | int], str]:
    """Return a key that sorts 2.jpg before 10.jpg."""
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name
