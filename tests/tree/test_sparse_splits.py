"""The sparse kernel finds the splits that the dense kernels do."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone

import weald

ROW_COUNT = 1500
#: Each column has one density, from nearly empty to no zeros at all.
DENSITIES = np.append(np.geomspace(0.002, 0.9, 67), [1, 1, 1])


def make_table(rng, missing_fraction):
    """Return a sparse table with signed, tied and missing values, and explicit zeros."""
    values = rng.normal(rng.choice([-3, 0, 3], len(DENSITIES)), size=(ROW_COUNT, len(DENSITIES)))
    values[:, ::2] = values[:, ::2].round()
    values[rng.random(values.shape) < missing_fraction] = np.nan
    coordinates = np.nonzero(rng.random(values.shape) < DENSITIES)
    return sparse.csr_array((values[coordinates], coordinates), values.shape)


@pytest.mark.parametrize("missing_fraction", [0, 0.1])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "class_count"),
    [
        ("RandomForestRegressor", None),
        ("ExtraTreesRegressor", None),
        ("RandomForestClassifier", 2),
        ("RandomForestClassifier", 12),
        ("ExtraTreesClassifier", 3),
    ],
)
def test_sparse_and_dense_tables_give_equal_trees(name, class_count, is_weighted, missing_fraction):
    rng = np.random.default_rng(0)
    X = make_table(rng, missing_fraction)
    assert np.any(X.data == 0)
    y = np.nan_to_num(X.toarray(), nan=2) @ rng.normal(size=X.shape[1]) + rng.normal(size=ROW_COUNT)
    if class_count:
        y = y.argsort().argsort() * class_count // ROW_COUNT
    weights = rng.lognormal(size=ROW_COUNT) if is_weighted else None
    # In a small node, two features can give the same partition, and rounding can break that tie.
    params = {"max_features": 0.95, "min_samples_split": 2 if class_count else 20}
    model = getattr(weald, name)(3, oob_score=False, random_state=0, **params)
    forests = [clone(model).fit(table, y, weights) for table in (X, X.toarray())]
    for actual, expected in zip(*(forest.estimators_ for forest in forests), strict=True):
        assert expected.tree_.node_count > 100
        for field in "feature", "threshold", "missing_go_to_left":
            assert_array_equal(getattr(actual.tree_, field), getattr(expected.tree_, field))
