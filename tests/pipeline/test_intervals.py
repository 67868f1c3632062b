import numpy as np
import pytest
from videos import create_background

from fgbr_cli.background.stabilization import IDENTITY
from fgbr_cli.jit import convert_to_record
from fgbr_cli.pipeline.changes import ChangeDetector
from fgbr_cli.pipeline.intervals import (
    DistinctFrame,
    Interval,
    bisect_interval,
    find_crossing_boxes,
)
from fgbr_cli.settings.detection import PipelineSettings
from fgbr_cli.structures import Detections
from fgbr_cli.tracking.tracker import Tracker

SIZE, TUNING = (640, 352), PipelineSettings()


@pytest.mark.parametrize("finds_object", [False, True])
def test_foreground_is_searched_again_only_if_it_held_a_new_object(finds_object):
    """A blob is in all frames but the first and the last."""
    thumbnails = np.array([create_background((160, 88))[..., 0] // 2] * 9)
    thumbnails[1:-1, 30:40, 50:60] = 255
    first, *frames = (
        DistinctFrame(None, index / 25, thumbnail, IDENTITY, None, 1 / 25)
        for index, thumbnail in enumerate(thumbnails)
    )
    changes = ChangeDetector(SIZE, SIZE, (320, 192), TUNING.scheduling)
    changes.update_thresholds(first.thumbnail)

    def bisect(interval, boxes):
        association = Tracker().match(Detections.create(boxes), interval.frames[-1].time)
        return bisect_interval(first, interval, association, changes, False, TUNING)

    rest = Interval(frames, None, False, None)
    inserted = bisect(rest, [])
    assert (inserted.frames, rest.frames) == (frames[:4], frames[4:])
    [region] = inserted.regions.boxes
    assert (region * (-1, -1, 1, 1) > (-200, -120, 240, 160)).all()
    bisect(inserted, [[200, 120, 240, 160]] * finds_object)
    assert len(rest.bisection.searched_boxes) == (not finds_object)


@pytest.mark.parametrize(("second_step", "is_searched"), [(-30, True), (30, False)])
def test_objects_that_pass_each_other_are_searched_and_a_convoy_is_not(second_step, is_searched):
    lefts = np.array([[100 + 30 * step, 125 + second_step * step] for step in range(3)], float)
    boxes = lefts[..., None] * (1, 0, 1, 0) + (0, 100, 40, 140)
    settings = convert_to_record(TUNING.scheduling)
    assert len(find_crossing_boxes(*boxes, settings)) == 2 * is_searched
