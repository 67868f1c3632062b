"""Speeds of vehicles that a pinhole camera, which shares no code with the homography, projects."""

import numpy as np
import pytest

from fgbr_cli.analysis.trajectories import TrajectoryBuilder
from fgbr_cli.errors import FgbrError
from fgbr_cli.formats.scene import parse_scene
from fgbr_cli.geometry.homography import fit_ground_plane, project_geo_points
from fgbr_cli.settings.analysis import TrajectorySettings
from fgbr_cli.structures import Detections

SIZE, FOCAL_LENGTH, CAMERA_HEIGHT, PITCH = (1280, 720), 1100, 9.0, np.radians(20)
WORLD_POINTS = np.array([[-3.65, 15], [3.65, 15], [3.65, 60], [-3.65, 60]])


def project_point(x, y):
    """Return the pixel of a ground point, and the pixels in a metre at its depth."""
    depth = y * np.cos(PITCH) + CAMERA_HEIGHT * np.sin(PITCH)
    down = CAMERA_HEIGHT * np.cos(PITCH) - y * np.sin(PITCH)
    scale = FOCAL_LENGTH / depth
    return SIZE[0] / 2 + scale * x, SIZE[1] / 2 + scale * down, scale


IMAGE_POINTS = [[float(value) for value in project_point(*point)[:2]] for point in WORLD_POINTS]


def create_scene(image_points=IMAGE_POINTS, key="world_points", points=WORLD_POINTS):
    text = f"[calibration]\nimage_points = {image_points}\n{key} = {np.array(points).tolist()}"
    return parse_scene(text, "site.toml")


def measure_speed(positions, fps=25, noise=0.0, scene=None, seed=0, anchor="bottom"):
    """Boxes are clipped to the frame, and each edge has a deviation of `noise` pixels."""
    layout = (scene or create_scene()).resolve(SIZE)
    builder = TrajectoryBuilder(layout, TrajectorySettings(anchor=anchor))
    rng = np.random.default_rng(seed)
    for index, position in enumerate(positions):
        x, y, scale = project_point(*position)
        box = np.array([x - 0.9 * scale, y - 1.6 * scale, x + 0.9 * scale, y])
        box = np.clip(box + rng.normal(0, noise, 4), 0, SIZE * 2)
        if min(box[2:] - box[:2]) > 5:
            builder.update(Detections.create(box, labels=3, tracks=1), index / fps)
    (trajectory,) = builder.finish()
    return trajectory.speed_kmh


def make_straight_path(speed_kmh, fps=25, start=140, end=3):
    return [(1.5, y) for y in np.arange(start, end, -speed_kmh / 3.6 / fps)]


@pytest.mark.parametrize("fps", [2, 10, 25])
@pytest.mark.parametrize("speed_kmh", [20, 50, 110])
def test_speed_is_within_two_percent_despite_noise_and_far_and_truncated_boxes(speed_kmh, fps):
    path = make_straight_path(speed_kmh, fps)
    for positions in (path, path[::-1]):
        assert measure_speed(positions, fps, noise=1.0) == pytest.approx(speed_kmh, rel=0.02)


def test_a_turn_is_measured_along_its_arc():
    angles = np.arange(0, np.pi, 25 / 3.6 / 25 / 8)
    positions = np.column_stack([8 * np.cos(angles), 20 + 8 * np.sin(angles)])
    assert measure_speed(positions, noise=0.5) == pytest.approx(25, rel=0.02)


def test_the_counting_anchor_does_not_change_the_speed():
    assert measure_speed(make_straight_path(50), anchor="centre") == pytest.approx(50, rel=0.002)


def test_duplicated_frames_do_not_change_the_speed():
    positions = np.repeat(make_straight_path(50, fps=5), 5, axis=0)
    assert measure_speed(positions) == pytest.approx(50, rel=0.02)


def test_a_stop_and_outliers_do_not_change_the_running_speed():
    positions = np.array(make_straight_path(40, start=70))
    positions[10::17, 1] += 3
    stopped = np.insert(positions, 90, [positions[90]] * 500, axis=0)
    assert measure_speed(stopped, noise=0.5) == pytest.approx(40, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_a_long_path_has_a_speed_where_a_pixel_spans_over_a_metre(seed):
    positions = make_straight_path(80, start=170, end=105)
    assert measure_speed(positions, noise=0.3, seed=seed) == pytest.approx(80, rel=0.05)


@pytest.mark.parametrize(
    "positions",
    [
        make_straight_path(80, start=250, end=150),
        [(x, 130) for x in np.arange(-10, 10, 0.5)],
        [(0, 30), (0, 20)],
        [(0, 20)] * 50,
    ],
    ids=["far", "short and far", "two frames", "parked"],
)
def test_too_little_evidence_gives_no_speed(positions):
    assert measure_speed(positions, noise=0.3) is None


def test_geo_points_give_the_same_speed():
    # At 60 degrees north, WGS 84 has 111,412 m in a degree of latitude and 55,800 m in longitude.
    degrees = (60, 179.99999) + WORLD_POINTS[:, ::-1] / (111_412, 55_800)
    degrees[:, 1] = (degrees[:, 1] + 180) % 360 - 180
    np.testing.assert_allclose(
        project_geo_points(degrees), WORLD_POINTS - WORLD_POINTS[0], atol=0.01
    )
    scene = create_scene(key="geo_points", points=degrees)
    assert measure_speed(make_straight_path(50), scene=scene) == pytest.approx(50, rel=0.002)


def test_survey_coordinates_keep_their_precision():
    world_points = WORLD_POINTS + np.array([500_000.123, 6_600_000.456])
    ground_plane = fit_ground_plane(IMAGE_POINTS, world_points)
    np.testing.assert_allclose(ground_plane.to_world(IMAGE_POINTS), world_points, atol=1e-3, rtol=0)
    np.testing.assert_allclose(ground_plane.to_image(world_points), IMAGE_POINTS, atol=0.01)
    assert np.isnan(ground_plane.to_world([640, -100])).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image_points": [[10, 10], [200, 200], [400, 401], [9, 500]]}, "image points are degen"),
        ({"points": [[0, 0], [0, 0], [7, 60], [0, 60]]}, "world points are degenerate"),
        ({"points": WORLD_POINTS[[0, 1, 3, 2]]}, "the same order"),
        ({"points": WORLD_POINTS[:3]}, "has 4 and 3"),
        ({"points": WORLD_POINTS / 1e5 + 51}, "world_points are metres"),
        ({"key": "geo_points"}, "geo_points are degrees"),
        ({"key": "geo_points", "points": WORLD_POINTS + 90}, r"<= 90.*geo_points\[1\]\[0\]"),
        (
            {"image_points": [*IMAGE_POINTS, [640, 500]], "points": [*WORLD_POINTS, [0, 40]]},
            "do not fit one plane",
        ),
    ],
)
def test_a_bad_calibration_is_refused(options, message):
    with pytest.raises(FgbrError, match=f"site.toml: calibration.*{message}"):
        create_scene(**options).resolve(SIZE)
