"""Permutation and corrected importances match brute force, and are near zero for noise."""

import numpy as np
import pandas as pd
import pytest
from mixed_type_models import LABELS, MODEL_FACTORIES, TABLE, TARGET
from numpy.testing import assert_allclose
from step_data import X, Y, make_classifier, make_forest

import weald


@pytest.mark.parametrize("model_name", ["regressor", "classifier"])
def test_permutation_importance_matches_the_mean_over_all_permutations(model_name, rng):
    model, X, weights = MODEL_FACTORIES[model_name](), TABLE[::20], rng.random(30)
    is_regressor = model_name == "regressor"
    y = (TARGET if is_regressor else LABELS)[::20].to_numpy()
    recipients, donors = (
        X.iloc[indices.ravel()].reset_index(drop=True) for indices in np.indices((30, 30))
    )

    def compute_loss(tree, permuted_columns):
        errors = tree.predict(recipients.assign(**donors[permuted_columns])) - y.repeat(30)
        return np.average(errors**2 if is_regressor else errors != 0, weights=weights.repeat(30))

    groups = {"k": ["k"], "pair": ["incomplete", "$category"]}
    loss_increases = np.array(
        [
            [compute_loss(tree, columns) - compute_loss(tree, []) for columns in groups.values()]
            for tree in model.estimators_
        ]
    )
    result = weald.importance(
        model, X, y, held_out=True, sample_weight=weights, groups=groups, n_repeats=2000
    )
    assert result.names == ["k", "pair"]
    assert_allclose(result.values, loss_increases.mean(axis=0), rtol=0.01)
    std_errors = loss_increases.std(axis=0, ddof=1) / len(loss_increases) ** 0.5
    assert_allclose(result.std_error, std_errors, rtol=0.1)


@pytest.mark.parametrize(
    "forest_class", [weald.RandomForestRegressor, weald.RandomForestClassifier]
)
def test_importance_of_noise_is_near_zero_at_any_cardinality(rng, forest_class):
    table = pd.DataFrame({n: rng.integers(n, size=4000).astype(str) for n in (2, 3, 300)})
    table["continuous"] = rng.random(4000)
    y = (table[2] == "1") ^ (rng.random(4000) < 0.25)
    model = forest_class(100).fit(table, y)
    # Impurity importance is biased towards high-cardinality features.
    assert weald.importance(model, method="impurity").values.argmax() > 1
    for method in "permutation", "corrected":
        values = weald.importance(model, table, y, method).values
        assert values[0] > 0.04
        assert np.abs(values[1:]).max() < 0.1 * values[0]


@pytest.mark.parametrize(
    "model", [make_classifier(n_estimators=100), weald.AutoForestClassifier(random_state=0)]
)
def test_importance_of_correlated_noise_is_near_zero_with_a_rare_class(model, rng):
    balance = rng.lognormal(size=8000)
    table = pd.DataFrame(rng.normal(size=(8000, 6))).add_prefix("x")
    table = table.assign(balance=balance, limit=balance * rng.lognormal(0, 0.1, 8000))
    y = rng.random(8000) < 0.05 * np.exp(0.6 * table.x0 - 0.18)
    values = weald.importance(model.fit(table, y), table, y).values
    assert values[0] > 3 * np.abs(values[1:]).max()
    grouped = weald.importance(model, table, y, groups=[["x0", "x1"], ["balance", "limit"]])
    assert_allclose(grouped.values, [values[:2].sum(), values[6:].sum()])


@pytest.mark.parametrize("function", [weald.importance, weald.oob_curve])
def test_out_of_bag_functions_require_the_training_data(function):
    model = make_forest().fit(X, Y)
    for X_other, y_other in (X[:99], Y[:99]), (X[::-1], Y[::-1]), (X, Y + 1):
        with pytest.raises(ValueError, match="training"):
            function(model, X_other, y_other)
