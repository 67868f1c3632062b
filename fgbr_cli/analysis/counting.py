"""Counts by time bin and class: crossings of lines, and movements from arm to arm."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import NamedTuple

from fgbr_cli.analysis.cameras import CameraTimeline
from fgbr_cli.analysis.corrections import Corrections
from fgbr_cli.analysis.survey import Survey
from fgbr_cli.analysis.time_range import TimeRange
from fgbr_cli.analysis.tracked_object import Trajectory, View
from fgbr_cli.errors import FgbrError
from fgbr_cli.scene.layout import Line, SceneLayout, Zone
from fgbr_cli.settings.analysis import TABLE_LABELS, CountSettings
from fgbr_cli.settings.classes import LABELS, OBJECT
from fgbr_cli.timestamps.bins import get_bin_edges
from fgbr_cli.timestamps.clock import TIME_TOLERANCE

Route = tuple[str, str]  # a line and a direction, or the arms of origin and destination
Tally = Counter[tuple[float, Route, str]]  # by the bin's start, the route and the class


@dataclass(frozen=True)
class TimeBin:
    start: float
    end: float
    readable_seconds: float

    @property
    def coverage(self) -> float:
        return min(self.readable_seconds / (self.end - self.start), 1.0)


@dataclass(frozen=True)
class CountTable:
    """One camera's counts of one kind."""

    camera: CameraTimeline
    bins: list[TimeBin]
    routes: list[Route]
    classes: list[str]
    tally: Tally

    def get_count(self, time_bin: TimeBin, route: Route, label: str) -> int:
        return self.tally[time_bin.start, route, label]

    def sum_route(self, route: Route) -> int:
        """Return the count of `route` over all bins and classes."""
        return sum(self.totals[route, label] for label in self.classes)

    @cached_property
    def totals(self) -> Counter[tuple[Route, str]]:
        """The counts by route and class, over all bins."""
        totals: Counter[tuple[Route, str]] = Counter()
        for (_, route, label), object_count in self.tally.items():
            totals[route, label] += object_count
        return totals


class CountedObject(NamedTuple):
    """One crossing or movement. An object that makes several has the same id in each."""

    object_id: str
    camera: CameraTimeline
    kind: str  # "crossing" or "movement"
    route: Route
    time: float  # seconds on the camera's timeline
    label: str  # after corrections
    detected_label: str
    is_rejected: bool  # it is listed, but is in no total
    confidence: float
    speed_kmh: float | None
    best_view: View


@dataclass(frozen=True)
class Counts:
    """Each list of tables has one for each camera."""

    lines: list[CountTable]
    movements: list[CountTable]
    # Moving objects that reached one arm only, under the routes (arm, "").
    unmatched: list[CountTable] = field(default_factory=list)
    objects: list[CountedObject] = field(default_factory=list)  # by camera and time
    reclassified_count: int = 0  # objects whose class a correction changed
    rejected_count: int = 0


def count_objects(
    survey: Survey, settings: CountSettings | None = None, corrections: Corrections | None = None
) -> Counts:
    """Read the survey once and count its crossings and movements, after any corrections."""
    settings = settings or CountSettings()
    if not settings.bin_is_usable:
        raise FgbrError(
            "a bin must be a whole number of seconds, from one second to one day", parameter="bin"
        )
    if settings.keep_objects:
        survey.check_time_base()
    corrections = corrections or Corrections()
    unknown_ids = set(corrections.row_numbers)
    tallies: dict[tuple[CameraTimeline, str], Tally] = defaultdict(Counter)
    objects: list[CountedObject] = []
    reclassified_count = rejected_count = 0
    for camera, trajectory in survey.filter_classes(
        settings.classes,
        include=lambda each: each.object_id in corrections.row_numbers,
        estimates_speed=settings.keep_objects,
    ):
        unknown_ids.discard(trajectory.object_id)
        label = corrections.get_label(trajectory.object_id, trajectory.label)
        is_rejected = trajectory.object_id in corrections.rejected_ids
        passages = find_passages(trajectory, _select_arms(camera.layout, settings))
        if survey.time_range.is_bounded:
            passages = [each for each in passages if survey.time_range.contains(camera, each[2])]
        if passages and (label in settings.classes or trajectory.label in settings.classes):
            rejected_count += is_rejected
            reclassified_count += label != trajectory.label and not is_rejected
        for kind, route, time in passages if label in settings.classes else ():
            if not is_rejected:
                bin_start, _ = get_bin_edges(time, settings.bin, camera.timezone)
                tallies[camera, kind][bin_start, route, label] += 1
            if settings.keep_objects and kind != "unmatched":
                objects.append(
                    CountedObject(
                        trajectory.object_id,
                        camera,
                        kind,
                        route,
                        time,
                        label,
                        trajectory.label,
                        is_rejected,
                        trajectory.confidence,
                        trajectory.speed_kmh,
                        trajectory.best_view,
                    )
                )
    corrections.check_ids(unknown_ids)

    tables = [_create_tables(survey, camera, tallies, settings) for camera in survey.cameras]
    if not any(lines.bins for lines, _, _ in tables):
        raise survey.create_empty_range_error()
    lines, movements, unmatched = map(list, zip(*(t for t in tables if t[0].bins), strict=True))
    camera_indices = {camera: index for index, camera in enumerate(survey.cameras)}
    objects.sort(key=lambda each: (camera_indices[each.camera], each.time))
    return Counts(lines, movements, unmatched, objects, reclassified_count, rejected_count)


