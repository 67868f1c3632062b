"""Feedback (Eq. 6): the background is frozen under detected objects.

Freezing it under every box indefinitely would make a false positive permanent. Only an object that
moved to its position is frozen for as long as it is detected; other boxes have a timeout.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from fgbr_cli.geometry.boxes import compute_iou
from fgbr_cli.geometry.scalars import compute_displacement
from fgbr_cli.geometry.transforms import fill_boxes
from fgbr_cli.settings.background import FeedbackSettings
from fgbr_cli.structures import NO_TRACK, Array, Detections

# The field names are keys of the saved state.
_HISTORY_DTYPE = np.dtype(
    [
        ("track", np.int64),
        ("box", np.float32, 4),
        ("first_box", np.float32, 4),
        ("first_seen", np.float64),
        ("last_seen", np.float64),
        ("moved", bool),
    ]
)


class Feedback:
    """Keeps each detected object's first position, to select the boxes to freeze."""

    def __init__(self, settings: FeedbackSettings) -> None:
        self._settings = settings
        self._history = np.zeros(0, _HISTORY_DTYPE)

    def select_frozen_boxes(self, detections: Detections, time: float) -> Array:
        """Return the (n, 4) boxes to freeze. Call it once for each frame that has detections."""
        settings = self._settings
        detections = detections[detections.scores > settings.min_score]
        current = np.zeros(len(detections), _HISTORY_DTYPE)
        current["first_box"], current["first_seen"] = detections.boxes, time
        lost = self._history
        if len(detections) and len(lost):
            rows, is_matched = self._match_history(detections)
            current[is_matched] = lost[rows[is_matched]]
            lost = np.delete(lost, rows[is_matched])
        current["track"], current["box"] = detections.tracks, detections.boxes
        current["last_seen"] = time
        pairs = current["first_box"].tolist(), detections.boxes.tolist()
        displacements = np.fromiter(map(compute_displacement, *pairs), float)
        current["moved"] |= displacements > settings.min_displacement
        age = time - lost["last_seen"]
        retained = lost[(age >= 0) & (age <= settings.max_age_seconds)]
        self._history = np.concatenate([current, retained], dtype=_HISTORY_DTYPE)
        is_frozen = current["moved"] | (time - current["first_seen"] < settings.stationary_timeout)
        is_missed = lost["moved"] & (age >= 0) & (age <= settings.grace_seconds)
        return np.concatenate([detections.boxes[is_frozen], lost["box"][is_missed]])

    def state_dict(self) -> dict[str, Array]:
        return {name: self._history[name].copy() for name in _HISTORY_DTYPE.names or ()}

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        self._history = np.zeros(len(state["track"]), _HISTORY_DTYPE)
        for name in _HISTORY_DTYPE.names or ():
            self._history[name] = state[name]

    def _match_history(self, detections: Detections) -> tuple[Array, Array]:
        """Return each box's row in the history, and whether that row matches.

        A box matches by track id, or else by IoU: the id of a waiting car changes after an
        occlusion, and a flickering false positive must not get a new timeout with each new id.
        """
        tracks = detections.tracks[:, None]
        is_same_track = (tracks == self._history["track"]) & (tracks != NO_TRACK)
        similarity = compute_iou(detections.boxes[:, None], self._history["box"]) + is_same_track
        return similarity.argmax(axis=1), similarity.max(axis=1) >= self._settings.iou_threshold


def create_freeze_mask(boxes: ArrayLike, shape: tuple[int, ...]) -> Array | None:
    """Return the complement of the paper's omega, or None if there are no `boxes`.

    The mask is uint8 of `shape`, with 255 in every pixel that a box touches.
    """
    corners = np.asarray(boxes, np.float32).reshape(-1, 4)
    if not len(corners):
        return None
    mask = np.zeros(shape, np.uint8)
    fill_boxes(mask, corners, 255)
    return mask
