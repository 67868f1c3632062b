"""The records of tracks and of their measurements, and the kernels of a track's life cycle."""

import math

import numpy as np

from fgbr_cli.geometry.scalars import (
    Vector,
    clip,
    compute_displacement,
    compute_scale_change,
    get_area,
    get_center,
    get_size,
    intersect_boxes,
    read_box,
    read_vector,
    write_box,
)
from fgbr_cli.jit import compile_kernel
from fgbr_cli.settings.classes import CLASSES, COLORS, LABELS
from fgbr_cli.settings.tracking import TrackingSettings
from fgbr_cli.structures import NO_TRACK, Array, Record
from fgbr_cli.tracking.features import APPEARANCE_SIZE, compute_appearance_distance
from fgbr_cli.tracking.kalman import (
    KALMAN_FIELDS,
    apply_perspective,
    correct_position,
    correct_velocity,
    get_state_box,
    predict_state,
)
from fgbr_cli.tracking.motion_field import add_field_samples, initialize_velocity

TRACK_DTYPE = np.dtype(
    [
        *KALMAN_FIELDS,
        ("serial", np.int64),
        ("id", np.int64),  # NO_TRACK until the track is confirmed
        ("hit_count", np.int64),
        ("miss_count", np.int64),  # detection frames since its last detection
        ("last_time", float),  # of its last detection
        ("score_sum", float),  # of its high-score detections
        ("first_box", float, 4),
        ("has_moved", bool),
        ("is_suspended", bool),  # the camera's motion outweighs its own, so it has no id
        ("appearance", np.float32, APPEARANCE_SIZE),
        ("class_votes", float, len(LABELS)),  # of the detector
        # The rest belong to `AttributeSampler`.
        ("class_logits", float, len(CLASSES)),  # of the classifier, summed with weights
        ("class_weight", float),
        ("best_quality", float),
        ("color_evidence", np.float32, (2, len(COLORS))),
        ("color_sample_count", np.int64),
    ],
    align=True,
)
MEASUREMENT_DTYPE = np.dtype(
    [
        ("box", float, 4),
        ("score", float),
        ("label", np.int64),
        ("appearance", np.float32, APPEARANCE_SIZE),
        ("velocity", float, 2),  # from optical flow, in pixels per second
        ("velocity_variance", float),  # infinite where the flow is unknown or an outlier
        ("track_row", np.int64),  # of the matched track, or -1
    ]
)
COUNTERS_DTYPE = np.dtype([("last_serial", np.int64), ("last_id", np.int64)])
NO_CAMERA_MOTION = -1.0


def get_label(track: Record) -> int:
    """Return the detector's most voted label."""
    votes, label = track["class_votes"], 0
    for index in range(1, len(votes)):
        if votes[index] > votes[label]:
            label = index
    return label


def compute_size_distance(track: Record, size: Vector) -> float:
    """Return the squared distance between the logarithms of `size` and of the track's."""
    width, height = read_vector(track["size"])
    return math.log(size[0] / width) ** 2 + math.log(size[1] / height) ** 2


def correct_perspective(
    track: Record, size: Vector, time: float, settings: TrackingSettings
) -> float:
    """Correct the prediction for a detection of `size`, and return the change of scale.

    An object cannot have changed its distance by more than it has moved.
    """
    seconds, old_size = time - track["last_time"], read_vector(track["size"])
    travel = math.hypot(track["velocity"][0], track["velocity"][1]) * seconds / max(old_size)
    limit = math.exp(settings.max_log_scale_per_size * min(travel, 4.0))
    scale = clip(compute_scale_change(old_size, size), 1 / limit, limit)
    apply_perspective(track, scale, seconds)
    return scale


def predict_tracks(
    tracks: Array, start_time: float, time: float, frame_size: Vector, settings: TrackingSettings
) -> Array:
    """Return the tracks of `start_time` that are still alive at `time`, predicted to it."""
    predicted, count = np.zeros(len(tracks), TRACK_DTYPE), 0
    for track in tracks:
        is_expired = time < start_time or time - track["last_time"] > settings.max_age_seconds
        if not is_expired and not _has_ended(track, start_time, frame_size, settings):
            predicted[count] = track
            predict_state(predicted[count], time - start_time, settings.motion)
            count += 1
    return predicted[:count]


def _has_ended(track: Record, time: float, frame_size: Vector, settings: TrackingSettings) -> bool:
    """Whether `track` is lost, and also too vague, too old to be confirmed or out of view."""
    x, y = read_vector(track["center"])
    is_vague = track["position_variance"] > settings.max_position_std**2
    is_old = time - track["last_time"] > settings.max_tentative_age_seconds
    is_outside = frame_size[0] > 0 and not (0 <= x <= frame_size[0] and 0 <= y <= frame_size[1])
    return track["miss_count"] > 0 and (
        is_vague or is_outside or (is_old and track["id"] == NO_TRACK)
    )


