"""Drawing missing values at random, for multiple imputation."""

import numpy as np

from weald._unsupervised.column_model import ColumnModel
from weald._utils.typing import Array, FloatArray


def draw_values(
    rng: np.random.Generator,
    donor_count: int,
    model: ColumnModel,
    raw: FloatArray,
    values: FloatArray,
    weights: FloatArray,
    rows: Array,
) -> FloatArray:
    """Draw classes by their probabilities, and numbers by predictive mean matching.

    The donors' predictions are out of bag. Their fitted values would be close to their own values,
    so the draws would vary too little.
    """
    if model.classes is not None:
        return model.classes[_draw_indices(rng, raw[rows])]
    predictions = raw[:, 0]
    donors = np.flatnonzero((weights > 0) & ~np.isnan(predictions))
    if not len(donors):
        donors, predictions = np.flatnonzero(weights > 0), np.zeros(len(raw))
    donors = rng.permutation(donors)
    donors = donors[np.argsort(predictions[donors], kind="stable")]
    nearest = donors[_find_nearest(rng, predictions[donors], predictions[rows], donor_count)]
    return values[nearest[np.arange(len(nearest)), _draw_indices(rng, weights[nearest])]]


def _find_nearest(
    rng: np.random.Generator, ascending: FloatArray, targets: FloatArray, count: int
) -> Array:
    """Return the indices of the ``count`` nearest values to each target. Exact ties are random."""
    first, last = np.searchsorted(ascending, targets), np.searchsorted(ascending, targets, "right")
    width = min(2 * count, len(ascending))
    starts = np.clip(rng.integers(first, last + 1) - count, 0, len(ascending) - width)
    windows = starts[:, None] + np.arange(width)
    distances = np.abs(ascending[windows] - targets[:, None])
    order = np.lexsort((rng.random(windows.shape), distances))
    return np.take_along_axis(windows, order[:, :count], axis=1)


def _draw_indices(rng: np.random.Generator, weights: FloatArray) -> Array:
    """Draw one column for each row, with probabilities proportional to ``weights``."""
    sums = weights.cumsum(axis=1)
    return np.argmax(sums > rng.random((len(sums), 1)) * sums[:, -1:], axis=1)
