"""Whole streams through the GPU's code path, on torch's CPU device."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from cuda_emulation import GPU, emulate_gpu
from videos import read_sample_frames, write_video

from fgbr_cli import Pipeline, VideoReader
from fgbr_cli.background import bs_rnn_torch
from fgbr_cli.inference import torch_conversion, torch_engine
from fgbr_cli.models.tensors import upload_arrays
from fgbr_cli.settings.background import BackgroundSettings
from fgbr_cli.settings.detection import PipelineSettings

pytestmark = pytest.mark.slow

FRAME_COUNT = 8
WIDTH, HEIGHT = 256, 128
TUNING = PipelineSettings(background=BackgroundSettings(still_update_interval=0))


def read_frames():
    return [frame[64 : 64 + HEIGHT, -WIDTH:] for frame in read_sample_frames()[:FRAME_COUNT]]


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("gpu") / "clip.mp4"
    return write_video(path, read_frames(), fps=10)


def create_pipeline(max_batch_size, every_frame):
    """Return a pipeline on the emulated GPU, and the list of its first-stage batch sizes."""
    pipeline, batch_sizes = Pipeline(every_frame=every_frame, tuning=TUNING), []
    recipe = replace(pipeline.weights.recipe, pixels=WIDTH * HEIGHT)
    pipeline.weights = replace(pipeline.weights, recipe=recipe)
    pipeline.engine = engine = torch_engine.TorchEngine(pipeline.weights, GPU, 1)
    run_gating = engine.run_gating

    def record_batch_size(images, *arguments):
        batch_sizes.append(len(images))
        return run_gating(images, *arguments)

    engine.max_batch_size, engine.run_gating = max_batch_size, record_batch_size
    return pipeline, batch_sizes


def detect_in_stream(pipeline, path):
    with VideoReader(path) as video:
        stream = pipeline.open_stream(video.source)
        results = [result for frame in video for result in stream.submit(frame)] + stream.flush()
    return [result.detections for result in results]


@pytest.mark.parametrize(("every_frame", "stream_count"), [(True, 1), (False, 2)])
def test_batch_size_and_stream_count_do_not_change_results(
    every_frame, stream_count, video_path, monkeypatch
):
    captured_graphs = emulate_gpu(monkeypatch)
    expected_frames = detect_in_stream(create_pipeline(1, every_frame)[0], video_path)
    pipeline, batch_sizes = create_pipeline(16, every_frame)
    with ThreadPoolExecutor(stream_count) as executor:
        streams = list(executor.map(detect_in_stream, [pipeline] * stream_count, [video_path] * 2))
    assert captured_graphs and len(expected_frames[-1]) > 1 and max(batch_sizes) > 1
    if stream_count == 1:
        assert batch_sizes == [5, 3]
    for frames in streams:
        for actual, expected in zip(frames, expected_frames, strict=True):
            assert actual.tracks.tolist() == expected.tracks.tolist()
            assert actual.labels.tolist() == expected.labels.tolist()
            np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.05)
            np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-3)


def test_each_frame_is_uploaded_once(video_path, monkeypatch):
    emulate_gpu(monkeypatch)
    pipeline, _ = create_pipeline(1, every_frame=True)
    list(pipeline.detect(read_frames()[:1], fps=10))  # starts the background
    uploads, downloads, download = Counter(), Counter(), pipeline.engine.download
    names = {(HEIGHT, WIDTH, 3): "image", (HEIGHT, WIDTH): "mask"}

    def count_upload(arrays, device):
        uploads["planes" if len(arrays) == 3 else names.get(arrays[0].shape, "other")] += 1
        return upload_arrays(arrays, device)

    def count_download(tensor):
        downloads[names.get(tensor.shape, "other")] += 1
        return download(tensor)

    for module in torch_conversion, torch_engine, bs_rnn_torch:
        monkeypatch.setattr(module, "upload_arrays", count_upload)
    pipeline.engine.download = count_download
    list(pipeline.detect(video_path, carry_on=True))
    step_count = 1  # of the background, in 0.8 s
    assert (uploads["planes"], uploads["image"]) == (FRAME_COUNT, 0)
    assert uploads["mask"] <= step_count
    assert downloads["image"] == FRAME_COUNT + 1 + step_count  # frames and backgrounds
    # Windows for the second stage and each stage's table, with a margin for vehicles' crops.
    assert uploads["other"] <= FRAME_COUNT + 4 and downloads["other"] <= 2 * FRAME_COUNT + 3
