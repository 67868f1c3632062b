import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from videos import read_sample_frames

from fgbr_cli import Pipeline
from fgbr_cli.detection.confidence import compute_alpha, compute_delta
from fgbr_cli.settings.adapt import ConfidenceSettings
from fgbr_cli.training.adapt.confidence import (
    ConfidenceEstimator,
    fit_platt_scaling,
)

MARGINS = st.floats(0.01, 8)


@given(MARGINS, MARGINS)
def test_the_weakest_stage_decides_and_an_early_one_weighs_less(margin, extra):
    assert compute_delta(np.array([margin + extra, margin])) == pytest.approx(margin)
    assert compute_delta(np.array([margin, margin + extra])) == pytest.approx(margin / 2)


def test_two_good_neighbors_are_not_enough():
    assert compute_alpha(np.array([[9, 0, 9, 0], [2, 4, 1, 3]]), 3).tolist() == [0, 2]


def test_platt_scaling_recovers_its_parameters_and_keeps_false_alarms_out():
    random = np.random.default_rng(0)
    alphas, test_alphas = random.uniform(0, 5, (2, 20_000))
    is_true, test_is_true = (
        random.random(len(a)) < expit(2 * a - 3) for a in (alphas, test_alphas)
    )
    scaling = fit_platt_scaling(alphas, is_true, 0.99)
    assert (scaling.a, scaling.b) == pytest.approx((-2, 3), abs=0.15)
    seeds = scaling.compute_confidence(test_alphas) >= scaling.threshold
    assert seeds.mean() > 0.2
    assert test_is_true[seeds].mean() > 0.985


def test_a_detector_that_is_never_correct_gives_no_seeds():
    alphas = np.linspace(0, 5, 50)
    scaling = fit_platt_scaling(alphas, np.zeros(50, bool), 0.99)
    assert not (scaling.compute_confidence(alphas) >= scaling.threshold).any()


@pytest.mark.slow
def test_high_score_detections_have_the_highest_alphas():
    pipeline = Pipeline(device="cpu")
    background = np.median(read_sample_frames()[::4], 0).astype(np.uint8)
    detections, alphas = ConfidenceEstimator(
        pipeline.engine, pipeline.weights.recipe, ConfidenceSettings(), pipeline.tuning.stages
    ).compute_alphas(read_sample_frames()[0], background)
    assert detections.scores[alphas.argmax()] > 0.4
    assert alphas[detections.scores < 0.2].max(initial=0) < alphas.max() / 2
