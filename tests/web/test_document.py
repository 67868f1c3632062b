"""Edits to a scene file change only what the user changed."""

import copy
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats.scene import parse_scene
from fgbr_cli.web.document import DraftCalibration, DraftShape, SceneDocument

SIZE = (640, 360)
TRIANGLE = [(10.0, 10.0), (200.0, 10.0), (100.0, 90.0)]
TABLES = """\
# Surveyed in May
size = [1280, 720]  # the main stream
arms = ["a", "b", "c"]

# the stop line
[lines.a]  # by the lamp
points = [
    [100, 100],  # kerb
    [100, 400],  # centre
]
directions = { left = "in" }  # toward town

# the car park
[zones.c]
points = [[0, 0], [200, 0], [200, 200]]

# the exit
[lines.b]
points = [0.5, 0.1, 0.5, 0.9]
"""
INLINE = """\
# Surveyed in May
lines = { a = { points = [[50, 50], [50, 200]] }, b = { points = [[320, 36], [320, 324]] } }
zones = { c = { points = [[0, 0], [100, 0], [100, 100]] } }
"""
DOTTED = """\
# Surveyed in May
lines.a.points = [[50, 50], [50, 200]]
lines.a.directions.left = "in"
zones.c.points = [[0, 0], [100, 0], [100, 100]]
lines.b.points = [[320, 36], [320, 324]]"""
SUBTABLES = """\
# Surveyed in May
[lines]
b = { points = [[320, 36], [320, 324]] }
[lines.a]
points = [[50, 50], [50, 200]]
[zones.c]
points = [[0, 0], [100, 0], [100, 100]]
[lines.a.directions]
left = "in"
"""


def open_document(text, camera_name=None):
    document = SceneDocument(text, Path("site.toml"), camera_name, SIZE)
    draft = copy.deepcopy(document.draft)
    return document, draft, {shape.name: shape for shape in draft.shapes}


@pytest.mark.parametrize("text", [TABLES, INLINE, DOTTED, SUBTABLES])
def test_an_unchanged_draft_gives_the_same_text(text):
    document, draft, _ = open_document(text)
    assert document.render(draft) == text


def test_moving_and_renaming_keep_every_comment_and_each_shapes_units():
    document, draft, shapes = open_document(TABLES)
    shapes["a"].points[1], shapes["a"].name = (60, 210), 'High "St"'
    shapes["b"].points[0] = (160, 90)
    assert document.render(draft) == (
        TABLES.replace("[100, 400]", "[120, 420]")
        .replace("lines.a", r'lines."High \"St\""')
        .replace('["a"', r'["High \"St\""')
        .replace("[0.5, 0.1, 0.5, 0.9]", "[[0.25, 0.25], [0.5, 0.9]]")
    )


def test_deleting_a_shape_keeps_the_next_shapes_comment_and_updates_the_arms():
    document, draft, shapes = open_document(TABLES)
    draft.shapes.remove(shapes["c"])
    text = document.render(draft)
    assert "# the exit\n[lines.b]" in text
    assert "zones" not in text
    assert tomllib.loads(text)["arms"] == ["a", "b"]
    draft.shapes.remove(shapes["a"])
    assert set(tomllib.loads(document.render(draft))) == {"size", "lines"}


def test_direction_names_stay_on_their_sides_when_a_line_turns():
    document, draft, shapes = open_document(TABLES)
    shapes["a"].points[1] = (300, 60)  # turned from upright to level: its left side now faces down
    assert tomllib.loads(document.render(draft))["lines"]["a"]["directions"] == {"down": "in"}


@settings(max_examples=25)
@given(
    text=st.sampled_from([TABLES, INLINE, DOTTED, SUBTABLES]),
    names=st.permutations(["a", "b", "c", "x.y", "北 #1"]),
    actions=st.lists(st.sampled_from(["keep", "delete", "move", "label"]), min_size=3, max_size=3),
    new_kind=st.sampled_from(["lines", "zones", "ignored"]),
)
def test_any_edit_of_any_toml_style_reads_back_as_the_draft(text, names, actions, new_kind):
    document, draft, _ = open_document(text)
    for shape, name, action in zip(list(draft.shapes), names, actions, strict=False):
        shape.name = name
        if action == "delete":
            draft.shapes.remove(shape)
        elif action == "move":
            shape.points = TRIANGLE[:2] if shape.kind == "lines" else [*TRIANGLE, (20.0, 50.0)]
        elif action == "label" and shape.kind == "lines":
            shape.directions = "", "out"
    draft.shapes.append(DraftShape(new_kind, names[3], TRIANGLE[: 2 if new_kind == "lines" else 3]))
    rendered = document.render(draft)
    assert rendered.startswith("# Surveyed in May\n")
    _, _, saved_shapes = open_document(rendered)
    assert set(saved_shapes) == {shape.name for shape in draft.shapes}
    for shape in draft.shapes:
        saved = saved_shapes[shape.name]
        assert (saved.kind, saved.directions) == (shape.kind, shape.directions)
        assert saved.points == [pytest.approx(point, abs=0.05) for point in shape.points]


def test_a_new_camera_gets_its_own_table_and_size():
    document, draft, _ = open_document(TABLES, "gate 2")
    assert draft.shapes == []
    draft.shapes.append(DraftShape("zones", "door", TRIANGLE))
    text = document.render(draft)
    assert text.startswith(TABLES)
    (zone,) = parse_scene(text, "").resolve(SIZE, "site/gate 2").zones
    assert zone.points.tolist() == [list(point) for point in TRIANGLE]


def test_a_calibration_is_added_converted_and_removed():
    document, draft, _ = open_document("")
    image_points = [(0, 300), (600, 300), (400, 100), (200, 100)]
    draft.calibration = DraftCalibration(image_points, [(0, 0), (7, 0), (7, 30), (0, None)])
    with pytest.raises(FgbrError, match="point 4 needs its coordinates"):
        document.render(draft)
    draft.calibration.world_points[3] = (0, 30)
    text = document.render(draft)
    plane = parse_scene(text, "").resolve(SIZE).ground_plane
    assert plane.to_world([(400, 100)])[0] == pytest.approx((7, 30), abs=1e-3)

    document, draft, _ = open_document(text)
    draft.calibration.is_geographic = True
    assert set(tomllib.loads(document.render(draft))["calibration"]) == {
        "image_points",
        "geo_points",
    }
    draft.calibration = DraftCalibration()
    assert tomllib.loads(document.render(draft)) == {"size": list(SIZE)}
