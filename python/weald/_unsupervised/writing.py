"""Writing imputed values to a copy of the user's table, with its library and dtypes."""

import datetime as dt
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from weald._data.schema import Schema
from weald._data.tables import InputTable
from weald._unsupervised.column_model import ColumnModel
from weald._utils.typing import Array, FloatArray


class _ColumnUpdate(NamedTuple):
    """Row ``i`` of the result is entry ``sources[i]`` of the column followed by ``new_values``."""

    sources: Array
    new_values: Array
    #: Whether the column has no value, so that its dtype may be only a library's default.
    is_empty: bool
    has_time_zone: bool

    def needs_other_dtype(self, is_float: bool) -> bool:
        return self.is_empty and is_float and self.new_values.dtype.kind not in "biuf"


def write_imputed_table(
    table: InputTable,
    schema: Schema,
    models: Sequence[ColumnModel],
    was_missing: Array,
    matrix: FloatArray,
) -> Any:
    """Return the fitted columns of ``table``, in their order, with the values in ``matrix``."""
    positions = list(range(schema.n_features))
    write_column: Callable[[Any, int, _ColumnUpdate], Any]
    if table.names is not None:
        positions = list(schema.match_columns(table, "ForestImputer"))
    if table.frame is None:
        result, write_column = table.matrix.take(positions, axis=1), _write_numpy_column
    else:
        native = table.frame.to_native()
        if table.frame.implementation.is_polars():
            result, write_column = native[:, positions], _write_polars_column
        elif table.frame.implementation.is_pyarrow():
            result, write_column = native.select(positions), _write_arrow_column
        else:
            result, write_column = native.iloc[:, positions].copy(), _write_pandas_column
    if table.is_numeric_matrix() and not schema.encodings:
        np.copyto(result, matrix, "unsafe", where=was_missing)
        return result
    if not schema.encodings and (frame := _rebuild_float_frame(table, result, matrix)) is not None:
        return frame
    is_changed = (was_missing & ~np.isnan(matrix)).any(axis=0)
    for model in (model for model in models if is_changed[model.index]):
        index, position = model.index, positions[model.index]
        update = _plan_update(
            table, position, schema, model, was_missing[:, index], matrix[:, index]
        )
        try:
            result = write_column(result, index, update)
        except MemoryError:
            raise
        except Exception as error:  # Each library has its own classes of errors.
            raise TypeError(
                f"the dtype of {table.describe_column(position)} cannot hold its imputed values, "
                f"such as {update.new_values[:3].tolist()}; give it the dtype that it had at fit"
            ) from error
    if table.has_dict_keys():
        names = [(table.names or ())[position] for position in positions]
        return [dict(zip(names, row, strict=True)) for row in result.tolist()]
    return result


def _rebuild_float_frame(table: InputTable, frame: Any, matrix: FloatArray) -> Any:
    """Return ``matrix`` as a ``frame`` of float64 columns in one call, or None for other tables."""
    # A value that is still missing may have been null or NaN.
    if table.frame is None or np.isnan(matrix).any():
        return None
    implementation = table.frame.implementation
    library = implementation.to_native_namespace()
    if implementation.is_pandas() and all(dtype == np.float64 for dtype in frame.dtypes):
        return library.DataFrame(matrix, frame.index, frame.columns)
    if implementation.is_polars() and set(frame.dtypes) == {library.Float64}:
        return library.DataFrame(matrix, frame.columns, orient="row")
    if implementation.is_pyarrow() and set(frame.schema.types) == {library.float64()}:
        return library.table(list(matrix.T), schema=frame.schema)
    return None


def _plan_update(
    table: InputTable,
    position: int,
    schema: Schema,
    model: ColumnModel,
    was_missing: Array,
    values: FloatArray,
) -> _ColumnUpdate:
    """Copy a value from another row if possible, which is exact for every type."""
    column = table.get_column(position)
    # An unseen category is missing to the forests, but it is an observed value.
    is_null = column.find_missing_rows()
    observed, rows = np.flatnonzero(~was_missing), np.flatnonzero(is_null)
    sources, is_new = np.arange(len(values)), np.ones(len(rows), bool)
    # Plain floats are written exactly, and need no search.
    if len(observed) and (column.codes is not None or column.values.dtype.kind != "f"):
        observed = observed[np.argsort(values[observed])]
        matches = observed[np.searchsorted(values[observed[:-1]], values[rows])]
        sources[rows], is_new = matches, values[matches] != values[rows]
    sources[rows[is_new]] = len(values) + np.arange(is_new.sum())
    encoding = schema.get_encoding(model.index)
    new_values = model.decode(values[rows[is_new]], encoding)
    has_time_zone = encoding.kind == "dates with a time zone"
    return _ColumnUpdate(sources, new_values, bool(is_null.all()), has_time_zone)


def _convert_to_objects(update: _ColumnUpdate, column: Array) -> Array:
    """Give the new values the type of an observed object in ``column``."""
    observed = update.sources[update.sources < len(column)]
    example = column[observed[0]] if len(observed) else None

    def convert(value: Any) -> Any:
        if update.has_time_zone:
            value = value.replace(tzinfo=dt.UTC).astimezone(getattr(example, "tzinfo", dt.UTC))
        if isinstance(example, str) and isinstance(value, dt.datetime):
            return value.isoformat()
        if type(example) is dt.date:
            return value.date()
        if isinstance(example, dt.time):
            return (dt.datetime.min + value).time()
        if isinstance(example, bytes):
            return value.encode(errors="surrogateescape")
        return Decimal(str(value)) if isinstance(example, Decimal) else value

    return np.fromiter(map(convert, update.new_values.tolist()), object)