def find_passages(
    trajectory: Trajectory, arms: Sequence[Line | Zone]
) -> list[tuple[str, Route, float]]:
    """Return everything that one trajectory adds to the counts, as kind, route and time.

    The kind is "crossing", "movement", or "unmatched" for an object that reached one arm only.
    """
    passages = [("crossing", (c.line, c.direction), c.time) for c in trajectory.crossings]
    if arms and trajectory.has_moved:
        arm_names = {(type(arm), arm.name) for arm in arms}
        arrivals = [(c.time, c.line) for c in trajectory.crossings if (Line, c.line) in arm_names]
        arrivals += [(v.start, v.zone) for v in trajectory.visits if (Zone, v.zone) in arm_names]
        if arrivals:
            (first_time, origin), (last_time, destination) = min(arrivals), max(arrivals)
            if last_time > first_time:
                passages.append(("movement", (origin, destination), last_time))
            else:
                passages.append(("unmatched", (origin, ""), first_time))
    return passages


def _select_arms(layout: SceneLayout, settings: CountSettings) -> Sequence[Line | Zone]:
    return layout.arms if settings.line_movements or not layout.has_default_line_arms else ()


def _create_tables(
    survey: Survey,
    camera: CameraTimeline,
    tallies: dict[tuple[CameraTimeline, str], Tally],
    settings: CountSettings,
) -> tuple[CountTable, CountTable, CountTable]:
    crossings, movements, unmatched = (
        tallies[camera, kind] for kind in ("crossing", "movement", "unmatched")
    )
    keys = [*crossings, *movements, *unmatched]
    bins = list(_iterate_bins(camera, {key[0] for key in keys}, survey.time_range, settings))

    # A zero is a claim, which only a class that was searched for can make.
    counted_labels = {key[2] for key in keys}
    labels = counted_labels.union(*(survey.get_searched_classes(s.recording) for s in camera.spans))
    if counted_labels == {LABELS[OBJECT]}:
        labels = counted_labels
    classes = [label for label in TABLE_LABELS if label in labels and label in settings.classes]

    layout = camera.layout
    names = [arm.name for arm in _select_arms(layout, settings)]
    counted_routes = {key[1] for key in movements}
    line_routes = [(line.name, direction) for line in layout.lines for direction in line.directions]
    arm_routes = [(a, b) for a, b in product(names, names) if a != b or (a, b) in counted_routes]
    return (
        CountTable(camera, bins, line_routes, classes, crossings),
        CountTable(camera, bins, arm_routes, classes, movements),
        CountTable(camera, bins, [(name, "") for name in names], classes, unmatched),
    )


def _iterate_bins(
    camera: CameraTimeline,
    counted_starts: set[float],
    time_range: TimeRange,
    settings: CountSettings,
) -> Iterator[TimeBin]:
    """Yield every bin in the time range from the first frame to the last, even without video."""
    if camera.readable_seconds > settings.max_bin_count * settings.bin:
        raise FgbrError(
            f"{camera.name} has over {settings.max_bin_count:,} bins; use longer ones",
            parameter="bin",
        )

    def get_edges(time: float) -> tuple[float, float]:
        return get_bin_edges(time, settings.bin, camera.timezone)

    readable_seconds = dict.fromkeys(counted_starts, 0.0)  # by the bin's start
    # A span's last frame usually ends a rounding error away from the edge of a bin.
    first_span, last_span = camera.spans[0], camera.spans[-1]
    last_time = max(last_span.end - TIME_TOLERANCE, last_span.start)
    if windows := list(time_range.clip(camera, first_span.start, last_time)):
        for time in (windows[0][0], max(windows[-1][1] - TIME_TOLERANCE, windows[-1][0])):
            readable_seconds.setdefault(get_edges(time)[0], 0.0)
    for interval in camera.readable_intervals:
        for start, end in time_range.clip(camera, *interval):
            while start < end - TIME_TOLERANCE:
                left, right = get_edges(start)
                readable_seconds[left] = readable_seconds.get(left, 0.0) + min(end, right) - start
                start = right
    next_start = min(readable_seconds, default=0.0)
    for start in sorted(readable_seconds):
        if start - next_start > settings.max_empty_bins * settings.bin:
            if time_range.overlaps(camera, next_start, start - TIME_TOLERANCE):
                yield TimeBin(next_start, start, 0.0)
            next_start = start
        while next_start <= start:
            _, end = get_edges(next_start)
            if time_range.overlaps(camera, next_start, end - TIME_TOLERANCE / 2):
                yield TimeBin(next_start, end, readable_seconds.get(next_start, 0.0))
            next_start = end
