"""A single tree makes the same splits and predictions as scikit-learn's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import tree

import weald

# These keep nodes large enough, given the random weights, that no two splits tie.
STOPPING_RULES = [
    {"min_samples_leaf": 12},
    {"max_depth": 3, "min_samples_leaf": 5},
    {"min_samples_split": 0.1, "min_samples_leaf": 0.01},
    {"min_weight_fraction_leaf": 0.03},
    {"max_leaf_nodes": 13, "min_samples_leaf": 8},
    {"min_impurity_decrease": 0.004, "min_samples_leaf": 8},
]


@pytest.mark.parametrize("params", STOPPING_RULES, ids=str)
@pytest.mark.parametrize("output_count", [1, 2])
@pytest.mark.parametrize(
    ("criterion", "missing_fraction"),
    [
        (criterion, missing_fraction)
        for criterion in ("squared_error", "poisson", "gini", "entropy")
        for missing_fraction in (0, 0.1)
    ]
    + [("absolute_error", 0)],
)
def test_tree_matches_scikit_learn(rng, criterion, missing_fraction, output_count, params):
    X = rng.normal(size=(1200, 5)).astype(np.float32)
    signal = X[:, :output_count] + X[:, 2:3] * X[:, 3:4]
    y = np.exp(0.5 * (signal + rng.normal(size=(1200, output_count))))
    X[rng.random(X.shape) < missing_fraction] = np.nan
    is_classifier = criterion in ("gini", "entropy")
    y = (np.digitize(y, [0.7, 1.2, 2]) if is_classifier else y).squeeze()
    class_name = "DecisionTreeClassifier" if is_classifier else "DecisionTreeRegressor"
    weights = rng.random(600) + 0.5
    model, reference = (
        getattr(library, class_name)(criterion=criterion, **params).fit(X[:600], y[:600], weights)
        for library in (weald, tree)
    )

    method = "predict_proba" if is_classifier else "predict"
    # A node without missing values in training sends them to its larger child, which the two
    # libraries measure differently. The training rows never take that path.
    X_query = X[:600] if missing_fraction else X
    assert_allclose(getattr(model, method)(X_query), getattr(reference, method)(X_query))
    assert_allclose(model.feature_importances_, reference.feature_importances_, atol=1e-8)
    assert model.get_depth() == reference.get_depth()
    assert model.get_n_leaves() == reference.get_n_leaves()
    if "max_leaf_nodes" not in params and not missing_fraction:
        assert_array_equal(model.apply(X_query), reference.apply(X_query))


@pytest.mark.parametrize(
    ("row_count", "column_count", "decimals"),
    [(80_000, 18, 7), (9_000, 40, 7), (9_000, 12, 3), (9_000, 14, 1), (9_000, 70, 1)],
)
def test_tree_matches_scikit_learn_in_every_rank_layout(rng, row_count, column_count, decimals):
    X = rng.normal(size=(row_count, column_count)).round(decimals).astype(np.float32)
    y = np.sin(3 * X[:, 0]) + X[:, -1] * X[:, 5] + rng.normal(size=row_count)
    model, reference = (
        library.DecisionTreeRegressor(max_depth=7, min_samples_leaf=25).fit(X, y)
        for library in (weald, tree)
    )
    assert_allclose(model.predict(X), reference.predict(X))


@pytest.mark.parametrize("class_weight", ["balanced", {"a": 5.0, "b": 1.0}])
def test_class_weight_matches_scikit_learn(rng, class_weight):
    X = rng.normal(size=(400, 3)).astype(np.float32)
    y = np.where(X[:, 0] + rng.normal(size=400) > 1.5, "a", "b")
    model, reference = (
        library.DecisionTreeClassifier(max_depth=2, class_weight=class_weight).fit(X, y)
        for library in (weald, tree)
    )
    assert_allclose(model.predict_proba(X), reference.predict_proba(X))
