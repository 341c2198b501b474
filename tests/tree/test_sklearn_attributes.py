"""Trees and forests have the attributes and methods that scikit-learn programs use."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, inspection, tree
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from step_data import NOISE, NOISY_LABELS, NOISY_Y, K, X, Y, make_classifier, make_forest

import weald

X32 = X.astype(np.float32)
TABLE = pd.DataFrame({"k": K, "parity": pd.Categorical(K % 2), "noise": NOISE[:, 0]})


def fit_both_trees(y=NOISY_Y, weights=None, **params):
    params = {"max_depth": 4, "min_samples_leaf": 10} | params
    return [each.DecisionTreeRegressor(**params).fit(X32, y, weights) for each in (weald, tree)]


@pytest.mark.parametrize("y", [NOISY_Y, np.c_[NOISY_Y, K]], ids=["one output", "two outputs"])
def test_tree_methods_match_scikit_learn(y):
    actual, expected = (model.tree_ for model in fit_both_trees(y))
    assert_array_equal(actual.apply(X32), expected.apply(X32))
    assert_allclose(actual.predict(X32), expected.predict(X32))
    assert (actual.decision_path(X32) != expected.decision_path(X32)).nnz == 0
    assert_array_equal(actual.compute_node_depths(), expected.compute_node_depths())


def test_recursive_partial_dependence_matches_scikit_learn(rng):
    model, reference = fit_both_trees(weights=rng.random(600))
    grid = [[10.0, 29.0, 50.0], [-1.0, 0.5]]
    expected = inspection.partial_dependence(
        reference, X32, [0, 1], custom_values=dict(enumerate(grid)), method="recursion"
    ).average[0]
    actual = weald.partial_dependence(model, X32, [0, 1], grid=grid, method="recursion")
    assert_allclose(actual.average, expected)
    out = np.ones(1)
    model.tree_.compute_partial_dependence([[10.0, -1.0]], [0, 1], out)
    assert_allclose(out, 1 + expected[0, 0])


def test_recursion_on_all_features_gives_the_predictions_of_a_forest():
    table = pd.DataFrame({"k": K, "letter": np.array([*"abc"])[K % 3]})
    model = make_classifier(n_estimators=70).fit(table, NOISY_LABELS)
    recursive, brute = (
        weald.partial_dependence(model, table[:90], ["k", "letter"], center=True, method=method)
        for method in ("recursion", "brute")
    )
    assert_allclose(recursive.average, brute.average, atol=1e-12)
    with pytest.raises(ValueError, match="takes no ice"):
        weald.partial_dependence(model, table, "k", ice=True, method="recursion")


@pytest.mark.parametrize("max_features", ["sqrt", "log2", 0.01, 0.8, 3, None])
def test_max_features_matches_scikit_learn(max_features):
    model, reference = fit_both_trees(max_features=max_features)
    assert model.set_params(max_features=1).max_features_ == reference.max_features_
    forest = make_forest(max_features=max_features).fit(X, Y)
    assert forest[0].max_features_ == reference.max_features_


def test_from_dtype_marks_categorical_columns():
    forest = make_forest(categorical_features="from_dtype").fit(TABLE, Y + 99 * (K % 2))
    assert_array_equal(forest.is_categorical_, [False, True, False])
    assert_array_equal(forest[0].tree_.split_kind[:3], [1, 0, -1])
    assert make_forest().fit(X, Y).is_categorical_ is None


def test_check_input_controls_warnings_but_not_errors():
    model = weald.DecisionTreeClassifier().fit(TABLE[["k", "noise"]], Y > 0, None, False)
    for method in model.predict, model.predict_proba, model.apply, model.decision_path:
        method(X[:, :2], check_input=False)
        with pytest.warns(UserWarning, match="feature names"):
            method(X[:, :2])
        with pytest.raises(ValueError, match="4 features"):
            method(X, check_input=False)
    assert "check_input" not in str(model.get_metadata_routing())


@pytest.mark.parametrize("forest_class", [weald.RandomForestRegressor, weald.ExtraTreesRegressor])
def test_a_members_seed_reproduces_it(forest_class):
    forest = forest_class(4, max_features=2, min_samples_leaf=10, random_state=5)
    assert forest
    assert len({member.random_state for member in forest.fit(X, NOISY_Y)}) == len(forest) == 4
    for member, rows in zip(forest, forest.estimators_samples_, strict=True):
        refitted = clone(member).fit(X, NOISY_Y, np.bincount(rows, minlength=600))
        assert_allclose(refitted.predict(X), member.predict(X))
    assert forest[-1] is forest.estimators_[3]
    assert type(forest[0]) is type(forest.estimator_)
    assert isinstance(forest[0], weald.ExtraTreeRegressor) == (not forest.bootstrap)


def test_extra_tree_has_random_thresholds_and_exports_under_its_name():
    models = [weald.ExtraTreeRegressor(random_state=seed).fit(K[:, None], Y) for seed in range(9)]
    assert np.ptp([model.tree_.threshold[0] for model in models]) > 20
    exported = models[0].to_sklearn()
    assert type(exported) is tree.ExtraTreeRegressor
    assert_array_equal(exported.predict(K[:, None]), Y)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_constrained_median_stump_is_optimal(rng, sign, is_weighted):
    x, options = np.arange(30.0), {"criterion": "absolute_error", "monotonic_cst": [sign]}
    for _ in range(10):
        y, weights = rng.normal(size=30), rng.random(30) if is_weighted else np.ones(30)

        def compute_median(rows, y=y, weights=weights):
            median = np.quantile(y[rows], 0.5, weights=weights[rows], method="inverted_cdf")
            return median if is_weighted else np.median(y[rows])

        losses = [weights @ np.abs(y - compute_median(x >= 0))]
        for size in range(1, 30):
            left, right = compute_median(x < size), compute_median(x >= size)
            if sign * (right - left) >= 0:
                losses.append(weights @ np.abs(y - np.where(x < size, left, right)))
        model = weald.DecisionTreeRegressor(max_depth=1, **options).fit(x[:, None], y, weights)
        assert_allclose(weights @ np.abs(y - model.predict(x[:, None])), min(losses))


def test_constrained_median_tree_is_monotonic(rng):
    X, options = rng.random((400, 2)), {"criterion": "absolute_error", "monotonic_cst": [1, 0]}
    y = X[:, 0] + np.sin(9 * X.sum(axis=1)) + rng.standard_cauchy(400)
    model = weald.DecisionTreeRegressor(**options).fit(X, y)
    curves = weald.partial_dependence(model, X, 0, ice=True).individual
    assert np.diff(curves).min() >= 0 < np.diff(curves).max()
    assert_array_equal(model.tree_.predict(X)[:, 0], model.predict(X))


def test_search_routes_metadata():
    with config_context(enable_metadata_routing=True):
        forest = make_forest().set_fit_request(sample_weight=True, clusters="groups")
        pipeline = make_pipeline(weald.OOBSearch(forest, {"max_depth": [2, 3]}))
        best = pipeline.fit(X, Y, groups=K, sample_weight=1.0 * (Y > 0))[-1].best_estimator_
    assert_array_equal(best.predict(X), 10)
    assert set(np.bincount(K[np.unique(best.estimators_samples_[0])])) == {0, 10}


def test_search_suggests_clusters_for_groups():
    with pytest.raises(TypeError, match="pass clusters="):
        weald.OOBSearch(make_forest(), {"max_depth": [2]}).fit(X, Y, groups=K)
