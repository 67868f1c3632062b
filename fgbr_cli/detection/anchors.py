"""The first stage's input size and its anchors."""

import math

import numpy as np

from fgbr_cli.settings.training import FINEST_STRIDE, Recipe
from fgbr_cli.structures import Array, Size


def compute_input_size(size: Size, pixels: float, recipe: Recipe) -> Size:
    """Return a size of about `pixels` in area and the shape of `size`, in `recipe.size_step`s.

    A frame that is squarer than 16:9 keeps the width of a 16:9 input, if it has the resolution.
    """
    step = recipe.size_step
    zoom = math.sqrt(pixels / (size[0] * size[1]))
    zoom = max(zoom, min(1, math.sqrt(pixels * 16 / 9) / max(size)))
    width, height = (max(1, round(side * zoom / step)) * step for side in size)
    return width, height


def generate_anchors(size: Size, recipe: Recipe) -> Array:
    """Return (n, 4) boxes in the order of the network's outputs: level, row, column, shape."""
    levels, half_sizes = [], np.array(recipe.anchors) / 2
    for level in range(len(recipe.widths)):
        stride = FINEST_STRIDE << level
        columns, rows = (np.arange(math.ceil(side / stride)) + 0.5 for side in size)
        centers = np.stack(np.meshgrid(columns, rows), -1)[:, :, None]
        boxes = np.concatenate([centers - half_sizes, centers + half_sizes], -1)
        levels.append(boxes.reshape(-1, 4) * stride)
    return np.concatenate(levels).astype(np.float32)
