"""The output directory of live cameras, written in commits that a restart can roll back to.

A commit writes the files first and the state last. After a crash, the files are restored to the
saved state, in which the open events and the provisional counts are as of that commit.
"""

import io
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from fgbr_cli.analysis.tables import EVENT_COLUMNS, LINE_COLUMNS, MOVEMENT_COLUMNS
from fgbr_cli.errors import FgbrError
from fgbr_cli.live.counts import BinCounts
from fgbr_cli.live.detection_log import DetectionChunk
from fgbr_cli.live.journal import FileState, append_to_file, restore_file
from fgbr_cli.reporting.spreadsheet import Cell, write_csv
from fgbr_cli.settings.batch import (
    COUNTS_NAME,
    EVENTS_NAME,
    MANIFEST_NAME,
    MOVEMENTS_NAME,
    SUMMARY_NAME,
    WATCH_DIRECTORY_NAME,
)
from fgbr_cli.storage.atomic import PARTIAL_PREFIX, write_atomically

_COLUMNS = {COUNTS_NAME: LINE_COLUMNS, MOVEMENTS_NAME: MOVEMENT_COLUMNS, EVENTS_NAME: EVENT_COLUMNS}
_TABLE_NAMES = (*_COLUMNS, MANIFEST_NAME)


class CameraState(msgspec.Struct):
    end_time: float = 0.0  # of the last analyzed frame, in seconds since 1970
    bins: list[BinCounts] = []
    open_rows: dict[str, bytes] = {}  # provisional, by table name


class WatchState(msgspec.Struct):
    next_event_number: int = 1
    next_object_number: int = 1
    cameras: dict[str, CameraState] = {}
    files: dict[str, FileState] = {}  # those that may still grow, by relative path
    new_paths: list[str] = []  # that the next commit creates, and a rollback therefore deletes


@dataclass
class CameraChanges:
    state: CameraState
    final_rows: dict[str, bytes] = field(default_factory=dict)  # new, by table name
    chunks: list[DetectionChunk] = field(default_factory=list)  # the last one's file is open


def encode_rows(rows: Iterable[Sequence[Cell]]) -> bytes:
    write_csv(stream := io.StringIO(), None, rows)
    return stream.getvalue().encode()


class LiveStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.state = WatchState()
        self._state_path = directory / WATCH_DIRECTORY_NAME / "state.json"

    @contextmanager
    def lock(self, table_names: Collection[str]) -> Iterator[None]:
        """Become the directory's only writer, and recover from an earlier run.

        `table_names` are the tables that this run may write to.
        """
        for path in (self.directory / name for name in (*_TABLE_NAMES, SUMMARY_NAME)):
            if path.exists() and not self._state_path.exists():
                raise FgbrError("was not written by fgbr watch; name another directory", path=path)
        self.directory.mkdir(parents=True, exist_ok=True)
        self._state_path.parent.mkdir(exist_ok=True)
        try:
            lock = FileLock(self._state_path.with_name("lock")).acquire(blocking=False)
        except Timeout:
            raise FgbrError("another fgbr watch is writing here", path=self.directory) from None
        with lock:
            self._recover(table_names)
            yield

    def commit(self, changes: Mapping[str, CameraChanges]) -> None:
        """Save the `changes` of each camera, by name."""
        state = self.state
        table_names = [name for name in _TABLE_NAMES if name in state.files]
        paths = [chunk.relative_path for camera in changes.values() for chunk in camera.chunks]
        state.new_paths = [p for p in (*paths, *table_names) if not (self.directory / p).exists()]
        if state.new_paths:
            self._save_state()
            state.new_paths = []
        for name, camera in changes.items():
            state.cameras[name] = camera.state
            for chunk in camera.chunks:
                (self.directory / chunk.relative_path).parent.mkdir(exist_ok=True)
                self._append(chunk.relative_path, chunk.frames, chunk.footer, chunk.header)
            for chunk in camera.chunks[:-1]:
                del state.files[chunk.relative_path]
        for name in table_names:
            rows = b"".join(camera.final_rows.get(name, b"") for camera in changes.values())
            tail = b"".join(camera.open_rows.get(name, b"") for camera in state.cameras.values())
            header = encode_rows([_COLUMNS[name]]) if name in _COLUMNS else b""
            # events.csv is only ever appended to, so that it can be followed as a log.
            self._append(name, rows, b"" if name == EVENTS_NAME else tail, header)
        self._save_state()

    def _append(self, relative_path: str, data: bytes, tail: bytes, header: bytes) -> None:
        path, files = self.directory / relative_path, self.state.files
        file_state = files.get(relative_path, FileState())
        files[relative_path] = append_to_file(path, file_state, data, tail, header)

    def _recover(self, table_names: Collection[str]) -> None:
        if not self._state_path.exists():
            self._save_state()
        try:
            self.state = state = msgspec.json.decode(self._state_path.read_bytes(), type=WatchState)
        except msgspec.MsgspecError as error:
            raise FgbrError(
                f"is damaged ({error}); name another directory", path=self._state_path
            ) from error
        for relative_path in state.new_paths:
            (self.directory / relative_path).unlink(missing_ok=True)
        for path in self._state_path.parent.glob(f"{PARTIAL_PREFIX}*"):
            shutil.rmtree(path)
        for relative_path, file_state in state.files.items():
            restore_file(self.directory / relative_path, file_state)
        state.files = {
            name: state.files.get(name, FileState())
            for name in _TABLE_NAMES
            if name in state.files or name in table_names
        }
        # What was open has ended with that run. Only the bins continue.
        changes = {
            name: CameraChanges(
                camera,
                {table: camera.open_rows.pop(table, b"") for table in (EVENTS_NAME, MANIFEST_NAME)},
            )
            for name, camera in state.cameras.items()
        }
        self.commit(changes)

    def _save_state(self) -> None:
        with write_atomically(self._state_path) as temporary_path:
            temporary_path.write_bytes(msgspec.json.encode(self.state))
