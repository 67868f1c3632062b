"""`fgbr detect` and `fgbr propose`, alone and in a shell."""

import json
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import tracemalloc
from functools import lru_cache
from pathlib import Path

import numpy as np
import pytest
from format_samples import dump_results
from videos import (
    SAMPLE,
    create_moving_square,
    read_sample_frames,
    read_video,
    write_damaged_video,
    write_images,
    write_video,
)

from fgbr_cli.cli import options as cli_options
from fgbr_cli.cli.console import Progress
from fgbr_cli.formats.detections import read_detections
from fgbr_cli.storage.fingerprint import compute_recording_id

FGBR = sys.executable, "-m", "fgbr_cli"

create_cached_pipeline = lru_cache(2)(cli_options.create_pipeline)


@pytest.fixture(autouse=True)
def reuse_pipelines(monkeypatch):
    """Loading the networks takes longer than most of these tests."""
    monkeypatch.setattr(cli_options, "create_pipeline", create_cached_pipeline)


@pytest.fixture(scope="module")
def walk_video(tmp_path_factory):
    path = tmp_path_factory.mktemp("walk") / "gate_20240517_080000.mp4"
    return write_video(path, read_sample_frames()[:10], fps=10)


def test_several_outputs_have_the_same_detections_and_provenance(fgbr, walk_video, tmp_path):
    outputs = "-o", tmp_path / "a.json", "-o", tmp_path / "a.csv", "-o", "-"
    options = "--timezone", "Europe/London", "--conf", 0.4, "--classes", "person", "--quiet"
    run = fgbr("detect", walk_video, *outputs, *options)
    assert (run.exit_code, run.stderr) == (0, "")
    document = json.loads((tmp_path / "a.json").read_text())
    source, frames = document["source"], document["frames"]
    assert source["start_time"] == "2024-05-17T08:00:00+01:00"
    assert source["recording_id"] == compute_recording_id(walk_video)
    assert (source["provenance"]["conf"], source["provenance"]["classes"]) == (0.4, ["person"])
    assert document["summary"] == {"frames": 10, "gaps": [], "complete": True}
    assert [(f["frame"], f["time"]) for f in frames] == [(n + 1, n / 10) for n in range(10)]
    assert any(box["label"] == "person" and box["track"] for box in frames[5]["detections"])
    lines = map(json.loads, run.stdout.splitlines())
    assert [line["detections"] for line in lines] == [frame["detections"] for frame in frames]
    json_file, csv_file = (read_detections(tmp_path / name) for name in ("a.json", "a.csv"))
    assert (csv_file.source, dump_results(csv_file)) == (json_file.source, dump_results(json_file))


def test_proposals_are_objects_and_are_written_as_mot_det(fgbr, walk_video, tmp_path):
    outputs = "-o", tmp_path / "a.json", "-o", tmp_path / "a.txt"
    fgbr("propose", walk_video, *outputs, "--conf", 0.2, "--end", 0.3)
    saved = read_detections(tmp_path / "a.json")
    names = [name for result in saved for name in result.detections.names]
    assert set(names) == set(saved.source.provenance.classes) == {"object"}
    assert (tmp_path / "a.txt").read_text().count("\n") == len(names)


@pytest.mark.parametrize("command", ["detect", "propose"])
def test_rotate_makes_a_sideways_camera_upright(fgbr, tmp_path, command):
    upright = read_sample_frames()[0]
    write_images(tmp_path / "upright", [upright])
    write_images(tmp_path / "sideways", [np.rot90(upright).copy()])
    fgbr(command, tmp_path / "upright", "-o", tmp_path / "a.json")
    fgbr(command, tmp_path / "sideways", "-o", tmp_path / "b.json", "--rotate", 90)
    expected, actual = (read_detections(tmp_path / name) for name in ("a.json", "b.json"))
    assert (actual.source.size, actual.source.provenance.rotate) == (expected.source.size, 90)
    assert dump_results(actual) == dump_results(expected) and len(next(iter(actual)).detections)


@pytest.mark.parametrize(("options", "is_assumed"), [((), True), (("--fps", 5), False)])
def test_an_assumed_frame_rate_is_reported(fgbr, tmp_path, options, is_assumed):
    directory = write_images(tmp_path / "frames", create_moving_square(1))
    run = fgbr("detect", directory, "-o", tmp_path / "a.csv", *options)
    assert ("times assume 25 fps" in run.stderr) == is_assumed
    assert read_detections(tmp_path / "a.csv").source.fps_assumed == is_assumed


@pytest.mark.slow
def test_a_van_parked_from_the_first_frame_is_detected_throughout(fgbr, tmp_path):
    fgbr("detect", SAMPLE, "-o", tmp_path / "a.json", "--classes", "car,van,truck", "--end", 3)
    contains_van = [
        ((r.detections.boxes[:, :2] < (688, 72)) & (r.detections.boxes[:, 2:] > (688, 72))).all(1)
        for r in read_detections(tmp_path / "a.json")
    ]
    assert [boxes.any() for boxes in contains_van] == [True] * 30