@compile_kernel
def update_tracks(
    predicted: Array,
    measurements: Array,
    field_samples: Array,
    counters: Record,
    time: float,
    frame_seconds: float,
    camera_speed: float,
    is_partial: bool,
    settings: TrackingSettings,
) -> tuple[Array, Array, Array]:
    """Return all tracks, a copy of each measurement's track, and the new `field_samples`."""
    tracks, count = np.zeros(len(predicted) + len(measurements), TRACK_DTYPE), len(predicted)
    for row in range(count):
        tracks[row] = predicted[row]
        tracks[row]["miss_count"] += 0 if is_partial else 1
    rows = np.zeros(len(measurements), np.int64)
    for index, measurement in enumerate(measurements):
        row = measurement["track_row"]
        if row < 0:
            row, count = count, count + 1
            counters["last_serial"] += 1
            tracks[row]["serial"], tracks[row]["last_time"] = counters["last_serial"], time
            _initialize_track(tracks[row], measurement, frame_seconds, settings)
            initialize_velocity(tracks[row], field_samples, settings.motion)
        rows[index] = row
        _update_appearance(tracks[row], measurements, index, settings)
        _correct_track(tracks[row], measurement, time, settings)
    for row in range(count):
        _update_id(tracks[row], counters, camera_speed, settings)
    detected = np.zeros(len(rows), TRACK_DTYPE)
    for index in range(len(rows)):
        detected[index] = tracks[rows[index]]
    return tracks[:count], detected, add_field_samples(field_samples, detected, settings.motion)


def _initialize_track(
    track: Record, measurement: Record, frame_seconds: float, settings: TrackingSettings
) -> None:
    motion, box = settings.motion, read_box(measurement["box"])
    track["center"][0], track["center"][1] = get_center(box)
    track["size"][0], track["size"][1] = get_size(box)
    write_box(track["first_box"], box)
    track["position_variance"] = motion.position_std**2
    speed_std = max(motion.initial_speed_std, motion.initial_step_std / frame_seconds)
    track["velocity_variance"] = speed_std**2


def _correct_track(
    track: Record, measurement: Record, time: float, settings: TrackingSettings
) -> None:
    box, score = read_box(measurement["box"]), measurement["score"]
    size = get_size(box)
    scale = correct_perspective(track, size, time, settings)
    for axis in range(2):
        track["size"][axis] *= scale
    correct_velocity(track, read_vector(measurement["velocity"]), measurement["velocity_variance"])
    if track["hit_count"]:
        # A box that changes size is often partly occluded, so its center is less certain.
        variance = compute_size_distance(track, size) / 4 + settings.motion.position_std**2
        correct_position(track, get_center(box), variance)
    for axis in range(2):
        track["size"][axis] += settings.size_gain * (size[axis] - track["size"][axis])
    displacement = compute_displacement(read_box(track["first_box"]), get_state_box(track))
    track["has_moved"] |= displacement > settings.min_displacement
    track["last_time"], track["miss_count"] = time, 0
    track["hit_count"] += 1
    if score >= settings.high_score_threshold:
        track["score_sum"] += score
    # A large, confident detection is better evidence of the class than a small one.
    track["class_votes"][measurement["label"]] += (score * score + 1e-6) * (size[0] + size[1])


def _update_appearance(
    track: Record, measurements: Array, index: int, settings: TrackingSettings
) -> None:
    """The pixels of a box that overlaps another may be the other object's, so they count less."""
    box, gain = read_box(measurements[index]["box"]), settings.appearance_gain
    for other_index, other in enumerate(measurements):
        if other_index != index and other["score"] >= settings.high_score_threshold:
            overlap = get_area(intersect_boxes(box, read_box(other["box"])))
            if overlap > settings.max_clear_ioa * get_area(box):
                gain = settings.occluded_appearance_gain
    appearance, measured = track["appearance"], measurements[index]["appearance"]
    if not compute_appearance_distance(appearance, measured):  # the track has none yet
        gain = 1.0
    for channel in range(APPEARANCE_SIZE):
        appearance[channel] += gain * (measured[channel] - appearance[channel])


def _update_id(
    track: Record, counters: Record, camera_speed: float, settings: TrackingSettings
) -> None:
    """Suspend a track that is not much faster than the camera, or confirm one that is ready."""
    width, height = read_vector(track["size"])
    min_speed = settings.min_speed_over_camera * camera_speed
    min_speed += settings.stationary_speed * math.sqrt(width * height)
    speed = math.hypot(track["velocity"][0], track["velocity"][1])
    track["is_suspended"] = camera_speed != NO_CAMERA_MOTION and speed < min_speed
    is_ready = track["score_sum"] >= settings.confirmation_score and track["hit_count"] >= 2
    if track["is_suspended"]:
        track["id"] = NO_TRACK
    elif is_ready and track["id"] == NO_TRACK:
        counters["last_id"] += 1
        track["id"] = counters["last_id"]
