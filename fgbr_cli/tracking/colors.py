"""Names the colours of tracked objects: a vehicle's body, a person's upper and lower clothing.

A grid of pixels is sampled from each such region, and corrected for the scene's illumination. A
small network embeds each foreground pixel, and pools them with attention weights that it derives
from their colour and position, which separates paint from windows and shadows.
`benchmarks/fit_colors.py` fits it. Evidence is additive over the sampled frames of a track.

The kernels write to their last arguments, which are float32. For a region of k pixels:
    pixels      (3, k) RGB in gray levels
    mask        (k,) 1 for the pixels to use, otherwise 0
    references  (4, 3) RGB of the background: its darkest, neutral and brightest colours, and the
                median around the object, which shows the local light
"""

import math
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from fgbr_cli.jit import compile_pixel_kernel, convert_to_record
from fgbr_cli.settings.classes import COLORS, PERSON
from fgbr_cli.settings.colors import ColorSettings
from fgbr_cli.structures import Array

BODY, UPPER_CLOTHING, LOWER_CLOTHING = range(3)  # the kinds of region
NETWORK_COLORS = COLORS[2:]  # the network's outputs: neither "unknown" nor "monochrome"
PARAMETERS_NAME = "colors.npz"
GRID_SIDE = 16
CONTEXT_SIZE = 15  # the corrected references, then the one-hot kind of region
MAX_SCORE = 30.0  # limits the arguments of exponentials

_DEFAULTS = ColorSettings()
_MONOCHROME = COLORS.index("monochrome")
_SCENE_COLUMNS, _SCENE_ROWS = 32, 24  # samples of the whole frame


class Parameters(NamedTuple):
    """The network's weights: arrays, or tensors while it is fitted."""

    embedding: Any  # (1, channels, 3)
    embedding_context: Any  # (CONTEXT_SIZE, channels)
    attention: Any  # (1, heads, channels)
    position: Any  # (heads, kinds, k)
    hidden: Any  # (heads * channels, units)
    hidden_context: Any  # (CONTEXT_SIZE, units)
    output: Any  # (units, len(NETWORK_COLORS))
    output_bias: Any


def compute_color_evidence(
    image: Array,
    background: Array,
    boxes: Array,
    labels: Array,
    all_boxes: Array,
    settings: ColorSettings = _DEFAULTS,
) -> Array:
    """Return the evidence of one frame for the colours of each box.

    Args:
        image: (h, w, 3) uint8 RGB, the whole frame.
        background: The background of `image`, with the same shape.
        boxes: (m, 4) x1, y1, x2, y2 in pixels of `image`.
        labels: (m,) indices into LABELS.
        all_boxes: The boxes of every object in the frame. One occludes those with a higher bottom.
        settings: The regions and thresholds.

    Returns:
        (m, 2, len(COLORS)) float32 probabilities for the body or upper clothing, and the lower
        clothing, times the quality of the view. Sum them over a track for `select_colors`.
    """
    if background.shape != image.shape:
        raise ValueError(f"background has shape {background.shape}, and image {image.shape}")
    evidence = np.zeros((len(boxes), 2, len(COLORS)), np.float32)
    _compute_evidence(
        _get_readonly_view(image),
        _get_readonly_view(background),
        np.ascontiguousarray(boxes, float),
        labels == PERSON,
        np.ascontiguousarray(all_boxes, float),
        convert_to_record(settings),
        load_parameters(),
        evidence,
    )
    return evidence


def select_colors(evidence: Array) -> Array:
    """Return (m, 2) uint8 indices into COLORS for summed `evidence`; 0 where there is none."""
    return evidence.argmax(-1).astype(np.uint8)


@cache
def load_parameters() -> Parameters:
    with (files(__package__) / PARAMETERS_NAME).open("rb") as stream:
        return Parameters(**np.load(stream))


def _get_readonly_view(image: Array) -> Array:
    """Give every image one array type, so that the kernel is compiled once."""
    view = np.ascontiguousarray(image).view()
    view.flags.writeable = False
    return view


