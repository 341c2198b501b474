"""Conformal intervals cover new targets, and their widths follow the noise."""

import pickle
from pathlib import Path

import model_fixtures
import numpy as np
import pytest
from mapie.regression import SplitConformalRegressor
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import weald

RNG = np.random.default_rng(1)
X, X_TEST = RNG.random((1500, 3)), RNG.random((3000, 3))
#: The second feature sets the noise, and does not affect the mean.
Y, Y_TEST = (4 * x[:, 0] + RNG.normal(0, np.where(x[:, 1] > 0.5, 2, 0.5)) for x in (X, X_TEST))


def make_forest(**params):
    defaults = {"n_estimators": 50, "min_samples_leaf": 5, "random_state": 0, "n_jobs": 1}
    return weald.RandomForestRegressor(**defaults | params)


def is_covered(intervals, y):
    return (intervals[..., 0] <= y) & (y <= intervals[..., 1])


@pytest.fixture(scope="module")
def forest():
    return make_forest().fit(X, Y)


@pytest.mark.parametrize(
    "model",
    [
        make_forest(),
        weald.ExtraTreesRegressor(50, max_samples=0.5, min_samples_leaf=5, random_state=0),
        weald.AutoForestRegressor(random_state=0, n_jobs=1),
    ],
    ids=lambda model: type(model).__name__,
)
def test_intervals_cover_and_follow_the_noise(model):
    model.fit(X, Y)
    for level in 0.5, 0.9:
        intervals = model.predict_interval(X_TEST, level)
        assert is_covered(intervals, Y_TEST).mean() == pytest.approx(level, abs=0.03)
    widths, is_noisy = np.ptp(intervals, axis=1), X_TEST[:, 1] > 0.5
    assert widths[is_noisy].mean() > 1.5 * widths[~is_noisy].mean()


def test_calibration_on_few_new_rows_equals_split_conformal():
    """With too few rows for the scale model to split, all widths are equal, as MAPIE's are."""
    model = weald.ExtraTreesRegressor(5, random_state=0).fit(X, Y)
    with pytest.raises(ValueError, match="calibrate_intervals"):
        model.predict_interval(X_TEST)
    model.calibrate_intervals(X_TEST[:5], Y_TEST[:5]).calibrate_intervals(
        X_TEST[5:45], Y_TEST[5:45]
    )
    oracle = SplitConformalRegressor(model).conformalize(X_TEST[5:45], Y_TEST[5:45])
    assert_allclose(model.predict_interval(X[:9]), oracle.predict_interval(X[:9])[1][:, :, 0])


def test_calibration_on_shifted_rows_restores_coverage_and_keeps_predictions():
    model, y = make_forest().fit(X, Y), Y_TEST + 3
    expected = model.predict(X_TEST)
    assert is_covered(model.predict_interval(X_TEST), y).mean() < 0.6
    intervals = model.calibrate_intervals(X_TEST[:1000], y[:1000]).predict_interval(X_TEST[1000:])
    assert is_covered(intervals, y[1000:]).mean() == pytest.approx(0.9, abs=0.03)
    assert_array_equal(model.predict(X_TEST), expected)
    with pytest.raises(ValueError, match="training table"):
        model.calibrate_intervals(X, Y)


def test_coverage_is_weighted_and_zero_weights_drop_rows(rng):
    """No feature identifies the heavy rows, which are the noisy ones."""
    is_heavy, is_heavy_test = rng.random(1500) < 0.3, rng.random(3000) < 0.3
    y, y_test = (rng.normal(0, np.where(each, 5, 1)) for each in (is_heavy, is_heavy_test))
    weights = np.where(is_heavy, 9.0, 1.0)
    y[:300], weights[:300] = 1000, 0
    intervals = make_forest().fit(X, y, weights).predict_interval(X_TEST)
    coverage = np.average(is_covered(intervals, y_test), weights=np.where(is_heavy_test, 9, 1))
    assert coverage == pytest.approx(0.9, abs=0.04)


