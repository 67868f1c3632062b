import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from format_samples import (
    BUS,
    CAR,
    PERSON,
    SOURCE,
    create_random_results,
    create_results,
    dump_results,
    write_file,
    write_image,
    write_results,
)
from PIL import Image
from pycocotools.coco import COCO
from videos import SIZE, get_square_box

from fgbr_cli.formats.detections import read_detections
from fgbr_cli.formats.labels import read_labels
from fgbr_cli.structures import Detections, FrameResult, Gap, Provenance, Source, Summary

EMPTY = Detections.create()


@pytest.fixture
def saved(tmp_path):
    source = replace(SOURCE, recording_id="ab", provenance=Provenance("0.6.0", "cd", 0.1, ("car",)))
    summary = Summary(6, (Gap(0.04, 0.08, "damaged"),))
    return write_results(tmp_path / "a.json", create_random_results(), None, source, summary)


def test_json_to_csv_and_back_is_lossless(fgbr, saved, tmp_path):
    run = fgbr("convert", saved, "-o", tmp_path / "b.csv")
    assert run.exit_code == 0 and "damaged" in run.stderr
    fgbr("convert", tmp_path / "b.csv", "-o", tmp_path / "c.json")
    assert (tmp_path / "c.json").read_text() == saved.read_text()


@pytest.mark.parametrize(
    ("formats", "expected"),
    [
        ([], ["json", "mot"]),
        (["mot-det"], ["json", "mot-det"]),
        (["coco", "detrac"], ["coco", "detrac"]),
    ],
)
def test_every_output_is_written_in_its_format(fgbr, saved, tmp_path, formats, expected):
    paths = tmp_path / "b.json", tmp_path / "b.txt"
    fgbr("convert", saved, "-o", paths[0], "-o", paths[1], *(f"--format={f}" for f in formats))
    assert [read_detections(path, fps=25).format for path in paths] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o b.csv -o ./b.csv", "given twice"),
        ("-o b.csv -o b.jsonl --format coco", "one --format for each"),
        ("-o b.csv -o a.json --force", "inputs are never replaced"),
        ("-o b.json --images images", "its video was not found"),
    ],
)
def test_invalid_outputs_write_nothing(fgbr, saved, monkeypatch, arguments, message):
    monkeypatch.chdir(saved.parent)
    run = fgbr("convert", saved, *arguments.split())
    assert run.exit_code != 0 and message in run.stderr
    assert list(saved.parent.iterdir()) == [saved]


def test_mot_results_take_their_times_and_size_from_the_video(fgbr, clip, tmp_path):
    path = write_results(tmp_path / "a.txt", create_random_results(), "mot-det")
    assert "frame rate" in fgbr("convert", path, "-o", tmp_path / "b.json").stderr
    fgbr("convert", path, "-o", tmp_path / "b.json", "-o", tmp_path / "b.txt", "--video", clip)
    converted = read_detections(tmp_path / "b.json")
    assert converted.source.size == SIZE
    assert dump_results(converted) == dump_results(read_detections(path, fps=25))
    assert (tmp_path / "b.txt").read_text() == path.read_text()


def test_coco_image_id_0_is_not_written_as_a_frame(fgbr, tmp_path):
    entry = {"image_id": 0, "category_id": 3, "bbox": [1, 2, 3, 4], "score": 1}
    path = write_file(tmp_path / "a.json", [entry])
    run = fgbr("convert", path, "-o", tmp_path / "b.csv", "--fps", 25)
    assert (run.exit_code, list(tmp_path.iterdir())) == (1, [path]) and "image id 0" in run.stderr


def test_cvat_tracks_end_with_an_outside_box(fgbr, tmp_path):
    def create_box(label, track):
        return Detections.create([[1, 2, 30, 40]], 0.5, label, track)

    frames = [create_box(CAR, 4), create_box(BUS, 4), create_box(PERSON, 0), create_box(CAR, 4)]
    saved = write_results(tmp_path / "a.json", create_results(EMPTY, *frames))
    fgbr("convert", saved, "-o", path := tmp_path / "a.xml")
    tracks = [
        (track.get("label"), [(box.get("frame"), box.get("outside")) for box in track])
        for track in ElementTree.parse(path).iter("track")
    ]
    assert tracks == [
        ("car", [("1", "0"), ("2", "0"), ("3", "1"), ("4", "0")]),
        ("person", [("3", "0"), ("4", "1")]),
    ]
    (labels,) = read_labels(path)
    assert [frame.objects.tracks.tolist() for frame in labels.frames.values()] == [
        *([], [4], [4], [5], [4])
    ]
    assert labels.frames[2].objects.boxes.tolist() == [[1, 2, 30, 40]]


def test_a_coco_dataset_has_each_box_on_its_object(fgbr, clip, tmp_path):
    results = [
        FrameResult(index + 1, index / 25, Detections.create([get_square_box(index)], 0.9, CAR))
        for index in range(12, 15)
    ]
    saved = write_results(tmp_path / "a.json", results, source=Source(str(clip), *SIZE))
    options = "--format", "coco-dataset", "--images", tmp_path / "images"
    assert fgbr("convert", saved, "-o", tmp_path / "dataset.json", *options).exit_code == 0
    dataset = COCO(tmp_path / "dataset.json")
    assert sorted(dataset.imgs) == [13, 14, 15] and len(dataset.anns) == 3
    for annotation in dataset.anns.values():
        left, top, width, height = map(int, annotation["bbox"])
        with Image.open(
            tmp_path / "images" / dataset.imgs[annotation["image_id"]]["file_name"]
        ) as image:
            assert np.asarray(image)[top : top + height, left : left + width].min() > 200
    (labels,) = read_labels(tmp_path / "dataset.json")
    assert labels.frames[13].image == tmp_path / "images/000013.jpg"


def test_a_coco_dataset_of_an_image_directory_lists_its_files(fgbr, tmp_path):
    write_image(tmp_path / "photos/2.png", (100, 80))
    write_image(tmp_path / "photos/10.png", (200, 320))
    results = create_results(EMPTY, Detections.create([[10, 20, 30, 40]]))
    saved = write_results(tmp_path / "a.json", results, source=Source("photos", 100, 80))
    fgbr("convert", saved, "-o", tmp_path / "b.json", "--format", "coco-dataset")
    dataset = json.loads((tmp_path / "b.json").read_text())
    assert dataset["images"][1] == {"id": 2, "file_name": "10.png", "width": 200, "height": 320}
    assert dataset["annotations"][0]["bbox"] == [20, 80, 40, 80]
