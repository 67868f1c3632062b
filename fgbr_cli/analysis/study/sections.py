"""One camera's part of a study, with its summary, movements, flow and coverage."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta

from fgbr_cli.analysis.count_charts import build_count_panels
from fgbr_cli.analysis.study.bin_tables import build_bin_tables
from fgbr_cli.analysis.study.camera_data import CameraData
from fgbr_cli.analysis.study.cells import (
    COVERAGE_COLUMN,
    TOTAL_COLUMN,
    create_class_columns,
    sum_classes,
    to_time_cell,
)
from fgbr_cli.analysis.study.peak_hours import (
    build_peak_hours,
    find_subject_peaks,
    iterate_peak_figures,
)
from fgbr_cli.analysis.study.speeds import build_speeds, iterate_speed_figures
from fgbr_cli.reporting.charts import draw_bar_chart
from fgbr_cli.reporting.pages import format_quantity
from fgbr_cli.reporting.site_diagram import draw_site_plan, draw_turning_movements
from fgbr_cli.reporting.study import (
    Block,
    CameraStudy,
    Cell,
    CellFormat,
    Chart,
    Column,
    Section,
    Table,
    format_cell,
)
from fgbr_cli.timestamps.clock import format_offset

_MIN_UNREMARKED_COVERAGE = 0.99


def build_camera_study(data: CameraData) -> CameraStudy:
    peaks = find_subject_peaks(data)
    sections = {
        "Summary": _build_summary(data),
        "Movements": _build_movements(data),
        "Peak hours": build_peak_hours(data, peaks),
        "Speeds": build_speeds(data),
        "Flow over time": _build_flow_charts(data),
        "Coverage": _build_coverage(data),
    }
    coverage = format_cell(data.coverage, CellFormat.PERCENT)
    key_figures = [
        *(
            (f"{len({counted.object_id for counted in objects}):,}", f"{group} counted")
            for group, objects in data.objects_by_group.items()
        ),
        *iterate_peak_figures(data, peaks or ()),
        *iterate_speed_figures(data),
        (format_offset(data.readable_seconds, 0), f"of video, {coverage} of the period"),
    ]
    return CameraStudy(
        data.camera.name,
        _describe_period(data),
        key_figures,
        [Section(title, items) for title, blocks in sections.items() if (items := [*blocks])],
        build_bin_tables(data),
    )


def _describe_period(data: CameraData) -> str:
    camera = data.camera
    start, end = data.start, data.end
    first, last = (format_cell(to_time_cell(camera, t), CellFormat.TIME) for t in (start, end))
    if not camera.has_clock_time:
        return f"{first} to {last}. Times count from the start of the recording."
    clock = f"Times are in {camera.timezone}" if camera.timezone else "Times are the recorder's"
    return f"{first} to {last}. {clock}."


def _build_summary(data: CameraData) -> Iterator[Block]:
    lines, layout = data.lines, data.camera.layout
    if not layout.lines and not layout.zones:
        yield "The scene has no lines or zones for this camera, so nothing was counted."
        return
    if data.coverage < _MIN_UNREMARKED_COVERAGE:
        yield (
            f"There is video for only {format_cell(data.coverage, CellFormat.PERCENT)} of "
            "the period. The counts are of that video, and are not totals for the period."
        )
    line_totals = {route: lines.sum_route(route) for route in lines.routes}
    note = "Lines are yellow, with the total in each direction." if layout.lines else ""
    note += " Zones are blue." * bool(layout.zones)
    note += " Hatched regions are ignored." * bool(layout.ignored)
    yield Chart("Site", draw_site_plan(layout, line_totals), note.strip(), data.background)
    rows: list[list[Cell]] = []
    for line in layout.lines:
        routes = [(line.name, direction) for direction in line.directions]
        rows += [[*route, *sum_classes(lines, [route])] for route in routes]
        rows.append([line.name, "both", *sum_classes(lines, routes)])
    if rows:
        columns = create_class_columns(lines, "Line", "Direction")
        yield Table("Line crossings by class", columns, rows, total_row_step=3)


def _build_movements(data: CameraData) -> Iterator[Block]:
    movements, unmatched = data.movements, data.unmatched
    # Lines that nothing links, such as those of two carriageways, are not a junction's arms.
    is_unlinked = data.camera.layout.has_default_line_arms and not movements.tally
    if is_unlinked or not movements.routes:
        return
    arms = [arm for arm, _ in unmatched.routes]
    groups = [
        group
        for group, objects in data.objects_by_group.items()
        if any(counted.kind == "movement" for counted in objects)
    ]
    for group in groups:
        objects = data.objects_by_group[group]
        totals = Counter(counted.route for counted in objects if counted.kind == "movement")
        figure, background = draw_turning_movements(data.camera.layout, totals, data.background)
        note = "Arrows are schematic. Each has its origin's colour, and its count at its tail."
        yield Chart(f"Turning movements of {group}", figure, note, background)
        rows: list[list[Cell]] = []
        for title, origins in (*((arm, [arm]) for arm in arms), ("Total", arms)):
            counts = [sum(totals[origin, arm] for origin in origins) for arm in arms]
            rows.append([title, *counts, sum(counts)])
        columns = [Column("From \\ to", CellFormat.TEXT), *map(Column, arms), TOTAL_COLUMN]
        title = f"Origin-destination matrix of {group}"
        yield Table(title, columns, rows, "The diagonal holds U-turns.", len(rows))
    rows = [[*route, *sum_classes(movements, [route])] for route in movements.routes]
    rows.append(["Total", "", *sum_classes(movements, movements.routes)])
    columns = create_class_columns(movements, "From", "To")
    yield Table("Movements by class", columns, rows, total_row_step=len(rows))
    rows = [[route[0], *sum_classes(unmatched, [route])] for route in unmatched.routes]
    rows.append(["Total", *sum_classes(unmatched, unmatched.routes)])
    note = (
        "These are in no movement: they stopped or left elsewhere, were hidden on the way, "
        "or were in view when the video started or ended."
    )
    columns = create_class_columns(unmatched, "Arm")
    yield Table("Moving objects that reached one arm only", columns, rows, note, len(rows))


def _build_flow_charts(data: CameraData) -> Iterator[Block]:
    if len(data.lines.bins) < 2:
        return
    for title, table, routes, title_format in data.iterate_tables():
        entries = [(table, route, title_format) for route in routes]
        panels = build_count_panels(entries, data.settings.max_chart_panels)
        note = f"The {len(panels)} busiest of {len(routes)}." * (len(panels) < len(routes))
        column_count = 1 if len(panels) <= 2 else 2
        figure = draw_bar_chart(panels, column_count=column_count, width=9)
        yield Chart(f"{title} in each bin", figure, note)


def _build_coverage(data: CameraData) -> Iterator[Block]:
    camera = data.camera
    gaps = [(a, b) for a, b in data.clip(camera.find_missing_intervals()) if b > a]
    period_columns = [Column("From", CellFormat.TIME), Column("To", CellFormat.TIME)]
    duration_column = Column("Duration", CellFormat.TIME_OF_DAY)
    columns = [*period_columns, duration_column._replace(title="Video"), COVERAGE_COLUMN]
    row: list[Cell] = [
        *(to_time_cell(camera, time) for time in (data.start, data.end)),
        *(timedelta(seconds=data.readable_seconds), data.coverage, len(gaps)),
    ]
    note = "Counts are never scaled up for missing video."
    yield Table("Video that was analysed", [*columns, Column("Gaps")], [row], note)
    longest_gaps = sorted(gaps, key=lambda gap: gap[0] - gap[1])[: data.settings.max_listed_gaps]
    rows: list[list[Cell]] = [
        [to_time_cell(camera, start), to_time_cell(camera, end), timedelta(seconds=end - start)]
        for start, end in sorted(longest_gaps)
    ]
    if rows:
        note = f"The {len(rows)} longest of {format_quantity(len(gaps), 'gap')}."
        columns = [*period_columns, duration_column]
        yield Table("Gaps", columns, rows, note * (len(rows) < len(gaps)))
