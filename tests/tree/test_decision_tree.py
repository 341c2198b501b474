"""Node arrays, cost-complexity pruning, monotonic constraints and text rules."""

import pickle

import imbalanced_data
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import tree as sklearn_tree
from sklearn.base import clone
from step_data import K, X, Y, make_forest

import weald
from weald._data.sample_design import SampleDesign

CLASSIFICATION_CRITERIA = ["gini", "entropy"]
CRITERIA = ["squared_error", "poisson", "absolute_error", *CLASSIFICATION_CRITERIA]


def simulate_data(rng, criterion):
    """Return X, y and sample weights without ties, with a target that suits ``criterion``."""
    X, weights = rng.random((400, 4), np.float32), rng.uniform(1, 3, 400)
    y = np.exp(X[:, 0] + np.sin(7 * X[:, 1]) + rng.normal(0, 0.4, 400))
    return X, y > 2 if criterion in CLASSIFICATION_CRITERIA else y, weights


def make_tree(criterion, library=weald, **params):
    if criterion in CLASSIFICATION_CRITERIA:
        return library.DecisionTreeClassifier(criterion=criterion, **params)
    return library.DecisionTreeRegressor(criterion=criterion, **params)


def fit_with_reference(data, criterion, **params):
    """Return weald's tree and scikit-learn's, fitted with the same parameters."""
    return [
        make_tree(criterion, library, min_samples_leaf=15, **params).fit(*data)
        for library in (weald, sklearn_tree)
    ]


@pytest.mark.parametrize("criterion", [name for name in CRITERIA if name != "absolute_error"])
@pytest.mark.parametrize("params", [{}, {"ccp_alpha": 0.004}, {"monotonic_cst": [1, -1, 0, 1]}])
def test_node_arrays_match_scikit_learn(rng, criterion, params):
    X, *_ = data = simulate_data(rng, criterion)
    model, reference = fit_with_reference(data, criterion, **params)
    assert model.tree_.node_count > 6
    fields = ["children_left", "children_right", "feature", "threshold", "n_node_samples"]
    fields += ["weighted_n_node_samples"] + ["impurity", "value"] * ("monotonic_cst" not in params)
    for field in fields:
        actual, expected = getattr(model.tree_, field), getattr(reference.tree_, field)
        assert_allclose(actual, expected, rtol=1e-6, atol=1e-9, err_msg=field)
    is_leaf = model.tree_.feature < 0
    assert_allclose(model.tree_.value[is_leaf], reference.tree_.value[is_leaf], atol=1e-9)
    assert (model.decision_path(X) != reference.decision_path(X)).nnz == 0


@pytest.mark.parametrize("criterion", CRITERIA)
def test_pruning_path_matches_scikit_learn(rng, criterion):
    data = simulate_data(rng, criterion)
    model, reference = fit_with_reference(data, criterion, max_depth=4)
    path, expected = (tree.cost_complexity_pruning_path(*data) for tree in (model, reference))
    assert_allclose(path.ccp_alphas, expected.ccp_alphas, rtol=1e-6)
    assert_allclose(path.impurities, expected.impurities, rtol=1e-6)
    leaf_counts = [
        model.set_params(ccp_alpha=alpha).fit(*data).get_n_leaves() for alpha in path.ccp_alphas
    ]
    assert_array_equal(leaf_counts, path.n_leaves)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_pruning_table_matches_refitting_on_each_fold(rng, criterion):
    (X, y, weights), clusters = simulate_data(rng, criterion), np.arange(400) // 4
    params = {"min_samples_leaf": 10, "random_state": 0}
    tree = make_tree(criterion, prune="1se", prune_folds=3, **params)
    table = tree.fit(X, y, weights, clusters=clusters).pruning_
    is_classifier = criterion in CLASSIFICATION_CRITERIA
    strata = y.astype(int) if is_classifier else None
    folds = SampleDesign(weights, clusters).assign_folds(3, np.random.default_rng(0), strata)
    compute_loss = {
        "absolute_error": lambda y, p: abs(y - p),
        "poisson": lambda y, p: y * np.log(y / p) - y + p,
    }.get(criterion, lambda y, p: (y - p) ** 2)

    def compute_fold_error(alpha, is_test):
        pruned = make_tree(criterion, ccp_alpha=alpha, **params).fit(X, y, weights * ~is_test)
        predictions = pruned.predict_proba(X)[:, 1] if is_classifier else pruned.predict(X)
        return np.average(compute_loss(y, predictions), weights=weights * is_test)

    # Each subtree is evaluated at the geometric mean of its interval of ccp_alpha.
    alphas = [1e9, *np.sqrt(table.ccp_alpha[1:] * table.ccp_alpha[:-1])]
    errors = [[compute_fold_error(alpha, folds == fold) for fold in range(3)] for alpha in alphas]
    assert_allclose(table.cv_error, np.mean(errors, axis=1))
    if is_classifier or criterion == "squared_error":
        scoring = "neg_brier_score" if is_classifier else "neg_mean_squared_error"
        scored = clone(tree).set_params(scoring=scoring).fit(X, y, weights, clusters=clusters)
        assert_allclose(scored.pruning_.cv_error, table.cv_error)
    best_index = table.cv_error.argmin()
    is_within_1se = table.cv_error <= table.cv_error[best_index] + table.std_error[best_index]
    assert tree.get_n_leaves() == table.n_leaves[is_within_1se].min()
    tree.set_params(prune="min").fit(X, y, weights, clusters=clusters)
    assert tree.get_n_leaves() == table.n_leaves[best_index]


