"""The speed statistics and histograms of a study."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fgbr_cli.analysis.counting import CountedObject
from fgbr_cli.analysis.study.camera_data import VEHICLES, CameraData
from fgbr_cli.analysis.study.cells import (
    describe_route,
)
from fgbr_cli.reporting.charts import draw_speed_histogram
from fgbr_cli.reporting.study import (
    Block,
    Cell,
    CellFormat,
    Chart,
    Column,
    Table,
)
from fgbr_cli.settings.analysis import SPEED_SYMBOLS, SPEED_UNITS, TABLE_LABELS

_MARKER_NAMES = "Mean", "Median", "85th percentile"


class SpeedSummary(NamedTuple):
    object_count: int
    mean: float
    median: float
    percentile_85: float


def summarize_speeds(speeds: Sequence[float]) -> SpeedSummary:
    """Summarize one or more speeds. Percentiles interpolate linearly, as PERCENTILE.INC does."""
    median, percentile_85 = np.percentile(speeds, (50, 85)).tolist()
    return SpeedSummary(len(speeds), float(np.mean(speeds)), median, percentile_85)


def compute_speed_histogram(speeds: Sequence[float]) -> tuple[list[float], list[int]]:
    """Return round bin edges from 0, and how many `speeds` lie from each edge to below the next."""
    max_speed = max(speeds)
    width = 1 if max_speed < 15 else 5 * math.ceil((max_speed + 1) / 200)
    counts = np.bincount((np.array(speeds) // width).astype(int)).tolist()
    return [index * width for index in range(len(counts) + 1)], counts


def build_speeds(data: CameraData) -> Iterator[Block]:
    if data.camera.layout.ground_plane is None:
        return
    symbol = SPEED_SYMBOLS[data.settings.speed_unit]
    for group, objects in _split_groups(data).items():
        if not (speeds := _list_speeds(data, objects)):
            yield f"None of the {group} was seen well enough for a speed."
            continue
        markers = dict(zip(_MARKER_NAMES, summarize_speeds(speeds)[1:], strict=True))
        edges, counts = compute_speed_histogram(speeds)
        yield Chart(f"Speeds of {group}", draw_speed_histogram(edges, counts, markers, symbol))
        by_class, by_route = defaultdict(list), defaultdict(list)
        for counted in objects:
            by_class[counted.label].append(counted)
            by_route[counted.kind, counted.route].append(counted)
        subsets = [("Class", label, by_class[label]) for label in TABLE_LABELS if label in by_class]
        for key in sorted(by_route):
            kind = "Line" if key[0] == "crossing" else "Movement"
            subsets.append((kind, describe_route(*key), by_route[key]))
        rows = [_build_row(data, *subset) for subset in (*subsets, ("All", group, objects))]
        columns = [
            Column("By", CellFormat.TEXT),
            Column("Subset", CellFormat.TEXT),
            Column("Objects"),
            Column("With a speed"),
            *(Column(f"{name} ({symbol})", CellFormat.ONE_DECIMAL) for name in markers),
        ]
        yield Table(f"Speed statistics of {group}", columns, rows, total_row_step=len(rows))
        columns = [Column(f"From ({symbol})"), Column(f"To below ({symbol})"), Column("Objects")]
        rows = [list(row) for row in zip(edges, edges[1:], counts, strict=False)]
        yield Table(f"Speed distribution of {group}", columns, rows, is_on_page=False)


def iterate_speed_figures(data: CameraData) -> Iterator[tuple[str, str]]:
    """Yield the key figure of the first group, if it has speeds."""
    for group, objects in list(_split_groups(data).items())[:1]:
        if speeds := _list_speeds(data, objects):
            speed = summarize_speeds(speeds).percentile_85
            caption = f"85th-percentile speed of {group}; {len(speeds):,} measured"
            yield f"{speed:.1f} {SPEED_SYMBOLS[data.settings.speed_unit]}", caption


def _split_groups(data: CameraData) -> dict[str, list[CountedObject]]:
    """Separate bicycles, which would lower the speeds that are compared with a speed limit."""
    other_groups = dict(data.objects_by_group)
    vehicles = other_groups.pop(VEHICLES, [])
    groups = {
        "motor vehicles": [counted for counted in vehicles if counted.label != "bicycle"],
        "bicycles": [counted for counted in vehicles if counted.label == "bicycle"],
    }
    return {name: objects for name, objects in groups.items() if objects} | other_groups


def _list_speeds(data: CameraData, objects: Iterable[CountedObject]) -> list[float]:
    """Return one speed for each distinct object that has one, in the study's unit."""
    factor = SPEED_UNITS[data.settings.speed_unit]
    speeds = {counted.object_id: counted.speed_kmh for counted in objects}
    return [speed * factor for speed in speeds.values() if speed is not None]


def _build_row(data: CameraData, kind: str, name: str, objects: list[CountedObject]) -> list[Cell]:
    speeds, object_count = _list_speeds(data, objects), len({c.object_id for c in objects})
    statistics = summarize_speeds(speeds) if speeds else (0, None, None, None)
    return [kind, name, object_count, *statistics]
