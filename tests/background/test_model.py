import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import add_noise, create_campus, create_other_view, draw_car, get_car_box, shift_image
from videos import read_sample_frames

from fgbr_cli.background.camera import CameraMonitor, CameraUpdate
from fgbr_cli.background.model import BackgroundModel
from fgbr_cli.background.stabilization import IDENTITY, Tau
from fgbr_cli.settings.background import BackgroundSettings
from fgbr_cli.structures import Detections

CAMPUS = create_campus()


def render_camera_events(time):
    """Jitter, a drop in exposure, a lasting bump, and a cut."""
    scene = draw_car(CAMPUS if time < 8 else create_other_view(), get_car_box(time))[0]
    offset = np.random.default_rng(round(time * 5)).uniform(-3, 3, 2) if time < 2 else (3, 2)
    return add_noise(shift_image(scene, *offset) * (1 if time < 3 else 0.7), time)


@given(st.tuples(*[st.floats(-0.1, 0.1)] * 4))
def test_taus_inverse_undoes_it(parts):
    tau, boxes = Tau(*parts), np.array([[3.0, 5, 90, 70]])
    transformed = tau.transform_boxes(boxes, CAMPUS.shape)
    np.testing.assert_allclose(
        tau.invert().transform_boxes(transformed, CAMPUS.shape), boxes, atol=1e-6
    )


def test_known_jitter_is_recovered_to_a_third_of_a_pixel_among_real_pedestrians():
    images = list(read_sample_frames())
    offsets = np.random.default_rng(0).uniform(-5, 5, (len(images), 2))
    jittered = [shift_image(image, *offset) for image, offset in zip(images, offsets, strict=True)]
    camera = CameraMonitor(jittered[::4], BackgroundSettings())
    taus = [camera.observe(image, index / 10).tau for index, image in enumerate(jittered)]
    errors = np.array(taus)[:, :2] * images[0].shape[1] - offsets
    assert np.hypot(*(errors - errors.mean(axis=0)).T).max() < 0.3  # about the mean position


def test_frames_between_updates_are_located_only_while_the_camera_jitters():
    model = BackgroundModel([CAMPUS])
    model.update(CAMPUS, 0.0)
    gray = cv2.cvtColor(shift_image(CAMPUS, -3, 2), cv2.COLOR_RGB2GRAY)
    assert model.estimate_tau(gray) == IDENTITY
    model.update(shift_image(CAMPUS, -1, -2), 0.2)
    assert model.estimate_tau(gray) == IDENTITY  # one jump is no jitter
    model.update(shift_image(CAMPUS, 2, 1), 0.4)
    before = model.state_dict()
    tau = model.estimate_tau(gray)
    assert np.array([model.tau[:2], tau[:2]]) * 192 == pytest.approx(
        np.array([[2, 1], [-3, 2]]), abs=0.3
    )
    np.testing.assert_equal(model.state_dict(), before)


def test_dense_traffic_is_not_taken_for_anything_that_the_camera_does():
    camera = CameraMonitor([CAMPUS], BackgroundSettings())
    for time in np.arange(0, 10, 0.2):
        image = CAMPUS
        for index in range(20):
            left, top = round(index * 53 + time * 20) % 228 - 36, 24 + index % 5 * 24
            image = draw_car(image, (left, top, left + 36, top + 20))[0]
        view = camera.observe(add_noise(image, time), time)
        assert view.reset_image is None and view.tau == view.recenter == IDENTITY


def test_traffic_that_fills_the_image_and_comes_closer_is_not_a_zoom():
    camera = CameraMonitor([CAMPUS], BackgroundSettings())
    image = Tau(zoom=0.06).warp(CAMPUS)
    image[:, :30] = CAMPUS[:, :30]  # the verge
    assert abs(camera.observe(image, 0.0).tau.zoom) <= 0.02


def test_a_static_camera_causes_no_update():
    images = list(read_sample_frames())
    camera = CameraMonitor(images[::4], BackgroundSettings())
    assert all(
        camera.observe(image, index / 10) == CameraUpdate() for index, image in enumerate(images)
    )


