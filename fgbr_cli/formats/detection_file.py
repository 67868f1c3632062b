"""The reader and writer interfaces of detection files, and conversions shared by the formats."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import numpy as np

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats.text import translate_read_errors
from fgbr_cli.settings.classes import COLORS, LABELS
from fgbr_cli.settings.formats import LIMITS
from fgbr_cli.structures import Array, Detections, FrameResult, Source, Summary

_COLOR_NAMES = ("", *COLORS[1:])
_COLOR_TEXTS = np.array(
    [[f"{upper}/{lower}".removesuffix("/") for lower in _COLOR_NAMES] for upper in _COLOR_NAMES],
    object,
)


class Writer(Protocol):
    def write(self, result: FrameResult) -> None:
        """Append a frame. Frame numbers must increase."""

    def close(self, summary: Summary) -> None:
        """Finish the file. The stream stays open."""


@dataclass(frozen=True)
class DetectionFile:
    """Saved detections. Each iteration reads the file again and yields its frames in order."""

    path: Path
    format: str
    source: Source  # 0 by 0 pixels if the file does not store the frame size
    summary: Summary
    read_frames: Callable[[], Iterator[FrameResult]]
    tracked: bool = True  # False if the file is known to have no track ids

    def __iter__(self) -> Iterator[FrameResult]:
        with translate_read_errors(self.path):
            yield from self.read_frames()


def round_boxes(boxes: Array) -> Array:
    """Round (n, 4) x1, y1, x2, y2 boxes to 0.1 px, as float64."""
    return np.rint(boxes * np.float64(10)) / 10


def round_scores(detections: Detections) -> list[float]:
    return (np.rint(detections.scores * np.float64(1e4)) / 1e4).tolist()


def convert_to_xywh(boxes: Array, origin: int = 0) -> Array:
    """Convert corners to left, top, width, height, to 0.1 px. `origin` is the first pixel index."""
    tenths = np.rint(boxes * np.float64(10))
    tenths[:, 2:] -= tenths[:, :2]
    tenths[:, :2] += 10 * origin
    return tenths / 10


def convert_to_xyxy(boxes: Array, origin: int = 0) -> Array:
    """The inverse of `convert_to_xywh`."""
    top_left = boxes[:, :2] - origin
    return np.hstack([top_left, top_left + boxes[:, 2:]])


def format_colors(detections: Detections) -> list[str]:
    """Return "red", "red/blue" (upper/lower clothing), "/blue" or "" for each detection."""
    return _COLOR_TEXTS[detections.colors[:, 0], detections.colors[:, 1]].tolist()


@lru_cache(maxsize=1024)
def parse_colors(text: str) -> int:
    """Parse an item of `format_colors` to one integer, for `unpack_colors`."""
    upper, _, lower = (name.strip() for name in text.lower().partition("/"))
    if upper not in _COLOR_NAMES or lower not in _COLOR_NAMES:
        raise ValueError(f"the colors {text!r} are not among {', '.join(COLORS[1:])}")
    return _COLOR_NAMES.index(upper) + 256 * _COLOR_NAMES.index(lower)


def unpack_colors(packed: Array | list[int]) -> Array:
    """Convert n results of `parse_colors` to (n, 2) uint8 indices into COLORS."""
    return np.array(packed, "<u2").view(np.uint8).reshape(-1, 2)


@lru_cache(maxsize=1024)
def parse_label(name: str) -> int:
    """Return the index of `name` in LABELS."""
    if (normalized := name.strip().lower()) not in LABELS:
        raise ValueError(f"the label {name!r} is not one of {', '.join(LABELS)}")
    return LABELS.index(normalized)


def require_fps(fps: float | None, path: Path) -> float:
    if fps is None:
        raise FgbrError(
            "stores no times, so the video's frame rate is required",
            path=path,
            parameter="fps",
        )
    return fps


def check_range(values: Array, name: str = "coordinate") -> Array:
    """Return `values`, or raise `ValueError` if one is NaN or beyond the coordinate limit."""
    if not np.abs(values).max(initial=0) <= LIMITS.max_coordinate:
        extreme = values.flat[np.abs(values).argmax()]
        raise ValueError(
            f"{extreme:g} is not a {name} within the limit of {LIMITS.max_coordinate:,.0f}"
        )
    return values
