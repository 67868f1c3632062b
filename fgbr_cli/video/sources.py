"""The frame-source protocol, and a source over a caller's own arrays."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Protocol, TypeAlias, runtime_checkable

import numpy as np

from fgbr_cli.errors import FgbrError
from fgbr_cli.structures import Array, Frame, Gap, Source
from fgbr_cli.video.picture import DecodedPicture
from fgbr_cli.video.reader import VideoReader

ARRAY_SOURCE_NAME = "<frames>"


@runtime_checkable
class FrameSource(Protocol):
    """Frames of one size with increasing numbers and times: a file, a directory or arrays."""

    @property
    def source(self) -> Source:
        """The name and displayed frame size, known before iteration."""

    @property
    def gaps(self) -> list[Gap]:
        """The time ranges that could not be read, up to the latest frame."""

    def __iter__(self) -> Iterator[Frame]: ...


ArrayFrames: TypeAlias = Iterable[Array] | Iterable[tuple[float, Array]]
VideoInput: TypeAlias = str | os.PathLike[str] | FrameSource | ArrayFrames


class ArraySource:
    """A `FrameSource` over NumPy images. It can be iterated once.

    Args:
        frames: (height, width, 3) uint8 RGB or (height, width) uint8 gray arrays of one size, or
            (time in seconds, array) pairs with increasing times. Each array is copied, so the
            caller may reuse its buffer.
        fps: Frames per second. Required for bare arrays; with pairs it is only a hint.
    """

    def __init__(self, frames: ArrayFrames, fps: float | None = None) -> None:
        if fps is not None and not 0 < fps < math.inf:
            raise FgbrError(f"fps must be a finite number above 0, not {fps}")
        if isinstance(frames, np.ndarray) and frames.ndim == 3 and frames.shape[2] == 3:
            raise FgbrError(f"frames is one image of shape {frames.shape}; pass a list of images")
        self.gaps: list[Gap] = []
        self._fps = fps
        self._is_consumed = False
        items: Iterator[object] = iter(frames)
        try:
            first_item = next(items)
        except StopIteration:
            raise FgbrError("frames is empty") from None
        self._has_times = isinstance(first_item, tuple | list)
        self._items = chain([first_item], items)
        height, width = self._parse_item(first_item, 1)[1].shape[:2]
        self.source = Source(ARRAY_SOURCE_NAME, width, height, fps=fps)

    def __iter__(self) -> Iterator[Frame]:
        if self._is_consumed:
            raise FgbrError("an ArraySource can be iterated only once")
        self._is_consumed = True
        previous_time = -math.inf
        for number, item in enumerate(self._items, 1):
            time, image = self._parse_item(item, number)
            if image.shape[1::-1] != self.source.size:
                raise FgbrError(
                    f"frame {number} is {image.shape[1]}x{image.shape[0]}, "
                    f"but frame 1 is {self.source.width}x{self.source.height}"
                )
            if time <= previous_time:
                raise FgbrError(
                    f"frame {number} has time {time}, which is not after {previous_time}"
                )
            previous_time = time
            yield Frame(number, time, DecodedPicture.from_array(image.copy()))

    def _parse_item(self, item: object, number: int) -> tuple[float, Array]:
        if not self._has_times:
            image = _check_image(item, number)
            if self._fps is None:
                raise FgbrError("frames have no times: pass fps, or (time, array) pairs")
            return round((number - 1) / self._fps, 6), image
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise FgbrError(f"frame {number} is not a (time, array) pair")
        time = item[0]
        if not isinstance(time, int | float | np.integer | np.floating) or not math.isfinite(time):
            raise FgbrError(
                f"frame {number} must begin with a finite time in seconds, "
                f"not this {type(time).__name__}"
            )
        return float(time), _check_image(item[1], number)


def _check_image(image: object, number: int) -> Array:
    if not isinstance(image, np.ndarray):
        raise FgbrError(f"frame {number} is a {type(image).__name__}, not a NumPy array")
    has_image_shape = image.ndim == 2 or (image.ndim == 3 and image.shape[2] == 3)
    if image.dtype != np.uint8 or not has_image_shape or not image.size:
        raise FgbrError(
            f"frame {number} is {image.dtype} of shape {image.shape}; "
            "expected uint8 of shape (height, width, 3) or (height, width)"
        )
    return image


@contextmanager
def open_source(video: VideoInput, fps: float | None = None) -> Iterator[FrameSource]:
    """Adapt any supported input to a `FrameSource`, closing on exit only what was opened here.

    Args:
        video: A path, a `FrameSource`, or arrays as `ArraySource` takes them.
        fps: Frames per second. It replaces a file's timing, and times bare arrays.
    """
    if isinstance(video, str | os.PathLike):
        with VideoReader(video, fps=fps) as reader:
            yield reader
    elif isinstance(video, FrameSource):
        if fps is not None:
            raise FgbrError("fps cannot retime an open frame source; pass it to VideoReader")
        yield video
    elif isinstance(video, Iterable):
        yield ArraySource(video, fps)
    else:
        raise FgbrError(
            "video must be a path, a VideoReader or an iterable of NumPy frames, "
            f"not {type(video).__name__}"
        )


def sample_frames(frames: Iterable[Frame], seconds: float, count: int) -> list[Frame]:
    """Return the first undamaged frame of each of `count` equal slots in the first `seconds`.

    If every frame is damaged, the result is the first frame. It is empty only if `frames` is.
    """
    first_frame: Frame | None = None
    frame_by_slot: dict[int, Frame] = {}
    for frame in frames:
        first_frame = first_frame or frame
        elapsed = frame.time - first_frame.time
        if elapsed >= seconds:
            break
        if not frame.damaged:
            frame_by_slot.setdefault(int(elapsed / seconds * count), frame)
        if count - 1 in frame_by_slot:
            break
    return list(frame_by_slot.values()) or ([first_frame] if first_frame else [])
