import json
import subprocess
import sys
from functools import cache
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np
import openvino as ov
import pytest
from videos import SAMPLE

from fgbr_cli import FgbrError, Pipeline, VideoReader
from fgbr_cli.analysis.metrics.boxes import score_boxes
from fgbr_cli.formats.labels import read_labels
from fgbr_cli.geometry.boxes import compute_iou, get_centers
from fgbr_cli.inference.weights import Weights, get_weights_path
from fgbr_cli.structures import Detections

pytestmark = pytest.mark.slow
GOLDEN_PATH = Path(__file__).with_name("sample_detections.json")
FRAME_COUNT = 30


@cache
def get_pipeline(**settings):
    return Pipeline(device="cpu", **settings)


def detect(video, fps=10, pipeline=None, **settings):
    results = (pipeline or get_pipeline(**settings)).detect(video, fps=fps)
    return [result.detections for result in results]


def assert_equal_detections(actual, expected):
    actual, expected = Detections.concatenate(actual), Detections.concatenate(expected)
    assert len(actual)
    for column in "boxes", "scores", "labels", "tracks", "interpolated", "colors":
        np.testing.assert_array_equal(getattr(actual, column), getattr(expected, column))


def compute_best_ious(expected, actual, min_score=0.55):
    """Return each confident expected box's best IoU with a box of the same frame."""
    return np.concatenate(
        [
            compute_iou(a.boxes[a.scores > min_score, None], b.boxes).max(1, initial=0)
            for a, b in zip(expected, actual, strict=True)
        ]
    )


def compute_track_spans(frames):
    """Return the horizontal distance that each track covers."""
    detections = Detections.concatenate(frames)
    x = get_centers(detections.boxes)[:, 0]
    return [np.ptp(x[detections.tracks == track]) for track in set(detections.tracks) - {0}]


@pytest.fixture(scope="module")
def images():
    with av.open(SAMPLE) as container:
        frames = islice(container.decode(video=0), FRAME_COUNT)
        return [frame.to_ndarray(format="rgb24") for frame in frames]


@pytest.fixture(scope="module")
def empty_image(images):
    return np.median(images[::3], 0).astype(np.uint8)


@pytest.fixture(scope="module")
def baseline(images):
    return detect(images)


@pytest.fixture(scope="module")
def sample_results():
    return list(get_pipeline().detect(SAMPLE))


def test_the_shipped_weights_reach_the_accuracy_floor(sample_results):
    """The frames are model-labelled by `fgbr label --quick`, whose model is not the shipped one."""
    [labels] = read_labels(GOLDEN_PATH.with_name("sample.labels.json"))
    scores = score_boxes(labels, sample_results)
    assert scores.ap(0.5) > 0.9
    assert scores.ap(0.7) > 0.8


def test_the_sample_gives_the_golden_detections(sample_results):
    """INT8 arithmetic differs a little between processors, which the tolerance allows for."""
    golden = json.loads(GOLDEN_PATH.read_text())
    expected = [Detections.create(boxes) for boxes in golden.values()]
    actual = [sample_results[int(number) - 1].detections for number in golden]
    ious = compute_best_ious(expected, actual)
    assert ious.mean() > 0.88
    assert (ious > 0.5).mean() > 0.97
    assert (compute_best_ious(actual, expected, 0.7) > 0.5).mean() > 0.97


def test_people_are_detected_and_tracked(baseline):
    people = [detections[detections.labels == 0] for detections in baseline]
    assert len(baseline) == FRAME_COUNT
    assert min(map(len, people)) >= 3
    assert len(set(people[0].tracks) & set(people[10].tracks) - {0}) >= 3


def test_a_reader_and_timed_arrays_give_the_same_results():
    with VideoReader(SAMPLE, end=1.5) as video:
        results = list(get_pipeline().detect(video, pictures=True))
    pairs = [(result.time, result.frame.picture.rgb()) for result in results]
    ious = compute_best_ious([result.detections for result in results], detect(pairs, fps=None))
    assert ious.mean() > 0.9


