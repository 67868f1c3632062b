"""The whole command on the real networks, with a fake in place of the downloaded teacher."""

import re
from dataclasses import replace
from functools import cache, partial

import cv2
import numpy as np
import pytest
from videos import create_background, read_sample_frames, write_video

from fgbr_cli import Pipeline
from fgbr_cli.cli import adapt as adapt_command
from fgbr_cli.inference.weights import Weights, get_weights_path
from fgbr_cli.settings.adapt import (
    AdaptSettings,
    CascadeSettings,
    CountComparisonSettings,
    FineTuningSettings,
)
from fgbr_cli.settings.classes import PERSON
from fgbr_cli.storage.cache import get_cache_directory
from fgbr_cli.training import loop, teacher
from fgbr_cli.training.adapt import comparison, network_job
from fgbr_cli.video.picture import DecodedPicture

SHORT_TRAINING = FineTuningSettings(canvas=128, batch=2, crops=3, rho_steps=1)


@cache
def create_empty_scene():
    return np.median(read_sample_frames()[::3], 0).astype(np.uint8)


@pytest.fixture(scope="module")
def pedestrians(tmp_path_factory):
    path = tmp_path_factory.mktemp("pedestrians") / "a <b>.mp4"
    return write_video(path, read_sample_frames()[:32], fps=10)


@pytest.fixture
def teacher_images(monkeypatch):
    """The images that the fake teacher receives. It returns the general detector's boxes."""
    received = []

    class Teacher:
        def __init__(self, *_):
            self._pipeline = Pipeline(conf=0.4, device="cpu", threads=1)

        def predict_views(self, images):
            received.extend(images)
            picture = DecodedPicture.from_array(images[0])
            detector = self._pipeline.create_detector(picture.size)
            output = detector.detect(detector.prepare_input(picture, create_empty_scene()))
            is_person = (output.detections.labels == PERSON) & (output.detections.scores > 0.4)
            people = output.detections.boxes[is_person]
            rows = [(*box, 0.95, 0, view) for box in people for view in range(4)]
            return [np.array(rows, float).reshape(-1, 7)]

    monkeypatch.setattr(teacher, "Teacher", Teacher)
    return received


@pytest.fixture
def adapt(fgbr, teacher_images, monkeypatch, tmp_path):
    """Run the command for a few steps. Keywords replace fields of `AdaptSettings`."""
    (cache_directory := tmp_path / "cache" / "fgbr").mkdir(parents=True)
    (cache_directory / "graphs").symlink_to(get_cache_directory("graphs"))  # saves compiling them
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    # Quantization takes 20 s. With no graphs at all, the weights run on torch.
    monkeypatch.setattr(network_job, "add_int8_graphs", lambda w, _: replace(w, graphs={}))
    monkeypatch.setattr(comparison, "TIMING_REPEAT_COUNT", 1)
    monkeypatch.setattr(comparison, "TIMED_FRAME_COUNT", 1)

    def run(*arguments, **changes):
        changes = {"min_keyframes": 3, "min_steps": 2, "fine_tuning": SHORT_TRAINING} | changes
        monkeypatch.setattr(adapt_command, "AdaptSettings", partial(AdaptSettings, **changes))
        output = tmp_path / "a.fgbr"
        return fgbr("adapt", *arguments, "-o", output, "--minutes", 0.001, "--threads", 1)

    return run


def list_remaining_files(directory):
    return sorted(p.name for p in [*directory.glob("a.*"), *directory.glob("cache/fgbr/adapt/*")])


def parse_agreements(message):
    return tuple(map(float, re.search(r"went from ([\d.]+) to ([\d.]+)", message).groups()))


