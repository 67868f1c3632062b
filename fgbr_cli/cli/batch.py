"""`fgbr batch`"""

import sys
from collections import Counter
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fgbr_cli.cli import console, options
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.analysis import CountSettings
from fgbr_cli.settings.batch import (
    EXPORT_SUFFIXES,
    MANIFEST_NAME,
    SUMMARY_NAME,
    WATCH_DIRECTORY_NAME,
    BatchSettings,
)
from fgbr_cli.settings.clock import ClockSettings
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.settings.rendering import OverlaySettings, RedactionSettings

if TYPE_CHECKING:
    from fgbr_cli.batch.runner import Batch


def _require_positive(context: click.Context, parameter: click.Parameter, value: float) -> float:
    if value <= 0:
        raise click.BadParameter("must be above 0")
    return value


_batch_options = options.group_options(
    "settings",
    BatchSettings,
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(1, 4096),
        metavar="N",
        help="Recordings at a time.  [default: as cores, memory and GPUs allow]",
    ),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this dask.distributed cluster."),
    click.option(
        "--carry-over",
        is_flag=True,
        help="Keep background and tracks between consecutive files of one camera.",
    ),
    click.option(
        "--format",
        "export_format",
        type=click.Choice(EXPORT_SUFFIXES, case_sensitive=False),
        help="Also save the detections in this format.",
    ),
    click.option("--render", is_flag=True, help="Also save an overlay video of each recording."),
    click.option("--clips", is_flag=True, help="Save a thumbnail and a clip of each zone event."),
    options.fps,
    options.rotate,
    click.option(
        "--timeout",
        type=options.SECONDS,
        default=BatchSettings().timeout,
        show_default=True,
        callback=_require_positive,
        help="Give up a recording that makes no progress for this long.",
    ),
    click.option(
        "--checkpoint",
        "checkpoint_interval",
        type=options.SECONDS,
        default=BatchSettings().checkpoint_interval,
        show_default=True,
        callback=_require_positive,
        help="Video between the checkpoints that a long recording can resume from.",
    ),
    click.option("--force", is_flag=True, help="Redo every recording; replace existing outputs."),
)


@click.command("batch")
@click.argument("directory", metavar="DIR", type=options.PATH)
@options.output_option("The directory for the results, which mirrors DIR.")
@_batch_options
@options.trails
@options.redaction_options
@options.shape_options()
@options.bin_length
@options.detection_options
@options.clock_options(start_time=False)
@options.quiet
def command(
    directory: Path,
    output: Path,
    settings: BatchSettings,
    trails: bool,
    redaction: RedactionSettings | None,
    shapes: options.ShapeOptions,
    bin_seconds: float,
    detection: DetectionSettings,
    clock: ClockSettings,
    quiet: bool,
) -> None:
    """Detect in every recording under a directory, resuming where an earlier run stopped.

    It ends with manifest.jsonl and summary.html, with counts.csv if there are lines, and with
    events.csv if there are zones. A recording that cannot be read is listed there, and gives exit
    status 3. Finished results are redone only with --force.

    \b
    Example:
      fgbr batch recordings/ -o results/ --scene junction.toml
    """
    from fgbr_cli.batch.inventory import scan_recordings
    from fgbr_cli.batch.jobs import Plan
    from fgbr_cli.batch.reports import check_reports, save_analysis, save_overview
    from fgbr_cli.batch.runner import Batch
    from fgbr_cli.timestamps.clock import Clock

    # Everything that can be refused is refused here, not after hours of work.
    counting, scene = CountSettings(bin=bin_seconds), shapes.load_scene()
    if settings.clips and not scene.has_zones:
        raise click.UsageError("--clips needs a --zone, or a --scene with zones")
    if redaction and not (settings.render or settings.clips):
        raise click.UsageError("--redact needs --render or --clips")
    if output.resolve() == directory.resolve():
        raise FgbrError("is the directory of the recordings; name another for results", path=output)
    if output == Path("-") or (output.exists() and not output.is_dir()):
        raise FgbrError("is not a directory", path=output)
    if (output / WATCH_DIRECTORY_NAME).exists():
        raise FgbrError("holds the results of fgbr watch; name another directory", path=output)
    plan = Plan(
        directory.resolve(),
        output.resolve(),
        settings,
        replace(detection, weights=detection.weights and detection.weights.absolute()),
        Clock(clock).settings,
        scene,
        OverlaySettings(trails=trails),
        redaction,
    )
    inventory = scan_recordings(directory)
    if not inventory.inputs and plan.store.read_input_directory() != plan.input_directory:
        raise FgbrError("there are no recordings in this directory or below it", path=directory)
    with plan.store.lock():
        check_reports(plan)
        batch = Batch(plan, inventory)
        for path, reason in inventory.failed.items():
            console.print_warning(f"{directory / path}: {reason}")
        try:
            tally = _run_batch(batch, directory, quiet)
            progress = console.create_progress_factory("Reports", quiet=quiet)
            for warning in save_analysis(batch, counting, progress):
                console.print_warning(warning)
        except BaseException:
            with suppress(OSError):  # a full disk is reported once
                save_overview(batch, has_analysis=False)
            raise
        save_overview(batch, has_analysis=True)
        failed_names = [i.name for i in inventory.inputs if i.relative_path in inventory.failed]
        plan.store.clean_work_directories(failed_names)
        retained_count = sum(entry.is_source_missing for entry in batch.list_entries())
    if not batch.completed_paths and not retained_count:
        raise FgbrError(f"no recording could be read; see {output / MANIFEST_NAME}", path=directory)
    reused = f" ({tally['reused']:,} by an earlier run)" if tally["reused"] else ""
    gaps = f", {tally['partial']:,} of them with gaps" if tally["partial"] else ""
    counts = {
        f"done{reused}{gaps}": len(batch.completed_paths),
        "kept whose video has gone": retained_count,
        "failed": len(inventory.failed),
        "not recognized as video": len(inventory.skipped),
    }
    summary = ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)
    console.print_message(f"{summary}. See {output / SUMMARY_NAME}", quiet=quiet)
    if tally["partial"] or inventory.failed:
        sys.exit(console.EXIT_GAPS)


def _run_batch(batch: "Batch", directory: Path, quiet: bool) -> Counter[str]:
    """Show progress and warnings. Returns the numbers of "reused" and "partial" results."""
    from fgbr_cli.batch.jobs import Failure

    inputs, tally = batch.inventory.inputs, Counter[str]()
    total_bytes, completed_bytes = sum(recording.byte_count for recording in inputs), 0
    label = click.format_filename(batch.plan.input_directory, shorten=True)
    with (
        console.Progress(label, len(inputs), unit="files", quiet=quiet) as progress,
        closing(batch.run()) as completions,
    ):
        for completion in completions:
            if completion:
                recording, outcome = completion.input, completion.outcome
                path = directory / recording.relative_path
                if completion.is_reused or isinstance(outcome, Failure):
                    total_bytes -= recording.byte_count  # no time was spent on these bytes
                    tally["reused"] += completion.is_reused
                else:
                    completed_bytes += recording.byte_count
                if not isinstance(outcome, Failure):
                    tally["partial"] += bool(outcome.gaps)
                    console.print_gap_warnings(path, outcome.gaps)
                    for warning in () if completion.is_reused else outcome.warnings:
                        console.print_warning(f"{path}: {warning}")
                elif recording.is_known_video:
                    console.print_warning(f"{path}: {outcome.reason}")
            processed_bytes = completed_bytes + batch.active_byte_count
            progress.completed_fraction = processed_bytes / max(total_bytes, 1)
            progress.advance(1 if completion else 0)
    return tally
