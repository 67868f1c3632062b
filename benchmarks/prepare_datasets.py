"""Convert the public datasets of the model card to COCO label files, split by camera.

Usage: python benchmarks/prepare_datasets.py SOURCES OUTPUT [--max-images N]

SOURCES holds a clone of each repository of DATASETS, and of COCO_LABELS at commit a10d748, as
SOURCES/OWNER/NAME. The label files are OUTPUT/train/NAME.json and OUTPUT/validation/NAME.json.
OUTPUT/stages has the subsets of the training images that the two stages learn from.
"""

import argparse
import json
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from fgbr_cli.formats import model_labels
from fgbr_cli.settings.classes import CLASSES, VEHICLES
from fgbr_cli.structures import Detections, LabelledFrame, Labels, Size

Box = tuple[float, float, float, float]  # x1, y1, x2, y2 as fractions of the image size
Annotation = tuple[str, Box]
Reader = Callable[[Path], list[Annotation]]

IGNORE = "ignore"
# The training split of UA-DETRAC. The copy mixes it with the test split, which is for scoring.
DETRAC_TRAINING_SEQUENCES = (
    r"MVI_(200\d\d|397[678]1|398[0-6]1|39931|401\d\d|402\d\d|40732|4075\d|40871|409[6-9]\d"
    r"|410[67]3|635\d\d)_"
)
VISDRONE_NAMES = (
    *(IGNORE, "person", "rider", "bicycle", "car", "van", "truck", IGNORE, IGNORE, "bus"),
    *("motorcycle", IGNORE),
)
NEPAL_NAMES = (
    *("car", IGNORE, IGNORE, "motorcycle", "bus", "car", IGNORE, "van", "truck", IGNORE, "bus"),
    *("motorcycle", "car", IGNORE, IGNORE, IGNORE, "truck", "van"),
)
INDIA_NAMES = (IGNORE, "bus", "car", "truck", "motorcycle", "truck", IGNORE, "truck")
MSRS_NAMES = {1: "car", 2: "person", 3: IGNORE}  # 3 is bicycles and motorcycles, often in rows
COCO_LABELS = "insigh1/Interactive_ABCs_with_American_Sign_Language_using_Yolov5"
COCO_NAMES = {0: "person", 1: "bicycle", 2: "car", 3: "motorcycle", 5: "bus", 7: "truck"}
COCO_STREET_IDS = (1, 2, 3, 5, 7, 9, 24, 25, 26, 28)  # vehicles, traffic lights, bags, umbrellas
MIN_COCO_BOX_COUNT = 3  # with fewer, `estimate_coco_size` is unreliable
MIN_COCO_AREA = 1e-3  # fraction of the image; smaller objects are unrecognizable in the copy
MIN_CROWD_SIZE = 4
SEQUENCE_FPS = 2  # of a video made of a sequence's stills


def read_yolo_rows(label_path: Path) -> list[list[float]]:
    """Return rows of class index, center and size. Polygons are skipped."""
    lines = label_path.read_text().splitlines() if label_path.exists() else []
    return [[*map(float, values)] for line in lines if len(values := line.split()) == 5]


def convert_yolo_box(row: Sequence[float]) -> Box:
    x, y, width, height = row[1:]
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def read_yolo(names: Sequence[str], image_path: Path) -> list[Annotation]:
    label_path = image_path.parent.with_name("labels") / f"{image_path.stem}.txt"
    return [(names[int(row[0])], convert_yolo_box(row)) for row in read_yolo_rows(label_path)]


def read_coco_rows(image_path: Path) -> list[list[float]]:
    label_directory = image_path.parents[3] / COCO_LABELS / "coco/labels/train2017"
    return read_yolo_rows(label_directory / f"{image_path.stem}.txt")


def read_coco(image_path: Path) -> list[Annotation]:
    annotations = []
    for row in read_coco_rows(image_path):
        if name := COCO_NAMES.get(int(row[0])):
            is_recognizable = row[3] * row[4] >= MIN_COCO_AREA
            annotations.append((name if is_recognizable else IGNORE, convert_yolo_box(row)))
    return annotations