def test_weights_cannot_run_code(fgbr, clip, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (weights := tmp_path / "a.fgbr").write_bytes(pickle.dumps(Payload()))
    assert fgbr("detect", clip, "-o", tmp_path / "a.json", "--weights", weights).exit_code == 1
    assert list(tmp_path.iterdir()) == [weights]


def test_the_cameras_ignored_region_has_no_detections(fgbr, walk_video, tmp_path):
    scene_path, output = tmp_path / "site.toml", tmp_path / "a.json"
    scene_path.write_text("cameras.gate.ignored.all.points = [[0, 0], [1, 0], [1, 1], [0, 1]]")
    fgbr("detect", walk_video, "-o", output, "--scene", scene_path, "--end", 0.3)
    assert [len(result.detections) for result in read_detections(output)] == [0, 0, 0]


def test_ua_detrac_results_get_the_benchmarks_name(fgbr, clip, tmp_path):
    fgbr("detect", clip, "-o", tmp_path, "--format", "detrac", "--end", 0.1)
    assert [path.name for path in tmp_path.iterdir()] == ["clip_Det_fgbr.txt"]


@pytest.mark.slow
def test_damage_is_listed_and_gives_status_3(fgbr, tmp_path):
    result = fgbr(
        "detect", write_damaged_video(tmp_path / "a.mp4"), "-o", tmp_path / "a.json", "-q"
    )
    assert result.exit_code == 3 and "00:00:01.000 to 00:00:01.200" in result.stderr
    summary = read_detections(tmp_path / "a.json").summary
    assert (summary.frames, [(gap.start, gap.end) for gap in summary.gaps]) == (49, [(1, 1.2)])


@pytest.mark.parametrize(
    ("name", "cause"), [("old.json", "--force"), ("a.xls", "--format"), ("no/a.json", "directory")]
)
def test_a_bad_output_is_refused(name, cause, fgbr, clip, tmp_path):
    (tmp_path / "old.json").write_text("old")
    result = fgbr("detect", clip, "-o", tmp_path / name)
    assert result.exit_code == 1 and cause in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.fixture
def interrupt_after_four_frames(monkeypatch):
    advance = Progress.advance

    def advance_and_interrupt(progress):
        advance(progress)
        if progress.completed == 4:
            signal.getsignal(signal.SIGINT)(signal.SIGINT, None)  # spares the test process

    monkeypatch.setattr(Progress, "advance", advance_and_interrupt)


@pytest.mark.usefixtures("interrupt_after_four_frames")
def test_an_interrupted_run_saves_its_frames_and_replaces_nothing(fgbr, walk_video, tmp_path):
    (tmp_path / "old.json").write_text("complete")
    outputs = [f"--output={tmp_path / name}" for name in ("old.json", "new.json", "new.csv")]
    run = fgbr("detect", walk_video, *outputs, "--force")
    assert run.exit_code == 130 and "old.incomplete.json" in run.stderr
    assert (tmp_path / "old.json").read_text() == "complete"
    partial_names = "new.incomplete.csv", "new.json", "old.incomplete.json"
    assert sorted(path.name for path in tmp_path.iterdir()) == [*partial_names, "old.json"]
    for saved in (read_detections(tmp_path / name) for name in partial_names):
        assert (len(list(saved)), saved.summary.complete) == (4, False)


@pytest.mark.slow
@pytest.mark.usefixtures("interrupt_after_four_frames")
def test_an_interrupted_render_saves_its_frames(fgbr, walk_video, tmp_path):
    assert fgbr("render", walk_video, "-o", tmp_path / "a.mp4").exit_code == 130
    assert list(tmp_path.iterdir()) == [path := tmp_path / "a.incomplete.mp4"]
    assert len(read_video(path)) == 4


@pytest.mark.slow
def test_memory_does_not_grow_with_length(fgbr, tmp_path):
    peaks = []
    for count in (50, 300, 1800):  # the first loads the libraries
        path = write_video(tmp_path / "a.mp4", create_moving_square(1, (64, 48)) * count, fps=100)
        tracemalloc.start()
        fgbr("detect", path, "-o", tmp_path / "a.json", "--force")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 1500 * 100  # bytes; keeping a result for each frame takes more


@pytest.mark.slow
def test_a_closed_pipe_gets_one_message(clip):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [*FGBR, "detect", clip, "-o", "-", "--quiet"]
    run = subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE, text=True)
    os.close(write_end)
    assert run.returncode == 1
    assert run.stderr == "Error: standard output: the program reading it has closed the pipe\n"


@pytest.mark.slow
@pytest.mark.parametrize(("command", "name"), [("detect", "a.json"), ("render", "a.mp4")])
def test_a_failed_write_names_the_file_and_leaves_nothing(
    command, name, fgbr, walk_video, tmp_path
):
    fgbr("detect", walk_video, "-o", "-", "--end", 0.1)  # fills the caches
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        result = fgbr(command, walk_video, "-o", tmp_path / name, "-q")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.exit_code, result.stderr) == (1, f"Error: {tmp_path / name}: File too large\n")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
def test_the_example_script_with_concurrent_first_runs(walk_video, tmp_path):
    (tmp_path / "in" / "a b").mkdir(parents=True)
    for name in ("-1.mp4", "a b/$(it's).mp4"):
        shutil.copy(walk_video, tmp_path / "in" / name)
    environment = os.environ | {
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }

    def run_script():
        script = Path(__file__).parents[2] / "examples" / "detect-all.sh"
        process = subprocess.run(
            [script, "in", "out"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        return process.returncode, sorted(line.split("\t") for line in process.stdout.splitlines())

    status, rows = run_script()
    assert status == 0 and [row[0] for row in rows] == ["-1.mp4", "a b/$(it's).mp4"]
    assert rows[0][1:] == rows[1][1:] and int(rows[0][2]) > 0
    (tmp_path / "out" / "-1.mp4.json").unlink()  # so it is processed again, with warm caches
    (tmp_path / "in" / "empty.mp4").touch()
    assert run_script() == (123, rows)
