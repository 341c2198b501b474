"""Detecting leakage: priorities, subsets or covariates that derive from the forest's effects.

Those effects depend on the outcomes that a summary would test them against, so its p-value would
be invalid. Scaling, shifting, ranking and thresholding all give a function of the effects, which is
monotonic or piecewise constant once the rows are sorted by effect. A feature that really drives the
effect can look the same. So the fit records each boundary in that order which a split on one
feature also produces, and an input is rejected only if it changes at some other boundary.
"""

from itertools import compress
from typing import Self

import numpy as np
from scipy.special import ndtri

from weald._utils.records import define_record
from weald._utils.typing import Array, FloatArray

#: Noise cannot reorder rows whose effects differ by this many standard errors.
_MIN_STABLE_DIFFERENCE = 3.0
#: With fewer rows, or fewer that differ from the most common value, an order can match by chance.
_MIN_ROWS, _MIN_DIFFERING_ROWS = 12, 3
#: A feature with more categories is not used to explain a boundary.
_MAX_CATEGORIES = 20
#: Numeric features are screened on this many rows, before they are compared on all rows.
_SCREENING_ROWS = 64

#: Features of all training rows, each with whether it is categorical.
type FeatureColumns = list[tuple[FloatArray, bool]]


@define_record
class EffectOrder:
    """Training rows, sorted by one statistic of their estimated effects."""

    rows: Array
    #: For each two adjacent rows, whether an input may change between them without being leakage.
    is_valid_step: Array

    @classmethod
    def fit(
        cls, rows: Array, values: FloatArray, std_error: float, features: FeatureColumns
    ) -> Self:
        order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
        rows = rows[order]
        with np.errstate(invalid="ignore"):
            differences = np.diff(values[order])
        # A change at a tie, or at a gap of several standard errors, is not caused by noise.
        is_valid = ~(differences > 0) | (differences > _MIN_STABLE_DIFFERENCE * std_error)
        for column, is_categorical in _screen_features(features, rows):
            is_valid |= _find_feature_steps(column[rows], is_categorical)
        return cls(rows.astype(np.uint32), is_valid)

    def detect_leakage(self, values: FloatArray, is_used: Array) -> bool:
        """Return whether ``values`` are a function of this order, and not of a single feature."""
        ranks = np.flatnonzero((is_used & ~np.isnan(values))[self.rows])
        sequence = values[self.rows[ranks]]
        counts = np.unique(sequence, return_counts=True)[1]
        if len(sequence) < _MIN_ROWS or len(sequence) - counts.max() < _MIN_DIFFERING_ROWS:
            return False
        steps = np.flatnonzero(sequence[1:] != sequence[:-1])
        reversal_count = np.count_nonzero(np.diff(sequence[steps + 1] > sequence[steps]))
        # In a binned input, each value forms one run, and the runs are long on average.
        is_binned = len(steps) + 1 == len(counts) and len(counts) <= len(sequence) / _MIN_ROWS
        valid_counts = np.append(0, np.cumsum(self.is_valid_step))[ranks]
        is_valid = valid_counts[steps + 1] > valid_counts[steps]
        # A function such as the absolute value of the effect reverses its direction once.
        return bool((reversal_count <= 1 or is_binned) and not is_valid.all())


def _screen_features(features: FeatureColumns, rows: Array) -> FeatureColumns:
    """Drop numeric features on which no split separates a prefix of ``rows`` from the rest.

    Such a split would also separate any subsequence that has the first and the last of ``rows``.
    """
    if len(rows) < 2 or not features:
        return []
    sample = rows[np.linspace(0, len(rows) - 1, _SCREENING_ROWS, dtype=int)]
    has_step = _find_numeric_steps(np.array([column[sample] for column, _ in features])).any(axis=1)
    return list(compress(features, has_step | [is_categorical for _, is_categorical in features]))


def _find_feature_steps(values: FloatArray, is_categorical: bool) -> Array:
    """Return whether a split on ``values`` separates the rows before and after each boundary."""
    if is_categorical:
        _, first_indices, codes = np.unique(values, return_index=True, return_inverse=True)
        if len(first_indices) > _MAX_CATEGORIES:
            return np.zeros(len(values) - 1, bool)
        values = first_indices[codes].astype(float)
    return _find_numeric_steps(values[None])[0]


def _find_numeric_steps(values: FloatArray) -> Array:
    """``values`` has a row for each feature. Missing values may be on either side of a split."""
    is_step, is_missing = np.zeros_like(values[:, 1:], bool), np.isnan(values)
    for fill_value in (-np.inf, np.inf)[: 1 + is_missing.any()]:
        filled = np.where(is_missing, fill_value, values)
        # The first and last values determine which side of any split has the lower values.
        filled *= np.where(filled[:, :1] > filled[:, -1:], -1, 1)
        suffix_minimums = np.minimum.accumulate(filled[:, ::-1], axis=1)[:, ::-1]
        is_step |= np.maximum.accumulate(filled, axis=1)[:, :-1] < suffix_minimums[:, 1:]
    return is_step


def list_effect_orders(
    rows: Array, effects: FloatArray, std_errors: FloatArray, features: FeatureColumns
) -> list[EffectOrder]:
    """Order ``rows`` by each effect, by its t statistic, and by its lower 95% confidence limit."""
    orders = []
    effects, std_errors = effects.reshape(len(rows), -1), std_errors.reshape(len(rows), -1)
    for values, errors in zip(effects.T, std_errors.T, strict=True):
        has_error = np.isfinite(errors) & (errors > 0)
        median_error = float(np.median(errors[has_error])) if has_error.any() else np.inf
        t_statistics = np.divide(values, errors, out=np.full(len(rows), np.nan), where=has_error)
        lower_limits = np.where(has_error, values + ndtri(0.025) * errors, np.nan)
        orders += [
            EffectOrder.fit(rows, values, median_error, features),
            EffectOrder.fit(rows, t_statistics, 1.0, features),
            EffectOrder.fit(rows, lower_limits, median_error, features),
        ]
    return orders
