"""Selects objects from a search index by class, colour, camera, zone, direction and clock time."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fgbr_cli.analysis.cameras import TIME_TOLERANCE
from fgbr_cli.analysis.events import Event
from fgbr_cli.analysis.monitors import Visit
from fgbr_cli.analysis.search_index import HEADINGS, CameraRecord, SearchIndex
from fgbr_cli.analysis.survey import Survey
from fgbr_cli.analysis.time_range import TimeRange
from fgbr_cli.errors import FgbrError
from fgbr_cli.reporting.spreadsheet import Cell
from fgbr_cli.settings.classes import COLORS, LABELS, PERSON
from fgbr_cli.structures import Array, Gap

if TYPE_CHECKING:
    from fgbr_cli.reporting.clips import EventMedia

MATCH_COLUMNS = (
    *("match", "camera", "class", "color", "lower_color", "heading", "start", "end", "object"),
    *("time_source", "file", "file_offset_s", "track", "thumbnail", "clip", "assumed_fps"),
)
_COLOR_NAMES = ("", *COLORS[1:])
_MONOCHROME = COLORS.index("monochrome")


@dataclass(frozen=True)
class SearchQuery:
    """An object must satisfy every field that is set, with any one of that field's values."""

    classes: tuple[str, ...] = LABELS
    colors: tuple[str, ...] = ()  # of a vehicle's body, or a person's upper clothing
    lower_colors: tuple[str, ...] = ()  # of a person's lower clothing
    cameras: tuple[str, ...] = ()  # names, components of them, or shell-style patterns
    zones: tuple[str, ...] = ()  # names of zones that it visited
    lines: tuple[str, ...] = ()  # names of lines that it crossed
    directions: tuple[str, ...] = ()  # of those crossings; without `lines`, also HEADINGS
    time_range: TimeRange = field(default_factory=TimeRange)  # of its visit, crossing or presence
    moving_only: bool = False


@dataclass
class Matches:
    """The objects that match a query, by camera and then by time."""

    index: SearchIndex
    objects: Array  # rows of `index.objects`
    warnings: list[str]
    failures: list[str]  # cameras that could not be searched
    gaps: list[tuple[str, list[Gap]]] = field(default_factory=list)  # in the query's range, by file

    def iterate_rows(
        self, media: Mapping[int, "EventMedia"] | None = None, media_directory: Path = Path()
    ) -> Iterator[Sequence[Cell]]:
        """Yield the cells of MATCH_COLUMNS. `media` is keyed by match number."""
        first_number = 1
        for camera_index, camera in enumerate(self.index.header.cameras):
            objects = self.objects[self.objects["camera"] == camera_index]
            numbers = range(first_number, first_number + len(objects))
            first_number = numbers.stop
            starts, origins = np.array([(span.start, span.origin) for span in camera.spans]).T
            view_times = objects["view_time"]
            span_indices = (np.searchsorted(starts, view_times + TIME_TOLERANCE) - 1).clip(0)
            spans = [camera.spans[index] for index in span_indices.tolist()]
            offsets = (view_times - origins[span_indices]).clip(0).tolist()
            files = [media.get(number) if media else None for number in numbers]
            yield from zip(
                numbers,
                [camera.name] * len(objects),
                _look_up_names(LABELS, objects["label"]),
                *(_look_up_names(_COLOR_NAMES, codes) for codes in objects["colors"].T),
                _look_up_names(HEADINGS, objects["heading"]),
                *(
                    map(bytes.decode, objects[name].tolist())
                    for name in ("start_text", "end_text", "object_id")
                ),
                [span.time_source for span in spans],
                [span.video_path for span in spans],
                [f"{offset:.3f}" for offset in offsets],
                objects["track"].tolist(),
                [str(media_directory / f.thumbnail) if f and f.thumbnail else "" for f in files],
                [str(media_directory / f.clip) if f and f.clip else "" for f in files],
                [span.assumed_fps or "" for span in spans],
                strict=True,
            )

    def create_events(self, survey: Survey) -> list[Event]:
        """Return an event for each match, and set `survey.cameras`, as `save_clips` requires."""
        timelines = [camera.create_timeline(survey) for camera in self.index.header.cameras]
        survey.cameras = [timeline for timeline in timelines if timeline.spans]
        events = []
        for number, row in enumerate(self.objects, 1):
            times = float(row["start"]), float(row["end"]), float(row["view_time"])
            visit = Visit("", *times, tuple(row["view_box"].tolist()))
            colors = tuple(COLORS[code] for code in row["colors"] if code)
            timeline = timelines[row["camera"]]
            events.append(Event(number, timeline, number, LABELS[row["label"]], visit, colors))
        return events


