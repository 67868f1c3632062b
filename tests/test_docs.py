"""The manual's `sh` and `python` examples run as written, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import av
import pytest
from videos import SAMPLE

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "weights" / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These install fgbr or run this suite, which CI does itself.
INSTALL_COMMAND = re.compile(r"^pip install.*$", re.MULTILINE)
SAMPLE_FRAME_COUNT = 60  # six seconds; the golden-output test runs the whole sample


def find_examples(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def get_page_name(page):
    return str(page.relative_to(ROOT))


def copy_sample_start(path):
    with av.open(SAMPLE) as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in islice(source.demux(video=0), SAMPLE_FRAME_COUNT):
            packet.stream = stream
            target.mux(packet)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(find_examples, PAGES)), ids=get_page_name)
def test_examples_run(page, tmp_path):
    for directory in "samples", "examples":
        shutil.copytree(ROOT / directory, tmp_path / directory)
    copy_sample_start(tmp_path / SAMPLE.relative_to(ROOT))
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for language, code in find_examples(page):
        shell = ["bash", "-euo", "pipefail", "-c", INSTALL_COMMAND.sub("", code)]
        process = subprocess.run(
            shell if language == "sh" else [sys.executable, "-c", code],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, code + process.stderr


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
