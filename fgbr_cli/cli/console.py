"""Progress and messages. Everything goes to stderr, which leaves stdout for data."""

import logging
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar

import click

if TYPE_CHECKING:
    from fgbr_cli.structures import Gap
    from fgbr_cli.video.reader import VideoReader

Item = TypeVar("Item")

EXIT_GAPS = 3
EXIT_INTERRUPTED = 130

_BAR_INTERVAL = 0.25  # seconds between refreshes of the bar
_LOG_INTERVAL = 10.0  # seconds between lines when stderr is not a terminal
_MAX_LISTED_GAPS = 10
_MIN_RATE_SECONDS = 1.0  # of measurement before the remaining time is estimated
_MIN_RATE_UPDATES = 20  # likewise, unless the measurement covers _MIN_RATE_FRACTION of the job
_MIN_RATE_FRACTION = 0.05
_SAMPLE_GROWTH = 1.1  # the ratio of work between stored rate samples, which bounds their number


def escape_control_characters(text: str) -> str:
    """Escape characters, as in a file name, that a terminal would interpret. Newlines stay."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def print_message(text: str, *, quiet: bool = False) -> None:
    if not quiet:
        # Not click.echo: a live progress bar redirects sys.stderr.
        print(escape_control_characters(text), file=sys.stderr, flush=True)


def print_warning(text: str) -> None:
    print_message(f"Warning: {text}")


class LogHandler(logging.Handler):
    """Prints the library's log records."""

    def emit(self, record: logging.LogRecord) -> None:
        print_record = print_warning if record.levelno >= logging.WARNING else print_message
        print_record(record.getMessage())


def format_duration(seconds: float, digits: int = 0) -> str:
    from fgbr_cli.timestamps.clock import format_offset  # lazy, as --help must not import NumPy

    return format_offset(seconds, digits)


def print_gap_warnings(path: object, gaps: Sequence["Gap"]) -> None:
    for gap in gaps[:_MAX_LISTED_GAPS]:
        segment = f"{format_duration(gap.start, 3)} to {format_duration(gap.end, 3)} was not read: "
        print_warning(f"{path}: {segment if gap.end > gap.start else ''}{gap.reason}")
    if len(gaps) > _MAX_LISTED_GAPS:
        print_warning(f"{path}: {len(gaps) - _MAX_LISTED_GAPS} more segments were not read")


def exit_with_status(path: object, gaps: Sequence["Gap"], *, complete: bool = True) -> None:
    """Report `gaps`, then exit with 130 if not `complete`, or 3 if there are gaps; else return."""
    print_gap_warnings(path, gaps)
    if not complete:
        print_message("Interrupted. The output holds what was done until then.")
        sys.exit(EXIT_INTERRUPTED)
    if gaps:
        sys.exit(EXIT_GAPS)


@contextmanager
def defer_interrupt() -> Iterator[threading.Event]:
    """Set an event on the first SIGINT or SIGTERM, so that the caller can finalize its files.

    A second signal raises KeyboardInterrupt.
    """
    stop_event = threading.Event()

    def handle_signal(*_: object) -> None:
        if stop_event.is_set():
            raise KeyboardInterrupt
        stop_event.set()

    signals = signal.SIGINT, signal.SIGTERM
    previous_handlers = {number: signal.signal(number, handle_signal) for number in signals}
    try:
        yield stop_event
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


class _RateEstimator:
    """Measures the rate over the latter half of the work done.

    That excludes start-up costs, such as compiling the networks, which do not recur.
    """

    def __init__(self) -> None:
        self._samples: deque[tuple[float, float]] = deque()  # (time, work), the baseline first
        self._time = self._work = 0.0
        self._update_count = 0

    def add_sample(self, now: float, work: float) -> None:
        if work <= self._work:
            return
        self._time, self._work = now, work
        self._update_count += 1
        if not self._samples or work >= _SAMPLE_GROWTH * self._samples[-1][1]:
            self._samples.append((now, work))
        while len(self._samples) > 1 and self._samples[1][1] <= work / 2:
            self._samples.popleft()

    def estimate_remaining_seconds(self, total_work: float) -> float | None:
        """None until enough work has been measured."""
        if not self._samples:
            return None
        baseline_time, baseline_work = self._samples[0]
        seconds, work = self._time - baseline_time, self._work - baseline_work
        if seconds < _MIN_RATE_SECONDS or (
            self._update_count < _MIN_RATE_UPDATES and work < _MIN_RATE_FRACTION * total_work
        ):
            return None
        return max(total_work - self._work, 0) * seconds / work


