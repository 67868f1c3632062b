"""Structured pruning of a trained first stage, with a least-squares refit of what remains.

Channels are removed greedily by the Optimal Brain Surgeon criterion (Hassibi and Stork, 1993),
with a Kronecker-factored Fisher matrix (Martens and Grosse, 2015). The same matrix weights the
error of factorizing a 3x3 convolution into a 3x1 and a 1x3 one (Jaderberg et al., 2014).
Shapes: O output channels of a convolution; I input channels; K positions in its kernel.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fgbr_cli.models.gating import FeatureGate, GatingNet, create_gate_stem
from fgbr_cli.models.hidden_layers import (
    HiddenLayer,
    check_hidden_widths,
    list_factorized_blocks,
    list_hidden_layers,
)
from fgbr_cli.models.layers import PIXEL_SCALE
from fgbr_cli.settings.training import Recipe

SAMPLES_PER_IMAGE = 256  # positions of each feature map
DELTA_WEIGHT = 8  # an error of 1/8 in a box delta counts as much as an error of 1 in a logit
DAMPING = 1e-3  # relative to the mean variance of a convolution's inputs

Batch = tuple[Tensor, Tensor]  # frames and foregrounds


class ConvStatistics:
    """Second moments of a convolution's input patches and of the gradients of its output."""

    def __init__(self, conv: nn.Conv2d) -> None:
        self._conv, self._count = conv, 0
        size = conv.weight[0].numel()
        self._sum, self._products = torch.zeros(size), torch.zeros(size, size)
        self.fisher = torch.zeros(conv.out_channels, conv.out_channels)

    @property
    def mean(self) -> Tensor:
        return self._sum / self._count

    @property
    def covariance(self) -> Tensor:
        return self._products / self._count - self.mean.outer(self.mean)

    def add_batch(self, inputs: Tensor, gradients: Tensor) -> None:
        """Positions are sampled by gradient norm, so that objects count more than background."""
        gradients = gradients.movedim(1, -1).flatten(0, 2)
        weights = gradients.norm(dim=1) + 1e-20
        indices = weights.multinomial(SAMPLES_PER_IMAGE * len(inputs), replacement=True)
        patches = _extract_patches(self._conv, inputs)[indices]
        self._count += len(patches)
        self._sum += patches.sum(0)
        self._products += patches.T @ patches
        self.fisher += gradients.T @ gradients


def prune_network(net: GatingNet, recipe: Recipe, batches: Sequence[Batch]) -> None:
    """Give `net` the `hidden_widths`, `ranks` and `light_gate` of `recipe`, in place."""
    net.eval()
    if recipe.hidden_widths:
        layers = list_hidden_layers(net)
        check_hidden_widths(layers, recipe.hidden_widths)
        statistics = collect_statistics(net, [layer.consumer for layer in layers], batches)
        # All are refitted before any is narrowed, since a consumer may also be a producer.
        refits = [
            _refit_consumer(*arguments)
            for arguments in zip(layers, statistics, recipe.hidden_widths, strict=True)
        ]
        for layer, indices in zip(layers, refits, strict=True):
            layer.select_channels(indices)
    if recipe.ranks:
        _factorize_blocks(net, recipe.ranks, batches)
    if recipe.light_gate and net.gate is not None:
        frames, foregrounds = zip(*batches, strict=True)
        _replace_gate_stem(net.gate, frames if net.gates_on_image else foregrounds)


