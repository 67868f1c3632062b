"""The transformation operator tau (Eq. 12-13), which compensates camera jitter.

Tau is a translation, a rotation and a zoom, estimated by Gauss-Newton steps from coarse to fine.
Each pixel is weighted by its BS-RNN trust and by a robust function of its residual, so objects and
water have little influence.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from fgbr_cli.jit import compile_kernel
from fgbr_cli.settings.background import CameraSettings
from fgbr_cli.structures import Array

_SAMPLE_COUNT = 3000  # pixels per pyramid level, of which those on an edge are used
_MIN_GRADIENT = 3  # gray levels per pixel
_MIN_LEVEL_SIDE = 20  # pixels on the shorter side of the coarsest level
_MAX_STEPS = 8  # per level
_FINE_TOLERANCE, _COARSE_TOLERANCE = 0.04, 0.1  # the size of a final step, in the level's pixels
_OVERRELAXATION = 1.4  # reweighted steps are too short
_LOW_ERROR = 0.35  # a lower alignment error rules out a motion too large for one step to detect
_HIGH_ERROR = 0.5  # an error well above this always starts a search


class Tau(NamedTuple):
    """The pose of the background in a frame. Translations are in image widths."""

    dx: float = 0.0
    dy: float = 0.0
    zoom: float = 0.0  # the scale minus 1
    rotation: float = 0.0  # radians, about the center

    def distance_to(self, other: "Tau") -> float:
        """Return the approximate distance between the two poses' corners, in image widths."""
        dx, dy, zoom, rotation = (a - b for a, b in zip(self, other, strict=True))
        return math.hypot(dx, dy) + math.hypot(zoom, rotation) / 2

    def to_matrix(self, shape: tuple[int, ...]) -> Array:
        """Return the 2x3 map from background pixels to frame pixels, for images of `shape`."""
        height, width = shape[:2]
        x, y = (width - 1) / 2, (height - 1) / 2
        dx, dy, zoom, rotation = self
        return np.array(
            [
                [1 + zoom, -rotation, dx * width - zoom * x + rotation * y],
                [rotation, 1 + zoom, dy * width - rotation * x - zoom * y],
            ]
        )

    @classmethod
    def from_matrix(cls, matrix: Array, shape: tuple[int, ...]) -> "Tau":
        height, width = shape[:2]
        center = np.array([width - 1, height - 1]) / 2
        dx, dy = ((matrix[:, :2] @ center + matrix[:, 2] - center) / width).tolist()
        return cls(dx, dy, float(matrix[0, 0]) - 1, float(matrix[1, 0]))

    def invert(self) -> "Tau":
        factor = complex(1 + self.zoom, self.rotation)
        shift = -complex(self.dx, self.dy) / factor
        return Tau(shift.real, shift.imag, (1 / factor).real - 1, (1 / factor).imag)

    def warp(self, image: Array, fill: Array | None = None) -> Array:
        """Warp `image` from background to frame coordinates, with `fill` in the margins.

        The paper's tau . x, which stabilizes a frame, is `invert().warp(x)`.
        """
        if self == IDENTITY:
            return image
        size = image.shape[1], image.shape[0]
        warped = cv2.warpAffine(
            image, self.to_matrix(image.shape), size, borderMode=cv2.BORDER_REPLICATE
        )
        return warped if fill is None else self.fill_margins(warped, fill)

    def transform_points(self, points: ArrayLike, shape: tuple[int, ...]) -> Array:
        matrix = self.to_matrix(shape)
        return np.reshape(points, (-1, 2)) @ matrix[:, :2].T + matrix[:, 2]

    def transform_boxes(self, boxes: ArrayLike, shape: tuple[int, ...]) -> Array:
        return self.transform_points(boxes, shape).reshape(-1, 4)

    def compute_margins(self, shape: tuple[int, ...]) -> list[tuple[int, int, int, int]]:
        """Return four boxes that contain the pixels which a warped image does not cover."""
        height, width = shape[:2]
        padding = abs(self.rotation) * max(width, height)
        (xx, xy, dx), (yx, yy, dy) = self.to_matrix(shape).tolist()
        x, y = width - 1, height - 1
        insets = dx, dy, x - (xx * x + xy * y + dx), y - (yx * x + yy * y + dy)
        left, top, right, bottom = (
            min(max(math.ceil(inset + padding), 0), height, width) for inset in insets
        )
        return [
            (0, 0, left, height),
            (0, 0, width, top),
            (width - right, 0, width, height),
            (0, height - bottom, width, height),
        ]

    def fill_margins(self, warped: Any, fill: Any) -> Any:
        for left, top, right, bottom in self.compute_margins(fill.shape):
            warped[top:bottom, left:right] = fill[top:bottom, left:right]
        return warped


