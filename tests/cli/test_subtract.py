import os
import signal

import cv2
import numpy as np
import pytest
from videos import (
    SAMPLE,
    create_background,
    create_moving_square,
    get_square_box,
    read_video,
    write_damaged_video,
    write_images,
    write_video,
)

from fgbr_cli.background.subtractor import Subtractor

pytestmark = pytest.mark.slow  # the first test compiles the kernels


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def get_square_slice(index):
    left, top, right, bottom = get_square_box(index)
    return np.s_[top:bottom, left:right]


def test_every_output_in_one_pass(fgbr, clip, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outputs = "--mask m.mkv --foreground f.mp4 --residual r.mp4 --background b.mp4"
    assert fgbr("subtract", clip, *outputs.split(), "--background", "b.png").exit_code == 0
    times, masks = zip(*read_video(tmp_path / "m.mkv", "gray"), strict=True)
    assert times == pytest.approx([time for time, _ in read_video(clip)], abs=1e-3)
    assert set(np.unique(masks)) == {0, 255}
    for index, mask in enumerate(masks):
        assert (
            mask[get_square_slice(index)].mean() > 240 and np.count_nonzero(mask) < 1.15 * 16 * 16
        )
    foreground, residual, background = (read_video(tmp_path / f"{n}.mp4")[30][1] for n in "frb")
    assert foreground[get_square_slice(30)].mean() > 220 and foreground[60:].max() < 8
    assert residual[get_square_slice(30)].mean() > 100 and residual[60:].mean() < 4
    for scene in (background, cv2.imread("b.png", cv2.IMREAD_COLOR_RGB)):
        assert cv2.absdiff(scene, create_background())[get_square_slice(30)].mean() < 8


def test_cdnets_directories_keep_the_frame_numbers(fgbr, tmp_path):
    frames = write_images(tmp_path / "input", create_moving_square(), "in{:06d}.png")
    masks = tmp_path / "masks.v2"
    assert fgbr("subtract", frames, "--mask", f"{masks}/", "--start", 0.4).exit_code == 0
    assert list_names(masks) == [f"bin{number:06d}.png" for number in range(11, 51)]
    assert (
        cv2.imread(str(masks / "bin000021.png"), cv2.IMREAD_UNCHANGED)[get_square_slice(20)].mean()
        > 240
    )
    assert fgbr("subtract", frames, "--mask", masks, "--end", 0.2, "--force").exit_code == 0
    assert len(list_names(masks)) == 5


def test_feedback_runs_the_detector_on_the_sample(fgbr, tmp_path, monkeypatch):
    calls, update = [], Subtractor.update
    monkeypatch.setattr(Subtractor, "update", lambda *args: calls.append(args[2]) or update(*args))
    result = fgbr("subtract", SAMPLE, "--feedback", "--end", 1, "--mask", tmp_path / "m.mkv")
    assert result.exit_code == 0
    assert len(calls) == 10 and sum(map(len, calls)) > 0
    assert 0.002 < read_video(tmp_path / "m.mkv", "gray")[5][1].mean() / 255 < 0.05


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("", 2, "give --mask"),
        ("--mask m.mp4", 1, "use .mkv"),
        ("--foreground f.png", 1, "use .mp4"),
        ("--background b.gif", 1, "or .png"),
        ("--background a.png --background b.png", 2, "one image"),
        ("--foreground a.mp4 --residual ./a.mp4", 1, "2 outputs"),
        ("--mask missing/m.mkv", 1, "does not exist"),
        ("--mask old.mkv", 1, "already exists"),
        ("--mask frames --force", 1, "input"),
        ("--mask photos --force", 1, "contains other files"),
        ("--mask empty --background empty/b.png", 1, "inside the directory of masks"),
        ("--background frames/1.png --force", 1, "input"),
    ],
)
def test_bad_outputs_change_nothing(fgbr, tmp_path, monkeypatch, arguments, status, cause):
    monkeypatch.chdir(tmp_path)
    for name in ("frames", "photos"):
        write_images(tmp_path / name, create_moving_square(2))
    (tmp_path / "old.mkv").write_text("old")
    (tmp_path / "empty").mkdir()

    def read_files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = read_files()
    result = fgbr("subtract", "frames", *arguments.split())
    assert (result.exit_code, read_files()) == (status, before)
    assert cause in result.stderr


def test_rotate_applies_to_the_mask(fgbr, clip, tmp_path):
    assert fgbr("subtract", clip, "--rotate", 90, "--mask", tmp_path / "m.mkv").exit_code == 0
    mask = np.rot90(read_video(tmp_path / "m.mkv", "gray")[30][1])
    assert mask[get_square_slice(30)].mean() > 240 and np.count_nonzero(mask) < 1.15 * 16 * 16


def test_a_downscaled_frame_keeps_its_colors_in_both_videos(fgbr, tmp_path):
    size = (480, 320)
    scene = create_background(size)
    images = [
        cv2.rectangle(scene.copy(), (40 * i, 100, 36, 60), (220, 40, 40), -1) for i in range(9)
    ]
    video = write_video(tmp_path / "large.mp4", images, fps=5)
    outputs = "--foreground", tmp_path / "f.mp4", "--background", tmp_path / "b.mp4"
    assert fgbr("subtract", video, *outputs).exit_code == 0
    foreground, background = (read_video(tmp_path / f"{name}.mp4")[5][1] for name in "fb")
    assert foreground[110:150, 206:230].mean((0, 1)) == pytest.approx((220, 40, 40), abs=8)
    assert foreground[200:].max() < 8
    assert cv2.absdiff(background, scene).mean() < 4.5


def test_damage_is_reported_and_the_rest_is_done(fgbr, tmp_path):
    result = fgbr(
        "subtract", write_damaged_video(tmp_path / "bad.mp4"), "--mask", tmp_path / "m.mkv"
    )
    assert result.exit_code == 3 and "was not read" in result.stderr
    assert read_video(tmp_path / "m.mkv", "gray")[-1][1][get_square_slice(49)].mean() > 240


def test_a_moving_camera_gets_one_warning(fgbr, tmp_path):
    video = write_video(tmp_path / "pan.mp4", [create_background(seed=n) for n in range(25)], fps=5)
    result = fgbr("subtract", video, "--mask", tmp_path / "m.mkv")
    assert result.exit_code == 0 and result.stderr.count("the camera moves") == 1


def test_ctrl_c_keeps_what_was_done_under_other_names(fgbr, tmp_path, monkeypatch):
    update = Subtractor.update

    def interrupt(subtractor, frame, detections):
        if frame.number == 1:
            os.kill(os.getpid(), signal.SIGINT)
        return update(subtractor, frame, detections)

    long = write_video(tmp_path / "long.mp4", create_moving_square(300))
    monkeypatch.setattr(Subtractor, "update", interrupt)
    result = fgbr(
        "subtract", long, "--mask", tmp_path / "m.mkv", "--background", tmp_path / "b.png"
    )
    assert result.exit_code == 130
    assert list_names(tmp_path) == ["b.incomplete.png", "long.mp4", "m.incomplete.mkv"]
    assert 0 < len(read_video(tmp_path / "m.incomplete.mkv", "gray")) < 300
