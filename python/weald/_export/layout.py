"""The input matrix of an export to a runtime that has no categorical splits."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from weald import _core
from weald._base.fitted_state import FittedState
from weald._data.schema import Schema
from weald._utils.typing import Array, FloatArray

#: The maximum fraction of a column's splits that may separate values that are equal in float32.
#: Any large float64 sample has a few such pairs by chance.
_MAX_COLLISION_FRACTION = 1e-3


class NodeTable(NamedTuple):
    """The result of `_core.build_node_table`. In preorder, a left child follows its parent."""

    right: Array
    feature: Array
    threshold: FloatArray
    missing_left: Array
    weights: FloatArray
    values: FloatArray
    #: The variance of the leaf values below each node.
    variances: FloatArray


class ColumnLayout:
    """Maps features to columns: first the plain features, then a block for each encoded one.

    Each tree orders a feature's categories differently. The block of a categorical feature has
    a column for each distinct order, which holds the position of the row's category in that order.
    """

    def __init__(self, schema: Schema, forest: _core.Forest, derived_count: int = 0) -> None:
        """The forest reads ``derived_count`` more features, whose columns are the last."""
        self.forest, self.schema, encodings = forest, schema, schema.encodings
        self.plain_features = [i for i in range(self.schema.n_features) if i not in encodings]
        self.column_count = len(self.plain_features)
        #: By categorical feature: its block's values, with a row for each category and a last row
        #: for a missing value.
        self.position_tables: dict[int, Array] = {}
        #: By categorical feature: the column within its block that each tree reads.
        self._tree_offsets: dict[int, Array] = {}
        self._block_starts = np.zeros(self.schema.n_features, int)
        self._block_starts[self.plain_features] = range(self.column_count)
        for feature, encoding in encodings.items():
            self._block_starts[feature] = self.column_count
            if encoding.categories is None:
                self.column_count += 1
                continue
            self._add_position_table(feature, len(encoding.categories))
        derived_starts = self.column_count + np.arange(derived_count)
        self._block_starts = np.append(self._block_starts, derived_starts)
        self.column_count += derived_count

    @cached_property
    def _features_by_tree(self) -> list[set[int]]:
        tables = (_core.build_node_table(self.forest, t) for t in range(self.forest.count_trees()))
        return [set(np.unique(NodeTable(*table).feature).tolist()) for table in tables]

    def _add_position_table(self, feature: int, category_count: int) -> None:
        # Only the trees that split on the feature need their order, but a block cannot be empty.
        trees = [t for t, used in enumerate(self._features_by_tree) if feature in used] or [0]
        orders = [
            self.forest.get_category_positions(tree, feature) or range(category_count)
            for tree in trees
        ]
        # -1 replaces NaN here, since `np.unique` treats rows that contain NaN as distinct.
        positions = np.c_[np.array(orders, np.float32), [np.nan] * len(trees)]
        unique, inverse = np.unique(np.nan_to_num(positions, nan=-1), axis=0, return_inverse=True)
        self.position_tables[feature] = np.where(unique < 0, np.nan, unique).T.astype(np.float32)
        self._tree_offsets[feature] = np.zeros(self.forest.count_trees(), int)
        self._tree_offsets[feature][trees] = inverse.ravel()
        self.column_count += len(unique)

    def build_node_tables(self) -> list[NodeTable]:
        """Return each tree's nodes, with this layout's columns as their features."""
        tables = []
        for tree in range(self.forest.count_trees()):
            nodes = NodeTable(*_core.build_node_table(self.forest, tree))
            columns = self._block_starts.copy()
            for feature, offsets in self._tree_offsets.items():
                columns[feature] += offsets[tree]
            features = np.where(nodes.right < 0, -2, columns[nodes.feature.clip(0)])
            tables.append(nodes._replace(feature=features))
        return tables

    def list_numeric_columns(self) -> list[int]:
        """Return the columns that hold numbers or times, rather than category positions."""
        return np.delete(self._block_starts, [*self.position_tables]).tolist()


def check_float32_collisions(state: FittedState, runtime_name: str) -> None:
    fractions = state.forest.compute_float32_collision_fractions()
    if fractions.max() > _MAX_COLLISION_FRACTION:
        name = state.schema.get_feature_names()[fractions.argmax()]
        raise ValueError(
            f"{runtime_name} reads float32, which would merge values of {name!r} that "
            f"{fractions.max():.1%} of its splits separate. Round the column, or subtract an "
            "offset if it is numeric, and fit again; or use to_treelite(), which keeps float64."
        )
