"""`fgbr search`"""

import sys
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fgbr_cli.cli import console, options
from fgbr_cli.cli.survey_options import (
    SurveyOptions,
    clip_options,
    input_paths,
    print_table,
    should_print_tables,
    survey_options,
)
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.analysis import ClipSettings
from fgbr_cli.settings.classes import CLASSES, COLORS
from fgbr_cli.settings.rendering import RedactionSettings
from fgbr_cli.storage.atomic import check_output

if TYPE_CHECKING:
    from fgbr_cli.analysis.search import Matches
    from fgbr_cli.analysis.survey import Survey

_MAX_PRINTED_ROWS = 20  # when the matches are saved too
_MAX_UNSAVED_ROWS = 100  # formatting a table takes about 1 ms a row
_PRINTED_COLUMN_COUNT = 8
_COLOR_SYNONYMS = {"grey": "gray", "silver": "gray", "beige": "brown", "infrared": "monochrome"}


def _parse_colors(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...]:
    words = ",".join(values).lower().replace(",", " ").split()
    names = tuple(_COLOR_SYNONYMS.get(word, word) for word in words)
    if unknown := [name for name in names if name not in COLORS]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(COLORS)}")
    return names


@click.command("search")
@input_paths
@options.output_option(
    "Save the matches as CSV; - prints that instead of the table.", required=False
)
@click.option(
    "--color",
    "colors",
    metavar="NAME,...",
    multiple=True,
    callback=_parse_colors,
    help=f"A vehicle's body or a person's upper clothing: {', '.join(COLORS[2:])}.",
)
@click.option(
    "--lower-color",
    "lower_colors",
    metavar="NAME,...",
    multiple=True,
    callback=_parse_colors,
    help="A person's lower clothing.",
)
@click.option(
    "--camera", "cameras", metavar="NAME", multiple=True, help="A camera's name, or a pattern."
)
@click.option(
    "--direction",
    "directions",
    metavar="NAME",
    multiple=True,
    help="A direction of a line, or left, right, up or down in the image.",
)
@click.option("--moving-only", is_flag=True, help="Omit objects that never moved.")
@click.option(
    "--clips",
    type=options.PATH,
    metavar="DIR",
    help="Save a thumbnail and a clip of each match here, and index.html to browse them.",
)
@clip_options
@options.redaction_options
@survey_options(lines=True)
@options.force
@options.quiet
def command(
    paths: tuple[Path, ...],
    output: Path | None,
    colors: tuple[str, ...],
    lower_colors: tuple[str, ...],
    cameras: tuple[str, ...],
    directions: tuple[str, ...],
    moving_only: bool,
    clips: Path | None,
    clip_settings: ClipSettings,
    redaction: RedactionSettings | None,
    inputs: SurveyOptions,
    force: bool,
    quiet: bool,
) -> None:
    """Find objects by class, color, camera, zone, direction and clock time.

    Each input is a file of saved detections, a video, or a directory of either. The first search
    indexes them, and later ones read only the index. --zone and --line keep the objects that
    visited or crossed that shape; a bare NAME selects one from --scene.

    \b
    Example:
      fgbr search results/ --classes car --color red --after 22:00 --clips red -o matches.csv
      fgbr search results/ --scene yard.toml --line gate --direction in --classes person
    """
    if redaction and not clips:
        raise click.UsageError("--redact needs --clips")
    from fgbr_cli.analysis import reports
    from fgbr_cli.analysis.search import MATCH_COLUMNS, SearchQuery, find_matches
    from fgbr_cli.analysis.search_index import IndexCache, build_index
    from fgbr_cli.analysis.time_range import TimeRange
    from fgbr_cli.storage.event_files import EVENT_PAGE_NAME

    query = SearchQuery(
        classes=inputs.classes,
        colors=colors,
        lower_colors=lower_colors,
        cameras=cameras,
        zones=tuple(map(_get_shape_name, inputs.shapes.zones)),
        lines=tuple(map(_get_shape_name, inputs.shapes.lines)),
        directions=directions,
        time_range=TimeRange(inputs.after, inputs.before),
        moving_only=moving_only,
    )
    inputs = _remove_query(inputs)

    @cache
    def open_survey() -> "Survey":
        return inputs.open_survey(paths, "search", quiet=quiet)

    dependencies = inputs.shapes.scene_path, inputs.detection.weights, inputs.video
    index_cache = IndexCache(paths, (inputs, options.is_explicit("conf")), dependencies)
    index = index_cache.load()
    if output and output != reports.STDOUT:
        files = map(Path, index.header.files) if index else open_survey().files
        if not (clips and not clips.exists() and clips.resolve() == output.parent.resolve()):
            check_output(output, force=force, inputs=[*files, *dependencies])
        if output.suffix.lower() != ".csv":
            raise FgbrError("should be a file that ends in .csv", path=output)
    if clips:
        reports.check_clips_directory(open_survey(), clips, force)
    is_selection = options.is_explicit("classes")
    if is_selection and not (index and set(query.classes) <= set(index.header.common_classes)):
        open_survey().check_classes(query.classes)
    if index is None:
        index = build_index(open_survey(), index_cache.fingerprint)
        index_cache.save(index)

    matches = find_matches(index, query)
    notes, failures = list(index.header.notes), index.header.failures + matches.failures
    media, media_directory = {}, Path()
    if clips:
        survey, redactor = open_survey(), None
        if redaction:
            from fgbr_cli.analysis.redaction import Redactor

            redactor = Redactor(redaction, inputs.detection)
        survey.failures = failures  # `save_clips` appends to it
        events = matches.create_events(survey)
        media = reports.save_clips(
            survey, events, clips, clip_settings, redactor=redactor, noun="match", force=force
        )
        media_directory = reports.get_media_directory(clips, output or reports.STDOUT)
        notes.append(f"Open {clips / EVENT_PAGE_NAME} to browse the matches.")
    if output:
        rows = matches.iterate_rows(media, media_directory)
        reports.save_table(output, MATCH_COLUMNS, rows, force)
    if should_print_tables(output, quiet=quiet):
        _print_matches(matches, _MAX_PRINTED_ROWS if output else _MAX_UNSAVED_ROWS)
    for note in notes:
        console.print_message(note, quiet=quiet)
    _exit_with_status(matches, failures)


