"""Generalized trees match EconML's, and forest weights reproduce the predictions."""

import numpy as np
import pytest
from econml import grf
from numpy.testing import assert_allclose, assert_array_equal
from step_data import OUTCOME, X_QUERY, K, W, X, Y, make_causal_forest, make_forest

import weald

SINGLE_TREE_PARAMS = {
    "n_estimators": 1,
    "max_samples": 1.0,
    "max_features": None,
    "honest": False,
    "min_samples_leaf": 12,
}
WEALD_PARAMS = {
    "group_size": 1,
    "min_balance": 0,
    "min_samples_arm": 0,
    "model_y": None,
    "model_t": None,
}
ECONML_PARAMS = {"inference": False, "subforest_size": 1, "min_balancedness_tol": 0.5}


@pytest.mark.parametrize("criterion", ["het", "mse"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("has_instrument", [True, False])
@pytest.mark.parametrize("treatment_count", [1, 2])
def test_single_tree_matches_econml(rng, criterion, fit_intercept, has_instrument, treatment_count):
    X, z = rng.random((300, 3), np.float32), rng.normal(size=(300, treatment_count))
    t = z + rng.normal(0.2, 0.4, z.shape)
    t /= t.std(axis=0)
    y = np.sum(t * 3 * X[:, :treatment_count], axis=1) + X[:, 2] + rng.normal(size=300)
    params = SINGLE_TREE_PARAMS | {"criterion": criterion, "fit_intercept": fit_intercept}
    if has_instrument:
        model = weald.InstrumentalForest(**params, **WEALD_PARAMS, model_z=None)
        model.fit(X, y, treatment=t, instrument=z)
        reference = grf.CausalIVForest(**params, **ECONML_PARAMS).fit(X, t, y, Z=z)
    else:
        model = weald.CausalForest(**params, **WEALD_PARAMS).fit(X, y, treatment=t)
        reference = grf.CausalForest(**params, **ECONML_PARAMS).fit(X, t, y)
    assert len(np.unique(model.apply(X))) > 10
    assert_allclose(model.predict(X), reference.predict(X).squeeze(), rtol=1e-7)
    assert_allclose(model.feature_importances_, reference.feature_importances_, atol=1e-6)


def test_moment_forest_with_causal_moments_matches_causal_forest():
    design = np.column_stack([W, np.ones(600)])
    reference = make_causal_forest(
        model_y=None, model_t=None, refine=False, min_samples_arm=0, min_samples_leaf=20
    ).fit(X, OUTCOME, treatment=W)
    for scales in np.ones(2), np.array([1e-9, 1e12]):
        alpha = design * OUTCOME[:, None] * scales
        jacobian = (design * scales)[:, :, None] * design[:, None, :]
        model = make_causal_forest(weald.MomentForest, n_relevant=1, min_samples_leaf=20)
        model.fit(X, alpha, jacobian=jacobian)
        for X_query in X_QUERY, None:
            expected = reference.effect(X_query).to_frame()
            assert_allclose(model.effect(X_query).to_frame(), expected, rtol=1e-7)


def test_singular_jacobian_gives_nan_and_warns():
    model = make_causal_forest(weald.MomentForest).fit(X, np.c_[Y, Y], jacobian=np.ones((2, 2)))
    with pytest.warns(weald.IdentificationWarning, match="singular"):
        assert np.isnan(model.predict(X_QUERY)).all()


def test_jacobian_of_the_wrong_shape_raises():
    with pytest.raises(ValueError, match=r"jacobian.*shape"):
        make_causal_forest(weald.MomentForest).fit(X, np.c_[Y, Y], jacobian=np.ones((600, 3, 3)))


@pytest.mark.parametrize("params", [{}, {"honest": True}, {"honest": True, "bootstrap": False}])
def test_forest_weights_reproduce_regression_predictions(rng, params):
    y = Y + rng.normal(size=600)
    model = make_forest(**params).fit(X, y, rng.random(600), clusters=K)
    assert_allclose(model.forest_weights(X_QUERY, X) @ y, model.predict(X_QUERY))
    with pytest.raises(ValueError, match="training"):
        model.forest_weights(X_QUERY, X[::-1])


def test_forest_weights_reproduce_effects(rng):
    model = make_causal_forest(model_y=None, model_t=None)
    model.fit(X, OUTCOME, rng.random(600), treatment=W, clusters=K)
    weights = model.forest_weights(None, X).toarray()
    assert not weights[K[:, None] == K].any()
    assert_allclose([np.polyfit(W, OUTCOME, 1, w=row**0.5)[0] for row in weights], model.predict())


def test_honest_splits_are_independent_of_estimation_sample_targets(rng):
    features, y = np.c_[X, rng.integers(9, size=600)], rng.normal(size=600)
    model = make_forest(n_estimators=1, honest=True, bootstrap=False, categorical_features=[4])
    leaves = model.fit(features, y).apply(features)
    is_estimation_row = model.forest_weights(features, features).sum(axis=0) > 0
    assert is_estimation_row.sum() == 300
    model.fit(features, np.where(is_estimation_row, 100 * K, y))
    assert_array_equal(model.apply(features), leaves)
    assert model.predict(features).mean() > 1000
