"""Defaults for clock time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ClockSettings:
    """How the clock time of recordings is found and reported."""

    start_time: str | None = None  # ISO 8601
    time_pattern: str | None = None  # strptime codes that find the time in a path
    timezone: str | None = None  # of the results; None leaves times as the recorder wrote them
    recorder_timezone: str | None = None  # of the times in names; None is `timezone`
    consecutive: bool = False  # the inputs are one recording, in the order given
    join_tolerance_seconds: float = 3.0  # between consecutive files
    name_precision_seconds: float = 1.0  # names drop the fraction
    max_overlap_seconds: float = 60.0  # that a recorder may repeat at the start of a file
