import os
import subprocess
import sys
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
import scenes
from scenes import (
    compute_f_measure,
    compute_max_foreground,
    create_campus,
    create_other_view,
    draw_car,
    get_car_box,
    run_subtractor,
    shift_image,
)
from videos import read_video

from fgbr_cli.background.subtractor import subtract
from fgbr_cli.settings.background import SubtractionSettings
from fgbr_cli.structures import Detections

pytestmark = pytest.mark.slow  # the first test compiles the kernels

CAMPUS = create_campus()
Y, X = np.mgrid[:144, :192].astype(np.float32)
ASPHALT = np.uint8(130)
ROAD = np.where(
    ((X % 24 < 3) & (Y > 80))[..., None],
    np.uint8(220),
    np.where(Y[..., None] > 80, ASPHALT, CAMPUS),
)


def render_passing_car(time, scene=CAMPUS, start=0):
    return draw_car(scene, get_car_box(time - start))


def render_stopping_car(time):
    return draw_car(CAMPUS, get_car_box(time - 2, stop_time=4))


def render_leaving_car(time, leave_time):
    """Parked from the first frame."""
    return draw_car(CAMPUS, get_car_box(4 + max(time - leave_time, 0) * 2))


def select_image(scene, **arguments):
    return lambda time: scene(time, **arguments)[0]


def select_truth(scene, **arguments):
    return lambda time: scene(time, **arguments)[1]


def test_a_passing_car_is_segmented_alike_at_2_and_at_30_frames_a_second():
    slow, fast = (
        run_subtractor(select_image(render_passing_car), 6, fps, start_seconds=5) for fps in (2, 30)
    )
    assert compute_f_measure(slow, select_truth(render_passing_car)) > 0.95
    assert compute_f_measure(slow, lambda time: fast[time].mask > 0) > 0.98


def test_the_parts_of_a_result_agree():
    result = run_subtractor(select_image(render_passing_car), 3, start_seconds=5)[2.5]
    assert set(np.unique(result.mask)) == {0, 255}
    assert (result.foreground() == result.image * (result.mask[..., None] > 0)).all()
    assert cv2.absdiff(result.background(), CAMPUS).mean() < 1.5
    assert result.residual()[render_passing_car(2.5)[1]].mean() > 40


def test_a_car_that_stops_is_kept_for_a_minute_and_then_fades():
    results = run_subtractor(select_image(render_stopping_car), 110, 1)
    assert compute_f_measure(results, select_truth(render_stopping_car), 6, 60) > 0.95
    assert compute_max_foreground(results, 105) == 0


def test_a_car_that_stops_for_minutes_stays_with_feedback():
    def detect(time):
        return Detections.create(get_car_box(time - 2, stop_time=4), 0.9, tracks=1)

    results = run_subtractor(select_image(render_stopping_car), 130, 1, detect=detect)
    assert compute_f_measure(results, select_truth(render_stopping_car), 120) > 0.95


def test_a_false_box_does_not_keep_a_ghost_indefinitely():
    false_positive = Detections.create(get_car_box(4), 0.9, tracks=1)
    results = run_subtractor(
        select_image(render_leaving_car, leave_time=3), 110, 1, detect=lambda time: false_positive
    )
    assert compute_max_foreground(results, 105) == 0


def test_the_ghost_of_a_car_that_was_always_there_is_cleared():
    results = run_subtractor(select_image(render_leaving_car, leave_time=4), 8)
    assert compute_max_foreground(results, 0, 4) == 0
    assert compute_f_measure(results, select_truth(render_leaving_car, leave_time=4), 5.6) > 0.9
    assert cv2.absdiff(results[7.9].background(), CAMPUS)[render_leaving_car(0, 4)[1]].mean() < 4


@pytest.mark.parametrize(("leave_time", "detected"), [(6, False), (8.2, True)])
def test_a_car_that_leaves_within_the_initial_buffer_is_foreground_from_the_start(
    leave_time, detected
):
    def detect(time):
        return Detections.create(get_car_box(4 + max(time - leave_time, 0) * 2), 0.9, tracks=1)

    results = run_subtractor(
        select_image(render_leaving_car, leave_time=leave_time),
        3,
        5,
        start_seconds=10,
        detect=detect if detected else None,
    )
    assert (
        compute_f_measure(results, select_truth(render_leaving_car, leave_time=leave_time)) > 0.95
    )