@compile_pixel_kernel
def _compute_evidence(
    image: Array,
    background: Array,
    boxes: Array,
    is_person: Array,
    all_boxes: Array,
    settings: ColorSettings,
    parameters: Parameters,
    evidence: Array,
) -> None:
    height, width, pixel_count = image.shape[0], image.shape[1], GRID_SIDE * GRID_SIDE
    pixels, mask = np.zeros((3, pixel_count), np.float32), np.zeros(pixel_count, np.float32)
    references, context = np.zeros((4, 3), np.float32), np.zeros(CONTEXT_SIZE, np.float32)
    tint, probabilities = np.zeros((3, 3), np.float32), np.zeros(len(NETWORK_COLORS), np.float32)
    measure_scene_colors(background, references)
    is_gray_scene = _fit_tint(image, settings, tint)
    for row in range(len(boxes)):
        box = boxes[row]
        # The legs of a box that reaches the bottom edge may be out of the frame.
        for part in range(2 if is_person[row] and box[3] < height - 1 else 1):
            kind = UPPER_CLOTHING + part if is_person[row] else BODY
            sample_region(image, background, box, kind, settings, pixels, mask, references)
            visibility = _remove_occluded_pixels(box, kind, all_boxes, settings, mask)
            quality = math.sqrt(max(box[2] - box[0], 0.0) * max(box[3] - box[1], 0.0))
            quality *= visibility * visibility
            if box[0] < 1 or box[1] < 1 or box[2] + 1 > width or box[3] + 1 > height:
                quality *= settings.truncated_quality
            if is_gray_scene:  # a small coloured object can be the only colour in such a scene
                chroma = 0.0
                for index in range(pixel_count):
                    chroma += _measure_chroma(pixels, index, tint)
                if chroma < settings.max_monochrome_object_chroma * pixel_count:
                    evidence[row, part, _MONOCHROME] = quality
                    continue
            prepare_inputs(references, kind, settings, pixels, context)
            run_network(parameters, pixels, mask, context, kind, probabilities)
            for index in range(len(probabilities)):
                evidence[row, part, _MONOCHROME + 1 + index] = quality * probabilities[index]


@compile_pixel_kernel
def measure_scene_colors(background: Array, references: Array) -> None:
    """Write the first three `references`; the darkest and brightest are percentiles 1 and 95."""
    pixels, histogram = _sample_scene(background), np.zeros(3 * 255 + 1, np.float32)
    pixel_count, total_weight = pixels.shape[1], 0.0
    for channel in range(3):
        references[1, channel] = 0
    for index in range(pixel_count):
        red, green, blue = pixels[0, index], pixels[1, index], pixels[2, index]
        histogram[int(red + green + blue)] += 1
        level = (red + green + blue) / 3
        # Gray world, weighted toward the pixels nearest to neutral, so that grass is no cast.
        saturation = (abs(red - level) + abs(green - level) + abs(blue - level)) / (level + 20)
        weight = (level < 245) / ((0.1 + saturation) * (0.1 + saturation)) + 1e-6
        total_weight += weight
        for channel in range(3):
            references[1, channel] += weight * pixels[channel, index]
    darkest, brightest, darker_count = 0.0, 0.0, 0.0
    for level_sum in range(len(histogram)):
        if darker_count <= pixel_count // 100:
            darkest = level_sum / 3
        if darker_count <= pixel_count * 19 // 20:
            brightest = level_sum / 3
        darker_count += histogram[level_sum]
    for channel in range(3):
        references[0, channel], references[2, channel] = darkest, brightest
        references[1, channel] /= total_weight


@compile_pixel_kernel
def sample_region(
    image: Array,
    background: Array,
    box: Array,
    kind: int,
    settings: ColorSettings,
    pixels: Array,
    mask: Array,
    references: Array,
) -> None:
    """Write the `pixels` of one region of `box`, its foreground `mask`, and the last reference."""
    background_pixels, foreground_count = np.zeros((3, len(mask)), np.float32), 0.0
    region = _get_region(box, kind, settings)
    _sample_grid(image, region, GRID_SIDE, pixels)
    _sample_grid(background, region, GRID_SIDE, background_pixels)
    for index in range(len(mask)):
        mask[index] = 0
        for channel in range(3):
            difference = abs(pixels[channel, index] - background_pixels[channel, index])
            if difference >= settings.foreground_threshold:
                mask[index] = 1
        foreground_count += mask[index]
    # An object that stood there from the start is part of the background: use its whole region.
    if foreground_count < settings.min_foreground_fraction * len(mask):
        for index in range(len(mask)):
            mask[index] = 1

    # In a 4 x 4 grid over twice the box, the 12 outer cells surround the object.
    x_margin, y_margin = (box[2] - box[0]) / 2, (box[3] - box[1]) / 2
    right, bottom = min(box[2] + x_margin, image.shape[1]), min(box[3] + y_margin, image.shape[0])
    window = max(box[0] - x_margin, 0.0), max(box[1] - y_margin, 0.0), right, bottom
    _sample_grid(background, window, 4, background_pixels)
    ring = 0, 1, 2, 3, 4, 7, 8, 11, 12, 13, 14, 15
    for channel in range(3):
        references[3, channel] = 0
        for index in ring:
            level, darker_count = background_pixels[channel, index], 0
            for other_index in ring:
                darker_count += background_pixels[channel, other_index] < level
            if darker_count <= len(ring) // 2:
                references[3, channel] = max(references[3, channel], level)


