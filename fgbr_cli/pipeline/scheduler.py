"""When the networks run, decided from the tracks. `ChangeDetector` decides where."""

import math

from fgbr_cli.settings.classes import PERSON
from fgbr_cli.settings.detection import Preset, SchedulingSettings
from fgbr_cli.structures import Array
from fgbr_cli.tracking.tracker import get_speeds

_TIME_TOLERANCE = 0.9  # timestamps are rounded, and a slightly early frame beats the next one


class _DensePeriod:
    """The time in which objects move so far in one frame that nothing may be skipped."""

    def __init__(self, settings: SchedulingSettings) -> None:
        self._settings = settings
        self._first_time = self._last_time = self.end_time = -math.inf

    def add_evidence(self, time: float, frame_seconds: float) -> None:
        """One jump, as after lost frames, looks the same, so the duration follows the evidence."""
        settings = self._settings
        if time - self._last_time > settings.max_dense_seconds:
            self._first_time = time
        seconds = settings.dense_factor * (time - self._first_time)
        seconds = max(seconds, settings.min_dense_count * frame_seconds)
        self._last_time, self.end_time = time, time + min(seconds, settings.max_dense_seconds)


class DetectionScheduler:
    """Schedules one stream's detection frames. `fps` is the rate that the source states.

    Attributes:
        interval: seconds between detection frames, before any interval is bisected.
    """

    def __init__(self, preset: Preset, fps: float | None, settings: SchedulingSettings) -> None:
        self._preset, self._fps, self._settings = preset, fps, settings
        self.interval = 0.0
        self._dense_period = _DensePeriod(settings)
        self._tile_time = self._tile_object_time = -math.inf

    def is_scheduled(self, elapsed_seconds: float) -> bool:
        return elapsed_seconds >= self.interval * _TIME_TOLERANCE

    def is_dense(self, time: float) -> bool:
        """Whether objects move so far in one frame that nothing may be skipped."""
        return time < self._dense_period.end_time

    def schedule_tiles(self, time: float) -> bool:
        """Whether to use tiles: at intervals, unless they find objects or no frame is skipped."""
        settings = self._settings
        is_useful = time - self._tile_object_time < settings.tile_object_seconds
        if self.interval and not is_useful and time - self._tile_time < settings.tile_interval:
            return False
        self._tile_time = time
        return True

    def record_tile_object(self, time: float) -> None:
        self._tile_object_time = time

    def check_frame_steps(self, tracks: Array, time: float, frame_seconds: float) -> None:
        """Make every frame a detection frame if the high-score `tracks` move too far in one.

        `frame_seconds` spans any repeats or gap before this frame.
        """
        is_fast = get_speeds(tracks) * frame_seconds > self._settings.max_frame_step
        hit_counts = tracks["hit_count"][is_fast].tolist()
        # One new track may have a wrong flow, so it takes two of them or an established one.
        if len(hit_counts) > 1 or max(hit_counts, default=0) > 2:
            self._dense_period.add_evidence(time, 1 / self._fps if self._fps else frame_seconds)
            self.interval = 0

    def update_interval(self, tracks: Array, time: float) -> None:
        """Set the interval from the tracks of a frame's high-score detections."""
        settings = self._settings
        speeds = sorted([*get_speeds(tracks).tolist(), 1e-6])
        speed = speeds[int(len(speeds) * settings.speed_quantile)]
        speed = max(speed, speeds[-1] / settings.max_speed_ratio)
        max_interval = self._preset.max_interval
        labels = tracks["class_votes"][tracks["has_moved"]].argmax(1).tolist()
        if labels.count(PERSON) > settings.person_fraction * len(labels):
            max_interval *= settings.person_interval_factor
        self.interval = min(self._preset.max_step / speed, max_interval)
        # If most objects are new, they may be too fast to have been matched.
        is_unmatched = 2 * tracks["hit_count"].tolist().count(1) > len(tracks) + 1
        if is_unmatched or self.is_dense(time):
            self.interval = 0
