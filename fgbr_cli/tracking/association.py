"""Matching a frame's detections to the tracks, in two passes: high scores first, then low ones."""

import math
from dataclasses import dataclass

import lap
import numpy as np

from fgbr_cli.geometry.scalars import (
    Vector,
    compute_displacement,
    compute_squared_distance,
    get_center,
    get_size,
    read_box,
    read_vector,
    shift_box,
    write_box,
)
from fgbr_cli.jit import compile_kernel, convert_to_record
from fgbr_cli.settings.classes import CLASS_GROUPS
from fgbr_cli.settings.tracking import TrackingSettings
from fgbr_cli.structures import NO_TRACK, Array, Detections, Record
from fgbr_cli.tracking.features import Features, compute_appearance_distance
from fgbr_cli.tracking.kalman import correct_velocity, get_speed, get_state_box
from fgbr_cli.tracking.tracks import (
    MEASUREMENT_DTYPE,
    TRACK_DTYPE,
    compute_size_distance,
    correct_perspective,
    get_label,
    predict_tracks,
)

_INFEASIBLE_COST = 1e6


@dataclass(frozen=True)
class Association:
    """A frame's detections matched to the tracks. It changes nothing until it is applied."""

    time: float
    detections: Detections
    features: Features
    tracks: Array  # of TRACK_DTYPE, predicted to `time`
    measurements: Array  # of MEASUREMENT_DTYPE, one for each detection
    frame_seconds: float

    @property
    def track_rows(self) -> Array:
        """The (n,) row in `tracks` of each detection, or -1."""
        return self.measurements["track_row"]

    def get_paths(self, start_time: float, min_score: float, max_step: float = math.inf) -> Array:
        """Return the (m, 2, 4) boxes of the objects at `start_time` and at `time`.

        Confirmed tracks that were missed are extrapolated forward, and new detections that reach
        `min_score` backward, if that moves them by at most `max_step` box sizes.
        """
        seconds = float(self.time - start_time)
        return _compute_paths(self.tracks, self.measurements, seconds, min_score, max_step)


def associate_detections(
    tracks: Array,
    tracks_time: float,
    detections: Detections,
    features: Features,
    time: float,
    frame_seconds: float,
    frame_size: Vector,
    settings: TrackingSettings,
) -> Association:
    """Predict `tracks` from `tracks_time` to `time`, and match them. `frame_size` may be zero."""
    measurements = np.zeros(len(detections), MEASUREMENT_DTYPE)
    measurements["box"], measurements["score"] = detections.boxes, detections.scores
    measurements["label"], measurements["appearance"] = detections.labels, features.appearance
    measurements["velocity"] = features.flow
    times, record = (tracks_time, time, frame_seconds), convert_to_record(settings)
    predicted, costs, is_outlier = _compute_costs(tracks, measurements, *times, frame_size, record)
    association = Association(time, detections, features, predicted, measurements, frame_seconds)
    if not costs.size:
        return association
    # The longer between frames, the more vague every prediction is.
    seconds = frame_seconds if frame_seconds < math.inf else 0
    allowance = math.log(max(seconds / settings.max_cost_seconds, 1))
    is_high = measurements["score"] >= settings.high_score_threshold
    for mask, limit in (is_high, settings.max_cost), (~is_high, settings.max_low_score_cost):
        # The solver's time is cubic, so it gets only what has a possible match.
        is_possible = (costs < limit + allowance) & mask
        [columns] = np.nonzero(is_possible.any(0))
        if len(columns):
            [rows] = np.nonzero(is_possible.any(1))
            matches = lap.lapjv(costs[rows][:, columns], True, limit + allowance)[2]
            rows, columns = rows[matches[matches >= 0]], columns[matches >= 0]
            measurements["track_row"][columns], costs[rows] = rows, _INFEASIBLE_COST
            measurements["velocity_variance"][columns[is_outlier[rows, columns]]] = np.inf
    return association


def is_established(track: Record, settings: TrackingSettings) -> bool:
    """Whether `track` was just seen and knows its velocity."""
    return track["hit_count"] >= settings.min_established_hits and track["miss_count"] == 0


@compile_kernel
def _compute_costs(
    tracks: Array,
    measurements: Array,
    tracks_time: float,
    time: float,
    frame_seconds: float,
    frame_size: Vector,
    settings: TrackingSettings,
) -> tuple[Array, Array, Array]:
    """Return the predicted tracks, the (tracks, measurements) costs, and the pairs that match only
    without their flow. The `measurements` come with flow in place of their velocity.
    """
    for measurement in measurements:
        _convert_flow(measurement, frame_seconds, settings)
        measurement["track_row"] = -1
    tracks = predict_tracks(tracks, tracks_time, time, frame_size, settings)
    costs = np.zeros((len(tracks), len(measurements)))
    is_outlier, scratch = np.zeros(costs.shape, np.bool_), np.zeros(1, TRACK_DTYPE)
    for row, track in enumerate(tracks):
        center, unit = read_vector(track["center"]), _get_unit(read_vector(track["size"]))
        limit = settings.gating_distance**2 * _get_position_variance(track, settings) + 1
        for column, measurement in enumerate(measurements):
            cost, box = _INFEASIBLE_COST, read_box(measurement["box"])
            if compute_squared_distance(get_center(box), center, unit) <= limit:
                scratch[0] = track
                cost, is_outlier[row, column] = _compute_motion_cost(
                    scratch[0], measurement, time, frame_seconds, settings
                )
                cost += _compute_identity_cost(scratch[0], measurement, settings)
            costs[row, column] = cost
    return tracks, costs, is_outlier


