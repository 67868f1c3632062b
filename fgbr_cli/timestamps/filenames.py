"""The start time and the camera in a recording's path.

A path is parsed in three steps: recorder-specific layouts are rewritten to a plain name, a date in
the directories is joined to a time in the name, and one grammar reads the result. The camera key
is what remains of the path.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from functools import lru_cache
from pathlib import Path, PurePath

from fgbr_cli.timestamps.patterns import parse_match, search_pattern

MIN_YEAR, MAX_YEAR = 1971, 2999
TIME_MARK = "\0"  # stands for the timestamp in `PathInfo.name_template`

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_UTC_OFFSET_HOURS = {
    **{"UTC": 0, "GMT": 0, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3},
    **{"SAST": 2, "SGT": 8, "HKT": 8, "AWST": 8, "JST": 9, "KST": 9, "ACST": 9.5, "ACDT": 10.5},
    **{"AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "ADT": -3, "EDT": -4, "EST": -5, "CDT": -5},
    **{"MDT": -6, "MST": -7, "PDT": -7, "PST": -8, "AKDT": -8, "AKST": -9, "HST": -10},
}
_AMBIGUOUS_ZONES = ("CST", "IST", "AST")  # each names zones that are hours apart

_YEAR = r"(?:19|20)\d\d"
_MONTH_NAME = rf"(?i:(?:{'|'.join(_MONTHS)})[a-z]{{0,6}})"
_DATE = (
    rf"{_YEAR}(?:[-_.]?\d\d[-_.]?\d\d|[-_.]\d\d?[-_.]\d\d?(?!\d)| \d\d \d\d(?= ))"
    rf"|\d\d?[-_.]\d\d?[-_.]{_YEAR}(?!\d)"
    rf"|(?:\d\d?[-_. ]?{_MONTH_NAME}|{_MONTH_NAME}[-_. ]\d\d?,?)[-_. ]?{_YEAR}(?!\d)"
    rf"|{_YEAR}[-_. ]{_MONTH_NAME}[-_. ]\d\d?(?!\d)"
)
_MERIDIEM = r"(?i:[ap](?:\. ?)?m\.?)(?![A-Za-z]{2}(?<![A-Z]{2})|[a-y])"
_TIME = (
    r"(?:(?<!\d)\d\d?[-_.:h ]\d\d?(?:[-_.:m ]\d\d?s?|m)?|\d{4}(?:\d\d)?)"
    r"(?:(?<=\d{6})\d{3}(?:\d{3})?)?(?!\d)"
)
_TIMESTAMP = re.compile(
    rf"(?<!\d)(?P<date>{_DATE})(?P<separator>[-_ T.,@]{{0,3}}| (?:at|um|à|a las) )"
    rf"(?:(?P<prefix>{_MERIDIEM})[-_ ]?)?(?P<time>{_TIME})"
    r"(?:[.,](?P<fraction>\d{3}(?:\d{3})?)(?!\d))?"
    rf"(?:[-_ .]?(?P<meridiem>{_MERIDIEM}))?"
)
_OFFSET = r"(?P<sign>[-+])(?P<hours>\d\d?)(?:[-_.:h]?(?P<minutes>\d\d))?(?!\d)"
_ZONE_WITH_OFFSET = re.compile(rf"[-_ ]?[(\[]?(?i:UTC|GMT) ?{_OFFSET}[)\]]?")
_BARE_OFFSET = re.compile(rf"(?P<space>[_ ]?[(\[]?){_OFFSET}(?![-_.:]\d\d(?!\d))[)\]]?")
_ZONE_NAMES = "|".join(("utc", "gmt", *_UTC_OFFSET_HOURS, *_AMBIGUOUS_ZONES))
_ZONE_NAME = re.compile(rf"(?:Z|[-_ ]?[(\[]?(?P<name>{_ZONE_NAMES})[)\]]?)(?![A-Za-z])")
_END_TIME = re.compile(
    rf"(?:[-_~]| - )(?:(?:[01]\d|2[0-3])(?:([-_.:]?)[0-5]\d\1[0-5]\d|[.:][0-5]\d)(?!\d)"
    rf"|\d\d?[.:]\d\d(?:[.:]\d\d)?(?= ?{_MERIDIEM}))(?: ?{_MERIDIEM})?Z?"
)
_UNIX_TIME = re.compile(
    r"(?<![\dA-Za-z])(?P<seconds>1[2-9]\d{8})(?:\.?(?P<fraction>\d{3}(?:\d{3})?))?(?![\dA-Za-z])"
)
_DATE_DIRECTORIES = re.compile(
    rf"/(?P<year>{_YEAR})[-_./]?(?P<month>0[1-9]|1[0-2])"
    r"(?:[-_./]?(?P<day>[0-3]\d)(?:[AP]M|[-_ T]?(?P<hour>[0-2]\d))?)?(?=/)"
)
_TIME_OF_DAY = re.compile(
    r"(?<![\d.])(?:\d\d?([-_.:])\d\d\1\d\d(?![.]?\d)|\d\dh\d\dm\d\ds?)|^\d\d[-.:h]\d\d(?![-_.:]?\d)"
)
_TRAILING_COUNTER = re.compile(r"(?i)(?:(?<=part)|(?<=segment)|(?<=clip))[-_ ]?\d+$|(?<!\d)\d{3,}$")
_CHANNEL = re.compile(r"(?i)(?:cam|camera|ch|channel)[-_ ]?\d+$")

# Each rule rewrites one recorder's path, without its suffix, to a name that the grammar reads.
_DAY = rf"/(?P<day>{_YEAR}-?\d\d-?\d\d)"
_RECORDER_LAYOUTS = {
    "Frigate recording, in UTC": (
        rf"{_DAY}/(\d\d)/([^/]+)/(\d\d)\.(\d\d)$",
        r"/\3_\g<day>_\2\4\5Z",
    ),
    "Frigate clip": (r"(-1\d{9}\.\d{6})-[a-z0-9]{6}$", r"\1"),
    "Dahua": (
        rf"{_DAY}(/\d+)/dav/\d\d/(?:\d+/)*(\d\d\.\d\d\.\d\d)-[^/]*$",
        r"\2_\g<day>_\3",
    ),
    "Dahua event flags": (r"\[[A-Z]\]\[\d+@\d+\]\[\d\]$", ""),
    "Hikvision export": (r"(_\d{14})_\d{14}_\d{4,}$", r"\1"),
    "Reolink": (r"(/Rec[MS]\w\w_)(?:DST)?(\d{8}_\d{6})_\w+$", r"\1\2"),
    "Tapo": (r"(/\d{8}_\d{6})_tp\d{5}$", r"\1"),
    "Synology": (r"(\d{8}-\d{6})-1\d{9}(?:\d{3})?(?:-\d+)?$", r"_\1"),
    "Axis": (
        r"(?:/\d{8}/\d\d)?/\d{8}_\d{6}_[0-9A-F]{4}_([0-9A-F]{12})/\d{8}_\d\d/(\d{8}_\d{6})_\w{4}$",
        r"/\1_\2",
    ),
    "UniFi Protect, month first": (
        rf"(?<!\d)(\d\d?)-(\d\d?)-({_YEAR}), (?=\d\d?\.\d\d\.\d\d)",
        r"\3-\1-\2 ",
    ),
    "UniFi Protect, in US Central time": (r"(?<=\.\d\d [AP]M) CST", " UTC-6"),
    "ZoneMinder, deep storage": (
        r"(/\d+)/(\d\d)/([01]\d)/([0-3]\d)/([0-2]\d)/([0-5]\d)/([0-5]\d)(?:/\d+-video(?:\.\w+)?)?$",
        r"\1/20\2\3\4_\5\6\7",
    ),
    "ZoneMinder, medium storage": (r"/(\d+)/\1-video(?:\.\w+)?$", "/"),
    "Yi": (r"/(\d{4})Y(\d\d)M(\d\d)D(\d\d)H/(?:E\d)?(\d\d)M(\d\d)S\d*$", r"/\1\2\3_\4\5\6"),
    "Xiaomi": (r"/(?:video_\d+_\d+_\d+_|\d\dM\d\dS_)(?=\d{10})", "/"),
    "one directory for each recording": (
        r"/((?:[^/]*\D)?\d{4}[-_.]?\d\d[-_.]?\d\d[-_ T]?\d\d[-_.:]?\d\d[-_.:]?\d\dZ?)"
        r"/(?i:video|recording|clip)$",
        r"/\1",
    ),
}


@dataclass(frozen=True)
class PathInfo:
    """What a path says about its recording.

    Attributes:
        times: The possible start times: none, one, or two if day and month can be swapped.
        has_timestamp: Whether the path has a timestamp, even one that cannot be read completely.
        directory: The parent directory without dates, with a trailing slash.
        name_template: The name without its suffix, with `TIME_MARK` for the timestamp.
    """

    times: tuple[datetime, ...]
    has_timestamp: bool
    directory: str
    name_template: str

    @property
    def camera_key(self) -> str:
        name = re.sub(r"([-_ .])[-_ .]+", r"\1", self.name_template.replace(TIME_MARK, ""))
        return (self.directory + name.strip("-_ .")).rstrip("/")


class PathParser:
    """Parses paths by `pattern` (see `compile_pattern`), or else as common recorders write them.

    Where digits could be either a counter or part of a time, the names of the other files in the
    directory decide. Each directory is listed at most once.
    """

    def __init__(self, pattern: re.Pattern[str] | None = None) -> None:
        self._pattern = pattern
        self._find_numbers = lru_cache(256)(_find_numbers)

    def parse(self, path: PurePath | str) -> PathInfo:
        absolute_path = Path(path).absolute()
        if self._pattern:
            return _parse_with_pattern(absolute_path, self._pattern)

        def find_numbers(expression: str) -> list[str]:
            return self._find_numbers(absolute_path.parent, expression)

        text = _remove_suffix(absolute_path.as_posix())
        text = re.sub(r"[\u00a0\u202f]", " ", text).replace("\u2212", "-")
        for expression, replacement in _RECORDER_LAYOUTS.values():
            text = re.sub(expression, replacement, text)
        directory, _, name = text.rpartition("/")
        directory += "/"
        if not _TIMESTAMP.search(name) and not _UNIX_TIME.search(name):
            name = _join_directory_date(directory, name, find_numbers) or name
        match = _TIMESTAMP.search(name)
        if match and not _is_date_and_counter(match, find_numbers):
            times, end = _read_timestamp(match, find_numbers)
            template = name[: match.start()] + TIME_MARK + _remove_end_time(name[end:])
            if times or not _UNIX_TIME.search(name):
                return PathInfo(
                    times,
                    bool(times) or _is_valid(match),
                    _remove_dates(directory, times),
                    template,
                )
        if match := _UNIX_TIME.search(name):
            time = datetime.fromtimestamp(int(match["seconds"]), UTC)
            times = (time + timedelta(seconds=float(f"0.{match['fraction'] or 0}")),)
            template = name[: match.start()] + TIME_MARK + _remove_end_time(name[match.end() :])
            return PathInfo(times, True, _remove_dates(directory, times), template)
        if not _CHANNEL.search(name):
            name = _TRAILING_COUNTER.sub("", name)
        return PathInfo((), False, _remove_dates(directory, ()), name)


def parse_path_time(path: PurePath | str, pattern: re.Pattern[str] | None) -> datetime | None:
    """Return the start time in one path, or None unless it has exactly one."""
    times = PathParser(pattern).parse(path).times
    return times[0] if len(times) == 1 else None


# Given a regular expression with one group, returns that group for each matching sibling file.
_FindNumbers = Callable[[str], list[str]]


def _find_numbers(directory: Path, expression: str) -> list[str]:
    with suppress(OSError, ValueError):
        matches = (re.search(expression, _remove_suffix(name)) for name in os.listdir(directory))  # noqa: PTH208
        return sorted({match[1] for match in matches if match})
    return []


def _parse_with_pattern(path: Path, pattern: re.Pattern[str]) -> PathInfo:
    text = path.as_posix()
    times: tuple[datetime, ...] = ()
    if match := search_pattern(pattern, text):
        camera = match.groupdict().get("camera") or ""
        text = text[: match.start()] + camera + TIME_MARK + "_" + text[match.end() :]
        with suppress(ValueError):
            time = parse_match(match)
            times = (time,) if MIN_YEAR <= time.year <= MAX_YEAR else ()
    directory, _, name = _remove_suffix(text).rpartition("/")
    directory = _remove_dates(directory.replace(TIME_MARK, "") + "/", times)
    return PathInfo(times, match is not None, directory, name)


def _join_directory_date(directory: str, name: str, find_numbers: _FindNumbers) -> str | None:
    """Complete a time of day in `name` with the date, and perhaps the hour, of its directories."""
    date = next((d for d in reversed([*_DATE_DIRECTORIES.finditer(directory)]) if d["day"]), None)
    if date is None:
        return None
    day = f"{date['year']}{date['month']}{date['day']}"
    parts = directory[date.end() :].split("/")[1:-1]
    hours = [part for part in parts if re.fullmatch(r"[01]\d|2[0-3]", part)]
    if len(parts) - bool(hours) > 1:
        return None
    hour = date["hour"] or (hours[-1] if hours else None)
    if hour and (match := re.fullmatch(r"([0-5]\d)(?:[-_.]([0-5]\d))?", name)):
        return f"{day}_{hour}{match[1]}{match[2] or '00'}"
    match = _TIME_OF_DAY.search(name)
    if not match and (match := re.search(r"(?:^|(?<=[-_ ]))\d{6}(?![\dA-Za-z]{2})", name)):
        # Counters start with 00 and pass through values that are no time of day.
        numbers = [match[0], *find_numbers(rf"^{re.escape(name[: match.start()])}(\d{{6}})(?!\d)")]
        if not all(map(_is_time_of_day, numbers)) or max(numbers) < "001000" or _count_up(numbers):
            return None
    return match and f"{name[: match.start()]}_{day}_{name[match.start() :]}"


def _is_date_and_counter(match: re.Match[str], find_numbers: _FindNumbers) -> bool:
    """Whether the digits after the date count files, as in 20240517_0001 and 20240517_0002."""
    digits = match["time"]
    if not (digits.isdigit() and match["separator"].strip("T") and digits[0] == "0"):
        return False
    if match.string[match.end("time") :] or len(digits) > 6:
        return False
    prefix = re.escape(match.string[: match.start("time")])
    numbers = sorted({digits, *find_numbers(rf"^{prefix}(\d{{{len(digits)}}})$")})
    if numbers == ["0001"]:
        return True
    if len(digits) == 6:
        return _count_up(numbers) and numbers[0] <= "000001"
    return _count_up(numbers) and (int(numbers[0]) == 1 or not all(map(_is_time_of_day, numbers)))


def _count_up(numbers: list[str]) -> bool:
    """Whether there are at least two distinct numbers, and they are consecutive integers."""
    values = set(map(int, numbers))
    return len(values) > 1 and max(values) - min(values) == len(values) - 1


def _is_time_of_day(digits: str) -> bool:
    return re.fullmatch(r"(?:[01]\d|2[0-3])(?:[0-5]\d){1,2}", digits) is not None


def _is_valid(match: re.Match[str]) -> bool:
    return any(_read_local_times(match))


def _read_timestamp(
    match: re.Match[str], find_numbers: _FindNumbers
) -> tuple[tuple[datetime, ...], int]:
    """Return the possible times, and the index at which the timestamp and its zone end."""
    offset, end = _read_utc_offset(match, find_numbers)
    if offset is None:
        return tuple(_read_local_times(match)), end
    if not abs(offset) <= 14:
        return (), end
    zone = timezone(timedelta(hours=offset))
    return tuple(time.replace(tzinfo=zone) for time in _read_local_times(match)), end


def _read_local_times(match: re.Match[str]) -> Iterator[datetime]:
    digits, fraction = match["time"], match["fraction"] or "0"
    if digits.isdigit():
        fields, fraction = re.findall(r"\d\d", digits[:6]), digits[6:] or fraction
    else:
        fields = re.findall(r"\d+", digits)
    hour, minute, second = map(int, [*fields, "0"][:3])
    meridiem = (match["meridiem"] or match["prefix"] or " ")[0].lower()
    if meridiem in "ap" and hour <= 12:
        hour = hour % 12 + 12 * (meridiem == "p")
    for year, month, day in _read_dates(match["date"]):
        with suppress(ValueError):  # a serial number that only resembles a timestamp
            if year >= MIN_YEAR:
                yield datetime(year, month, day, hour, minute, second, int(fraction.ljust(6, "0")))


def _read_dates(text: str) -> list[tuple[int, int, int]]:
    """Return each possible (year, month, day). 01-02-2024 has two."""
    if month_name := re.search("[a-z]{3}", text.lower()):
        day, year = sorted(map(int, re.findall(r"\d+", text)))
        return [(year, _MONTHS.index(month_name[0]) + 1, day)]
    if match := re.fullmatch(r"(\d\d?)\D(\d\d?)\D(\d{4})", text):
        first, second, year = map(int, match.groups())
        return sorted({(year, first, second), (year, second, first)})
    month, day = map(int, re.findall(r"\d\d?", text[4:]))
    return [(int(text[:4]), month, day)]


def _read_utc_offset(match: re.Match[str], find_numbers: _FindNumbers) -> tuple[float | None, int]:
    """Return the hours from UTC that follow a timestamp, and the index at which they end.

    The hours are None if there is no zone, and NaN if there is one that cannot be determined.
    """
    name, start = match.string, match.end()
    offset = _ZONE_WITH_OFFSET.match(name, start)
    if not offset:
        if zone := _ZONE_NAME.match(name, start):
            return _UTC_OFFSET_HOURS.get((zone["name"] or "UTC").upper(), float("nan")), zone.end()
        offset = _BARE_OFFSET.match(name, start)
        if not offset or not _is_utc_offset(match, offset, find_numbers):
            return None, start
    minutes = int(offset["minutes"] or 0)
    hours = int(offset["hours"]) + (minutes / 60 if minutes % 15 == 0 else float("nan"))
    return -hours if offset["sign"] == "-" else hours, offset.end()


def _is_utc_offset(match: re.Match[str], offset: re.Match[str], find_numbers: _FindNumbers) -> bool:
    """Whether signed digits after a time are an offset, and neither a counter nor an end time."""
    if offset["sign"] == "+":
        return True
    if len(offset["hours"]) < 2 or int(offset["hours"]) > 12:
        return False
    if not offset["minutes"]:
        return match["separator"] == "T" and "-" not in match["time"] and offset["hours"] > "02"
    if not re.fullmatch(r"\d\d00|0[239]30", offset["hours"] + offset["minutes"]):
        return False
    has_seconds = len(re.sub(r"\D", "", match["time"])) > 4
    if offset["space"] or match["separator"] == "T":
        return True
    counters = find_numbers(r"\d\d-(\d\d(?!00|30)\d\d)$")
    return has_seconds and not (offset[0][1:].isdigit() and counters)


def _remove_end_time(text: str) -> str:
    """Remove the further times from the part of a name that follows the start time."""
    if match := _TIMESTAMP.search(text):
        end = _read_utc_offset(match, lambda expression: [])[1]
        text = text[: match.start()].removesuffix(" to ") + text[end:]
    elif match := _END_TIME.match(text):
        text = text[match.end() :]
    return _UNIX_TIME.sub("", text)


def _remove_dates(directory: str, times: tuple[datetime, ...]) -> str:
    """Remove what changes with time from `directory`, so that a camera keeps its key."""
    dates = [*_DATE_DIRECTORIES.finditer(directory)]
    if dates and times and dates[-1]["day"] and not dates[-1]["hour"]:
        # Two digits that differ from the recording's hour are a channel number. The hour of a
        # time in UTC need not be that of its directory.
        is_utc = times[0].tzinfo is UTC
        hour = r"[0-2]\d" if is_utc else f"{times[0].hour:02}"
        end = dates[-1].end()
        directory = directory[:end] + re.sub(rf"^(.*)/{hour}/", r"\1/", directory[end:])
    directory = _DATE_DIRECTORIES.sub("", directory)
    if not times:
        return directory
    directory = re.sub(rf"/{times[0].year}(?=/)", "", directory)
    parts = []
    for part in directory.split("/")[:-1]:
        match = _TIMESTAMP.search(part) or re.search(
            rf"(?<!\d){_YEAR}([-_.]?)[01]\d\1[0-3]\d(?!\d)", part
        )
        if not match:
            parts.append(part)
        elif remainder := (part[: match.start()] + part[match.end() :]).strip("-_ ."):
            parts.append(remainder)
    return "/".join(parts) + "/"


def _remove_suffix(path: str) -> str:
    """Remove a file type. In `08.30.00` or `8.30 p.m`, image directories, there is none."""
    return re.sub(
        r"(?<!/)(?!(?<=[\d ][AaPp])\.[Mm]$|\.[AaPp][Mm]$)\.(?:\d?[A-Za-z]\w*|26[45])$", "", path
    )
