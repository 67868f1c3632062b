import csv

import cv2
import numpy as np
import pytest
from videos import create_background, create_moving_square, get_square_box, read_video, write_video

from fgbr_cli.formats.detections import open_writer, select_format
from fgbr_cli.rendering.annotators import TotalsAnnotator
from fgbr_cli.rendering.drawing import get_track_color
from fgbr_cli.structures import Detections, FrameResult, Provenance, Source, Summary

SIZE = (320, 192)
SQUARE = {"size": SIZE, "side": 40, "speed": 4}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("render") / "a.mp4", create_moving_square(**SQUARE))


def save_track(path, size=SIZE, provenance=None):
    with path.open("wb") as stream:
        writer = open_writer(
            stream, select_format(path), Source("a.mp4", *size, fps=25, provenance=provenance)
        )
        for index in range(50):
            detections = Detections.create([get_square_box(index, **SQUARE)], 0.8, 0, 7)
            writer.write(FrameResult(index + 1, index / 25, detections))
        writer.close(Summary(50))
    return path


@pytest.fixture
def render_frames(fgbr, video, tmp_path, monkeypatch):
    """Renders the square's saved track, with inference disabled, and returns the frames."""
    monkeypatch.setattr("fgbr_cli.pipeline.pipeline.Pipeline", None)

    def run_render(*options, name="a.json"):
        saved, output = save_track(tmp_path / name), tmp_path / "out.mp4"
        result = fgbr("render", video, "--detections", saved, "-o", output, "--force", *options)
        assert result.exit_code == 0, result.stderr
        return [image for _, image in read_video(output)]

    return run_render


def has_color(pixels, track=7):
    return bool((np.abs(pixels.astype(int) - get_track_color(track)).max(-1) < 45).any())


def has_box(image, index):
    left, top, right, _ = get_square_box(index, **SQUARE)
    row = image[top + 20]
    return has_color(row[left : left + 2]) and has_color(row[right - 2 : right])


@pytest.mark.parametrize("name", ["a.json", "a.csv", "a.txt"])
def test_saved_boxes_are_drawn_on_their_frames(render_frames, name):
    frames = render_frames("--start", 1, name=name)
    assert len(frames) == 25
    assert has_box(frames[10], 35) and not has_box(frames[10], 33)


@pytest.mark.parametrize(
    "options", [("--conf", 0.9), ("--classes", "car"), ("--ignore", "0,0,1,0,1,1,0,1")]
)
def test_saved_boxes_can_be_filtered(render_frames, options):
    assert not has_box(render_frames(*options, "--end", 0.5)[10], 10)


def test_a_trail_follows_the_bottom_center(render_frames):
    trail_region = np.s_[86:91, 60:100]
    assert has_color(render_frames("--trails")[40][trail_region]) and not has_color(
        render_frames()[40][trail_region]
    )


@pytest.mark.slow
def test_panels_show_frame_background_foreground_and_boxes(render_frames):
    image = render_frames("--panels")[40]
    frame, background, foreground, annotated = (
        part for row in np.vsplit(image, 2) for part in np.hsplit(row, 2)
    )
    left, top, right, bottom = get_square_box(40, **SQUARE)
    square = np.s_[top + 5 : bottom - 5, left + 5 : right - 5]
    assert frame[square].mean() > 245
    assert cv2.absdiff(background[square], create_background(SIZE)[square]).mean() < 10
    assert foreground[square].mean() > 100 and foreground[120:].mean() < 10
    assert has_box(annotated, 40) and not has_box(frame, 40)


def test_running_counts_end_where_fgbr_count_does(render_frames, fgbr, tmp_path, monkeypatch):
    drawn_totals, annotate = [], TotalsAnnotator.annotate

    def record_totals(annotator, image, result):
        drawn_totals.append(annotator._get_totals())
        annotate(annotator, image, result)

    monkeypatch.setattr(TotalsAnnotator, "annotate", record_totals)
    lines = "--line", "early:100,0,100,190", "--line", "last:215,0,215,190"
    frames = render_frames(*lines)
    rows = csv.DictReader(fgbr("count", tmp_path / "a.json", *lines, "-o", "-").stdout.splitlines())
    counted = {(r["line"], r["direction"]): int(r["count"]) for r in rows if r["count"] != "0"}
    assert drawn_totals[-1] == counted == {("early", "right"): 1, ("last", "right"): 1}
    assert (drawn_totals[10], drawn_totals[35]) == ({}, {("early", "right"): 1})
    assert cv2.absdiff(frames[10][:14, -20:], frames[35][:14, -20:]).max() > 80


def test_another_recordings_detections_are_refused(fgbr, video, tmp_path):
    saved = save_track(tmp_path / "a.json", (640, 360))
    result = fgbr("render", video, "--detections", saved, "-o", tmp_path / "out.mp4")
    assert result.exit_code == 1 and "640x360" in result.stderr
    assert list(tmp_path.iterdir()) == [saved]


def test_a_preview_is_the_clean_background_in_the_recordings_own_pixels(fgbr, tmp_path):
    size = (321, 193)
    path = write_video(
        tmp_path / "a.mp4", create_moving_square(size=size, speed=5), pix_fmt="yuv444p"
    )
    (tmp_path / "a.toml").write_text(
        "[zones.z]\npoints = [[220,120], [290,120], [290,180], [220,180]]"
    )
    fgbr("render", path, "--scene", tmp_path / "a.toml", "-o", tmp_path / "a.png")
    image, clean = (
        cv2.imread(str(tmp_path / "a.png"))[..., ::-1].copy(),
        create_background(size),
    )
    changed = cv2.absdiff(image, clean).max(-1) > 40
    assert not changed[52:64, 52:98].any()  # the square passes here
    assert changed[52:98, 100].all() and changed[100, 52:98].all()  # the grid
    assert changed[140:178, 290].all() and not changed[152:178, 284].any()


def test_rotation_applies_to_the_frames_and_the_shapes(fgbr, video, tmp_path):
    line = "--line", "a:0,300,190,300"  # outside the unrotated frame
    result = fgbr("render", video, "--rotate", 90, *line, "-o", tmp_path / "a.png")
    assert result.exit_code == 0, result.stderr
    image = cv2.imread(str(tmp_path / "a.png"))[..., ::-1]
    expected = np.rot90(create_background(SIZE), -1)
    assert image.shape == expected.shape
    assert np.median(cv2.absdiff(image, expected.copy())) < 5
    assert np.abs(image[300, 160].astype(int) - (255, 220, 0)).max() < 45


def test_saved_detections_supply_their_rotation(fgbr, video, tmp_path):
    provenance = Provenance("0.6.0", "0" * 12, 0.3, ("person",), rotate=90)
    saved = save_track(tmp_path / "a.json", SIZE[::-1], provenance)
    result = fgbr("render", video, "--detections", saved, "--end", 0.2, "-o", tmp_path / "b.mp4")
    assert result.exit_code == 0, result.stderr
    assert read_video(tmp_path / "b.mp4")[0][1].shape == (*SIZE, 3)
