"""Classification of stationary foreground: a stopped object, a ghost, or an illumination change.

The outline separates them. An object has its edges in the image, a ghost has them in the
background, and an illumination change has almost none.
"""

from typing import Any

import cv2
import numpy as np

from fgbr_cli.background.segmentation.bit_mask import BitMask
from fgbr_cli.background.segmentation.components import find_components
from fgbr_cli.jit import compile_pixel_kernel
from fgbr_cli.settings.background import GhostSettings
from fgbr_cli.structures import Array

_BLUR_RADIUS = 3  # pixels from an outline at which its blur has ended


def find_ghosts(
    stationary_mask: BitMask,
    mask: BitMask,
    x: Array,
    u: Array,
    detection_mask: BitMask | None,
    settings: GhostSettings,
    *,
    split_blobs: bool = False,
) -> BitMask | None:
    """Return the mask of the pixels where `x` should replace `u`, or None if there are none.

    `x` and `u` are the planes of the image and the background, and `mask` is the foreground.
    `detection_mask` is None if there is no detector. A pixel of a ghost is excluded if the outline
    near it is that of an object. `split_blobs` also finds the ghosts within blobs that are mostly
    a stationary object.
    """
    candidates = mask if detection_mask is None else mask - detection_mask
    stationary_mask = (stationary_mask & candidates).open(3)
    if stationary_mask.is_empty():
        return None
    # Where an object matches a line behind it, the gap's sides are edges of the background.
    stationary_mask = stationary_mask.close(settings.closing_size)
    mask = mask.close(settings.closing_size)
    parts, blobs = map(find_components, (stationary_mask, mask.add_margin(settings.margin)))
    mask_image = mask.to_image()
    sums, votes = _sum_outlines(
        parts.runs,
        parts.label_count,
        blobs.runs,
        blobs.sum_values(mask_image) / 255,
        stationary_mask.to_image(),
        mask_image,
        x,
        u,
        settings.change_threshold,
        stationary_mask.count_pixels(),
    )
    blob_area, length, free_length, image_edges, background_edges, sharpness = sums
    # The legs of a person who stands and reads are stationary too, so a part needs more evidence.
    area = parts.count_pixels()
    is_whole = area > settings.min_whole_fraction * blob_area
    whole_threshold = (
        settings.threshold if detection_mask is None else settings.undetected_threshold
    )
    threshold = np.where(is_whole, whole_threshold, settings.part_threshold)
    is_ghost = image_edges - background_edges < threshold * sharpness
    is_ghost |= is_whole & (sharpness < settings.min_sharpness * length)
    is_ghost &= free_length > settings.min_free_fraction * length
    is_ghost &= is_whole | (area >= settings.min_part_pixels)
    ghost_mask = parts.select(is_ghost)
    is_large, contrast = area >= settings.min_split_pixels, image_edges - background_edges
    is_undecided = is_large & ~is_ghost & (contrast < settings.max_split_score * sharpness)
    is_undecided &= split_blobs
    # A ghost can outvote a stationary object that touches it, which must not be replaced with it.
    is_mixed = is_large & is_ghost & (sharpness >= settings.min_sharpness * length)
    if is_undecided.any() or is_mixed.any():
        score, weight = _sum_local_votes(votes, mask.shape, settings.local_window_sizes)
        is_local_ghost = BitMask.from_image(settings.local_threshold * weight - score, 1e-3)
        is_local_object = BitMask.from_image(score - settings.local_object_threshold * weight, 1e-3)
        ghost_mask -= (is_local_object & parts.select(is_mixed)).open(5)
        ghost_mask |= (is_local_ghost & parts.select(is_undecided)).open(5)
    return None if ghost_mask.is_empty() else ghost_mask.add_margin(settings.margin)


def _sum_local_votes(votes: Array, shape: tuple[int, int], sizes: tuple[int, ...]) -> list[Array]:
    """Return images of the two values of `votes`, summed over windows of all `sizes`."""
    image = np.zeros((*shape, 2), np.float32)
    np.add.at(image, tuple(votes[:, :2].T.astype(int)), votes[:, 2:])
    return list(cv2.split(np.asarray(sum(cv2.blur(image, (s, s)) * s**0.5 for s in sizes))))


