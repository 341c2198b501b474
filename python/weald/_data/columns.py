"""Reading a column of any supported library and dtype into a `RawColumn`."""

import datetime as dt
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import compress
from numbers import Real
from typing import Any, Literal
from uuid import UUID

import narwhals.stable.v2 as nw
import numpy as np

from weald._utils.typing import Array

ColumnKind = Literal["numbers", "text", "dates", "dates with a time zone", "durations"]
DATE_KINDS = ("dates", "dates with a time zone")
SECONDS_PER_DAY = 86_400
#: Up to this many rows, a Python dict factorizes faster than a call into polars or pyarrow.
_MAX_PYTHON_FACTORIZE_ROWS = 3000
#: float64 represents every integer up to this magnitude.
MAX_EXACT_INTEGER = 2**53
_NUMBER_OBJECT_TYPES = frozenset([float, int, bool, np.float64, np.int64, type(None)])


@dataclass(frozen=True)
class RawColumn:
    """Row ``i`` holds ``values[i]``, or ``values[codes[i]]`` with a code of -1 for missing."""

    kind: ColumnKind
    values: Array
    codes: Array | None = None
    #: Whether the column has a categorical dtype.
    is_categorical: bool = False
    #: Whether ``values`` are categories in their declared order.
    is_ordered: bool = False

    def expand(self, per_value: Array) -> Array:
        """Map one float per entry of ``values`` to one per row, with NaN for missing rows."""
        return per_value if self.codes is None else np.append(per_value, [np.nan])[self.codes]

    def count_values(self) -> Array:
        """Count the rows that hold each entry of ``values``."""
        if self.codes is None:
            return np.ones(len(self.values), int)
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def has_missing_values(self) -> bool:
        return self.codes is not None and bool((self.codes < 0).any())

    def find_missing_rows(self) -> Array:
        # NaN and NaT are unequal to themselves.
        return np.isnan(self.expand(np.where(self.values == self.values, 0.0, np.nan)))

    def is_all_missing(self) -> bool:
        if self.codes is not None and (self.codes < 0).all():
            return True
        return self.kind != "text" and bool(np.isnan(self.values).all())


def read_column(column: Array | nw.Series[Any], name: str) -> RawColumn:
    """Read a one-dimensional array or a series. ``name`` identifies it in error messages."""
    if isinstance(column, np.ndarray):
        return _read_array(column, name)
    return _read_series(column, name)


def _read_series(column: nw.Series[Any], name: str) -> RawColumn:
    if column.implementation.is_pandas_like():
        native_dtype = column.to_native().dtype
        if isinstance(native_dtype, np.dtype) and native_dtype.kind in "biuf":
            return _read_array(column.to_native().to_numpy(), name)
        if hasattr(native_dtype, "categories"):
            codes = column.to_native().array.codes
            return _read_categories(
                codes, native_dtype.categories.tolist(), native_dtype.ordered, name
            )
        if column.dtype == nw.Categorical:
            # pandas exposes the order of an Arrow dictionary only after conversion to Arrow.
            return _read_series(nw.from_native(column.alias("x").to_frame().to_arrow())["x"], name)
    column = _decode_string_views(column)
    dtype = column.dtype
    if dtype.is_float():
        return _read_array(column.to_numpy(), name)
    fits_numpy = dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)
    if fits_numpy or dtype in (nw.Boolean, nw.Datetime, nw.Date, nw.Duration):
        return _read_nullable(column, name)
    if dtype.is_nested():
        raise TypeError(f"{name} holds nested values ({dtype}); split it into one column per field")
    codes, labels = _factorize_series(column, name)
    if dtype not in (nw.Categorical, nw.Enum):
        return _read_labels(codes, labels, name)
    if not nw.is_ordered_categorical(column):
        return _read_categories(codes, labels, False, name)
    declared = list(dtype.categories if isinstance(dtype, nw.Enum) else column.cat.get_categories())
    declared_codes = {label: code for code, label in enumerate(declared)}
    codes = np.array([*(declared_codes[label] for label in labels), -1])[codes]
    return _read_categories(codes, declared, True, name)


def _decode_string_views(series: nw.Series[Any]) -> nw.Series[Any]:
    """Cast Arrow view types, which polars exports, since most pyarrow kernels cannot read them."""
    if not series.implementation.is_pyarrow():
        return series
    import pyarrow as pa

    array = series.to_native()
    is_dictionary = pa.types.is_dictionary(array.type)
    value_type = array.type.value_type if is_dictionary else array.type
    if value_type not in (pa.string_view(), pa.binary_view()):
        return series
    new_type = pa.large_string() if value_type == pa.string_view() else pa.large_binary()
    if is_dictionary:
        new_type = pa.dictionary(array.type.index_type, new_type, array.type.ordered)
    return nw.from_native(array.cast(new_type), series_only=True)


