"""From the smoother's boxes to the result of every frame."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fgbr_cli.background.stabilization import IDENTITY, Tau
from fgbr_cli.settings.classes import CLASSES, LABELS, OBJECT
from fgbr_cli.structures import Detections, Frame, FrameResult, Size


class _UnfinishedFrame(NamedTuple):
    number: int
    time: float
    frame: Frame | None  # if the results carry it
    is_panning: bool
    tau: Tau


class ResultQueue:
    """Holds what each frame's result needs, until its detections are known.

    Args:
        classes: the names of those that are reported.
        has_labels: False labels every box "object".
        has_pictures: whether results carry their frames.
    """

    def __init__(
        self, size: Size, classes: tuple[str, ...], has_labels: bool, has_pictures: bool
    ) -> None:
        self._size, self._has_labels, self._has_pictures = size, has_labels, has_pictures
        self._is_reported = None if set(classes) == set(CLASSES) else np.isin(LABELS, classes)
        self._frames: deque[_UnfinishedFrame] = deque()

    def add_frame(self, frame: Frame, tau: Tau, is_panning: bool) -> None:
        kept_frame = frame if self._has_pictures else None
        self._frames.append(_UnfinishedFrame(frame.number, frame.time, kept_frame, is_panning, tau))

    def finish_frames(self, all_detections: Iterable[Detections]) -> Iterator[FrameResult]:
        """Yield the oldest frames' results, from their detections in stabilized coordinates."""
        for detections in all_detections:
            number, time, frame, is_panning, tau = self._frames.popleft()
            if self._is_reported is not None:
                detections = detections[self._is_reported[detections.labels]]
            detections = transform_detections(detections, tau, self._size)
            if not self._has_labels:
                detections = replace(detections, labels=np.full(len(detections), OBJECT))
            yield FrameResult(number, time, detections, frame, is_panning)


def transform_detections(detections: Detections, tau: Tau, size: Size) -> Detections:
    """Apply `tau` to the boxes, and clip them to a frame of `size`."""
    if tau == IDENTITY:
        return detections
    boxes = np.minimum(np.maximum(tau.transform_boxes(detections.boxes, size[::-1]), 0), size * 2)
    boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2])  # a rotation can invert a thin box
    return replace(detections, boxes=boxes.astype(np.float32))