def test_results_do_not_depend_on_the_thread_count(images, baseline):
    assert_equal_detections(detect(images, threads=1), baseline)


def test_interleaved_streams_give_the_results_of_each_alone():
    pipeline, readers = get_pipeline(), [VideoReader(SAMPLE, start=t, end=t + 1) for t in (0, 5)]
    streams, results = [pipeline.open_stream(reader.source) for reader in readers], ([], [])
    for frames in zip(*readers, strict=True):
        for stream, frame, own_results in zip(streams, frames, results, strict=True):
            own_results += stream.submit(frame)
    for stream, reader, own_results in zip(streams, readers, results, strict=True):
        with reader:
            actual = [result.detections for result in own_results + stream.flush()]
            assert_equal_detections(actual, detect(reader, fps=None))


def test_conf_only_filters(images, baseline):
    filtered = [each[each.scores >= 0.3] for each in detect(images, conf=0.01)]
    assert_equal_detections(filtered, baseline)


def test_torch_and_openvino_agree(images, baseline):
    ious = compute_best_ious(baseline, detect(images, engine="torch"))
    assert ious.mean() > 0.88
    assert (ious > 0.7).mean() > 0.95


def test_interpolation_agrees_with_every_frame_detection(images, baseline):
    dense = detect(images, every_frame=True)
    assert sum(detections.interpolated.all() for detections in baseline) > 10
    assert not any(detections.interpolated.all() for detections in dense)
    assert (compute_best_ious(dense, baseline) > 0.5).mean() > 0.95


def test_the_accurate_preset_gives_one_box_for_each_object(images, baseline):
    accurate = detect(images[:4], preset="accurate")
    assert compute_best_ious(baseline[:4], accurate).min() > 0.6
    assert compute_best_ious(accurate, baseline[:4]).min() > 0.5


def test_a_restored_pipeline_continues_exactly(images):
    first, second = Pipeline(device="cpu"), Pipeline(device="cpu")
    before = detect(images[:15], pipeline=first)
    second.restore(first.state())
    expected, actual = (
        [result.detections for result in pipeline.detect(images[15:], fps=10, carry_on=True)]
        for pipeline in (first, second)
    )
    assert_equal_detections(actual, expected)
    assert len(set(before[-1].tracks) & set(actual[0].tracks) - {0}) >= 3


def test_ignored_regions_and_classes_drop_boxes(images, baseline):
    left_half = np.array([[0, 0], [384, 0], [384, 576], [0, 576]])
    results = get_pipeline(classes=("person",)).detect(images[:8], fps=10, ignored=[left_half])
    detections = Detections.concatenate([result.detections for result in results])
    assert set(detections.names) == {"person"}
    assert detections.boxes[:, 2].min() > 384 > baseline[0].boxes[:, 2].min()


def test_a_static_scene_is_rarely_searched_and_keeps_its_objects(images):
    frames = detect([images[0]] * 200, fps=5)
    assert len(frames) == 200
    assert 3 <= sum(not frame.interpolated.all() for frame in frames) <= 6
    assert min(map(len, frames)) >= 3
    assert set(frames[10].tracks) == set(frames[-1].tracks) - {0}


@pytest.mark.parametrize("start", [31, 35, 38])
def test_an_object_in_three_frames_is_tracked_then_and_at_no_other_time(images, empty_image, start):
    clip = [empty_image] * start + images[20:23] + [empty_image] * 12
    frames = detect(clip, fps=25, classes=("person",))
    assert len(set(frames[start + 1].tracks) - set(frames[10].tracks) - {0}) >= 2
    assert len(frames[start - 7]) == len(frames[-1]) == len(frames[10])


def test_duplicated_frames_repeat_their_results(images, baseline):
    frames = detect([image for image in images[::3] for _ in range(8)], fps=80 / 3)
    assert sum(not frame.interpolated.all() for frame in frames) <= 11
    assert (compute_best_ious(baseline[::3], frames[7::8]) > 0.5).mean() > 0.9
    assert sum(span > 100 for span in compute_track_spans(frames)) >= 2


