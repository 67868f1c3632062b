"""Mosaic augmentation: up to four examples, each scaled and flipped, meeting at a random point.

All shapes are fixed and nothing is read back from the device.
Shapes: B images of S by S pixels, with 4 tiles each; G objects; R ignored regions; C classes.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fgbr_cli.geometry.boxes import get_areas, get_centers, get_sizes
from fgbr_cli.settings.training import Recipe
from fgbr_cli.training.sample_cache import IGNORED, PADDING, SampleCache

MAX_OBJECTS = 112
MAX_REGIONS = 60
SINGLE_TILE_FRACTION = 0.4  # of images, which show one example instead of four
BLANK_FOREGROUND_FRACTION = (
    0.15  # of tiles, whose foreground is blanked so that static objects are learned
)
ZOOM_RANGE = (0.55, 1.7)  # relative to the size at which the first stage receives a frame
STILL_ZOOM = 0.7  # objects are larger in photographs than in surveillance video
MAX_OBJECT_FRACTION = 0.95  # fraction of a tile's sides; a larger object reduces the zoom
MIN_TILE_COVERAGE = 0.85  # fraction of its tile's sides that an example is magnified to cover
MIN_ZOOM = 0.35  # below this, bilinear sampling skips too many pixels
MAX_LARGE_OBJECT_ZOOM = 2.2  # relative to the stored image
MIN_VISIBLE_FRACTION = 0.3  # fraction of a box that must remain inside its tile
MIN_OBJECT_SIZE = 5  # pixels, as the root of the area


class Targets(NamedTuple):
    boxes: Tensor  # (B, G, 4)
    labels: Tensor  # (B, G), or PADDING
    regions: Tensor  # (B, R, 4)
    unlabelled_classes: Tensor  # (B, R, C): the classes that are not labelled in each region


class MosaicLayout(NamedTuple):
    """The source of each tile: canvas position = example position * zoom + shift."""

    example_indices: Tensor  # (B, 4)
    offsets: Tensor  # (B, 4, 2) of the image and the background in the cache
    zoom: Tensor  # (B, 4, 2), negative when flipped
    shift: Tensor  # (B, 4, 2)
    tiles: Tensor  # (B, 4, 4) boxes on the canvas


def sample_layout(cache: SampleCache, batch_size: int, recipe: Recipe) -> MosaicLayout:
    def sample_uniform(*shape: int) -> Tensor:
        return torch.rand(batch_size, *shape, device=cache.sizes.device)

    canvas_size, strength = recipe.canvas, recipe.variety * recipe.augment
    example_indices = torch.searchsorted(cache.cumulative_probabilities, sample_uniform(4)).clamp(
        max=len(cache.sizes) - 1
    )
    size, offsets = cache.sizes[example_indices], cache.offsets[example_indices]
    is_still = offsets[..., :1] == offsets[..., 1:]
    offsets = torch.where(
        sample_uniform(4, 1) < BLANK_FOREGROUND_FRACTION * strength, offsets[..., :1], offsets
    )
    split = ((0.25 + 0.5 * sample_uniform(2)) * canvas_size).round()
    layout_key = sample_uniform(1)
    is_magnified = layout_key < recipe.large_object_share * strength
    is_single = is_magnified | (layout_key < 1 - strength * (1 - SINGLE_TILE_FRACTION))
    x, y = torch.where(is_single, canvas_size, split).unbind(1)
    low, high = torch.zeros_like(x), torch.full_like(x, canvas_size)
    corners = [low, low, x, y, x, low, high, y, low, y, x, high, x, y, high, high]
    tiles = torch.stack(corners, 1).view(batch_size, 4, 4)

    # Each tile is placed around one object, more often one of a rare class, or a large one.
    is_magnified = is_magnified[..., None]
    area_weights = torch.where(is_magnified, get_areas(cache.boxes[example_indices]) ** 2, 1)
    object_weights = cache.object_weights[example_indices] * area_weights
    selected = (
        object_weights / -sample_uniform(*object_weights.shape[1:]).clamp(min=1e-9).log()
    ).argmax(-1)
    box = cache.boxes[example_indices, selected]
    is_centered_on_object = (object_weights.amax(-1, keepdim=True) > 0) & (
        is_magnified | (sample_uniform(4, 1) < 0.8)
    )
    focus = torch.where(is_centered_on_object, get_centers(box), sample_uniform(4, 2) * size)

    min_log_zoom, max_log_zoom = map(math.log, ZOOM_RANGE)
    zoom = (recipe.pixels / size.prod(-1, keepdim=True)).sqrt()
    zoom = (
        zoom
        * (strength * (min_log_zoom + (max_log_zoom - min_log_zoom) * sample_uniform(4, 1))).exp()
    )
    zoom = torch.where(is_still & recipe.augment, zoom * STILL_ZOOM, zoom)
    zoom = zoom.masked_fill(is_magnified, MAX_LARGE_OBJECT_ZOOM)
    covering_zoom = MIN_TILE_COVERAGE * (get_sizes(tiles) / size).amax(-1, keepdim=True)
    zoom = torch.where(sample_uniform(4, 1) < strength, zoom.maximum(covering_zoom), zoom)
    max_object_size = (
        get_sizes(tiles).clamp(min=canvas_size * 0.6)
        * MAX_OBJECT_FRACTION
        * (0.5 + 0.5 * sample_uniform(4, 1))
    )
    fitting_zoom = (max_object_size / get_sizes(box)).amin(-1, keepdim=True)
    zoom = torch.where(
        is_centered_on_object & recipe.augment, zoom.minimum(fitting_zoom), zoom
    ).clamp(min=MIN_ZOOM)
    zoom = zoom * (strength * 0.25 * (sample_uniform(4, 2) - 0.5)).exp()

    is_flipped = torch.stack([sample_uniform(4) < 0.5 * strength, sample_uniform(4) < 0], -1)
    focus = torch.where(is_flipped, size - focus, focus)
    origin = tiles[..., :2] + get_sizes(tiles) * (0.15 + 0.7 * sample_uniform(4, 2)) - focus * zoom
    aligned_origins = tiles[..., :2], tiles[..., 2:] - size * zoom
    origin = origin.clamp(torch.minimum(*aligned_origins), torch.maximum(*aligned_origins))
    shift = torch.where(is_flipped, origin + size * zoom, origin)
    return MosaicLayout(
        example_indices, offsets, torch.where(is_flipped, -zoom, zoom), shift, tiles
    )


def render_mosaics(cache: SampleCache, layout: MosaicLayout, canvas_size: int) -> Tensor:
    """Return (B, 2, 3, S, S) gray levels: the frames and their backgrounds."""
    steps = torch.arange(canvas_size, device=cache.sizes.device) + 0.5
    is_right = steps >= layout.tiles[:, 0, 2, None, None]
    is_below = steps[:, None] >= layout.tiles[:, 0, 3, None, None]

    def broadcast_tiles(values: Tensor) -> Tensor:
        first, second, third, fourth = values[..., None, None].unbind(1)
        return torch.where(is_below, fourth.where(is_right, third), second.where(is_right, first))

    width, height = map(broadcast_tiles, cache.sizes[layout.example_indices].unbind(-1))
    x = (steps - broadcast_tiles(layout.shift[..., 0])) / broadcast_tiles(layout.zoom[..., 0])
    y = (steps[:, None] - broadcast_tiles(layout.shift[..., 1])) / broadcast_tiles(
        layout.zoom[..., 1]
    )
    is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    x, y = (x - 0.5).clamp(min=0).minimum(width - 1), (y - 0.5).clamp(min=0).minimum(height - 1)
    starts = torch.stack([broadcast_tiles(offsets) for offsets in layout.offsets.unbind(-1)], 1)
    x_fraction, y_fraction = (value.frac()[:, None] for value in (x, y))
    corners = [
        cache.pixels[starts + (row.int() * width.int() + column.int())[:, None]]
        for row in (y.floor(), y.ceil())
        for column in (x.floor(), x.ceil())
    ]

    def interpolate_channel(shift: int) -> Tensor:
        a, b, c, d = (((packed >> shift) & 255).float() for packed in corners)
        return a.lerp(b, x_fraction).lerp(c.lerp(d, x_fraction), y_fraction) * is_inside[:, None]

    return torch.stack([interpolate_channel(0), interpolate_channel(8), interpolate_channel(16)], 2)


def build_targets(cache: SampleCache, layout: MosaicLayout) -> Targets:
    corners = cache.boxes[layout.example_indices].unflatten(-1, (2, 2))
    corners = corners * layout.zoom[:, :, None, None] + layout.shift[:, :, None, None]
    unclipped = torch.cat([corners.amin(-2), corners.amax(-2)], -1)
    tiles = layout.tiles[:, :, None]
    boxes = unclipped.clamp(tiles[..., :2].repeat(1, 1, 1, 2), tiles[..., 2:].repeat(1, 1, 1, 2))
    boxes, unclipped = boxes.flatten(1, 2), unclipped.flatten(1, 2)

    labels, area = cache.labels[layout.example_indices].flatten(1), get_areas(boxes)
    is_too_small = (area < MIN_VISIBLE_FRACTION * get_areas(unclipped)) | (
        area < MIN_OBJECT_SIZE**2
    )
    labels = torch.where(
        (labels == PADDING) | (area < 1), PADDING, labels.masked_fill(is_too_small, IGNORED)
    )

    def select_largest(mask: Tensor, count: int) -> tuple[Tensor, Tensor]:
        kept_areas, order = (area * mask).topk(min(count, area.shape[1]))
        selected = boxes.gather(1, order[..., None].expand(-1, -1, 4)) * (kept_areas > 0)[..., None]
        return selected, labels.gather(1, order).masked_fill(kept_areas == 0, PADDING)

    regions, region_labels = select_largest(labels == IGNORED, MAX_REGIONS)
    unlabelled_in_tiles = cache.unlabelled_classes[layout.example_indices]
    unlabelled_classes = (region_labels == IGNORED)[..., None].expand(
        -1, -1, unlabelled_in_tiles.shape[-1]
    )
    return Targets(
        *select_largest(labels >= 0, MAX_OBJECTS),
        torch.cat([regions, layout.tiles], 1),
        torch.cat([unlabelled_classes, unlabelled_in_tiles], 1),
    )
