"""Optical flow: of single objects between two frames, and of the whole view."""

import math

import cv2
import numpy as np

from fgbr_cli.geometry.boxes import scale_boxes
from fgbr_cli.geometry.scalars import read_box, scale_box
from fgbr_cli.geometry.transforms import fill_boxes
from fgbr_cli.jit import compile_kernel
from fgbr_cli.structures import Array, Record

_BOX_SIDE = 16  # pixels of a patch that a box has, whatever its size
_LUCAS_KANADE_CONTEXT, _BLOCK_MATCHING_CONTEXT = 3, 9  # box sizes of a patch
_MAX_LUCAS_KANADE_SHIFT = 0.7  # box sizes
_MAX_BLOCK_ERROR = 0.7  # as a fraction of the foreground's energy
_MIN_FOREGROUND = 1.0  # deviation of the halved foreground in a box that has any to follow
_MAX_RESIDUAL = 0.45  # of the flow's fit, as a fraction of that deviation
_MAX_PATCH_COUNT = 128
_MAX_CORNER_COUNT, _MIN_INLIER_COUNT = 80, 8
_SHADOW_CONTEXT = 1.5  # scale of a box that includes its shadow
_TAP_DTYPE = np.dtype(
    [("first", "u4"), ("second", "u4"), ("first_weight", "f4"), ("second_weight", "f4")]
)


def measure_image_motion(previous: Array, current: Array, boxes: Array) -> float:
    """Return the most that the camera moved a point between two small gray images, in pixels.

    The objects' `boxes` are left out, since traffic that fills the image moves together too. The
    result is infinite if the images do not match.
    """
    # Without their local means, the images match across a change of exposure.
    previous, current = (
        cv2.addWeighted(each, 1, cv2.blur(each, (15, 15)), -1, 128) for each in (previous, current)
    )
    mask = np.ones_like(current)
    fill_boxes(mask, scale_boxes(boxes, _SHADOW_CONTEXT), 0)
    corners = cv2.goodFeaturesToTrack(previous, _MAX_CORNER_COUNT, 0.003, 4, mask=mask)
    if corners is None:
        return np.inf
    starts = corners.reshape(-1, 2)
    ends, status, _ = cv2.calcOpticalFlowPyrLK(previous, current, starts, None, winSize=(9, 9))
    starts, ends = starts[status[:, 0] > 0], ends[status[:, 0] > 0]
    if len(starts) < _MIN_INLIER_COUNT:
        return np.inf
    matrix, inliers = cv2.estimateAffinePartial2D(starts, ends, ransacReprojThreshold=0.5)
    if matrix is None or inliers.sum() < _MIN_INLIER_COUNT:
        return np.inf
    return float(np.hypot(*(starts @ matrix[:, :2].T + matrix[:, 2] - starts).T).max())


def measure_flow(previous: Array, current: Array, background: Array, boxes: Array) -> Array:
    """Return the (n, 2) displacement of each box from `previous` to `current`, in box sizes.

    The three gray images have one size, and `boxes` are in the pixels of `current`. The signed
    foreground is followed, so the static texture around an object does not hold it back: by
    Lucas-Kanade, and where that fails by block matching. A row is NaN if neither fits.
    """
    flow = np.full((len(boxes), 2), np.nan)
    boxes = np.array(boxes[:_MAX_PATCH_COUNT], float)
    if not len(boxes):
        return flow
    images = current, previous, background
    patches, statistics = _extract_patches(*images, boxes, _LUCAS_KANADE_CONTEXT)
    side = patches.shape[2]
    starts = (np.arange(len(boxes))[:, None] * (0, side) + (side - 1) / 2).astype(np.float32)
    ends, status, residuals = cv2.calcOpticalFlowPyrLK(  # type: ignore[call-overload]
        *patches.reshape(2, -1, side), starts, None, winSize=(11, 11), maxLevel=2
    )
    columns = ((starts - ends) / _BOX_SIDE, status[:, 0], residuals[:, 0], statistics)
    rows = zip(*(column.tolist() for column in columns), strict=True)
    for index, (shift, is_found, residual, (deviation, change)) in enumerate(rows):
        if deviation < _MIN_FOREGROUND:
            continue
        is_short = max(map(abs, shift)) < _MAX_LUCAS_KANADE_SHIFT
        if is_found and is_short and residual <= _MAX_RESIDUAL * deviation:
            flow[index] = shift
        elif change > _MAX_RESIDUAL * deviation:
            wide, _ = _extract_patches(*images, boxes[index : index + 1], _BLOCK_MATCHING_CONTEXT)
            flow[index] = _match_block(*wide[:, 0])
    return flow


