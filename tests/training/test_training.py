from dataclasses import replace

import numpy as np
import pytest
import torch
from videos import SIZE, get_square_box

from fgbr_cli import FgbrError, Pipeline, VideoReader
from fgbr_cli.formats import model_labels
from fgbr_cli.geometry.boxes import compute_iou, get_areas
from fgbr_cli.inference.weights import Weights, get_weights_path
from fgbr_cli.models.fgbr_net import FgbrNet
from fgbr_cli.models.recipe import read_recipe
from fgbr_cli.settings.background import BackgroundSettings
from fgbr_cli.settings.training import RECIPES, Recipe
from fgbr_cli.structures import Detections, LabelledFrame, Labels
from fgbr_cli.training import loop, mosaic
from fgbr_cli.training.copy_paste import apply_copy_paste
from fgbr_cli.training.job import TrainingJob
from fgbr_cli.training.loop import Budget
from fgbr_cli.training.sample_cache import SampleCache
from fgbr_cli.video.images import read_image

CAR, BUS, VAN = 3, 4, 6
FRAME_NUMBERS = (1, 16, 31, 46)
SMALL = {"pretrained": False, "pixels": SIZE[0] * SIZE[1], "batch": 2, "crops": 3}
TINY_NETWORKS = {"backbone": "test_resnet", "refiner": "test_resnet", "widths": (16, 16, 16)}


@pytest.fixture(autouse=True)
def isolate_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def labels(clip, tmp_path):
    frames = {
        number: LabelledFrame(
            Detections.create([get_square_box(number - 1)], 1, CAR), np.zeros((0, 4))
        )
        for number in FRAME_NUMBERS
    }
    labels = Labels(tmp_path / "clip.labels.json", frames, video_path=clip)
    with labels.path.open("w") as stream:
        model_labels.write_labels(stream, labels, "a test")
    return labels


def prepare_job(labels, recipe):
    job = TrainingJob([labels], recipe, device="cpu")
    job.prepare()
    return job


@pytest.mark.slow
def test_the_paper_recipe_overfits_a_few_frames(labels, clip, tmp_path):
    # The paper's architecture, with backbones, images and crops that are small enough for a test.
    recipe = replace(RECIPES["paper"], refiner="test_resnet", backbone="test_resnet")
    recipe = replace(recipe, widths=(64,) * 5)
    recipe = replace(recipe, **SMALL, crop=32, canvas=96, augment=False, rho_rounds=0)
    recipe = replace(recipe, learning_rate=4e-3, crops=10)  # batch norm needs more than a few crops
    prepare_job(labels, recipe).run(Budget(steps=60)).save(weights := tmp_path / "paper.fgbr")
    with VideoReader(clip) as video:
        results = list(Pipeline(weights=weights, device="cpu", conf=0.01).detect(video))
    for number in FRAME_NUMBERS:
        detections = results[number - 1].detections
        best = detections.scores.argmax()
        assert detections.names[best] == "car"
        assert compute_iou(detections.boxes[best], np.array(get_square_box(number - 1))) > 0.6


@pytest.mark.slow
def test_distillation_covers_ignored_regions(clip, tmp_path):
    recipe = Recipe(**SMALL, **TINY_NETWORKS, canvas=64, cuda_batch=2, augment=False)
    start = Weights(recipe, FgbrNet(recipe).export_arrays())
    fully_ignored = LabelledFrame(Detections.create([(0, 0, 6, 6)]), np.array([(0, 0, *SIZE)]))
    labels = Labels(tmp_path / "labels", {1: fully_ignored}, video_path=clip)
    labels.path.touch()

    def shift_bus_bias(added):
        """Return `start` with `added` to its bus logits."""
        parameters = {name: value.copy() for name, value in start.parameters.items()}
        for level in range(3):
            parameters[f"gating.heads.{level}.predict.bias"][BUS] += added
        return replace(start, parameters=parameters)

    def train_bus_bias(teacher):
        teacher.save(path := tmp_path / "mentor.fgbr")
        job = TrainingJob([labels], recipe, start, teacher_path=path)
        job.prepare()
        return job.run(Budget(steps=2)).parameters["gating.heads.0.predict.bias"][BUS]

    first = start.parameters["gating.heads.0.predict.bias"][BUS]
    assert train_bus_bias(shift_bus_bias(-20)) < first < train_bus_bias(shift_bus_bias(20))


