"""Peak hours and peak-hour factors, and their tables in a study."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, tzinfo
from typing import NamedTuple

from fgbr_cli.analysis.count_charts import LINE_TITLE
from fgbr_cli.analysis.counting import Route, TimeBin
from fgbr_cli.analysis.study.camera_data import CameraData
from fgbr_cli.analysis.study.cells import COVERAGE_COLUMN, to_time_cell
from fgbr_cli.reporting.study import Block, Cell, CellFormat, Column, Table, format_cell
from fgbr_cli.timestamps.bins import get_bin_edges
from fgbr_cli.timestamps.clock import from_seconds

_QUARTER_SECONDS = 900
# Each period lasts until this hour of the day, so that a lunchtime peak hides no other.
_PERIOD_END_HOURS = {"Morning": 11, "Midday": 15, "Evening": 24}
_WHOLE_RECORDING = "Whole recording"
_ALL_MOVEMENTS = "All movements"


@dataclass(frozen=True)
class CandidateHour:
    """Four consecutive quarter hours that have enough video to be a peak hour."""

    day: date | None  # None without clock time
    period: str  # the one that holds the middle of the hour
    quarters: Sequence[TimeBin]


@dataclass(frozen=True)
class PeakHour:
    hour: CandidateHour
    volume: int
    max_quarter_volume: int

    @property
    def factor(self) -> float:
        """The peak-hour factor, from 0.25 (all in one quarter hour) to 1 (an even flow)."""
        return self.volume / (4 * self.max_quarter_volume)

    @property
    def coverage(self) -> float:
        return sum(quarter.coverage for quarter in self.hour.quarters) / 4


class SubjectPeak(NamedTuple):
    group: str
    subject: str  # a line, one of its directions, or all movements
    peak: PeakHour


def list_candidate_hours(
    readable_intervals: Iterable[tuple[float, float]],
    timezone: tzinfo | None,
    has_clock_time: bool,
    min_coverage: float,
) -> list[CandidateHour]:
    """Return each hour that starts on a quarter and has `min_coverage` in all four quarters."""
    readable_seconds: dict[tuple[float, float], float] = defaultdict(float)
    for start, end in readable_intervals:
        while start < end:
            edges = get_bin_edges(start, _QUARTER_SECONDS, timezone)
            readable_seconds[edges] += min(end, edges[1]) - start
            start = edges[1]
    quarters = [TimeBin(*edges, seconds) for edges, seconds in sorted(readable_seconds.items())]
    quarters = [quarter for quarter in quarters if quarter.coverage >= min_coverage]
    hours = []
    for index in range(len(quarters) - 3):
        window = quarters[index : index + 4]
        if window[-1].end - window[0].start != 4 * _QUARTER_SECONDS:
            continue
        if has_clock_time:
            middle = from_seconds(window[2].start, timezone)
            period = next(name for name, end in _PERIOD_END_HOURS.items() if middle.hour < end)
            hours.append(CandidateHour(middle.date(), period, window))
        else:
            hours.append(CandidateHour(None, _WHOLE_RECORDING, window))
    return hours


def find_peak_hours(times: Iterable[float], hours: Sequence[CandidateHour]) -> list[PeakHour]:
    """Return the hour with the most `times` in each period of each day; the earliest in a tie."""
    times = sorted(times)
    peaks: dict[tuple[date | None, str], PeakHour] = {}
    for hour in hours:
        quarter_volumes = [
            bisect_left(times, quarter.end) - bisect_left(times, quarter.start)
            for quarter in hour.quarters
        ]
        peak = peaks.get((hour.day, hour.period))
        if sum(quarter_volumes) > (peak.volume if peak else 0):
            peaks[hour.day, hour.period] = PeakHour(
                hour, sum(quarter_volumes), max(quarter_volumes)
            )
    return list(peaks.values())


def find_subject_peaks(data: CameraData) -> list[SubjectPeak] | None:
    """Return the peaks of each group and subject, or None if no hour has enough video."""
    camera, min_coverage = data.camera, data.settings.min_peak_coverage
    hours = list_candidate_hours(
        data.readable_intervals, camera.timezone, camera.has_clock_time, min_coverage
    )
    if not hours:
        return None
    peaks = []
    subjects: list[tuple[str, str, list[Route]]] = [
        (_ALL_MOVEMENTS, "movement", data.movements.routes)
    ]
    for line in camera.layout.lines:
        routes = [(line.name, direction) for direction in line.directions]
        subjects.append((LINE_TITLE.format(line.name, "both directions"), "crossing", routes))
        subjects += [(LINE_TITLE.format(*route), "crossing", [route]) for route in routes]
    for group, objects in data.objects_by_group.items():
        times_by_route = defaultdict(list)
        for counted in objects:
            times_by_route[counted.kind, counted.route].append(counted.time)
        for subject, kind, routes in subjects:
            times = (time for route in routes for time in times_by_route[kind, route])
            peaks += [SubjectPeak(group, subject, peak) for peak in find_peak_hours(times, hours)]
    return peaks


def iterate_peak_figures(
    data: CameraData, peaks: Sequence[SubjectPeak]
) -> Iterator[tuple[str, str]]:
    """Yield the key figure of the first group's highest peak in each period."""
    group = next(iter(data.objects_by_group), "")
    for _, subject, peak in _select_highest_peaks(p for p in peaks if p.group == group):
        times = (format_cell(cell, CellFormat.TIME_OF_DAY) for cell in _get_peak_times(data, peak))
        day = f" on {peak.hour.day}" if peak.hour.day else ""
        caption = f"{peak.hour.period.lower()} peak{day}: {peak.volume:,} {group} ({subject})"
        yield "\u2013".join(times), caption


