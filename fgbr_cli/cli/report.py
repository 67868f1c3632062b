"""`fgbr report`"""

from pathlib import Path

import click

from fgbr_cli.cli import console, options
from fgbr_cli.cli.survey_options import (
    SurveyOptions,
    corrections_option,
    finish_survey,
    input_paths,
    speed_unit_option,
    survey_options,
)
from fgbr_cli.settings.analysis import CountSettings
from fgbr_cli.settings.study import StudySettings

_DEFAULTS = StudySettings()


@click.command("report")
@input_paths
@click.option(
    "-o",
    "--output",
    "outputs",
    type=options.PATH,
    multiple=True,
    required=True,
    help="An .xlsx workbook or an .html page. Repeat it for both.",
)
@click.option("--title", default=_DEFAULTS.title, show_default=True, help="The study's heading.")
@options.bin_length
@corrections_option
@speed_unit_option
@click.option(
    "--thumbnails",
    "max_thumbnails",
    type=click.IntRange(0),
    default=_DEFAULTS.max_thumbnails,
    show_default=True,
    help="How many objects in the page's review have a thumbnail, least certain first.",
)
@click.option("--no-review", is_flag=True, help="Leave the review out of the page, for a client.")
@survey_options(lines=True)
@options.force
@options.quiet
def command(
    paths: tuple[Path, ...],
    outputs: tuple[Path, ...],
    title: str,
    bin_seconds: float,
    corrections_path: Path | None,
    speed_unit: str,
    max_thumbnails: int,
    no_review: bool,
    inputs: SurveyOptions,
    force: bool,
    quiet: bool,
) -> None:
    """Write a traffic study as an Excel workbook, or as a page with a review of each object.

    It has counts by time, class and movement, a turning-movement diagram, peak hours, speeds,
    coverage and the method. The inputs are those of `fgbr count`.

    \b
    Example:
      fgbr report road.json --scene junction.toml -o study.html
      fgbr report road.json --scene junction.toml --corrections corrections.csv -o study.xlsx
    """
    from fgbr_cli.analysis.corrections import read_corrections
    from fgbr_cli.analysis.study.writer import save_study
    from fgbr_cli.reporting.pages import format_quantity

    corrections = read_corrections(corrections_path) if corrections_path else None
    survey = inputs.open_survey(paths, "report", quiet=quiet)
    counts = save_study(
        survey,
        outputs,
        count_settings=CountSettings(bin=bin_seconds, classes=inputs.classes),
        settings=StudySettings(
            title=title,
            speed_unit=speed_unit,
            has_review=not no_review,
            max_thumbnails=max_thumbnails,
        ),
        corrections=corrections,
        force=force,
    )
    object_ids = {counted.object_id for counted in counts.objects if not counted.is_rejected}
    summary = f"{format_quantity(len(object_ids), 'object')} counted"
    if corrections:
        summary += (
            f"; {counts.reclassified_count:,} reclassified, {counts.rejected_count:,} rejected"
        )
    console.print_message(f"{summary}. Wrote {' and '.join(map(str, outputs))}", quiet=quiet)
    finish_survey(survey, quiet=quiet)
