"""Annotators, each of which draws one kind of thing on a frame.

An annotator reads coordinates in pixels of the source video, and draws on an image that may have
another size.
"""

from collections import Counter, deque
from collections.abc import Callable
from typing import Protocol

import numpy as np

from fgbr_cli.rendering.drawing import (
    WHITE,
    Rgb,
    draw_polyline,
    draw_rectangle,
    draw_text,
    get_track_color,
    paste_planes,
    render_label,
)
from fgbr_cli.scene.layout import Line, SceneLayout
from fgbr_cli.settings.classes import LABELS, OBJECT
from fgbr_cli.settings.rendering import OverlaySettings
from fgbr_cli.structures import NO_TRACK, Array, FrameResult, Size
from fgbr_cli.video.picture import YuvImage

Totals = Counter[tuple[str, str | None]]  # keyed by (line, direction) or (zone, None)

_LINE_COLOR: Rgb = (255, 220, 0)
_ZONE_COLOR: Rgb = (0, 230, 255)
_IGNORED_COLOR: Rgb = (255, 130, 130)
_GRID_STEPS = (10, 20, 50, 100, 200, 500, 1000)  # pixels
_MAX_LABEL_WIDTH = 2.5  # box widths; a wider label would hide the box's neighbours


class Annotator(Protocol):
    def annotate(self, image: YuvImage, result: FrameResult) -> None:
        """Draw on `image` in place. Called once for each frame, in order."""


class BoxAnnotator:
    """Boxes, labelled with the class and the track id, or the score if there is no track."""

    def __init__(self, source_size: Size, settings: OverlaySettings) -> None:
        self._source_size, self._settings = source_size, settings

    def annotate(self, image: YuvImage, result: FrameResult) -> None:
        detections, text_height = result.detections, self._settings.get_text_height(image.size)
        boxes = _scale_to_chroma_samples(detections.boxes, self._source_size, image.size)
        tracks = detections.tracks.tolist()
        for box, track in zip(boxes, tracks, strict=True):
            draw_rectangle(image, box, get_track_color(track), _get_thickness(text_height))
        labels, scores = detections.labels.tolist(), detections.scores.tolist()
        for box, track, label, score in zip(boxes, tracks, labels, scores, strict=True):
            left, top, right, bottom = box
            if right <= left or bottom <= top:
                continue
            short_text = f"{score:.0%}" if track == NO_TRACK else str(track)
            text = short_text if label == OBJECT else f"{LABELS[label]} {short_text}"
            planes = render_label(text, text_height, get_track_color(track), image.bt709)
            if planes[1].shape[1] > _MAX_LABEL_WIDTH * (right - left):
                planes = render_label(short_text, text_height, get_track_color(track), image.bt709)
            paste_planes(image, planes, left, top - len(planes[1]))


class TrailAnnotator:
    """The path of the bottom centre of each track's box over the last `trail_seconds`."""

    def __init__(self, source_size: Size, settings: OverlaySettings) -> None:
        self._source_size, self._settings = source_size, settings
        self._trails: dict[int, deque[tuple[float, int, int]]] = {}  # (time, x, y) by track

    def annotate(self, image: YuvImage, result: FrameResult) -> None:
        boxes = _scale_to_chroma_samples(result.detections.boxes, self._source_size, image.size)
        tracks = result.detections.tracks.tolist()
        for (left, _, right, bottom), track in zip(boxes, tracks, strict=True):
            if track != NO_TRACK:
                point = result.time, left + right, 2 * bottom
                self._trails.setdefault(track, deque()).append(point)
        thickness = 2 * _get_thickness(self._settings.get_text_height(image.size))
        for track, trail in list(self._trails.items()):
            while trail and trail[0][0] < result.time - self._settings.trail_seconds:
                trail.popleft()
            if trail:
                draw_polyline(image, np.array(trail)[:, 1:], get_track_color(track), thickness)
            else:
                del self._trails[track]


