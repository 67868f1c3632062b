"""The flat tables of a study's workbook: its bins and its objects."""

from collections.abc import Iterable, Iterator, Sequence

from fgbr_cli.analysis.counting import CountedObject, Counts, CountTable
from fgbr_cli.analysis.study.cells import get_bin_cells, to_time_cell
from fgbr_cli.reporting.study import Cell, CellFormat, Column, DataSheet
from fgbr_cli.settings.analysis import SPEED_UNITS, TABLE_LABELS
from fgbr_cli.settings.classes import CLASSES
from fgbr_cli.settings.study import StudySettings


def list_classes(tables: Iterable[CountTable]) -> list[str]:
    return sorted({label for table in tables for label in table.classes}, key=TABLE_LABELS.index)


def build_data_sheets(counts: Counts, settings: StudySettings) -> Iterator[DataSheet]:
    """Yield the flat tables, whose columns are named as in the CSV files of `count`."""
    for title, tables, route_titles in (
        ("Line bins", counts.lines, ("line", "direction")),
        ("Movement bins", counts.movements, ("from", "to")),
    ):
        classes = list_classes(tables)
        columns = [
            Column("camera", CellFormat.TEXT),
            *(Column(name, CellFormat.TIME) for name in ("bin_start", "bin_end")),
            *(Column(name, CellFormat.TEXT) for name in route_titles),
            *map(Column, classes),
            Column("total", is_total=True),
            Column("coverage", CellFormat.PERCENT),
        ]
        if any(table.routes for table in tables):
            yield DataSheet(title, columns, _iterate_bin_rows(tables, classes))
    text_titles = ("line", "direction", "from", "to", "class", "rejected")
    columns = [
        *(Column(name, CellFormat.TEXT) for name in ("object", "camera")),
        Column("time", CellFormat.TIME),
        *(Column(name, CellFormat.TEXT) for name in text_titles),
        Column(f"speed_{settings.speed_unit}", CellFormat.ONE_DECIMAL),
        Column("confidence", CellFormat.TWO_DECIMALS),
        *(Column(name, CellFormat.TEXT) for name in ("detected_class", "file")),
        Column("file_offset_s", CellFormat.ONE_DECIMAL),
    ]
    rows = (_build_object_row(counted, settings.speed_unit) for counted in counts.objects)
    yield DataSheet("Objects", columns, rows, {"class": CLASSES, "rejected": ("yes",)})


def _iterate_bin_rows(tables: Sequence[CountTable], classes: list[str]) -> Iterator[list[Cell]]:
    for table in tables:
        for time_bin in table.bins:
            times = [to_time_cell(table.camera, time) for time in (time_bin.start, time_bin.end)]
            for route in table.routes:
                *class_counts, total = get_bin_cells(table, time_bin, route)
                counts_by_class = dict(zip(table.classes, class_counts, strict=True))
                counts = map(counts_by_class.get, classes)
                yield [table.camera.name, *times, *route, *counts, total, time_bin.coverage]


def _build_object_row(counted: CountedObject, speed_unit: str) -> list[Cell]:
    speed = counted.speed_kmh
    return [
        counted.object_id,
        counted.camera.name,
        to_time_cell(counted.camera, counted.time),
        *(
            (*counted.route, None, None)
            if counted.kind == "crossing"
            else (None, None, *counted.route)
        ),
        counted.label,
        "yes" if counted.is_rejected else None,
        None if speed is None else speed * SPEED_UNITS[speed_unit],
        counted.confidence,
        counted.detected_label,
        *locate_in_file(counted),
    ]


def locate_in_file(counted: CountedObject) -> tuple[str, float]:
    """Return the name of the object's video and its offset in it. A client sees no directory."""
    span = counted.camera.get_span_at(counted.time)
    path = span.recording.video_path or span.recording.path
    return path.name, max(counted.time - span.origin, 0.0)
