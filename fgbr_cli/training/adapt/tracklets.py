"""Tracklets: boxes propagated over a few frames by the features on their foreground."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from fgbr_cli.geometry.boxes import get_areas, get_centers, get_sizes, scale_boxes
from fgbr_cli.settings.adapt import TrackletSettings
from fgbr_cli.structures import Array
from fgbr_cli.training.adapt.snapshots import compute_mask_fractions

_FLOW_WINDOW, _FLOW_LEVELS = (11, 11), 3  # of the Lucas-Kanade pyramid
_PATCH_SIDE = 16  # pixels, at which a box is compared with its seed
_BORDER_MARGIN = 2  # pixels from the frame's edge within which a box may be truncated


class TrackletBuilder:
    """Tracks the (n, 4) `boxes` of a `gray` image, whose foreground is 1 in `mask`."""

    def __init__(self, gray: Array, mask: Array, boxes: Array, settings: TrackletSettings) -> None:
        self._gray, self._boxes, self._settings = gray, boxes, settings
        self._limits = np.tile(gray.shape[::-1], 2)
        self.is_moving = compute_mask_fractions(mask, boxes) >= settings.min_foreground_fraction
        # A stationary object is part of the background, so all of its features are valid.
        features = [
            _detect_features(gray, mask if is_moving else None, box, settings.max_features)
            for box, is_moving in zip(boxes, self.is_moving, strict=True)
        ]
        self._points = np.vstack([np.zeros((0, 2), np.float32), *features])
        self._box_indices = np.repeat(np.arange(len(boxes)), list(map(len, features)))

    def track_boxes(self, grays: Iterable[Array]) -> Iterator[tuple[Array, Array]]:
        """For each image, yield the boxes and which are still tracked. A lost box stays put."""
        settings, random, previous = self._settings, np.random.default_rng(0), self._gray
        points, errors = self._points.copy(), np.zeros(len(self._points))
        is_valid, is_tracked = np.ones(len(points), bool), np.ones(len(self._boxes), bool)
        boxes, max_error = self._boxes.copy(), settings.max_round_trip_error
        for gray in grays:
            is_valid &= is_tracked[self._box_indices]
            if len(rows := np.flatnonzero(is_valid)):
                points[rows], is_valid[rows] = _track_points(
                    previous, gray, points[rows], max_error
                )
            for index in np.flatnonzero(is_tracked):
                seed, is_in_box = self._boxes[index], self._box_indices == index
                rows = np.flatnonzero(is_in_box & is_valid)
                min_count = max(
                    settings.min_features, settings.min_inlier_fraction * is_in_box.sum()
                )
                is_tracked[index] = False
                if len(rows) < min_count:
                    continue
                tolerance = max(max_error, settings.ransac_tolerance * get_areas(seed) ** 0.5)
                start, weights = self._points[rows] - get_centers(seed), 1 / (1 + errors[rows])
                scale, center, residuals = run_ransac(
                    start, points[rows], weights, tolerance, settings.ransac_trials, random
                )
                errors[rows] += residuals / tolerance
                box = scale_boxes(seed, scale) + np.tile(center - get_centers(seed), 2)
                if (residuals <= tolerance).sum() >= min_count and self._matches_seed(
                    gray, box, seed
                ):
                    boxes[index], is_tracked[index] = box.clip(0, self._limits), True
            previous = gray
            yield boxes.copy(), is_tracked.copy()

    def _matches_seed(self, gray: Array, box: Array, seed: Array) -> bool:
        """Return whether `box` still contains all that is visible of the object of `seed`."""
        is_truncated = (abs(seed - self._limits * (0, 0, 1, 1)) <= _BORDER_MARGIN).any()
        if (
            is_truncated
            and (abs(get_centers(box) - get_centers(seed)) > 0.1 * get_sizes(seed)).any()
        ):
            return False  # its full extent is unknown
        if get_areas(box.clip(0, self._limits)) < 0.6 * get_areas(box):
            return False
        patches = _extract_patch(gray, box), _extract_patch(self._gray, seed)
        correlation = cv2.matchTemplate(*patches, cv2.TM_CCOEFF_NORMED).item()
        return correlation >= self._settings.min_correlation


def run_ransac(
    start: Array,
    end: Array,
    weights: Array,
    tolerance: float,
    trial_count: int,
    random: np.random.Generator,
) -> tuple[float, Array, Array]:
    """Return the scale and shift of `end = scale * start + shift`, and each point's residual.

    A point with a low weight is sampled less often, and counts for less.
    """
    pairs = random.choice(len(start), (trial_count, 2), p=weights / weights.sum())
    scales, shifts = _fit_motion(start[pairs], end[pairs], np.ones(pairs.shape), tolerance)
    residuals = np.linalg.norm(scales[:, None, None] * start + shifts[:, None] - end, axis=-1)
    best = residuals[((residuals <= tolerance) @ weights).argmax()]
    is_inlier = best <= max(tolerance, best.min())
    scale, shift = _fit_motion(start[is_inlier], end[is_inlier], weights[is_inlier], tolerance)
    return float(scale), shift, np.linalg.norm(scale * start + shift - end, axis=-1)


def _fit_motion(start: Array, end: Array, weights: Array, tolerance: float) -> tuple[Array, Array]:
    """Least squares, regularized so that the scale of closely spaced points stays near 1."""
    weights = (weights / weights.sum(-1, keepdims=True))[..., None]
    start_mean, end_mean = ((weights * points).sum(-2, keepdims=True) for points in (start, end))
    variance = (weights * (start - start_mean) ** 2).sum((-1, -2))
    covariance = (weights * (start - start_mean) * (end - end_mean)).sum((-1, -2))
    scale = (covariance + tolerance**2) / (variance + tolerance**2)
    return scale, end_mean[..., 0, :] - scale[..., None] * start_mean[..., 0, :]


def _detect_features(gray: Array, mask: Array | None, box: Array, max_count: int) -> Array:
    """Return Shi-Tomasi corners, away from the edges of `box`, where its neighbors are visible."""
    inner_box = scale_boxes(box, 0.85).round().clip(0, gray.shape[::-1] * 2)
    left, top, right, bottom = inner_box.astype(int)
    window = slice(top, bottom), slice(left, right)
    corners = None
    if min(right - left, bottom - top) >= 3:
        min_distance = max(2, float(get_areas(box)) ** 0.5 / 10)
        mask = None if mask is None else mask[window]
        corners = cv2.goodFeaturesToTrack(gray[window], max_count, 0.01, min_distance, mask=mask)
    points = np.zeros((0, 2)) if corners is None else corners.reshape(-1, 2)
    return np.add(points, (left, top)).astype(np.float32)


def _track_points(
    previous: Array, current: Array, points: Array, max_error: float
) -> tuple[Array, Array]:
    """Return the new positions, and which of them track back to within `max_error` pixels."""

    def compute_flow(first: Array, second: Array, start: Array) -> tuple[Array, Array]:
        end, status, _ = cv2.calcOpticalFlowPyrLK(
            first, second, start, start.copy(), winSize=_FLOW_WINDOW, maxLevel=_FLOW_LEVELS
        )
        return end.reshape(-1, 2), status.ravel() > 0

    forward, is_valid = compute_flow(previous, current, points)
    backward, _ = compute_flow(current, previous, forward)
    return forward, is_valid & (np.linalg.norm(backward - points, axis=1) <= max_error)


def _extract_patch(gray: Array, box: Array) -> Array:
    width, height = (get_sizes(box) * 0.8).round().clip(2).astype(int).tolist()
    patch = cv2.getRectSubPix(gray, (width, height), tuple((get_centers(box) - 0.5).tolist()))
    return cv2.resize(patch, (_PATCH_SIDE, _PATCH_SIDE), interpolation=cv2.INTER_AREA)
