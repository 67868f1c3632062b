import json

import numpy as np
import pytest
from format_samples import (
    BUS,
    CAR,
    COCO,
    CVAT,
    DETRAC,
    MOT,
    MOTORCYCLE,
    PERSON,
    TRUCK,
    VAN,
    VARIATIONS,
    dump_labels,
    write_file,
    write_image,
)
from PIL import Image

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats import model_labels
from fgbr_cli.formats.class_names import find_classes
from fgbr_cli.formats.labels import read_labels
from fgbr_cli.settings.classes import CLASSES, STAGE_CLASSES
from fgbr_cli.structures import Detections, LabelledFrame, Labels

TEXTS = {"a.xml": DETRAC, "gt.txt": MOT, "b.xml": CVAT, "a.json": json.dumps(COCO, indent=1)}


def read_single(path, **options):
    (labels,) = read_labels(path, **options)
    return labels


def dump_objects(labels):
    """Each frame's (box, label, track)."""
    return {
        number: [(box, label, track) for box, _, label, track, *_ in detections]
        for number, (detections, _) in dump_labels(labels).items()
    }


def test_detrac_with_its_images_in_another_archive(tmp_path):
    image = write_image(tmp_path / "DETRAC-train-data/Insight-MVT_Annotation_Train/MVI_1/img1.jpg")
    labels = read_single(
        write_file(tmp_path / "DETRAC-Train-Annotations-XML/MVI_1.xml", DETRAC).parent
    )
    assert dump_objects(labels) == {
        1: [([10, 20, 50, 50], VAN, 1), ([100.5, 20, 180.5, 80], TRUCK, 2)],
        3: [([200, 20, 280, 80], BUS, 7)],
    }
    assert labels.frames[3].ignored.tolist() == [[500, 0, 600, 100]]
    assert (labels.video_path, labels.rules) == (image.parent, "detrac")
    assert labels.classes == ("car", "van", "bus", "truck")


def test_mot_sequence(tmp_path):
    image = write_image(tmp_path / "MOT17-02/img1/000001.jpg")
    write_file(tmp_path / "MOT17-02/gt/gt.txt", MOT)
    write_file(tmp_path / "MOT17-02/det/det.txt", "1,-1,1,1,5,5,1\n")
    labels = read_single(tmp_path)
    assert dump_objects(labels) == {
        1: [([10, 20, 30, 70], PERSON, 1)],
        2: [([12, 20, 32, 70], PERSON, 1)],
    }
    assert labels.frames[1].ignored[:, 0].tolist() == [100, 200, 300]
    assert (labels.video_path, labels.rules, labels.classes) == (image.parent, "mot", ("person",))


def test_mot15_world_coordinates_are_not_a_class(tmp_path):
    labels = read_single(write_file(tmp_path / "gt.txt", "1,4,11,21,20,50,1,7,0.1,0\n"))
    assert dump_objects(labels) == {1: [([10, 20, 30, 70], PERSON, 4)]}


def test_mot_as_cvat_exports_it(tmp_path):
    write_file(tmp_path / "gt/labels.txt", "dog\nbus\n")
    labels = read_single(
        write_file(tmp_path / "gt/gt.txt", "1,1,1,1,5,5,1,1,1\n1,2,1,1,9,9,1,2,1\n")
    )
    assert (dump_objects(labels), labels.classes) == ({1: [([0, 0, 9, 9], BUS, 2)]}, ("bus",))


def test_cvat_tracks(tmp_path):
    video = write_file(tmp_path / "gate.mp4", "")
    write_file(tmp_path / "other.mp4", "")
    labels = read_single(write_file(tmp_path / "annotations.xml", CVAT))
    assert dump_objects(labels) == {1: [([10, 20, 50, 60], MOTORCYCLE, 1)], 2: [], 3: [], 4: []}
    assert (labels.video_path, labels.classes) == (video, ("motorcycle", "car", "bus", "truck"))


def test_cvat_task_of_every_second_frame_with_its_images(tmp_path):
    images = [write_image(tmp_path / f"images/frame_{n:06}.png") for n in (0, 2)]
    text = CVAT.replace("<frame_filter>", "<frame_filter>step=2")
    labels = read_single(write_file(tmp_path / "annotations.xml", text))
    assert labels.video_path is None
    assert {n: frame.image for n, frame in labels.frames.items()} == {1: images[0], 3: images[1]}


