"""The boundaries in an order of rows that a split on one feature also produces."""

import numpy as np
import pytest

from weald._causal.effect_order import EffectOrder


def is_separable(left, right):
    """Return whether a threshold separates two sets, with the missing values on either side."""
    for fill_value in -np.inf, np.inf:
        a, b = (np.where(np.isnan(side), fill_value, side) for side in (left, right))
        if a.max() < b.min() or b.max() < a.min():
            return True
    return False


@pytest.mark.parametrize("row_count", [1, 2, 5, 64, 300])
@pytest.mark.parametrize("sign", [1, -1])
def test_valid_steps_match_an_exhaustive_search(row_count, sign):
    rng = np.random.default_rng(row_count)
    effects = rng.permutation(row_count).astype(float)
    columns = [
        rng.normal(size=row_count),
        sign * (effects + rng.normal(0, 3, row_count)),
        sign * (effects >= 0.4 * row_count).astype(float),
        sign * (effects == row_count - 1).astype(float),
        np.where(sign * effects < sign * row_count / 3, np.nan, rng.normal(size=row_count)),
    ]
    expected = np.array(
        [
            [is_separable(each[effects < i], each[effects >= i]) for i in range(1, row_count)]
            for each in columns
        ],
        bool,
    )
    for indices in [0], [1], [2], [3], [4], [0, 1, 2, 3, 4]:
        features = [(columns[index], False) for index in indices]
        order = EffectOrder.fit(np.arange(row_count), effects, np.inf, features)
        np.testing.assert_array_equal(order.is_valid_step, expected[indices].any(axis=0))
