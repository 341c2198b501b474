"""Choosing the calendar features that an AutoForest derives from its columns of times."""

import numpy as np

from weald import _core
from weald._data.columns import DATE_KINDS, SECONDS_PER_DAY
from weald._data.core_inputs import CalendarFeature, Features
from weald._data.schema import Schema
from weald._utils.typing import Array

#: The number of days after which each part repeats. In a shorter column, it would only restate the
#: time, and would mislead the model as soon as it wraps around.
_PERIODS = {"time_of_day": 1, "weekday": 7, "day_of_month": 31, "day_of_year": 364}


def choose_calendar_features(
    schema: Schema, features: Features, is_used: Array, monotonic_cst: list[int]
) -> list[CalendarFeature]:
    """Return the parts that vary and repeat, in the columns that have no monotonic constraint."""
    chosen = []
    for column, encoding in schema.encodings.items():
        is_time = encoding.kind in DATE_KINDS and encoding.categories is None
        if not is_time or (monotonic_cst and monotonic_cst[column]):
            continue
        times = np.unique(features.get_column(column)[is_used])
        times = times[~np.isnan(times)]
        days = np.ptp(times) / SECONDS_PER_DAY if len(times) else 0
        parts = [(0, encoding.origin, part) for part, period in _PERIODS.items() if days >= period]
        values = _core.derive_calendar_columns(parts, Features(len(times), [times[:, None]]))
        pairs = zip(parts, values.T, strict=True)
        chosen += [(column, origin, part) for (_, origin, part), each in pairs if np.ptp(each)]
    return chosen


def append_calendar_columns(features: Features, calendar: list[CalendarFeature]) -> Features:
    if not calendar:
        return features
    return features.append_columns(_core.derive_calendar_columns(calendar, features))
