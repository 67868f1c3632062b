"""Read a `Scene` from a TOML file and from `NAME:x1,y1,x2,y2,...` strings."""

import math
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats.text import open_text, translate_read_errors
from fgbr_cli.geometry.homography import project_geo_points
from fgbr_cli.scene.layout import Point, compute_orientation, segments_intersect
from fgbr_cli.scene.shapes import Calibration, Scene, Shape
from fgbr_cli.structures import Size

MAX_CHARACTERS = 1_000_000
MAX_SHAPES = 100  # of each kind, for each camera
MAX_POINTS = 200
MAX_NAME_LENGTH = 80

_SHAPE_NOUNS = {"lines": "line", "zones": "zone", "ignored": "ignored region"}
_MIN_GROUND_EXTENT, _MAX_GROUND_EXTENT = 0.5, 5000.0  # metres between calibration points

_Pixels = Annotated[int, msgspec.Meta(gt=1, lt=1_000_000)]
_Metres = Annotated[float, msgspec.Meta(gt=-1e8, lt=1e8)]
_Latitude = Annotated[float, msgspec.Meta(ge=-90, le=90)]
_Longitude = Annotated[float, msgspec.Meta(ge=-180, le=180)]
_Table = TypeVar("_Table", bound=msgspec.Struct)


class _PolygonTable(msgspec.Struct, forbid_unknown_fields=True):
    points: list[float | tuple[float, float]]  # pairs, or x and y alternately


class _LineTable(_PolygonTable):
    directions: dict[str, str] = {}


class _CalibrationTable(msgspec.Struct, forbid_unknown_fields=True):
    image_points: list[tuple[float, float]]
    world_points: list[tuple[_Metres, _Metres]] | None = None
    geo_points: list[tuple[_Latitude, _Longitude]] | None = None


class _CameraTable(msgspec.Struct, forbid_unknown_fields=True):
    """Nested tables are converted one at a time, because msgspec's errors omit dictionary keys."""

    size: tuple[_Pixels, _Pixels] | None = None
    lines: Any = {}
    zones: Any = {}
    ignored: Any = {}
    calibration: dict[str, Any] | None = None
    arms: list[str] = []


class _SceneTable(_CameraTable):
    cameras: dict[str, dict[str, Any]] = {}


def load_scene(
    path: Path | str | None = None,
    lines: Sequence[str] = (),
    zones: Sequence[str] = (),
    ignored: Sequence[str] = (),
) -> Scene:
    """Read a scene file, and add shapes to each of its cameras.

    Args:
        path: The TOML file, or None for a scene of the other arguments alone.
        lines: Lines as `NAME:x1,y1,x2,y2`, in pixels or in fractions of the frame.
        zones: Polygons as `NAME:x1,y1,x2,y2,x3,y3,...`.
        ignored: Polygons in the same form, for which the name is optional.
    """
    scene = Scene()
    if path:
        with translate_read_errors(Path(path)), open_text(Path(path)) as file:
            scene = parse_scene(file.read(MAX_CHARACTERS + 1), str(path))
    extra_shapes = {}
    for kind, texts in zip(_SHAPE_NOUNS, (lines, zones, ignored), strict=True):
        _check_shape_count(len(texts), kind, "the scene")
        extra_shapes[kind] = tuple(_parse_shape_string(kind, text) for text in texts)
    cameras = {name: _add_shapes(camera, extra_shapes) for name, camera in scene.cameras.items()}
    return replace(_add_shapes(scene, extra_shapes), cameras=cameras)


def parse_scene(text: str, source_name: str | Path) -> Scene:
    """Parse and validate the TOML `text`. Error messages start with `source_name`."""
    if len(text) > MAX_CHARACTERS:
        raise FgbrError(
            f"{source_name}: a scene file may have at most {MAX_CHARACTERS:,} characters"
        )
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise FgbrError(f"{source_name}: not valid TOML: {str(error)[:300]}") from error
    table = _convert_table(document, _SceneTable, str(source_name))
    cameras = {}
    for name, values in table.cameras.items():
        description = f"{source_name}: camera {name[:MAX_NAME_LENGTH]!r}"
        _check_name(name, description)
        cameras[name] = _parse_camera(
            _convert_table(values, _CameraTable, description), description, table.size
        )
    return replace(_parse_camera(table, str(source_name), None), cameras=cameras)


