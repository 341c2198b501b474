"""Causal and instrumental forests recover known effects from every supported form of input."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from step_data import EFFECT, ERROR, OUTCOME, X_QUERY, K, W, X, make_causal_forest

import weald

#: The treatment received under one-sided noncompliance with W. It is confounded with ERROR.
UPTAKE = W * (np.random.default_rng(3).random(600) < expit(1.5 + 5 * ERROR))
TREATMENTS = {weald.CausalForest: W, weald.InstrumentalForest: UPTAKE}

parametrize_forests = pytest.mark.parametrize("forest_class", TREATMENTS)
allow_poor_overlap = pytest.mark.filterwarnings("ignore:poor overlap:weald.IdentificationWarning")


def fit_forest(forest_class, y=None, treatment=None, instrument=W, X=X, **arguments):
    default_treatment = TREATMENTS[forest_class]
    y = default_treatment * EFFECT + ERROR if y is None else y
    arguments["treatment"] = default_treatment if treatment is None else treatment
    if forest_class is weald.InstrumentalForest:
        arguments["instrument"] = instrument
    return make_causal_forest(forest_class).fit(X, y, **arguments)


def collect_estimates(forest):
    """Return a row of estimates and a row of standard errors: X_QUERY's, then the average's."""
    effects, average = forest.effect(X_QUERY), forest.average_effect()
    return np.array(
        [[*effects.estimate, average.estimate], [*effects.std_error, average.std_error]]
    )


@parametrize_forests
def test_step_in_the_effect_is_recovered(forest_class):
    forest = fit_forest(forest_class)
    estimates, std_errors = collect_estimates(forest)
    assert_allclose(estimates, [1, 3, 2], atol=0.15)
    assert ((std_errors > 0.01) & (std_errors < 0.15)).all()
    assert_array_equal(forest.predict(X_QUERY), estimates[:2])
    assert_array_equal(forest.effect().estimate, forest.oob_prediction_)
    assert np.abs(forest.predict() - EFFECT).mean() < 0.15
    assert forest.feature_importances_[0] > 0.9
    unpickled = pickle.loads(pickle.dumps(forest))
    assert_array_equal(collect_estimates(unpickled), [estimates, std_errors])


@parametrize_forests
def test_estimates_are_equivariant_to_shifts_and_scales(forest_class):
    def estimate_effects(*arguments, **keywords):
        return collect_estimates(fit_forest(forest_class, *arguments, **keywords))

    t = TREATMENTS[forest_class]
    y, expected = t * EFFECT + ERROR, estimate_effects()
    assert_allclose(estimate_effects(y + 1e9), expected, atol=1e-5)
    for scale in 1e-10, 1e20:
        assert_allclose(estimate_effects(y * scale), expected * scale, rtol=1e-8)
    assert_allclose(estimate_effects(y, t + 20000), expected, rtol=1e-8)
    assert_allclose(estimate_effects(y, t * -1e-8), expected * [[-1e8], [1e8]], rtol=1e-8)
    assert_allclose(estimate_effects(y, t == 1, instrument=-3 * W), expected, rtol=1e-8)
    assert_allclose(estimate_effects(sample_weight=np.full(600, 1e-9)), expected, rtol=1e-8)
    assert_array_equal(estimate_effects(np.full(600, 7)), 0)


@parametrize_forests
def test_zero_weight_is_equivalent_to_dropping_the_row(forest_class):
    def insert_two_rows(values, fill_value):
        return np.insert(values, [0, 9], fill_value, axis=0)

    t = TREATMENTS[forest_class]
    forest = fit_forest(
        forest_class,
        y=insert_two_rows(t * EFFECT + ERROR, 1e3),
        treatment=insert_two_rows(t, 5),
        instrument=insert_two_rows(W, 5),
        X=insert_two_rows(X, 3),
        sample_weight=insert_two_rows(np.ones(600), 0),
    )
    expected = collect_estimates(fit_forest(forest_class))
    assert_allclose(collect_estimates(forest), expected, rtol=1e-8)


@parametrize_forests
def test_sparse_matrices_and_data_frames(forest_class):
    forest = fit_forest(forest_class, X=sparse.csr_array(X))
    expected = collect_estimates(fit_forest(forest_class))
    assert_allclose(collect_estimates(forest), expected, rtol=1e-8)
    table = pd.DataFrame({"side": np.where(K < 30, "low", None), "noise": X[:, 1]})
    X_query = pl.DataFrame({"noise": [0, 0], "side": ["low", None]})
    assert_allclose(fit_forest(forest_class, X=table).predict(X_query), [1, 3], atol=0.15)


def test_multiple_arms_outcomes_and_continuous_treatments(rng):
    X, X_query = rng.random((3000, 3)), [[0.1, 0.5, 0.5], [0.9, 0.5, 0.5]]
    arm, step = rng.choice(["control", "a", "b"], 3000), X[:, 0] > 0.5
    y = (arm == "a") * step + (arm == "b") * 2 + rng.normal(0, 0.2, 3000)
    outcomes = pd.DataFrame({"y": y, "cents": 100 * y})
    forest = make_causal_forest(baseline="control").fit(X, outcomes, treatment=arm)
    assert forest.arms_ == ["control", "a", "b"]
    expected = [[[0] * 2, [2] * 2], [[1] * 2, [2] * 2]]
    assert_allclose(forest.predict(X_query) / [1, 100], expected, atol=0.1)
    average = forest.average_effect()
    assert average.names == ["a, y", "a, cents", "b, y", "b, cents"]
    assert_allclose(average.estimate[:, 0], [0.5, 2], atol=0.05)

    ordered = pd.Categorical(arm, ["control", "b", "a"], ordered=True)
    propensity = dict.fromkeys(["a", "b", "control"], 1 / 3)
    forest = make_causal_forest().fit(X, y, treatment=ordered, propensity=propensity)
    assert_allclose(forest.average_effect().estimate, [2, 0.5], atol=0.05)

    treatments = rng.normal(size=(3000, 2)) @ [[1, 500], [0, 1000]] + X[:, :1]
    y = treatments[:, 0] * step + treatments[:, 1] / 500 + rng.normal(0, 0.2, 3000)
    instruments = treatments + rng.normal(size=(3000, 2)) * [0.5, 500]
    for forest_class in TREATMENTS:
        forest = fit_forest(forest_class, y, treatments, instruments, X)
        assert_allclose(forest.predict(X_query) * [1, 1000], [[0, 2], [1, 2]], atol=0.15)
        assert_allclose(forest.average_effect().estimate * [1, 1000], [0.5, 2], atol=0.05)


@allow_poor_overlap
@pytest.mark.parametrize(
    "models",
    [
        {},
        {"model_y": LinearRegression(), "model_t": LinearRegression()},
        {"model_t": make_pipeline(StandardScaler(), LogisticRegression()), "model_y": None},
    ],
)
def test_controls_remove_confounding(rng, models):
    X = pd.DataFrame({"x": rng.random(4000)})
    confounder = pd.Series(rng.normal(size=4000), name="c")
    w = rng.random(4000) < expit(confounder)
    y, weights = w + confounder + rng.normal(0, 0.3, 4000), rng.uniform(1, 2, 4000)
    assert make_causal_forest(**models).fit(X, y, treatment=w).average_effect().lower > 1.5
    forest = make_causal_forest(**models).fit(X, y, weights, treatment=w, controls=confounder)
    assert forest.average_effect().estimate == pytest.approx(1, abs=0.1)
    assert forest.n_features_in_ == 1


def test_custom_nuisance_model_is_cross_fitted_by_cluster():
    y = np.random.default_rng(0).normal(size=60)[K]
    forest = make_causal_forest(model_y=KNeighborsRegressor(1))
    forest.fit(K[:, None], y, treatment=W, clusters=K)
    # A nearest-neighbor model that was trained on a row's cluster would predict its exact outcome.
    assert not np.isclose(forest.expected_y_, y).any()
    assert np.std(forest.doubly_robust_scores()) > 1


def test_standard_errors_are_infinite_only_where_overlap_fails():
    w = np.where(K < 30, W, 1)
    with pytest.warns(weald.IdentificationWarning, match="overlap"):
        forest = fit_forest(weald.CausalForest, w * EFFECT + ERROR, w)
    with pytest.warns(weald.IdentificationWarning, match="overlap"):
        effects = forest.effect(X)
    assert np.isinf(effects.std_error[K >= 32]).all()
    assert (effects.std_error[K < 25] < 0.2).all()
    with pytest.warns(weald.IdentificationWarning, match="overlap"):
        assert forest.average_effect().upper == np.inf
    for average in forest.average_effect("overlap"), forest.average_effect(subset=K < 20):
        assert 0.8 < average.lower < 1 < average.upper < 1.2


@pytest.mark.parametrize(
    ("forest_class", "arguments", "pattern"),
    [
        (weald.CausalForest, {"treatment": np.arange(600) < 2}, "overlap"),
        (weald.CausalForest, {"treatment": K >= 30}, "overlap"),
        (weald.CausalForest, {"treatment": K < 3, "clusters": K}, "overlap"),
        (weald.InstrumentalForest, {"instrument": np.arange(600) // 2 % 2}, "instrument|overlap"),
    ],
)
def test_unidentified_design_has_no_finite_standard_error(forest_class, arguments, pattern):
    with pytest.warns(weald.IdentificationWarning, match=pattern):
        _, std_errors = collect_estimates(fit_forest(forest_class, **arguments))
    assert not np.isfinite(std_errors).any()


@pytest.mark.parametrize("arguments", [{}, {"propensity": np.where(K < 30, 0.5, 1)}])
def test_lack_of_overlap_in_controls_is_detected(arguments):
    w = np.where(K < 30, W, 1)
    with pytest.warns(weald.IdentificationWarning, match="overlap"):
        average = fit_forest(
            weald.CausalForest, w * EFFECT + ERROR, w, X=X[:, 1:], controls=K, **arguments
        ).average_effect()
    assert average.std_error == np.inf


@allow_poor_overlap
def test_controls_may_have_the_same_column_names_as_features(rng):
    X, controls = pd.DataFrame(rng.normal(size=(2000, 2))), pd.DataFrame(rng.normal(size=(2000, 2)))
    w = rng.random(2000) < expit(X[0] + controls[0])
    forest = make_causal_forest(model_y=LinearRegression(), model_t=LogisticRegression())
    forest.fit(X, w + X[0] + controls[0], treatment=w, controls=controls)
    assert forest.average_effect().estimate == pytest.approx(1, abs=0.05)


def test_rare_randomized_treatment_is_identified(rng):
    X, w = rng.random((5000, 5)), rng.random(5000) < 0.01
    forest = make_causal_forest().fit(X, w + rng.normal(size=5000), treatment=w)
    assert not forest.overlap().unidentified.any()


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"treatment": np.ones(600)}, "treatment is constant"),
        ({"treatment": ["a"] * 600}, "treatment is constant"),
        ({"instrument": np.zeros(600)}, "instrument is constant"),
        ({"treatment": np.c_[W, 2 * W]}, "treatment.*collinear"),
        ({"treatment": X[:, 1:3]}, "one instrument"),
        ({"treatment": np.r_[np.nan, W[1:]]}, "treatment.*NaN"),
        ({"treatment": [None, *np.where(W[1:], "a", "b")]}, "treatment.*missing"),
        ({"treatment": W[1:]}, "treatment.*599"),
        ({"controls": W[1:]}, "controls.*599"),
        ({"instrument_propensity": 1.5}, "instrument_propensity.*probabilities"),
        ({"instrument_propensity": 1.0}, "instrument_propensity.*overlap"),
        ({"instrument_propensity": 0.2}, "instrument_propensity.*constant"),
        ({"sample_weight": np.zeros(600)}, "sample_weight"),
    ],
)
def test_invalid_argument_raises_and_is_named(arguments, pattern):
    with pytest.raises(ValueError, match=pattern):
        fit_forest(weald.InstrumentalForest, **arguments)


def test_propensity_of_the_wrong_arm_raises(rng):
    propensity = np.where(K < 30, 0.2, 0.8)
    arms = np.where(rng.random(600) < propensity, "drug", "placebo")
    with pytest.raises(ValueError, match=r"propensity.*'drug'"):
        make_causal_forest().fit(X, ERROR, treatment=arms, propensity=1 - propensity)
    forest = make_causal_forest().fit(X, ERROR, treatment=arms, propensity=propensity)
    assert_allclose(forest.propensity_, propensity)


@pytest.mark.parametrize("make_table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_propensity_columns_are_matched_to_arms_by_name(rng, make_table):
    propensity = np.where(K < 30, 0.2, 0.8)
    arms = np.where(rng.random(600) < propensity, "drug", "placebo")
    table = make_table({"drug": propensity, "placebo": 1 - propensity})
    forest = make_causal_forest().fit(X, ERROR, treatment=arms, propensity=table)
    assert_allclose(forest.propensity_, propensity)


@pytest.mark.parametrize("name", ["y", "treatment", "controls", "clusters", "sample_weight"])
def test_column_name_instead_of_values_raises(name):
    with pytest.raises(TypeError, match=rf"\b{name} .*'age'"):
        fit_forest(weald.CausalForest, **{name: "age"})


@pytest.mark.parametrize("index", [range(600), [f"row {number}" for number in range(600)]])
def test_reordered_pandas_index_raises(index):
    table = pd.DataFrame({"k": K, "y": OUTCOME, "w": W}, index)
    features, reordered = table[["k"]], table.sort_values("k")
    with pytest.raises(ValueError, match=r"\by .*index"):
        weald.DecisionTreeRegressor().fit(features, reordered.y)
    for model in weald.DecisionTreeRegressor(), weald.DecisionTreeClassifier():
        model.fit(features, table.w)
        with pytest.raises(ValueError, match=r"\by .*index"):
            model.score(features, reordered.w)
    with pytest.raises(ValueError, match=r"treatment.*index"):
        make_causal_forest().fit(features, table.y, treatment=reordered.w)
    forest = make_causal_forest().fit(features, table.y, treatment=table.w)
    forest = pickle.loads(pickle.dumps(forest))
    with pytest.raises(ValueError, match=r"subset.*index"):
        forest.average_effect(subset=reordered.k < 30)
    with pytest.raises(ValueError, match=r"covariates.*index"):
        forest.best_linear_projection(reordered[["k"]])
    # An index with different labels is matched by position.
    assert forest.rate(table.k).estimate == forest.rate(table.k.set_axis(range(1, 601))).estimate


def test_results_that_the_sampling_scheme_does_not_support_raise():
    with pytest.raises(ValueError, match="max_samples"):
        make_causal_forest(max_samples=0.8).fit(X, OUTCOME, treatment=W)
    forest = make_causal_forest(max_samples=1.0, group_size=1).fit(X, OUTCOME, treatment=W)
    assert_allclose(forest.predict(X_QUERY), [1, 3], atol=0.15)
    with pytest.raises(ValueError, match="group_size"):
        forest.effect(X)
    for out_of_bag_method in forest.predict, forest.average_effect:
        with pytest.raises(ValueError, match="max_samples"):
            out_of_bag_method()
