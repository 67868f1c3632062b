"""Defaults for detection."""

import math
from dataclasses import dataclass
from pathlib import Path

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.background import BackgroundSettings, FeedbackSettings
from fgbr_cli.settings.classes import CLASSES
from fgbr_cli.settings.tracking import AttributeSettings, SmoothingSettings, TrackingSettings

ENGINES = ("auto", "openvino", "torch")


@dataclass(frozen=True)
class Preset:
    """A trade of accuracy for speed. Areas are relative to the input that the weights name."""

    input_area: float  # of the first stage
    max_interval: float  # seconds between detection frames while anything moves; 0 is every frame
    max_step: float  # box sizes that the faster objects may move between detection frames
    max_refined_count: int  # moving proposals that the second stage sees in one frame
    max_tile_count: int | None  # magnified tiles in one frame; None is every tile
    max_upscaled_area: float = math.inf  # limits `input_area` if the frame itself is smaller
    coarse_area: float = 0  # of a second pass over every frame; 0 runs one only for a large object


PRESETS = {
    "fast": Preset(0.65, max_interval=0.6, max_step=2.0, max_refined_count=4, max_tile_count=1),
    "default": Preset(1, max_interval=0.3, max_step=1.2, max_refined_count=4, max_tile_count=2),
    "accurate": Preset(
        1.8,
        max_interval=0,
        max_step=0,
        max_refined_count=128,
        max_tile_count=None,
        max_upscaled_area=1.3,
        coarse_area=0.55,
    ),
}


@dataclass(frozen=True)
class DetectionSettings:
    """The options that a user sets. `Pipeline` takes the same names as keywords."""

    conf: float = 0.3
    classes: tuple[str, ...] = CLASSES
    weights: Path | None = None  # None is the shipped weights
    preset: str = "default"
    every_frame: bool = False
    device: str = "auto"
    engine: str = "auto"
    threads: int | None = None  # None is every core that the process may use

    def __post_init__(self) -> None:
        for name, values, choices in (
            ("preset", [self.preset], PRESETS),
            ("engine", [self.engine], ENGINES),
            ("each of classes", self.classes, CLASSES),
        ):
            if any(value not in choices for value in values):
                raise FgbrError(f"{name} must be one of {', '.join(choices)}")
        if not 0 <= self.conf <= 1:
            raise FgbrError("conf must be between 0 and 1")


@dataclass(frozen=True)
class TilingSettings:
    """Tiled inference on frames with spare resolution. Lengths are pixels of the network input."""

    min_zoom: float = 1.9  # a frame with less resolution than this to offer gets no tiles
    side: int = 128  # of a tile
    max_zoom: float = 2.5  # at which a tile is seen
    max_object_side: int = 26  # that tiles are for; they overlap by this much
    foreground_threshold: int = 20  # gray levels
    min_blob_area: int = 6
    min_explaining_score: float = 0.5  # of a box inside which foreground needs no tile
    min_object_score: float = 0.3  # of a tile's box that makes tiles worth their time
    min_known_iou: float = 0.3  # unless it overlaps such a box of the frame by this much


@dataclass(frozen=True)
class StageSettings:
    """From the networks' outputs to boxes."""

    min_score: float = 0.01  # below which a box is never reported
    min_track_score: float = 0.1  # from which a box is tracked, whatever `conf` is
    min_refine_score: float = 0.2  # from which it is refined
    uncertain_score: float = 0.4  # the proposals nearest to it are refined first
    proposal_iou: float = 0.65  # non-maximum suppression of proposals
    detection_iou: float = 0.5  # and of detections, before and after they are refined
    voting_iou: float = 0.7  # from which a suppressed box is averaged into the one that remains
    max_box_count: int = 400  # in one frame
    refined_score_weight: float = 0.5  # the second stage's exponent in the geometric mean
    refined_box_weight: float = 0.8  # the fraction of its correction that is applied
    stationary_iou: float = 0.88  # with a refined proposal, from which that result is reused
    stationary_seconds: float = 2.0  # for this long
    large_side: int = 90  # input pixels, as the root of an area, of a large object
    large_min_score: float = 0.5  # below which a large object gets the coarse pass
    min_coarse_side: int = 64  # input pixels of the smallest box that such a pass contributes
    tiling: TilingSettings = TilingSettings()


