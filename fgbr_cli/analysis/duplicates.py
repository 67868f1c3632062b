"""Inputs that hold the same recording, of which each interval and class must count only once."""

import hashlib
import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise

from fgbr_cli.analysis.recordings import Recording, identify_video
from fgbr_cli.errors import FgbrError
from fgbr_cli.geometry.boxes import compute_iou
from fgbr_cli.settings.batch import EXPORT_SUFFIXES
from fgbr_cli.settings.classes import CLASSES
from fgbr_cli.structures import FrameResult

_SAMPLED_FRAME_COUNT = 200  # the first frames with boxes; they stand for a whole detection file
_MAX_COMPARISONS = 32  # of each input with others that have the same name or header
_MIN_IOU = 0.5  # of two boxes of one object
_MIN_MATCHED_FRACTION = 0.8  # of the boxes, between two detection files of one recording
_MIN_REMAINDER_SECONDS = 1.0  # durations are estimates, so shorter differences are not segments
_COPY_MARK = re.compile(r"(?i)(?: ?\(\d+\)|[-_ ]+copy(?: \d+)?)+$|^copy of ")
_FORMAT_SUFFIX = re.compile(
    "|".join(f"{re.escape(s)}$" for s in (*EXPORT_SUFFIXES.values(), ".json"))
)


@dataclass(eq=False)
class _Input:
    """A recording, and the evidence about its content. Each kind is computed on first use."""

    recording: Recording
    group: list["_Input"]  # the inputs that are known to hold the same recording

    @cached_property
    def video_id(self) -> str | None:
        """The saved `recording_id`, or else that of the video that the input names today."""
        path = self.recording.video_path
        return self.recording.source.recording_id or (identify_video(path) if path else None)

    def sample_frames(self) -> list[FrameResult]:
        try:
            frames = (
                frame for frame in self.recording.detection_file or () if len(frame.detections)
            )
            return list(islice(frames, _SAMPLED_FRAME_COUNT))
        except FgbrError:  # reported when the file is read
            return []

    def hash_detections(self) -> bytes | None:
        digest, frames = hashlib.sha256(), self.sample_frames()
        for frame in frames:
            digest.update(b"%d:%b" % (frame.number, frame.detections.boxes.tobytes()))
        return digest.digest() if frames else None


def remove_duplicates(recordings: Sequence[Recording], notes: list[str]) -> list[Recording]:
    """Drop or trim each input whose content a better one provides, and say so in `notes`.

    Inputs that cover different times or classes of one recording complement each other.
    """
    inputs = [_Input(recording, []) for recording in recordings]
    for each in inputs:
        each.group.append(each)
    for first, second in _find_duplicate_pairs(inputs) if len(inputs) > 1 else ():
        if first.group is not second.group:
            for member in second.group:
                first.group.append(member)
                member.group = first.group
    remainders = {each: [each.recording] for each in inputs}
    for group in {id(each.group): each.group for each in inputs if len(each.group) > 1}.values():
        kept: list[Recording] = []
        _measure_time_ranges([each.recording for each in group])
        for each in sorted(group, key=lambda each: _rank_recording(each.recording)):
            remainders[each] = remainder = _subtract_recordings(each.recording, kept)
            if not remainder or remainder[0] is not each.recording:
                outcome = "only the rest of it is read" if remainder else "it counts once"
                notes.append(
                    f"{each.recording.path}: holds the same recording as {kept[0].path}; {outcome}"
                )
            kept += remainder
    return [recording for remainder in remainders.values() for recording in remainder]


def _find_duplicate_pairs(inputs: list[_Input]) -> Iterator[tuple[_Input, _Input]]:
    for group in _group_by(inputs, lambda each: each.recording.source.recording_id):
        yield from pairwise(group)
    # The remaining rules are for files without a `recording_id`: those of 0.5.0 and of other tools.
    if all(each.recording.source.recording_id for each in inputs):
        return
    rules: list[tuple[Callable[[_Input], Hashable | None], Callable[[_Input, _Input], bool]]] = [
        (_get_export_key, _is_export_pair),
        (lambda each: each.video_id, _have_same_objects),
        (_get_path_key, _have_same_objects),
    ]
    for get_key, are_duplicates in rules:
        yield from _compare_within(_group_by(inputs, get_key), are_duplicates)
    for group in _group_by(inputs, _get_header_key):
        if not all(each.recording.source.recording_id for each in group):
            yield from _compare_within(_group_by(group, _Input.hash_detections), _could_be_copies)


def _compare_within(
    groups: list[list[_Input]], are_duplicates: Callable[[_Input, _Input], bool]
) -> Iterator[tuple[_Input, _Input]]:
    for group in groups:
        for index, second in enumerate(group):
            for first in group[max(index - _MAX_COMPARISONS, 0) : index]:
                if first.group is not second.group and are_duplicates(first, second):
                    yield first, second


def _group_by(
    inputs: Iterable[_Input], get_key: Callable[[_Input], Hashable | None]
) -> list[list[_Input]]:
    """Return the groups of two or more inputs that have the same key, other than None."""
    groups = defaultdict(list)
    for each in inputs:
        if (key := get_key(each)) is not None:
            groups[key].append(each)
    return [group for group in groups.values() if len(group) > 1]


def _get_export_key(each: _Input) -> Hashable:
    path = each.recording.path
    return path.parent, _FORMAT_SUFFIX.sub("", path.name)


