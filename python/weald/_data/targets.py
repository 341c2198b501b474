"""Reading the inputs of ``fit`` other than the features: targets, weights and labels."""

from numbers import Number
from typing import Any, Literal

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from weald import _core
from weald._data.columns import convert_to_numpy, factorize, read_column
from weald._data.tables import convert_to_table, reject_column_name, wrap_frame
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import warn_user


def read_matrix(values: Any, name: str, n_rows: int) -> Array:
    """Convert one or more columns to a two-dimensional array with ``n_rows`` rows."""
    if values is None:
        raise ValueError(f"fit requires {name} to be passed, but the target {name} is None")
    reject_column_name(values, name)
    if sparse.issparse(values):
        raise TypeError(f"{name} cannot be sparse")
    if np.ma.is_masked(values):
        raise ValueError(f"{name} contains NaN or a missing value")
    if hasattr(values, "iloc"):
        values = nw.from_native(values, allow_series=True).to_numpy()
    elif hasattr(values, "__arrow_c_stream__") or hasattr(values, "__arrow_c_array__"):
        values = _convert_arrow_columns(values)
    matrix = np.asarray(values)
    if matrix.dtype.kind in "SU" and isinstance(values, list | tuple):
        # numpy would turn a NaN among text into the label "nan".
        objects = np.asarray(values, dtype=object)
        matrix = matrix if (objects == matrix).all() else objects
    if matrix.ndim not in (1, 2) or 0 in matrix.shape[1:]:
        raise ValueError(f"{name} must have one or more columns, not the shape {matrix.shape}")
    if len(matrix) != n_rows:
        raise ValueError(f"{name} has {len(matrix)} rows, but X has {n_rows}")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def _convert_arrow_columns(values: Any) -> Any:
    """Convert a polars or pyarrow column or table to numpy, keeping its nulls."""
    table = nw.from_native(convert_to_table(values), pass_through=True)
    if not isinstance(table, nw.DataFrame):
        return values
    columns = [convert_to_numpy(table.get_column(name)) for name in table.columns]
    return columns[0] if len(columns) == 1 else np.column_stack(columns)


def read_columns(values: Any, name: str, n_rows: int) -> list[Array]:
    """Like `read_matrix`, but each column of a table keeps its dtype."""
    table = nw.from_native(values, pass_through=True)
    if isinstance(table, nw.DataFrame) and table.shape[1]:
        columns = (column.to_native() for column in table.iter_columns())
        return [read_matrix(column, name, n_rows)[:, 0] for column in columns]
    return list(read_matrix(values, name, n_rows).T)


def read_target(y: Any, n_rows: int) -> Array:
    matrix = read_matrix(y, "y", n_rows)
    if matrix.shape[1] == 1 and len(getattr(y, "shape", ())) == 2:
        warn_user(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            "of y to (n_samples,), for example using ravel().",
            DataConversionWarning,
        )
    return matrix


def read_weights(values: Any, n_rows: int) -> FloatArray | None:
    if values is None:
        return None
    weights = read_vector(_broadcast_number(values, n_rows), "sample_weight", n_rows)
    _core.check_weights(weights)
    return weights


def normalize_weights(weights: FloatArray | None, row_count: int) -> FloatArray:
    """Scale ``weights`` to a maximum of 1. None means equal weights."""
    return np.ones(row_count) if weights is None else weights / weights.max(initial=0)


def _broadcast_number(values: Any, n_rows: int) -> Any:
    return np.full(n_rows, values) if isinstance(values, Number) else values


def read_exposure(values: Any, n_rows: int) -> FloatArray:
    exposure = read_vector(_broadcast_number(values, n_rows), "exposure", n_rows)
    if (exposure < 0).any():
        raise ValueError(f"exposure must not be negative, but is in row {np.argmax(exposure < 0)}")
    return exposure


def apply_exposure(rates: FloatArray, exposure: Any) -> FloatArray:
    """Multiply each row of a matrix by the user's ``exposure``, if that is not None."""
    return rates if exposure is None else rates * read_exposure(exposure, len(rates))[:, None]


def read_numbers(
    values: Any,
    name: str,
    n_rows: int,
    is_used: Array | None = None,
    order: Literal["C", "F"] = "F",
) -> FloatArray:
    """Read a matrix of finite floats. Rows where ``is_used`` is False are set to 0."""
    matrix = read_matrix(values, name, n_rows)
    if matrix.dtype == np.float64 and is_used is None and np.isfinite(matrix).all():
        return np.array(matrix, order=order)
    numbers = np.empty(matrix.shape, order=order)
    for index in range(matrix.shape[1]):
        column = read_column(matrix[:, index], name)
        if column.kind != "numbers":
            raise TypeError(f"{name} must hold numbers, not {column.kind}")
        numbers[:, index] = column.expand(column.values.astype(float))
    if is_used is not None:
        numbers[~is_used] = 0
    _reject_missing_rows(~np.isfinite(numbers).all(axis=1), name)
    return numbers


def read_vector(values: Any, name: str, n_rows: int) -> FloatArray:
    """Read one column of finite floats."""
    return get_single_column(read_numbers(values, name, n_rows), name)


def read_single_column(values: Any, name: str, n_rows: int) -> Array:
    """Read one column of any dtype."""
    return get_single_column(read_matrix(values, name, n_rows), name)


def read_column_labels(values: Any) -> list[Any] | None:
    """Return the column labels of a data frame, or None for any other input."""
    frame = wrap_frame(values)
    return None if frame is None else list(frame.columns)


def read_cluster_ids(values: Any, name: str, n_rows: int) -> Array:
    """Return the index of each row's label among the sorted distinct labels."""
    return encode_labels(read_single_column(values, name, n_rows), name)[1]


def encode_labels(values: Array, name: str) -> tuple[Array, Array]:
    """Return the sorted distinct labels, and the index of each row's label."""
    codes = None
    if values.dtype.kind in "OSUT":
        # Hashing first leaves only the distinct labels to sort.
        codes, labels = factorize(values, name)
        values, is_missing = np.fromiter(labels, values.dtype, len(labels)), codes < 0
        if all(isinstance(label, int | float | np.number | np.bool_) for label in labels):
            # scikit-learn's metrics reject numbers in an object array.
            numbers = np.array(labels)
            values = numbers if numbers.tolist() == labels else values
    else:
        is_missing = ~np.isfinite(values)
    _reject_missing_rows(is_missing, name)
    try:
        distinct, inverse = np.unique(values, return_inverse=True)
    except TypeError:
        raise TypeError(f"{name} mixes labels of different types; convert it to one") from None
    return distinct, (inverse if codes is None else inverse[codes]).astype(np.uint32)


def _reject_missing_rows(is_missing: Array, name: str) -> None:
    if is_missing.any():
        row = np.argmax(is_missing)
        raise ValueError(f"{name} contains NaN, a missing value or infinity, first in row {row}")


def get_single_column(matrix: Array, name: str) -> Array:
    if matrix.shape[1] != 1:
        raise ValueError(f"{name} must be one column, not {matrix.shape[1]}")
    return matrix[:, 0]
