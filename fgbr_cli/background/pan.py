"""Detection of pans and zooms, as distinct from jitter and from large objects.

Corner features of a fixed reference image are located in each new image, so that slow motion
accumulates. The camera has moved only if those features move together and almost none stay: an
object hides features, but leaves the others where they were.
"""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import cv2
import numpy as np

from fgbr_cli.background.stabilization import IDENTITY, Tau
from fgbr_cli.settings.background import PanSettings
from fgbr_cli.structures import Array

_GRID_SHAPE = (6, 10)  # rows and columns, with at most one feature per cell
_OVERLAY_MARGIN = 0.11  # fraction of the height, at top and bottom, where captions are burnt in
_MIN_CORNER_RESPONSE = 2e-4  # `cv2.cornerMinEigenVal`
_MIN_FEATURE_COUNT = 8
_WINDOW_SIZE = 11  # pixels of a feature's patch
_MAX_PATCH_ERROR = 16  # mean absolute difference of matching patches, after normalization
_MAX_REPROJECTION_ERROR = 0.7  # pixels
_STATIC_TOLERANCE = 0.15  # pixels of change in the pose that are measurement noise
_MIN_INLIER_FRACTION = 0.2  # of the features, for a motion
_MAX_STATIC_RATIO = 0.2  # static features per inlier, for a motion
_MIN_STATIC_COUNT = 3  # features, for a static camera
_LOW_MATCH_FRACTION = 0.5  # under which the reference is occluded or out of date
_MAX_REFERENCE_OFFSET = 0.08  # image widths of motion after which the reference is replaced


class _Match(NamedTuple):
    pose: Tau  # of the reference in the image
    fraction: float  # of the features that agree with `pose`


