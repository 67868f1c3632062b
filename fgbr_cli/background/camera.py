"""Camera events: jitter, pans, exposure changes, infrared switches and scene cuts.

`CameraMonitor` detects them against the guide, a low-resolution background of its own. The guide
stays on the CPU, so a background on a GPU is never read back.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from fgbr_cli.background.bs_rnn import BsRnn, compute_median
from fgbr_cli.background.cells import CellComparison, Exposure, apply_exposure
from fgbr_cli.background.pan import PanDetector
from fgbr_cli.background.stabilization import IDENTITY, Stabilizer, Tau
from fgbr_cli.background.thumbnails import JitterTracker
from fgbr_cli.geometry.transforms import resize_image
from fgbr_cli.settings.background import BackgroundSettings
from fgbr_cli.structures import Array, select_by_prefix

_MAX_SPURIOUS_JUMPS = 2  # one misaligned image causes two jumps of tau


@dataclass(frozen=True)
class CameraUpdate:
    """The changes that one image requires of a background, in the order of application."""

    exposure: Exposure | None = None
    reset_image: Array | None = None  # replaces the background
    recenter: Tau = IDENTITY  # moves the background permanently
    tau: Tau = IDENTITY  # the pose of the background in this image
    is_cut: bool = False  # `reset_image` shows another view, not only another illumination

    @property
    def changes_background(self) -> bool:
        is_reset = self.reset_image is not None
        return self.exposure is not None or is_reset or self.recenter != IDENTITY

    def stabilize(self, image: Array, fill: Array | None = None) -> Array:
        """Return `image` in the background's exposure and coordinates, with `fill` as margins."""
        if self.exposure is not None:
            gain, offset = self.exposure
            image = apply_exposure(image, (1 / gain, -offset / gain))
        return self.tau.invert().warp(image, fill)


