"""The background refining (BR) stage: a Siamese network over crops of frame and background.

Shapes: K crops of S by S pixels; C classes.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from fgbr_cli.models.layers import (
    PIXEL_SCALE,
    create_conv_block,
    create_timm_model,
    split_backbone,
    zero_parameters,
)
from fgbr_cli.models.non_local import PairwiseNonLocal
from fgbr_cli.settings.classes import STAGE_CLASSES
from fgbr_cli.settings.training import Recipe

HEAD_WIDTH = 128
HIDDEN_WIDTH = 256
DELTA_SCALE = 0.2  # proposals need only small corrections


class RefiningNet(nn.Module):
    def __init__(self, recipe: Recipe, pretrained: bool = False) -> None:
        super().__init__()
        third, fourth, fifth = split_backbone(create_timm_model(recipe.refiner, pretrained))
        self.shared = nn.Sequential(*third.blocks, *fourth.blocks[:-1])
        shared_channels = (fourth if len(fourth.blocks) > 1 else third).channel_count
        self.non_local = None if recipe.non_local == "none" else PairwiseNonLocal(shared_channels)
        self.pairwise = recipe.non_local == "pairwise"
        # The grid is flattened, not pooled: pooling would discard where the edges are.
        self.tail = nn.Sequential(
            fourth.blocks[-1],
            *fifth.blocks,
            create_conv_block(fifth.channel_count, HEAD_WIDTH, 1),
            nn.Flatten(),
            nn.Linear(HEAD_WIDTH * math.ceil(recipe.crop / 32) ** 2, HIDDEN_WIDTH),
            nn.ReLU(),
            zero_parameters(nn.Linear(HIDDEN_WIDTH, len(STAGE_CLASSES) + 4)),
        )

    def forward(self, frames: Tensor, backgrounds: Tensor) -> tuple[Tensor, Tensor]:
        """Return class logits (K, C) and box deltas (K, 4) for (K, 3, S, S) crops."""
        if self.pairwise:
            features, references = self.shared(
                torch.cat([frames, backgrounds]) * PIXEL_SCALE
            ).chunk(2)
        else:
            features = references = self.shared(frames * PIXEL_SCALE)
        if self.non_local is not None:
            features = self.non_local(features, references)
        output = self.tail(features).float()
        return output[:, :-4], output[:, -4:] * DELTA_SCALE


def extract_crops(images: Tensor, windows: Tensor, size: int) -> Tensor:
    """Return (B * K, 3, size, size) bilinear crops, padded with black outside the images.

    Args:
        images: (B, 3, H, W).
        windows: (B, K, 4) x1, y1, x2, y2 as fractions of the image size.
        size: The side of a crop in pixels.
    """
    steps = (torch.arange(size, device=windows.device) + 0.5) / size
    x = torch.lerp(windows[..., 0, None], windows[..., 2, None], steps)
    y = torch.lerp(windows[..., 1, None], windows[..., 3, None], steps)
    grid = torch.stack(torch.broadcast_tensors(x[..., None, :], y[..., None]), -1) * 2 - 1
    strips = functional.grid_sample(images.float(), grid.flatten(1, 2), align_corners=False)
    crops = strips.unflatten(2, (-1, size)).transpose(1, 2).flatten(0, 1)
    return crops.contiguous(memory_format=torch.channels_last)