IDENTITY = Tau()


class Stabilizer:
    """Estimates tau for consecutive images. A static camera costs one step per image."""

    def __init__(self, settings: CameraSettings) -> None:
        self._settings = settings
        self.tau = IDENTITY  # of the last image
        self._failed_search_error, self._failed_search_time = 0.0, 0.0
        self._last_jitter_time = self._previous_jitter_time = -math.inf

    def estimate_tau(
        self,
        image: Array,
        background: Array,
        trust: Array,
        time: float,
        is_static: Callable[[], bool] = lambda: False,
    ) -> Tau:
        """Align a gray `image` with a gray `background`; IDENTITY if no motion explains it.

        `is_static` is called before a search, and may rule it out.
        """
        settings, width = self._settings, image.shape[1]
        image, background = (cv2.GaussianBlur(gray, (3, 3), 0) for gray in (image, background))
        min_displacement = settings.min_displacement / width
        levels = [_PyramidLevel(image, background, trust)]
        first_step, identity_error = levels[0].refine_tau(IDENTITY)
        previous_tau, self.tau = self.tau, IDENTITY
        if first_step.distance_to(IDENTITY) < min_displacement and identity_error < _LOW_ERROR:
            return IDENTITY
        # Traffic can resemble camera motion. Repeat a failed search only if the error has grown.
        has_recent_jitter = 0 <= time - self._last_jitter_time < settings.search_interval
        if (
            not has_recent_jitter
            and 0 < time - self._failed_search_time < settings.search_interval
            and identity_error < self._failed_search_error * (1 + settings.min_improvement / 2)
        ):
            return IDENTITY
        if previous_tau == IDENTITY and is_static():
            self._record_failed_search(identity_error, time)
            return IDENTITY
        while min(image.shape) >= 2 * _MIN_LEVEL_SIDE:
            image, background = cv2.pyrDown(image), cv2.pyrDown(background)
            levels.append(_PyramidLevel(image, background, trust))
        tau, error = _align_pyramid(levels, previous_tau)
        if abs(tau.zoom) > settings.max_zoom:  # approaching traffic dominates the coarse levels
            tau, error = _align_pyramid(levels[:2], previous_tau)
        improvement = (
            settings.min_jitter_improvement if has_recent_jitter else settings.min_improvement
        )
        is_valid = abs(tau.zoom) <= settings.max_zoom and error < (1 - improvement) * identity_error
        if is_valid and tau.distance_to(IDENTITY) >= min_displacement:
            self.tau, self._failed_search_error = tau, 0.0
            if tau.distance_to(previous_tau) * width > settings.jitter_threshold:
                self._previous_jitter_time, self._last_jitter_time = self._last_jitter_time, time
        elif previous_tau == IDENTITY:
            self._record_failed_search(identity_error, time)
        return self.tau

    def is_jittering(self, time: float) -> bool:
        """Return whether tau jumped twice recently. One jump may be a passing truck."""
        return 0 <= time - self._previous_jitter_time < 2 * self._settings.search_interval

    def get_state(self) -> Array:
        search = self._failed_search_error, self._failed_search_time
        return np.array([*search, self._last_jitter_time, *self.tau, self._previous_jitter_time])

    def set_state(self, state: Array) -> None:
        values = state.tolist()
        self._failed_search_error, self._failed_search_time, self._last_jitter_time = values[:3]
        self.tau = Tau(*values[3:7])
        self._previous_jitter_time = max(values[7:], default=-math.inf)  # absent before 0.2.0

    def _record_failed_search(self, error: float, time: float) -> None:
        self._failed_search_error, self._failed_search_time = min(error, _HIGH_ERROR), time