def _get_unit(size: Vector) -> Vector:
    """Return the lengths in which motion is measured.

    A tall box counts as a square of its area: a person covers many widths sooner than one height.
    """
    side = math.sqrt(size[0] * size[1])
    return max(size[0], side), min(size[1], side)


def _convert_flow(measurement: Record, frame_seconds: float, settings: TrackingSettings) -> None:
    velocity, motion = measurement["velocity"], settings.motion
    x, y = read_vector(velocity)
    width, height = get_size(read_box(measurement["box"]))
    variance = motion.flow_std**2 + motion.flow_relative_std**2 * (x * x + y * y)
    measurement["velocity_variance"] = variance / (frame_seconds * frame_seconds)
    velocity[0], velocity[1] = x * width / frame_seconds, y * height / frame_seconds
    if math.isnan(x):
        velocity[0], velocity[1], measurement["velocity_variance"] = 0.0, 0.0, math.inf


def _compute_motion_cost(
    track: Record,
    measurement: Record,
    time: float,
    frame_seconds: float,
    settings: TrackingSettings,
) -> tuple[float, bool]:
    """Return the cost of position, size and flow, and whether the flow is ignored.

    The likelihoods have heavy tails, for partly occluded objects. This modifies `track`.
    """
    box, velocity = read_box(measurement["box"]), read_vector(measurement["velocity"])
    center, size, age = get_center(box), get_size(box), time - track["last_time"]
    unit = _get_unit((math.sqrt(track["size"][0] * size[0]), math.sqrt(track["size"][1] * size[1])))
    origin = get_center(shift_box(get_state_box(track), read_vector(track["velocity"]), -age))
    travel = compute_squared_distance(center, origin, (max(unit), max(unit)))
    size_variance = settings.log_size_std**2 * (1 + min(age, 2.0))
    size_variance += settings.log_size_std_per_size**2 * min(travel, 4.0)
    size_distance = compute_size_distance(track, size) / size_variance
    if size_distance > 2 * settings.gating_distance**2:
        return _INFEASIBLE_COST, False
    correct_perspective(track, size, time, settings)
    outlier_cost = _compute_position_cost(track, center, unit, size_distance, settings)
    outlier_cost += settings.flow_outlier_cost

    # Occlusion spoils the flow, so an established track uses only a fast one. A lost track uses
    # any, or it would take an object that goes the other way.
    step = max(abs(velocity[0]) / size[0], abs(velocity[1]) / size[1]) * min(frame_seconds, 1e6)
    ignores_flow = is_established(track, settings) and step < settings.min_fast_flow
    flow_variance = math.inf if ignores_flow else measurement["velocity_variance"]
    flow_distance = compute_squared_distance(velocity, read_vector(track["velocity"]), unit)
    flow_distance /= track["velocity_variance"] + flow_variance
    correct_velocity(track, velocity, flow_variance)
    inlier_cost = _compute_position_cost(track, center, unit, size_distance, settings)
    inlier_cost += 3 * math.log1p(flow_distance / 4)
    return min(inlier_cost, outlier_cost), ignores_flow or outlier_cost < inlier_cost


def _compute_position_cost(
    track: Record, center: Vector, unit: Vector, size_distance: float, settings: TrackingSettings
) -> float:
    variance = _get_position_variance(track, settings)
    distance = compute_squared_distance(center, read_vector(track["center"]), unit) / variance
    if distance > settings.gating_distance**2:
        return _INFEASIBLE_COST
    vagueness = math.log(variance / settings.motion.position_std**2)
    return vagueness + 3 * math.log1p((distance + size_distance) / 4)


def _get_position_variance(track: Record, settings: TrackingSettings) -> float:
    """Return the variance of a detection's center about the prediction."""
    variance = min(track["position_variance"], settings.max_position_std**2)
    return variance + settings.motion.position_std**2


def _compute_identity_cost(track: Record, measurement: Record, settings: TrackingSettings) -> float:
    """Return the cost of appearance and class, and that of a weak or long lost `track`."""
    distance = compute_appearance_distance(measurement["appearance"], track["appearance"])
    cost = min(distance / settings.appearance_scale, settings.max_appearance_cost)
    if not track["has_moved"] or get_speed(track) < settings.stationary_speed:
        cost += min(settings.miss_cost * track["miss_count"], settings.max_miss_cost)
    if track["score_sum"] == 0:
        cost += settings.tentative_cost
    if CLASS_GROUPS[get_label(track)] != CLASS_GROUPS[measurement["label"]]:
        cost += settings.class_mismatch_cost
    return cost


@compile_kernel
def _compute_paths(
    tracks: Array, measurements: Array, seconds: float, min_score: float, max_step: float
) -> Array:
    paths, count = np.zeros((len(measurements) + len(tracks), 2, 4)), 0
    is_matched = np.zeros(len(tracks), np.bool_)
    for measurement in measurements:
        row, end = measurement["track_row"], read_box(measurement["box"])
        if row >= 0:
            start = shift_box(
                get_state_box(tracks[row]), read_vector(tracks[row]["velocity"]), -seconds
            )
            is_matched[row] = True
        else:
            start = shift_box(end, read_vector(measurement["velocity"]), -seconds)
            if measurement["score"] < min_score or compute_displacement(start, end) > max_step:
                continue
        write_box(paths[count, 0], start)
        write_box(paths[count, 1], end)
        count += 1
    for row, track in enumerate(tracks):
        end = get_state_box(track)
        start = shift_box(end, read_vector(track["velocity"]), -seconds)
        is_missed = track["id"] != NO_TRACK and not is_matched[row]
        if is_missed and compute_displacement(start, end) <= max_step:
            write_box(paths[count, 0], start)
            write_box(paths[count, 1], end)
            count += 1
    return paths[:count]
