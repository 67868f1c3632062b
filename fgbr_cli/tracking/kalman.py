"""A constant-velocity Kalman filter over a box's center, in seconds. States change in place.

Means are in pixels. Variances are in box sizes, so one 2x2 covariance of position and velocity
serves both axes, and near and far objects behave alike.
"""

from fgbr_cli.geometry.scalars import Box, Vector
from fgbr_cli.settings.tracking import MotionModelSettings
from fgbr_cli.structures import Array, Record

_Moments = tuple[float, float, float]  # a variance, the covariance and the other variance

# The fields that the record of a filter state must have.
KALMAN_FIELDS = [
    ("center", float, 2),
    ("velocity", float, 2),
    ("size", float, 2),
    ("position_variance", float),
    ("covariance", float),
    ("velocity_variance", float),
]


def get_speed(state: Record) -> float:
    """Return the speed in box sizes per second, along the faster axis."""
    velocity, size = state["velocity"], state["size"]
    return max(abs(velocity[0]) / size[0], abs(velocity[1]) / size[1])


def get_state_box(state: Record) -> Box:
    x, y = state["center"][0], state["center"][1]
    half_width, half_height = state["size"][0] / 2, state["size"][1] / 2
    return x - half_width, y - half_height, x + half_width, y + half_height


def predict_state(state: Record, seconds: float, settings: MotionModelSettings) -> None:
    speed, coefficients = get_speed(state), settings.process_noise
    noise = coefficients[0] + speed * (coefficients[1] + coefficients[2] * speed * speed)
    growth, noise_growth = seconds * state["velocity_variance"], seconds * noise
    for axis in range(2):
        state["center"][axis] += state["velocity"][axis] * seconds
    state["position_variance"] += seconds * (
        2 * state["covariance"] + growth + noise_growth * seconds / 3
    )
    state["covariance"] += growth + noise_growth * seconds / 2
    state["velocity_variance"] += noise_growth


def apply_perspective(state: Record, scale: float, seconds: float) -> None:
    """Correct a prediction for a box that has grown by `scale` over `seconds`.

    At constant speed on the ground, an object's speed in the image is proportional to the square
    of its size.
    """
    for axis in range(2):
        state["center"][axis] += state["velocity"][axis] * (scale - 1) * seconds
        state["velocity"][axis] *= scale * scale


def correct_velocity(state: Record, velocity: Vector, variance: float) -> None:
    """Apply a measured velocity. An infinite `variance` changes nothing."""
    means = state["velocity"], state["center"]
    moments = state["velocity_variance"], state["covariance"], state["position_variance"]
    moments = _correct_means(means, moments, velocity, variance)
    state["velocity_variance"], state["covariance"], state["position_variance"] = moments


def correct_position(state: Record, center: Vector, variance: float) -> None:
    """Apply a measured center."""
    means = state["center"], state["velocity"]
    moments = state["position_variance"], state["covariance"], state["velocity_variance"]
    moments = _correct_means(means, moments, center, variance)
    state["position_variance"], state["covariance"], state["velocity_variance"] = moments


def _correct_means(
    means: tuple[Array, Array], moments: _Moments, measurement: Vector, variance: float
) -> _Moments:
    """Update `means` in place for a `measurement` of the first one, and return the new moments."""
    (measured, other), (measured_variance, covariance, other_variance) = means, moments
    innovation_variance = measured_variance + variance
    gain, other_gain = measured_variance / innovation_variance, covariance / innovation_variance
    for axis in range(2):
        innovation = measurement[axis] - measured[axis]
        measured[axis] += gain * innovation
        other[axis] += other_gain * innovation
    other_variance -= other_gain * covariance
    return measured_variance * (1 - gain), covariance * (1 - gain), other_variance
