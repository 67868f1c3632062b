import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from format_samples import (
    CAR,
    DETRAC,
    MOT,
    create_results,
    write_file,
    write_results,
)

from fgbr_cli.analysis.metrics.report import evaluate
from fgbr_cli.analysis.metrics.rules import build_comparison
from fgbr_cli.analysis.metrics.tracks import score_tracks
from fgbr_cli.structures import Detections, LabelledFrame, Labels

FRAME_COUNT = 40


def score_files(truth, result):
    return evaluate([(truth, result)], conf=0.5).sections["tracks"][0]


def test_an_id_switch_halfway(tmp_path):
    truth = write_file(tmp_path / "gt.txt", "".join(f"{n},1,1,1,9,9,1,1,1\n" for n in range(1, 5)))
    results = create_results(*(Detections.create([[0, 0, 9, 9]], tracks=n) for n in (4, 4, 6, 6)))
    row = score_files(truth, write_results(tmp_path / "a.json", results))
    assert (row["mota"], row["idf1"], row["id_switches"]) == (0.75, 0.5, 1)
    assert (row["deta"], row["assa"], row["hota"]) == pytest.approx((1, 0.5, 0.5**0.5))


def test_mot_rules_select_the_tracks_to_score(tmp_path):
    """The occluded person is a miss; only the box on the reflection is ignored."""
    detections = Detections.create([[x, 20, x + 20, 70] for x in (10, 200, 300)], tracks=[1, 2, 3])
    result = write_results(tmp_path / "a.txt", create_results(detections, detections[:1]))
    row = score_files(write_file(tmp_path / "gt.txt", MOT), result)
    assert (row["misses"], row["false_positives"]) == (1, 1)


def test_unconfirmed_boxes_and_ignored_regions_do_not_count(tmp_path):
    boxes = [[10, 20, 50, 50], [510, 10, 550, 50], [700, 10, 750, 50]]
    result = write_results(
        tmp_path / "a.json", create_results(Detections.create(boxes, 1, CAR, [1, 2, 0]))
    )
    row = score_files(write_file(tmp_path / "a.xml", DETRAC), result)
    assert (row["misses"], row["false_positives"]) == (2, 0)


def test_an_id_used_twice_in_a_frame_is_reported(tmp_path):
    result = write_file(tmp_path / "a.txt", "1,3,1,1,5,5,1,-1,-1,-1\n1,3,50,1,5,5,1,-1,-1,-1\n")
    report = evaluate([(write_file(tmp_path / "gt.txt", MOT), result)], conf=0.5)
    assert "tracks" not in report.sections
    assert "frame 1 of the result has one track id twice" in report.warnings[-1]


def test_too_many_boxes_in_a_frame_leave_the_box_scores(tmp_path):
    boxes = Detections.create(np.tile([0, 0, 5, 5], (5001, 1)), tracks=np.arange(1, 5002))
    result = write_results(tmp_path / "a.txt", create_results(boxes))
    report = evaluate([(write_file(tmp_path / "gt.txt", MOT), result)], conf=0.5)
    assert list(report.sections) == ["boxes"]
    assert "limit of 5,000" in report.warnings[-1]


@pytest.mark.slow
def test_memory_is_linear_in_the_number_of_tracks():
    boxes = [[10 * index, 0, 10 * index + 12, 9] for index in range(100)]
    peaks = []
    for frame_count in (1, 8, 80):  # the first run imports SciPy
        frames = [
            Detections.create(boxes, tracks=100 * index + np.arange(1, 101))
            for index in range(frame_count)
        ]
        labelled = {n: LabelledFrame(each, each.boxes[:0]) for n, each in enumerate(frames, 1)}
        comparison = build_comparison(Labels(Path(), labelled), create_results(*frames))
        tracemalloc.start()
        assert score_tracks(comparison).compute_metrics()["idf1"] == 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 12 * peaks[1]


def write_crowd(directory, name, seed):
    """Write overlapping objects of many classes, and tracks with misses and id switches."""
    rng = np.random.default_rng(seed)
    # Columns 7 and 8 of each true track: whether it is considered, and its class.
    flags = ["1,1"] * 8 + ["0,1", "0,7", "0,12", "0,6", "0,3", "0,9"]
    count = len(flags)
    start_boxes = np.tile(rng.uniform(0, 40, (count, 2)), 2) + np.array([0, 0, 40, 80])
    velocities, track_ids = np.tile(rng.normal(0, 1, (count, 2)), 2), np.arange(1, count + 1)
    lines, frames = [], []
    for number in range(1, FRAME_COUNT + 1):
        boxes = start_boxes + number * velocities
        for index in np.flatnonzero(rng.random(count) < (0.9 if number % 13 else 0)):
            x1, y1, x2, y2 = boxes[index]
            box = f"{x1 + 1},{y1 + 1},{x2 - x1},{y2 - y1}"
            lines.append(f"{number},{index + 1},{box},{flags[index]},{rng.random()}\n")
        track_ids = track_ids + count * (rng.random(count) < 0.05)
        predictions = Detections.create(boxes + rng.normal(0, 3, boxes.shape), tracks=track_ids)
        frames.append(predictions[rng.random(count) < (0.8 if number % 9 else 0)])
    truth = write_file(directory / f"true/{name}/gt/gt.txt", "".join(lines))
    return truth, write_results(
        directory / f"trackers/fgbr/data/{name}.txt", create_results(*frames)
    )


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", ["MOT17", "MOT20"])
def test_trackeval_reads_the_files_and_agrees(tmp_path, benchmark):
    trackeval = pytest.importorskip("trackeval")
    names = [f"{benchmark}-0{index}" for index in range(3)]
    pairs = [write_crowd(tmp_path, name, seed) for seed, name in enumerate(names)]
    dataset = trackeval.datasets.MotChallenge2DBox(
        {
            "BENCHMARK": benchmark,
            "GT_FOLDER": str(tmp_path / "true"),
            "TRACKERS_FOLDER": str(tmp_path / "trackers"),
            "SKIP_SPLIT_FOL": True,
            "SEQ_INFO": dict.fromkeys(names, FRAME_COUNT),
        }
    )
    raw_sequences = [dataset.get_raw_seq_data("fgbr", name) for name in names]
    sequences = [dataset.get_preprocessed_seq_data(each, "pedestrian") for each in raw_sequences]
    rows = evaluate(pairs, conf=0.5).sections["tracks"]
    keys_by_metric = {
        "HOTA": {"hota": "HOTA", "deta": "DetA", "assa": "AssA"},
        "Identity": {"idf1": "IDF1"},
        "CLEAR": {
            "mota": "MOTA",
            "id_switches": "IDSW",
            "misses": "CLR_FN",
            "false_positives": "CLR_FP",
        },
    }
    for metric_name, keys in keys_by_metric.items():
        metric = getattr(trackeval.metrics, metric_name)()
        expected = [metric.eval_sequence(each) for each in sequences]
        expected.append(metric.combine_sequences(dict(enumerate(expected))))
        for key, trackeval_key in keys.items():
            values = [np.mean(each[trackeval_key]) for each in expected]
            assert [row[key] for row in rows] == pytest.approx(values, abs=1e-9), key