class CameraMonitor:
    """Detects the camera events in RGB images of one size.

    Attributes:
        initial_updates: by index, the exposure and tau of each of `initial_images` that shows the
            view of the first one. Tau is relative to the camera's median position.
    """

    def __init__(self, initial_images: Sequence[Array], settings: BackgroundSettings) -> None:
        self._settings, self._shape = settings, initial_images[0].shape
        self._time = self._rest_start_time = self._reset_time = self._sample_time = -math.inf
        self._first_motion_time = self._last_motion_time = self._step_time = -math.inf
        self._rest_tau = IDENTITY
        self._reset_samples: list[Array] = []
        self._tracked_guide: Array | None = None  # for which `_jitter_tracker` was made
        guides = [self._downscale(image) for image in initial_images]
        self._guide_image = guides[0]
        self._guide = BsRnn(guides[0], settings.rho, settings.epsilon)
        self._stabilizer = Stabilizer(settings.camera)
        self.initial_updates = self._align_initial_images(guides)
        guides = list(map(self._downscale, self.stabilize_initial_images(initial_images)))
        self._guide.reset(compute_median(guides))
        for guide in guides[::2]:
            self._guide_image = self._guide.update(guide, 2 * settings.start_step)
        self._stabilizer = Stabilizer(settings.camera)
        taus = [update.tau for update in self.initial_updates.values()]
        jumps = np.array([first.distance_to(second) for first, second in pairwise(taus)])
        jump_count = (jumps * guides[0].shape[1] > settings.camera.jitter_threshold).sum()
        self._has_initial_jitter = bool(jump_count > _MAX_SPURIOUS_JUMPS)
        self.pan_detector = PanDetector(
            _convert_to_gray(self._guide_image), settings.pan, np.array(taus)
        )

    @property
    def is_moving(self) -> bool:
        """Whether the view keeps changing, so that no background exists."""
        settings = self._settings.camera
        duration = self._last_motion_time - self._first_motion_time
        is_recent = self._time - self._last_motion_time <= settings.motion_timeout
        return duration >= settings.min_motion_seconds and is_recent

    @property
    def is_resetting(self) -> bool:
        """Whether the images for a reset's median are still being collected."""
        return bool(self._reset_samples)

    @property
    def is_jittering(self) -> bool:
        if self._time == -math.inf:
            return self._has_initial_jitter
        return self._stabilizer.is_jittering(self._time)

    def stabilize_initial_images(self, initial_images: Sequence[Array]) -> list[Array]:
        """Return the images of `initial_updates`. The most central one fills their margins."""
        updates = self.initial_updates
        central = min(updates, key=lambda index: updates[index].tau.distance_to(IDENTITY))
        fill = updates[central].stabilize(initial_images[central])
        return [update.stabilize(initial_images[index], fill) for index, update in updates.items()]

    def observe(self, image: Array, time: float, damaged: bool = False) -> CameraUpdate:
        """Compare `image`, at `time` in seconds, with the guide, and update the guide."""
        if damaged:
            return CameraUpdate(tau=self._stabilizer.tau)
        update = self._detect_events(image, time)
        return CameraUpdate(reset_image=image, is_cut=True) if self.is_moving else update

    def estimate_tau(self, thumbnail: Array) -> Tau:
        """Return tau for a small gray image between two observed ones, while the camera jitters."""
        if self._tracked_guide is not self._guide_image:
            background = resize_image(_convert_to_gray(self._guide_image), thumbnail.shape[::-1])
            self._tracked_guide, self._jitter_tracker = self._guide_image, JitterTracker(background)
        return self._jitter_tracker.translate_tau(self._stabilizer.tau, thumbnail)

    def state_dict(self) -> dict[str, Array]:
        u, trust = self._guide.get_state()
        reset_times = self._reset_time, self._sample_time
        motion_times = self._first_motion_time, self._last_motion_time
        return {
            "guide_u": u,
            "guide_trust": trust,
            "guide": self._guide_image.copy(),
            "guide_step_time": np.array(self._step_time),
            "stabilizer": self._stabilizer.get_state(),
            "resting_at": np.array(self._rest_tau),
            "times": np.array([self._time, self._rest_start_time, *reset_times, *motion_times]),
            "gathered": np.array(self._reset_samples, np.uint8),
        } | {f"pan.{key}": value for key, value in self.pan_detector.state_dict().items()}

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        self._guide.set_state(state["guide_u"], state["guide_trust"])
        self._guide_image = np.array(state["guide"])
        self._stabilizer.set_state(state["stabilizer"])
        self._rest_tau = Tau(*state["resting_at"].tolist())
        times = state["times"].tolist()
        self._time, self._rest_start_time, self._reset_time, self._sample_time = times[:4]
        self._first_motion_time, self._last_motion_time = times[4:]
        self._step_time = float(state.get("guide_step_time", self._time))  # absent before 0.6.0
        self._reset_samples = list(state["gathered"])
        reference = self._stabilizer.tau.warp(_convert_to_gray(self._guide_image))
        self.pan_detector = PanDetector(reference, self._settings.pan, np.zeros((0, 4)))
        if pan_state := select_by_prefix("pan.", state):  # absent before 0.6.0
            self.pan_detector.load_state_dict(pan_state)

    def _align_initial_images(self, guides: Sequence[Array]) -> dict[int, CameraUpdate]:
        updates = {}
        for index, guide in enumerate(guides):
            update, _, cells = self._compare_with_guide(guide)
            is_near = update.tau.distance_to(IDENTITY) < self._settings.camera.max_displacement
            is_changed = cells.is_scene_cut() or cells.is_illumination_change()
            if index == 0 or (is_near and not is_changed):
                updates[index] = update
        center = np.median([update.tau for update in updates.values()], axis=0)
        return {
            index: CameraUpdate(update.exposure, tau=Tau(*(update.tau - center).tolist()))
            for index, update in updates.items()
        }

    def _detect_events(self, image: Array, time: float) -> CameraUpdate:
        settings = self._settings.camera
        if time < self._time:  # the next file of this camera, whose clock starts again
            self._rest_start_time = self._first_motion_time = self._last_motion_time = -math.inf
            self._reset_samples = []
        self._time = time
        small = self._downscale(image)
        previous_tau = self._stabilizer.tau
        self.pan_detector.set_image(_convert_to_gray(small))
        update, stabilized, cells = self._compare_with_guide(small, self.pan_detector.is_static)
        tau = update.tau
        # A jump this long may be a false match, and leaves much of the background unknown.
        is_cut = (
            cells.is_scene_cut() or tau.distance_to(previous_tau) > 2 * settings.max_displacement
        )
        self.pan_detector.update(
            time,
            lambda: tau.warp(_convert_to_gray(self._guide_image)),
            np.subtract(tau, previous_tau),
            is_cut,
        )
        if is_cut and self.pan_detector.is_occluded:
            self._stabilizer.tau = previous_tau
            return CameraUpdate(tau=previous_tau)
        if is_cut or cells.is_illumination_change() or self._is_light_switched_on(update):
            if is_cut:
                self._record_motion()
            self._reset_samples, self._reset_time, self._sample_time = [image.copy()], time, time
            self._reset_guide(small)
            self._stabilizer.tau = IDENTITY
            return CameraUpdate(reset_image=image, is_cut=is_cut)
        if update.exposure is not None:
            self._guide.apply_exposure(*update.exposure)
            self._reset_samples = [
                apply_exposure(sample, update.exposure) for sample in self._reset_samples
            ]
            self._guide_image = self._guide.get_background()
        if self._settings.is_step_scheduled(elapsed := time - self._step_time):
            self._guide_image = self._guide.update(stabilized, self._settings.clamp_step(elapsed))
            self._step_time = time
        offset = tau.distance_to(self._rest_tau) * small.shape[1]
        if offset > 2 * settings.min_displacement or tau == IDENTITY:
            self._rest_tau, self._rest_start_time = tau, time
        has_panned = tau.distance_to(IDENTITY) > settings.max_displacement
        if has_panned:
            self._record_motion()
        if has_panned or time - self._rest_start_time > settings.recenter_seconds:
            self._reset_guide(tau.warp(self._guide_image, small))
            self._stabilizer.tau, self._reset_samples = IDENTITY, []
            return CameraUpdate(update.exposure, recenter=tau)
        return self._refine_reset(image, update) if self._reset_samples else update

    def _downscale(self, image: Array) -> Array:
        if image.shape != self._shape:
            raise ValueError(f"expected an image of shape {self._shape}, not {image.shape}")
        return halve_image(np.ascontiguousarray(image), self._settings.camera.max_guide_pixels)

    def _compare_with_guide(
        self, small: Array, is_static: Callable[[], bool] = lambda: False
    ) -> tuple[CameraUpdate, Array, CellComparison]:
        """Return the exposure and tau of `small`, its stabilized copy, and what still differs."""
        settings, guide = self._settings.camera, self._guide_image
        cells = CellComparison(small, guide, settings)
        exposure = cells.estimate_exposure()
        gray, stabilized = _convert_to_gray(small), small
        for _ in range(2):  # again if the exposure change was an artifact of misalignment
            compensated = guide if exposure is None else apply_exposure(guide, exposure)
            tau = self._stabilizer.estimate_tau(
                gray, _convert_to_gray(compensated), self._guide.trust, self._time, is_static
            )
            if tau == IDENTITY and stabilized is small:
                break
            stabilized = tau.invert().warp(small, compensated)
            cells = CellComparison(stabilized, guide, settings)
            exposure = cells.estimate_exposure()
            if compensated is guide or exposure is not None:
                break
        if exposure is not None:
            cells = CellComparison(stabilized, apply_exposure(guide, exposure), settings)
        return CameraUpdate(exposure, tau=tau), stabilized, cells

    def _is_light_switched_on(self, update: CameraUpdate) -> bool:
        """Return whether a gain would amplify a background too dark to have kept its detail."""
        settings = self._settings.camera
        if update.exposure is None or update.exposure[0].mean() <= settings.max_dark_gain:
            return False
        return bool(self._guide_image.mean() < settings.dark_level)

    def _reset_guide(self, small: Array) -> None:
        self._guide.reset(small)
        self._guide_image = small.copy()

    def _record_motion(self) -> None:
        if self._time - self._last_motion_time > self._settings.camera.motion_timeout:
            self._first_motion_time = self._time
        self._last_motion_time = self._time

    def _refine_reset(self, image: Array, update: CameraUpdate) -> CameraUpdate:
        """Remove the objects of a reset's first image, by a median of the images that follow."""
        settings, samples = self._settings.camera, self._reset_samples
        if self._time - self._reset_time > settings.reset_seconds:
            samples.clear()
        elif self._time - self._sample_time >= settings.reset_sample_interval:
            samples.append(update.tau.invert().warp(image.copy(), samples[0]))
            self._sample_time = self._time
            if len(samples) % 2:
                median = compute_median(samples)
                self._reset_guide(self._downscale(median))
                return CameraUpdate(reset_image=median, tau=update.tau)
        return update


def halve_image(image: Array, max_pixels: int) -> Array:
    """Halve `image` until it has at most `max_pixels`. Other factors are slow or alias."""
    while image.shape[0] * image.shape[1] > max_pixels and min(image.shape[:2]) > 1:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
    return image


def _convert_to_gray(image: Array) -> Array:
    return cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
