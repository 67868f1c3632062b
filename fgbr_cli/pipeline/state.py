"""The state of one camera, which passes from one recording to the next."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fgbr_cli.background.model import BackgroundModel
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.classes import CLASSES, LABELS, STAGE_CLASSES
from fgbr_cli.settings.detection import PipelineSettings
from fgbr_cli.structures import Array, Size, select_by_prefix
from fgbr_cli.tracking.tracker import Tracker
from fgbr_cli.tracking.tracks import TRACK_DTYPE

STATE_VERSION = 2
DEFAULT_FPS = 25  # for a source that states none
_VERSION_1_TRACK_FIELDS = {
    "center": "centre",
    "position_variance": "place_variance",
    "velocity_variance": "speed_variance",
    "hit_count": "hits",
    "last_time": "seen",
    "score_sum": "evidence",
    "has_moved": "stirred",
}


class StreamState:
    """The tracks, the background and the clock. `rho` and `device` are the background's."""

    def __init__(self, settings: PipelineSettings, rho: Array | None, device: Any) -> None:
        self._settings, self._rho, self._device = settings, rho, device
        self.tracker = Tracker(settings.tracking)
        self.background: BackgroundModel | None = None
        # One clock runs through consecutive files: a file's own time plus the offset.
        self._time, self._time_offset = -math.inf, 0.0

    def reset_view(self, images: Sequence[Array], source_size: Size) -> None:
        """Start a background from `images`. Tracks end, and their ids are not used again."""
        self.background = BackgroundModel(
            images,
            self._settings.background,
            self._rho,
            self._device,
            feedback=self._settings.feedback,
            source_size=source_size,
        )
        self.tracker.end_tracks()
        self.tracker.size = source_size

    def start_recording(self, first_time: float, fps: float | None) -> None:
        """A recording whose times start over follows the previous one by one frame."""
        if first_time + self._time_offset <= self._time:
            self._time_offset = self._time + 1 / (fps or DEFAULT_FPS) - first_time

    def advance_clock(self, recording_time: float) -> float:
        """Return the camera's time at a frame of the current recording."""
        self._time = recording_time + self._time_offset
        return self._time

    def state_dict(self) -> dict[str, Array]:
        state = {f"tracks.{name}": value for name, value in self.tracker.state_dict().items()}
        state |= self.background.state_dict() if self.background else {}
        return state | {
            "version": np.array(STATE_VERSION),
            "size": np.array(self.tracker.size or (0, 0)),
            "clock": np.array([self._time, self._time_offset]),
        }

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        version, tracks = int(state.get("version", 1)), select_by_prefix("tracks.", state)
        if version > STATE_VERSION:
            raise FgbrError(f"the state has version {version}, which needs a newer fgbr")
        if "background.u" in state:
            self.reset_view([state["background.u"].astype(np.uint8)], tuple(state["size"].tolist()))
            assert self.background is not None
            self.background.load_state_dict(state)
        self.tracker.load_state_dict(tracks if version > 1 else _migrate_tracks(tracks))
        self._time, self._time_offset = state["clock"].tolist()


def _migrate_tracks(old: Mapping[str, Array]) -> dict[str, Array]:
    """Convert the tracks of state version 1. Fields that it lacks are zero."""
    tracks = np.zeros(len(old["serial"]), TRACK_DTYPE)
    for name in TRACK_DTYPE.names or ():
        tracks[name] = old.get(_VERSION_1_TRACK_FIELDS.get(name, name), 0)
    origins = old.get("origin", np.zeros_like(old["size"]))
    tracks["first_box"] = np.hstack([origins - old["size"] / 2, origins + old["size"] / 2])
    old_labels = [*range(len(STAGE_CLASSES)), *range(len(CLASSES), len(LABELS))]
    tracks["class_votes"][:, old_labels] = old["votes"]
    return {name: tracks[name] for name in TRACK_DTYPE.names or ()} | {
        "counters": old["counters"],
        "motion_field": np.zeros((0, 4)),
    }
