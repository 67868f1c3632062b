"""One live camera's events, from their announcement to their row in events.csv."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from pathlib import Path

from fgbr_cli.analysis.cameras import CameraTimeline
from fgbr_cli.analysis.events import Event, is_duration_selected
from fgbr_cli.analysis.incremental import AnalysisUpdate
from fgbr_cli.analysis.monitors import Visit
from fgbr_cli.analysis.tables import EVENT_COLUMNS, build_event_row
from fgbr_cli.analysis.tracked_object import Trajectory
from fgbr_cli.live.clips import OpenClip
from fgbr_cli.reporting.clips import EventMedia
from fgbr_cli.reporting.spreadsheet import Cell
from fgbr_cli.settings.analysis import EventSettings
from fgbr_cli.settings.batch import CLIPS_DIRECTORY_NAME
from fgbr_cli.settings.classes import COLORS
from fgbr_cli.structures import Gap
from fgbr_cli.timestamps.clock import format_time, from_seconds

Record = dict[str, object]  # one line of the JSON Lines output
MediaRecorder = Callable[[Event, Trajectory], tuple[EventMedia, OpenClip | None]]

EVENT_START, EVENT_END = "event_start", "event_end"

_RECORD_COLUMNS = ("camera", "event", "zone", "class", "object", "start", "end")
_OPEN_FIELDS = {"end": None}


def build_gap_record(camera_name: str, gap: Gap, timezone: tzinfo) -> Record:
    """The times of `gap` are seconds since 1970."""
    start, end = (format_time(from_seconds(time, timezone), 3) for time in (gap.start, gap.end))
    return {"type": "gap", "camera": camera_name, "start": start, "end": end, "reason": gap.reason}


@dataclass(eq=False)
class _OpenEvent:
    trajectory: Trajectory
    visit: Visit
    number: int | None = None  # once it has been announced
    media: EventMedia = field(default_factory=EventMedia)
    clip: OpenClip | None = None

    def belongs_to(self, trajectory: Trajectory) -> bool:
        number = self.trajectory.object_number
        return number == trajectory.object_number or number in trajectory.part_numbers

    def overlaps(self, visit: Visit) -> bool:
        own = self.visit
        return own.zone == visit.zone and visit.start <= own.end and own.start <= visit.end


class EventTracker:
    """Announces a visit as soon as it passes `settings`, and gives its row when it ends.

    Attributes:
        records: Announcements and endings that the caller has not yet removed.
        rows: The rows of ended events that the caller has not yet removed.
    """

    def __init__(
        self,
        camera: CameraTimeline,
        settings: EventSettings,
        event_numbers: Iterator[int],
        record_media: MediaRecorder | None = None,
    ) -> None:
        self.records: list[Record] = []
        self.rows: list[Sequence[Cell]] = []
        self._camera, self._settings = camera, settings
        self._event_numbers, self._record_media = event_numbers, record_media
        self._events: list[_OpenEvent] = []

    @property
    def has_open_events(self) -> bool:
        return bool(self._events)

    def add_update(self, update: AnalysisUpdate) -> None:
        for trajectory, visit in update.started_visits:
            self._events.append(_OpenEvent(trajectory, visit))
            self._update_event(self._events[-1], trajectory, visit)
        for trajectory, visit in update.ended_visits:
            # A rider and a bicycle may each have been announced before they proved to be one.
            events = [e for e in self._events if e.belongs_to(trajectory) and e.overlaps(visit)]
            events.sort(key=lambda event: event.number is None)
            for event in events[:1]:
                self._update_event(event, trajectory, visit)
            for event in events:
                self._close_event(event, is_duplicate=event is not events[0])
        for trajectory in update.finished:
            for event in [each for each in self._events if each.belongs_to(trajectory)]:
                self._close_event(event, is_duplicate=True)

    def refresh(self, active: Sequence[Trajectory]) -> None:
        """Extend the open events to the present, and announce those that are now long enough."""
        by_number = {n: t for t in active for n in (t.object_number, *t.part_numbers)}
        for event in self._events:
            if trajectory := by_number.get(event.trajectory.object_number):
                visit = next(filter(event.overlaps, trajectory.visits), None)
                self._update_event(event, trajectory, visit or event.visit)

    def build_open_rows(self) -> list[Sequence[Cell]]:
        """Return the rows that the announced events would have if they ended now."""
        events = {
            (event.trajectory.object_number, event.visit.zone, event.visit.start): event
            for event in reversed(self._events)
            if event.number is not None
        }
        return [self._build_row(event) for event in reversed(events.values())]

    def _update_event(self, event: _OpenEvent, trajectory: Trajectory, visit: Visit) -> None:
        event.trajectory, event.visit = trajectory, replace(visit)
        if event.clip:
            event.clip.event_end = visit.end
        if event.number is None and is_duration_selected(visit, self._settings):
            event.number = next(self._event_numbers)
            if self._record_media:
                event.media, event.clip = self._record_media(self._to_event(event), trajectory)
            self.records.append(self._build_record(event, EVENT_START) | _OPEN_FIELDS)

    def _close_event(self, event: _OpenEvent, is_duplicate: bool) -> None:
        self._events.remove(event)
        if event.clip:
            event.clip.has_ended = True
        if event.number is not None:
            self.records.append(self._build_record(event, EVENT_END) | {"duplicate": is_duplicate})
            if not is_duplicate:
                self.rows.append(self._build_row(event))

    def _to_event(self, event: _OpenEvent) -> Event:
        trajectory = event.trajectory
        colors = tuple(COLORS[index] for index in trajectory.colors if index)
        number, label = trajectory.object_number, trajectory.label
        return Event(event.number or 0, self._camera, number, label, event.visit, colors)

    def _build_row(self, event: _OpenEvent) -> Sequence[Cell]:
        return build_event_row(self._to_event(event), event.media, Path(CLIPS_DIRECTORY_NAME))

    def _build_record(self, event: _OpenEvent, record_type: str) -> Record:
        cells = dict(zip(EVENT_COLUMNS, self._build_row(event), strict=True))
        return {
            "type": record_type,
            **{name: cells[name] for name in _RECORD_COLUMNS},
            "dwell_s": round(event.visit.end - event.visit.start, 3),
            "box": [round(value, 1) for value in event.trajectory.last_box],
            **{name: cells[name] for name in ("thumbnail", "clip") if cells[name]},
        }