def test_intervals_cover_new_clusters(rng):
    clusters = np.arange(1500) // 10
    x, y = X[clusters] + X / 1000, rng.normal(size=150)[clusters]
    covered = [
        is_covered(model.predict_interval(X_TEST), rng.normal(size=3000)).mean()
        for model in (make_forest().fit(x, y, clusters=clusters), make_forest().fit(x, y))
    ]
    assert covered[0] == pytest.approx(0.9, abs=0.05)
    assert covered[1] < 0.6


def test_too_few_clusters_give_infinite_intervals():
    assert np.isfinite(
        make_forest().fit(X, Y, clusters=np.arange(1500) % 10).predict_interval(X)
    ).all()
    model = make_forest().fit(X, Y, clusters=np.arange(1500) % 8)
    with pytest.warns(UserWarning, match="at least 9 held-out rows or clusters"):
        assert_array_equal(model.predict_interval(X[:1]), [[-np.inf, np.inf]])


def test_sets_of_duplicates_do_not_count_as_clusters():
    rows = np.tile(np.arange(40), 3)
    model = make_forest().fit(X[rows], Y[rows])
    assert "copies" in str(model)
    assert np.isfinite(model.predict_interval(X_TEST, 0.98)).all()


def test_each_output_has_its_own_intervals():
    intervals = make_forest().fit(X, np.c_[Y, 1e6 * Y**2]).predict_interval(X_TEST)
    assert intervals.shape == (3000, 2, 2)
    covered = is_covered(intervals, np.c_[Y_TEST, 1e6 * Y_TEST**2])
    assert_allclose(covered.mean(axis=0), 0.9, atol=0.03)


@pytest.mark.parametrize("factor", [2.0**-40, 2.0**900])
def test_intervals_have_the_units_of_the_target(forest, factor):
    intervals = make_forest().fit(X, factor * Y).predict_interval(X_TEST)
    assert_allclose(intervals / factor, forest.predict_interval(X_TEST))


def test_intervals_respect_a_bound_that_many_targets_have():
    assert make_forest().fit(X, np.maximum(Y, 0)).predict_interval(X_TEST).min() == 0
    assert_array_equal(make_forest().fit(X[:9], [7] * 9).predict_interval(X[:1], 0.5), [[7, 7]])


def test_sparse_input_gives_the_same_intervals(forest):
    intervals = make_forest().fit(sparse.csr_array(X), Y).predict_interval(sparse.csr_array(X_TEST))
    assert_allclose(intervals, forest.predict_interval(X_TEST))


def test_no_rows_and_a_bad_level(forest):
    assert forest.predict_interval(X[:0]).shape == (0, 2)
    with pytest.raises(ValueError, match="level"):
        forest.predict_interval(X, 90)


def test_calibration_is_saved_and_pickled(tmp_path):
    model = make_forest().fit(X, Y, clusters=np.arange(1500) // 3)
    for _ in range(2):
        model.save(tmp_path / "model")
        for loaded in weald.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
            assert_array_equal(loaded.predict_interval(X[:50]), model.predict_interval(X[:50]))
        model.calibrate_intervals(X_TEST[:200], Y_TEST[:200], X_TEST[:200, 0])


@pytest.mark.parametrize(
    ("name", "method"), [("auto_regressor", "predict_interval"), ("auto", "predict_set")]
)
def test_a_format_1_model_needs_calibration(name, method):
    table, y = model_fixtures.TABLE, model_fixtures.Y
    model = weald.load(Path(__file__).parents[1] / "models" / "format1" / f"{name}.weald")
    with pytest.raises(ValueError, match=rf"{method} needs.*0\.1\.0"):
        getattr(model, method)(table)
    model.calibrate_intervals(table, y > 6 if name == "auto" else y)
    assert getattr(model, method)(table).shape == (80, 2)
