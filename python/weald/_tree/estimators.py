"""Single decision trees."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import Bunch
from sklearn.utils.metadata_routing import UNUSED

from weald import _core
from weald._base.classification import ClassificationCriterion, Classifier
from weald._base.estimator import (
    compute_decision_paths,
    define_estimator,
    define_fitted_attribute,
    get_categorical_mask,
    get_feature_importances,
)
from weald._base.params import MaxFeatures, count_max_features, read_tree_params
from weald._base.regression import RegressionCriterion, Regressor
from weald._base.scoring import Scorer
from weald._base.supervised import FitInputs, Supervised, SupervisedState, read_evaluation_set
from weald._base.tree_structure import NodeStatistics, SingleTreeState, TreeStructure
from weald._data.core_inputs import TreeParams
from weald._data.training import train_forest
from weald._export import encode, to_onnx, to_shap, to_sklearn, to_treelite
from weald._tree.pruning import PruningTable, compute_pruning_path, cross_validate_pruning
from weald._utils import validation
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import suppress_warnings

#: ``check_input`` is an option, which metadata routing must not offer as data.
_NOT_METADATA = {"check_input": UNUSED}


class TreeState(SupervisedState, SingleTreeState):
    #: None for a forest's tree, until `compute_node_stats` is called.
    node_statistics: NodeStatistics | None = None
    pruning: PruningTable | None = None
    #: None in a model from format 1.
    max_feature_count: int | None = None

    @cached_property
    def structure(self) -> TreeStructure:
        return self.build_tree_structure(0)

    @property
    def ccp_alpha(self) -> float | None:
        return None if self.pruning is None else float(self.pruning.ccp_alpha[self.pruning.chosen])

    def get_prediction_kind(self) -> Literal["value", "class"]:
        return "value" if self.encoding.get_class_counts() is None else "class"

    def get_node_statistics(self) -> NodeStatistics | None:
        return self.node_statistics


@dataclass(kw_only=True, eq=False, repr=False)
class BaseDecisionTree(Supervised):
    splitter: Literal["best", "random"] = "best"
    max_depth: int | None = None
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: MaxFeatures = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    monotonic_cst: Any = None
    prune: Literal["min", "1se"] | None = None
    prune_folds: int = 10
    scoring: Any = None
    categorical_features: Any = None
    random_state: Any = None
    n_jobs: int | None = -1
    progress: bool | Literal["auto"] = "auto"

    _state_class = TreeState
    #: True for an element of a forest's ``estimators_``, which is a read-only view.
    _is_forest_view = False
    __metadata_request__fit = __metadata_request__predict = _NOT_METADATA
    __metadata_request__predict_proba = _NOT_METADATA

    feature_importances_ = property(get_feature_importances)
    is_categorical_ = property(get_categorical_mask)
    max_features_ = define_fitted_attribute(
        "max_feature_count",
        int,
        'The number of candidate features at each node, or its mean for "poisson".',
        "a new fit, since format 1 did not store it",
    )
    tree_ = define_fitted_attribute(
        "structure", TreeStructure, "The nodes, as arrays with scikit-learn's names."
    )
    pruning_ = define_fitted_attribute(
        "pruning", PruningTable, "The cross-validated pruning table.", "prune"
    )
    ccp_alpha_ = define_fitted_attribute(
        "ccp_alpha", float, "The value that ``prune`` chose.", "prune"
    )
    to_sklearn, to_onnx, to_treelite, encode = to_sklearn, to_onnx, to_treelite, encode
    to_shap = to_shap

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        check_input: bool = True,
        *,
        clusters: Any = None,
    ) -> Self:
        """Fit the tree to training data.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The features. Strings, categories, booleans, dates and missing values need no encoding.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The target.
        sample_weight : array-like of shape (n_samples,), optional
            Weights for split scores and leaf values. A weight of 0 drops the row.
        check_input : bool, default=True
            Whether to warn of suspicious input, here and in the methods that predict. Invalid input
            is always an error.
        clusters : array-like of shape (n_samples,), optional
            Rows with the same label are in the same fold of ``prune``.
        """
        with _configure_warnings(check_input):
            return super().fit(X, y, sample_weight, clusters=clusters)

    def apply(self, X: Any, check_input: bool = True) -> Array:
        """Return the leaf that each row reaches. Nodes are numbered in preorder."""
        state = self._get_state()
        with _configure_warnings(check_input):
            return self._run_query(state, state.forest.apply, X)[:, 0].astype(np.intp)

    def decision_path(self, X: Any, check_input: bool = True) -> sparse.csr_matrix:
        """Return an indicator of the nodes on each row's path: shape (n_samples, n_nodes)."""
        with _configure_warnings(check_input):
            return compute_decision_paths(self, self._get_state(), X)

    def get_depth(self) -> int:
        """Return the number of splits on the longest path."""
        return self._get_state().forest.get_depths()[0]

    def get_n_leaves(self) -> int:
        """Return the number of leaves."""
        return self._get_state().forest.get_leaf_counts()[0]

    def cost_complexity_pruning_path(self, X: Any, y: Any, sample_weight: Any = None) -> Bunch:
        """Fit an unpruned tree, and return the ``ccp_alphas`` at which it loses splits.

        ``impurities`` and ``n_leaves`` describe the subtree that each of them gives.
        """
        unpruned = clone(self).set_params(ccp_alpha=0.0, prune=None, scoring=None)
        path = compute_pruning_path(unpruned.fit(X, y, sample_weight).tree_)
        return Bunch(ccp_alphas=path.alphas, impurities=path.impurities, n_leaves=path.leaf_counts)

    def compute_node_stats(self, X: Any, y: Any) -> Self:
        """Compute ``tree_.n_node_samples`` and ``tree_.impurity`` for a tree of a forest.

        A forest does not store them, so this needs the training rows.
        """
        state = self._get_state()
        rows = read_evaluation_set(self, state, X, y, out_of_bag=True)
        with self._create_runtime("Measuring") as runtime:
            statistics = _core.compute_node_statistics(
                state.forest, rows.query.features, rows.target, runtime
            )
        self._state = replace(state, node_statistics=NodeStatistics(*statistics))
        return self

    def _get_attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_is_forest_view"}

    def _fit_state(self, inputs: FitInputs) -> TreeState:
        rule = validation.check_choice("prune", self.prune, ("min", "1se", None))
        fold_count = validation.check_integer("prune_folds", self.prune_folds, minimum=2)
        if self._is_forest_view:
            raise ValueError(
                "this tree belongs to a forest, which refitting it would not change; fit a clone"
            )
        if rule is None and self.scoring is not None:
            raise ValueError('scoring applies only to prune; set prune="min" or "1se" too')
        if rule is not None and self.ccp_alpha:
            raise ValueError("prune chooses ccp_alpha, so give only one of the two")
        row_count = inputs.get_unweighted_data().count_weighted_rows()
        params = read_tree_params(vars(self), inputs.schema, row_count)
        params["float32_thresholds"] = True
        fit_tree = partial(_fit_tree, params, count_max_features(vars(self), inputs.schema))
        if rule is None:
            return fit_tree(inputs)
        scorer = None if self.scoring is None else Scorer(self.scoring)
        table = cross_validate_pruning(inputs, fit_tree, rule, fold_count, scorer)
        params["ccp_alpha"] = float(table.ccp_alpha[table.chosen])
        return replace(fit_tree(inputs), pruning=table)


