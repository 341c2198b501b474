"""Tables that are given as Python containers: a record, a list of records or a dict of columns."""

from collections.abc import Hashable, Mapping, Sized
from itertools import chain
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from weald._utils.typing import Array

type Column = Array | nw.Series[Any]


def read_records(X: Any) -> tuple[tuple[Hashable, ...], Array] | None:
    """Return the keys and a matrix of objects, or None unless ``X`` is one or more records.

    A key that only some of the records have is a missing value in the others.
    """
    if isinstance(X, Mapping) and not all(map(_is_column, X.values())):
        X = [X]
    if not (isinstance(X, list | tuple) and X and isinstance(X[0], Mapping)):
        return None
    if not all(isinstance(record, Mapping) for record in X):
        raise TypeError("X mixes dicts with other rows; make every record a dict")
    names = tuple(dict.fromkeys(chain.from_iterable(X)))
    cells = chain.from_iterable(map(record.get, names) for record in X)
    return names, np.fromiter(cells, object).reshape(len(X), len(names))


def read_column_dict(X: Mapping[Hashable, Any]) -> list[Column]:
    """Return the columns of ``X``, which keep their dtypes if they have any."""
    columns = [_convert_column(values, name) for name, values in X.items()]
    lengths = dict(zip(map(len, columns), X, strict=True))
    if len(lengths) > 1:
        details = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise ValueError(f"the columns of X must have equal lengths, but {details}")
    return columns


def _is_column(value: Any) -> bool:
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    return isinstance(value, Sized) and not is_scalar


def _convert_column(values: Any, name: Hashable) -> Column:
    if isinstance(values, Mapping | set | frozenset) or getattr(values, "ndim", 1) != 1:
        raise TypeError(f"column {name!r} must be a list, or an array or series of one dimension")
    values = nw.from_native(values, allow_series=True, pass_through=True)
    return values if isinstance(values, np.ndarray | nw.Series) else np.fromiter(values, object)