class PanDetector:
    """Detects camera motion in gray images of one size, starting from a gray `background`.

    `initial_poses` are the (n, 4) consecutive taus of earlier images, which show any jitter.
    """

    def __init__(self, background: Array, settings: PanSettings, initial_poses: Array) -> None:
        self._settings = settings
        self._jitter_amplitude = max(  # peak to peak, in image widths
            (_measure_reversal(initial_poses[:count]) for count in range(1, len(initial_poses))),
            default=0.0,
        )
        self.start_time = -math.inf  # the last time at rest before the current or last motion
        self.is_occluded = False  # the camera is presumed static behind a large object
        self._time = self._rest_time = self._motion_time = self._match_time = -math.inf
        self._has_pending_cut = False
        self._pose = self._static_pose = IDENTITY
        self._image = background
        self._first_match: tuple[Array, _Match | None] | None = None
        self._origin = np.zeros(4)  # the reference's pose, relative to the last rest position
        self._trajectory = np.zeros((0, 5))  # recent times, and poses relative to that position
        self._set_reference(_normalize_contrast(background), _detect_features(background))

    @property
    def is_panning(self) -> bool:
        return 0 <= self._time - self._motion_time < self._settings.rest_seconds

    def set_image(self, image: Array) -> None:
        """Set the gray image for the next `is_static` and `update`."""
        self._image, self._first_match = image, None

    def is_static(self) -> bool:
        """Return whether most features are where they were, so that tau needs no search."""
        match = self._match_first()[1]
        if match is None or match.fraction < _LOW_MATCH_FRACTION:
            return False
        if match.pose.distance_to(self._static_pose) * self._image.shape[1] < _STATIC_TOLERANCE:
            return True
        self._static_pose = match.pose
        return False

    def update(
        self, time: float, get_background: Callable[[], Array], tau_step: Array, is_cut: bool
    ) -> None:
        """Process the image at `time`, in seconds.

        Args:
            get_background: returns the current background in the coordinates of the image.
            tau_step: the stabilizer's (4,) change of tau since the previous call.
            is_cut: whether the image does not match the background.
        """
        settings = self._settings
        is_suspect = self._first_match is not None or is_cut or tau_step.any() or self.is_panning
        if not is_suspect and 0 <= time - self._time < settings.static_interval:
            return
        if not self._time <= time or self._time == -math.inf:  # the clock has started again
            self._time = self._rest_time = self._match_time = time
            self._motion_time, self._trajectory = -math.inf, self._trajectory[:0]
        self._jitter_amplitude *= math.exp((self._time - time) / settings.jitter_memory_seconds)
        self._time = time
        normalized, match = self._match_first()
        if match is None and tau_step.any():
            match = self._match_features(normalized, Tau(*(self._pose + tau_step).tolist()))
        if match is not None:
            self._pose = match.pose
            self._has_pending_cut = False
            self._update_trajectory()
            self.is_occluded = match.fraction < _LOW_MATCH_FRACTION and not self.is_panning
            if match.fraction >= _LOW_MATCH_FRACTION:
                self._match_time = time
        else:
            # An object hides the features progressively; a cut or a fast pan loses all at once.
            has_jumped = _measure_poses(tau_step) > settings.max_displacement
            self._has_pending_cut |= is_cut or bool(has_jumped)
            self.is_occluded &= time - self._match_time < settings.occlusion_timeout
            if self._has_pending_cut and not self.is_occluded:
                self._record_motion()
        is_outdated = match is None or match.fraction < _LOW_MATCH_FRACTION
        if self.is_panning:
            if is_outdated or self._pose.distance_to(IDENTITY) > _MAX_REFERENCE_OFFSET:
                self._replace_reference(self._image)
        elif time - self._match_time >= settings.occlusion_timeout:
            self._replace_reference(get_background())

    def state_dict(self) -> dict[str, Array]:
        times = self.start_time, self._time, self._rest_time, self._motion_time, self._match_time
        flags = self.is_occluded, self._has_pending_cut
        return {
            "reference": self._reference.copy(),
            "features": self._features.copy(),
            "times": np.array(times),
            "flags": np.array(flags),
            "poses": np.array([self._pose, self._static_pose, self._origin]),
            "trajectory": self._trajectory.copy(),
            "jitter_amplitude": np.array(self._jitter_amplitude),
        }

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        self._set_reference(np.array(state["reference"]), np.array(state["features"]))
        times = state["times"].tolist()
        self.start_time, self._time, self._rest_time, self._motion_time, self._match_time = times
        self.is_occluded, self._has_pending_cut = state["flags"].tolist()
        self._pose, self._static_pose = (Tau(*pose) for pose in state["poses"][:2].tolist())
        self._origin = np.array(state["poses"][2])
        self._trajectory = np.array(state["trajectory"])
        self._jitter_amplitude = float(state["jitter_amplitude"])

    def _set_reference(self, normalized: Array, features: Array) -> None:
        self._reference, self._features = normalized, features

    def _replace_reference(self, image: Array) -> None:
        self._set_reference(_normalize_contrast(image), _detect_features(image))
        self._origin, self._pose = self._origin + self._pose, IDENTITY
        self._match_time, self._has_pending_cut, self.is_occluded = self._time, False, False

    def _match_first(self) -> tuple[Array, _Match | None]:
        """Return the normalized image and its match near the last pose, computed once per image."""
        if self._first_match is None:
            normalized = _normalize_contrast(self._image)
            self._first_match = normalized, self._match_features(normalized, self._pose)
        return self._first_match

    def _match_features(self, normalized: Array, predicted_pose: Tau) -> _Match | None:
        features, shape = self._features, normalized.shape
        if len(features) < _MIN_FEATURE_COUNT:
            return None
        predicted = predicted_pose.transform_points(features, shape).astype(np.float32)
        located, status, errors = cv2.calcOpticalFlowPyrLK(
            self._reference,
            normalized,
            features,
            predicted,
            winSize=(_WINDOW_SIZE, _WINDOW_SIZE),
            maxLevel=2,
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03),
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        is_located = (status.ravel() > 0) & (errors.ravel() < _MAX_PATCH_ERROR)
        sources, targets = features[is_located], located.reshape(-1, 2)[is_located]

        def find_inliers(pose: Tau) -> Array:
            offsets = pose.transform_points(sources, shape) - targets
            return np.hypot(*offsets.T) < _MAX_REPROJECTION_ERROR

        is_static = find_inliers(self._pose)
        if len(sources) >= max(_MIN_FEATURE_COUNT, _MIN_INLIER_FRACTION * len(features)):
            matrix, _ = cv2.estimateAffinePartial2D(
                sources, targets, ransacReprojThreshold=_MAX_REPROJECTION_ERROR, maxIters=100
            )
            pose = self._pose if matrix is None else Tau.from_matrix(matrix, shape)
            is_inlier = find_inliers(pose)
            inlier_count = int(is_inlier.sum())
            if (
                inlier_count >= max(_MIN_FEATURE_COUNT, _MIN_INLIER_FRACTION * len(features))
                and (is_static & ~is_inlier).sum() <= _MAX_STATIC_RATIO * inlier_count
                and _compute_spread(sources[is_inlier]) > _compute_spread(features) / 2
            ):
                return _Match(pose, inlier_count / len(features))
        if is_static.sum() >= _MIN_STATIC_COUNT:
            return _Match(self._pose, float(is_static.sum() / len(features)))
        return None

    def _update_trajectory(self) -> None:
        """Record a motion if the pose has left the rest position by more than jitter explains."""
        settings, position = self._settings, self._origin + self._pose
        is_recent = self._trajectory[:, 0] > self._time - settings.jitter_window_seconds
        self._trajectory = np.vstack([self._trajectory[is_recent], [self._time, *position]])
        poses = self._trajectory[:, 1:]
        extent = _measure_poses(poses - position).max()
        if settings.min_displacement / 4 < extent < 2 * settings.max_displacement:
            self._jitter_amplitude = max(self._jitter_amplitude, _measure_reversal(poses))
        radius = min(settings.min_displacement + self._jitter_amplitude, settings.max_displacement)
        displacement = _measure_poses(position)
        if displacement < radius / 2:
            self._rest_time = self._time
        # One image cannot distinguish a small motion from the onset of jitter.
        is_confirmed = len(poses) > 1 and _measure_poses(poses[-2]) > radius / 4
        if displacement > (
            radius if is_confirmed or self.is_panning else settings.max_displacement
        ):
            self._record_motion()

    def _record_motion(self) -> None:
        """Make the current pose the rest position."""
        if not self.is_panning:
            self.start_time = self._rest_time
        self._motion_time = self._rest_time = self._time
        self._trajectory[:, 1:] -= self._origin + self._pose
        self._origin = -np.array(self._pose)


