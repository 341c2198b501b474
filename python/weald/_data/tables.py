"""One interface to the user's table, whether it is an array, a sparse matrix or a data frame."""

import sys
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from weald._data.columns import MAX_EXACT_INTEGER, RawColumn, read_column
from weald._data.core_inputs import Features
from weald._data.encoding import Encoding, convert_to_floats, create_cell_encoder, has_huge_integers
from weald._data.records import Column, read_column_dict, read_records
from weald._utils.typing import Array

#: A data frame with up to this many rows is converted to Python objects in a single call.
_MAX_OBJECT_CONVERSION_ROWS = 300
#: Beyond this many rows, copying a column takes longer than reading it separately.
_MAX_MATRIX_CONVERSION_ROWS = 5000
#: With fewer cells, Python objects are faster than a conversion to a matrix.
_MIN_MATRIX_CELLS = 5000


class InputTable:
    """Wraps a ``frame``, a dict of columns, or a dense or sparse ``matrix``.

    The first two have column ``names``, as does a matrix that was made of records.
    """

    def __init__(self, X: Any) -> None:
        self.names: tuple[Hashable, ...] | None = None
        self.matrix: Any = None
        self._native_frame: Any = None
        self._columns: list[Column] | None = None
        if (names := _list_common_frame_names(X)) is not None:
            self._native_frame, self.names = X, names
        elif isinstance(X, np.ndarray) or sparse.issparse(X):
            self.matrix = np.asarray(X) if isinstance(X, np.matrix) else X
        elif (records := read_records(X)) is not None:
            self.names, self.matrix = records
        elif isinstance(X, Mapping):
            self.names, self._columns = tuple(X), read_column_dict(X)
        elif (frame := wrap_frame(X)) is not None:
            self._native_frame, self.names = frame.to_native(), tuple(frame.columns)
            X = self.frame = frame
        else:
            self.matrix = np.asarray(X)
            is_float = self.matrix.dtype.kind == "f"
            is_rounded = is_float and (abs(self.matrix) > MAX_EXACT_INTEGER).any()
            if is_rounded or self.matrix.dtype.kind in "SU":
                # In a mixed list, numpy coerces numbers to strings, and huge integers to floats.
                self.matrix = np.asarray(X, dtype=object)
        self.shape: tuple[int, ...] = (
            (X if self.matrix is None else self.matrix).shape
            if self._columns is None
            else (max(map(len, self._columns), default=0), len(self._columns))
        )
        if len(self.shape) != 2:
            raise ValueError(
                f"Expected a 2D table for X, got shape {self.shape}. Reshape your data with "
                "reshape(-1, 1) if it is one feature, or reshape(1, -1) if it is one row. In "
                "pandas, select with a list: table[[name]] or table.iloc[[row]]."
            )

    @cached_property
    def frame(self) -> nw.DataFrame[Any] | None:
        """It is created on first use, since that takes longer than predicting one row."""
        return None if self._native_frame is None else wrap_frame(self._native_frame)

    def has_dict_keys(self) -> bool:
        """Return whether the column names are the keys of dicts, whose order means nothing."""
        return self.names is not None and self._native_frame is None

    def is_numeric_matrix(self) -> bool:
        """Return whether the table can be encoded without reading each column separately."""
        if self.names is not None or np.ma.isMaskedArray(self.matrix):
            return False
        if sparse.issparse(self.matrix):
            return True
        return self.matrix.dtype.kind in "biuf" and not has_huge_integers(self.matrix)

    def to_features(self) -> Features:
        if not sparse.issparse(self.matrix):
            return Features(self.shape[0], [convert_to_floats(self.matrix)])
        matrix = sparse.csr_array(self.matrix)
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        if Encoding.fit(read_column(matrix.data, "X"), "X") != Encoding():
            raise ValueError("a sparse X cannot hold integers beyond 2**53; convert it to floats")
        return Features.from_sparse(matrix)

    def to_row_lists(self) -> Sequence[Sequence[Any]] | None:
        """Return the rows of a short data frame as Python objects, or None for other tables.

        One call for all columns is much faster than one call per column. The cells of a temporal
        or nested column may be replaced by `Ellipsis`, and must then be read with `get_column`.
        """
        if self.names is None or not 0 < self.shape[0] <= _MAX_OBJECT_CONVERSION_ROWS:
            return None
        if (table := self._native_frame) is None:
            return None if self.matrix is None else self.matrix.tolist()
        if _is_frame_of("pandas", table):
            return _list_pandas_rows(table)
        if _is_frame_of("polars", table):
            dtype_classes: set[Any] = set(map(type, table.dtypes))
            if not any(dtype.is_temporal() or dtype.is_nested() for dtype in dtype_classes):
                return table.rows()
        assert self.frame is not None
        schema = self.frame.schema
        names = [
            name for name, dtype in schema.items() if not (dtype.is_temporal() or dtype.is_nested())
        ]
        if not names:
            return None
        rows = self.frame.select(names).rows(named=True)
        return [[row.get(name, ...) for name in schema] for row in rows]

    def to_float_matrix(self) -> Array | None:
        """Return a data frame of plain numbers as one matrix, or None for other tables.

        That avoids a fixed cost for each column. It may copy, so long frames are excluded.
        """
        row_count, column_count = self.shape
        if row_count > _MAX_MATRIX_CONVERSION_ROWS or row_count * column_count < _MIN_MATRIX_CELLS:
            return None
        matrix = _convert_numeric_frame(self._native_frame)
        # A huge value may be an integer that was rounded.
        return None if matrix is None or (np.abs(matrix) >= MAX_EXACT_INTEGER).any() else matrix

    def to_float_columns(self) -> dict[int, Array]:
        """Return those columns of a short data frame that hold only floats, by index."""
        dtypes = self.frame.schema.values() if self.frame is not None else ()
        indices = [index for index, dtype in enumerate(dtypes) if dtype.is_float()]
        if not indices or (rows := self.to_row_lists()) is None:
            return {}
        encoder = create_cell_encoder([Encoding()] * len(indices))
        matrix, rejected = encoder.encode_rows(rows, indices)
        columns = dict(zip(indices, matrix.T.copy(), strict=True))
        for position in rejected:
            del columns[indices[position]]
        return columns

    def describe_column(self, index: int) -> str:
        return f"column {index if self.names is None else self.names[index]!r}"

    def get_column(self, index: int) -> RawColumn:
        if sparse.issparse(self.matrix):
            raise TypeError("a sparse X can only hold numbers, with no categorical columns")
        name = self.describe_column(index)
        if self._columns is not None:
            return read_column(self._columns[index], name)
        if self.frame is None or self.names is None:
            return read_column(self.matrix[:, index], name)
        if isinstance(label := self.names[index], str):
            return read_column(self.frame.get_column(label), name)
        # Only pandas has labels that are not strings, and some, such as NaN, cannot be looked up.
        series = self.frame.to_native().iloc[:, index].rename("column")
        return read_column(nw.from_native(series, series_only=True), name)


