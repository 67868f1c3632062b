"""A fixed camera's usual velocity at each position, as a prior for new tracks.

It is a kernel regression over the latest samples of moving tracks. The samples are (n, 4) x, y and
velocity, in pixels and pixels per second, oldest first.
"""

import math

import numpy as np

from fgbr_cli.geometry.scalars import (
    compute_squared_distance,
    read_box,
    read_vector,
    write_box,
)
from fgbr_cli.settings.tracking import MotionModelSettings
from fgbr_cli.structures import Array, Record
from fgbr_cli.tracking.kalman import get_speed


def add_field_samples(samples: Array, tracks: Array, settings: MotionModelSettings) -> Array:
    """Return `samples` with those of `tracks`, which were just detected."""
    result, count = np.zeros((len(samples) + len(tracks), 4)), len(samples)
    for index in range(count):
        write_box(result[index], read_box(samples[index]))
    for track in tracks:
        if track["hit_count"] > 2 and get_speed(track) > settings.min_field_speed:
            write_box(result[count], read_vector(track["center"]) + read_vector(track["velocity"]))
            count += 1
    return result[max(count - int(settings.max_field_sample_count), 0) : count]


def initialize_velocity(track: Record, samples: Array, settings: MotionModelSettings) -> None:
    """Narrow the velocity prior of a new `track`, as far as nearby samples agree."""
    center, size, zero = read_vector(track["center"]), read_vector(track["size"]), (0.0, 0.0)
    total = 1.0  # the uninformed prior, with its mean of 0, counts as one sample
    sum_x = sum_y = sum_squares = 0.0
    for sample in samples:
        distance = compute_squared_distance((sample[0], sample[1]), center, size)
        weight = math.exp(-distance / (2 * settings.field_radius**2))
        total += weight
        sum_x += weight * sample[2]
        sum_y += weight * sample[3]
        sum_squares += weight * compute_squared_distance((sample[2], sample[3]), zero, size)
    mean = sum_x / total, sum_y / total
    squared_speed = compute_squared_distance(mean, zero, size)
    spread = sum_squares - (total + 1) * squared_speed  # of the samples about `mean`
    track["velocity"][0], track["velocity"][1] = mean
    track["velocity_variance"] = (
        (spread + track["velocity_variance"]) / total
        + settings.field_relative_std**2 * squared_speed
        + settings.min_field_speed**2
    )
