"""The choice of an engine. A GPU is used only after it has passed a self-check."""

import logging

from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.engine import (
    SHARED_DEVICE_PREFIX,
    Engine,
    create_engine,
    is_cuda_selected,
)
from fgbr_cli.inference.weights import Weights
from fgbr_cli.settings.detection import DetectionSettings

_logger = logging.getLogger(__name__)


def select_engine(weights: Weights, settings: DetectionSettings) -> Engine:
    """With the device "auto", a GPU that does not work gives a warning and a CPU engine."""
    if settings.device.startswith(SHARED_DEVICE_PREFIX):
        from fgbr_cli.inference.shared_engine import SharedEngine

        return SharedEngine(weights, settings.device)
    if is_cuda_selected(settings):
        from fgbr_cli.pipeline.device_check import create_gpu_engine

        try:
            return create_gpu_engine(weights, settings)
        except FgbrError as error:
            if settings.device != "auto":
                raise
            _logger.warning("%s; using the CPU", error.message)
    return create_engine(weights, settings)
