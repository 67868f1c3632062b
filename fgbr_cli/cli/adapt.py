"""`fgbr adapt`"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fgbr_cli.cli import console, options
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.adapt import LEARNERS, AdaptSettings
from fgbr_cli.storage.atomic import check_output, write_output

if TYPE_CHECKING:
    from fgbr_cli.training.adapt.adaptation import AdaptationJob

_DEFAULT_SETTINGS = AdaptSettings()


@click.command()
@options.videos
@options.output_option("The weights file to write.")
@click.option(
    "--minutes",
    type=options.FiniteFloatRange(0, min_open=True),
    metavar="N",
    default=_DEFAULT_SETTINGS.minutes,
    show_default=True,
    help="The time budget. A short video takes less.",
)
@click.option(
    "--learner",
    type=click.Choice(LEARNERS),
    default=_DEFAULT_SETTINGS.learner,
    show_default=True,
    help="Fine-tune the networks, or train a boosted cascade in place of the first stage: "
    "far cheaper, but only for moving objects in few poses. It needs no teacher and no torch.",
)
@click.option("--no-teacher", is_flag=True, help="Learn from the general detector alone, offline.")
@click.option(
    "--report",
    type=options.PATH,
    metavar="FILE.html",
    help="Write the report here, even if the result is no better.  [default: OUTPUT.html]",
)
@click.option("--weights", type=options.PATH, help="Start from these, not the shipped weights.")
@options.reading_options
@options.combine_options(options.device, options.threads, options.force, options.quiet)
def command(
    videos: tuple[Path, ...],
    output: Path,
    minutes: float,
    learner: str,
    no_teacher: bool,
    report: Path | None,
    weights: Path | None,
    reading: options.ReadingOptions,
    device: str,
    threads: int | None,
    force: bool,
    quiet: bool,
) -> None:
    """Make a better and cheaper detector for one camera, with no labels.

    INPUT is recordings of that camera, or directories of them, best from several days and hours.
    Nothing is written if the result is no better. Run the same command again to resume after an
    interruption.

    \b
    Example:
      fgbr adapt recordings/gate/ -o gate.fgbr
      fgbr detect gate.mp4 --weights gate.fgbr -o gate.json
    """
    from fgbr_cli.inference.weights import get_weights_path
    from fgbr_cli.training.adapt.segments import CameraRecordings

    start_time = time.monotonic()
    settings = AdaptSettings(
        minutes=minutes, teacher=not no_teacher, device=device, threads=threads, learner=learner
    )
    report_path = report or Path(f"{output}.html")
    paths, scan_errors = _find_recordings(videos)
    inputs = (*videos, *paths, get_weights_path(weights))
    for path in output, report_path:
        check_output(path, force=force, inputs=inputs)
        if path.is_dir():
            raise FgbrError("is a directory", path=path)
    if report_path.resolve() == output.resolve():
        raise click.UsageError("--report and --output name the same file")
    recordings = CameraRecordings(
        paths,
        settings.survey,
        start=reading.start,
        end=reading.end,
        fps=reading.fps,
        rotate=reading.rotate,
    )

    from fgbr_cli.training.adapt.adaptation import open_workspace
    from fgbr_cli.training.adapt.report import write_report

    job_class = _import_job_class(learner)

    @contextmanager
    def show_progress(phase: str, unit: str | None) -> Iterator[Callable[[], None]]:
        if unit is None:
            console.print_message(phase, quiet=quiet)
            yield lambda: None
        else:
            with console.Progress(phase, unit=unit, quiet=quiet) as progress:
                yield progress.advance

    with open_workspace(recordings, weights, settings) as directory:
        elapsed_seconds = time.monotonic() - start_time
        job = job_class(recordings, weights, settings, directory, show_progress, elapsed_seconds)
        if job.budget.is_resumed:
            elapsed = console.format_duration(job.budget.elapsed_seconds)
            console.print_message(f"Resuming from {elapsed}", quiet=quiet)
        result = job.run()
        if result.is_improvement:
            with write_output(output, force=force, inputs=inputs) as temporary_path:
                result.weights.save(temporary_path)
        if result.is_improvement or report:
            with (
                write_output(report_path, force=force) as temporary_path,
                temporary_path.open("w", encoding="utf-8") as stream,
            ):
                write_report(stream, result, recordings.name, settings.mining.report_score)

    read_errors = [*scan_errors, *dict.fromkeys(recordings.read_errors)]
    for message in read_errors:
        console.print_warning(message)
    for survey in job.surveys:
        console.print_gap_warnings(survey.segment.path, survey.gaps)
    if not result.is_improvement:
        reason = "the counts do not match" if learner == "cascade" else "the result is no better"
        raise FgbrError(f"not written, as {reason}: {result.summary}", path=output)
    console.print_message(f"{output}: {result.summary}. See {report_path}", quiet=quiet)
    if read_errors or any(survey.gaps for survey in job.surveys):
        click.get_current_context().exit(console.EXIT_GAPS)


def _import_job_class(learner: str) -> type["AdaptationJob"]:
    if learner == "cascade":
        from fgbr_cli.training.adapt.cascade_job import CascadeJob

        return CascadeJob
    from fgbr_cli.training.adapt.network_job import NetworkJob

    return NetworkJob


def _find_recordings(paths: tuple[Path, ...]) -> tuple[list[Path], list[str]]:
    """Return the files and the directories' recordings, and a message for each unreadable entry."""
    from fgbr_cli.batch.inventory import scan_recordings

    recordings, errors = [], []
    for path in paths:
        if not path.is_dir():
            path.stat()  # a mistyped name is an error, not an unreadable recording
            recordings.append(path)
            continue
        inventory = scan_recordings(path)
        entries = [entry for entry in inventory.inputs if entry.is_known_video] or inventory.inputs
        if not entries:
            raise FgbrError("contains no recordings", path=path)
        recordings += [path / entry.relative_path for entry in entries]
        errors += [f"{path / name}: {reason}" for name, reason in inventory.failed.items()]
    return recordings, errors