def _is_export_pair(first: _Input, second: _Input) -> bool:
    """A format without a header can only be matched by its name."""
    return first.recording.is_sparse or second.recording.is_sparse


def _get_header_key(each: _Input) -> Hashable:
    return each.recording.size, each.recording.source.frames, each.recording.segment.start


def _get_path_key(each: _Input) -> Hashable:
    """Equal for results of a recording that may have been moved to another directory since."""
    return each.recording.naming_path.name, each.recording.size, each.recording.segment.start


def _have_same_objects(first: _Input, second: _Input) -> bool:
    """Whether two inputs that name one video were made from it, and not from its predecessor."""
    if first.recording.source.recording_id and second.recording.source.recording_id:
        return False
    if first.recording.detection_file is None or second.recording.detection_file is None:
        return first.video_id == second.video_id
    if not _could_be_copies(first, second):
        return False
    first_frames = {frame.number: frame.detections for frame in first.sample_frames()}
    matched_count = total_count = 0
    for frame in second.sample_frames():
        if (detections := first_frames.get(frame.number)) is not None:
            is_match = compute_iou(detections.boxes[:, None], frame.detections.boxes) > _MIN_IOU
            matched_count += min(is_match.any(0).sum(), is_match.any(1).sum())
            total_count += min(is_match.shape)
    return total_count > 0 and matched_count >= _MIN_MATCHED_FRACTION * total_count


def _could_be_copies(first: _Input, second: _Input) -> bool:
    """Whether the videos, or else their paths, allow equal detections to be of one recording."""
    if first.video_id and second.video_id:
        return first.video_id == second.video_id
    if first.recording.video_path or second.recording.video_path:  # it has been moved
        return True
    if first.recording.source.path == second.recording.source.path:
        return True
    paths = first.recording.naming_path, second.recording.naming_path
    outer, inner = sorted(paths, key=lambda path: len(path.parts))
    is_same_name = _COPY_MARK.sub("", outer.stem) == _COPY_MARK.sub("", inner.stem)
    return is_same_name and inner.is_relative_to(outer.parent)


def _rank_recording(recording: Recording) -> tuple[float, ...]:
    """A sort key that puts the most informative input first."""
    saved, provenance = recording.detection_file, recording.source.provenance
    start, end = _get_time_range(recording)
    return (
        recording.is_classless or recording.searched_classes == ("object",),
        recording.is_sparse,
        saved is None,  # saved detections need no inference
        saved is not None and not saved.summary.complete,
        -len(_get_classes(recording)),
        -round(min(end - start, 1e12) / _MIN_REMAINDER_SECONDS),
        recording.start is None,
        provenance is None,
        provenance.conf if provenance else 0,
        recording.video_path is None,
        len(recording.naming_path.name),
        len(str(recording.path)),
    )


def _get_classes(recording: Recording) -> frozenset[str]:
    classes = frozenset(recording.searched_classes or CLASSES)
    return (classes if classes <= set(CLASSES) else frozenset(CLASSES)) - recording.excluded_classes


def _measure_time_ranges(recordings: list[Recording]) -> None:
    """Set `first_time` and `end_time` of the inputs that hold one recording."""
    for recording in recordings:
        source = recording.source
        if recording.detection_file is None:
            length = source.frames / source.fps if source.frames and source.fps else math.inf
            recording.end_time = length
            continue
        first_time, last_time = None, 0.0
        with suppress(FgbrError):  # reported when the file is read
            for frame in recording.detection_file:
                first_time, last_time = frame.time if first_time is None else first_time, frame.time
        recording.first_time = first_time or 0.0
        recording.end_time = last_time + 0.5 / (source.fps or 1)
    end_times = [r.end_time for r in recordings if math.isfinite(r.end_time)]
    for recording in recordings:
        if math.isinf(recording.end_time):  # a raw stream does not state its length
            recording.end_time = max(end_times, default=math.inf)


def _get_time_range(recording: Recording) -> tuple[float, float]:
    """Return the seconds of the video that an input covers, within its `start` and `end`."""
    start, end = recording.settings.start or 0.0, recording.settings.end or math.inf
    return max(recording.first_time, start), min(recording.end_time, end)


def _subtract_recordings(recording: Recording, others: list[Recording]) -> list[Recording]:
    """Return the parts of `recording`, by time and class, that none of `others` covers."""
    start, end = _get_time_range(recording)
    classes, ranges = _get_classes(recording), list(map(_get_time_range, others))
    margin = _MIN_REMAINDER_SECONDS
    cuts = {time for times in ranges for time in times if start + margin < time < end - margin}
    if not others:
        return [recording]
    parts = []
    for part_start, part_end in pairwise([start, *sorted(cuts), end]):
        middle = part_start + min(part_end - part_start, 2 * margin) / 2
        covered_classes = frozenset[str]().union(
            *(_get_classes(r) for r, (a, b) in zip(others, ranges, strict=True) if a <= middle < b)
        )
        if not cuts and not covered_classes & classes and start < end:
            return [recording]
        if part_start < part_end and not classes <= covered_classes:
            end_setting = recording.settings.end if part_end == end else part_end
            part_settings = replace(recording.settings, start=part_start, end=end_setting)
            parts.append(
                replace(
                    recording,
                    settings=part_settings,
                    first_time=part_start,
                    excluded_classes=covered_classes,
                )
            )
    return parts
