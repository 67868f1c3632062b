"""Recognizes a camera by the edge directions in its background, which lighting does not change."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from fgbr_cli.errors import FgbrError
from fgbr_cli.geometry.transforms import resize_image
from fgbr_cli.inference.weights import Weights
from fgbr_cli.structures import Array

FINGERPRINT_SIZE = (96, 72)
MIN_CORRELATION = 0.1  # other cameras stay under 0.07, and day against night is mostly above 0.15
_NOTES_KEY = "camera"
_MAX_FINGERPRINT_COUNT = 6  # in a weights file
_REDUNDANT_CORRELATION = 0.5  # with a stored fingerprint, from which another is not stored
_MAX_SHIFT = 5  # pixels of the fingerprint by which a camera may have drifted
_HALF_WEIGHT_GRADIENT = 8.0  # Sobel response


def compute_fingerprint(image: Array) -> Array:
    return cv2.cvtColor(resize_image(image, FINGERPRINT_SIZE), cv2.COLOR_RGB2GRAY)


def correlate_fingerprints(first: Sequence[Array], second: Sequence[Array]) -> Array:
    """Return the correlation of every pair, each at its best shift."""
    inner = np.s_[_MAX_SHIFT:-_MAX_SHIFT, _MAX_SHIFT:-_MAX_SHIFT]
    templates = [_compute_edge_field(fingerprint)[inner] for fingerprint in second]
    return np.array(
        [
            [cv2.matchTemplate(field, each, cv2.TM_CCORR_NORMED).max() for each in templates]
            for field in map(_compute_edge_field, first)
        ]
    )


def attach_fingerprints(weights: Weights, fingerprints: Sequence[Array]) -> Weights:
    """Store the fingerprints that differ most, such as those of day, dusk and night."""
    correlations, indices = correlate_fingerprints(fingerprints, fingerprints), [0]
    while len(indices) < _MAX_FINGERPRINT_COUNT:
        nearest = correlations[indices].max(0)
        if nearest.min() >= _REDUNDANT_CORRELATION:
            break
        indices.append(int(nearest.argmin()))
    encoded = b64encode(np.array(fingerprints)[indices].tobytes()).decode()
    return replace(weights, notes=weights.notes | {_NOTES_KEY: encoded})


def matches_camera(weights: Weights, image: Array) -> bool:
    """Return False if `weights` were adapted to a camera other than that of `image`."""
    if _NOTES_KEY not in weights.notes:
        return True
    try:
        stored = np.frombuffer(b64decode(weights.notes[_NOTES_KEY]), np.uint8)
        fingerprints = list(stored.reshape(-1, *FINGERPRINT_SIZE[::-1]))
        correlations = correlate_fingerprints([compute_fingerprint(image)], fingerprints)
        return bool(correlations.max() >= MIN_CORRELATION)
    except (TypeError, ValueError) as error:
        raise FgbrError("the camera fingerprint in the weights is damaged") from error


def _compute_edge_field(gray: Array) -> Array:
    """Return gradients with doubled angles, so that it does not matter which side is brighter."""
    dx, dy = (cv2.Sobel(gray, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    doubled = np.dstack([dx**2 - dy**2, 2 * dx * dy])
    field = doubled / (dx**2 + dy**2 + _HALF_WEIGHT_GRADIENT**2)[..., None]
    return field - cv2.blur(field, (9, 9))  # every street has a horizon and converging lines
