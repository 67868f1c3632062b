"""Files past a limit, and randomly corrupted files, raise FgbrError and no other exception."""

import json
import os
import re
from contextlib import suppress

import numpy as np
import pytest
from format_samples import (
    COCO,
    CVAT,
    DETRAC,
    MOT,
    create_random_results,
    write_file,
    write_image,
    write_results,
)

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats.detections import read_detections
from fgbr_cli.formats.labels import read_labels
from fgbr_cli.settings.formats import LIMITS

YAML = "path: .\ntrain: images\nnames:\n  0: car\n  1: person\n"
REGION = '<box left="1" top="1" width="1" height="1"/>'
INVALID_VALUES = [
    *(b"", b"-1", b"0", b"1.5", b"1e999", b"nan", b"9" * 30, b"null", b"true", b"[]", b"{}"),
    *(b'"x"', b'""', b"\xff", b"\0", b"\n"),
]
ROUND_COUNT = int(os.environ.get("FGBR_FUZZ_ROUNDS", 60))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xml", '<!DOCTYPE s [<!ENTITY a "aa">]><sequence>&a;</sequence>', "entity"),
        ("a.xml", "<sequence>" + "<a>" * 1000, "nest deeper"),
        ("a.xml", f"<sequence><ignored_region>{REGION * 101}</ignored_region></sequence>", "100"),
        ("a.xml", CVAT.replace("<stop_frame>3", "<stop_frame>3000000000"), "more frames"),
        ("a.json", '{"info": ' + "[" * 100_000, "nested too deeply"),
        ("a.yaml", "a: &a [1, 1]\nnames: [*a, *a]\n", "aliases"),
        ("a.yaml", "names: " + "[" * 100, "nest deeper"),
        ("gt.txt", "99999999999,1,1,1,5,5,1,1,1\n", "limit of 10,000,000"),
        ("gt.txt", "1,1,1e9,1,5,5,1,1,1\n", "limit of 1,000,000"),
    ],
    ids=range(9),
)
def test_labels_past_a_limit(tmp_path, name, text, message):
    with pytest.raises(FgbrError, match=message):
        read_labels(write_file(tmp_path / name, text))


@pytest.mark.parametrize("name", ["a.xml", "a.json", "a.labels.json", "gt.txt", "a.yaml"])
def test_a_huge_label_file_is_not_read(tmp_path, name):
    os.truncate(write_file(tmp_path / name, ""), LIMITS.max_file_bytes + 1)
    with pytest.raises(FgbrError, match="larger than the limit"):
        read_labels(tmp_path / name)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.csv", "a.txt"])
def test_a_huge_line_of_detections_is_not_read(tmp_path, name):
    os.truncate(write_file(tmp_path / name, ""), LIMITS.max_file_bytes + 1)
    with pytest.raises(FgbrError, match="the limit of"):
        read_detections(tmp_path / name, fps=25)


def iter_corrupted(clean: bytes):
    """Copies with a value or word replaced, a segment removed or repeated, or the end truncated."""
    rng = np.random.default_rng(0)
    words = [match.span() for match in re.finditer(rb'"\w*"|[\w.-]+|\[[^][]*\]', clean)]
    for _ in range(ROUND_COUNT):
        start, end = sorted(rng.integers(len(clean), size=2))
        middle = [b"", 2 * clean[start:end], None, None, None][rng.integers(5)]
        if middle is None:
            start, end = words[rng.integers(len(words))]
            middle = INVALID_VALUES[rng.integers(len(INVALID_VALUES))]
        yield clean[:start] + middle + (clean[end:] if rng.random() < 0.9 else b"")


def check_corrupted_copies(path, read):
    rejected_count = ROUND_COUNT
    for content in iter_corrupted(path.read_bytes()):
        path.write_bytes(content)
        with suppress(FgbrError):
            assert all(np.isfinite(detections.boxes).all() for detections in read())
            rejected_count -= 1
    assert 0 < rejected_count < ROUND_COUNT


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("a.xml", DETRAC), ("a.xml", CVAT), ("gt.txt", MOT), ("a.json", json.dumps(COCO))),
        *(("data.yaml", YAML), ("labels/a.txt", "0 0.5 0.5 0.2 0.2\n1 .1 .1 .5 .1 .5 .6\n")),
    ],
    ids=["detrac", "cvat", "mot", "coco", "yaml", "yolo"],
)
def test_corrupted_labels(tmp_path, name, text):
    write_image(tmp_path / "images/a.png")
    write_file(tmp_path / "labels/a.txt", "0 0.5 0.5 0.2 0.2\n")
    data = write_file(tmp_path / "data.yaml", YAML)
    path = write_file(tmp_path / name, text)
    top = data if "/" in name else path
    check_corrupted_copies(
        path, lambda: [frame.objects for frame in read_labels(top)[0].frames.values()]
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("a.json", None),
        ("a.jsonl", None),
        ("a.csv", None),
        ("a.txt", None),
        ("a.json", "coco"),
        ("a.json", "coco-dataset"),
    ],
)
def test_corrupted_detections(tmp_path, name, format):
    path = write_results(tmp_path / name, create_random_results(frame_count=3), format)
    check_corrupted_copies(
        path, lambda: [result.detections for result in read_detections(path, fps=25)]
    )
