"""Slow work that must not delay the cameras."""

import logging
import math
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from fgbr_cli.errors import FgbrError, format_error

_log = logging.getLogger(__name__)

_NICENESS = 15


class PeriodicJob:
    """Runs the picklable `function` in a low-priority process, at most every `interval` seconds.

    A thread would compete with the cameras for the interpreter lock. Failures are warnings.
    """

    def __init__(self, function: Callable[[], None], interval: float) -> None:
        self._function, self._interval = function, interval
        self._process: BaseProcess | None = None
        self._next_time = time.monotonic() + interval

    def is_scheduled(self) -> bool:
        is_running = self._process is not None and self._process.is_alive()
        return not is_running and time.monotonic() >= self._next_time

    def start(self) -> None:
        self._next_time = time.monotonic() + self._interval
        context = multiprocessing.get_context("spawn")
        self._process = context.Process(target=_run_in_child, args=(self._function,), daemon=True)
        self._process.start()

    def finish(self) -> None:
        """Wait for the process, and run `function` a last time in this one."""
        self._next_time = math.inf
        if self._process is not None:
            self._process.join()
        _run_function(self._function)


def _run_in_child(function: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    _run_function(function)


def _run_function(function: Callable[[], None]) -> None:
    try:
        function()
    except (FgbrError, OSError) as error:
        _log.warning("%s", format_error(error))
