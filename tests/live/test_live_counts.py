from datetime import UTC

from live_cameras import LINE

from fgbr_cli.analysis.cameras import CameraTimeline
from fgbr_cli.analysis.trajectories import TrajectoryBuilder
from fgbr_cli.formats.scene import load_scene
from fgbr_cli.live.counts import CROSSING, MOVEMENT, LiveCounter
from fgbr_cli.settings.classes import LABELS
from fgbr_cli.structures import Detections

ZONES = ["west:0,0,40,0,40,96,0,96", "east:120,0,160,0,160,96,120,96"]


def test_a_parked_car_is_counted_once_and_does_not_keep_bins_open():
    layout = load_scene(None, [LINE], ZONES).resolve((160, 96))
    builder, counter = TrajectoryBuilder(layout), LiveCounter([], 10, ["car"], 20)
    counter.set_camera(CameraTimeline("gate", layout, True, UTC), 0)
    closed_bins = []
    for index in range(1, 600):  # at 5 fps: it crosses at 3 s, parks, and is gone after 80 s
        time, left = index / 5, min(4 * index + 12, 130)
        boxes = [(left, 40, left + 16, 56)] * (time < 80)
        detections = Detections.create(boxes, 0.9, LABELS.index("car"), 1)
        for trajectory in builder.update(detections, time):
            counter.add_finished(trajectory)
        counter.add_coverage(time - 0.2, time)
        if index % 10:
            continue
        new_bins, open_bins = counter.collect(builder.get_active_trajectories(), time)
        closed_bins += new_bins
        assert len(open_bins) <= 3
        for kind in (CROSSING, MOVEMENT) if time > 8 else ():
            rows = counter.build_rows(closed_bins + open_bins, kind)
            assert [(row[0], row[5]) for row in rows if row[5]] == [
                ("1970-01-01 00:00:00+00:00", 1)
            ]
    assert [round(each.readable_seconds, 6) for each in closed_bins] == [10] * 11
