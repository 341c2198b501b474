"""The curves of survival forests are compared with statsmodels and with known truths."""

import numpy as np
import pytest
from censored_data import CAUSE, EVENT, TIME, fit_survival_forest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from plot_assertions import assert_has_line, render_plot
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight
from step_data import X_QUERY, K, X

import weald

ROWS = st.tuples(st.integers(0, 8), st.sampled_from([0, 0, 1, 2, 3]), st.integers(1, 4))


def evaluate_steps(step_times, values, initial_value, times):
    return np.append(initial_value, values)[np.searchsorted(step_times, times, "right")]


@given(st.lists(ROWS, min_size=1, max_size=40))
@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels", "ignore:the horizon")
def test_forest_without_splits_equals_the_classical_estimators(rows):
    time, cause, weights = np.array([(4, 1, 1), (5, 0, 1), *rows], float).T
    constant = np.zeros((len(time), 1))
    forest = fit_survival_forest(constant, time, cause, weights, n_estimators=2, bootstrap=False)
    times, row = np.arange(0, 10, 0.5), constant[:1]

    estimate = SurvfuncRight(time, cause > 0, freq_weights=weights)
    survival = evaluate_steps(estimate.surv_times, estimate.surv_prob, 1, times)
    assert_array_equal(forest.times_, estimate.surv_times)
    assert_allclose(forest.predict_survival(row, times)[0], survival, atol=1e-12)
    hazards = np.cumsum(estimate.n_events / estimate.n_risk)
    expected = evaluate_steps(estimate.surv_times, hazards, 0, times)
    assert_allclose(forest.predict_cumulative_hazard(row, times)[0], expected)
    means = forest.predict_restricted_mean(row, times + 0.5)[0]
    assert_allclose(means, np.cumsum(survival) / 2, atol=1e-12)

    estimate = CumIncidenceRight(time, cause, freq_weights=weights)
    expected = [
        evaluate_steps(estimate.times, estimate.cinc[c - 1], 0, times) for c in forest.causes_
    ]
    assert_allclose(forest.predict_incidence(row, times)[0].T, expected, atol=1e-12)


@pytest.mark.parametrize(
    "params", [{}, {"honest": True}, {"splitter": "random", "max_features": None}], ids=str
)
def test_curves_recover_exponential_hazards_under_dependent_censoring(rng, params):
    X = rng.normal(size=(3000, 3))
    event_time, censoring_time = rng.exponential(np.where(X[:, :2].T > 0, [[1], [1]], [[0.3], [2]]))
    censoring_time *= np.where(X[:, 0] > 0, 0.7, 1.5)
    forest = weald.SurvivalForest(random_state=0, **params)
    forest.fit(X, np.minimum(event_time, censoring_time), event=event_time < censoring_time)
    for x, hazard in (1, 1), (-1, 1 / 0.3):
        rows, survival = np.column_stack([np.full(100, x), X[:100, 1:]]), np.exp(-hazard / 2)
        assert forest.predict_survival(rows, 0.5).mean() == pytest.approx(survival, abs=0.05)
        mean = forest.predict_restricted_mean(rows, 0.5).mean()
        assert mean == pytest.approx((1 - survival) / hazard, abs=0.02)


def test_incidences_separate_causes_that_have_the_same_total_hazard():
    forest = fit_survival_forest(event=CAUSE, max_features=None)
    incidence, is_positive = forest.predict_incidence(X, oob=True), X[:, 1] > 0
    assert_array_equal(forest.causes_, [2, 7])
    assert_allclose(incidence.sum(axis=2) + forest.predict_survival(X, oob=True), 1)
    fractions = incidence[:, -1, 0] / incidence[:, -1].sum(axis=1)
    assert_allclose(
        [fractions[is_positive].mean(), fractions[~is_positive].mean()], [0.9, 0.1], atol=0.08
    )


def test_times_may_be_unordered_repeated_or_a_scalar():
    forest = fit_survival_forest()
    curves = forest.predict_survival(X_QUERY)
    assert_array_equal(forest.times_, np.sort(TIME[EVENT]))
    assert_array_equal(
        forest.predict_survival(X_QUERY, forest.times_[[9, 2, 9]]), curves[:, [9, 2, 9]]
    )
    assert_array_equal(forest.predict_survival(X_QUERY, forest.times_[5]), curves[:, 5])
    assert forest.predict_incidence(X[:0], [1, 2]).shape == (0, 2, 1)
    with pytest.warns(UserWarning, match="after the last training time"):
        forest.predict_restricted_mean(X_QUERY, 1000)


def test_std_errors_match_the_variation_between_samples(rng):
    values, std_errors = [], []
    for seed in range(60):
        X, (event_time, censoring_time) = rng.random((300, 2)), rng.exponential(size=(2, 300))
        time, event = np.minimum(event_time, 2 * censoring_time), event_time < 2 * censoring_time
        params = {"n_estimators": 400, "group_size": 2, "honest": True, "bootstrap": False}
        forest = fit_survival_forest(X, time, event, random_state=seed, **params)
        curves = forest.estimate_curves([[0.3, 0.3], [0.7, 0.7]], times=[0.3, 1], level=0.95)
        values.append(curves.values)
        std_errors.append(curves.std_error)
    assert_allclose(np.mean(values, axis=(0, 1)), np.exp([-0.3, -1]), atol=0.02)
    ratios = np.sqrt(np.mean(np.square(std_errors), axis=0)) / np.std(values, axis=0)
    assert ratios.mean() == pytest.approx(1, abs=0.2)


def test_std_errors_need_half_samples_and_every_tree():
    with pytest.raises(ValueError, match="group_size=2"):
        fit_survival_forest().estimate_curves(X_QUERY, level=0.9)
    with pytest.raises(ValueError, match="not available out of bag"):
        fit_survival_forest(group_size=2).estimate_curves(X, level=0.9, oob=True)


def test_large_fit_with_distinct_times_is_not_quadratic_in_size(rng):
    X, time = rng.random((50_000, 2)), rng.exponential(size=50_000)
    forest = fit_survival_forest(X, time, time > 0, n_estimators=2, oob_score=False)
    assert forest._state.forest.count_bytes() < 2 * 50_000 * 12


@pytest.mark.usefixtures("close_figures")
def test_plot_shows_each_curve_with_its_band_and_label():
    forest = fit_survival_forest(event=CAUSE, group_size=2)
    curves = forest.estimate_curves(X_QUERY, "incidence", level=0.9)
    ax = render_plot(curves, labels=["$a^$", "_b"])
    assert curves.times[0] == 0
    assert_has_line(ax, curves.times, curves.values[1, :, 0])
    labels = [text.get_text().replace(r"\$", "$") for text in ax.get_legend().get_texts()]
    assert labels == ["$a^$, cause 2", "$a^$, cause 7", "_b, cause 2", "_b, cause 7"]
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert set(heights) == {*curves.lower[0, :, 0], *curves.upper[0, :, 0]}
    table = curves.to_frame().query("row == 1 and cause == 7")
    assert_array_equal(table[["time", "incidence"]].T, [curves.times, curves.values[1, :, 1]])

    ax = render_plot(forest.estimate_curves(X[K < 50], times=[0, 1]))
    assert (len(ax.lines), ax.get_legend()) == (167, None)
