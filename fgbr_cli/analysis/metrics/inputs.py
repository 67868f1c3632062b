"""Pairs ground truth with results, and aligns their frames, from the paths that a user gives."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats import coco
from fgbr_cli.formats.detection_file import DetectionFile
from fgbr_cli.formats.detections import is_detection_file, read_detections
from fgbr_cli.formats.json_schema import DETECTIONS_FORMAT
from fgbr_cli.formats.labels import read_labels
from fgbr_cli.formats.media_lookup import is_frame_source, is_video, read_image_size
from fgbr_cli.formats.text import read_head, read_text, translate_read_errors
from fgbr_cli.structures import Array, FrameResult, Labels

_PLACEHOLDER_FPS = 1.0  # scoring uses frame numbers, never times
_MOT_LABEL_NAME = re.compile(r"(^|[-_.])gt\.txt$", re.IGNORECASE)
_ORDER_HINT = "the labels come first, then the result"


@dataclass(frozen=True)
class BoxPair:
    labels: Labels
    result: DetectionFile  # with the frame numbers of `labels`


def iter_box_pairs(truth_path: Path, result_path: Path, split: str) -> Iterator[BoxPair]:
    """Yield one pair, or for two directories one pair per recording, matched by name."""
    is_result = is_detection_file(result_path) or result_path.is_dir()
    if not is_result and is_detection_file(truth_path):
        raise FgbrError(f"not a detections file; {_ORDER_HINT}", path=result_path)
    if _are_swapped(truth_path, result_path):
        raise FgbrError(f"appears to be a result; {_ORDER_HINT}", path=truth_path)
    label_sets = read_labels(truth_path, split=split)
    if not result_path.is_dir():
        if len(label_sets) > 1:
            raise FgbrError(
                f"contains {len(label_sets)} label sets; name one, or give a directory of results",
                path=truth_path,
            )
        yield _align_result(label_sets[0], result_path)
        return
    paths_by_name = _index_results(result_path)
    for labels in label_sets:
        paths = paths_by_name[name := _get_recording_name(labels.path)]
        if len(paths) != 1:
            raise FgbrError(
                f"contains {len(paths)} results named {name}; expected one", path=result_path
            )
        yield _align_result(labels, paths[0])


def are_masks(truth_path: Path, result_path: Path) -> bool:
    """A directory of detection files may also contain images, so there the truth decides."""
    has_true_masks = is_frame_source(truth_path) or (truth_path / "groundtruth").is_dir()
    return is_frame_source(result_path) and (has_true_masks or not result_path.is_dir())


def iter_mask_pairs(truth_path: Path, mask_path: Path) -> Iterator[tuple[Array, Array]]:
    """Yield each frame's true and predicted mask, as (height, width) uint8.

    `truth_path` may be a CDnet video directory, whose temporalROI.txt selects the frames.
    """
    from fgbr_cli.video.reader import VideoReader

    if (truth_path / "groundtruth").is_dir():
        truth_path /= "groundtruth"
    if not is_frame_source(truth_path) and truth_path.exists():
        raise FgbrError(
            f"is a video or masks, but {truth_path} does not contain true masks; "
            "to score boxes, give a detections file",
            path=mask_path,
        )
    temporal_roi = _read_temporal_roi(truth_path.absolute().parent / "temporalROI.txt")
    with VideoReader(truth_path) as truth_reader, VideoReader(mask_path) as mask_reader:
        if truth_reader.source.size != mask_reader.source.size:
            sizes = (*mask_reader.source.size, *truth_reader.source.size)
            message = "its masks are {}x{}, but the true masks are {}x{}".format(*sizes)
            raise FgbrError(message, path=mask_path)
        for position, (truth, mask) in enumerate(zip_longest(truth_reader, mask_reader), 1):
            if truth is None or mask is None:
                shorter, longer = (
                    (truth_path, mask_path) if truth is None else (mask_path, truth_path)
                )
                raise FgbrError(f"ends after {position - 1} frames, before {longer}", path=shorter)
            if temporal_roi is None or position in temporal_roi:
                yield truth.picture.gray(), mask.picture.gray()
        for reader in (truth_reader, mask_reader):
            if reader.gaps:
                reason = reader.gaps[0].reason
                raise FgbrError(f"cannot be read completely: {reason}", path=reader.path)


def _are_swapped(truth_path: Path, result_path: Path) -> bool:
    """MOTChallenge results also parse as labels, and would give plausible scores."""
    if truth_path.suffix.lower() in (".json", ".jsonl") and truth_path.is_file():
        with translate_read_errors(truth_path):
            return f'"{DETECTIONS_FORMAT}"' in read_head(truth_path)
    return (
        truth_path.suffix.lower() == ".txt"
        and not _MOT_LABEL_NAME.search(truth_path.name)
        and bool(_MOT_LABEL_NAME.search(result_path.name))
    )


def _read_temporal_roi(path: Path) -> range | None:
    if not path.is_file():
        return None
    with translate_read_errors(path):
        first, last = map(int, read_text(path).split())
    return range(first, last + 1)


def _get_recording_name(label_path: Path) -> str:
    name = re.sub(r"(\.labels|[-_]gt|_v3)$", "", label_path.stem)
    if name.lower() in ("gt", "annotations", "labels"):
        return next(parent.name for parent in label_path.absolute().parents if parent.name != "gt")
    return name


def _index_results(directory: Path) -> defaultdict[str, list[Path]]:
    """Index NAME.json, NAME.mp4.json and UA-DETRAC's NAME_Det_METHOD.txt under NAME."""
    paths_by_name = defaultdict(list)
    for path in filter(is_detection_file, sorted(directory.iterdir())):
        stem = Path(path.stem)
        for name in {path.stem.partition("_Det_")[0], stem.stem if is_video(stem) else path.stem}:
            paths_by_name[name].append(path)
    return paths_by_name


