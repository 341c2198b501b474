"""Duplicate rows are detected and sampled together, and repeats that occur by chance are not."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import ensemble
from sklearn.datasets import make_friedman1
from sklearn.metrics import roc_auc_score

import weald

X, X_TEST = (make_friedman1(2000, 5, random_state=seed)[0] for seed in (0, 1))


def parse_duplicate_count(model):
    """Return the number of duplicate rows that the model's summary reports, or 0."""
    match = re.search(r"([\d,]+) (rows are (copies|duplicates)|duplicate rows)", str(model))
    return int(match[1].replace(",", "")) if match else 0


@pytest.mark.filterwarnings("ignore:.*constant:UserWarning")
@pytest.mark.parametrize("copy_count", [2, 18, 200])
def test_duplicates_do_not_inflate_oob_results(copy_count, rng):
    indices = rng.permutation(np.arange(300).repeat(copy_count))
    X, y = rng.random((300, 5))[indices], rng.normal(size=300)[indices]
    y_test = rng.normal(size=2000)
    model = weald.QuantileForest(60, random_state=0).fit(X, y)
    lower, upper = model.predict_interval(X_TEST, 0.9).T
    assert 0.85 < np.mean((lower <= y_test) & (y_test <= upper)) < 0.96
    assert weald.RandomForestRegressor(50).fit(X, y).oob_score_ < 0.1
    if copy_count < 200:
        assert weald.AutoForestRegressor().fit(X, y).oob_score_ < 0.1
        assert weald.DecisionTreeRegressor(prune="1se").fit(X, y).get_n_leaves() < 5


TABLE_FACTORIES = {
    "one column": lambda rng: rng.random((500, 1)),
    "wide": lambda rng: np.c_[np.zeros((500, 150)), rng.random((500, 3))],
    "sparse": lambda rng: sparse.random_array((500, 300), density=0.05, format="csr", rng=rng),
    "low cardinality": lambda rng: rng.integers(3, size=(500, 2)),
    "identifiers": lambda rng: np.c_[np.divmod(rng.permutation(300 * 200)[:500], 200)],
    "high cardinality": lambda rng: rng.integers(10, size=(500, 8)),
}


@pytest.mark.parametrize("name", TABLE_FACTORIES)
def test_duplicates_are_sampled_as_clusters(name, rng):
    indices = np.arange(500).repeat(rng.integers(1, 4, 500))
    X, y = TABLE_FACTORIES[name](rng)[indices], rng.normal(size=500)[indices]
    model = weald.QuantileForest(10, random_state=0)
    expected = model.fit(X, y, clusters=indices).oob_prediction_
    assert_array_equal(model.fit(X, y).oob_prediction_, expected)
    assert parse_duplicate_count(model) == len(indices) - 500


def test_oversampling_shifts_probabilities_without_leakage(rng):
    y = np.arange(2000) < 200
    indices = np.r_[:2000, rng.integers(200, size=1600)]
    model = weald.RandomForestClassifier(100, random_state=0).fit(X[indices], y[indices])
    reference = ensemble.RandomForestClassifier(50, random_state=0).fit(X[indices], y[indices])
    expected = reference.predict_proba(X_TEST)[:, 1].mean()
    assert model.predict_proba(X_TEST)[:, 1].mean() == pytest.approx(expected, rel=0.1)
    probabilities = model.oob_decision_function_[:2000, 1]
    assert probabilities[y].mean() == pytest.approx(probabilities[~y].mean(), abs=0.03)


DISCRETE_TABLE_FACTORIES = {
    "low cardinality": lambda rng: rng.integers(2, size=(3000, 4)),
    "high cardinality": lambda rng: rng.integers(3, size=(3000, 9)),
    "correlated binary": lambda rng: rng.normal(size=(3000, 1)) + rng.normal(size=(3000, 20)) > 0,
    "one-hot": lambda rng: np.hstack([np.eye(k)[rng.integers(k, size=3000)] for k in (30, 12, 5)]),
    "rounded": lambda rng: rng.normal(size=(3000, 3)).round(1),
    "point mass": lambda rng: rng.random((3000, 4)) * (rng.random((3000, 1)) < 0.6),
    "one column": lambda rng: rng.integers(200, size=(3000, 1)),
}


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("name", DISCRETE_TABLE_FACTORIES)
def test_chance_repeats_in_discrete_data_are_sampled_independently(name, noise, rng):
    X = DISCRETE_TABLE_FACTORIES[name](rng).astype(float)
    y = np.sin(X @ rng.normal(size=X.shape[1])) + noise * rng.normal(size=3000) > 0
    assert len(np.unique(np.c_[X, y], axis=0)) < 2990
    model = weald.RandomForestClassifier(10, random_state=0)
    expected = model.fit(X, y, clusters=np.arange(3000)).oob_decision_function_
    assert_array_equal(model.fit(X, y).oob_decision_function_, expected)


def simulate_survey(row_count, rng):
    """Return discrete columns with skewed frequencies, in which some rows repeat by chance."""
    X = np.c_[rng.poisson([6, 1.5, 1], (row_count, 3)), rng.random((row_count, 4)) < 0.15]
    return X, X[:, 1] + 2 * rng.normal(size=row_count) > 3.5


@pytest.mark.parametrize("case", ["once", "twice", "five times", "oversampled"])
def test_duplicates_among_chance_repeats_do_not_inflate_oob_auc(case, rng):
    (X, y), (X_test, y_test) = simulate_survey(3000, rng), simulate_survey(5000, rng)
    indices = np.arange(3000).repeat({"twice": 2, "five times": 5}.get(case, 1))
    if case == "oversampled":
        indices = np.r_[indices, rng.choice(np.flatnonzero(y), 3000 - 2 * y.sum())]
    model = weald.RandomForestClassifier(50, random_state=0).fit(X[indices], y[indices])
    test_auc = roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
    oob_auc = roc_auc_score(y[indices], model.oob_decision_function_[:, 1])
    assert oob_auc == pytest.approx(test_auc, abs=0.05)
    assert (parse_duplicate_count(model) > 0) == (case != "once")


def test_duplicates_of_few_continuous_rows_are_detected(rng):
    X, y = rng.normal(size=(25, 5)).repeat(20, axis=0), rng.normal(size=25).repeat(20)
    model = weald.RandomForestRegressor(50, random_state=0).fit(X, y)
    assert parse_duplicate_count(model) == 475
    assert model.oob_score_ < 0.3


@pytest.mark.parametrize("noise", [0, 1])
def test_replicates_of_a_balanced_design_are_not_duplicates(noise, rng):
    X = np.indices((5, 5, 4)).reshape(3, -1).T.repeat(6, axis=0)
    y = X.sum(axis=1) + noise * rng.normal(size=600) > 5
    assert parse_duplicate_count(weald.RandomForestClassifier(30).fit(X, y)) == 0
