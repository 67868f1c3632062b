"""Loopback cameras, and a detector of the white square, for the tests of `fgbr watch`."""

import csv
import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import cv2
import numpy as np
from videos import create_background, get_packet_spans, write_video

from fgbr_cli.formats.scene import load_scene
from fgbr_cli.live.address import parse_addresses
from fgbr_cli.live.watcher import watch_cameras
from fgbr_cli.settings.classes import LABELS
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.structures import Detections, FrameResult, Provenance

FPS = 25
PASS_FRAMES = 25
LINE, ZONE = "middle:80,0,80,96", "center:50,0,110,0,110,96,50,96"


def create_passes(pass_count, size=(160, 96)):
    """Frames in which a white square crosses from left to right once a second."""
    frames = [create_background() for _ in range(pass_count * PASS_FRAMES)]
    for index, frame in enumerate(frames):
        if (step := index % PASS_FRAMES) >= 3 and step < 22:
            frame[40:56, 7 * step - 12 : 7 * step + 4] = 255
    return [cv2.resize(frame, size) for frame in frames]


def encode_chunks(path, images):
    """Return the bytes of each frame of an MPEG-TS file."""
    data = write_video(path, images, format="mpegts").read_bytes()
    positions = [0, *(position for position, _ in get_packet_spans(path)[1:]), len(data)]
    return [data[start:end] for start, end in pairwise(positions)]


class SquarePipeline:
    """Stands in for `Pipeline`. Each appearance of the square is one track of a car."""

    engine, settings = None, DetectionSettings()

    def __init__(self, frame_seconds=0.0):
        self.frame_seconds = frame_seconds

    def build_provenance(self):
        return Provenance("0", "0", 0.3, ("person", "car"))

    def create_state(self):
        return {"track": 0, "is_visible": False}

    def open_stream(self, source, *, pictures, ignored, state):
        return _SquareStream(state, self.frame_seconds)


class _SquareStream:
    def __init__(self, state, frame_seconds):
        self._state, self._frame_seconds = state, frame_seconds

    def submit(self, frame):
        time.sleep(self._frame_seconds)
        left, top, width, height = cv2.boundingRect(np.uint8(frame.picture.gray() > 225))
        self._state["track"] += width > 0 and not self._state["is_visible"]
        self._state["is_visible"] = width > 0
        boxes = [(left, top, left + width, top + height)] * (width > 0)
        detections = Detections.create(boxes, 0.9, LABELS.index("car"), self._state["track"])
        return [FrameResult(frame.number, frame.time, detections, frame)]

    def flush(self):
        return []


@contextmanager
def serve_http(respond):
    """Yield the URL of a loopback server that calls `respond(handler)` for each request."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                respond(self)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def send_chunks(handler, chunks, content_type="video/mp2t"):
    """Send one chunk for each frame interval, as a camera does."""
    handler.send_response(200)
    handler.send_header("Content-Type", content_type)
    handler.end_headers()
    start = time.monotonic()
    for index, chunk in enumerate(chunks):
        time.sleep(max(start + index / FPS - time.monotonic(), 0))
        handler.wfile.write(chunk)


def send_file(handler, data):
    handler.send_response(200)
    handler.send_header("Content-Length", str(len(data)))
    handler.end_headers()
    handler.wfile.write(data)


def run_watch(texts, directory, settings, pipeline=None, stop_when=lambda records: False):
    """Watch with the line and the zone, and return the monitors and the reported records."""
    records, stop_event = [], threading.Event()

    def report_line(line):
        records.append(json.loads(line))
        if stop_when(records):
            stop_event.set()

    addresses, scene = parse_addresses(texts, {}), load_scene(None, [LINE], [ZONE])
    pipeline = pipeline or SquarePipeline()
    arguments = addresses, pipeline, scene, settings, directory, stop_event, report_line
    return watch_cameras(*arguments), records


def select_records(records, record_type, camera=None):
    return [r for r in records if r["type"] == record_type and camera in (None, r["camera"])]


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def sum_counts(path):
    return sum(int(row["count"]) for row in read_rows(path))
