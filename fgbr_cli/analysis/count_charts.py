"""Converts counts to the panels of a bar chart."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fgbr_cli.analysis.counting import Counts, CountTable, Route
from fgbr_cli.timestamps.clock import TIME_TOLERANCE

if TYPE_CHECKING:
    from fgbr_cli.reporting.charts import BarPanel

LINE_TITLE, MOVEMENT_TITLE = "{}: {}", "{} \u2192 {}"  # format a route
_MAX_PANELS = 24


def save_count_chart(path: Path, counts: Counts) -> int:
    """Save a bar chart of each route, and return how many of the quietest routes it omits.

    The suffix of `path` selects the image format.
    """
    from fgbr_cli.reporting.charts import draw_bar_chart, save_figure

    lines = [(table, route, LINE_TITLE) for table in counts.lines for route in table.routes]
    movements = [(t, route, MOVEMENT_TITLE) for t in counts.movements for route in t.routes]
    used_movements = [entry for entry in movements if entry[0].sum_route(entry[1])]
    routes = lines + used_movements or movements
    panels = build_count_panels(routes, _MAX_PANELS)
    cameras = list({table.camera for table, _, _ in routes})
    title = f"{cameras[0].name[-40:]}: {cameras[0].summary}" if len(cameras) == 1 else ""
    save_figure(draw_bar_chart(panels, title), path)
    return len(routes) - len(panels)


def build_count_panels(
    routes: Sequence[tuple[CountTable, Route, str]], max_panels: int
) -> list["BarPanel"]:
    """Build panels for the busiest `routes`: each a table, one of its routes and a title format."""
    from fgbr_cli.reporting.charts import BarPanel, TimeAxis

    totals = [table.sum_route(route) for table, route, _ in routes]
    busiest_indices = sorted(range(len(routes)), key=lambda index: -totals[index])[:max_panels]
    has_several_cameras = len({table.camera for table, _, _ in routes}) > 1
    panels = []
    for index in sorted(busiest_indices):
        table, route, title_format = routes[index]
        camera = table.camera
        prefix = f"{camera.name[-38:]}, " if has_several_cameras else ""
        title = f"{prefix}{title_format.format(*(name[:30] for name in route))} ({totals[index]:,})"
        bins = [(time_bin.start, time_bin.end) for time_bin in table.bins]
        margins = (bins[0][0], camera.spans[0].start), (camera.spans[-1].end, bins[-1][1])
        gaps = camera.find_gaps() + [m for m in margins if m[1] - m[0] > 2 * TIME_TOLERANCE]
        axis = TimeAxis(
            bins, camera.readable_intervals, sorted(gaps), camera.has_clock_time, camera.timezone
        )
        series = {
            label: [table.get_count(time_bin, route, label) for time_bin in table.bins]
            for label in table.classes
        }
        panels.append(BarPanel(title, axis, series))
    return panels
