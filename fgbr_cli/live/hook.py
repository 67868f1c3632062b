"""Running a user's program for each event."""

import logging
import os
import shutil
import subprocess
import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.live import WatchSettings

_log = logging.getLogger(__name__)

_STDERR_DESCRIPTOR = 2  # standard output may carry JSON Lines


class EventHook:
    """Runs `settings.on_event` without a shell, on threads, so that it never delays a camera.

    `secret_names` are environment variables that the program does not inherit.
    """

    def __init__(self, settings: WatchSettings, secret_names: Collection[str] = ()) -> None:
        self._settings = settings
        self._program = settings.on_event[0]
        if shutil.which(self._program) is None:
            raise FgbrError("is not an executable program", path=self._program)
        self._environment = {
            name: value for name, value in os.environ.items() if name not in secret_names
        }
        self._executor = ThreadPoolExecutor(settings.max_running_commands, "fgbr-hook")
        self._slots = threading.Semaphore(settings.max_queued_commands)

    def submit(self, line: bytes) -> None:
        """Run the program with `line` on its standard input."""
        if self._slots.acquire(blocking=False):
            self._executor.submit(self._run_program, line)
        else:
            _log.warning("%s: is too slow, and was not run for one event", self._program)

    def close(self) -> None:
        """Wait for the queued runs. An interrupt cancels those that have not begun."""
        try:
            self._executor.shutdown()
        finally:
            self._executor.shutdown(wait=False, cancel_futures=True)

    def _run_program(self, line: bytes) -> None:
        timeout = self._settings.command_timeout_seconds
        try:
            process = subprocess.run(
                self._settings.on_event,
                input=line,
                stdout=_STDERR_DESCRIPTOR,
                env=self._environment,
                timeout=timeout,
                check=False,
            )
            if process.returncode:
                _log.warning("%s: exited with status %d", self._program, process.returncode)
        except subprocess.TimeoutExpired:
            _log.warning("%s: was killed after %g s", self._program, timeout)
        except OSError as error:
            _log.warning("%s: %s", self._program, error.strerror)
        finally:
            self._slots.release()
