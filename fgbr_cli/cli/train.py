"""fgbr train"""

import math
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import click

from fgbr_cli.cli import console, options

DEFAULT_MINUTES = 60


@click.command()
@click.argument("data", metavar="DATA...", type=options.PATH, nargs=-1, required=True)
@options.output_option("The weights file to write.")
@click.option(
    "--recipe",
    "recipe_name",
    metavar="default|paper|FILE",
    help="The networks and how to train them.  [default: that of --weights, else default]",
)
@click.option("--weights", type=options.PATH, help="Start from these weights, not from ImageNet's.")
@click.option(
    "--classifier",
    "train_classifier",
    is_flag=True,
    help="Train the track classifier of --weights, not the two stages.",
)
@click.option(
    "--mentor", type=options.PATH, help="Also distill the first stage of these larger weights."
)
@click.option(
    "--minutes",
    type=options.FiniteFloatRange(0, min_open=True),
    metavar="N",
    help=f"Train for this long.  [default: {DEFAULT_MINUTES}]",
)
@click.option(
    "--steps",
    type=click.IntRange(0),
    metavar="N",
    help="Train for this many steps instead. With 0, only quantize --weights again.",
)
@click.option("--no-int8", is_flag=True, help="Omit the graphs for OpenVINO.")
@options.combine_options(options.device, options.force, options.quiet)
def command(
    data: tuple[Path, ...],
    output: Path,
    recipe_name: str | None,
    weights: Path | None,
    train_classifier: bool,
    mentor: Path | None,
    minutes: float | None,
    steps: int | None,
    no_int8: bool,
    device: str,
    force: bool,
    quiet: bool,
) -> None:
    """Train the networks on labelled video or stills.

    DATA is label files or directories of them: from `fgbr label`, UA-DETRAC, MOTChallenge, CVAT,
    COCO or YOLO. Run the same command again to resume after an interruption.

    \b
    Example:
      fgbr train labels -o mine.fgbr --minutes 120
    """
    from fgbr_cli.formats.labels import read_labels
    from fgbr_cli.inference.weights import Weights
    from fgbr_cli.models.recipe import read_recipe
    from fgbr_cli.storage.atomic import check_output, write_output
    from fgbr_cli.training.adapt.confidence import calibrate_weights
    from fgbr_cli.training.job import TrainingJob
    from fgbr_cli.training.loop import Budget, Progress

    if not no_int8:  # imported now, to report a missing library before training
        from fgbr_cli.training.export import add_int8_graphs
    if steps == 0 and not weights:
        raise click.UsageError("--steps 0 needs --weights")
    if train_classifier and (mentor or not weights):
        raise click.UsageError("--classifier needs --weights, and takes no --mentor")
    if steps is None:
        minutes = minutes or DEFAULT_MINUTES
    budget = Budget((minutes or math.inf) * 60, math.inf if steps is None else steps)
    inputs = (*data, weights, mentor)
    check_output(output, force=force, inputs=inputs)
    start = Weights.load(weights) if weights else None
    if start and not recipe_name:
        recipe = replace(start.recipe, compile=False)  # this machine may have no C++ compiler
    else:
        recipe = read_recipe(recipe_name or "default")
    label_sets = [labels for path in data for labels in read_labels(path)]

    job = TrainingJob(label_sets, recipe, start, device, mentor)
    with console.Progress("Backgrounds", len(label_sets), unit="recordings", quiet=quiet) as bar:
        job.prepare(bar.advance)
    box_counts = Counter(name for example in job.examples for name in example.truth.objects.names)
    summary = ", ".join(f"{name} {count:,}" for name, count in box_counts.most_common())
    console.print_message(f"Images: {len(job.examples):,}. Boxes: {summary}", quiet=quiet)
    with console.Progress("Training", steps, unit="steps", quiet=quiet) as bar:

        def report_progress(progress: Progress) -> None:
            bar.start_time = time.monotonic() - progress.seconds  # without loading and compiling
            bar.total = progress.steps / progress.get_fraction(budget)
            bar.postfix = "loss " + ", ".join(f"{loss:.3f}" for loss in progress.losses)
            bar.advance(progress.steps - bar.completed)

        result = (job.run_classifier if train_classifier else job.run)(budget, report_progress)
    if not no_int8:
        console.print_message("Quantizing to INT8", quiet=quiet)
        result = add_int8_graphs(result, job.examples)
    if not train_classifier:
        console.print_message("Calibrating the confidence measure", quiet=quiet)
        result = calibrate_weights(result, job.examples)
    with write_output(output, force=force, inputs=inputs) as temporary_path:
        result.save(temporary_path)
    console.print_message(f"Saved {output}", quiet=quiet)