def test_a_shadow_is_not_part_of_its_object():
    def render(time):
        left, _, right, bottom = get_car_box(time)
        shade = np.ones((144, 192), np.float32)
        cv2.rectangle(shade, (left, bottom), (right, bottom + 20), 0.7, -1)
        return render_passing_car(
            time, (CAMPUS * cv2.blur(shade, (5, 5))[..., None]).astype(np.uint8)
        )[0]

    assert (
        compute_f_measure(
            run_subtractor(render, 6, start_seconds=5), select_truth(render_passing_car)
        )
        > 0.92
    )


def render_hard_shadow(time, *, is_opaque=False):
    """A car with a dark patch below it: a shadow, or with `is_opaque` a part of the car."""
    left, _, right, bottom = get_car_box(time)
    region = np.s_[bottom : bottom + 24, max(left, 0) : max(right, 0)]
    image, truth = draw_car(ROAD, get_car_box(time))
    image[region] = 0.38 * (ASPHALT if is_opaque else ROAD[region])
    truth[region] = is_opaque
    return image, truth


@pytest.mark.parametrize("is_opaque", [False, True])
def test_a_hard_shadow_is_removed_and_an_equally_dark_object_is_not(is_opaque):
    scene = partial(render_hard_shadow, is_opaque=is_opaque)
    results = run_subtractor(select_image(scene), 6, 5, start_seconds=6)
    assert compute_f_measure(results, select_truth(scene), 1.5) > 0.9


def test_a_gust_is_not_foreground_and_a_car_in_front_of_the_tree_is():
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 1, X.shape), (0, 0), 1.8)
    leaves = (noise * 30).clip(0, 1)

    def render_tree(time):
        amplitude = 2.5 + 4 * (time > 5)
        dx = amplitude * np.sin(5 * time + Y / 9 + X / 14)
        cover = cv2.remap(leaves, (X + dx).astype(np.float32), Y, 1, borderMode=cv2.BORDER_REFLECT)
        tree = cover[..., None] * (50, 90, 40) + (1 - cover[..., None]) * (120, 150, 110)
        return render_passing_car(
            time, np.where(Y[..., None] > 70, tree, CAMPUS).astype(np.uint8), 3
        )

    results = run_subtractor(select_image(render_tree), 7, 5, start_seconds=3)
    assert compute_f_measure(results, select_truth(render_tree), 5) > 0.85


def test_thresholds_follow_each_pixels_noise():
    def render_water(time):
        waves = np.random.default_rng(round(time * 10)).normal(0, 25, (36, 32))
        scene = CAMPUS.copy()
        scene[72:] = (cv2.resize(waves, (192, 72))[..., None] + (110, 130, 120)).clip(0, 255)
        return scene

    def render(time):
        image = render_passing_car(time, render_water(time), start=4)[0]
        if time > 4:  # this is under the render_water's threshold
            image[10:30, 20:50] = (CAMPUS[10:30, 20:50] // 4 + CAMPUS[20, 35] * 0.75) - (0, 0, 30)
        return image

    results = run_subtractor(render, 8)
    assert compute_max_foreground(results, 0, 4) < 0.002
    assert (results[7.0].mask > 0)[render_passing_car(7, start=4)[1]].mean() > 0.95
    assert (results[4.2].mask[10:30, 20:50] > 0).mean() > 0.8


def test_a_tree_that_starts_to_sway_is_learned():
    leaves = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 8, X.shape), (0, 0), 1.5)
    canopy = (leaves + 4 - np.hypot((X - 96) / 9, (Y - 60) / 12)).clip(0, 1)

    def render(time):
        cover = shift_image(canopy, min(1 + time, 7) * np.sin(time * 4), 0)[..., None]
        return cover * (50, 90, 40) + (1 - cover) * (170, 200, 240)

    assert compute_max_foreground(run_subtractor(render, 25, 5), 20) < 0.005