def find_matches(index: SearchIndex, query: SearchQuery) -> Matches:
    """Raises `FgbrError` where an empty result would be misleading, as for an unknown zone."""
    objects, cameras = index.objects, index.header.cameras
    matches = Matches(index, objects, [], [])
    windows = _compute_time_windows(cameras, query, matches.failures)
    matches.gaps += _find_gaps(cameras, windows)
    mask = _overlaps_windows(windows, objects["camera"], objects["start"], objects["end"])

    class_mask = np.isin(LABELS, query.classes)
    mask &= class_mask[objects["label"]] | (objects["has_rider"] & class_mask[PERSON])
    if query.moving_only:
        mask &= objects["heading"] > 0
    mask &= _match_routes(index, query, windows)
    for column, names in enumerate((query.colors, query.lower_colors)):
        if names:
            if column:
                mask &= objects["label"] == PERSON
            codes = objects["colors"][:, column]
            is_match = np.isin(COLORS, names)[codes]
            matches.warnings += _describe_colorless(objects, codes[mask & ~is_match])
            mask &= is_match
    selected = objects[mask]
    matches.objects = selected[np.lexsort((selected["start"], selected["camera"]))]
    return matches


def _compute_time_windows(
    cameras: Sequence[CameraRecord], query: SearchQuery, failures: list[str]
) -> dict[int, Array]:
    """Return the sorted (k, 2) intervals to search in each selected camera, by its index."""
    names = [camera.name for camera in cameras]
    selected = set() if query.cameras else set(range(len(names)))
    for pattern in query.cameras:
        indices = {index for index, name in enumerate(names) if name == pattern} or {
            index
            for index, name in enumerate(names)
            if any(fnmatchcase(part, pattern) for part in (name, *name.split("/")))
        }
        if not indices:
            raise _create_name_error("camera", pattern, names)
        selected |= indices
    if not query.time_range.is_bounded:
        return dict.fromkeys(selected, np.array([[-np.inf, np.inf]]))
    windows, has_video = {}, False
    for index in sorted(selected):
        camera = cameras[index]
        if not camera.has_clock_time:
            failures.append(f"{camera.name}: has no clock time, so a time range cannot apply to it")
            continue
        start, end = camera.spans[0].start - TIME_TOLERANCE, camera.spans[-1].end + TIME_TOLERANCE
        intervals = list(query.time_range.clip(camera.create_timeline(), start, end))
        windows[index] = np.array(intervals).reshape(-1, 2)
        starts, ends = np.array([(span.start, span.last_frame_time) for span in camera.spans]).T
        span_mask = _overlaps_windows(windows, np.full(len(starts), index), starts, ends)
        has_video |= bool(span_mask.any())
    if not windows:
        raise FgbrError(failures[0], parameter="start_time")
    if not has_video:
        camera = cameras[min(windows)]
        raise FgbrError(f"there is no video in the time range; {camera.name}: {camera.summary}")
    return windows


