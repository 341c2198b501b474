"""The scores of survival forests are compared with their definitions."""

import numpy as np
import pandas as pd
import pytest
from censored_data import CAUSE, EVENT, OUTCOMES, TIME, fit_survival_forest, make_survival_forest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from step_data import NOISE, K, X

import weald


def compute_uncensored_probabilities(time, event, weights, times):
    """Return the Kaplan-Meier probability of no censoring before each of ``times``."""
    steps = np.unique(time[~event])[:, None]
    is_censored = np.equal(time, steps) & ~event
    hazards = (is_censored @ weights) / (((time > steps) | is_censored) @ weights)
    return np.prod(1 - hazards * (times[:, None] > steps.T), axis=1)


def compute_concordance(time, event, risks, weights, event_weights):
    is_later = (time > time[:, None]) | ((time == time[:, None]) & ~event)
    pair_weights = np.outer(event * weights * event_weights, weights) * is_later
    return np.average((1 + np.sign(risks[:, None] - risks)) / 2, weights=pair_weights)


@given(seed=st.integers(0, 999), oob=st.booleans(), tree_count=st.sampled_from([2, 20]))
def test_scores_equal_their_definitions(seed, oob, tree_count):
    rng, horizon = np.random.default_rng(seed), 6
    rows = rng.permutation(600)[:150]
    time, cause, weights = np.floor(10 * TIME[rows]), CAUSE[rows], rng.uniform(0.1, 2, 150)
    forest = fit_survival_forest(X[rows], time, cause, weights, n_estimators=tree_count)
    scores = forest.compute_scores(
        X[rows], time, None if oob else weights, event=cause, horizon=horizon, oob=oob
    )
    times = np.arange(horizon) + 0.5
    risks = forest.oob_prediction_ if oob else forest.predict(X[rows])
    curves = forest.predict_survival(X[rows], times, oob=oob)
    assert_array_equal(np.isnan(curves).all(axis=1), np.isnan(risks))
    arrays = time, cause > 0, weights, risks, curves
    time, event, weights, risks, curves = (array[~np.isnan(risks)] for array in arrays)

    assert scores.concordance == pytest.approx(compute_concordance(time, event, risks, weights, 1))
    if oob:
        assert forest.oob_score_ == pytest.approx(scores.concordance)
    inverses = 1 / compute_uncensored_probabilities(time, event, weights, time.clip(0, horizon))
    expected = compute_concordance(time, event, risks, weights, inverses**2 * (time <= horizon))
    assert scores.ipcw_concordance == pytest.approx(expected)

    is_alive = time[:, None] > times
    uncensored = compute_uncensored_probabilities(time, event, weights, times)
    ipcw = np.where(is_alive, 1 / uncensored, (event * inverses)[:, None])
    kaplan_meier = np.average(ipcw * is_alive, axis=0, weights=weights)
    expected = [
        np.average(ipcw * (is_alive - survival) ** 2, axis=0, weights=weights).mean()
        for survival in (curves, kaplan_meier)
    ]
    assert_allclose([scores.integrated_brier_score, scores.baseline_brier_score], expected)


def test_horizon_after_the_last_censoring_is_refused():
    time, event = np.minimum(TIME, 0.5), EVENT & (TIME < 0.5)
    forest = fit_survival_forest(time=time, event=event)
    assert forest.compute_scores(X, time, event=event).horizon == 0.5
    with pytest.raises(ValueError, match=r"the last rows are censored at 0\.5"):
        forest.compute_scores(X, time, event=event, horizon=0.6)


def test_out_of_bag_scores_are_honest(rng):
    assert fit_survival_forest(NOISE, n_estimators=200).oob_score_ == pytest.approx(0.5, abs=0.04)
    # Each cluster has its own time and features, which a forest could memorize.
    features, time = rng.normal(size=(60, 2))[K] + NOISE[:, :2] / 100, rng.random(60)[K]
    assert fit_survival_forest(features, time).oob_score_ > 0.8
    assert fit_survival_forest(features, time, clusters=K).oob_score_ < 0.6
    categories = pd.DataFrame({"id": rng.integers(300, size=600).astype(str)})
    assert fit_survival_forest(categories, n_estimators=200).oob_score_ < 0.54
    with pytest.raises(ValueError, match="y must be the training target"):
        fit_survival_forest().compute_scores(X, TIME, event=~EVENT, oob=True)


@pytest.mark.parametrize("method", ["corrected", "permutation", "impurity"])
def test_importance_finds_the_informative_feature(method):
    forest = fit_survival_forest(max_features=None)
    values = weald.importance(forest, X, (TIME, EVENT), method).values
    assert values[0] > (2 if method == "impurity" else 8) * np.abs(values[1:]).max()
    assert_array_equal(weald.importance(forest, X, OUTCOMES, method).values, values)


def test_permutation_importance_is_the_decrease_in_concordance(rng):
    forest = fit_survival_forest()
    result = weald.importance(forest, X, OUTCOMES, held_out=True, n_repeats=20, groups=[[0]])
    scores = [forest.score(np.c_[rng.permutation(K), NOISE], OUTCOMES) for _ in range(20)]
    expected = forest.score(X, OUTCOMES) - np.mean(scores)
    assert result.values[0] == pytest.approx(expected, abs=0.015)
    assert result.std_error[0] == pytest.approx(np.std(scores) / np.sqrt(20), rel=0.6)


def test_shap_values_and_partial_dependence_explain_the_log_hazard_ratio():
    forest = fit_survival_forest(max_features=None)
    shap = weald.shap_values(forest, X)
    assert_allclose(shap.values.sum(axis=1) + shap.base_values, forest.predict(X), atol=1e-9)
    low, high = weald.partial_dependence(forest, X, 0, grid=[10, 50]).average
    assert 0.6 * np.log(5) < high - low < np.log(5)


@pytest.mark.parametrize("scoring", [None, "ipcw_concordance", "integrated_brier_score"])
def test_oob_search_selects_by_a_survival_score(scoring):
    grid = {"min_samples_split": [1000, 60, 100]}
    search = weald.OOBSearch(make_survival_forest(), grid, scoring=scoring).fit(
        X, TIME, event=EVENT
    )
    scores = fit_survival_forest(**search.best_params_).compute_scores(X, OUTCOMES, oob=True)
    assert search.best_params_ != {"min_samples_split": 1000}
    assert abs(search.best_score_) == pytest.approx(getattr(scores, scoring or "concordance"))
    in_sample = getattr(
        search.best_estimator_.compute_scores(X, OUTCOMES), scoring or "concordance"
    )
    expected = -in_sample if scoring == "integrated_brier_score" else in_sample
    assert search.score(X, TIME, event=EVENT) == expected


def test_structured_outcomes_work_in_pipelines_and_searches():
    pipeline = make_pipeline(StandardScaler(), make_survival_forest())
    search = GridSearchCV(pipeline, {"survivalforest__min_samples_leaf": [500, 10]}, cv=2)
    assert_allclose(search.fit(X, OUTCOMES).cv_results_["mean_test_score"], [0.5, 0.67], atol=0.04)
