"""Transparent overlays for the camera's image: the counting shapes, and turning movements.

Coordinates are pixels of the video frame.
"""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.bezier import BezierSegment
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Polygon
from matplotlib.path import Path as CurvePath
from matplotlib.patheffects import withStroke

from fgbr_cli.reporting.charts import use_chart_style
from fgbr_cli.reporting.escaping import escape_unprintable
from fgbr_cli.scene.layout import Line, SceneLayout, Zone
from fgbr_cli.structures import Array, Size

RouteCounts = Mapping[tuple[str, str], int]

_FIGURE_INCHES = 8.0  # the longer side
_ARM_COLORS = ("#ffb000", "#56b4e9", "#2fd69b", "#ff8ac8", "#f0e442", "#ff7a45", "#b9a3ff")
_LINE_COLOR, _ZONE_COLOR = "#ffd600", "#56b4e9"
_MAX_FLOWS = 30  # more arrows are unreadable
_MIN_VIEW_FRACTION = 0.5  # of the frame's width and height
_MAX_LABEL_LENGTH = 28


@use_chart_style()
def draw_site_plan(layout: SceneLayout, line_counts: RouteCounts) -> Figure:
    """Draw every shape of `layout`, and an arrow with its count for each direction of each line."""
    canvas = _Canvas(np.zeros(2), np.array(layout.size or _estimate_frame_size(layout), float))
    for points in layout.ignored:
        canvas.axes.add_patch(Polygon(points, fc="#0005", ec="#fff9", hatch="///", lw=0.8))
    for line in layout.lines:
        canvas.draw_shape(line, _LINE_COLOR)
        center, normal = _get_center(line), np.array(line.normal) * canvas.unit
        for direction, sign in zip(line.directions, (-1, 1), strict=True):
            canvas.draw_arrow([center + sign * step * normal for step in (0, 2, 5)], _LINE_COLOR, 3)
            text = (
                f"{direction[:_MAX_LABEL_LENGTH]}: {line_counts.get((line.name, direction), 0):,}"
            )
            positions = [center + sign * distance * normal for distance in range(7, 22)]
            canvas.draw_label(positions, text, "white", clear_of=center + sign * 4 * normal)
    for line in layout.lines:
        ends = np.linspace(line.start, line.end, 11)[[0, 10, 1, 9, 2, 8]]
        canvas.draw_label(ends, line.name[:_MAX_LABEL_LENGTH], _LINE_COLOR)
    for zone in layout.zones:
        canvas.draw_shape(zone, _ZONE_COLOR)
        center = _get_center(zone)
        positions = [center, *((center + zone.points) / 2)]
        canvas.draw_label(positions, zone.name[:_MAX_LABEL_LENGTH], _ZONE_COLOR)
    return canvas.figure


@use_chart_style()
def draw_turning_movements(
    layout: SceneLayout, movement_counts: RouteCounts, background: Array | None
) -> tuple[Figure, Array | None]:
    """Draw an arrow for each movement, in its origin's colour and wider for a larger count.

    Returns the figure, which zooms in on the arms, and the matching crop of `background`.
    """
    frame_size = np.array(layout.size or _estimate_frame_size(layout), float)
    points = np.concatenate([_get_points(arm) for arm in layout.arms])
    fraction = np.clip(1.25 * (np.ptp(points, axis=0) / frame_size).max(), _MIN_VIEW_FRACTION, 1)
    view_size = fraction * frame_size
    view_center = (points.min(axis=0) + points.max(axis=0)) / 2
    view_origin = np.clip(view_center - view_size / 2, 0, frame_size - view_size)
    canvas = _Canvas(view_origin, view_size)
    if background is not None:
        canvas.axes.set_facecolor("#0005")
        scale = background.shape[1] / frame_size[0]
        (left, top), (right, bottom) = np.ceil(
            [view_origin * scale, (view_origin + view_size) * scale]
        ).astype(int)
        background = background[top:bottom, left:right]

    centers = {arm.name: _get_center(arm) for arm in layout.arms}
    colors = dict(zip(centers, cycle(_ARM_COLORS), strict=False))
    routes = sorted(filter(movement_counts.get, movement_counts), key=lambda r: -movement_counts[r])
    curves = _route_flows(routes[:_MAX_FLOWS], centers, canvas.unit)
    for route, controls in curves.items():
        color, count = colors[route[0]], movement_counts[route]
        canvas.draw_arrow(controls, color, 2 + 8 * count / movement_counts[routes[0]])
        canvas.draw_label(BezierSegment(controls)(np.linspace(0, 0.6, 13)), f"{count:,}", color)
    junction_center = np.mean(list(centers.values()), axis=0)
    for arm in layout.arms:
        canvas.draw_shape(arm, colors[arm.name])
        outward = _normalize(centers[arm.name] - junction_center) * canvas.unit
        positions = [centers[arm.name] + distance * outward for distance in range(0, 14)]
        name = arm.name[:_MAX_LABEL_LENGTH]
        canvas.draw_label(positions, name, "white", edge_color=colors[arm.name])
    return canvas.figure, background