def test_the_background_follows_every_event_at_once():
    model = BackgroundModel([render_camera_events(time) for time in np.arange(0, 2, 0.2)])
    for time in np.arange(0, 11, 0.2):
        image = render_camera_events(time)
        assert np.median(cv2.absdiff(model.update(image, time), image)) <= 3, time


def test_memory_is_in_seconds_not_in_frames():
    image = draw_car(CAMPUS, get_car_box(4))[0]
    backgrounds = []
    for fps in (2, 30):
        model = BackgroundModel([CAMPUS])
        for index in range(15 * fps + 1):
            background = model.update(image, index / fps)
        backgrounds.append(background[90:106, 86:118].astype(int))
    learned = abs(backgrounds[1] - CAMPUS[90:106, 86:118]).mean()
    assert abs(backgrounds[0] - backgrounds[1]).mean() < 0.2 * learned


@pytest.mark.parametrize("pause", [1.0, 4.0, 8.4])
def test_a_restored_model_continues_exactly(pause):
    model, resumed = BackgroundModel([render_camera_events(0)]), BackgroundModel([CAMPUS * 0])
    for time in np.arange(0, pause, 0.2):
        model.update(render_camera_events(time), time)
    resumed.load_state_dict(model.state_dict())
    for time in np.arange(pause, pause + 3, 0.2):
        assert (
            model.update(render_camera_events(time), time)
            == resumed.update(render_camera_events(time), time)
        ).all()


def test_the_torch_model_follows_the_numpy_one():
    pytest.importorskip("torch")
    arrays, tensors = (
        BackgroundModel([render_camera_events(0)], device=device) for device in (None, "cpu")
    )
    for time in np.arange(0, 10, 0.2):
        image, detections = render_camera_events(time), Detections.create(get_car_box(time))
        arrays.feed_back(detections, time)
        tensors.feed_back(detections, time)
        expected, actual = arrays.update(image, time), tensors.update(image, time)
        assert cv2.absdiff(actual.numpy(), expected).mean() < 0.5, time


def test_an_image_of_another_size_is_refused():
    with pytest.raises(ValueError, match="shape"):
        BackgroundModel([CAMPUS]).update(create_campus((200, 150)), 0.0)


def test_a_state_from_0_1_0_keeps_its_tau():
    model, restored = BackgroundModel([CAMPUS]), BackgroundModel([CAMPUS])
    model.update(CAMPUS, 0.0)
    model.update(shift_image(CAMPUS, 2, 1), 0.2)
    state = model.state_dict()
    restored.load_state_dict(state | {"background.stabilizer": state["background.stabilizer"][:7]})
    assert restored.camera.observe(CAMPUS, 0.3, damaged=True).tau == model.tau != IDENTITY


def test_a_state_with_only_the_keys_of_0_5_0_continues_the_background():
    model = BackgroundModel([render_camera_events(0)])
    for time in np.arange(0, 4, 0.2):
        model.update(render_camera_events(time), time)
    keys = {"u", "trust", "time", "guide_u", "guide_trust", "guide", "stabilizer", "resting_at"}
    keys |= {"times", "gathered"}
    state = {
        key: value
        for key, value in model.state_dict().items()
        if key.startswith("feedback.") or key.removeprefix("background.") in keys
    }
    restored = BackgroundModel.from_state_dict(state)
    for time in np.arange(4, 6, 0.2):
        image = render_camera_events(time)
        assert cv2.absdiff(restored.update(image, time), model.update(image, time)).mean() < 0.5


def test_images_between_updates_do_not_change_the_background():
    every_frame, scheduled = BackgroundModel([CAMPUS]), BackgroundModel([CAMPUS])
    for time in np.arange(0, 2, 0.04):
        image = add_noise(draw_car(CAMPUS, get_car_box(time))[0], time)
        every_frame.update(image, time)
        if scheduled.is_update_scheduled(time):
            scheduled.update(image, time)
    assert (every_frame.background == scheduled.background).all()
    assert (scheduled.background != CAMPUS).any()


def test_the_model_does_not_import_numba():
    program = "import sys, fgbr_cli.background.model; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
