"""The comparison of the weights before and after, on the validation frames.

It measures agreement with the teacher, which is not accuracy.
"""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fgbr_cli.analysis.metrics.boxes import score_boxes
from fgbr_cli.geometry.transforms import resize_image
from fgbr_cli.pipeline.pipeline import Pipeline
from fgbr_cli.settings.adapt import AdaptSettings
from fgbr_cli.settings.classes import STAGE_CLASSES
from fgbr_cli.structures import Detections, FrameResult, LabelledFrame, Labels, Size
from fgbr_cli.training.adapt.crossings import GridCrossing, find_crossings
from fgbr_cli.training.adapt.segments import Segment
from fgbr_cli.training.adapt.snapshots import Snapshot
from fgbr_cli.video.picture import DecodedPicture

TIMED_FRAME_COUNT, TIMING_REPEAT_COUNT = 8, 5


@dataclass(frozen=True)
class Evaluation:
    detections: dict[Snapshot, Detections]  # in snapshot pixels
    agreements: tuple[float, float]  # average precision against the teacher, at IoU 0.5 and 0.7
    inference_seconds: float  # of both stages, on one frame
    input_size: Size
    crossings: Sequence[GridCrossing] = ()  # at times into all recordings

    @property
    def agreement(self) -> float:
        return sum(self.agreements) / 2


def evaluate_pipeline(
    pipeline: Pipeline,
    teacher_labels: Mapping[Snapshot, LabelledFrame],
    snapshot_size: Size,
    segments: Sequence[Segment] = (),
) -> Evaluation:
    """Run `pipeline` on the recordings, as `fgbr detect` does, and score the labelled frames.

    Crossings are counted in the segments of those frames and in `segments`.
    """
    snapshots: dict[Segment, dict[int, Snapshot]] = defaultdict(
        dict, {each: {} for each in segments}
    )
    for snapshot in teacher_labels:
        snapshots[snapshot.segment][snapshot.number] = snapshot
    detections = dict.fromkeys(teacher_labels, Detections.create())
    crossings = []
    for segment, by_number in snapshots.items():
        scale = np.tile(np.divide(snapshot_size, segment.size, dtype=np.float32), 2)
        with segment.open_video() as video:
            results = list(pipeline.detect(video))
        crossings += find_crossings(results, segment.size, segment.offset)
        for result in results:
            if result.number in by_number:
                scaled = replace(result.detections, boxes=result.detections.boxes * scale)
                detections[by_number[result.number]] = scaled
    frames = dict(enumerate(teacher_labels.values(), 1))
    results = [FrameResult(number, 0, each) for number, each in enumerate(detections.values(), 1)]
    scores = score_boxes(Labels(Path(), frames, classes=STAGE_CLASSES, rules="model"), results)
    source_size = next(iter(snapshots)).size
    seconds = _time_inference(pipeline, list(teacher_labels)[:TIMED_FRAME_COUNT], source_size)
    input_size = pipeline.create_detector(source_size).input_size
    return Evaluation(detections, (scores.ap(0.5), scores.ap(0.7)), seconds, input_size, crossings)


def is_improvement(before: Evaluation, after: Evaluation, settings: AdaptSettings) -> bool:
    """With no teacher the detector agrees with itself, so a cheaper near match suffices."""
    is_cheaper = math.prod(after.input_size) < math.prod(before.input_size)
    factor = settings.min_offline_agreement if is_cheaper and not settings.teacher else 1
    return after.agreement > factor * before.agreement


def _time_inference(pipeline: Pipeline, snapshots: Sequence[Snapshot], source_size: Size) -> float:
    """Return the mean of each frame's shortest time, since other processes only add to it."""
    detector = pipeline.create_detector(source_size, pipeline.tuning.stages.min_track_score)
    shortest_times = []
    for snapshot in snapshots:
        image, background = snapshot.read_images()
        picture = DecodedPicture.from_array(resize_image(image, source_size))
        inputs, times = detector.prepare_input(picture, background), []
        for _ in range(TIMING_REPEAT_COUNT):
            start = time.perf_counter()
            detector.detect(inputs)
            times.append(time.perf_counter() - start)
        shortest_times.append(min(times))
    return float(np.mean(shortest_times))
