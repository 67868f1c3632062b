"""Applies the editor's shapes to a scene file's text, keeping its comments, order and units."""

import tomllib
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import tomlkit
from tomlkit.items import AbstractTable, InlineTable, Table, Whitespace

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats.scene import MAX_POINTS, MAX_SHAPES, parse_scene
from fgbr_cli.scene.layout import Line, Point
from fgbr_cli.scene.shapes import Scene, Shape
from fgbr_cli.structures import Size

ShapeKind = Literal["lines", "zones", "ignored"]
SHAPE_KINDS: tuple[ShapeKind, ...] = ("lines", "zones", "ignored")

_Points = Annotated[list[Point], msgspec.Meta(max_length=MAX_POINTS)]
_KeyPath = tuple[str, ...]


class DraftShape(msgspec.Struct):
    kind: ShapeKind
    name: str
    points: _Points  # pixels of the video frame
    # A line's names for travel toward the right and the left of one who walks from its first
    # point to its second; "" is the default name. They stay on their sides as the line turns.
    directions: tuple[str, str] = ("", "")
    original_name: str | None = None  # in the file as it was opened


class DraftCalibration(msgspec.Struct):
    image_points: _Points = []
    world_points: list[tuple[float | None, float | None]] = []  # None until it is typed
    is_geographic: bool = False  # latitude and longitude instead of metres


class Draft(msgspec.Struct):
    """One camera's scene as the page holds it."""

    shapes: Annotated[list[DraftShape], msgspec.Meta(max_length=len(SHAPE_KINDS) * MAX_SHAPES)]
    calibration: DraftCalibration


