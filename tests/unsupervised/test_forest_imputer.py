"""The values that `ForestImputer` imputes, its out-of-bag errors, and multiple imputation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import KNNImputer

import weald


def make_problem(row_count=400, seed=0, missing_fraction=0.25):
    """Return four noisy measurements of one variable, with and without missing values."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(row_count, 1)) + 0.4 * rng.normal(size=(row_count, 4))
    return truth, np.where(rng.random(truth.shape) < missing_fraction, np.nan, truth)


def make_imputer(**params):
    return weald.ForestImputer(**{"n_estimators": 30, "random_state": 0} | params)


def compute_rmse(truth, masked, imputed):
    return np.sqrt(np.mean((imputed - truth)[np.isnan(masked)] ** 2))


TRUTH, X = make_problem()


def test_new_rows_have_a_low_error_which_the_oob_error_estimates():
    truth, masked = make_problem(4000, seed=1)
    imputer = make_imputer().fit(X)
    imputed = imputer.transform(masked)
    error = compute_rmse(truth, masked, imputed)
    assert error < compute_rmse(truth, masked, KNNImputer().fit(X).transform(masked))
    assert_allclose(imputer.oob_errors_.error.mean(), error, rtol=0.08)
    assert_allclose(imputer.oob_errors_.baseline_error, np.nanstd(X, axis=0))
    assert_array_equal(imputer.oob_errors_.n_missing, np.isnan(X).sum(axis=0))
    assert_array_equal(imputed[~np.isnan(masked)], masked[~np.isnan(masked)])
    assert_array_equal(imputer.transform(masked[:7]), imputed[:7])


def test_oob_errors_of_noise_are_no_lower_than_the_baseline(rng):
    noise = np.where(rng.random((400, 3)) < 0.4, np.nan, rng.normal(size=(400, 3)))
    errors = make_imputer().fit(noise).oob_errors_
    assert (errors.error > errors.baseline_error).all()
    clusters = np.arange(400) // 10
    noise = rng.normal(size=(40, 3))[clusters] + 0.01 * noise
    errors = make_imputer().fit(noise, clusters=clusters).oob_errors_
    assert (errors.error > 0.9 * errors.baseline_error).all()


def test_rounds_stop_when_the_error_stops_falling():
    assert 1 < make_imputer().fit(X).n_iter_ < 10
    assert make_imputer(max_iter=6, min_improvement=-np.inf).fit(X).n_iter_ == 6
    assert make_imputer().fit(np.c_[X[:, 0], TRUTH[:, 1:]]).n_iter_ == 1


def test_a_complete_column_has_a_forest_unless_it_is_skipped():
    row = [[np.nan, 2, 2, 2]]
    assert make_imputer().fit(TRUTH).transform(row)[0, 0] > 1
    imputer = make_imputer(skip_complete=True).fit(TRUTH[:99])
    assert imputer.transform(row)[0, 0] == np.median(TRUTH[:99, 0])


def test_max_categories_limits_the_imputed_categories():
    labels = np.repeat(["a", "b", "c"], [30, 20, 10])
    table = pd.DataFrame({"x": np.unique_inverse(labels).inverse_indices, "label": labels})
    table["id"] = [f"u{index}" for index in range(60)]
    batch = table.iloc[[0, 30, 50]].assign(label=None)
    for count, expected in (3, "abc"), (2, "abb"):
        imputer = make_imputer(max_categories=count, max_features=None).fit(table)
        assert "".join(imputer.transform(batch)["label"]) == expected
    assert_allclose(imputer.oob_errors_.error[1:], [1 / 6, np.nan])


def test_threads_scales_and_zero_weights_change_nothing():
    expected = make_imputer(n_jobs=1).fit_transform(X)
    assert_array_equal(make_imputer(n_jobs=3).fit_transform(X), expected)
    assert_array_equal(make_imputer().fit_transform(X * 2.0**-40), expected * 2.0**-40)
    padded, weights = np.r_[X, X[:50] + 1000], np.repeat([3.0, 0.0], [400, 50])
    assert_array_equal(make_imputer().fit(padded, sample_weight=weights).transform(X), expected)


def test_weights_move_the_imputed_values():
    table = np.c_[np.zeros(400), np.arange(400) % 2 * 10]
    imputer = make_imputer().fit(table, sample_weight=1 + 0.8 * table[:, 1])
    assert_allclose(imputer.transform([[0, np.nan]]), [[0, 9]], atol=0.2)


def test_empty_columns_and_infinite_values_are_kept():
    table = np.c_[X, np.full(400, np.nan)]
    table[:3, 0] = -np.inf
    with pytest.warns(UserWarning, match="no finite value, and are not imputed: 'x4'"):
        imputed = make_imputer().fit_transform(table)
    assert np.isnan(imputed[:, 4]).all()
    assert np.isfinite(imputed[3:, :4]).all()
    assert_array_equal(imputed[:3, 0], -np.inf)


@pytest.mark.parametrize("table", [[[1.0], [np.nan]], [[1.0, 1.0], [np.nan, 1.0]]])
def test_tiny_tables(table):
    assert_array_equal(make_imputer().fit_transform(table), 1)
    assert_array_equal(make_imputer().draw_imputations(table, 2), 1)


def test_drawn_values_are_observed_values_with_the_conditional_distribution(rng):
    x = rng.normal(size=1000)
    table = pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=1000), "z": np.sign(x)})
    table["label"] = np.where(rng.random(1000) < np.where(x > 0, 0.8, 0.2), "a", "b")
    table.loc[:399, "y"], table.loc[600:, "label"] = np.nan, None
    first, second = make_imputer(min_samples_leaf=5).draw_imputations(table, 2)
    assert first["y"].isin(table["y"]).all()
    assert first[400:600].equals(table[400:600])
    assert np.mean(first["y"][:400] != second["y"][:400]) > 0.8
    assert_allclose((first["y"] - 2 * x)[:400].std(), 1, atol=0.15)
    assert_allclose(np.mean((first["label"] == "a")[600:] == (x[600:] > 0)), 0.8, atol=0.08)
    assert first.equals(make_imputer(min_samples_leaf=5).draw_imputations(table, 1)[0])


@pytest.mark.parametrize("name", ["max_iter", "max_categories", "n_estimators", "max_features"])
def test_invalid_parameters_are_named(name):
    with pytest.raises(ValueError, match=name):
        make_imputer(**{name: 0}).fit(X)
