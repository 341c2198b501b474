"""The model that predicts one encoded column from the others."""

from typing import Self

import numpy as np

from weald import _core
from weald._base.regression import RegressionEncoding
from weald._data.columns import RawColumn
from weald._data.core_inputs import ClassificationTarget, Features, Query, RegressionTarget
from weald._data.encoding import Encoding
from weald._utils.records import define_record
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray

#: In seconds, from the coarsest.
_TIME_RESOLUTIONS = (86_400.0, 3_600.0, 60.0, 1.0, 1e-3, 1e-6)


@define_record
class ColumnModel:
    index: int
    #: The median or the most frequent class. It is NaN if the column had no finite value.
    initial_value: float
    #: The encoded value of each class, in ascending order, or None for a regression.
    classes: FloatArray | None
    #: A regression's predictions are rounded to a multiple of this, unless it is 0.
    resolution: float
    #: If None, the prediction is ``initial_value``.
    forest: _core.Forest | None = None

    @classmethod
    def create(
        cls,
        index: int,
        column: RawColumn,
        encoding: Encoding,
        values: FloatArray,
        weights: FloatArray,
        max_categories: int,
    ) -> Self:
        """Describe a column from its encoded ``values``, whose ``weights`` are 0 if unusable."""
        values, weights = values[weights > 0], weights[weights > 0]
        if not len(values):
            return cls(index, np.nan, None, 0.0)
        if encoding.categories is not None or column.values.dtype == bool:
            codes = values.astype(np.intp)
            totals = np.bincount(codes, weights)
            order = np.argsort(-totals, kind="stable")
            # Classes of one row, such as identifiers, tie at every split and make trees degenerate.
            classes = np.sort(order[np.bincount(codes)[order] > 1][:max_categories])
            return cls(index, float(order[0]), classes.astype(float), 0.0)
        resolution = float(column.values.dtype.kind in "iu")
        if encoding.kind != "numbers":
            resolution = _find_time_resolution(values)
        median = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
        return cls(index, float(median), None, resolution)

    def create_target(
        self, values: FloatArray, weights: FloatArray
    ) -> tuple[RegressionTarget | ClassificationTarget, FloatArray]:
        """Also returns the training weights, which are 0 for a category that is not a class."""
        if self.classes is None:
            y = np.where(weights > 0, values, self.initial_value)
            return RegressionTarget(y[:, None]), weights
        weights = weights * np.isin(values, self.classes)
        labels = np.where(weights > 0, np.searchsorted(self.classes, values), 0)
        return ClassificationTarget(labels.astype(np.uint32)[:, None], [len(self.classes)]), weights

    def select_features(self, matrix: FloatArray) -> Features:
        """Return a view of the other columns."""
        blocks = matrix[:, : self.index], matrix[:, self.index + 1 :]
        return Features(len(matrix), [block for block in blocks if block.shape[1]])

    def predict(self, matrix: FloatArray, runtime: Runtime) -> FloatArray:
        if self.forest is None:
            return np.full(len(matrix), self.initial_value)
        return self.decode_raw(self.forest.predict(Query(self.select_features(matrix)), runtime))

    def predict_out_of_bag(self, matrix: FloatArray, runtime: Runtime) -> FloatArray:
        """Return raw predictions for the training rows, whose values may have changed."""
        assert self.forest is not None
        query = Query(self.select_features(matrix), out_of_bag=True, has_changes=True)
        return self.forest.predict(query, runtime)

    def decode_raw(self, raw: FloatArray) -> FloatArray:
        """Convert the forest's means or probabilities to encoded values. NaN is kept."""
        if self.classes is not None:
            return np.where(np.isnan(raw[:, 0]), np.nan, self.classes[raw.argmax(axis=1)])
        return _round(raw[:, 0], self.resolution) if self.resolution else raw[:, 0]

    def compute_errors(
        self, values: FloatArray, predicted: FloatArray, weights: FloatArray
    ) -> list[float]:
        """Return the error of the predictions that are not NaN, and that of the best constant."""
        if not (is_scored := (weights > 0) & ~np.isnan(predicted)).any():
            return [np.nan, np.nan]
        values, predicted, weights = values[is_scored], predicted[is_scored], weights[is_scored]
        if self.classes is None:
            compute_rmse = RegressionEncoding.metrics["RMSE"]
            candidates = predicted, np.average(values, weights=weights)
            return [compute_rmse(values, each, weights) for each in candidates]
        candidates = predicted, np.float64(self.initial_value)
        return [float(np.average(values != each, weights=weights)) for each in candidates]

    def decode(self, values: FloatArray, encoding: Encoding) -> Array:
        """Convert encoded values to an array of the type that the column had at fit."""
        decoded = encoding.decode(values)
        if decoded.dtype.kind in "mM":
            return decoded.astype(f"{decoded.dtype.kind}8[us]")
        if encoding == Encoding() and self.classes is not None:
            return decoded.astype(bool)
        return decoded.astype(np.int64) if encoding == Encoding() and self.resolution else decoded


def _find_time_resolution(seconds: FloatArray) -> float:
    for resolution in _TIME_RESOLUTIONS:
        if np.abs(_round(seconds, resolution) - seconds).max() < _TIME_RESOLUTIONS[-1] / 2:
            break
    return resolution


def _round(values: FloatArray, resolution: float) -> FloatArray:
    return np.round(values / resolution) * resolution
