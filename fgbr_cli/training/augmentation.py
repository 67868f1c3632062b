"""Photometric augmentation that imitates surveillance cameras.

Every function keeps tensor shapes fixed and reads nothing back from the device, so it can be
compiled and captured in a CUDA graph. Shapes: B samples of N images, each S by S pixels.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

DCT_BLOCK_SIZE = 8
DYNAMIC_GRID_SIZE = 7  # cells across the random field that selects dynamic background
SWAY_OFFSET = 3, 4  # pixels down and across
RAIN_STREAK_LENGTH = 8  # pixels
THERMAL_PROBABILITY = 0.06
GLARE_PROBABILITY = 0.1
RAIN_PROBABILITY = 0.1
POLE_PROBABILITY = 0.15  # for each of POLE_COUNT poles
POLE_COUNT = 3
POLE_WIDTH_RANGE = 2, 18  # pixels


def augment_pairs(pairs: Tensor) -> Tensor:
    """Augment (B, 2, 3, S, S) frames and backgrounds, in gray levels, with shared parameters.

    Only rain, noise, compression and patches of dynamic background differ within a pair, so that
    the foreground image also has responses where there is no object.
    """
    pairs = _augment_appearance(pairs / 255)
    frames, backgrounds = pairs[:, :1], pairs[:, 1:]
    patches = (6 * _sample_field(pairs, DYNAMIC_GRID_SIZE) - 3.3).clamp(0, 1)
    swayed = backgrounds.roll(SWAY_OFFSET, (3, 4))
    backgrounds = backgrounds.lerp(swayed, patches * _sample_mask(pairs, 0.2))
    illumination = _sample_mask(pairs, 0.15) * (_sample_uniform(pairs) - 0.5)
    backgrounds = backgrounds * (1 + patches * illumination)
    frames = frames * (1 + _sample_mask(pairs, 0.3) * 0.15 * (_sample_uniform(pairs) - 0.5))
    return torch.cat([_add_frame_artifacts(frames), backgrounds], 1).clamp(0, 1) * 255


def augment_images(images: Tensor) -> Tensor:
    """Augment (B, 3, S, S) images in gray levels. S must be a multiple of DCT_BLOCK_SIZE."""
    return _add_frame_artifacts(_augment_appearance(images[:, None] / 255))[:, 0].clamp(0, 1) * 255


def add_poles(frames: Tensor, foregrounds: Tensor) -> tuple[Tensor, Tensor]:
    """Occlude (B, 3, S, S) `frames` by static, nearly vertical bars, which have no foreground."""
    steps = torch.linspace(0, 1, size := frames.shape[-1], device=frames.device)
    min_width, max_width = POLE_WIDTH_RANGE
    for values in torch.rand(POLE_COUNT, 6, len(frames), 1, 1, 1, device=frames.device):
        presence, position, slope, width, end, gray = values
        distances = size * (steps - position + 0.3 * (slope - 0.5) * steps[:, None]).abs()
        alpha = ((min_width + (max_width - min_width) * width**2) / 2 - distances).clamp(0, 1)
        alpha = alpha * ((presence < POLE_PROBABILITY) & (steps[:, None] > end - 0.5))
        frames, foregrounds = frames.lerp(220 * gray, alpha), foregrounds * (1 - alpha)
    return frames, foregrounds


def _sample_uniform(images: Tensor, channel_count: int = 1) -> Tensor:
    """One value in [0, 1) for each sample, broadcastable to the (B, N, 3, S, S) `images`."""
    return torch.rand(len(images), 1, channel_count, 1, 1, device=images.device)


def _sample_mask(images: Tensor, probability: float) -> Tensor:
    return (_sample_uniform(images) < probability).float()


def _sample_field(images: Tensor, grid_size: int) -> Tensor:
    """A smooth random (B, 1, 1, S, S) field in [0, 1)."""
    grid = torch.rand(len(images), 1, grid_size, grid_size, device=images.device)
    return functional.interpolate(grid, images.shape[3:], mode="bilinear")[:, None]


def _augment_appearance(images: Tensor) -> Tensor:
    """Blur, saturation, thermal-like tones, gamma, color cast, exposure, haze and glare."""
    blur = _sample_mask(images, 0.45) * _sample_uniform(images).sqrt()
    images = _blur_images(_blur_images(images, blur), blur * _sample_mask(images, 0.35))

    # Temperature is unrelated to brightness, so a thermal-like image has a random tone curve.
    is_thermal = _sample_mask(images, THERMAL_PROBABILITY)
    gray = sum(images.split(1, 2), torch.zeros(())) / 3
    phase = (0.5 + _sample_uniform(images)) * gray + 2 * _sample_uniform(images)
    gray = gray.lerp(0.45 + 0.4 * torch.cos(math.pi * phase), is_thermal)
    is_color = (1 - _sample_mask(images, 0.1)) * (1 - is_thermal)
    saturation = (0.4 + 1.1 * _sample_uniform(images)) * is_color
    images = gray.lerp(images, saturation).clamp(1e-4, 1)

    gamma = (0.9 * (_sample_uniform(images) - 0.5)).exp()
    images = (images.log() * gamma).exp()  # faster than a power
    cast = (0.3 * (_sample_uniform(images, 3) - 0.5) * saturation.clamp(max=1)).exp()
    darkening = _sample_mask(images, 0.12) * 1.1 * _sample_uniform(images)
    gain = (0.7 * (_sample_uniform(images) - 0.5) - darkening).exp()
    haze = _sample_mask(images, 0.25) * 0.45 * _sample_uniform(images)
    images = (images * (gain * cast)).lerp(_sample_uniform(images), haze)
    glare = (3 * _sample_field(images, 5) - 1.9).clamp(min=0) ** 2
    return images + glare * _sample_mask(images, GLARE_PROBABILITY)


def _add_frame_artifacts(frames: Tensor) -> Tensor:
    """Rain streaks, sensor noise and compression, on (B, 1, 3, S, S) `frames`."""
    batch_size, size = len(frames), frames.shape[-1]
    drops = torch.rand(batch_size, 1, size // RAIN_STREAK_LENGTH, size, device=frames.device)
    streaks = functional.interpolate((drops > 0.95) * drops, (size, size), mode="bilinear")
    rain = _sample_mask(frames, RAIN_PROBABILITY) * 0.35 * _sample_uniform(frames)
    noise_level = _sample_mask(frames, 0.35) * 0.04 * _sample_uniform(frames)
    frames = frames + (streaks[:, None] * rain + torch.randn_like(frames[0, 0, 0]) * noise_level)
    return _quantize_dct(frames, 1e-3 + _sample_mask(frames, 0.3) * 0.12 * _sample_uniform(frames))


def _blur_images(images: Tensor, amount: Tensor) -> Tensor:
    """At an `amount` of 1, a 3 by 3 box filter."""
    for axis in 3, 4:
        length = images.shape[axis]
        padded = torch.cat([images.narrow(axis, 0, 1), images, images.narrow(axis, -1, 1)], axis)
        neighbours = padded.narrow(axis, 0, length) + padded.narrow(axis, 2, length)
        images = torch.addcmul(images * (1 - amount * 2 / 3), neighbours, amount / 3)
    return images


def _quantize_dct(frames: Tensor, step: Tensor) -> Tensor:
    """Round the cosine transform of each block to multiples of `step`, as a codec does."""
    block, size = DCT_BLOCK_SIZE, frames.shape[-1]
    index = torch.arange(block, device=frames.device)
    basis = torch.cos((index + 0.5) * index[:, None] * math.pi / block)
    basis = basis / basis.norm(dim=1, keepdim=True)
    steps = step * (1 + (index + index[:, None])[:, None] / 6)

    def transform_blocks(planes: Tensor, matrix: Tensor) -> Tensor:
        """Returns (B, block rows, block, block columns, block)."""
        rows = (planes.reshape(-1, block) @ matrix.T).view(-1, block, size)
        return (matrix @ rows).view(len(frames), -1, block, size // block, block)

    coefficients = (transform_blocks(frames, basis) / steps).round() * steps
    return transform_blocks(coefficients, basis.T).view(frames.shape)
