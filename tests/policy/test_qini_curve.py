"""Qini curves equal a linear program, and their standard errors match the sampling error."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import weald


def solve_linear_program(effects, costs, weights, spend):
    row_count, arm_count = effects.shape
    weights = weights[:, None] / weights.sum()
    constraints = np.vstack(
        [(weights * costs).ravel(), np.kron(np.eye(row_count), np.ones(arm_count))]
    )
    return -linprog(-(weights * effects).ravel(), constraints, [spend, *np.ones(row_count)]).fun


@given(st.integers(0, 2**32), st.integers(1, 4), st.sampled_from([0, 8]))
def test_allocation_equals_a_linear_program(seed, arm_count, decimals):
    rng = np.random.default_rng(seed)
    effects, scores = (rng.normal(1, 2, (2, 12, arm_count))).round(decimals)
    costs, weights = (
        rng.uniform(0, 3, effects.shape).round(decimals),
        rng.choice([0, 1, 3], 12) + np.eye(12)[0],
    )
    curve = weald.compute_qini_curve(effects, costs, scores, sample_weight=weights)
    for spend in [0, *rng.uniform(0, 2, 3), 10]:
        allocation = curve.allocate_arms(spend)
        effect, cost, gain = (
            np.average(np.sum(allocation * values, axis=1), weights=weights)
            for values in (effects, costs, scores)
        )
        assert effect == pytest.approx(
            solve_linear_program(effects, costs, weights, spend), abs=1e-8
        )
        assert cost == pytest.approx(min(spend, curve.spend[-1]), abs=1e-9)
        assert allocation.min() >= 0
        assert allocation.sum(axis=1).max() <= 1 + 1e-12
        assert curve.estimate_gain(spend).estimate == pytest.approx(gain, abs=1e-9)


def simulate_curves(rng, cluster_size):
    clusters = np.arange(600) // cluster_size
    x = rng.normal(size=600)[clusters]
    effects = np.c_[1 + x, 2 + 2 * np.abs(x)]
    scores = effects + rng.normal(0, 1, effects.shape)[clusters]
    costs = rng.uniform(0.5, 1.5, effects.shape) * [1, 3]
    rules = effects, effects + rng.normal(0, 1, effects.shape)
    return [weald.compute_qini_curve(rule, costs, scores, clusters=clusters) for rule in rules]


@pytest.mark.parametrize("cluster_size", [1, 4])
def test_standard_errors_match_the_variation_over_samples(rng, cluster_size):
    results, spends = [], [0.2, 1.0, 9.0]
    for _ in range(250):
        curve, noisy = simulate_curves(rng, cluster_size)
        estimates = curve.estimate_gain(spends), curve.estimate_difference(noisy, spends)
        results.append([(each.estimate, each.std_error) for each in estimates])
    values, std_errors = np.moveaxis(results, 2, 0)
    assert_allclose(np.sqrt(np.mean(std_errors**2, axis=0)), values.std(axis=0), rtol=0.13)


def test_tied_rows_share_the_budget_equally(rng):
    scores = rng.normal(1, 1, 50)
    curve = weald.compute_qini_curve(1.0, 4, scores)
    assert_allclose(curve.allocate_arms(1), 0.25)
    gain = curve.estimate_gain(1)
    assert (gain.estimate, gain.std_error) == pytest.approx(
        (scores.mean() / 4, scores.std(ddof=1) / 4 / 50**0.5)
    )


def test_arms_are_matched_by_label(rng):
    effects, scores = (
        pd.DataFrame(rng.normal(size=(40, 2)), columns=["mail", "call"]) for _ in "ab"
    )
    expected = weald.compute_qini_curve(effects.to_numpy(), [1, 3], scores.to_numpy())
    for costs in {"call": 3, "mail": 1}, pd.Series({"call": 3, "mail": 1}):
        curve = weald.compute_qini_curve(effects[["call", "mail"]], costs, scores)
        assert curve.arms == ["mail", "call"]
        assert_allclose(curve.gain, expected.gain)


def test_plot_and_table_show_the_curve(rng, close_figures):
    curve, noisy = simulate_curves(rng, 1)
    ax = noisy.plot(curve.plot(label="$best$"), label="_noisy")
    spends, gains = ax.lines[0].get_data()
    assert_allclose(gains, np.interp(spends, curve.spend, curve.gain), atol=1e-12)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [r"\$best\$", "_noisy"]
    assert curve.to_frame().iloc[-1, :2].tolist() == pytest.approx(
        [curve.spend[-1], curve.gain[-1]]
    )


def test_harmful_arms_are_never_allocated():
    curve = weald.compute_qini_curve(-np.ones((5, 2)), 1, np.ones((5, 2)))
    assert not curve.allocate_arms(3).any()
    assert curve.to_frame()["gain"].tolist() == [0]


@pytest.mark.parametrize(
    ("effects", "costs", "message"),
    [
        (np.ones((5, 2)), [1, -1], "costs must not be negative"),
        (np.ones((5, 3)), 1, "effects has 3 columns, but scores has 2"),
        (np.ones((4, 2)), 1, "effects has 4 rows, but scores has 5"),
        (np.full((5, 2), np.nan), 1, "effects contains NaN"),
        (
            pd.DataFrame({"a": np.ones(5), "b": 1}),
            {"a": 1, "c": 1},
            r"effects has the arms \['a', 'b'\]",
        ),
        (np.ones((5, 2)), {"b": 1, "a": 2}, r"costs has the arms .* but scores has \[0, 1\]"),
        (np.ones((5, 2)), {0: np.ones(5), 1: 2}, "costs must be a data frame"),
    ],
)
def test_invalid_input_is_refused_by_name(effects, costs, message):
    with pytest.raises(ValueError, match=message):
        weald.compute_qini_curve(effects, costs, np.ones((5, 2)))


def test_invalid_queries_are_refused():
    curve, shorter = (weald.compute_qini_curve(np.ones(n), 1, np.ones(n)) for n in (5, 4))
    with pytest.raises(ValueError, match="spend must be"):
        curve.estimate_gain(-1)
    with pytest.raises(ValueError, match="the same rows"):
        curve.estimate_difference(shorter, 1)