@pytest.mark.parametrize("scoring", [None, "roc_auc", "neg_log_loss"])
@pytest.mark.parametrize("rule", ["min", "1se"])
def test_pruning_keeps_a_split_that_changes_only_probabilities(rule, scoring, rng):
    X = imbalanced_data.X
    y = rng.random(4000) < np.where(X[:, 0] > 1, 0.25, 0.02)
    tree = weald.DecisionTreeClassifier(prune=rule, scoring=scoring, random_state=0).fit(X, y)
    assert 2 <= tree.get_n_leaves() < 15
    assert tree.tree_.feature[0] == 0


@pytest.mark.parametrize(
    "params", [{}, {"honest": True}, {"splitter": "random", "ccp_alpha": 1e-3}]
)
def test_monotonic_constraints_hold_for_every_row(rng, params):
    X, y, _ = simulate_data(rng, "squared_error")
    X[::9, 1] = np.nan
    targets = {weald.RandomForestRegressor: y, weald.RandomForestClassifier: y > 2}
    for forest_class, target in targets.items():
        model = forest_class(10, monotonic_cst={0: 1, 1: -1}, **params).fit(X, target)
        for feature, direction in (0, 1), (1, -1):
            curves = weald.partial_dependence(model, X, feature, ice=True).individual
            increments = direction * np.diff(curves)
            assert increments.min() > -1e-12
            assert increments.max() > 0.01
    with pytest.raises(ValueError, match=r"monotonic_cst.*class"):
        model.fit(X, y.round())


@pytest.mark.parametrize("estimator", [weald.DecisionTreeRegressor, weald.AutoForestRegressor])
def test_constraint_on_unordered_categories_names_the_column(estimator):
    X = {"size": [1, 2, 3, 4], "city": ["a", "b", "a", "b"]}
    with pytest.raises(ValueError, match="monotonic_cst must be 0 for column 'city'"):
        estimator(monotonic_cst={"city": 1}).fit(X, [1, 2, 3, 4])
    for invalid in [0.5, 0], [300, 0], [], ["1", "0"], 1:
        with pytest.raises(ValueError, match="monotonic_cst must be"):
            estimator(monotonic_cst=invalid).fit(X, [1, 2, 3, 4])


@pytest.mark.parametrize("seed", range(6))
def test_two_row_node_falls_back_to_an_unconstrained_feature(seed):
    tree = weald.DecisionTreeRegressor(monotonic_cst=[1, 0], random_state=seed)
    assert_array_equal(tree.fit([[0, 0], [1, 1]], [1, 0]).predict([[0, 0], [1, 1]]), [1, 0])


def test_split_of_tied_categories_is_invariant_to_row_order():
    def predict_probabilities(categories):
        tree = weald.DecisionTreeClassifier(max_depth=1, categorical_features=[0], random_state=0)
        return tree.fit(np.c_[categories * 10], categories * 10).predict_proba([[0], [1], [2]])

    for categories in [0, 2, 1], [1, 0, 2], [2, 1, 0]:
        assert_array_equal(predict_probabilities(categories), predict_probabilities([0, 1, 2]))


def test_very_deep_tree_pickles_predicts_and_explains():
    X, y = np.arange(10_000.0)[:, None], np.arange(10_000) % 2
    model = make_forest(n_estimators=1, bootstrap=False, min_samples_split=2).fit(X, y)
    assert model.estimators_[0].get_depth() == 9_999
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), y)
    explanation = weald.shap_values(model, X[-9:])
    assert_allclose(explanation.values[:, 0] + explanation.base_values, y[-9:], atol=1e-9)


def test_trees_of_a_forest_are_estimators(rng):
    y = Y + rng.normal(size=600)
    model = make_forest(n_estimators=3).fit(X, y)
    trees, (paths, node_offsets) = model.estimators_, model.decision_path(X)
    assert_array_equal(np.transpose([tree.predict(X) for tree in trees]), model.predict_trees(X))
    importances = [tree.feature_importances_ for tree in trees]
    assert_allclose(np.mean(importances, axis=0), model.feature_importances_)
    assert (paths[:, node_offsets[2] :] != trees[-1].decision_path(X)).nnz == 0
    with pytest.raises(AttributeError, match="compute_node_stats"):
        _ = trees[1].tree_.impurity
    nodes, sample = trees[1].compute_node_stats(X, y).tree_, model.estimators_samples_[1]
    assert_allclose([nodes.value[0, 0, 0], nodes.impurity[0]], [y[sample].mean(), y[sample].var()])
    assert (nodes.n_node_samples[0], nodes.weighted_n_node_samples[0]) == (len(set(sample)), 600)


@pytest.mark.parametrize(
    ("column", "left", "right"),
    [
        (K, "<= 29.5", "> 29.5"),
        (K + 2**60, f"<= {2**60 + 29}", f"> {2**60 + 29}"),
        (np.where(K > 50, np.nan, K), "<= 29.5", "> 29.5 or missing"),
        (np.where(K < 30, 1, np.nan), "is present", "is missing"),
        (np.array(["c", "a", "$b$", "$b$"])[K // 15], "in {a, c}", "= $b$"),
        (pd.Categorical.from_codes(K // 15, ["z", "y", "x", "w"], True), "<= y", "> y"),
        (np.datetime64("2020-01-01") + 2 * K.astype("m8[D]"), "<= 2020-02-29", "> 2020-02-29"),
    ],
)
def test_export_text_shows_original_names_and_values(column, left, right):
    y = np.where(K < 30, "lo", "hi")
    tree = weald.DecisionTreeClassifier().fit(pd.DataFrame({"k": column}), y)
    expected = {f"|--- k {left}: lo (100%), n = 300", f"|--- k {right}: hi (100%), n = 300"}
    assert set(weald.export_text(tree).splitlines()) == expected