def _measure_poses(poses: Array) -> Array:
    """Return `Tau.distance_to(IDENTITY)` for an array of shape (..., 4)."""
    return np.hypot(poses[..., 0], poses[..., 1]) + np.hypot(poses[..., 2], poses[..., 3]) / 2


def _measure_reversal(poses: Array) -> float:
    """Return the longest detour on the way to the last of (n, 4) `poses`. A pan has none."""
    distances = _measure_poses(poses[:, None] - poses)
    return float(np.triu(distances + distances[-1] - distances[-1][:, None]).max()) / 2


def _compute_spread(points: Array) -> float:
    return math.sqrt(points.var(axis=0).sum())


def _normalize_contrast(gray: Array) -> Array:
    """Remove the local mean and contrast, so that features match in any illumination."""
    window = (2 * _WINDOW_SIZE + 1,) * 2
    mean = cv2.blur(gray, window)
    contrast = cv2.add(cv2.blur(cv2.absdiff(gray, mean), window), np.array([3.0]))
    above = cv2.divide(cv2.subtract(gray, mean), contrast, scale=40)
    below = cv2.divide(cv2.subtract(mean, gray), contrast, scale=40)
    return cv2.addWeighted(above, 1, below, -1, 128)


def _detect_features(gray: Array) -> Array:
    """Return the (n, 2) float32 x and y of the strongest corner in each cell of a grid."""
    height, width = gray.shape
    row_count, column_count = _GRID_SHAPE
    top, left = max(round(_OVERLAY_MARGIN * height), _WINDOW_SIZE // 2), _WINDOW_SIZE // 2
    cell_height, cell_width = (height - 2 * top) // row_count, (width - 2 * left) // column_count
    if min(cell_height, cell_width) < 1:
        return np.zeros((0, 2), np.float32)
    response = cv2.cornerMinEigenVal(gray, 5)[top:, left:]
    cells = response[: row_count * cell_height, : column_count * cell_width]
    cells = cells.reshape(row_count, cell_height, column_count, cell_width).swapaxes(1, 2)
    cells = cells.reshape(row_count, column_count, -1)
    y, x = np.divmod(cells.argmax(axis=2), cell_width)
    rows, columns = np.indices(_GRID_SHAPE)
    points = np.stack([left + columns * cell_width + x, top + rows * cell_height + y], axis=2)
    return points[cells.max(axis=2) > _MIN_CORNER_RESPONSE].astype(np.float32)
