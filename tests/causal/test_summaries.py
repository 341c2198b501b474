"""Summaries of effects match their defining formulas, and their intervals have nominal coverage."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from step_data import OUTCOME, K, W, X, make_causal_forest

WEIGHTS = np.where(K < 30, 1.0, 4.0)


@pytest.fixture(scope="module")
def forest():
    return make_causal_forest().fit(X, OUTCOME, treatment=W)


@pytest.fixture(scope="module")
def weighted_forest():
    return make_causal_forest(model_y=None).fit(X, OUTCOME, WEIGHTS, treatment=W, propensity=0.4)


def test_doubly_robust_scores_match_the_aipw_formula(weighted_forest):
    tau = weighted_forest.predict()
    untreated = np.average(OUTCOME, weights=WEIGHTS) - 0.4 * tau
    expected = tau + W * (OUTCOME - untreated - tau) / 0.4 - (1 - W) * (OUTCOME - untreated) / 0.6
    assert_allclose(weighted_forest.doubly_robust_scores(), expected, atol=1e-10)
    average = weighted_forest.average_effect()
    assert_allclose(average.estimate, np.average(expected, weights=WEIGHTS))


def assert_matches_weighted_ols(result, target, regressors, terms=slice(None)):
    root_weights = np.sqrt(WEIGHTS)
    design = np.column_stack(regressors) * root_weights[:, None]
    reference = sm.OLS(target * root_weights, design).fit(cov_type="HC3")
    assert_allclose(result.estimate, reference.params[terms])
    assert_allclose(result.std_error, reference.bse[terms])


def test_weighted_regressions_match_statsmodels(weighted_forest):
    forest, ones = weighted_forest, np.ones(600)
    table = pd.DataFrame({"k": K + 1000, "group": np.array(["a", "b", None])[K % 3]})
    projection = forest.best_linear_projection(table)
    assert projection.names == ["intercept", "k", "group[b]", "group[missing]"]
    regressors = [ones, table.k, K % 3 == 1, K % 3 == 2]
    assert_matches_weighted_ols(projection, forest.doubly_robust_scores(), regressors)

    y, t, tau = OUTCOME - np.average(OUTCOME, weights=WEIGHTS), W - 0.4, forest.predict()
    assert_matches_weighted_ols(forest.average_effect("overlap"), y, [t, ones], terms=0)

    folds = forest._state.nuisance.folds
    fold_means = np.bincount(folds, WEIGHTS * tau) / np.bincount(folds, WEIGHTS)
    regressors = [t * np.average(tau, weights=WEIGHTS), t * (tau - fold_means[folds])]
    assert_matches_weighted_ols(forest.calibration(), y, regressors)
    assert forest.calibration().p_value[1] < 1e-6


def test_covariances_and_joint_tests_match_statsmodels(forest):
    projection, slopes = forest.best_linear_projection(X[:, 1:]), np.eye(4)[1:]
    reference = sm.OLS(forest.doubly_robust_scores(), sm.add_constant(X[:, 1:])).fit(cov_type="HC3")
    assert_allclose(projection.covariance, reference.cov_params(), rtol=0.01)
    contrast = projection.compute_contrast([0, 1, -1, 0])
    assert contrast.std_error == pytest.approx(reference.t_test([0, 1, -1, 0]).sd.item(), rel=0.01)
    statistic = reference.wald_test(slopes, scalar=True).statistic
    assert projection.test_joint_null(slopes).statistic == pytest.approx(statistic, rel=0.01)


def test_clustered_standard_errors_match_the_jackknife():
    forest = make_causal_forest().fit(X, OUTCOME, WEIGHTS, treatment=W, clusters=K)
    scores = forest.doubly_robust_scores()

    def fit_coefficients(rows):
        return np.polyfit(X[rows, 1], scores[rows], 1, w=WEIGHTS[rows] ** 0.5)[::-1]

    leave_one_out = np.array([fit_coefficients(cluster != K) for cluster in range(60)])
    expected = np.sqrt(np.sum((leave_one_out - fit_coefficients(slice(None))) ** 2, axis=0))
    assert_allclose(forest.best_linear_projection(X[:, 1]).std_error, expected)


def test_clustering_does_not_raise_the_peak_memory_of_a_projection(rng):
    X, w, peak_bytes = rng.normal(size=(4000, 2)), rng.random(4000) < 0.5, []
    y, covariates = w + rng.normal(size=4000), rng.normal(size=(4000, 60))
    for clusters in None, np.arange(4000) // 2:
        forest = make_causal_forest(refine=False).fit(X, y, treatment=w, clusters=clusters)
        tracemalloc.start()
        forest.best_linear_projection(covariates)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[1] < 1.2 * peak_bytes[0]


def test_average_effect_of_each_target_population(rng):
    X = rng.random((6000, 2))
    is_high = X[:, 0] > 0.5
    w = rng.random(6000) < np.where(is_high, 0.8, 0.4)
    y = w * (1 + 2 * is_high) + rng.normal(0, 0.2, 6000)
    forest = make_causal_forest().fit(X, y, treatment=w)
    for target, expected in {"all": 2, "treated": 7 / 3, "control": 1.5, "overlap": 1.8}.items():
        assert forest.average_effect(target).estimate == pytest.approx(expected, abs=0.05), target
    for subset in is_high, is_high.astype(int), np.flatnonzero(is_high):
        assert forest.average_effect(subset=subset).estimate == pytest.approx(3, abs=0.05)


def test_coefficient_of_a_single_row_category_has_infinite_standard_error(weighted_forest):
    categories = np.where(np.arange(600) == 0, "rare", np.where(K < 30, "a", "b"))
    std_errors = weighted_forest.best_linear_projection(categories).std_error
    assert list(np.isinf(std_errors)) == [False, False, True]


@pytest.mark.filterwarnings("ignore::weald.IdentificationWarning")
def test_coverage_under_cluster_randomization(rng):
    clusters, is_covered = np.repeat(np.arange(50), 10), []
    for _ in range(200):
        X, w = rng.random((500, 2)), rng.integers(2, size=50)[clusters]
        y = w + rng.normal(size=50)[clusters] + rng.normal(size=500)
        forest = make_causal_forest(n_estimators=20).fit(X, y, treatment=w, clusters=clusters)
        average = forest.average_effect()
        is_covered.append(average.lower < 1 < average.upper)
    assert 0.9 < np.mean(is_covered) < 0.99


def test_rate_matches_its_definition(forest):
    scores = forest.doubly_robust_scores()
    tie_averaged = pd.Series(scores).groupby(K).transform("mean")
    toc = tie_averaged[np.argsort(-K)].expanding().mean().to_numpy() - scores.mean()
    rate = forest.rate(K, q=[0.25, 1])
    assert_allclose([rate.estimate, *rate.toc], [toc.mean(), toc[149], 0], atol=1e-10)
    assert_allclose(forest.rate(K, "qini").estimate, np.mean(toc * np.arange(1, 601) / 600))
    comparison = forest.rate(pd.DataFrame({"k": K, "noise": X[:, 1]}))
    assert comparison.names == ["k", "noise", "difference"]
    assert list(comparison.p_value < 0.01) == [True, False, True]
    assert comparison.std_error[1] == pytest.approx(scores.std() / 600**0.5, rel=0.3)


def test_propensity_weighting_balances_a_confounder(rng):
    table = pd.DataFrame(rng.normal(size=(3000, 2)), columns=["age", "noise"])
    w = rng.random(3000) < expit(0.7 * table["age"])
    forest = make_causal_forest().fit(table, w + rng.normal(size=3000), treatment=w)
    balance = forest.compute_balance(table)
    pooled_std = np.sqrt((table[w].var(ddof=0) + table[~w].var(ddof=0)) / 2)
    assert_allclose(balance.unadjusted, (table[w].mean() - table[~w].mean()) / pooled_std)
    assert np.abs(balance.adjusted).max() < 0.1