def is_coco_scene(scene: str, image_path: Path) -> bool:
    """Whether the image shows `scene`: a street's "crowd", or "traffic" without a crowd."""
    counts = Counter(row[0] for row in read_coco_rows(image_path))
    if counts.total() < MIN_COCO_BOX_COUNT:
        return False
    if counts[0] >= MIN_CROWD_SIZE:
        return scene == "crowd" and any(counts[index] for index in COCO_STREET_IDS)
    return scene == "traffic" and (counts[2] >= 3 or any(counts[index] for index in (1, 3, 5, 7)))


def estimate_coco_size(image_path: Path) -> Size:
    """Return a size with the photograph's aspect ratio, which the 256 px square copy has lost.

    COCO's box sides are multiples of 0.01 px, so the normalized sides determine the image's size.
    """
    sides = np.arange(200, 641)
    hundredths = np.array(read_coco_rows(image_path))[:, 3:, None] * sides * 100
    size = sides[np.abs(hundredths - hundredths.round()).max(0).argmin(1)]
    width, height = (size * 256 / size.min()).round().astype(int).tolist()
    return width, height


def read_visdrone(image_path: Path) -> list[Annotation]:
    """A two-wheeler's box is extended over its riders, whom VisDrone labels separately."""
    label_path = image_path.parent.with_name("annotations") / f"{image_path.stem}.txt"
    rows = np.array([line.split(",")[:8] for line in label_path.read_text().split()], int)
    boxes = np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]]) / (Image.open(image_path).size * 2)
    names = np.array(VISDRONE_NAMES, object)[rows[:, 5]]
    two_wheelers = np.flatnonzero((names == "bicycle") | (names == "motorcycle"))
    for index in np.flatnonzero(names == "rider"):
        rider, others = boxes[index], boxes[two_wheelers]
        sides = np.minimum(rider[2:], others[:, 2:]) - np.maximum(rider[:2], others[:, :2])
        intersections = sides.clip(0).prod(1)
        if intersections.max(initial=0) > 0.25 * np.prod(rider[2:] - rider[:2]):
            vehicle = boxes[two_wheelers[intersections.argmax()]]
            vehicle[:] = *np.minimum(rider[:2], vehicle[:2]), *np.maximum(rider[2:], vehicle[2:])
        else:
            names[index] = "person"
    names[(rows[:, 7] == 2) | (rows[:, 4] == 0)] = IGNORE  # over half occluded, or not scored
    return [(name, tuple(box)) for name, box in zip(names, boxes, strict=True) if name != "rider"]


def read_msrs(image_path: Path) -> list[Annotation]:
    """Boxes of the connected components of a segmentation. Wide ones may be groups."""
    mask_path = image_path.parent.with_name("Segmentation_labels") / image_path.name
    mask = np.asarray(Image.open(mask_path))
    annotations = []
    for value, name in MSRS_NAMES.items():
        components = cv2.connectedComponentsWithStats((mask == value).astype(np.uint8))[2][1:]
        for x, y, width, height, area in components.tolist():
            is_single = area >= 60 and width < height * (0.62 if name == "person" else 2.6)
            box = np.divide((x, y, x + width, y + height), mask.shape[::-1] * 2)
            annotations.append((name if is_single else IGNORE, tuple(box)))
    return annotations


@dataclass(frozen=True)
class Dataset:
    name: str
    images: str  # a glob under SOURCES
    read_annotations: Reader
    validation: str  # a regular expression for the paths of held-out cameras
    include: str = ""  # a regular expression for the paths to use
    is_selected: Callable[[Path], bool] = lambda path: True
    get_restored_size: Callable[[Path], Size] | None = None  # for copies stretched to squares
    sequence: str = ""  # a regular expression for a fixed camera's name; the stages get its video
    stride: int = 1  # use every Nth image