def _is_frame_of(library: str, X: Any) -> bool:
    return isinstance(X, getattr(sys.modules.get(library), "DataFrame", ()))


def _list_common_frame_names(X: Any) -> tuple[Hashable, ...] | None:
    """Return the column names of a pandas or polars data frame, if they are distinct."""
    if _is_frame_of("pandas", X):
        return tuple(X.columns.tolist()) if X.columns.is_unique else None
    return tuple(X.columns) if _is_frame_of("polars", X) else None


def _convert_numeric_frame(table: Any) -> Array | None:
    """Return None unless ``table`` is a data frame whose columns all have a plain numeric dtype."""
    if _is_frame_of("pandas", table):
        if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in table.dtypes):
            return table.to_numpy(np.float64)
    elif _is_frame_of("polars", table):
        if all(dtype.is_float() or dtype.is_integer() for dtype in table.dtypes):
            return table.cast(float).to_numpy()
    elif nw.dependencies.is_pyarrow_table(table):
        from pyarrow import types

        if all(types.is_floating(dtype) or types.is_integer(dtype) for dtype in table.schema.types):
            return np.array([column.to_numpy() for column in table.columns], np.float64).T
    return None


def _list_pandas_rows(table: Any) -> list[list[Any]] | None:
    try:
        matrix = table.iloc[0].to_numpy()[None] if len(table) == 1 else table.to_numpy(object)
    except ValueError, NotImplementedError:
        # A row's common dtype may not hold a missing category, and string views lack kernels.
        return None
    # `tolist` would convert datetime64 and timedelta64 values to integers.
    return None if matrix.dtype.kind in "mM" else matrix.tolist()


def collect_arrow_stream(X: Any) -> Any:
    """Convert a pyarrow record batch, or a reader, which can be read only once, to a table."""
    pyarrow = nw.dependencies.get_pyarrow()
    is_stream = pyarrow and isinstance(X, pyarrow.RecordBatch | pyarrow.RecordBatchReader)
    return pyarrow.table(X) if is_stream else X


def wrap_frame(X: Any) -> nw.DataFrame[Any] | None:
    try:
        frame = nw.from_native(X := collect_arrow_stream(X), pass_through=True)
    except nw.exceptions.DuplicateError:
        names = X.column_names if hasattr(X, "column_names") else X.columns
        duplicates = [name for name, count in Counter(names).items() if count > 1]
        raise ValueError(f"X has duplicate column names: {format_names(duplicates)}") from None
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy table; collect it first")
    return frame if isinstance(frame, nw.DataFrame) else None


def convert_to_table(values: Any) -> Any:
    """Convert a single column to a table. A table is returned unchanged."""
    values, pyarrow = collect_arrow_stream(values), nw.dependencies.get_pyarrow()
    if pyarrow and isinstance(values, pyarrow.Array):
        values = pyarrow.chunked_array([values])
    is_categorical = hasattr(values, "categories") and hasattr(values, "codes")
    if is_categorical or nw.dependencies.is_pandas_index(values):
        import pandas

        values = pandas.Series(values)
    series = nw.from_native(values, allow_series=True, pass_through=True)
    if isinstance(series, nw.Series):
        return series.alias(series.name or "0").to_frame().to_native()
    if isinstance(series, nw.DataFrame | nw.LazyFrame) or np.ndim(values) != 1:
        return values
    return [[value] for value in values] if isinstance(values, list | tuple) else values[:, None]


def reject_column_name(values: Any, name: str) -> None:
    if isinstance(values, str):
        raise TypeError(f"{name} must be the column itself, not its name, {values!r}")


def format_names(names: list[Any]) -> str:
    suffix = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(map(repr, names[:10])) + suffix
