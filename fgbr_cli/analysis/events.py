"""Events: the visits to zones that pass the user's filters."""

import math
from dataclasses import dataclass

from fgbr_cli.analysis.cameras import CameraTimeline
from fgbr_cli.analysis.monitors import Visit
from fgbr_cli.analysis.survey import Survey
from fgbr_cli.analysis.tracked_object import Trajectory
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.analysis import EventSettings
from fgbr_cli.settings.classes import COLORS, LABELS, PERSON


@dataclass(frozen=True)
class Event:
    number: int  # from 1, by camera and then by time
    camera: CameraTimeline
    object_number: int  # the same in all of one object's visits
    label: str
    visit: Visit
    colors: tuple[str, ...] = ()  # of a vehicle's body, or a person's upper and lower clothing

    @property
    def dwell_seconds(self) -> float:
        return self.visit.end - self.visit.start


def find_events(survey: Survey, settings: EventSettings | None = None) -> list[Event]:
    """Read the survey, and return the visits that overlap its time range.

    A camera with no zone is watched over the whole frame.
    """
    settings = settings or EventSettings()
    if settings.max_duration is not None and settings.max_duration < settings.min_duration:
        raise FgbrError(
            "the maximum duration is less than the minimum, so nothing could match",
            parameter="max_duration",
        )
    survey.add_default_zone()
    rows, stationary_count = [], 0
    for camera, trajectory in survey.filter_classes(
        settings.classes, include=lambda each: each.has_rider, estimates_speed=False
    ):
        label = get_event_label(trajectory, settings)
        visits = [
            visit
            for visit in trajectory.visits
            if label
            and is_duration_selected(visit, settings)
            and survey.time_range.overlaps(camera, visit.start, visit.end)
        ]
        if label and (trajectory.has_moved or settings.include_still):
            colors = tuple(COLORS[index] for index in trajectory.colors if index)
            rows += [(camera, trajectory.object_number, label, visit, colors) for visit in visits]
        elif visits:
            stationary_count += 1
    if not any(
        survey.time_range.overlaps(camera, span.start, span.last_frame_time)
        for camera in survey.cameras
        for span in camera.spans
    ):
        raise survey.create_empty_range_error()
    survey.stationary_count = stationary_count
    camera_indices = {camera: index for index, camera in enumerate(survey.cameras)}
    rows.sort(key=lambda row: (camera_indices[row[0]], row[3].start, row[1]))
    return [Event(number, *row) for number, row in enumerate(rows, 1)]


def get_event_label(trajectory: Trajectory, settings: EventSettings) -> str | None:
    """Return the class to report, or None if it is not selected.

    A search for people finds riders too, though a rider is otherwise reported as the vehicle.
    """
    if trajectory.label in settings.classes:
        return trajectory.label
    return LABELS[PERSON] if trajectory.has_rider and LABELS[PERSON] in settings.classes else None


def is_duration_selected(visit: Visit, settings: EventSettings) -> bool:
    max_duration = math.inf if settings.max_duration is None else settings.max_duration
    return settings.min_duration <= round(visit.end - visit.start, 3) <= max_duration