class SceneDocument:
    """A scene file as it was opened, and the table of one camera in it.

    Args:
        text: The TOML, with "\\n" line endings; empty for a new file.
        path: Names the file in error messages.
        camera_name: Selects `[cameras.<camera_name>]`, or the top level if None.
        frame_size: Width and height of the frames on which the user draws.
    """

    def __init__(self, text: str, path: Path, camera_name: str | None, frame_size: Size) -> None:
        self._text, self._frame_size = text, frame_size
        self._root: _KeyPath = () if camera_name is None else ("cameras", camera_name)
        scene = parse_scene(text, path)
        scene = scene if camera_name is None else scene.cameras.get(camera_name, Scene())
        document = tomllib.loads(text)
        self._values = reduce(lambda table, key: table.get(key, {}), self._root, document)
        self._shapes: dict[tuple[ShapeKind, str], Shape] = {
            (kind, shape.name): shape for kind in SHAPE_KINDS for shape in getattr(scene, kind)
        }
        self._calibration = scene.calibration
        self._is_new = not self._values
        self._reference_size = self._values.get("size") or document.get("size") or frame_size
        if self._is_new:
            self._reference_size = frame_size
        self.draft = Draft(
            [
                self._convert_shape(kind, shape)
                for kind in SHAPE_KINDS
                for shape in getattr(scene, kind)
            ],
            self._convert_calibration(),
        )

    def render(self, draft: Draft) -> str:
        """Return the file's text with `draft` in it. Unchanged values keep their spelling."""
        _check_unique_names(draft)
        new_names = {(s.kind, s.original_name): s.name for s in draft.shapes}
        document = tomlkit.parse(self._text)
        # All entries are found first, so that two shapes can exchange names.
        entries = {key: list(_find_entries(document, (*self._root, *key))) for key in self._shapes}
        for (kind, name), shape_entries in entries.items():
            for parent, index in shape_entries:
                if (kind, name) not in new_names:
                    _delete_entry(parent, index)
                elif new_names[kind, name] != name:
                    _rename_entry(parent, index, new_names[kind, name])
        text = document.as_string()
        if self._is_new:
            text = _set_values(text, self._root, {"size": list(self._frame_size)})
        original_drafts = {(s.kind, s.original_name): s for s in self.draft.shapes}
        for shape in draft.shapes:
            original = original_drafts.get((shape.kind, shape.original_name))
            if values := self._get_changed_values(shape, original):
                text = _set_values(text, (*self._root, shape.kind, shape.name), values)
        if arms := self._values.get("arms"):
            names = [new_names.get(("lines", arm), new_names.get(("zones", arm))) for arm in arms]
            if names != arms:
                names = list(filter(None, names))
                text = _set_values(text, self._root, {"arms": names if len(names) > 1 else None})
        return self._render_calibration(text, draft.calibration)

    def _convert_shape(self, kind: ShapeKind, shape: Shape) -> DraftShape:
        points = self._to_frame_points(shape)
        draft = DraftShape(kind, shape.name, points, original_name=shape.name)
        if kind == "lines":
            right, left = _get_direction_keys(points)
            draft.directions = shape.directions.get(right, ""), shape.directions.get(left, "")
        return draft

    def _convert_calibration(self) -> DraftCalibration:
        if self._calibration is None:
            return DraftCalibration()
        table = self._values["calibration"]
        return DraftCalibration(
            self._to_frame_points(self._calibration.image_points),
            [(x, y) for x, y in table.get("geo_points") or table["world_points"]],
            "geo_points" in table,
        )

    def _to_frame_points(self, shape: Shape) -> list[Point]:
        return [(x, y) for x, y in shape.to_pixels(self._frame_size).tolist()]

    def _to_file_points(self, points: Sequence[Point], original: Shape | None) -> list[list[float]]:
        """Convert frame pixels to the units of `original`, or to those of the file's shapes."""
        examples = [original] if original else list(self._shapes.values())
        fractions = np.array(points).reshape(-1, 2) / self._frame_size
        if examples and all(np.max(shape.points) <= 1 for shape in examples):
            return fractions.round(4).tolist()
        return (fractions * self._reference_size).round().astype(int).tolist()

    def _get_changed_values(self, shape: DraftShape, original: DraftShape | None) -> dict[str, Any]:
        values: dict[str, Any] = {}
        original_shape = self._shapes[shape.kind, original.name] if original else None
        points: Sequence[Sequence[float]] = original_shape.points if original_shape else ()
        if original is None or shape.points != original.points:
            points = values["points"] = self._to_file_points(shape.points, original_shape)
        if shape.kind == "lines" and len(points) == 2:
            # The keys follow the rounded points, which decide them when the file is read.
            saved_shape = Shape("", tuple((x, y) for x, y in points), "", self._reference_size)
            keys = _get_direction_keys(self._to_frame_points(saved_shape))
            directions = {
                key: name for key, name in zip(keys, shape.directions, strict=True) if name
            }
            if directions != (original_shape.directions if original_shape else {}):
                values["directions"] = directions or None
        return values

    def _render_calibration(self, text: str, calibration: DraftCalibration) -> str:
        original, key_path = self.draft.calibration, (*self._root, "calibration")
        if calibration == original or not (calibration.image_points or original.image_points):
            return text
        if not calibration.image_points:
            document = tomlkit.parse(text)
            for parent, index in _find_entries(document, key_path):
                _delete_entry(parent, index)
            return document.as_string()
        if len(calibration.image_points) < 4:
            raise FgbrError("the calibration needs four or more points")
        for number, point in enumerate(calibration.world_points, 1):
            if None in point:
                raise FgbrError(f"calibration point {number} needs its coordinates on the ground")
        values: dict[str, Any] = {}
        if calibration.image_points != original.image_points:
            original_shape = self._calibration.image_points if self._calibration else None
            values["image_points"] = self._to_file_points(calibration.image_points, original_shape)
        world_key = "geo_points" if calibration.is_geographic else "world_points"
        values |= {"world_points": None, "geo_points": None}
        values[world_key] = [list(point) for point in calibration.world_points]
        return _set_values(text, key_path, values)


def is_normal_to_the_right(line: Line) -> bool:
    """Whether `line.normal` points to the right of one who walks from `start` to `end`."""
    dx, dy = np.subtract(line.end, line.start)
    return bool(line.normal[1] * dx - line.normal[0] * dy > 0)


