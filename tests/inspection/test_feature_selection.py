"""`select_features` finds the relevant features, and rarely selects noise."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from step_data import X, Y

import weald

FOREST = weald.RandomForestRegressor(10, random_state=0)


def test_relevant_columns_of_a_raw_table_are_selected(rng, tmp_path, close_figures):
    x, codes = rng.normal(size=300), rng.integers(4, size=300)
    table = pd.DataFrame({"x": x, "copy": x + rng.normal(0, 0.1, 300), "empty": np.nan})
    table = table.assign(text=np.array([*"abcd"])[codes], id=[f"u{i}" for i in range(300)])
    labels = np.where(x + 2 * (codes % 2) > 1, "high", "low")
    forest = weald.RandomForestClassifier(30, class_weight="balanced", random_state=0)
    result = weald.select_features(forest, table, labels)
    assert result.selected == ["x", "copy", "text"]
    assert_array_equal(result.p_values[[0, 2]], [1 / 30, 1])
    assert len(result.plot(top=3).containers[0]) == 3
    assert not hasattr(forest, "n_features_in_")
    result.save(tmp_path / "result")
    from_polars = weald.select_features(forest, pl.from_pandas(table), labels)
    for other in from_polars, weald.load(tmp_path / "result"), pickle.loads(pickle.dumps(result)):
        assert other.to_frame().equals(result.to_frame())


@pytest.mark.parametrize("design", ["correlated", "categories", "clusters", "duplicates"])
def test_noise_is_rarely_selected(design):
    selection_count = 0
    for seed in range(20):
        rng, groups = np.random.default_rng(seed), np.arange(80) // 5
        X, y, clusters = rng.normal(size=(80, 4)), rng.normal(size=80), None
        if design == "correlated":
            X += 2 * X[:, :1]
        elif design == "categories":
            X = pd.DataFrame(X).assign(code=pd.Categorical(rng.integers(40, size=80)))
        elif design == "clusters":
            X, y, clusters = X[groups], y[groups] + 0.1 * y, groups
        else:
            X, y = X[groups], y[groups]
        result = weald.select_features(
            FOREST, X, y, clusters=clusters, n_shuffles=19, random_state=seed
        )
        selection_count += result.support.any()
    assert selection_count <= 2


def test_storage_threads_and_zero_weights_change_nothing():
    expected = weald.select_features(FOREST, X, Y)
    assert expected.selected == ["x0"]
    assert weald.select_features(FOREST, sparse.csr_array(X), Y * 1e-10).selected == ["x0"]
    forest = weald.RandomForestRegressor(10, n_jobs=3)
    weights, options = np.repeat([2.0, 0.0], [600, 50]), {"random_state": 0}
    padded = np.r_[X, X[:50]], np.r_[Y, np.full(50, 1000)]
    result = weald.select_features(forest, *padded, sample_weight=weights, **options)
    assert_array_equal(result.importances, expected.importances)
    assert weald.select_features(FOREST, X, 0 * Y + 7).selected == []


def test_monotonic_constraints_apply():
    forest = weald.RandomForestRegressor(10, monotonic_cst=[-1, 0, 0, 0], random_state=0)
    assert "x0" not in weald.select_features(forest, X, Y).selected


def test_invalid_arguments_are_named():
    with pytest.raises(TypeError, match="not QuantileForest"):
        weald.select_features(weald.QuantileForest(), X, Y)
    with pytest.raises(ValueError, match="bootstrap=True"):
        weald.select_features(weald.ExtraTreesRegressor(2), X, Y)
    with pytest.raises(ValueError, match="n_shuffles"):
        weald.select_features(FOREST, X, Y, alpha=0.01)
    with pytest.raises(ValueError, match="y has 599 rows"):
        weald.select_features(FOREST, X, Y[1:])


def test_overflowing_importances_are_rejected():
    with pytest.raises(ValueError, match="rescale y"):
        weald.select_features(FOREST, X, Y * 1e200)
