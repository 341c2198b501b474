"""The grid of values on which partial dependence evaluates a feature."""

from typing import Any, NamedTuple

import numpy as np

from weald._data.columns import MAX_EXACT_INTEGER, RawColumn, read_column
from weald._data.core_inputs import Features
from weald._data.encoding import Encoding
from weald._data.schema import Schema
from weald._utils.typing import Array, FloatArray

_MAX_RUG_MARKS = 500


class GridAxis(NamedTuple):
    """The grid of one feature."""

    name: str
    #: The grid's values, in the feature's original type.
    grid: Array
    encoded: FloatArray
    is_categorical: bool
    #: A sample of the feature's values or, if it is categorical, each category's row count.
    rug: Array
    #: Whether the points have no order, of their own or from the user.
    is_unordered: bool = False

    def sort_points(self, average: FloatArray) -> Array:
        """Return the order in which to show the points, which are the first axis of ``average``.

        Unordered points descend by their mean over the other axis. Class probabilities have a
        constant mean, so they descend by the last class.
        """
        if not self.is_unordered:
            return np.arange(len(self.grid))
        means = average.mean(axis=1)
        is_constant = np.ptp(means) <= 1e-9 * np.ptp(average)
        return np.argsort(-(average[:, -1] if is_constant else means), kind="stable")


def build_grid_axis(
    schema: Schema, table: Features, feature: int, user_grid: Any, resolution: int
) -> GridAxis:
    name, encoding = schema.get_feature_names()[feature], schema.get_encoding(feature)
    values, description = table.get_column(feature), f"the grid of {name!r}"
    values = np.sort(values[np.isfinite(values)])
    if user_grid is None:
        grid = _build_default_grid(name, encoding, values, resolution)
    else:
        grid = np.asarray(user_grid)
    if grid.ndim != 1 or not len(grid):
        raise ValueError(f"{description} must be a list of values")
    column = read_column(grid, description)
    if column.kind == "dates" and encoding.kind == "dates with a time zone":
        # A result's grid is in UTC without a time zone, and may be passed back as an argument.
        column = RawColumn(encoding.kind, column.values)
    encoded = encoding.apply(column, description).astype(float)
    if encoding.categories is not None:
        if user_grid is not None and np.isnan(encoded).any():
            raise ValueError(f"{name!r} has no category {grid[np.isnan(encoded)][0]!r}")
        counts = np.bincount(values.astype(int), minlength=len(encoding.categories))
        counts = counts[np.nan_to_num(encoded).astype(int)]
        return GridAxis(
            name, grid, encoded, True, counts, encoding.is_unordered and user_grid is None
        )
    if column.kind != "numbers":
        grid = encoding.decode(encoded)
    elif grid.dtype == object:
        grid = column.expand(column.values)
    rug = _take_quantiles(values, min(len(values), _MAX_RUG_MARKS))
    return GridAxis(name, grid, encoded, False, encoding.decode(rug))


def _build_default_grid(
    name: str, encoding: Encoding, values: FloatArray, resolution: int
) -> Array:
    if encoding.categories:
        return encoding.decode(np.arange(len(encoding.categories)))
    points = np.unique(values)
    if not len(points):
        raise ValueError(f"{name!r} has no values in X to make a grid from")
    are_integers = not (points % 1).any() and np.abs(points).max() < MAX_EXACT_INTEGER
    if len(points) > resolution:
        quantiles = np.unique(_take_quantiles(values, resolution))
        # Tied quantiles, as of a column that is mostly 0, leave points for the other values.
        others = _take_quantiles(np.setdiff1d(points, quantiles), resolution - len(quantiles))
        points = np.union1d(quantiles, others)
    return (
        points.astype(int) if are_integers and encoding == Encoding() else encoding.decode(points)
    )


def _take_quantiles(sorted_values: FloatArray, count: int) -> FloatArray:
    """Return ``count`` values at evenly spaced ranks, from the minimum to the maximum."""
    return sorted_values[np.linspace(0, len(sorted_values) - 1, count).round().astype(int)]
