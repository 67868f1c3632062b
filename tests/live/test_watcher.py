"""Watching with a stand-in detector, on standard input and on loopback HTTP cameras."""

import io
import json
import shutil
import sys
import threading
import time
from dataclasses import replace
from datetime import datetime
from functools import partial
from unittest.mock import Mock

import av
import cv2
import pytest
from live_cameras import (
    LINE,
    ZONE,
    SquarePipeline,
    create_passes,
    encode_chunks,
    read_rows,
    run_watch,
    select_records,
    send_chunks,
    send_file,
    serve_http,
    sum_counts,
)
from videos import read_video, write_video

from fgbr_cli import FgbrError
from fgbr_cli.analysis.redaction import Redactor
from fgbr_cli.formats.detections import read_detections
from fgbr_cli.live.monitor import OVERLOAD_REASON
from fgbr_cli.live.redaction import RedactionQueue
from fgbr_cli.live.store import LiveStore
from fgbr_cli.settings.analysis import ClipSettings, EventSettings
from fgbr_cli.settings.live import CaptureSettings, WatchSettings
from fgbr_cli.settings.rendering import RedactionSettings
from fgbr_cli.structures import Detections, FrameResult

CAPTURE = CaptureSettings(min_retry_seconds=0.05, max_retry_seconds=0.4)
# The duration only keeps a failing test from running for ever.
SETTINGS = WatchSettings(duration=60, commit_interval_seconds=0.1, capture=CAPTURE)


@pytest.fixture(scope="module")
def chunks(tmp_path_factory):
    """Eight seconds, with one pass of the square in each."""
    return encode_chunks(tmp_path_factory.mktemp("live") / "a.ts", create_passes(8))


@pytest.fixture
def set_stdin(monkeypatch):
    return lambda data: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.fixture(autouse=True)
def omit_charts(request, monkeypatch):
    """Drawing one takes longer than most of these tests."""
    if "summary" not in request.node.name:
        monkeypatch.setattr("fgbr_cli.analysis.summary._draw_activity", lambda *arguments: b"")


def read_segments(directory):
    return [read_detections(path) for path in sorted(directory.glob("[!.]*/*.json"))]


def select_columns(path, names):
    return [[row[name] for name in names] for row in read_rows(path)]


@pytest.mark.slow
def test_live_tables_equal_those_that_the_commands_make_of_the_saved_files(
    chunks, set_stdin, tmp_path, fgbr
):
    set_stdin(b"".join(chunks))
    directory, start = tmp_path / "results", time.time()
    settings = replace(SETTINGS, file_seconds=3, bin=2, timezone="Asia/Tokyo")
    (monitor,), records = run_watch(["gate=-"], directory, settings)
    assert not monitor.has_gaps
    for record_type in ("event_start", "event_end", "crossing"):
        assert len(select_records(records, record_type)) == 8

    segments = read_segments(directory)
    assert len(segments) in (3, 4) and sum(each.summary.frames for each in segments) == 200
    assert start <= segments[0].source.start_time.timestamp() <= time.time()
    assert all(each.source.start_time.timestamp() % 3 < 0.041 for each in segments[1:])
    manifest = list(map(json.loads, (directory / "manifest.jsonl").read_text().splitlines()))
    assert [directory / entry["outputs"][0] for entry in manifest] == [s.path for s in segments]

    result = fgbr("count", directory, "--line", LINE, "--bin", 2, "-o", tmp_path / "counts.csv")
    assert result.exit_code == 0 and "Warning" not in result.stderr
    names = "bin_start", "line", "direction", "class", "count", "camera", "time_source"
    expected = select_columns(tmp_path / "counts.csv", names)
    live_rows = select_columns(directory / "counts.csv", names)
    assert live_rows == expected[: len(live_rows)] and sum_counts(directory / "counts.csv") == 8
    seconds = {row["bin_start"]: row["footage_s"] for row in read_rows(directory / "counts.csv")}
    assert sum(map(float, seconds.values())) == pytest.approx(8, abs=0.07)

    fgbr("events", directory, "--zone", ZONE, "-o", tmp_path / "events.csv")
    names = "event", "zone", "class", "dwell_s", "object", "camera", "file"
    assert select_columns(directory / "events.csv", names) == select_columns(
        tmp_path / "events.csv", names
    )


