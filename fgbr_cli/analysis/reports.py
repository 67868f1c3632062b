"""The complete jobs: from a survey to the files that hold its counts or its events."""

import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fgbr_cli.analysis import tables
from fgbr_cli.analysis.corrections import read_corrections
from fgbr_cli.analysis.counting import Counts, count_objects
from fgbr_cli.analysis.events import Event, find_events
from fgbr_cli.analysis.survey import Survey
from fgbr_cli.errors import FgbrError
from fgbr_cli.reporting.spreadsheet import Cell, write_csv
from fgbr_cli.settings.analysis import ClipSettings, CountSettings, EventSettings
from fgbr_cli.settings.formats import CHART_SUFFIXES
from fgbr_cli.storage.atomic import (
    PARTIAL_PREFIX,
    attribute_errors,
    check_output,
    replace_file,
    write_output,
)
from fgbr_cli.storage.event_files import EVENT_PAGE_NAME, list_event_media

if TYPE_CHECKING:
    from fgbr_cli.reporting.clips import EventMedia, Redactor

STDOUT = Path("-")
CSV_SUFFIXES = (".csv",)


def save_counts(
    survey: Survey,
    output: Path | None,
    *,
    settings: CountSettings | None = None,
    movements: Path | None = None,
    chart: Path | None = None,
    objects: Path | None = None,
    corrections: Path | None = None,
    speed_unit: str = "kmh",
    force: bool = False,
) -> Counts:
    """Count the survey's crossings and movements, and save them. A CSV path of `-` is stdout.

    Args:
        output: The CSV of crossings or, if the scene has no line, of movements.
        movements: The CSV of movements from arm to arm.
        chart: A bar chart: .png, .svg or .pdf.
        objects: The CSV with a row for each crossing and movement.
        corrections: An edited object list, whose changes apply to every output.
        speed_unit: "kmh" or "mph".
        force: Replace existing outputs.
    """
    scene, settings = survey.scene, settings or CountSettings()
    if not scene.has_movements and not scene.has_lines:
        raise FgbrError(
            "there is nothing to count; the scene needs a line, or two or more zones",
            parameter="line",
        )
    if movements and not scene.has_movements:
        raise FgbrError("movements need two or more zones or lines", parameter="movements")
    outputs = [(path, CSV_SUFFIXES) for path in (output, movements, objects)]
    check_outputs(survey, force, [*outputs, (chart, CHART_SUFFIXES)], [corrections])
    settings = replace(
        settings,
        keep_objects=settings.keep_objects or objects is not None,
        line_movements=settings.line_movements or movements is not None,
    )
    counts = count_objects(survey, settings, read_corrections(corrections) if corrections else None)
    if output and scene.has_lines:
        save_table(output, tables.LINE_COLUMNS, tables.iterate_count_rows(counts.lines), force)
    for path in filter(None, (movements, None if scene.has_lines else output)):
        save_table(
            path, tables.MOVEMENT_COLUMNS, tables.iterate_count_rows(counts.movements), force
        )
    if objects:
        rows = (tables.build_object_row(counted, speed_unit) for counted in counts.objects)
        save_table(objects, tables.get_object_columns(speed_unit), rows, force)
    if chart:
        from fgbr_cli.analysis.count_charts import save_count_chart

        with write_output(chart, force=force) as temporary_path:
            if omitted_count := save_count_chart(temporary_path, counts):
                survey.warnings.append(f"{chart}: omits the {omitted_count} quietest of its panels")
    _add_count_notes(survey, counts, corrections)
    return counts


def save_events(
    survey: Survey,
    output: Path | None,
    *,
    settings: EventSettings | None = None,
    clips: Path | None = None,
    clip_settings: ClipSettings | None = None,
    redactor: "Redactor | None" = None,
    force: bool = False,
) -> list[Event]:
    """Find the survey's events, and save them.

    Args:
        output: The CSV of events; `-` is stdout.
        clips: The directory for a thumbnail and a clip of each event, and a page that shows them.
        redactor: Hides people and vehicles in the thumbnails and clips.
        force: Replace existing outputs.
    """
    with _create_work_directory(clips) if clips else nullcontext():  # `output` may be in `clips`
        check_outputs(survey, force, [(output, CSV_SUFFIXES)])
    if clips:
        check_clips_directory(survey, clips, force)
    events = find_events(survey, settings)
    media, media_directory = {}, Path()
    if clips:
        media = save_clips(survey, events, clips, clip_settings, redactor=redactor, force=force)
        media_directory = get_media_directory(clips, output or STDOUT)
    if output:
        rows = (tables.build_event_row(e, media.get(e.number), media_directory) for e in events)
        save_table(output, tables.EVENT_COLUMNS, rows, force)
    return events


