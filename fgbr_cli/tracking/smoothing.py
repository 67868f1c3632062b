"""Temporal smoothing along tracks.

A detection frame is finalized once the following ones have arrived. Its neighbors rescore and
smooth its boxes and fill in the objects that it missed. The frames in between are interpolated.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fgbr_cli.jit import convert_to_record
from fgbr_cli.settings.tracking import SmoothingSettings
from fgbr_cli.structures import Array, Detections, Size
from fgbr_cli.tracking.interpolation import interpolate_frames
from fgbr_cli.tracking.observations import OBSERVATION_DTYPE, smooth_observations
from fgbr_cli.tracking.tracker import Tracker

_BYTES_DTYPE = np.dtype((np.void, OBSERVATION_DTYPE.itemsize))


@dataclass(frozen=True)
class TrackedFrame:
    """The tracked detections of one detection frame."""

    time: float  # seconds
    output_times: Sequence[float]  # of the frames since the previous one, and lastly of this one
    detections: Detections  # with their tracks' ids, classes and colors so far
    tracks: Array  # each detection's track, of `TRACK_DTYPE`
    untracked: Detections  # boxes that score too little to be tracked
    is_partial: bool = False  # only a part was searched, so it misses no object


class TrackSmoother:
    """Turns `TrackedFrame`s into the `Detections` of each of their `output_times`, in order.

    Tracked boxes whose smoothed scores are under `min_score` are left out.
    """

    def __init__(self, size: Size, settings: SmoothingSettings, min_score: float = 0) -> None:
        self._frame_box = 0.0, 0.0, float(size[0]), float(size[1])
        self._settings, self._min_score = convert_to_record(settings), float(min_score)
        self._window_seconds = settings.window_seconds
        self._frames: deque[TrackedFrame] = deque()  # those that are released come first
        self._released_count = 0
        self._observations = np.zeros(0, OBSERVATION_DTYPE)  # of all `_frames`, in order
        self._smoothed = self._observations  # of the last released frame

    def add_frame(self, frame: TrackedFrame) -> Iterator[Detections]:
        frames = self._frames
        if frame.is_partial and len(frames) > self._released_count:
            frame = replace(frame, untracked=_mark_interpolated(frames[-1].untracked))
        frames.append(frame)
        # Records are copied field by field, so their bytes are faster.
        parts = [each.view(_BYTES_DTYPE) for each in (self._observations, _observe_frame(frame))]
        self._observations = np.concatenate(parts).view(OBSERVATION_DTYPE)
        while frame.time - frames[self._released_count].time >= self._window_seconds:
            yield from self._release_frame()

    def flush(self, repeat_count: int = 0) -> Iterator[Detections]:
        """Yield the remaining frames, and then `repeat_count` repeats of the last one."""
        while len(self._frames) > self._released_count:
            yield from self._release_frame()
        if self._frames and repeat_count:
            last = self._frames[-1]
            repeats = self._interpolate_frames(
                last, last, self._smoothed, [last.time] * repeat_count
            )
            yield from map(_mark_interpolated, repeats)

    def _release_frame(self) -> Iterator[Detections]:
        frames, frame = self._frames, self._frames[self._released_count]
        previous = frames[self._released_count - 1] if self._released_count else None
        while frame.time - frames[0].time > self._window_seconds:
            self._observations = self._observations[len(frames.popleft().tracks) :]
            self._released_count -= 1
        smoothed = smooth_observations(
            self._observations,
            self._observations["serial"].argsort(kind="stable"),
            np.array([len(each.tracks) for each in frames]),
            np.array([each.time - frame.time for each in frames], float),
            np.array([each.is_partial for each in frames]),
            self._released_count,
            self._frame_box,
            self._settings,
        )
        if previous is None:
            self._smoothed = smoothed
        yield from self._interpolate_frames(previous or frame, frame, smoothed, frame.output_times)
        self._smoothed, self._released_count = smoothed, self._released_count + 1

    def _interpolate_frames(
        self, start: TrackedFrame, end: TrackedFrame, smoothed: Array, times: Sequence[float]
    ) -> Iterator[Detections]:
        """Yield the frames at `times` after `start`. The last is `end`, which has `smoothed`."""
        span = max(float(end.time - start.time), 1e-6)
        fractions = [(time - start.time) / span for time in times]
        rows, offsets = interpolate_frames(
            self._smoothed,
            smoothed,
            span,
            np.array(fractions),
            self._frame_box,
            self._min_score,
            self._settings,
        )
        tracked = Detections(
            rows["box"].astype(np.float32),
            rows["score"].astype(np.float32),
            *(rows[name].copy() for name in ("label", "id", "is_interpolated", "colors")),
        )
        for index, (first, last) in enumerate(pairwise(offsets.tolist())):
            is_end = index == len(times) - 1
            untracked = (end if is_end or fractions[index] > 0.5 else start).untracked
            if len(untracked):
                untracked = untracked if is_end else _mark_interpolated(untracked)
                yield Detections.concatenate([tracked[first:last], untracked])
            else:
                yield tracked[first:last]


def smooth_tracks(
    frames: Sequence[Detections], times: Sequence[float], size: Size
) -> list[Detections]:
    """Track and smooth the detections of consecutive frames of `size`, with default settings."""
    tracker, results = Tracker(size=size), list[Detections]()
    smoother = TrackSmoother(size, SmoothingSettings(stationary_person_factor=1))
    for detections, time in zip(frames, times, strict=True):
        tracks = tracker.apply(tracker.match(detections, time))
        tracked = replace(detections, tracks=tracks["id"], labels=tracks["class_votes"].argmax(1))
        results += smoother.add_frame(TrackedFrame(time, [time], tracked, tracks, detections[:0]))
    return [*results, *smoother.flush()]


def _observe_frame(frame: TrackedFrame) -> Array:
    detections, rows = frame.detections, np.zeros(len(frame.tracks), OBSERVATION_DTYPE)
    rows["box"], rows["score"], rows["label"] = (
        detections.boxes,
        detections.scores,
        detections.labels,
    )
    rows["id"], rows["colors"] = detections.tracks, detections.colors
    rows["is_interpolated"] = detections.interpolated
    for name in "serial", "velocity", "has_moved", "is_suspended":
        rows[name] = frame.tracks[name]
    return rows


def _mark_interpolated(detections: Detections) -> Detections:
    return replace(detections, interpolated=np.ones(len(detections), bool))
