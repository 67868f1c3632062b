"""Maintaining a sorted list of the time ranges that could not be read."""

from collections.abc import Iterable

from fgbr_cli.structures import Gap

_MERGE_TOLERANCE = 0.0015  # seconds; times are rounded to milliseconds


def add_gap(gaps: list[Gap], start: float, end: float, reason: str) -> None:
    """Insert a range in seconds, merging it with adjacent ones under the earliest one's reason."""
    start = round(max(start, 0.0), 3)
    end = round(max(start, end), 3)
    later_gaps, index = [], len(gaps)
    while index and start <= gaps[index - 1].end + _MERGE_TOLERANCE:
        index -= 1
        gap = gaps[index]
        if gap.start > end + _MERGE_TOLERANCE:
            later_gaps.append(gap)
            continue
        if gap.start <= start:
            start, reason = gap.start, gap.reason
        end = max(end, gap.end)
    # One assignment, because other threads may read the list.
    gaps[index:] = [Gap(start, end, reason), *reversed(later_gaps)]


def merge_gaps(gaps: Iterable[Gap]) -> list[Gap]:
    """Return the union of `gaps`, sorted and without overlaps."""
    merged_gaps: list[Gap] = []
    for gap in sorted(gaps, key=lambda gap: gap.start):
        add_gap(merged_gaps, gap.start, gap.end, gap.reason)
    return merged_gaps
