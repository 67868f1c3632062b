"""The tables by time in the appendix of a study's page."""

from fgbr_cli.analysis.study.camera_data import CameraData
from fgbr_cli.analysis.study.cells import (
    COVERAGE_COLUMN,
    create_class_columns,
    get_bin_cells,
    to_time_cell,
)
from fgbr_cli.reporting.study import Cell, CellFormat, Column, Table

_MAX_ROUTE_COLUMNS = 8  # that fit across a printed page


def build_bin_tables(data: CameraData) -> list[Table] | None:
    """Return tables by route and by class, or None if they exceed `max_page_cells`."""
    entries = list(data.iterate_tables())
    counted_starts = {key[0] for _, table, _, _ in entries for key in table.tally}
    bins = [b for b in data.lines.bins if b.readable_seconds or b.start in counted_starts]
    column_count = sum(len(routes) * (len(table.classes) + 4) for _, table, routes, _ in entries)
    if len(bins) * column_count > data.settings.max_page_cells:
        return None
    is_whole_minutes = not any(time_bin.start % 60 for time_bin in data.lines.bins)
    start_column = Column("Bin start", CellFormat.MINUTE if is_whole_minutes else CellFormat.TIME)
    note = "Bins without video are omitted." * (len(bins) < len(data.lines.bins))

    def create_table(title: str, columns: list[Column], rows: list[list[Cell]]) -> Table:
        totals = [sum(filter(None, values)) for values in zip(*rows, strict=True)]
        rows = [
            [to_time_cell(data.camera, time_bin.start), *row, time_bin.coverage]
            for time_bin, row in zip(bins, rows, strict=True)
        ]
        rows.append(["Total", *totals, ""])
        return Table(title, [start_column, *columns, COVERAGE_COLUMN], rows, note, len(rows))

    route_tables, class_tables = [], []
    for title, table, routes, title_format in entries:
        cells = {route: [get_bin_cells(table, b, route) for b in bins] for route in routes}
        for index in range(0, len(routes), _MAX_ROUTE_COLUMNS):
            chunk = routes[index : index + _MAX_ROUTE_COLUMNS]
            columns = [Column(title_format.format(*route)) for route in chunk]
            rows = [[cells[route][row][-1] for route in chunk] for row in range(len(bins))]
            suffix = " (continued)" if index else ""
            route_tables.append(create_table(f"{title}, all classes{suffix}", columns, rows))
        class_tables += [
            create_table(title_format.format(*route), create_class_columns(table), cells[route])
            for route in routes
            if len(bins) > 1 and table.sum_route(route)
        ]
    return route_tables + class_tables
