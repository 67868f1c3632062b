"""The HTML report of an adaptation: the mined samples and the comparison, with embedded images."""

from collections.abc import Iterator
from typing import TextIO

import cv2
import numpy as np

from fgbr_cli.geometry.boxes import get_centers, get_sizes
from fgbr_cli.geometry.transforms import extract_crops
from fgbr_cli.reporting.pages import write_page
from fgbr_cli.settings.classes import STAGE_CLASSES
from fgbr_cli.structures import Array, Detections
from fgbr_cli.timestamps.clock import format_offset
from fgbr_cli.training.adapt import negatives
from fgbr_cli.training.adapt.adaptation import AdaptationResult
from fgbr_cli.training.adapt.mining import MinedFrame
from fgbr_cli.training.adapt.segments import sample_evenly
from fgbr_cli.training.adapt.snapshots import Snapshot
from fgbr_cli.video.images import JPEG_QUALITY_PREVIEW, encode_image, read_image

Color = tuple[int, int, int]  # RGB

_TILE_SIDE, _TILE_CONTEXT = 88, 1.5  # pixels, and the size of a tile's window relative to its box
_MAX_TILE_COUNT, _MAX_FRAME_COUNT = 44, 6
_POSITIVE_COLOR, _NEGATIVE_COLOR, _TEACHER_COLOR = (60, 230, 90), (255, 70, 60), (255, 214, 0)
_NEGATIVE_HEADINGS = {
    negatives.GROUP: "Groups: one box around several objects",
    negatives.PART: "Parts of an object",
    negatives.WRONG_ASPECT: "Wrong aspect ratios for this camera",
    negatives.FIXTURE: "Fixtures: persistent detections that never move",
    negatives.UNCONFIRMED: "Boxes in which the teacher detected nothing",
}


def write_report(stream: TextIO, result: AdaptationResult, name: str, min_score: float) -> None:
    """Write the page for the camera `name`. It draws the detections from `min_score` up."""
    evaluations = result.before, result.after
    if not result.is_improvement:
        verdict = "No better, so no weights were written"
    elif result.weights.cascade:
        verdict = "A cascade with nearly the same counts"
    elif result.after.agreement > result.before.agreement:
        verdict = "Better"
    else:
        verdict = "Cheaper, with nearly the same boxes"
    labels = np.concatenate([frame.objects.labels for frame in result.mined_frames])
    class_counts = np.bincount(labels, minlength=len(STAGE_CLASSES)).tolist()
    write_page(
        stream,
        "adaptation.html",
        name=name,
        verdict=verdict,
        summary=result.summary,
        metrics={
            "Agreement at IoU 0.5": [f"{100 * e.agreements[0]:.1f}" for e in evaluations],
            "Agreement at IoU 0.7": [f"{100 * e.agreements[1]:.1f}" for e in evaluations],
            "Input in pixels": ["{} x {}".format(*e.input_size) for e in evaluations],
            "Milliseconds per inference": [f"{1e3 * e.inference_seconds:.1f}" for e in evaluations],
        },
        teacher=result.teacher_name,
        comparisons=list(_render_comparisons(result, min_score)),
        frame_count=len(result.mined_frames),
        training_summary=result.training_summary,
        class_counts=dict(zip(STAGE_CLASSES, class_counts, strict=True)),
        sample_groups=list(_render_sample_groups(result.mined_frames)),
    )


def _render_comparisons(result: AdaptationResult, min_score: float) -> Iterator[tuple]:
    snapshots = sorted(result.validation_labels, key=lambda snapshot: snapshot.global_time)
    for snapshot in sample_evenly(snapshots, _MAX_FRAME_COUNT):
        image = read_image(snapshot.image_path)
        before, after = (
            _encode_with_boxes(image, each.boxes[each.scores >= min_score], _POSITIVE_COLOR)
            for each in (result.before.detections[snapshot], result.after.detections[snapshot])
        )
        teacher_boxes = result.validation_labels[snapshot].objects.boxes
        teacher = _encode_with_boxes(image, teacher_boxes, _TEACHER_COLOR)
        yield _format_location(snapshot), before, after, teacher


def _render_sample_groups(frames: list[MinedFrame]) -> Iterator[tuple]:
    """Yield each group's heading, sample count and tiles."""
    seeds = [f.objects[~f.objects.interpolated] for f in frames]
    tracked = [f.objects[f.objects.interpolated & f.is_missed] for f in frames]
    groups = [
        ("Seeds", seeds, _POSITIVE_COLOR),
        ("From tracklets, where the detector had no accurate box", tracked, _POSITIVE_COLOR),
    ]
    for kind, heading in _NEGATIVE_HEADINGS.items():
        boxes = [f.negatives[f.negative_kinds == kind] for f in frames]
        groups.append((f"Negatives. {heading}", boxes, _NEGATIVE_COLOR))
    for heading, frame_detections, color in groups:
        samples = [
            (frame.snapshot, detections[row : row + 1])
            for frame, detections in zip(frames, frame_detections, strict=True)
            for row in range(len(detections))
        ]
        tiles = [_render_tile(*sample, color) for sample in sample_evenly(samples, _MAX_TILE_COUNT)]
        yield heading, len(samples), tiles


def _render_tile(snapshot: Snapshot, detection: Detections, color: Color) -> tuple[str, bytes]:
    image = read_image(snapshot.image_path)
    side = _TILE_CONTEXT * max(1, get_sizes(detection.boxes).max())
    corner = np.tile(get_centers(detection.boxes) - side / 2, 2)
    window = (corner + side * np.array([0, 0, 1, 1])) / np.tile(image.shape[1::-1], 2)
    tile = extract_crops(image, window, _TILE_SIDE)[0]
    jpeg = _encode_with_boxes(tile, (detection.boxes - corner) * _TILE_SIDE / side, color)
    return f"{detection.names[0]}, {_format_location(snapshot)}", jpeg


def _encode_with_boxes(image: Array, boxes: Array, color: Color) -> bytes:
    image, thickness = image.copy(), 1 + image.shape[1] // 500
    for left, top, right, bottom in boxes.round().astype(int).tolist():
        cv2.rectangle(image, (left, top), (right, bottom), color, thickness)
    return encode_image(image, ".jpg", JPEG_QUALITY_PREVIEW)


def _format_location(snapshot: Snapshot) -> str:
    return f"{snapshot.segment.path.name} at {format_offset(snapshot.time, 1)}"
