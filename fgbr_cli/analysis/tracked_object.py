"""The state of one object while it is in view, and the `Trajectory` that results."""

import math
from collections import deque
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from fgbr_cli.analysis.attachments import Attachment
from fgbr_cli.analysis.monitors import Crossing, LineMonitor, Visit, ZoneMonitor
from fgbr_cli.analysis.motion import Box, MotionState, find_truncated_edges
from fgbr_cli.analysis.speed import estimate_speed
from fgbr_cli.geometry.polygons import find_boxes_outside
from fgbr_cli.scene.layout import Point, SceneLayout
from fgbr_cli.settings.analysis import TrajectorySettings
from fgbr_cli.settings.classes import LABELS, PERSON
from fgbr_cli.structures import NO_TRACK, Array

_MAX_PENDING_POINTS = 64  # of an object that has not moved yet
_ABSENCE_SECONDS = 0.5  # unseen, after which an active trajectory is judged as if it had ended
_MIN_VOTE = 0.01  # other trackers write 0 or -1 for a score
_MIN_FRAME_COUNT = 3  # of a person who only appears and disappears
_HIDDEN_FEET_RANGE = 0.2  # fraction of a person's box that stands for feet below the frame
_POOR_VIEW_FACTOR = 0.1  # for a box that is truncated or interpolated
_APPROACH_THRESHOLD, _APPROACHING_FACTOR, _RECEDING_FACTOR = 0.03, 1.5, 0.7  # for a person's view


class View(NamedTuple):
    """The frame that shows an object best."""

    time: float
    box: Box
    quality: float


@dataclass(slots=True)
class Trajectory:
    """What one object did. Times are seconds on its camera's timeline, and boxes are pixels."""

    object_number: int  # from 1, in order of appearance
    object_id: str  # depends only on the recording and on the object's first detection
    label: str
    confidence: float  # the mean score, times the fraction of the track that has this label
    has_moved: bool
    start_time: float
    end_time: float
    first_box: Box
    last_box: Box
    best_view: View
    tracks: tuple[tuple[float, int], ...]  # each track id, with the time of its first box
    crossings: tuple[Crossing, ...]  # in order of time
    visits: tuple[Visit, ...]  # in order of arrival
    colors: tuple[int, ...] = (0, 0)  # indices into COLORS
    speed_kmh: float | None = None  # None without a calibration or with too little evidence
    samples: Array | None = field(default=None, repr=False)  # (n, 5): time, x1, y1, x2, y2
    has_rider: bool = False
    part_numbers: tuple[int, ...] = ()  # object numbers of the riders or tractor merged into it
    entered: bool = False  # it appeared after the first frame of its video segment
    exited: bool = False  # it disappeared before the last


