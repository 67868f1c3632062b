"""The interface of an inference engine, and the choice of one."""

import ctypes
import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Protocol

from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.weights import Weights
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.structures import Array, Picture, Size

DeviceImage = Any  # (height, width, 3) uint8 RGB: a NumPy array, or a tensor on `Engine.device`

SHARED_DEVICE_PREFIX = "shared:"  # of the device that a batch gives its workers; see SharedEngine

_logger = logging.getLogger(__name__)


class Engine(Protocol):
    """Runs the networks on batches. Batching changes results only by rounding."""

    device: Any  # the torch device that holds images and backgrounds, or None for NumPy
    worker_count: int  # threads that should call it at once
    max_batch_size: int  # frames that one call should have

    def load_models(self, input_sizes: Sequence[Size]) -> None:
        """Do now the loading that inferences on `input_sizes` would otherwise wait for."""

    def upload(self, image: Array) -> DeviceImage: ...

    def download(self, image: DeviceImage) -> Array: ...

    def convert_picture(self, picture: Picture, size: Size) -> DeviceImage | None:
        """Return a frame as RGB of `size`, or None if the caller must convert it on the CPU."""

    def compute_foreground(self, image: DeviceImage, background: DeviceImage) -> DeviceImage:
        """Return the absolute difference of two images of one size."""

    def create_canvas(self, size: Size) -> DeviceImage:
        """Return a black image."""

    def flip(self, image: DeviceImage) -> DeviceImage: ...

    def resize(self, image: DeviceImage, size: Size) -> DeviceImage: ...

    def crop(self, image: DeviceImage, window: Array, side: int) -> DeviceImage:
        """Resample a (4,) `window`, in fractions of the image's size, to `side` by `side`."""

    def run_gating(
        self, images: Sequence[DeviceImage], foregrounds: Sequence[DeviceImage], min_logit: float
    ) -> list[tuple[Array, Array, Array]]:
        """Run the first stage on images that may differ in size.

        Returns, for each image, the anchors that have a class logit above `min_logit`: their (n,)
        indices, (n, classes) logits and (n, 4) box deltas.
        """

    def run_refining(
        self,
        images: Sequence[DeviceImage],
        backgrounds: Sequence[DeviceImage],
        windows: Array,
        batch_indices: Array,
    ) -> tuple[Array, Array]:
        """Run the second stage, and return (n, classes) logits and (n, 4) box deltas.

        `windows` are (n, 4) boxes in fractions of a frame's size, with n at least 1.
        `batch_indices` are the (n,) ascending indices of their images and backgrounds.
        """

    def run_classifying(self, crops: Array) -> Array:
        """Return (n, len(CLASSES)) logits for (n, side, side, 3) uint8 RGB crops."""


def create_engine(weights: Weights, settings: DetectionSettings) -> Engine:
    """Return the CPU engine of `settings`. `pipeline.engines.select_engine` considers GPUs too."""
    thread_count = settings.threads or count_usable_cores()
    has_graphs = "gating.xml" in weights.graphs  # `train --no-int8` keeps only the classifier's
    if settings.engine == "torch" or (settings.engine == "auto" and not has_graphs):
        import torch

        from fgbr_cli.inference.torch_engine import TorchEngine

        return TorchEngine(weights, torch.device("cpu"), thread_count)
    from fgbr_cli.inference.openvino_engine import OpenVinoEngine

    return OpenVinoEngine(weights, thread_count)


def count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def is_cuda_selected(settings: DetectionSettings) -> bool:
    """For "auto", check for the driver first, because importing torch takes seconds."""
    if settings.device != "auto":
        if settings.engine == "openvino" and settings.device != "cpu":
            message = "the openvino engine runs only on the CPU, and CUDA needs the torch engine"
            raise FgbrError(message, parameter="engine")
        return settings.device != "cpu"
    if settings.engine == "openvino":
        return False
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    if find_spec("torch") is None or find_spec("timm") is None:
        return False
    try:
        import torch

        if not torch.cuda.is_available():
            return False
        import_module("timm")
    except Exception as error:  # such as a missing CUDA library, or a mismatched torchvision
        _logger.warning("torch or timm cannot be imported: %s; using the CPU", error)
        return False
    return True
