"""Background subtraction: a mask, a foreground and a background for every frame.

The model learns from a downscaled and stabilized working image, a few times a second. Only the
mask is computed for every frame.
"""

import logging
import math
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

import cv2
import numpy as np

from fgbr_cli.background.feedback import create_freeze_mask
from fgbr_cli.background.model import BackgroundModel
from fgbr_cli.background.segmentation.bit_mask import BitMask
from fgbr_cli.background.segmentation.segmenter import Segmentation, Segmenter
from fgbr_cli.background.segmentation.working_image import WorkingImage, split_planes
from fgbr_cli.background.stabilization import IDENTITY, Tau
from fgbr_cli.background.subtraction import (
    ScaledBackground,
    Subtraction,
    WorkingResult,
    update_detail,
)
from fgbr_cli.geometry.boxes import scale_boxes
from fgbr_cli.jit import load_compiler
from fgbr_cli.settings.background import SubtractionSettings
from fgbr_cli.structures import Array, Detections, Frame, FrameResult, Size
from fgbr_cli.video.sources import FrameSource, VideoInput, open_source, sample_frames

_log = logging.getLogger(__name__)
_DEFAULT_SETTINGS = SubtractionSettings()
_INITIAL_DETAIL_COUNT = 4  # images in the initial detail layer's running mean

DetectedFrame = tuple[Frame, Detections | None]  # None if there is no detector


