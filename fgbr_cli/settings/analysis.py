"""Defaults and limits for counts, speeds and events.

Distances are in box sizes: the square root of the area of the object's own box. That makes them
independent of the resolution and of the distance from the camera.
"""

from dataclasses import dataclass, field
from pathlib import Path

from fgbr_cli.settings.classes import LABELS

ANCHORS = ("bottom", "centre")
# The order of classes in tables: by size, as traffic studies list them.
TABLE_LABELS = ("person", "bicycle", "motorcycle", "car", "van", "bus", "truck", "object")
SPEED_UNITS = {"kmh": 1.0, "mph": 1 / 1.609344}  # factors on km/h
SPEED_SYMBOLS = {"kmh": "km/h", "mph": "mph"}
MIN_BIN_SECONDS, MAX_BIN_SECONDS = 1, 86_400


@dataclass(frozen=True)
class MotionSettings:
    """When an object has moved, and when it is stationary."""

    min_displacement: float = 0.5  # sizes from its first box, in two consecutive frames
    instant_displacement: float = 2.0  # sizes; this needs no second frame
    max_size_fraction: float = 0.25  # of the frame's size; a larger box is measured as this size
    min_scale_change: float = 1.6  # factor in both width and height, for head-on views
    person_scale_change: float = 1.3  # the same for a person with `person_score` on average
    person_score: float = 0.5
    # Lower thresholds apply to a person whose whole track goes one way.
    direct_displacement: float = 0.2  # sizes
    direct_scale_change: float = 1.15
    min_directness: float = 0.8  # net distance over path length
    # A person who appears and disappears again has moved, even if their box has not.
    brief_seconds: float = 2.0
    brief_score: float = 0.6
    velocity_seconds: float = 0.4  # interval over which velocity is measured
    stationary_seconds: float = 2.0  # within `stationary_radius`
    stationary_radius: float = 0.3  # sizes
    edge_margin: float = 0.25  # sizes; a track that ends this near the frame's edge left through it
    sample_spacing: float = 0.1  # sizes between the stored samples of a trajectory
    max_sample_count: int = 256  # the spacing doubles whenever this is reached


@dataclass(frozen=True)
class AttachmentSettings:
    """When two tracks are one object. Displacements are measured while the boxes are attached."""

    rider_fraction: float = 0.5  # of the frames that show both the person and the two-wheeler
    rider_track_fraction: float = 0.25  # of the person's frames, unless the ride is long
    rider_displacement: float = 0.5  # sizes
    long_ride_displacement: float = 2.0  # sizes
    trailer_fraction: float = 0.9  # of the frames that show both truck boxes
    max_tractor_area: float = 0.6  # as a fraction of the trailer's
    trailer_overlap: float = 0.35  # mean fraction of the tractor's box inside the trailer's
    trailer_displacement: float = 0.6  # sizes of the tractor
    side_view_displacement: float = 3.0  # the same for boxes that are level and only touch


@dataclass(frozen=True)
class SpeedSettings:
    max_metres_per_pixel: float = 3.0  # a ground point at a coarser resolution is too far
    max_resolution_ratio: float = 5.0  # so is one this much coarser than the trajectory's best
    position_error: float = 0.02  # sizes; the deviation of a ground point
    min_pixel_error: float = 2.0  # the same in pixels, for a small box
    baseline_metres: float = 6.0  # the distance over which one speed is measured, if available
    min_distance: float = 2.0  # metres
    max_relative_error: float = 0.1  # the position error over the length of the path
    inlier_tolerance: float = 0.15  # fraction of the median speed
    camera_motion_lag: float = 1.0  # seconds that a pan may last before it is detected
    max_speed_kmh: float = 300.0  # a higher result is a tracking error


@dataclass(frozen=True)
class TrajectorySettings:
    """How tracks become line crossings, zone visits and speeds."""

    anchor: str = "bottom"  # the point of a box that must cross a line or be in a zone
    keep_samples: bool = False  # fill `Trajectory.samples`
    hysteresis: float = 0.5  # sizes past a line or a zone's edge before the object has left it
    rejoin_seconds: float = 2.0  # outside a zone; a shorter absence does not end a visit
    max_age_seconds: float = 30.0  # unseen, after which a trajectory ends
    max_age_frames: int = 3  # it must also be unseen for this many frames, for time-lapse video
    handover_seconds: float = 5.0  # in which a track in the next file may continue a trajectory
    handover_radius: float = 1.0  # sizes from the predicted box
    reassociation_seconds: float = 1.0  # the same for a new track id in the same file
    reassociation_radius: float = 0.6
    max_frame_interval: float = 5.0  # seconds; a longer interval is missing video
    motion: MotionSettings = field(default_factory=MotionSettings)
    attachment: AttachmentSettings = field(default_factory=AttachmentSettings)
    speed: SpeedSettings = field(default_factory=SpeedSettings)


@dataclass(frozen=True)
class CountSettings:
    bin: float = 900.0  # seconds
    classes: tuple[str, ...] = LABELS
    keep_objects: bool = False  # fill `Counts.objects`
    line_movements: bool = False  # count from line to line where a scene names no other arms
    max_empty_bins: int = 1000  # a longer run of bins without video becomes one bin
    max_bin_count: int = 1_000_000  # for one camera; nearly two years of minutes

    @property
    def bin_is_usable(self) -> bool:
        return MIN_BIN_SECONDS <= self.bin <= MAX_BIN_SECONDS and not self.bin % 1


@dataclass(frozen=True)
class EventSettings:
    classes: tuple[str, ...] = LABELS
    min_duration: float = 0.0  # seconds
    max_duration: float | None = None  # seconds
    include_still: bool = False  # also report objects that never moved


@dataclass(frozen=True)
class ClipSettings:
    pad: float = 2.0  # seconds before and after a visit
    max_length: float = 300.0  # seconds; a longer clip loses its middle, and 0 makes no video
    reencode: bool = False  # even where the recording's own H.264 could be copied
    max_encoders: int = 4  # open at once; more simultaneous events take more passes
    max_concurrent_copies: int = 50  # likewise; each holds two files open
    thumbnail_size: tuple[int, int] = (400, 300)  # pixels
    context_scale: float = 2.5  # a thumbnail shows this many times the object's width or height
    max_zoom: float = 2.0  # in a thumbnail


@dataclass(frozen=True)
class InputSettings:
    """How each input is read."""

    start: float | None = None  # seconds into each file
    end: float | None = None
    fps: float | None = None
    conf: float | None = None  # None keeps every saved box
    video: Path | None = None  # the video of saved detections, if it is not where they state
    rotate: int = 0  # degrees clockwise