class _PyramidLevel:
    """An image, with the background's edge samples and their Jacobian at the same resolution."""

    def __init__(self, image: Array, background: Array, trust: Array) -> None:
        self.image = image
        stride = max(1, math.ceil(math.sqrt(image.size / _SAMPLE_COUNT)))
        samples = np.empty((image.size // stride**2, 6), np.float32)
        self._samples = samples[: _sample_edges(background, trust, stride, samples)]

    def refine_tau(self, tau: Tau) -> tuple[Tau, float]:
        """Eq. 13: return `tau` plus its best delta, and the error of `tau` from 0 to 1."""
        equations = np.zeros((4, 5))
        matrix = tau.to_matrix(self.image.shape)
        error = _solve_alignment(self.image, self._samples, matrix, equations)
        delta = equations[:, 4] * (_OVERRELAXATION / self.image.shape[1])
        return Tau(*(a - b for a, b in zip(tau, delta.tolist(), strict=True))), error


@compile_kernel
def _sample_edges(background: Array, trust: Array, stride: int, samples: Array) -> int:
    """Write rows of x, y, value, both gradients and trust to `samples`, and return their count."""
    height, width = background.shape
    count = 0
    for row in range((height - 3) // stride):
        y = 2 + row * stride
        trust_row = y * trust.shape[0] // height
        for column in range((width - 2) // stride - 1):
            # Staggered rows, so that no vertical edge falls between the samples.
            x = 2 + row % stride + column * stride
            gx = (np.float32(background[y, x + 1]) - np.float32(background[y, x - 1])) / 2
            gy = (np.float32(background[y + 1, x]) - np.float32(background[y - 1, x])) / 2
            if abs(gx) + abs(gy) >= _MIN_GRADIENT:
                samples[count, 0], samples[count, 1], samples[count, 2] = x, y, background[y, x]
                samples[count, 3], samples[count, 4] = gx, gy
                samples[count, 5] = trust[trust_row, x * trust.shape[1] // width, 1]
                count += 1
    return count


@compile_kernel
def _solve_alignment(image: Array, samples: Array, matrix: Array, equations: Array) -> float:
    """Solve the normal equations in the (4, 5) zeros of `equations`, and return the error.

    The last column receives the solution, which is 0 if no trusted sample lies in `image`.
    """
    height, width = image.shape
    total_trust = explained_trust = 0.0
    for index in range(len(samples)):
        x, y = samples[index, 0], samples[index, 1]
        column = matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2]
        row = matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2]
        if not (0 <= column < width - 1 and 0 <= row < height - 1):
            continue
        residual = _interpolate_pixel(image, row, column) - samples[index, 2]
        gx, gy = np.float64(samples[index, 3]), np.float64(samples[index, 4])
        variance = (3 + (abs(gx) + abs(gy)) / 2) ** 2  # noise, and half a pixel of motion
        # The variance in the denominator keeps a burnt-in clock's sharp edges from dominating.
        weight = samples[index, 5] / (variance + residual * residual)
        total_trust += samples[index, 5]
        explained_trust += weight * variance
        dx, dy = (x - (width - 1) / 2) * (1 / width), (y - (height - 1) / 2) * (1 / width)
        terms = gx, gy, gx * dx + gy * dy, gy * dx - gx * dy, residual
        for first in range(4):
            for second in range(5):
                equations[first, second] += weight * terms[first] * terms[second]
    # Damping fixes a direction that no edge constrains, such as along a straight road.
    trace = equations[0, 0] + equations[1, 1] + equations[2, 2] + equations[3, 3]
    for first in range(4):
        equations[first, first] += 1e-3 * trace + 1e-9
    _reduce_rows(equations)
    return 1 - explained_trust / total_trust if total_trust else 1.0


def _interpolate_pixel(image: Array, y: float, x: float) -> float:
    top, left = int(y), int(x)
    upper = image[top, left] * (left + 1 - x) + image[top, left + 1] * (x - left)
    lower = image[top + 1, left] * (left + 1 - x) + image[top + 1, left + 1] * (x - left)
    return upper * (top + 1 - y) + lower * (y - top)


def _reduce_rows(equations: Array) -> None:
    """Gauss-Jordan elimination in place. A positive definite system needs no pivoting."""
    for pivot in range(len(equations)):
        scale = 1 / equations[pivot, pivot]
        for column in range(equations.shape[1]):
            equations[pivot, column] *= scale
        for row in range(len(equations)):
            factor = 0.0 if row == pivot else equations[row, pivot]
            for column in range(equations.shape[1]):
                equations[row, column] -= factor * equations[pivot, column]


def _align_pyramid(levels: list[_PyramidLevel], tau: Tau) -> tuple[Tau, float]:
    """Refine `tau` on each of `levels`, from the last and coarsest; return it and its error."""
    for level in reversed(levels):
        tolerance = _FINE_TOLERANCE if level is levels[0] else _COARSE_TOLERANCE
        for _ in range(_MAX_STEPS):
            previous_tau = tau
            tau, error = level.refine_tau(previous_tau)
            if tau.distance_to(previous_tau) * level.image.shape[1] < tolerance:
                break
    return tau, error
