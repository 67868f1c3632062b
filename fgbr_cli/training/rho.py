"""Learning rho through the detection loss, on frames in time order, with the networks fixed."""

from collections.abc import Sequence
from itertools import groupby, pairwise

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fgbr_cli.background.bs_rnn import INITIAL_TRUST, step_bs_rnn
from fgbr_cli.background.feedback import create_freeze_mask
from fgbr_cli.detection.anchors import compute_input_size, generate_anchors
from fgbr_cli.geometry.boxes import apply_deltas
from fgbr_cli.models.gating import GatingNet
from fgbr_cli.settings.background import BackgroundSettings
from fgbr_cli.settings.classes import STAGE_CLASSES
from fgbr_cli.settings.training import Recipe
from fgbr_cli.structures import Array, Size
from fgbr_cli.training.datasets import Example
from fgbr_cli.training.losses import compute_gating_loss
from fgbr_cli.training.mosaic import Targets
from fgbr_cli.video.images import read_image

UNROLLED_FRAME_COUNT = 8  # frames through which the gradient flows back
LEARNING_RATE = 0.02  # Adam's, on the logit of rho
DEFAULT_BACKGROUND = BackgroundSettings()


def learn_rho(
    net: GatingNet,
    examples: Sequence[Example],
    recipe: Recipe,
    start: Array | None = None,
    cells: Size = (1, 1),
    settings: BackgroundSettings = DEFAULT_BACKGROUND,
) -> Array | None:
    """Return a (rows, columns, 3) map of rho, or `start` if no example is a frame of a video.

    `cells` is the map's columns and rows. More than one cell suits only a single camera.
    """
    video_examples = (example for example in examples if example.background)
    recordings = [
        list(frames) for _, frames in groupby(video_examples, lambda example: example.source)
    ]
    sequences = [
        frames[max(0, last - UNROLLED_FRAME_COUNT + 1) : last + 1]
        for frames in recordings
        for last in range(1, len(frames))
        if len(frames[last].truth.objects)
    ]
    if not sequences or recipe.gate != "foreground":
        return start
    initial_rho = np.broadcast_to(settings.rho if start is None else start, (*cells[::-1], 3))
    device = next(net.parameters()).device
    logits = torch.tensor(initial_rho, dtype=torch.float32, device=device).logit().requires_grad_()
    optimizer = torch.optim.Adam([logits], LEARNING_RATE)
    for index in np.random.default_rng(recipe.seed).integers(len(sequences), size=recipe.rho_steps):
        [logits.grad] = torch.autograd.grad(
            _compute_loss(net, sequences[index], logits.sigmoid(), recipe, settings), logits
        )
        optimizer.step()
    return logits.detach().sigmoid().cpu().numpy()


def _compute_loss(
    net: GatingNet,
    sequence: Sequence[Example],
    rho: Tensor,
    recipe: Recipe,
    settings: BackgroundSettings,
) -> Tensor:
    """The first stage's loss on the last frame, with a background from the others."""
    last = sequence[-1]
    assert last.size is not None and sequence[0].background is not None
    size = compute_input_size(last.size, recipe.pixels, recipe)
    scale = np.tile(np.divide(size, last.size), 2)

    def to_tensor(image: Array) -> Tensor:
        return rho.new_tensor(cv2.resize(image, size)).permute(2, 0, 1)[None]

    rho_map = functional.interpolate(rho.permute(2, 0, 1)[None], size[::-1])
    u = to_tensor(read_image(sequence[0].background))
    trust = torch.full_like(u, INITIAL_TRUST)
    for previous, example in pairwise(sequence):
        x = to_tensor(read_image(example.image))
        step_rho = rho_map ** settings.clamp_step(example.time - previous.time)
        if (
            freeze_mask := create_freeze_mask(previous.truth.objects.boxes * scale, size[::-1])
        ) is not None:
            step_rho = step_rho.masked_fill(rho.new_tensor(freeze_mask) > 0, 1)
        u, trust = step_bs_rnn(x, u, trust, step_rho, settings.epsilon)
    logits, deltas = net(x, (x - u).abs())

    anchors = rho.new_tensor(generate_anchors(size, recipe))
    regions = np.vstack([last.truth.ignored * scale, (0, 0, *size)])
    unlabelled_classes = np.ones((len(regions), len(STAGE_CLASSES)), bool)
    unlabelled_classes[-1] = [name not in last.classes for name in STAGE_CLASSES]
    tables = last.truth.objects.boxes * scale, last.stage_labels, regions, unlabelled_classes
    boxes, labels, region_boxes, class_mask = (rho.new_tensor(table)[None] for table in tables)
    targets = Targets(boxes, labels.long(), region_boxes, class_mask.bool())
    return compute_gating_loss(logits, apply_deltas(anchors, deltas), anchors, targets)