def _align_result(labels: Labels, path: Path) -> BoxPair:
    result = read_detections(path, fps=_PLACEHOLDER_FPS)
    images = {number: frame.image for number, frame in labels.frames.items() if frame.image}
    if not images:
        return BoxPair(labels, result)
    if result.format == "coco-ids" and labels.path.suffix.lower() == ".json":
        with translate_read_errors(path):
            result = coco.read_results(path, _PLACEHOLDER_FPS, labels.path)
    elif not is_video(Path(result.source.path)) and next(iter(images.values())).exists():
        result = _align_to_images(result, labels, images)
    elif min(images) < 1:
        raise FgbrError(
            f"its image ids start below 1, so they are not the frame numbers of {path}; "
            "put the images beside it, and detect in their directory",
            path=labels.path,
        )
    return BoxPair(labels, result)


def _align_to_images(
    result: DetectionFile, labels: Labels, images: dict[int, Path]
) -> DetectionFile:
    """Undo the reading of a directory as a video, which numbers and resizes its images."""
    from fgbr_cli.video.image_directory import list_image_files

    directory = next(iter(images.values())).parent
    positions = {path: position for position, path in enumerate(list_image_files(directory), 1)}
    if missing := next((path for path in images.values() if path not in positions), None):
        raise FgbrError(f"its image {missing} is not a frame of {directory}", path=labels.path)
    source_path = Path(result.source.path)
    is_other_directory = source_path.is_dir() and not source_path.samefile(directory)
    if is_other_directory or result.summary.frames > len(positions):
        raise FgbrError(
            f"was not made from {directory}, which {labels.path} describes", path=result.path
        )
    label_numbers = {positions[path]: number for number, path in images.items()}
    frame_size = read_image_size(next(iter(positions)))

    def read_frames() -> Iterator[FrameResult]:
        for frame in result:
            if (number := label_numbers.get(frame.number)) is None:
                continue
            detections = frame.detections
            if result.format != "coco-dataset":  # which already has each image's own pixels
                scale = np.tile(np.divide(read_image_size(images[number]), frame_size), 2)
                detections = replace(detections, boxes=detections.boxes * scale)
            yield FrameResult(number, frame.time, detections)

    return replace(result, read_frames=read_frames)
