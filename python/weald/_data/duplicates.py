"""Implicit clusters: duplicate and matched rows, which are sampled and held out together."""

import numpy as np

from weald import _core
from weald._data.training import TrainingSet
from weald._utils.runtime import Runtime
from weald._utils.typing import Array

#: A larger set of rows with equal features is a stratum, whose mean a model should learn.
_MAX_MATCHED_SET_SIZE = 10


def group_duplicate_rows(data: TrainingSet, targets: list[Array], runtime: Runtime) -> TrainingSet:
    """Make a cluster of each set of duplicate rows, unless the user has passed clusters.

    Duplicates have equal features, and equal values in each array of ``targets``.
    """
    if data.clusters is not None:
        return data
    columns = np.hstack([target.reshape(len(target), -1) for target in targets], dtype=float)
    cluster_ids = _core.find_duplicate_rows(data.features, columns, data.weights, runtime)
    return data if cluster_ids is None else _assign_clusters(data, cluster_ids)


def group_matched_rows(data: TrainingSet, runtime: Runtime) -> TrainingSet:
    """Make a cluster of each small set of rows with equal features, as in a matched-pairs design.

    The treatment of one row in a pair determines that of the other, so a flexible propensity
    model that is trained on one and evaluated on the other would leak it.
    """
    grouped = group_duplicate_rows(data, [np.empty((data.features.n_rows, 0))], runtime)
    if grouped.clusters is None or grouped is data:
        return data
    is_small = np.bincount(grouped.clusters)[grouped.clusters] <= _MAX_MATCHED_SET_SIZE
    rows = np.arange(len(is_small), dtype=np.uint32)
    return _assign_clusters(data, np.where(is_small, grouped.clusters, rows))


def _assign_clusters(data: TrainingSet, cluster_ids: Array) -> TrainingSet:
    """The ID of each cluster is the index of its first row."""
    duplicate_count = int(np.count_nonzero(cluster_ids != np.arange(len(cluster_ids))))
    return data._replace(clusters=cluster_ids, duplicate_count=duplicate_count)
