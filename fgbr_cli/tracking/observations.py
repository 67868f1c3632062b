"""The kernel that smooths each track's observations over a window of detection frames."""

import math

import numpy as np

from fgbr_cli.geometry.scalars import (
    Box,
    blend_boxes,
    compute_pair_iou,
    compute_scale_change,
    get_size,
    interpolate_box,
    read_box,
    read_vector,
    write_box,
)
from fgbr_cli.jit import compile_kernel
from fgbr_cli.settings.classes import PERSON
from fgbr_cli.settings.tracking import SmoothingSettings
from fgbr_cli.structures import NO_TRACK, Array, Record

# One object in one frame.
OBSERVATION_DTYPE = np.dtype(
    [
        ("serial", np.int64),
        ("id", np.int64),
        ("label", np.int64),
        ("box", float, 4),
        ("score", float),
        ("velocity", float, 2),  # of the Kalman filter
        ("edge_velocities", float, 4),  # after smoothing, in pixels per second
        ("growth_rate", float),  # after smoothing, as a fraction of the size per second
        ("colors", np.uint8, 2),
        ("is_interpolated", bool),
        ("has_moved", bool),
        ("is_suspended", bool),
    ],
    align=True,
)
_EDGE_MARGIN = 2  # pixels from the frame's edge within which a box is truncated


@compile_kernel
def smooth_observations(
    observations: Array,
    order: Array,
    counts: Array,
    offsets: Array,
    is_partial: Array,
    index: int,
    frame_box: Box,
    settings: SmoothingSettings,
) -> Array:
    """Return the objects of frame `index`, by ascending serial.

    Args:
        observations: those of consecutive frames, of which each has its entry in `counts`.
        order: their stable sort by serial.
        offsets: each frame's time after that of frame `index`, in seconds.
        is_partial: whether each frame was only partly searched.
    """
    results, count = np.zeros(len(order), OBSERVATION_DTYPE), 0
    history = np.zeros(len(counts), OBSERVATION_DTYPE)  # of one track; a score of 0 is a miss
    position = 0
    while position < len(order):
        serial, end = observations[order[position]]["serial"], 0
        for frame in range(len(counts)):
            end += counts[frame]
            history[frame]["score"] = 0.0
            row = order[position] if position < len(order) else end
            if row < end and observations[row]["serial"] == serial:
                history[frame] = observations[row]
                # The latest observation has the best-informed id, class and colors.
                results[count], position = observations[row], position + 1
        if _smooth_track(results[count], history, offsets, is_partial, index, frame_box, settings):
            count += 1
    return results[:count]


def _smooth_track(
    result: Record,
    history: Array,
    offsets: Array,
    is_partial: Array,
    index: int,
    frame_box: Box,
    settings: SmoothingSettings,
) -> bool:
    """Complete `result`, and return whether its object is in frame `index`."""
    speed, is_suspended = _summarize_history(history)
    rate = max(1 / settings.score_seconds, speed / settings.score_distance)
    own, is_detected = history[index], history[index]["score"] > 0
    before = _average_scores(history, offsets, is_partial, 0, index, rate)
    end = index + 1
    while end < len(offsets) and offsets[end] <= settings.window_seconds:
        end += 1
    after = _average_scores(history, offsets, is_partial, index + 1, end, rate)
    if is_detected:
        support = _compute_support(own["score"], before, after)
        result["score"] = own["score"] + settings.score_weight * (support - own["score"])
    elif before > 0 and after > 0:
        factor = 1.0 if is_partial[index] else settings.occlusion_factor
        result["score"] = factor * math.sqrt(before * after)
    else:
        return False

    rate = max(1 / settings.box_seconds, speed / settings.box_distance)
    box = read_box(own["box"])
    start_time, start_box = _average_boxes(history, offsets, 0, index, rate, box)
    end_time, end_box = _average_boxes(history, offsets, index + 1, end, rate, box)
    span = max(end_time - start_time, 1e-6)
    expected = interpolate_box(start_box, end_box, -start_time / span)
    if not is_detected:
        box = expected
    elif before > 0 and after > 0 and compute_pair_iou(expected, box) >= settings.min_iou:
        box = blend_boxes(box, expected, settings.box_weight)
    write_box(result["box"], box)
    _set_derivatives(result, start_box, end_box, -start_time / span, span, frame_box)
    if not (before > 0 or after > 0):
        velocity = read_vector(own["velocity"])
        write_box(result["edge_velocities"], velocity + velocity)

    # Vehicles park, but a low-score person who never moves is often a sign, a bin or a bush.
    if result["label"] == PERSON and not result["has_moved"]:
        result["score"] *= settings.stationary_person_factor
        if box[2] - box[0] < settings.min_person_width:
            result["score"] *= settings.stationary_person_factor
    result["is_interpolated"] = own["is_interpolated"] or not is_detected
    # A track that is confirmed later has its id from the start, but none while it moves with the
    # camera, and it has a new one afterwards.
    if is_detected and own["id"] != NO_TRACK:
        result["id"] = own["id"]
    elif is_suspended:
        result["id"] = NO_TRACK
    return True


