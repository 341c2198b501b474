"""Partial dependence and ICE curves match brute-force predictions."""

import itertools

import numpy as np
import pytest
from mixed_type_models import MODEL_FACTORIES, TABLE
from numpy.testing import assert_allclose, assert_array_equal
from step_data import predict_numeric

import weald


@pytest.fixture(scope="module")
def regressor():
    return MODEL_FACTORIES["regressor"]()


@pytest.mark.parametrize("model_name", MODEL_FACTORIES)
@pytest.mark.parametrize("features", [*([name] for name in TABLE), ["$category", "incomplete"]])
def test_partial_dependence_matches_brute_force(model_name, features):
    model, X = MODEL_FACTORIES[model_name](), TABLE[:50]
    result = weald.partial_dependence(model, X, features, ice=True, grid_resolution=7)
    points = itertools.product(*(result.grid if len(features) == 2 else [result.grid]))
    predictions = [
        predict_numeric(model, X.assign(**dict(zip(features, point, strict=True))))
        for point in points
    ]
    expected = np.stack(predictions, axis=1).reshape(result.individual.shape)
    assert_array_equal(result.individual, expected)
    assert_allclose(result.average, expected.mean(axis=0))


@pytest.mark.parametrize(("name", "dtype_kind"), [("k", "i"), ("incomplete", "f"), ("day", "M")])
def test_grid_spans_the_column_and_keeps_its_dtype(regressor, name, dtype_kind):
    grid = weald.partial_dependence(regressor, TABLE, name, grid_resolution=8).grid
    assert (grid[0], grid[-1]) == (TABLE[name].min(), TABLE[name].max())
    assert grid.dtype.kind == dtype_kind


def test_centered_curves_start_at_zero(regressor):
    result = weald.partial_dependence(regressor, TABLE, "k", ice=True, center=True, grid=[10, 50])
    assert_array_equal(result.individual[:, 0], 0)
    assert result.individual[:, 1].mean() == pytest.approx(10, abs=1.5)


def test_unknown_feature_or_category_raises(regressor):
    with pytest.raises(ValueError, match=r"'complete'.*'incomplete'"):
        weald.partial_dependence(regressor, TABLE, "complete")
    with pytest.raises(ValueError, match=r"'\$category'.*'z'"):
        weald.partial_dependence(regressor, TABLE, "$category", grid=["a", "z"])


def test_grid_has_quantiles_and_resolves_a_column_that_is_mostly_zero():
    X = np.c_[1.05 ** np.arange(201), np.maximum(np.arange(201) - 180, 0)]
    tree = weald.DecisionTreeRegressor(max_depth=1).fit(X, X[:, 0])
    skewed, mostly_zero = (weald.partial_dependence(tree, X, i, grid_resolution=5) for i in (0, 1))
    assert_allclose(skewed.grid, np.quantile(X[:, 0], [0, 0.25, 0.5, 0.75, 1]))
    assert_array_equal(mostly_zero.grid, [0, 1, 10, 19, 20])
