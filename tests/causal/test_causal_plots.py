"""The tables and plots of causal results show the values that the results hold."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from plot_assertions import (
    assert_has_band,
    assert_has_intervals,
    assert_has_line,
    get_y_tick_labels,
    render_plot,
)
from scipy import stats
from step_data import OUTCOME, W, X, make_causal_forest

pytestmark = pytest.mark.usefixtures("close_figures")

#: matplotlib parses "$x^$" as invalid mathtext, and omits "_b" from legends, unless handled.
ARMS = np.array(["$x^$", "_b", "c" * 90])
ARM_INDICES = np.arange(600) % 7 % 3


@pytest.fixture(scope="module")
def forest():
    return make_causal_forest(baseline="$x^$").fit(X, OUTCOME, treatment=ARMS[ARM_INDICES])


@pytest.mark.parametrize("method", ["average_effect", "calibration"])
def test_summary_plot_shows_estimates_and_intervals(forest, method):
    result = getattr(forest, method)()
    table = result.to_frame()
    for field in "estimate", "std_error", "lower", "upper", "p_value":
        assert_array_equal(table[field], np.ravel(getattr(result, field)))
        assert field in repr(result)
    ax = render_plot(result)
    assert_has_line(ax, table.estimate, range(len(table)))
    assert_has_intervals(ax, table.lower, table.upper)
    assert get_y_tick_labels(ax)[0] == result.names[0]


def test_summary_table_lists_the_average_effect_of_each_arm(forest):
    summary = forest.summary().to_frame().set_index("quantity")
    assert summary.estimate["average effect (all): _b"] == forest.average_effect().estimate[0]


def test_effect_plot_shows_sorted_estimates_and_intervals(forest):
    effects = forest.effect(X[:200])
    assert_array_equal(effects.to_frame().estimate, effects.estimate.ravel())
    ax, quantiles = render_plot(effects), np.linspace(0, 1, 200)
    for arm_index in range(2):
        rows = np.argsort(effects.estimate[:, arm_index]), arm_index
        assert_has_line(ax, quantiles, effects.estimate[rows])
        assert_has_band(ax, quantiles, effects.lower[rows], effects.upper[rows])
    assert ax.get_legend().get_texts()[0].get_text() == "_b"


@pytest.mark.parametrize("curve", ["toc", "qini"])
def test_rate_plot_shows_each_curve_and_its_interval(forest, curve):
    rate = forest.rate(X[:, :2], treatment="_b")
    assert_array_equal(rate.to_frame().estimate, rate.estimate)
    ax, scale = render_plot(rate, curve=curve), rate.q if curve == "qini" else 1
    critical_value = stats.t.ppf(0.975, np.min(rate.degrees_of_freedom))
    for toc, std_error in zip(rate.toc.T, rate.toc_std_error.T, strict=True):
        margin = critical_value * std_error
        assert_has_line(ax, rate.q, scale * toc)
        assert_has_band(ax, rate.q, scale * (toc - margin), scale * (toc + margin))


def test_overlap_plot_shows_a_propensity_histogram_per_arm(forest):
    overlap = forest.overlap()
    table, ax = overlap.to_frame(), render_plot(overlap)
    assert_array_equal(table["rows"], np.bincount(ARM_INDICES))
    assert len(ax.patches) == len(ARMS)
    for arm_index, histogram in enumerate(ax.patches):
        propensities = overlap.values[arm_index == ARM_INDICES, arm_index]
        assert table["max"][arm_index] == propensities.max()
        counts, _ = np.histogram(propensities, 40, (0, 1))
        # The outline starts on the axis, and then has two vertices at the top of each bin.
        assert_allclose(histogram.get_xy()[1:81:2, 1], counts / len(propensities), atol=1e-12)


def test_balance_plot_escapes_the_baseline_label(forest):
    ax = render_plot(forest.compute_balance(X[:, 1:3]))
    assert "$x^$" in ax.get_xlabel().replace(r"\$", "$")


def test_balance_plot_shows_terms_by_decreasing_imbalance():
    forest = make_causal_forest().fit(X, OUTCOME, treatment=W)
    balance = forest.compute_balance(pd.DataFrame(X[:, 1:3], columns=["$age^$", "noise"]))
    assert_array_equal(balance.to_frame().adjusted, balance.adjusted)
    ax, order = render_plot(balance), np.argsort(-np.abs(balance.unadjusted))
    assert_has_line(ax, balance.unadjusted[order], range(len(order)))
    assert_has_line(ax, balance.adjusted[order], range(len(order)))
    assert get_y_tick_labels(ax) == [balance.names[index] for index in order]
