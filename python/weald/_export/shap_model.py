"""Export to the dict of trees that shap's explainers accept as a custom model."""

from typing import Any

import numpy as np

from weald import _core
from weald._base.supervised import SupervisedState
from weald._export.layout import NodeTable


def convert_to_shap(state: SupervisedState) -> dict[str, Any]:
    if state.schema.encodings:
        name = state.schema.get_feature_names()[min(state.schema.encodings)]
        raise ValueError(
            f"shap reads only plain numbers, but column {name!r} needs encoding; use "
            "weald.shap_values(model, X).to_explanation()"
        )
    is_classifier = state.encoding.get_class_counts() is not None
    return {
        "trees": [_convert_tree(state.forest, i) for i in range(state.forest.count_trees())],
        "input_dtype": np.float64,
        "internal_dtype": np.float64,
        "tree_output": "probability" if is_classifier else "raw_value",
        "objective": "binary_crossentropy" if is_classifier else state.encoding.criterion,
    }


def _convert_tree(forest: _core.Forest, index: int) -> dict[str, Any]:
    nodes = NodeTable(*_core.build_node_table(forest, index))
    left = np.where(nodes.right < 0, -1, np.arange(len(nodes.right)) + 1)
    return {
        "children_left": left,
        "children_right": nodes.right,
        "children_default": np.where(nodes.missing_left, left, nodes.right),
        "features": nodes.feature,
        "thresholds": nodes.threshold,
        # shap sums the trees, whereas a forest averages them.
        "values": nodes.values / forest.count_trees(),
        "node_sample_weight": nodes.weights,
    }
