"""The INT8 OpenVINO graphs, exported from the torch modules that were trained."""

import io
import logging
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import cv2
import nncf
import numpy as np
import openvino as ov
import torch

from fgbr_cli.detection.anchors import compute_input_size
from fgbr_cli.geometry.boxes import scale_boxes
from fgbr_cli.geometry.transforms import extract_crops
from fgbr_cli.inference.weights import Weights
from fgbr_cli.models.fgbr_net import FgbrNet
from fgbr_cli.settings.training import Recipe
from fgbr_cli.structures import Array
from fgbr_cli.training.datasets import Example
from fgbr_cli.video.images import read_image

CALIBRATION_IMAGE_COUNT = 120
CALIBRATION_CROP_COUNT = 16  # from each image
NETWORK_NAMES = ("gating", "refining", "classifying")

Inputs = tuple[Array, ...]


class _StageAdapter(torch.nn.Module):
    """Gives a stage two (B, H, W, 3) uint8 inputs."""

    def __init__(self, stage: torch.nn.Module) -> None:
        super().__init__()
        self.stage = stage

    def forward(self, first: torch.Tensor, second: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.stage(first.permute(0, 3, 1, 2).float(), second.permute(0, 3, 1, 2).float())


class _ClassifierAdapter(torch.nn.Module):
    """Gives the classifier one (K, S, S, 3) uint8 input."""

    def __init__(self, classifier: torch.nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, crops: torch.Tensor) -> torch.Tensor:
        return self.classifier(crops.permute(0, 3, 1, 2).float())


def add_int8_graphs(weights: Weights, examples: Sequence[Example]) -> Weights:
    """Add the graphs that `weights` lacks, with activation ranges calibrated on `examples`."""
    nncf.set_log_level(logging.ERROR)
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # warns without CUDA
    net = FgbrNet(weights.recipe).load_arrays(weights.parameters).eval()
    candidates = [example for example in examples if len(example.truth.objects)]
    # The blank foregrounds of stills would make the gate's ranges too narrow for video.
    candidates = [example for example in candidates if example.background] or candidates
    indices = np.random.default_rng(0).permutation(len(candidates))[:CALIBRATION_IMAGE_COUNT]
    inputs = [_build_inputs(candidates[index], weights.recipe) for index in indices]
    graphs = dict(weights.graphs)
    for name, samples in zip(NETWORK_NAMES, zip(*inputs, strict=True), strict=True):
        if (network := getattr(net, name)) is None or f"{name}.xml" in graphs:
            continue
        adapter = _ClassifierAdapter(network) if name == "classifying" else _StageAdapter(network)
        shape = [1, -1, -1, 3] if name == "gating" else [-1, *samples[0][0].shape[1:]]
        model = _quantize_network(adapter, samples, shape)
        with tempfile.TemporaryDirectory() as directory:
            ov.save_model(model, Path(directory, f"{name}.xml"), compress_to_fp16=False)
            graphs |= {path.name: np.fromfile(path, np.uint8) for path in Path(directory).iterdir()}
    return replace(weights, graphs=graphs)


def _build_inputs(example: Example, recipe: Recipe) -> tuple[Inputs, Inputs, Inputs]:
    """Return the inputs of each network in NETWORK_NAMES."""
    image = read_image(example.image)
    source_size = example.size or (image.shape[1], image.shape[0])
    size = compute_input_size(source_size, recipe.pixels, recipe)
    frame = cv2.resize(image, size)
    background = cv2.resize(read_image(example.background), size) if example.background else frame
    boxes = np.resize(example.truth.objects.boxes, (CALIBRATION_CROP_COUNT, 4))
    boxes = boxes / np.tile(source_size, 2)
    windows = scale_boxes(boxes, recipe.context)
    classifier_windows = scale_boxes(boxes, recipe.classifier_context)
    return (
        (frame[None], cv2.absdiff(frame, background)[None]),
        tuple(extract_crops(source, windows, recipe.crop) for source in (image, background)),
        (extract_crops(image, classifier_windows[:4], recipe.classifier_crop),),
    )


def _quantize_network(
    net: torch.nn.Module, samples: Sequence[Inputs], shape: list[int]
) -> ov.Model:
    example_input = tuple(map(torch.from_numpy, samples[0]))
    input_specs = [(shape, np.uint8)] * len(example_input)
    # The tracer warns about constant shapes, and NNCF prints its progress to standard output.
    with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
        model = ov.convert_model(net, example_input=example_input, input=input_specs)
        return nncf.quantize(
            model,
            nncf.Dataset(list(samples), list),
            preset=nncf.QuantizationPreset.MIXED,
            subset_size=len(samples),
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                # Weights get seven bits: with eight, sums saturate on processors without VNNI.
                overflow_fix=nncf.OverflowFix.ENABLE,
                # Bias correction doubles the time, and moves the outputs further from torch's.
                disable_bias_correction=True,
            ),
            ignored_scope=nncf.IgnoredScope(patterns=[r".*heads\.\d+\.predict.*"], validate=False),
        )