def convert_to_numpy(series: nw.Series[Any]) -> Array:
    """Convert a polars or pyarrow column to an array in which each null is None or NaN."""
    if series.dtype in (nw.Categorical, nw.Enum, nw.Int128, nw.UInt128):
        # In `to_numpy`, pyarrow replaces a dictionary's nulls with a label, and polars panics.
        return np.array(series.to_list(), object)
    return _decode_string_views(series).to_numpy()


def _read_categories(codes: Array, declared: list[Any], is_ordered: bool, name: str) -> RawColumn:
    """Keep the ``declared`` categories that occur, or all of them if they are ordered."""
    counts = np.bincount(codes.astype(np.intp) + 1, minlength=len(declared) + 1)[1:]
    is_kept = (counts > 0) | is_ordered
    labels = list(compress(declared, is_kept.tolist()))
    # The kind depends on all declared categories, so that it is the same for every batch.
    kinds = {"text"} if _are_text(declared) else set(map(_infer_kind, declared))
    if len(kinds) > 1 or None in kinds:
        labels = [str(label) for label in labels]
    column = _read_labels(np.append(is_kept.cumsum() - 1, -1)[codes], labels, name)
    return replace(column, is_categorical=True, is_ordered=is_ordered)


def _are_text(labels: Sequence[Any]) -> bool:
    return set(map(type, labels)) == {str}


def factorize(values: Array, name: str) -> tuple[Array, list[Any]]:
    """Return codes, with -1 for a missing value, and the distinct objects that they index."""
    items = values.tolist()
    try:
        distinct = dict.fromkeys(items)
    except TypeError as error:
        raise _make_type_error(name, str(error)) from None
    labels = [label for label in distinct if not is_missing_label(label)]
    label_codes = dict.fromkeys(distinct, -1) | {label: code for code, label in enumerate(labels)}
    return np.fromiter(map(label_codes.__getitem__, items), np.intp, len(items)), labels


def _factorize_series(series: nw.Series[Any], name: str) -> tuple[Array, list[Any]]:
    if series.implementation.is_pandas_like():
        try:
            codes, distinct = series.to_native().factorize()
        except TypeError as error:
            raise _make_type_error(name, str(error)) from None
        return codes, distinct.tolist()
    is_text = series.dtype in (nw.String, nw.Categorical, nw.Enum)
    if len(series) <= _MAX_PYTHON_FACTORIZE_ROWS or not (is_text and _holds_text(series)):
        return factorize(np.array(series.to_list(), object), name)
    series = series.cast(nw.String)
    labels = series.drop_nulls().unique().to_list()
    if not labels:
        return np.full(len(series), -1), labels
    codes = series.replace_strict(labels, range(len(labels)), default=-1, return_dtype=nw.Int64)
    return codes.to_numpy(), labels


def _holds_text(series: nw.Series[Any]) -> bool:
    """Check the first value's type, since an Arrow dictionary may hold values other than text."""
    return all(isinstance(label, str) for label in series.drop_nulls().head(1).to_list())


def _read_array(values: Array, name: str) -> RawColumn:
    if np.ma.isMaskedArray(values):
        return _insert_missing_rows(
            _read_array(np.ma.compressed(values), name), np.ma.getmaskarray(values)
        )
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, as in {name}")
    if values.dtype.kind in "biuf":
        return RawColumn("numbers", values)
    if values.dtype.kind == "m" and np.datetime_data(values.dtype)[0] in "YM":
        raise TypeError(f"{name} counts months or years, which have no fixed length")
    if values.dtype.kind in "mM":
        return RawColumn("dates" if values.dtype.kind == "M" else "durations", values)
    return _read_number_objects(values) or _read_labels(*factorize(values, name), name)


def _read_number_objects(values: Array) -> RawColumn | None:
    """Read Python numbers without factorizing them. Return None for other or huge values."""
    if values.dtype != object or not _NUMBER_OBJECT_TYPES.issuperset(map(type, values)):
        return None
    try:
        numbers = values.astype(np.float64)
    except OverflowError:
        return None
    numbers = numbers[~(is_missing := np.isnan(numbers))]
    if (np.abs(numbers) >= MAX_EXACT_INTEGER).any():
        return None
    is_integral = np.array_equal(integers := numbers.astype(np.int64), numbers)
    return _insert_missing_rows(
        RawColumn("numbers", integers if is_integral else numbers), is_missing
    )


def _read_nullable(series: nw.Series[Any], name: str) -> RawColumn:
    """Drop nulls before the conversion to numpy, which would otherwise cast integers to floats."""
    if series.null_count():
        return _insert_missing_rows(
            _read_nullable(series.drop_nulls(), name), series.is_null().to_numpy()
        )
    if isinstance(series.dtype, nw.Datetime) and series.dtype.time_zone is not None:
        utc_times = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return RawColumn("dates with a time zone", utc_times.to_numpy())
    return _read_array(series.to_numpy(), name)


