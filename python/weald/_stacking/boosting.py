"""The settings of the gradient-boosted members of a stacked ensemble."""

import math

from weald._data.core_inputs import BoostingParams, TreeParams

#: With fewer rows, or clusters, a validation fold is too small for early stopping.
MIN_BOOSTING_CLUSTERS = 20
_MIN_LEAF_ROWS = 4


def make_tree_params(
    splitter: str, max_features: int, min_samples_leaf: int, feature_count: int
) -> TreeParams:
    return {
        "splitter": splitter,
        "max_features": {"count": min(max_features, feature_count)},
        "min_samples_leaf": min_samples_leaf,
    }


def make_boosting_params(
    splitter: str,
    max_leaf_nodes: int,
    learning_rate: float,
    feature_count: int,
    max_features_multiplier: int = 1,
) -> BoostingParams:
    max_features = max_features_multiplier * min(feature_count / 4, 2 * math.isqrt(feature_count))
    # The split search handles four features at once, so rounding up costs nothing.
    tree = make_tree_params(
        splitter, 4 * math.ceil(max_features / 4), _MIN_LEAF_ROWS, feature_count
    )
    return {
        "fold_count": 4,
        "max_rounds": 300,
        "learning_rate": learning_rate,
        "early_stopping_rounds": 15,
        "tree": tree | {"max_leaf_nodes": max_leaf_nodes},
    }
