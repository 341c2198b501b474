"""A tree's nodes as arrays, in the layout of scikit-learn's ``tree_``."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Literal, Protocol

import numpy as np
from scipy import sparse

from weald import _core
from weald._base.estimator import build_path_matrix
from weald._base.fitted_state import FittedState, freeze_arrays
from weald._data.core_inputs import Query
from weald._data.schema import Schema
from weald._utils.records import define_record
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import suppress_warnings


@define_record
class NodeStatistics:
    """Statistics of each node's training rows. For a classifier, only ``counts`` is filled."""

    counts: Array
    impurities: FloatArray
    values: FloatArray


class TreeOutline(Protocol):
    """What is needed to print or plot a tree. `TreeStructure` documents the attributes."""

    feature: Array
    children_right: Array
    missing_go_to_left: Array
    weighted_n_node_samples: FloatArray
    value: FloatArray
    n_classes: Array
    _encoded_thresholds: FloatArray

    @property
    def impurity(self) -> FloatArray: ...

    def _get_category_positions(self, node: int) -> FloatArray: ...


class SingleTreeState(FittedState):
    """The fitted state of a model that is one tree."""

    @property
    @abstractmethod
    def structure(self) -> TreeOutline: ...

    @abstractmethod
    def get_prediction_kind(self) -> Literal["value", "class", "action"]: ...

    def get_features_with_missing(self) -> list[int]:
        return self.forest.get_features_with_missing()


def find_parents(tree: TreeOutline) -> Array:
    """Return the index of each node's parent, and 0 for the root."""
    parents, splits = np.zeros(len(tree.feature), np.intp), np.flatnonzero(tree.feature >= 0)
    parents[splits + 1] = parents[tree.children_right[splits]] = splits
    return parents


