"""Counts across a fixed grid of lines, by which two detectors are compared without labels."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fgbr_cli.analysis.trajectories import TrajectoryBuilder
from fgbr_cli.formats.scene import load_scene
from fgbr_cli.settings.adapt import CountComparisonSettings
from fgbr_cli.settings.classes import CLASS_GROUPS, LABELS
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.structures import FrameResult, Size

_LINE_POSITIONS = (0.2, 0.35, 0.5, 0.65, 0.8)  # fractions of the width, and of the height


class GridCrossing(NamedTuple):
    time: float
    line: str
    direction: str
    class_group: int


def find_crossings(
    results: Iterable[FrameResult], size: Size, time_offset: float = 0
) -> list[GridCrossing]:
    """Return the crossings of the boxes that reach the default `conf`."""
    templates = "x{0}:{1},0,{1},1", "y{0}:0,{1},1,{1}"
    lines = [each.format(*line) for each in templates for line in enumerate(_LINE_POSITIONS)]
    builder, trajectories = TrajectoryBuilder(load_scene(lines=lines).resolve(size)), []
    for result in results:
        is_reported = result.detections.scores >= DetectionSettings.conf
        trajectories += builder.update(result.detections[is_reported], result.time)
    return [
        GridCrossing(c.time + time_offset, c.line, c.direction, CLASS_GROUPS[LABELS.index(t.label)])
        for t in (*trajectories, *builder.finish())
        for c in t.crossings
    ]


def compare_counts(
    reference: Sequence[GridCrossing], other: Sequence[GridCrossing], start_time: float = 0
) -> tuple[int, int]:
    """Return the sum of the absolute differences of the counts, and that of the reference's counts.

    There is one count for each line, direction and class group, from `start_time` on.
    """
    expected, actual = (
        Counter(crossing[1:] for crossing in crossings if crossing.time >= start_time)
        for crossings in (reference, other)
    )
    return (expected - actual).total() + (actual - expected).total(), expected.total()


def has_same_counts(
    reference: Sequence[GridCrossing],
    other: Sequence[GridCrossing],
    validation_time: float,
    settings: CountComparisonSettings,
) -> bool:
    """Return whether the counts agree overall, from `validation_time` on, and by class group."""
    error_count, count = compare_counts(reference, other)
    if count < settings.min_crossing_count or error_count > settings.max_error * count:
        return False
    parts = [compare_counts(reference, other, validation_time)]
    for group in set(CLASS_GROUPS):
        expected, actual = ([c for c in x if c.class_group == group] for x in (reference, other))
        parts.append(compare_counts(expected, actual))
    return all(
        error_count <= settings.max_part_error * count + settings.part_error_margin
        for error_count, count in parts
    )
