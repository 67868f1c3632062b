"""`fgbr count`"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fgbr_cli.cli import console, options
from fgbr_cli.cli.survey_options import (
    SurveyOptions,
    corrections_option,
    finish_survey,
    input_paths,
    print_table,
    should_print_tables,
    speed_unit_option,
    survey_options,
)
from fgbr_cli.settings.analysis import CountSettings

if TYPE_CHECKING:
    from fgbr_cli.analysis.counting import CountTable

_MAX_ROWS = 50  # when the counts are saved too, a longer table shows only its totals
_MAX_CAMERAS = 10  # that are printed, when the counts are saved too


@click.command("count")
@input_paths
@options.output_option(
    "Save the counts as CSV; - prints that instead of the table.", required=False
)
@options.bin_length
@click.option(
    "--movements", type=options.PATH, help="Save the counts from zone to zone, or line to line."
)
@click.option(
    "--objects", type=options.PATH, help="Save a row for each counted object, with its speed."
)
@corrections_option
@speed_unit_option
@click.option("--chart", type=options.PATH, help="Save a bar chart: .png, .svg or .pdf.")
@survey_options()
@options.force
@options.quiet
def command(
    paths: tuple[Path, ...],
    output: Path | None,
    bin_seconds: float,
    movements: Path | None,
    objects: Path | None,
    corrections_path: Path | None,
    speed_unit: str,
    chart: Path | None,
    inputs: SurveyOptions,
    force: bool,
    quiet: bool,
) -> None:
    """Count what crosses lines, or moves from zone to zone, by class and time.

    Each input is a video, a directory of images, a file of saved detections, or a directory of
    videos or of saved detections. Coordinates are pixels, or fractions of the frame.

    \b
    Example:
      fgbr count road.mp4 --line north:0,300,640,300 -o counts.csv
      fgbr count saved/*.json --scene junction.toml --bin 1h --objects objects.csv -o counts.csv
    """
    from fgbr_cli.analysis.reports import save_counts

    survey = inputs.open_survey(paths, "count", quiet=quiet)
    counts = save_counts(
        survey,
        output,
        settings=CountSettings(bin=bin_seconds, classes=inputs.classes),
        movements=movements,
        chart=chart,
        objects=objects,
        corrections=corrections_path,
        speed_unit=speed_unit,
        force=force,
    )
    if should_print_tables(output, movements, objects, quiet=quiet):
        tables = list(zip(counts.lines, counts.movements, strict=True))
        for line_table, movement_table in tables[: _MAX_CAMERAS if output else None]:
            camera = line_table.camera
            click.echo(console.escape_control_characters(f"\n{camera.name}: {camera.summary}"))
            _print_counts(line_table, ("line", "direction"), is_saved=bool(output))
            _print_counts(movement_table, ("from", "to"), is_saved=bool(output or movements))
        if output and len(tables) > _MAX_CAMERAS:
            click.echo(f"\nThe file has {len(tables) - _MAX_CAMERAS:,} more cameras.")
    finish_survey(survey, quiet=quiet)


def _print_counts(table: "CountTable", route_columns: tuple[str, str], is_saved: bool) -> None:
    if table.routes:
        click.echo()
        shows_bins = not is_saved or len(table.bins) * len(table.routes) <= _MAX_ROWS
        header = ("bin", *route_columns, *table.classes, "total", "video in bin")
        print_table(header, _iterate_rows(table, shows_bins), text_column_count=3)
        if not shows_bins:
            click.echo(f"The file has each of the {len(table.bins):,} bins.")


def _iterate_rows(table: "CountTable", shows_bins: bool) -> Iterator[list[str]]:
    for time_bin in table.bins if shows_bins else ():
        start, length = table.camera.format_time(time_bin.start, 0), time_bin.end - time_bin.start
        for route in table.routes:
            counts = [table.get_count(time_bin, route, label) for label in table.classes]
            yield [start, *route, *_format_cells(counts, time_bin.readable_seconds, length)]
    if len(table.bins) > 1 or not shows_bins:
        readable_seconds = sum(time_bin.readable_seconds for time_bin in table.bins)
        length = sum(time_bin.end - time_bin.start for time_bin in table.bins)
        for route in table.routes:
            counts = [table.totals[route, label] for label in table.classes]
            yield ["all", *route, *_format_cells(counts, readable_seconds, length)]


def _format_cells(counts: list[int], readable_seconds: float, length: float) -> list[str]:
    is_known = readable_seconds > 0 or any(counts)
    cells = [str(count) if is_known else "-" for count in (*counts, sum(counts))]
    if readable_seconds >= 0.9999 * length:
        return [*cells, "all"]
    # A partial bin never reads as empty or as full.
    rounded_seconds = min(max(round(readable_seconds), 1), length - 1)
    duration = console.format_duration(rounded_seconds) if rounded_seconds else "<0:01"
    return [*cells, duration if readable_seconds else "none"]
