"""SHAP values match their definition and the shap package."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import shap
from mixed_type_models import LABELS, MODEL_FACTORIES, TABLE
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor
from step_data import K, predict_numeric

import weald


def compute_exact_shapley_values(tree, row):
    """Average each feature's marginal contribution over all orderings of the features."""
    nodes, feature_count = tree.tree_, row.shape[1]

    def goes_left(node):
        value = row.iloc[0, nodes.feature[node]]
        if isinstance(value, str):
            return value in nodes.left_levels(node)
        value = value.timestamp() if isinstance(value, pd.Timestamp) else value
        return nodes.missing_go_to_left[node] if np.isnan(value) else value <= nodes.threshold[node]

    def compute_expectation(coalition, node=0):
        children = [nodes.children_left[node], nodes.children_right[node]]
        if nodes.feature[node] < 0:
            return nodes.value[node, 0]
        if nodes.feature[node] in coalition:
            return compute_expectation(coalition, children[not goes_left(node)])
        child_values = [compute_expectation(coalition, child) for child in children]
        return np.average(child_values, 0, nodes.weighted_n_node_samples[children])

    values = np.zeros((feature_count, nodes.max_n_classes))
    for order in itertools.permutations(range(feature_count)):
        expectations = [compute_expectation(order[:size]) for size in range(feature_count + 1)]
        values[list(order)] += np.diff(expectations, axis=0)
    return values / math.factorial(feature_count)


def test_shap_values_match_their_definition(rng):
    model = weald.RandomForestClassifier(2, max_depth=5).fit(TABLE, LABELS, rng.random(600))
    X = TABLE[TABLE["incomplete"].isna() | (K == 0)][:4]
    expected = [
        [compute_exact_shapley_values(tree, X[index : index + 1]) for tree in model.estimators_]
        for index in range(4)
    ]
    assert_allclose(weald.shap_values(model, X).values, np.mean(expected, axis=1), atol=1e-12)


@pytest.mark.parametrize("model_name", ["regressor", "classifier"])
def test_shap_values_sum_to_the_prediction(model_name):
    model, X = MODEL_FACTORIES[model_name](), TABLE[:77].replace({"_b": "unseen"})
    explanation = weald.shap_values(model, X)
    totals = explanation.values.sum(axis=1) + explanation.base_values
    assert_allclose(totals, predict_numeric(model, X), atol=1e-10)


def test_shap_values_match_the_shap_package(rng):
    X = rng.random((3000, 25), np.float32) * (rng.random((3000, 25)) < 0.7)
    y = np.exp(X[:, :20].sum(axis=1)) * rng.random(3000)
    model = weald.DecisionTreeRegressor(min_samples_leaf=12).fit(X, y)
    reference = DecisionTreeRegressor(min_samples_leaf=12).fit(X, y)
    expected = shap.TreeExplainer(reference).shap_values(X[:40])
    for X_query in X[:40], sparse.csr_array(X[:40]):
        assert_allclose(weald.shap_values(model, X_query).values, expected, atol=1e-7)


def test_shap_package_explains_an_exported_forest(rng):
    X = rng.integers(12, size=(400, 4)).astype(float)
    y = X[:, 0] * X[:, 1] % 7 + X[:, 2] + rng.random(400)
    model = weald.RandomForestRegressor(7, random_state=0).fit(X, y, sample_weight=y)
    values = shap.TreeExplainer(model.to_sklearn()).shap_values(X[:20])
    assert_allclose(values, weald.shap_values(model, X[:20]).values, atol=1e-9)


@pytest.mark.parametrize("is_classifier", [False, True])
def test_shap_explainers_accept_the_exported_trees(rng, is_classifier):
    X = rng.normal(size=(200, 3)) * 1e-9 + 1
    y = (X[:, 0] - 1) * (X[:, 1] - 1) * 1e18
    X[::7, 0] = np.nan
    forest_class = weald.RandomForestClassifier if is_classifier else weald.RandomForestRegressor
    model = forest_class(5, max_depth=4).fit(X, y > 0 if is_classifier else y)
    expected = weald.shap_values(model, X).values
    assert_allclose(shap.TreeExplainer(model.to_shap()).shap_values(X), expected, atol=1e-12)
    explanation = shap.Explainer(model.to_shap(), X[:20])(X)
    predictions = model.predict_proba(X) if is_classifier else model.predict(X)
    assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values, predictions, atol=1e-6
    )
    with pytest.raises(ValueError, match="'x0' needs encoding"):
        forest_class(2).fit([["a"], ["b"]], [0, 1]).to_shap()