def _get_shape_name(text: str) -> str:
    """The name in NAME or NAME:x1,y1,..."""
    return text.rpartition(":")[0].strip() or text


def _remove_query(inputs: SurveyOptions) -> SurveyOptions:
    """Drop the options that only filter, so that one index serves every query."""
    shapes = replace(
        inputs.shapes,
        lines=tuple(text for text in inputs.shapes.lines if ":" in text),
        zones=tuple(text for text in inputs.shapes.zones if ":" in text),
    )
    detection = replace(inputs.detection, classes=CLASSES)
    return replace(inputs, shapes=shapes, detection=detection, after=None, before=None)


def _print_matches(matches: "Matches", max_rows: int) -> None:
    from fgbr_cli.analysis.search import MATCH_COLUMNS

    count = len(matches.objects)
    if count:
        rows = islice(matches.iterate_rows(), max_rows)
        cells = ([str(cell) for cell in row[:_PRINTED_COLUMN_COUNT]] for row in rows)
        print_table(MATCH_COLUMNS[:_PRINTED_COLUMN_COUNT], cells, _PRINTED_COLUMN_COUNT)
    suffix = f"; these are the first {max_rows:,}" if count > max_rows else ""
    click.echo(f"\n{count:,} of {len(matches.index.objects):,} objects match{suffix}.")


def _exit_with_status(matches: "Matches", failures: list[str]) -> None:
    """Print the warnings, and exit with status 3 if any video was not searched."""
    header = matches.index.header
    for warning in (*header.warnings, *matches.warnings, *failures):
        console.print_warning(warning)
    for path, gaps in matches.gaps:
        console.print_gap_warnings(path, gaps)
    if failures or matches.gaps:
        sys.exit(console.EXIT_GAPS)
