"""Export to Treelite."""

import numpy as np
import treelite
from treelite.model_builder import Metadata, ModelBuilder, PostProcessorFunc, TreeAnnotation

from weald._base.supervised import SupervisedState
from weald._base.tree_structure import TreeStructure
from weald._utils.typing import Array

#: Treelite's codes for node types, and for the operator ``<=``.
_LEAF, _NUMERICAL, _CATEGORICAL = 0, 1, 2
_LESS_OR_EQUAL = 3


def convert_to_treelite(state: SupervisedState) -> treelite.Model:
    # Overwriting the arrays of placeholder trees is much faster than building node by node.
    model = _build_placeholder_model(state)
    unordered_features = [feature for feature, _ in state.schema.list_unordered_columns()]
    for index in range(state.forest.count_trees()):
        accessor, tree = model.get_tree_accessor(index), state.build_tree_structure(index)
        for name, values in _build_tree_fields(tree, unordered_features).items():
            accessor.set_field(name, np.ascontiguousarray(values))
    return model


def _build_placeholder_model(state: SupervisedState) -> treelite.Model:
    """Return a model of the right shape, in which each tree is a single leaf."""
    class_counts = state.encoding.get_class_counts() or [1] * state.encoding.count_outputs()
    tree_count, shape = state.forest.count_trees(), (len(class_counts), max(class_counts))
    task, zeros = "kMultiClf" if shape[1] > 1 else "kRegressor", [0.0] * (shape[0] * shape[1])
    # An id of -1 means that a tree's leaves have a value for every output, or for every class.
    target_ids, class_ids = ([-1 if size > 1 else 0] * tree_count for size in shape)
    builder = ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=Metadata(
            state.schema.n_features,
            task,
            average_tree_output=True,
            num_target=len(class_counts),
            num_class=class_counts,
            leaf_vector_shape=shape,
        ),
        tree_annotation=TreeAnnotation(tree_count, target_ids, class_ids),
        postprocessor=PostProcessorFunc("identity_multiclass" if shape[1] > 1 else "identity"),
        base_scores=zeros,
    )
    for _ in range(tree_count):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf(0.0 if shape == (1, 1) else zeros)
        builder.end_node()
        builder.end_tree()
    return builder.commit()


def _build_tree_fields(tree: TreeStructure, unordered_features: list[int]) -> dict[str, Array]:
    node_count, is_leaf = tree.node_count, tree.children_right < 0
    values = tree.value.reshape(node_count, -1)
    is_categorical = np.isin(tree.feature, unordered_features)
    categories, category_counts = _list_left_categories(tree, is_categorical)
    node_types = np.where(is_leaf, _LEAF, np.where(is_categorical, _CATEGORICAL, _NUMERICAL))
    vector_lengths = is_leaf * values.shape[1] * (values.shape[1] > 1)
    fields = {
        "num_nodes": np.array([node_count], np.int32),
        "has_categorical_split": np.array([is_categorical.any()]),
        "node_type": node_types.astype(np.int8),
        "cleft": tree.children_left.astype(np.int32),
        "cright": tree.children_right.astype(np.int32),
        "split_index": tree.feature.clip(-1).astype(np.int32),
        "default_left": tree.missing_go_to_left.astype(bool),
        "threshold": tree._encoded_thresholds,
        "cmp": np.where(node_types == _NUMERICAL, _LESS_OR_EQUAL, 0).astype(np.int8),
        "leaf_value": values[:, 0],
        "leaf_vector": values[vector_lengths > 0].ravel(),
        "category_list": categories.astype(np.uint32),
        "category_list_right_child": np.zeros(node_count, bool),
        "sum_hess": tree.weighted_n_node_samples,
        "sum_hess_present": np.ones(node_count, bool),
    }
    for name, lengths in ("leaf_vector", vector_lengths), ("category_list", category_counts):
        ends = np.cumsum(lengths, dtype=np.uint64)
        fields |= {f"{name}_begin": ends - lengths.astype(np.uint64), f"{name}_end": ends}
    return fields


def _list_left_categories(tree: TreeStructure, is_categorical: Array) -> tuple[Array, Array]:
    """Return the category codes that go left, ordered by node, and their count for each node."""
    pairs = [np.zeros((2, 0), np.intp)]
    for feature in np.unique(tree.feature[is_categorical]):
        nodes = np.flatnonzero(tree.feature == feature)
        indices, codes = np.nonzero(tree._route_categories(nodes))
        pairs.append(np.array([nodes[indices], codes]))
    nodes, codes = np.hstack(pairs)
    return codes[np.argsort(nodes, kind="stable")], np.bincount(nodes, minlength=tree.node_count)
