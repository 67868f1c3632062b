"""Bar charts over time and speed histograms, drawn with matplotlib."""

import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fgbr_cli.reporting.escaping import escape_unprintable
from fgbr_cli.timestamps.bins import get_bin_edges
from fgbr_cli.timestamps.clock import format_offset, from_seconds

Interval = tuple[float, float]

_TICK_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200)
_DAY_SECONDS = 86_400
SCREEN_DPI = 130
_MAX_TICKS = 7
_MAX_SPACED_BARS = 120  # more bars are too thin for a space between them
# Okabe and Ito's palette, which colour-blind readers can tell apart.
_SERIES_COLORS = {
    "person": "#009e73",
    "people": "#009e73",
    "bicycle": "#e69f00",
    "motorcycle": "#cc79a7",
    "car": "#0072b2",
    "vehicles": "#0072b2",
    "van": "#e3d62b",
    "bus": "#d55e00",
    "truck": "#56b4e9",
    "object": "#555555",
}
_GAP_STYLE: dict[str, Any] = {"facecolor": "#f0f0f0", "hatch": "///", "edgecolor": "#ccc", "lw": 0}
_VIDEO_STYLE: dict[str, Any] = {"color": "#222", "lw": 3, "marker": "s", "ms": 2, "clip_on": False}
_RC_PARAMS: Any = {"text.parse_math": False, "font.size": 9, "svg.hashsalt": "fgbr"}


@dataclass(frozen=True)
class TimeAxis:
    """One camera's bins. Times are seconds as `clock.to_seconds` returns them, or offsets."""

    bins: Sequence[Interval]
    readable_intervals: Sequence[Interval]
    gaps: Sequence[Interval]
    has_clock_time: bool
    timezone: tzinfo | None


@dataclass(frozen=True)
class BarPanel:
    title: str
    axis: TimeAxis
    series: Mapping[str, Sequence[float]]  # by class name, one value for each bin; stacked


@contextmanager
def use_chart_style() -> Iterator[None]:
    """Apply the settings under which figures are drawn and saved. `$` in a name stays text."""
    with rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


