"""Checks that the recordings are long enough and show one fixed camera."""

import logging
from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components

from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.camera_fingerprint import MIN_CORRELATION, correlate_fingerprints
from fgbr_cli.settings.adapt import SurveySettings
from fgbr_cli.training.adapt.segments import CameraRecordings
from fgbr_cli.training.adapt.snapshots import SegmentSurvey

_log = logging.getLogger(__name__)

_MIN_CONTRAST = 4  # standard deviation, in gray levels, of a background that can be recognized


def check_duration(recordings: CameraRecordings, settings: SurveySettings) -> None:
    if recordings.seconds < settings.min_seconds:
        raise FgbrError(
            f"too little video ({recordings.seconds:.1f} s); adapting needs at least "
            f"{settings.min_seconds:g} s, and is best with several days and hours",
            path=recordings.name,
        )


def check_has_objects(has_objects: bool, name: str) -> None:
    if not has_objects:
        raise FgbrError(
            "the scene is empty; adapting needs people or vehicles that move", path=name
        )


def select_usable_surveys(
    surveys: Sequence[SegmentSurvey], name: str, settings: SurveySettings
) -> list[SegmentSurvey]:
    """Return `surveys` in time order, without the few that show camera motion or another view."""
    usable = [survey for survey in surveys if survey.snapshots]
    usable.sort(key=lambda survey: survey.snapshots[0].global_time)
    frame_count = sum(len(survey.snapshots) + survey.idle_count for survey in usable)
    if frame_count < settings.min_snapshots:
        raise FgbrError(
            f"too little video; {frame_count} frames are usable, "
            f"and adapting needs {settings.min_snapshots}",
            path=name,
        )
    usable = [survey for survey in usable if survey.fingerprints[-1].std() >= _MIN_CONTRAST]
    check_has_objects(bool(usable), name)
    moving = [survey for survey in usable if _has_camera_motion(survey, settings)]
    if len(moving) > settings.max_moving_fraction * len(usable):
        message = "the camera moves; adapting needs a fixed one"
        raise FgbrError(message, path=_format_location(moving[0]))
    usable = [survey for survey in usable if survey not in moving]

    # Night need not resemble noon, if dusk resembles both.
    fingerprints = [survey.fingerprints[-1] for survey in usable]
    is_same_view = correlate_fingerprints(fingerprints, fingerprints) >= MIN_CORRELATION
    views = connected_components(is_same_view, directed=False)[1]
    is_main_view = views == np.bincount(views).argmax()
    others = [survey for survey, is_main in zip(usable, is_main_view, strict=True) if not is_main]
    usable = [survey for survey in usable if survey not in others]
    if len(others) > settings.max_other_view_fraction * len(fingerprints):
        raise FgbrError(
            f"shows another view than {_format_location(usable[0])}; adapt to one camera at a time",
            path=_format_location(others[0]),
        )
    for excluded, reason in (moving, "the camera moves"), (others, "it shows another view"):
        if excluded:
            suffix = f", as are {len(excluded) - 1} more segments" * (len(excluded) > 1)
            _log.warning("%s: excluded because %s%s", _format_location(excluded[0]), reason, suffix)
    check_has_objects(sum(len(s.snapshots) for s in usable) >= settings.min_snapshots, name)
    return usable


def _has_camera_motion(survey: SegmentSurvey, settings: SurveySettings) -> bool:
    """A slow pan resembles jitter, but ends in another view."""
    correlation = correlate_fingerprints([survey.fingerprints[0]], [survey.fingerprints[-1]]).item()
    return survey.moving_fraction > settings.max_moving_fraction or correlation < MIN_CORRELATION


def _format_location(survey: SegmentSurvey) -> str:
    segment = survey.segment
    return f"{segment.path}{f' at {segment.start:.0f} s' * (segment.start > 0)}"