class ShapeAnnotator:
    """A layout's lines, zones and ignored regions. `directions` adds arrows to the lines."""

    def __init__(
        self, layout: SceneLayout, settings: OverlaySettings, *, directions: bool = False
    ) -> None:
        self._layout, self._settings, self._directions = layout, settings, directions

    def annotate(self, image: YuvImage, result: FrameResult) -> None:
        layout, text_height = self._layout, self._settings.get_text_height(image.size)
        scale = np.divide(image.size, layout.size or image.size)
        thickness = 2 * _get_thickness(text_height)
        polygons = [(points, "ignored", _IGNORED_COLOR) for points in layout.ignored]
        polygons += [(zone.points, zone.name, _ZONE_COLOR) for zone in layout.zones]
        for points, name, color in polygons:
            vertices = points * scale
            draw_polyline(image, vertices, color, thickness, closed=True)
            draw_text(image, name, text_height, color, vertices[vertices.sum(1).argmin()])
        for line in layout.lines:
            endpoints = scale * (line.start, line.end)
            draw_polyline(image, endpoints, _LINE_COLOR, thickness)
            draw_text(image, line.name, text_height, _LINE_COLOR, endpoints[0], (0.5, 0.5))
            if self._directions:
                _draw_directions(image, line, endpoints.mean(0), text_height)


class TotalsAnnotator:
    """One row of running counts for each line and zone, in the top right corner."""

    def __init__(
        self, layout: SceneLayout, settings: OverlaySettings, get_totals: Callable[[], Totals]
    ) -> None:
        self._layout, self._settings, self._get_totals = layout, settings, get_totals

    def annotate(self, image: YuvImage, result: FrameResult) -> None:
        totals, rows = self._get_totals(), []
        for line in self._layout.lines:
            counts = ", ".join(f"{name} {totals[line.name, name]}" for name in line.directions)
            rows.append((f"{line.name}: {counts}", _LINE_COLOR))
        for zone in self._layout.zones:
            rows.append((f"{zone.name}: visits {totals[zone.name, None]}", _ZONE_COLOR))
        (width, height), top = image.size, 0
        text_height = self._settings.get_text_height(image.size)
        for text, color in rows:
            top += draw_text(image, text, text_height, color, (width, top), (1, 0))[1]
            if top >= height:
                break


class GridAnnotator:
    """A grid labelled with pixel coordinates."""

    def __init__(self, settings: OverlaySettings) -> None:
        self._settings = settings

    def annotate(self, image: YuvImage, result: FrameResult) -> None:
        luma, (width, height) = image.planes[0], image.size
        text_height = self._settings.get_text_height(image.size)
        step = next((step for step in _GRID_STEPS if step >= 3.5 * text_height), _GRID_STEPS[-1])
        for lines in (luma[::step], luma[:, ::step]):
            lines[...] = np.where(lines < 150, lines + 70, lines - 70)  # visible on any luma
        for x in range(step, width - text_height, step):
            draw_text(image, str(x), text_height, WHITE, (x, 0), (0.5, 0))
        for y in range(step, height - text_height // 2, step):
            draw_text(image, str(y), text_height, WHITE, (0, y), (0, 0.5))


def _get_thickness(text_height: int) -> int:
    """The line thickness in chroma samples that matches a font size in pixels."""
    return max(1, round(text_height / 14))


def _scale_to_chroma_samples(boxes: Array, source_size: Size, size: Size) -> list[list[int]]:
    """Snap (n, 4) `boxes` to the chroma grid, so that all planes cover the same pixels."""
    scaled = np.rint(boxes * np.tile(np.divide(size, source_size), 2) / 2)
    return scaled.clip(0, np.tile(size, 2) // 2).astype(int).tolist()


def _draw_directions(image: YuvImage, line: Line, midpoint: Array, text_height: int) -> None:
    """An arrow to each side of `line`, labelled with the name of that direction."""
    for name, sign in zip(line.directions, (-1, 1), strict=True):
        normal = sign * np.array(line.normal)
        tip, along = midpoint + 2 * text_height * normal, 0.4 * text_height * normal
        across = along[::-1] * (1, -1)
        arrow = np.array([midpoint, tip, tip - along + across, tip, tip - along - across])
        draw_polyline(image, arrow, _LINE_COLOR, 2 * _get_thickness(text_height))
        anchor = (1 - normal / abs(normal).max()) / 2
        draw_text(image, name, text_height, _LINE_COLOR, tip + along, anchor)
