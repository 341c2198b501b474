"""Treatment arms, their baseline, and the potential outcomes under each."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from step_data import EFFECT, ERROR, OUTCOME, W, X, make_causal_forest

import weald


@pytest.fixture(scope="module")
def forest():
    return make_causal_forest().fit(X, OUTCOME, treatment=W)


@pytest.mark.parametrize(
    "labels",
    [("Untreated", "Treated"), ("placebo", "drug"), ("Control", "A"), ("no", "YES")],
)
def test_conventional_control_label_is_the_baseline(labels):
    forest = make_causal_forest().fit(X, OUTCOME, treatment=np.array(labels)[W])
    assert forest.arms_ == list(labels)
    assert forest.average_effect().estimate == pytest.approx(2, abs=0.1)


def test_other_labels_require_a_baseline_or_an_order():
    arms = np.array(["red", "blue"])[W]
    with pytest.raises(ValueError, match="baseline"):
        make_causal_forest().fit(X, OUTCOME, treatment=arms)
    ordered = pd.Categorical(arms, ["red", "blue"], ordered=True)
    assert make_causal_forest().fit(X, OUTCOME, treatment=ordered).arms_ == ["red", "blue"]


def test_summary_says_per_unit_only_for_a_continuous_treatment(forest):
    assert "per unit" in str(make_causal_forest().fit(X, OUTCOME, treatment=W + ERROR).summary())
    assert "per unit" not in str(forest.summary())


def test_effects_stay_within_the_range_of_the_outcome(rng):
    X, w = rng.normal(size=(2000, 3)), rng.random(2000) < 0.5
    y = np.where(rng.random(2000) < expit(3 * X[:, 0]), w, ~w)
    effects = make_causal_forest().fit(X, y, treatment=w).predict(X * 3)
    assert 0.9 < np.abs(effects).max() <= 1


def test_outcomes_and_scores_by_arm_agree_with_the_effects(forest):
    assert np.abs(forest.predict_outcomes() - np.c_[0 * EFFECT, EFFECT]).mean() < 0.15
    assert np.abs(forest.expected_y_ - EFFECT / 2).mean() < 0.15
    scores = forest.doubly_robust_scores(by_arm=True)
    assert_allclose(scores[:, 1] - scores[:, 0], forest.doubly_robust_scores(), atol=1e-9)


def test_effect_on_the_treated_averages_over_the_rows_of_each_arm(rng):
    X = rng.normal(size=(3000, 3))
    arm = np.argmax(np.outer(X[:, 0], [0, 0.5, -0.5]) + rng.gumbel(size=(3000, 3)), axis=1)
    y = (arm > 0) * X[:, 0] + rng.normal(0, 0.3, 3000)
    forest = make_causal_forest().fit(X, y, treatment=np.array(["control", "a", "b"])[arm])
    expected = [X[arm == index, 0].mean() for index in (1, 2)]
    assert_allclose(forest.average_effect("treated").estimate, expected, atol=0.06)
    assert forest.propensity_.min() >= 0
    assert_allclose(forest.propensity_.sum(axis=1), 1)


def test_subset_with_too_few_rows_in_an_arm_is_unidentified(forest):
    subset = W == 0
    subset[W.argmax()] = True
    with pytest.warns(weald.IdentificationWarning, match=r"\barm\b"):
        assert forest.average_effect(subset=subset).std_error == np.inf
