"""Refined effects are more accurate, have valid intervals, and are cross-fitted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from step_data import OUTCOME, W, X, make_causal_forest

import weald


def simulate_study(rng, row_count=3000):
    """Return X, y, treatment and the true effects."""
    X = rng.normal(size=(row_count, 6))
    w, effect = rng.random(row_count) < expit(X[:, 2]), X[:, 0] + np.maximum(X[:, 1], 0)
    return X, 2 * X[:, 2] + w * effect + rng.normal(size=row_count), w, effect


def compute_coverage(result, true_effect):
    return np.mean((result.lower < true_effect) & (true_effect < result.upper))


def test_refinement_lowers_the_error_and_raises_the_coverage(rng):
    (X, y, w, effect), (X_test, _, _, test_effect) = simulate_study(rng), simulate_study(rng)
    unrefined_forest, refined_forest = (
        make_causal_forest(refine=refine).fit(X, y, treatment=w) for refine in (False, True)
    )
    for X_query, true_effect in (None, effect), (X_test, test_effect):
        unrefined, refined = unrefined_forest.effect(X_query), refined_forest.effect(X_query)
        error_std = np.std(refined.estimate - true_effect)
        assert error_std < 0.6 * np.std(unrefined.estimate - true_effect)
        assert compute_coverage(unrefined, true_effect) < 0.93
        # The intervals are conservative for this nearly linear effect, so bound their width too.
        assert 0.93 < compute_coverage(refined, true_effect) < 0.9995
        assert refined.std_error.mean() < 1.4 * unrefined.std_error.mean()
    assert unrefined_forest.refine_weights_ == {"forest": 1}
    assert refined_forest.refine_weights_["line"] > refined_forest.refine_weights_["forest"]


def test_oob_effect_of_a_row_is_independent_of_its_outcome():
    def predict_oob(y):
        return make_causal_forest(model_y=None).fit(X, y, treatment=W).predict()

    original = predict_oob(OUTCOME)
    for row in 3, 77, 400:
        perturbed = predict_oob(OUTCOME + 50 * (np.arange(600) == row))
        assert perturbed[row] == pytest.approx(original[row], abs=1e-6)
        assert np.abs(perturbed - original).max() > 0.1


def test_linear_trend_is_fitted_per_arm_and_outcome(rng):
    X = rng.normal(size=(4000, 4))
    arm = (X[:, 2] + rng.normal(0, 2, 4000) > 0) * rng.integers(1, 3, 4000)
    effect = np.choose(arm, [0, X[:, 0], -2 * X[:, 1]])
    y = np.c_[effect, 1 - effect] + rng.normal(size=(4000, 2))
    forest = make_causal_forest(baseline="a").fit(X, y, treatment=np.array(list("abc"))[arm])
    assert_allclose(forest.predict([[1.5, 1.5, 0, 0]])[0], [[1.5, -1.5], [-3, 3]], atol=0.35)


def test_partial_dependence_uses_the_refined_effects(rng):
    X, y, w, _ = simulate_study(rng, 1000)
    forest = make_causal_forest().fit(X, y, treatment=w)
    dependence = weald.partial_dependence(forest, X[:9], [1, 0], grid=[[-1, 1], [2]], ice=True)
    for index, value in enumerate([-1, 1]):
        X_query = np.column_stack([np.full(9, 2), np.full(9, value), X[:9, 2:]])
        assert_allclose(dependence.individual[:, index, 0], forest.predict(X_query))


@pytest.mark.parametrize("is_paired", [False, True])
def test_rows_with_identical_features_do_not_leak_into_each_other(rng, is_paired):
    X, subject_noise = rng.normal(size=(300, 5)), rng.normal(size=300)
    subjects = np.arange(600) % 300
    w = np.arange(600) // 300 if is_paired else rng.integers(2, size=300)[subjects]
    y = X[subjects, 1] + 2 * w + subject_noise[subjects] + is_paired * rng.normal(0, 0.3, 600)
    forest = make_causal_forest().fit(X[subjects], y, treatment=w, propensity=0.5)
    assert forest.average_effect().estimate == pytest.approx(2, abs=0.1 if is_paired else 0.3)
    assert np.std(forest.predict(rng.normal(size=(500, 5)))) < 0.25
