"""The optimization loop of every network: schedule, weight averaging and checkpoints."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.devices import CapturedGraph
from fgbr_cli.settings.training import Recipe
from fgbr_cli.storage.atomic import write_atomically
from fgbr_cli.structures import select_by_prefix
from fgbr_cli.training.optimizer import Optimizer
from fgbr_cli.training.precision import keep_depthwise_in_float32

WARM_UP_FRACTION = 0.02  # of the budget
DECAY_FRACTION = 0.8  # of the budget, over which the learning rate falls linearly
MIN_RATE_FRACTION = 0.01  # of the peak learning rate
AVERAGING_FRACTION = 0.04  # of the steps so far, over which the weights are averaged
REFERENCE_BATCH_SIZE = 64  # at which Recipe.learning_rate applies
MAX_GRADIENT_NORM = 10
CHECKPOINT_SECONDS = 60
REPORT_SECONDS = 1

Net = TypeVar("Net", bound=nn.Module)


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever limit comes first. Only `steps` gives a repeatable result."""

    seconds: float = math.inf
    steps: float = math.inf


@dataclass
class Progress:
    steps: int = 0
    seconds: float = 0
    losses: tuple[float, ...] = ()  # one for each network in training, at the latest report

    def get_fraction(self, budget: Budget) -> float:
        if not budget.steps:
            return 1
        return min(1, max(self.steps / budget.steps, self.seconds / budget.seconds))


class TrainingLoop(Generic[Net]):
    """Optimizes `net` in place, and keeps the running average of its weights in `average`."""

    def __init__(self, net: Net, recipe: Recipe, device: torch.device, batch_size: int) -> None:
        self.net = net.to(device).to(memory_format=torch.channels_last).train()
        self.average = copy.deepcopy(self.net).eval().requires_grad_(False)
        self.progress = Progress()
        if device.type == "cpu":
            keep_depthwise_in_float32(self.net)
        self._recipe, self._device, self._batch_size = recipe, device, batch_size
        self._is_compiled = device.type == "cuda" or recipe.compile
        # Tensors, so that a captured step reads their changes. At 0, a step changes no weight.
        self._learning_rate = torch.zeros((), device=device)
        self._averaging_rate = torch.zeros((), device=device)
        self._optimizer = Optimizer(self.net, self._learning_rate, recipe.weight_decay)
        torch.backends.cudnn.benchmark = True

    def save(self, path: Path) -> None:
        progress = torch.tensor([self.progress.steps, self.progress.seconds], dtype=torch.double)
        state = self.net.state_dict(prefix="net.") | self.average.state_dict(prefix="average.")
        state |= self._optimizer.state_dict() | {"progress": progress}
        with write_atomically(path) as temporary_path:
            tensors = {name: value.contiguous() for name, value in state.items()}
            safetensors.torch.save_file(tensors, temporary_path)

    def resume(self, path: Path) -> None:
        state = safetensors.torch.load_file(path)
        self.net.load_state_dict(select_by_prefix("net.", state))
        self.average.load_state_dict(select_by_prefix("average.", state))
        self._optimizer.load_state_dict(state)
        steps, seconds = state["progress"].tolist()
        self.progress = Progress(int(steps), seconds)

    def _seed_generators(self) -> np.random.Generator:
        """Seed by the step count, so that a resumed run does not repeat its first samples."""
        rng = np.random.default_rng([self._recipe.seed, self.progress.steps])
        torch.manual_seed(rng.integers(1 << 62))
        return rng

    def _run_steps(
        self,
        compute_losses: Callable[[], Tensor],
        budget: Budget,
        checkpoint: Path,
        on_report: Callable[[Progress], None],
        until: float = 1,
    ) -> Iterator[int]:
        """Minimize the sum of `compute_losses()`, yielding the step count after each step."""

        def run_step() -> Tensor:
            losses = compute_losses()
            self._update_weights(losses.sum())
            return losses.detach()

        # Compilation is not charged to the budget.
        if self._device.type == "cuda":
            run_step = CapturedGraph(run_step)
            for _ in range(CapturedGraph.WARM_UP_STEPS + 1):
                run_step()
        elif self._is_compiled:
            run_step()
        progress = self.progress
        start_time = time.monotonic() - progress.seconds
        checkpoint_seconds = report_seconds = progress.seconds
        while (fraction := progress.get_fraction(budget)) < until:
            self._update_schedule(fraction)
            losses = run_step()
            progress.steps += 1
            progress.seconds = time.monotonic() - start_time
            if progress.seconds - report_seconds >= REPORT_SECONDS or progress.steps % 20 == 0:
                report_seconds, progress.losses = progress.seconds, tuple(losses.tolist())
                if not math.isfinite(sum(progress.losses)):
                    raise FgbrError("training diverged; lower the recipe's learning_rate")
                on_report(progress)
            if progress.seconds - checkpoint_seconds >= CHECKPOINT_SECONDS:
                checkpoint_seconds = progress.seconds
                self.save(checkpoint)
            yield progress.steps
        self.save(checkpoint)

    def _update_schedule(self, fraction: float) -> None:
        peak = self._recipe.learning_rate * math.sqrt(self._batch_size / REFERENCE_BATCH_SIZE)
        factor = min(fraction / WARM_UP_FRACTION, 1, (1 - fraction) / DECAY_FRACTION)
        self._learning_rate.fill_(peak * max(MIN_RATE_FRACTION, factor))
        self._averaging_rate.fill_(1 / (1 + AVERAGING_FRACTION * self.progress.steps))

    def _update_weights(self, loss: Tensor) -> None:
        self.net.zero_grad()
        loss.backward()
        for child in self.net.children():
            if parameters := [p for p in child.parameters() if p.grad is not None]:
                nn.utils.clip_grad_norm_(parameters, MAX_GRADIENT_NORM)
        self._optimizer.step()
        with torch.no_grad():
            averages, values = (
                [tensor for tensor in net.state_dict().values() if tensor.is_floating_point()]
                for net in (self.average, self.net)
            )
            differences = torch._foreach_sub(values, averages)
            torch._foreach_mul_(differences, self._averaging_rate)
            torch._foreach_add_(averages, differences)
