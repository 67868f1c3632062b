import numpy as np
import pytest

from fgbr_cli.pipeline.scheduler import DetectionScheduler
from fgbr_cli.settings.detection import PRESETS, SchedulingSettings
from fgbr_cli.tracking.tracks import TRACK_DTYPE


def create_scheduler():
    return DetectionScheduler(PRESETS["default"], 25, SchedulingSettings())


@pytest.mark.parametrize(("speed", "expected"), [(40, 0.3), (240, 0.2), (1200, 0)])
def test_the_interval_follows_the_speed_in_box_sizes(speed, expected):
    scheduler, tracks = create_scheduler(), np.zeros(3, TRACK_DTYPE)
    tracks["size"], tracks["velocity"], tracks["hit_count"] = 40, (speed, 0), 5
    scheduler.check_frame_steps(tracks, 1, 0.04)
    scheduler.update_interval(tracks, 1)
    assert scheduler.interval == pytest.approx(expected)


def test_tiles_are_rare_except_after_they_found_an_object():
    scheduler, schedule = create_scheduler(), []
    scheduler.interval = 0.25
    for time in np.arange(0, 20, 0.25):
        schedule.append(scheduler.schedule_tiles(time))
        if time == 10:
            scheduler.record_tile_object(time)
    assert [sum(schedule[start : start + 20]) for start in (0, 20, 40, 60)] == [5, 5, 20, 5]


@pytest.mark.parametrize(("times", "expected"), [([10], False), ([10, 10.2, 10.5, 11], True)])
def test_lasting_fast_motion_keeps_every_frame_scheduled_and_one_jump_does_not(times, expected):
    scheduler, tracks = create_scheduler(), np.zeros(3, TRACK_DTYPE)
    tracks["size"], tracks["velocity"] = 40, (1200, 0)
    for time in times:
        scheduler.check_frame_steps(tracks, time, 0.04)
    assert scheduler.is_dense(times[-1] + 0.1)
    assert scheduler.is_dense(times[-1] + 2) == expected