def _get_direction_keys(points: Sequence[Point]) -> tuple[str, ...]:
    """Return the keys of a line's `directions` table, in the order of `DraftShape.directions`."""
    (line,) = Scene(lines=(Shape("", tuple(points), "a line"),)).resolve(None).lines
    return line.directions[::-1] if is_normal_to_the_right(line) else line.directions


def _check_unique_names(draft: Draft) -> None:
    keys = set()
    for shape in draft.shapes:
        if (shape.kind, shape.name) in keys:
            raise FgbrError(f"two shapes are named {shape.name!r}; give each its own name")
        keys.add((shape.kind, shape.name))


# tomlkit's mapping interface moves a renamed table to the end, and deletes with a table the
# comments that introduce the next one. These functions edit its list of entries instead, after
# which a document is only fit to be serialized.


def _get_body(table: Any) -> list[tuple[Any, Any]]:
    return table.value.body if isinstance(table, AbstractTable) else table.body


def _find_entries(table: Any, key_path: _KeyPath) -> Iterator[tuple[Any, int]]:
    """Yield the parent and index of each entry at `key_path`; a table can be written in parts."""
    for index, (key, item) in enumerate(_get_body(table)):
        if key is not None and key.key == key_path[0]:
            if len(key_path) == 1:
                yield table, index
            else:
                yield from _find_entries(item, key_path[1:])


def _rename_entry(parent: Any, index: int, name: str) -> None:
    body = _get_body(parent)
    old_key, item = body[index]
    key: Any = tomlkit.key(name)
    if old_key.is_dotted():
        key = tomlkit.parse(f"{key.as_string()}.key = 0").body[0][0]
    key.sep = old_key.sep
    if isinstance(item, Table):
        item.invalidate_display_name()
    body[index] = key, item


def _delete_entry(parent: Any, index: int) -> None:
    body = _get_body(parent)
    key, item = body[index]
    if isinstance(parent, InlineTable):
        del parent[key]
        return
    trailing_text = ""
    if isinstance(item, Table):
        trailing_entries = takewhile(lambda entry: entry[0] is None, reversed(_get_body(item)))
        trailing_text = "".join(entry[1].as_string() for entry in list(trailing_entries)[::-1])
    body[index] = None, Whitespace(trailing_text.lstrip("\n"))


def _set_values(text: str, key_path: _KeyPath, values: dict[str, Any]) -> str:
    """Set keys of the table at `key_path`, which is created if necessary. None deletes a key."""
    text += "\n" * bool(text and not text.endswith("\n"))
    document = tomlkit.parse(text)
    table: Any = document
    for depth, key in enumerate(key_path):
        if key in table:
            table = table[key]
        elif isinstance(table, InlineTable):
            nested: dict[str, Any] = {k: value for k, value in values.items() if value is not None}
            for inner_key in reversed(key_path[depth + 1 :]):
                nested = {inner_key: nested}
            table[key] = _create_item(nested)
            return document.as_string()
        else:
            header = ".".join(tomlkit.key(key).as_string() for key in key_path)
            preceding_text = f"{text.rstrip()}\n\n" if text.strip() else ""
            return _set_values(f"{preceding_text}[{header}]\n", key_path, values)
    for key, value in values.items():
        if value is None:
            table.pop(key, None)
        elif isinstance(table.get(key), list):
            _update_array(table[key], value)
        elif isinstance(table.get(key), dict):
            for old_key in set(table[key]).difference(value):
                del table[key][old_key]
            table[key].update(value)
        else:
            table[key] = _create_item(value)
    return document.as_string()


def _update_array(array: Any, values: list[Any]) -> None:
    """Replace only the items that differ, which keeps the comments between items."""
    del array[len(values) :]
    for index, value in enumerate(values):
        if index == len(array):
            array.append(value)
        elif array[index] != value:
            array[index] = value


def _create_item(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update({key: _create_item(item) for key, item in value.items()})
    return table
