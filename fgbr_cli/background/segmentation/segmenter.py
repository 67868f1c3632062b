"""The segmentation state of one view. Images here are at the working size and stabilized."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from fgbr_cli.background.camera import CameraUpdate
from fgbr_cli.background.model import BackgroundModel
from fgbr_cli.background.segmentation.bit_mask import BitMask
from fgbr_cli.background.segmentation.dynamic import DynamicBackgroundModel
from fgbr_cli.background.segmentation.evidence import Comparison, NoiseModel, scale_thresholds
from fgbr_cli.background.segmentation.ghosts import find_ghosts
from fgbr_cli.background.segmentation.history import PixelHistory
from fgbr_cli.background.segmentation.initialization import estimate_initial_background
from fgbr_cli.background.segmentation.mask import extract_blobs
from fgbr_cli.background.segmentation.shadows import ShadowModel
from fgbr_cli.background.segmentation.working_image import split_planes
from fgbr_cli.background.stabilization import IDENTITY, Tau
from fgbr_cli.settings.background import SubtractionSettings
from fgbr_cli.structures import Array


class Segmentation(NamedTuple):
    mask: BitMask
    blob_mask: BitMask  # `mask` with the hard shadows
    comparison: Comparison
    detection_mask: Array | None  # None if there is no detector


class Segmenter:
    """Segments images against a background model, and tells it which pixels to freeze.

    Args:
        model: its background is replaced by one estimated from `images`.
        images: RGB images that are `interval` seconds apart.
        detection_masks: the detections in each image, or None if there is no detector.

    Attributes:
        initial_object_masks: the objects in each of `images`.
    """

    def __init__(
        self,
        model: BackgroundModel,
        images: Sequence[Array],
        interval: float,
        detection_masks: Sequence[Array] | None,
        settings: SubtractionSettings,
    ) -> None:
        self._model, self._settings = model, settings
        background, deviation = estimate_initial_background(
            images, detection_masks, settings.ghosts
        )
        model.reset_background(background)
        self._split_background: tuple[Array | None, Array] = None, background
        self._noise = NoiseModel(deviation, settings.evidence)
        self._history = PixelHistory(background.shape, settings.history)
        self._dynamic = DynamicBackgroundModel(background.shape, settings.dynamic)
        self._shadows = ShadowModel(settings.shadows)
        self._dynamic_mask, self._dynamic_age = self._noise.find_dynamic_pixels(), math.inf
        self.initial_object_masks = []
        seconds = settings.background.update_interval
        for image in images:
            _, mask, comparison, _ = self.segment(split_planes(image))
            self._update_history(comparison, mask, interval)
            self.initial_object_masks.append(self._history.find_objects().to_image())
            self._update_statistics(comparison, mask, self.initial_object_masks[-1], seconds)
        self._history = PixelHistory(background.shape, settings.history)

    def _get_background_planes(self) -> Array:
        if self._split_background[0] is not (background := self._model.background):
            self._split_background = background, split_planes(background)
        return self._split_background[1]

    def apply_camera_update(self, update: CameraUpdate, previous_background: Array) -> None:
        """Follow an `update` that the model has applied to its `previous_background`."""
        if update.reset_image is not None:
            self._noise.reset_prior()
            if not update.is_cut:
                object_mask = self._history.find_objects()
                self._model.reset_background(
                    _remove_objects(update.reset_image, previous_background, object_mask)
                )
        if update.recenter != IDENTITY:
            self._noise.warp(update.recenter)
        if update.reset_image is not None or update.recenter != IDENTITY:
            self._dynamic_age = math.inf
            self._dynamic = DynamicBackgroundModel(
                previous_background.shape, self._settings.dynamic
            )
        if update.is_cut or update.recenter != IDENTITY:
            self._history = PixelHistory(previous_background.shape, self._settings.history)

    def segment(
        self, planes: Array, detection_mask: Array | None = None, center_mask: Array | None = None
    ) -> Segmentation:
        """`center_mask` is the part of `detection_mask` in which the thresholds are lower."""
        comparison = self._noise.compare(planes, self._get_background_planes())
        if center_mask is not None:
            scale = self._settings.evidence.detection_scale
            scale_thresholds(comparison.evidence, center_mask, scale)
        self._dynamic.adjust_evidence(comparison, detection_mask)
        blob_mask = extract_blobs(comparison, self._settings.mask)
        shadow_mask = self._shadows.find_shadows(blob_mask, comparison, detection_mask)
        mask = blob_mask if shadow_mask is None else blob_mask - shadow_mask
        return Segmentation(mask, blob_mask, comparison, detection_mask)

    def update(self, image: Array, segmentation: Segmentation, time: float, tau: Tau) -> Array:
        """Learn from `image` outside its objects, and return the mask of the frozen pixels."""
        settings, model, history = self._settings, self._model, self._history
        _, mask, comparison, detection_image = segmentation
        seconds = model.get_update_seconds(time)
        change_mask = self._update_history(comparison, mask, seconds)
        object_mask, stationary_mask = history.find_objects(), history.find_stationary_pixels()
        near_objects = object_mask.add_margin(settings.history.neighborhood_radius)
        freeze_mask = object_mask | (near_objects & change_mask)  # and shadows
        # A stationary change far from objects is illumination, which Eq. 5 learns too slowly.
        replace_mask = stationary_mask - (near_objects | mask)
        detection_mask = None
        if detection_image is not None:
            detection_mask = BitMask.from_image(detection_image)
            if (frozen_image := model.create_feedback_mask()) is not None:
                frozen = BitMask.from_image(frozen_image)
                freeze_mask |= frozen
                replace_mask -= frozen
                detection_mask |= frozen
        freeze_image = freeze_mask.to_image()
        self._update_statistics(comparison, mask, freeze_image, seconds)
        ghost_mask = find_ghosts(
            stationary_mask, mask, comparison.x, comparison.u, detection_mask, settings.ghosts
        )
        if ghost_mask is not None:
            replace_mask |= ghost_mask
        model.replace_pixels(image, replace_mask.to_image())
        model.learn_image(image, time, tau, freeze_image)
        return freeze_image

    def _update_history(self, comparison: Comparison, mask: BitMask, seconds: float) -> BitMask:
        """Return the changed pixels."""
        change_mask = BitMask.from_image(comparison.change_mask)
        self._history.update(comparison.x, mask, change_mask, self._dynamic_mask, seconds)
        return change_mask

    def _update_statistics(
        self, comparison: Comparison, mask: BitMask, freeze_mask: Array, seconds: float
    ) -> None:
        self._noise.update(comparison, freeze_mask, seconds)
        self._dynamic_age += seconds
        if self._dynamic_age >= self._settings.dynamic.region_interval:
            self._dynamic_mask, self._dynamic_age = self._noise.find_dynamic_pixels(), 0
            self._dynamic.select_regions(self._dynamic_mask, comparison.u[0])
        self._dynamic.update(comparison.x, freeze_mask, seconds)
        self._shadows.update(mask, comparison, seconds)


def _remove_objects(image: Array, old_background: Array, object_mask: BitMask) -> Array:
    """Return `image` with `old_background` under the objects, in the new illumination."""
    if object_mask.is_empty():
        return image
    # The objects have moved since `object_mask` was made.
    occluded = object_mask.add_margin(max(object_mask.shape) // 50).to_image()
    if (is_visible := occluded[::4, ::4] == 0).any():  # infrared mixes the channels
        samples = old_background[::4, ::4][is_visible], image[::4, ::4][is_visible]
        old_background = cv2.transform(old_background, np.linalg.lstsq(*samples)[0].T)
    window = (max(object_mask.shape) // 3 + 1,) * 2
    new_mean, old_mean = (
        cv2.boxFilter(cv2.copyTo(rgb, ~occluded), cv2.CV_32F, window)
        for rgb in (image, old_background)
    )
    estimate = cv2.convertScaleAbs(old_background * ((new_mean + 0.1) / (old_mean + 0.1)))
    return np.where(occluded[..., None], estimate, image)