def save_clips(
    survey: Survey,
    events: Sequence[Event],
    directory: Path,
    settings: ClipSettings | None = None,
    *,
    redactor: "Redactor | None" = None,
    noun: str = "event",
    force: bool = False,
) -> "dict[int, EventMedia]":
    """Save the thumbnails, the clips and their page, and return the file names by event number."""
    from fgbr_cli.analysis.presentation import cut_clips, write_event_page

    with _create_work_directory(directory) as work_directory:
        with survey.progress("clips", len(events)) as advance:
            settings = settings or ClipSettings()
            media = cut_clips(events, work_directory, settings, survey.failures, advance, redactor)
        with (work_directory / EVENT_PAGE_NAME).open("w", encoding="utf-8") as stream:
            write_event_page(stream, events, media, survey.cameras, survey.failures, noun)
        _publish_clips(work_directory, directory, survey.files, force)
    return media


def get_media_directory(clips_directory: Path, table_path: Path) -> Path:
    """Return the clips' directory as a table at `table_path` should refer to it."""
    with suppress(ValueError):  # it is on another drive
        return Path(os.path.relpath(clips_directory.resolve(), table_path.resolve().parent))
    return clips_directory


def save_table(
    path: Path, columns: Sequence[str], rows: Iterable[Sequence[Cell]], force: bool
) -> None:
    """Write a CSV file atomically, or print it if `path` is `-`."""
    if path == STDOUT:
        write_csv(sys.stdout, columns, rows)
        sys.stdout.flush()
        return
    with (
        write_output(path, force=force) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as stream,
    ):
        write_csv(stream, columns, rows)


def check_outputs(
    survey: Survey,
    force: bool,
    outputs: Sequence[tuple[Path | None, Sequence[str]]],
    other_inputs: Sequence[Path | None] = (),
) -> None:
    """Refuse a bad output before any video is read. Each has a path and its allowed suffixes."""
    used_paths = set()
    for path, suffixes in outputs:
        if path is None:
            continue
        if path != STDOUT or ".csv" not in suffixes:
            check_output(path, force=force, inputs=[*survey.files, *other_inputs])
            if path.suffix.lower() not in suffixes or path.is_dir():
                raise FgbrError(f"should be a file that ends in {' or '.join(suffixes)}", path=path)
        if path.resolve() in used_paths:
            raise FgbrError("is named for two outputs", path=path)
        used_paths.add(path.resolve())


def check_clips_directory(survey: Survey, directory: Path, force: bool) -> None:
    """Refuse what would make `save_clips` fail, before any video is read."""
    if not any(recording.video_path for recording in survey.recordings):
        raise FgbrError(
            "its video was not found", path=survey.recordings[0].path, parameter="video"
        )
    with _create_work_directory(directory):
        check_outputs(survey, force, [(directory / EVENT_PAGE_NAME, (".html",))])


def _add_count_notes(survey: Survey, counts: Counts, corrections: Path | None) -> None:
    if corrections:
        survey.add_note(
            f"{corrections}: {counts.reclassified_count:,} reclassified, "
            f"{counts.rejected_count:,} rejected"
        )
    for table in counts.unmatched:
        totals = {route[0]: table.sum_route(route) for route in table.routes}
        if any(totals.values()):
            survey.add_note(
                f"{table.camera.name}: moving objects that reached one arm only, and so made no "
                f"movement: {', '.join(f'{arm} {total:,}' for arm, total in totals.items())}"
            )


@contextmanager
def _create_work_directory(directory: Path) -> Iterator[Path]:
    """Yield a hidden subdirectory. If `directory` is new and stays empty, it is removed."""
    is_new = not directory.exists()
    if not (existing_path := directory.parent if is_new else directory).is_dir():
        raise FgbrError("is not a directory", path=existing_path)
    directory.mkdir(exist_ok=True)
    try:
        with (
            tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=directory) as name,
            attribute_errors(Path(name), directory),
        ):
            yield Path(name)
    finally:
        if is_new and not any(directory.iterdir()):
            directory.rmdir()


def _publish_clips(work_directory: Path, directory: Path, inputs: list[Path], force: bool) -> None:
    """Replace an earlier run's page and the files that it shows, and no other file."""
    names = [path.name for path in work_directory.iterdir()]
    names.sort(key=lambda name: name == EVENT_PAGE_NAME)  # the page is published last
    stale_names = list_event_media(directory / EVENT_PAGE_NAME).difference(names) if force else ()
    input_paths = {os.path.realpath(path) for path in inputs}
    for name in names:
        target = directory / name
        is_input = os.path.realpath(target) in input_paths
        check_output(target, force=force, inputs=[target] if is_input else [])
    for name in names:
        replace_file(work_directory / name, directory / name)
    for name in stale_names:
        if os.path.realpath(directory / name) not in input_paths:
            (directory / name).unlink(missing_ok=True)
