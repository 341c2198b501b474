"""Local linear forests equal weighted ridge regressions, and remove the bias of local means."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import weald

RNG = np.random.default_rng(0)
X = RNG.random((1200, 4))


def compute_mean(X):
    return np.log1p(np.exp(6 * X[:, 0] - 3)) + 2 * X[:, 1] * X[:, 2]


Y = compute_mean(X) + RNG.normal(0, 0.3, 1200)
TRAIN, TEST = slice(700), slice(700, None)


def fit_forest(X=X[TRAIN], y=Y[TRAIN], sample_weight=None, tree_count=100, **params):
    return weald.LocalLinearForest(tree_count, random_state=0, **params).fit(X, y, sample_weight)


@pytest.fixture(scope="module")
def forest():
    return fit_forest(tree_count=500)


def solve_ridge(weights, x, penalty):
    design = np.c_[np.ones(700), X[TRAIN] - x]
    gram = design.T @ (design * weights[:, None])
    inverse = np.linalg.inv(gram + penalty * np.diag(np.r_[0, gram.diagonal()[1:]]))
    coefficients = inverse @ design.T @ (weights * Y[TRAIN])
    return coefficients[0]


@pytest.mark.parametrize("min_samples_leaf", [1, 150])
@pytest.mark.parametrize("penalty", [0, 0.1])
def test_prediction_is_the_intercept_of_a_weighted_ridge_regression(min_samples_leaf, penalty, rng):
    params = {"penalty": penalty, "min_samples_leaf": min_samples_leaf, "honest": False}
    forest = fit_forest(sample_weight=rng.uniform(0.2, 2, 700), **params)
    for rows, predictions in (X[TEST][:9], forest.predict(X[TEST])), (None, forest.oob_prediction_):
        weights, points = (
            forest.forest_weights(rows, X[TRAIN]).toarray(),
            X if rows is None else rows,
        )
        expected = [solve_ridge(weights[index], points[index], penalty) for index in range(9)]
        assert_allclose(predictions[:9], expected, rtol=1e-6)


def test_selected_penalty_has_the_lowest_out_of_bag_error():
    forest, errors = (
        fit_forest(),
        {p: fit_forest(penalty=p).oob_error_ for p in (1e-4, 0.01, 0.03, 0.1, 1)},
    )
    assert forest.oob_error_ == pytest.approx(fit_forest(penalty=forest.penalty_).oob_error_)
    assert forest.oob_error_ <= min(errors.values()) + 1e-12


def test_error_is_far_below_that_of_a_random_forest(forest):
    baseline = weald.RandomForestRegressor(random_state=0).fit(X[TRAIN], Y[TRAIN])
    errors = [
        np.std(model.predict(X[TEST]) - compute_mean(X[TEST])) for model in (forest, baseline)
    ]
    assert errors[0] < 0.6 * errors[1]


@pytest.mark.parametrize(
    "params",
    [
        {"n_estimators": 300},
        {"n_estimators": 1000, "max_depth": 1, "min_balance": 0.45, "honest": False},
    ],
)
def test_standard_errors_match_the_variation_over_samples(rng, params):
    results = []
    for seed in range(40):
        rows = rng.random((600, 4))
        forest = weald.LocalLinearForest(penalty=0.01, oob_score=False, random_state=seed, **params)
        forest.fit(rows, compute_mean(rows) + rng.normal(0, 0.3, 600))
        results.append([forest.predict(X[:20]), forest.predict_std(X[:20])])
    predictions, std_errors = np.moveaxis(results, 1, 0)
    assert 0.8 < np.sqrt(np.mean(std_errors**2) / predictions.var(axis=0, ddof=1).mean()) < 1.3


def test_units_of_features_and_outcome_change_nothing():
    scales, offsets = np.array([1e-10, 1e8, 1, 1e100]), np.array([0, 0, 1e5, 0])
    forest, scaled = fit_forest(), fit_forest(X[TRAIN] * scales + offsets, Y[TRAIN] * 1e20)
    rows = X[TEST] * scales + offsets
    assert_allclose(scaled.predict(rows) / 1e20, forest.predict(X[TEST]), atol=0.02)
    assert np.median(abs(scaled.predict(rows) / 1e20 - forest.predict(X[TEST]))) < 1e-8
    assert np.median(scaled.predict_std(rows) / forest.predict_std(X[TEST])) == pytest.approx(1e20)


def test_linear_outcome_is_exact_with_missing_values_and_categories(rng):
    table = pd.DataFrame({"x": rng.random(600), "group": rng.choice([*"abc"], 600), "same": 1.0})
    table["copy"] = table["x"]
    table.loc[::7, ["x", "copy"]] = np.nan
    y = 3 * table["x"].fillna(2)
    forest = fit_forest(table, y)
    assert forest.linear_features_ == ["x", "same", "copy"]
    assert_allclose(forest.predict(table), y, atol=0.01)
    new = pd.DataFrame({"x": [1.1], "group": "z", "same": np.nan, "copy": 1.1})
    assert forest.predict(new) == pytest.approx(3.3, abs=0.02)
    dependence = weald.partial_dependence(
        fit_forest(table[["x"]], y), table[:5], "x", grid=[0.2, 0.7]
    )
    assert_allclose(dependence.average.ravel(), [0.6, 2.1], atol=0.01)


def test_without_linear_features_it_predicts_the_weighted_mean():
    forest = fit_forest(linear_features=[])
    assert_allclose(forest.predict(X[TEST]), forest.forest_weights(X[TEST], X[TRAIN]) @ Y[TRAIN])


def test_wide_table_uses_the_most_important_columns(rng):
    wide = rng.random((400, 80))
    forest = fit_forest(wide, wide[:, 70] + wide[:, 5])
    assert len(forest.linear_features_) == 32
    assert {5, 70} <= set(forest.linear_features_)


def test_threads_warm_start_and_saving_change_no_prediction(forest, tmp_path):
    forest.save(tmp_path / "local.weald")
    extended = (
        fit_forest(warm_start=True, n_jobs=1).set_params(n_estimators=500).fit(X[TRAIN], Y[TRAIN])
    )
    for other in extended, weald.load(tmp_path / "local.weald"), pickle.loads(pickle.dumps(forest)):
        assert_array_equal(other.predict(X[TEST]), forest.predict(X[TEST]))
        assert_array_equal(other.predict_std(X[:5]), forest.predict_std(X[:5]))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"linear_features": ["group"]}, r"linear_features cannot have \['group'\]"),
        ({"linear_features": ["z"]}, "linear_features: X has no column 'z'"),
        ({"penalty": -1}, "penalty must be from 0"),
        ({"penalty": "auto"}, "penalty must be a number, or"),
        ({"max_samples": 1.0, "group_size": 1}, "needs out-of-bag rows"),
    ],
)
def test_invalid_parameter_is_refused_by_name(params, message):
    with pytest.raises(ValueError, match=message):
        fit_forest(pd.DataFrame({"x": X[:40, 0], "group": [*"ab"] * 20}), Y[:40], **params)


def test_twelve_rows_give_finite_predictions_with_infinite_errors():
    forest = fit_forest(X[:12], Y[:12])
    assert np.isfinite(forest.predict(X[TEST])).all()
    assert np.isinf(forest.predict_std(X[TEST])).all()
