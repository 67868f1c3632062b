"""A batch directory of version 0.5.0 opens, counts and resumes.

The archive holds `recordings/` and the `results/` of `fgbr batch --checkpoint 2 --format csv`,
interrupted after the first recording and 10 of the 20 frames of the second. Uninterrupted, that
version counted 3 people to the left in the first and 2 to the right in the second.
"""

import csv
import json
import os
import shutil
import tarfile
from pathlib import Path

import pytest
from tracks import sum_counts

from fgbr_cli.pipeline.pipeline import Pipeline

ARCHIVE = Path(__file__).parents[1] / "compatibility/data/0.5.0/batch/interrupted.tar.xz"
LINE = ("--line", "path:0.677,0.33,0.677,0.73")
FINISHED, INTERRUPTED = "gate_20240517_080000.mp4", "gate_20240517_090000.mp4"
DIRECTORIES = {"source": "recordings", "output": "results"}


@pytest.fixture
def results(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    # The store names the directory that the recordings were in.
    (tmp_path / "results/.fgbr-batch/archive").write_bytes(os.fsencode(tmp_path / "recordings"))
    return tmp_path / "results"


def test_it_counts_and_reports_the_unfinished_recording(results, fgbr):
    result = fgbr("count", results, *LINE, "-o", "-")
    assert sum_counts(result) == {"left": 3}
    assert result.exit_code == 3 and INTERRUPTED in result.stderr


def test_its_exports_and_copies_count_once(results, fgbr):
    shutil.copy(results / f"{FINISHED}.json", results / "copy.json")
    paths = results / f"{FINISHED}.json", results / f"{FINISHED}.csv", results / "copy.json"
    assert sum_counts(fgbr("count", *paths, "--line", "path:260,95,260,210", "-o", "-")) == {
        "left": 3
    }


@pytest.mark.slow
def test_it_resumes_at_the_checkpoint_and_redoes_nothing(
    results, run_batch, read_tree, monkeypatch
):
    before = read_tree(results)
    (partial_text,) = (text for name, text in before.items() if name.endswith("detections.json"))
    detect, frame_numbers = Pipeline.detect, []

    def record_frame_numbers(*arguments, **keywords):
        for result in detect(*arguments, **keywords):
            frame_numbers.append(result.number)
            yield result

    monkeypatch.setattr(Pipeline, "detect", record_frame_numbers)
    assert run_batch("--format", "csv", *LINE, **DIRECTORIES) == [INTERRUPTED]
    assert frame_numbers == list(range(11, 21))
    for name in (f"{FINISHED}.json", f"{FINISHED}.csv"):
        assert (results / name).read_bytes() == before[name]
    frames = json.loads((results / f"{INTERRUPTED}.json").read_text())["frames"]
    assert frames[:10] == json.loads(partial_text + b"]}")["frames"] and len(frames) == 20
    track_ids = [{box["track"] for box in frame["detections"]} - {None} for frame in frames]
    assert track_ids[9] & track_ids[10]
    rows = csv.DictReader((results / "counts.csv").read_text("utf-8-sig").splitlines())
    counts = {(r["bin_start"][11:], r["direction"]): r["count"] for r in rows if r["count"] != "0"}
    assert counts == {("08:00:00", "left"): "3", ("09:00:00", "right"): "2"}
    assert run_batch("--format", "csv", **DIRECTORIES) == []


@pytest.mark.slow
def test_a_result_without_an_identity_follows_its_recording(results, run_batch, fgbr, tmp_path):
    (tmp_path / "recordings" / INTERRUPTED).unlink()
    os.renames(tmp_path / "recordings" / FINISHED, tmp_path / "recordings" / "may" / FINISHED)
    assert run_batch(**DIRECTORIES) == []
    assert [path.relative_to(results).parts for path in results.rglob("gate*.json")] == [
        ("may", f"{FINISHED}.json")
    ]
    assert sum_counts(fgbr("count", results, *LINE, "-o", "-")) == {"left": 3}
