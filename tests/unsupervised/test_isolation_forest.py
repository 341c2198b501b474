"""`IsolationForest`, against scikit-learn's and against path lengths computed from its trees."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.ensemble._iforest import _average_path_length

import weald

X = np.random.default_rng(0).standard_t(4, size=(600, 4))


def compute_scores(X, X_new=None, sample_weight=None, **params):
    model = weald.IsolationForest(random_state=0, **params).fit(X, sample_weight=sample_weight)
    return model.score_samples(X if X_new is None else X_new)


def test_scores_match_those_of_sklearn():
    expected = ensemble.IsolationForest(n_estimators=200, random_state=0).fit(X).score_samples(X)
    scores = compute_scores(X, n_estimators=2000)
    assert abs(np.mean(scores - expected)) < 0.004
    assert np.corrcoef(scores, expected)[0, 1] > 0.99


@pytest.mark.parametrize("bootstrap", [False, True])
def test_scores_follow_from_the_trees_and_their_samples(bootstrap):
    model = weald.IsolationForest(n_estimators=5, max_features=2, bootstrap=bootstrap).fit(X)
    lengths = []
    parts = model.estimators_, model.estimators_samples_, model.estimators_features_
    for tree, rows, features in zip(*parts, strict=True):
        assert (len(rows), len(features), tree.get_depth()) == (256, 2, 8)
        assert (len(set(rows)) < 256) == bootstrap
        assert set(tree.tree_.feature) - {-2} == set(features)
        counts = np.bincount(tree.apply(X[rows]), minlength=tree.tree_.node_count)
        depths = tree.decision_path(X).toarray().sum(axis=1) - 1
        lengths.append(depths + _average_path_length(counts[tree.apply(X)]))
    expected = -(2 ** -(np.mean(lengths, axis=0) / _average_path_length([256])))
    assert_allclose(model.score_samples(X), expected)


def test_contamination_is_the_fraction_of_outliers():
    model = weald.IsolationForest(contamination=0.1)
    assert np.mean(model.fit_predict(X) == -1) == 0.1
    weights = np.where(np.abs(X).max(axis=1) > 2, 1.0, 9.0)
    is_outlier = model.fit_predict(X, sample_weight=weights) == -1
    assert_allclose(np.average(is_outlier, weights=weights), 0.1, atol=0.003)


def test_shap_values_name_the_anomalous_column():
    rows, model = 50 * np.eye(4), weald.IsolationForest().fit(X)
    result = weald.shap_values(model, rows)
    assert_array_equal(result.values.argmin(axis=1), range(4))
    lengths = -np.log2(-model.score_samples(rows))
    assert_allclose(result.values.sum(axis=1) + result.base_values, lengths)
    for method in "impurity", "corrected":
        with pytest.raises(TypeError, match="shap_values"):
            weald.importance(model, X, X[:, 0], method, held_out=True)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X + 1.7e9,
        lambda X: X * 1e-10,
        lambda X: X.astype(np.int64) + 2**60,
        lambda X: X.astype(">f8"),
        lambda X: np.datetime64("2020-01-01") + X.astype("m8[D]"),
        sparse.csr_array,
        lambda X: pa.table(pd.DataFrame(X)),
        pl.DataFrame,
    ],
)
def test_scale_and_storage_change_nothing(convert):
    integers = np.round(3 * X)
    assert_allclose(compute_scores(convert(integers)), compute_scores(integers), atol=0.002)


@pytest.mark.parametrize(
    ("common", "rare"), [(1.0, np.nan), (1.0, -np.inf), (np.nan, np.inf), ("a", "b"), (True, False)]
)
def test_a_rare_value_is_anomalous(common, rare):
    table = pd.DataFrame({"x": [rare] * 6 + [common] * 594})
    assert_array_equal(weald.IsolationForest().fit_predict(table) == -1, np.arange(600) < 6)


def test_a_category_outside_most_samples_is_the_most_anomalous():
    table = pd.DataFrame({"x": ["rare"] + [*"abcdefgh"] * 1000})
    assert compute_scores(table).argmin() == 0


def test_columns_and_categories_are_matched_by_label():
    table = pd.DataFrame({"x": X[:, 0], "text": pd.Categorical([*"aaabbc"] * 100)})
    other = pl.from_pandas(table.astype({"text": str})[["text", "x"]].assign(extra=1))
    assert_array_equal(compute_scores(table, other), compute_scores(table))
    unseen, missing = (table[:5].assign(text=label) for label in ("z", None))
    assert_array_equal(compute_scores(table, unseen), compute_scores(table, missing))
    with pytest.raises(ValueError, match="text"):
        compute_scores(table, table[["x"]])


def test_identifiers_and_empty_columns_are_not_split():
    table = pd.DataFrame({"x": X[:, 0], "id": [f"u{i}" for i in range(600)], "empty": np.nan})
    model = weald.IsolationForest(n_estimators=20).fit(table)
    assert {feature for tree in model.estimators_ for feature in tree.tree_.feature} == {-2, 0}


def test_a_new_missing_value_follows_the_larger_child():
    assert_array_equal(*compute_scores(1.0 * (X[:, :1] > 1), [[np.nan], [0.0]]))


@pytest.mark.parametrize("rows", [X[:1], np.ones((12, 4))])
def test_indistinguishable_rows_are_inliers(rows):
    assert_array_equal(compute_scores(rows, X), -0.5)
    assert compute_scores(rows, X[:0]).shape == (0,)


def test_zero_weights_drop_rows_and_scale_changes_nothing():
    for weights in 1.0 * (X[:, 0] > 0), np.maximum(X[:, 0], 0):
        expected = compute_scores(X[weights > 0], X, weights[weights > 0])
        assert_array_equal(compute_scores(X, X, 4 * weights), expected)


@pytest.mark.parametrize("clusters", [None, np.arange(600) // 3])
def test_rows_are_drawn_in_proportion_to_their_weights(clusters):
    weights = np.where(np.arange(600) % 4 == 0, 9.0, 1.0)
    model = weald.IsolationForest().fit(X, sample_weight=weights, clusters=clusters)
    assert_allclose(np.mean(np.concatenate(model.estimators_samples_) % 4 == 0), 0.75, atol=0.015)


def test_clusters_are_sampled_whole():
    clusters = np.arange(600) % 60
    model = weald.IsolationForest(max_samples=0.25).fit(X, clusters=clusters)
    for rows in model.estimators_samples_:
        assert_array_equal(np.unique_counts(clusters[rows]).counts, [10] * 15)


def test_warm_starts_and_threads_are_bit_identical():
    model = weald.IsolationForest(n_estimators=30, max_features=3, warm_start=True, random_state=0)
    model.fit(X).set_params(n_estimators=100, n_jobs=3).fit(X)
    assert_array_equal(model.score_samples(X), compute_scores(X, max_features=3, n_jobs=1))
    with pytest.warns(UserWarning, match="adds no trees"):
        model.fit(X)
    assert len(model.set_params(n_estimators=110).fit(X[:50]).estimators_features_) == 110
    with pytest.raises(ValueError, match="cannot lower"):
        model.set_params(n_estimators=5).fit(X)


@pytest.mark.parametrize(
    "params",
    [
        {"contamination": 0.6},
        {"contamination": "none"},
        {"max_samples": 1.5},
        {"max_samples": 0},
        {"max_features": 5},
        {"n_estimators": 0},
    ],
)
def test_invalid_parameters_are_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        weald.IsolationForest(**params).fit(X)


def test_max_samples_is_limited_to_the_rows():
    with pytest.warns(UserWarning, match="exceeds the 600 rows"):
        assert weald.IsolationForest(max_samples=1000).fit(X).max_samples_ == 600
