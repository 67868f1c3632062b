"""Report crossings and visits as they happen, for a live stream."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from fgbr_cli.analysis.monitors import Crossing, Visit
from fgbr_cli.analysis.tracked_object import Trajectory
from fgbr_cli.analysis.trajectories import TrajectoryBuilder
from fgbr_cli.scene.layout import SceneLayout
from fgbr_cli.settings.analysis import TrajectorySettings
from fgbr_cli.structures import Detections

_POLL_INTERVAL = 0.2  # seconds of video between checks of the active trajectories


@dataclass(frozen=True)
class AnalysisUpdate:
    """What is new since the last update. An active trajectory's class may still change."""

    started_visits: list[tuple[Trajectory, Visit]] = field(default_factory=list)
    ended_visits: list[tuple[Trajectory, Visit]] = field(default_factory=list)
    crossings: list[tuple[Trajectory, Crossing]] = field(default_factory=list)
    finished: list[Trajectory] = field(default_factory=list)  # as a `Survey` would yield them


class IncrementalAnalyzer:
    """Reports each crossing, and each start and end of a moving object's visit, once.

    The arguments are those of `TrajectoryBuilder`.
    """

    def __init__(
        self,
        layout: SceneLayout,
        settings: TrajectorySettings | None = None,
        object_numbers: Iterator[int] | None = None,
    ) -> None:
        self.builder = TrajectoryBuilder(layout, settings, object_numbers)
        self._poll_time = -math.inf
        # How many items each object has reported, by kind and by zone or route.
        self._reported_counts: dict[int, Counter[tuple[str, ...]]] = {}

    def update(self, detections: Detections, time: float) -> AnalysisUpdate:
        """Add one frame's tracked boxes at `time` seconds."""
        update = self._report_finished(self.builder.update(detections, time))
        if abs(time - self._poll_time) >= _POLL_INTERVAL:
            self._poll_time = time
            for trajectory in self.builder.get_active_trajectories():
                self._report(trajectory, update, is_finished=False)
        return update

    def finish(self) -> AnalysisUpdate:
        """End every trajectory, at a gap or at the end of the stream."""
        update = self._report_finished(self.builder.finish())
        self._reported_counts.clear()
        return update

    def _report_finished(self, trajectories: list[Trajectory]) -> AnalysisUpdate:
        update = AnalysisUpdate(finished=trajectories)
        for trajectory in trajectories:
            self._report(trajectory, update, is_finished=True)
        return update

    def _report(self, trajectory: Trajectory, update: AnalysisUpdate, is_finished: bool) -> None:
        numbers = trajectory.object_number, *trajectory.part_numbers
        reported: Counter[tuple[str, ...]] = Counter()
        for number in numbers:
            reported |= self._reported_counts.pop(number, Counter())
        current: Counter[tuple[str, ...]] = Counter()

        def is_new(*key: str) -> bool:
            current[key] += 1
            return current[key] > reported[key]

        for crossing in trajectory.crossings:
            if is_new("crossing", crossing.line, crossing.direction):
                update.crossings.append((trajectory, crossing))
        for visit in trajectory.visits if trajectory.has_moved else ():
            if is_new("start", visit.zone):
                update.started_visits.append((trajectory, visit))
            if (is_finished or not visit.is_open) and is_new("end", visit.zone):
                update.ended_visits.append((trajectory, visit))
        if not is_finished:
            self._reported_counts.update(dict.fromkeys(numbers, reported | current))