@pytest.mark.slow
def test_a_teacher_with_other_anchors_is_rejected(fgbr, labels, tmp_path):
    options = "--recipe", "paper", "--mentor", get_weights_path(None)
    result = fgbr("train", labels.path, "-o", tmp_path / "w.fgbr", *options)
    assert result.exit_code == 1
    assert "general.fgbr: a mentor needs" in result.output


def test_mosaic_boxes_lie_on_their_objects(labels):
    recipe = Recipe(**SMALL, **TINY_NETWORKS, canvas=128)
    cache = SampleCache(prepare_job(labels, recipe).examples, recipe, torch.device("cpu"))
    cache.fill(np.random.default_rng(0))
    torch.manual_seed(0)
    layout = mosaic.sample_layout(cache, 16, recipe)
    images, targets = (
        mosaic.render_mosaics(cache, layout, 128)[:, 0],
        mosaic.build_targets(cache, layout),
    )
    fractions = []
    for image, boxes, classes in zip(images, targets.boxes, targets.labels, strict=True):
        for left, top, right, bottom in boxes[classes == CAR].round().int().tolist():
            fractions.append((image[:, top:bottom, left:right] > 190).float().mean())
    assert len(fractions) > 16
    assert min(fractions) > 0.8


def test_large_object_share_magnifies_the_objects(labels):
    recipe = Recipe(**SMALL, **TINY_NETWORKS)
    cache = SampleCache(prepare_job(labels, recipe).examples, recipe, torch.device("cpu"))
    cache.fill(np.random.default_rng(0))
    torch.manual_seed(0)
    layout = mosaic.sample_layout(cache, 16, replace(recipe, large_object_share=1))
    areas = get_areas(mosaic.build_targets(cache, layout).boxes[:, 0])
    assert (areas > 3 * get_areas(np.array(get_square_box(0)))).all()


def test_pasted_objects_fill_their_boxes_and_occlude_little(labels):
    examples = prepare_job(labels, Recipe(**SMALL, **TINY_NETWORKS)).examples
    changed = [
        new for old, new in zip(examples, apply_copy_paste(examples), strict=True) if new is not old
    ]
    assert changed
    for example in changed:
        image, boxes = read_image(example.image), example.truth.objects.boxes
        assert len(boxes) > 1
        assert np.sort(compute_iou(boxes[:, None], boxes))[:, -2].max() < 0.5
        for left, top, right, bottom in boxes.round().astype(int):
            assert (image[top:bottom, left:right] > 190).mean() > 0.8


def test_images_with_too_many_boxes_are_rejected(labels):
    crowd = LabelledFrame(Detections.create([get_square_box(0)] * 300), np.zeros((0, 4)))
    job = prepare_job(
        replace(labels, frames=dict.fromkeys(FRAME_NUMBERS, crowd)),
        Recipe(**SMALL, **TINY_NETWORKS),
    )
    with pytest.raises(FgbrError, match="over 256 boxes"):
        job.run(Budget(steps=1))


@pytest.mark.slow
def test_an_interrupted_run_resumes(labels, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "REPORT_SECONDS", 0)
    job, steps = prepare_job(labels, Recipe(**SMALL, **TINY_NETWORKS, canvas=64)), []

    def report(progress):
        steps.append(progress.steps)
        if steps == [1, 2, 3]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        job.run(Budget(steps=4), report)
    assert job.run(Budget(steps=4), report).notes["steps"] == 4
    assert steps == [1, 2, 3, 3, 4]


