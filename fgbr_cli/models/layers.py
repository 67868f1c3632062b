"""Layers and backbones that the networks share."""

from dataclasses import dataclass
from typing import Any

import timm
import torch
from torch import Tensor, nn

from fgbr_cli.errors import FgbrError

# The reciprocal of ImageNet's standard deviation in gray levels. The stages leave the mean to
# their first batch norm, so that the INT8 graphs can read 8-bit pixels unchanged.
PIXEL_SCALE = 1 / 57.6
MAX_BATCH_NORM_GAIN = 5
MIN_BATCH_NORM_VARIANCE = 1e-6


def create_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(),
    )


def zero_parameters(layer: nn.Module) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = (create_conv_block(width, width) for _ in range(2))
        self.body = nn.Sequential(first, second[:2])

    def factorize(self, rank: int) -> None:
        """Replace each 3x3 convolution by an untrained 3x1 one to `rank` channels and a 1x3 one."""
        for block in self.body:
            out_channels, in_channels = block.get_parameter("0.weight").shape[:2]
            factors = nn.Sequential(
                nn.Conv2d(in_channels, rank, (3, 1), padding=(1, 0), bias=False),
                nn.Conv2d(rank, out_channels, (1, 3), padding=(0, 1), bias=False),
            )
            block.set_submodule("0", factors)

    def forward(self, features: Tensor) -> Tensor:
        return (features + self.body(features)).relu()


@torch.no_grad()
def limit_batch_norm_gains(net: nn.Module) -> None:
    """Scale down outlier channels, which would dominate INT8's single activation range."""
    for norm in net.modules():
        if isinstance(norm, nn.BatchNorm2d):
            scale = (MAX_BATCH_NORM_GAIN / norm.weight.abs()).clamp(max=1)
            norm.weight.mul_(scale)
            norm.bias.mul_(scale)


@torch.no_grad()
def zero_dead_channels(net: nn.Module) -> None:
    """Zero the gain of channels that were never active in training.

    Their batch norms divide by almost no variance, and would amplify a rounding error 1000 times.
    """
    for norm in net.modules():
        if isinstance(norm, nn.BatchNorm2d):
            assert norm.running_var is not None
            norm.weight.mul_(norm.running_var >= MIN_BATCH_NORM_VARIANCE)


def create_timm_model(name: str, pretrained: bool) -> Any:
    """Return the timm ResNet or MobileNet called `name`, with ImageNet weights if `pretrained`."""
    if not timm.is_model(name):  # this also keeps a weights file from naming a download
        raise FgbrError(f"backbone {name}: timm has no such model; one is resnet18.a1_in1k")
    try:
        net = timm.create_model(name, pretrained=pretrained)
    except (OSError, RuntimeError) as error:
        raise FgbrError(f"backbone {name}: cannot load its ImageNet weights: {error}") from error
    if type(net) not in (timm.models.ResNet, timm.models.MobileNetV3):
        raise FgbrError(f"backbone {name}: only timm's ResNets and MobileNets are supported")
    return net


@dataclass(frozen=True)
class BackboneStage:
    blocks: list[nn.Module]
    channel_count: int


def split_backbone(net: Any) -> list[BackboneStage]:
    """Split a timm model into the three stages whose outputs have strides 8, 16 and 32."""
    net.eval()  # the shapes are probed below, which must not update the batch norms
    if hasattr(net, "layer1"):  # a ResNet
        blocks: list[Any] = [net.conv1, net.bn1, net.act1, net.maxpool]
        blocks += [*net.layer1, *net.layer2, *net.layer3, *net.layer4]
    else:
        # A last stage of plain convolutions only widens the features for ImageNet's 1000 classes.
        body = net.blocks[:-1] if type(net.blocks[-1][0]).__name__ == "ConvBnAct" else net.blocks
        blocks = [net.conv_stem, net.bn1, *(block for stage in body for block in stage)]

    stages = {stride: BackboneStage([], 0) for stride in (8, 16, 32)}
    features = torch.zeros(1, 3, 64, 64)
    for block in blocks:
        with torch.no_grad():
            features = block(features)
        stride = max(8, 64 // features.shape[-1])
        stages[stride] = BackboneStage([*stages[stride].blocks, block.train()], features.shape[1])
    return list(stages.values())
