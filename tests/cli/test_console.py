import io
import sys
from types import SimpleNamespace

import pytest

from fgbr_cli.cli import console


@pytest.fixture
def clock(monkeypatch):
    """Replaces the console's clock with one whose `seconds` the test sets."""
    state = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(console, "time", SimpleNamespace(monotonic=lambda: state.seconds))
    return state


def test_control_characters_are_escaped(capsys):
    console.print_warning("\x1b[2J.mp4")
    assert capsys.readouterr().err == "Warning: \\x1b[2J.mp4\n"


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_shows_the_rate_and_the_remaining_time(is_terminal, clock, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    with console.Progress("[a].mp4", 1000) as progress:
        for _ in range(2):
            clock.seconds += 10
            progress.advance(125)
    assert "250/1000 frames, 12 frames/s, 00:01:00 left" in stream.getvalue()
    assert "[a].mp4" in stream.getvalue()
    assert ("\x1b[" in stream.getvalue()) == is_terminal


def test_start_up_time_is_not_extrapolated(clock, capsys):
    """Two networks compile before the first frames; then frames take 1/16 s each."""
    progress = console.Progress("a.mp4", 642)
    for seconds in (12, 10, *[1 / 16] * 160):
        clock.seconds += seconds
        progress.advance()
    assert capsys.readouterr().err.splitlines() == [
        "a.mp4: 1/642 frames, 0.08 frames/s",
        "a.mp4: 2/642 frames, 0.09 frames/s",
        "a.mp4: 162/642 frames, 5.06 frames/s, 00:00:30 left",
    ]


def test_unequal_steps_are_estimated_by_fraction(clock, capsys):
    progress = console.Progress("archive", 3, unit="files")
    for fraction in (0.1, 0.2):
        clock.seconds += 10
        progress.completed_fraction = fraction
        progress.advance(0)
    assert capsys.readouterr().err.endswith("00:01:20 left\n")