@pytest.mark.slow
def test_similar_camera_names_stay_apart_in_other_commands(chunks, set_stdin, tmp_path, fgbr):
    names = ["192-0-2-10-554-live", "192-0-2-11-554-live", "cam1", "cam2", "10-10-20-30", "001"]
    for name in names:
        set_stdin(b"".join(chunks[:25]))
        run_watch([f"{name}=-"], tmp_path / "results", replace(SETTINGS, clips=True))
    result = fgbr("events", tmp_path / "results", "-o", tmp_path / "events.csv")
    assert result.exit_code == 0 and "Warning" not in result.stderr
    assert sorted(row["camera"] for row in read_rows(tmp_path / "events.csv")) == sorted(names)


def test_a_visit_shorter_than_the_minimum_is_not_an_event(chunks, set_stdin):
    for min_duration, expected in ((0.2, 2), (0.5, 0)):
        set_stdin(b"".join(chunks[:50]))
        settings = replace(SETTINGS, events=EventSettings(min_duration=min_duration))
        _, records = run_watch(["-"], None, settings)
        assert len(select_records(records, "event_start")) == expected


@pytest.mark.slow
def test_a_restart_after_a_torn_commit_keeps_what_was_reported_once(
    chunks, set_stdin, tmp_path, monkeypatch
):
    """The directory is copied as a crash would leave it: files written, and the state not yet."""
    directory, crashes, reported = tmp_path / "results", [], []
    save_state = LiveStore._save_state

    def copy_and_save_state(store):
        crash_directory = shutil.copytree(directory, tmp_path / str(len(crashes)))
        crashes.append((crash_directory, list(reported)))
        save_state(store)

    def remember_records(records):
        reported[:] = records

    set_stdin(b"".join(chunks[:100]))
    settings = replace(SETTINGS, bin=86_400, file_seconds=2)
    with monkeypatch.context() as patch:
        patch.setattr(LiveStore, "_save_state", copy_and_save_state)
        run_watch(["-"], directory, settings, SquarePipeline(0.005), remember_records)
    assert len(crashes) > 4
    for crash_directory, records in crashes[1::2]:
        set_stdin(b"".join(chunks[:25]))
        run_watch(["-"], crash_directory, settings)
        event_count = len(select_records(records, "event_start")) + 1
        numbers = [row["event"] for row in read_rows(crash_directory / "events.csv")]
        assert len(numbers) == len(set(numbers)) == event_count
        assert not list(crash_directory.glob("*.bak"))
        crossing_count = len(select_records(records, "crossing")) + 1
        assert sum_counts(crash_directory / "counts.csv") in (crossing_count, crossing_count + 1)
        assert len(read_rows(crash_directory / "counts.csv")) == 4  # the bin was continued
        segments = read_segments(crash_directory)
        assert all(len(list(each)) == each.summary.frames for each in segments)
        assert len((crash_directory / "manifest.jsonl").read_text().splitlines()) == len(segments)


def test_a_table_that_another_program_changed_is_set_aside(chunks, set_stdin, tmp_path):
    for _ in range(2):
        set_stdin(b"".join(chunks[:25]))
        run_watch(["-"], tmp_path, SETTINGS)
        numbers = [row["event"] for row in read_rows(tmp_path / "events.csv")]
        (tmp_path / "events.csv").write_text("edited")
    assert numbers == ["2"] and (tmp_path / "events.csv.1.bak").read_text() == "edited"


def test_a_foreign_or_busy_directory_is_refused(tmp_path):
    with LiveStore(tmp_path / "busy").lock([]), pytest.raises(FgbrError, match="another fgbr"):
        run_watch(["-"], tmp_path / "busy", SETTINGS)
    (tmp_path / "counts.csv").write_text("mine")
    with pytest.raises(FgbrError, match="not written by fgbr watch"):
        run_watch(["-"], tmp_path, SETTINGS)
    assert (tmp_path / "counts.csv").read_text() == "mine"