NONE, ALL = "$^", ""
_DETRAC = "Vamsi-Kattera/AI-Intelligence-Traffic-Monitoring-System/datasets/traffic"
_DETRAC_VALIDATION = r"MVI_(635\d\d|398[56]1|40871|4020\d)_"
_read_detrac = partial(read_yolo, ("truck", "car", "van", "bus"))
_MANAUS = "tamaturgo/intelligent_transportation_system_ModelML/datasets/*-4/*/images/*.jpg"
_read_manaus = partial(read_yolo, ("motorcycle", "car", "bicycle", "person", "truck"))
DATASETS = (
    Dataset(
        "detrac",
        f"{_DETRAC}/[vt][ae][ls]*/images/*.jpg",
        _read_detrac,
        _DETRAC_VALIDATION,
        DETRAC_TRAINING_SEQUENCES,
        get_restored_size=lambda path: (960, 540),
        sequence=r"MVI_\d+",
    ),
    # This part of the copy is rotated and sheared, so its boxes suit only the classifier.
    Dataset(
        "detrac-rotated",
        f"{_DETRAC}/train/images/*.jpg",
        _read_detrac,
        _DETRAC_VALIDATION,
        DETRAC_TRAINING_SEQUENCES,
    ),
    Dataset(
        "visdrone",
        "chaizwj/yolov8-tricks/datasets/VisDrone/VisDrone2019-DET-*/images/*.jpg",
        read_visdrone,
        "DET-val/",
        "DET-(train|val)/",
    ),
    Dataset(
        "nepal",
        "Anuptechh/BCA-8th-sem-project/vehicle_dataset/train/images/*.jpg",
        partial(read_yolo, NEPAL_NAMES),
        NONE,
    ),
    Dataset(
        "india",
        "Sarang-1407/Traffic-classification-intensity-estimation/train/images/*.jpg",
        partial(read_yolo, INDIA_NAMES),
        "/ulu",
        get_restored_size=lambda path: (736, 414),
    ),
    Dataset(
        "indonesia",
        "adeirman46/Level2-FSD/yolov9_custom_object_detection/Highway-*/*/images/*.jpg",
        partial(read_yolo, ("bus", "car", "motorcycle", "person", "truck")),
        NONE,
    ),
    Dataset(
        "open-images",
        "yuskun/object_detected/datasets/Vehicles/*/images/*.jpg",
        partial(read_yolo, (IGNORE, "bus", "car", "motorcycle", "truck")),
        NONE,
    ),
    # One copy mixes road cameras with street-level videos of cyclists, named by six letters.
    Dataset("manaus", _MANAUS, _read_manaus, ALL, r"/(?![a-z]{6}\d+_jpg)[^/]*$"),
    Dataset("cyclists", _MANAUS, _read_manaus, r"/[a-h][^/]*$", r"/[a-z]{6}\d+_jpg[^/]*$"),
    Dataset(
        "overpasses",
        "yuskun/object_detected/datasets/car/*/images/*.jpg",
        partial(read_yolo, ("motorcycle", "bus", "car", "truck")),
        ALL,
    ),
    Dataset(
        "mid3k-thermal",
        "kennedyk1/MID-3K-thermal/images/*.png",
        partial(read_yolo, ("person",)),
        "_17158",  # the recordings of one day
        stride=3,
    ),
    Dataset("msrs-thermal", "Linfeng-Tang/MSRS/t*/ir/*.png", read_msrs, "/test/"),
    Dataset("msrs-night", "Linfeng-Tang/MSRS/t*/vi/*N.png", read_msrs, "/test/"),
    *(
        Dataset(
            f"coco-{scene}",
            "hai4h/cnn-edge-detection/train2017/*.jpg",
            read_coco,
            r"[0-4]0\.jpg$",
            is_selected=partial(is_coco_scene, scene),
            get_restored_size=estimate_coco_size,
        )
        for scene in ("crowd", "traffic")
    ),
)
# The stages learn from every Nth training image of these datasets, which sets their proportions.
STAGE_STRIDES = {
    **{"detrac": 1, "visdrone": 8, "india": 8, "indonesia": 4, "open-images": 1, "cyclists": 1},
    **{"mid3k-thermal": 1, "msrs-thermal": 1, "msrs-night": 1, "coco-crowd": 3, "coco-traffic": 4},
}


