import pytest

from fgbr_cli.settings.adapt import AdaptSettings
from fgbr_cli.training.adapt.comparison import Evaluation, is_improvement


@pytest.mark.parametrize(
    ("teacher", "agreement", "expected"),
    [(True, 0.81, True), (True, 0.8, False), (False, 0.75, True), (False, 0.7, False)],
)
def test_a_lower_cost_alone_suffices_only_with_no_teacher(teacher, agreement, expected):
    before = Evaluation({}, (0.8, 0.8), 0.01, (640, 352))
    after = Evaluation({}, (agreement, agreement), 0.006, (480, 256))
    assert is_improvement(before, after, AdaptSettings(teacher=teacher)) == expected
