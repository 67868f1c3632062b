"""The survey: the general detector's pass over a segment, which saves frames for later phases."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from fgbr_cli.background.model import BackgroundModel
from fgbr_cli.detection.refinement import NO_REFINEMENTS
from fgbr_cli.geometry.transforms import resize_image
from fgbr_cli.inference.camera_fingerprint import compute_fingerprint
from fgbr_cli.pipeline.changes import ChangeDetector
from fgbr_cli.pipeline.pipeline import Pipeline
from fgbr_cli.settings.adapt import SurveySettings
from fgbr_cli.storage.atomic import write_atomically
from fgbr_cli.structures import Array, Detections, Gap, Size, select_by_prefix
from fgbr_cli.training.adapt.segments import Segment
from fgbr_cli.video.images import read_image, save_image
from fgbr_cli.video.picture import DecodedPicture
from fgbr_cli.video.sources import sample_frames


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A saved frame with the general detector's boxes, in the pixels of the saved image."""

    segment: Segment
    number: int
    time: float  # seconds into the recording
    image_path: Path
    detections: Detections = field(repr=False)
    foreground_fractions: Array = field(repr=False)  # of each box

    @property
    def global_time(self) -> float:
        """Seconds into all recordings."""
        return self.time + self.segment.offset

    @property
    def background_path(self) -> Path:
        return self.image_path.with_suffix(".background.jpg")

    def read_images(self) -> tuple[Array, Array]:
        """Return the frame and its background."""
        return read_image(self.image_path), read_image(self.background_path)


@dataclass(frozen=True, eq=False)
class SegmentSurvey:
    segment: Segment
    snapshots: list[Snapshot]
    fingerprints: Array  # of the first background and the last
    moving_fraction: float  # of the snapshots at which the camera moved
    idle_count: int  # snapshots that were skipped because nothing had changed
    gaps: list[Gap]


def survey_segment(
    segment: Segment, pipeline: Pipeline, size: Size, directory: Path, settings: SurveySettings
) -> SegmentSurvey:
    """Save snapshots of `size` in `directory`, unless it has them already, and return them."""
    if not (index_path := directory / "index.npz").exists():
        directory.mkdir(exist_ok=True)
        with write_atomically(index_path) as temporary_path:
            np.savez(
                temporary_path, **_save_snapshots(segment, pipeline, size, directory, settings)
            )
    with np.load(index_path) as file:
        index = dict(file)
    snapshots = []
    for number, time in zip(index["numbers"].tolist(), index["times"].tolist(), strict=True):
        columns = select_by_prefix(f"{number}.", index)
        detections = Detections.create(columns["boxes"], columns["scores"], columns["labels"])
        image_path, fractions = directory / f"{number}.jpg", columns["foreground_fractions"]
        snapshots.append(Snapshot(segment, number, time, image_path, detections, fractions))
    gaps = [Gap(*gap) for gap in json.loads(index["gaps"].item())]
    moving_fraction, idle_count = float(index["moving_fraction"]), int(index["idle_count"])
    return SegmentSurvey(
        segment, snapshots, index["fingerprints"], moving_fraction, idle_count, gaps
    )


def compute_foreground_mask(image: Array, background: Array, threshold: int) -> Array:
    """Return 1 where `image` differs from `background` by over `threshold`, at its own size."""
    small = resize_image(image, (background.shape[1], background.shape[0]))
    difference = np.maximum.reduce(cv2.split(cv2.absdiff(small, background)))
    mask = cv2.medianBlur((difference > threshold).astype(np.uint8), 3)
    return cv2.resize(mask, (image.shape[1], image.shape[0]), interpolation=cv2.INTER_NEAREST)


def compute_mask_fractions(mask: Array, boxes: Array) -> Array:
    """Return the fraction of each box in which `mask` is 1."""
    sums = cv2.integral(mask)
    x1, y1, x2, y2 = boxes.round().clip(0, mask.shape[::-1] * 2).astype(int).T
    covered = sums[y2, x2] - sums[y1, x2] - sums[y2, x1] + sums[y1, x1]
    return covered / np.maximum((x2 - x1) * (y2 - y1), 1)


