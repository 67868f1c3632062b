"""One recording counts once, however it appears. Two recordings stay two."""

import shutil
from dataclasses import replace
from datetime import datetime

import pytest
from tracks import LINE, make_passing_object, sum_counts, write_detections, write_mot_results
from videos import create_moving_square, write_video

from fgbr_cli.analysis.cameras import reconcile_recordings
from fgbr_cli.analysis.recordings import open_recording
from fgbr_cli.formats.detections import open_writer, read_detections
from fgbr_cli.settings.analysis import InputSettings
from fgbr_cli.settings.classes import CLASSES
from fgbr_cli.structures import Provenance, Summary
from fgbr_cli.timestamps.clock import Clock

NAME = "gate_20240517_080000"
# They cross the line at 2 s, 7 s and 8 s.
OBJECTS = [
    make_passing_object(0),
    make_passing_object(5, track=2),
    make_passing_object(6, y=320, track=3, label="person"),
]


@pytest.fixture
def count(fgbr):
    def run(*paths, columns=("class",)):
        result = fgbr("count", *paths, "--line", LINE, "-o", "-")
        assert result.exit_code == 0, result.stderr
        return sum_counts(result, *columns)

    return run


@pytest.fixture
def save(tmp_path):
    """Saves the detections of OBJECTS as `fgbr detect` would with these options."""
    saved = read_detections(write_detections(tmp_path / "source" / "all.json", OBJECTS, 12))

    def write(name, recording_id="a", classes=CLASSES, start=0, end=99, complete=True):
        provenance = Provenance("1", "weights", 0.3, classes, start=start or None)
        source = replace(
            saved.source,
            path=f"{NAME}.mp4",
            start_time=datetime(2024, 5, 17, 8),
            recording_id=recording_id,
            provenance=provenance,
        )
        frames = [frame for frame in saved if start <= frame.time < end]
        with (tmp_path / name).open("wb") as stream:
            writer = open_writer(stream, name.rpartition(".")[2], source)
            for frame in frames:
                keep = [i for i, label in enumerate(frame.detections.names) if label in classes]
                writer.write(replace(frame, detections=frame.detections[keep]))
            writer.close(Summary(len(frames), complete=complete))
        return tmp_path / name

    return write


def test_formats_of_one_recording_count_once(save, count, tmp_path):
    write_mot_results(tmp_path / "a.txt", OBJECTS, 12)
    paths = save("a.json"), save("b.jsonl"), save("c.csv"), tmp_path / "a.txt"
    assert count(*paths, "--fps", 10) == {"car": 2, "person": 1}


def test_equal_detections_of_different_content_count_twice(save, count):
    assert count(save("a.json"), save("b.json", recording_id="b")) == {"car": 4, "person": 2}


def test_the_complete_run_replaces_an_interrupted_one(save, count):
    paths = save("a.json", end=3, complete=False), save("b.json")
    assert count(*paths) == {"car": 2, "person": 1}


@pytest.mark.parametrize(("first_end", "second_start"), [(4.5, 4.5), (9, 1), (3, 6), (7.5, 3)])
def test_time_ranges_of_one_recording_form_one_camera(first_end, second_start, save, count):
    paths = save("a.json", start=second_start), save("b.json", end=first_end)
    assert count(*paths, columns=("camera", "class")) == {("gate", "car"): 2, ("gate", "person"): 1}


@pytest.mark.parametrize("other_classes", [("person",), ("person", "car")])
def test_classes_of_one_recording_add_up(other_classes, save, count):
    paths = save("a.json", classes=("car", "bus", "truck")), save("b.json", classes=other_classes)
    assert count(*paths) == {"car": 2, "person": 1}


@pytest.mark.parametrize(
    ("other_name", "expected"),
    [(f"{NAME} (1)", 1), (f"{NAME} - Copy", 1), (f"may/{NAME}", 1), ("yard_20240517_080000", 2)],
)
def test_results_without_an_identity(other_name, expected, count, tmp_path):
    for name in (NAME, other_name):
        source = {"path": str(tmp_path / "videos" / f"{name}.mp4")}
        write_detections(tmp_path / f"{name}.json", OBJECTS[:1], source=source)
    assert count(tmp_path) == {"car": expected}


@pytest.mark.parametrize(("second_object", "expected"), [({"jitter": 2}, 1), ({"y": 300}, 2)])
def test_results_that_name_one_file_are_compared_by_their_boxes(
    second_object, expected, count, tmp_path
):
    """The same video with other options, or a file that has been overwritten in between."""
    source = {"path": "export.mp4"}
    write_detections(tmp_path / "a.json", [make_passing_object()], source=source)
    write_detections(tmp_path / "b.json", [make_passing_object(**second_object)], source=source)
    assert count(tmp_path) == {"car": expected}


def test_a_copied_video_is_dropped_and_the_original_name_kept(tmp_path):
    original = write_video(tmp_path / f"{NAME}.mp4", create_moving_square(3))
    copies = [shutil.copy(original, tmp_path / name) for name in (f"{NAME} (1).mp4", "x.mp4")]
    other = write_video(tmp_path / "yard_20240517_080000.mp4", create_moving_square(3, seed=1))
    clock, notes = Clock(), []
    recordings = [
        open_recording(path, clock, InputSettings()) for path in (*copies, original, other)
    ]
    assert [each.path for each in reconcile_recordings(recordings, clock, notes)] == [
        original,
        other,
    ]
    assert len(notes) == 2 and all("counts once" in note for note in notes)


def test_a_video_that_was_replaced_is_not_used_for_images(save, tmp_path):
    write_video(tmp_path / f"{NAME}.mp4", create_moving_square(1))
    assert open_recording(save("a.json"), Clock(), InputSettings()).video_path is None
