import numpy as np
import pytest

from fgbr_cli.settings.classes import COLORS, LABELS
from fgbr_cli.tracking.colors import compute_color_evidence, select_colors

BOX = (60, 30, 100, 90)
PAINTS = {
    "black": (25, 25, 28),
    "gray": (140, 140, 143),
    "white": (235, 235, 235),
    "red": (180, 25, 35),
    "orange": (240, 130, 20),
    "yellow": (235, 215, 40),
    "green": (30, 140, 70),
    "blue": (30, 70, 190),
    "purple": (120, 40, 170),
    "pink": (245, 150, 190),
    "brown": (115, 80, 50),
}


def create_road(has_grass=True):
    image = np.full((120, 160, 3), 100, np.uint8)
    image[:4], image[108:] = 5, 230  # the range of levels shows the exposure
    if has_grass:
        image[4:14] = 60, 130, 50
    return image


def name_colors(image, background, label="car", box=BOX):
    boxes, labels = np.array([box], np.float32), np.array([LABELS.index(label)])
    [codes] = select_colors(compute_color_evidence(image, background, boxes, labels, boxes))
    return tuple(COLORS[code] for code in codes)


@pytest.mark.parametrize("name", PAINTS)
def test_a_vehicle_is_named_by_its_paint_not_its_windows(name):
    image = create_road()
    image[30:90, 60:100] = PAINTS[name]
    image[42:60, 62:98] = 15
    assert name_colors(image, create_road()) == (name, "unknown")


@pytest.mark.parametrize("is_in_background", [False, True])
def test_upper_and_lower_clothing_are_separate(is_in_background):
    image = create_road()
    image[38:60, 68:92], image[60:90, 68:92] = PAINTS["red"], PAINTS["blue"]
    assert name_colors(image, image if is_in_background else create_road(), "person") == (
        "red",
        "blue",
    )


def test_background_pixels_do_not_vote():
    background = create_road()
    background[20:100, 50:110] = PAINTS["green"]
    image = background.copy()
    image[30:90, 74:86] = PAINTS["white"]
    assert name_colors(image, background)[0] == "white"


def test_an_object_in_front_does_not_vote_and_lowers_the_evidence():
    image = create_road()
    image[30:90, 60:100] = PAINTS["blue"]
    boxes, labels = np.array([BOX, (72, 20, 130, 100)], np.float32), np.array([LABELS.index("car")])
    clear = compute_color_evidence(image, create_road(), boxes[:1], labels, boxes[:1])
    image[20:100, 72:130] = PAINTS["white"]
    occluded = compute_color_evidence(image, create_road(), boxes[:1], labels, boxes)
    assert COLORS[select_colors(occluded)[0, 0]] == "blue"
    assert occluded.sum() < clear.sum() / 4


def test_a_color_cast_is_removed():
    image = create_road()
    image[30:90, 60:100] = 205
    image, background = (
        (each * (1.15, 1, 0.8)).astype(np.uint8) for each in (image, create_road())
    )
    assert name_colors(image, background)[0] == "white"


@pytest.mark.parametrize("tint", [(1, 1, 1), (1, 0.75, 0.95)])
def test_infrared_has_no_color(tint):
    background = create_road(has_grass=False)
    image = background.copy()
    image[30:90, 60:100] = 220
    image, background = ((each * tint).astype(np.uint8) for each in (image, background))
    assert name_colors(image, background, "person") == ("monochrome", "monochrome")


def test_a_small_colored_object_in_a_gray_scene_keeps_its_color():
    background = create_road(has_grass=False)
    image = background.copy()
    image[50:58, 50:60] = 170, 60, 60
    assert name_colors(image, background, box=(50, 50, 60, 58))[0] == "red"


def test_legs_below_the_frame_are_unknown():
    image = create_road()
    image[60:, 60:100] = PAINTS["red"]
    assert name_colors(image, create_road(), "person", (60, 60, 100, 120)) == ("red", "unknown")


@pytest.mark.parametrize("box", [(5, 5, 5, 5), (9, 9, 2, 2)])
def test_an_empty_box_has_no_color(box):
    assert name_colors(create_road(), create_road(), box=box) == ("unknown", "unknown")