@dataclass(frozen=True)
class SchedulingSettings:
    """When and where the networks run. Pixels are those of the gray thumbnail."""

    thumbnail_factor: int = 4  # times smaller than the first stage's input
    contrast_fraction: float = 0.2  # of the thumbnail's standard deviation that is a change
    max_threshold: float = 10.0  # gray levels; the upper limit of that threshold
    noise_deviations: float = 3.0  # of a pixel's own noise that are a change, if that is more
    noise_gain: float = 0.2  # weight of one detection frame in that noise
    learning_interval: float = 0.6  # seconds between updates of that noise and of the feedback
    max_noise: float = 8.0  # gray levels; more would hide low-contrast objects
    speed_quantile: float = 0.9  # of the tracks' speeds, which sets the detection interval
    max_speed_ratio: float = 2.0  # of the fastest track to that speed
    person_fraction: float = 0.4  # of the moving tracks, above which the interval is shorter
    person_interval_factor: float = 0.55  # people change shape and course faster than vehicles
    max_frame_step: float = 0.6  # box sizes per frame from which every frame is a detection frame
    dense_factor: float = 3.0  # that lasts this many times as long as such motion has been seen
    min_dense_count: int = 8  # frames
    max_dense_seconds: float = 5.0
    min_object_score: float = 0.2  # of a box that explains foreground
    box_context: float = 1.35  # scale of such a box, for shadows and interpolation error
    min_sampled_length: int = 6  # frames of an interval from which every second one is checked
    min_blob_area: int = 10  # of unexplained foreground that schedules inference
    min_blob_fraction: float = 0.5  # and its area relative to a box within `shadow_context`
    shadow_context: float = 1.8  # scale of an explaining box within which its shadow lies
    max_extrapolation: float = 0.4  # box sizes over which a new or lost track explains foreground
    blob_context: float = 2.0  # scale of the region that is searched around unexplained foreground
    searched_context: float = 1.3  # and of what is not searched again, if it held no new object
    min_crossing_iou: float = 0.1  # of two moving objects that schedule inference as they meet
    min_crossing_step: float = 0.6  # if they move this many box sizes relative to each other
    max_changed_fraction: float = 0.3  # of the pixels, above which the whole frame is searched
    region_margin: int = 5  # around the changed pixels that the first stage sees
    min_scaled_side: float = 8.0  # to which a region's smallest object may be scaled down
    min_inserted_side: float = 4.5  # the same in a frame that only has to continue the tracks
    refresh_seconds: float = 3.0  # between passes over the whole frame
    max_refresh_seconds: float = 32.0  # up to which that interval doubles while nothing moves
    max_repeat_seconds: float = 1.2  # for which unchanged frames count as repeats of one frame
    tile_object_seconds: float = 5.0  # of tiles in every frame, after one showed a new object
    tile_interval: float = 1.0  # seconds between tiles otherwise
    max_flow_jitter: float = 0.002  # image widths between two frames; more spoils their flow
    max_pending_count: int = 4  # detection frames in flight; fixed, so results are reproducible
    max_pending_seconds: float = 1.0  # the age from which only one frame may follow a pending one
    max_buffer_pixels: int = 64 * 2**20  # of source frames that wait for the first background
    max_interval_pixels: int = 32 * 2**20  # of the source frames between two detection frames


@dataclass(frozen=True)
class OrientationSettings:
    """When a video is refused because it is not upright."""

    min_score: float = 0.6  # of a confident detection
    upright_rate: float = 1.0  # confident detections per frame from which nothing is checked
    min_count: int = 6  # confident detections at another rotation
    min_ratio: float = 4.0  # to those of the upright view


@dataclass(frozen=True)
class PipelineSettings:
    """The settings of a pipeline's stages, which only experiments change."""

    stages: StageSettings = StageSettings()
    scheduling: SchedulingSettings = SchedulingSettings()
    tracking: TrackingSettings = TrackingSettings()
    smoothing: SmoothingSettings = SmoothingSettings()
    attributes: AttributeSettings = AttributeSettings()
    orientation: OrientationSettings = OrientationSettings()
    feedback: FeedbackSettings = FeedbackSettings()
    background: BackgroundSettings = BackgroundSettings()
