"""The clock time at which a recording starts, and the camera that made it.

A time without a zone stays naive: it is what the recorder's clock showed. The zone of the machine
that runs fgbr is never assumed.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path, PurePath
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.clock import ClockSettings
from fgbr_cli.structures import Size
from fgbr_cli.timestamps.filenames import MAX_YEAR, MIN_YEAR, PathInfo, PathParser
from fgbr_cli.timestamps.patterns import compile_pattern
from fgbr_cli.timestamps.sequences import TimedPath, assign_camera_keys

TIME_TOLERANCE = 1e-3  # seconds; saved times are rounded

_NAIVE_EPOCH = datetime(1970, 1, 1)
_TIME_TAGS = ("com.apple.quicktime.creationdate", "creation_time")
_MIN_TAG_YEAR = 2001  # unset clocks write 1904, 1970 or 2000
_UTC_OFFSET_STEP_SECONDS = 900
_MAX_UTC_OFFSET_SECONDS = 14 * 3600
_TAG_TOLERANCE_SECONDS = 60


@dataclass(frozen=True)
class StartTime:
    time: datetime
    source: str  # "option", "pattern", "name", "tags" or "saved"
    alternative: datetime | None = None  # an hour later, if the clocks showed this time twice


@dataclass(frozen=True)
class SegmentInfo:
    """The properties that decide whether one file continues another."""

    camera: str
    size: Size | None
    start: datetime | None


class Clock:
    """Finds start times and camera keys. The constructor validates `settings`."""

    def __init__(self, settings: ClockSettings | None = None) -> None:
        self.settings = settings = settings or ClockSettings()
        self._recorder_zone = load_timezone(settings.recorder_timezone or settings.timezone)
        self.output_zone = load_timezone(settings.timezone) or self._recorder_zone
        pattern = compile_pattern(settings.time_pattern) if settings.time_pattern else None
        self._parser = PathParser(pattern)
        self._explicit_start = self._parse_start_time(settings.start_time)

    def find_start_time(
        self,
        path: PurePath | str,
        tags: Mapping[str, str] | None = None,
        saved: datetime | None = None,
    ) -> StartTime | None:
        """Return the first that applies of the setting, the pattern, `saved`, the name and `tags`.

        Args:
            path: The recording's path. It need not exist.
            tags: The container's metadata.
            saved: The start time stored in a detection file.
        """
        if self._explicit_start:
            return self._explicit_start
        if saved and not MIN_YEAR <= saved.year <= MAX_YEAR:
            message = f"its saved start time, {saved}, is not from {MIN_YEAR} to {MAX_YEAR}"
            raise FgbrError(message, path=path)
        tag_time, info = parse_tag_time(tags or {}), self._parser.parse(path)
        name_time, pattern = _select_name_time(info, tag_time), self.settings.time_pattern
        if pattern and not name_time:
            raise FgbrError(f"the name has no time that fits {pattern!r}", path=path)
        if saved and not pattern and not self._was_saved_from_name(name_time, saved):
            return self._localize(saved, "saved", self._recorder_zone, path)
        if name_time:
            source = "pattern" if pattern else "name"
            start = self._localize(name_time, source, self._recorder_zone, path)
            return _resolve_repeated_hour(start, tag_time)
        # Next to a timestamp that cannot be read, a tag is likely to be the time of an export.
        if tag_time and not info.has_timestamp:
            return self._localize(tag_time, "tags", None, path)
        return None

    def get_camera_key(self, path: PurePath | str, has_start_time: bool = True) -> str:
        """Return the path without its dates, times and counter, which one camera's files share.

        Files without a start time are not grouped, so each keeps its whole name.
        """
        return self._parser.parse(path).camera_key if has_start_time else get_file_key(path)

    def assign_camera_keys(
        self, recordings: Sequence[tuple[PurePath, datetime | None, float]]
    ) -> list[str]:
        """`get_camera_key` for many recordings, which also removes their sequence numbers.

        Each recording is its path, its start time and its duration in seconds (0 if unknown).
        """
        return assign_camera_keys(
            [
                TimedPath(self._parser.parse(path), to_seconds(start) if start else None, duration)
                for path, start, duration in recordings
            ]
        )

    def describe_segment(
        self, path: PurePath | str, size: Size | None, start: datetime | None
    ) -> SegmentInfo:
        return SegmentInfo(self.get_camera_key(path), size, start)

    def are_consecutive(self, earlier: SegmentInfo, duration: float, later: SegmentInfo) -> bool:
        """Whether `later` starts where `earlier`, which lasts `duration` seconds, ends."""
        if (earlier.camera, earlier.size) != (later.camera, later.size):
            return False
        if not earlier.start or not later.start:
            return False
        if (earlier.start.tzinfo is None) != (later.start.tzinfo is None):
            return False
        gap = to_seconds(later.start) - to_seconds(earlier.start) - duration
        tolerance = self.settings.join_tolerance_seconds
        return -min(tolerance, duration / 2) <= gap <= tolerance

    def _was_saved_from_name(self, name_time: datetime | None, saved: datetime) -> bool:
        """If so, the name is the better source: it still shows that an hour was repeated.

        With `recorder_timezone` set, this includes a name that was saved in another zone.
        """
        if name_time is None:
            return False
        if name_time.tzinfo:  # earlier versions saved some names without their UTC offsets
            return name_time == saved or name_time.replace(tzinfo=None) == saved
        if self.settings.recorder_timezone:
            offset = to_seconds(name_time) - to_seconds(saved)
            return abs(offset) <= _MAX_UTC_OFFSET_SECONDS and not offset % _UTC_OFFSET_STEP_SECONDS
        if saved.tzinfo and self._recorder_zone:
            return name_time.replace(tzinfo=self._recorder_zone).timestamp() == saved.timestamp()
        return name_time == saved

    def _parse_start_time(self, text: str | None) -> StartTime | None:
        if not text:
            return None
        try:
            time = datetime.fromisoformat(text.strip())
            if not MIN_YEAR <= time.year <= MAX_YEAR:
                raise ValueError(text)
        except ValueError:
            raise FgbrError(
                f"the start time {text!r} should look like 2024-05-17T08:30:00, "
                "with Z or +02:00 at the end if the offset is known",
                parameter="start_time",
            ) from None
        start = self._localize(time, "option", self.output_zone, None)
        if start.alternative:
            raise FgbrError(
                f"the start time {text} happens twice in {self.output_zone}; "
                f"write {start.time.isoformat()} or {start.alternative.isoformat()}",
                parameter="start_time",
            )
        return start

    def _localize(
        self, time: datetime, source: str, zone: tzinfo | None, path: PurePath | str | None
    ) -> StartTime:
        """Interpret a naive `time` in `zone`, and convert any time to the output zone."""
        candidates = [time]
        if time.tzinfo is None and zone:
            candidates = [time.replace(tzinfo=zone, fold=fold) for fold in (0, 1)]
            if candidates[0].timestamp() > candidates[1].timestamp():
                raise FgbrError(
                    f"the clocks skipped {time} in {zone}; if the recorder ignores daylight "
                    "saving, give its UTC offset, such as +01:00",
                    path=path,
                    parameter="recorder_timezone",
                )
        if self.output_zone:
            candidates = [each.astimezone(UTC).astimezone(self.output_zone) for each in candidates]
        is_repeated = to_seconds(candidates[0]) != to_seconds(candidates[-1])
        return StartTime(candidates[0], source, candidates[-1] if is_repeated else None)


def get_file_key(path: PurePath | str) -> str:
    """Return the camera key of a recording that has no start time."""
    return Path(path).absolute().with_suffix("").as_posix()


def to_seconds(time: datetime) -> float:
    """Return seconds since 1970, which unlike datetimes add up across daylight-saving changes."""
    return time.timestamp() if time.tzinfo else (time - _NAIVE_EPOCH).total_seconds()


def from_seconds(seconds: float, zone: tzinfo | None) -> datetime:
    """The inverse of `to_seconds`. The result is naive if `zone` is None."""
    return datetime.fromtimestamp(seconds, zone) if zone else _NAIVE_EPOCH + timedelta(0, seconds)


def format_offset(seconds: float, digits: int = 3) -> str:
    """Format as HH:MM:SS with `digits` decimals. Rounding comes first, so no field reads 60."""
    whole, fraction = divmod(round(seconds * 10**digits), 10**digits)
    text = f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}"
    return f"{text}.{fraction:0{digits}}" if digits else text


def format_time(time: datetime, digits: int = 3) -> str:
    """Format as ISO 8601 with a space, rounded to seconds (`digits=0`) or milliseconds."""
    rounded = from_seconds(to_seconds(time) + 0.5 / 10**digits, time.tzinfo)
    return rounded.isoformat(" ", "milliseconds" if digits else "seconds")


def parse_tag_time(tags: Mapping[str, str]) -> datetime | None:
    """Return the creation time in a container's metadata, unless its clock was never set."""
    lowercase_tags = {key.lower(): value for key, value in tags.items()}
    for key in _TIME_TAGS:
        with suppress(KeyError, ValueError):
            time = datetime.fromisoformat(lowercase_tags[key])
            if _MIN_TAG_YEAR <= time.year <= MAX_YEAR:
                return time if time.tzinfo else time.replace(tzinfo=UTC)
    return None


def load_timezone(name: str | None) -> tzinfo | None:
    """Parse a name such as Europe/London, or an offset such as +02:00."""
    if not name:
        return None
    try:
        if name[0] in "+-":
            return datetime.strptime(name, "%z").tzinfo
        return UTC if name.upper() in ("UTC", "Z") else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise FgbrError(
            f"unknown time zone {name!r}; use a name such as Europe/London, UTC, or +02:00"
        ) from None


def _select_name_time(info: PathInfo, tag_time: datetime | None) -> datetime | None:
    """Where day and month can be swapped, only a tag of the same day decides."""
    times = list(info.times)
    if len(times) > 1 and tag_time:
        times = [time for time in times if abs(to_seconds(time) - to_seconds(tag_time)) < 86400]
    return times[0] if len(times) == 1 else None


def _resolve_repeated_hour(start: StartTime, tag_time: datetime | None) -> StartTime:
    """Tags are in UTC, so they show which occurrence of a repeated hour a name means."""
    if start.alternative and tag_time:
        for time in (start.time, start.alternative):
            if abs(to_seconds(time) - to_seconds(tag_time)) < _TAG_TOLERANCE_SECONDS:
                return replace(start, time=time, alternative=None)
    return start
