"""Clipping target values that are so extreme that they would dominate a least-squares fit."""

import numpy as np

from weald import _core
from weald._utils.typing import Array, FloatArray


def clip_outliers(values: FloatArray, is_used: Array) -> FloatArray:
    """Clip each column to the range of its inliers.

    Returns ``values`` itself if the rows that ``is_used`` selects have no outliers.
    """
    clipped = values
    for index, column in enumerate(values[is_used].T):
        # Scaling keeps squares from overflowing.
        scaled = column / (np.abs(column).max() or 1)
        if (bounds := _core.find_outlier_bounds(scaled)) is not None:
            inliers = column[(bounds[0] <= scaled) & (scaled <= bounds[1])]
            clipped = values.copy() if clipped is values else clipped
            clipped[:, index] = np.clip(values[:, index], inliers.min(), inliers.max())
    return clipped
