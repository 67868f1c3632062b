"""A process that runs jobs, so that a decoder which crashes or hangs costs only its file.

It is a plain child process on two pipes, which a cluster's daemonic workers may start too.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any

from fgbr_cli.batch.jobs import Failure, Job, Outcome
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.batch import BATCH_LIMITS

ProgressCallback = Callable[[float], None]  # receives the completed fraction of a job

_END_OF_STREAM = object()


def start_child_process(main: Callable[[], None], thread_count: int) -> "subprocess.Popen[bytes]":
    """Run `main` in a new Python, with pipes and a limit for its numerical libraries' threads."""
    # Ctrl-C reaches every process of a terminal. The parent handles it, so the child ignores it.
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); "
        f"from {main.__module__} import {main.__name__}; {main.__name__}()"
    )
    variables = ("OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")
    # -P keeps Python from importing from the current directory, which may hold the inputs.
    return subprocess.Popen(
        [sys.executable, "-P", "-c", program],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | dict.fromkeys(variables, str(thread_count)),
    )


class Worker:
    """Starts its process for the first job, and again after each job that kills it."""

    def __init__(self, thread_count: int) -> None:
        self._thread_count = thread_count
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = False

    def run_job(self, job: Job, report_progress: ProgressCallback) -> Outcome:
        timeout = job.plan.settings.timeout
        for _ in range(BATCH_LIMITS.max_attempts):
            if self._is_closed:
                raise KeyboardInterrupt
            process = self._process or self._start_process()
            with suppress(OSError, ValueError):  # it has died, or `close` has closed the pipe
                _send_message(process.stdin, job)
            reply = self._wait_for_reply(timeout, report_progress)
            if isinstance(reply, Exception):
                raise reply
            if isinstance(reply, Outcome):
                return reply
            self._stop_process()
            if reply is None:
                return Failure(f"no progress for {timeout:g} s, so it was stopped")
        status = process.returncode or 0
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Failure(f"its worker crashed: {cause}")

    def close(self) -> None:
        """Kill the process. Safe at any time, and from any thread."""
        self._is_closed = True
        self._stop_process()

    def _start_process(self) -> "subprocess.Popen[bytes]":
        self._process = process = start_child_process(serve_jobs, self._thread_count)
        self._messages: SimpleQueue[Any] = SimpleQueue()
        arguments = process.stdout, self._messages
        threading.Thread(target=_receive_messages, args=arguments, daemon=True).start()
        if self._messages.get() is _END_OF_STREAM:
            self._stop_process()
            raise FgbrError(f"a worker could not start (exit status {process.returncode})")
        return process

    def _wait_for_reply(self, timeout: float, report_progress: ProgressCallback) -> Any:
        """Return the reply, `_END_OF_STREAM`, or None after `timeout` seconds without progress."""
        idle_seconds = 0.0  # counted in intervals: a clock runs on while the process is suspended
        while idle_seconds < timeout:
            try:
                message = self._messages.get(timeout=BATCH_LIMITS.heartbeat_seconds)
            except Empty:
                idle_seconds += BATCH_LIMITS.heartbeat_seconds
                continue
            if not isinstance(message, float):
                return message
            idle_seconds = 0.0
            report_progress(message)
        return None

    def _stop_process(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            # A process that is blocked on a failed disk cannot be killed, and must not block this.
            with suppress(subprocess.TimeoutExpired, OSError):
                process.wait(BATCH_LIMITS.connect_timeout_seconds)
                assert process.stdin is not None
                process.stdin.close()


def serve_jobs() -> None:
    """The child process's main function. It exits with its parent, even one that is killed.

    No thread reads the job pipe while a job runs: on Windows, a blocked read of standard input
    deadlocks the loading of extension modules. A failed heartbeat reveals the parent's exit.
    """
    reply_pipe, send_lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # what a library prints must not get among the replies
    from fgbr_cli.batch.processor import JobProcessor

    processor = JobProcessor()

    def send_reply(message: object) -> None:
        try:
            with send_lock:
                _send_message(reply_pipe, message)
        except OSError:  # EPIPE, or EINVAL on Windows
            os._exit(0)

    def send_heartbeats() -> None:
        previous = processor.get_progress()
        while True:
            time.sleep(BATCH_LIMITS.heartbeat_seconds)
            progress = processor.get_progress()
            send_reply(None if progress == previous else progress[1])
            previous = progress

    send_reply(0.0)
    threading.Thread(target=send_heartbeats, daemon=True).start()
    while True:
        try:
            job = pickle.load(sys.stdin.buffer)
        except (EOFError, OSError, pickle.UnpicklingError):
            os._exit(0)
        try:
            send_reply(processor.run_job(job))
        except (FgbrError, ImportError) as error:
            send_reply(error)


def _send_message(pipe: IO[bytes] | None, message: object) -> None:
    assert pipe is not None
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _receive_messages(pipe: IO[bytes], messages: "SimpleQueue[Any]") -> None:
    """Copy a pipe's messages to a queue, which unlike a pipe has a portable timeout."""
    with pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            if (message := pickle.load(pipe)) is not None:  # None is a heartbeat without progress
                messages.put(message)
    messages.put(_END_OF_STREAM)
