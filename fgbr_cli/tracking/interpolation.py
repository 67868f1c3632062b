"""The kernel that gives the boxes of the frames between two detection frames."""

import numpy as np

from fgbr_cli.geometry.scalars import (
    Box,
    get_area,
    get_center,
    interpolate_box,
    intersect_boxes,
    read_box,
    write_box,
)
from fgbr_cli.jit import compile_kernel
from fgbr_cli.settings.tracking import SmoothingSettings
from fgbr_cli.structures import Array, Record
from fgbr_cli.tracking.observations import OBSERVATION_DTYPE

_MIN_DEPTH_RATIO = 0.4  # to which an approaching object is extrapolated


@compile_kernel
def interpolate_frames(
    start: Array,
    end: Array,
    seconds: float,
    fractions: Array,
    frame_box: Box,
    min_score: float,
    settings: SmoothingSettings,
) -> tuple[Array, Array]:
    """Return the objects that reach `min_score` in some frames, and where each frame's begin.

    `start` and `end` are smoothed observations, `seconds` apart. The frames are at `fractions` of
    that time, and the last one is `end` itself.
    """
    rows = np.zeros(len(fractions) * (len(start) + len(end)), OBSERVATION_DTYPE)
    offsets, count = np.zeros(len(fractions) + 1, np.int64), 0
    for frame in range(len(fractions) - 1):
        start_index = end_index = 0
        while start_index < len(start) or end_index < len(end):
            has_start, has_end = start_index < len(start), end_index < len(end)
            if has_start and has_end:
                order = start[start_index]["serial"] - end[end_index]["serial"]
                has_start, has_end = order <= 0, order >= 0
            rows[count] = end[end_index] if has_end else start[start_index]
            row, fraction = rows[count], fractions[frame]
            if has_start and has_end:
                first = start[start_index]
                box = interpolate_box(read_box(first["box"]), read_box(row["box"]), fraction)
                row["score"] = first["score"] + fraction * (row["score"] - first["score"])
            else:
                box = _extrapolate_object(row, has_end, fraction, seconds, frame_box, settings)
            if _clip_object(row, box, frame_box, settings) and row["score"] >= min_score:
                row["is_interpolated"], count = True, count + 1
            start_index, end_index = start_index + has_start, end_index + has_end
        offsets[frame + 1] = count
    for row in end:
        if row["score"] >= min_score:
            rows[count], count = row, count + 1
    offsets[-1] = count
    return rows[:count], offsets


def _extrapolate_object(
    row: Record,
    is_at_end: bool,
    fraction: float,
    seconds: float,
    frame_box: Box,
    settings: SmoothingSettings,
) -> Box:
    """Return the box of an object that only one of the two frames has, and update its score.

    It lasts until it is out of view if it enters or leaves the frame, and otherwise fades out
    halfway, after which its score is negative.
    """
    step = -seconds if is_at_end else seconds
    step /= max(1 - row["growth_rate"] * step, _MIN_DEPTH_RATIO)
    own, rates = read_box(row["box"]), row["edge_velocities"]
    other = (
        own[0] + rates[0] * step,
        own[1] + rates[1] * step,
        own[2] + rates[2] * step,
        own[3] + rates[3] * step,
    )
    distance = 1 - fraction if is_at_end else fraction
    if _has_center_inside(own, frame_box) and _has_center_inside(other, frame_box):
        row["score"] *= 1 + 2 * distance * (settings.fade_factor - 1)
        if (fraction > 0.5) != is_at_end:
            row["score"] = -1.0
    return interpolate_box(own, other, distance)


def _has_center_inside(box: Box, frame_box: Box) -> bool:
    x, y = get_center(box)
    return 0 <= x <= frame_box[2] and 0 <= y <= frame_box[3]


def _clip_object(row: Record, box: Box, frame_box: Box, settings: SmoothingSettings) -> bool:
    """Store the part of `box` that is in the frame, and return whether enough of it is."""
    visible = intersect_boxes(box, frame_box)
    write_box(row["box"], visible)
    has_size = min(visible[2] - visible[0], visible[3] - visible[1]) >= 1
    return has_size and get_area(visible) >= settings.min_visible_fraction * get_area(box)