class _Canvas:
    """A transparent figure that shows the frame's pixels from `origin` to `origin + size`."""

    def __init__(self, origin: Array, size: Array) -> None:
        self._low, self._high = origin, origin + size
        self.unit = size.max() / 100  # pixels
        self.figure = Figure(figsize=tuple(size * _FIGURE_INCHES / size.max()), facecolor="none")
        self.axes = self.figure.add_axes((0, 0, 1, 1), facecolor="none", xticks=[], yticks=[])
        self.axes.set(xlim=(self._low[0], self._high[0]), ylim=(self._high[1], self._low[1]))
        self.axes.spines[:].set_visible(False)
        self._label_boxes: list[tuple[Array, Array]] = []  # centre and half size

    def draw_shape(self, shape: Line | Zone, color: str) -> None:
        if isinstance(shape, Line):
            outline = [withStroke(linewidth=4.5, foreground="#000a")]
            xs, ys = zip(shape.start, shape.end, strict=True)
            self.axes.plot(xs, ys, color=color, lw=2.5, path_effects=outline)
        else:
            self.axes.add_patch(Polygon(shape.points, fc=f"{color}40", ec=color, lw=1.5))

    def draw_arrow(self, controls: Sequence[Array], color: str, width: float) -> None:
        """Draw an arrow along a quadratic Bézier curve. `width` is in points."""
        head = 6 + 1.4 * width
        style = f"simple,tail_width={width},head_width={head + 2},head_length={head}"
        path = CurvePath(np.array(controls), [CurvePath.MOVETO, *[CurvePath.CURVE3] * 2])
        self.axes.add_patch(
            FancyArrowPatch(path=path, arrowstyle=style, fc=color, ec="#000b", lw=0.6, zorder=3)
        )

    def draw_label(
        self,
        positions: Any,
        text: str,
        color: str,
        *,
        edge_color: str = "#000b",
        clear_of: Array | None = None,
    ) -> None:
        """Draw `text` in the frame, at the first of `positions` with the least overlap."""
        text = escape_unprintable(text)
        half_size = np.array([0.55 * len(text) + 0.9, 1.6]) * self.unit
        obstacles = self._label_boxes + ([] if clear_of is None else [(clear_of, np.zeros(2))])

        def measure_overlap(position: Array) -> float:
            return sum(
                np.maximum(half_size + other_size - abs(position - other), 0).min()
                for other, other_size in obstacles
            )

        position = min(
            np.clip(positions, self._low + half_size, self._high - half_size), key=measure_overlap
        )
        self._label_boxes.append((position, half_size))
        box = {"boxstyle": "round,pad=0.25", "fc": color, "ec": edge_color, "lw": 1.2}
        x, y = position
        self.axes.text(x, y, text, ha="center", va="center", weight="bold", bbox=box, zorder=5)


def _route_flows(
    routes: Sequence[tuple[str, str]], centers: Mapping[str, Array], unit: float
) -> dict[tuple[str, str], list[Array]]:
    """Return the control points of a quadratic curve for each route between the arms' `centers`.

    Routes leave an arm side by side on one side of its centre, in the order of their turns, and
    arrive on the other side.
    """
    junction_center = np.mean(list(centers.values()), axis=0)
    inward = {name: _normalize(junction_center - center) for name, center in centers.items()}
    rightward = {name: np.array([-y, x]) for name, (x, y) in inward.items()}

    def get_offset(arm: str, other_arm: str, other_arms: list[str], side: int) -> Array:
        def measure_turn(name: str) -> float:
            direction = _normalize(centers[name] - centers[arm])
            return -2.0 if name == arm else side * float(direction @ rightward[arm])

        lane_index = sorted(other_arms, key=measure_turn).index(other_arm)
        spacing = min(5.5, 16 / len(other_arms)) * (1 if side > 0 else 0.7)
        return side * (lane_index + 0.6) * spacing * unit * rightward[arm]

    curves = {}
    for origin, destination in routes:
        start_offset = get_offset(origin, destination, [d for o, d in routes if o == origin], 1)
        end_offset = get_offset(destination, origin, [o for o, d in routes if d == destination], -1)
        start = centers[origin] + start_offset + 4 * unit * inward[origin]
        end = centers[destination] + end_offset + 3 * unit * inward[destination]
        parallelism = abs(inward[origin] @ inward[destination])
        control = junction_center + (start_offset + end_offset) / (1 + parallelism)
        if origin == destination:
            control = (start + end) / 2 + 18 * unit * inward[origin]
        curves[origin, destination] = [start, 0.8 * control + 0.1 * (start + end), end]
    return curves


def _normalize(vector: Array) -> Array:
    length = np.linalg.norm(vector)
    return vector / length if length else np.array([1.0, 0.0])


def _get_points(shape: Line | Zone) -> Array:
    return np.array((shape.start, shape.end) if isinstance(shape, Line) else shape.points, float)


def _get_center(shape: Line | Zone) -> Array:
    return _get_points(shape).mean(axis=0)


def _estimate_frame_size(layout: SceneLayout) -> Size:
    """Return a size that holds every shape, for detections that do not state one."""
    shapes: list[Line | Zone] = [*layout.lines, *layout.zones]
    points = np.concatenate([_get_points(shape) for shape in shapes])
    width, height = np.maximum(points.max(axis=0), points.max() / 2) * 1.2
    return round(width) + 1, round(height) + 1
