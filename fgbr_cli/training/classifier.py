"""Training the track classifier on crops around labelled objects.

Shapes: N cached crops; B crops in a batch, of S by S pixels; C classes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fgbr_cli.errors import FgbrError
from fgbr_cli.geometry.boxes import get_areas, scale_boxes
from fgbr_cli.models.classifying import ClassifyingNet
from fgbr_cli.models.layers import split_backbone
from fgbr_cli.settings.classes import CLASSES
from fgbr_cli.settings.training import Recipe
from fgbr_cli.storage.cache import compute_cache_key, get_cache_directory, save_array
from fgbr_cli.structures import Array
from fgbr_cli.training.augmentation import augment_images
from fgbr_cli.training.datasets import Example
from fgbr_cli.training.loop import Budget, Progress, TrainingLoop
from fgbr_cli.training.precision import autocast, compile_if
from fgbr_cli.video.images import read_image

CPU_BATCH_SIZE, CUDA_BATCH_SIZE = 96, 256
CACHE_MARGIN = 4 / 3  # size of a cached crop relative to a network input, to allow for jitter
MIN_OBJECT_SIZE = 18  # pixels, as the square root of the area
PREFERRED_OBJECT_SIZE = 64  # pixels; smaller objects are selected less often
MAX_CROPS_PER_CLASS = 4000  # from one label set
MAX_CROP_COUNT = 120_000  # from all label sets, which bounds the memory
CLASS_FRACTIONS = {  # of the training samples
    **{"person": 0.06, "bicycle": 0.11, "motorcycle": 0.12},
    **{"car": 0.26, "van": 0.16, "bus": 0.12, "truck": 0.17},
}
BOX_JITTER = 0.06  # standard deviation of a box's shift and scale, relative to its size
MAX_ROTATION = 0.15  # radians
LOW_RESOLUTION_FACTORS = 2, 3, 4  # each applies to a sixteenth of a batch
LABEL_SMOOTHING = 0.05
CAR, TRUCK, VAN = map(CLASSES.index, ("car", "truck", "van"))


@dataclass(frozen=True)
class CropDataset:
    crops: Array  # (N, H, H, 3) uint8 RGB, with CACHE_MARGIN around the network's window
    labels: Array  # (N,) indices into CLASSES
    may_be_van: Array  # (N,) bool: a car or truck from a label set that has no van class
    source_indices: Array  # (N,) which label set each crop is from

    def compute_sampling_weights(self) -> Array:
        """Classes get CLASS_FRACTIONS. Within one, a label set counts by the root of its size."""
        groups = self.source_indices * len(CLASSES) + self.labels
        weights = np.bincount(groups)[groups] ** -0.5
        fractions = np.array([CLASS_FRACTIONS[name] for name in CLASSES])
        weights *= fractions[self.labels] / np.bincount(self.labels, weights)[self.labels]
        return weights / weights.sum()


def build_crop_dataset(
    examples: Sequence[Example], recipe: Recipe, on_set: Callable[[], None] = lambda: None
) -> CropDataset:
    """Crop the objects of `examples`, calling `on_set` after each label set. Crops are cached."""
    label_sets = [list(group) for _, group in groupby(examples, lambda example: example.source)]
    selections = [select_objects(label_set, MAX_CROPS_PER_CLASS) for label_set in label_sets]
    if not (total_count := sum(map(len, selections))):
        message = f"no labelled object is {MIN_OBJECT_SIZE} pixels or larger"
        raise FgbrError(message, path=examples[0].source)
    columns = []
    for source_index, (label_set, rows) in enumerate(zip(label_sets, selections, strict=True)):
        kept_count = min(len(rows), -(-len(rows) * MAX_CROP_COUNT // total_count))
        rows = rows[np.linspace(0, len(rows), kept_count, endpoint=False, dtype=int)]
        labels = np.array([label_set[i].truth.objects.labels[j] for i, j in rows], np.int64)
        may_be_van = np.isin(labels, (CAR, TRUCK)) & ("van" not in label_set[0].classes)
        crops = _load_crops(label_set, rows, recipe)
        columns.append((crops, labels, may_be_van, np.full(len(rows), source_index)))
        on_set()
    return CropDataset(*map(np.concatenate, zip(*columns, strict=True)))


def select_objects(examples: Sequence[Example], max_per_class: int) -> Array:
    """Return sorted (n, 2) rows of example index and object index, preferring large objects."""
    objects = [example.truth.objects for example in examples]
    rows = np.array([(i, j) for i, each in enumerate(objects) for j in range(len(each))], np.int64)
    labels = np.concatenate([each.labels for each in objects])
    areas = np.concatenate([get_areas(each.boxes) for each in objects])
    weights = areas.clip(1, PREFERRED_OBJECT_SIZE**2) ** 2
    order = np.argsort(np.random.default_rng(0).exponential(size=len(areas)) / weights)
    order = order[areas[order] >= MIN_OBJECT_SIZE**2]
    selected = [order[labels[order] == label][:max_per_class] for label in range(len(CLASSES))]
    return rows.reshape(-1, 2)[np.sort(np.concatenate(selected))]


def crop_window(image: Array, window: Array, size: int) -> Array:
    """Resize the x1, y1, x2, y2 `window` of `image` to a square. Outside the image is black."""
    x1, y1, x2, y2 = window.round().astype(int).tolist()
    shift = np.array([[1, 0, -x1], [0, 1, -y1]], np.float32)
    patch_size = max(1, x2 - x1), max(1, y2 - y1)
    patch = cv2.warpAffine(image, shift, patch_size, flags=cv2.INTER_NEAREST)
    method = cv2.INTER_AREA if min(patch_size) > size else cv2.INTER_LINEAR
    return cv2.resize(patch, (size, size), interpolation=method)


def _load_crops(examples: Sequence[Example], rows: Array, recipe: Recipe) -> Array:
    size = round(recipe.classifier_crop * CACHE_MARGIN)
    context = recipe.classifier_context * CACHE_MARGIN
    objects = [
        (str(examples[i].image), examples[i].truth.objects.boxes[j].tolist()) for i, j in rows
    ]
    path = get_cache_directory("crops") / f"{compute_cache_key(objects, size, context)}.npy"
    if not path.exists():
        crops = np.empty((len(rows), size, size, 3), np.uint8)
        for index, positions in groupby(range(len(rows)), lambda position: int(rows[position, 0])):
            example = examples[index]
            image = read_image(example.image)
            image_size = image.shape[1::-1]
            scale = np.tile(np.divide(image_size, example.size or image_size), 2)
            windows = scale_boxes(example.truth.objects.boxes * scale, context)
            for position in positions:
                crops[position] = crop_window(image, windows[rows[position, 1]], size)
        save_array(path, crops)
    return np.load(path, mmap_mode="r")


def compute_classifier_loss(logits: Tensor, labels: Tensor, may_be_van: Tensor) -> Tensor:
    """Cross-entropy. Where `may_be_van` is set, half of it also accepts the van class."""
    log_probabilities = logits.log_softmax(1)
    exact = log_probabilities.gather(1, labels[:, None])[:, 0]
    lenient = torch.where(may_be_van, exact.logaddexp(log_probabilities[:, VAN]), exact)
    return -((exact + lenient) / 2).lerp(log_probabilities.mean(1), LABEL_SMOOTHING).mean()


def sample_views(crops: Tensor, size: int, augment: bool) -> Tensor:
    """Return (B, 3, size, size) network inputs from (B, H, H, 3) uint8 cached crops."""
    count, device = len(crops), crops.device
    noise = torch.randn(count, 4, device=device).clamp(-2.5, 2.5) * BOX_JITTER * augment
    angle = (2 * torch.rand(count, device=device) - 1) * MAX_ROTATION * augment
    flip = 1 - 2.0 * (torch.rand(count, device=device) < 0.5 * augment)
    scale_x, scale_y = (1.5 * noise[:, :2]).exp().unbind(1)
    transforms = [
        flip * scale_x,
        angle,
        1.5 * noise[:, 2],
        -angle * flip,
        scale_y,
        1.5 * noise[:, 3],
    ]
    theta = torch.stack(transforms, 1).view(count, 2, 3) / CACHE_MARGIN
    grid = functional.affine_grid(theta, [count, 3, size, size], align_corners=False)
    views = functional.grid_sample(crops.permute(0, 3, 1, 2).float(), grid, align_corners=False)
    if augment:
        chunks = list(views.chunk(16))
        for index, factor in enumerate(LOW_RESOLUTION_FACTORS[: len(chunks)]):
            small = functional.avg_pool2d(chunks[index], factor)
            chunks[index] = functional.interpolate(small, (size, size), mode="bilinear")
        views = augment_images(torch.cat(chunks))
    return views.contiguous(memory_format=torch.channels_last)


class ClassifierTrainer(TrainingLoop[ClassifyingNet]):
    def __init__(self, net: ClassifyingNet, recipe: Recipe, device: torch.device) -> None:
        batch_size = CUDA_BATCH_SIZE if device.type == "cuda" else CPU_BATCH_SIZE
        frozen_blocks = torch.nn.Sequential()
        if device.type == "cpu" and recipe.pretrained:  # up to stride 8; saves a third of the time
            frozen_blocks.extend(split_backbone(net.body)[0].blocks)
        net.requires_grad_()
        frozen_blocks.requires_grad_(False)
        super().__init__(net, recipe, device, batch_size)
        frozen_blocks.eval()

    def run(
        self,
        dataset: CropDataset,
        budget: Budget,
        checkpoint: Path,
        on_report: Callable[[Progress], None] = lambda progress: None,
    ) -> None:
        """Train until `budget` is spent, saving to `checkpoint` periodically."""
        self._seed_generators()
        recipe, device = self._recipe, self._device
        distribution = dataset.compute_sampling_weights().cumsum().astype(np.float32)
        crops, labels, may_be_van, cumulative = (
            torch.from_numpy(array).to(device)
            for array in (dataset.crops, dataset.labels, dataset.may_be_van, distribution)
        )
        # On CUDA the captured graph is fast enough, and compiling would take longer than it saves.
        sample = compile_if(recipe.compile, sample_views)

        def compute_losses() -> Tensor:
            indices = torch.searchsorted(cumulative, torch.rand(self._batch_size, device=device))
            indices = indices.clamp(max=len(labels) - 1)
            views = sample(crops[indices], recipe.classifier_crop, recipe.augment)
            with autocast(device):
                logits = self.net(views)
            return compute_classifier_loss(logits, labels[indices], may_be_van[indices])[None]

        for _ in self._run_steps(compute_losses, budget, checkpoint, on_report):
            pass
