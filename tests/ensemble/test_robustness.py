"""Rare categories and outliers neither leak the target nor degrade a fit."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_friedman1

import weald


def make_friedman_table(noise, seed=0):
    X, y = make_friedman1(2000, 5, noise=noise, random_state=seed)
    return pd.DataFrame(X).add_prefix("x"), y


X, Y = make_friedman_table(noise=4)
X_TEST, Y_TEST = make_friedman_table(noise=0, seed=1)
REGRESSORS = [
    weald.RandomForestRegressor(100, max_features=2, random_state=0),
    weald.AutoForestRegressor(random_state=0),
]


@pytest.mark.parametrize("rows_per_category", [1, 2, 5, 40])
@pytest.mark.parametrize("model", REGRESSORS, ids=["forest", "auto"])
def test_uninformative_categorical_column_barely_lowers_the_score(model, rows_per_category, rng):
    ids = [f"u{index // rows_per_category}" for index in rng.permutation(2000)]
    baseline_score = model.fit(X, Y).score(X_TEST, Y_TEST)
    model.fit(X.assign(id=ids), Y)
    assert model.score(X_TEST.assign(id=rng.choice(ids, 2000)), Y_TEST) > baseline_score - 0.025
    assert model.feature_importances_[-1] < 0.1


@pytest.mark.parametrize("case", ["classes", "frequent categories", "duplicates", "weights"])
def test_rare_uninformative_categories_get_low_importance(case, rng):
    table, y, weights = X.assign(id=[f"u{i // 2}" for i in range(2000)]), Y, None
    model = weald.RandomForestRegressor(50, random_state=0)
    if case == "classes":
        y, model = np.digitize(Y, [10, 14, 18]), weald.RandomForestClassifier(50, random_state=0)
    elif case == "frequent categories":
        table.loc[:399, "id"], y = ["high", "low"] * 200, Y + np.r_[[4, -4] * 200, [0] * 1600]
    elif case == "duplicates":
        table, y = pd.concat([table] * 3, ignore_index=True), np.tile(Y, 3)
    else:
        weights = rng.lognormal(size=2000)
    assert model.fit(table, y, weights).feature_importances_[-1] < 0.2


@pytest.mark.parametrize("outlier", [0, 1e9])
def test_informative_categories_are_ordered_by_their_targets(outlier, rng):
    codes = rng.integers(40, size=2000)
    y = 10.0 * (codes % 2) + rng.normal(size=2000)
    y[0] += outlier
    table = pd.DataFrame({"category": [f"l{code}" for code in codes]})
    model = weald.DecisionTreeRegressor(criterion="absolute_error", max_depth=1).fit(table, y)
    assert_array_equal(model.predict(table) > 5, codes % 2)


@pytest.mark.parametrize("outliers", [[3e3], [1e6], [1e5, -1e5, 99_999, 99_999, 99_999]], ids=str)
def test_auto_forest_is_robust_to_outliers(outliers):
    table, y = make_friedman_table(noise=1)
    y[: len(outliers)] += outliers
    auto_forest = weald.AutoForestRegressor(random_state=0).fit(table, y)
    random_forest = weald.RandomForestRegressor(random_state=0).fit(table, y)
    auto_error, baseline_error = (
        np.median(np.abs(model.predict(X_TEST) - Y_TEST)) for model in (auto_forest, random_forest)
    )
    assert auto_error < 0.7 * baseline_error
    assert auto_forest.feature_importances_[3] > 0.25


def test_auto_forest_predicts_extreme_targets_that_the_features_explain():
    is_large = np.arange(2000) < 6
    table, y = X.assign(is_large=is_large), Y + 1e4 * is_large
    model = weald.AutoForestRegressor(random_state=0).fit(table, y)
    assert model.predict(X_TEST[:5].assign(is_large=True)) == pytest.approx([1e4] * 5, rel=0.05)
    assert model.score(X_TEST.assign(is_large=False), Y_TEST) > 0.9


def test_refined_effects_are_robust_to_an_outlier(rng):
    w = rng.integers(2, size=2000)
    y = X["x1"] + 4 * X["x0"] * w + rng.normal(size=2000)

    def compute_effect_error(outcome):
        forest = weald.CausalForest(200, random_state=0).fit(X, outcome, treatment=w)
        return np.abs(forest.predict(X_TEST) - 4 * X_TEST["x0"]).mean()

    assert compute_effect_error(y + 1e6 * (np.arange(2000) == 1)) < 1.3 * compute_effect_error(y)
