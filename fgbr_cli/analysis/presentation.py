"""Converts events to the clip requests and page content that `reporting` takes."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from fgbr_cli.analysis.cameras import CameraTimeline
from fgbr_cli.analysis.events import Event
from fgbr_cli.analysis.recording_video import create_span_finder, merge_missing_videos
from fgbr_cli.reporting.clips import (
    ClipRequest,
    EventMedia,
    Redactor,
    write_clips,
)
from fgbr_cli.reporting.pages import write_page
from fgbr_cli.settings.analysis import ClipSettings
from fgbr_cli.storage.event_files import EVENT_PAGE_SIGNATURE
from fgbr_cli.timestamps.clock import format_offset

_MAX_ZONE_LENGTH = 40  # characters of a zone's name in a file name


def cut_clips(
    events: Sequence[Event],
    directory: Path,
    settings: ClipSettings,
    failures: list[str],
    advance: Callable[[], None] = lambda: None,
    redactor: Redactor | None = None,
) -> dict[int, EventMedia]:
    """Write a thumbnail and a clip of each event to `directory`, and return them by event number.

    The other arguments are those of `reporting.clips.write_clips`.
    """
    messages: list[str] = []
    media: dict[int, EventMedia] = {}
    digit_count = max(4, len(str(len(events))))
    events_by_camera: dict[CameraTimeline, list[Event]] = {}
    for event in events:
        events_by_camera.setdefault(event.camera, []).append(event)
    for camera, camera_events in events_by_camera.items():
        requests = [
            ClipRequest(
                directory / build_file_stem(event, digit_count),
                event.visit.start,
                event.visit.end,
                event.visit.best_time,
                event.visit.best_box,
            )
            for event in camera_events
        ]
        find_spans = create_span_finder(camera)
        results = write_clips(requests, find_spans, settings, messages, advance, redactor)
        media.update(zip((event.number for event in camera_events), results, strict=True))
    failures += merge_missing_videos(messages)
    return media


def write_event_page(
    stream: TextIO,
    events: Sequence[Event],
    media: Mapping[int, EventMedia],
    cameras: Sequence[CameraTimeline],
    failures: Sequence[str],
    noun: str = "event",
) -> None:
    """Write the page that lists `events`. It loads only the files in `media`, from beside it.

    `noun` is what the heading counts, such as "event" or "match".
    """
    # Offsets cannot be ordered among clock times, so those events come last, camera by camera.
    sorted_events = sorted(
        events, key=lambda event: event.visit.start if event.camera.has_clock_time else math.inf
    )
    write_page(
        stream,
        "events.html",
        signature=EVENT_PAGE_SIGNATURE,
        noun=noun,
        cameras=[f"{camera.name}: {camera.summary}" for camera in cameras],
        missing=[*failures, *_describe_gaps(cameras)],
        cards=[
            _build_card(event, media.get(event.number, EventMedia()), len(cameras) > 1)
            for event in sorted_events
        ],
    )


def _describe_gaps(cameras: Sequence[CameraTimeline]) -> Iterator[str]:
    for camera in cameras:
        for start, end in camera.find_missing_intervals():
            yield f"{camera.name}: {camera.format_time(start)} to {camera.format_time(end)}"


def _build_card(event: Event, media: EventMedia, show_camera: bool) -> dict[str, object]:
    camera, start, dwell_seconds = event.camera, event.visit.start, event.dwell_seconds
    colors = event.colors
    dwell = f"{dwell_seconds:.1f} s" if dwell_seconds < 59.95 else format_offset(dwell_seconds, 0)
    notes = [f"#{event.number}", dwell, " and ".join(dict.fromkeys(filter(None, colors)))]
    if show_camera:
        notes.append(camera.name)
    if media.is_shortened and media.clip:
        notes.append("the clip skips its middle")
    date, start_of_day_seconds = "", start
    if clock_time := camera.to_datetime(start):
        date = clock_time.date().isoformat()
        midnight = clock_time.replace(hour=0, minute=0, second=0, microsecond=0)
        start_of_day_seconds = (clock_time - midnight).total_seconds()
    return {
        "camera": camera.name,
        "zone": event.visit.zone,
        "label": event.label,
        "colors": colors,
        "date": date,
        "start_of_day_seconds": start_of_day_seconds,
        "dwell_seconds": dwell_seconds,
        "time": camera.format_time(start // 1, 0),
        "notes": list(filter(None, notes)),
        "media": media,
    }


def build_file_stem(event: Event, digit_count: int) -> str:
    """Use only letters, digits, - and _, which are safe in any file system and shell."""
    zone = re.sub(r"[\W_]+", "-", event.visit.zone).strip("-")[:_MAX_ZONE_LENGTH] or "zone"
    start = event.camera.format_time(event.visit.start).partition(".")[0]
    time = re.sub("[-:]", "", start).replace(" ", "-")
    prefix = f"{event.number:0{digit_count}}" + (f"_{zone}" if event.visit.zone else "")
    return f"{prefix}_{event.label}_{time}"
