"""The scene editor's state: a sample of trajectories, recounted for each draft of the scene."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fgbr_cli.analysis.cameras import get_camera_key, group_by_camera
from fgbr_cli.analysis.count_charts import MOVEMENT_TITLE
from fgbr_cli.analysis.counting import find_passages
from fgbr_cli.analysis.recording_video import read_background
from fgbr_cli.analysis.survey import Survey
from fgbr_cli.analysis.tracked_object import Trajectory, replay_trajectory
from fgbr_cli.errors import FgbrError
from fgbr_cli.formats.scene import MAX_CHARACTERS, parse_scene
from fgbr_cli.formats.text import check_size, translate_read_errors
from fgbr_cli.geometry.homography import GroundPlane
from fgbr_cli.reporting.escaping import escape_unprintable
from fgbr_cli.reporting.pages import format_quantity
from fgbr_cli.scene.layout import Point, SceneLayout
from fgbr_cli.scene.shapes import Scene
from fgbr_cli.settings.analysis import TrajectorySettings
from fgbr_cli.settings.study import EditorSettings
from fgbr_cli.storage.atomic import check_output, write_atomically
from fgbr_cli.video.images import JPEG_QUALITY_HIGH, encode_image
from fgbr_cli.web.document import Draft, DraftCalibration, SceneDocument, is_normal_to_the_right

_BYTE_ORDER_MARK = "\ufeff"
_GRID_STEPS = (1, 2, 5, 10, 20, 50, 100, 200)  # metres
_MAX_GRID_CELLS = 70  # across the calibration points


class SceneEditor:
    """Edits one camera's table of the scene file at `path`, which need not exist yet.

    Args:
        survey: One camera's recordings, with an empty scene and `keep_samples` set.
        camera_name: Selects or creates `[cameras.<camera_name>]`. If None, the table that
            `count` would use for this camera is edited.
        trajectory_settings: The rules by which the sample is counted.
    """

    def __init__(
        self,
        survey: Survey,
        path: Path,
        camera_name: str | None,
        trajectory_settings: TrajectorySettings,
        settings: EditorSettings,
    ) -> None:
        self._path, self._settings, self._trajectory_settings = path, settings, trajectory_settings
        check_output(path, force=True, inputs=survey.files)
        self._saved_text = _read_scene_text(path)
        text = self._saved_text.removeprefix(_BYTE_ORDER_MARK).replace("\r\n", "\n")
        cameras = group_by_camera(survey.recordings)
        if len(cameras) > 1:
            names = ", ".join(name for name, _ in cameras[:5])
            raise FgbrError(f"the input has {len(cameras)} cameras ({names}); name a file of one")
        recording = survey.recordings[0]
        if recording.size is None:
            raise FgbrError("does not state its frame size", path=recording.path, parameter="video")
        self._size, self._camera_key = recording.size, get_camera_key(recording)
        scene = parse_scene(text, path)
        camera_names = dict.fromkeys(
            [*scene.cameras, camera_name] if camera_name else scene.cameras, scene
        )
        selected_name = Scene(cameras=camera_names).find_camera(self._camera_key)
        if camera_name and selected_name != camera_name:
            raise FgbrError(
                f"[cameras.{camera_name}] would not apply to the camera {self._camera_key}",
                parameter="camera",
            )
        self._title = path.name + (f": camera {selected_name}" if selected_name else "")
        self._document = SceneDocument(text, path, selected_name, self._size)
        self._draft = self._document.draft
        background = read_background(survey.recordings, survey.warnings)
        if background is None:
            background = np.full((1, 1, 3), 64, np.uint8)
        self.background_jpeg = encode_image(background, ".jpg", JPEG_QUALITY_HIGH)
        self._trajectories, self._sample_description = _sample_trajectories(survey, settings)

    def describe(self) -> dict[str, Any]:
        """Return what the page needs to start: the last saved draft, and paths to draw."""
        trajectories = _select_evenly(self._trajectories, self._settings.max_drawn_trajectories)
        return {
            "title": escape_unprintable(self._title),
            "size": self._size,
            "draft": self._draft,
            "sample_description": self._sample_description,
            "trajectories": list(map(self._trace_path, trajectories)),
        }

    def preview(self, draft: Draft) -> dict[str, Any]:
        """Count the sample in `draft`. An unfinished calibration does not prevent that."""
        calibration_status = ""
        try:
            layout = self._resolve(self._document.render(draft))
        except FgbrError as error:
            layout = self._resolve(self._document.render(Draft(draft.shapes, DraftCalibration())))
            calibration_status = str(error)
        tallies: dict[tuple[str, tuple[str, str]], Counter[str]] = defaultdict(Counter)
        speeds = []
        for sampled in self._trajectories:
            trajectory = replay_trajectory(sampled, layout, self._trajectory_settings)
            for kind, route, _ in find_passages(trajectory, layout.arms):
                tallies[kind, route][trajectory.label] += 1
            for zone in {visit.zone for visit in trajectory.visits}:
                tallies["zone", (zone, "")][trajectory.label] += 1
            if trajectory.speed_kmh is not None:
                speeds.append(trajectory.speed_kmh)

        def summarize(name: str, kind: str, route: tuple[str, str]) -> dict[str, Any]:
            tally = tallies.get((kind, route), Counter())
            classes = ", ".join(f"{label} {count}" for label, count in tally.most_common())
            return {"name": name, "count": tally.total(), "classes": classes}

        results = {
            ("zones", z.name): [summarize(z.name, "zone", (z.name, ""))] for z in layout.zones
        }
        for line in layout.lines:
            names = line.directions[::-1] if is_normal_to_the_right(line) else line.directions
            results["lines", line.name] = [summarize(n, "crossing", (line.name, n)) for n in names]
        titles = {"movement": MOVEMENT_TITLE, "unmatched": "{} only"}
        if layout.has_default_line_arms and not any(kind == "movement" for kind, _ in tallies):
            titles = {}
        grid: list[Any] = []
        if layout.ground_plane:
            step, grid = _compute_grid(layout.ground_plane, draft.calibration)
            calibration_status = f"Each grid square is {step} m wide."
            if speeds:
                calibration_status += (
                    f" The median speed of {format_quantity(len(speeds), 'object')} is "
                    f"{statistics.median(speeds):.1f} km/h."
                )
        return {
            "shapes": [results.get((shape.kind, shape.name), []) for shape in draft.shapes],
            "movements": [
                summarize(titles[kind].format(*route), kind, route)
                for kind, route in sorted(tallies)
                if kind in titles
            ],
            "grid": grid,
            "calibration_status": calibration_status,
        }

    def save(self, draft: Draft) -> dict[str, Any]:
        """Write `draft` if it is valid, and if nothing else has changed the file meanwhile."""
        text = self._document.render(draft)
        self._resolve(text)
        if _read_scene_text(self._path) != self._saved_text:
            raise FgbrError(
                "was changed by another program; restart the editor to load it", path=self._path
            )
        if "\r\n" in self._saved_text:
            text = text.replace("\n", "\r\n")
        if self._saved_text.startswith(_BYTE_ORDER_MARK):
            text = _BYTE_ORDER_MARK + text
        try:
            with write_atomically(self._path) as temporary_path:
                temporary_path.write_text(text, "utf-8", newline="")
        except OSError as error:
            raise FgbrError(error.strerror or str(error), path=self._path) from error
        self._saved_text, self._draft = text, draft
        return {}

    def _resolve(self, text: str) -> SceneLayout:
        return parse_scene(text, self._path.name).resolve(self._size, self._camera_key)

    def _trace_path(self, trajectory: Trajectory) -> list[Point]:
        assert trajectory.samples is not None
        boxes = _select_evenly(trajectory.samples[:, 1:].tolist(), self._settings.max_drawn_points)
        is_bottom = self._trajectory_settings.anchor == "bottom"
        return [
            (round((x1 + x2) / 2, 1), round(y2 if is_bottom else (y1 + y2) / 2, 1))
            for x1, y1, x2, y2 in boxes
        ]


def _read_scene_text(path: Path) -> str:
    """Return the file's exact text, with its line endings; empty if it does not exist."""
    if not path.exists():
        return ""
    with translate_read_errors(path):
        check_size(path, 4 * MAX_CHARACTERS)
        return path.read_bytes().decode()


