"""The connected components of a mask."""

import cv2
import numpy as np

from fgbr_cli.jit import compile_kernel
from fgbr_cli.structures import Array


def find_blobs(mask: Array) -> tuple[Array, Array]:
    """Return the (n, 4) boxes and the (n,) areas of the components of the uint8 `mask`."""
    count, labels = cv2.connectedComponents(mask)
    return _measure_blobs(labels, count - 1)


@compile_kernel
def _measure_blobs(labels: Array, count: int) -> tuple[Array, Array]:
    """OpenCV's own statistics take several times as long, as they include the background."""
    boxes, areas = np.zeros((count, 4)), np.zeros(count)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            index = labels[y, x] - 1
            if index < 0:
                continue
            if not areas[index]:
                boxes[index, 0], boxes[index, 1] = x, y
            boxes[index, 0], boxes[index, 2] = min(boxes[index, 0], x), max(boxes[index, 2], x + 1)
            boxes[index, 3] = y + 1
            areas[index] += 1
    return boxes, areas
