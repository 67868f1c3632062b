"""What `count`, `events`, `report` and `search` share: their inputs, tables and exit status."""

import functools
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fgbr_cli.cli import console, options
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.analysis import (
    ANCHORS,
    SPEED_UNITS,
    ClipSettings,
    InputSettings,
    TrajectorySettings,
)
from fgbr_cli.settings.classes import CLASSES, LABELS
from fgbr_cli.settings.clock import ClockSettings
from fgbr_cli.settings.detection import DetectionSettings

if TYPE_CHECKING:
    from fgbr_cli.analysis.survey import Survey
    from fgbr_cli.pipeline.pipeline import Pipeline
    from fgbr_cli.scene.shapes import Scene
    from fgbr_cli.structures import FrameResult


class ClockTime(click.ParamType[datetime | time]):
    """An ISO 8601 date with an optional time, or a time of day."""

    name = "time"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> datetime | time:
        with suppress(ValueError):
            if re.fullmatch(r"\d\d?:\d\d(:\d\d(\.\d+)?)?", text := value.strip()):
                padded_text = text if text[2] == ":" else f"0{text}"
                return time() if text == "24:00" else time.fromisoformat(padded_text)
            if 1970 < (date_time := datetime.fromisoformat(text)).year < 3000:
                return date_time
        self.fail(f"{value!r} is not a time such as 09:00 or 2024-05-17T09:00", param, ctx)


input_paths = click.argument(
    "paths", metavar="INPUT|DETECTIONS...", type=options.PATH, nargs=-1, required=True
)
anchor_option = click.option(
    "--anchor",
    type=click.Choice(ANCHORS, case_sensitive=False),
    default=TrajectorySettings().anchor,
    show_default=True,
    help="The point of a box that is its object's position.",
)
corrections_option = click.option(
    "--corrections",
    "corrections_path",
    type=options.PATH,
    metavar="FILE.csv",
    help="Apply the changed classes and the rejections in an edited object list.",
)
speed_unit_option = click.option(
    "--speed-unit",
    type=click.Choice(tuple(SPEED_UNITS), case_sensitive=False),
    default="kmh",
    show_default=True,
    help="The unit of speeds, which need a [calibration] in the scene.",
)
clip_options = options.group_options(
    "clip_settings",
    ClipSettings,
    click.option(
        "--pad",
        type=options.SECONDS,
        default=f"{ClipSettings().pad:g}s",
        show_default=True,
        help="The video in a clip before and after the visit.",
    ),
    click.option(
        "--max-clip",
        "max_length",
        type=options.SECONDS,
        default=f"{ClipSettings().max_length / 60:g}m",
        show_default=True,
        help="A longer clip loses its middle; 0 saves only thumbnails.",
    ),
    click.option("--reencode", is_flag=True, help="Encode every clip; never copy H.264."),
)


class _LazyPipeline:
    """Saved detections need no networks, nor the time that it takes to import them."""

    def __init__(self, settings: DetectionSettings) -> None:
        self._settings = settings

    @functools.cached_property
    def _pipeline(self) -> "Pipeline":
        return options.create_pipeline(self._settings)

    @property
    def searched_classes(self) -> tuple[str, ...]:
        return self._pipeline.searched_classes

    def detect(self, video: Any, *, ignored: Any, carry_on: bool) -> Iterator["FrameResult"]:
        return self._pipeline.detect(video, ignored=ignored, carry_on=carry_on)


@dataclass(frozen=True)
class SurveyOptions:
    """The values of the options that `survey_options` adds."""

    shapes: options.ShapeOptions
    clock: ClockSettings
    detection: DetectionSettings
    reading: options.ReadingOptions
    anchor: str
    after: datetime | time | None
    before: datetime | time | None
    video: Path | None

    @property
    def classes(self) -> tuple[str, ...]:
        """The selected classes. Without --classes, objects that have no class are included."""
        return self.detection.classes if options.is_explicit("classes") else LABELS

    def open_survey(
        self,
        paths: Sequence[Path],
        command_name: str,
        *,
        quiet: bool,
        keep_samples: bool = False,
        scene: "Scene | None" = None,
    ) -> "Survey":
        """`scene` replaces the one that the options describe."""
        from fgbr_cli.analysis.survey import Survey
        from fgbr_cli.analysis.time_range import TimeRange

        reading = self.reading
        conf = self.detection.conf if options.is_explicit("conf") else None
        return Survey(
            paths,
            scene or self.shapes.load_scene(),
            # Every class is detected, as riders and corrections depend on the unselected ones.
            pipeline=_LazyPipeline(replace(self.detection, classes=CLASSES)),
            clock_settings=self.clock,
            inputs=InputSettings(
                reading.start, reading.end, reading.fps, conf, self.video, reading.rotate
            ),
            settings=TrajectorySettings(anchor=self.anchor, keep_samples=keep_samples),
            time_range=TimeRange(self.after, self.before),
            progress=console.create_progress_factory(command_name, quiet=quiet),
        )


def survey_options(*, lines: bool = True) -> options.Decorator:
    """Pass `inputs: SurveyOptions`. `lines` enables --line."""
    add_options = options.combine_options(
        options.shape_options(lines=lines),
        anchor_option,
        click.option(
            "--after",
            type=ClockTime(),
            help="Keep results from this clock time on: 2024-05-17T09:00, or 09:00 of each day.",
        ),
        click.option("--before", type=ClockTime(), help="Keep results before this clock time."),
        options.clock_options(consecutive=True),
        click.option("--video", type=options.PATH, help="The video of a file of detections."),
        options.detection_options,
        options.reading_options,
    )

    def decorate(command: options.Command) -> options.Command:
        @functools.wraps(command)
        def invoke_command(
            shapes: options.ShapeOptions,
            clock: ClockSettings,
            detection: DetectionSettings,
            reading: options.ReadingOptions,
            anchor: str,
            after: datetime | time | None,
            before: datetime | time | None,
            video: Path | None,
            **arguments: Any,
        ) -> Any:
            inputs = SurveyOptions(shapes, clock, detection, reading, anchor, after, before, video)
            try:
                return command(inputs=inputs, **arguments)
            except FgbrError as error:
                if error.parameter != "start":
                    raise
                hint = "--start is an offset into each file; for a clock time, use --after"
                raise FgbrError(f"{error.message}. {hint}", path=error.path) from error

        return add_options(invoke_command)

    return decorate


def should_print_tables(output: Path | None, *other_outputs: Path | None, quiet: bool) -> bool:
    """Tables go to stdout, unless a CSV does, or the result is saved and `quiet` is set."""
    return Path("-") not in (output, *other_outputs) and not (quiet and output)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], text_column_count: int
) -> None:
    """The first `text_column_count` columns are left-aligned, and the rest are numbers.

    A rich table would take longer to print a week's rows than it takes to count them.
    """
    from rich.cells import cell_len

    lines = [list(map(console.escape_control_characters, row)) for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        cells = []
        for index, (cell, width) in enumerate(zip(line, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if index < text_column_count else padding + cell)
        click.echo("  ".join(cells).rstrip())


def finish_survey(survey: "Survey", *, quiet: bool) -> None:
    """Print the notes and warnings, and exit with status 3 if any video could not be read."""
    for note in survey.notes:
        console.print_message(note, quiet=quiet)
    for warning in (*survey.warnings, *survey.failures):
        console.print_warning(warning)
    for path, gaps in survey.gaps:
        console.print_gap_warnings(path, gaps)
    if survey.failures or survey.gaps:
        sys.exit(console.EXIT_GAPS)
