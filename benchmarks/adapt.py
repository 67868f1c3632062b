"""What `fgbr adapt` gains, by human labels that it never sees.

    python benchmarks/adapt.py LABELS... --work DIR [--days FIRST SECOND] [--parts PART...]

LABELS are label files with their videos beside them, each in a directory of its own. The parts:

    whole     adapt on a clip and score it; also the precision of the mined positives
    halves    adapt on the first half and score the second
    days      score FIRST's weights on SECOND, which is the same camera on another day
    ablation  as `whole`, without each part of the method, for the same number of steps

Where adapt finds its result no better, a row says so and still scores the refused weights.
Rows that are already in DIR are not made again, so a run can be resumed.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from fgbr_cli import FgbrError, Pipeline, VideoReader
from fgbr_cli.analysis.metrics.boxes import score_boxes
from fgbr_cli.formats.labels import read_labels
from fgbr_cli.settings.adapt import AdaptSettings
from fgbr_cli.structures import FrameResult, Labels
from fgbr_cli.training.adapt.adaptation import AdaptationJob, AdaptationResult, open_workspace
from fgbr_cli.training.adapt.network_job import NetworkJob
from fgbr_cli.training.adapt.positives import find_matched_boxes
from fgbr_cli.training.adapt.segments import CameraRecordings

PARTS = ("whole", "halves", "days", "ablation")
ABLATIONS = ("confidence", "tracklets", "negatives")
COLUMNS = {
    "before50": "AP50 before",
    "after50": "AP50 after",
    "before70": "AP70 before",
    "after70": "AP70 after",
    "speed": "Speed-up",
    "precision": "Precision of positives, %",
    "localized": "Of those on a labelled object, %",
    "written": "Written",
    "seconds": "Seconds",
}


def measure_accuracy(labels: Labels, general: Path | None, adapted: Path, start: float = 0) -> dict:
    metrics = {}
    for name, weights in ("before", general), ("after", adapted):
        with VideoReader(labels.video_path, start=start) as video:
            results = list(
                Pipeline(weights=weights, conf=0.01, device="cpu", threads=1).detect(video)
            )
        frames = {n: truth for n, truth in labels.frames.items() if n >= results[0].number}
        scores = score_boxes(replace(labels, frames=frames), results)
        metrics |= {f"{name}50": 100 * scores.ap(0.5), f"{name}70": 100 * scores.ap(0.7)}
    return metrics


def measure_precision(labels: Labels, job: AdaptationJob, adaptation: AdaptationResult) -> dict:
    """Classes and regions that the labels leave out do not count.

    Labels also skip objects without saying so. "localized" omits the positives that touch no
    true box, which are either such objects or false.
    """
    scale = np.tile(
        np.divide(job.recordings.segments[0].size, job.snapshot_size, dtype=np.float32), 2
    )
    results = [
        FrameResult(
            frame.snapshot.number, 0, replace(frame.objects, boxes=frame.objects.boxes * scale)
        )
        for frame in adaptation.mined_frames
    ]
    touching = []
    for result in results:
        detections, truth = result.detections, labels.frames.get(result.number)
        true_boxes = truth.objects.boxes if truth else np.zeros((0, 4))
        touching.append(
            replace(
                result, detections=detections[find_matched_boxes(detections.boxes, true_boxes, 0.1)]
            )
        )
    return {
        name: 100 * score_boxes(labels, part).get_operating_point(0).precision
        for name, part in (("precision", results), ("localized", touching))
    }


def run_adaptation(
    labels: Labels, name: str, arguments: argparse.Namespace, end: float | None, disabled_part: str
) -> dict:
    """Return one row, scored after `end` if set. `disabled_part` is in ABLATIONS, or empty."""
    settings = AdaptSettings(
        arguments.minutes, not arguments.no_teacher, arguments.device, arguments.threads
    )
    if arguments.keys:
        mining = replace(settings.mining, max_keyframes=arguments.keys)
        settings = replace(
            settings,
            mining=mining,
            min_keyframes=arguments.keys,
            validation_frame_count=arguments.keys // 3,
        )
    recordings = CameraRecordings([labels.video_path], settings.survey, end=end)
    steps = (
        json.loads(get_row_path(arguments, labels, "whole").read_text())["steps"]
        if disabled_part
        else arguments.steps
    )
    with open_workspace(recordings, arguments.weights, settings) as directory:
        job = NetworkJob(recordings, arguments.weights, settings, directory)
        job.survey_recordings()
        job.label_keyframes()
        mined = job.mine_samples(
            replace(settings.mining, **({disabled_part: False} if disabled_part else {}))
        )
        adaptation = job.compare_weights(job.train_weights(mined, steps), mined)
        seconds = job.budget.elapsed_seconds
    adaptation.weights.save(weights := get_row_path(arguments, labels, name).with_suffix(".fgbr"))
    return measure_accuracy(labels, arguments.weights, weights, end or 0) | {
        "speed": adaptation.before.inference_seconds / adaptation.after.inference_seconds,
        **measure_precision(labels, job, adaptation),
        "written": int(adaptation.is_improvement),
        "seconds": seconds,
        "steps": adaptation.weights.notes["steps"],
    }


def get_row_path(arguments: argparse.Namespace, labels: Labels, name: str) -> Path:
    return arguments.work / f"{labels.path.resolve().parent.name} {name}.json"


def get_row(labels: Labels, name: str, arguments: argparse.Namespace) -> dict:
    if not (path := get_row_path(arguments, labels, name)).exists():
        end, disabled_part = (
            None,
            name.removeprefix("without ") if name.startswith("without ") else "",
        )
        if disabled_part:
            get_row(labels, "whole", arguments)
        if name == "halves":
            with VideoReader(labels.video_path) as video:
                end = video.duration / 2
        path.write_text(json.dumps(run_adaptation(labels, name, arguments, end, disabled_part)))
    return json.loads(path.read_text())


def print_row(name: str, metrics: dict) -> None:
    cells = (f"{round(metrics[key], 2):g}" if key in metrics else "" for key in COLUMNS)
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_table(name: str, clips: list[Labels], arguments: argparse.Namespace) -> None:
    rows = []
    for labels in clips:
        title = get_row_path(arguments, labels, name).stem
        try:
            rows.append(get_row(labels, name, arguments))
            print_row(title, rows[-1])
        except FgbrError as error:
            print(f"| {title} | {error} |")
    if rows:
        print_row(
            f"**Mean of {len(rows)}, {name}**", {k: np.mean([r[k] for r in rows]) for k in COLUMNS}
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("labels", type=Path, nargs="+")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--days", type=Path, nargs=2, metavar=("FIRST", "SECOND"))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--minutes", type=float, default=AdaptSettings.minutes)
    parser.add_argument("--keys", type=int, help="label so many frames, whatever time it takes")
    parser.add_argument("--steps", type=int, help="train for so many, whatever time is left")
    parser.add_argument("--weights", type=Path, help="in place of the shipped ones")
    parser.add_argument("--no-teacher", action="store_true")
    parser.add_argument("--threads", type=int, help="for adapting")
    parser.add_argument("--device", default="cpu", help="for adapting; scoring is on the CPU")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    clips = [labels for path in arguments.labels for labels in read_labels(path)]

    print(f"| Clip | {' | '.join(COLUMNS.values())} |\n{'|---' * (len(COLUMNS) + 1)}|")
    for name in "whole", "halves":
        if name in arguments.parts:
            print_table(name, clips, arguments)
    if "days" in arguments.parts and arguments.days:
        first, second = (read_labels(path)[0] for path in arguments.days)
        get_row(first, "whole", arguments)
        weights = get_row_path(arguments, first, "whole").with_suffix(".fgbr")
        print_row(
            get_row_path(arguments, second, "from another day").stem,
            measure_accuracy(second, arguments.weights, weights),
        )
    if "ablation" in arguments.parts:
        for part in ABLATIONS:
            print_table(f"without {part}", clips, arguments)


if __name__ == "__main__":
    main()
