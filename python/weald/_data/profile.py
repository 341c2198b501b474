"""Statistics of the training columns, with which later tables are compared."""

import numpy as np

from weald._data.core_inputs import Features
from weald._utils.typing import Array, FloatArray

#: The minimum length of the inner loop of a reduction over a row-major matrix.
_MIN_LOOP_LENGTH = 1024


def profile_columns(features: Features) -> tuple[dict[int, float], FloatArray | None]:
    """Return the missing fraction of each column that has missing values, and all columns' ranges.

    A range is a minimum and a maximum, or NaN if no value is present. Sparse columns have neither.
    """
    if features.sparse is not None:
        return {}, None
    missing_fractions: dict[int, float] = {}
    ranges, offset = np.empty((features.count_columns(), 2)), 0
    for block in features.blocks:
        # The maximum is NaN if any value is, and needs no temporary array.
        maxima = _reduce_columns(np.maximum, block)
        if len(incomplete := np.flatnonzero(np.isnan(maxima))):
            fractions = np.isnan(block).mean(axis=0)[incomplete]
            missing_fractions |= zip(
                (offset + incomplete).tolist(), fractions.tolist(), strict=True
            )
            maxima = _reduce_columns(np.fmax, block)
        columns = slice(offset, offset := offset + block.shape[1])
        ranges[columns, 0], ranges[columns, 1] = _reduce_columns(np.fmin, block), maxima
    return missing_fractions, ranges


def _reduce_columns(function: np.ufunc, block: Array) -> Array:
    """numpy's inner loop runs along a row, so the rows of a narrow matrix are first joined."""
    row_count, width = block.shape
    group_size = _MIN_LOOP_LENGTH // width
    if width > 1 and block.flags.c_contiguous and row_count > group_size > 1:
        end = row_count - row_count % group_size
        partial = function.reduce(block[:end].reshape(-1, group_size * width), axis=0)
        block = np.concatenate([partial.reshape(-1, width), block[end:]])
    return function.reduce(block, axis=0)
