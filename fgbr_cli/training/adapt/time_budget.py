"""A job's elapsed time and decisions, saved so that the same command resumes it."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from fgbr_cli.storage.cache import save_json

Item = TypeVar("Item")


class TimeBudget:
    """`elapsed_seconds` is the time that this process has used before now."""

    def __init__(self, directory: Path, elapsed_seconds: float = 0) -> None:
        self._path = directory / "journal.json"
        self.is_resumed = self._path.exists()
        self._entries = json.loads(self._path.read_bytes()) if self.is_resumed else {}
        self._start_time = time.monotonic() - self._entries.get("seconds", elapsed_seconds)

    @property
    def elapsed_seconds(self) -> float:
        """The time of this run and of the interrupted ones."""
        return time.monotonic() - self._start_time

    def set_default(self, name: str, value: float) -> float:
        """Store and return `value`, unless an earlier run has stored another under `name`."""
        self._entries.setdefault(name, value)
        self.save()
        return self._entries[name]

    def iterate_until(
        self, name: str, deadline: float, items: Iterable[Item], is_sufficient: Callable[[], bool]
    ) -> Iterator[Item]:
        """Yield `items` until `deadline` seconds have elapsed and `is_sufficient` returns True.

        A resumed run gets at least the same items, whose results are cached, and no further ones
        once the phase `name` has ended.
        """
        completed_count = self._entries.get(name, 0)
        for count, item in enumerate(items, 1):
            has_ended = f"{name} ended" in self._entries
            if count > completed_count and (
                has_ended or (self.elapsed_seconds >= deadline and is_sufficient())
            ):
                break
            yield item
            self._entries[name] = max(completed_count, count)
            self.save()
        self.set_default(f"{name} ended", True)

    def save(self) -> None:
        save_json(self._path, self._entries | {"seconds": self.elapsed_seconds})
