"""The speed of a trajectory over the ground plane.

Samples are plain floats: a short trajectory has too few for NumPy to repay the cost of a call.
"""

import math
from bisect import bisect_left, bisect_right
from itertools import accumulate
from operator import mul

from fgbr_cli.analysis.motion import MotionState, Sample, find_truncated_edges, get_box_size
from fgbr_cli.geometry.homography import GroundPlane
from fgbr_cli.scene.layout import Point
from fgbr_cli.settings.analysis import SpeedSettings
from fgbr_cli.structures import Size

_KMH_PER_METRE_PER_SECOND = 3.6
_MIN_SAMPLE_COUNT = 3
_BASELINE_DEVIATIONS = 15  # position errors that a baseline spans, so that noise barely biases it

_GroundSample = tuple[float, Point, float]  # time, position and its expected error; metres


def estimate_speed(
    motion: MotionState,
    ground_plane: GroundPlane,
    frame_size: Size | None,
    settings: SpeedSettings,
    camera_motion: tuple[float, float] | None = None,
) -> float | None:
    """Return the object's speed while moving, in km/h, or None if the evidence is too weak.

    Each pair of ground points a baseline apart gives one speed, so a path may curve. The result is
    the weighted mean of the speeds near their weighted median. Samples are spaced by distance,
    so a stop of any length affects only the pairs that span it. With the first and last times of
    a `camera_motion`, only the longer of the paths before and after it is used.
    """
    path = motion.get_path()
    if camera_motion:
        before = [each for each in path if each[0] < camera_motion[0] - settings.camera_motion_lag]
        path = max(before, [each for each in path if each[0] > camera_motion[1]], key=len)
    samples = _project_samples(path, ground_plane, frame_size, settings)
    if len(samples) < _MIN_SAMPLE_COUNT:
        return None
    times, points, errors = zip(*samples, strict=True)
    xs, ys = zip(*points, strict=True)
    extent, error = math.hypot(max(xs) - min(xs), max(ys) - min(ys)), sum(errors) / len(errors)
    if extent < max(settings.min_distance, error / settings.max_relative_error):
        return None

    baseline = max(settings.baseline_metres, _BASELINE_DEVIATIONS * error)
    lag = max(round(len(times) * min(baseline / extent, 1 / 3)), 1)
    weighted_speeds = []
    for first, last in enumerate(range(lag, len(times))):
        start, middle, end = points[first], points[first + lag // 2], points[last]
        halves = math.dist(start, middle) + math.dist(middle, end)
        distance = (4 * halves - math.dist(start, end)) / 3  # Huygens' length of an arc
        seconds = times[last] - times[first] or 1e-6
        weighted_speeds.append((distance / seconds, 1 / (errors[first] + errors[last])))
    speed = _KMH_PER_METRE_PER_SECOND * _average_inliers(weighted_speeds, settings.inlier_tolerance)
    return speed if speed <= settings.max_speed_kmh else None


def _project_samples(
    path: list[Sample],
    ground_plane: GroundPlane,
    frame_size: Size | None,
    settings: SpeedSettings,
) -> list[_GroundSample]:
    """Project the middle of each box's bottom edge, omitting truncated and far boxes.

    The counting anchor may be the box's centre, which is above the ground and would move too fast.
    """
    (h11, h12, h13), (h21, h22, h23), (h31, h32, h33) = ground_plane.image_to_world.tolist()
    near_samples: list[tuple[float, _GroundSample]] = []  # each with its metres per pixel
    for time, box in path:
        if frame_size and True in find_truncated_edges(box, frame_size):
            continue
        u, v = (box[0] + box[2]) / 2, box[3]
        if (w := h31 * u + h32 * v + h33) <= 0:  # at or above the horizon
            continue
        x, y = (h11 * u + h12 * v + h13) / w, (h21 * u + h22 * v + h23) / w
        # The longer column of the homography's Jacobian.
        across = math.hypot(h11 - h31 * x, h21 - h31 * y)
        down = math.hypot(h12 - h32 * x, h22 - h32 * y)
        resolution = (across if across > down else down) / w
        if resolution <= settings.max_metres_per_pixel:
            pixel_error = max(settings.position_error * get_box_size(box), settings.min_pixel_error)
            near_samples.append((resolution, (time, (x, y), resolution * pixel_error)))
    if not near_samples:
        return []
    finest = sorted([resolution for resolution, _ in near_samples])[:_MIN_SAMPLE_COUNT]
    max_resolution = max(settings.max_resolution_ratio * finest[0], finest[-1])
    return [sample for resolution, sample in near_samples if resolution <= max_resolution]


def _average_inliers(weighted_values: list[tuple[float, float]], tolerance: float) -> float:
    """Return the weighted mean of the values within `tolerance` times their weighted median."""
    values, weights = zip(*sorted(weighted_values), strict=True)
    cumulative_weights = list(accumulate(weights))
    median = values[bisect_left(cumulative_weights, cumulative_weights[-1] / 2)]
    margin = tolerance * abs(median)
    inliers = slice(bisect_left(values, median - margin), bisect_right(values, median + margin))
    return sum(map(mul, values[inliers], weights[inliers])) / sum(weights[inliers])
