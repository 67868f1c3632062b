from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from format_samples import (
    BUS,
    CAR,
    DETRAC,
    MOT,
    OBJECT,
    PERSON,
    VAN,
    create_random_boxes,
    create_results,
    write_file,
    write_results,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from fgbr_cli.analysis.metrics.boxes import score_boxes
from fgbr_cli.analysis.metrics.report import evaluate
from fgbr_cli.errors import FgbrError
from fgbr_cli.formats.labels import read_labels
from fgbr_cli.structures import Detections, LabelledFrame, Labels

A, B, C, FAR = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [80, 80, 90, 90]
NAMES = {1: "person", 3: "car", 6: "bus"}


def create_labels(boxes, ignored=(), rules="detrac", labels=CAR):
    frame = LabelledFrame(Detections.create(boxes, labels=labels), np.reshape(ignored, (-1, 4)))
    return Labels(Path(), {1: frame}, rules=rules)


def score_frame(labels, boxes, classes=CAR):
    """`boxes` are in frame 1, best first, with the scores 0.9, 0.8 and so on."""
    detections = Detections.create(boxes, 0.9 - 0.1 * np.arange(len(boxes)), classes)
    return score_boxes(labels, create_results(detections))


def test_all_point_ap_and_operating_points():
    scores = score_frame(create_labels([A, B, C]), [A, A, B, FAR])  # TP, duplicate, TP, FP
    assert scores.ap(0.5) == pytest.approx((1 + 2 / 3) / 3)
    point = scores.get_operating_point(0.8)
    assert (point.precision, point.recall, point.false_positives_per_frame) == (0.5, 1 / 3, 1)
    assert (scores.best().conf, scores.best().f1) == (0.7, pytest.approx(2 / 3))


def test_an_overlap_at_the_threshold_passes():
    assert score_frame(create_labels([A]), [[0, 0, 10, 7]]).ap(0.7) == 1
    loose = score_frame(create_labels([A]), [[0, 0, 10, 6.9]])
    assert (loose.ap(0.5), loose.ap(0.7)) == (1, 0)


def test_ap_is_zero_without_predictions_and_nan_without_ground_truth():
    assert score_frame(create_labels([A]), []).ap(0.5) == 0
    assert np.isnan(score_frame(create_labels([]), [A]).ap(0.5))


def test_detrac_has_one_class_of_vehicle_and_no_people(tmp_path):
    (labels,) = read_labels(write_file(tmp_path / "a.xml", DETRAC))
    scores = score_frame(labels, [FAR, [10, 20, 50, 50]], [PERSON, BUS])
    assert scores.ap(0.5) == pytest.approx(1 / 3)
    assert scores.class_ap(0.5) == {"van": 0, "bus": 0, "truck": 0}


def test_detrac_drops_what_is_half_inside_the_union_of_regions():
    thirds = [[80, 80, 83, 90], [83, 80, 86, 90]]
    assert score_frame(create_labels([A], thirds), [FAR, A]).ap(0.5) == 1
    assert score_frame(create_labels([A], [thirds[0]] * 2), [FAR, A]).ap(0.5) == 0.5
    assert score_frame(create_labels([A, FAR], thirds), [A]).ap(0.5) == 1


@pytest.mark.parametrize("label", [PERSON, OBJECT])
@pytest.mark.parametrize(("left", "ap"), [(100, 0.5), (200, 0.5), (300, 0.5), (400, 0.25)])
def test_mot_ignores_occluded_people_and_distractors(tmp_path, left, ap, label):
    (labels,) = read_labels(write_file(tmp_path / "gt.txt", MOT))
    assert score_frame(labels, [[left, 20, left + 20, 70], [10, 20, 30, 70]], label).ap(0.5) == ap


@pytest.mark.parametrize(("rules", "ap"), [("detrac", 0.5), ("mot", 0.5), ("model", 1)])
def test_frames_without_labels(rules, ap):
    results = create_results(Detections.create([A], 0.5, CAR), Detections.create([A], 0.9, CAR))
    assert score_boxes(create_labels([A], rules=rules), results).ap(0.5) == ap


def create_coco_rows(rng, image, boxes, categories):
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
    return [
        {"image_id": image, "category_id": int(category), "bbox": box, "score": score}
        for box, category, score in zip(sized, categories, rng.random(len(boxes)), strict=True)
    ]


@settings(max_examples=2)
@given(seed=st.integers(0, 10_000))
def test_coco_rules_agree_with_pycocotools(tmp_path_factory, seed):
    rng, directory = np.random.default_rng(seed), tmp_path_factory.mktemp("coco")
    images, true, detections = [0, 5, 17, 40], [], []
    for image, count, false in zip(images, (12, 0, 8, 5), (5, 3, 0, 400), strict=True):
        boxes, categories = create_random_boxes(rng, count, 120), rng.choice(list(NAMES), count)
        true += create_coco_rows(rng, image, boxes, categories)
        for spread in (1, 4):
            detections += create_coco_rows(
                rng, image, boxes + rng.normal(0, spread, boxes.shape), categories
            )
        detections += create_coco_rows(
            rng, image, create_random_boxes(rng, false), rng.choice(list(NAMES), false)
        )
    for number, row in enumerate(true, 1):
        row.update(id=number, area=1, iscrowd=int(rng.random() < 0.2))
    document = {
        "info": {},
        "images": [{"id": image, "file_name": f"{image}.jpg"} for image in images],
        "annotations": true,
        "categories": [{"id": key, "name": name} for key, name in NAMES.items()],
    }
    pair = (
        write_file(directory / "true.json", document),
        write_file(directory / "found.json", detections),
    )

    truth = COCO(pair[0])
    oracle = COCOeval(truth, truth.loadRes(str(pair[1])), "bbox")
    oracle.params.areaRng, oracle.params.areaRngLbl = [[0, 1e10]], ["all"]
    oracle.evaluate()
    oracle.accumulate()
    precision = np.ma.masked_less(oracle.eval["precision"][..., 0, -1], 0)  # IoU, recall, class

    sections = evaluate([pair], conf=0.5).sections
    metrics = [sections["boxes"][0][key] for key in ("ap50", "ap70", "ap50_95")]
    assert metrics == pytest.approx([precision[0].mean(), precision[4].mean(), precision.mean()])
    by_class = precision[0].mean(0).compressed()
    assert [row["ap50"] for row in sections["classes"]] == pytest.approx(by_class)


def test_pooling_ranks_all_recordings_together(tmp_path):
    truth = write_file(tmp_path / "gt.txt", "1,1,1,1,10,10,1,1,1\n")
    correct = write_results(tmp_path / "a.json", create_results(Detections.create([A], 0.5)))
    incorrect = write_results(tmp_path / "b.json", create_results(Detections.create([FAR], 0.9)))
    rows = evaluate([(truth, correct), (truth, incorrect)], conf=0.5).sections["boxes"]
    assert [row["ap50"] for row in rows] == [1, 0, 0.5, 0.25]
    assert [row["result"] for row in rows[2:]] == ["mean", "pooled"]


@pytest.mark.parametrize(
    ("classes", "expected"),
    [(("car", "bus"), {"car": 1}), (("car", "van"), {"car": 0}), (("person",), {"car": 0})],
)
def test_a_predicted_van_is_a_car_unless_the_labels_have_vans(classes, expected):
    labels = replace(create_labels([A], rules="coco"), classes=classes)
    assert score_frame(labels, [A], VAN).class_ap(0.5) == expected


@pytest.mark.parametrize("image_ids", [["b", "a"], ["007", "3"], [12, "x"]])
def test_coco_results_with_string_image_ids(tmp_path, image_ids):
    rows = [
        {"image_id": image_id, "category_id": "c", "bbox": [20 * index, 0, 9, 9], "score": 0.9}
        for index, image_id in enumerate(image_ids)
    ]
    dataset = {
        "images": [{"id": image_id, "file_name": f"{image_id}.jpg"} for image_id in image_ids],
        "annotations": rows,
        "categories": [{"id": "c", "name": "car"}],
    }
    pair = (
        write_file(tmp_path / "labels.json", dataset),
        write_file(tmp_path / "a.json", rows[::-1]),
    )
    assert evaluate([pair], conf=0.5).sections["boxes"][0]["ap50_95"] == 1
    write_file(pair[1], [rows[0] | {"image_id": "other"}])
    with pytest.raises(FgbrError, match="the image id 'other' is not in"):
        evaluate([pair], conf=0.5)
