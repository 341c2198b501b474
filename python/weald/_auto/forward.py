"""Forward validation: holding out the latest rows, and handling the columns that trend."""

from typing import Any

import numpy as np

from weald._data.core_inputs import Features
from weald._data.sample_design import SampleDesign
from weald._data.schema import read_times
from weald._data.training import TrainingSet
from weald._utils.typing import Array

_LATE_FRACTION = 0.25
#: A column trends if over this fraction of its late values is outside the range of its early ones.
_MIN_OUT_OF_RANGE_FRACTION = 0.5
#: Trees predict later rows at the level of the last few rows. If a trending column is constant over
#: a last fraction of its values, they predict the mean level of that fraction instead.
_FLATTENED_FRACTIONS = {", smoothed trend": 0.04, ", no trend": 1.0}


def find_late_rows(time: Any, design: SampleDesign) -> Array:
    """Return a mask of about the last quarter of the used rows. Equal times stay together."""
    times = read_times(time, "time", len(design))[1]
    distinct, counts = np.unique(times[design.is_used], return_counts=True)
    if len(distinct) < 2:
        raise ValueError("time must have at least two distinct values, to hold out the later rows")
    late_fractions = 1 - np.cumsum(counts)[:-1] / counts.sum()
    return design.is_used & (times > distinct[np.abs(late_fractions - _LATE_FRACTION).argmin()])


def list_trend_variants(data: TrainingSet, is_late: Array) -> dict[str, tuple[TrainingSet, ...]]:
    """Return the early rows and all rows, for each way of treating the columns that trend.

    Each key is a suffix for the names of the learners.
    """
    early = data._replace(weights=SampleDesign.from_training_set(data).weights * ~is_late)
    variants: dict[str, tuple[TrainingSet, ...]] = {"": (early, data)}
    if trends := _find_trends(data, is_late):
        for suffix, fraction in _FLATTENED_FRACTIONS.items():
            variants[suffix] = tuple(
                _flatten_trends(each, trends, fraction) for each in (early, data)
            )
    return variants


def _find_trends(data: TrainingSet, is_late: Array) -> dict[int, int]:
    """Return the direction, 1 or -1, of each column whose late values leave its early range."""
    is_early, trends = SampleDesign.from_training_set(data).is_used & ~is_late, {}
    unordered = dict(data.categories)
    for index, column in enumerate(_list_dense_columns(data.features)):
        if index in unordered:
            continue
        for sign in 1, -1:
            is_beyond = sign * column[is_late] > np.fmax.reduce(sign * column[is_early])
            if is_beyond.mean() > _MIN_OUT_OF_RANGE_FRACTION:
                trends[index] = sign
    return trends


def _flatten_trends(data: TrainingSet, trends: dict[int, int], fraction: float) -> TrainingSet:
    """Make each trending column constant over the last ``fraction`` of its values."""
    is_used = SampleDesign.from_training_set(data).is_used
    columns = _list_dense_columns(data.features)
    for index, sign in trends.items():
        values = sign * columns[index]
        limit = np.nanquantile(values[is_used], 1 - fraction, method="lower")
        columns[index] = sign * np.minimum(values, limit)
    features = Features(data.features.n_rows, [column[:, None] for column in columns])
    return data.replace_features(features)


def _list_dense_columns(features: Features) -> list[Array]:
    return [column for block in features.blocks for column in block.T]