def test_cvat_images_and_shapes(tmp_path):
    image = write_image(tmp_path / "images/a.png")
    text = """<annotations><image id="0" name="a.png">
      <box label="car" xtl="10" ytl="20" xbr="50" ybr="40" rotation="90"/>
      <polygon label="person" points="5,9;20,3;11,30"/>
      <ellipse label="bus" cx="50" cy="40" rx="10" ry="5"/>
      <box label="car" xtl="1" ytl="2" xbr="3" ybr="4">
        <attribute name="crowd">true</attribute>
      </box>
    </image></annotations>"""
    frame = read_single(write_file(tmp_path / "annotations.xml", text)).frames[1]
    assert frame.objects.boxes.tolist() == [[20, 10, 40, 50], [5, 3, 20, 30], [40, 35, 60, 45]]
    assert (frame.ignored.tolist(), frame.image) == ([[1, 2, 3, 4]], image)


@pytest.mark.parametrize(
    ("file", "directory"),
    [
        ("annotations/instances_val2017.json", "val2017"),
        ("annotations/instances_default.json", "images/default"),
        ("valid/_annotations.coco.json", "valid"),
        ("labels.json", "data"),
    ],
)
def test_coco_as_each_tool_lays_it_out(tmp_path, file, directory):
    image = write_image(tmp_path / directory / "a.png")
    write_file(tmp_path / file, COCO)
    labels = read_single(tmp_path)
    assert dump_objects(labels) == {
        9: [([10, 20, 40, 60], CAR, 0)],
        0: [([100, 20, 140, 100], PERSON, 0)],
    }
    assert labels.frames[9].ignored.tolist() == [[50, 5, 90, 65]]
    assert (labels.frames[9].image, labels.classes) == (image, ("person", "car"))


def test_coco_with_some_ids_quoted(tmp_path):
    text = json.dumps(COCO).replace('"id": 9', '"id": "9"').replace('y_id": 1', 'y_id": "1"')
    assert dump_objects(read_single(write_file(tmp_path / "a.json", text)))[9] == [
        ([10, 20, 40, 60], CAR, 0)
    ]


def test_a_box_drawn_from_its_bottom_right_corner(tmp_path):
    text = json.dumps(COCO).replace("[10, 20, 30, 40]", "[40, 60, -30, -40]")
    assert dump_objects(read_single(write_file(tmp_path / "a.json", text)))[9] == [
        ([10, 20, 40, 60], CAR, 0)
    ]


@pytest.fixture
def yolo(tmp_path):
    for name in ("train/images/a.png", "train/images/empty.png", "valid/images/b.png"):
        write_image(tmp_path / name)
    write_file(tmp_path / "train/labels/a.txt", "\ufeff1 0.5 0.5 0.2 0.5 \r\n\r\n0 .1 .1 .1 .1\r\n")
    write_file(tmp_path / "valid/labels/b.txt", "1 0.1 0.25 0.3 0.25 0.2 0.75\n")
    settings = "train: ../train/images\nval: ../valid/images\nnames: [dog, Lorry]\n"
    return write_file(tmp_path / "data.yaml", settings)


def test_yolo_boxes_polygons_and_splits(yolo):
    assert dump_objects(read_single(yolo.parent)) == {1: [([40, 20, 60, 60], TRUCK, 0)], 2: []}
    assert dump_objects(read_single(yolo, split="val")) == {1: [([10, 20, 30, 60], TRUCK, 0)]}


def test_yolo_split_that_is_missing(yolo):
    with pytest.raises(FgbrError, match="no test images; it has train, val"):
        read_single(yolo, split="test")


