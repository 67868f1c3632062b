"""The foreground gating (FG) stage: a multi-scale detector whose features the foreground gates.

Shapes: B images of H by W pixels; N anchors over all levels; C classes.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from fgbr_cli.models.hidden_layers import list_factorized_blocks, set_hidden_widths
from fgbr_cli.models.layers import (
    PIXEL_SCALE,
    ResidualBlock,
    create_conv_block,
    create_timm_model,
    split_backbone,
    zero_parameters,
)
from fgbr_cli.settings.classes import STAGE_CLASSES
from fgbr_cli.settings.training import Recipe

GATE_WIDTH = 32
PRIOR_LOGIT = -4.6  # class probabilities start at 1%


def create_gate_stem(is_light: bool) -> nn.Sequential:
    """Return the gate's layers up to stride 4."""
    if is_light:
        return nn.Sequential(create_conv_block(3, GATE_WIDTH, stride=4))
    return nn.Sequential(
        create_conv_block(3, 16, stride=2), create_conv_block(16, GATE_WIDTH, stride=2)
    )


class FeatureGate(nn.Module):
    """The feature gating block: one mask for each level, in (0, 2) and initially 1."""

    def __init__(self, widths: tuple[int, ...], is_light: bool) -> None:
        super().__init__()
        self.stem = create_gate_stem(is_light)
        self.steps = nn.ModuleList(
            create_conv_block(GATE_WIDTH, GATE_WIDTH, stride=2) for _ in widths
        )
        self.masks = nn.ModuleList(
            zero_parameters(nn.Conv2d(GATE_WIDTH, width, 1)) for width in widths
        )

    def forward(self, foreground: Tensor) -> list[Tensor]:
        features, masks = self.stem(foreground), []
        for step, mask in zip(self.steps, self.masks, strict=True):
            features = step(features)
            masks.append(2 * mask(features).sigmoid())
        return masks


class TopDown(nn.Module):
    """Adds each level's context to the finer level below it."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.context = create_conv_block(3 * widths[-1], widths[-1], 1)
        self.narrow = nn.ModuleList(
            map(create_conv_block, widths[1:], widths[:-1], [1] * len(widths))
        )
        self.blend = nn.ModuleList(map(ResidualBlock, widths))

    def forward(self, levels: list[Tensor]) -> list[Tensor]:
        local_maxima = functional.max_pool2d(levels[-1], 5, 1, 2)
        pooled = torch.cat(
            [levels[-1], local_maxima, functional.max_pool2d(local_maxima, 5, 1, 2)], 1
        )
        merged = [self.blend[-1](self.context(pooled))]
        for index in reversed(range(len(levels) - 1)):
            coarse = functional.interpolate(self.narrow[index](merged[0]), scale_factor=2)
            merged.insert(0, self.blend[index](levels[index] + coarse))
        return merged


class Head(nn.Module):
    def __init__(self, width: int, recipe: Recipe) -> None:
        super().__init__()
        self.body = nn.Sequential(*(ResidualBlock(width) for _ in range(recipe.head_blocks)))
        kernel_size = 1 if recipe.head_blocks else 3
        channel_count = len(recipe.anchors) * (len(STAGE_CLASSES) + 4)
        self.predict = zero_parameters(
            nn.Conv2d(width, channel_count, kernel_size, padding=kernel_size // 2)
        )

    def forward(self, features: Tensor) -> Tensor:
        cells = self.predict(self.body(features)).permute(0, 2, 3, 1)
        return cells.reshape(cells.shape[0], -1, len(STAGE_CLASSES) + 4)


class GatingNet(nn.Module):
    def __init__(self, recipe: Recipe, pretrained: bool = False) -> None:
        super().__init__()
        widths = recipe.widths
        stages = split_backbone(create_timm_model(recipe.backbone, pretrained))
        channels = [*(stage.channel_count for stage in stages), *widths[len(stages) :]]
        self.stages = nn.ModuleList(nn.Sequential(*stage.blocks) for stage in stages)
        self.stages += [
            create_conv_block(a, b, stride=2) for a, b in pairwise(channels[len(stages) - 1 :])
        ]
        self.laterals = nn.ModuleList(map(create_conv_block, channels, widths, [1] * len(widths)))
        self.gate = None if recipe.gate == "none" else FeatureGate(widths, recipe.light_gate)
        self.gates_on_image = recipe.gate == "image"
        self.top_down = TopDown(widths) if recipe.top_down else nn.Identity()
        self.heads = nn.ModuleList(Head(width, recipe) for width in widths)
        if recipe.hidden_widths:
            set_hidden_widths(self, recipe.hidden_widths)
        for block, rank in list_factorized_blocks(self, recipe.ranks):
            block.factorize(rank)

    def forward(self, image: Tensor, foreground: Tensor) -> tuple[Tensor, Tensor]:
        """Return class logits (B, N, C) and box deltas (B, N, 4).

        Args:
            image: (B, 3, H, W) RGB frames in gray levels.
            foreground: (B, 3, H, W) absolute differences between the frames and their backgrounds.
        """
        features, levels = image * PIXEL_SCALE, []
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            features = stage(features)
            levels.append(lateral(features))
        if self.gate is not None:
            masks = self.gate((image if self.gates_on_image else foreground) * PIXEL_SCALE)
            levels = [level * mask for level, mask in zip(levels, masks, strict=True)]
        levels = self.top_down(levels)
        outputs = [head(level) for head, level in zip(self.heads, levels, strict=True)]
        output = torch.cat(outputs, 1).float()
        return output[..., :-4] + PRIOR_LOGIT, output[..., -4:]
