"""Policy trees equal a brute-force search, and read raw tables as other estimators do."""

import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

import weald


def list_splits(column, is_categorical):
    """Yield the left rows of every threshold or subset, with missing values on either side."""
    is_missing, values = np.isnan(column), np.unique(column[~np.isnan(column)])
    if is_categorical:
        choices = itertools.product([False, True], repeat=len(values))
        masks = [np.isin(column, values[list(choice)]) for choice in choices]
    else:
        masks = [column <= value for value in [-np.inf, *values]]
    for mask in masks:
        yield from (mask, mask | is_missing)[: 1 + is_missing.any()]


def search_by_brute_force(X, rewards, depth, min_leaf_size, categorical):
    best = rewards.sum(axis=0).max()
    for feature in range(X.shape[1] if depth else 0):
        for is_left in list_splits(X[:, feature], feature in categorical):
            if min(is_left.sum(), (~is_left).sum()) >= min_leaf_size:
                children = (
                    search_by_brute_force(X[m], rewards[m], depth - 1, min_leaf_size, categorical)
                    for m in (is_left, ~is_left)
                )
                best = max(best, sum(children))
    return best


def sum_rewards(tree, X, rewards):
    return rewards[np.arange(len(rewards)), tree.predict(X)].sum()


@settings(max_examples=40)
@given(
    seed=st.integers(0, 2**32),
    depth=st.sampled_from([1, 2, 2]),
    action_count=st.integers(2, 5),
    min_leaf_size=st.sampled_from([1, 1, 2, 4, 7]),
    categorical=st.sampled_from([[], [2], [1, 2]]),
    has_missing=st.booleans(),
)
def test_reward_equals_brute_force(
    seed, depth, action_count, min_leaf_size, categorical, has_missing
):
    rng = np.random.default_rng(seed)
    row_count = rng.integers(1, 30)
    X = rng.integers([12, 3, 4], size=(row_count, 3)).astype(float)
    X[has_missing & (rng.random(X.shape) < 0.15)] = np.nan
    rewards = rng.normal(size=(row_count, action_count)).round(rng.integers(3))
    weights = rng.choice([0, 1, 1, 2.5], row_count) + (np.arange(row_count) == 0)
    tree = weald.PolicyTree(
        max_depth=depth, min_samples_leaf=min_leaf_size, categorical_features=categorical
    ).fit(X, rewards, weights)
    X, weighted = X[weights > 0], (rewards * weights[:, None])[weights > 0]
    expected = search_by_brute_force(X, weighted, depth, min_leaf_size, categorical)
    assert sum_rewards(tree, X, weighted) == pytest.approx(expected, abs=1e-9)
    leaf_sizes = np.unique(tree.apply(X), return_counts=True)[1]
    assert leaf_sizes.min() >= min(min_leaf_size, len(X))
    assert tree.is_optimal_


@pytest.mark.parametrize("seed", range(8))
def test_subset_of_many_categories_respects_the_leaf_size(seed):
    rng = np.random.default_rng(seed)
    X, rewards = rng.integers(9, size=(60, 1)) * 1.0, rng.normal([0, 0.4], size=(60, 2))
    tree = weald.PolicyTree(max_depth=1, min_samples_leaf=25, categorical_features=[0])
    expected = search_by_brute_force(X, rewards, 1, 25, [0])
    assert sum_rewards(tree.fit(X, rewards), X, rewards) == pytest.approx(expected)


def test_look_ahead_finds_a_rule_of_depth_three_and_never_loses_reward(rng):
    X = rng.integers(10, size=(1500, 4)) * 1.0
    is_best = np.where(X[:, 0] < 3, True, (X[:, 1] < 5) ^ (X[:, 2] < 5))
    rewards = np.c_[~is_best, is_best] + rng.normal(0, 0.1, (1500, 2))
    trees = [weald.PolicyTree(max_depth=depth).fit(X, rewards) for depth in (1, 2, 3, 4)]
    totals = [sum_rewards(tree, X, rewards) for tree in trees]
    assert totals == sorted(totals)
    assert_array_equal(trees[3].predict(X), is_best)
    assert [tree.is_optimal_ for tree in trees] == [True, True, False, False]


@pytest.fixture
def offers(rng):
    X = pd.DataFrame({"age": rng.integers(18, 80, 400), "region": rng.choice([*"nsew"], 400)})
    best = np.where(X["age"] >= 50, "call", np.where(X["region"].isin([*"nw"]), "$mail$", "none"))
    return (
        X,
        pd.DataFrame({name: 1.0 * (best == name) for name in ("none", "$mail$", "call")}),
        best,
    )


