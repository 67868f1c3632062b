"""Files that grow while staying valid, and that a crash rolls back to their last commit."""

import logging
import os
import zlib
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import msgspec

from fgbr_cli.storage.atomic import attribute_errors, write_atomically

_log = logging.getLogger(__name__)

_CHECKED_BYTES = 256


class FileState(msgspec.Struct):
    """A file that is `size` final bytes followed by `tail`, which the next write replaces."""

    size: int = -1  # until the file has been created
    checksum: int = 0  # of the last `_CHECKED_BYTES` final bytes
    tail: bytes = b""


def append_to_file(
    path: Path, state: FileState, data: bytes, tail: bytes = b"", header: bytes = b""
) -> FileState:
    """Write `data` and `tail` after the final bytes of `state`, durably, and return the new state.

    A file that does not exist is created with
    `header`. One that another program has changed is renamed first, so that nothing is lost.
    """
    with attribute_errors(path, path):
        if path.exists() and not _matches_state(path, state):
            backup_path = path.rename(next(_iterate_backup_paths(path)))
            _log.warning("%s: was changed by another program, and is now %s", path, backup_path)
        if not path.exists():
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(header + data + tail)
            return FileState(len(header + data), _compute_checksum(header + data), tail)
        if not data and tail == state.tail and path.stat().st_size == state.size + len(tail):
            return state
        with path.open("rb+") as stream:
            stream.seek(max(state.size - _CHECKED_BYTES, 0))
            checksum = _compute_checksum(stream.read(min(state.size, _CHECKED_BYTES)) + data)
            stream.seek(state.size)
            stream.write(data + tail)
            stream.truncate()
            os.fsync(stream.fileno())
        return FileState(state.size + len(data), checksum, tail)


def restore_file(path: Path, state: FileState) -> None:
    """Undo any write after `state`, complete or not. A deleted or changed file is left alone."""
    if path.exists() and _matches_state(path, state):
        with attribute_errors(path, path), path.open("rb+") as stream:
            stream.seek(state.size)
            stream.write(state.tail)
            stream.truncate()


def _matches_state(path: Path, state: FileState) -> bool:
    if path.stat().st_size < state.size or state.size < 0:
        return False
    with path.open("rb") as stream:
        stream.seek(max(state.size - _CHECKED_BYTES, 0))
        data = stream.read(min(state.size, _CHECKED_BYTES))
    return _compute_checksum(data) == state.checksum


def _compute_checksum(data: bytes) -> int:
    return zlib.crc32(data[-_CHECKED_BYTES:])


def _iterate_backup_paths(path: Path) -> Iterator[Path]:
    paths = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
    return (candidate for candidate in paths if not candidate.exists())
