from pathlib import Path

import numpy as np
import pytest
from videos import SIZE

from fgbr_cli.formats.labels import read_labels
from fgbr_cli.inference.weights import get_weights_path
from fgbr_cli.settings.training import Recipe, TeacherSettings
from fgbr_cli.training import labelling
from fgbr_cli.training.datasets import build_examples
from fgbr_cli.training.teacher_views import fuse_views, plan_views

SETTINGS = TeacherSettings()
CAR = 3


def create_predictions(box, views, score=0.95, label=CAR):
    return [[*box, score, label, view] for view in views]


def test_views_are_averaged_and_a_single_prediction_is_below_the_ignore_threshold():
    rows = create_predictions((200, 100, 440, 300), (0, 2, 4)) + create_predictions(
        (204, 100, 444, 300), (1, 3, 5)
    )
    rows += create_predictions((500, 380, 600, 460), [0])
    detections = fuse_views(np.array(rows), (640, 480), SETTINGS)
    np.testing.assert_allclose(detections.boxes[0], (202, 100, 442, 300), atol=0.1)
    assert (
        detections.scores[0]
        > SETTINGS.label_threshold
        > SETTINGS.ignore_threshold
        > detections.scores[1]
    )


def test_a_fragment_at_a_tile_edge_is_dropped():
    _, _, right, _ = plan_views((640, 480), SETTINGS)[6].window
    assert not len(
        fuse_views(
            np.array(create_predictions((right - 50, 50, right, 99), [6])), (640, 480), SETTINGS
        )
    )


@pytest.fixture
def teacher(monkeypatch, tmp_path):
    """Replace the teacher by one that detects one car. Returns the images that it receives."""
    received_images = []

    class Teacher:
        def __init__(self, *_):
            pass

        def predict_views(self, images):
            received_images.extend(images)
            return [np.array(create_predictions((50, 30, 110, 70), range(6)))] * len(images)

    monkeypatch.setattr(labelling, "Teacher", Teacher)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return received_images


def test_label_writes_readable_labels_and_caches_predictions(fgbr, clip, tmp_path, teacher):
    command = "label", clip, "-o", tmp_path / "labels", "--interval", 0.4, "--device", "cpu"
    assert fgbr(*command, "--end", 1).exit_code == 0
    assert fgbr(*command, "--force").exit_code == 0
    [labels] = read_labels(tmp_path / "labels")
    assert list(labels.frames) == [1, 11, 21, 31, 41]
    assert len(teacher) == 5
    assert labels.video_path.resolve() == clip.resolve()
    assert labels.frames[21].objects.names == ["car"]


def test_label_fills_a_frame_that_the_teacher_missed(fgbr, clip, tmp_path, teacher, monkeypatch):
    predict_views = labelling.Teacher.predict_views

    def miss_fourth_frame(self, images):
        [predictions] = predict_views(self, images)
        return [predictions[:0] if len(teacher) == 4 else predictions]

    monkeypatch.setattr(labelling.Teacher, "predict_views", miss_fourth_frame)
    assert fgbr("label", clip, "-o", tmp_path, "--interval", 0.2, "--device", "cpu").exit_code == 0
    [labels] = read_labels(tmp_path / "clip.mp4.labels.json")
    frame = labels.frames[16]
    boxes = np.vstack([frame.objects.boxes, frame.ignored])
    np.testing.assert_allclose(boxes, [(50, 30, 110, 70)], atol=0.1)


def test_training_reads_a_rotated_video_as_it_was_labelled(fgbr, clip, tmp_path, teacher):
    assert fgbr("label", clip, "-o", tmp_path, "--rotate", 90, "--device", "cpu").exit_code == 0
    examples = build_examples(read_labels(tmp_path / "clip.mp4.labels.json"), Recipe())
    assert examples[0].size == teacher[0].shape[1::-1] == SIZE[::-1]


@pytest.mark.slow
def test_label_with_weights_needs_no_teacher(fgbr, tmp_path, teacher):
    sample = Path(__file__).parents[2] / "samples" / "campus.mp4"
    command = "label", sample, "-o", tmp_path, "--weights", get_weights_path(None)
    assert fgbr(*command, "--quick").exit_code == 2
    assert fgbr(*command, "--end", 1.5, "--device", "cpu").exit_code == 0
    [labels] = read_labels(tmp_path / "campus.mp4.labels.json")
    assert len(labels.frames) == 2
    assert all(frame.objects.names.count("person") >= 3 for frame in labels.frames.values())
    assert not teacher
