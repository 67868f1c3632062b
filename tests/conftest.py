"""Fixtures that every part of the suite may use."""

# ruff: noqa: E402

import os
import signal
import sys

# These must precede the imports of the libraries, and subprocesses inherit them.
# Without cached bytecode, each subprocess compiles its imports again, which takes seconds.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# Idle thread pools spin, which takes the cores from the other test workers.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")

import pytest
from click.testing import CliRunner
from hypothesis import settings
from videos import write_video

from fgbr_cli.cli.main import group

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
# A background job ignores SIGINT, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """Two seconds of `videos.create_moving_square` at 25 fps. Shared, so never change it."""
    return write_video(tmp_path_factory.mktemp("clip") / "clip.mp4")


@pytest.fixture
def fgbr():
    """Run a command in this process: `fgbr("detect", path, "-o", out)` gives click's Result."""

    def run(*arguments):
        return CliRunner().invoke(group, list(map(str, arguments)), catch_exceptions=False)

    return run
