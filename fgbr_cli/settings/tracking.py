"""Defaults for tracking, temporal smoothing and the attributes of tracks."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MotionModelSettings:
    """The Kalman filter. Distances are in box sizes and speeds in box sizes per second."""

    position_std: float = 0.09  # of a detected box's center
    initial_speed_std: float = 3.0  # of a new track
    initial_step_std: float = 0.5  # the same per frame, if that is more, as in time-lapse video
    # The variance that speed gains per second is a polynomial in the speed, with these
    # coefficients for the powers 0, 1 and 3. The last term is independent of the playback rate.
    process_noise: tuple[float, float, float] = (0.01, 0.2, 0.03)
    field_radius: float = 1.0  # of the kernel over the camera's earlier tracks
    field_relative_std: float = 0.5  # of a new track's speed, relative to theirs
    min_field_speed: float = 1.0  # from which a track is learned from
    max_field_sample_count: int = 1024
    flow_std: float = 0.02  # of the optical flow between two frames
    flow_relative_std: float = 0.3  # and its part that is proportional to the flow


@dataclass(frozen=True)
class TrackingSettings:
    """Association and the life cycle of tracks. Costs are negative log likelihoods."""

    high_score_threshold: float = 0.28  # boxes from this score are matched in the first pass
    confirmation_score: float = 0.8  # the sum of such scores, over two frames or more, for an id
    log_size_std: float = 0.17  # of the logarithm of a box's side
    log_size_std_per_size: float = 0.25  # added for each box size of displacement
    max_log_scale_per_size: float = 0.9  # of growth that perspective explains, likewise
    size_gain: float = 0.6  # weight of one detection in a track's size
    appearance_scale: float = 0.09  # the distance between appearances that costs 1
    appearance_gain: float = 0.3  # weight of one detection in a track's appearance
    occluded_appearance_gain: float = 0.05  # the same if it overlaps another detection
    max_clear_ioa: float = 0.2  # by more than this
    max_appearance_cost: float = 8.0
    class_mismatch_cost: float = 6.0  # between class groups
    miss_cost: float = 0.7  # for each detection frame that has missed a track
    max_miss_cost: float = 4.0
    tentative_cost: float = 1.5  # for a track with no high-score detection
    min_established_hits: int = 3  # detections from which a track needs no optical flow
    min_fast_flow: float = 0.6  # box sizes per frame from which it uses the flow all the same
    flow_outlier_cost: float = 3.0  # for ignoring a detection's optical flow
    gating_distance: float = 5.5  # Mahalanobis distance beyond which a pair is not matched
    max_cost: float = 11.0  # of a match in the first pass
    max_low_score_cost: float = 6.5  # and in the second
    max_cost_seconds: float = 0.15  # between frames, beyond which both grow logarithmically
    min_displacement: float = 0.3  # box sizes from its first box at which a track has moved
    min_speed_over_camera: float = 3.0  # times the camera's speed, to keep an id during a pan
    stationary_speed: float = 0.15  # box sizes per second that are added to that minimum
    max_position_std: float = 4.0  # box sizes; a lost track with more is ended
    max_age_seconds: float = 8.0  # after which a lost track is ended in any case
    max_tentative_age_seconds: float = 0.45  # the same for an unconfirmed track
    motion: MotionModelSettings = MotionModelSettings()


@dataclass(frozen=True)
class SmoothingSettings:
    """Weighted means along a track. Fast objects get shorter time constants than these."""

    window_seconds: float = 0.9  # each side of a detection frame
    score_seconds: float = 0.5  # time constant of the weights for the score
    score_distance: float = 1.5  # box sizes of travel that limit that time constant
    box_seconds: float = 0.1  # time constant of the weights for the box
    box_distance: float = 0.6  # box sizes of travel that limit that time constant
    score_weight: float = 0.6  # of the other frames in a score
    box_weight: float = 0.45  # and in a box
    min_iou: float = 0.65  # with the other frames' estimate, below which a box is not smoothed
    occlusion_factor: float = 0.9  # on the score of an object that a detection frame missed
    stationary_person_factor: float = 0.7  # on the score of a person who has never moved
    min_person_width: float = 8.0  # source pixels, under which that factor applies twice
    fade_factor: float = 0.6  # on the score halfway to a detection frame without the object
    min_visible_fraction: float = 0.25  # of a box that is extrapolated over the frame's edge


@dataclass(frozen=True)
class AttributeSettings:
    """When a track's class and colors are sampled."""

    min_score: float = 0.3  # of a detection that is sampled
    min_tentative_score: float = 0.45  # the same for a track with no id, as in a still
    min_quality_gain: float = 1.7  # of a further class sample over the track's best one
    min_classified_size: float = 16.0  # source pixels; a smaller vehicle shows no more of its type
    max_useful_size: float = 96.0  # source pixels; a larger object gives no better sample
    truncated_quality: float = 0.4  # factor for a box that touches the frame's edge
    detector_weight: float = 0.5  # of the detector's log votes, beside the classifier's logits
    vote_smoothing: float = 0.1  # added to those votes, of which the largest is 1
    van_logit_offset: float = -1.0  # the classifier was trained on more vans than roads have
    max_color_samples: int = 24  # for each track
    color_interval: float = 0.5  # seconds between them
