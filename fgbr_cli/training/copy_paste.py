"""Copy-paste augmentation for a fixed camera: objects from other frames, at their own positions.

Their lighting and scale are therefore right. An occluded object keeps its whole box, which a
teacher that detects only the visible part cannot provide.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import cv2
import numpy as np

from fgbr_cli.geometry.boxes import compute_ioa, get_sizes
from fgbr_cli.storage.cache import compute_cache_key, get_cache_directory
from fgbr_cli.structures import Array, Detections
from fgbr_cli.training.datasets import Example
from fgbr_cli.video.images import read_image, save_image

MAX_OBJECT_COUNT = 100  # in a frame, pasted objects included
DONOR_COUNT = 6  # frames from which objects are copied
MAX_OCCLUSION = 0.55  # fraction of a box that pasted objects may cover
MAX_OVERLAP = 0.05  # fraction of a box; with more, its foreground may be another object's
MIN_DEPTH_MARGIN = 0.12  # fraction of its height by which an occluder must stand lower
FOREGROUND_THRESHOLD = 18  # gray levels
MIN_MASK_FILL, MIN_MASK_SPAN = 0.35, 0.85  # fractions of the box's area and sides


def apply_copy_paste(examples: Sequence[Example]) -> list[Example]:
    """Return the examples, with objects pasted into every second frame of each recording."""
    result = []
    for _, group in groupby(examples, lambda example: example.source):
        frames = list(group)
        rng = np.random.default_rng(len(frames))
        for index, example in enumerate(frames):
            if index % 2 and example.background:
                donors = rng.permutation(len(frames))[:DONOR_COUNT]
                example = _paste_objects([frames[i] for i in donors if i != index], example)
            result.append(example)
    return result


def _paste_objects(donors: Sequence[Example], example: Example) -> Example:
    assert example.background is not None and example.size is not None
    image, objects = read_image(example.image).copy(), example.truth.objects
    background = cv2.resize(read_image(example.background), image.shape[1::-1])
    scale = np.tile(np.divide(image.shape[1::-1], example.size), 2)
    occlusion = np.zeros(len(objects))
    for donor in donors:
        if not _has_same_view(donor, background):
            continue
        candidates, donor_image = _select_isolated_objects(donor), None
        for row in np.argsort(candidates.boxes[:, 3]):
            box = candidates.boxes[row]
            added_occlusion = compute_ioa(objects.boxes, box)
            is_farther = objects.boxes[:, 3] < box[3] - MIN_DEPTH_MARGIN * get_sizes(box)[1]
            if (
                len(objects) >= MAX_OBJECT_COUNT
                or (occlusion + added_occlusion > MAX_OCCLUSION).any()
                or ((added_occlusion > 0) & ~is_farther).any()
                or (compute_ioa(box, example.truth.ignored) > MAX_OVERLAP).any()
            ):
                continue
            donor_image = read_image(donor.image) if donor_image is None else donor_image
            if _paste_foreground(donor_image, background, box * scale, image):
                objects = Detections.concatenate([objects, candidates[row : row + 1]])
                occlusion = np.append(occlusion + added_occlusion, 0)
    if objects is example.truth.objects:
        return example
    path = (
        get_cache_directory("copy-paste")
        / f"{compute_cache_key(example.image, objects.boxes.tolist())}.jpg"
    )
    save_image(path, image)
    return replace(example, image=path, truth=replace(example.truth, objects=objects))


def _has_same_view(example: Example, background: Array) -> bool:
    assert example.background is not None
    example_background = cv2.resize(read_image(example.background), background.shape[1::-1])
    return bool(cv2.absdiff(example_background, background).mean() < FOREGROUND_THRESHOLD / 2)


def _select_isolated_objects(example: Example) -> Detections:
    """Return the objects that overlap no other."""
    objects = example.truth.objects
    others = np.vstack([objects.boxes, example.truth.ignored])
    return objects[compute_ioa(objects.boxes[:, None], others).sum(1) <= 1 + MAX_OVERLAP]


def _paste_foreground(
    donor_image: Array, background: Array, box: Array, destination: Array
) -> bool:
    """Copy the foreground in `box`, unless it is not the shape of one whole object."""
    left, top, right, bottom = box.round().astype(int).clip(0)
    window = np.s_[top:bottom, left:right]
    patch = donor_image[window]
    if min(patch.shape[:2]) < 6:
        return False
    mask = (cv2.absdiff(patch, background[window]).max(2) > FOREGROUND_THRESHOLD).astype(np.uint8)
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))
    contours = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    if not contours:
        return False
    contour = max(contours, key=cv2.contourArea)
    mask = cv2.fillPoly(np.zeros_like(mask), [contour], 1)
    span = np.divide(cv2.boundingRect(contour)[2:], mask.shape[::-1])
    if mask.mean() < MIN_MASK_FILL or span.min() < MIN_MASK_SPAN:
        return False
    alpha = cv2.blur(mask.astype(np.float32), (2, 2))
    destination[window] = cv2.blendLinear(patch, destination[window], alpha, 1 - alpha)
    return True