@pytest.mark.slow
def test_an_interrupted_offline_run_resumes_and_writes_cheaper_weights_and_a_report(
    adapt, fgbr, pedestrians, teacher_images, tmp_path, monkeypatch, clip
):
    steps, update_weights = [], loop.TrainingLoop._update_weights

    def interrupt_second_step(trainer, loss):
        steps.append(trainer.progress.steps)
        if steps == [0, 1]:
            raise KeyboardInterrupt
        return update_weights(trainer, loss)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop.TrainingLoop, "_update_weights", interrupt_second_step)
    # Two steps cannot make up for the smaller input, so the required agreement is lower.
    run = partial(adapt, pedestrians, "--no-teacher", min_offline_agreement=0.3)
    result = run()
    assert result.exit_code == 130, result.stderr
    result = run()
    assert result.exit_code == 0, result.stderr
    before, after = parse_agreements(result.stderr)
    assert before > 50 and after > 0.3 * before
    assert (steps, teacher_images) == ([0, 1, 1], [])
    assert list_remaining_files(tmp_path) == ["a.fgbr", "a.fgbr.html"]

    page = (tmp_path / "a.fgbr.html").read_text()
    assert "a &lt;b&gt;.mp4" in page and "a <b>" not in page
    assert page.count('src="data:image/jpeg') == page.count("src=") > 10
    assert "accuracy" not in re.sub(r"base64,\S+", "", page) + result.stderr

    general, adapted = Weights.load(get_weights_path(None)), Weights.load(tmp_path / "a.fgbr")
    assert adapted.recipe.pixels < 0.6 * general.recipe.pixels
    assert adapted.rho.shape == (6, 8, 3) and adapted.rho.std() > 0
    name = "gating.heads.0.predict.weight"
    has_changed = (adapted.parameters[name] != general.parameters[name]).any((1, 2, 3))
    assert has_changed[[0, 6, 7, 8, 9]].all()  # people and boxes
    assert not has_changed[[1, 2, 4]].any()  # no two-wheeler or bus is in the video

    for video, expects_warning in (pedestrians, False), (clip, True):
        arguments = "--weights", tmp_path / "a.fgbr", "--end", 0.2, "--threads", 1
        result = fgbr("detect", video, *arguments, "-o", "-")
        assert result.exit_code == 0
        assert ("does not look like the camera" in result.stderr) == expects_warning


@pytest.mark.slow
def test_weights_with_too_small_an_input_are_measured_as_worse_and_not_written(
    adapt, pedestrians, teacher_images, tmp_path
):
    tiny_input = replace(SHORT_TRAINING, area_range=(0.02, 0.03))
    result = adapt(pedestrians, fine_tuning=tiny_input, min_steps=1)
    assert result.exit_code == 1
    assert "not written, as the result is no better" in result.stderr
    before, after = parse_agreements(result.stderr)
    assert after < before and before > 50
    assert teacher_images and list_remaining_files(tmp_path) == []


@pytest.mark.slow
def test_a_cascade_is_written_only_if_it_counts_alike_and_then_replaces_the_first_stage(
    adapt, fgbr, pedestrians, teacher_images, tmp_path, monkeypatch
):
    settings = CascadeSettings(sample_count=500, feature_count=150, max_feature_count=40)
    run = partial(adapt, pedestrians, "--learner", "cascade", cascade=settings, min_keyframes=12)
    result = run(counts=CountComparisonSettings(min_crossing_count=1000))
    assert result.exit_code == 1
    assert "not written" in result.stderr and "needs 1000 crossings" in result.stderr
    assert list_remaining_files(tmp_path) == []

    # Three seconds have so few crossings that one error exceeds the default limit.
    result = run(counts=CountComparisonSettings(min_crossing_count=1, max_error=1))
    assert result.exit_code == 0, result.stderr
    assert "no samples of: bicycle, motorcycle" in result.stderr and not teacher_images
    assert " stages" in (tmp_path / "a.fgbr.html").read_text()

    weights = (tmp_path / "a.fgbr").rename(tmp_path / "cascade.fgbr")
    assert "holds a cascade" in run("--weights", weights, "--force").stderr
    pipeline = Pipeline(weights=weights, device="cpu", threads=1)
    monkeypatch.setattr(pipeline.engine, "run_gating", None)
    counts = [result.detections.names.count("person") for result in pipeline.detect(pedestrians)]
    assert np.median(counts) >= 2


def create_pan():
    wide = cv2.resize(create_empty_scene(), (1500, 500))
    return [wide[100:388, 30 * index : 30 * index + 384] for index in range(32)]


def create_two_cameras(size):
    return [read_sample_frames()[:16], [create_background(size)] * 16]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("create_recordings", "message"),
    [
        (lambda: [read_sample_frames()[:12]], "too little video"),
        (lambda: [[create_empty_scene()] * 32], "the scene is empty"),
        (lambda: [create_pan()], "the camera moves"),
        (lambda: create_two_cameras((384, 288)), "shows another view"),
        (lambda: create_two_cameras((384, 216)), "has another aspect ratio"),
        (lambda: [], "contains no recordings"),
    ],
)
def test_unsuitable_recordings_are_refused(adapt, tmp_path, create_recordings, message):
    (directory := tmp_path / "gate").mkdir()
    for index, images in enumerate(create_recordings()):
        write_video(directory / f"{index}.mp4", images, fps=10)
    result = adapt(directory)
    assert result.exit_code == 1
    assert message in result.stderr.splitlines()[-1]
    assert list_remaining_files(tmp_path) == []


@pytest.mark.parametrize("name", ["a.fgbr", "a.fgbr.html"])
def test_an_existing_output_is_refused_before_any_work(adapt, pedestrians, tmp_path, name):
    (tmp_path / name).write_text("existing")
    assert "already exists" in adapt(pedestrians).stderr
    assert (tmp_path / name).read_text() == "existing"
    assert not (tmp_path / "cache/fgbr/adapt").exists()
