import pytest

from fgbr_cli.settings.adapt import CountComparisonSettings
from fgbr_cli.settings.classes import CLASS_GROUPS, LABELS
from fgbr_cli.structures import Detections, FrameResult
from fgbr_cli.training.adapt.crossings import GridCrossing, find_crossings, has_same_counts

CAR = LABELS.index("car")
VEHICLES = [GridCrossing(time, "x0", "right", 2) for time in range(200)]
PEOPLE = [GridCrossing(time, "x0", "right", 0) for time in range(10)]


@pytest.mark.parametrize(("score", "expected_count"), [(0.9, 5), (0.2, 0)])
def test_a_reported_car_crosses_each_vertical_line_once(score, expected_count):
    results = [
        FrameResult(x, x / 50, Detections.create([[x, 40, x + 20, 58]], score, CAR, 1))
        for x in range(0, 180, 5)
    ]
    crossings = find_crossings(results, (200, 100), time_offset=100)
    expected = [(f"x{index}", "right", CLASS_GROUPS[CAR]) for index in range(expected_count)]
    assert [crossing[1:] for crossing in crossings] == expected
    assert all(100 < crossing.time < 104 for crossing in crossings)


@pytest.mark.parametrize(
    ("reference", "other", "expected"),
    [
        (VEHICLES, VEHICLES[15:], True),
        (VEHICLES, VEHICLES[25:], False),
        (VEHICLES, VEHICLES + VEHICLES[:25], False),
        (VEHICLES, VEHICLES[:-15], False),  # every miss is in the validation video
        (VEHICLES + PEOPLE, VEHICLES, False),  # a whole class group is lost
        (VEHICLES[:9], VEHICLES[:9], False),  # too few to compare
    ],
)
def test_counts_must_agree_overall_in_validation_and_by_class_group(reference, other, expected):
    assert has_same_counts(reference, other, 160, CountComparisonSettings()) == expected
