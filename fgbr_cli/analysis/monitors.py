"""Test one object's anchor against one line, for crossings, or one zone, for visits."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2

from fgbr_cli.analysis.motion import Box, MotionState
from fgbr_cli.scene.layout import Line, Point, Zone, segments_intersect
from fgbr_cli.settings.analysis import TrajectorySettings


class Crossing(NamedTuple):
    line: str
    direction: str
    time: float


@dataclass(slots=True)
class Visit:
    zone: str
    start: float
    end: float
    best_time: float  # of the clearest view of the object
    best_box: Box
    best_quality: float = -1.0
    is_open: bool = True  # the object may still extend this visit


class LineMonitor:
    """Records a crossing once the anchor is clear of the line, so that jitter adds none."""

    def __init__(self, line: Line) -> None:
        self.crossings: list[Crossing] = []
        self._line = line
        self._normal_x, self._normal_y = line.normal
        self._start_x, self._start_y = line.start
        self._side = 0  # -1 or 1: where the object started, or last was clear of the line
        self._point, self._time = (0.0, 0.0), 0.0  # the latest that is not on the line
        self._distance = 0.0  # of `_point` from the line, signed
        self._net_passes = 0  # between the line's ends since then, forward minus backward
        self._pass_time = 0.0

    def update(self, point: Point, time: float, hysteresis: float) -> None:
        """`hysteresis` is the distance from the line, in pixels, at which a side is certain."""
        x, y = point
        distance = (x - self._start_x) * self._normal_x + (y - self._start_y) * self._normal_y
        if distance * self._distance <= 0:
            if not distance:  # exactly on the line, which is on neither side
                return
            if self._side:
                self._record_pass(x, y, distance, time)
            else:
                self._side = 1 if distance > 0 else -1
        self._point, self._distance, self._time = point, distance, time
        if (self._net_passes or distance * self._side < 0) and abs(distance) >= hysteresis:
            self.commit_side()

    def commit_side(self) -> None:
        """Take the side that the object is on now as certain."""
        side = 1 if self._distance > 0 else -1
        if side != self._side and self._net_passes * side > 0:
            direction = self._line.directions[side > 0]
            self.crossings.append(Crossing(self._line.name, direction, self._pass_time))
        self._side, self._net_passes = side, 0

    def _record_pass(self, x: float, y: float, distance: float, time: float) -> None:
        (previous_x, previous_y), previous_time = self._point, self._time
        fraction = self._distance / (self._distance - distance)
        point = previous_x + (x - previous_x) * fraction, previous_y + (y - previous_y) * fraction
        start, end = self._line.start, self._line.end
        if max(math.dist(point, start), math.dist(point, end)) <= math.dist(start, end) + 1e-6:
            self._net_passes += 1 if distance > 0 else -1
            self._pass_time = previous_time + (time - previous_time) * fraction


class ZoneMonitor:
    """Ends a visit only when the anchor is clear of the zone and `rejoin_seconds` have passed."""

    def __init__(self, zone: Zone, settings: TrajectorySettings) -> None:
        self.visits: list[Visit] = []
        self._zone, self._settings = zone, settings
        self._corners: list[Point] = [(x, y) for x, y in zone.points.tolist()]
        xs, ys = zip(*self._corners, strict=True)
        self._bounds = min(xs), min(ys), max(xs), max(ys)
        self._previous_point: Point | None = None
        self._was_inside = False
        self._is_clear = True  # it has been well outside since it was last inside
        self._open_visit: Visit | None = None

    def update(
        self, motion: MotionState, point: Point, view_quality: float, vertical_range: float
    ) -> None:
        """The anchor is inside if `point`, or any point up to `vertical_range` above it, is."""
        (x, y), (left, top, right, bottom) = point, self._bounds
        is_inside = (
            left <= x <= right
            and top <= y <= bottom
            and cv2.pointPolygonTest(self._zone.points, point, False) >= 0
        ) or (vertical_range > 0 and self._intersects(point, (x, y - vertical_range)))
        previous_point = self._previous_point
        if is_inside:
            self._extend_visit(motion, motion.time, view_quality)
        elif previous_point and not self._was_inside and self._intersects(previous_point, point):
            # At a low frame rate a car can pass through a zone and never be seen in it.
            self._extend_visit(motion, motion.time - motion.interval / 2, view_quality)
        elif not self._is_clear:
            distance = -cv2.pointPolygonTest(self._zone.points, point, True)
            self._is_clear = distance >= self._settings.hysteresis * motion.size
        elif self._open_visit:
            self._close_expired_visit(motion.time)
        self._previous_point, self._was_inside = point, is_inside

    def _close_expired_visit(self, time: float) -> None:
        visit = self._open_visit
        if visit and self._is_clear and time - visit.end > self._settings.rejoin_seconds:
            visit.is_open, self._open_visit = False, None

    def _extend_visit(self, motion: MotionState, time: float, view_quality: float) -> None:
        self._close_expired_visit(time)
        if self._open_visit is None:
            self._open_visit = Visit(self._zone.name, time, time, motion.time, motion.box)
            self.visits.append(self._open_visit)
        visit = self._open_visit
        visit.end, self._is_clear = time, False
        if view_quality > visit.best_quality:
            visit.best_quality = view_quality
            visit.best_time, visit.best_box = motion.time, motion.box

    def _intersects(self, a: Point, b: Point) -> bool:
        """Return whether the segment from `a` to `b` crosses the zone's outline."""
        left, top, right, bottom = self._bounds
        if (
            (a[0] < left and b[0] < left)
            or (a[0] > right and b[0] > right)
            or (a[1] < top and b[1] < top)
            or (a[1] > bottom and b[1] > bottom)
        ):
            return False
        corners = self._corners
        return any(
            segments_intersect(a, b, corners[index - 1], corner)
            for index, corner in enumerate(corners)
        )
