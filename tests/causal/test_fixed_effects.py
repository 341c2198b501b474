"""Fixed effects and clustered standard errors, against regressions in statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from step_data import make_causal_forest

import weald

PERSON, YEAR = np.divmod(np.arange(1200), 8)
PERSON_NAMES = [f"p{person}" for person in PERSON]
FACTORS = np.c_[PERSON, YEAR]


def simulate_panel(rng):
    """Return X, y and treatment. The effect is 1, and both PERSON and YEAR confound it."""
    X, ability = rng.normal(size=(1200, 3)), rng.normal(size=150)[PERSON]
    w = (rng.random(1200) < expit(2 * ability + YEAR / 4 - 1)).astype(float)
    return X, 3 * ability + YEAR / 2 + X[:, 0] + w + rng.normal(0, 0.5, 1200), w


def test_estimate_without_nuisance_models_matches_dummy_variable_regression(rng):
    X, y, w = simulate_panel(rng)
    is_kept = rng.random(1200) < 0.8
    X, y, w, factors = (values[is_kept] for values in (X, y, w, FACTORS))
    forest = make_causal_forest(model_y=None, model_t=None)
    average = forest.fit(X, y, treatment=w, fixed_effects=factors).average_effect("overlap")
    dummies = pd.get_dummies(pd.DataFrame(factors).astype(str), drop_first=True, dtype=float)
    reference = sm.OLS(y, np.c_[w, np.ones(len(y)), dummies]).fit(cov_type="HC1")
    assert average.estimate == pytest.approx(reference.params[0], abs=1e-6)
    assert average.std_error == pytest.approx(reference.bse[0], rel=0.02)


def test_fixed_effects_remove_confounding(rng):
    X, y, w = simulate_panel(rng)
    forest = make_causal_forest().fit(X, y, treatment=w, fixed_effects=FACTORS, clusters=PERSON)
    for target in "all", "treated", "control", "overlap":
        assert forest.average_effect(target).estimate == pytest.approx(1, abs=0.2), target
    summary = forest.summary().to_frame().set_index("quantity")
    assert summary.estimate["average effect (all)"] == forest.average_effect().estimate


def test_control_nested_in_clusters_is_absorbed(rng):
    X, y, w = simulate_panel(rng)
    controls = pd.DataFrame({"person": PERSON_NAMES, "year": YEAR})
    forest = make_causal_forest().fit(X, y, treatment=w, controls=controls, clusters=PERSON)
    assert forest.average_effect("overlap").estimate == pytest.approx(1, abs=0.2)


def test_confounding_feature_nested_in_clusters_warns(rng):
    X, y, w = simulate_panel(rng)
    table = pd.DataFrame({"x": X[:, 0], "year": YEAR, "person": PERSON_NAMES})
    with pytest.warns(weald.IdentificationWarning, match="'person'.*fixed_effects"):
        make_causal_forest().fit(table, y, treatment=w, clusters=PERSON)


def test_treatment_collinear_with_fixed_effects_raises(rng):
    X, y, _ = simulate_panel(rng)
    with pytest.raises(ValueError, match=r"treatment.*fixed.effects"):
        make_causal_forest().fit(X, y, treatment=PERSON % 2, fixed_effects=PERSON)


def test_two_way_clustering_matches_statsmodels(rng):
    factors = np.c_[np.divmod(np.arange(3600), 60)]
    cluster_noise = sum(rng.normal(size=(2, 60))[:, factor] for factor in factors.T)
    t, noise = cluster_noise + rng.normal(size=(2, 3600))
    forest = make_causal_forest(model_y=None, model_t=None)
    forest.fit(rng.normal(size=(3600, 2)), t + noise, treatment=t, clusters=factors)
    regression = sm.OLS(t + noise, sm.add_constant(t))
    reference = regression.fit(cov_type="cluster", cov_kwds={"groups": factors})
    assert forest.average_effect("overlap").std_error == pytest.approx(reference.bse[1], rel=0.08)


def test_trial_with_few_clusters_is_unbiased_and_uses_t_critical_values(rng):
    clusters, X = np.arange(600) % 12, rng.normal(size=(600, 3))
    w = clusters < 6
    y = 10 * w + rng.normal(0, 0.1, 600)
    forest = make_causal_forest().fit(X, y, treatment=w, clusters=clusters, propensity=0.5)
    average = forest.average_effect()
    assert average.estimate == pytest.approx(10, abs=0.05)
    critical_value = (average.upper - average.estimate) / average.std_error
    assert critical_value == pytest.approx(stats.t.ppf(0.975, 11), rel=0.01)


def test_duplicate_rows_do_not_reduce_standard_errors(rng):
    X, w = rng.normal(size=(300, 3)), rng.random(300) < 0.5
    y = w + rng.normal(size=300)
    std_errors = [
        make_causal_forest().fit(X[rows], y[rows], treatment=w[rows]).average_effect().std_error
        for rows in (np.arange(300), np.arange(1200) % 300)
    ]
    assert_allclose(*std_errors, rtol=0.15)