def convert_to_infrared(image):
    return (image @ np.array([0.1, 0.3, 0.7]))[..., None].repeat(3, 2) * (1.2 - Y / 200)[..., None]


CHANGES = {
    "darker": lambda time: CAMPUS * 0.55,
    "brighter": lambda time: (CAMPUS * 1.4).clip(0, 255),
    "a lamp": lambda time: CAMPUS * (1 + 0.7 * np.exp(-((X - 60) ** 2 + Y**2) / 4000))[..., None],
    "IR switch": lambda time: convert_to_infrared(CAMPUS),
    "a blackout": lambda time: CAMPUS * np.clip(time - 3.4, 0.02, 0.7),
    "a cut": lambda time: create_other_view(),
    "a pan": lambda time: shift_image(CAMPUS, min(time - 3, 0.8) * 70, 0),
    "a bump": lambda time: shift_image(CAMPUS, 4, -3),
}


@pytest.mark.parametrize(
    ("change", "fps"),
    [
        *product(CHANGES, [2]),
        *product(["a lamp", "IR switch", "a blackout", "a pan", "a bump"], [10]),
    ],
)
def test_recovery_within_two_seconds_and_without_a_burst(change, fps):
    end_time = 4.1 if change in ("a pan", "a blackout") else 3.1

    def render(time):
        scene = CAMPUS if time < 3.1 else CHANGES[change](time).clip(0, 255).astype(np.uint8)
        return render_passing_car(time, scene, start=end_time + 2)[0]

    results = run_subtractor(render, end_time + 5, fps)
    assert compute_max_foreground(results, 0, end_time + 2) < 0.01
    assert (
        compute_f_measure(
            results, select_truth(render_passing_car, start=end_time + 2), end_time + 2
        )
        > 0.9
    )
    assert not any(result.camera_moving for result in results.values())


def test_a_waiting_car_stays_foreground_through_a_switch_to_infrared():
    def render(time):
        image = render_stopping_car(time)[0]
        return image if time < 8 else convert_to_infrared(image)

    assert (
        compute_f_measure(run_subtractor(render, 14, 5), select_truth(render_stopping_car), 10)
        > 0.85
    )


def test_a_camera_that_keeps_panning_has_no_foreground_until_it_rests():
    wide = np.hstack([CAMPUS, create_other_view(), CAMPUS[:, ::-1], CAMPUS[::-1]])

    def render(time):
        left = round(np.clip(time - 3, 0, 6) * 70)
        return render_passing_car(time, wide[:, left : left + 192], start=13)[0]

    results = run_subtractor(render, 16, 5)
    assert [results[time].camera_moving for time in (2.0, 8.0, 12.0)] == [False, True, False]
    assert compute_max_foreground(results, 0, 13) < 0.01
    assert compute_f_measure(results, select_truth(render_passing_car, start=13), 13) > 0.9


def test_jitter_costs_under_two_points():
    def apply_jitter(image, time):
        return shift_image(image, *np.random.default_rng(round(time * 10)).integers(-3, 4, 2))

    def get_truth(time):
        return apply_jitter(render_passing_car(time)[1].astype(np.float32), time) > 0.5

    static_f_measure = compute_f_measure(
        run_subtractor(select_image(render_passing_car), 6, start_seconds=5),
        select_truth(render_passing_car),
        1.5,
    )
    results = run_subtractor(
        lambda time: apply_jitter(render_passing_car(time)[0], time), 6, start_seconds=5
    )
    assert compute_f_measure(results, get_truth, 1.5) > static_f_measure - 0.02
    assert np.median(cv2.absdiff(results[3.0].background(), apply_jitter(CAMPUS, 3.0))) <= 2


def test_damaged_frames_do_not_update_the_background():
    damaged_times = {index / 10 for index in range(30, 50)}
    results = run_subtractor(
        lambda time: create_other_view() if time in damaged_times else CAMPUS,
        6,
        damaged_times=damaged_times,
    )
    assert (results[4.9].background() == results[2.9].background()).all()
    assert compute_max_foreground(results, 5) == 0