class Subtractor:
    """Subtracts the background from one camera's frames, in order.

    Args:
        initial_frames: frames spread over the first seconds, for the initial background.
        size: the (width, height) of the frames.
        initial_detections: the objects in each of `initial_frames`, if there is a detector.
        detailed: whether backgrounds have the source's resolution. Otherwise they are enlarged
            from the working image.
    """

    def __init__(
        self,
        initial_frames: Sequence[Frame],
        size: Size,
        settings: SubtractionSettings = _DEFAULT_SETTINGS,
        initial_detections: Sequence[Detections] | None = None,
        detailed: bool = False,
    ) -> None:
        self._size, self._settings = size, settings
        images = [WorkingImage(frame.picture, size, settings).rgb for frame in initial_frames]
        self._shape = images[0].shape
        self._model = BackgroundModel(
            images, settings.background, feedback=settings.feedback, source_size=size
        )
        self._tau, self._foreground_area, self._change_area = IDENTITY, 0, 0
        self._alert_time = self._cut_time = self._observation_time = -math.inf
        self._detail_time, self._is_background_stale = initial_frames[0].time, False
        self._images_since_cut: list[Array] | None = None  # None once the view is learned
        updates = self._model.camera.initial_updates
        detection_masks = None
        if initial_detections is not None:
            detection_masks = [
                self._create_detection_mask(initial_detections[index], update.tau)
                for index, update in updates.items()
            ]
        stabilized = self._model.camera.stabilize_initial_images(images)
        interval = (initial_frames[-1].time - initial_frames[0].time) / len(initial_frames)
        self._segmenter = Segmenter(self._model, stabilized, interval, detection_masks, settings)
        self._detail: Array | None = None
        if detailed and self._shape[1::-1] != size:
            rate = 1 / min(len(updates), _INITIAL_DETAIL_COUNT)
            object_masks = zip(updates, self._segmenter.initial_object_masks, strict=True)
            for index, object_mask in reversed(list(object_masks)):
                image, tau = initial_frames[index].picture.rgb(size), updates[index].tau
                self._detail = update_detail(
                    self._detail, image, images[index], tau, rate, object_mask
                )
        self._background = ScaledBackground(self._model.background, self._detail, size)

    def update(self, frame: Frame, detections: Detections | None = None) -> Subtraction:
        """Process the next frame. `detections` are its tracked boxes, if there is a detector."""
        settings, model = self._settings, self._model
        image = WorkingImage(frame.picture, self._size, settings)
        is_scheduled = model.is_update_scheduled(frame.time)
        is_observed = self._is_observation_scheduled(frame.time, is_scheduled)
        if is_observed:
            self._observe_camera(frame, image.rgb)
        segmentation = self._segment(image, detections)
        if segmentation and not is_observed and self._has_burst(segmentation, is_scheduled):
            is_observed = True
            if self._observe_camera(frame, image.rgb):
                segmentation = self._segment(image, detections)
        if segmentation and is_observed:
            self._change_area = cv2.countNonZero(segmentation.comparison.change_mask)
        if is_scheduled and not frame.damaged:
            self._learn_image(frame, image.rgb, segmentation, detections)
        if segmentation:
            mask, distance = segmentation.mask, segmentation.comparison.distance
        else:
            mask, distance = BitMask.create_empty(self._shape), np.zeros((0, 0), np.uint8)
        self._foreground_area = mask.count_pixels()
        has_changed = self._background.working_image is not model.background
        if self._is_background_stale or (has_changed and self._detail is None):
            self._background = ScaledBackground(model.background, self._detail, self._size)
            self._is_background_stale = False
        result = WorkingResult(mask, distance, self._tau, image, settings.mask)
        return Subtraction(frame, model.camera_moving, result, self._background)

    def _is_observation_scheduled(self, time: float, is_update_scheduled: bool) -> bool:
        settings, model = self._settings, self._model
        if 0 <= time - self._alert_time < settings.alert_seconds:
            return True
        is_at_rest = not (model.camera_panning or model.camera.is_resetting)
        is_recent = 0 <= time - self._observation_time < settings.camera_interval
        return is_update_scheduled and not (is_at_rest and is_recent)

    def _has_burst(self, segmentation: Segmentation, is_update_scheduled: bool) -> bool:
        """Return whether so much has changed that a camera event may be the cause."""
        settings, pixel_count = self._settings, math.prod(self._shape[:2])
        new_area = segmentation.mask.count_pixels() - self._foreground_area
        if new_area > settings.burst_fraction * pixel_count:
            return True
        # An illumination change gives no foreground, but must not be learned unobserved.
        max_area = self._change_area + settings.change_burst_fraction * pixel_count
        change_mask = segmentation.comparison.change_mask
        return is_update_scheduled and cv2.countNonZero(change_mask) > max_area

    def _observe_camera(self, frame: Frame, image: Array) -> bool:
        """Apply the camera events in `frame`, and return whether there were any."""
        previous_background, previous_tau = self._model.background, self._tau
        update = self._model.observe_camera(image, frame.time, frame.damaged)
        self._observation_time = frame.time
        # Under a fraction of a pixel, resampling loses more to blur than it gains.
        min_jitter = self._settings.min_jitter / self._shape[1]
        self._tau = update.tau if update.tau.distance_to(IDENTITY) > min_jitter else IDENTITY
        if update.reset_image is not None or self._tau.distance_to(previous_tau) > min_jitter:
            self._alert_time = frame.time
        if update.changes_background:
            self._is_background_stale = True
            self._segmenter.apply_camera_update(update, previous_background)
        if update.is_cut:
            self._images_since_cut, self._cut_time = [], frame.time
        if self._detail is not None and update.reset_image is not None:
            self._detail = update_detail(None, frame.picture.rgb(self._size), image, self._tau, 1)
        elif self._detail is not None:
            self._detail = update.recenter.warp(self._detail)
        return update.changes_background or self._tau != previous_tau

    def _segment(self, image: WorkingImage, detections: Detections | None) -> Segmentation | None:
        """Segment the stabilized `image`. Return None while a new view is being learned."""
        if self._images_since_cut is not None:
            return None
        tau = self._tau
        if tau == IDENTITY:
            planes = image.planes
        else:
            planes = split_planes(tau.invert().warp(image.rgb, self._model.background))
        if detections is None:
            return self._segmenter.segment(planes)
        detection_mask = self._create_detection_mask(detections, tau)
        center_mask = self._create_detection_mask(detections, tau, self._settings.box_center_scale)
        return self._segmenter.segment(planes, detection_mask, center_mask)

    def _learn_image(
        self,
        frame: Frame,
        image: Array,
        segmentation: Segmentation | None,
        detections: Detections | None,
    ) -> None:
        model, tau = self._model, self._tau
        stabilized = tau.invert().warp(image, model.background)
        if self._images_since_cut is not None:
            self._learn_new_view(self._images_since_cut, stabilized, frame.time)
        elif segmentation is not None:
            if detections is not None:
                model.feed_back(detections, frame.time, tau)
            freeze_mask = self._segmenter.update(stabilized, segmentation, frame.time, tau)
            self._update_detail(frame, image, freeze_mask)

    def _update_detail(self, frame: Frame, image: Array, freeze_mask: Array) -> None:
        """Update the detail layer at the rate of the BS-RNN's steps, since it has the full size."""
        settings, elapsed = self._settings, frame.time - self._detail_time
        if self._detail is None or not settings.background.is_step_scheduled(elapsed):
            return
        seconds = settings.background.clamp_step(elapsed)
        rate = 1 - math.exp(-seconds / settings.detail_memory_seconds)
        rgb = frame.picture.rgb(self._size)
        self._detail = update_detail(self._detail, rgb, image, self._tau, rate, freeze_mask)
        self._detail_time, self._is_background_stale = frame.time, True

    def _learn_new_view(self, images: list[Array], stabilized: Array, time: float) -> None:
        settings = self._settings
        images.append(stabilized)
        self._is_background_stale = True
        self._model.learn_image(stabilized, time, self._tau)
        if not 0 <= time - self._cut_time < settings.cut_seconds:
            interval = settings.background.update_interval
            self._segmenter = Segmenter(self._model, images, interval, None, settings)
            self._images_since_cut = None

    def _create_detection_mask(self, detections: Detections, tau: Tau, scale: float = 1) -> Array:
        """Return the confident `detections` as a mask of the stabilized working image."""
        boxes = detections.boxes[detections.scores > self._settings.feedback.min_score]
        boxes = scale_boxes(boxes, scale) * np.tile(np.divide(self._shape[1::-1], self._size), 2)
        mask = create_freeze_mask(tau.invert().transform_boxes(boxes, self._shape), self._shape[:2])
        return np.zeros(self._shape[:2], np.uint8) if mask is None else mask


