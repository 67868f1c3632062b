import numpy as np
import pytest

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats.scene import load_scene

SCENE = """\
[lines."Main St"]
points = [[0.5, 0], [0.5, 1]]
directions = { left = "in" }

[zones.gate]
points = [[10, 10], [200, 10], [200, 100]]

[ignored.clock]
points = [0, 0, 90, 0, 90, 20, 0, 20]
"""


def load_layout(tmp_path, text, size=(640, 360), **shapes):
    (tmp_path / "site.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_scene(tmp_path / "site.toml", **shapes).resolve(size)


@pytest.mark.parametrize("text", [SCENE, "\ufeff" + SCENE.replace("\n", " \r\n\r\n")])
def test_options_add_shapes_to_those_of_the_file(tmp_path, text):
    layout = load_layout(tmp_path, text, lines=["a:b: 0, 50, 640, 50"])
    assert [(line.name, line.start, line.end, line.directions) for line in layout.lines] == [
        ("Main St", (320, 0), (320, 360), ("in", "right")),
        ("a:b", (0, 50), (640, 50), ("up", "down")),
    ]
    assert layout.zones[0].points.tolist() == [[10, 10], [200, 10], [200, 100]]
    assert layout.ignored[0].shape == (4, 2)


def test_pixels_scale_from_the_stated_frame_size(tmp_path):
    layout = load_layout(tmp_path, "size = [320, 180]\n" + SCENE)
    np.testing.assert_array_equal(layout.zones[0].points, [[20, 20], [400, 20], [400, 200]])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[zones.gate]", "[zone.gate]", "unknown field `zone`; the keys are size, lines, zones"),
        (
            "points = [[10",
            "pionts = [[10",
            "zone 'gate'.*unknown field `pionts`; the keys are points",
        ),
        ("[200, 100]", "[700, 100]", "zone 'gate' has the point 700,100 outside the 640x360 frame"),
        ("[200, 100]", "[200, nan]", "neither a pixel nor a fraction"),
        ("[200, 100]", "[200, 0.5]", "mixes fractions"),
        ("[200, 100]", '[200, "100"]', r"zone 'gate': Expected `float`, got `str`"),
        ("[200, 100]", "[300, 10]", "has no area"),
        ("[200, 100]", "[10, 100], [200, 100]", "crosses itself"),
        (", [200, 100]", "", "three or more"),
        ("[200, 100]", "[200, 100], " * 200, "more than 200 points"),
        ("[0.5, 1]", "[0.5, 0]", "starts and ends at the same point"),
        ("left =", "up =", "has no direction 'up'"),
        ('"in"', '"right"', "both of its directions"),
        ("[zones.gate]", "[[zones]]", r"as \[zones.NAME\]"),
        ("Main St", r"Main\u001bSt", "printable"),
        ("[lines.", 'arms = ["gate", "door"]\n[lines.', "arm 'door' names no line or zone"),
        ("[lines.", 'arms = ["gate"]\n[lines.', "two or more different names"),
        ("[zones.gate]", "[cameras.yard.zone.gate]", "camera 'yard'.*unknown field `zone`"),
        ("[zones.gate]", "[calibration]", "calibration.*unknown field `points`"),
        ("[zones.gate]", "[zones.gate", "not valid TOML"),
        ("[zones.gate]", "#" * 10**6, "at most 1,000,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_an_invalid_file_is_refused_with_its_path_and_the_cause(tmp_path, old, new, message):
    with pytest.raises(FgbrError, match=f"site.toml.*{message}"):
        load_layout(tmp_path, SCENE.replace(old, new))


def test_other_encodings_are_refused(tmp_path):
    with pytest.raises(FgbrError, match="save it as UTF-8"):
        load_layout(tmp_path, SCENE.encode("utf-16"))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["1,2,3,4"], "NAME:x1,y1,x2,y2"),
        (["a:1;2;3;4"], "NAME:x1,y1,x2,y2"),
        (["a:1,2,3"], "needs two points"),
        (["a:1,2,3,4", "a:5,6,7,8"], "2 lines are named 'a'"),
        (["a:0,0,1,1"], "the frame's size is unknown"),
    ],
)
def test_an_invalid_shape_string_is_refused(lines, message):
    with pytest.raises(FgbrError, match=message):
        load_scene(lines=lines).resolve(None)


@pytest.mark.parametrize(
    ("camera_key", "expected_names"),
    [
        ("/data/gate", ["short", "option"]),
        ("/data/Gate/2024/channel1", ["short", "option"]),
        ("/data/north/gate", ["long", "option"]),
        ("/gate/yard", ["yard", "option"]),
        ("/data/gate2", ["Main St", "option"]),
    ],
)
def test_a_camera_table_matches_whole_path_components(tmp_path, camera_key, expected_names):
    tables = ("gate.lines.short", '"north/gate".lines.long', "yard.lines.yard")
    text = "".join(f"[cameras.{table}]\npoints = [[5, 5], [9, 9]]\n" for table in tables)
    (tmp_path / "site.toml").write_text(SCENE + text)
    scene = load_scene(tmp_path / "site.toml", lines=["option:0,5,90,5"])
    assert [line.name for line in scene.resolve((640, 360), camera_key).lines] == expected_names


def test_a_camera_table_matches_a_name_with_decomposed_accents(tmp_path):
    (tmp_path / "site.toml").write_text('[cameras."Caf\u00e9"]\n', "utf-8")
    assert load_scene(tmp_path / "site.toml").find_camera("/a/cafe\u0301") == "Caf\u00e9"
