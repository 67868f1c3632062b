"""What all commands share: help, options, messages and progress."""

import io
import itertools
import runpy
import subprocess
import sys
from pathlib import Path

import click
import pytest

from fgbr_cli.cli import console, options
from fgbr_cli.cli.main import COMMANDS


def test_help_loads_no_heavy_library():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fgbr_cli", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert all(f"\n  {name} " in run.stdout for name in COMMANDS)
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "click" in loaded and loaded.isdisjoint({"numpy", "torch", "av", "cv2", "rich"})


def test_the_reference_matches_the_help():
    generator = runpy.run_path(Path(__file__).parents[2] / "docs" / "generate_commands.py")
    written = generator["PAGE"].read_text("utf-8")
    assert written == generator["build_page"](), "run: python docs/generate_commands.py"


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        (".5s", 0.5),
        ("15m", 900),
        ("1h 30min", 5400),
        ("1:30", 90),
        ("1:02:03.5", 3723.5),
    ],
)
def test_times(text, seconds):
    assert options.SECONDS.convert(text, None, None) == seconds


@pytest.mark.parametrize("text", ["", "-1", "nan", "1:75", "soon", "9" * 400])
def test_bad_times(text):
    with pytest.raises(click.BadParameter):
        options.SECONDS.convert(text, None, None)


@pytest.mark.parametrize(
    "option", [("--conf", "nan"), ("--classes", "cat"), ("--device", "gpu"), ("--fps", "0")]
)
def test_wrong_usage_is_status_2(fgbr, clip, option):
    result = fgbr("detect", clip, "-o", "-", *option)
    assert result.exit_code == 2 and option[0] in result.stderr


def test_an_invalid_bin_is_status_2(fgbr, clip):
    result = fgbr("count", clip, "--bin", 0)
    assert result.exit_code == 2 and "whole number of seconds" in result.stderr


def test_a_name_cannot_command_the_terminal(fgbr):
    assert "\\x1b[2J.mp4" in fgbr("detect", "\x1b[2J.mp4", "-o", "-").stderr


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_shows_speed_and_time_left(terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    clock = itertools.count(0, 20)
    monkeypatch.setattr(console, "time", type("Time", (), {"monotonic": lambda: next(clock)}))
    with console.Progress("[a].mp4", 1000) as progress:
        progress.advance(250)
        progress.advance(250)
    assert "500/1000 frames, 12 frames/s, 00:00:40 left" in stream.getvalue()
    assert "[a].mp4" in stream.getvalue()
    assert ("\x1b[" in stream.getvalue()) == terminal