def _configure_warnings(check_input: bool) -> AbstractContextManager[None]:
    return (
        nullcontext() if validation.check_bool("check_input", check_input) else suppress_warnings()
    )


def _fit_tree(params: TreeParams, max_feature_count: int, inputs: FitInputs) -> TreeState:
    data, target, runtime = inputs.data, inputs.target, inputs.runtime
    tree = train_forest(data, target, {"seed": inputs.seed, "tree": params}, runtime)
    statistics = _core.compute_node_statistics(tree, data.features, target, runtime)
    return inputs.create_state(
        TreeState,
        predictor=tree,
        node_statistics=NodeStatistics(*statistics),
        max_feature_count=max_feature_count,
    )


@define_estimator
class DecisionTreeRegressor(Regressor, BaseDecisionTree):
    """A regression tree, with scikit-learn's defaults."""

    criterion: RegressionCriterion = "squared_error"

    def predict(self, X: Any, check_input: bool = True) -> FloatArray:
        with _configure_warnings(check_input):
            return super().predict(X)


@define_estimator
class DecisionTreeClassifier(Classifier, BaseDecisionTree):
    """A classification tree, with scikit-learn's defaults."""

    criterion: ClassificationCriterion = "gini"
    class_weight: Any = None

    def predict(self, X: Any, check_input: bool = True) -> Array:
        with _configure_warnings(check_input):
            return super().predict(X)

    def predict_proba(self, X: Any, check_input: bool = True) -> Any:
        with _configure_warnings(check_input):
            return super().predict_proba(X)

    def _relabel_classes(self, value: Any) -> None:
        if self._is_forest_view:
            raise AttributeError("classes_ of a forest's tree is read-only; relabel the forest")
        super()._relabel_classes(value)


@define_estimator
class ExtraTreeRegressor(DecisionTreeRegressor):
    """An extremely randomized regression tree: each candidate feature gets a random threshold."""

    splitter: Literal["best", "random"] = "random"
    max_features: MaxFeatures = 1.0


@define_estimator
class ExtraTreeClassifier(DecisionTreeClassifier):
    """An extremely randomized classification tree, whose thresholds are drawn at random."""

    splitter: Literal["best", "random"] = "random"
    max_features: MaxFeatures = "sqrt"
