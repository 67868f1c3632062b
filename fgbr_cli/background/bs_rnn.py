"""The BS-RNN block (Eq. 5): a running mean that gives large residuals little weight.

x      the image, in gray levels
u      the background
trust  the paper's 1 / A, times (1 - rho) epsilon^2: the mean weight of recent images, from 0 to 1
rho    the fraction of the memory that one step keeps; 1 freezes the state, which is Eq. 6
"""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from fgbr_cli.background.stabilization import Tau
from fgbr_cli.jit import compile_kernel
from fgbr_cli.structures import Array

INITIAL_TRUST = 0.5  # the steady state of a static scene with ordinary noise


def step_bs_rnn(x: Any, u: Any, trust: Any, rho: Any, epsilon: Any) -> tuple[Any, Any]:
    """Return the next `u` and `trust` by Eq. 5, for numbers, NumPy arrays or torch tensors.

    This equals the printed form, with one state array fewer and no term that can overflow.
    """
    residual = x - u
    w = epsilon / (abs(residual) + epsilon)
    weight = w * w - rho * (w * w)  # with the literal in 1 - rho, a kernel would use float64
    trust = rho * trust + weight
    return u + weight * residual / trust, trust


class BsRnn:
    """The BS-RNN state of one camera, on the CPU.

    Args:
        initial_image: the first background, (height, width, 3) uint8.
        rho: the fraction of the memory kept after one second: a number, one value per channel,
            or a coarse (rows, columns, 3) map whose cells divide the image evenly.
        epsilon: the residual, in gray levels, that has a quarter of the full weight.
    """

    def __init__(self, initial_image: Array, rho: Any, epsilon: float) -> None:
        self._epsilon = float(epsilon)
        self._log_rho = np.log(expand_rho_columns(rho, initial_image.shape))
        self.reset(initial_image)

    def reset(self, image: Array) -> None:
        self.set_state(image, np.full(image.shape, INITIAL_TRUST, np.float32))

    def set_state(self, u: Array, trust: Array) -> None:
        self.u: Array = np.array(u, np.float32, order="C")
        self.trust = np.array(trust, np.float32, order="C")

    def get_state(self) -> tuple[Array, Array]:
        """Return copies of `u` and `trust`."""
        return self.u.copy(), self.trust.copy()

    def get_background(self) -> Array:
        """Return `u` as a new uint8 image."""
        return cv2.convertScaleAbs(self.u)

    def replace_pixels(self, image: Array, mask: Array) -> None:
        """Set `u` to `image` wherever the (height, width) `mask` is not zero."""
        left, top, width, height = cv2.boundingRect(mask)
        if width:
            region = np.s_[top : top + height, left : left + width]
            cv2.copyTo(image[region].astype(np.float32), mask[region], self.u[region])

    def apply_exposure(self, gain: Array, offset: Array) -> None:
        """Apply a gain and an offset per channel to all of `u`, frozen pixels included."""
        self.u = cv2.transform(self.u, np.column_stack([np.diag(gain), offset]))
        np.maximum(self.u, 0, out=self.u)

    @staticmethod
    def warp_to_frame(background: Array, tau: Tau, image: Array) -> Array:
        """Return `background` in the coordinates of `image`, which fills the uncovered margins."""
        return tau.warp(background, image)

    def update(self, image: Array, seconds: float, freeze_mask: Array | None = None) -> Array:
        """Take one step of `seconds`, and return the background as a new uint8 image.

        `freeze_mask` is (height, width) uint8. The state is unchanged where it is not zero.
        """
        if image.shape != self.u.shape:
            raise ValueError(f"expected an image of shape {self.u.shape}, not {image.shape}")
        if not seconds:
            return self.get_background()
        if freeze_mask is None:
            frozen: Array = np.zeros(image.shape, np.uint8)
        elif freeze_mask.shape != image.shape[:2]:
            raise ValueError(f"expected a mask of shape {image.shape[:2]}, not {freeze_mask.shape}")
        else:
            frozen = cv2.cvtColor(freeze_mask, cv2.COLOR_GRAY2RGB)
        rho = np.exp(self._log_rho * np.float32(seconds))
        arrays = np.require(image, requirements=["C", "W"]), self.u, self.trust, frozen, rho
        x, u, trust, frozen, rho = (each.reshape(len(each), -1) for each in arrays)
        _step_rows(x, u, trust, frozen, rho, np.float32(self._epsilon))
        return self.get_background()


@compile_kernel
def _step_rows(x: Array, u: Array, trust: Array, frozen: Array, rho: Array, epsilon: Any) -> None:
    """Update `u` and `trust` in place. Each row of `rho` applies to an equal band of rows."""
    for y in range(len(x)):
        band = np.uint64(y * len(rho) // len(x))
        for i in range(x.shape[1]):
            cell_rho = max(rho[band, i], np.float32(frozen[y, i] != 0))
            state = step_bs_rnn(np.float32(x[y, i]), u[y, i], trust[y, i], cell_rho, epsilon)
            u[y, i], trust[y, i] = state


def expand_rho_columns(rho: Any, shape: tuple[int, ...]) -> Array:
    """Expand `rho` to the width of an image of `shape`: (rows of the map, width, channels)."""
    cells = np.array(rho, np.float32, ndmin=3)
    _, width, channel_count = shape
    columns = np.arange(width) * cells.shape[1] // width
    return np.broadcast_to(cells[:, columns], (len(cells), width, channel_count)).copy()


def compute_median(images: Sequence[Array]) -> Array:
    """Return each pixel's upper median: the initial state, which the paper does not specify."""
    return select_rank(images, len(images) // 2)


def select_rank(images: Sequence[Array], rank: int) -> Array:
    """Return each pixel's `rank`-th smallest value, counted from 0.

    Bubble-sort passes over whole images are faster than `np.partition`.
    """
    remaining = list(images)
    for _ in range(len(remaining) - rank):
        largest = remaining.pop()
        for index, image in enumerate(remaining):
            remaining[index], largest = np.minimum(image, largest), np.maximum(image, largest)
    return largest
