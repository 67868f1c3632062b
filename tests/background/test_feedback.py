import numpy as np
import pytest

from fgbr_cli.background.feedback import Feedback
from fgbr_cli.background.model import BackgroundModel
from fgbr_cli.settings.background import FeedbackSettings
from fgbr_cli.structures import NO_TRACK, Detections

ROAD = np.random.default_rng(0).integers(70, 110, (48, 96, 3), dtype=np.uint8)
STOP = [50, 20, 70, 32]


def get_car_box(time):
    """Drives in for two seconds, then waits at STOP."""
    left = int(min(time, 2) * 25)
    return [left, 20, left + 20, 32]


def draw_car(box):
    image = ROAD.copy()
    image[box[1] : box[3], box[0] : box[2]] = 200
    return image


def measure_contrast(seconds, get_box, detect):
    """The mean of |x - u| at STOP, one update a second."""
    model = BackgroundModel([ROAD])
    for time in np.arange(0, seconds, 1.0):
        image = draw_car(get_box(time))
        background = model.update(image, time)
        model.feed_back(detect(get_box(time)), time)
    return abs(image.astype(int) - background)[20:32, 50:70].mean()


def test_a_car_that_stops_for_minutes_stays_foreground_with_feedback():
    assert (
        measure_contrast(120, get_car_box, lambda box: Detections.create(box, 0.9, tracks=1)) > 100
    )


@pytest.mark.parametrize(
    "detect", [lambda box: Detections.create(), lambda box: Detections.create(box, 0.3)]
)
def test_it_fades_without_a_detection_above_the_score(detect):
    assert measure_contrast(60, get_car_box, detect) < 2


def test_a_false_positive_is_frozen_at_first_and_then_released():
    def detect_false_positive(box):
        return Detections.create(box, 0.9, tracks=1)

    assert measure_contrast(9, lambda time: STOP, detect_false_positive) > 108
    assert measure_contrast(70, lambda time: STOP, detect_false_positive) < 2


def test_a_false_box_that_jitters_grows_and_changes_id_is_still_released():
    feedback, random = Feedback(FeedbackSettings()), np.random.default_rng(1)
    for index, time in enumerate(np.arange(0, 12, 0.2)):
        box = STOP + random.uniform(-1, 1, 4) + [0, 0, time * 2, 0]
        track = NO_TRACK if index % 7 < 2 else index // 7 + 1
        frozen_boxes = feedback.select_frozen_boxes(Detections.create(box, 0.9, tracks=track), time)
    assert len(frozen_boxes) == 0


def test_a_waiting_car_stays_frozen_through_a_miss_and_a_new_id():
    feedback = Feedback(FeedbackSettings())
    for time in np.arange(0, 20, 0.2):
        feedback.select_frozen_boxes(Detections.create(get_car_box(time), 0.9, tracks=1), time)
    assert feedback.select_frozen_boxes(Detections.create(), 20.2).tolist() == [STOP]
    assert feedback.select_frozen_boxes(Detections.create(), 23.0).tolist() == []
    assert feedback.select_frozen_boxes(Detections.create(STOP, 0.9, tracks=2), 25.0).tolist() == [
        STOP
    ]


def test_history_is_pruned():
    feedback = Feedback(FeedbackSettings())
    for second in range(300):
        box = np.array(STOP) + 100 * second
        feedback.select_frozen_boxes(Detections.create(box, 0.9, tracks=second + 1), second)
    assert len(feedback.state_dict()["track"]) <= 11


def test_a_restored_feedback_remembers_which_objects_moved():
    feedback, resumed = Feedback(FeedbackSettings()), Feedback(FeedbackSettings())
    for time in np.arange(0, 15, 0.2):
        both = Detections.create([get_car_box(time), [0, 0, 9, 9]], 0.9, tracks=[1, 2])
        feedback.select_frozen_boxes(both, time)
    resumed.load_state_dict(feedback.state_dict())
    assert resumed.select_frozen_boxes(both, 15.0).tolist() == [STOP]
