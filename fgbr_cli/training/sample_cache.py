"""Decoded examples in the training device's memory, so that a step never waits for a disk.

Shapes: E examples with up to M boxes each; C classes.
"""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import cv2
import numpy as np
import torch

from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.engine import count_usable_cores
from fgbr_cli.settings.classes import STAGE_CLASSES
from fgbr_cli.settings.training import Recipe
from fgbr_cli.structures import Array
from fgbr_cli.training.datasets import MAX_ZOOM, Example, get_stored_size
from fgbr_cli.video.images import read_image

PADDING, IGNORED = -1, -2  # labels of padding and of ignored regions
MAX_CPU_BYTES = 3 << 30
CUDA_MEMORY_FRACTION = 0.55  # of the device's free memory
MIN_BOXES, MAX_BOXES = 32, 256  # padding to MIN_BOXES gives compiled steps one shape


class SampleCache:
    """Holds as many examples as fit. Tensors are filled in place, as a CUDA graph requires."""

    def __init__(self, examples: Sequence[Example], recipe: Recipe, device: torch.device) -> None:
        self._examples = [e for e in examples if _count_boxes(e) <= MAX_BOXES]
        if not self._examples:
            raise FgbrError(f"every image has over {MAX_BOXES} boxes", path=examples[0].source)
        self._recipe = recipe
        count, max_box_count = (
            len(self._examples),
            max(MIN_BOXES, *map(_count_boxes, self._examples)),
        )
        max_bytes = MAX_CPU_BYTES
        if device.type == "cuda":
            max_bytes = int(torch.cuda.mem_get_info(device)[0] * CUDA_MEMORY_FRACTION)
        required_pixel_count = sum(
            _estimate_pixel_count(example, recipe) for example in self._examples
        )
        # One RGBA pixel to an int32, so that a single read fetches a whole color.
        self.pixels = torch.empty(
            min(max_bytes // 4, required_pixel_count), dtype=torch.int32, device=device
        )
        self.offsets = torch.zeros(count, 2, dtype=torch.int64, device=device)  # image, background
        self.sizes = torch.ones(count, 2, device=device)
        self.boxes = torch.zeros(count, max_box_count, 4, device=device)
        self.cumulative_probabilities = torch.zeros(count, device=device)  # of being sampled

        labels = np.full((count, max_box_count), PADDING)
        for row, example in zip(labels, self._examples, strict=True):
            row[: _count_boxes(example)] = IGNORED
            row[: len(example.truth.objects)] = example.stage_labels
        unlabelled_classes = [
            [name not in e.classes for name in STAGE_CLASSES] for e in self._examples
        ]
        frequency = np.bincount(labels[labels >= 0], minlength=len(STAGE_CLASSES)) + 1
        rarity = np.minimum((frequency.max() / frequency) ** 0.5, 5)
        object_weights = np.where(labels >= 0, rarity[labels], 0)
        self.labels = torch.tensor(labels, device=device)
        self.unlabelled_classes = torch.tensor(unlabelled_classes, device=device)  # (E, C)
        self.object_weights = torch.tensor(
            object_weights, dtype=torch.float32, device=device
        )  # (E, M)
        self._example_weights = self._balance_sources(np.maximum(object_weights.max(1), 0.3) ** 0.5)
        self.is_complete = False

    def fill(self, rng: np.random.Generator) -> None:
        """Load the examples, or a random subset of them when they do not all fit."""
        offsets, sizes, boxes = (t.cpu().numpy() for t in (self.offsets, self.sizes, self.boxes))
        is_loaded, pixel_count = np.zeros(len(self._examples), bool), 0
        order = iter(rng.permutation(len(self._examples)).tolist())
        with ThreadPoolExecutor(count_usable_cores()) as threads:
            while chunk := list(islice(order, 64)):
                for index, (planes, example_boxes) in zip(
                    chunk, threads.map(self._load_example, chunk), strict=True
                ):
                    if pixel_count + planes.size > len(self.pixels):
                        order = iter(())
                        break
                    self.pixels[pixel_count : pixel_count + planes.size] = torch.from_numpy(
                        planes.ravel()
                    )
                    offsets[index] = pixel_count, pixel_count + planes.size - planes[0].size
                    sizes[index] = planes.shape[:0:-1]
                    boxes[index, : len(example_boxes)] = example_boxes
                    is_loaded[index] = True
                    pixel_count += planes.size
        weights = np.cumsum(self._example_weights * is_loaded)
        tables = (offsets, sizes, boxes, weights / weights[-1])
        targets = (self.offsets, self.sizes, self.boxes, self.cumulative_probabilities)
        for target, table in zip(targets, tables, strict=True):
            target.copy_(torch.from_numpy(table))
        self.is_complete = bool(is_loaded.all())

    def _load_example(self, index: int) -> tuple[Array, Array]:
        example = self._examples[index]
        images = [read_image(path) for path in (example.image, example.background) if path]
        height, width = images[0].shape[:2]
        size = get_stored_size(example.size or (width, height), self._recipe)
        planes = np.stack([_pack_pixels(image, size) for image in images])
        boxes = np.concatenate([example.truth.objects.boxes, example.truth.ignored])
        return planes, boxes * np.tile(np.divide(size, example.size or (width, height)), 2)

    def _balance_sources(self, weights: Array) -> Array:
        """Frames of a recording are correlated, so its weight is the square root of its length."""
        is_still = np.array([example.background is None for example in self._examples])
        lengths = Counter(example.source for example in self._examples)
        length = np.array([lengths[example.source] for example in self._examples])
        weights = weights / length ** np.where(is_still, 0.25, 0.5)
        if is_still.any() and not is_still.all():
            weights[is_still] *= self._recipe.stills_share / weights[is_still].sum()
            weights[~is_still] *= (1 - self._recipe.stills_share) / weights[~is_still].sum()
        return weights


def _count_boxes(example: Example) -> int:
    return len(example.truth.objects) + len(example.truth.ignored)


def _estimate_pixel_count(example: Example, recipe: Recipe) -> int:
    if example.size is None:
        return round(1.05 * MAX_ZOOM**2 * recipe.pixels)  # with a margin for rounded sides
    width, height = get_stored_size(example.size, recipe)
    return 2 * width * height


def _pack_pixels(image: Array, size: tuple[int, int]) -> Array:
    method = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_LINEAR
    resized = cv2.resize(image, size, interpolation=method)
    return cv2.cvtColor(resized, cv2.COLOR_RGB2RGBA).view(np.int32)[..., 0]
