import cv2
import numpy as np
import pytest
from scenes import add_noise, create_campus, create_other_view, shift_image

from fgbr_cli.background.model import BackgroundModel
from fgbr_cli.background.stabilization import Tau
from fgbr_cli.settings.background import PanSettings

WIDTH, HEIGHT = 240, 180
CAMPUS = create_campus((WIDTH, HEIGHT))
START = 1.1  # seconds; between two updates


def detect_pans(render, seconds):
    """Return the update times at which the camera counts as panning, and the model."""
    model = BackgroundModel([add_noise(render(time), time) for time in (0, 0.3, 0.6, 0.9)])
    times = []
    for time in np.arange(0, seconds, 0.2).round(1).tolist():
        model.update(add_noise(render(time), time), time)
        times += [time] * model.camera_panning
    return times, model


def add_caption(image):
    return cv2.putText(image.copy(), "2026-03-09 08:15:00 GATE", (4, 14), 0, 0.45, (255,) * 3)


@pytest.mark.parametrize("motion", ["dx", "dy", "zoom"])
@pytest.mark.parametrize("speed", [0.003, 0.03, 0.3])  # image widths per second, at a corner
def test_a_motion_is_reported_before_it_reaches_one_percent_or_within_two_updates(motion, speed):
    def render(time):
        displacement = speed * np.clip(time - START, 0, 0.3 / speed)
        return add_caption(Tau(**{motion: displacement * (1 + (motion == "zoom"))}).warp(CAMPUS))

    deadline = START + max(0.01 / speed, 0.4)
    times, model = detect_pans(render, deadline + 0.1)
    assert START < times[0] <= deadline
    assert model.pan_start_time <= START + 0.005 / speed


def test_a_pan_is_reported_throughout_and_ends_when_the_camera_rests():
    times, _ = detect_pans(lambda t: shift_image(CAMPUS, 15 * np.clip(t - START, 0, 3), 0), 8)
    assert set(np.arange(1.4, 4.1, 0.2).round(1)) <= set(times)
    assert times[-1] <= START + 3 + 1.6


def test_a_cut_is_reported_at_once():
    other_view = create_other_view((WIDTH, HEIGHT))
    times, _ = detect_pans(lambda time: CAMPUS if time < START else other_view, 4)
    assert times[0] == 1.2 and times[-1] < 2.4


@pytest.mark.parametrize("top", [0, 40])
@pytest.mark.parametrize("speed", [100, 300])  # pixels per second
def test_a_textured_vehicle_that_fills_the_view_is_no_pan(top, speed):
    vehicle = create_other_view((400, HEIGHT))

    def render(time):
        front = round((time - START) * speed)
        image, columns = CAMPUS.copy(), np.arange(max(front - 400, 0), min(front, WIDTH))
        image[top:, columns] = vehicle[top:, columns - front]
        return image

    assert detect_pans(render, START + 700 / speed)[0] == []


def test_jitter_and_exposure_changes_are_no_pan():
    def render(time):
        offset = np.random.default_rng(round(time * 10)).uniform(-2, 2, 2)
        return shift_image(CAMPUS, *offset) * (0.6 if 3 < time < 5 else 1)

    assert detect_pans(render, 8)[0] == []


def test_a_swaying_pole_stops_counting_as_a_pan_after_its_first_period():
    def render(time):
        return shift_image(CAMPUS, 3 * np.sin(np.pi * max(time - START, 0)), 0)

    assert max(detect_pans(render, 10)[0], default=0) < START + 2 + PanSettings().rest_seconds
