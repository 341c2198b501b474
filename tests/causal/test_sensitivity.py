"""Sensitivity bounds follow their formulas, and contain the truth under a known confounder."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, ndtri

import weald

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(3000, 3)), columns=["$strong$", "weak", "noise"])
W = RNG.random(3000) < expit(0.6 * X["$strong$"] + 0.2 * X["weak"])
Y = 0.5 * W + 0.6 * X["$strong$"] + 0.2 * X["weak"] + RNG.normal(size=3000)


def fit_forest(X, y=Y, treatment=W):
    return weald.CausalForest(200, random_state=0).fit(X, y, treatment=treatment)


@pytest.fixture(scope="module")
def forest():
    return fit_forest(X)


def test_bounds_follow_the_formula_for_inverse_propensity_weights(forest):
    e, outcomes = forest.propensity_, forest.predict_outcomes()
    errors = Y - np.where(W, outcomes[:, 1], outcomes[:, 0])
    moments = 2 / e / (1 - e) - np.where(W, 1 / e, 1 / (1 - e)) ** 2
    variance, second_moment = np.mean(errors**2), moments.mean()
    strength, scale = 0.5 * np.sqrt(0.1 * 0.2 / 0.8), np.sqrt(variance * second_moment)
    influences = forest.doubly_robust_scores() - strength * (
        variance * moments + second_moment * errors**2
    ) / (2 * scale)
    result = forest.analyze_sensitivity(0.1, 0.2, correlation=0.5)
    assert_allclose(
        [result.lower, result.upper], result.estimate + strength * scale * np.array([-1, 1])
    )
    margin = ndtri(0.95) * influences.std(ddof=1) / np.sqrt(3000)
    assert result.lower_confidence_bound == pytest.approx(result.lower - margin)


@pytest.mark.parametrize("target", ["all", "treated", "control", "overlap"])
def test_robustness_values_move_their_bounds_to_zero(forest, target):
    result, average = (
        forest.analyze_sensitivity(target=target),
        forest.average_effect(target, level=0.9),
    )
    fractions = 0, result.confidence_robustness_value, result.robustness_value
    none, first, second = (forest.analyze_sensitivity(c, c, target=target) for c in fractions)
    assert none.lower == none.upper == average.estimate
    assert none.lower_confidence_bound == pytest.approx(average.lower, abs=0.003)
    assert (first.lower_confidence_bound, second.lower) == pytest.approx((0, 0), abs=1e-9)


def test_bound_is_attained_by_a_linear_confounder(rng):
    x, confounder = rng.normal(size=(2, 4000))
    treatment = x + confounder + rng.normal(size=4000)
    y = treatment + x + 2 * confounder + rng.normal(size=4000)
    # Given the treatment, the confounder has the variance 1/2, so it explains 2 parts in 3 of y.
    result = fit_forest(x[:, None], y, treatment).analyze_sensitivity(
        2 / 3, 1 / 2, target="overlap"
    )
    assert (result.estimate, result.lower) == pytest.approx((2, 1), abs=0.06)


def test_benchmarks_measure_the_observed_confounders(forest, close_figures):
    result = forest.analyze_sensitivity(
        covariates=X, benchmarks=["$strong$", "noise", ["weak", "noise"]]
    )
    benchmarks = result.benchmarks
    assert benchmarks.names == ["$strong$", "noise", "weak, noise"]
    assert_allclose(benchmarks.confounding_y, [0.33, 0, 0.04], atol=0.04)
    assert_allclose(benchmarks.confounding_t, [0.1, 0, 0.01], atol=0.04)
    omitted = fit_forest(X[["weak", "noise"]]).average_effect().estimate
    assert benchmarks.change[0] == pytest.approx(omitted - result.estimate, abs=0.03)
    ax = result.plot()
    assert r"\$strong\$" in [text.get_text() for text in ax.texts]
    x, y = ax.collections[-1].get_paths()[0].vertices.T
    assert np.abs(x - result.robustness_value)[np.abs(x - y).argmin()] < 0.005


def test_units_and_sign_of_the_outcome_carry_through(forest):
    result, scaled = forest.analyze_sensitivity(), fit_forest(X, Y * -1e-10).analyze_sensitivity()
    assert scaled.upper_confidence_bound * -1e10 == pytest.approx(result.lower_confidence_bound)
    assert scaled.confidence_robustness_value == pytest.approx(result.confidence_robustness_value)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"confounding_t": 1}, "confounding_t must be at least 0 and below 1"),
        ({"correlation": 2}, "correlation must be"),
        ({"benchmarks": ["weak"]}, "benchmarks needs covariates"),
        ({"covariates": X, "benchmarks": ["week"]}, "benchmarks: X has no column 'week'"),
    ],
)
def test_invalid_input_is_refused_by_name(forest, arguments, message):
    with pytest.raises(ValueError, match=message):
        forest.analyze_sensitivity(**arguments)
