"""The initial background and noise, from stabilized images spread over the first seconds."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import cv2
import numpy as np

from fgbr_cli.background.bs_rnn import compute_median, select_rank
from fgbr_cli.background.segmentation.bit_mask import BitMask
from fgbr_cli.background.segmentation.ghosts import find_ghosts
from fgbr_cli.background.segmentation.working_image import split_planes
from fgbr_cli.settings.background import GhostSettings
from fgbr_cli.structures import Array

_NOISE_QUANTILE = 0.3  # the fraction of the images in which a pixel must show its background
_QUANTILE_DEVIATIONS = 0.385  # within which that fraction of Gaussian noise lies


def estimate_initial_background(
    images: Sequence[Array], detection_masks: Sequence[Array] | None, settings: GhostSettings
) -> tuple[Array, Array]:
    """Return the RGB background and each pixel's noise deviation in gray levels.

    A median contains every object that is stationary in half of the `images`. So this one excludes
    the `detection_masks`, and then takes each region of an image that shows it to be a ghost.
    """
    median = compute_median(images)
    background = median.copy()
    if detection_masks is not None:
        background = _compute_masked_median(images, detection_masks, median)
    # An illumination change is no ghost here: the median has the more frequent illumination.
    threshold = settings.initial_threshold
    settings = replace(
        settings, min_sharpness=0, threshold=threshold, undetected_threshold=threshold
    )
    # The flat side of a slow truck may look the same in two images, but seldom in three.
    motions = [_find_changes(*pair, settings.change_threshold) for pair in pairwise(images)]
    queue, visit_counts = deque(range(1, len(images) - 1)), Counter[int]()
    while queue:
        index = queue.popleft()
        image = images[index]
        ghost_mask = find_ghosts(
            ~(motions[index - 1] | motions[index]),
            _find_changes(image, background, settings.change_threshold),
            split_planes(image),
            split_planes(background),
            BitMask.from_image(detection_masks[index]) if detection_masks else None,
            settings,
            split_blobs=True,
        )
        if ghost_mask is not None:
            cv2.copyTo(image, ghost_mask.to_image(), background)
            visit_counts[index] += 1
            # The rest of the ghost has a new outline.
            if visit_counts[index] < settings.max_initial_passes:
                queue.append(index)
    distances = [_compute_distance(image, background) for image in images]
    noise = select_rank(distances, int(_NOISE_QUANTILE * len(images))).astype(np.float32)
    if steps := [_compute_distance(*pair) for pair in pairwise(images)]:
        # Where people often stand, a median lies between them and the ground, and far from both.
        noise = np.minimum(noise, select_rank(steps, int(_NOISE_QUANTILE * len(steps))))
    replaced = _find_changes(median, background, settings.change_threshold)
    noise[replaced.add_margin(settings.margin).to_image() > 0] = np.median(noise)  # mostly occluded
    return background, cv2.blur(noise, (3, 3)) / _QUANTILE_DEVIATIONS


def _compute_masked_median(
    images: Sequence[Array], masks: Sequence[Array], fallback: Array
) -> Array:
    """A pixel's masked values become black and white in turn, which does not move its median."""
    fill, is_visible = np.zeros_like(masks[0]), np.zeros_like(masks[0])
    filled = []
    for image, mask in zip(images, masks, strict=True):
        filled.append(cv2.copyTo(cv2.cvtColor(fill, cv2.COLOR_GRAY2RGB), mask, image.copy()))
        fill ^= mask
        is_visible |= ~mask
    return cv2.copyTo(compute_median(filled), is_visible, fallback.copy())


def _compute_distance(first: Array, second: Array) -> Array:
    return cv2.cvtColor(cv2.absdiff(first, second), cv2.COLOR_RGB2GRAY)


def _find_changes(first: Array, second: Array, threshold: int) -> BitMask:
    return BitMask.from_image(cv2.blur(_compute_distance(first, second), (3, 3)), threshold)
