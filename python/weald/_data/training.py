"""The training set, and the one entry point through which forests are trained on it."""

from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import numpy as np

from weald import _core
from weald._data.core_inputs import Features, ForestParams, Target
from weald._data.row_order import check_index_order
from weald._data.schema import Schema
from weald._data.tables import collect_arrow_stream
from weald._data.targets import read_cluster_ids, read_weights
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray

type _EncodedTable = tuple[Schema, Features, _core.RankCache]


class SharedTable:
    """Replaces ``X`` in several fits, so that the table is encoded and ranked only once."""

    def __init__(self, X: Any, schema: Schema | None = None) -> None:
        """If ``schema`` is given, fits use it instead of inferring one from ``X``."""
        self.X, self._schema = collect_arrow_stream(X), schema
        self.template: _core.Forest | None = None
        self._cache: list[tuple[Any, _EncodedTable]] = []

    @classmethod
    def wrap(cls, X: Any) -> SharedTable:
        return X if isinstance(X, SharedTable) else cls(X)

    @classmethod
    def from_features(cls, schema: Schema, features: Features) -> SharedTable:
        """Wrap encoded rows, for a fit whose ``categorical_features`` is None."""
        table = cls(None)
        table._cache.append((None, (schema, features, _core.RankCache())))
        return table

    def encode(self, categorical_features: Any) -> _EncodedTable:
        key = np.asarray(categorical_features, object).tolist()
        for cached_key, encoded in self._cache:
            if cached_key == key:
                return encoded
        schema, features = (
            Schema.fit(self.X, categorical_features)
            if self._schema is None
            else (self._schema, self._schema.encode(self.X, "the model"))
        )
        self._cache.append((key, (schema, features, _core.RankCache())))
        return self._cache[-1][1]


class TrainingSet(NamedTuple):
    """Training rows in the form that the core reads."""

    features: Features
    #: The index and category count of each unordered column.
    categories: list[tuple[int, int]]
    weights: FloatArray | None
    clusters: Array | None
    #: Shared by all fits on these features, so that the columns are ranked once.
    ranks: _core.RankCache
    #: A forest that differs only by a lower ``min_samples_split``. Truncating its trees gives the
    #: same result as a split search.
    template: _core.Forest | None = None
    #: If ``clusters`` groups duplicate rows, the number of rows that repeat an earlier one.
    duplicate_count: int = 0

    @classmethod
    def read(
        cls, X: Any, categorical_features: Any, sample_weight: Any, clusters: Any, **others: Any
    ) -> tuple[Schema, Self]:
        """``others`` are the fit's remaining inputs, whose indexes are checked against ``X``."""
        table = SharedTable.wrap(X)
        check_index_order(table.X, sample_weight=sample_weight, clusters=clusters, **others)
        schema, features, ranks = table.encode(categorical_features)
        weights = read_weights(sample_weight, features.n_rows)
        if clusters is not None:
            clusters = read_cluster_ids(clusters, "clusters", features.n_rows)
        categories = schema.list_unordered_columns()
        return schema, cls(features, categories, weights, clusters, ranks, table.template)

    def replace_features(self, features: Features, **fields: Any) -> Self:
        return self._replace(features=features, ranks=_core.RankCache(), **fields)

    def get_weight_scale(self) -> float:
        """Return the largest weight. The core divides all weights by it."""
        return 1.0 if self.weights is None else float(self.weights.max())

    def count_weighted_rows(self) -> int:
        """Count the rows of nonzero weight. The others are treated as dropped."""
        return self.features.n_rows if self.weights is None else int(np.count_nonzero(self.weights))


def train_locally(
    data: TrainingSet, target: Target, params: ForestParams, runtime: Runtime
) -> list[_core.Forest]:
    return [_core.Forest.fit(data, target, params, runtime)]


#: Returns the requested trees as consecutive parts of a forest. `weald.dask` replaces it.
FOREST_TRAINER = ContextVar("forest_trainer", default=train_locally)


def train_forest(
    data: TrainingSet,
    target: Target,
    params: ForestParams,
    runtime: Runtime,
    previous: _core.Forest | None = None,
) -> _core.Forest:
    """Train a forest, or extend a ``previous`` one to ``n_estimators`` trees."""
    parts = [] if previous is None else [previous]
    params = params | {"first_tree": sum(part.count_trees() for part in parts)}
    parts += FOREST_TRAINER.get()(data, target, params, runtime)
    return parts[0] if len(parts) == 1 else _core.Forest.concatenate(parts)
