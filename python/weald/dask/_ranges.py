"""Distributing ranges of a forest's trees over workers that each have all training rows."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from distributed import Client, Future

from weald import _core
from weald._data.core_inputs import ForestParams, Target
from weald._data.training import TrainingSet, train_locally
from weald._utils.runtime import Runtime
from weald.dask._transfer import OpaquePayload, collect_results, count_worker_threads, send_payload

#: Small ranges balance the load, and less work is lost if a worker dies.
_RANGES_PER_THREAD = 16


@dataclass
class DistributedTrainer:
    """Replaces `train_locally` as the `FOREST_TRAINER`."""

    client: Client
    #: The tables that the workers already have. Fits on one table have the same rank cache.
    _tables: dict[_core.RankCache, Future[Any]] = field(default_factory=dict)

    def __call__(
        self, data: TrainingSet, target: Target, params: ForestParams, runtime: Runtime
    ) -> list[_core.Forest]:
        client, tree_count = self.client, params.get("n_estimators", 1)
        if tree_count == 1:
            return train_locally(data, target, params, runtime)
        if data.ranks not in self._tables:
            table = data._replace(weights=None, clusters=None)
            self._tables[data.ranks] = send_payload(client, table)
        inputs = (
            self._tables[data.ranks],
            send_payload(client, (data.weights, data.clusters, target)),
        )
        group_size = params.get("group_size", 1)
        range_count = _RANGES_PER_THREAD * count_worker_threads(client)
        bounds = np.linspace(params.get("first_tree", 0), tree_count, range_count + 1)
        bounds = np.unique(np.ceil(bounds / group_size).astype(int) * group_size)
        ranges = [
            params | {"first_tree": start, "n_estimators": end}
            for start, end in pairwise(bounds.tolist())
        ]
        futures = [client.submit(_grow_trees, *inputs, each, pure=False) for each in ranges]
        return list(collect_results(client, futures, runtime))


def _grow_trees(table: OpaquePayload, others: OpaquePayload, params: ForestParams) -> _core.Forest:
    weights, clusters, target = others.contents
    data = table.contents._replace(weights=weights, clusters=clusters)
    return _core.Forest.fit(data, target, params, Runtime(1, False, ""))