def _sample_trajectories(survey: Survey, settings: EditorSettings) -> tuple[list[Trajectory], str]:
    """Return the first moving objects, up to `max_boxes` in all, and a sentence about them."""
    trajectories, box_count, is_complete = [], 0, True
    video_seconds = 0.0
    for index, recording in enumerate(survey.recordings):
        if video_seconds >= settings.max_video_seconds:
            del survey.recordings[index:]
        elif recording.detection_file is None:
            video_seconds += (recording.source.frames or math.inf) / (recording.source.fps or 1)
    for _, trajectory in survey:
        if trajectory.has_moved and trajectory.samples is not None:
            trajectories.append(trajectory)
            box_count += len(trajectory.samples)
        if box_count > settings.max_boxes:
            is_complete = False
            break
    quantity = format_quantity(len(trajectories), "moving object")
    if not is_complete:
        return trajectories, f"Counts are of a sample: the first {quantity}."
    return trajectories, f"Counts are of {quantity}, from {survey.cameras[0].summary}"


def _select_evenly(items: Sequence[Any], max_count: int) -> list[Any]:
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items))).round().astype(int)
    return [items[index] for index in indices]


def _compute_grid(plane: GroundPlane, calibration: DraftCalibration) -> tuple[int, list[Any]]:
    """Return a spacing in metres, and the end points in pixels of a grid around the points."""
    world_points, axes = plane.to_world(calibration.image_points), np.eye(2)
    if calibration.is_geographic:  # a grid along the road is easier to check than one facing north
        x, y = max(np.diff(world_points, axis=0), key=lambda edge: math.hypot(*edge))
        axes = np.array([[x, y], [-y, x]]) / math.hypot(x, y)
    world_points = world_points @ axes.T
    extent = np.ptp(world_points, axis=0).max()
    step = next((s for s in _GRID_STEPS if extent / s <= _MAX_GRID_CELLS), _GRID_STEPS[-1])
    xs, ys = (
        np.arange(math.floor(values.min() / step) - 2, math.ceil(values.max() / step) + 3) * step
        for values in world_points.T
    )
    nodes = plane.to_image(np.stack(np.meshgrid(xs, ys), axis=-1) @ axes).reshape(
        len(ys), len(xs), 2
    )
    # A node behind the camera is NaN, and one beside it is too far outside the frame to draw.
    visible_lines = [
        line[np.abs(line).max(axis=1) < 1e5] for line in (*nodes, *nodes.swapaxes(0, 1))
    ]
    return step, [line[[0, -1]].round(1).tolist() for line in visible_lines if len(line) > 1]