@dataclass
class CocoDocument:
    images: list[dict[str, object]] = field(default_factory=list)
    annotations: list[dict[str, object]] = field(default_factory=list)

    def add_image(self, path: Path, annotations: Sequence[Annotation]) -> None:
        width, height = Image.open(path).size
        image_id = len(self.images) + 1
        self.images.append({"id": image_id, "file_name": str(path.resolve())})
        for name, box in annotations:
            x1, y1, x2, y2 = (np.clip(box, 0, 1) * (width, height, width, height)).round(1).tolist()
            if x2 > x1 and y2 > y1:
                bbox = [x1, y1, x2 - x1, y2 - y1]
                self.annotations.append({"image_id": image_id, "category_id": name, "bbox": bbox})

    def save(self, path: Path) -> None:
        names = sorted({str(annotation["category_id"]) for annotation in self.annotations})
        categories = [{"id": name, "name": name} for name in names]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"categories": categories, **vars(self)}))


def list_images(dataset: Dataset, source_directory: Path) -> Iterator[Path]:
    """One file for each photograph: Roboflow exports several, named STEM.rf.HASH.jpg."""
    paths = sorted(source_directory.glob(dataset.images))
    if not paths:
        sys.exit(f"{source_directory / dataset.images}: no such files")
    unique_paths = {(path.parent, path.name.partition(".rf.")[0]): path for path in paths}
    for path in list(unique_paths.values())[:: dataset.stride]:
        if re.search(dataset.include, path.as_posix()) and dataset.is_selected(path):
            yield path


def restore_aspect_ratio(path: Path, size: Size, directory: Path) -> Path:
    width, height = Image.open(path).size
    if width != height:
        return path
    if not (restored_path := directory / path.name).exists():
        directory.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(restored_path), cv2.resize(cv2.imread(str(path)), size))
    return restored_path


def save_sequence(frames: Sequence[tuple[Path, Sequence[Annotation]]], video_path: Path) -> None:
    """Write one camera's stills of vehicles as a labelled video, so that they get a background."""
    size = Image.open(frames[0][0]).size
    video_path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(video_path), cv2.VideoWriter.fourcc(*"MJPG"), SEQUENCE_FPS, size)
    labelled_frames = {}
    for number, (path, annotations) in enumerate(frames, 1):
        writer.write(cv2.imread(str(path)))
        boxes = np.reshape([box for _, box in annotations], (-1, 4)).clip(0, 1) * (size * 2)
        labels = [CLASSES.index(name) for name, _ in annotations]
        objects = Detections.create(boxes, np.ones(len(boxes)), labels)
        labelled_frames[number] = LabelledFrame(objects, np.zeros((0, 4), np.float32))
    writer.release()
    label_path = video_path.with_name(video_path.name + model_labels.SUFFIX)
    with label_path.open("w") as stream:
        label_set = Labels(label_path, labelled_frames, VEHICLES, video_path, "model")
        model_labels.write_labels(stream, label_set, model="none")


def convert_dataset(
    dataset: Dataset, source_directory: Path, output_directory: Path, max_image_count: int | None
) -> None:
    documents: dict[str, CocoDocument] = defaultdict(CocoDocument)
    sequences = defaultdict(list)
    for path in islice(list_images(dataset, source_directory), max_image_count):
        split = "validation" if re.search(dataset.validation, path.as_posix()) else "train"
        annotations = dataset.read_annotations(path)
        if dataset.get_restored_size:
            directory = output_directory / "images" / dataset.name
            path = restore_aspect_ratio(path, dataset.get_restored_size(path), directory)
        stride = STAGE_STRIDES.get(dataset.name)
        if split == "train" and stride and len(documents[split].images) % stride == 0:
            if dataset.sequence:
                sequences[re.findall(dataset.sequence, path.name)[0]].append((path, annotations))
            else:
                documents["stages"].add_image(path, annotations)
        documents[split].add_image(path, annotations)
    for name, frames in sequences.items():
        save_sequence(frames, output_directory / "stages" / dataset.name / f"{name}.avi")
    for split, document in documents.items():
        document.save(output_directory / split / f"{dataset.name}.json")
        print(f"{split}/{dataset.name}: {len(document.images)} images", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("sources", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--max-images", type=int, help="from each dataset, for a trial run")
    arguments = parser.parse_args()
    for dataset in DATASETS:
        convert_dataset(dataset, arguments.sources, arguments.output, arguments.max_images)


if __name__ == "__main__":
    main()
