"""Interaction strengths match a brute-force computation and a known function."""

import itertools

import numpy as np
import pytest
from mixed_type_models import MODEL_FACTORIES, TABLE
from numpy.testing import assert_allclose
from plot_assertions import render_plot
from step_data import predict_numeric

import weald


@pytest.mark.parametrize("model_name", ["regressor", "classifier"])
def test_interactions_match_brute_force(model_name):
    model, X, weights = MODEL_FACTORIES[model_name](), TABLE[:20], np.arange(20) % 4

    def compute_dependence(*names):
        rows = X.iloc[np.tile(np.arange(20), 20)]
        rows = rows.assign(**{name: np.repeat(X[name].to_numpy(), 20) for name in names})
        average = np.average(predict_numeric(model, rows).reshape(20, 20, -1), 1, weights)
        return average - np.average(average, 0, weights)

    result = weald.compute_interactions(model, X, sample_weight=weights)
    assert set(map(frozenset, result.pairs)) == set(map(frozenset, itertools.combinations(X, 2)))
    for first, second, strength, h_squared in result.to_frame().to_numpy():
        joint = compute_dependence(first, second)
        interaction = joint - compute_dependence(first) - compute_dependence(second)
        variance, total = (np.average(a**2, 0, weights).mean() for a in (interaction, joint))
        assert_allclose([strength**2, h_squared], [variance, variance / total], atol=1e-12)


@pytest.mark.usefixtures("close_figures")
def test_only_the_product_term_interacts():
    X = np.array(list(itertools.product([-1, 1], repeat=4)))
    tree = weald.DecisionTreeRegressor().fit(X, 3 * X[:, 0] * X[:, 2] + 4 * X[:, 0] + X[:, 1])
    result = weald.compute_interactions(tree, X, [0, 1, 2])
    assert result.pairs[0] == ("x0", "x2")
    assert_allclose(result.h_squared, [9 / 25, 0, 0], atol=1e-12)
    assert_allclose([bar.get_width() for bar in render_plot(result).patches], [3, 0, 0], atol=1e-12)
    with pytest.raises(ValueError, match="at least two features"):
        weald.compute_interactions(tree, X, [0, -4])
