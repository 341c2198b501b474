"""Splits that a histogram bin hides are compared with a brute-force search."""

import numpy as np
import pytest
from scipy import sparse

import weald


def compute_gains(x, y, weights):
    """Return the sorted values that have weight, and the gain of the split after each."""
    rows = np.flatnonzero(weights)[np.argsort(x[weights > 0])]
    left_weights = np.cumsum(weights[rows])[:-1]
    left_sums = np.cumsum((weights * (y - np.average(y, weights=weights)))[rows])[:-1]
    return x[rows], left_sums**2 / (left_weights * (weights.sum() - left_weights))


@pytest.mark.parametrize("convert", [sparse.csr_array, np.asarray])
def test_a_split_that_isolates_the_largest_value_is_found(convert):
    rng, row_count, used_count = np.random.default_rng(0), 2000, 120
    # The unused rows spread out the ranks, as they are in a node of a large table.
    is_used = np.arange(row_count) < used_count
    for seed in range(100):
        X, y = rng.random((row_count, 2)), rng.random(row_count)
        # Isolating this row gains about as much as the best split of the noise.
        y[X[is_used, 0].argmax()] = rng.uniform(1, 1.5)
        forest = weald.RandomForestRegressor(
            10, max_features=2, max_depth=1, oob_score=False, random_state=seed
        ).fit(convert(X), y, is_used)
        for tree, sample in zip(forest.estimators_, forest.estimators_samples_, strict=True):
            weights = np.bincount(sample, minlength=row_count)
            results = [compute_gains(column, y, weights) for column in X.T]
            values, gains = results[tree.tree_.feature[0]]
            gain = gains[np.searchsorted(values, tree.tree_.threshold[0], "right") - 1]
            assert gain == pytest.approx(max(gains.max() for _, gains in results), rel=1e-6)