@pytest.mark.slow
def test_a_pruned_recipe_prunes_the_weights_and_later_recipes_inherit_it(labels, monkeypatch):
    monkeypatch.setattr("fgbr_cli.training.job.PRUNING_BATCH_COUNT", 2)
    recipe = Recipe(**SMALL, **TINY_NETWORKS, canvas=64)
    pruned_recipe = replace(recipe, light_gate=True, hidden_widths=(8,) * 6, ranks=(4, 0) * 3)
    start = Weights(recipe, FgbrNet(recipe).export_arrays())

    def train(recipe, start):
        job = TrainingJob([labels], recipe, start, "cpu")
        job.prepare()
        return job.run(Budget(steps=2))

    pruned = train(pruned_recipe, start)
    assert pruned.parameters["gating.heads.1.body.0.body.0.0.0.weight"].shape == (4, 16, 3, 1)
    assert pruned.parameters["gating.heads.0.body.0.body.0.0.weight"].shape == (8, 16, 3, 3)
    assert pruned.parameters["gating.heads.0.predict.weight"].any()  # it is initially zero
    for name, value in start.parameters.items():
        assert name.startswith("gating.") or np.array_equal(pruned.parameters[name], value)
    resumed = train(pruned_recipe, start)
    np.testing.assert_equal(resumed.parameters, pruned.parameters)
    assert train(recipe, pruned).recipe == pruned_recipe


@pytest.mark.slow
def test_rho_is_learned_through_the_detection_loss(labels):
    start = Weights.load(get_weights_path(None))
    recipe = replace(start.recipe, **SMALL, rho_rounds=1, rho_steps=3)
    job = TrainingJob([labels], recipe, replace(start, rho=None), "cpu")
    job.prepare()
    rho = job.run(Budget(steps=0)).rho
    assert rho.shape == (1, 1, 3)
    assert (abs(rho - BackgroundSettings.rho) > 1e-4).all()


@pytest.mark.slow
def test_train_writes_weights_that_run_in_int8(fgbr, labels, clip, tmp_path):
    (recipe := tmp_path / "tiny.toml").write_text(
        "pretrained = false\npixels = 15360\ncanvas = 64\nbatch = 2\ncrop = 32\n"
        "backbone = 'test_resnet'\nrefiner = 'test_resnet'\nwidths = [16, 16, 16]\n"
    )
    weights = tmp_path / "mine.fgbr"
    result = fgbr("train", labels.path, "-o", weights, "--recipe", recipe, "--steps", 2, "--quiet")
    assert (result.exit_code, result.output) == (0, "")
    with VideoReader(clip) as video:
        assert len(list(Pipeline(weights=weights, engine="openvino").detect(video))) == 50


@pytest.mark.slow
def test_starting_from_compiled_weights_needs_no_compiler(fgbr, labels, tmp_path, monkeypatch):
    recipe = Recipe(**SMALL, **TINY_NETWORKS, canvas=64, compile=True)
    Weights(recipe, FgbrNet(recipe).export_arrays()).save(first := tmp_path / "first.fgbr")
    monkeypatch.delattr(torch, "compile")
    options = "--weights", first, "--steps", 1, "--no-int8", "--device", "cpu"
    assert fgbr("train", labels.path, "-o", tmp_path / "second.fgbr", *options).exit_code == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("canvass = 128", "unknown key 'canvass'"),
        ("batch = 'four'", "got `str` - at `batch`"),
        ("widths = [64, 64, 100000]", "between 8 and 1024"),
        ("learning_rate = nan", "between 0 and 1"),
        ("gate = ", "not valid TOML"),
    ],
)
def test_an_invalid_recipe_is_rejected(tmp_path, text, cause):
    (path := tmp_path / "bad.toml").write_text(text)
    with pytest.raises(FgbrError, match=f"bad.toml: .*{cause}"):
        read_recipe(str(path))


def test_the_stages_learn_a_van_as_a_car(labels):
    van = LabelledFrame(Detections.create([get_square_box(0)], 1, VAN), np.zeros((0, 4)))
    recipe = Recipe(**SMALL, **TINY_NETWORKS)
    examples = prepare_job(replace(labels, frames={1: van}), recipe).examples
    assert SampleCache(examples, recipe, torch.device("cpu")).labels[0, 0] == CAR