@compile_pixel_kernel
def prepare_inputs(
    references: Array, kind: int, settings: ColorSettings, pixels: Array, context: Array
) -> None:
    """Convert `pixels` in place to lightness and chroma, without the black level and the cast."""
    black_level, gains = min(references[0, 0], settings.max_black_level), np.zeros(3, np.float32)
    for channel in range(3):  # the cast is the mean of the scene's and the local one
        neutral = (references[1, channel] + references[3, channel]) / 2
        gains[channel] = max(neutral - black_level, 0.0) + 10
    mean, max_gain = (gains[0] + gains[1] + gains[2]) / 3, math.exp(settings.max_cast)
    for channel in range(3):
        gain = min(max(mean / gains[channel], 1 / max_gain), max_gain)
        gains[channel] = gain / (255 - black_level)
    for index in range(pixels.shape[1]):
        color = pixels[0, index], pixels[1, index], pixels[2, index]
        lightness, first, second = _convert_color(color, black_level, gains)
        divisor = 0.75 + max(lightness, 0.0) / 4
        pixels[0, index] = lightness - 1.5
        pixels[1, index] = 2 * first / math.sqrt(divisor * (divisor + abs(first)))
        pixels[2, index] = 2 * second / math.sqrt(divisor * (divisor + abs(second)))
    for index in range(4):
        color = references[index, 0], references[index, 1], references[index, 2]
        converted = _convert_color(color, black_level, gains)
        for channel in range(3):
            context[3 * index + channel] = converted[channel] / 2
    for index in range(3):
        context[12 + index] = index == kind


@compile_pixel_kernel
def run_network(
    parameters: Parameters,
    colors: Array,
    mask: Array,
    context: Array,
    kind: int,
    probabilities: Array,
) -> None:
    """Write the `probabilities` of NETWORK_COLORS, for the results of `prepare_inputs`."""
    embedding, attention = parameters.embedding[0], parameters.attention[0]
    channel_count, pixel_count, zero = len(embedding), len(mask), np.float32(0)
    features = np.zeros((channel_count, pixel_count), np.float32)
    offsets, weights = np.zeros(channel_count, np.float32), np.zeros(pixel_count, np.float32)
    _add_product(context, parameters.embedding_context, offsets)
    for channel in range(channel_count):
        _add_product(embedding[channel], colors, features[channel])
        for index in range(pixel_count):
            features[channel, index] = max(features[channel, index] + offsets[channel], zero)
    pooled = np.zeros(len(parameters.hidden), np.float32)
    for head in range(len(attention)):
        for index in range(pixel_count):
            weights[index] = parameters.position[head, kind, index]
        _add_product(attention[head], features, weights)
        _apply_softmax(mask, weights)
        for channel in range(channel_count):
            total = zero
            for index in range(pixel_count):
                total += weights[index] * features[channel, index]
            pooled[head * channel_count + channel] = total
    hidden = np.zeros(len(parameters.output), np.float32)
    _add_product(pooled, parameters.hidden, hidden)
    _add_product(context, parameters.hidden_context, hidden)
    for index in range(len(hidden)):
        hidden[index] = max(hidden[index], zero)
    for index in range(len(probabilities)):
        probabilities[index], weights[index] = parameters.output_bias[index], 1
    _add_product(hidden, parameters.output, probabilities)
    _apply_softmax(weights, probabilities)


def _add_product(vector: Array, matrix: Array, total: Array) -> None:
    for row in range(len(vector)):
        factor = vector[row]
        for column in range(len(total)):
            total[column] += factor * matrix[row, column]


def _apply_softmax(mask: Array, scores: Array) -> None:
    total = 0.0
    for index in range(len(scores)):
        score = np.float32(min(max(scores[index], -MAX_SCORE), MAX_SCORE))
        scores[index] = math.exp(score) if mask[index] else 0
        total += scores[index]
    for index in range(len(scores)):
        scores[index] /= total


def _convert_color(color: Any, black_level: float, gains: Array) -> tuple[float, float, float]:
    """Return lightness and two opponent channels, amplified because CCTV has weak colour."""
    red, green = (color[0] - black_level) * gains[0], (color[1] - black_level) * gains[1]
    blue = (color[2] - black_level) * gains[2]
    return 4 / 3 * (red + green + blue), 8 * (red - green), 4 * (red + green - 2 * blue)


def _get_region(box: Array, kind: int, settings: ColorSettings) -> tuple[float, ...]:
    bounds = settings.upper_clothing if kind == UPPER_CLOTHING else settings.lower_clothing
    bounds = settings.body if kind == BODY else bounds
    width, height = box[2] - box[0], box[3] - box[1]
    left, right = box[0] + width * bounds[0], box[0] + width * bounds[2]
    return left, box[1] + height * bounds[1], right, box[1] + height * bounds[3]