class Progress:
    """A bar with the rate and remaining time on a terminal; periodic log lines elsewhere."""

    def __init__(
        self, label: str, total: float | None = None, *, unit: str = "frames", quiet: bool = False
    ) -> None:
        self.label = escape_control_characters(label)
        self.total, self.unit, self.completed = total, unit, 0
        self.postfix = ""  # appended to the status, such as a loss value
        self.completed_fraction: float | None = None  # set by the caller if steps are unequal
        self.start_time = time.monotonic()
        self._quiet = quiet
        self._is_terminal = sys.stderr.isatty()
        self._interval = _BAR_INTERVAL if self._is_terminal else _LOG_INTERVAL
        self._next_refresh_time = self.start_time + self._interval
        self._rate = _RateEstimator()
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()
        if exception_type is None:
            seconds = time.monotonic() - self.start_time
            summary = f"{self.completed} {self.unit} in {seconds:.1f} s"
            print_message(
                f"{self.label}: {summary}, {self._format_rate(seconds)}", quiet=self._quiet
            )

    def advance(self, steps: int = 1) -> None:
        self.completed += steps
        if self._quiet:
            return
        now, fraction = time.monotonic(), self.completed_fraction
        self._rate.add_sample(now, self.completed if fraction is None else fraction)
        if now >= self._next_refresh_time:
            self._next_refresh_time = now + self._interval
            self._refresh(now - self.start_time)

    def track(self, items: Iterable[Item], stop: threading.Event | None = None) -> Iterator[Item]:
        """Yield and count `items`, until they end or `stop` is set."""
        for item in items:
            yield item
            self.advance()
            if stop is not None and stop.is_set():
                return

    def _format_rate(self, seconds: float) -> str:
        rate = self.completed / max(seconds, 1e-6)
        return f"{rate:.{0 if rate >= 10 else 2}f} {self.unit}/s"

    def _refresh(self, seconds: float) -> None:
        fields = [f"{self.completed} {self.unit}", self._format_rate(seconds)]
        fraction = self.completed_fraction
        total_work = None if fraction is None else 1.0
        if self.total and self.completed <= self.total:
            fields[0] = f"{self.completed}/{self.total:.0f} {self.unit}"
            if fraction is None:
                fraction, total_work = self.completed / self.total, self.total
        if total_work and (remaining := self._rate.estimate_remaining_seconds(total_work)):
            fields.append(f"{format_duration(remaining)} left")
        status = ", ".join(filter(None, [*fields, self.postfix]))
        if not self._is_terminal:
            print_message(f"{self.label}: {status}")
            return
        if self._bar is None:
            self._bar = _create_bar(self.label)
        total = None if fraction is None else 1
        self._bar.update(0, total=total, completed=fraction, status=status, refresh=True)


def create_progress_factory(
    label: str, *, quiet: bool
) -> Callable[[str, int | None], AbstractContextManager[Callable[[], None]]]:
    """Progress for a library function, which supplies the unit and the total of each phase."""

    @contextmanager
    def show_progress(unit: str, total: int | None) -> Iterator[Callable[[], None]]:
        with Progress(label, total, unit=unit, quiet=quiet) as progress:
            yield progress.advance

    return show_progress


def create_frame_progress(reader: "VideoReader", *, quiet: bool) -> Progress:
    """The progress of one pass over a reader's frames."""
    total = round(reader.duration * (reader.source.fps or 0)) if reader.duration else None
    return Progress(click.format_filename(reader.path, shorten=True), total, quiet=quiet)


def _create_bar(label: str) -> Any:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[status]}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task(label, status="")
    bar.start()
    return bar
