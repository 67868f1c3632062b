"""The columns and rows of counts.csv, movements.csv, objects.csv and events.csv."""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from fgbr_cli.analysis.cameras import CameraTimeline
from fgbr_cli.analysis.counting import CountedObject, CountTable
from fgbr_cli.analysis.coverage import get_assumed_fps
from fgbr_cli.analysis.events import Event
from fgbr_cli.reporting.spreadsheet import Cell
from fgbr_cli.settings.analysis import SPEED_UNITS

if TYPE_CHECKING:
    from fgbr_cli.reporting.clips import EventMedia

_COUNT_COLUMNS = ("class", "count", "coverage", "footage_s", "camera", "time_source", "assumed_fps")
LINE_COLUMNS = ("bin_start", "bin_end", "line", "direction", *_COUNT_COLUMNS)
MOVEMENT_COLUMNS = ("bin_start", "bin_end", "from", "to", *_COUNT_COLUMNS)
EVENT_COLUMNS = (
    *("event", "zone", "class", "start", "end", "dwell_s", "object", "camera", "time_source"),
    *("file", "file_offset_s", "thumbnail", "clip", "assumed_fps"),
)


def iterate_count_rows(tables: Sequence[CountTable]) -> Iterator[Sequence[Cell]]:
    """Yield a row for each bin, route and class, zeros included."""
    for table in tables:
        camera = table.camera
        assumed_fps = next(filter(None, (get_assumed_fps(s.recording) for s in camera.spans)), "")
        source = camera.name, camera.time_source, assumed_fps
        for time_bin in table.bins:
            times = camera.format_time(time_bin.start, 0), camera.format_time(time_bin.end, 0)
            coverage = f"{time_bin.coverage:.4f}", f"{time_bin.readable_seconds:.2f}"
            for route, label in product(table.routes, table.classes):
                object_count = table.get_count(time_bin, route, label)
                yield *times, *route, label, object_count, *coverage, *source


def get_object_columns(speed_unit: str) -> tuple[str, ...]:
    """There is always a `speed_kmh` column; another `speed_unit` adds its own."""
    return (
        *("object", "camera", "time", "line", "direction", "from", "to", "class", "rejected"),
        *(f"speed_{unit}" for unit in dict.fromkeys(("kmh", speed_unit))),
        *("confidence", "detected_class", "time_source", "file", "file_offset_s", "assumed_fps"),
    )


def build_object_row(counted: CountedObject, speed_unit: str) -> Sequence[Cell]:
    camera, speed = counted.camera, counted.speed_kmh
    factors = [SPEED_UNITS[unit] for unit in dict.fromkeys(("kmh", speed_unit))]
    return (
        counted.object_id,
        camera.name,
        camera.format_time(counted.time),
        *((*counted.route, "", "") if counted.kind == "crossing" else ("", "", *counted.route)),
        counted.label,
        "yes" if counted.is_rejected else "",
        *("" if speed is None else round(speed * factor, 1) for factor in factors),
        round(counted.confidence, 2),
        counted.detected_label,
        *_locate_time(camera, counted.time),
    )


def build_event_row(
    event: Event, media: "EventMedia | None" = None, media_directory: Path = Path()
) -> Sequence[Cell]:
    camera, visit = event.camera, event.visit
    *position, assumed_fps = _locate_time(camera, visit.start)
    media_names = (media.thumbnail, media.clip) if media else ("", "")
    return (
        event.number,
        visit.zone,
        event.label,
        camera.format_time(visit.start),
        camera.format_time(visit.end),
        f"{event.dwell_seconds:.3f}",
        event.object_number,
        camera.name,
        *position,
        *(str(media_directory / name) if name else "" for name in media_names),
        assumed_fps,
    )


def _locate_time(camera: CameraTimeline, time: float) -> tuple[Cell, ...]:
    """Return the `time_source`, `file`, `file_offset_s` and `assumed_fps` cells."""
    span = camera.get_span_at(time)
    return (
        span.time_source,
        str(span.recording.video_path or span.recording.path),
        f"{max(time - span.origin, 0):.3f}",
        get_assumed_fps(span.recording) or "",
    )
