"""A scene as the user wrote it: shapes in pixels or in fractions of the frame, for any cameras.

`Scene.resolve` returns a `SceneLayout`: one camera's shapes, in the pixels of its frames.
"""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from fgbr_cli.errors import FgbrError
from fgbr_cli.geometry.homography import GroundPlane, fit_ground_plane
from fgbr_cli.scene.layout import Line, Point, SceneLayout, Zone
from fgbr_cli.structures import Array, Size

DEFAULT_ZONE_NAME = "frame"

_UNIT_SIZE = (1, 1)  # the reference size of coordinates that are fractions
_MAX_COORDINATE = 1e6  # pixels


@dataclass(frozen=True)
class Shape:
    """A line, a polygon or a set of calibration points."""

    name: str
    points: tuple[Point, ...]
    description: str  # identifies the shape in messages: "site.toml: zone 'gate'"
    reference_size: Size | None = None  # of the frame on which pixels were measured, if stated
    directions: Mapping[str, str] = field(default_factory=dict)

    def to_pixels(self, size: Size | None) -> Array:
        """Return (k, 2) float32 points in a frame of `size`; raise if one lies outside it."""
        points = np.array(self.points)
        reference_size = _UNIT_SIZE if np.abs(points).max() <= 1 else self.reference_size or size
        if size is None or reference_size is None:
            if reference_size == _UNIT_SIZE:
                raise FgbrError(
                    f"{self.description} is in fractions, but the frame's size is unknown; "
                    "use pixels, or specify the video of the detections"
                )
            return points.astype(np.float32)
        for x, y in self.points:
            if not (0 <= x <= reference_size[0] and 0 <= y <= reference_size[1]):
                width, height = size if reference_size == _UNIT_SIZE else reference_size
                raise FgbrError(
                    f"{self.description} has the point {x:g},{y:g} "
                    f"outside the {width}x{height} frame"
                )
        return (points * size / reference_size).astype(np.float32)


@dataclass(frozen=True)
class Calibration:
    image_points: Shape
    world_points: tuple[Point, ...]  # metres

    def fit_ground_plane(self, size: Size | None) -> GroundPlane:
        try:
            return fit_ground_plane(self.image_points.to_pixels(size), self.world_points)
        except ValueError as error:
            raise FgbrError(f"{self.image_points.description}: {error}") from None


@dataclass(frozen=True)
class Scene:
    """The top-level shapes apply to every camera that has no entry in `cameras`."""

    lines: tuple[Shape, ...] = ()
    zones: tuple[Shape, ...] = ()
    ignored: tuple[Shape, ...] = ()
    calibration: Calibration | None = None
    arms: tuple[str, ...] = ()  # names of lines and zones; empty selects the default
    cameras: Mapping[str, "Scene"] = field(default_factory=dict)
    has_default_zone: bool = False  # a camera with no zone gets one that covers the whole frame

    @property
    def has_lines(self) -> bool:
        return any(scene.lines for scene in (self, *self.cameras.values()))

    @property
    def has_zones(self) -> bool:
        return any(scene.zones for scene in (self, *self.cameras.values()))

    @property
    def has_movements(self) -> bool:
        """Whether any camera has two or more arms."""
        return any(
            len(scene.lines) > 1 or len(scene.zones) > 1 or scene.arms
            for scene in (self, *self.cameras.values())
        )

    def with_default_zone(self) -> "Scene":
        return replace(self, has_default_zone=True)

    def find_camera(self, camera_key: str) -> str | None:
        """Return the name in `cameras` that matches whole components of the path `camera_key`.

        Case is ignored. The match nearest the end of the path wins, and then the longest.
        """
        path = _normalize_name(f"/{camera_key}/".replace("\\", "/"))
        matches = []
        for name in self.cameras:
            components = _normalize_name(f"/{name.strip('/')}/")
            if (index := path.rfind(components)) >= 0:
                matches.append((index + len(components), len(components), name))
        return max(matches)[2] if matches else None

    def resolve(self, size: Size | None, camera_key: str = "") -> SceneLayout:
        """Return one camera's layout, or raise `FgbrError` if a shape does not fit its frame.

        Args:
            size: The frame's width and height, or None if unknown.
            camera_key: The recording's path without its date and time.
        """
        camera_name = self.find_camera(camera_key)
        scene = self if camera_name is None else self.cameras[camera_name]
        lines = tuple(_resolve_line(shape, size) for shape in scene.lines)
        zones = tuple(Zone(shape.name, shape.to_pixels(size)) for shape in scene.zones)
        arms: tuple[Line | Zone, ...] = zones if len(zones) > 1 else lines if len(lines) > 1 else ()
        if scene.arms:
            shapes: tuple[Line | Zone, ...] = (*lines, *zones)
            arms = tuple(shape for name in scene.arms for shape in shapes if shape.name == name)
        return SceneLayout(
            size,
            lines,
            zones or ((_create_frame_zone(size),) if self.has_default_zone else ()),
            tuple(shape.to_pixels(size) for shape in scene.ignored),
            scene.calibration.fit_ground_plane(size) if scene.calibration else None,
            arms,
            has_default_line_arms=arms is lines,
        )


def _normalize_name(name: str) -> str:
    """File names from macOS have decomposed accents, and typed ones do not."""
    return unicodedata.normalize("NFC", name).casefold()


def _create_frame_zone(size: Size | None) -> Zone:
    low, high = ((0, 0), size) if size else ((-_MAX_COORDINATE,) * 2, (_MAX_COORDINATE,) * 2)
    corners = [low, (high[0], low[1]), high, (low[0], high[1])]
    return Zone(DEFAULT_ZONE_NAME, np.array(corners, np.float32))


def _resolve_line(shape: Shape, size: Size | None) -> Line:
    (x1, y1), (x2, y2) = shape.to_pixels(size).tolist()
    if (x1, y1) == (x2, y2):
        raise FgbrError(f"{shape.description} starts and ends at the same point")
    backward, forward = ("left", "right") if abs(y2 - y1) >= abs(x2 - x1) else ("up", "down")
    for key in shape.directions:
        if key not in (backward, forward):
            raise FgbrError(
                f"{shape.description} is crossed going {backward!r} or {forward!r}, "
                f"so it has no direction {key!r}"
            )
    names = shape.directions.get(backward, backward), shape.directions.get(forward, forward)
    if names[0] == names[1]:
        raise FgbrError(f"{shape.description} calls both of its directions {names[0]!r}")
    return Line(shape.name, (x1, y1), (x2, y2), names)