class TreeStructure:
    """A read-only copy of a fitted tree, with its nodes numbered in preorder.

    Attributes
    ----------
    node_count : int
        The number of nodes.
    capacity : int
        Equal to ``node_count``.
    n_leaves : int
        The number of leaves.
    max_depth : int
        The number of splits on the longest path.
    n_features : int
        The number of columns in the training table.
    n_outputs : int
        The number of columns in y.
    n_classes : ndarray of shape (n_outputs,)
        The number of classes of each output. It is 1 for regression.
    max_n_classes : int
        The maximum of ``n_classes``.
    children_left : ndarray of shape (node_count,)
        The index of each node's left child, or -1 for a leaf.
    children_right : ndarray of shape (node_count,)
        The index of each node's right child, or -1 for a leaf.
    feature : ndarray of shape (node_count,)
        The index of the feature that each node splits on, or -2 for a leaf.
    split_kind : ndarray of shape (node_count,)
        1 for a split on unordered categories, 0 for any other split, and -1 for a leaf.
    threshold : ndarray of shape (node_count,)
        Values up to and including the threshold go left. Times are in seconds, and ordered
        categories are indices. It is NaN for a split on unordered categories: see `left_levels`.
    missing_go_to_left : ndarray of shape (node_count,)
        1 if a split sends missing values left, and 0 otherwise.
    weighted_n_node_samples : ndarray of shape (node_count,)
        The total weight of the training rows in each node.
    value : ndarray of shape (node_count, n_outputs, max_n_classes)
        Each node's prediction, or its class probabilities.
    """

    def __init__(
        self,
        forest: _core.Forest,
        index: int,
        schema: Schema,
        class_counts: list[int] | None,
        criterion: str,
        weight_scale: float,
        statistics: NodeStatistics | None,
    ) -> None:
        self._forest, self._index, self._schema = forest, index, schema
        self._criterion, self._statistics = criterion, statistics
        table = _core.build_node_table(forest, index)
        right, self.feature, self._encoded_thresholds, missing_left, weights, values, _ = table
        self.node_count = self.capacity = len(right)
        self.n_features = schema.n_features
        self.n_leaves, self.max_depth = len(right) // 2 + 1, forest.get_depth(index)
        self.children_left = np.where(right < 0, -1, np.arange(1, len(right) + 1))
        self.children_right = right
        self.missing_go_to_left: Array = missing_left.astype(np.uint8)
        self.weighted_n_node_samples: FloatArray = weights * weight_scale
        self.threshold = self._encoded_thresholds.copy()
        for feature, encoding in schema.encodings.items():
            offset = np.nan if encoding.is_unordered else encoding.origin
            self.threshold[self.feature == feature] += offset
        self.split_kind: Array = np.where(right < 0, -1, np.isnan(self.threshold)).astype(np.int8)

        if statistics is not None and criterion == "absolute_error":
            # If monotonic constraints clipped the leaves, the rows' medians could violate them.
            is_unclipped = np.allclose(values[right < 0], statistics.values[right < 0], 1e-12, 0)
            values = statistics.values if is_unclipped else values
        self.n_classes: Array = np.array(class_counts or [1] * values.shape[1])
        self.n_outputs, self.max_n_classes = len(self.n_classes), int(self.n_classes.max())
        self.value: FloatArray = np.zeros((self.node_count, self.n_outputs, self.max_n_classes))
        self.value[:, np.arange(self.max_n_classes) < self.n_classes[:, None]] = values
        freeze_arrays(list(vars(self).values()))
        self._is_frozen = True

    def __setattr__(self, name: str, value: Any) -> None:
        if "_is_frozen" in vars(self):
            raise AttributeError(f"tree_.{name} is read-only: tree_ is a copy of the fitted tree")
        super().__setattr__(name, value)

    @property
    def n_node_samples(self) -> Array:
        """The number of distinct training rows in each node."""
        counts = self._get_statistics("n_node_samples").counts.astype(np.intp)
        freeze_arrays(counts)
        return counts

    @property
    def impurity(self) -> FloatArray:
        """Each node's value of the criterion, averaged over the outputs."""
        if self._criterion in ("gini", "entropy"):
            probabilities = self.value.reshape(self.node_count, -1)
            impurities = _core.compute_class_impurities(probabilities, self._criterion)
            impurities /= self.n_outputs
        else:
            impurities = self._get_statistics("impurity").impurities
        freeze_arrays(impurities)
        return impurities

    def apply(self, X: Any) -> Array:
        """Return the leaf that each row reaches. An array's columns are matched by position."""
        return self._run_query(self._forest.apply, X)[:, 0].astype(np.intp)

    def predict(self, X: Any) -> FloatArray:
        """Return the ``value`` of each row's leaf, without the axis of a single output."""
        values = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values

    def decision_path(self, X: Any) -> sparse.csr_matrix:
        """Return an indicator of the nodes on each row's path: shape (n_samples, node_count)."""
        return build_path_matrix(self._forest, *self._run_query(self._forest.decision_path, X))

    def compute_node_depths(self) -> Array:
        """Return the number of nodes on the path to each node, which is 1 for the root."""
        ancestors, depths = find_parents(self), np.minimum(np.arange(self.node_count), 1)
        # Pointer jumping: each pass doubles the distance to a node's ancestor.
        while ancestors.any():
            depths, ancestors = depths + depths[ancestors], ancestors[ancestors]
        return depths + 1

    def compute_partial_dependence(self, X: Any, target_features: Any, out: FloatArray) -> None:
        """Add to ``out`` the partial dependence by recursion, for a tree that predicts one number.

        Each row of ``X`` has values of ``target_features``, as the estimator's ``encode`` gives.
        """
        if self.value.shape[1:] != (1, 1):
            raise ValueError(
                "compute_partial_dependence needs a regression tree with one output; use "
                'weald.partial_dependence with method="recursion"'
            )
        features, points = np.asarray(target_features).tolist(), np.asarray(X, float)
        with Runtime(1, False, "") as runtime:
            out += _core.compute_recursive_dependence(self._forest, features, points, runtime)[:, 0]

    def left_levels(self, node: int) -> list[object]:
        """Return the categories that a split sends left.

        A category that this tree did not see in training goes the same way as missing values.
        """
        codes = np.flatnonzero(self._route_categories([node])[0])
        return self._schema.get_encoding(self.feature[node]).decode(codes).tolist()

    def compute_feature_importances(self, normalize: bool = True) -> FloatArray:
        """Return each feature's impurity decrease, as a fraction of the total if ``normalize``."""
        fractions = _core.compute_impurity_importance(self._forest)[0]
        if normalize:
            return fractions
        losses = self.impurity * self.weighted_n_node_samples / self.weighted_n_node_samples[0]
        return fractions * (losses[0] - losses[self.feature < 0].sum())

    def _run_query[T](self, method: Callable[[Query, Runtime], T], X: Any) -> T:
        # scikit-learn's ``tree_`` takes only arrays, so the lack of column names is no mistake.
        with suppress_warnings(), Runtime(1, False, "") as runtime:
            return method(Query(self._schema.encode(X, "the tree")), runtime)

    def _route_categories(self, nodes: Any) -> Array:
        """For ``nodes`` that split on one feature, return whether each category goes left."""
        positions = self._get_category_positions(nodes[0])
        is_below = positions <= self._encoded_thresholds[nodes, None]
        return np.where(np.isnan(positions), self.missing_go_to_left[nodes, None], is_below)

    def _get_category_positions(self, node: int) -> FloatArray:
        """Return the value that the split compares for each category, or NaN for an unseen one."""
        feature = int(self.feature[node])
        if (categories := self._schema.get_encoding(feature).categories) is None:
            raise ValueError(f"node {node} does not split on categories")
        positions = self._forest.get_category_positions(self._index, feature)
        return np.array(positions or range(len(categories)), float)

    def _get_statistics(self, attribute_name: str) -> NodeStatistics:
        if self._statistics is None:
            raise AttributeError(
                f"a forest does not store its trees' {attribute_name}; call this tree's "
                "compute_node_stats(X, y) with the training rows first"
            )
        return self._statistics
