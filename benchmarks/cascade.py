"""The boosted cascade: its counts and cost, and Figures 5 and 6 of Feris et al.

    python benchmarks/cascade.py VIDEO... --work DIR [--general OTHER_VIDEO...]

Each VIDEO is adapted to as by `fgbr adapt --learner cascade`, on one thread, and its weights are
saved in DIR. With --general, one more cascade is trained on all of those other cameras together,
and compared with each camera's own on the last fifth of its video. The reference is the general
detector's boxes of moving objects, so it is model-labelled.
"""

import argparse
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from fgbr_cli import Pipeline
from fgbr_cli.analysis.metrics.boxes import score_boxes
from fgbr_cli.detection.cascade import Cascade
from fgbr_cli.geometry.transforms import resize_image
from fgbr_cli.settings.adapt import AdaptSettings
from fgbr_cli.settings.classes import LABELS
from fgbr_cli.structures import Detections, FrameResult, LabelledFrame, Labels
from fgbr_cli.training.adapt.cascade_job import CascadeJob
from fgbr_cli.training.adapt.cascade_training import load_training_images, train_cascade
from fgbr_cli.training.adapt.mining import MinedFrame
from fgbr_cli.training.adapt.segments import CameraRecordings, sample_evenly
from fgbr_cli.training.adapt.snapshots import Snapshot
from fgbr_cli.training.adapt.teachers import get_survey_labels
from fgbr_cli.video.picture import DecodedPicture

SETTINGS = AdaptSettings(minutes=600, device="cpu", threads=1, learner="cascade")
GENERAL_SCAN_SIZE = (384, 240)
TIMED_FRAME_COUNT = 10
CAR = LABELS.index("car")  # a cascade has no classes, so every box is scored as one


def mine_video(path: Path, work: Path) -> tuple[CascadeJob, list[MinedFrame]]:
    (directory := work / path.stem).mkdir(parents=True, exist_ok=True)
    job = CascadeJob(CameraRecordings([path], SETTINGS.survey), None, SETTINGS, directory)
    job.survey_recordings()
    job.label_keyframes()
    return job, job.mine_samples(SETTINGS.mining)


def train_general_cascade(paths: Sequence[Path], work: Path) -> Cascade:
    images = []
    for path in paths:
        job, frames = mine_video(path, work)
        frames = sample_evenly(frames, SETTINGS.cascade.max_frame_count // len(paths))
        images += load_training_images(
            frames, job.snapshot_size, GENERAL_SCAN_SIZE, SETTINGS.cascade
        )
    return train_cascade(images, SETTINGS.cascade)


def measure_milliseconds(function: Callable[[], object]) -> float:
    return 1e3 * min(timeit.repeat(function, timer=time.process_time, number=1, repeat=3))


def measure_costs(cascade: Cascade, snapshots: Sequence[Snapshot]) -> np.ndarray:
    """Return the mean CPU milliseconds of the first stage and of `cascade` on a whole frame."""
    size = snapshots[0].segment.size
    pipeline, costs = Pipeline(device="cpu", threads=1), []
    detector = pipeline.create_detector(size)
    for snapshot in sample_evenly(snapshots, TIMED_FRAME_COUNT):
        image, background = snapshot.read_images()
        picture = DecodedPicture.from_array(resize_image(image, size))
        inputs = detector.prepare_input(picture, background)
        foreground = cv2.absdiff(inputs.image, inputs.background)
        functions = (
            partial(detector.generate_candidates, inputs),
            partial(cascade.propose, inputs.image, foreground),
        )
        costs.append(list(map(measure_milliseconds, functions)))
    return np.mean(costs, 0)


def get_moving_objects(snapshot: Snapshot) -> LabelledFrame:
    is_moving = snapshot.foreground_fractions >= SETTINGS.mining.tracklet.min_foreground_fraction
    labels = get_survey_labels(replace(snapshot, detections=snapshot.detections[is_moving]))
    ignored = np.vstack([labels.ignored, snapshot.detections.boxes[~is_moving]])
    return LabelledFrame(Detections.create(labels.objects.boxes, 1, CAR), ignored)


def measure_average_precision(cascade: Cascade, snapshots: Sequence[Snapshot]) -> float:
    """Return the AP50 of the proposals alone, out of 100."""
    results = []
    for number, snapshot in enumerate(snapshots, 1):
        image, background = snapshot.read_images()
        background = resize_image(background, (image.shape[1], image.shape[0]))
        proposals = cascade.propose(image, cv2.absdiff(image, background))
        detections = Detections.create(proposals.boxes, proposals.scores, CAR)
        results.append(FrameResult(number, 0, detections))
    frames = dict(enumerate(map(get_moving_objects, snapshots), 1))
    return 100 * score_boxes(Labels(Path(), frames, classes=("car",), rules="model"), results).ap(
        0.5
    )


def print_figures(name: str, cascade: Cascade, snapshots: Sequence[Snapshot]) -> None:
    """Print the accuracy in the emptier and the busier half of the frames, and the stage sizes."""
    ordered = sorted(snapshots, key=lambda snapshot: len(get_moving_objects(snapshot).objects))
    halves = ordered[: len(ordered) // 2], ordered[len(ordered) // 2 :]
    low, high = (measure_average_precision(cascade, half) for half in halves)
    counts = [len(stage.stumps) for stage in cascade.stages]
    print(
        f"  {name:7}  AP50 {low:.1f} at low activity, {high:.1f} at high; "
        f"{sum(counts)} features, by stage {counts}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--general", type=Path, nargs="+", default=[])
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    general = arguments.general and train_general_cascade(arguments.general, arguments.work)
    for path in arguments.videos:
        job, frames = mine_video(path, arguments.work)
        result = job.compare_weights(job.train_weights(frames), frames)
        result.weights.save(arguments.work / f"{path.stem}.fgbr")
        cascade = Cascade.from_arrays(result.weights.cascade)
        snapshots = [snapshot for survey in job.surveys for snapshot in survey.snapshots]
        print(f"{path.name}: {'written' if result.is_improvement else 'refused'}; {result.summary}")
        network, own = measure_costs(cascade, snapshots)
        print(f"  first stage {network:.1f} ms, cascade {own:.1f} ms: {network / own:.1f}x")
        start_time = min(snapshot.global_time for snapshot in result.validation_labels)
        later = [snapshot for snapshot in snapshots if snapshot.global_time >= start_time]
        print_figures("own", cascade, later)
        if general:
            print_figures("general", general, later)


if __name__ == "__main__":
    main()
