"""The layers of the first stage whose width can change without changing any other tensor."""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn

from fgbr_cli.errors import FgbrError
from fgbr_cli.models.layers import ResidualBlock

_RESIDUAL_TYPES = ("UniversalInvertedResidual", "ResidualBlock")
_PLAIN_TYPES = ("Conv2d", "BatchNormAct2d", "ConvBnAct")


@dataclass(frozen=True)
class HiddenLayer:
    """The channels between two dense convolutions."""

    producers: list[nn.Conv2d | nn.BatchNorm2d]  # the first one, and the channel-wise layers
    consumer: nn.Conv2d
    consumer_norm: nn.BatchNorm2d

    @property
    def width(self) -> int:
        return self.consumer.in_channels

    @torch.no_grad()
    def select_channels(self, indices: Tensor) -> None:
        """Remove, in place, every channel that is not in `indices`."""
        for module in self.producers:
            for name, value in module.state_dict().items():
                if value.ndim:
                    getattr(module, name).data = value[indices]
            if isinstance(module, nn.BatchNorm2d):
                module.num_features = len(indices)
                continue
            module.out_channels = len(indices)
            if module.groups > 1:
                module.groups = module.in_channels = len(indices)
        self.consumer.weight.data = self.consumer.weight[:, indices]
        self.consumer.in_channels = len(indices)


def list_hidden_layers(net: nn.Module) -> list[HiddenLayer]:
    """Return those of MobileNetV4's stem and of the residual blocks, in module order."""
    layers = []
    for block in filter(_is_chain, net.modules()):
        chain = [m for m in block.modules() if isinstance(m, nn.Conv2d | nn.BatchNorm2d)]
        dense_indices = [i for i, m in enumerate(chain) if getattr(m, "groups", 0) == 1]
        for start, end in pairwise(dense_indices):
            consumer, norm = chain[end : end + 2]
            assert isinstance(consumer, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d)
            layers.append(HiddenLayer(chain[start:end], consumer, norm))
    return layers


def check_hidden_widths(layers: list[HiddenLayer], widths: tuple[int, ...]) -> None:
    limits = [layer.width for layer in layers]
    if len(widths) != len(limits) or any(a > b for a, b in zip(widths, limits, strict=True)):
        raise FgbrError(f"hidden_widths needs {len(limits)} entries, of at most {limits}")


def set_hidden_widths(net: nn.Module, widths: tuple[int, ...]) -> None:
    layers = list_hidden_layers(net)
    check_hidden_widths(layers, widths)
    for layer, width in zip(layers, widths, strict=True):
        layer.select_channels(torch.arange(width))


def list_factorized_blocks(
    net: nn.Module, ranks: tuple[int, ...]
) -> list[tuple[ResidualBlock, int]]:
    """Pair the residual blocks of the top-down path and the heads with their nonzero `ranks`."""
    blocks = [module for module in net.modules() if isinstance(module, ResidualBlock)]
    if ranks and len(ranks) != len(blocks):
        raise FgbrError(f"ranks needs {len(blocks)} entries, not {len(ranks)}")
    return [(block, rank) for block, rank in zip(blocks, ranks, strict=False) if rank]


def _is_chain(module: nn.Module) -> bool:
    """Whether each convolution in `module` reads only the output of the previous one."""
    if isinstance(module, nn.Sequential):
        return all(
            type(child).__name__ in _PLAIN_TYPES and not getattr(child, "has_skip", False)
            for child in module
        )
    return type(module).__name__ in _RESIDUAL_TYPES
