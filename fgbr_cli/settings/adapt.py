"""Settings of camera adaptation. Pixels are those of the survey's snapshots."""

from dataclasses import dataclass

LEARNERS = ("network", "cascade")


@dataclass(frozen=True)
class SurveySettings:
    """Which parts of the recordings are sampled."""

    max_recordings: int = 400  # more are subsampled evenly
    segment_seconds: float = 10.0
    min_segment_frames: int = 20  # however low the frame rate
    max_unknown_seconds: float = 600.0  # used of a recording that does not state its duration
    snapshot_interval: float = 0.1  # seconds
    max_snapshots: int = 2400
    target_snapshots: int = 600  # with fewer, the survey gets more time
    min_seconds: float = 3.0
    min_snapshots: int = 20
    recommended_seconds: float = 600.0  # less video causes a warning,
    recommended_recordings: int = 10  # unless it comes from this many recordings
    validation_fraction: float = 0.2  # the last snapshots, which only the comparison uses
    max_moving_fraction: float = 0.25  # of a segment's snapshots, or of the segments
    max_other_view_fraction: float = 0.1  # of the segments; they are excluded
    foreground_threshold: int = 20  # gray levels


@dataclass(frozen=True)
class ConfidenceSettings:
    """The cascade's confidence measure."""

    neighbor_rank: int = 3  # the paper's K
    neighbor_iou: float = 0.5
    seed_precision: float = 0.99  # on the labels that set the threshold
    calibration_image_count: int = 200
    max_detection_count: int = 24  # per image


@dataclass(frozen=True)
class TrackletSettings:
    length: int = 10  # snapshots, with the seed's in the middle
    max_features: int = 24  # per box
    min_features: int = 4
    min_inlier_fraction: float = 0.35  # of a box's features
    max_round_trip_error: float = 1.0  # pixels, of a feature tracked forward and back
    ransac_tolerance: float = 0.04  # box sizes, but at least `max_round_trip_error`
    ransac_trials: int = 24
    min_correlation: float = 0.6  # with the seed; a box under it has lost its object
    min_foreground_fraction: float = 0.15  # of the box of a moving object


@dataclass(frozen=True)
class MiningSettings:
    """From seeds to samples. The first three fields disable a part of the method, for ablations."""

    confidence: bool = True  # without it, the seeds are the boxes that `fgbr detect` reports
    tracklets: bool = True
    negatives: bool = True
    report_score: float = 0.3  # from which `fgbr detect` reports a box
    min_keyframe_interval: float = 0.2  # seconds
    max_keyframes: int = 240  # with the teacher's labels
    unlabelled_keyframe_ratio: float = 0.25  # further keyframes, with the detector's seeds alone
    tracklet_decay: float = 0.7  # of a vote's weight, per snapshot from its seed
    detector_weight: float = 0.15  # of the general detector's vote; the teacher's is 1
    min_support: float = 0.5  # fraction of the nearby keyframes that must vote for a tracked box
    min_tracked_fraction: float = 0.6  # of a keyframe's moving seeds that must reach a frame
    match_iou: float = 0.5
    detected_iou: float = 0.7  # a positive with no reported box at this IoU was missed
    hard_score: float = 0.2  # from which a box is a hard negative or an ignored region
    part_ioa: float = 0.8  # fraction of a box inside another from which it is a part of that
    aspect_factor: float = 1.5  # beyond this camera's aspect ratios, from which one is wrong
    min_fixture_fraction: float = 0.4  # of a segment's snapshots in which a fixture is detected
    min_teacher_size: float = 28.0  # pixels from which the teacher does not miss an object
    max_stationary_samples: int = 40  # per position
    max_frames: int = 400
    min_moving_count: int = 5  # positives that move; with fewer, the scene is empty
    min_class_count: int = 10  # seeds; with fewer, the video lacks that class
    foreground_threshold: int = 20  # gray levels
    tracklet: TrackletSettings = TrackletSettings()


