"""Causal survival forests recover known effects, and report where censoring prevents that."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from step_data import make_causal_forest

import weald


def simulate_study(row_count, seed=0):
    """Treatment lowers the hazard where x0 > 0. x1 drives treatment, hazard and censoring."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (row_count, 3))
    treatment = rng.random(row_count) < 0.5 + 0.2 * X[:, 1]
    hazards = np.exp(0.7 * X[:, 1] - [[0], [1.2]] * (X[:, 0] > 0))
    event_time = rng.exponential(1 / np.where(treatment, hazards[1], hazards[0]))
    censoring_time = rng.exponential(np.exp(0.9 - 0.6 * X[:, 1] - 0.5 * treatment))
    arguments = {"X": X, "y": np.minimum(event_time, censoring_time), "treatment": treatment}
    effects = {
        "restricted_mean": np.diff(-np.expm1(-hazards) / hazards, axis=0)[0],
        "survival_probability": np.diff(np.exp(-hazards), axis=0)[0],
    }
    return arguments | {"event": event_time <= censoring_time}, effects


STUDY, EFFECTS = simulate_study(1500)
X = STUDY["X"]


def make_forest(**params):
    return make_causal_forest(weald.CausalSurvivalForest, **{"horizon": 1} | params)


@pytest.mark.parametrize("target", EFFECTS)
def test_default_forest_recovers_the_effects(target):
    study, effects = simulate_study(3000)
    forest = weald.CausalSurvivalForest(horizon=1, target=target, random_state=0).fit(**study)
    average, result = forest.average_effect(), forest.effect()
    assert abs(average.estimate - effects[target].mean()) < 2.5 * average.std_error < 0.06
    assert np.mean((result.estimate - effects[target]) ** 2) < 0.3 * effects[target].var()
    assert np.mean((result.lower < effects[target]) & (effects[target] < result.upper)) > 0.85
    assert forest.calibration().p_value[1] < 0.01


def test_average_effect_is_unbiased_and_its_intervals_cover():
    true_effect = simulate_study(200_000)[1]["restricted_mean"].mean()
    results = [
        make_forest(n_estimators=40, refine=False)
        .fit(**simulate_study(800, seed)[0])
        .average_effect()
        for seed in range(100)
    ]
    scores = np.array([(each.estimate - true_effect) / each.std_error for each in results])
    assert abs(scores.mean()) < 0.3
    assert scores.std() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("target", EFFECTS)
def test_pseudo_outcomes_are_the_outcomes_if_nothing_is_censored_before_the_horizon(target):
    time = np.ceil(4 * STUDY["y"]) / 4
    event = STUDY["event"] | (time < 1)
    forest = make_forest(target=target, refine=False).fit(**STUDY | {"y": time, "event": event})
    expected = time.clip(0, 1) if target == "restricted_mean" else (time > 1) | ~event
    outcomes = forest.expected_y_ + forest._state.nuisance.outcome_residuals[:, 0]
    assert_allclose(outcomes, expected, atol=1e-12)


@pytest.mark.parametrize("target", EFFECTS)
def test_mean_pseudo_outcome_is_the_kaplan_meier_estimate_despite_ties(target):
    time, constant = np.ceil(4 * STUDY["y"]) / 4, np.zeros((1500, 1))
    study = STUDY | {"X": constant, "y": time, "clusters": np.arange(1500)}
    forest = make_forest(target=target, refine=False, n_estimators=800).fit(**study)
    outcomes = forest.expected_y_ + forest._state.nuisance.outcome_residuals[:, 0]
    for rows in STUDY["treatment"], ~STUDY["treatment"]:
        curve = weald.SurvivalForest(1, bootstrap=False)
        curve.fit(constant[rows], time[rows], event=STUDY["event"][rows])
        predict = curve.predict_restricted_mean if "mean" in target else curve.predict_survival
        assert outcomes[rows].mean() == pytest.approx(predict([[0]], 1)[0], abs=1e-3)


def test_units_of_time_and_treatment_carry_through(tmp_path):
    seconds = np.round(STUDY["y"] * 1e5)
    expected = make_forest(horizon=1e5).fit(**STUDY | {"y": seconds}).effect(X)
    study = STUDY | {"y": pd.to_timedelta(seconds, "s"), "treatment": 7 - 2 * STUDY["treatment"]}
    forest = make_forest(horizon=dt.timedelta(seconds=1e5), n_jobs=1).fit(**study)
    forest.save(tmp_path / "model")
    result = weald.load(tmp_path / "model").effect(X)
    assert_allclose(result.estimate * -2 * 86_400, expected.estimate, atol=0.1)
    assert_allclose(result.std_error * 2 * 86_400, expected.std_error, atol=0.1)
    assert "restricted mean survival time up to 1.157 days" in str(forest.summary())


