"""`fgbr events`"""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fgbr_cli.cli import console, options
from fgbr_cli.cli.survey_options import (
    SurveyOptions,
    clip_options,
    finish_survey,
    input_paths,
    print_table,
    should_print_tables,
    survey_options,
)
from fgbr_cli.settings.analysis import ClipSettings, EventSettings
from fgbr_cli.settings.rendering import RedactionSettings

if TYPE_CHECKING:
    from fgbr_cli.analysis.cameras import CameraTimeline
    from fgbr_cli.analysis.events import Event

_MAX_ROWS = 20  # that are printed, when the events are saved too


@click.command("events")
@input_paths
@options.output_option(
    "Save the events as CSV; - prints that instead of the table.", required=False
)
@click.option(
    "--min-duration",
    type=options.SECONDS,
    default=EventSettings().min_duration,
    help="Omit shorter visits: 3s, 5m.",
)
@click.option("--max-duration", type=options.SECONDS, help="Omit longer visits.")
@click.option("--include-still", is_flag=True, help="Also list objects that never moved.")
@click.option(
    "--clips",
    type=options.PATH,
    metavar="DIR",
    help="Save a thumbnail and a clip of each event here, and index.html to browse them.",
)
@clip_options
@options.redaction_options
@survey_options(lines=False)
@options.force
@options.quiet
def command(
    paths: tuple[Path, ...],
    output: Path | None,
    min_duration: float,
    max_duration: float | None,
    include_still: bool,
    clips: Path | None,
    clip_settings: ClipSettings,
    redaction: RedactionSettings | None,
    inputs: SurveyOptions,
    force: bool,
    quiet: bool,
) -> None:
    """List the visits to zones, with thumbnails, clips and a page to browse them.

    Each input is a video, a directory of images, a file of saved detections, or a directory of
    videos or of saved detections. Coordinates are pixels, or fractions of the frame. With no zone,
    the whole frame is one.

    \b
    Example:
      fgbr events gate.mp4 --clips clips -o events.csv
      fgbr events saved/*.json --scene yard.toml --classes person --after 22:00 --before 06:00
    """
    from fgbr_cli.analysis.reports import save_events
    from fgbr_cli.storage.event_files import EVENT_PAGE_NAME

    redactor = None
    if redaction:
        if not clips:
            raise click.UsageError("--redact applies to thumbnails and clips, so it needs --clips")
        from fgbr_cli.analysis.redaction import Redactor

        progress = console.create_progress_factory("Finding what to hide", quiet=quiet)
        redactor = Redactor(redaction, inputs.detection, progress)
    survey = inputs.open_survey(paths, "events", quiet=quiet)
    events = save_events(
        survey,
        output,
        settings=EventSettings(inputs.classes, min_duration, max_duration, include_still),
        clips=clips,
        clip_settings=clip_settings,
        redactor=redactor,
        force=force,
    )
    if should_print_tables(output, quiet=quiet):
        _print_events(events, survey.cameras, is_saved=bool(output))
    if count := survey.stationary_count:
        survey.add_note(
            f"{count:,} stationary {'object was' if count == 1 else 'objects were'} left out; "
            "--include-still lists them."
        )
    if clips:
        survey.add_note(f"Open {clips / EVENT_PAGE_NAME} to browse the events.")
    finish_survey(survey, quiet=quiet)


def _print_events(events: list["Event"], cameras: list["CameraTimeline"], is_saved: bool) -> None:
    printed_events = events[: _MAX_ROWS if is_saved else None]
    for camera, camera_events in groupby(printed_events, lambda event: event.camera):
        click.echo(console.escape_control_characters(f"\n{camera.name}: {camera.summary}\n"))
        header = ("event", "zone", "class", "start", "end", "dwell (s)")
        print_table(header, map(_format_row, camera_events), text_column_count=5)
    for camera in () if events else cameras[:_MAX_ROWS]:
        click.echo(console.escape_control_characters(f"{camera.name}: {camera.summary}"))
    suffix = f"; these are the first {_MAX_ROWS}" if len(printed_events) < len(events) else ""
    click.echo(f"\n{len(events):,} event{'s' * (len(events) != 1)}{suffix}.")


def _format_row(event: "Event") -> tuple[str, ...]:
    times = map(event.camera.format_time, (event.visit.start, event.visit.end))
    return str(event.number), event.visit.zone, event.label, *times, f"{event.dwell_seconds:.1f}"