def subtract(
    video: VideoInput,
    settings: SubtractionSettings = _DEFAULT_SETTINGS,
    *,
    fps: float | None = None,
    detailed: bool = False,
    detect: Callable[[FrameSource], Iterable[FrameResult]] | None = None,
) -> Iterator[Subtraction]:
    """Yield the subtraction of every frame.

    Args:
        video: a path, an open `VideoReader`, or an iterable of RGB arrays or (time, array) pairs.
        fps: frames per second, which bare arrays require.
        detailed: whether backgrounds have the source's resolution.
        detect: yields every frame's tracked detections, with `frame` set, for feedback.
    """
    with open_source(video, fps) as frames:
        items: Iterable[DetectedFrame] = ((frame, None) for frame in frames)
        if detect is not None:
            items = ((result.frame, result.detections) for result in detect(frames) if result.frame)
        has_warned = False
        for result in subtract_frames(items, frames.source.size, settings, detailed=detailed):
            if result.camera_moving and not has_warned:
                has_warned = True
                path = frames.source.path
                _log.warning("%s: the camera moves, and masks are empty while it does", path)
            yield result


def subtract_frames(
    items: Iterable[DetectedFrame],
    size: Size,
    settings: SubtractionSettings = _DEFAULT_SETTINGS,
    *,
    detailed: bool = False,
) -> Iterator[Subtraction]:
    """Yield the subtraction of each (frame, detections) pair, for frames of `size`.

    The first seconds are buffered for the initial background, so `items` is read ahead.
    """
    # numba takes a second to start, which then overlaps the decoding of the buffer.
    threading.Thread(target=load_compiler).start()
    remaining, buffer, seconds = iter(items), deque[DetectedFrame](), 0.0
    for item in remaining:
        buffer.append(item)
        seconds, pixels = item[0].time - buffer[0][0].time, len(buffer) * math.prod(size)
        is_sufficient = (
            seconds >= settings.background.start_seconds and pixels >= settings.start_pixels
        )
        if (
            is_sufficient
            or seconds >= settings.max_start_seconds
            or pixels >= settings.max_start_pixels
        ):
            break
    if not buffer:
        return
    subtractor = _create_subtractor(buffer, seconds, size, settings, detailed)
    while buffer:
        yield subtractor.update(*buffer.popleft())
    for item in remaining:
        yield subtractor.update(*item)


def _create_subtractor(
    buffer: Sequence[DetectedFrame],
    seconds: float,
    size: Size,
    settings: SubtractionSettings,
    detailed: bool,
) -> Subtractor:
    frames = sample_frames((frame for frame, _ in buffer), seconds, settings.start_count)
    by_number = {frame.number: boxes for frame, boxes in buffer if boxes is not None}
    detections = [by_number[frame.number] for frame in frames] if by_number else None
    return Subtractor(frames, size, settings, detections, detailed)
