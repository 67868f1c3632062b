"""Finished results are neither lost nor counted twice, whatever happens to the recordings."""

import csv
import json
import os
import shutil
from collections import Counter
from dataclasses import replace

import pytest
from videos import create_moving_square, write_video

from fgbr_cli.analysis import summary
from fgbr_cli.batch import processor
from fgbr_cli.batch.checkpoints import save_state
from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.weights import Weights, get_weights_path
from fgbr_cli.pipeline.pipeline import Pipeline
from fgbr_cli.storage.result_store import CHECKPOINT_NAME, ResultStore
from fgbr_cli.structures import Detections, FrameResult

LINE = ("--line", "gate:0.5,0,0.5,1")
FIRST_DAY, SECOND_DAY = "gate_20240517_080000.mp4", "gate_20240518_080000.mp4"


@pytest.fixture(autouse=True)
def skip_inference_and_charts(monkeypatch):
    """In every recording, one object of the first searched class crosses the middle."""

    def detect(pipeline, video, **keywords):
        label = 0 if "person" in pipeline.settings.classes else 3
        for frame in video:
            left = 10 + 12 * frame.number
            detections = Detections.create([left, 30, left + 12, 60], 0.9, label, 1)
            yield FrameResult(frame.number, frame.time, detections)

    monkeypatch.setattr(Pipeline, "detect", detect)
    monkeypatch.setattr(summary, "_draw_activity", lambda *arguments: b"")


@pytest.fixture
def record(tmp_path):
    def write(name, seed, count=10, **keywords):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return write_video(path, create_moving_square(count, seed=seed), fps=5, **keywords)

    return write


@pytest.fixture
def count_by_bin(fgbr, tmp_path):
    """The crossings in each bin of counts.csv, which `fgbr count` must agree with."""

    def sum_rows(text):
        totals = Counter()
        for row in csv.DictReader(text.lstrip("\ufeff").splitlines()):
            totals[row["bin_start"]] += int(row["count"])
        return dict(+totals)

    def count(*options):
        totals = sum_rows((tmp_path / "out" / "counts.csv").read_text())
        assert totals == sum_rows(
            fgbr("count", tmp_path / "out", *LINE, *options, "-o", "-").stdout
        )
        return totals

    return count


def list_outputs(directory):
    paths = (path.relative_to(directory).as_posix() for path in directory.rglob("*.mp4*"))
    return sorted(path for path in paths if not path.startswith("."))


def test_only_changed_recordings_are_redone(run_batch, record, tmp_path):
    first_path, _ = record("a.mp4", 0), record("b.mp4", 1)
    assert run_batch() == ["a.mp4", "b.mp4"]
    os.utime(first_path, (1, 1))
    assert run_batch("--jobs", 3, "--checkpoint", 5, "--carry-over", *LINE) == []
    record("a.mp4", 2)
    assert run_batch() == ["a.mp4"]
    (tmp_path / "out" / "b.mp4.json").write_text("edited")
    assert run_batch() == ["b.mp4"]
    superseded = {
        path.name: path.read_text() for path in tmp_path.glob("out/.*/superseded/*/*.json")
    }
    assert superseded["b.mp4.json"] == "edited" and '"person"' in superseded["a.mp4.json"]
    assert run_batch("--force") == ["a.mp4", "b.mp4"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--classes", "car"), "the default classes"),
        (("--conf", 0.6), "the default conf"),
        (("--fps", 10), "the default fps"),
        (("--ignore", "0,0,9,0,9,9"), "other ignored regions"),
    ],
)
def test_other_options_are_refused_without_force(
    options, expected, run_batch, record, read_tree, tmp_path
):
    record("a.mp4", 0)
    run_batch()
    before = read_tree(tmp_path / "out")
    message = run_batch(*options, status=1)
    assert expected in message and "--force" in message
    assert read_tree(tmp_path / "out") == before
    assert run_batch(*options, "--force") == ["a.mp4"]
    assert run_batch(*options) == []


def test_an_upgrade_redoes_nothing_but_other_weights_are_refused(
    run_batch, record, tmp_path, monkeypatch
):
    record("a.mp4", 0)
    run_batch()
    weights_path = shutil.copy(get_weights_path(None), tmp_path / "w.fgbr")
    assert run_batch("--weights", weights_path) == []
    replace(Weights.load(weights_path), notes={"tuned": True}).save(weights_path)
    assert "the shipped weights" in run_batch("--weights", weights_path, status=1)
    monkeypatch.setattr("fgbr_cli.batch.jobs.get_weights_path", lambda path: weights_path)
    assert run_batch() == []


