"""`fgbr scene`: its server, and its page under real mouse input."""

# ruff: noqa: F811

import http.client
import json
import signal
import subprocess
import sys
import threading
import tomllib

import cv2
import numpy as np
import pytest
from browser import browser, page  # noqa: F401
from tracks import FRAME, make_passing_object, sum_counts, write_detections
from videos import write_video

from fgbr_cli.analysis.survey import Survey
from fgbr_cli.scene.shapes import Scene
from fgbr_cli.settings.analysis import TrajectorySettings
from fgbr_cli.settings.study import EditorSettings
from fgbr_cli.web.editor import SceneEditor
from fgbr_cli.web.server import EditorServer

SCENE_TEXT = "# Gate survey\n[lines.mid]  # by the lamp\npoints = [[320, 20], [320, 150]]\n"


@pytest.fixture(scope="module")
def detections_path(tmp_path_factory):
    """Two cars go right at y=100 and y=200, and one goes left at y=300, each at 100 px/s."""
    directory = tmp_path_factory.mktemp("recording")
    frames = np.full((6, FRAME[1], FRAME[0]), 90, np.uint8)
    for index, frame in enumerate(frames):
        frame[150:200, 100 * index : 100 * index + 50] = 255
    write_video(directory / "gate.mp4", frames, fps=1)
    cars = [make_passing_object(y=100 * n, track=n, leftwards=n == 3) for n in (1, 2, 3)]
    return write_detections(directory / "gate.json", cars)


@pytest.fixture
def scene_path(tmp_path):
    path = tmp_path / "site.toml"
    path.write_text(SCENE_TEXT)
    return path


@pytest.fixture
def start_server(detections_path, scene_path):
    servers = []

    def start(settings=EditorSettings()):  # noqa: B008
        trajectory_settings = TrajectorySettings(keep_samples=True)
        survey = Survey([detections_path], Scene(), settings=trajectory_settings)
        servers.append(
            EditorServer(SceneEditor(survey, scene_path, None, trajectory_settings, settings))
        )
        threading.Thread(target=servers[-1].serve_forever, args=[0.01]).start()
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def send_request(server, resource, body=None, *, token=None, **headers):
    connection = http.client.HTTPConnection(*server.server_address)
    try:
        path = f"/{token or server.token}/{resource}"
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def fetch_moved_draft(server):
    draft = json.loads(send_request(server, "scene")[1])["draft"]
    draft["shapes"][0]["points"][1] = [320, 350]
    return draft


def test_only_the_printed_address_is_answered(start_server, scene_path):
    server = start_server()
    address, port = server.server_address
    assert address == "127.0.0.1"
    body = json.dumps(fetch_moved_draft(server))
    for arguments in (
        {"token": "wrong"},
        {"Host": f"other.example:{port}"},
        {"Origin": "http://other.example"},
    ):
        for resource in "", "scene", "background.jpg":
            assert send_request(server, resource, **arguments)[0] == 403
        assert send_request(server, "save", body, **arguments)[0] == 403
    assert send_request(server, "server.py")[0] == 404
    assert send_request(server, "save", "{")[0] == 422
    assert send_request(server, "save", "", **{"Content-Length": "99999999"})[0] == 413
    assert scene_path.read_text() == SCENE_TEXT


def test_the_background_has_no_moving_object(start_server):
    data = send_request(start_server(), "background.jpg")[1]
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert image.shape == FRAME[::-1]
    assert np.abs(image.astype(int) - 90).max() < 10


def test_saving_keeps_windows_line_endings_and_writes_no_other_file(start_server, scene_path):
    original = b"\xef\xbb\xbf" + SCENE_TEXT.replace("\n", "\r\n").encode()
    scene_path.write_bytes(original)
    server = start_server()
    assert send_request(server, "save", json.dumps(fetch_moved_draft(server)))[0] == 200
    assert scene_path.read_bytes() == original.replace(b"150", b"350")
    assert list(scene_path.parent.iterdir()) == [scene_path]


def test_an_invalid_draft_or_an_outside_edit_is_not_saved_over(start_server, scene_path):
    server = start_server()
    draft = fetch_moved_draft(server)
    crossed = {"kind": "zones", "name": "z", "points": [[0, 0], [90, 90], [90, 0], [0, 80]]}
    status, body = send_request(server, "save", json.dumps(draft | {"shapes": [crossed]}))
    assert (status, scene_path.read_text()) == (422, SCENE_TEXT)
    assert "zone 'z' crosses itself" in json.loads(body)["error"]
    scene_path.write_text("# edited elsewhere\n")
    status, body = send_request(server, "save", json.dumps(draft))
    assert (status, scene_path.read_text()) == (422, "# edited elsewhere\n")
    assert "changed by another program" in json.loads(body)["error"]