def recompute_backgrounds(
    snapshots: Sequence[Snapshot], output_paths: Mapping[Snapshot, Path], size: Size, rho: Array
) -> None:
    """Run the background model over one segment with `rho`, and save the selected backgrounds."""
    image, background = snapshots[0].read_images()
    source_size = image.shape[1], image.shape[0]
    model = BackgroundModel([resize_image(background, size)], rho=rho, source_size=source_size)
    last_number = max(snapshot.number for snapshot in output_paths)
    for snapshot in snapshots:
        is_scheduled = model.is_update_scheduled(snapshot.time) and snapshot.number < last_number
        if is_scheduled or snapshot in output_paths:
            image = resize_image(read_image(snapshot.image_path), size)
            background = model.update(image, snapshot.time)
            model.feed_back(snapshot.detections, snapshot.time, model.tau)
            if snapshot in output_paths:
                save_image(output_paths[snapshot], background)


def _save_snapshots(
    segment: Segment, pipeline: Pipeline, size: Size, directory: Path, settings: SurveySettings
) -> dict[str, Any]:
    """Save the images, and return the arrays of the index."""
    tuning = pipeline.tuning
    detector = pipeline.create_detector(size, tuning.stages.min_track_score)
    changes = ChangeDetector(size, detector.input_size, detector.canvas_size, tuning.scheduling)
    index, times, fingerprints = dict[str, Array](), dict[int, float](), list[Array]()
    moving_count = idle_count = 0
    scheduled_time, refinements, previous_thumbnail = -math.inf, NO_REFINEMENTS, None
    with segment.open_video() as video:
        start = tuning.background.start_seconds, tuning.background.start_count
        model = BackgroundModel(
            [frame.picture.rgb(detector.input_size) for frame in sample_frames(video, *start)],
            tuning.background,
            pipeline.weights.rho,
            feedback=tuning.feedback,
            source_size=size,
        )
        for frame in video:
            if frame.time < scheduled_time or frame.damaged:
                continue
            scheduled_time = (
                frame.time + settings.snapshot_interval * 0.95
            )  # timestamps are rounded
            thumbnail = frame.picture.gray(changes.thumbnail_size)
            changes.update_thresholds(thumbnail)
            if previous_thumbnail is not None and not changes.has_changed(
                thumbnail, previous_thumbnail
            ):
                idle_count += 1  # idle hours cost only their decoding
                continue
            previous_thumbnail, image = thumbnail, frame.picture.rgb(size)
            inputs = detector.prepare_input(DecodedPicture.from_array(image))
            background = model.update(inputs.image, frame.time)
            uploaded = pipeline.engine.upload(background)
            output = detector.detect(
                replace(inputs, background=uploaded, time=frame.time, refinements=refinements)
            )
            detections, refinements = output.detections, output.refinements
            model.feed_back(detections, frame.time, model.tau)
            mask = compute_foreground_mask(inputs.image, background, settings.foreground_threshold)
            fractions = compute_mask_fractions(mask, detections.boxes / detector.to_source)
            image_path = directory / f"{frame.number}.jpg"
            snapshot = Snapshot(
                segment, frame.number, frame.time, image_path, detections, fractions
            )
            save_image(snapshot.image_path, image)
            save_image(snapshot.background_path, background)
            columns = {
                "boxes": detections.boxes,
                "scores": detections.scores,
                "labels": detections.labels,
                "foreground_fractions": fractions,
            }
            index |= {f"{frame.number}.{name}": column for name, column in columns.items()}
            times[frame.number] = frame.time
            fingerprints = [*fingerprints[:1], compute_fingerprint(background)]
            moving_count += model.camera_moving
        gaps = json.dumps(list(map(astuple, video.gaps)))
    return index | {
        "numbers": list(times),
        "times": list(times.values()),
        "fingerprints": fingerprints,
        "moving_fraction": moving_count / max(len(times), 1),
        "idle_count": idle_count,
        "gaps": gaps,
    }
