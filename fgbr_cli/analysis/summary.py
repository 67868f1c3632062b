"""Collects the content of a results directory's summary page, which runs no script."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path
from typing import TextIO

from fgbr_cli.analysis.cameras import shorten_camera_keys
from fgbr_cli.reporting.pages import format_quantity, write_page
from fgbr_cli.settings.batch import BATCH_LIMITS, MANIFEST_NAME
from fgbr_cli.settings.clock import ClockSettings
from fgbr_cli.storage.manifest import STATUSES, ManifestEntry
from fgbr_cli.storage.result_store import Activity, RecordingResult
from fgbr_cli.timestamps.clock import Clock, format_offset, from_seconds, to_seconds

_BAR_SECONDS = (10, 30, 60, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 86400)
_TABLE_HEADINGS = {
    "failed": "Failed",
    "partial": "Segments that could not be read",
    "pending": "Not done yet: run the same command again",
    "warned": "Warnings",
    "skipped": "Not recognized as video",
}


@dataclass
class _RemarkTable:
    heading: str
    rows: list[tuple[str, str]] = field(default_factory=list)  # path and text
    row_count: int = 0  # including those past the limit


@dataclass
class _CameraResults:
    """One camera's results. Those without a clock time are concatenated, directory by directory."""

    name: str
    has_clock_time: bool
    timezone: tzinfo | None = None
    results: list[tuple[float, RecordingResult]] = field(default_factory=list)  # with start seconds
    duration: float = 0.0  # seconds of video


def write_summary(
    stream: TextIO,
    title: str,
    entries: Sequence[ManifestEntry],
    links: Sequence[str],
    root: Path,
    clock_settings: ClockSettings,
    read_activity: Callable[[RecordingResult], Activity] = lambda result: result.activity,
) -> None:
    """Write the page.

    Args:
        links: The paths of the other reports, relative to the page.
        root: The directory that the paths of `entries` are relative to.
        read_activity: For results that are held without their activity.
    """
    status_counts = dict.fromkeys(STATUSES, 0)
    tables = {kind: _RemarkTable(heading) for kind, heading in _TABLE_HEADINGS.items()}
    for entry in entries:
        status_counts[entry.status] += 1
        for kind, text in _iterate_remarks(entry):
            tables[kind].row_count += 1
            if tables[kind].row_count <= BATCH_LIMITS.max_table_rows:
                tables[kind].rows.append((entry.path, text))
    cameras = _group_by_camera(entries, root, Clock(clock_settings))
    write_page(
        stream,
        "summary.html",
        title=title,
        video_seconds=sum(camera.duration for camera in cameras),
        status_counts=status_counts,
        manifest_name=MANIFEST_NAME,
        links=list(links),
        tables=tables,
        camera_count=len(cameras),
        charts=[
            (camera.name, _describe_camera(camera), _draw_activity(camera, read_activity))
            for camera in cameras[: BATCH_LIMITS.max_charts]
        ],
    )


def _iterate_remarks(entry: ManifestEntry) -> Iterator[tuple[str, str]]:
    """Yield a key of `_TABLE_HEADINGS` and a text for each of the entry's rows."""
    if entry.result is None:
        yield entry.status, entry.reason or ""
        return
    for gap in entry.result.gaps:
        yield "partial", f"{format_offset(gap.start)} to {format_offset(gap.end)}: {gap.reason}"
    if entry.duplicate_of:
        yield "warned", f"a copy of {entry.duplicate_of}, so it counts once"
    yield from (("warned", warning) for warning in entry.result.warnings)


def _group_by_camera(
    entries: Sequence[ManifestEntry], root: Path, clock: Clock
) -> list[_CameraResults]:
    results = [(root / e.path, e.result) for e in entries if e.result and not e.duplicate_of]
    camera_keys = clock.assign_camera_keys([(p, r.start_time, r.duration) for p, r in results])
    cameras: dict[tuple[str, bool], _CameraResults] = {}
    for (path, result), camera_key in zip(results, camera_keys, strict=True):
        start_time = result.start_time
        key = (camera_key if start_time else path.parent.as_posix()), start_time is not None
        camera = cameras.setdefault(key, _CameraResults(*key))
        if start_time and not camera.results:
            # A saved time has only an offset, and the chart may span a daylight-saving change.
            camera.timezone = start_time.tzinfo and (clock.output_zone or start_time.tzinfo)
        camera.results.append((to_seconds(start_time) if start_time else camera.duration, result))
        camera.duration += result.duration
    distinct_keys = list(dict.fromkeys(key for key, _ in cameras))
    names = dict(zip(distinct_keys, shorten_camera_keys(distinct_keys), strict=True))
    for (camera_key, has_clock_time), camera in cameras.items():
        is_ambiguous = not has_clock_time and (camera_key, True) in cameras
        camera.name = names[camera_key] + " (undated files)" * is_ambiguous
    return list(cameras.values())


def _describe_camera(camera: _CameraResults) -> str:
    clock = f"times in {camera.timezone}" if camera.timezone else "the recorder's clock"
    return (
        f"{format_quantity(len(camera.results), 'file')}, "
        f"{format_offset(camera.duration, 0)} of video; "
        f"{clock if camera.has_clock_time else 'no clock time, so the files are concatenated'}"
    )


def _sum_activity(
    camera: _CameraResults, read_activity: Callable[[RecordingResult], Activity]
) -> dict[tuple[float, float], list[int]]:
    """Return the frames, person boxes and other boxes in each of consecutive time bins."""
    first_time = min(start for start, _ in camera.results)
    last_time = max(start + result.duration for start, result in camera.results)
    min_step = (last_time - first_time) / BATCH_LIMITS.max_chart_bars
    step = next((s for s in _BAR_SECONDS if s >= min_step), math.ceil(min_step / 86400) * 86400)
    offset = from_seconds(first_time, camera.timezone).utcoffset()
    origin = first_time - (first_time + (offset.total_seconds() if offset else 0)) % step
    sums: dict[int, list[int]] = defaultdict(lambda: [0, 0, 0])
    for start, result in camera.results:
        for slot, *counts in read_activity(result):
            index = int((start + slot * BATCH_LIMITS.activity_slot_seconds - origin) // step)
            sums[index] = list(map(sum, zip(sums[index], counts, strict=True)))
    indices = range(max(sums, default=0) + 1)
    return {(origin + i * step, origin + (i + 1) * step): sums[i] for i in indices}


def _draw_activity(
    camera: _CameraResults, read_activity: Callable[[RecordingResult], Activity]
) -> bytes:
    """Return an SVG bar chart of the mean number of vehicles and people in each frame."""
    from fgbr_cli.reporting.charts import BarPanel, TimeAxis, draw_bar_chart, encode_figure

    sums = _sum_activity(camera, read_activity)
    readable = [time_bin for time_bin, (frames, _, _) in sums.items() if frames]
    unreadable = sorted({*sums} - {*readable})
    axis = TimeAxis(list(sums), readable, unreadable, camera.has_clock_time, camera.timezone)
    series = {
        "vehicles": [vehicles / (frames or 1) for frames, _, vehicles in sums.values()],
        "people": [people / (frames or 1) for frames, people, _ in sums.values()],
    }
    figure = draw_bar_chart([BarPanel("", axis, series)], column_count=1, width=10)
    return encode_figure(figure, "svg")
