"""Sequence numbers in file names, which differ between the files of one camera.

A single name does not show whether `041` in `041-20240517083000.mp4` counts files or names a
channel. The files together do: a counter increases with time, and its files do not overlap.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from fgbr_cli.timestamps.filenames import TIME_MARK, PathInfo

_NUMBER = re.compile(r"(?<!\d)(?<!\d\.)\d+(?!\.?\d)")
_CAMERA_WORD = re.compile(r"(?i)(?:cam|camera|ch|chn|channel|monitor|site|room|\bd)[-_ #]?$")
_COUNTER_WORD = re.compile(r"(?i)(?:part|seg|segment|clip|event|file|seq|chunk|rec)[-_ #]?$")
_MIN_INCREASING_FRACTION = 0.75  # of a counter's steps; the others are restarts of the recorder


@dataclass(frozen=True)
class TimedPath:
    info: PathInfo
    start: float | None  # seconds since 1970
    duration: float = 0.0  # seconds; 0 if unknown


@dataclass(frozen=True, order=True)
class _Occurrence:
    """One number in the name of `paths[index]`."""

    start: float
    duration: float
    digits: str
    index: int


def assign_camera_keys(paths: Sequence[TimedPath]) -> list[str]:
    """Return the camera key of each path, without a number that counts its camera's files."""
    groups: dict[tuple[str, str, str], list[_Occurrence]] = defaultdict(list)
    for index, path in enumerate(paths):
        name = path.info.name_template
        for match in _NUMBER.finditer(name):
            if path.start is not None:
                key = path.info.directory, name[: match.start()], name[match.end() :]
                groups[key].append(_Occurrence(path.start, path.duration, match[0], index))
    camera_keys: dict[int, str] = {}
    # Of a camera number and an event number in one name, the counter has the larger group.
    for (_, prefix, suffix), group in sorted(
        groups.items(), key=lambda item: (-len(item[1]), -len(item[0][1]))
    ):
        if _is_counter(prefix, suffix, sorted(group)):
            name = _COUNTER_WORD.sub("", prefix) + suffix
            camera_key = replace(paths[group[0].index].info, name_template=name).camera_key
            for occurrence in group:
                camera_keys.setdefault(occurrence.index, camera_key)
    return [camera_keys.get(index, path.info.camera_key) for index, path in enumerate(paths)]


def _is_counter(prefix: str, suffix: str, group: list[_Occurrence]) -> bool:
    """`group` has the number between `prefix` and `suffix` in each file, in order of time."""
    value_count = len({int(occurrence.digits) for occurrence in group})
    steps = [int(b.digits) - int(a.digits) for a, b in pairwise(group) if a.digits != b.digits]
    if value_count < 2 or _CAMERA_WORD.search(prefix):
        return False
    if any(b.start - a.start <= a.duration / 2 for a, b in pairwise(group)):
        return False
    if sum(step > 0 for step in steps) < _MIN_INCREASING_FRACTION * len(steps):
        return False
    if _COUNTER_WORD.search(prefix):
        return True
    if 2 * len(steps) < len(group):  # a number that most files repeat names a site
        return False
    width = min(len(occurrence.digits) for occurrence in group)
    is_padded = group[0].digits[0] == "0"
    if width >= 4 or (width == 3 and is_padded):
        return True
    if width >= 2 and is_padded and suffix == f"-{TIME_MARK}":  # motion's event number
        return True
    is_beside_word = prefix.rstrip("-_ #([")[-1:] not in ("", TIME_MARK)
    return value_count > 2 and not is_beside_word