@pytest.mark.parametrize("is_cut_short", [X[:, 2] > 0, (X[:, 2] > 0) & STUDY["treatment"]])
def test_follow_up_that_ends_before_the_horizon_is_not_identified(is_cut_short, tmp_path):
    is_censored = is_cut_short & (STUDY["y"] > 0.3)
    study = STUDY | {
        "y": np.where(is_censored, 0.3, STUDY["y"]),
        "event": STUDY["event"] & ~is_censored,
    }
    with pytest.warns(weald.IdentificationWarning) as caught:
        make_forest().fit(**study).save(tmp_path / "model")
    assert "Choose an earlier horizon" in str(caught[0].message)
    forest = weald.load(tmp_path / "model")
    with pytest.warns(weald.IdentificationWarning, match="uncensored"):
        std_errors = forest.effect(X).std_error
    assert np.isinf(std_errors[X[:, 2] > 0.2]).mean() > 0.95
    assert np.isfinite(std_errors[X[:, 2] < -0.2]).all()
    with pytest.warns(weald.IdentificationWarning, match="too heavy censoring"):
        assert forest.average_effect().std_error == np.inf
    assert forest.average_effect(subset=X[:, 2] < -0.2).std_error < 0.05
    assert make_forest(horizon=0.3).fit(**study).average_effect().std_error < 0.01


def test_horizon_after_all_events_is_identified_without_censoring():
    forest = make_forest(horizon=1000).fit(**STUDY | {"event": np.ones(1500)})
    assert forest.average_effect().std_error < 0.1


def test_summaries_arms_controls_weights_and_clusters(rng):
    arms = np.where(STUDY["treatment"], rng.choice(["a", "b"], 1500), "placebo")
    study = STUDY | {"X": pd.DataFrame(X[:, [0, 2]], columns=["u", "v"]), "treatment": arms}
    weights, table = np.where(X[:, 0] > 0, 9, 1), study["X"]
    forest = make_forest().fit(
        **study, controls=X[:, 1], sample_weight=weights, clusters=np.arange(1500) // 3
    )
    average, expected = (
        forest.average_effect(),
        np.average(EFFECTS["restricted_mean"], weights=weights),
    )
    assert np.all(np.abs(average.estimate - expected) < 2.5 * average.std_error)
    assert average.names == ["a", "b"]
    assert np.all((forest.predict_outcomes() > 0) & (forest.predict_outcomes() <= 1))
    assert forest.best_linear_projection(table["u"] > 0).estimate[1].min() > 0.1
    assert forest.estimate_group_effects(table, 2, treatment="a").estimate.shape == (2,)
    low, high = weald.partial_dependence(forest, table, "u", grid=[-0.5, 0.5]).average
    assert np.all(high > low)


def test_oob_search_tunes_the_forest_but_not_the_outcome():
    search = weald.OOBSearch(make_forest(refine=False), {"min_samples_leaf": [1000, 30]})
    assert search.fit(**STUDY).best_params_ == {"min_samples_leaf": 30}
    expected = make_forest(refine=False, min_samples_leaf=30).fit(**STUDY)
    assert_array_equal(search.predict(X), expected.predict(X))
    with pytest.raises(ValueError, match="cannot tune"):
        weald.OOBSearch(make_forest(), {"horizon": [1, 2]}).fit(**STUDY)


@pytest.mark.parametrize(
    ("params", "arguments", "error", "message"),
    [
        ({"horizon": None}, {}, TypeError, "horizon must be one time"),
        ({"horizon": 0}, {}, ValueError, "horizon must be positive"),
        ({"horizon": -1}, {}, ValueError, "horizon has a negative time"),
        ({"horizon": dt.timedelta(1)}, {}, TypeError, "type of the training times"),
        ({"horizon": 1e-9}, {}, ValueError, "no events up to the horizon"),
        ({"target": "hazard"}, {}, ValueError, "target must be one of"),
        ({}, {"event": np.arange(1500) % 3}, ValueError, "competing causes"),
        ({}, {"event": np.zeros(1500)}, ValueError, "there are no events"),
        ({}, {"clusters": np.zeros(1500)}, ValueError, "two or more clusters"),
        ({}, {"y": -STUDY["y"]}, ValueError, "negative time"),
        ({}, {"treatment": np.ones(1500)}, ValueError, "treatment is constant"),
    ],
)
def test_invalid_inputs_are_refused(params, arguments, error, message):
    with pytest.raises(error, match=message):
        make_forest(**params).fit(**STUDY | arguments)