@dataclass(frozen=True)
class FineTuningSettings:
    area_range: tuple[float, float] = (0.4, 0.56)  # relative to the general model's input
    small_object_size: float = 20.0  # input pixels that the smallest tenth of objects should keep
    non_local: str = "self"  # saves the second stage its pass over the background
    learning_rate: float = 4.5e-3  # this and the next four are as in `Recipe`
    canvas: int = 256
    batch: int = 4
    crops: int = 8
    variety: float = 0.5
    distillation_weight: float = 2.0  # of the loss that keeps the classes that the video lacks
    max_steps_per_frame: int = 12  # more steps overfit a short video
    rho_start_fraction: float = 0.75  # of the training, after which rho is learned
    rho_cells: tuple[int, int] = (8, 6)
    rho_steps: int = 24
    calibration_image_count: int = 32  # for the INT8 ranges


@dataclass(frozen=True)
class CascadeSettings:
    """The boosted cascade. Pixels are those of the image that it scans."""

    pixel_range: tuple[int, int] = (256 * 144, 426 * 240)  # the area of that image
    small_object_size: float = 12.0  # pixels that the smallest tenth of objects should keep
    min_side: int = 7  # pixels, of a window
    shape_step: float = 1.25  # factor between consecutive widths, and heights, of windows
    scale_range: tuple[float, float] = (0.8, 1.6)  # of a window, relative to a box in its rows
    max_aspect_factor: float = 1.2  # between the aspect ratios of those two
    min_shape_fraction: float = 0.005  # of all boxes that a window's shape must resemble
    max_window_count: int = 10_000  # on the foreground of an average frame; it bounds the cost
    max_frame_count: int = 160
    max_contrast_factor: float = 1.8  # of the augmentation
    min_positive_iou: float = 0.65  # of a window with a mined object
    max_negative_iou: float = 0.4
    max_windows_per_object: int = 8
    sample_count: int = 3000  # positives, and negatives, for one stage
    min_sample_count: int = 200  # with fewer, training ends
    feature_count: int = 600  # generated for each stage
    tried_feature_count: int = 250  # for each stump
    min_detection_rate: float = 0.985  # of one stage
    max_false_positive_rate: float = 0.4
    min_stump_count: int = 3
    max_stump_count: int = 48
    max_stage_count: int = 20
    max_feature_count: int = 250  # of all stages, from which no further one is trained
    target_negative_count: float = 6.0  # windows per image that may be left to the second stage
    max_lighting_factor: float = 1.5  # beyond the training's luma or chroma, the network runs
    lighting_margin: float = 0.5  # gray levels that are added to that range


@dataclass(frozen=True)
class CountComparisonSettings:
    """When a cascade counts like the general detector. Errors are fractions of its crossings."""

    min_crossing_count: int = 10
    max_error: float = 0.1
    max_part_error: float = 0.15  # in the validation video, and in each class group
    part_error_margin: int = 5  # crossings that are added to that: those of one object


@dataclass(frozen=True)
class AdaptSettings:
    minutes: float = 10.0
    teacher: bool = True  # if False, the general detector labels the keyframes, offline
    device: str = "auto"
    threads: int | None = None  # None is every core that the process may use
    learner: str = "network"

    # Fractions of the time by which a phase ends, and that export and comparison get.
    survey_deadline: float = 0.12
    extended_survey_deadline: float = 0.3
    labelling_deadline: float = 0.42
    reserve_fraction: float = 0.3
    max_reserve_seconds: float = 50.0
    min_keyframes: int = 10  # however short the time is
    min_steps: int = 20
    validation_frame_count: int = 30
    validation_segment_count: int = 6
    min_offline_agreement: float = 0.9  # relative, for cheaper weights with no teacher

    survey: SurveySettings = SurveySettings()
    confidence: ConfidenceSettings = ConfidenceSettings()
    mining: MiningSettings = MiningSettings()
    fine_tuning: FineTuningSettings = FineTuningSettings()
    cascade: CascadeSettings = CascadeSettings()
    counts: CountComparisonSettings = CountComparisonSettings()
