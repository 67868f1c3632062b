"""Defaults and limits for live cameras."""

from dataclasses import dataclass, field

from fgbr_cli.settings.analysis import (
    ClipSettings,
    CountSettings,
    EventSettings,
    TrajectorySettings,
)
from fgbr_cli.settings.detection import PipelineSettings, SchedulingSettings
from fgbr_cli.settings.rendering import RedactionSettings
from fgbr_cli.settings.tracking import SmoothingSettings

MAX_CAMERA_COUNT = 256
# Results follow their frames by about 0.9 s instead of 2 s: no inference is left in flight, since
# the other cameras keep the engine busy, and the smoother has a shorter window.
LIVE_TUNING = PipelineSettings(
    scheduling=SchedulingSettings(max_pending_count=0),
    smoothing=SmoothingSettings(window_seconds=0.5),
)


@dataclass(frozen=True)
class CaptureSettings:
    connect_timeout_seconds: float = 15.0
    read_timeout_seconds: float = 5.0  # without data, after which a camera has stalled
    min_retry_seconds: float = 0.5  # doubles after each failed connection
    max_retry_seconds: float = 15.0
    max_lag_seconds: float = 5.0  # a packet that has been queued for longer is skipped
    startup_seconds: float = 60.0  # in which the networks are compiled, and the next limit applies
    max_startup_lag_seconds: float = 30.0
    max_queue_bytes: int = 32 * 2**20  # of packets, for each camera
    calibration_seconds: float = 0.3  # of arrivals, from which the first clock offset is taken
    clock_window_seconds: float = 10.0  # the least delay in this window gives the clock offset
    max_clock_error_seconds: float = 2.0  # a camera's clock that is further behind is stepped
    min_gap_seconds: float = 2.0  # between frames, and at least three frame intervals


@dataclass(frozen=True)
class WatchSettings:
    duration: float | None = None  # seconds; None runs until interrupted
    rotate: int = 0  # degrees clockwise
    fps: float | None = None  # replaces the streams' timing
    timezone: str | None = None  # of all times; None is the machine's
    bin: float = CountSettings().bin  # seconds
    clips: bool = False  # save a clip and a thumbnail of each event
    redaction: RedactionSettings | None = None  # of the clips and thumbnails
    on_event: tuple[str, ...] = ()  # a program and its arguments
    file_seconds: float = 3600.0  # the period of the detection files
    commit_interval_seconds: float = 1.0  # between writes to disk
    max_provisional_seconds: float = 300.0  # then a count is final even if its object is in view
    max_clip_buffer_bytes: int = 32 * 2**20  # of packets, for each camera
    max_open_clips: int = 32  # for each camera; further simultaneous events get only a thumbnail
    max_queued_clips: int = 200  # that wait for redaction; further events get no clip or thumbnail
    redaction_interval_seconds: float = 10.0  # between starts of the process that redacts them
    summary_interval_seconds: float = 600.0  # between updates of the summary page
    summary_days: int = 7  # that it covers
    command_timeout_seconds: float = 60.0
    max_running_commands: int = 4
    max_queued_commands: int = 1000
    trajectories: TrajectorySettings = field(default_factory=TrajectorySettings)
    events: EventSettings = field(default_factory=EventSettings)
    clip: ClipSettings = field(default_factory=ClipSettings)
    capture: CaptureSettings = field(default_factory=CaptureSettings)
