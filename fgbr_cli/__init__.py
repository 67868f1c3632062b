"""Detect, track and count objects in fixed-camera video."""

import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fgbr_cli.errors import FgbrError
    from fgbr_cli.pipeline.pipeline import Pipeline
    from fgbr_cli.video.reader import VideoReader

__all__ = ["FgbrError", "Pipeline", "VideoReader"]

# These libraries read their switches on import, and nothing may leave the machine.
os.environ.update(
    OPENVINO_TELEMETRY_OPTOUT="1", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1"
)
# Releases of openvino-telemetry before 2026.5 ignore the opt-out. OpenVINO and NNCF use their own
# stubs when this import fails.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
# OpenCV then refuses a huge image before allocating it, and leaves the message to fgbr.
os.environ.setdefault("OPENCV_IO_MAX_IMAGE_PIXELS", str(8192 * 8192))
os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")

_MODULE_BY_NAME = {
    "FgbrError": "errors",
    "Pipeline": "pipeline.pipeline",
    "VideoReader": "video.reader",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `fgbr --help` does not wait for NumPy."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)