@pytest.mark.parametrize("size", [(640, 480), (643, 481)])
def test_a_large_frame_has_its_edges_and_its_background_at_full_resolution(size):
    scene = create_campus(size)

    def draw_ball(time):
        disc = np.zeros(scene.shape[:2], np.uint8)
        return cv2.circle(disc, (round(61 + 150 * time), 401), 31, 1, -1) > 0

    def render(time):
        return np.where(draw_ball(time)[..., None], np.uint8([250, 240, 250]), scene)

    result = run_subtractor(render, 1.5, 4, detailed=True)[1.25]
    blocks = cv2.resize(
        draw_ball(1.25).astype(np.float32), (320, 240), interpolation=cv2.INTER_AREA
    )
    blocky = cv2.resize(blocks, size, interpolation=cv2.INTER_NEAREST_EXACT) > 0.5
    assert ((result.mask > 0) != draw_ball(1.25)).sum() < (blocky != draw_ball(1.25)).sum()
    blurred = cv2.resize(cv2.resize(scene, (320, 240)), size)
    assert cv2.absdiff(result.background(), scene).mean() < cv2.absdiff(blurred, scene).mean() / 2


def test_the_background_video_of_a_shaking_camera_follows_the_frame():
    scene = create_campus((640, 480))

    def render(time):
        return shift_image(scene, *np.random.default_rng(round(10 * time)).uniform(-4, 4, 2))

    for result in run_subtractor(render, 1, 5, detailed=True).values():
        rendered = result.render_background()
        rendered = rendered if isinstance(rendered, np.ndarray) else rendered.rgb()
        assert cv2.absdiff(rendered, result.background()).mean() < 3
        assert cv2.absdiff(rendered, result.image).mean() < cv2.absdiff(scene, result.image).mean()


def test_kernels_stay_inside_tiny_images():
    """Without compilation the kernels run as Python, where an index out of bounds raises."""
    program = """
import numpy as np
from scenes import create_campus, run_subtractor
from fgbr_cli.background.segmentation.bit_mask import BitMask
from fgbr_cli.background.segmentation.mask import upsample_mask

for size in (1, 1), (2, 3), (40, 1), (3, 14), (33, 9):
    def render(time):
        image = create_campus(size)
        image[size[1] // 2 :, size[0] // 2 :] = 255 if time > 0.5 else 0
        return image

    for result in run_subtractor(render, 1.6, 5, start_seconds=0.4).values():
        assert result.mask.shape[::-1] == size
    for width, height in (2 * size[0], 2 * size[1]), (4 * size[0] + 3, 2 * size[1] + 1):
        luma = create_campus((width, height))[..., 0]
        mask, small_luma = BitMask.from_image(result.mask), create_campus(size)[..., 0]
        assert upsample_mask(mask, small_luma, luma).shape == luma.shape
"""
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    directory = Path(scenes.__file__).parent
    subprocess.run([sys.executable, "-c", program], env=environment, cwd=directory, check=True)


@pytest.mark.parametrize(
    ("start_pixels", "max_start_pixels", "expected_count"),
    [(1e9, 1e9, 31), (0, 1e9, 6), (10 * X.size, 1e9, 10), (1e9, 3 * X.size, 3)],
)
def test_the_initial_buffer_is_bounded_in_seconds_and_pixels(
    start_pixels, max_start_pixels, expected_count
):
    frames = iter([CAMPUS] * 40)
    settings = SubtractionSettings(start_pixels=start_pixels, max_start_pixels=max_start_pixels)
    next(subtract(frames, settings, fps=1))
    assert 40 - len(list(frames)) == expected_count


def test_arrays_and_a_path_give_the_same_masks(clip):
    from_path = [result.mask for result in subtract(clip)]
    from_arrays = [result.mask for result in subtract(read_video(clip))]
    assert len(from_path) == 50 and np.any(from_path)
    np.testing.assert_array_equal(from_arrays, from_path)