def _get_grid_point(region: tuple[float, ...], side: int, index: int) -> tuple[float, float]:
    x = region[0] + (region[2] - region[0]) * (index % side + 0.5) / side
    return x, region[1] + (region[3] - region[1]) * (index // side + 0.5) / side


def _sample_grid(image: Array, region: tuple[float, ...], side: int, pixels: Array) -> None:
    """Interpolate bilinearly at `side` x `side` points, which are clamped to the image."""
    max_x, max_y = image.shape[1] - 1, image.shape[0] - 1
    for index in range(side * side):
        x, y = _get_grid_point(region, side, index)
        x, y = min(max(x - 0.5, 0.0), max_x), min(max(y - 0.5, 0.0), max_y)
        left, top = int(x), int(y)
        right, bottom, x, y = min(left + 1, max_x), min(top + 1, max_y), x - left, y - top
        for channel in range(3):
            upper = image[top, left, channel] * (1 - x) + image[top, right, channel] * x
            lower = image[bottom, left, channel] * (1 - x) + image[bottom, right, channel] * x
            pixels[channel, index] = upper * (1 - y) + lower * y


def _remove_occluded_pixels(
    box: Array, kind: int, all_boxes: Array, settings: ColorSettings, mask: Array
) -> float:
    """Clear `mask` in the boxes that end below `box`, and return the fraction that remains.

    If that would be under `min_visibility`, keep `mask` and return that limit.
    """
    region, is_occluded = _get_region(box, kind, settings), np.zeros(len(mask), np.float32)
    for row in range(len(all_boxes)):
        other = all_boxes[row]
        if other[3] > box[3] + 1 and other[1] < box[3] and other[0] < box[2] and other[2] > box[0]:
            for index in range(len(mask)):
                x, y = _get_grid_point(region, GRID_SIDE, index)
                if other[0] < x < other[2] and other[1] < y < other[3]:
                    is_occluded[index] = mask[index]
    foreground_count = occluded_count = 0.0
    for index in range(len(mask)):
        foreground_count += mask[index]
        occluded_count += is_occluded[index]
    visibility = 1 - occluded_count / foreground_count
    if visibility < settings.min_visibility:
        return settings.min_visibility
    for index in range(len(mask)):
        mask[index] -= is_occluded[index]
    return visibility


def _sample_scene(image: Array) -> Array:
    pixels = np.zeros((3, _SCENE_ROWS * _SCENE_COLUMNS), np.float32)
    for index in range(pixels.shape[1]):
        row = index // _SCENE_COLUMNS * image.shape[0] // _SCENE_ROWS
        column = index % _SCENE_COLUMNS * image.shape[1] // _SCENE_COLUMNS
        for channel in range(3):
            pixels[channel, index] = image[row, column, channel]
    return pixels


def _fit_tint(image: Array, settings: ColorSettings, tint: Array) -> bool:
    """Return whether `image` is infrared or grayscale.

    Such video may be tinted, so each channel's chroma is fitted by a quadratic in the gray level.
    `tint` receives the (power, channel) coefficients.
    """
    pixels, system = _sample_scene(image), np.zeros((3, 6))  # the normal equations, augmented
    for index in range(pixels.shape[1]):
        level, powers = _expand_level(pixels, index)
        for row in range(3):
            for column in range(3):
                system[row, column] += powers[row] * powers[column]
                system[row, 3 + column] += powers[row] * (pixels[column, index] - level)
    for pivot in range(3):  # Gauss-Jordan elimination
        system[pivot, pivot] += 1e-6  # the image may have fewer than three levels
        for row in range(3):
            factor = system[row, pivot] / system[pivot, pivot] if row != pivot else 0.0
            for column in range(6):
                system[row, column] -= factor * system[pivot, column]
    for row in range(3):
        for channel in range(3):
            tint[row, channel] = system[row, 3 + channel] / system[row, row]
    colored_count = 0
    for index in range(pixels.shape[1]):
        colored_count += _measure_chroma(pixels, index, tint) >= settings.max_monochrome_chroma
    return bool(colored_count < pixels.shape[1] // 100)


def _expand_level(pixels: Array, index: int) -> tuple[float, tuple[float, float, float]]:
    """Return a pixel's gray level, and the powers 0 to 2 of that level scaled to [-1, 1]."""
    level = (pixels[0, index] + pixels[1, index] + pixels[2, index]) / 3
    centered = level / 128 - 1
    return level, (1.0, centered, centered * centered)


def _measure_chroma(pixels: Array, index: int, tint: Array) -> float:
    """Return the chroma of one pixel that `tint` does not explain, in gray levels."""
    (level, powers), total = _expand_level(pixels, index), 0.0
    for channel in range(3):
        expected = tint[0, channel] + powers[1] * tint[1, channel] + powers[2] * tint[2, channel]
        total += abs(pixels[channel, index] - level - expected)
    return total
