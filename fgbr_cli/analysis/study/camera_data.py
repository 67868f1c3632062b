"""One camera's counts and coverage, from which each section of its study is built."""

from collections.abc import Iterable, Iterator, Sequence

from fgbr_cli.analysis.count_charts import LINE_TITLE, MOVEMENT_TITLE
from fgbr_cli.analysis.counting import CountedObject, CountTable, Route
from fgbr_cli.analysis.time_range import TimeRange
from fgbr_cli.settings.study import StudySettings
from fgbr_cli.structures import Array

VEHICLES = "vehicles"
_OTHER_GROUPS = {"person": "pedestrians", "object": "unclassified objects"}  # by class


class CameraData:
    """Times are seconds on the camera's timeline, and are restricted to the time range.

    Args:
        tables: The camera's crossings, movements and one-arm tallies.
        objects: Its crossings and movements, without the rejected ones.
        time_range: The range to which those are restricted.
        background: The (height, width, 3) uint8 RGB image under the diagrams, if there is one.

    Attributes:
        objects_by_group: `objects` by the plural noun of their group, with vehicles first.
    """

    def __init__(
        self,
        tables: tuple[CountTable, CountTable, CountTable],
        objects: Sequence[CountedObject],
        time_range: TimeRange,
        background: Array | None,
        settings: StudySettings,
    ) -> None:
        self.lines, self.movements, self.unmatched = tables
        self.settings, self._time_range, self.background = settings, time_range, background
        self.camera = camera = self.lines.camera
        periods = self.clip([(camera.spans[0].start, camera.spans[-1].end)])
        self.start, self.end = periods[0][0], periods[-1][1]
        self.readable_intervals = self.clip(camera.readable_intervals)
        self.readable_seconds = sum(end - start for start, end in self.readable_intervals)
        period_seconds = sum(end - start for start, end in periods)
        self.coverage = min(self.readable_seconds / (period_seconds or 1), 1.0)
        groups: dict[str, list[CountedObject]] = {
            n: [] for n in (VEHICLES, *_OTHER_GROUPS.values())
        }
        for counted in objects:
            groups[_OTHER_GROUPS.get(counted.label, VEHICLES)].append(counted)
        self.objects_by_group = {name: rows for name, rows in groups.items() if rows}

    def clip(self, intervals: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
        return [part for each in intervals for part in self._time_range.clip(self.camera, *each)]

    def iterate_tables(self) -> Iterator[tuple[str, CountTable, list[Route], str]]:
        """Yield a title, a table, the routes to show, and their title format."""
        used_routes = [r for r in self.movements.routes if self.movements.sum_route(r)]
        if self.lines.routes:
            yield "Line crossings", self.lines, self.lines.routes, LINE_TITLE
        if used_routes:
            yield "Movements", self.movements, used_routes, MOVEMENT_TITLE