def _convert_table(values: Any, table_type: type[_Table], description: str) -> _Table:
    try:
        return msgspec.convert(values, table_type)
    except msgspec.ValidationError as error:
        keys = ", ".join(table_type.__struct_fields__)
        hint = f"; the keys are {keys}" if " field `" in str(error) else ""
        raise FgbrError(f"{description}: {str(error)[:300]}{hint}") from None


def _parse_camera(table: _CameraTable, description: str, default_size: Size | None) -> Scene:
    size = table.size or default_size
    shapes: dict[str, list[Shape]] = {}
    for kind, noun in _SHAPE_NOUNS.items():
        tables = getattr(table, kind)
        if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
            raise FgbrError(
                f"{description}: write each {noun} as [{kind}.NAME], "
                "followed by points = [[x1, y1], [x2, y2], ...]"
            )
        _check_shape_count(len(tables), kind, description)
        shapes[kind] = [
            _parse_shape_table(kind, name, values, description, size)
            for name, values in tables.items()
        ]
    _check_arms(table.arms, [*shapes["lines"], *shapes["zones"]], description)
    calibration = None
    if table.calibration is not None:
        calibration = _parse_calibration(table.calibration, f"{description}: calibration", size)
    lines, zones, ignored = map(tuple, shapes.values())
    return Scene(lines, zones, ignored, calibration, tuple(table.arms))


def _parse_shape_table(
    kind: str, name: str, values: dict[str, Any], parent_description: str, size: Size | None
) -> Shape:
    description = f"{parent_description}: {_SHAPE_NOUNS[kind]} {name[:MAX_NAME_LENGTH]!r}"
    _check_name(name, description)
    table = _convert_table(values, _LineTable if kind == "lines" else _PolygonTable, description)
    directions = table.directions if isinstance(table, _LineTable) else {}
    for key, direction_name in directions.items():
        _check_name(direction_name, f"{description}, direction {key!r}")
    coordinates = [
        value for item in table.points for value in (item if isinstance(item, tuple) else (item,))
    ]
    return Shape(name, _parse_points(coordinates, kind, description), description, size, directions)


def _parse_shape_string(kind: str, text: str) -> Shape:
    name, _, coordinate_text = text.rpartition(":")
    name = name.strip() or ("ignored" if kind == "ignored" else "")
    try:
        coordinates = [float(number) for number in coordinate_text.split(",")]
    except ValueError:
        coordinates = []
    if not name or not coordinates:
        syntax = "NAME:x1,y1,x2,y2" + ("" if kind == "lines" else ",x3,y3,...")
        raise FgbrError(f"{_SHAPE_NOUNS[kind]} {text[:200]!r} should be written {syntax}")
    description = f"{_SHAPE_NOUNS[kind]} {name[:MAX_NAME_LENGTH]!r}"
    _check_name(name, description)
    return Shape(name, _parse_points(coordinates, kind, description), description)


def _parse_calibration(values: dict[str, Any], description: str, size: Size | None) -> Calibration:
    table = _convert_table(values, _CalibrationTable, description)
    if (table.world_points is None) == (table.geo_points is None):
        raise FgbrError(f"{description} needs either world_points or geo_points")
    key = "world_points" if table.geo_points is None else "geo_points"
    world_points = table.world_points or table.geo_points or []
    if not 4 <= len(table.image_points) == len(world_points):
        raise FgbrError(
            f"{description} needs four or more image_points and as many {key}, "
            f"but has {len(table.image_points)} and {len(world_points)}"
        )
    _check_coordinates([value for point in table.image_points for value in point], description)
    if table.geo_points:
        world_points = [(x, y) for x, y in project_geo_points(table.geo_points).tolist()]
    extent = max(math.dist(*pair) for pair in combinations(world_points, 2))
    if not _MIN_GROUND_EXTENT <= extent <= _MAX_GROUND_EXTENT:
        raise FgbrError(
            f"{description}: the {key} span {extent:.3g} m, but must span {_MIN_GROUND_EXTENT:g} "
            f"to {_MAX_GROUND_EXTENT:g} m; world_points are metres, and geo_points are degrees"
        )
    image_points = Shape("calibration", tuple(table.image_points), description, size)
    return Calibration(image_points, tuple(world_points))


