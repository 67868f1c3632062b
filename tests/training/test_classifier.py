import json
from dataclasses import replace

import numpy as np
import openvino as ov
import pytest
import torch

from fgbr_cli import FgbrError
from fgbr_cli.formats.labels import read_labels
from fgbr_cli.geometry.boxes import scale_boxes
from fgbr_cli.geometry.transforms import extract_crops
from fgbr_cli.inference.weights import Weights, get_weights_path
from fgbr_cli.models.fgbr_net import FgbrNet
from fgbr_cli.settings.classes import CLASSES
from fgbr_cli.settings.training import Recipe
from fgbr_cli.structures import Detections, select_by_prefix
from fgbr_cli.training import classifier
from fgbr_cli.training.datasets import build_examples
from fgbr_cli.training.job import TrainingJob
from fgbr_cli.training.loop import Budget
from fgbr_cli.video.images import read_image, save_image

CAR, BUS, VAN = map(CLASSES.index, ("car", "bus", "van"))
BOXES = np.array([(10, 20, 50, 50), (70, 10, 120, 60)], np.float32)  # a red car and a blue van


@pytest.fixture(autouse=True)
def isolate_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def label_path(tmp_path):
    image, annotations = np.full((72, 128, 3), 90, np.uint8), []
    for (x1, y1, x2, y2), label in zip(BOXES.astype(int).tolist(), (CAR, VAN), strict=True):
        image[y1:y2, x1:x2] = (220, 30, 30) if label == CAR else (30, 30, 220)
        bbox = [x1, y1, x2 - x1, y2 - y1]
        annotations.append({"image_id": 1, "category_id": label, "bbox": bbox})
    save_image(tmp_path / "still.png", image)
    document = {
        "categories": [{"id": label, "name": CLASSES[label]} for label in (CAR, VAN)],
        "images": [{"id": 1, "file_name": "still.png"}],
        "annotations": annotations,
    }
    (path := tmp_path / "labels.json").write_text(json.dumps(document))
    return path


def extract_inference_crops(label_path, recipe):
    windows = scale_boxes(BOXES, recipe.classifier_context) / (128, 72, 128, 72)
    image = read_image(label_path.with_name("still.png"))
    return extract_crops(image, windows, recipe.classifier_crop)


def test_training_views_match_the_crops_of_inference(label_path):
    recipe = Recipe()
    dataset = classifier.build_crop_dataset(build_examples(read_labels(label_path), recipe), recipe)
    views = classifier.sample_views(torch.tensor(dataset.crops), recipe.classifier_crop, False)
    expected = extract_inference_crops(label_path, recipe)
    assert dataset.labels.tolist() == [CAR, VAN]
    assert np.abs(views.permute(0, 2, 3, 1).numpy() - expected).mean() < 2


def test_objects_that_are_too_small_are_rejected(label_path):
    [example] = build_examples(read_labels(label_path), Recipe())
    truth = replace(example.truth, objects=Detections.create([(0, 0, 9, 9)]))
    with pytest.raises(FgbrError, match="json: no labelled object is 18 pixels"):
        classifier.build_crop_dataset([replace(example, truth=truth)], Recipe())


def test_crops_are_dropped_in_proportion_to_the_excess(label_path, monkeypatch):
    monkeypatch.setattr(classifier, "MAX_CROP_COUNT", 9)
    examples = build_examples(read_labels(label_path), Recipe()) * 5  # 10 objects
    assert len(classifier.build_crop_dataset(examples, Recipe()).labels) == 9


def test_a_van_prediction_costs_less_where_the_labels_have_no_van_class():
    def compute_loss(predicted_label, may_be_van):
        logits = 5 * torch.eye(len(CLASSES))[[predicted_label]]
        targets = torch.tensor([CAR]), torch.tensor([may_be_van])
        return classifier.compute_classifier_loss(logits, *targets)

    assert compute_loss(CAR, True) < compute_loss(VAN, True) < 0.6 * compute_loss(VAN, False)
    assert compute_loss(VAN, False) == pytest.approx(compute_loss(BUS, False))


def test_sampling_balances_classes_and_label_sets():
    labels, sources = np.repeat([(CAR, 0), (CAR, 1), (VAN, 1)], (900, 100, 5), 0).T
    weights = classifier.CropDataset(None, labels, None, sources).compute_sampling_weights()
    fractions = classifier.CLASS_FRACTIONS
    assert weights[1000:].sum() / weights[:1000].sum() == pytest.approx(
        fractions["van"] / fractions["car"]
    )
    assert weights[:900].sum() / weights[900:1000].sum() == pytest.approx(3)


@pytest.mark.slow
def test_train_replaces_only_the_classifier_and_its_int8_graph_classifies(
    fgbr, label_path, tmp_path, monkeypatch
):
    monkeypatch.setattr(classifier, "CPU_BATCH_SIZE", 16)
    (recipe_path := tmp_path / "recipe.toml").write_text(
        "classifier = 'test_resnet'\nclassifier_crop = 32\npretrained = false\n"
        "augment = false\nlearning_rate = 0.03\n"
    )
    options = "--weights", get_weights_path(None), "--recipe", recipe_path, "--steps", 30
    result = fgbr("train", label_path, "--classifier", "-o", tmp_path / "w.fgbr", *options, "-q")
    assert (result.exit_code, result.output) == (0, "")

    shipped, weights = map(Weights.load, (get_weights_path(None), tmp_path / "w.fgbr"))
    loaded = FgbrNet(shipped.recipe).load_arrays(shipped.parameters)  # zeroes dead channels
    for name, value in select_by_prefix("gating.", loaded.export_arrays()).items():
        np.testing.assert_allclose(weights.parameters[f"gating.{name}"], value)
    assert weights.graphs["refining.bin"].tobytes() == shipped.graphs["refining.bin"].tobytes()
    core, graphs = ov.Core(), weights.graphs
    model = core.read_model(
        graphs["classifying.xml"].tobytes(), ov.Tensor(graphs["classifying.bin"])
    )
    logits = core.compile_model(model, "CPU")(extract_inference_crops(label_path, weights.recipe))[
        0
    ]
    assert logits.shape == (2, len(CLASSES))
    assert logits.argmax(1).tolist() == [CAR, VAN]


@pytest.mark.slow
def test_training_the_stages_keeps_the_classifier(label_path):
    recipe = Recipe(pixels=128 * 72, canvas=64, batch=2, crops=2)
    recipe = replace(recipe, backbone="test_resnet", refiner="test_resnet", widths=(16, 16, 16))
    start_recipe = replace(recipe, classifier="test_resnet")
    graphs = {name: np.zeros(1, np.uint8) for name in ("gating.xml", "classifying.xml")}
    start = Weights(start_recipe, FgbrNet(start_recipe).export_arrays(), graphs)
    job = TrainingJob(read_labels(label_path), recipe, start, "cpu")
    job.prepare()
    weights = job.run(Budget(steps=2))
    changed = {n for n, v in start.parameters.items() if (weights.parameters[n] != v).any()}
    assert {name.partition(".")[0] for name in changed} == {"gating", "refining"}
    assert (weights.recipe.classifier, list(weights.graphs)) == ("test_resnet", ["classifying.xml"])
