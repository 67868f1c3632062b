"""The background model of one camera: the BS-RNN with feedback, camera events and one schedule.

Detection, subtraction, training and adaptation all update their backgrounds through this class.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike

from fgbr_cli.background.bs_rnn import BsRnn, compute_median
from fgbr_cli.background.camera import CameraMonitor, CameraUpdate
from fgbr_cli.background.feedback import Feedback, create_freeze_mask
from fgbr_cli.background.stabilization import IDENTITY, Tau
from fgbr_cli.settings.background import BackgroundSettings, FeedbackSettings
from fgbr_cli.structures import Array, Detections, Size, select_by_prefix

_DEFAULT_SETTINGS = BackgroundSettings()
_DEFAULT_FEEDBACK = FeedbackSettings()


class BackgroundModel:
    """Estimates the background of consecutive RGB images of one size.

    Args:
        initial_images: (height, width, 3) uint8 images spread over the first seconds. The model
            starts from their median.
        rho: replaces `settings.rho`: one value per channel, or a coarse (rows, columns, 3) map.
        device: a torch device that holds the state. Backgrounds are then tensors on it.
        source_size: the (width, height) in whose pixels `feed_back` receives boxes. The default
            is the size of the images.

    Attributes:
        background: the current background, in stabilized coordinates. It is replaced on each
            change and never modified.
        tau: the pose of the background in the last image.
    """

    def __init__(
        self,
        initial_images: Sequence[Array],
        settings: BackgroundSettings = _DEFAULT_SETTINGS,
        rho: ArrayLike | None = None,
        device: Any = None,
        *,
        feedback: FeedbackSettings = _DEFAULT_FEEDBACK,
        source_size: Size | None = None,
    ) -> None:
        self._settings, self._shape = settings, initial_images[0].shape
        self._source_size = source_size or self._shape[1::-1]
        self._feedback, self._frozen_boxes = Feedback(feedback), np.zeros((0, 4))
        self._update_time = self._step_time = -math.inf
        self.tau = IDENTITY
        self.camera = CameraMonitor(initial_images, settings)
        images = self.camera.stabilize_initial_images(initial_images)
        median, rho = compute_median(images), settings.rho if rho is None else rho
        self._rnn: Any
        if device is None:
            self._rnn = BsRnn(median, rho, settings.epsilon)
        else:
            from fgbr_cli.background.bs_rnn_torch import TorchBsRnn

            self._rnn = TorchBsRnn(median, rho, settings.epsilon, device)
        for image in images[::2]:
            self.background = self._rnn.update(image, 2 * settings.start_step)

    @classmethod
    def from_state_dict(
        cls,
        state: Mapping[str, Array],
        settings: BackgroundSettings = _DEFAULT_SETTINGS,
        rho: ArrayLike | None = None,
        device: Any = None,
        *,
        feedback: FeedbackSettings = _DEFAULT_FEEDBACK,
        source_size: Size | None = None,
    ) -> Self:
        images = [state["background.u"].astype(np.uint8)]
        model = cls(images, settings, rho, device, feedback=feedback, source_size=source_size)
        model.load_state_dict(state)
        return model

    @property
    def camera_moving(self) -> bool:
        """Whether the view keeps changing. The background is then the image itself."""
        return self.camera.is_moving

    @property
    def camera_jittering(self) -> bool:
        return self.camera.is_jittering

    @property
    def camera_unstable(self) -> bool:
        """Whether the last background may not fit the next frame."""
        return self.camera_moving or self.camera_jittering

    @property
    def camera_panning(self) -> bool:
        """Whether the camera panned, zoomed or cut within the last `PanSettings.rest_seconds`."""
        return self.camera.pan_detector.is_panning or self.camera_moving

    @property
    def pan_start_time(self) -> float:
        """The last update time at which the camera was at rest before the current or last pan."""
        return self.camera.pan_detector.start_time

    def is_update_scheduled(self, time: float) -> bool:
        return not 0 <= time - self._update_time < self._settings.update_interval

    def can_skip_update(self, time: float) -> bool:
        """Whether the background still serves at `time`, if the stabilized view is unchanged."""
        is_recent = 0 <= time - self._update_time < self._settings.still_update_interval
        return is_recent and not (self.camera_panning or self.camera.is_resetting)

    def estimate_tau(self, thumbnail: Array) -> Tau:
        """Return the pose of a small gray image between updates, if the camera jitters."""
        return self.camera.estimate_tau(thumbnail) if self.camera_jittering else IDENTITY

    def warp_background(self, tau: Tau, image: Any) -> Any:
        """Return the background in the coordinates of `image`, whose pose is `tau`."""
        if tau == IDENTITY:
            return self.background
        return self._rnn.warp_to_frame(self.background, tau, image)

    def update(
        self, image: Array, time: float, damaged: bool = False, device_image: Any = None
    ) -> Any:
        """Return the background of `image`, in its coordinates and exposure.

        If an update is scheduled at `time`, in seconds, the model learns from `image` outside the
        boxes of the last `feed_back`. It learns nothing from a `damaged` image. `device_image`
        is a copy of `image` on the model's device, which saves its upload.
        """
        pixels = image if device_image is None else device_image
        if self.is_update_scheduled(time) or self.camera_unstable:
            self.observe_camera(image, time, damaged, device_image)
        if self.is_update_scheduled(time) and not damaged:
            self.learn_image(self._stabilize_image(pixels), time, self.tau)
        return self.warp_background(self.tau, pixels)

    def feed_back(self, detections: Detections, time: float, tau: Tau = IDENTITY) -> None:
        """Eq. 6: freeze the background under `detections`, from the next update on.

        The boxes are in source pixels, in stabilized coordinates unless `tau` is their frame's.
        """
        if tau != IDENTITY:
            boxes = tau.invert().transform_boxes(detections.boxes, self._source_size[::-1])
            detections = Detections.create(boxes, detections.scores, tracks=detections.tracks)
        self._frozen_boxes = self._feedback.select_frozen_boxes(detections, time)

    def observe_camera(
        self, image: Array, time: float, damaged: bool = False, device_image: Any = None
    ) -> CameraUpdate:
        """The first half of `update`: detect camera events, and apply them to the background."""
        update, rnn = self.camera.observe(image, time, damaged), self._rnn
        self.tau, pixels = update.tau, image if device_image is None else device_image
        if update.exposure is not None:
            rnn.apply_exposure(*update.exposure)
        if update.reset_image is not None:
            rnn.reset(pixels if update.reset_image is image else update.reset_image)
        if update.recenter != IDENTITY:
            rnn.reset(rnn.warp_to_frame(rnn.get_background(), update.recenter, pixels))
        if update.changes_background:
            self.background = rnn.get_background()
        return update

    def learn_image(
        self, stabilized: Array, time: float, tau: Tau, freeze_mask: Array | None = None
    ) -> None:
        """The second half of `update`: any scheduled BS-RNN step, on an image stabilized by `tau`.

        The fed-back boxes, the margins and the (height, width) `freeze_mask` are frozen.
        """
        self._update_time = time
        if not self._settings.is_step_scheduled(elapsed := time - self._step_time):
            return
        boxes = self._scale_frozen_boxes()
        if tau != IDENTITY:
            boxes = np.vstack([boxes, tau.invert().compute_margins(self._shape)])
        mask = create_freeze_mask(boxes, self._shape[:2])
        if freeze_mask is not None:
            mask = freeze_mask if mask is None else cv2.bitwise_or(mask, freeze_mask)
        self.background = self._rnn.update(stabilized, self._settings.clamp_step(elapsed), mask)
        self._step_time = time

    def get_update_seconds(self, time: float) -> float:
        """Return the duration that an update at `time` stands for."""
        return self._settings.clamp_step(time - self._update_time)

    def create_feedback_mask(self) -> Array | None:
        """Return the (height, width) mask of the frozen boxes, or None if there are none."""
        return create_freeze_mask(self._scale_frozen_boxes(), self._shape[:2])

    def reset_background(self, stabilized: Array) -> None:
        self._rnn.reset(stabilized)
        self.background = self._rnn.get_background()

    def replace_pixels(self, stabilized: Array, mask: Array) -> None:
        """Copy `stabilized` into the background where `mask` is not zero. CPU only."""
        if cv2.hasNonZero(mask):
            self._rnn.replace_pixels(stabilized, mask)
            self.background = cv2.copyTo(stabilized, mask, self.background.copy())

    def state_dict(self) -> dict[str, Array]:
        """Return the state from which `load_state_dict` continues exactly."""
        u, trust = self._rnn.get_state()
        state = {"u": u, "trust": trust, "time": np.array(self._step_time)}
        state |= {"update_time": np.array(self._update_time), "tau": np.array(self.tau)}
        state |= {"frozen_boxes": self._frozen_boxes.copy()}
        parts = {
            "background": state | self.camera.state_dict(),
            "feedback": self._feedback.state_dict(),
        }
        return {f"{name}.{key}": part[key] for name, part in parts.items() for key in part}

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        """Load the keys of `state` that begin with "background." or "feedback."."""
        self._feedback.load_state_dict(select_by_prefix("feedback.", state))
        state = select_by_prefix("background.", state)
        # States from before 0.6.0 lack these keys.
        state = {
            "tau": np.zeros(4),
            "frozen_boxes": np.zeros((0, 4)),
            "update_time": state["time"],
        } | state
        self._update_time = float(state["update_time"])
        self._rnn.set_state(state["u"], state["trust"])
        self.background = self._rnn.get_background()
        self._step_time, self.tau = float(state["time"]), Tau(*state["tau"].tolist())
        self._frozen_boxes = np.array(state["frozen_boxes"])
        self.camera.load_state_dict(state)

    def _stabilize_image(self, image: Any) -> Any:
        if isinstance(image, np.ndarray):
            return self.tau.invert().warp(image)
        return image if self.tau == IDENTITY else self._rnn.warp_image(image, self.tau.invert())

    def _scale_frozen_boxes(self) -> Array:
        return self._frozen_boxes * np.tile(np.divide(self._shape[1::-1], self._source_size), 2)