@use_chart_style()
def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` in the format of the suffix of `path`."""
    figure.savefig(path, dpi=110)


@use_chart_style()
def encode_figure(figure: Figure, image_format: str) -> bytes:
    """Encode `figure` as "png", "jpeg" or "svg". SVG text uses the viewer's fonts."""
    buffer = io.BytesIO()
    metadata = dict.fromkeys(("Date", "Creator", "Type")) if image_format == "svg" else None
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer, format=image_format, dpi=SCREEN_DPI, metadata=metadata)
    return buffer.getvalue()


@use_chart_style()
def draw_bar_chart(
    panels: Sequence[BarPanel], title: str = "", *, column_count: int = 2, width: float = 12.0
) -> Figure:
    """Draw `panels` in a grid with one vertical scale. `width` is in inches."""
    row_count = math.ceil(len(panels) / column_count)
    # The margins are fixed, in inches, since an automatic layout triples the drawing time.
    panel_height, top_margin = width * 0.13, 0.65 if title else 0.3
    height = top_margin + (panel_height + 0.8) * row_count
    figure = Figure(figsize=(width, height))
    spacing = {
        "left": 0.6 / width,
        "right": 1 - 0.4 / width,
        "top": 1 - top_margin / height,
        "bottom": 0.8 / height,
        "wspace": 0.24,
        "hspace": 0.8 / panel_height,
    }
    grid = figure.subplots(row_count, column_count, squeeze=False, gridspec_kw=spacing).ravel()
    max_ticks = min(_MAX_TICKS, int(width / column_count / 0.85))
    max_height = 1.0
    for axes, panel in zip(grid, panels, strict=False):
        axes.set_title(escape_unprintable(panel.title), loc="left", fontweight="bold", fontsize=10)
        max_height = max(max_height, _draw_bars(axes, panel))
        axes.set_xticks(*_compute_ticks(panel.axis, max_ticks))
    for axes in grid[len(panels) :]:
        axes.set_visible(False)
    for axes in grid:
        axes.set_ylim(0, max_height * 1.08)
    handles: list[Any] = [
        Patch(color=color, label=name)
        for name, color in _SERIES_COLORS.items()
        if any(any(panel.series.get(name, ())) for panel in panels)
    ]
    if any(panel.axis.gaps for panel in panels):
        handles += [
            Patch(label="no video", **_GAP_STYLE),
            Line2D([], [], label="video", **_VIDEO_STYLE),
        ]
    if handles:
        figure.legend(handles=handles, loc="lower center", ncols=len(handles), frameon=False)
    if title:
        figure.suptitle(escape_unprintable(title), fontsize=10, y=1 - 0.1 / height)
    return figure


@use_chart_style()
def draw_speed_histogram(
    edges: Sequence[float], counts: Sequence[int], markers: Mapping[str, float], unit: str
) -> Figure:
    """Draw `counts` between `edges`, with a labelled vertical line at each speed in `markers`."""
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    axes = figure.subplots()
    axes.bar(edges[:-1], counts, np.diff(edges), align="edge", color="#8fc1e3", edgecolor="white")
    for (name, speed), line_style in zip(markers.items(), (":", "-", "--"), strict=False):
        axes.axvline(speed, color="#17365d", ls=line_style, label=f"{name}: {speed:.1f} {unit}")
    axes.set_xticks(edges[:: math.ceil(len(edges) / 21)])
    axes.set(xlim=(edges[0], edges[-1]), xlabel=f"Speed ({unit})", ylabel="Objects")
    _style_axes(axes)
    figure.legend(loc="outside upper right", ncols=len(markers), frameon=False)
    return figure


def _style_axes(axes: Axes) -> None:
    axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.grid(axis="y", alpha=0.4)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_bars(axes: Axes, panel: BarPanel) -> float:
    """Draw the stacked bars and the gaps, and return the height of the tallest bar."""
    starts, ends = np.array(panel.axis.bins, float).T
    spacing = 0.06 * (ends - starts) * (len(starts) <= _MAX_SPACED_BARS)
    # Each series is one filled outline, so that a year of bins draws as fast as a day.
    corner_xs = np.repeat(np.column_stack([starts + spacing, ends - spacing]), 2)
    corner_heights = (0, 1, 1, 0)
    if panel.axis.gaps:
        gap_xs = np.repeat(panel.axis.gaps, 2)
        gap_ys = np.resize(corner_heights, len(gap_xs))
        transform = axes.get_xaxis_transform()
        axes.fill_between(gap_xs, gap_ys, transform=transform, zorder=0, **_GAP_STYLE)
        # A few seconds of video in an hour would be invisible in the hatching.
        video_xs = np.ravel([(*interval, math.nan) for interval in panel.axis.readable_intervals])
        axes.plot(video_xs, np.zeros(len(video_xs)), **_VIDEO_STYLE)
    bottoms = np.zeros(len(corner_xs))
    for name, values in panel.series.items():
        if any(values):
            tops = bottoms + np.outer(values, corner_heights).ravel()
            axes.fill_between(corner_xs, bottoms, tops, color=_SERIES_COLORS[name], linewidth=0)
            bottoms = tops
    axes.set_xlim(starts[0], ends[-1])
    _style_axes(axes)
    return float(bottoms.max())


def _compute_ticks(axis: TimeAxis, max_ticks: int) -> tuple[list[float], list[str]]:
    """Return round times on the camera's clock, labelled with the date wherever it changes."""
    start, end = axis.bins[0][0], axis.bins[-1][1]
    min_step = max((end - start) / max_ticks, min(right - left for left, right in axis.bins))
    step = next((step for step in _TICK_STEPS if step >= min_step), _DAY_SECONDS)
    times, time = [], get_bin_edges(start - 1, step, axis.timezone)[1]
    while time <= end:
        times.append(time)
        time = get_bin_edges(time, step, axis.timezone)[1]
    times = times[:: math.ceil(len(times) / (max_ticks + 1)) or 1]
    if not axis.has_clock_time:
        return times, [format_offset(time, 0) for time in times]
    labels, previous_date = [], None
    for time in times:
        clock_time = from_seconds(time, axis.timezone)
        label = clock_time.strftime("%H:%M:%S" if step % 60 else "%H:%M")
        is_new_date = clock_time.date() != previous_date
        labels.append(f"{label}\n{clock_time:%Y-%m-%d}" if is_new_date else label)
        previous_date = clock_time.date()
    return times, labels