def _parse_points(coordinates: Sequence[float], kind: str, description: str) -> tuple[Point, ...]:
    count = len(coordinates)
    if kind == "lines" and count != 4:
        raise FgbrError(f"{description} needs two points (4 numbers), but has {count} numbers")
    if kind != "lines" and (count < 6 or count % 2):
        raise FgbrError(f"{description} needs three or more x,y points, but has {count} numbers")
    _check_coordinates(coordinates, description)
    points = tuple(zip(coordinates[::2], coordinates[1::2], strict=True))
    if kind != "lines":
        edges = list(zip(points, points[1:] + points[:1], strict=True))
        if any(segments_intersect(*first, *second) for first, second in combinations(edges, 2)):
            raise FgbrError(
                f"{description} crosses itself; list its corners in order around the edge"
            )
        if abs(sum(compute_orientation(points[0], *edge) for edge in edges)) < 1e-9:
            raise FgbrError(f"{description} has no area: its points lie on one line")
    return points


def _add_shapes(scene: Scene, extra_shapes: Mapping[str, tuple[Shape, ...]]) -> Scene:
    shapes: dict[str, Any] = {
        kind: getattr(scene, kind) + extra_shapes[kind] for kind in _SHAPE_NOUNS
    }
    for kind in _SHAPE_NOUNS:
        _check_shape_count(len(shapes[kind]), kind, "the scene")
    for kind in ("lines", "zones"):
        for name, use_count in Counter(shape.name for shape in shapes[kind]).items():
            if use_count > 1:
                raise FgbrError(f"{use_count} {kind} are named {name!r}; give each its own name")
    _check_arms(scene.arms, shapes["lines"] + shapes["zones"], "the scene")
    return replace(scene, **shapes)


def _check_coordinates(coordinates: Sequence[float], description: str) -> None:
    if len(coordinates) > 2 * MAX_POINTS:
        raise FgbrError(f"{description} has more than {MAX_POINTS} points")
    if not all(abs(value) < 1e6 for value in coordinates):
        raise FgbrError(f"{description} has a coordinate that is neither a pixel nor a fraction")
    if max(coordinates) > 1 and any(0 < value < 1 for value in coordinates):
        raise FgbrError(f"{description} mixes fractions (0 to 1) with pixels; use one or the other")


def _check_arms(arms: Sequence[str], shapes: Sequence[Shape], description: str) -> None:
    if len(arms) == 1 or len(set(arms)) < len(arms):
        raise FgbrError(f"{description}: arms needs two or more different names")
    name_counts = Counter(shape.name for shape in shapes)
    for name in arms:
        if name_counts[name] != 1:
            problem = "both a line and a zone" if name_counts[name] else "no line or zone"
            raise FgbrError(f"{description}: arm {name[:MAX_NAME_LENGTH]!r} names {problem}")


def _check_name(name: str, description: str) -> None:
    has_control = any(unicodedata.category(character) in ("Cc", "Cs") for character in name)
    if has_control or not name.strip() or len(name) > MAX_NAME_LENGTH:
        raise FgbrError(
            f"{description} needs a name of 1 to {MAX_NAME_LENGTH} printable characters"
        )


def _check_shape_count(shape_count: int, kind: str, description: str) -> None:
    if shape_count > MAX_SHAPES:
        raise FgbrError(
            f"{description} has {shape_count} {_SHAPE_NOUNS[kind]}s; the limit is {MAX_SHAPES}"
        )
