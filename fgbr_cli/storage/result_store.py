"""The completion records of a batch, kept in a hidden directory among its outputs.

Each output has a record, whose key stands for everything that the output was made from. Nothing in
a record depends on when or where the work was done, so equal runs leave equal directories.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.batch import BATCH_LIMITS, DETECTIONS_SUFFIX, STORE_DIRECTORY_NAME
from fgbr_cli.settings.classes import PERSON
from fgbr_cli.storage.atomic import PARTIAL_PREFIX, check_output, replace_file, write_atomically
from fgbr_cli.storage.cache import compute_cache_key
from fgbr_cli.structures import FrameResult, Gap, Size

CHECKPOINT_NAME = "checkpoint.npz"

# For each time slot: its index, and the sums of its frames, person boxes and other boxes.
Activity = list[tuple[int, int, int, int]]


class RecordingIdentity(msgspec.Struct, frozen=True):
    recording_id: str  # see `compute_recording_id`
    version: str  # from sizes and modification times; while it is unchanged, nothing is read
    byte_count: int
    last_block_hash: str | None  # recognizes a file that has grown since


class RecordingResult(msgspec.Struct, frozen=True, kw_only=True):
    """What detection found out about one recording. Fields with `name=` keep their file keys."""

    key: str
    name: str  # of the outputs, relative to the output directory and without their suffixes
    frame_size: Size = msgspec.field(name="size")
    start_time: datetime | None = msgspec.field(name="start")
    time_source: str | None
    continues: str | None = None  # the name of the result whose background and tracks it took over
    frame_count: int = msgspec.field(name="frames")
    duration: float = msgspec.field(name="seconds")
    gaps: tuple[Gap, ...] = ()
    warnings: list[str] = []
    activity: Activity = []
    # Records of version 0.5.0 lack the following fields.
    source_path: str | None = None  # relative to the input directory
    identity: RecordingIdentity | None = None
    tag_time: datetime | None = None  # the container's creation time
    options: dict[str, Any] | None = None  # the detection options that differ from the defaults
    is_replaceable: bool = False  # `force` asked for it to be redone

    @property
    def output_name(self) -> str:
        return self.name + DETECTIONS_SUFFIX


class CompletionRecord(msgspec.Struct, frozen=True):
    key: str
    byte_count: int = msgspec.field(name="size")  # of the output
    result: RecordingResult | None = msgspec.field(name="findings", default=None)


class ResultStore:
    """Publishes outputs under `output_directory`, by relative name, and records that it did.

    With `force`, outputs may replace files that the store did not write.
    """

    def __init__(self, output_directory: Path, force: bool = False) -> None:
        self.output_directory, self._force = output_directory, force
        self.directory = output_directory / STORE_DIRECTORY_NAME
        self._records_directory = self.directory / "receipts"

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other writers, and complete any `publish` that was interrupted."""
        self.output_directory.mkdir(parents=True, exist_ok=True)
        try:
            for name in ("receipts", "staged", "states", "work"):
                (self.directory / name).mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.directory / "lock").acquire(blocking=False)
        except Timeout:
            message = "another fgbr batch is writing here"
            raise FgbrError(message, path=self.output_directory) from None
        except OSError as error:
            message = f"cannot be written: {error.strerror}"
            raise FgbrError(message, path=self.output_directory) from error
        with lock:
            for pattern in ("", f"{STORE_DIRECTORY_NAME}/", f"{STORE_DIRECTORY_NAME}/*/"):
                for leftover in self.output_directory.glob(f"{pattern}{PARTIAL_PREFIX}*"):
                    shutil.rmtree(leftover, ignore_errors=True)
            for staging_directory in (self.directory / "staged").iterdir():
                self._commit(staging_directory)
            yield

    def read_input_directory(self) -> Path | None:
        """Return the input directory of the previous run."""
        path = self.directory / "archive"
        text = os.fsdecode(path.read_bytes()) if path.exists() else ""
        return Path(text) if text else None

    def write_input_directory(self, input_directory: Path) -> None:
        if self.read_input_directory() != input_directory:
            with write_atomically(self.directory / "archive") as temporary_path:
                temporary_path.write_bytes(os.fsencode(input_directory))

    def read_record(self, name: str) -> CompletionRecord | None:
        """Return an output's record, unless the output is missing or has changed in size."""
        record = _load_record(self._get_record_path(name))
        return record if record and self._is_intact(name, record) else None

    def read_result(self, name: str) -> RecordingResult | None:
        """Return the finished result whose `RecordingResult.name` is `name`."""
        record = self.read_record(name + DETECTIONS_SUFFIX)
        return record.result if record else None

    def iterate_results(self) -> Iterator[RecordingResult]:
        """Yield every finished result, in no particular order."""
        for record in map(_load_record, list(self._records_directory.iterdir())):
            if record and record.result and self._is_intact(record.result.output_name, record):
                yield record.result

    def update_result(self, result: RecordingResult) -> None:
        self.write_record(result.output_name, result.key, result)

    def has_output(self, name: str, key: str) -> bool:
        record = self.read_record(name)
        return record is not None and record.key == key

    def is_outdated(self, name: str, key: str) -> bool:
        """Whether the output is as a batch wrote it, but for another key."""
        record = self.read_record(name) if (self.output_directory / name).exists() else None
        return record is not None and record.key != key

    def owns(self, name: str) -> bool:
        """Whether the output exists and a batch wrote it, even if it has been changed since."""
        return (self.output_directory / name).exists() and self._get_record_path(name).exists()

    def check_replaceable(self, name: str) -> None:
        """Raise `FgbrError` if writing the output would destroy a file that is not the store's."""
        if (self.output_directory / name).exists():
            check_output(self.output_directory / name, force=self._force or self.owns(name))

    def claim(self, name: str) -> None:
        """Take ownership of an output that the caller writes and then passes to `write_record`."""
        self.check_replaceable(name)
        self._get_record_path(name).write_bytes(b"")

    def write_record(self, name: str, key: str, result: RecordingResult | None = None) -> None:
        record = CompletionRecord(key, (self.output_directory / name).stat().st_size, result)
        with write_atomically(self._get_record_path(name)) as temporary_path:
            temporary_path.write_text(_encode_record(record))

    def publish(
        self, source: Path, name: str, key: str, result: RecordingResult | None = None
    ) -> None:
        """Move the finished file `source` to the output `name`, and write its record.

        Wherever the process is killed, the next `lock` finds either the previous output with its
        record or the new output with its record.
        """
        self.check_replaceable(name)
        staging_directory = self.directory / "staged" / compute_cache_key(name)
        staging_directory.mkdir(exist_ok=True)
        record = CompletionRecord(key, source.stat().st_size, result)
        (staging_directory / "name").write_bytes(os.fsencode(name))
        replace_file(source, staging_directory / "output")
        with write_atomically(staging_directory / "record") as temporary_path:
            temporary_path.write_text(_encode_record(record))
        self._commit(staging_directory)

    def remove(self, name: str) -> None:
        """Delete an output whose content has been published under another name."""
        (self.output_directory / name).unlink(missing_ok=True)
        self._get_record_path(name).unlink(missing_ok=True)

    def supersede(self, name: str) -> Path:
        """Move an output to where no command reads it, and return its new path."""
        paths = (self.directory / "superseded" / str(number) / name for number in count(1))
        path = next(path for path in paths if not os.path.lexists(path))
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.output_directory / name).replace(path)
        self._get_record_path(name).unlink(missing_ok=True)
        return path

    def get_work_directory(self, name: str) -> Path:
        """Return the directory for the unfinished outputs of one recording."""
        return self.directory / "work" / compute_cache_key(name)

    def get_state_path(self, name: str) -> Path:
        """Return the file for the background and the tracks at the end of one recording."""
        return self.directory / "states" / f"{compute_cache_key(name)}.npz"

    def clean_work_directories(self, resumable_names: Collection[str] = ()) -> None:
        """Delete the work directories, except those with a checkpoint of `resumable_names`."""
        resumable_paths = set(map(self.get_work_directory, resumable_names))
        for path in (self.directory / "work").iterdir():
            if path not in resumable_paths or not (path / CHECKPOINT_NAME).exists():
                shutil.rmtree(path, ignore_errors=True)

    def _get_record_path(self, name: str) -> Path:
        return self._records_directory / compute_cache_key(name)

    def _is_intact(self, name: str, record: CompletionRecord) -> bool:
        try:
            return (self.output_directory / name).stat().st_size == record.byte_count
        except OSError:
            return False

    def _commit(self, staging_directory: Path) -> None:
        """Move a staged output and its record into place. Without a record, discard it."""
        if (staging_directory / "record").exists():
            name = os.fsdecode((staging_directory / "name").read_bytes())
            if (staging_directory / "output").exists():
                (self.output_directory / name).parent.mkdir(parents=True, exist_ok=True)
                (staging_directory / "output").replace(self.output_directory / name)
            (staging_directory / "record").replace(self._get_record_path(name))
        shutil.rmtree(staging_directory, ignore_errors=True)


def add_activity(activity: Activity, result: FrameResult) -> None:
    """Add one frame to `activity`. Frames must come in order of time."""
    slot = int(result.time // BATCH_LIMITS.activity_slot_seconds)
    labels = result.detections.labels.tolist()
    is_same_slot = activity and activity[-1][0] == slot
    _, frames, people, others = activity.pop() if is_same_slot else (slot, 0, 0, 0)
    person_count = labels.count(PERSON)
    activity.append((slot, frames + 1, people + person_count, others + len(labels) - person_count))


def _encode_record(record: CompletionRecord) -> str:
    # The standard library escapes file names that are not valid Unicode, which msgspec rejects.
    return json.dumps(msgspec.to_builtins(record))


def _load_record(path: Path) -> CompletionRecord | None:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), CompletionRecord)
    except (OSError, ValueError, msgspec.ValidationError):
        return None
