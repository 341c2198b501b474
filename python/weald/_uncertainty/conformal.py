"""Rows that a model predicted without training on them, and conformal quantiles of their scores."""

from typing import Self

import numpy as np

from weald._data.targets import normalize_weights
from weald._utils.records import define_record
from weald._utils.typing import Array, FloatArray


@define_record
class HeldOutRows:
    #: Raw predictions. A row that has none is NaN.
    predictions: FloatArray
    #: Encoded targets, with a column for each output.
    targets: Array
    weights: FloatArray | None
    #: The clusters that the user passed. Sets of duplicate rows do not count as clusters.
    cluster_ids: Array | None

    def __len__(self) -> int:
        return len(self.targets)

    def take(self, rows: Array) -> Self:
        weights, ids = (a if a is None else a[rows] for a in (self.weights, self.cluster_ids))
        return type(self)(self.predictions[rows], self.targets[rows], weights, ids)

    def get_weights(self) -> FloatArray:
        """Return the weights, scaled to a maximum of 1."""
        return normalize_weights(self.weights, len(self))

    def compute_quantile(self, scores: FloatArray, level: float) -> float:
        """Return a bound that a new row's conformity score is within with probability ``level``.

        It is the weighted quantile of ``scores`` and one more cluster, whose score is infinite.
        That cluster has the expected weight of the cluster of a row that is drawn by weight. For n
        independent rows of equal weight, this gives the ⌈(n + 1) level⌉-th smallest score.
        """
        if not len(self):
            return np.inf
        weights, order = self.get_weights(), np.argsort(scores, kind="stable")
        totals = weights if self.cluster_ids is None else np.bincount(self.cluster_ids, weights)
        cumulative = np.cumsum(weights[order])
        required = level * (cumulative[-1] + np.sum(totals**2) / cumulative[-1])
        # The tolerance keeps rounding from raising an exact rank, such as 0.9 × 10, by one.
        rank = np.searchsorted(cumulative, required * (1 - 1e-12))
        return float(scores[order[rank]]) if rank < len(scores) else np.inf


def describe_required_rows(level: float) -> str:
    count = int(np.ceil(level / (1 - level) - 1e-9))
    return f"level={level} needs at least {count:,} held-out rows or clusters of equal weight"