def test_yolo_with_an_exif_rotated_image(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    write_image(tmp_path / "a.jpg", exif=exif)
    write_file(tmp_path / "a.txt", "0 0.5 0.5 1 1\n")
    write_file(tmp_path / "classes.txt", "car\n")
    assert dump_objects(read_single(tmp_path)) == {1: [([0, 0, 80, 100], CAR, 0)]}


@pytest.mark.parametrize(
    ("line", "message"), [("1 50 40 20 40", "from 0 to 1"), ("5 .5 .5 .1 .1", "class 5 has no")]
)
def test_yolo_errors_name_the_label_file(yolo, line, message):
    write_file(yolo.parent / "train/labels/a.txt", line)
    with pytest.raises(FgbrError, match=f"a.txt: line 1: .*{message}"):
        read_single(yolo)


def test_a_directory_of_model_labels(tmp_path):
    detections = Detections.create([[1, 2, 3, 4]], labels=CAR)
    frames = {5: LabelledFrame(detections, detections.boxes[:0])}
    for name in ("test-track", "train-station"):
        labels = Labels(tmp_path / f"{name}.labels.json", frames, video_path=tmp_path / "a.mp4")
        with labels.path.open("w") as stream:
            model_labels.write_labels(stream, labels, "teacher")
    write_file(tmp_path / "notes.json", {"about": "other things"})
    label_sets = read_labels(tmp_path)
    assert [dump_objects(labels) for labels in label_sets] == [{5: [([1, 2, 3, 4], CAR, 0)]}] * 2


def test_a_directory_with_training_and_test_labels_is_refused(tmp_path):
    for split in ("Train", "Test"):
        write_file(tmp_path / f"DETRAC-{split}-Annotations-XML/MVI_1.xml", DETRAC)
    with pytest.raises(FgbrError, match="several splits"):
        read_labels(tmp_path)


def test_the_video_is_not_guessed_among_several(tmp_path):
    write_file(tmp_path / "b.xml", DETRAC)
    write_file(tmp_path / "b.mp4", "")
    assert read_single(write_file(tmp_path / "a.xml", DETRAC)).video_path is None


@pytest.mark.parametrize("transform", VARIATIONS.values(), ids=VARIATIONS)
@pytest.mark.parametrize("name", TEXTS)
def test_ordinary_variations_change_nothing(tmp_path, name, transform):
    clean = read_single(write_file(tmp_path / name, TEXTS[name]))
    changed = read_single(
        write_file(tmp_path / "changed" / name.upper(), transform(TEXTS[name])).parent
    )
    assert dump_labels(changed) == dump_labels(clean)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xml", DETRAC[:300], "not valid XML"),
        ("a.xml", DETRAC.replace(' top="21"', ""), "'top' is missing"),
        ("a.xml", "<annotation/>", "not labels from"),
        ("a.json", '{"images": []}', "not COCO labels"),
        ("a.json", json.dumps(COCO).replace('"id": 9', '"id": 8'), "used but not listed"),
        ("a.json", json.dumps(COCO).replace("Car", "x").replace("pedes", ""), "none of its"),
        ("gt.txt", "", "no boxes"),
        ("gt.txt", MOT + "3,1,1\n", "line 7"),
    ],
    ids=range(8),
)
def test_errors_name_the_file_and_the_cause(tmp_path, name, text, message):
    with pytest.raises(FgbrError, match=f"{name}: .*{message}"):
        read_single(write_file(tmp_path / name, text))


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["car", "Vans"], ("car", "van")),
        (["mini-bus", "bus"], ("bus", "van")),
        (["car", "truck"], ("car", "truck")),
        (["vehicle"], ("car", "bus", "truck")),
    ],
)
def test_van_is_covered_only_if_the_label_set_names_it(names, classes):
    assert find_classes(names) == classes


@pytest.mark.parametrize(("sequence", "ignored_count"), [("MOT20-01", 1), ("MOT17-02", 0)])
def test_class_6_is_a_distractor_from_mot20_on(tmp_path, sequence, ignored_count):
    path = write_file(tmp_path / sequence / "gt/gt.txt", "1,1,1,1,9,9,0,6,1\n")
    assert len(read_single(path).frames[1].ignored) == ignored_count


@pytest.mark.parametrize("classes", [STAGE_CLASSES, CLASSES])
def test_model_labels_keep_their_settings_and_name_an_unknown_class(tmp_path, classes):
    frames = {1: LabelledFrame(Detections.create([[1, 2, 3, 4]], 1, CAR), np.zeros((0, 4)))}
    path = tmp_path / "a.labels.json"
    with path.open("w") as stream:
        model_labels.write_labels(
            stream, Labels(path, frames, classes, tmp_path, rotate=90), "teacher"
        )
    assert (read_single(path).classes, read_single(path).rotate) == (classes, 90)
    with pytest.raises(FgbrError, match="frame 1: the label 'cat'"):
        read_single(write_file(path, path.read_text().replace('"label": "car"', '"label": "cat"')))
