"""Settings of the background model, its feedback and foreground segmentation."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class CameraSettings:
    """Camera event detection. Pixels are those of the guide, a low-resolution background."""

    max_guide_pixels: int = 70_000
    min_displacement: float = 0.1  # pixels; smaller motion is not compensated
    max_displacement: float = 0.06  # image widths; larger motion is a pan
    max_zoom: float = 0.02  # of tau
    min_improvement: float = 0.15  # fraction of the alignment error that tau must remove
    min_jitter_improvement: float = 0.02  # the same while the camera jitters
    jitter_threshold: float = 0.3  # pixels between consecutive images
    search_interval: float = 1.0  # seconds after a search for tau that found no motion
    recenter_seconds: float = 3.0  # at one offset, after which the background moves there
    min_exposure_change: float = 2.5  # gray levels; the BS-RNN follows a smaller change
    min_texture: float = 5.0  # standard deviation, in gray levels, of a cell that can be matched
    min_cell_correlation: float = 0.5  # of a cell that matches the background
    cut_match_fraction: float = 0.2  # fewer matching cells are a scene cut
    illumination_threshold: float = 14.0  # gray levels of change in a cell's mean
    illumination_fraction: float = 0.35  # more changed cells reset the background
    dark_level: float = 32.0  # gray levels; a darker background is reset by `max_dark_gain`
    max_dark_gain: float = 1.2
    infrared_chroma: float = 1.0  # gray levels; an image with less color is infrared
    reset_seconds: float = 1.6  # after a reset, in which the background is a growing median
    reset_sample_interval: float = 0.24  # seconds between the images of that median
    min_motion_seconds: float = 2.0  # of pans and cuts, after which the camera counts as moving
    motion_timeout: float = 1.5  # seconds without one, after which it no longer does


@dataclass(frozen=True)
class PanSettings:
    """Pan and zoom detection. Displacements are those of a corner, in image widths."""

    min_displacement: float = 0.006  # from the rest position, in addition to the jitter
    max_displacement: float = 0.04  # a larger one is a pan at once, whatever the jitter
    static_interval: float = 0.9  # seconds between checks while the image fits the background
    rest_seconds: float = 1.0  # without motion, after which a pan has ended
    jitter_window_seconds: float = 3.0  # in which a reversal of direction counts as jitter
    jitter_memory_seconds: float = 30.0  # time constant of the jitter amplitude
    occlusion_timeout: float = 4.0  # seconds for which an object may hide the reference


@dataclass(frozen=True)
class BackgroundSettings:
    """The BS-RNN (Eq. 5)."""

    rho: float = 0.78  # fraction of the memory kept after one second; 0.99 a frame at 25 fps
    epsilon: float = 5.0  # gray levels; a residual this large has a quarter of the full weight
    update_interval: float = 0.19  # minimum seconds between two checks for camera events
    still_update_interval: float = 1.5  # the same in detection, while the view is unchanged
    step_interval: float = 0.55  # minimum seconds between two BS-RNN steps
    max_step_seconds: float = 2.0  # that one image may stand for, however long the pause
    start_seconds: float = 5.0  # the segment whose median is the initial background
    start_count: int = 11  # images sampled from that segment
    camera: CameraSettings = CameraSettings()
    pan: PanSettings = PanSettings()

    @property
    def start_step(self) -> float:
        return self.start_seconds / self.start_count

    def is_step_scheduled(self, elapsed: float) -> bool:
        return not 0 <= elapsed < self.step_interval

    def clamp_step(self, elapsed: float) -> float:
        """Return the seconds that an image stands for: 0 if no image preceded it."""
        return min(elapsed, self.max_step_seconds) if 0 < elapsed < math.inf else 0.0


@dataclass(frozen=True)
class FeedbackSettings:
    """Which detections freeze the background (Eq. 6), and for how long."""

    min_score: float = 0.3  # exclusive
    min_displacement: float = 0.5  # box sizes that an object must cover to have moved
    stationary_timeout: float = 10.0  # seconds of freezing under a box that never moved
    grace_seconds: float = 1.0  # of freezing after the last detection of an object that moved
    max_age_seconds: float = 10.0  # for which a lost box passes its history to a new one
    iou_threshold: float = 0.5  # at which it does so


@dataclass(frozen=True)
class EvidenceSettings:
    """When a pixel differs from its background. Thresholds are in gray levels."""

    deviations: float = 3.0  # of the pixel's noise, added in quadrature to the next three
    luma_threshold: float = 12.0
    chroma_threshold: float = 6.0
    edge_threshold: float = 10.0  # a stronger new edge rules out an illumination change
    chroma_bleed: float = 0.4  # fraction of the largest chroma change nearby that is ignored
    min_shadow_gain: float = 0.5  # of a soft shadow
    max_highlight_gain: float = 1.8
    detection_scale: float = 0.7  # of all thresholds, in the center of a detection
    memory_seconds: float = 10.0  # of the noise model
    prior_seconds: float = 1.0  # the weight of the initial noise estimate
    reset_deviation: float = 4.0  # the noise assumed after an illumination change
    dynamic_deviation: float = 8.0  # noise above this is dynamic background: foliage and water


@dataclass(frozen=True)
class MaskSettings:
    """From evidence to a mask. From here on, pixels are those of the working image."""

    low_threshold: int = 135  # of smoothed evidence, from 0 to 255, for a pixel of a blob
    high_threshold: int = 185  # for a pixel of its core
    min_core_pixels: int = 4
    min_core_fraction: float = 0.1
    flat_threshold: float = 6.0  # gray levels over two pixels that are no edge
    min_new_edge_fraction: float = 0.5  # of a blob's edges that the background must not have
    closing_size: int = 5  # pixels
    max_hole_fraction: float = 0.1  # of its blob; a smaller hole is always filled
    min_hole_change: float = 0.8  # a larger one is filled if this fraction of it has changed
    max_halo_width: int = 3  # pixels
    halo_fraction: float = 0.25  # of the largest residual nearby, under which a pixel is halo


@dataclass(frozen=True)
class DynamicBackgroundSettings:
    """Regional color histograms of foliage and water. Evidence is as in `MaskSettings`."""

    region_interval: float = 0.55  # seconds between two searches for dynamic regions
    min_region_pixels: int = 4000  # of connected dynamic background
    min_texture: float = 5.0  # gray levels; its mean absolute difference from a 5x5 blur
    min_width: int = 15  # pixels
    radius: int = 10  # pixels around it that a gust can reach
    memory_seconds: float = 20.0
    min_sample_count: float = 1500  # in a histogram, before it is used
    rare_fraction: float = 0.0003  # of the samples; a rarer color is evidence of an object
    frequent_fraction: float = 0.002
    rare_evidence: int = 180  # the minimum for a rare color
    frequent_evidence: int = 150  # the maximum for a frequent one
    undetected_evidence: int = 110  # the same outside the detections, if there is a detector


@dataclass(frozen=True)
class ShadowSettings:
    """Hard cast shadows."""

    max_gain: float = 0.75  # `EvidenceSettings` covers lighter shadows
    memory_seconds: float = 60.0
    min_survival: float = 0.5  # fraction of the background's edges that survive at a shadow's gain
    min_edge_count: float = 30  # surviving edge pixels
    min_peak_fraction: float = 0.1  # of the count at the most frequent gain
    chroma_tolerance: float = 7.0  # gray levels
    min_pixels: int = 20
    min_exposed_fraction: float = 0.3  # of a shadow's outline that borders on background
    min_object_width: int = 5  # pixels; thinner foreground next to a shadow belongs to it


@dataclass(frozen=True)
class HistorySettings:
    """Which foreground the background does not learn."""

    absorption_seconds: float = 60.0  # after which an undetected object begins to be learned
    margin: int = 2  # pixels around the foreground that are frozen too
    neighborhood_radius: int = 10  # pixels from an object to its shadow, or a tree to its branch
    motion_threshold: int = 16  # gray levels of change in a pixel that is not stationary
    dynamic_motion_threshold: int = 64  # the same in dynamic background
    stationary_seconds: float = 0.45
    recurrence_threshold: int = 35  # gray levels within which a color has recurred
    min_recurrence_count: float = 1.5  # of a branch or a wave
    recurrence_memory_seconds: float = 10.0
    max_sway_seconds: float = 1.5  # of foreground, after which a pixel is neither


@dataclass(frozen=True)
class GhostSettings:
    """Classifying a stationary blob by its edges: in the image (1) or in the background (-1)."""

    threshold: float = -0.05  # a ghost scores under this
    undetected_threshold: float = 0.15  # the same where a detector finds nothing
    part_threshold: float = -0.5  # the same for a part of a moving blob
    initial_threshold: float = -0.15  # the same against the initial median
    local_threshold: float = -0.5  # the same for the outline near one pixel
    local_object_threshold: float = 0.2  # above which that pixel of a ghost is an object
    local_window_sizes: tuple[int, ...] = (15, 61)  # pixels
    max_initial_passes: int = 4  # over an initial image that shows a ghost
    min_split_pixels: int = 300  # of a blob that may be part ghost and part object
    max_split_score: float = 0.5  # a blob that scores higher is all object
    min_whole_fraction: float = 0.6  # of a blob that must be stationary, or else it is a part
    min_part_pixels: int = 40  # a smaller part, such as a foot, has too short an outline
    closing_size: int = 7  # pixels
    min_free_fraction: float = 0.4  # of the outline that must border on background
    min_sharpness: float = 16.0  # gray levels over two pixels; a softer outline is illumination
    margin: int = 2  # pixels around a ghost that are replaced with it
    change_threshold: int = 14  # gray levels, used before the noise is known


@dataclass(frozen=True)
class SubtractionSettings:
    """Settings of `fgbr subtract`."""

    max_unscaled_pixels: int = 150_000  # the working image of a larger frame is halved
    max_working_pixels: int = 600_000  # and halved again until it has at most this many
    min_jitter: float = 0.3  # pixels; the thresholds absorb smaller camera motion
    camera_interval: float = 0.55  # seconds between checks of a camera that is at rest
    alert_seconds: float = 1.0  # after jitter or a reset, in which every frame's tau is estimated
    burst_fraction: float = 0.01  # of the image; more new foreground triggers a camera check
    change_burst_fraction: float = 0.04  # the same for pixels that changed since the last check
    cut_seconds: float = 1.45  # in which a new view is learned, with an empty mask
    # Frames are buffered for the initial background for `background.start_seconds`, and then up to
    # `max_start_seconds` while they have at most `start_pixels`, but never over `max_start_pixels`.
    start_pixels: float = 2e8
    max_start_pixels: float = 2.6e8
    max_start_seconds: float = 30.0
    start_count: int = 21  # images sampled from the buffer
    box_center_scale: float = 0.6  # of a detection; its margins are mostly background and shadow
    detail_memory_seconds: float = 0.8  # of the detail that only the source's resolution shows
    background: BackgroundSettings = BackgroundSettings()
    feedback: FeedbackSettings = FeedbackSettings()
    evidence: EvidenceSettings = EvidenceSettings()
    mask: MaskSettings = MaskSettings()
    dynamic: DynamicBackgroundSettings = DynamicBackgroundSettings()
    shadows: ShadowSettings = ShadowSettings()
    history: HistorySettings = HistorySettings()
    ghosts: GhostSettings = GhostSettings()
