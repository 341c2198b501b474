"""Export to ONNX."""

from typing import Any

import numpy as np
from onnx import ModelProto, helper, numpy_helper

from weald import _core
from weald._base.classification import ClassEncoding
from weald._base.supervised import Supervised, SupervisedState
from weald._export.layout import ColumnLayout, NodeTable, check_float32_collisions
from weald._export.onnx_graph import ML_DOMAIN, GraphBuilder
from weald._export.onnx_inputs import GraphInputs
from weald._utils.typing import Array, FloatArray

_OPSETS = {"": 17, ML_DOMAIN: 4}
_MAX_PROTOBUF_BYTES = 2**31 - 1


def convert_to_onnx(model: Supervised, state: SupervisedState) -> ModelProto:
    graph, predictor = GraphBuilder(), state.predictor
    if is_stacked := isinstance(predictor, _core.StackedEnsemble):
        # Its thresholds are not on float32 rounding boundaries, so the inputs must not be rounded.
        calendar, float_type = predictor.calendar_features, "float64"
        # An ensemble with no members still needs a value for each row, which any trees provide.
        learners = [trees for _, trees, _ in predictor.members] or [state.forest]
    else:
        check_float32_collisions(state, "ONNX")
        calendar, float_type, learners = [], "float32", [state.forest]
    forests = [each if isinstance(each, _core.Forest) else each.to_forest() for each in learners]
    layouts = [ColumnLayout(state.schema, forest, len(calendar)) for forest in forests]
    _check_size(layouts)
    inputs = GraphInputs(graph, state.schema, calendar, float_type)
    means = [_add_trees(graph, inputs, layout) for layout in layouts]
    raw = _add_stacking(graph, predictor, means) if is_stacked else means[0]
    if isinstance(state.encoding, ClassEncoding):
        _add_class_outputs(graph, raw, state.encoding.classes)
    else:
        graph.add_output("prediction", raw, np.float32, len(state.get_output_labels()))
    parts = graph.nodes, type(model).__name__, graph.inputs, graph.outputs, graph.constants
    return helper.make_model_gen_version(
        helper.make_graph(*parts),
        opset_imports=[helper.make_opsetid(*pair) for pair in _OPSETS.items()],
        producer_name="weald",
        producer_version=_core.VERSION,
    )


def _add_trees(graph: GraphBuilder, inputs: GraphInputs, layout: ColumnLayout) -> str:
    return graph.add_node(
        "TreeEnsembleRegressor",
        inputs.add_matrix(layout),
        domain=ML_DOMAIN,
        n_targets=layout.forest.count_outputs(),
        **_build_ensemble_attributes(layout.build_node_tables()),
    )


def _add_stacking(graph: GraphBuilder, ensemble: _core.StackedEnsemble, means: list[str]) -> str:
    """Add the weighted sum of the members' ``means``, and the link function, in float64."""
    if ensemble.link == "geometric_mean":
        raise TypeError(
            "to_onnx needs an AutoForestClassifier from after weald 0.1.0; fit it again"
        )
    weights = [weight for _, _, weight in ensemble.members] or [0]
    total: str | Array = ensemble.intercept
    for mean, weight in zip(means, weights, strict=True):
        term = graph.add_node("Mul", graph.add_cast(mean, np.float64), weight * ensemble.scale)
        total = graph.add_node("Add", total, term)
    if ensemble.link == "softmax":
        total = graph.add_node("Softmax", total, axis=1)
    elif ensemble.link == "log":
        _check_float32_range(np.exp(ensemble.intercept))
        total = graph.add_node("Exp", total)
    else:
        # The link maps the infinities to the bounds that it clips to.
        lower, upper = ensemble.apply_link(np.outer([-np.inf, np.inf], np.abs(ensemble.scale)))
        _check_float32_range(np.append(lower, upper))
        total = graph.add_node("Min", graph.add_node("Max", total, lower), upper)
    return graph.add_cast(total, np.float32)


def _check_float32_range(values: FloatArray) -> None:
    max_value, limits = np.abs(values).max(), np.finfo(np.float32)
    if max_value and not float(limits.tiny) < max_value < float(limits.max):
        raise ValueError("ONNX predicts in float32, which cannot hold this target; rescale it")


