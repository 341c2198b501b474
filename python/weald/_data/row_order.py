"""Detecting inputs whose pandas index is a permutation of that of X. Rows match by position."""

import zlib
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

#: An order-independent and an order-dependent hash of an index. A model stores only these.
RowOrder = tuple[int, int] | None


def _get_pandas_index(table: Any) -> Any:
    index = getattr(table, "index", None)
    return index if nw.dependencies.is_pandas_index(index) else None


def hash_row_order(table: Any) -> RowOrder:
    if (index := _get_pandas_index(table)) is None:
        return None
    import pandas

    labels = index.to_numpy()
    if labels.dtype == object:
        labels = np.fromiter(map(ascii, labels), object, len(labels))
    hashes = pandas.util.hash_array(labels, categorize=False)
    return int(hashes.sum()), zlib.crc32(hashes.tobytes())


def find_unequal_indexes(X: Any, **inputs: Any) -> list[str]:
    """Return the names of the inputs whose pandas index differs from that of ``X``."""
    if (expected := _get_pandas_index(X)) is None:
        return []
    indexes = ((name, _get_pandas_index(values)) for name, values in inputs.items())
    return [name for name, index in indexes if index is not None and not index.equals(expected)]


def check_index_order(X: Any, **inputs: Any) -> None:
    """Like `check_row_hashes`, but hash only the indexes that differ from that of ``X``.

    An input may be a pair of columns, such as times and events.
    """
    for name, values in list(inputs.items()):
        if isinstance(values, tuple) and len(values) == 2:
            inputs |= {f"{name}[{index}]": column for index, column in enumerate(values)}
    for name in find_unequal_indexes(X, **inputs):
        check_row_hashes(hash_row_order(X), **{name: inputs[name]})


def check_row_hashes(expected: RowOrder, **inputs: Any) -> None:
    """Raise `ValueError` if an input's index has the ``expected`` labels in another order."""
    for name, values in inputs.items():
        actual = expected and hash_row_order(values)
        if expected and actual and actual[0] == expected[0] and actual != expected:
            raise _make_order_error(name)


def subtract_index_hashes(X: Any, **inputs: Any) -> dict[str, int]:
    """Return the difference in label hash for each input whose index differs from that of ``X``."""
    differences = {}
    for name in find_unequal_indexes(X, **inputs):
        actual, expected = hash_row_order(inputs[name]), hash_row_order(X)
        if actual and expected and actual != expected:
            differences[name] = actual[0] - expected[0]
    return differences


def check_partition_order(differences: list[dict[str, int]]) -> None:
    """Like `check_index_order`, from the result of `subtract_index_hashes` for each partition."""
    for name in sorted(set().union(*differences)):
        # The label hash is a sum, so the differences cancel if the whole index is a permutation.
        if sum(partition.get(name, 0) for partition in differences) % 2**64 == 0:
            raise _make_order_error(name)


def _make_order_error(name: str) -> ValueError:
    return ValueError(
        f"{name} has the index of X in another order, but rows are matched by position. "
        f"To match them by index, pass {name}.loc[X.index]; to keep this order, pass "
        f"{name}.to_numpy()."
    )
