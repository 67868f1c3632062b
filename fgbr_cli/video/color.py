"""YUV to RGB matrices, and tone mapping from PQ and HLG to standard dynamic range."""

from functools import cache

import cv2
import numpy as np
from av import VideoFrame

from fgbr_cli.structures import Array

# Code points of ITU-T H.273, which FFmpeg uses too.
BT709_TAG, UNSPECIFIED_TAG, BT601_TAG, BT2020_TAG = 1, 2, 6, 9
PQ_TAG, HLG_TAG = 16, 18
BT601_MATRIX_TAGS = (UNSPECIFIED_TAG, 5, BT601_TAG)
# The red and blue luma coefficients of each matrix. Any other tag is read as BT.601.
LUMA_COEFFICIENTS = {
    BT709_TAG: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    BT601_TAG: (0.299, 0.114),
    7: (0.212, 0.087),
    BT2020_TAG: (0.2627, 0.0593),
}

_BT2020_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]], np.float32)
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    np.float32,
)
_REFERENCE_WHITE_NITS = 203.0  # ITU-R BT.2408
_HLG_PEAK_NITS, _HLG_SYSTEM_GAMMA = 1000.0, 1.2  # the nominal display of ITU-R BT.2100
_KNEE = 0.75  # of reference white; brighter light is compressed
_DISPLAY_GAMMA = 2.4  # ITU-R BT.1886
_SIGNAL_LEVELS = 1024


def is_hdr(frame: VideoFrame) -> bool:
    """Whether `frame` is PQ or HLG. On 8-bit video without BT.2020 color, the tag is spurious."""
    return frame.color_trc in (PQ_TAG, HLG_TAG) and (
        frame.format.components[0].bits > 8 or frame.color_primaries == BT2020_TAG
    )


@cache
def build_yuv_to_rgb_matrix(matrix_tag: int, is_full_range: bool, bit_depth: int) -> Array:
    """Return the (3, 4) affine transform from Y, U, V samples to R, G, B in 0..255."""
    red, blue = LUMA_COEFFICIENTS.get(matrix_tag, LUMA_COEFFICIENTS[BT601_TAG])
    green = 1 - red - blue
    matrix = np.array(
        [
            [1, 0, 2 * (1 - red)],
            [1, -2 * blue * (1 - blue) / green, -2 * red * (1 - red) / green],
            [1, 2 * (1 - blue), 0],
        ]
    )
    step = 2 ** (bit_depth - 8)
    ranges = np.full(3, 2**bit_depth - 1) if is_full_range else step * np.array([219, 224, 224])
    offsets = step * np.array([0 if is_full_range else 16, 128, 128])
    matrix *= 255 / ranges
    return np.column_stack([matrix, -matrix @ offsets]).astype(np.float32)


def tone_map(signal: Array, transfer_tag: int, primaries_tag: int) -> Array:
    """Convert (height, width, 3) float32 PQ or HLG R'G'B' in 0..255 to uint8 BT.709 RGB."""
    levels = (signal * ((_SIGNAL_LEVELS - 1) / 255) + 0.5).astype(np.intp)
    light = _build_linearization_table(transfer_tag).take(levels, mode="clip")
    if transfer_tag == HLG_TAG:
        gain = cv2.transform(light, _BT2020_LUMINANCE) ** (_HLG_SYSTEM_GAMMA - 1)
        light *= gain[..., None] * (_HLG_PEAK_NITS / _REFERENCE_WHITE_NITS)
    if primaries_tag != BT709_TAG:
        light = cv2.transform(light, _BT2020_TO_BT709)
    excess = np.maximum(light - _KNEE, 0)
    light = light.clip(0, _KNEE) + excess / (1 + excess / (1 - _KNEE))
    return cv2.convertScaleAbs(light ** (1 / _DISPLAY_GAMMA), alpha=255)


@cache
def _build_linearization_table(transfer_tag: int) -> Array:
    """BT.2100: PQ to display light over reference white, or HLG to scene light in 0..1."""
    signal = np.linspace(0, 1, _SIGNAL_LEVELS)
    if transfer_tag == PQ_TAG:
        m1, m2, c1, c2, c3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
        power = signal ** (1 / m2)
        nits = 10_000 * (np.maximum(power - c1, 0) / (c2 - c3 * power)) ** (1 / m1)
        light = nits / _REFERENCE_WHITE_NITS
    else:
        a, b, c = 0.17883277, 0.28466892, 0.55991073
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)
    return np.asarray(light, np.float32)
