"""Batch norm with fixed statistics, folded into the convolution that precedes it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from fgbr_cli.models.layers import MIN_BATCH_NORM_VARIANCE


def fold_batch_norms(net: nn.Module) -> None:
    """Make `net` compute its evaluation-mode outputs without a pass for each batch norm.

    Its tensors keep their names and meaning, and the gains and biases still get gradients.
    """
    for conv, norm in _list_pairs(net):
        conv.forward = partial(_run_folded, conv, norm)  # type: ignore[method-assign]
        norm.forward = getattr(norm, "act", nn.Identity()).forward  # type: ignore[method-assign]


@torch.no_grad()
def equalize_filter_norms(net: nn.Module) -> None:
    """Scale each layer's filters to one norm, without changing the outputs of `net`.

    With fixed statistics, an update would change a filter of small norm far more than the others.
    """
    for conv, norm in _list_pairs(net):
        assert norm.running_mean is not None and norm.running_var is not None
        lengths = conv.weight.flatten(1).norm(dim=1)
        is_dead = (norm.running_var < MIN_BATCH_NORM_VARIANCE) | (lengths == 0)
        scales = torch.where(is_dead, 1, lengths.mean() / lengths)
        variances = (norm.running_var + norm.eps) * scales**2 - norm.eps
        conv.weight.mul_(scales[:, None, None, None])
        norm.running_mean.mul_(scales)
        norm.running_var.copy_(variances.clamp(min=MIN_BATCH_NORM_VARIANCE).masked_fill(is_dead, 1))
        norm.weight.masked_fill_(is_dead, 0)


@torch.no_grad()
def refresh_statistics(net: nn.Module, batches: Iterable[Sequence[Tensor]]) -> None:
    """Measure the statistics of an unfolded `net` on `batches`, without changing its outputs.

    Fixed statistics drift from the true ones, which later training with batch statistics uses.
    """
    moments: dict[nn.Module, list[Tensor]] = defaultdict(list)

    def record_moments(conv: nn.Module, _: object, output: Tensor) -> None:
        moments[conv].append(torch.stack(torch.var_mean(output, (0, 2, 3))))

    pairs = _list_pairs(net.eval())
    hooks = [conv.register_forward_hook(record_moments) for conv, _ in pairs]
    for batch in batches:
        net(*batch)
    for (conv, norm), hook in zip(pairs, hooks, strict=True):
        hook.remove()
        assert norm.running_mean is not None and norm.running_var is not None
        variances, means = torch.stack(moments[conv], 1)
        variance, mean = variances.mean(0) + means.var(0, correction=0), means.mean(0)
        scales = norm.weight * (norm.running_var + norm.eps).rsqrt()
        norm.bias.add_(scales * (mean - norm.running_mean))
        norm.weight.copy_(scales * (variance + norm.eps).sqrt())
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)


def _list_pairs(net: nn.Module) -> list[tuple[nn.Conv2d, nn.BatchNorm2d]]:
    return [
        (conv, norm)
        for conv, norm in pairwise(net.modules())
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
    ]


def _run_folded(conv: nn.Conv2d, norm: nn.BatchNorm2d, features: Tensor) -> Tensor:
    assert norm.running_mean is not None and norm.running_var is not None
    scales = norm.weight * (norm.running_var + norm.eps).rsqrt()
    filters = conv.weight * scales[:, None, None, None]
    biases = norm.bias - norm.running_mean * scales
    return functional.conv2d(
        features, filters, biases, conv.stride, conv.padding, conv.dilation, conv.groups
    )
