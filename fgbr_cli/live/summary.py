"""The summary page of live cameras, made from a record of each recent detection file."""

import math
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec

from fgbr_cli.live.jobs import PeriodicJob
from fgbr_cli.settings.batch import SUMMARY_NAME, WATCH_DIRECTORY_NAME
from fgbr_cli.settings.clock import ClockSettings
from fgbr_cli.settings.live import WatchSettings
from fgbr_cli.storage.atomic import write_atomically
from fgbr_cli.storage.manifest import ManifestEntry
from fgbr_cli.storage.result_store import RecordingResult

_RECORDS_NAME = Path(WATCH_DIRECTORY_NAME, "records")
_SAVE_INTERVAL = 60.0  # seconds, which a crash can remove from the summary, and from nothing else


class LiveSummary:
    """Keeps the page in `directory` up to date. It links to the tables named in `links`."""

    def __init__(self, directory: Path, links: Sequence[str], settings: WatchSettings) -> None:
        self._records_directory = directory / _RECORDS_NAME
        self._records_directory.mkdir(exist_ok=True)
        self._unsaved_results: dict[str, RecordingResult] = {}
        self._save_time = -math.inf
        save_page = partial(_save_page, directory, links, settings)
        self._job = PeriodicJob(save_page, settings.summary_interval_seconds)

    def update(self, results: Iterable[RecordingResult]) -> None:
        """Take the latest state of the files that a commit has written to."""
        self._unsaved_results.update((result.name, result) for result in results)
        is_page_scheduled = self._job.is_scheduled()
        if is_page_scheduled or time.monotonic() - self._save_time >= _SAVE_INTERVAL:
            self._save_records()
        if is_page_scheduled:
            self._job.start()

    def finish(self) -> None:
        self._save_records()
        self._job.finish()

    def _save_records(self) -> None:
        self._save_time = time.monotonic()
        for name, result in self._unsaved_results.items():
            with write_atomically(self._records_directory / f"{Path(name).name}.json") as path:
                path.write_bytes(msgspec.json.encode(result))
        self._unsaved_results.clear()


def _save_page(directory: Path, links: Sequence[str], settings: WatchSettings) -> None:
    from fgbr_cli.analysis.summary import write_summary

    entries, min_time = [], time.time() - settings.summary_days * 86_400
    for path in sorted((directory / _RECORDS_NAME).glob("*.json")):
        if path.stat().st_mtime < min_time:
            path.unlink()
            continue
        with suppress(msgspec.MsgspecError):
            result = msgspec.json.decode(path.read_bytes(), type=RecordingResult)
            entries.append(ManifestEntry.from_result(result))
    with (
        write_atomically(directory / SUMMARY_NAME) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as stream,
    ):
        title = f"{directory.resolve().name}: the last {settings.summary_days} days"
        clock_settings = ClockSettings(timezone=settings.timezone)
        write_summary(stream, title, entries, links, directory, clock_settings)
