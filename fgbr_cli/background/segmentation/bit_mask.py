"""Binary masks with 64 pixels in a word, on which morphology takes microseconds.

Bit `i` of word `k` is the pixel `64 * k + i` of its row. Each row ends with at least one padding
bit, and padding bits are always 0.
"""

from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import cv2
import numpy as np

from fgbr_cli.jit import compile_pixel_kernel
from fgbr_cli.structures import Array

SQUARE, CROSS, DISC = cv2.MORPH_RECT, cv2.MORPH_CROSS, cv2.MORPH_ELLIPSE

_U = np.uint64  # an operation with a signed integer would give a float
_ONE, _LAST_BIT, _ALL_BITS = _U(1), _U(63), _U(2**64 - 1)
_GATHER_FACTOR = _U(0x0102040810204080)  # moves the low bits of eight bytes into the top byte
_MODULUS = _U(67)  # each power of two in a word has another remainder
_BIT_INDEX_BY_REMAINDER = np.zeros(67, np.int32)
_BIT_INDEX_BY_REMAINDER[[2**index % 67 for index in range(64)]] = range(64)


@dataclass(frozen=True, eq=False, slots=True)
class BitMask:
    """An immutable mask. Morphology takes a `shape` and its odd `size`, and equals OpenCV's."""

    words: Array  # (height, width // 64 + 1) uint64
    width: int

    @classmethod
    def create_empty(cls, shape: tuple[int, ...]) -> "BitMask":
        return cls(np.zeros((shape[0], shape[1] // 64 + 1), _U), shape[1])

    @classmethod
    def from_image(cls, image: Array, threshold: float = 0) -> "BitMask":
        """Return the pixels of a (height, width) `image` that exceed `threshold`."""
        return cls(_pack_pixels(image, image.dtype.type(threshold)), image.shape[1])

    @classmethod
    def from_runs(cls, runs: Array, shape: tuple[int, ...]) -> "BitMask":
        """Return the pixels of `runs`, whose rows begin with y, start and end."""
        return cls(_pack_runs(runs, shape[0], shape[1]), shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.words), self.width

    def __and__(self, other: "BitMask") -> "BitMask":
        return BitMask(self.words & other.words, self.width)

    def __or__(self, other: "BitMask") -> "BitMask":
        return BitMask(self.words | other.words, self.width)

    def __sub__(self, other: "BitMask") -> "BitMask":
        return BitMask(self.words & ~other.words, self.width)

    def __invert__(self) -> "BitMask":
        return BitMask(self.words ^ _get_pixel_bits(self.shape), self.width)

    def is_empty(self) -> bool:
        return not np.count_nonzero(self.words)

    def count_pixels(self) -> int:
        return int(np.bitwise_count(self.words).sum())

    def to_image(self) -> Array:
        """Return a new (height, width) uint8 image of 0 and 255."""
        return _unpack_pixels(self.words, self.width)

    def find_runs(self) -> Array:
        """Return (n, 4) int32 rows of y, start, end and 0, in raster order."""
        return _find_runs(self.words, self.width)

    def add_margin(self, radius: int) -> "BitMask":
        return self.dilate(2 * radius + 1)

    def dilate(self, size: int, shape: int = SQUARE) -> "BitMask":
        return self._apply_element(size, shape, is_erosion=False)

    def erode(self, size: int, shape: int = SQUARE) -> "BitMask":
        return self._apply_element(size, shape, is_erosion=True)

    def open(self, size: int, shape: int = SQUARE) -> "BitMask":
        return self.erode(size, shape).dilate(size, shape)

    def close(self, size: int, shape: int = DISC) -> "BitMask":
        return self.dilate(size, shape).erode(size, shape)

    def apply_median(self) -> "BitMask":
        """Return the 3x3 median. The first and last row are repeated, and the columns are not."""
        return BitMask(_apply_median(self.words) & _get_pixel_bits(self.shape), self.width)

    def _apply_element(self, size: int, shape: int, is_erosion: bool) -> "BitMask":
        pixel_bits, radii = _get_pixel_bits(self.shape), _get_row_radii(shape, size)
        return BitMask(_apply_element(self.words, pixel_bits, radii, is_erosion), self.width)


@lru_cache(maxsize=16)
def _get_pixel_bits(shape: tuple[int, int]) -> Array:
    return BitMask.from_image(np.ones(shape, np.uint8)).words


@cache
def _get_row_radii(shape: int, size: int) -> Array:
    return np.count_nonzero(cv2.getStructuringElement(shape, (size, size)), axis=1) // 2


@compile_pixel_kernel
def _pack_pixels(image: Array, threshold: float) -> Array:
    height, width = image.shape
    words = np.empty((height, width // 64 + 1), _U)
    row = np.zeros(64 * words.shape[1], np.uint8)
    groups, output = row.view(_U), words.view(np.uint8)
    for y in range(height):
        for i in range(width):
            row[i] = image[y, i] > threshold
        for index in range(len(groups)):
            output[y, index] = (groups[index] * _GATHER_FACTOR) >> _U(56)
    return words


@compile_pixel_kernel
def _unpack_pixels(words: Array, width: int) -> Array:
    image = np.zeros((len(words), width), np.uint8)
    for y in range(len(words)):
        for index in range(words.shape[1]):
            word = words[y, index]
            if word != 0:
                for bit in range(min(64, width - 64 * index)):
                    image[y, _U(64 * index + bit)] = 255 if (word >> _U(bit)) & _ONE else 0
    return image


@compile_pixel_kernel
def _pack_runs(runs: Array, height: int, width: int) -> Array:
    words = np.zeros((height, width // 64 + 1), _U)
    for run in range(len(runs)):
        y, start, last = runs[run, 0], runs[run, 1], runs[run, 2] - 1
        for index in range(start // 64, last // 64 + 1):
            bits = _ALL_BITS << _U(max(start - 64 * index, 0))
            words[y, index] |= bits & (_ALL_BITS >> _U(max(64 * index + 63 - last, 0)))
    return words


@compile_pixel_kernel
def _find_runs(words: Array, width: int) -> Array:
    runs = np.empty((len(words) * (width // 2 + 1), 4), np.int32)
    count = 0  # of the transitions; a run has two
    for y in range(len(words)):
        carry = _U(0)
        for index in range(words.shape[1]):
            word = words[y, index]
            transitions, carry = word ^ ((word << _ONE) | carry), word >> _LAST_BIT
            while transitions:
                remaining = transitions & (transitions - _ONE)
                bit = _BIT_INDEX_BY_REMAINDER[(transitions ^ remaining) % _MODULUS]
                run = _U(count >> 1)
                runs[run, 0], runs[run, 1 + (count & 1)], runs[run, 3] = y, 64 * index + bit, 0
                transitions, count = remaining, count + 1
    return runs[: count // 2].copy()


@compile_pixel_kernel
def _apply_element(words: Array, pixel_bits: Array, radii: Array, is_erosion: bool) -> Array:
    """Add the element's rows from the widest on, and widen their union by a pixel in between."""
    size, stride = words.size, words.shape[1]
    is_pixel, inversion = pixel_bits.reshape(size), _ALL_BITS if is_erosion else _U(0)
    source, union, widened = words.reshape(size), np.zeros(size + 2, _U), np.zeros(size + 2, _U)
    for radius in range(radii[len(radii) // 2], -1, -1):
        for row in range(len(radii)):
            shift = (row - len(radii) // 2) * stride
            if radii[row] == radius:
                first, first_target = _U(max(shift, 0)), _U(max(-shift, 0) + 1)
                for offset in range(size - abs(shift)):
                    j = first + _U(offset)
                    union[first_target + _U(offset)] |= (source[j] ^ inversion) & is_pixel[j]
        if radius:
            for i in range(size):
                left, right = _shift_neighbors(union, i)
                widened[i + 1] = (left | union[i + 1] | right) & is_pixel[i]
            union, widened = widened, union
    result = np.empty(size, _U)
    for i in range(size):
        result[i] = (union[i + 1] ^ inversion) & is_pixel[i]
    return result.reshape(words.shape)


@compile_pixel_kernel
def _apply_median(words: Array) -> Array:
    """Count the nine pixels in binary, with one word for each digit."""
    height, stride = words.shape
    ones, twos = np.zeros(words.size + 2, _U), np.zeros(words.size + 2, _U)
    for y in range(height):
        above, below = max(y - 1, 0), min(y + 1, height - 1)
        for index in range(stride):
            i = y * stride + index + 1
            ones[i], twos[i] = _add_bits(words[above, index], words[y, index], words[below, index])
    result = np.empty(words.size, _U)
    for i in range(words.size):
        left, right = _shift_neighbors(ones, i)
        one, carried_two = _add_bits(left, ones[i + 1], right)
        left, right = _shift_neighbors(twos, i)
        two, four = _add_bits(left, twos[i + 1], right)
        result[i] = (four & (one | carried_two | two)) | (one & carried_two & two)
    return result.reshape(words.shape)


def _shift_neighbors(words: Array, previous: int) -> tuple[Any, Any]:
    """Return the left and the right neighbor of each bit of the word after `previous`."""
    word = words[previous + 1]
    left = (word << _ONE) | (words[previous] >> _LAST_BIT)
    return left, (word >> _ONE) | (words[previous + 2] << _LAST_BIT)


def _add_bits(first: Any, second: Any, third: Any) -> tuple[Any, Any]:
    """Return the sum and the carry."""
    return first ^ second ^ third, (first & second) | (third & (first ^ second))