def test_no_earlier_table_contradicts_new_detections(run_batch, record, tmp_path):
    output = tmp_path / "out"
    record("a.mp4", 0)
    run_batch("--format", "csv", *LINE)
    run_batch()
    assert (output / "counts.csv").exists() and ",person," in (output / "a.mp4.csv").read_text()
    run_batch("--force", "--classes", "car")
    export = (output / "a.mp4.csv").read_text()
    assert ",car," in export and ",person," not in export
    assert not (output / "counts.csv").exists()
    assert any(output.glob(".*/superseded/*/counts.csv"))


@pytest.mark.parametrize("options", [(), ("--force",)])
def test_results_still_count_after_their_video_is_deleted(
    options, run_batch, record, count_by_bin, read_manifest, tmp_path
):
    expected = {"2024-05-17 08:00:00": 1, "2024-05-18 08:00:00": 1}
    first_path = record(FIRST_DAY, 0)
    run_batch(*LINE)
    first_path.unlink()
    second_path = record(SECOND_DAY, 1)
    assert run_batch(*LINE, *options) == [SECOND_DAY]
    assert count_by_bin() == expected
    manifest = read_manifest(tmp_path / "out")
    assert [line["source_missing"] for line in manifest.values()] == [True, False]
    second_path.unlink()
    assert run_batch(*LINE, "--bin", "1h") == []
    assert count_by_bin() == expected


def test_a_file_that_the_recorder_reuses_counts_for_both_days(run_batch, record, count_by_bin):
    for day in (17, 18):
        record("hiv00001.mp4", day, tags={"creation_time": f"2024-05-{day}T08:00:00Z"})
        assert run_batch(*LINE) == ["hiv00001.mp4"]
    assert count_by_bin() == {"2024-05-17 08:00:00+00:00": 1, "2024-05-18 08:00:00+00:00": 1}
    assert run_batch(*LINE) == []


def test_a_file_that_was_still_being_written_counts_once(run_batch, record, count_by_bin, tmp_path):
    path = record("gate_20240517_080000.ts", 0, count=12)
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 3 // 4 // 188 * 188])
    run_batch(*LINE, status=3)
    path.write_bytes(content)
    assert run_batch(*LINE) == [path.name]
    assert count_by_bin() == {"2024-05-17 08:00:00": 1}
    assert not any(tmp_path.glob("out/.*/superseded"))


def test_results_follow_a_moved_recording(run_batch, record, count_by_bin, tmp_path):
    path = record(FIRST_DAY, 0)
    run_batch("--format", "jsonl", *LINE)
    new_path = tmp_path / "in" / "may" / SECOND_DAY
    os.renames(path, new_path)
    assert run_batch(*LINE) == []
    assert count_by_bin() == {"2024-05-18 08:00:00": 1}
    assert list_outputs(tmp_path / "out") == [f"may/{SECOND_DAY}.json", f"may/{SECOND_DAY}.jsonl"]
    source = json.loads((tmp_path / "out" / "may" / f"{SECOND_DAY}.json").read_text())["source"]
    assert source["path"] == str(new_path)


def test_results_follow_rotated_names(run_batch, record, read_manifest, tmp_path):
    record("1.mp4", 1), record("2.mp4", 2)
    run_batch()
    ids = [line["recording_id"] for line in read_manifest(tmp_path / "out").values()]
    for number in (2, 1):
        (tmp_path / "in" / f"{number}.mp4").rename(tmp_path / "in" / f"{number + 1}.mp4")
    record("1.mp4", 3)
    assert run_batch() == ["1.mp4"]
    assert [line["recording_id"] for line in read_manifest(tmp_path / "out").values()][1:] == ids
    assert list_outputs(tmp_path / "out") == ["1.mp4.json", "2.mp4.json", "3.mp4.json"]


def test_results_follow_a_renamed_input_directory(run_batch, record, tmp_path):
    record(FIRST_DAY, 0)
    run_batch()
    (tmp_path / "in").rename(tmp_path / "renamed")
    assert run_batch(source="renamed") == []
    source = json.loads((tmp_path / "out" / f"{FIRST_DAY}.json").read_text())["source"]
    assert source["path"] == str(tmp_path / "renamed" / FIRST_DAY)


