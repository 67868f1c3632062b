"""Fine-tuning for one camera: a smaller input and its own rho, without forgetting other classes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from fgbr_cli.detection.anchors import compute_input_size
from fgbr_cli.geometry.boxes import get_areas
from fgbr_cli.inference.weights import Weights
from fgbr_cli.models.fgbr_net import FgbrNet
from fgbr_cli.settings.adapt import FineTuningSettings
from fgbr_cli.settings.classes import STAGE_CLASSES
from fgbr_cli.settings.detection import TilingSettings
from fgbr_cli.settings.training import Recipe
from fgbr_cli.storage.cache import save_array
from fgbr_cli.structures import Array, LabelledFrame, Size
from fgbr_cli.training.adapt.adaptation import CHECKPOINT_NAME, restore_input_area
from fgbr_cli.training.adapt.mining import MinedFrame
from fgbr_cli.training.adapt.snapshots import Snapshot, recompute_backgrounds
from fgbr_cli.training.datasets import Example
from fgbr_cli.training.distillation import BaseModelDistiller
from fgbr_cli.training.job import select_graphs
from fgbr_cli.training.loop import Budget, Progress
from fgbr_cli.training.mosaic import MAX_REGIONS
from fgbr_cli.training.rho import learn_rho
from fgbr_cli.training.sample_cache import MAX_BOXES, SampleCache
from fgbr_cli.training.trainer import Trainer


def create_example(frame: MinedFrame, size: Size, classes: tuple[str, ...]) -> Example:
    """A class outside `classes` is unlabelled, and so not unlearned, unless it has a negative."""
    snapshot, objects = frame.snapshot, frame.objects[: MAX_BOXES - MAX_REGIONS]
    truth = LabelledFrame(objects, frame.ignored[: MAX_BOXES - len(objects)])
    classes = tuple({*classes, *frame.negatives.names})
    paths = snapshot.image_path, snapshot.background_path
    return Example(*paths, truth, size, classes, snapshot.image_path.parent, snapshot.time)


def create_camera_recipe(
    base: Recipe,
    boxes: Array,
    snapshot_size: Size,
    source_size: Size,
    settings: FineTuningSettings,
    tiling: TilingSettings,
) -> Recipe:
    """Return the recipe with the smallest input that resolves the objects in `boxes`.

    `boxes` are in snapshot pixels. The input of weights that are already adapted stays the same.
    """
    full_size = compute_input_size(source_size, restore_input_area(base).pixels, base)
    small_fraction = np.quantile(get_areas(boxes), 0.1) / (snapshot_size[0] * snapshot_size[1])
    min_pixels, max_pixels = (area * full_size[0] * full_size[1] for area in settings.area_range)
    pixels = int(np.clip(settings.small_object_size**2 / small_fraction, min_pixels, max_pixels))
    while np.prod(compute_input_size(source_size, pixels, base)) > max_pixels:  # sides are rounded
        pixels = int(pixels * 0.97)
    return replace(
        base,
        pixels=min(pixels, base.pixels),
        # A smaller input alone must not enable tiles, which would cost what it saves.
        close_ups=bool(np.divide(source_size, full_size).max() >= tiling.min_zoom),
        non_local=settings.non_local if base.non_local == "pairwise" else base.non_local,
        canvas=settings.canvas,
        batch=settings.batch,
        cuda_batch=4 * settings.batch,
        crops=settings.crops,
        learning_rate=settings.learning_rate,
        weight_decay=0.0,
        variety=settings.variety,
        rho_steps=settings.rho_steps,
        compile=False,
    )


class FineTuner:
    """Trains `classes` from the `base` weights. It resumes from a checkpoint in `directory`."""

    def __init__(
        self,
        base: Weights,
        recipe: Recipe,
        classes: Sequence[str],
        settings: FineTuningSettings,
        device: torch.device,
        directory: Path,
    ) -> None:
        self._base, self._recipe, self._settings = base, recipe, settings
        self._device, self._directory = device, directory
        net, distiller = FgbrNet(recipe).load_arrays(base.parameters), None
        if missing_classes := [name for name in STAGE_CLASSES if name not in classes]:
            distiller = BaseModelDistiller(net, missing_classes, settings.distillation_weight)
        _freeze_backbones(net)
        self._trainer = Trainer(net, recipe, device, distiller)
        _freeze_other_classes(self._trainer.net, classes)
        self._checkpoint_path = directory / CHECKPOINT_NAME
        if self._checkpoint_path.exists():
            self._trainer.resume(self._checkpoint_path)

    def run(
        self,
        examples: Mapping[Snapshot, Example],
        segments: Sequence[Sequence[Snapshot]],
        budget: Budget,
        on_report: Callable[[Progress], None],
    ) -> Weights:
        """Take shuffled steps, then chronological ones that learn rho, then shuffled ones again."""
        trainer, recipe, settings = self._trainer, self._recipe, self._settings

        def train_shuffled(selected: Sequence[Example], end_fraction: float) -> None:
            if trainer.progress.get_fraction(budget) < end_fraction:
                cache = SampleCache(selected, recipe, self._device)
                trainer.run(cache, budget, self._checkpoint_path, on_report, end_fraction)

        original = list(examples.values())
        train_shuffled(original, settings.rho_start_fraction)
        paths = {snapshot: self._directory / f"{i}.jpg" for i, snapshot in enumerate(examples)}
        if not (rho_path := self._directory / "rho.npy").exists():
            gating = trainer.average.gating
            rho = learn_rho(gating, original, recipe, self._base.rho, settings.rho_cells)
            if rho is not None:
                size = compute_input_size(segments[0][0].segment.size, recipe.pixels, recipe)
                for snapshots in segments:
                    if output_paths := {s: paths[s] for s in snapshots if s in paths}:
                        recompute_backgrounds(snapshots, output_paths, size, rho)
                save_array(rho_path, rho)
        rho = np.load(rho_path) if rho_path.exists() else None
        updated = [replace(example, background=paths[s]) for s, example in examples.items()]
        train_shuffled(original if rho is None else updated, 1)
        graphs = select_graphs(self._base, "classifying")
        notes = {"steps": trainer.progress.steps, "pictures": len(examples)}
        return Weights(recipe, trainer.average.export_arrays(), graphs, rho, notes)


def _freeze_backbones(net: FgbrNet) -> None:
    """One camera adds little to them, and they are the most expensive part to train."""
    net.gating.stages.requires_grad_(False)
    net.refining.shared[: len(net.refining.shared) // 2].requires_grad_(False)


def _freeze_other_classes(net: FgbrNet, classes: Sequence[str]) -> None:
    """Freeze the batch norms' statistics, and the outputs of the classes outside `classes`."""
    net.eval()
    is_trained = [name in classes for name in STAGE_CLASSES] + [True] * 4
    heads = (head.get_submodule("predict") for head in net.gating.heads)
    for layer in (*heads, net.refining.tail[-1]):
        for parameter in layer.parameters():
            rows = parameter.new_tensor(is_trained * (len(parameter) // len(is_trained)))
            parameter.register_hook(rows.view(-1, *[1] * (parameter.ndim - 1)).mul)