def _insert_missing_rows(present: RawColumn, is_missing: Array) -> RawColumn:
    """Expand the non-missing rows in ``present`` to the length of ``is_missing``."""
    codes = np.full(len(is_missing), -1)
    codes[~is_missing] = np.arange(len(present.values)) if present.codes is None else present.codes
    return replace(present, codes=codes)


def is_missing_label(label: Any) -> bool:
    # NaN and NaT are unequal to themselves, and comparing pandas' NA returns NA.
    is_equal = label == label
    return label is None or not (isinstance(is_equal, bool | np.bool_) and is_equal)


def _infer_kind(label: Any) -> ColumnKind | None:
    if isinstance(label, str | bytes):
        return "text"
    if isinstance(label, dt.timedelta | np.timedelta64 | dt.time):
        return "durations"
    if isinstance(label, Real | Decimal | np.bool_):
        return "numbers"
    if isinstance(label, dt.date | np.datetime64):
        return "dates" if getattr(label, "tzinfo", None) is None else "dates with a time zone"
    return None


def _read_labels(codes: Array, labels: Sequence[Any], name: str) -> RawColumn:
    """Infer the kind of the distinct Python objects in ``labels``, and convert them to it."""
    if _are_text(labels):
        return RawColumn("text", np.array(labels, object), codes)
    if labels and _are_pandas_objects(labels, "Interval"):
        order = sorted(range(len(labels)), key=labels.__getitem__)
        ranks = np.append(np.argsort(order), -1)
        return _read_categories(ranks[codes], [labels[index] for index in order], True, name)
    if labels and _are_pandas_objects(labels, "Period"):
        labels = [label.start_time for label in labels]
    labels = [str(label) if isinstance(label, UUID) else label for label in labels]
    examples = {_infer_kind(label): label for label in labels}
    if None in examples:
        raise _make_type_error(name, f"got {type(examples[None]).__name__}")
    if len(examples) > 1:
        kinds = " and ".join(f"{kind} ({label!r})" for kind, label in examples.items())
        raise TypeError(f"{name} mixes {kinds}; convert it to one type")
    kind = next(iter(examples), None) or "numbers"
    if kind == "text":
        text = [
            label.decode(errors="surrogateescape") if isinstance(label, bytes) else label
            for label in labels
        ]
        return RawColumn(kind, np.array(text, object), codes)
    if kind != "numbers":
        return RawColumn(kind, np.array([_convert_to_numpy_time(label) for label in labels]), codes)
    return RawColumn(kind, _convert_to_numbers(labels, name), codes)


def parse_iso_dates(column: RawColumn, name: str) -> RawColumn:
    """Convert a text column to dates. Those with a UTC offset have a time zone."""
    assert column.codes is not None
    dates = []
    for label in column.values.tolist():
        try:
            dates.append(dt.datetime.fromisoformat(label))
        except ValueError:
            raise TypeError(
                f"{name} holds text that is not an ISO 8601 date, such as {label!r}, but it held "
                "dates at fit"
            ) from None
    return _read_labels(column.codes, dates, name)


def _are_pandas_objects(labels: Sequence[Any], class_name: str) -> bool:
    pandas = nw.dependencies.get_pandas()
    return bool(pandas) and all(isinstance(label, getattr(pandas, class_name)) for label in labels)


def _convert_to_numbers(labels: Sequence[Any], name: str) -> Array:
    floats = np.array(labels, np.float64)
    if np.isfinite(floats).all() and all(label == int(label) for label in labels):
        for dtype in (np.int64, np.uint64):
            if all(np.iinfo(dtype).min <= int(label) <= np.iinfo(dtype).max for label in labels):
                return np.array([int(label) for label in labels], dtype)
    if len(np.unique(floats)) < len(labels):
        raise ValueError(f"{name} has numbers too close together to tell apart in float64")
    return floats


def _convert_to_numpy_time(label: Any) -> Any:
    if hasattr(label, "to_numpy"):
        return label.to_numpy()
    if isinstance(label, dt.time):
        label = dt.datetime.combine(dt.date.min, label, None) - dt.datetime.min
    if isinstance(label, dt.timedelta | np.timedelta64):
        return np.timedelta64(label)
    if getattr(label, "tzinfo", None) is not None:
        label = label.astimezone(dt.UTC).replace(tzinfo=None)
    return np.datetime64(label)


def _make_type_error(name: str, detail: str) -> TypeError:
    return TypeError(
        f"{name}: each value of this argument must be a string, a number, a date or a duration; "
        f"{detail}"
    )
