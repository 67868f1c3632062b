"""The tracker: the state that passes from one detection frame to the next."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fgbr_cli.geometry.scalars import read_vector, shift_box, write_box
from fgbr_cli.jit import compile_kernel, convert_to_record
from fgbr_cli.settings.tracking import TrackingSettings
from fgbr_cli.structures import Array, Detections, Size
from fgbr_cli.tracking.association import Association, associate_detections, is_established
from fgbr_cli.tracking.features import Features
from fgbr_cli.tracking.kalman import get_speed, get_state_box
from fgbr_cli.tracking.tracks import COUNTERS_DTYPE, NO_CAMERA_MOTION, TRACK_DTYPE, update_tracks

_DEFAULT_SETTINGS = TrackingSettings()


class Tracker:
    """Every track has a serial number from its first box, and an id once it is confirmed.

    Args:
        size: the frame's (width, height). With it, a track ends when its object has left.
    """

    def __init__(
        self, settings: TrackingSettings = _DEFAULT_SETTINGS, size: Size | None = None
    ) -> None:
        self.size = size
        self.tracks = np.zeros(0, TRACK_DTYPE)  # in the order of their serials
        self._settings, self._record = settings, convert_to_record(settings)
        self._field_samples = np.zeros((0, 4))
        self._time = 0.0
        self._counters = np.zeros(1, COUNTERS_DTYPE)[0]

    def update(self, detections: Detections, time: float) -> Detections:
        """Return `detections` with the ids and classes of their tracks. `time` is in seconds."""
        tracks = self.apply(self.match(detections, time))
        return replace(detections, tracks=tracks["id"], labels=tracks["class_votes"].argmax(1))

    def associate(self, detections: Detections, time: float) -> Array:
        """Update the tracks, and return the (n,) serial of each detection's track."""
        return self.apply(self.match(detections, time))["serial"]

    def match(
        self,
        detections: Detections,
        time: float,
        features: Features | None = None,
        frame_seconds: float = math.inf,
    ) -> Association:
        """Match `detections` to the tracks. `frame_seconds` is the time that the flow spans."""
        width, height = self.size or (0, 0)
        return associate_detections(
            self.tracks,
            self._time,
            detections,
            features or Features.create_unknown(len(detections)),
            float(time),
            frame_seconds,
            (float(width), float(height)),
            self._settings,
        )

    def apply(
        self, association: Association, camera_speed: float | None = None, is_partial: bool = False
    ) -> Array:
        """Update the tracks, and return a copy of each detection's track, of `TRACK_DTYPE`.

        While the camera pans or zooms, `camera_speed` is the image's speed in pixels per second.
        Tracks that are not much faster lose their ids, so that the camera moves none over a line.
        If the search `is_partial`, a track without a detection has not been missed.
        """
        self._time = association.time
        self.tracks, detected, self._field_samples = update_tracks(
            association.tracks,
            association.measurements,
            self._field_samples,
            self._counters,
            association.time,
            association.frame_seconds,
            NO_CAMERA_MOTION if camera_speed is None else float(camera_speed),
            is_partial,
            self._record,
        )
        return detected

    def predict_established_boxes(self, time: float, frame_seconds: float) -> Array:
        """Return the (n, 4) boxes at `time` of the tracks that would ignore optical flow."""
        seconds = float(time - self._time)
        return _predict_established_boxes(self.tracks, seconds, frame_seconds, self._record)

    def store_tracks(self, tracks: Array) -> None:
        """Write back rows that `apply` returned."""
        self.tracks[self.tracks["serial"].searchsorted(tracks["serial"])] = tracks

    def end_tracks(self) -> None:
        """End every track, and forget the camera's motion field. Ids are not used again."""
        self.tracks, self._field_samples = self.tracks[:0], self._field_samples[:0]

    def state_dict(self) -> dict[str, Array]:
        state = {name: self.tracks[name].copy() for name in TRACK_DTYPE.names or ()}
        state["motion_field"] = self._field_samples.copy()
        return state | {"counters": np.array([self._time, *self._counters.item()])}

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        self.tracks = np.zeros(len(state["serial"]), TRACK_DTYPE)
        for name in TRACK_DTYPE.names or ():
            self.tracks[name] = state[name]
        self._field_samples = np.array(state["motion_field"])
        self._time, *counters = state["counters"].tolist()
        self._counters = np.array([tuple(counters)], COUNTERS_DTYPE)[0]


@compile_kernel
def get_speeds(tracks: Array) -> Array:
    """Return the (n,) speeds in box sizes per second."""
    speeds = np.zeros(len(tracks))
    for row, track in enumerate(tracks):
        speeds[row] = get_speed(track)
    return speeds


@compile_kernel
def _predict_established_boxes(
    tracks: Array, seconds: float, frame_seconds: float, settings: TrackingSettings
) -> Array:
    boxes, count = np.zeros((len(tracks), 4)), 0
    for track in tracks:
        is_slow = get_speed(track) * frame_seconds < settings.min_fast_flow / 2
        if is_slow and is_established(track, settings):
            velocity = read_vector(track["velocity"])
            write_box(boxes[count], shift_box(get_state_box(track), velocity, seconds))
            count += 1
    return boxes[:count]
