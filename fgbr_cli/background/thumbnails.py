"""Cheap measurements of a camera on gray thumbnails, for the frames between full checks."""

import cv2
import numpy as np

from fgbr_cli.background.stabilization import Tau
from fgbr_cli.structures import Array

_CELL_SIDE = 8  # pixels
_MIN_GRADIENT = 20  # gray levels between neighbors, so that half a pixel of motion is a change
_MAX_DIFFERENCE = 10  # gray levels
_MIN_STILL_FRACTION = 0.3  # of the textured cells; a logo or a timestamp covers fewer
_MIN_STILL_COUNT = 8
_MAX_CORNER_COUNT, _MIN_CORNER_COUNT = 32, 5
_MIN_SHIFT = 0.1  # pixels; a smaller one is measurement noise


class StillnessTest:
    """Compares small gray images with `reference`, in the cells with edges along both axes."""

    def __init__(self, reference: Array) -> None:
        self._reference = reference
        gradients = (cv2.absdiff(reference, np.roll(reference, 1, axis)) for axis in (0, 1))
        vertical, horizontal = (_find_cells(each, _MIN_GRADIENT) for each in gradients)
        self._is_textured = vertical & horizontal
        self._is_textured[0] = self._is_textured[:, 0] = False  # `roll` wraps around there
        self._min_count = max(_MIN_STILL_FRACTION * self._is_textured.sum(), _MIN_STILL_COUNT)

    def is_still(self, image: Array) -> bool:
        has_changed = _find_cells(cv2.absdiff(image, self._reference), _MAX_DIFFERENCE)
        return bool(np.count_nonzero(self._is_textured & ~has_changed) >= self._min_count)


class JitterTracker:
    """Locates the corners of a gray `background` in images of its size."""

    def __init__(self, background: Array) -> None:
        self._background = background
        corners = cv2.goodFeaturesToTrack(background, _MAX_CORNER_COUNT, 0.01, 8)
        self._corners = np.zeros((0, 2), np.float32) if corners is None else corners.reshape(-1, 2)

    def translate_tau(self, tau: Tau, image: Array) -> Tau:
        """Return `tau` with the translation that fits `image` at most of the corners."""
        if len(self._corners) < _MIN_CORNER_COUNT:
            return tau
        predicted = tau.transform_points(self._corners, image.shape).astype(np.float32)
        located, status, _ = cv2.calcOpticalFlowPyrLK(
            self._background,
            image,
            self._corners,
            predicted.copy(),
            winSize=(9, 9),
            maxLevel=1,
            criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 0.03),
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        shifts = (located - predicted)[status[:, 0] > 0]
        if len(shifts) < _MIN_CORNER_COUNT:
            return tau
        dx, dy = np.sort(shifts, 0)[len(shifts) // 2].tolist()
        if max(abs(dx), abs(dy)) < _MIN_SHIFT:
            return tau
        return tau._replace(dx=tau.dx + dx / image.shape[1], dy=tau.dy + dy / image.shape[1])


def _find_cells(image: Array, threshold: int) -> Array:
    """Return the mask of the cells in which some pixel exceeds `threshold`."""
    maxima = cv2.dilate(image, np.ones((_CELL_SIDE, _CELL_SIDE), np.uint8), anchor=(0, 0))
    return maxima[::_CELL_SIDE, ::_CELL_SIDE] > threshold