def test_time_lapse_video_keeps_its_tracks(images, baseline):
    frames = detect(images[::3], fps=30)
    assert (compute_best_ious(baseline[::3], frames) > 0.5).mean() > 0.8  # two people merge
    assert sum(span > 100 for span in compute_track_spans(frames)) >= 2


def test_a_pan_moves_no_track(images):
    offsets = np.clip((np.arange(50) - 15) * 12, 0, 180)
    frames = detect([images[0][:, offset : offset + 560] for offset in offsets])
    assert frames[5].tracks.any()
    assert frames[-1].tracks.any()
    assert max(compute_track_spans(frames)) < 20


def test_a_sideways_camera_is_refused_with_the_rotation_that_corrects_it(images):
    with pytest.raises(FgbrError, match="rotate it by 90 degrees") as error:
        detect([np.rot90(image) for image in images * 2])
    assert error.value.parameter == "rotate"


def test_boxes_follow_camera_jitter_between_detection_frames(images, baseline):
    shifts = np.random.default_rng(0).integers(-6, 7, (FRAME_COUNT, 2))
    frames = detect([np.roll(a, b[::-1], (0, 1)) for a, b in zip(images, shifts, strict=True)])
    expected = [
        Detections.create(frame.boxes + np.tile(shift, 2), frame.scores)
        for frame, shift in zip(baseline, shifts, strict=True)
    ]
    assert compute_best_ious(expected[5:], frames[5:]).mean() > 0.8


def test_people_20_pixels_tall_are_detected_in_1080p(images, baseline):
    people = [each[(each.labels == 0) & (each.scores > 0.55)] for each in baseline]
    zoom = 20 / np.median([np.diff(box[1::2]) for box in Detections.concatenate(people).boxes])

    def shrink_into_1080p(image):
        small = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        height, width, _ = small.shape
        return np.pad(small, [(400, 680 - height), (800, 1120 - width), (0, 0)], "edge")

    expected = [Detections.create(each.boxes * zoom + (800, 400, 800, 400)) for each in people]
    assert (compute_best_ious(expected, detect(map(shrink_into_1080p, images))) > 0.4).mean() > 0.5


@pytest.mark.parametrize("size", [0, 100, 100_000])
def test_damaged_weights_get_a_message(tmp_path, size):
    (weights := tmp_path / "cut.fgbr").write_bytes(get_weights_path(None).read_bytes()[:size])
    with pytest.raises(FgbrError, match=r"cut\.fgbr: not an fgbr weights file"):
        detect(SAMPLE, weights=weights)


def test_detect_opens_no_connection_and_loads_neither_torch_nor_telemetry(tmp_path):
    script = """if True:
        import atexit, sys
        calls, names = [], ("torch", "openvino_telemetry")
        sys.addaudithook(lambda event, _: event.startswith("socket.") and calls.append(event))
        atexit.register(lambda: print(calls, [name for name in names if sys.modules.get(name)]))
        from fgbr_cli.cli.main import main
        main()"""
    arguments = "detect", SAMPLE, "--end", "1", "--device", "cpu", "-o", tmp_path / "out.json"
    process = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
    assert (process.returncode, process.stdout) == (0, b"[] []\n")


@pytest.mark.parametrize("name", ["gating", "refining", "classifying"])
def test_the_shipped_weights_cannot_saturate_a_processor_without_vnni(name):
    """Such a processor adds two products of a pixel and a weight in 16 bits."""
    graphs = Weights.load(get_weights_path(None)).graphs
    xml, parameters = graphs[f"{name}.xml"].tobytes(), ov.Tensor(graphs[f"{name}.bin"])
    constants = (
        op for op in ov.Core().read_model(xml, parameters).get_ops() if hasattr(op, "data")
    )
    kernels = [op.data for op in constants if op.data.dtype == np.int8 and op.data.ndim == 4]
    assert len(kernels) > 10
    assert 2 * 255 * max(abs(kernel.astype(int)).max() for kernel in kernels) < 2**15