def _find_gaps(
    cameras: Sequence[CameraRecord], windows: Mapping[int, Array]
) -> Iterator[tuple[str, list[Gap]]]:
    """Yield the path and the gaps of each file that has gaps inside `windows`."""
    for index, intervals in windows.items():
        for span in cameras[index].spans:
            if span.gaps:
                starts, ends = span.origin + np.array([(g.start, g.end) for g in span.gaps]).T
                mask = _overlaps_windows({0: intervals}, np.zeros(len(starts)), starts, ends)
                if mask.any():
                    yield span.input_path, list(compress(span.gaps, mask))


def _overlaps_windows(
    windows: Mapping[int, Array], camera_indices: Array, starts: Array, ends: Array
) -> Array:
    """Return whether each closed interval overlaps a half-open window of its camera."""
    mask = np.zeros(len(starts), bool)
    order = np.argsort(camera_indices, kind="stable")
    sorted_indices = camera_indices[order]
    for camera_index, intervals in windows.items():
        rows = order[slice(*np.searchsorted(sorted_indices, (camera_index, camera_index + 1)))]
        next_windows = np.searchsorted(intervals[:, 1], starts[rows], "right")
        mask[rows] = np.append(intervals[:, 0], np.inf)[next_windows] <= ends[rows]
    return mask


def _match_routes(index: SearchIndex, query: SearchQuery, windows: Mapping[int, Array]) -> Array:
    """Return the mask of the objects that satisfy the query's zones, lines and directions."""
    routes, objects = index.header.routes, index.objects
    crossings = [(line, direction) for line, direction in routes if direction is not None]
    _check_names("zone", query.zones, [zone for zone, direction in routes if direction is None])
    _check_names("line", query.lines, [line for line, _ in crossings])
    if query.lines:
        crossings = [(line, direction) for line, direction in crossings if line in query.lines]
    headings = () if query.lines else HEADINGS[1:]
    _check_names("direction", query.directions, [*(name for _, name in crossings), *headings])

    def match_passages(selected_routes: Sequence[tuple[str, str | None]]) -> Array:
        route_indices = [routes.index(route) for route in selected_routes]
        rows, _, starts, ends = index.passages[np.isin(index.passages[:, 1], route_indices)].T
        rows = rows.astype(int)
        is_in_range = _overlaps_windows(windows, objects["camera"][rows], starts, ends)
        return np.bincount(rows[is_in_range], minlength=len(objects)) > 0

    mask = np.ones(len(objects), bool)
    if query.zones:
        mask &= match_passages([(zone, None) for zone in query.zones])
    if query.lines or query.directions:
        directions = query.directions or [direction for _, direction in crossings]
        is_crossing = match_passages([route for route in crossings if route[1] in directions])
        heading_mask = np.isin(HEADINGS, [name for name in directions if name in headings])
        mask &= is_crossing | heading_mask[objects["heading"]]
    return mask


def _describe_colorless(objects: Array, rejected_codes: Array) -> Iterator[str]:
    """Warn of the objects that matched everything else, but have no colour to compare."""
    unknown_count = int((rejected_codes == 0).sum())
    if unknown_count and not objects["colors"].any():
        raise FgbrError(
            "these detections have no colors; detect again to save them, or search without one",
            parameter="color",
        )
    if unknown_count:
        yield f"left out for lack of a saved color: {unknown_count:,}; the color unknown finds them"
    if count := int((rejected_codes == _MONOCHROME).sum()):
        yield (
            f"left out because infrared or grayscale video has no color: {count:,}; "
            "the color monochrome finds them"
        )


def _look_up_names(names: Sequence[str], codes: Array) -> list[str]:
    return np.array(names, object)[codes].tolist()


def _check_names(kind: str, names: Sequence[str], known_names: Sequence[str]) -> None:
    for name in names:
        if name not in known_names:
            raise _create_name_error(kind, name, known_names)


def _create_name_error(kind: str, name: str, known_names: Sequence[str]) -> FgbrError:
    nearest = difflib.get_close_matches(name, set(known_names), n=10, cutoff=0)
    choices = f"choose from {', '.join(sorted(nearest))}" if nearest else "the scene has none"
    return FgbrError(f"there is no {kind} {name!r}; {choices}", parameter=kind)
