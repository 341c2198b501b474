"""A small forest that predicts the size of a row's residual, which sets its interval's width."""

from typing import Self

import numpy as np

from weald import _core
from weald._data.core_inputs import Features, ForestParams, Query, RegressionTarget
from weald._data.training import TrainingSet
from weald._uncertainty.conformal import HeldOutRows
from weald._utils.records import define_record
from weald._utils.runtime import Runtime
from weald._utils.typing import FloatArray

_TREE_COUNT = 16
#: A low fraction leaves each row out of most trees. Out-of-bag scales then have nearly the
#: distribution of a new row's.
_MAX_SAMPLE_FRACTION = 0.3
_MIN_LEAF_ROWS = 12
#: Added to each scale, relative to the mean, so that a row with no error nearby has some width.
_SCALE_OFFSET = 0.2
#: Larger residuals are clipped, since an outlier would widen the intervals of its whole leaf.
_MAX_RESIDUAL_QUANTILE = 0.98


@define_record
class ResidualScale:
    #: Predicts absolute residuals, in units of ``mean_residuals``, from features and predictions.
    forest: _core.Forest
    #: By output.
    mean_residuals: FloatArray

    @classmethod
    def fit(
        cls,
        features: Features,
        categories: list[tuple[int, int]],
        rows: HeldOutRows,
        row_budget: int,
        seed: int,
        runtime: Runtime,
    ) -> tuple[Self, FloatArray]:
        """Also returns the out-of-bag scales of ``rows``.

        If there are more than ``row_budget`` rows, each tree samples as if there were that many.
        """
        residuals = np.abs(rows.targets - rows.predictions)
        rank = int(_MAX_RESIDUAL_QUANTILE * len(rows))
        limits = np.partition(residuals, rank, axis=0)[rank]
        residuals = np.minimum(residuals, np.where(limits > 0, limits, np.inf))
        means = residuals.mean(axis=0)
        means[means == 0] = 1
        features, ids = features.append_columns(rows.predictions), rows.cluster_ids
        if ids is not None:
            ids = np.unique(ids, return_inverse=True)[1].astype(np.uint32)
        params: ForestParams = {
            "n_estimators": _TREE_COUNT,
            "max_samples": {"fraction": _MAX_SAMPLE_FRACTION * min(row_budget / len(rows), 1)},
            "seed": seed,
            "tree": {"max_features": {"fraction": 1 / 3}, "min_samples_leaf": _MIN_LEAF_ROWS},
        }
        data = TrainingSet(features, categories, None, ids, _core.RankCache())
        forest = _core.Forest.fit(data, RegressionTarget(residuals / means), params, runtime)
        model = cls(forest, means)
        return model, model._predict_scales(Query(features, forest.has_oob_rows()), runtime)

    def predict(self, features: Features, predictions: FloatArray, runtime: Runtime) -> FloatArray:
        """Return a positive scale for each row and output."""
        return self._predict_scales(Query(features.append_columns(predictions)), runtime)

    def _predict_scales(self, query: Query, runtime: Runtime) -> FloatArray:
        # A row with no out-of-bag tree gets the mean.
        relative = np.nan_to_num(self.forest.predict(query, runtime), nan=1.0)
        return (relative + _SCALE_OFFSET) * self.mean_residuals