def build_peak_hours(data: CameraData, peaks: Sequence[SubjectPeak] | None) -> Iterator[Block]:
    if peaks is None:
        yield (
            "No peak hour is given: it needs four consecutive quarter hours that each have "
            f"video for at least {data.settings.min_peak_coverage:.0%} of the time."
        )
        return
    columns = [
        Column("Count", CellFormat.TEXT),
        Column("Period", CellFormat.TEXT),
        Column("Date", CellFormat.TIME_OF_DAY),
        Column("Start", CellFormat.TIME_OF_DAY),
        Column("End", CellFormat.TIME_OF_DAY),
        Column("Volume", is_total=True),
        Column("Busiest 15 min"),
        Column("Peak-hour factor", CellFormat.TWO_DECIMALS),
        COVERAGE_COLUMN,
    ]
    for group in data.objects_by_group:
        group_peaks = [entry for entry in peaks if entry.group == group]
        rows: list[list[Cell]] = [
            [
                *(subject, peak.hour.period, peak.hour.day, *_get_peak_times(data, peak)),
                *(peak.volume, peak.max_quarter_volume, peak.factor, peak.coverage),
            ]
            for _, subject, peak in group_peaks
        ]
        if rows:
            yield Table(f"Peak hours of {group}", columns, rows)
        junction_peaks = _select_highest_peaks(
            entry for entry in group_peaks if entry.subject == _ALL_MOVEMENTS
        )
        if junction_peaks:
            yield _build_peak_movements(data, group, [entry.peak for entry in junction_peaks])


def _build_peak_movements(data: CameraData, group: str, peaks: Sequence[PeakHour]) -> Table:
    totals = [
        Counter(
            counted.route
            for counted in data.objects_by_group[group]
            if counted.kind == "movement"
            and peak.hour.quarters[0].start <= counted.time < peak.hour.quarters[-1].end
        )
        for peak in peaks
    ]
    rows: list[list[Cell]] = [
        [*route, *(counts[route] for counts in totals)] for route in data.movements.routes
    ]
    rows.append(["Total", "", *(peak.volume for peak in peaks)])
    columns = [Column("From", CellFormat.TEXT), Column("To", CellFormat.TEXT)]
    columns += [Column(peak.hour.period) for peak in peaks]
    starts = (format_cell(_get_peak_times(data, peak)[0], CellFormat.MINUTE) for peak in peaks)
    note = f"The hours start at {', '.join(starts)}."
    title = f"Movements of {group} in the highest peak hours"
    return Table(title, columns, rows, note, len(rows))


def _get_peak_times(data: CameraData, peak: PeakHour) -> list[Cell]:
    quarters = peak.hour.quarters
    return [to_time_cell(data.camera, time) for time in (quarters[0].start, quarters[-1].end)]


def _select_highest_peaks(peaks: Iterable[SubjectPeak]) -> list[SubjectPeak]:
    """Return the peak with the highest volume in each period, in order of the periods."""
    highest: dict[str, SubjectPeak] = {}
    for entry in sorted(peaks, key=lambda entry: -entry.peak.volume):
        highest.setdefault(entry.peak.hour.period, entry)
    return [highest[name] for name in (*_PERIOD_END_HOURS, _WHOLE_RECORDING) if name in highest]
