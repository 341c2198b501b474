"""Means, folds and regressions that account for sample weights and clusters."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from weald import _core
from weald._data.targets import normalize_weights
from weald._data.training import TrainingSet
from weald._utils.records import define_record
from weald._utils.typing import Array, FloatArray


@define_record
class SampleDesign:
    """The weight and cluster of each row."""

    #: A row with a weight of 0 is treated as dropped.
    weights: FloatArray
    #: Without clusters, each row is a cluster whose ID is the row's index.
    cluster_ids: Array
    #: Each row's cluster in a second dimension, for two-way clustering.
    second_cluster_ids: Array | None = None

    @classmethod
    def from_training_set(cls, data: TrainingSet) -> Self:
        return cls.create(data.features.n_rows, data.weights, data.clusters)

    @classmethod
    def create(cls, row_count: int, weights: FloatArray | None, cluster_ids: Array | None) -> Self:
        """Scale ``weights`` to a maximum of 1. None means equal weights, or no clusters."""
        weights = normalize_weights(weights, row_count)
        return cls(weights, np.arange(row_count) if cluster_ids is None else cluster_ids)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def is_used(self) -> Array:
        return self.weights > 0

    def reweight(self, factors: Array) -> Self:
        return replace(self, weights=self.weights * factors)

    def restrict(self, subset: Any) -> Self:
        """Give a weight of 0 to the rows outside ``subset``: a mask, indices or None for all."""
        if subset is None:
            return self
        subset, mask = np.asarray(subset), np.zeros(len(self), bool)
        is_numeric = subset.dtype.kind in "iuf"
        if is_numeric and subset.size == len(self) and np.isin(subset, (0, 1)).all():
            subset = subset.astype(bool)
        try:
            mask[subset.reshape(len(subset))] = True
        except IndexError, TypeError, ValueError:
            raise ValueError(
                f"subset must be a mask over the {len(self)} training rows, or their indices"
            ) from None
        restricted = self.reweight(mask)
        if not restricted.is_used.any():
            raise ValueError("subset must hold at least one row with a positive weight")
        return restricted

    def count_clusters(self) -> int:
        return int(np.count_nonzero(np.bincount(self.cluster_ids, self.weights)))

    def renumber_clusters(self) -> Array:
        """Return the used rows' cluster IDs, renumbered in order of first appearance.

        Random draws that use them do not depend on how the user labeled the clusters.
        """
        used_ids = self.cluster_ids[self.is_used]
        _, first_rows, codes = np.unique(used_ids, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first_rows))[codes]

    def assign_folds(
        self, fold_count: int, rng: np.random.Generator, strata: Array | None = None
    ) -> Array:
        """Return each row's cross-validation fold. All rows of a cluster are in the same fold.

        ``strata`` stratifies the folds. A cluster belongs to the highest stratum of its rows.
        """
        folds, cluster_ids = np.zeros(len(self), int), self.renumber_clusters()
        ranks = rng.permutation(cluster_ids.max() + 1)
        if strata is not None:
            cluster_strata = np.zeros(len(ranks), int)
            np.maximum.at(cluster_strata, cluster_ids, strata[self.is_used])
            ranks = np.argsort(np.lexsort([ranks, cluster_strata]))
        folds[self.is_used] = ranks[cluster_ids] % fold_count
        return folds

    def mean(self, values: Array) -> FloatArray:
        # Subtracting one of the values makes the mean of a constant column exact.
        origin = values[self.is_used.argmax()].astype(float)
        return origin + np.average(values - origin, axis=0, weights=self.weights)

    def compute_covariance(self, centered: FloatArray) -> FloatArray:
        return np.einsum("n,ni,nj->ij", self.weights / self.weights.sum(), centered, centered)

    def standardize(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the columns with a mean of 0 and a variance of 1, and the scale of each.

        A scale has the sign of its column's first nonzero deviation, so the standardized column
        is invariant to multiplication by a negative number too.
        """
        return _core.standardize_columns(np.require(values, float, "A"), self.weights)

    def sum_by_cluster(self, values: FloatArray) -> FloatArray:
        """Return the weighted sum of ``values`` in each cluster that has a positive weight."""
        membership = sparse.csr_array((self.weights, (self.cluster_ids, np.arange(len(self)))))
        sums = membership[membership.sum(axis=1) > 0] @ values.reshape(len(self), -1)
        return sums.reshape(-1, *values.shape[1:])

    def compute_mean_influences(self, deviations: FloatArray) -> FloatArray:
        """Return each cluster's jackknife influence on a mean, from the rows' ``deviations``."""
        sums, weights = self.sum_by_cluster(deviations), self.sum_by_cluster(np.ones(len(self)))
        changes = sums.T / np.maximum(weights.sum() - weights, 1e-16 * weights.sum())
        return changes.T * np.sqrt(1 - 1 / max(len(sums), 2))

    def compute_mean_std_error(self, deviations: FloatArray) -> FloatArray:
        """Return the jackknife standard error of a weighted mean, from the rows' ``deviations``."""
        return np.hypot.reduce(self.compute_mean_influences(deviations), axis=0)

    def fit_regression(
        self, design: FloatArray, targets: FloatArray, instruments: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Fit each column of ``targets`` by weighted least squares, or by instrumental variables.

        Returns the coefficients and each cluster's influence, which is their decrease when the
        cluster is left out. The sum of the squared influences is the HC3 variance. Raises
        `LinAlgError` if the system is singular.
        """
        instruments = design if instruments is None else instruments
        norms = np.hypot.reduce(design[self.is_used], axis=0)
        instrument_norms = np.hypot.reduce(instruments[self.is_used], axis=0)
        if not np.all([norms, instrument_norms]):
            raise np.linalg.LinAlgError
        design, instruments = design / norms, instruments / instrument_norms
        weighted = instruments * self.weights[:, None]
        gram = weighted.T @ design
        if np.linalg.cond(gram) > 1e12:
            raise np.linalg.LinAlgError
        coefficients = np.linalg.solve(gram, weighted.T @ targets)
        residuals = targets - design @ coefficients
        influences = np.empty((self.count_clusters(), *coefficients.shape))
        loadings = np.linalg.solve(gram, weighted.T).T
        for clusters, rows in self._group_clusters_by_size():
            influences[clusters] = _compute_influences(
                design[rows], loadings[rows], residuals[rows]
            )
        return coefficients / norms[:, None], influences / norms[:, None]

    def _group_clusters_by_size(self) -> Iterator[tuple[Array, Array]]:
        """For each size, yield its clusters' indices among the used clusters, and their rows."""
        used_ids = self.cluster_ids[self.is_used]
        rows = np.flatnonzero(self.is_used)[np.argsort(used_ids, kind="stable")]
        sizes = np.bincount(used_ids)
        sizes = sizes[sizes > 0]
        starts = np.cumsum(sizes) - sizes
        for size in np.unique(sizes):
            clusters = np.flatnonzero(sizes == size)
            yield clusters, rows[starts[clusters, None] + np.arange(size)]


def _compute_influences(
    design: FloatArray, loadings: FloatArray, residuals: FloatArray
) -> FloatArray:
    """Return the leave-one-cluster-out decrease in the coefficients of a regression.

    The arguments have the axes (cluster, row, column). By the Woodbury identity, the system is
    solved over the rows or the terms, whichever are fewer, so no array is larger than ``design``.
    """
    # The shrinkage avoids a singular system where a cluster has a leverage of 1.
    shrinkage, (_, row_count, term_count) = 1 - 1e-12, design.shape
    if row_count <= term_count:
        system = np.eye(row_count) - shrinkage * design @ loadings.mT
        return loadings.mT @ np.linalg.solve(system, residuals)
    system = np.eye(term_count) - shrinkage * loadings.mT @ design
    return np.linalg.solve(system, loadings.mT @ residuals)
