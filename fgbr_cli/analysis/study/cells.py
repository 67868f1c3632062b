"""The cells and columns that the tables of a study share."""

from collections.abc import Sequence
from datetime import timedelta

from fgbr_cli.analysis.cameras import CameraTimeline
from fgbr_cli.analysis.count_charts import LINE_TITLE, MOVEMENT_TITLE
from fgbr_cli.analysis.counting import CountTable, Route, TimeBin
from fgbr_cli.reporting.study import Cell, CellFormat, Column

TOTAL_COLUMN = Column("Total", is_total=True)
COVERAGE_COLUMN = Column("Coverage", CellFormat.PERCENT)


def to_time_cell(camera: CameraTimeline, time: float) -> Cell:
    if (clock_time := camera.to_datetime(time)) is None:
        return timedelta(seconds=time)
    return clock_time.replace(tzinfo=None) if camera.timezone else clock_time


def describe_route(kind: str, route: Route) -> str:
    return (LINE_TITLE if kind == "crossing" else MOVEMENT_TITLE).format(*route)


def get_bin_cells(table: CountTable, time_bin: TimeBin, route: Route) -> list[Cell]:
    """Return the count of each class and their total, or None for each if there was no video."""
    counts = [table.get_count(time_bin, route, label) for label in table.classes]
    is_known = time_bin.readable_seconds > 0 or any(counts)
    return [count if is_known else None for count in (*counts, sum(counts))]


def sum_classes(table: CountTable, routes: Sequence[Route]) -> list[int]:
    """Return each class's count over `routes`, and their total."""
    counts = [sum(table.totals[route, label] for route in routes) for label in table.classes]
    return [*counts, sum(counts)]


def create_class_columns(table: CountTable, *text_titles: str) -> list[Column]:
    text_columns = [Column(title, CellFormat.TEXT) for title in text_titles]
    return [*text_columns, *(Column(label.capitalize()) for label in table.classes), TOTAL_COLUMN]
