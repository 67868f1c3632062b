"""From label files to weights, resuming from the checkpoint of an earlier run of the same job."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.devices import select_device
from fgbr_cli.inference.weights import Weights
from fgbr_cli.models.classifying import ClassifyingNet
from fgbr_cli.models.fgbr_net import FgbrNet
from fgbr_cli.models.gating import GatingNet
from fgbr_cli.models.layers import limit_batch_norm_gains
from fgbr_cli.settings.training import DEFAULT_CLASSIFIER, Recipe
from fgbr_cli.storage.cache import compute_cache_key, get_cache_directory, save_array
from fgbr_cli.structures import Array, Labels
from fgbr_cli.training.classifier import ClassifierTrainer, build_crop_dataset
from fgbr_cli.training.copy_paste import apply_copy_paste
from fgbr_cli.training.datasets import Example, build_examples
from fgbr_cli.training.distillation import DistillationTeacher
from fgbr_cli.training.frozen_norm import refresh_statistics
from fgbr_cli.training.loop import Budget, Progress
from fgbr_cli.training.pruning import prune_network
from fgbr_cli.training.recovery import RecoveryTrainer, render_inputs
from fgbr_cli.training.rho import learn_rho
from fgbr_cli.training.sample_cache import SampleCache
from fgbr_cli.training.trainer import Trainer

PRUNING_BATCH_COUNT = 40  # of two mosaics, from which pruning estimates its statistics

ProgressCallback = Callable[[Progress], None]


def select_graphs(weights: Weights | None, *network_names: str) -> dict[str, Array]:
    """Return the INT8 graph files of the networks in `network_names`, to keep with new weights."""
    graphs = weights.graphs if weights else {}
    return {name: value for name, value in graphs.items() if Path(name).stem in network_names}


def _copy_pruning(recipe: Recipe, source: Recipe) -> Recipe:
    """Return `recipe` with the pruning parameters of `source`."""
    return replace(
        recipe, light_gate=source.light_gate, hidden_widths=source.hidden_widths, ranks=source.ranks
    )


class TrainingJob:
    """Call `prepare`, then `run` for the stages or `run_classifier` for the track classifier.

    Args:
        label_sets: The training data.
        recipe: The architecture and training parameters.
        start: Weights to start from. Networks that are not trained keep their tensors and graphs.
        device: "auto", "cpu" or a CUDA device.
        teacher_path: Weights with a larger first stage, for distillation.
    """

    def __init__(
        self,
        label_sets: Sequence[Labels],
        recipe: Recipe,
        start: Weights | None = None,
        device: str = "auto",
        teacher_path: Path | None = None,
    ) -> None:
        self._label_sets, self._recipe, self._start = label_sets, recipe, start
        FgbrNet(recipe)  # reports a bad backbone before the backgrounds are computed
        self._teacher_path = teacher_path
        self._teacher = DistillationTeacher(teacher_path, recipe) if teacher_path else None
        self.device = select_device(device)
        self._rho = None
        if start and start.rho is not None:  # one camera's map would be wrong for the others
            self._rho = start.rho.mean((0, 1), keepdims=True)
        self.examples: list[Example] = []

    def prepare(self, on_set: Callable[[], None] = lambda: None) -> None:
        """Build `examples`, calling `on_set` after each label set."""
        self.examples = build_examples(self._label_sets, self._recipe, self._rho, on_set)
        if not any(len(example.truth.objects) for example in self.examples):
            raise FgbrError("no labelled object to learn from", path=self._label_sets[0].path)

    def run(self, budget: Budget, on_report: ProgressCallback = lambda progress: None) -> Weights:
        """Train both stages. The result has the classifier of `start`, if that has one."""
        start, base = self._start, self._start.recipe if self._start else Recipe()
        recipe = replace(
            self._recipe,
            classifier=base.classifier,
            classifier_crop=base.classifier_crop,
            classifier_context=base.classifier_context,
        )
        if start and recipe.is_pruned and not base.is_pruned:
            return self._run_pruning(start, recipe, budget, on_report)
        if not recipe.is_pruned and recipe.backbone == base.backbone:
            recipe = _copy_pruning(recipe, base)
        checkpoint = self._get_checkpoint_path("stages", budget)
        torch.manual_seed(recipe.seed)
        net = FgbrNet(recipe, recipe.pretrained and not start and not checkpoint.exists())
        if start:
            net.load_arrays(start.parameters)
        if budget.steps:
            net.limit_gains()
        trainer = Trainer(net, recipe, self.device, teacher=self._teacher)
        if checkpoint.exists():
            trainer.resume(checkpoint)

        def train_shuffled(until: float) -> None:
            if trainer.progress.get_fraction(budget) < until:
                examples = apply_copy_paste(self.examples) if recipe.augment else self.examples
                cache = SampleCache(examples, recipe, self.device)
                trainer.run(cache, budget, checkpoint, on_report, until)

        for round_number in range(1, recipe.rho_rounds + 1):
            train_shuffled(until=round_number / (recipe.rho_rounds + 1))
            self._update_rho(trainer, checkpoint.with_suffix(f".rho{round_number}.npy"))
        train_shuffled(until=1)
        notes = {"steps": trainer.progress.steps, "pictures": len(self.examples)}
        if start and not trainer.progress.steps:
            notes = start.notes
        graphs = select_graphs(start, "classifying")
        return Weights(recipe, trainer.average.export_arrays(), graphs, self._rho, notes)

    def run_classifier(
        self, budget: Budget, on_report: ProgressCallback = lambda progress: None
    ) -> Weights:
        """Train the track classifier, and return `start` with it."""
        start, recipe = self._start, self._recipe
        if start is None:
            raise FgbrError("a classifier is added to existing weights", parameter="weights")
        if not recipe.has_classifier:
            recipe = replace(recipe, classifier=DEFAULT_CLASSIFIER)
        checkpoint = self._get_checkpoint_path("classifier", budget)
        torch.manual_seed(recipe.seed)
        net = FgbrNet(start.recipe).load_arrays(start.parameters)
        classifier = net.classifying
        if classifier is None or recipe.classifier != start.recipe.classifier:
            classifier = ClassifyingNet(recipe, recipe.pretrained and not checkpoint.exists())
        if budget.steps:
            limit_batch_norm_gains(classifier)
        trainer = ClassifierTrainer(classifier, recipe, self.device)
        if checkpoint.exists():
            trainer.resume(checkpoint)
        if trainer.progress.get_fraction(budget) < 1:
            trainer.run(build_crop_dataset(self.examples, recipe), budget, checkpoint, on_report)
        net.classifying = trainer.average
        stored_recipe = replace(
            start.recipe,
            classifier=recipe.classifier,
            classifier_crop=recipe.classifier_crop,
            classifier_context=recipe.classifier_context,
        )
        graphs = select_graphs(start, "gating", "refining")
        return replace(start, recipe=stored_recipe, parameters=net.export_arrays(), graphs=graphs)

    def _run_pruning(
        self, start: Weights, recipe: Recipe, budget: Budget, on_report: ProgressCallback
    ) -> Weights:
        """Prune the first stage of `start` to `recipe`, and distill `start` into it."""
        if self._teacher is not None:
            raise FgbrError(
                "weights that are being pruned are their own mentor", parameter="mentor"
            )
        checkpoint = self._get_checkpoint_path("pruning", budget)
        torch.manual_seed(recipe.seed)
        net = FgbrNet(_copy_pruning(recipe, start.recipe)).load_arrays(start.parameters)
        teacher = copy.deepcopy(net.gating)
        examples = apply_copy_paste(self.examples) if recipe.augment else self.examples
        cache = SampleCache(examples, recipe, torch.device("cpu"))
        cache.fill(np.random.default_rng(recipe.seed))
        batches = [render_inputs(cache, 2, recipe)[:2] for _ in range(PRUNING_BATCH_COUNT)]
        if checkpoint.exists():
            net.gating = GatingNet(recipe)
        else:
            prune_network(net.gating.to(memory_format=torch.channels_last), recipe, batches)
        trainer = RecoveryTrainer(net.gating, teacher, recipe)
        if checkpoint.exists():
            trainer.resume(checkpoint)
        trainer.run(cache, budget, checkpoint, on_report)
        net.gating = trainer.average
        refresh_statistics(net.gating, batches)
        notes = {"steps": trainer.progress.steps, "pictures": len(self.examples)}
        graphs = select_graphs(start, "refining", "classifying")
        return Weights(recipe, net.export_arrays(), graphs, self._rho, notes)

    def _get_checkpoint_path(self, task: str, budget: Budget) -> Path:
        parameters = self._start.parameters if self._start else {}
        tensors = [value.tobytes() for _, value in sorted(parameters.items())]
        paths = [labels.path for labels in self._label_sets]
        key = compute_cache_key(task, *paths, self._recipe, budget, self._teacher_path, *tensors)
        return get_cache_directory("checkpoints") / f"{key}.safetensors"

    def _update_rho(self, trainer: Trainer, rho_path: Path) -> None:
        """Learn rho on frames in time order, and recompute the backgrounds with it."""
        if not rho_path.exists():
            rho = learn_rho(trainer.average.gating, self.examples, self._recipe, self._rho)
            if rho is None:
                return
            save_array(rho_path, rho)
        self._rho = np.load(rho_path)
        self.prepare()
