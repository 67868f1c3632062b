"""Files that fgbr 0.5.0 wrote must open completely. Never regenerate them."""

from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from videos import create_background, create_moving_square, get_square_box

from fgbr_cli import Pipeline, VideoReader
from fgbr_cli.formats.detections import read_detections
from fgbr_cli.formats.labels import read_labels
from fgbr_cli.geometry.boxes import compute_iou
from fgbr_cli.structures import Source, Summary

DATA = Path(__file__).parent / "data" / "0.5.0"
VIDEO = DATA / "campus_20240517_080000.mp4"  # two crops of the sample on a gray canvas
LAST_BOXES = [[410.2, 51.8, 486.4, 107.9], [153.4, 211, 179.8, 286.9], [493.4, 58.9, 512.6, 100.8]]
LAST_SCORES = [0.8506, 0.5914, 0.7679]
NAMES = ["truck", "person", "car"]


@pytest.mark.parametrize(
    ("file_name", "format_name", "rows", "names", "tracks"),
    [
        ("detections.json", "json", [0, 1, 2], NAMES, [1, 2, 3]),
        ("detections.jsonl", "jsonl", [0, 1, 2], NAMES, [1, 2, 3]),
        ("detections.csv", "csv", [0, 1, 2], NAMES, [1, 2, 3]),
        ("coco.json", "coco", [0, 1, 2], NAMES, [1, 2, 3]),
        ("mot.txt", "mot", [0, 1, 2], ["object"] * 3, [1, 2, 3]),
        ("mot-det.txt", "mot-det", [0, 1, 2], ["object"] * 3, [0, 0, 0]),
        ("campus_Det_fgbr.txt", "detrac", [0, 2], ["object"] * 2, [0, 0]),
    ],
)
def test_detections(file_name, format_name, rows, names, tracks):
    saved = read_detections(DATA / file_name, fps=10)
    results = list(saved)
    assert (saved.format, saved.summary, saved.source.provenance) == (format_name, Summary(5), None)
    assert [(each.number, each.time) for each in results] == [(n + 1, n / 10) for n in range(5)]
    for detections in (result.detections for result in results):
        assert (detections.names, detections.tracks.tolist()) == (names, tracks)
        assert not detections.colors.any()
    np.testing.assert_allclose(detections.boxes, np.array(LAST_BOXES)[rows], atol=1e-4)
    np.testing.assert_allclose(detections.scores, np.array(LAST_SCORES)[rows], atol=1e-6)


@pytest.mark.parametrize("file_name", ["detections.json", "detections.jsonl"])
def test_source(file_name):
    start_time = datetime.fromisoformat("2024-05-17T08:00:00+01:00")
    assert read_detections(DATA / file_name).source == Source(
        VIDEO.name, 576, 432, start_time, 10, 5
    )


def test_model_labels():
    (labels,) = read_labels(DATA / "square.mp4.labels.json")
    assert (labels.video_path, labels.fps, labels.rules) == (DATA / "square.mp4", 25, "model")
    assert labels.classes == ("person", "bicycle", "motorcycle", "car", "bus", "truck")
    assert list(labels.frames) == [1, 16, 31, 46]
    for number, frame in labels.frames.items():
        assert frame.objects.boxes.tolist() == [list(get_square_box(number - 1))]
        assert (frame.objects.names, frame.objects.tracks.tolist()) == (["car"], [1])
        assert frame.ignored.tolist() == ([[120, 70, 150, 90]] if number == 16 else [])


@pytest.mark.slow
def test_pipeline_state_continues_its_track_ids():
    """The state follows frame 10. A run without it would give these people other ids."""
    pipeline = Pipeline(preset="fast", classes=("person",))
    with np.load(DATA / "state.npz") as state:
        pipeline.restore(dict(state))
    with VideoReader(VIDEO, start=1, end=1.3) as video:
        detections = next(iter(list(pipeline.detect(video, carry_on=True)))).detections
    person_boxes = np.array([[125, 219, 162, 296], [210, 288, 241, 372]])
    ious = compute_iou(person_boxes[:, None], detections.boxes)
    assert (ious.max(1) > 0.5).all()
    assert detections.tracks[ious.argmax(1)].tolist() == [2, 4]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine_name", "gating_logits", "refining_logits"),
    [("openvino", (-20.48, 5.8), (-2.32, -0.87)), ("torch", (-38.89, 10.03), (-2.82, -0.7))],
)
def test_weights_give_the_same_logits(engine_name, gating_logits, refining_logits):
    """The expected values are 0.5.0's, for the classes person and car."""
    if engine_name == "torch":
        pytest.importorskip("timm")
    pipeline = Pipeline(weights=DATA / "tiny.fgbr", engine=engine_name, device="cpu", conf=0.05)
    engine = pipeline.engine
    image, background = map(engine.upload, (create_moving_square(16)[15], create_background()))
    foreground = engine.compute_foreground(image, background)
    ((_, logits, _),) = engine.run_gating([image], [foreground], -1000)
    np.testing.assert_allclose(logits.max(0)[[0, 3]], gating_logits, rtol=0.15)
    windows = np.float32([[0.2, 0.2, 0.35, 0.45]])
    logits, _ = engine.run_refining([image], [background], windows, np.zeros(1, int))
    np.testing.assert_allclose(logits[0, [0, 3]], refining_logits, rtol=0.15)
    with VideoReader(DATA / "square.mp4", end=0.2) as video:
        assert {name for result in pipeline.detect(video) for name in result.detections.names} == {
            "car"
        }