def _check_size(layouts: list[ColumnLayout]) -> None:
    """Reject a model that protobuf could not serialize."""
    size = sum(map(_estimate_bytes, layouts))
    if size > _MAX_PROTOBUF_BYTES:
        raise ValueError(
            f"the ONNX model would take about {size / 2**30:.1f} GiB, but protobuf's limit is "
            "2 GiB; decrease n_estimators, increase min_samples_leaf, or use to_treelite()"
        )
    # The attributes are built as lists of Python objects, which take more memory.
    _core.check_memory("building the ONNX model", [size, 12])


def _estimate_bytes(layout: ColumnLayout) -> int:
    """Return an upper bound on the serialized size of one forest."""

    def count_varint_bytes(maximum: int) -> int:
        # An integer takes a tag byte, and then one byte for every seven bits.
        return 1 + max(1, -(-maximum.bit_length() // 7))

    forest, leaf_counts = layout.forest, layout.forest.get_leaf_counts()
    maxima = len(leaf_counts), 2 * max(leaf_counts), layout.column_count, forest.count_outputs()
    tree_id, node_id, feature_id, target_id = map(count_varint_bytes, maxima)
    # Every node has its ids, a mode, a feature, a threshold, two children and a flag.
    node_bytes = tree_id + node_id + 8 + 2
    split_bytes, leaf_bytes = node_bytes + 12 + feature_id + 2 * node_id, node_bytes + 6 + 3 * 2
    size = sum(leaf_counts) * (split_bytes + leaf_bytes)
    size += sum(table.nbytes for table in layout.position_tables.values())
    size += forest.count_leaf_values() * (tree_id + node_id + target_id + 8)
    return size


def _build_ensemble_attributes(trees: list[NodeTable]) -> dict[str, Any]:
    """Return the attributes of a ``TreeEnsembleRegressor`` node."""
    nodes = NodeTable(*map(np.concatenate, zip(*trees, strict=True)))
    node_counts, is_leaf = [len(tree.right) for tree in trees], nodes.right < 0
    tree_ids = np.repeat(np.arange(len(trees)), node_counts)
    node_ids = np.concatenate([np.arange(count) for count in node_counts])
    _check_float32_range(nodes.values)
    # Zeros are omitted, except that every leaf has at least one entry.
    is_written = is_leaf[:, None] & (nodes.values != 0)
    is_written[:, 0] |= is_leaf & ~is_written.any(axis=1)
    leaves, targets = np.nonzero(is_written)
    arrays = {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": node_ids,
        "nodes_modes": np.where(is_leaf, b"LEAF", b"BRANCH_LEQ"),
        "nodes_featureids": nodes.feature.clip(0),
        "nodes_truenodeids": np.where(is_leaf, 0, node_ids + 1),
        "nodes_falsenodeids": nodes.right.clip(0),
        "nodes_missing_value_tracks_true": nodes.missing_left.astype(int),
        "target_treeids": tree_ids[leaves],
        "target_nodeids": node_ids[leaves],
        "target_ids": targets,
    }
    return {name: array.tolist() for name, array in arrays.items()} | {
        "nodes_values_as_tensor": numpy_helper.from_array(nodes.threshold),
        "target_weights_as_tensor": numpy_helper.from_array(nodes.values[leaves, targets]),
        "aggregate_function": "AVERAGE",
    }


def _add_class_outputs(graph: GraphBuilder, raw: str, classes_by_output: list[Array]) -> None:
    end = 0
    for index, classes in enumerate(classes_by_output):
        start, end = end, end + len(classes)
        probabilities = graph.add_node("Gather", raw, np.arange(start, end), axis=1)
        labels = np.array(classes.tolist())
        labels = labels if labels.dtype.kind in "biuf" else classes.astype(str).astype(object)
        codes = graph.add_node("ArgMax", probabilities, axis=1, keepdims=0)
        suffix = str(index) if len(classes_by_output) > 1 else ""
        graph.add_output(f"label{suffix}", graph.add_node("Gather", labels, codes), labels.dtype)
        graph.add_output(f"probabilities{suffix}", probabilities, np.float32, len(classes))
