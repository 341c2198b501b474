"""Comparing the columns of new rows with those that a model was fitted on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from weald._data.schema import Schema
from weald._data.tables import InputTable
from weald._utils.plotting import PlotAxes, add_legend, create_row_axes
from weald._utils.results import Result
from weald._utils.typing import Array, FloatArray
from weald._utils.validation import check_integer


class DriftReport(Result):
    """For each column, the fractions of new rows whose values the fit did not see.

    The arrays are in the order of the fitted columns. The table starts with the largest drift.
    """

    #: The label of each feature.
    names: list[Any]
    #: The fraction of rows whose category the fit never saw. Those count as missing values.
    unseen: FloatArray
    #: The fraction of rows that have a missing value.
    missing: FloatArray
    #: The same fraction in the training rows. It is NaN if the model did not record it.
    missing_at_fit: FloatArray
    #: The fraction of rows below the training minimum or above the maximum. It is NaN if the model
    #: did not record those.
    out_of_range: FloatArray

    def plot(self, ax: PlotAxes | None = None, top: int = 15) -> PlotAxes:
        """Plot the drift of the ``top`` columns as stacked bars."""
        order, parts = self._sort_features()[: check_integer("top", top)], self._list_parts()
        ax = create_row_axes(ax, [self.names[index] for index in order], spacing=0.25)
        parts, y = parts[:, order], np.arange(len(order))
        starts = parts.cumsum(axis=0) - parts
        bars = [ax.barh(y, part, left=start) for part, start in zip(parts, starts, strict=True)]
        add_legend(ax, bars, ["unseen", "increase in missing", "out of range"])
        ax.set_xlabel("Fraction of rows")
        return ax

    def _list_parts(self) -> FloatArray:
        excess = np.maximum(self.missing - self.missing_at_fit, 0)
        return np.nan_to_num([self.unseen, excess, self.out_of_range])

    def _sort_features(self) -> Array:
        return np.argsort(-self._list_parts().sum(axis=0), kind="stable")

    def _get_columns(self) -> dict[str, Any]:
        order = self._sort_features()
        names = ("unseen", "missing", "missing_at_fit", "out_of_range")
        columns = {name: getattr(self, name)[order] for name in names}
        return {"feature": [self.names[index] for index in order]} | columns


def measure_drift(schema: Schema, X: Any, estimator_name: str) -> DriftReport:
    table = InputTable(X)
    if not table.shape[0]:
        raise ValueError("X has no rows to check")
    if sparse.issparse(X):
        matrix = schema.encode(X, estimator_name).to_matrix()
        unseen, missing, out_of_range = _measure_sparse_columns(schema, matrix)
    else:
        positions = schema.match_columns(table, estimator_name)
        unseen, missing, out_of_range = _measure_dense_columns(schema, table, positions)
    missing_at_fit = np.zeros(schema.n_features)
    missing_at_fit[list(schema.missing_fractions)] = list(schema.missing_fractions.values())
    if schema.ranges is None:
        # Format 1 has only a flag for missing values, and a sparse fit does not count them.
        out_of_range[:] = missing_at_fit[:] = np.nan
    return DriftReport(schema.get_feature_labels(), unseen, missing, missing_at_fit, out_of_range)


def _measure_dense_columns(
    schema: Schema, table: InputTable, positions: Sequence[int]
) -> FloatArray:
    """Return the fractions of unseen, missing and out-of-range values, by kind and column."""
    unseen, missing, out_of_range = fractions = np.zeros((3, schema.n_features))
    for index, position in enumerate(positions):
        column, encoding = table.get_column(position), schema.get_encoding(index)
        values = encoding.apply(column, table.describe_column(position), warns=False)
        is_missing = column.find_missing_rows()
        unseen[index], missing[index] = np.mean(np.isnan(values) & ~is_missing), is_missing.mean()
        if schema.ranges is not None and not encoding.is_unordered:
            out_of_range[index] = _is_out_of_range(values, schema.ranges[index]).mean()
    return fractions


def _measure_sparse_columns(schema: Schema, matrix: Any) -> FloatArray:
    """Like `_measure_dense_columns`, for a CSR matrix. Its implicit zeros count as values."""
    (row_count, column_count), columns = matrix.shape, matrix.indices
    counts = np.zeros((3, column_count))
    counts[1] = np.bincount(columns, np.isnan(matrix.data), column_count)
    if (ranges := schema.ranges) is not None:
        zero_counts = row_count - np.bincount(columns, minlength=column_count)
        counts[2] = np.bincount(
            columns, _is_out_of_range(matrix.data, ranges[columns]), column_count
        )
        counts[2] += zero_counts * _is_out_of_range(np.zeros(column_count), ranges)
    return counts / row_count


def _is_out_of_range(values: Array, ranges: FloatArray) -> Array:
    """The last axis of ``ranges`` has a minimum and a maximum, or NaN if no value was present."""
    return ~np.isnan(values) & ~((ranges[..., 0] <= values) & (values <= ranges[..., 1]))
