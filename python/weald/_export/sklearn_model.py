"""Export to scikit-learn."""

from typing import Any

import numpy as np
from sklearn import ensemble, tree
from sklearn.pipeline import Pipeline
from sklearn.tree._tree import NODE_DTYPE, Tree

from weald._base.classification import ClassEncoding
from weald._base.supervised import Supervised, SupervisedState
from weald._export.float32 import narrow_thresholds
from weald._export.layout import ColumnLayout, NodeTable, check_float32_collisions

#: The parameters that have the same meaning in scikit-learn.
_COPIED_PARAMS = ("max_depth", "min_samples_split", "min_samples_leaf", "max_leaf_nodes")


def convert_to_sklearn(model: Supervised, state: SupervisedState) -> Any:
    check_float32_collisions(state, "scikit-learn")
    encoding, schema = state.encoding, state.schema
    layout = ColumnLayout(schema, state.forest)
    attributes: dict[str, Any] = {
        "n_outputs_": encoding.count_outputs(),
        "n_features_in_": layout.column_count,
        "is_categorical_": None,
    }
    tree_class = _find_sklearn_class(getattr(model, "estimator", model), tree)
    if isinstance(encoding, ClassEncoding):
        attributes |= {"classes_": encoding.format_classes(), "n_classes_": model.n_classes_}

    def create_estimator(estimator_class: Any, **other_attributes: Any) -> Any:
        estimator = estimator_class(**{name: getattr(model, name) for name in _COPIED_PARAMS})
        vars(estimator).update(attributes, **other_attributes)
        return estimator

    tables, rounding = narrow_thresholds(layout)
    trees = [
        create_estimator(tree_class, tree_=_convert_tree(state, index, nodes, layout.column_count))
        for index, nodes in enumerate(tables)
    ]
    estimator = trees[0]
    if forest_class := _find_sklearn_class(model, ensemble):
        estimator = create_estimator(
            forest_class, n_estimators=len(trees), estimator_=tree_class(), estimators_=trees
        )
    if schema.encodings or rounding is not None:
        # The encoder needs pandas, which is optional.
        from weald._export.sklearn_encoder import build_encoder

        steps = [("columns", build_encoder(layout)), ("rounding", rounding), ("trees", estimator)]
        return Pipeline([(name, step) for name, step in steps if step is not None])
    if schema.has_text_names():
        estimator.feature_names_in_ = np.array(schema.names, dtype=object)
    return estimator


def _find_sklearn_class(model: Any, module: Any) -> Any:
    """Return the class in ``module`` that has the name of ``model``'s class or a base, or None."""
    names = (cls.__name__ for cls in type(model).__mro__ if cls.__name__ in module.__all__)
    return getattr(module, next(names, ""), None)


def _convert_tree(state: SupervisedState, index: int, nodes: NodeTable, column_count: int) -> Tree:
    structure = state.build_tree_structure(index)
    table = np.zeros(structure.node_count, NODE_DTYPE)
    table["left_child"], table["right_child"] = structure.children_left, nodes.right
    table["feature"], table["threshold"] = nodes.feature, nodes.threshold
    table["missing_go_to_left"] = nodes.missing_left
    table["weighted_n_node_samples"] = structure.weighted_n_node_samples
    # A forest stores neither row counts nor variances within leaves, so these are approximated.
    has_counts = structure._statistics is not None
    has_impurities = has_counts or isinstance(state.encoding, ClassEncoding)
    table["n_node_samples"] = structure.n_node_samples if has_counts else np.ceil(nodes.weights)
    table["impurity"] = structure.impurity if has_impurities else nodes.variances
    arguments = [column_count, structure.n_classes.astype(np.intp), structure.n_outputs]
    if "split_kind" in NODE_DTYPE.names:
        # scikit-learn 1.10 adds categorical splits. Every exported column and split is numeric.
        table["split_kind"] = np.where(nodes.right < 0, -1, 0)
        arguments.append(np.full(column_count, -1, np.intp))
    converted = Tree(*arguments)
    sizes = {"max_depth": structure.max_depth, "node_count": structure.node_count}
    converted.__setstate__(sizes | {"nodes": table, "values": structure.value})
    return converted
