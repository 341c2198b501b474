"""An unsupervised encoding of rows by the leaves that they reach in random trees."""

from dataclasses import field, fields
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.preprocessing import OneHotEncoder

from weald import _core
from weald._base.estimator import create_verbose_runtime, define_estimator
from weald._base.forest import BaseForest
from weald._base.params import MaxFeatures
from weald._base.supervised import SupervisedState
from weald._data.tables import collect_arrow_stream
from weald._data.targets import normalize_weights, read_weights
from weald._data.training import SharedTable
from weald._ensemble.estimators import ExtraTreesRegressor
from weald._ensemble.tree_views import TreeSequence
from weald._utils import validation
from weald._utils.typing import Array


class _LeafColumns(NamedTuple):
    """The columns of the embedding: one for each leaf, ordered by tree and then by node."""

    trees: Array
    nodes: Array
    #: The number of nodes in the trees before each tree.
    node_offsets: Array
    #: The column of each leaf, indexed by its node plus its tree's offset.
    columns: Array

    @classmethod
    def from_state(cls, state: SupervisedState) -> Self:
        return state.get_cached("leaf columns", lambda: cls._from_forest(state.forest))

    @classmethod
    def _from_forest(cls, forest: _core.Forest) -> Self:
        counts, nodes = np.array(forest.get_leaf_counts()), forest.list_leaf_nodes()
        trees, offsets = np.repeat(range(len(counts)), counts), np.cumsum([0, *2 * counts - 1])
        columns = np.zeros(offsets[-1], np.intp)
        columns[offsets[trees] + nodes] = np.arange(len(nodes))
        return cls(trees, nodes, offsets[:-1], columns)


@define_estimator
class RandomTreesEmbedding(TransformerMixin, BaseForest[SupervisedState], TreeSequence):
    """A transformer that one-hot encodes the leaf that each row reaches in each of many trees.

    The trees are extra-trees that are fitted to a random target. With the default
    ``max_features=1``, each split has a random feature and a random threshold.
    """

    n_estimators: int = field(default=100, kw_only=False)
    splitter: Literal["best", "random"] = "random"
    max_depth: int | None = 5
    max_features: MaxFeatures = 1
    min_impurity_decrease: float = 0.0
    bootstrap: bool = False
    sparse_output: bool = True
    warm_start: bool = False
    verbose: int = 0

    _state_class = SupervisedState
    _create_runtime = create_verbose_runtime

    @property
    def n_outputs_(self) -> int:
        """The number of columns in the random target, which is 1."""
        return self._get_state().encoding.count_outputs()

    @property
    def one_hot_encoder_(self) -> OneHotEncoder:
        """A fitted encoder that converts the result of `apply` to that of `transform`."""
        layout = _LeafColumns.from_state(self._get_state())
        leaves = np.split(layout.nodes.astype(np.intp), np.flatnonzero(np.diff(layout.trees)) + 1)
        encoder = OneHotEncoder(categories=leaves, sparse_output=self.sparse_output)
        return encoder.fit([[nodes[0] for nodes in leaves]])

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, clusters: Any = None
    ) -> Self:
        """Grow the trees. The arguments are those of any forest, but ``y`` is not used."""
        validation.check_bool("sparse_output", self.sparse_output)
        previous = self._state if validation.check_bool("warm_start", self.warm_start) else None
        # A warm start needs the earlier target. The forest checks whether `random_state` changed.
        seed = previous.seed if previous else validation.draw_seed(self.random_state)
        table = SharedTable.wrap(X)
        row_count = table.encode(self.categorical_features)[1].n_rows
        # A row of zero weight takes no variate, so that the trees are as if it were dropped.
        is_used = normalize_weights(read_weights(sample_weight, row_count), row_count) > 0
        target = np.zeros(row_count)
        target[is_used] = np.random.default_rng(seed).random(np.count_nonzero(is_used))
        params = {each.name: getattr(self, each.name) for each in fields(RandomTreesEmbedding)}
        del params["sparse_output"]
        params["random_state"] = self.random_state if previous else seed
        forest = ExtraTreesRegressor(**params, oob_score=False)
        forest._state = previous
        self._state = forest.fit(table, target, sample_weight, clusters=clusters)._state
        return self

    def transform(self, X: Any) -> Any:
        """Return a column for each leaf of each tree, which is 1 for the rows that reach it."""
        state = self._get_state()
        layout = _LeafColumns.from_state(state)
        nodes = self._run_query(state, state.forest.apply, X)
        columns = layout.columns[nodes + layout.node_offsets].ravel()
        starts, shape = np.arange(len(nodes) + 1) * nodes.shape[1], (len(nodes), len(layout.nodes))
        matrix = sparse.csr_matrix((np.ones(len(columns)), columns, starts), shape)
        if validation.check_bool("sparse_output", self.sparse_output):
            return matrix
        _core.check_memory("a dense embedding (set sparse_output=True)", [*shape, 8])
        return matrix.toarray()

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, clusters: Any = None
    ) -> Any:
        """Call `fit`, and then `transform` on the same rows."""
        X = collect_arrow_stream(X)
        return self.fit(X, y, sample_weight, clusters=clusters).transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return "randomtreesembedding_{tree}_{node}" for each column of `transform`.

        ``input_features``, if it is passed, must match the training columns.
        """
        layout = _LeafColumns.from_state(self._get_state())
        # This call validates the argument.
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        pairs = zip(layout.trees.tolist(), layout.nodes.tolist(), strict=True)
        return np.array([f"randomtreesembedding_{tree}_{node}" for tree, node in pairs], object)
