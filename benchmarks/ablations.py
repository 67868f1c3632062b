"""The paper's ablations (its Tables II, IV and VI) at a short, equal budget.

    python benchmarks/ablations.py DATA... --test LABELS --work DIR [--steps N] [--recipe FILE]

DATA is what `fgbr train` takes. LABELS is a label file or a directory of them, with their videos.
Three pairs of networks are trained, and all second stages are scored behind the same first stage.
Weights that are already in DIR are used, so a run can be resumed. The last rows need no training:
they switch parts of the pipeline off under the shipped weights. `--only` picks either set of rows.
"""

import argparse
import math
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

from fgbr_cli import Pipeline, VideoReader
from fgbr_cli.analysis.metrics.boxes import score_boxes
from fgbr_cli.formats.labels import read_labels
from fgbr_cli.inference.engine import count_usable_cores
from fgbr_cli.inference.weights import Weights
from fgbr_cli.models.fgbr_net import FgbrNet
from fgbr_cli.models.recipe import read_recipe
from fgbr_cli.settings.background import BackgroundSettings, CameraSettings, FeedbackSettings
from fgbr_cli.settings.detection import PipelineSettings, StageSettings
from fgbr_cli.settings.training import Recipe
from fgbr_cli.structures import FrameResult, select_by_prefix
from fgbr_cli.training.job import TrainingJob
from fgbr_cli.training.loop import Budget
from fgbr_cli.training.rho import learn_rho

TRAINED = {"foreground": "pairwise", "image": "self", "none": "none"}  # gate and non-local block
JITTER = 0.006  # deviation of each frame's shift, as a fraction of the width
FIRST_STAGE = {"stages": StageSettings(refined_score_weight=0, refined_box_weight=0)}
NO_STABILIZATION = {
    "background": BackgroundSettings(camera=CameraSettings(min_displacement=math.inf))
}


@dataclass(frozen=True)
class Row:
    name: str
    weights: str | None  # None is the shipped ones
    changes: dict = field(default_factory=dict)  # to the pipeline's settings
    jittered: bool = False
    blank_foreground: bool = False  # the gate is given an empty foreground


TRAINED_ROWS = (
    Row("First stage, no gate", "none", FIRST_STAGE),
    Row("First stage, gate on the image", "image", FIRST_STAGE),
    Row("First stage, gate on the foreground", "foreground", FIRST_STAGE),
    Row("The same with learned rho", "rho", FIRST_STAGE),
    Row("Both stages, no non-local block", "second-none"),
    Row("Both stages, self non-local", "second-self"),
    Row("Both stages, pairwise non-local", "foreground"),
)
SHIPPED_ROWS = (
    Row("Shipped weights", None),
    Row("First stage only", None, FIRST_STAGE),
    Row("Blank foreground", None, blank_foreground=True),
    Row("Without feedback", None, {"feedback": FeedbackSettings(min_score=1)}),
    Row("Jittered, with stabilization", None, jittered=True),
    Row("Jittered, without stabilization", None, NO_STABILIZATION, jittered=True),
)
ROWS = {"trained": TRAINED_ROWS, "shipped": SHIPPED_ROWS, None: TRAINED_ROWS + SHIPPED_ROWS}


def get_jitter(number: int, width: int) -> np.ndarray:
    """Return the x and y shift, in pixels, of frame `number` in the jittered variants."""
    return np.random.default_rng(number).normal(0, JITTER * width, 2)


def iter_jittered_frames(video: VideoReader) -> Iterator[tuple[float, np.ndarray]]:
    for frame in video:
        matrix = np.column_stack([np.eye(2), get_jitter(frame.number, video.source.width)])
        image = frame.picture.rgb()
        yield (
            frame.time,
            cv2.warpAffine(image, matrix, video.source.size, borderMode=cv2.BORDER_REFLECT),
        )


def remove_jitter(result: FrameResult, width: int) -> FrameResult:
    boxes = result.detections.boxes - np.tile(get_jitter(result.number, width), 2)
    return replace(result, detections=replace(result.detections, boxes=boxes))


def train_variants(data: list[Path], work: Path, recipe: Recipe, steps: int, device: str) -> None:
    label_sets = [labels for path in data for labels in read_labels(path)]
    for gate, block in TRAINED.items():
        if (work / f"{gate}.fgbr").exists():
            continue
        job = TrainingJob(label_sets, replace(recipe, gate=gate, non_local=block), device=device)
        job.prepare()
        weights = job.run(Budget(steps=steps))
        if gate == "foreground":
            net = FgbrNet(weights.recipe).load_arrays(weights.parameters).eval().to(job.device)
            rho = learn_rho(net.gating, job.examples, weights.recipe)
            print(f"Learned rho: {rho.ravel().round(3)}, from {BackgroundSettings.rho}")
            replace(weights, rho=rho).save(work / "rho.fgbr")
        else:
            full = Weights.load(work / "foreground.fgbr")
            gating = {
                f"gating.{k}": v for k, v in select_by_prefix("gating.", full.parameters).items()
            }
            refining = {k: v for k, v in weights.parameters.items() if k.startswith("refining.")}
            mixed = Weights(replace(full.recipe, non_local=block), gating | refining)
            mixed.save(work / f"second-{block}.fgbr")
        weights.save(work / f"{gate}.fgbr")


def score_variant(row: Row, test: Path, work: Path, device: str) -> np.ndarray:
    weights = work / f"{row.weights}.fgbr" if row.weights else None
    pipeline = Pipeline(
        weights=weights, conf=0.01, device=device, threads=1, tuning=PipelineSettings(**row.changes)
    )
    if row.blank_foreground:
        pipeline.engine.compute_foreground = lambda image, background: image * 0
    results_by_clip = []
    for labels in read_labels(test):
        with VideoReader(labels.video_path) as video:
            results = pipeline.detect(iter_jittered_frames(video) if row.jittered else video)
            if row.jittered:
                results = (remove_jitter(result, video.source.width) for result in results)
            scores = score_boxes(labels, results)
            results_by_clip.append([scores.ap(0.5), scores.ap(0.7)])
    return 100 * np.mean(results_by_clip, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--test", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--only", choices=("trained", "shipped"))
    parser.add_argument("--device", default="auto", help="for training; scoring is on the CPU")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    if arguments.only != "shipped":
        train_variants(
            arguments.data,
            arguments.work,
            read_recipe(arguments.recipe),
            arguments.steps,
            arguments.device,
        )
    rows = ROWS[arguments.only]
    print("| Variant | AP50 | AP70 |\n|---|---|---|")
    with ProcessPoolExecutor(
        min(count_usable_cores(), len(rows)), get_context("spawn")
    ) as executor:
        metrics = executor.map(
            partial(score_variant, test=arguments.test, work=arguments.work, device="cpu"), rows
        )
        for row, (ap50, ap70) in zip(rows, metrics, strict=True):
            print(f"| {row.name} | {ap50:.1f} | {ap70:.1f} |", flush=True)


if __name__ == "__main__":
    main()