def test_labels_and_rules_use_the_names_of_the_tables(offers, close_figures):
    X, rewards, best = offers
    tree = weald.PolicyTree().fit(X, rewards)
    assert_array_equal(tree.predict(pl.from_pandas(X[["region", "age"]])), best)
    lines = [line.split(", n = ")[0] for line in weald.export_text(tree).splitlines()]
    assert lines == [
        "|--- age <= 49.5",
        "|   |--- region in {e, s}: none",
        "|   |--- region in {n, w}: $mail$",
        "|--- age > 49.5: call",
    ]
    assert lines[0] in str(tree)
    texts = [text.get_text() for text in weald.plot_tree(tree).texts]
    assert len(texts) == 5
    assert sum(r"\$mail\$" in text for text in texts) == 1


def test_unseen_and_missing_values_follow_the_larger_child():
    X = pd.DataFrame({"group": [*"aaab"], "x": [0.0, 0, 0, 1]})
    rewards, new = np.eye(2)[[0, 0, 0, 1]], pd.DataFrame({"group": ["z", None], "x": np.nan})
    for column in X:
        tree = weald.PolicyTree().fit(X[[column]], rewards)
        assert_array_equal(tree.predict(new), [0, 0])


@pytest.mark.parametrize("scale", [1e-200, 1e-10, 1e20, 1e200])
def test_units_and_row_offsets_of_rewards_change_no_rule(offers, scale, rng):
    X, rewards, _ = offers
    shifted = (rewards.to_numpy() * 0.1 + rng.normal(0, 1e3, (400, 1))) * scale
    expected = weald.export_text(weald.PolicyTree().fit(X, rewards.to_numpy()))
    assert weald.export_text(weald.PolicyTree().fit(X, shifted, np.full(400, 1.0))) == expected


def test_equal_rewards_give_no_split():
    tree = weald.PolicyTree().fit(np.arange(50.0)[:, None], np.full((50, 3), 7.0))
    assert weald.export_text(tree) == "All rows: 0, n = 50\n"
    assert tree.predict(np.empty((0, 1))).shape == (0,)


def test_threads_and_sparse_input_change_no_rule(rng):
    X = rng.normal(size=(800, 6)) * (rng.random((800, 6)) < 0.5)
    rewards = rng.normal(size=(800, 4))
    expected = weald.export_text(weald.PolicyTree(n_jobs=1).fit(X, rewards))
    assert (
        weald.export_text(weald.PolicyTree(n_jobs=3).fit(sparse.csr_array(X), rewards)) == expected
    )


def test_bins_limit_the_thresholds_to_quantiles():
    X = np.arange(100.0)[:, None]
    tree = weald.PolicyTree(max_bins=4).fit(X, np.eye(2)[(X[:, 0] > 27) * 1])
    assert_array_equal(tree.predict(X), X[:, 0] >= 25)
    assert not tree.is_optimal_


def test_root_on_many_categories_is_reported_as_approximate(rng):
    X = pd.DataFrame({"city": rng.integers(30, size=600).astype(str), "x": rng.random(600)})
    X["city"] = "c" + X["city"]
    is_best = (X["city"].str.len() == 2) & (X["x"] > 0.5)
    tree = weald.PolicyTree().fit(X, np.eye(2)[is_best * 1])
    assert_array_equal(tree.predict(X), is_best)
    assert not tree.is_optimal_


def test_saved_and_pickled_trees_predict_the_same(offers, tmp_path):
    X, rewards, best = offers
    tree = weald.PolicyTree().fit(X, rewards)
    tree.save(tmp_path / "policy.weald")
    for loaded in weald.load(tmp_path / "policy.weald"), pickle.loads(pickle.dumps(tree)):
        assert_array_equal(loaded.predict(X), best)
        assert str(loaded) == str(tree)


def test_search_that_would_take_days_is_refused(rng):
    with pytest.raises(ValueError, match=r"days.*max_depth=1.*max_bins"):
        weald.PolicyTree().fit(rng.random((1000, 400)), rng.random((1000, 400)))


@pytest.mark.parametrize(
    ("rewards", "params", "message"),
    [
        (np.ones(9), {}, "a column for each action"),
        (np.ones((8, 2)), {}, "rewards has 8 rows"),
        (np.full((9, 2), np.nan), {}, "rewards contains NaN"),
        (np.ones((9, 2)), {"max_depth": 33}, "max_depth must be 1 to 32"),
        (np.ones((9, 2)), {"max_bins": 1}, "max_bins must be at least 2"),
    ],
)
def test_invalid_input_is_refused_by_name(rewards, params, message):
    with pytest.raises(ValueError, match=message):
        weald.PolicyTree(**params).fit(np.arange(9.0)[:, None], rewards)


@pytest.mark.parametrize("method", [None, "impurity"])
def test_importance_refers_to_export_text(method):
    tree = weald.PolicyTree().fit([[0], [1]], np.eye(2))
    with pytest.raises(TypeError, match=r"no importance.*export_text"):
        weald.importance(tree, method=method)
