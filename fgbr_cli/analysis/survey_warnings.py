"""Warnings about inputs that were read, but whose results may mislead."""

import math
from collections.abc import Iterator, Sequence

from fgbr_cli.analysis.cameras import CameraTimeline, get_camera_key
from fgbr_cli.analysis.coverage import get_assumed_fps
from fgbr_cli.analysis.recordings import Recording
from fgbr_cli.scene.shapes import Scene
from fgbr_cli.settings.detection import DetectionSettings


def describe_unused_cameras(scene: Scene, recordings: Sequence[Recording]) -> Iterator[str]:
    used_names = {scene.find_camera(get_camera_key(each)) for each in recordings}
    for name in scene.cameras:
        if name not in used_names:
            yield f"the scene's camera {name!r} matches no input"


def describe_assumed_rates(recordings: Sequence[Recording]) -> Iterator[str]:
    if recordings := list(filter(get_assumed_fps, recordings)):
        others = f" (and {len(recordings) - 1} more)" if len(recordings) > 1 else ""
        yield (
            f"{recordings[0].path}{others}: has no timestamps, so times and durations assume "
            f"{get_assumed_fps(recordings[0]):g} fps"
        )


def describe_missing_boxes(
    recordings: Sequence[Recording], conf: float | None, has_objects: bool
) -> Iterator[str]:
    """`recordings` must have been read. `conf` is the minimum score that the user selected."""
    saved_conf = max(map(_infer_saved_conf, recordings))
    if not has_objects and any(recording.min_score < math.inf for recording in recordings):
        yield "no box belongs to a confirmed track, so there are no objects"
    elif conf is not None and conf < saved_conf:
        yield f"a conf of {conf:g} adds nothing: boxes under {saved_conf:.2f} were not saved"


def describe_camera_motion(cameras: Sequence[CameraTimeline]) -> Iterator[str]:
    for camera in cameras:
        if (time := camera.find_camera_motion()) is not None:
            yield (
                f"{camera.name}: the camera first moves at {camera.format_time(time, 0)}; "
                "shapes and a calibration apply only to the view in which they were drawn"
            )


def _infer_saved_conf(recording: Recording) -> float:
    """Return the score under which boxes were not saved, or 0 if that is unknown."""
    if recording.detection_file and recording.source.provenance:
        return recording.source.provenance.conf
    default_conf = DetectionSettings().conf
    return default_conf if default_conf <= recording.min_score < math.inf else 0.0
