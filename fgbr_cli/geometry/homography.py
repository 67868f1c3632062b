"""The homography between a frame and the ground plane.

Points are (n, 2) arrays: pixels in the frame, metres on the ground.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fgbr_cli.structures import Array

_WGS84_RADIUS = 6_378_137.0  # metres
_WGS84_ECCENTRICITY_SQUARED = 0.00669437999014
_MIN_ASPECT_RATIO = 0.01  # width over length below which points are collinear
_MAX_REPROJECTION_ERROR = 0.04  # as a fraction of the diagonal of the image points' bounding box


@dataclass(frozen=True, eq=False)
class GroundPlane:
    """`image_to_world` is (3, 3), with a positive denominator below the horizon."""

    image_to_world: Array

    def to_world(self, image_points: ArrayLike) -> Array:
        """Return metres on the ground; NaN for a point at or above the horizon."""
        return _transform_points(self.image_to_world, image_points)

    def to_image(self, world_points: ArrayLike) -> Array:
        """Return pixels; NaN for a point behind the camera."""
        return _transform_points(np.linalg.inv(self.image_to_world), world_points)


def fit_ground_plane(image_points: ArrayLike, world_points: ArrayLike) -> GroundPlane:
    """Fit a homography to four or more correspondences by least squares.

    Raises:
        ValueError: The points are degenerate, or no view of a plane explains them.
    """
    import cv2

    image, world = np.asarray(image_points, float), np.asarray(world_points, float)
    for points, name in ((image, "image"), (world, "world")):
        if _is_degenerate(points):
            raise ValueError(
                f"the {name} points are degenerate; four of them must be distinct, "
                "with no three on or near one straight line"
            )
    # OpenCV fits in float32, which cannot hold survey coordinates such as UTM northings.
    origin = world.mean(0)
    world_to_image, _ = cv2.findHomography(world - origin, image)
    mismatch = "the image and world points do not correspond; list both in the same order"
    if world_to_image is None:
        raise ValueError(mismatch)
    # The world origin is the centroid, so its denominator, 1, has the sign of a visible point.
    errors = np.linalg.norm(_transform_points(world_to_image, world - origin) - image, axis=1)
    if np.isnan(errors).any():
        raise ValueError(mismatch)
    if errors.max() > _MAX_REPROJECTION_ERROR * np.linalg.norm(np.ptp(image, axis=0)):
        raise ValueError(
            f"the points do not fit one plane; the reprojection error is up to {errors.max():.0f} "
            f"px, at point {errors.argmax() + 1}. Check their order and coordinates"
        )
    translation = np.array([[1, 0, origin[0]], [0, 1, origin[1]], [0, 0, 1]])
    return GroundPlane(translation @ np.linalg.inv(world_to_image))


def project_geo_points(geo_points: ArrayLike) -> Array:
    """Convert WGS 84 latitudes and longitudes to metres east and north of the first point."""
    degrees = np.asarray(geo_points, float)
    north, east = np.radians((degrees - degrees[0] + 180) % 360 - 180).T
    latitude = np.radians(degrees[:, 0].mean())
    flattening_term = 1 - _WGS84_ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
    normal_radius = _WGS84_RADIUS / np.sqrt(flattening_term)
    meridian_radius = normal_radius * (1 - _WGS84_ECCENTRICITY_SQUARED) / flattening_term
    return np.column_stack([east * normal_radius * np.cos(latitude), north * meridian_radius])


def _transform_points(matrix: Array, points: ArrayLike) -> Array:
    projected = np.asarray(points, float).reshape(-1, 2) @ matrix[:, :2].T + matrix[:, 2]
    denominators = projected[:, 2:]
    return projected[:, :2] / np.where(denominators > 0, denominators, np.nan)


def _is_degenerate(points: Array) -> bool:
    """Four points in general position exist unless all the points but one are collinear."""
    points = np.unique(points, axis=0)
    if len(points) < 4:
        return True
    for index in range(len(points)):
        others = np.delete(points, index, 0)
        length, width = np.linalg.svd(others - others.mean(0), compute_uv=False)
        if width < _MIN_ASPECT_RATIO * length:
            return True
    return False
