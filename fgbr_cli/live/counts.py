"""One live camera's counts by time bin, which are provisional until their objects have left."""

import copy
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import permutations, product

import msgspec

from fgbr_cli.analysis.cameras import CameraTimeline
from fgbr_cli.analysis.counting import CountTable, Route, TimeBin, find_passages
from fgbr_cli.analysis.tables import iterate_count_rows
from fgbr_cli.analysis.tracked_object import Trajectory
from fgbr_cli.reporting.spreadsheet import Cell
from fgbr_cli.timestamps.bins import get_bin_edges

CROSSING, MOVEMENT = "crossing", "movement"  # the kinds of `find_passages` that are counted


class BinCounts(msgspec.Struct):
    """A bin whose counts can still change. A restart continues it."""

    start: float  # seconds since 1970
    end: float
    readable_seconds: float = 0.0
    # By kind, the route's two names, and class.
    counts: dict[str, dict[str, dict[str, dict[str, int]]]] = {}

    def add_count(self, kind: str, route: Route, label: str, count: int = 1) -> None:
        labels = self.counts.setdefault(kind, {}).setdefault(route[0], {}).setdefault(route[1], {})
        labels[label] = labels.get(label, 0) + count


class LiveCounter:
    """Accumulates passages and coverage, and closes each bin once nothing can change it.

    Args:
        bins: The open bins of an earlier run, in order.
        bin_seconds: The length of a bin.
        classes: The classes that are searched for.
        max_provisional_seconds: The age at which a passage becomes final although its object is
            still in view, so that a parked car does not keep its bin open.
    """

    def __init__(
        self,
        bins: list[BinCounts],
        bin_seconds: float,
        classes: Sequence[str],
        max_provisional_seconds: float,
    ) -> None:
        self._bins, self._bin_seconds, self._classes = bins, bin_seconds, classes
        self._max_provisional_seconds = max_provisional_seconds
        self._current_bin: BinCounts | None = None
        self._counted_until: dict[tuple[int, str], float] = {}  # by object number and kind

    def set_camera(self, camera: CameraTimeline, time: float) -> None:
        """Count with the layout of `camera` from `time` on."""
        self._camera, layout = camera, camera.layout
        self._arms = () if layout.has_default_line_arms else layout.arms
        self._routes = {
            CROSSING: [(line.name, way) for line in layout.lines for way in line.directions],
            MOVEMENT: list(permutations([arm.name for arm in self._arms], 2)),
        }
        self._current_bin = self._open_bin(time)

    def add_coverage(self, start: float, end: float) -> None:
        """Record that the video from `start` to `end` was analyzed."""
        while start < end:
            time_bin = self._advance_to(start)
            time_bin.readable_seconds += min(end, time_bin.end) - start
            start = time_bin.end

    def add_finished(self, trajectory: Trajectory) -> None:
        for kind, route, time in self._find_new_passages(trajectory):
            _find_bin(self._bins, time).add_count(kind, route, trajectory.label)
        for number in (trajectory.object_number, *trajectory.part_numbers):
            for kind in (CROSSING, MOVEMENT):
                self._counted_until.pop((number, kind), None)

    def collect(
        self, active: Iterable[Trajectory], time: float
    ) -> tuple[list[BinCounts], list[BinCounts]]:
        """Return the newly closed bins, and a copy of the open ones with `active` counted in.

        No later frame may precede `time`.
        """
        self._advance_to(time)
        deadline, close_time = time - self._max_provisional_seconds, time
        provisional = []
        for trajectory in active:
            close_time = min(close_time, max(trajectory.start_time, deadline))
            for kind, route, passage_time in self._find_new_passages(trajectory):
                if passage_time > deadline:
                    provisional.append((kind, route, passage_time, trajectory.label))
                    continue
                _find_bin(self._bins, passage_time).add_count(kind, route, trajectory.label)
                key = trajectory.object_number, kind
                self._counted_until[key] = passage_time if kind == CROSSING else math.inf
        closed_bins = [each for each in self._bins if each.end <= close_time]
        self._bins = [each for each in self._bins if each.end > close_time]
        open_bins = copy.deepcopy(self._bins)
        for kind, route, passage_time, label in provisional:
            _find_bin(open_bins, passage_time).add_count(kind, route, label)
        return closed_bins, open_bins

    def build_rows(self, bins: Iterable[BinCounts], kind: str) -> Iterator[Sequence[Cell]]:
        """Yield the rows of counts.csv or movements.csv."""
        for each in bins:
            cells = {
                (each.start, (first, second), label): count
                for first, by_second in each.counts.get(kind, {}).items()
                for second, labels in by_second.items()
                for label, count in labels.items()
            }
            routes = list(dict.fromkeys(route for _, route, _ in cells))
            classes = list(dict.fromkeys(label for _, _, label in cells))
            time_bin = TimeBin(each.start, each.end, each.readable_seconds)
            table = CountTable(self._camera, [time_bin], routes, classes, Counter(cells))
            yield from iterate_count_rows([table])

    def _find_new_passages(self, trajectory: Trajectory) -> list[tuple[str, Route, float]]:
        numbers = trajectory.object_number, *trajectory.part_numbers
        return [
            (kind, route, time)
            for kind, route, time in find_passages(trajectory, self._arms)
            if kind in self._routes
            and all(time > self._counted_until.get((n, kind), -math.inf) for n in numbers)
        ]

    def _advance_to(self, time: float) -> BinCounts:
        """Open every bin up to the one that holds `time`, so that an outage has rows too."""
        assert self._current_bin is not None
        while time >= self._current_bin.end:
            self._current_bin = self._open_bin(self._current_bin.end)
        return _find_bin(self._bins, time)

    def _open_bin(self, time: float) -> BinCounts:
        start, end = get_bin_edges(time, self._bin_seconds, self._camera.timezone)
        if not self._bins or (self._bins[-1].start, self._bins[-1].end) != (start, end):
            self._bins.append(BinCounts(start, end))
        time_bin = self._bins[-1]
        for kind, routes in self._routes.items():
            for route, label in product(routes, self._classes):
                time_bin.add_count(kind, route, label, 0)
        return time_bin


def _find_bin(bins: list[BinCounts], time: float) -> BinCounts:
    """A passage that is confirmed after its bin has closed goes to the oldest open bin."""
    return next((each for each in reversed(bins) if each.start <= time), bins[0])
