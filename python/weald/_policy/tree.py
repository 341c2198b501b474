"""Policy trees."""

import math
from functools import cached_property
from typing import Any, ClassVar, Literal, Never, Self

import numpy as np

from weald import _core
from weald._base.estimator import Estimator, define_estimator, define_fitted_attribute
from weald._base.fitted_state import OutputGroups
from weald._base.tree_structure import SingleTreeState
from weald._data.core_inputs import PolicyParams
from weald._data.targets import read_column_labels, read_numbers
from weald._data.training import TrainingSet
from weald._inspection.rules import export_text
from weald._utils import validation
from weald._utils.typing import Array, FloatArray


class PolicyOutline:
    """Presents a policy tree as a classification tree that is certain of each node's action."""

    def __init__(self, tree: _core.PolicyTree, weight_scale: float) -> None:
        splits, weights, rewards = tree.list_nodes()
        columns = zip(*(split or (-2, -2.0, [], False, -1) for split in splits), strict=True)
        features, thresholds, self._category_values, missing_right, children_right = columns
        self.feature, self.children_right = np.array(features), np.array(children_right)
        self._encoded_thresholds = np.array(thresholds)
        self.missing_go_to_left = ~np.array(missing_right)
        self.weighted_n_node_samples = weights * weight_scale
        self.actions, self.n_classes = rewards.argmax(axis=1), np.array(rewards.shape[1:])
        self.value = (self.actions[:, None, None] == np.arange(rewards.shape[1])) * 1.0

    @property
    def impurity(self) -> FloatArray:
        raise ValueError("a PolicyTree has no impurity")

    def _get_category_positions(self, node: int) -> FloatArray:
        return np.array(self._category_values[node])


class PolicyState(SingleTreeState):
    predictor: _core.PolicyTree
    actions: Array
    #: The largest training weight. The core divides all weights by it.
    weight_scale: float

    @property
    def forest(self) -> _core.Forest:
        raise TypeError("this needs a forest or a decision tree, not a PolicyTree")

    @cached_property
    def structure(self) -> PolicyOutline:
        return PolicyOutline(self.predictor, self.weight_scale)

    @property
    def is_optimal(self) -> bool:
        return self.predictor.is_optimal()

    def list_importance_methods(self) -> Never:
        raise TypeError("a PolicyTree has no importance; read its splits with weald.export_text")

    def get_prediction_kind(self) -> Literal["action"]:
        return "action"

    def get_features_with_missing(self) -> list[int]:
        return list(self.schema.missing_fractions)

    def get_output_labels(self) -> list[Any]:
        return self.actions.tolist()

    def get_output_groups(self) -> OutputGroups:
        return [("reward", [*map(str, self.actions)])]


@define_estimator
class PolicyTree(Estimator[PolicyState]):
    """A shallow tree that assigns each row an action, so as to maximize the total reward.

    At depth 1 or 2, the search is exhaustive, with the exceptions that ``is_optimal_`` lists. A
    deeper tree gives each node the first split of its best tree of depth 2. A split sends any
    subset of an unordered column's categories left, and missing values to either side.
    `export_text` and `plot_tree` show the rules.
    """

    max_depth: int = 2
    min_samples_leaf: int | float = 1
    max_bins: int | None = None
    categorical_features: Any = None
    n_jobs: int | None = -1
    progress: bool | Literal["auto"] = "auto"

    _state_class: ClassVar[type] = PolicyState

    actions_ = define_fitted_attribute(
        "actions", Array, "The column labels of ``rewards``, or else their positions."
    )
    is_optimal_ = define_fitted_attribute(
        "is_optimal",
        bool,
        "Whether every tree was considered. It is False beyond depth 2, if ``max_bins`` merged "
        "values, or if a search of depth 2 had an unordered column with over 10 categories.",
    )

    def fit(self, X: Any, rewards: Any, sample_weight: Any = None) -> Self:
        """Search for the tree whose actions have the highest weighted sum of rewards.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The features that the policy may depend on.
        rewards : array-like of shape (n_samples, n_actions)
            Each row's reward for each action, net of its cost. These are usually a causal forest's
            ``doubly_robust_scores(by_arm=True)``.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row's reward. A weight of 0 drops the row.
        """
        schema, data = TrainingSet.read(
            X, self.categorical_features, sample_weight, None, rewards=rewards
        )
        matrix = read_numbers(rewards, "rewards", data.features.n_rows)
        if matrix.shape[1] == 1:
            raise ValueError(
                "rewards needs a column for each action, the baseline included, as "
                "doubly_robust_scores(by_arm=True) has"
            )
        row_count = data.count_weighted_rows()
        params: PolicyParams = {
            "max_depth": validation.check_integer("max_depth", self.max_depth),
            "min_samples_leaf": validation.check_count(
                "min_samples_leaf", self.min_samples_leaf, row_count, math.ceil
            ),
            "max_bins": validation.check_optional_integer("max_bins", self.max_bins),
        }
        with self._create_runtime("Searching") as runtime:
            tree = _core.PolicyTree.fit(data, matrix, params, runtime)
        labels = read_column_labels(rewards) or list(range(matrix.shape[1]))
        is_numeric = all(isinstance(label, int | float) for label in labels)
        self._state = PolicyState(
            schema=schema,
            predictor=tree,
            row_count=row_count,
            seed=0,
            actions=np.array(labels) if is_numeric else np.fromiter(labels, object),
            weight_scale=data.get_weight_scale(),
        )
        return self

    def predict(self, X: Any) -> Array:
        """Return each row's action, as an element of ``actions_``."""
        state = self._get_state()
        leaves = self._run_query(state, state.predictor.find_leaves, X)
        return state.actions[state.structure.actions][leaves]

    def apply(self, X: Any) -> Array:
        """Return the index of each row's leaf, among all nodes in preorder."""
        state = self._get_state()
        return self._run_query(state, state.predictor.find_leaves, X).astype(np.intp)

    def _describe(self) -> list[str]:
        state = self._get_state()
        search = "exhaustive" if state.is_optimal else "approximate"
        rules = export_text(self, max_depth=4).splitlines()
        return [f"{state.describe_size()}, by {search} search", *rules]
