"""The values that pass between the stages.

Boxes are (n, 4) float32 arrays of x1, y1, x2, y2 in 0-based pixels of the frame as displayed.
Images are (height, width, 3) uint8 RGB, or (height, width) uint8 gray. Sizes are (width, height).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fgbr_cli.settings.classes import CLASSES, LABELS

Array = NDArray[Any]
Record = Any  # one element of a structured array
Size = tuple[int, int]

NO_TRACK = 0


@dataclass(frozen=True)
class Provenance:
    """What produced a set of detections. The field names are keys of the saved files."""

    version: str  # of fgbr
    weights: str  # the start of the weights file's SHA-256 digest
    conf: float  # boxes with lower scores were dropped
    classes: tuple[str, ...]  # that were searched for; ("object",) for proposals
    preset: str = "default"
    every_frame: bool = False
    start: float | None = None  # seconds; this and the next three are the reader's options
    end: float | None = None
    fps: float | None = None
    rotate: int = 0  # degrees clockwise


@dataclass(frozen=True)
class Source:
    """A recording. `frames` and `fps` come from its header, and only timestamps are trusted."""

    path: str
    width: int
    height: int
    start_time: datetime | None = None
    fps: float | None = None
    frames: int | None = None
    fps_assumed: bool = False  # the recording states no timing, so times rest on a default rate
    recording_id: str | None = None  # a fingerprint of the content; None if it is not a file
    provenance: Provenance | None = None  # of detections that were saved with this source

    @property
    def size(self) -> Size:
        return self.width, self.height


class Picture(Protocol):
    """A frame's pixels, converted on request. Thread-safe; the returned arrays are read-only."""

    @property
    def size(self) -> Size:
        """The displayed size."""

    def rgb(self, size: Size | None = None) -> Array:
        """Return the (height, width, 3) image, at `size` or else at the displayed size."""

    def rgb_region(self, region: tuple[int, int, int, int], size: Size | None = None) -> Array:
        """Return a box inside the frame as an image of `size`, without converting the rest."""

    def gray(self, size: Size | None = None) -> Array:
        """Return the (height, width) luma, at `size` or else at the displayed size."""


@dataclass(frozen=True, slots=True)
class Frame:
    number: int  # from 1
    time: float  # seconds since the recording's first frame
    picture: Picture
    damaged: bool = False  # decoded with errors, so no model should be updated from it


@dataclass(frozen=True)
class Gap:
    """A segment that could not be read without errors, in seconds since the first frame."""

    start: float
    end: float
    reason: str


@dataclass(frozen=True)
class Summary:
    frames: int
    gaps: tuple[Gap, ...] = ()
    complete: bool = True  # False when the run was interrupted


@dataclass(frozen=True, slots=True)
class Detections:
    """The objects in one frame, one row each. Index it with a mask, indices or a slice."""

    boxes: Array  # (n, 4) float32
    scores: Array  # (n,) float32
    labels: Array  # (n,) int64 indices into LABELS
    tracks: Array  # (n,) int64 ids from 1, or NO_TRACK
    interpolated: Array  # (n,) bool
    colors: Array  # (n, 2) uint8 indices into COLORS: body or upper clothing, and lower clothing

    @classmethod
    def create(
        cls,
        boxes: ArrayLike = (),
        scores: ArrayLike = 1.0,
        labels: ArrayLike = 0,
        tracks: ArrayLike = NO_TRACK,
        interpolated: ArrayLike = False,
        colors: ArrayLike = 0,
    ) -> "Detections":
        """Build from array-like columns. A scalar applies to every box."""
        corners = np.asarray(boxes, np.float32).reshape(-1, 4)
        count = len(corners)
        return cls(
            corners,
            np.full(count, scores, np.float32),
            np.full(count, labels, np.int64),
            np.full(count, tracks, np.int64),
            np.full(count, interpolated, bool),
            np.full((count, 2), colors, np.uint8),
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"]) -> "Detections":
        columns = zip(*(part._get_columns() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns)) if parts else cls.create()

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Array | slice) -> "Detections":
        return Detections(*[column[rows] for column in self._get_columns()])

    @property
    def names(self) -> list[str]:
        return [LABELS[label] for label in self.labels.tolist()]

    def _get_columns(self) -> tuple[Array, ...]:
        return self.boxes, self.scores, self.labels, self.tracks, self.interpolated, self.colors


@dataclass(frozen=True, slots=True)
class FrameResult:
    number: int  # from 1
    time: float  # seconds since the recording's first frame
    detections: Detections
    frame: Frame | None = None  # only with `pictures=True`
    camera_moving: bool = False  # a pan or a zoom is in progress


@dataclass(frozen=True)
class LabelledFrame:
    objects: Detections
    ignored: Array  # (n, 4) regions where a detection is neither a true nor a false positive
    image: Path | None = None  # a still's own file; None for a frame of a video
    optional: Detections | None = None  # the ignored boxes that are objects, with their classes
    unscored: Array | None = None  # (n, 4) labelled objects of other classes, for track matching


@dataclass(frozen=True)
class Labels:
    """The true boxes of one recording, or of a set of stills."""

    path: Path  # the label file
    frames: dict[int, LabelledFrame] = field(repr=False)  # by frame number; the rest are unknown
    classes: tuple[str, ...] = CLASSES  # labelled wherever they appear; other classes are unknown
    video_path: Path | None = None  # or an image directory; None for stills or when not found
    rules: str = "coco"  # whose scoring rules apply: coco, detrac, mot or model
    fps: float | None = None  # replaces the video's own timing
    rotate: int = 0  # degrees clockwise by which the video was turned for labelling


def select_by_prefix(prefix: str, state: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries whose names start with `prefix`, with the prefix removed."""
    return {name.removeprefix(prefix): v for name, v in state.items() if name.startswith(prefix)}