def _match_block(current: Array, previous: Array) -> Array:
    margin = (len(current) - _BOX_SIDE) // 2
    template = current[margin:-margin, margin:-margin]
    error, _, position, _ = cv2.minMaxLoc(cv2.matchTemplate(previous, template, cv2.TM_SQDIFF))
    is_fitted = error <= _MAX_BLOCK_ERROR * ((template - 128.0) ** 2).sum()
    return (margin - np.array(position)) / _BOX_SIDE if is_fitted else np.full(2, np.nan)


@compile_kernel
def _extract_patches(
    current: Array, previous: Array, background: Array, boxes: Array, context: int
) -> tuple[Array, Array]:
    """Return (2, n, side, side) patches of the two halved foregrounds, around a level of 128.

    A patch is `context` times its box, which has `_BOX_SIDE` pixels in it. The second array has
    each box's (n, 2) standard deviation in `current`, and its mean change from `previous`.
    """
    side, margin = context * _BOX_SIDE, (context - 1) * _BOX_SIDE // 2
    patches, statistics = np.zeros((2, len(boxes), side, side), np.uint8), np.zeros((len(boxes), 2))
    for index, box in enumerate(boxes):
        left, top, right, bottom = scale_box(read_box(box), context)
        columns = _compute_taps(left, right, side, current.shape[1])
        rows = _compute_taps(top, bottom, side, current.shape[0])
        total = sum_squares = change = 0.0
        for y, row in enumerate(rows):
            for x, column in enumerate(columns):
                level = _sample_image(background, row, column)
                new = (_sample_image(current, row, column) - level) / 2
                old = (_sample_image(previous, row, column) - level) / 2
                patches[0, index, y, x] = min(new + 128.5, 255.0)
                patches[1, index, y, x] = min(old + 128.5, 255.0)
                if margin <= min(x, y) and max(x, y) < side - margin:
                    total, sum_squares = total + new, sum_squares + new * new
                    change += abs(new - old)
        variance = sum_squares / _BOX_SIDE**2 - (total / _BOX_SIDE**2) ** 2
        statistics[index, 0] = math.sqrt(max(variance, 0.0))
        statistics[index, 1] = change / _BOX_SIDE**2
    return patches, statistics


def _compute_taps(start: float, end: float, count: int, length: int) -> Array:
    """Return the two pixels of each of `count` samples along an axis. Outside, both weigh 0."""
    taps, step = np.zeros(count, _TAP_DTYPE), (end - start) / count
    for index, tap in enumerate(taps):
        position = start + (index + 0.5) * step - 0.5
        # Long steps take pixels that lie apart, which lessens the aliasing.
        spacing = max(int(step / 2), 1)
        first = math.floor(position - (spacing - 1) / 2)
        if first >= 0 and first + spacing < length:
            tap["first"], tap["second"] = first, first + spacing
            tap["second_weight"] = (position - first) / spacing
            tap["first_weight"] = 1 - tap["second_weight"]
    return taps


def _sample_image(image: Array, row: Record, column: Record) -> float:
    left, right = column["first"], column["second"]
    left_weight, right_weight = column["first_weight"], column["second_weight"]
    top = image[row["first"], left] * left_weight + image[row["first"], right] * right_weight
    bottom = image[row["second"], left] * left_weight + image[row["second"], right] * right_weight
    return top * row["first_weight"] + bottom * row["second_weight"]
