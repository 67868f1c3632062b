"""CUDA against the CPU. These run only where there is a device."""

import numpy as np
import pytest
import torch
from videos import SAMPLE

from fgbr_cli import Pipeline, VideoReader
from fgbr_cli.background.model import BackgroundModel
from fgbr_cli.geometry.boxes import compute_iou

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


def detect_in_sample(device, preset):
    pipeline = Pipeline(engine="torch", device=device, preset=preset)
    with VideoReader(SAMPLE, end=2) as video:
        return [result.detections for result in pipeline.detect(video)]


@pytest.mark.parametrize("preset", ["fast", "default", "accurate"])
def test_cuda_finds_the_boxes_that_the_cpu_does(preset):
    frames = zip(detect_in_sample("cpu", preset), detect_in_sample("cuda", preset), strict=True)
    ious = np.concatenate(
        [
            compute_iou(expected.boxes[expected.scores > 0.5, None], actual.boxes).max(1, initial=0)
            for expected, actual in frames
        ]
    )
    assert len(ious) >= 30
    assert ious.mean() > 0.95


def test_the_background_of_a_jittering_camera_is_the_same_on_cuda():
    shifts = np.random.default_rng(0).integers(-6, 7, (20, 2))
    with VideoReader(SAMPLE, end=2) as video:
        images = [np.roll(f.picture.rgb(), s, (0, 1)) for f, s in zip(video, shifts, strict=False)]
    models = [BackgroundModel(images[:5], device=device) for device in (None, "cuda")]
    for index, image in enumerate(images):
        expected, actual = (model.update(image, index / 10) for model in models)
    assert models[1].camera_jittering
    assert np.abs(expected.astype(int) - actual.cpu().numpy()).mean() < 0.5
