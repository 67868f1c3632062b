"""What a batch writes, skips and resumes. Real worker processes are in test_workers.py."""

import csv
import errno
import json
import os
import re
from html.parser import HTMLParser

import pytest
from videos import read_video, write_damaged_video

from fgbr_cli.analysis import summary
from fgbr_cli.batch import resources
from fgbr_cli.pipeline.pipeline import Pipeline
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.storage.result_store import ResultStore

GATE_NAMES = [f"gate_20240517_08000{second}.mp4" for second in range(4)]
WHOLE_FRAME_ZONE = ("--zone", "all:0,0,1,0,1,1,0,1")


def read_track_ids(path):
    frames = json.loads(path.read_text())["frames"]
    return [{box["track"] for box in frame["detections"]} - {None} for frame in frames]


def read_csv(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


@pytest.mark.slow
def test_bad_files_cost_only_themselves(run_batch, write_recording, read_manifest, fgbr, tmp_path):
    source, output = tmp_path / "in", tmp_path / "out"
    write_recording(source / "yard" / "a.mp4", count=5)
    write_recording(source / "yard" / "a.avi", 5)
    write_damaged_video(source / "damaged.mp4")
    (source / "empty.mp4").touch()
    (source / "index.bin").write_text("not a video")
    run_batch(status=3)
    manifest = read_manifest(output)
    assert {path: line["status"] for path, line in manifest.items()} == {
        "damaged.mp4": "partial",
        "empty.mp4": "failed",
        "index.bin": "skipped",
        "yard/a.avi": "done",
        "yard/a.mp4": "done",
    }
    assert [(gap["start"], gap["end"]) for gap in manifest["damaged.mp4"]["gaps"]] == [(1.0, 1.2)]
    fgbr("detect", source / "yard" / "a.mp4", "-o", tmp_path / "alone.json")
    assert (output / "yard" / "a.mp4.json").read_bytes() == (tmp_path / "alone.json").read_bytes()
    assert run_batch(status=3) == ["empty.mp4", "index.bin"]


def test_nothing_readable_is_an_error(run_batch, tmp_path):
    (tmp_path / "in").mkdir()
    assert "no recordings" in run_batch(status=1)
    (tmp_path / "in" / "empty.mp4").touch()
    assert "no recording could be read" in run_batch(status=1)


@pytest.mark.slow
def test_derived_outputs_need_no_second_detection(
    run_batch, write_recording, fgbr, tmp_path, monkeypatch
):
    output, shapes = tmp_path / "out", ("--line", "x:0.4,0,0.4,1", *WHOLE_FRAME_ZONE)
    write_recording(tmp_path / "in" / GATE_NAMES[0], count=20)
    run_batch()
    monkeypatch.setattr(Pipeline, "detect", None)
    run_batch("--render", "--format", "mot", "--clips", *shapes)
    detections_path = output / f"{GATE_NAMES[0]}.json"
    assert len(read_video(output / f"{GATE_NAMES[0]}.overlay.mp4")) == 20
    box_count = sum(map(len, read_track_ids(detections_path)))
    assert (output / f"{GATE_NAMES[0]}.txt").read_text().count("\n") == box_count
    fgbr("count", detections_path, *shapes, "-o", tmp_path / "counts.csv")
    assert read_csv(output / "counts.csv") == read_csv(tmp_path / "counts.csv")
    events = read_csv(output / "events.csv")
    assert events and all((output / event["clip"]).is_file() for event in events)


@pytest.mark.slow
def test_rotate_applies_to_detections_and_overlays(run_batch, write_recording, tmp_path):
    write_recording(tmp_path / "in" / "a.mp4")
    run_batch("--rotate", 90, "--render")
    source = json.loads((tmp_path / "out" / "a.mp4.json").read_text())["source"]
    assert (source["width"], source["height"]) == (288, 384)
    assert read_video(tmp_path / "out" / "a.mp4.overlay.mp4")[0][1].shape == (384, 288, 3)
    assert "rotate 90" in run_batch(status=1)


@pytest.mark.slow
def test_only_consecutive_files_of_one_camera_share_tracks(
    run_batch, write_recording, read_manifest, tmp_path
):
    first, second = "041-20240517080000.mp4", "042-20240517080001.mp4"
    unrelated = "door_20240517_080001.mp4", "043-20240517090000.mp4"
    write_recording(tmp_path / "in" / first, count=5)
    for name in (second, *unrelated):
        write_recording(tmp_path / "in" / name, 5)
    run_batch("--carry-over")
    continues = {path: line["continues"] for path, line in read_manifest(tmp_path / "out").items()}
    assert continues == dict.fromkeys((first, *unrelated)) | {second: first}
    before, after = (read_track_ids(tmp_path / "out" / f"{name}.json") for name in (first, second))
    assert before[-1] & after[0]


@pytest.mark.slow
def test_a_file_added_later_continues_the_saved_state(
    run_batch, write_recording, read_tree, tmp_path
):
    write_recording(tmp_path / "in" / GATE_NAMES[0], 0, 5)
    run_batch("--carry-over")
    write_recording(tmp_path / "in" / GATE_NAMES[1], 5)
    assert run_batch("--carry-over") == [GATE_NAMES[1]]
    run_batch("--carry-over", output="fresh")
    assert read_tree(tmp_path / "out") == read_tree(tmp_path / "fresh")


@pytest.mark.slow
def test_a_run_killed_at_any_step_resumes_to_the_same_files(
    run_batch, write_recording, replay_interruptions, tmp_path, monkeypatch
):
    monkeypatch.setattr(summary, "_draw_activity", lambda *arguments: b"")
    write_recording(tmp_path / "in" / GATE_NAMES[0], count=5)
    write_recording(tmp_path / "in" / GATE_NAMES[1], 5, 1)
    options = "--carry-over", "--checkpoint", 0.5, "--format", "csv", "--preset", "fast"
    expected, *resumed = replay_interruptions(lambda: run_batch(*options), tmp_path / "out")
    for tree in resumed:
        assert tree == expected


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_a_long_file_resumes_there(
    run_batch, write_recording, read_tree, read_manifest, tmp_path, monkeypatch
):
    write_recording(tmp_path / "in" / "long.mp4", count=10)
    detect, frame_numbers = Pipeline.detect, []

    def detect_until_disk_is_full(*arguments, **keywords):
        for result in detect(*arguments, **keywords):
            frame_numbers.append(result.number)
            if len(frame_numbers) == 7:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            yield result

    run_batch("--checkpoint", 1, output="whole")
    monkeypatch.setattr(Pipeline, "detect", detect_until_disk_is_full)
    message = run_batch("--checkpoint", 1, status=1)
    assert "long.mp4.json: cannot be written: No space left" in message
    assert read_manifest(tmp_path / "out")["long.mp4"]["status"] == "pending"
    assert not (tmp_path / "out" / "long.mp4.json").exists()
    run_batch("--checkpoint", 1)
    assert frame_numbers[7:] == [6, 7, 8, 9, 10]
    assert read_tree(tmp_path / "out") == read_tree(tmp_path / "whole")


def test_foreign_files_and_concurrent_runs_are_respected(run_batch, write_recording, tmp_path):
    output = tmp_path / "out"
    write_recording(tmp_path / "in" / "a.mp4")
    with ResultStore(output).lock():
        assert "another fgbr batch" in run_batch(status=1)
    for name in ("summary.html", "a.mp4.json"):
        (output / name).write_text("mine")
        assert f"{name}: already exists" in run_batch(status=1)
        assert (output / name).read_text() == "mine"
        (output / name).unlink()
    assert "directory of the recordings" in run_batch(status=1, output="in")
    assert "Not a directory" in run_batch(status=1, output="in/a.mp4/out")
    write_recording(tmp_path / "other" / "a.mp4")
    assert "holds the results of" in run_batch(status=1, source="other")


def test_invalid_weights_stop_the_run_at_once(
    run_batch, write_recording, processed_paths, tmp_path
):
    for name in ("a.mp4", "b.mp4"):
        write_recording(tmp_path / "in" / name)
    (tmp_path / "w.fgbr").write_text("no")
    assert "not an fgbr weights file" in run_batch("--weights", tmp_path / "w.fgbr", status=1)
    assert len(processed_paths) == 1


@pytest.mark.slow
def test_the_summary_charts_cameras_and_keeps_names_as_text(run_batch, write_recording, tmp_path):
    odd_name = os.fsdecode(b"<b onclick=x>/caf\xe9.mp4")
    names = odd_name, "yard/20240517_080000.mp4", "yard/20240517_120000.mp4", "yard/export.mp4"
    for index, name in enumerate(names):
        write_recording(tmp_path / "in" / name, index, 1)
    (tmp_path / "in" / "<script>.mp4").touch()
    run_batch(status=3)
    page = (tmp_path / "out" / "summary.html").read_text()
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(page)
    assert not any(tag == "script" or "onclick" in attributes for tag, attributes in tags)
    assert {"<script>.mp4", "<b onclick=x>"} <= set(texts)
    assert re.findall("<h3>(.*?)</h3><small>(.*?),", page)[1:] == [
        ("yard", "2 files"),
        ("yard (undated files)", "1 file"),
    ]
    assert sum(tag == "img" for tag, _ in tags) == 3


@pytest.mark.parametrize(
    ("jobs", "task_count", "gigabytes", "expected"),
    [(None, 999, 64, (16, 1)), (None, 2, 64, (2, 8)), (None, 999, 4, (4, 4)), (3, 999, 1, (3, 5))],
)
def test_allocation_of_sixteen_cores(jobs, task_count, gigabytes, expected, monkeypatch):
    monkeypatch.setattr(resources, "_count_cores", lambda: 16)
    monkeypatch.setattr(resources, "_get_memory_bytes", lambda: gigabytes * 2**30)
    assert resources.allocate_cores(jobs, DetectionSettings(), task_count) == expected


@pytest.mark.slow
def test_a_failed_recording_is_reported_by_later_commands(
    run_batch, write_recording, fgbr, tmp_path
):
    output = tmp_path / "out"
    write_recording(tmp_path / "in" / GATE_NAMES[0])
    (tmp_path / "in" / "lost.mp4").touch()
    run_batch("--clips", *WHOLE_FRAME_ZONE, status=3)
    assert "lost.mp4: the file is empty" in (output / "clips" / "index.html").read_text()
    result = fgbr("events", output, *WHOLE_FRAME_ZONE, "-q", "-o", tmp_path / "again.csv")
    assert result.exit_code == 3 and "Warning: lost.mp4: the file is empty\n" in result.stderr


@pytest.mark.slow
def test_event_clips_among_the_recordings_are_not_inputs(
    run_batch, write_recording, fgbr, tmp_path
):
    write_recording(tmp_path / "in" / GATE_NAMES[0], count=10)
    command = "events", tmp_path / "in", *WHOLE_FRAME_ZONE, "-o", "-"
    row_count = fgbr(*command, "--clips", tmp_path / "in" / "clips").stdout.count("\n")
    assert any(tmp_path.glob("in/clips/*.mp4"))
    assert fgbr(*command).stdout.count("\n") == row_count
    assert run_batch() == [GATE_NAMES[0]]


@pytest.mark.slow
def test_redaction_replaces_unredacted_overlays_and_clips(run_batch, write_recording, tmp_path):
    options = "--render", "--clips", *WHOLE_FRAME_ZONE
    write_recording(tmp_path / "in" / "a.mp4", count=8)
    assert "--redact needs" in run_batch("--redact", "blur", status=2)
    run_batch(*options)
    unredacted = {path.read_bytes() for path in (tmp_path / "out").rglob("*.mp4")}
    run_batch(*options, "--redact", "blur")
    redacted = {path.read_bytes() for path in (tmp_path / "out").rglob("*.mp4")}
    assert len(redacted) == len(unredacted) > 1 and not redacted & unredacted