def test_a_copy_counts_once_and_another_camera_counts_too(
    run_batch, record, count_by_bin, read_manifest, tmp_path
):
    shutil.copy(record(FIRST_DAY, 0), tmp_path / "in" / "gate_20240517_080000 (1).mp4")
    record("yard_20240517_080000.mp4", 1)
    run_batch("--format", "jsonl", *LINE)
    assert count_by_bin() == {"2024-05-17 08:00:00": 2}
    manifest = read_manifest(tmp_path / "out")
    assert [line["duplicate_of"] for line in manifest.values()] == [FIRST_DAY, None, None]


def test_other_clock_options_change_saved_times_without_detection(run_batch, record, count_by_bin):
    record(FIRST_DAY, 0)
    run_batch(*LINE, "--timezone", "Europe/London")
    assert run_batch(*LINE, "--timezone", "Europe/Paris") == []
    assert count_by_bin() == {"2024-05-17 08:00:00+02:00": 1}


@pytest.mark.slow
def test_a_move_that_is_killed_at_any_step_loses_nothing(
    run_batch, record, replay_interruptions, tmp_path
):
    path = record(FIRST_DAY, 0)
    run_batch("--format", "csv")
    os.renames(path, tmp_path / "in" / "may" / FIRST_DAY)

    def rerun():
        assert run_batch() == []

    trees = replay_interruptions(rerun, tmp_path / "out")
    expected, *resumed = ({n: c for n, c in tree.items() if n[0] != "."} for tree in trees)
    for tree in resumed:
        assert tree == expected


@pytest.mark.slow
def test_clips_whose_video_has_gone_are_kept(run_batch, record, tmp_path):
    options = "--clips", "--zone", "all:0,0,1,0,1,1,0,1"
    first_path = record(FIRST_DAY, 0)
    run_batch(*options)
    (clip,) = (path.read_bytes() for path in tmp_path.glob("out/clips/*.mp4"))
    first_path.unlink()
    record(SECOND_DAY, 1)
    run_batch(*options)
    assert clip in [path.read_bytes() for path in (tmp_path / "out").rglob("*.mp4")]
    assert (tmp_path / "out" / "events.csv").read_text().count(",person,") == 2


def test_a_damaged_checkpoint_restarts_the_recording(run_batch, record, tmp_path):
    record("a.mp4", 0)
    work_directory = ResultStore(tmp_path / "out").get_work_directory("a.mp4")
    work_directory.mkdir(parents=True)
    (work_directory / "detections.json").write_text("{")
    save_state(work_directory / CHECKPOINT_NAME, {}, {"key": None})
    run_batch()
    assert len(json.loads((tmp_path / "out" / "a.mp4.json").read_text())["frames"]) == 10


def test_a_failed_export_names_its_output(run_batch, record, monkeypatch):
    def raise_error(path, target, format_name):
        raise FgbrError("cannot be encoded", path=target)

    record("a.mp4", 0)
    monkeypatch.setattr(processor, "copy_detections", raise_error)
    assert "out/a.mp4.csv: cannot be encoded" in run_batch("--format", "csv", status=1)


def test_each_camera_gets_its_own_shapes(run_batch, record, tmp_path):
    record(FIRST_DAY, 0), record("yard_20240517_080000.mp4", 1)
    (tmp_path / "scene.toml").write_text(
        "[cameras.gate.lines.door]\npoints = [[0.5, 0], [0.5, 1]]\n"
        "[cameras.yard.lines.ramp]\npoints = [[0.4, 0], [0.4, 1]]\n"
        "[cameras.yard.ignored.tree]\npoints = [[0, 0], [9, 0], [9, 9]]\n"
    )
    run_batch("--scene", tmp_path / "scene.toml")
    assert run_batch("--scene", tmp_path / "scene.toml") == []
    rows = csv.DictReader((tmp_path / "out" / "counts.csv").read_text("utf-8-sig").splitlines())
    counted = [(row["camera"], row["line"]) for row in rows if row["count"] == "1"]
    assert counted == [("gate", "door"), ("yard", "ramp")]


def test_an_undated_camera_whose_name_ends_in_digits_gets_its_shapes(run_batch, record, tmp_path):
    record("site101.mp4", 0)
    (tmp_path / "site.toml").write_text(
        "lines.wide.points = [[900, 0], [900, 500]]\n"
        "cameras.site101.lines.door.points = [[0.5, 0], [0.5, 1]]\n"
    )
    run_batch("--scene", tmp_path / "site.toml")
    assert ",door,right,person,1," in (tmp_path / "out" / "counts.csv").read_text()
