"""The process that runs a GPU's networks for all workers, on torch's CPU device."""

import json
import pickle
import subprocess
import sys
from contextlib import closing
from functools import partial

import numpy as np
import pytest
import torch
from videos import read_sample_frames

from fgbr_cli.batch import inference_server
from fgbr_cli.batch.inference_server import Call, InferenceServers, run_calls
from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.torch_engine import TorchEngine
from fgbr_cli.inference.weights import Weights, get_weights_path
from fgbr_cli.pipeline.pipeline import Pipeline
from fgbr_cli.settings.detection import DetectionSettings

pytestmark = pytest.mark.slow


def test_calls_that_share_a_batch_get_their_own_rows():
    weights = Weights.load(get_weights_path(None))
    engine, side = TorchEngine(weights, torch.device("cpu"), 1), weights.recipe.crop
    images = np.array(
        [frame[64 : 64 + side, 160 : 160 + side] for frame in read_sample_frames()[::10]]
    )
    for operation in (("gating", -np.inf), ("refining",)):
        calls = [Call(None, operation, (part, part)) for part in (images[:1], images[1:])]
        for call, rows in zip(calls, run_calls(engine, calls), strict=True):
            (expected_rows,) = run_calls(engine, [call])
            assert len(rows) == len(call.batches[0])
            for row, expected in zip(rows, expected_rows, strict=True):
                np.testing.assert_allclose(row[1], expected[1], atol=1e-3)


def test_workers_share_one_server(fgbr, write_recording, monkeypatch, tmp_path):
    monkeypatch.setattr(inference_server, "list_gpu_devices", lambda detection: ["cpu"])
    paths = [write_recording(tmp_path / "in" / f"{first}.mp4", first, 3) for first in (0, 9)]
    result = fgbr("batch", tmp_path / "in", "-o", tmp_path / "out", "-j", 2, "--preset", "fast")
    assert result.exit_code == 0, result.stderr
    pipeline = Pipeline(engine="torch", device="cpu", preset="fast", threads=1)
    for path in paths:
        saved = json.loads((tmp_path / "out" / f"{path.name}.json").read_text())["frames"][-1]
        expected = list(pipeline.detect(path))[-1].detections
        boxes = np.array([each["box"] for each in saved["detections"] if each["score"] > 0.6])
        assert len(boxes) > 0
        assert abs(boxes[:, None] - expected.boxes).max(2).min(1).max() < 0.5


def test_a_gpu_that_cannot_start_is_left_out_unless_it_was_named(monkeypatch, caplog):
    monkeypatch.setattr(inference_server, "list_gpu_devices", lambda detection: ["cuda:99"])
    reply = pickle.dumps(FgbrError("device cuda:99 failed its self-check", parameter="device"))
    program = f"import sys; sys.stdout.buffer.write({reply!r})"
    start = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    monkeypatch.setattr(
        inference_server, "start_child_process", lambda *_: start([sys.executable, "-c", program])
    )
    with closing(InferenceServers(DetectionSettings())) as servers:
        assert servers.get_worker_device(0) == "cpu"
    assert "cuda:99 failed" in caplog.text
    with pytest.raises(FgbrError, match="cuda:99 failed"):
        InferenceServers(DetectionSettings(device="cuda:99"))
