"""What a worker is asked to do, and how to tell that it has been done."""

import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from fgbr_cli.batch.inventory import BatchInput
from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.weights import get_weights_path
from fgbr_cli.scene.layout import SceneLayout
from fgbr_cli.scene.shapes import Scene
from fgbr_cli.settings.batch import EXPORT_SUFFIXES, OVERLAY_SUFFIX, BatchSettings
from fgbr_cli.settings.clock import ClockSettings
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.settings.rendering import OverlaySettings, RedactionSettings
from fgbr_cli.storage.cache import compute_cache_key
from fgbr_cli.storage.result_store import RecordingResult, ResultStore
from fgbr_cli.structures import Size
from fgbr_cli.timestamps.clock import Clock

IGNORE_OPTION = "ignore"  # in `RecordingResult.options`; its value depends on the camera


@dataclass(frozen=True)
class Plan:
    """What all jobs of a batch share. Paths are absolute, as workers may run anywhere."""

    input_directory: Path
    output_directory: Path
    settings: BatchSettings
    detection: DetectionSettings
    clock: ClockSettings
    scene: Scene
    overlay: OverlaySettings
    redaction: RedactionSettings | None = None

    @property
    def store(self) -> ResultStore:
        return ResultStore(self.output_directory, self.settings.force)

    def get_detection_options(self) -> dict[str, Any]:
        """Return the options that change detections and differ from their defaults, as JSON.

        Neither the version nor the defaults are included, so an upgrade changes nothing here.
        """
        detection, defaults = self.detection, DetectionSettings()
        weights_path = get_weights_path(detection.weights)
        if not weights_path.is_file():
            raise FgbrError("no such weights file", path=weights_path)
        options_and_defaults = {
            "conf": (detection.conf, defaults.conf),
            "classes": (sorted(detection.classes), sorted(defaults.classes)),
            "preset": (detection.preset, defaults.preset),
            "every_frame": (detection.every_frame, defaults.every_frame),
            "fps": (self.settings.fps, None),
            "rotate": (self.settings.rotate, 0),
        }
        if detection.weights:
            paths = weights_path, get_weights_path(None)
            options_and_defaults["weights"] = (
                compute_cache_key(paths[0]),
                compute_cache_key(paths[1]),
            )
        return {name: a for name, (a, b) in options_and_defaults.items() if a != b}

    def resolve_scene(
        self, relative_path: str, size: Size, start_time: datetime | None
    ) -> SceneLayout:
        """Return the shapes of one recording's camera, in the pixels of its frames."""
        path = self.input_directory / relative_path
        camera_key = Clock(self.clock).get_camera_key(path, start_time is not None)
        try:
            return self.scene.resolve(size, camera_key)
        except FgbrError as error:  # the scene may well fit the other cameras
            raise FgbrError(str(error), path=path) from error

    def get_missing_outputs(self, result: RecordingResult) -> dict[str, str]:
        """Return the key of each output that is still to be derived from `result`, by suffix.

        An export that an earlier run asked for is kept up to date, so it never contradicts the
        detections.
        """
        store, requested_suffix = self.store, EXPORT_SUFFIXES.get(self.settings.export_format or "")
        keys = {
            suffix: result.key
            for suffix in EXPORT_SUFFIXES.values()
            if suffix == requested_suffix or store.is_outdated(result.name + suffix, result.key)
        }
        if self.settings.render:
            mode = self.redaction and self.redaction.mode
            keys[OVERLAY_SUFFIX] = compute_key(result.key, self.overlay.trails, mode, self.scene)
        return {s: key for s, key in keys.items() if not store.has_output(result.name + s, key)}


@dataclass(frozen=True)
class Job:
    plan: Plan
    options: dict[str, Any]  # `plan.get_detection_options()`
    input: BatchInput
    previous: RecordingResult | None = None  # of the same camera; this recording may continue it

    @property
    def path(self) -> Path:
        return self.plan.input_directory / self.input.relative_path

    def read_finished_result(self) -> RecordingResult | None:
        """Return what an earlier run detected in this recording, unless that is to be redone."""
        result = self.plan.store.read_result(self.input.name)
        if result and not result.is_replaceable and is_result_of(result, self.input):
            return result
        return None


@dataclass(frozen=True)
class Failure:
    """This recording cannot be processed. The others continue."""

    reason: str


Outcome = RecordingResult | Failure


def is_result_of(result: RecordingResult, recording: BatchInput) -> bool:
    """Whether `result` was made from this file, which has not been modified since."""
    if result.identity is None or result.source_path != recording.relative_path:
        return False
    return result.identity.version == recording.version


def add_ignore_option(options: dict[str, Any], layout: SceneLayout) -> dict[str, Any]:
    polygons = sorted(polygon.round(1).tolist() for polygon in layout.ignored)
    return options | {IGNORE_OPTION: compute_key(polygons)} if polygons else options


def compute_key(*values: object) -> str:
    """Hash the JSON form of `values`, which may hold dataclasses and datetimes."""
    return compute_cache_key(json.dumps(msgspec.to_builtins(values, order="sorted")))
