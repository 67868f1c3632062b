"""What the tracker takes from the image besides boxes, and the descriptor of appearance."""

import math
from dataclasses import dataclass

import numpy as np

from fgbr_cli.geometry.scalars import clip, read_box
from fgbr_cli.jit import compile_kernel
from fgbr_cli.structures import Array

# Appearance is a histogram of brightness and two opponent colors for each half of a box, top and
# bottom. It holds the roots of the fractions, so a squared distance is a Hellinger distance.
_BRIGHTNESS_BIN_COUNT, _CHROMA_BIN_COUNT = 8, 3
_CHROMA_BIN_WIDTH = 24  # gray levels
_HISTOGRAM_SIZE = _BRIGHTNESS_BIN_COUNT * _CHROMA_BIN_COUNT**2
APPEARANCE_SIZE = 2 * _HISTOGRAM_SIZE
_SAMPLE_COLUMNS, _SAMPLE_ROWS = np.linspace(0.2, 0.8, 9), np.linspace(0.08, 0.92, 20)  # of a box
_COLUMN_WEIGHTS = np.exp(-(((_SAMPLE_COLUMNS - 0.5) / 0.3) ** 2))
_MIN_DIFFERENCE, _MAX_DIFFERENCE = 15.0, 75.0  # over all channels: noise, and certain foreground


@dataclass(frozen=True)
class Features:
    """One row for each detection of a frame."""

    appearance: Array  # (n, APPEARANCE_SIZE) float32; zeros if unknown
    flow: Array  # (n, 2) box sizes moved since the previous distinct frame; NaN if unknown

    @classmethod
    def create_unknown(cls, count: int) -> "Features":
        return cls(np.zeros((count, APPEARANCE_SIZE), np.float32), np.full((count, 2), np.nan))

    @classmethod
    def concatenate(cls, first: "Features", second: "Features") -> "Features":
        return cls(
            np.concatenate([first.appearance, second.appearance]),
            np.concatenate([first.flow, second.flow]),
        )

    def __getitem__(self, rows: Array | slice) -> "Features":
        return Features(self.appearance[rows], self.flow[rows])


def sample_appearance(image: Array, background: Array, boxes: Array) -> Array:
    """Return the (n, APPEARANCE_SIZE) descriptors of `boxes`, in the pixels of the RGB `image`.

    Pixels count by their difference from `background`, so the ground behind an object does not.
    """
    return _sample_appearance(image, background, np.array(boxes, float))


def compute_appearance_distance(a: Array, b: Array) -> float:
    """Return the distance between two descriptors, from 0 to 2. It is 0 if one is unknown."""
    total = a_sum = b_sum = 0.0
    for index in range(APPEARANCE_SIZE):
        total += (a[index] - b[index]) * (a[index] - b[index])
        a_sum, b_sum = a_sum + a[index], b_sum + b[index]
    return total / 2 if a_sum and b_sum else 0.0


@compile_kernel
def _sample_appearance(image: Array, background: Array, boxes: Array) -> Array:
    descriptors = np.zeros((len(boxes), APPEARANCE_SIZE), np.float32)
    height, width, _ = image.shape
    for index, box in enumerate(boxes):
        left, top, right, bottom = read_box(box)
        for half in range(2):
            histogram, weight_sum = descriptors[index, half * _HISTOGRAM_SIZE :], 0.0
            for row in range(half * len(_SAMPLE_ROWS) // 2, (half + 1) * len(_SAMPLE_ROWS) // 2):
                y = min(max(int(top + (bottom - top) * _SAMPLE_ROWS[row]), 0), height - 1)
                for column, fraction in enumerate(_SAMPLE_COLUMNS):
                    x = min(max(int(left + (right - left) * fraction), 0), width - 1)
                    difference = 0.0
                    for channel in range(3):
                        difference += abs(float(image[y, x, channel]) - background[y, x, channel])
                    difference = clip(difference, _MIN_DIFFERENCE, _MAX_DIFFERENCE)
                    weight = difference * difference * _COLUMN_WEIGHTS[column]
                    color = float(image[y, x, 0]), float(image[y, x, 1]), float(image[y, x, 2])
                    _add_color(histogram, color, weight)
                    weight_sum += weight
            for bin_index in range(_HISTOGRAM_SIZE):
                histogram[bin_index] = math.sqrt(histogram[bin_index] / weight_sum)
    return descriptors


def _add_color(histogram: Array, color: tuple[float, float, float], weight: float) -> None:
    """Share `weight` among the eight nearest bins."""
    red, green, blue = color
    center = (_CHROMA_BIN_COUNT - 1) / 2
    brightness = (red + green + blue) * ((_BRIGHTNESS_BIN_COUNT - 1) / (3 * 255))
    i, i_share = _split_position(brightness, _BRIGHTNESS_BIN_COUNT)
    j, j_share = _split_position((red - green) / _CHROMA_BIN_WIDTH + center, _CHROMA_BIN_COUNT)
    yellow = (red + green) / 2
    k, k_share = _split_position((blue - yellow) / _CHROMA_BIN_WIDTH + center, _CHROMA_BIN_COUNT)
    for i_step in range(2):
        for j_step in range(2):
            share = weight * abs(1 - i_step - i_share) * abs(1 - j_step - j_share)
            start = ((i + i_step) * _CHROMA_BIN_COUNT + j + j_step) * _CHROMA_BIN_COUNT + k
            histogram[start] += share * (1 - k_share)
            histogram[start + 1] += share * k_share


def _split_position(position: float, bin_count: int) -> tuple[int, float]:
    """Return the lower of the two bins around `position`, and the share of the upper one."""
    position = clip(position, 0.0, bin_count - 1.0)
    lower = min(int(position), bin_count - 2)
    return lower, position - lower