class TrackedObject:
    """The mutable state behind a `Trajectory`."""

    def __init__(
        self,
        number: int,
        object_id: str,
        box: Box,
        time: float,
        entered: bool,
        layout: SceneLayout,
        settings: TrajectorySettings,
    ) -> None:
        self.number, self._object_id, self._entered = number, object_id, entered
        self._layout, self._settings = layout, settings
        self.motion = MotionState(box, time, layout.size, settings.anchor, settings.motion)
        self.track_id = NO_TRACK  # in the current file
        self.frame_index = self.frame_count = 0
        self.colors = [0, 0]
        self.estimates_speed = True
        self.camera_motion: tuple[float, float] | None = None  # its first and last times
        self.attachments: dict[TrackedObject, Attachment] = {}  # by vehicle
        self._tracks: list[tuple[float, int]] = []
        self._frame_votes = [0.0] * len(LABELS)  # scores, by each frame's label
        self._track_votes = [0.0] * len(LABELS)  # scores of earlier tracks, by their final label
        self._score_sum = self._track_score_sum = 0.0
        self._last_label, self._uses_final_label = 0, False
        self._best_quality, self._best_sample = -1.0, (time, box)
        self._lines = [LineMonitor(line) for line in layout.lines]
        self._zones = [ZoneMonitor(zone, settings) for zone in layout.zones]
        # Lines get no point until the object moves: only then is its entry point known.
        self._pending_points: deque[tuple[Point, float, float]] | None = deque(
            maxlen=_MAX_PENDING_POINTS
        )

    def start_track(self, track_id: int, time: float, uses_final_label: bool) -> None:
        self._track_votes[self._last_label] += self._track_score_sum
        self.track_id, self._track_score_sum = track_id, 0.0
        self._uses_final_label = uses_final_label
        self._tracks.append((time, track_id))

    def update(
        self, box: Box, time: float, frame_index: int, label: int, score: float, interpolated: bool
    ) -> None:
        vote = score if score > _MIN_VOTE else _MIN_VOTE
        self._frame_votes[label] += vote
        self._track_score_sum += vote
        self._score_sum += vote
        self.frame_count += 1
        motion, is_person = self.motion, label == PERSON
        person_score = self._score_sum / self.frame_count if is_person else 0.0
        motion.update(box, time, frame_index - self.frame_index, person_score)
        self.frame_index, self._last_label = frame_index, label
        point = zone_point = motion.anchor

        # The score weighs more than the size, as the largest box often holds two objects.
        quality = vote * vote * math.sqrt(motion.size)
        vertical_range, frame_size = 0.0, self._layout.size
        if frame_size and True in (truncated_edges := find_truncated_edges(box, frame_size)):
            # Other trackers' boxes extend beyond the frame, and zones cannot.
            zone_point = min(max(point[0], 0), frame_size[0]), min(max(point[1], 0), frame_size[1])
            quality *= _POOR_VIEW_FACTOR
            if is_person and truncated_edges[3] and self._settings.anchor == "bottom":
                vertical_range = _HIDDEN_FEET_RANGE * (box[3] - box[1])
        if interpolated:
            quality *= _POOR_VIEW_FACTOR
        if is_person and abs(approach := motion.approach) > _APPROACH_THRESHOLD:
            quality *= _APPROACHING_FACTOR if approach > 0 else _RECEDING_FACTOR
        if quality > self._best_quality:
            self._best_quality, self._best_sample = quality, (time, box)
        for zone in self._zones:
            zone.update(motion, zone_point, quality, vertical_range)

        hysteresis = self._settings.hysteresis * motion.size
        if self._pending_points is None:
            for line in self._lines:
                line.update(point, time, hysteresis)
        else:
            self._pending_points.append((point, time, hysteresis))
            if motion.has_moved:
                self._flush_pending_points()

    @property
    def label(self) -> int:
        votes = self._frame_votes
        if self._uses_final_label:
            votes = list(self._track_votes)
            votes[self._last_label] += self._track_score_sum
        return votes.index(max(votes))

    def finish(self, exited: bool) -> Trajectory:
        motion = self.motion
        has_moved = motion.has_moved or self._has_moved_overall(exited)
        if motion.has_moved or (has_moved and motion.has_moved_directly(self.label == PERSON)):
            self._flush_pending_points()
            final_point = motion.find_exit_point() if exited else None
            if motion.is_stationary:
                final_point = motion.rest_anchor
            for line in self._lines:
                if final_point:
                    line.update(final_point, motion.time, math.inf)
                line.commit_side()
        ground_plane, speed = self._layout.ground_plane, None
        if ground_plane and has_moved and self.estimates_speed:
            speed = estimate_speed(
                motion, ground_plane, self._layout.size, self._settings.speed, self.camera_motion
            )
        samples = None
        if self._settings.keep_samples:
            samples = np.array([(time, *box) for time, box in motion.get_path()])
        return self._to_trajectory(has_moved, exited, speed, samples)

    def take_snapshot(self, time: float) -> Trajectory:
        is_absent = time - self.motion.time >= _ABSENCE_SECONDS
        has_moved = self.motion.has_moved or (is_absent and self._has_moved_overall(exited=True))
        return self._to_trajectory(has_moved, is_absent, None, None)

    def _has_moved_overall(self, exited: bool) -> bool:
        """Apply the rules for short tracks, which need the whole track."""
        motion, settings, is_person = self.motion, self._settings.motion, self.label == PERSON
        return motion.has_moved_directly(is_person) or (
            is_person
            and self._entered
            and exited
            and motion.time - motion.first_time <= settings.brief_seconds
            and self.frame_count >= _MIN_FRAME_COUNT
            and self._score_sum >= settings.brief_score * self.frame_count
        )

    def _to_trajectory(
        self, has_moved: bool, exited: bool, speed_kmh: float | None, samples: Array | None
    ) -> Trajectory:
        motion, label = self.motion, self.label
        crossings = [crossing for line in self._lines for crossing in line.crossings]
        visits = [visit for zone in self._zones for visit in zone.visits]
        return Trajectory(
            self.number,
            self._object_id,
            LABELS[label],
            min(self._frame_votes[label] / self.frame_count, 1.0),
            has_moved,
            motion.first_time,
            motion.time,
            motion.first_box,
            motion.box,
            View(*self._best_sample, self._best_quality),
            tuple(self._tracks),
            tuple(sorted(crossings, key=attrgetter("time"))),
            tuple(sorted(visits, key=attrgetter("start"))),
            tuple(self.colors),
            speed_kmh,
            samples,
            entered=self._entered,
            exited=exited,
        )

    def _flush_pending_points(self) -> None:
        if self._pending_points is None:
            return
        motion, (_, oldest_time, hysteresis) = self.motion, self._pending_points[0]
        start = motion.initial_rest_anchor or motion.get_anchor(motion.first_box)
        points = [(start, motion.first_time, hysteresis), *self._pending_points]
        if oldest_time > motion.first_time:
            points.insert(1, (start, oldest_time, hysteresis))
        if self._entered and (entry_point := motion.find_entry_point()):
            points.insert(0, (entry_point, motion.first_time, hysteresis))
        for line in self._lines:
            for point, time, hysteresis in points:
                line.update(point, time, hysteresis)
        self._pending_points = None


def replay_trajectory(
    trajectory: Trajectory, layout: SceneLayout, settings: TrajectorySettings | None = None
) -> Trajectory:
    """Return `trajectory` with the crossings, visits and speed that its samples give in `layout`.

    It must have been built with `keep_samples`. Boxes in ignored regions are dropped.
    """
    samples = trajectory.samples
    if samples is None:
        raise ValueError("the trajectory was built without keep_samples")
    if layout.ignored:
        samples = samples[find_boxes_outside(samples[:, 1:], layout.ignored)]
    if not len(samples):
        return replace(trajectory, crossings=(), visits=(), speed_kmh=None)
    rows, label = samples.tolist(), LABELS.index(trajectory.label)
    tracked_object = TrackedObject(
        0, "", rows[0][1:], rows[0][0], trajectory.entered, layout, settings or TrajectorySettings()
    )
    for frame_index, (time, *box) in enumerate(rows):
        tracked_object.update(box, time, frame_index, label, trajectory.confidence, False)
    replayed = tracked_object.finish(trajectory.exited)
    return replace(
        trajectory,
        crossings=replayed.crossings if trajectory.has_moved else (),
        visits=replayed.visits,
        speed_kmh=replayed.speed_kmh,
    )