def _compute_distance(first: Array, y1: Any, x1: Any, second: Array, y2: Any, x2: Any) -> Any:
    total = np.int64(0)
    for plane in range(3):
        total += abs(np.int64(first[plane, y1, x1]) - np.int64(second[plane, y2, x2]))
    return total


@compile_pixel_kernel
def _sum_outlines(
    runs: Array,
    label_count: int,
    blob_runs: Array,
    blob_areas: Array,
    stationary_mask: Array,
    mask: Array,
    x: Array,
    u: Array,
    change_threshold: int,
    pixel_count: int,
) -> tuple[Array, Array]:
    """Return (6, parts) sums for the stationary parts in `runs`, and the (n, 4) votes.

    The rows are the area of the blob that contains the part, the length of the part's outline,
    the length that borders on background, and the summed edges along the outline in the image, in
    the background and in their difference. A vote is an outline pixel's y and x, its image edge
    minus its background edge, and its difference edge.
    """
    height, width = mask.shape
    sums, blob_index = np.zeros((6, label_count)), 0
    votes = np.empty((2 * (pixel_count + len(runs)), 4), np.float32)
    vote_count = 0
    for index in range(len(runs)):
        row, start, end, label = runs[index, 0], runs[index, 1], runs[index, 2], runs[index, 3]
        while blob_index + 1 < len(blob_runs) and (
            blob_runs[blob_index, 0] < row
            or (blob_runs[blob_index, 0] == row and blob_runs[blob_index, 2] <= start)
        ):
            blob_index += 1
        sums[0, label] = blob_areas[blob_runs[blob_index, 3]]
        for column in range(start, end):
            for side in range(4):
                dy, dx = (side == 0) - (side == 1), (side == 2) - (side == 3)
                j, i = row + _BLUR_RADIUS * dy, column + _BLUR_RADIUS * dx
                if not (0 <= j < height and 0 <= i < width):
                    continue
                if stationary_mask[row + dy, column + dx]:
                    continue
                sums[1, label] += 1
                sums[2, label] += mask[j, i] == 0
                # The mask is a pixel or two off; the edge is where the residual begins.
                for _ in range(2 * _BLUR_RADIUS - 1):
                    j, i = min(max(j - dy, 0), height - 1), min(max(i - dx, 0), width - 1)
                    if _compute_distance(x, j, i, u, j, i) > change_threshold:
                        break
                score, sharpness = sums[3, label] - sums[4, label], sums[5, label]
                # Subtracting the parallel edges keeps a cluttered image from scoring high.
                for offset in range(-_BLUR_RADIUS, _BLUR_RADIUS + 1, _BLUR_RADIUS):
                    y1 = min(max(j + (offset - 1) * dy, 0), height - 1)
                    x1 = min(max(i + (offset - 1) * dx, 0), width - 1)
                    y2 = min(max(j + (offset + 1) * dy, 0), height - 1)
                    x2 = min(max(i + (offset + 1) * dx, 0), width - 1)
                    weight = -0.5 if offset else 1.0
                    sums[3, label] += weight * _compute_distance(x, y1, x1, x, y2, x2)
                    sums[4, label] += weight * _compute_distance(u, y1, x1, u, y2, x2)
                    for plane in range(0 if offset else 3):
                        inner = abs(np.int64(x[plane, y1, x1]) - np.int64(u[plane, y1, x1]))
                        outer = abs(np.int64(x[plane, y2, x2]) - np.int64(u[plane, y2, x2]))
                        sums[5, label] += abs(inner - outer)
                votes[vote_count, 0], votes[vote_count, 1] = row, column
                votes[vote_count, 2] = sums[3, label] - sums[4, label] - score
                votes[vote_count, 3] = sums[5, label] - sharpness
                vote_count += 1
    return sums, votes[:vote_count]
