"""One frame's subtraction result. Each part is scaled to the source's size only on request."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from fgbr_cli.background.segmentation.bit_mask import BitMask
from fgbr_cli.background.segmentation.mask import trim_halo, upsample_mask
from fgbr_cli.background.segmentation.working_image import WorkingImage
from fgbr_cli.background.stabilization import IDENTITY, Tau
from fgbr_cli.settings.background import MaskSettings
from fgbr_cli.structures import Array, Frame, Size
from fgbr_cli.video.picture import YuvImage, convert_to_yuv, round_size_to_even

_ZERO_DETAIL = 128  # the offset of the signed detail layer
_YUV_BLACK = (16, 128, 128)


@dataclass(frozen=True, eq=False)
class ScaledBackground:
    """A stabilized background at the source's `size`, shared by the frames of one update."""

    working_image: Array
    detail: Array | None  # as from `update_detail`
    size: Size

    @cached_property
    def rgb(self) -> Array:
        image = cv2.resize(self.working_image, self.size)
        if self.detail is None:
            return image
        return cv2.addWeighted(image, 1, self.detail, 1, -_ZERO_DETAIL)

    @cached_property
    def yuv(self) -> YuvImage:
        return convert_to_yuv(self.rgb, round_size_to_even(self.size))


@dataclass(frozen=True)
class WorkingResult:
    """A frame's result at the working size, in stabilized coordinates."""

    blob_mask: BitMask
    distance: Array  # as in `Comparison`
    tau: Tau
    image: WorkingImage
    settings: MaskSettings


class Subtraction:
    """A frame's mask, foreground and background, in the frame's own size and coordinates.

    Attributes:
        camera_moving: whether the view keeps changing. The mask is then empty.
    """

    def __init__(
        self, frame: Frame, camera_moving: bool, result: WorkingResult, background: ScaledBackground
    ) -> None:
        self.frame, self.camera_moving = frame, camera_moving
        self._result, self._background, self._size = result, background, background.size

    @cached_property
    def image(self) -> Array:
        """The frame as (height, width, 3) uint8 RGB."""
        return self.frame.picture.rgb(self._size)

    @cached_property
    def mask(self) -> Array:
        """(height, width) uint8 and read-only: 255 is foreground, and 0 is background."""
        result, size = self._result, self._size
        if result.blob_mask.is_empty():
            mask = np.zeros(size[::-1], np.uint8)
        else:
            trimmed = trim_halo(result.blob_mask, result.distance, result.settings)
            if result.tau != IDENTITY:
                trimmed = BitMask.from_image(result.tau.warp(trimmed.to_image()), 127)
            if (source := result.image.source) is None:
                mask = trimmed.to_image()
            else:
                luma = source.planes[0]
                luma = luma if source.size == size else cv2.resize(luma, size)
                mask = upsample_mask(trimmed, result.image.scaled[0], luma)
        mask.flags.writeable = False
        return mask

    def background(self) -> Array:
        """Return the background as a new RGB image."""
        if self._result.tau == IDENTITY:
            return self._background.rgb.copy()
        return self._result.tau.warp(self._background.rgb, self.image)

    def foreground(self) -> Array:
        """Return the objects on black, as a new RGB image."""
        return cv2.copyTo(self.image, self.mask)

    def residual(self) -> Array:
        """Return the paper's foreground, |x - u|, as a new RGB image."""
        return cv2.absdiff(self.image, self.background())

    def render_background(self) -> Array | YuvImage:
        """Return `background()` in the form that is cheapest to encode. Do not modify it."""
        tau, source = self._result.tau, self._result.image.source
        if tau == IDENTITY:
            return self._background.yuv
        if source is None or source.bt709 != self._background.yuv.bt709:
            return self.background()
        image = YuvImage(source.size, source.bt709)
        for index, target in enumerate(image.planes):  # half the samples of RGB, and no conversion
            target[...] = tau.warp(self._background.yuv.planes[index], source.planes[index])
        return image

    def render_foreground(self) -> Array | YuvImage:
        """Return `foreground()` in the form that is cheapest to encode."""
        source = self._result.image.source
        if source is None or source.size != self._size:
            return self.foreground()
        image = YuvImage(source.size, source.bt709)
        chroma_mask = cv2.resize(self.mask, source.planes[1].shape[::-1])
        masks = self.mask, chroma_mask, chroma_mask
        for index, target in enumerate(image.planes):
            target.fill(_YUV_BLACK[index])
            cv2.copyTo(source.planes[index], masks[index], target)
        return image


def update_detail(
    detail: Array | None,
    image: Array,
    working_image: Array,
    tau: Tau,
    rate: float,
    freeze_mask: Array | None = None,
) -> Array:
    """Return the next detail layer: a running mean of `image` minus its enlarged `working_image`.

    Both images are in the frame's coordinates. The layer and `freeze_mask` are stabilized.
    """
    size = image.shape[1], image.shape[0]
    if detail is None:
        detail = np.full_like(image, _ZERO_DETAIL)
    observed = cv2.addWeighted(image, 1, cv2.resize(working_image, size), -1, _ZERO_DETAIL)
    updated = cv2.addWeighted(detail, 1 - rate, tau.invert().warp(observed), rate, 0)
    if freeze_mask is not None:
        cv2.copyTo(detail, cv2.resize(freeze_mask, size), updated)
    return updated