def _round_for_integers(values: Array, is_integer: bool) -> Array:
    """A column may have held floats at fit, as pandas' integers with missing values do."""
    return np.round(values) if is_integer and values.dtype.kind == "f" else values


def _write_numpy_column(matrix: Array, index: int, update: _ColumnUpdate) -> Array:
    if update.needs_other_dtype(matrix.dtype.kind == "f"):
        matrix = matrix.astype(object)
    column = np.asarray(matrix[:, index])
    values = _round_for_integers(update.new_values, matrix.dtype.kind in "biu")
    if matrix.dtype == object:
        values = _convert_to_objects(update, column)
    elif matrix.dtype.kind in "iuSU" and (values.astype(matrix.dtype) != values).any():
        raise ValueError("the values would be truncated")
    matrix[:, index] = np.concatenate([column, values.astype(matrix.dtype)])[update.sources]
    return matrix


def _write_pandas_column(frame: Any, index: int, update: _ColumnUpdate) -> Any:
    import pandas

    column, values = frame.iloc[:, index], pandas.Series(update.new_values)
    dtype = column.dtype
    if update.has_time_zone:
        values = values.dt.tz_localize("UTC")
    if isinstance(dtype, pandas.ArrowDtype):
        array = _update_arrow_array(column.array.__arrow_array__(), update)
        frame.isetitem(index, pandas.arrays.ArrowExtensionArray(array))
        return frame
    if update.needs_other_dtype(dtype.kind == "f"):
        frame.isetitem(index, values.array)
        return frame
    if isinstance(dtype, pandas.CategoricalDtype):
        # The labels of intervals, and of categories of mixed types, are their text.
        by_text = {str(category): category for category in dtype.categories}
        values = pandas.Series([by_text.get(value, value) for value in values])
        if len(absent := values[~values.isin(dtype.categories)].unique()):
            if dtype.ordered:
                raise ValueError("an ordered dtype cannot be extended")
            column = column.cat.add_categories(absent)
    elif dtype == np.dtype(object):
        values = pandas.Series(_convert_to_objects(update, column.to_numpy()), dtype=object)
    elif dtype.kind in "biu":
        values = pandas.Series(_round_for_integers(update.new_values, True))
    combined = pandas.concat([column, values.astype(column.dtype)], ignore_index=True)
    frame.isetitem(index, combined.iloc[update.sources].set_axis(frame.index))
    return frame


def _write_polars_column(frame: Any, index: int, update: _ColumnUpdate) -> Any:
    import polars

    column = frame.to_series(index)
    dtype = column.dtype
    array = _round_for_integers(update.new_values, dtype.is_integer() or dtype == polars.Boolean)
    values = polars.Series(column.name, array.tolist() if array.dtype == object else array)
    if dtype == polars.Null or update.needs_other_dtype(dtype.is_float()):
        return frame.with_columns(
            values.dt.replace_time_zone("UTC") if update.has_time_zone else values
        )
    if dtype == polars.Time:
        values = values.dt.total_nanoseconds()
    combined = polars.concat([column, values.cast(dtype)]) if len(values) else column
    return frame.with_columns(combined.gather(update.sources))


def _write_arrow_column(table: Any, index: int, update: _ColumnUpdate) -> Any:
    array = _update_arrow_array(table.column(index), update)
    return table.set_column(index, table.field(index).with_type(array.type), array)


def _update_arrow_array(column: Any, update: _ColumnUpdate) -> Any:
    import pyarrow as pa

    dtype, types = column.type, pa.types
    if types.is_dictionary(dtype):
        # Indices are updated instead, so that the order of the categories is kept.
        array = column.combine_chunks()
        new_values = _convert_to_arrow(update, dtype.value_type).to_pylist()
        labels = [*dict.fromkeys(array.dictionary.to_pylist() + new_values)]
        if dtype.ordered and len(labels) > len(array.dictionary):
            raise ValueError("an ordered dtype cannot be extended")
        codes = {label: code for code, label in enumerate(labels)}
        new_indices = pa.array(map(codes.__getitem__, new_values), dtype.index_type)
        indices = pa.concat_arrays([array.indices, new_indices]).take(update.sources)
        dictionary = pa.array(labels, dtype.value_type)
        return pa.DictionaryArray.from_arrays(indices, dictionary, ordered=dtype.ordered)
    if types.is_null(dtype) or update.needs_other_dtype(types.is_floating(dtype)):
        return _convert_to_arrow(
            update, pa.timestamp("us", "UTC") if update.has_time_zone else None
        )
    combined = pa.chunked_array([*column.chunks, _convert_to_arrow(update, dtype)])
    # View types have no kernel for `take`.
    if types.is_string_view(dtype) or types.is_binary_view(dtype):
        combined = combined.cast(pa.large_binary())
    return combined.take(update.sources).cast(dtype)


def _convert_to_arrow(update: _ColumnUpdate, dtype: Any) -> Any:
    import pyarrow as pa

    if dtype is None:
        return pa.array(update.new_values)
    is_integer = pa.types.is_integer(dtype) or pa.types.is_boolean(dtype)
    values = pa.array(_round_for_integers(update.new_values, is_integer))
    if pa.types.is_time(dtype):
        values = values.view(pa.time64("us"))
    # A time is truncated to the column's unit, but an integer that overflows is an error.
    return values.cast(dtype, safe=not pa.types.is_temporal(dtype))