def _summarize_history(history: Array) -> tuple[float, bool]:
    """Return the mean speed in box sizes per second, and whether the track was ever suspended."""
    total, count, is_suspended = 0.0, 0.0, False
    for each in history:
        if each["score"] > 0:
            width, height = get_size(read_box(each["box"]))
            total += max(abs(each["velocity"][0]) / width, abs(each["velocity"][1]) / height)
            count, is_suspended = count + 1, is_suspended or each["is_suspended"]
    return total / max(count, 1.0), is_suspended


def _compute_weight(offset: float, rate: float) -> float:
    return math.exp(max(-abs(offset) * rate, -50.0))


def _average_scores(
    history: Array, offsets: Array, is_partial: Array, start: int, end: int, rate: float
) -> float:
    """Return the weighted mean over frames `start` to `end`, or NaN if none has evidence."""
    total = weight_sum = 0.0
    for frame in range(start, end):
        if history[frame]["score"] > 0 or not is_partial[frame]:
            weight = _compute_weight(offsets[frame], rate)
            total, weight_sum = total + weight * history[frame]["score"], weight_sum + weight
    return total / weight_sum if weight_sum else math.nan


def _compute_support(own: float, before: float, after: float) -> float:
    """Return the score that the other frames give. An object that enters has one side only."""
    if math.isnan(before):
        return own if math.isnan(after) else after
    return before if math.isnan(after) else (3 * max(before, after) + min(before, after)) / 4


def _average_boxes(
    history: Array, offsets: Array, start: int, end: int, rate: float, default: Box
) -> tuple[float, Box]:
    """Return the weighted mean offset and box over frames `start` to `end`, or 0 and `default`."""
    offset, box, weight_sum = 0.0, default, 0.0
    for frame in range(start, end):
        weight = _compute_weight(offsets[frame], rate) * history[frame]["score"]
        if weight > 0:
            weight_sum += weight
            offset += (offsets[frame] - offset) * weight / weight_sum
            box = blend_boxes(box, read_box(history[frame]["box"]), weight / weight_sum)
    return offset, box


def _set_derivatives(
    result: Record, start: Box, end: Box, fraction: float, seconds: float, frame_box: Box
) -> None:
    """Set the derivatives at `fraction` of a path that takes `seconds`."""
    scale = compute_scale_change(get_size(start), get_size(end))
    depth = fraction + (1 - fraction) * scale
    velocities = result["edge_velocities"]
    for edge in range(4):
        velocities[edge] = (end[edge] - start[edge]) * scale / (depth * depth * seconds)
    result["growth_rate"] = (scale - 1) / (depth * seconds)
    # The frame's edge stops one side of a box, which then seems to shrink or grow.
    if is_truncated(start, frame_box) or is_truncated(end, frame_box):
        result["growth_rate"] = 0.0
        for axis in range(2):
            low, high = velocities[axis], velocities[axis + 2]
            velocities[axis] = velocities[axis + 2] = low if abs(low) > abs(high) else high


def is_truncated(box: Box, frame_box: Box) -> bool:
    margin = min(box[0], box[1], frame_box[2] - box[2], frame_box[3] - box[3])
    return margin < _EDGE_MARGIN
