"""Reading right-censored outcomes: a time, and the event that ended it."""

from typing import Any

import numpy as np

from weald._core import MAX_CAUSES
from weald._data.columns import MAX_EXACT_INTEGER, read_column
from weald._data.row_order import check_index_order
from weald._data.tables import wrap_frame
from weald._data.targets import read_columns, read_single_column, read_vector
from weald._utils.typing import Array, FloatArray

_DAY = np.timedelta64(1, "D")


def read_outcomes(X: Any, y: Any, event: Any, row_count: int) -> Array:
    """Return a structured array with the fields "event", of integer codes, and "time".

    The times are floats, or durations if they were passed as such.
    """
    check_index_order(X, y=y, event=event)
    if event is None:
        y, event = _split_outcomes(y, row_count)
    elif _get_field_names(y):
        raise ValueError("y is a structured array that holds the events, so event must be None")
    times = read_times(read_single_column(y, "y", row_count), "y")
    outcomes = np.empty(row_count, [("event", np.int64), ("time", times.dtype)])
    outcomes["event"], outcomes["time"] = _read_event_codes(event, row_count), times
    return outcomes


def _get_field_names(y: Any) -> list[str]:
    return list(y.dtype.names or ()) if isinstance(y, np.ndarray) else []


def _split_outcomes(y: Any, row_count: int) -> tuple[Any, Any]:
    """Return the times and the events that ``y`` holds."""
    if isinstance(y, tuple) and len(y) == 2 and np.ndim(y[0]):
        return y[0], y[1]
    names = _get_field_names(y)
    is_structured, columns = bool(names), [y[name] for name in names]
    if (frame := wrap_frame(y)) is not None:
        names, columns = frame.columns, read_columns(frame.to_native(), "y", row_count)
    if len(columns) == 2:
        # The types are the strongest evidence of which column is which, and then the names.
        evidence = [
            (column.dtype.kind == "b", column.dtype.kind != "m", name == "event", name != "time")
            for name, column in zip(names, columns, strict=True)
        ]
        if evidence[0] < evidence[1]:
            return columns[0], columns[1]
        # scikit-survival's arrays have the event first.
        if evidence[0] > evidence[1] or is_structured:
            return columns[1], columns[0]
    raise ValueError(
        "it is not known which rows are censored: pass event=, or a y that holds the events too. "
        "That is a pair (time, event), a structured array as in scikit-survival, or a table with "
        "the two columns 'time' and 'event'."
    )


def read_times(values: Array, name: str) -> Array:
    """Validate a one-dimensional array of times, and return them as floats or durations."""
    column = read_column(values, name)
    if column.kind not in ("numbers", "durations") or column.values.dtype.kind == "b":
        kind = "booleans" if column.kind == "numbers" else column.kind
        hint = "; subtract the date on which each row's follow-up began" * kind.startswith("dates")
        raise TypeError(f"{name} must hold times, as numbers or durations, not {kind}{hint}")
    numbers = column.expand(convert_times(column.values))
    if not (is_valid := np.isfinite(numbers) & (numbers >= 0)).all():
        index = np.argmin(is_valid)
        problem = "negative" if numbers[index] < 0 else "missing or infinite"
        raise ValueError(f"{name} has a {problem} time, first at index {index}")
    if column.kind == "numbers":
        is_huge = numbers.max(initial=0) > MAX_EXACT_INTEGER
        if is_huge and len(np.unique(numbers)) < len(np.unique(column.values)):
            raise ValueError(f"{name} has times too close together to tell apart in float64")
        return numbers
    return column.values if column.codes is None else column.values[column.codes]


def convert_times(times: Array) -> FloatArray:
    """Return the times that the core uses: numbers as they are, and durations in days."""
    if times.dtype.kind != "m":
        return times.astype(float)
    if np.datetime_data(times.dtype)[0] == "generic":
        raise TypeError("a duration must have a unit, as in np.timedelta64(30, 'D')")
    return times / _DAY


def read_query_times(values: Any, name: str, has_durations: bool) -> Array:
    """Read a time or a list of them, which must be durations if and only if ``has_durations``."""
    is_scalar = np.ndim(values) == 0
    if not (count := 1 if is_scalar else len(values)):
        raise ValueError(f"{name} is empty")
    column = read_single_column([values] if is_scalar else values, name, count)
    return check_time_kind(read_times(column, name), name, has_durations)


def check_time_kind(times: Array, name: str, has_durations: bool) -> Array:
    if (times.dtype.kind == "m") != has_durations:
        kind = "durations, such as timedelta(days=365)" if has_durations else "numbers"
        raise TypeError(f"{name} must have the type of the training times, which are {kind}")
    return times


def read_horizon(horizon: Any, has_durations: bool) -> float:
    """Return one positive time, in the units of `convert_times`."""
    if horizon is None or np.ndim(horizon):
        raise TypeError(f"horizon must be one time, not {horizon!r}")
    if (value := convert_times(read_query_times(horizon, "horizon", has_durations)).item()) == 0:
        raise ValueError("horizon must be positive, not 0")
    return value


def _read_event_codes(event: Any, row_count: int) -> FloatArray:
    meaning = "0 or False for a censored row, and True or a positive integer for an event's cause"
    try:
        codes = read_vector(event, "event", row_count)
    except TypeError as error:
        raise TypeError(f"{error}. Its values are {meaning}.") from None
    if not (is_valid := (codes >= 0) & (codes == codes.round()) & (codes < 2**53)).all():
        row = np.argmin(is_valid)
        raise ValueError(f"event must be {meaning}, but it is {codes[row]:g} in row {row}")
    return codes


def list_causes(codes: Array, is_used: Array) -> Array:
    """Return the distinct causes in a training set, or raise an error if they cannot be causes."""
    distinct = np.unique(codes)
    if not codes[is_used].any():
        raise ValueError("there are no events: event is 0 or False, for censored, in every row")
    if distinct.tolist() == [1, 2]:
        raise ValueError(
            "event has only the values 1 and 2, so no row would be censored. If 1 means censored, "
            "as it may in R, pass event == 2. For two causes without censoring, use other codes."
        )
    if len(causes := distinct[distinct > 0]) > MAX_CAUSES:
        raise ValueError(
            f"event has {len(causes)} different causes, but the maximum is {MAX_CAUSES}; check "
            "that the times and the events are not swapped"
        )
    return causes
