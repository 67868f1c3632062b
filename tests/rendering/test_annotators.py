import subprocess
import sys

import numpy as np
import pytest

from fgbr_cli.rendering.annotators import BoxAnnotator, TrailAnnotator
from fgbr_cli.rendering.drawing import WHITE, get_track_color, render_label
from fgbr_cli.settings.rendering import OverlaySettings
from fgbr_cli.structures import Detections, FrameResult
from fgbr_cli.video.picture import convert_to_yuv


@pytest.mark.parametrize("size", [(32, 32), (352, 288), (3840, 2160)])
def test_any_box_can_be_drawn_at_any_size(size):
    image, settings = convert_to_yuv(np.zeros((2, 2, 3), np.uint8), size), OverlaySettings()
    boxes = [(-1e6, -1e6, 1e6, 1e6), (5, 5, 5, 5), (9, 9, 2, 2), (1e5, 0, 2e5, 9)]
    result = FrameResult(1, 0.0, Detections.create(boxes, tracks=[1, 2, 3, 0]))
    for annotator in (TrailAnnotator(size, settings), BoxAnnotator(size, settings)):
        annotator.annotate(image, result)
    assert image.planes[0][-1].min() > 100
    assert settings.get_text_height(size) >= max(11, size[1] / 50)


def test_black_text_has_enough_contrast_on_every_track_color():
    linear = (np.array([get_track_color(track) for track in range(200)]) / 255) ** 2.2
    assert ((linear @ (0.2126, 0.7152, 0.0722) + 0.05) / 0.05).min() > 7  # WCAG's contrast ratio


@pytest.mark.parametrize("characters", ["ŁźßĐờ", "Вхды", "Είσδ", "שער", "بوة"])
def test_each_character_has_its_own_glyph(characters):
    glyphs = {
        render_label(character, 16, WHITE, True)[0].tobytes()
        for character in (*characters, "?", " ")
    }
    assert len(glyphs) == len(characters) + 2


@pytest.mark.slow
def test_text_needs_no_opencv_5_api():
    program = (
        "import cv2; vars(cv2).pop('FontFace', None); del cv2.putText\n"
        "from fgbr_cli.rendering.drawing import WHITE, render_label\n"
        "assert render_label('car 7', 16, WHITE, True)[0].min() < 60"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_right_to_left_text_starts_on_the_right():
    def measure_coverage(text):
        return 235 - render_label(text, 20, WHITE, True)[0].astype(int)

    coverage = measure_coverage("\u05d9 \u05e9")  # the small letter yod, then the large shin
    left_half, right_half = np.array_split(coverage, 2, axis=1)
    assert left_half.sum() > 2 * right_half.sum()


def test_a_character_outside_the_font_is_a_question_mark():
    actual, expected = (render_label(text, 16, WHITE, True)[0] for text in ("a\U0010ffff", "a?"))
    assert np.array_equal(actual, expected)
