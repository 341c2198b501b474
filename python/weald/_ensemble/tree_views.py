"""A forest's ``estimators_``."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any

from sklearn.base import is_classifier

from weald import _core
from weald._base.estimator import Estimator, get_categorical_mask
from weald._base.params import count_max_features
from weald._base.supervised import SupervisedState
from weald._tree.estimators import (
    BaseDecisionTree,
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
    TreeState,
)


class TreeViews(Sequence[BaseDecisionTree]):
    """A forest's trees as read-only fitted estimators, each created on first access."""

    def __init__(self, state: SupervisedState, unfitted_tree: BaseDecisionTree) -> None:
        self._unfitted_tree, self._forest = unfitted_tree, state.unweighted_forest
        shared = {each.name: getattr(state, each.name) for each in fields(SupervisedState)}
        max_feature_count = count_max_features(vars(unfitted_tree), state.schema)
        self._template = replace(TreeState(**shared), oob=None, max_feature_count=max_feature_count)
        self._trees: dict[int, BaseDecisionTree] = {}

    def __len__(self) -> int:
        return self._forest.count_trees()

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        if isinstance(index, range):
            return [self[each] for each in index]
        if index not in self._trees:
            seed = _core.derive_tree_seed(self._template.seed, index)
            tree = replace(self._unfitted_tree, random_state=seed)
            tree._state = replace(self._template, predictor=self._forest.select_tree(index))
            tree._is_forest_view = True
            self._trees[index] = tree
        return self._trees[index]

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy is a list of independent trees."""
        return list, (list(self),)


class TreeSequence(Estimator[Any]):
    """A forest that can be indexed and iterated over, as its ``estimators_`` can."""

    is_categorical_ = property(get_categorical_mask)

    @property
    def estimator(self) -> BaseDecisionTree:
        """An unfitted tree with the forest's parameters, except for ``random_state``."""
        tree_classes = (DecisionTreeRegressor, DecisionTreeClassifier)
        if self.splitter == "random":
            tree_classes = (ExtraTreeRegressor, ExtraTreeClassifier)
        tree_class = tree_classes[1] if is_classifier(self) else tree_classes[0]
        names = ({each.name for each in fields(tree_class)} & vars(self).keys()) - {"random_state"}
        return tree_class(**{name: getattr(self, name) for name in names})

    @property
    def estimator_(self) -> BaseDecisionTree:
        """The ``estimator`` of a fitted forest."""
        self._get_state()
        return self.estimator

    @property
    def estimators_(self) -> TreeViews:
        """The trees, each as a fitted estimator of the class of ``estimator``.

        Each has its own ``random_state``, which reproduces its draws of features and thresholds.
        """
        state = self._get_state()
        return state.get_cached("estimators", lambda: TreeViews(state, self.estimator))

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: int | slice) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[BaseDecisionTree]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        """Without this, testing an unfitted forest would call ``__len__``, which raises."""
        return True
