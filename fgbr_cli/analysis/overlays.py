"""Overlay videos: selects the annotators, and keeps the running counts that they show."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from fgbr_cli.analysis.tracked_object import Trajectory
from fgbr_cli.analysis.trajectories import TrajectoryBuilder
from fgbr_cli.rendering.annotators import (
    Annotator,
    BoxAnnotator,
    ShapeAnnotator,
    Totals,
    TotalsAnnotator,
    TrailAnnotator,
)
from fgbr_cli.rendering.renderer import render_video
from fgbr_cli.scene.layout import SceneLayout
from fgbr_cli.settings.rendering import OverlaySettings
from fgbr_cli.structures import FrameResult
from fgbr_cli.video.reader import VideoReader

if TYPE_CHECKING:
    from fgbr_cli.analysis.redaction import Redactor


def save_overlay(
    video: VideoReader,
    results: Iterable[FrameResult],
    path: Path,
    layout: SceneLayout,
    settings: OverlaySettings,
    *,
    redactor: "Redactor | None" = None,
    audio: bool | None = None,
    threads: int | None = None,
) -> None:
    """Write an MP4 of `video` with the shapes of `layout`, boxes, trails and running counts.

    `results` has one entry for each frame, with `frame` set; see `render_video`. `redactor`
    hides objects before anything is drawn. `audio` defaults to True unless there is a redactor.
    """
    if redactor is not None:
        results = redactor.redact_results(video, results)
    if audio is None:
        audio = redactor is None
    annotators: list[Annotator] = [ShapeAnnotator(layout, settings)]
    if settings.trails:
        annotators.append(TrailAnnotator(video.source.size, settings))
    if settings.boxes:
        annotators.append(BoxAnnotator(video.source.size, settings))
    if layout.lines or layout.zones:
        counts = _RunningCounts(layout, settings.count_interval)
        results = counts.count_results(results)
        annotators.append(TotalsAnnotator(layout, settings, lambda: counts.totals))
    render_video(video, results, path, annotators, settings, audio=audio, threads=threads)


class _RunningCounts:
    """The totals that `fgbr count` and `fgbr events` would give if the video ended here."""

    def __init__(self, layout: SceneLayout, interval: float) -> None:
        self.totals: Totals = Counter()
        self._builder, self._interval = TrajectoryBuilder(layout), interval

    def count_results(self, results: Iterable[FrameResult]) -> Iterator[FrameResult]:
        """Yield each result after `totals` has been updated with it."""
        builder, finished_totals, next_update_time = self._builder, Totals(), -math.inf
        for result, next_result in pairwise(chain(results, [None])):
            assert result is not None
            finished_totals.update(_list_keys(builder.update(result.detections, result.time)))
            if next_result is None or result.time >= next_update_time:
                next_update_time = result.time + self._interval
                active = builder.get_active_trajectories() if next_result else builder.finish()
                self.totals = finished_totals + Counter(_list_keys(active))
            yield result


def _list_keys(trajectories: Iterable[Trajectory]) -> Iterator[tuple[str, str | None]]:
    """One key of `Totals` for each crossing and each visit."""
    for trajectory in trajectories:
        yield from ((crossing.line, crossing.direction) for crossing in trajectory.crossings)
        if trajectory.has_moved:
            yield from ((visit.zone, None) for visit in trajectory.visits)
