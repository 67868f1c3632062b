"""`fgbr watch` with the real networks, and with a stand-in against a real RTSP server."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from click.testing import CliRunner
from live_cameras import PASS_FRAMES, create_passes, read_rows, select_records, serve_http
from videos import read_sample_frames, write_video

from fgbr_cli import Pipeline
from fgbr_cli.analysis.events import find_events
from fgbr_cli.analysis.survey import Survey
from fgbr_cli.cli.main import group
from fgbr_cli.formats.detections import read_detections
from fgbr_cli.formats.scene import load_scene
from fgbr_cli.settings.live import LIVE_TUNING

SERVER_CONFIGURATION = """
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
rtmp: false
hls: false
webrtc: false
srt: false
authInternalUsers:
  - user: admin
    pass: s3cret@1
    permissions: [{{action: publish}}, {{action: read}}]
paths:
  gate:
"""
WATCH_SCRIPT = f"""
import sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
import live_cameras
from fgbr_cli.cli.main import main
from fgbr_cli.pipeline import pipeline
pipeline.Pipeline = lambda **options: live_cameras.SquarePipeline()
main()
"""


def wait_until(condition, timeout=300):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextmanager
def run_process(*arguments, **options):
    with subprocess.Popen(list(map(str, arguments)), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.slow
def test_standard_input_gives_the_events_of_the_file(tmp_path):
    video = write_video(tmp_path / "a.ts", read_sample_frames(), fps=10)
    result = CliRunner().invoke(group, ["watch", "-", "-o", "-"], input=video.read_bytes())
    assert result.exit_code == 0, result.stderr
    records = select_records(list(map(json.loads, result.stdout.splitlines())), "event_end")
    events = find_events(Survey([video], load_scene(None), pipeline=Pipeline(tuning=LIVE_TUNING)))
    expected = sorted((event.label, round(event.dwell_seconds, 3)) for event in events)
    assert sorted((r["class"], r["dwell_s"]) for r in records) == expected and expected


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("mediamtx"), reason="the RTSP server mediamtx is not on PATH")
def test_an_rtsp_camera_survives_an_outage_and_a_killed_watcher(tmp_path, monkeypatch, fgbr):
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    (tmp_path / "server.yml").write_text(SERVER_CONFIGURATION.format(port=port))
    directory, log_path = tmp_path / "results", tmp_path / "log.txt"
    monkeypatch.setenv("CAMERA_PASSWORD", "s3cret@1")
    url = f"rtsp://admin:${{CAMERA_PASSWORD}}@127.0.0.1:{port}/gate"
    video = write_video(tmp_path / "a.ts", create_passes(2))
    watch = sys.executable, "-c", WATCH_SCRIPT, "watch", f"gate={url}", "-o", directory
    publish = (
        *("ffmpeg", "-v", "quiet", "-nostdin", "-re", "-stream_loop", -1),
        *("-i", video, "-c", "copy"),
        *("-f", "rtsp", "-rtsp_transport", "tcp", url.replace("${CAMERA_PASSWORD}", "s3cret%401")),
    )

    def read_manifest():
        path = directory / "manifest.jsonl"
        lines = path.read_text().splitlines(keepends=True) if path.exists() else []
        return [json.loads(line) for line in lines if line.endswith("}\n")]

    def count_frames():
        return sum(entry["frames"] for entry in read_manifest())

    with ExitStack() as stack:
        log = stack.enter_context(log_path.open("ab"))
        server_log = stack.enter_context((tmp_path / "server.txt").open("ab"))
        stack.enter_context(run_process("mediamtx", "server.yml", cwd=tmp_path, stdout=server_log))
        wait_until(lambda: "listener" in (tmp_path / "server.txt").read_text())
        with run_process(*watch, stderr=log):
            with run_process(*publish):
                wait_until(lambda: count_frames() > PASS_FRAMES)
            wait_until(lambda: "connection was lost" in str(read_manifest()))
            frame_count = count_frames()
            stack.enter_context(run_process(*publish))
            wait_until(lambda: count_frames() > frame_count + 5)
        frame_count = count_frames()
        with run_process(*watch, stderr=log) as process:
            wait_until(lambda: count_frames() > frame_count + 10)
            process.terminate()
            assert process.wait(60) in (0, 3)  # 3 if the machine is too busy

    segments = [read_detections(path) for path in sorted(directory.glob("gate/*.json"))]
    assert [len(list(each)) for each in segments] == [entry["frames"] for entry in read_manifest()]
    assert any("connection was lost" in gap.reason for s in segments for gap in s.summary.gaps)
    numbers = sorted(int(row["event"]) for row in read_rows(directory / "events.csv"))
    assert numbers and len(set(numbers)) == len(numbers)
    assert fgbr("events", directory, "-o", tmp_path / "events.csv").exit_code == 3
    assert {row["camera"] for row in read_rows(tmp_path / "events.csv")} == {"gate"}
    for path in (log_path, *filter(lambda path: path.is_file(), directory.rglob("*"))):
        assert b"s3cret" not in path.read_bytes()


def test_a_rejected_password_is_one_error_that_does_not_show_it(fgbr):
    with serve_http(lambda handler: handler.send_error(401)) as url:
        url = url.replace("//", "//admin:s3cret@")
        result = fgbr("watch", url, "-o", "-", "--duration", 0.4)
    assert result.exit_code == 1
    assert "401" in result.stderr.splitlines()[-1] and "s3cret" not in result.output
    record = json.loads(result.stdout)
    assert record["type"] == "gap" and "401" in record["reason"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--clips"], "output directory"),
        (["--on-event", "no-such-program --now"], "not an executable"),
        (["--timezone", "Mars/Olympus"], "unknown time zone"),
    ],
)
def test_unusable_options_are_errors(arguments, message, fgbr):
    result = fgbr("watch", "-", "-o", "-", *arguments)
    assert result.exit_code == 1 and message in result.stderr