def collect_statistics(
    net: GatingNet, convs: Sequence[nn.Conv2d], batches: Iterable[Batch]
) -> list[ConvStatistics]:
    """Return the statistics of each of `convs`, from gradients of random output errors."""
    statistics = [ConvStatistics(conv) for conv in convs]
    activations: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def record_activations(conv: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        activations[conv] = inputs[0].detach(), output

    hooks = [conv.register_forward_hook(record_activations) for conv in convs]
    for batch in batches:
        logits, deltas = net(*batch)
        probabilities = logits.detach().sigmoid()
        errors = torch.cat(
            [
                logits * (probabilities * (1 - probabilities)).sqrt(),
                deltas * probabilities.amax(-1, keepdim=True) * DELTA_WEIGHT,
            ],
            -1,
        )
        inputs, outputs = zip(*(activations[conv] for conv in convs), strict=True)
        gradients = torch.autograd.grad(errors, outputs, torch.randn_like(errors))
        for each, *arguments in zip(statistics, inputs, gradients, strict=True):
            each.add_batch(*arguments)
    for hook in hooks:
        hook.remove()
    return statistics


def eliminate_channels(
    filters: Tensor, statistics: ConvStatistics
) -> Iterator[tuple[Tensor, Tensor, float]]:
    """Remove input channels of the (O, I, h, w) `filters` one at a time, the cheapest first.

    Yields the mask of the remaining channels, the filters that compensate for the removed ones,
    and the estimated total increase of the loss. The first item has every channel.
    """
    channel_count, kernel_area = filters.shape[1], filters[0, 0].numel()
    inverse = _add_damping(statistics.covariance.double()).inverse()
    fisher, matrix = statistics.fisher.double(), filters.double().flatten(1)
    is_kept, total_cost = torch.ones(channel_count, dtype=torch.bool), 0.0
    while is_kept.any():
        yield is_kept.clone(), matrix.view(filters.shape).float(), total_cost
        blocks = inverse.view((channel_count, kernel_area) * 2).diagonal(dim1=0, dim2=2)
        block_inverses = blocks.movedim(-1, 0)[is_kept].inverse()  # (I, K, K)
        groups = matrix.view(-1, channel_count, kernel_area)[:, is_kept]
        weighted_groups = torch.tensordot(fisher, groups, 1)
        costs = torch.einsum("oik,ikl,oil->i", groups, block_inverses, weighted_groups)
        best = costs.argmin()
        channel = int(is_kept.nonzero()[best])
        columns = slice(channel * kernel_area, (channel + 1) * kernel_area)
        update = block_inverses[best] @ inverse[columns]
        matrix = matrix - matrix[:, columns] @ update
        inverse = inverse - inverse[:, columns] @ update
        is_kept[channel], total_cost = False, total_cost + float(costs[best])


@torch.no_grad()
def _refit_consumer(layer: HiddenLayer, statistics: ConvStatistics, width: int) -> Tensor:
    """Make the consumer depend on only `width` channels, and return their indices."""
    filters, running_mean = layer.consumer.weight, layer.consumer_norm.running_mean
    assert running_mean is not None
    is_kept, refitted, _ = next(
        step for step in eliminate_channels(filters, statistics) if step[0].sum() == width
    )
    running_mean += (refitted - filters).flatten(1) @ statistics.mean
    filters.copy_(refitted)
    return is_kept.nonzero()[:, 0]


def factorize_filters(
    filters: Tensor, statistics: ConvStatistics, rank: int
) -> tuple[Tensor, Tensor]:
    """Return (rank, I, 3, 1) and (O, rank, 1, 3) filters that in sequence approximate `filters`."""
    out_channels, in_channels = filters.shape[:2]
    covariance = statistics.covariance.view((in_channels, 3, 3) * 2)
    vertical_covariance = torch.einsum("iaxjbx->iajb", covariance).reshape(3 * in_channels, -1)
    horizontal_covariance = torch.einsum("iyaiyb->ab", covariance).contiguous()
    left, right = (
        torch.linalg.cholesky(_add_damping(matrix / matrix.trace().clamp(min=1e-30)))
        for matrix in (statistics.fisher.kron(horizontal_covariance), vertical_covariance)
    )
    matrix = filters.permute(0, 3, 1, 2).reshape(3 * out_channels, -1)
    # The vertical filters' outputs have equal variances, which suits a single INT8 range.
    basis = torch.linalg.svd(left.T @ matrix @ right).Vh
    basis = functional.pad(basis, (0, 0, 0, rank - len(basis)))  # truncates, or adds zero rows
    vertical, horizontal = basis @ right.inverse(), matrix @ right @ basis.T
    balance = (horizontal.std() / vertical.std()).sqrt()
    return (
        vertical.reshape(rank, in_channels, 3, 1) * balance,
        horizontal.view(out_channels, 1, 3, rank).permute(0, 3, 1, 2) / balance,
    )


def _factorize_blocks(net: GatingNet, ranks: tuple[int, ...], batches: Sequence[Batch]) -> None:
    blocks = list_factorized_blocks(net, ranks)
    units: list[Any] = [unit for block, _ in blocks for unit in block.body]  # convolution and norm
    convs = [unit[0] for unit in units]
    statistics = collect_statistics(net, convs, batches) if convs else []
    for block, rank in blocks:
        block.factorize(rank)
    with torch.no_grad():
        for (factors, norm, *_), conv, each in zip(units, convs, statistics, strict=True):
            vertical, horizontal = factorize_filters(conv.weight, each, factors[0].out_channels)
            factors[0].weight.copy_(vertical)
            factors[1].weight.copy_(horizontal)
            product = torch.einsum("riy,orx->oiyx", vertical[..., 0], horizontal[:, :, 0])
            norm.running_mean += (product - conv.weight).flatten(1) @ each.mean


@torch.no_grad()
def _replace_gate_stem(gate: FeatureGate, images: Sequence[Tensor]) -> None:
    """Fit the light stem to the output of the old stem's last convolution."""
    stem = create_gate_stem(is_light=True).eval()
    conv, norm = stem.get_submodule("0.0"), gate.stem.get_submodule("1.1")
    assert isinstance(conv, nn.Conv2d) and isinstance(norm.running_mean, Tensor)
    old_layers = nn.Sequential(gate.stem[0], gate.stem.get_submodule("1.0"))
    inputs = torch.cat([_extract_patches(conv, image * PIXEL_SCALE) for image in images])
    targets = torch.cat([old_layers(image * PIXEL_SCALE).movedim(1, -1) for image in images])
    targets, centered = targets.flatten(0, 2), inputs - inputs.mean(0)
    solution = torch.linalg.solve(_add_damping(centered.T @ centered), centered.T @ targets)
    conv.weight.copy_(solution.T.view_as(conv.weight))
    norm.running_mean += inputs.mean(0) @ solution - targets.mean(0)
    stem.set_submodule("0.1", norm)
    gate.stem = stem


def _extract_patches(conv: nn.Conv2d, inputs: Tensor) -> Tensor:
    """Return one row of I * K values for each output position of `conv`."""
    padding = conv.kernel_size[0] // 2
    patches = functional.unfold(inputs, conv.kernel_size, padding=padding, stride=conv.stride)
    return patches.mT.flatten(0, 1)


def _add_damping(covariance: Tensor) -> Tensor:
    return covariance + (DAMPING * covariance.diag().mean() + 1e-12) * torch.eye(len(covariance))