def test_each_event_has_a_thumbnail_and_a_clip_with_no_hidden_frames(chunks, set_stdin, tmp_path):
    set_stdin(b"".join(chunks[:75]))
    run_watch(["-"], tmp_path, replace(SETTINGS, clips=True, clip=ClipSettings(pad=0.2)))
    rows = read_rows(tmp_path / "events.csv")
    assert len(rows) == 3
    for row in rows:
        assert cv2.imread(str(tmp_path / row["thumbnail"])).max() > 240
        frame_counts = []
        for options in ({}, {"ignore_editlist": "1"}):
            with av.open(tmp_path / row["clip"], options=options) as container:
                frame_counts.append(len(list(container.decode(video=0))))
        padded_count = round((float(row["dwell_s"]) + 0.4) * 25)
        assert padded_count <= frame_counts[0] == frame_counts[1] <= padded_count + 10


@pytest.mark.slow
def test_clips_are_published_only_redacted_even_after_an_interrupt(
    chunks, set_stdin, tmp_path, monkeypatch
):
    def detect_nothing(video, pictures):
        return (FrameResult(f.number, f.time, Detections.create(), f) for f in video)

    monkeypatch.setattr(Redactor, "_pipeline", Mock(detect=detect_nothing))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    settings = replace(
        SETTINGS, clips=True, redaction=RedactionSettings("remove"), redaction_interval_seconds=600
    )
    directory = tmp_path / "results"
    set_stdin(b"".join(chunks[:50]))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RedactionQueue, "finish", Mock(side_effect=KeyboardInterrupt))
        run_watch(["-"], directory, settings)
    assert not [*directory.rglob("*.mp4"), *directory.rglob("*.jpg")]

    set_stdin(b"".join(chunks[:25]))
    run_watch(["-"], directory, replace(settings, max_queued_clips=2))
    *rows, overflow_row = read_rows(directory / "events.csv")
    assert len(rows) == 2 and not overflow_row["clip"] and not overflow_row["thumbnail"]
    for row in rows:
        images = [image for _, image in read_video(directory / row["clip"])]
        assert len(images) == 50
        images.append(cv2.imread(str(directory / row["thumbnail"])))
        assert max(image.min(-1).max() for image in images) < 225  # no white square
    assert not list((tmp_path / "cache").rglob("*.mp4"))


@pytest.mark.slow
def test_the_summary_covers_every_run_and_camera(chunks, set_stdin, tmp_path):
    for name in ("gate", "yard"):
        set_stdin(b"".join(chunks[:50]))
        run_watch([f"{name}=-"], tmp_path, SETTINGS)
    page = (tmp_path / "summary.html").read_text()
    assert "0:00:04</b> of video" in page and 'href="counts.csv"' in page
    assert "Activity of gate" in page and "Activity of yard" in page


def test_a_camera_that_the_pipeline_refuses_does_not_stop_another(tmp_path, caplog):
    class RefusingPipeline(SquarePipeline):
        def open_stream(self, source, **options):
            if source.path == "tilted":
                raise FgbrError("the video is not upright", path=source.path)
            return super().open_stream(source, **options)

    data = write_video(tmp_path / "a.mkv").read_bytes()
    with serve_http(partial(send_file, data=data)) as url:
        texts = [f"tilted={url}/1", f"upright={url}/2"]
        (tilted, upright), _ = run_watch(texts, None, SETTINGS, RefusingPipeline())
    assert tilted.failure == "the video is not upright" and upright.frame_count == 50


def test_the_hook_gets_each_event_as_json_and_no_shell(chunks, set_stdin, tmp_path):
    set_stdin(b"".join(chunks[:50]))
    path = tmp_path / "a; $(b).jsonl"
    script = "import sys; open(sys.argv[1], 'a').write(sys.stdin.read())"
    on_event = sys.executable, "-S", "-c", script, str(path)
    _, records = run_watch(["-"], None, replace(SETTINGS, on_event=on_event))
    received = sorted(map(json.loads, path.read_text().splitlines()), key=lambda r: r["event"])
    assert received == select_records(records, "event_start") and len(received) == 2


@pytest.mark.parametrize("name", ["a.mkv", "a.ts"])
def test_a_file_over_http_is_read_once(name, tmp_path):
    data = write_video(tmp_path / name).read_bytes()
    with serve_http(partial(send_file, data=data)) as url:
        (monitor,), _ = run_watch([url], None, SETTINGS)
    assert monitor.frame_count == 50 and not monitor.has_gaps