def test_a_long_input_is_sampled_and_the_page_says_so(start_server):
    scene = json.loads(send_request(start_server(EditorSettings(max_boxes=1)), "scene")[1])
    assert len(scene["trajectories"]) == 1
    assert scene["sample_description"] == "Counts are of a sample: the first 1 moving object."


@pytest.mark.parametrize(
    ("text", "arguments", "expected_message"),
    [
        ("[lines.a", (), "not valid TOML"),
        ("", ("--camera", "door"), "[cameras.door] would not apply"),
    ],
)
def test_a_bad_start_is_one_message(
    fgbr, detections_path, scene_path, text, arguments, expected_message
):
    scene_path.write_text(text)
    result = fgbr("scene", detections_path, "--scene", scene_path, "--no-browser", *arguments)
    assert result.exit_code == 1
    assert expected_message in result.stderr


@pytest.mark.slow
def test_a_scene_is_drawn_with_the_mouse_and_counts_as_it_did_on_the_page(
    fgbr, page, detections_path, scene_path
):
    def locate(x, y):
        box = page.locator("#background").bounding_box()
        return box["x"] + x * box["width"] / FRAME[0], box["y"] + y * box["height"] / FRAME[1]

    def drag(start, end):
        page.mouse.move(*locate(*start))
        page.mouse.down()
        page.mouse.move(*locate(*end), steps=3)
        page.mouse.up()

    def click_points(tool, *points):
        page.click(f"[data-tool={tool}]")
        for point in points:
            page.mouse.click(*locate(*point))

    def read_texts(selector):
        page.wait_for_selector("body[aria-busy=false]")
        return page.locator(selector).all_text_contents()

    command = [sys.executable, "-m", "fgbr_cli", "scene", detections_path, "--scene", scene_path]
    with subprocess.Popen([*command, "--no-browser"], stdout=subprocess.PIPE, text=True) as process:
        try:
            page.goto(process.stdout.readline().strip())
            assert read_texts("#shapes .lines text") == ["left: 0", "right: 1", "mid"]
            assert page.locator("#trajectories path").count() == 3
            drag((320, 150), (320, 340))  # an end of the line
            page.locator("[aria-label=Direction]").last.fill("in")
            assert read_texts("#shapes .lines text") == ["left: 1", "in: 2", "mid"]

            click_points("zones", (100, 50), (200, 50), (200, 340), (100, 340), (100, 50))
            page.keyboard.type("<b>west</b>\n")
            click_points("zones", (340, 50), (440, 50), (440, 340))
            page.mouse.dblclick(*locate(340, 340))
            page.keyboard.type("east\n")
            drag((410, 120), (510, 120))  # the whole zone
            expected_movements = ["<b>west</b> → east2", "east → <b>west</b>1"]
            assert read_texts("#movements tr") == expected_movements

            click_points("ignored", (5, 240), (635, 240), (635, 320), (5, 320))
            page.keyboard.press("Enter")
            assert read_texts("#movements tr") == expected_movements[:1]
            page.click("#undo")
            assert read_texts("#movements tr") == expected_movements

            click_points("lines")
            drag((250, 20), (250, 250))
            assert read_texts("#lines output") == ["1", "2", "0", "2"]
            page.mouse.click(*locate(250, 70))
            page.keyboard.press("Delete")

            corners = [(20, 20), (620, 20), (620, 340), (20, 340)]
            click_points("calibration", *corners)
            page.click("#save")
            page.wait_for_selector("#error:has-text('Not saved: calibration point 1 needs')")
            for number, (x, y) in enumerate(corners, 1):  # 10 px to the metre
                page.fill(f"[aria-label='Point {number} x']", str(x / 10))
                page.fill(f"[aria-label='Point {number} y']", str(y / 10))
            assert read_texts("#calibration-status") == [
                "Each grid square is 1 m wide. The median speed of 3 objects is 36.0 km/h."
            ]
            assert page.get_attribute("#grid", "d").count("M") > 90
            page.click("#save")
            page.wait_for_selector("#status:text-is('Saved')")
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0

    text = scene_path.read_text()
    assert text.startswith(SCENE_TEXT.replace("150", "340"))
    scene = tomllib.loads(text)
    assert list(scene["lines"]) == ["mid"]
    assert scene["zones"]["east"]["points"] == [[440, 50], [540, 50], [540, 340], [440, 340]]
    result = fgbr("count", detections_path, "--scene", scene_path, "-o", "-")
    assert sum_counts(result) == {"left": 1, "in": 2}
