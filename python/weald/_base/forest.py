"""The parameters and methods that every forest has, whatever its leaves estimate."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from weald._base.estimator import Estimator, compute_decision_paths, get_feature_importances
from weald._base.fitted_state import FittedState
from weald._base.params import MaxFeatures
from weald._data.tables import collect_arrow_stream
from weald._utils.typing import Array


@dataclass(eq=False, repr=False)
class BaseForest[State: FittedState](Estimator[State]):
    n_estimators: int = 500
    _: KW_ONLY
    splitter: Literal["best", "random"] = "best"
    max_depth: int | None = None
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: MaxFeatures = None
    max_leaf_nodes: int | None = None
    bootstrap: bool = True
    max_samples: int | float | None = None
    group_size: int = 1
    honest: bool = False
    honest_fraction: float = 0.5
    categorical_features: Any = None
    random_state: Any = None
    n_jobs: int | None = -1
    progress: bool | Literal["auto"] = "auto"

    feature_importances_ = property(get_feature_importances)

    def apply(self, X: Any) -> Array:
        """Return the leaf that each row reaches in each tree: shape (n_samples, n_estimators)."""
        state = self._get_state()
        return self._run_query(state, state.forest.apply, X).astype(np.intp)

    def decision_path(self, X: Any) -> tuple[sparse.csr_matrix, Array]:
        """Return an indicator of the nodes on each row's paths, and each tree's first column."""
        state = self._get_state()
        node_counts = [2 * count - 1 for count in state.forest.get_leaf_counts()]
        return compute_decision_paths(self, state, X), np.cumsum([0, *node_counts])

    def forest_weights(self, X: Any, X_train: Any) -> sparse.csr_array:
        """Return the weight of each training row in the prediction for each row of ``X``.

        The result has shape (len(X), len(X_train)). It includes ``sample_weight``, and each row
        sums to 1. ``X=None`` gives the out-of-bag weights of the training rows.
        """
        state, X_train = self._get_state(), collect_arrow_stream(X_train)
        training, rows = self._encode_features(state, X_train), X_train if X is None else X
        method = state.forest.compute_forest_weights
        parts = self._run_query(state, method, rows, training, oob=X is None)
        return sparse.csr_array(parts, shape=(len(parts[2]) - 1, training.n_rows))

    def proximities(self, X: Any, others: Any = None) -> sparse.csr_array:
        """Return the fraction of trees in which two rows are in the same leaf.

        The result has shape (len(X), len(others)). ``others`` is ``X`` by default.
        """
        state, X = self._get_state(), collect_arrow_stream(X)
        columns = self._encode_features(state, X if others is None else others)
        parts = self._run_query(state, state.forest.compute_proximities, X, columns)
        return sparse.csr_array(parts, shape=(len(parts[2]) - 1, columns.n_rows))

    @property
    def estimators_samples_(self) -> list[Array]:
        """For each tree, the indices of the rows that it drew, repeated once for each draw."""
        forest = self._get_state().forest
        all_counts = map(forest.compute_sample_counts, range(forest.count_trees()))
        try:
            return [np.repeat(np.arange(len(n), dtype=np.int32), n) for n in all_counts]
        except ValueError as error:
            raise AttributeError(*error.args) from None