def test_the_time_before_a_camera_first_answers_is_a_gap(tmp_path):
    data, statuses = write_video(tmp_path / "a.mkv").read_bytes(), [503, 503]

    def respond(handler):
        return handler.send_error(statuses.pop()) if statuses else send_file(handler, data)

    with serve_http(respond) as url:
        _, records = run_watch([url], tmp_path / "results", replace(SETTINGS, bin=86_400))
    (gap,) = select_records(records, "gap")
    assert "Server Error" in gap["reason"] and gap["start"] < gap["end"]
    seconds = float(read_rows(tmp_path / "results/counts.csv")[0]["footage_s"])
    assert seconds == pytest.approx(2, abs=0.07)


def test_a_redirect_is_not_followed():
    paths = []

    def redirect(handler):
        paths.append(handler.path)
        handler.send_response(302)
        handler.send_header("Location", "/elsewhere")
        handler.end_headers()

    with serve_http(redirect) as url:
        run_watch([f"{url}/camera"], None, replace(SETTINGS, duration=0.3))
    assert set(paths) == {"/camera"}


@pytest.mark.slow
def test_a_stalled_camera_is_a_gap_and_does_not_disturb_another(chunks, tmp_path, caplog):
    request_counts, finished = {"/healthy": 0, "/stalling": 0}, threading.Event()

    def respond(handler):
        request_counts[handler.path] += 1
        if handler.path == "/stalling" and request_counts[handler.path] == 1:
            send_chunks(handler, chunks[:25])
            finished.wait()
        elif handler.path == "/stalling" and request_counts[handler.path] == 2:
            handler.send_error(503)
        else:
            send_chunks(handler, chunks)

    settings = replace(SETTINGS, capture=replace(CAPTURE, read_timeout_seconds=1))
    with serve_http(respond) as url:
        url = url.replace("//", "//admin:secret@")
        (healthy, stalling), records = run_watch(
            [f"healthy={url}/healthy", f"stalling={url}/stalling"],
            tmp_path,
            settings,
            stop_when=lambda records: select_records(records, "gap"),
        )
        finished.set()
    assert not healthy.has_gaps and stalling.has_gaps
    assert request_counts == {"/healthy": 1, "/stalling": 3}
    (gap,) = read_segments(tmp_path)[1].summary.gaps
    assert gap.start == pytest.approx(1, abs=0.3) and gap.end - gap.start > 0.9
    assert "no data arrived" in gap.reason
    contents = [path.read_text() for path in tmp_path.rglob("*.*") if path.is_file()]
    assert "secret" not in str((contents, list(tmp_path.rglob("*")), caplog.text, records))


@pytest.mark.slow
def test_video_that_the_machine_is_too_slow_for_is_a_gap(chunks, tmp_path):
    capture = replace(CAPTURE, max_lag_seconds=0.6, startup_seconds=0)
    with serve_http(lambda handler: send_chunks(handler, chunks)) as url:
        run_watch(
            [url],
            tmp_path,
            replace(SETTINGS, capture=capture, bin=86_400),
            SquarePipeline(frame_seconds=0.1),
            stop_when=lambda records: select_records(records, "gap"),
        )
    (segment,) = read_segments(tmp_path)
    assert {gap.reason for gap in segment.summary.gaps} == {OVERLOAD_REASON}
    seconds = float(read_rows(tmp_path / "counts.csv")[0]["footage_s"])
    assert seconds == pytest.approx(segment.summary.frames / 25, abs=0.25)


@pytest.mark.slow
def test_motion_jpeg_frames_are_timed_by_their_arrival(tmp_path):
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n"
    images = [cv2.imencode(".jpg", image)[1].tobytes() for image in create_passes(2)]
    chunks = [chunk for image in images for chunk in (part % (len(image), image), b"")]  # 12.5 fps
    content_type = "multipart/x-mixed-replace; boundary=frame"
    with serve_http(lambda handler: send_chunks(handler, chunks, content_type)) as url:
        _, records = run_watch(
            [url], tmp_path, SETTINGS, stop_when=lambda r: len(select_records(r, "crossing")) == 2
        )
    first, second = (datetime.fromisoformat(r["time"]) for r in select_records(records, "crossing"))
    assert (second - first).total_seconds() == pytest.approx(2, abs=0.5)
