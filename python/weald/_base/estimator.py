"""The base of every estimator: it holds the fitted state, and saves and pickles it."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, cast, dataclass_transform

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from weald import _core
from weald._base.docstrings import document_parameters
from weald._base.drift import DriftReport, measure_drift
from weald._base.fitted_state import FittedState, freeze_arrays
from weald._base.persistence import deserialize_estimator, save_estimator, serialize_estimator
from weald._data.core_inputs import Features, Query
from weald._data.schema import Schema
from weald._utils.records import serializable
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray
from weald._utils.validation import check_integer


class FittedProperty(property):
    """A property that is read-only once the estimator is fitted.

    Until then, assignments are ignored: a subclass's ``fit`` may make them, as scikit-learn's
    ``validate_data`` does, before it calls the ``fit`` that determines the value.
    """

    def __set__(self, model: Any, value: Any) -> None:
        if model.__sklearn_is_fitted__():
            super().__set__(model, value)


class Estimator[State](BaseEstimator):
    """Each subclass is a keyword-only dataclass whose fields are its parameters."""

    _state: State | None = None
    #: The class of ``_state``, against which a model file is checked.
    _state_class: ClassVar[type]

    @FittedProperty
    def n_features_in_(self) -> int:
        """The number of columns in the training table."""
        return self._get_schema().n_features

    @FittedProperty
    def feature_names_in_(self) -> Array:
        """The column names of the training table. It exists only if they were all strings."""
        schema = self._get_schema()
        if not schema.has_text_names():
            raise AttributeError("feature_names_in_ needs a fit on columns with string names")
        names = np.array(schema.names, dtype=object)
        freeze_arrays(names)
        return names

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a file that `weald.load` reads.

        The write is atomic: if it fails or is killed, an existing file is left unchanged. A
        parameter that is your own function or class is omitted, with a warning; prediction does
        not need it.
        """
        self._get_state()
        save_estimator(copy.copy(self), path)

    def check_drift(self, X: Any) -> DriftReport:
        """Return the fractions of unseen, missing and out-of-range values in each column."""
        return measure_drift(self._get_schema(), X, type(self).__name__)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __str__(self) -> str:
        """Summarize the fit, if there is one."""
        return "\n  ".join([repr(self), *(() if self._state is None else self._describe())])

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(self._get_attributes())
        return duplicate

    def __getstate__(self) -> Any:
        """A fitted estimator is pickled as its model file, plus what a file cannot contain."""
        snapshot = copy.copy(self)
        if snapshot._state is None:
            return vars(snapshot)
        # Only format 1 has attributes in the third item.
        return *serialize_estimator(snapshot), {}

    def __setstate__(self, state: Any) -> None:
        if not isinstance(state, dict):
            contents, objects, attributes = state
            state = vars(deserialize_estimator(contents, objects)) | attributes
        self.__dict__.update(state)

    def _get_attributes(self) -> dict[str, Any]:
        """Return the attributes that a copy or a pickle keeps."""
        return vars(self).copy()

    def _get_state(self) -> State:
        if (state := self._state) is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call 'fit' first.")
        return state

    def _get_schema(self) -> Schema:
        return cast(FittedState, self._get_state()).schema

    def _create_runtime(self, description: str) -> Runtime:
        return Runtime(self.n_jobs, self.progress, description)

    def _describe(self) -> list[str]:
        with self._create_runtime("Measuring") as runtime:
            return cast(FittedState, self._get_state()).describe(runtime)

    def _encode_features(self, state: FittedState, X: Any) -> Features:
        state.check_can_predict()
        return state.schema.encode(X, type(self).__name__)

    def _run_query[T](
        self, state: FittedState, method: Callable[..., T], X: Any, *args: Any, oob: bool = False
    ) -> T:
        """Encode ``X``, and return ``method(query, runtime, *args)``."""
        query = Query(self._encode_features(state, X), oob)
        if not state.expects_new_dates():
            state.schema.warn_of_new_dates(query.features)
        with self._create_runtime("Predicting") as runtime:
            return method(query, runtime, *args)


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def define_estimator[T](cls: type[T]) -> type[T]:
    """Make a public estimator: a dataclass whose parameters are documented, and which is saved."""
    return serializable(document_parameters(dataclass(cls, kw_only=True, eq=False, repr=False)))


def create_verbose_runtime(model: Estimator[Any], description: str) -> Runtime:
    """The ``_create_runtime`` of an estimator that has scikit-learn's parameter ``verbose``."""
    if not isinstance(verbose := model.verbose, bool):
        verbose = check_integer("verbose", verbose, minimum=0) > 0
    return Runtime(model.n_jobs, verbose or model.progress, description)


def get_feature_importances(model: Estimator[Any]) -> FloatArray:
    """Each feature's fraction of a tree's total impurity decrease, averaged over the trees.

    A generalized forest measures how much the splits of the top five levels change its estimates.
    """
    with model._create_runtime("Measuring") as runtime:
        return model._get_state().compute_impurity_importance(runtime)[0]


def get_categorical_mask(model: Estimator[Any]) -> Array | None:
    """Whether each feature has categories, ordered or not. It is None if no feature does."""
    schema = model._get_schema()
    indices = [index for index, each in schema.encodings.items() if each.categories is not None]
    return np.isin(range(schema.n_features), indices) if indices else None


def compute_decision_paths(model: Estimator[Any], state: FittedState, X: Any) -> sparse.csr_matrix:
    """Return an indicator matrix with a row for each of ``X`` and a column for each node."""
    return build_path_matrix(state.forest, *model._run_query(state, state.forest.decision_path, X))


def build_path_matrix(forest: _core.Forest, nodes: Array, starts: Array) -> sparse.csr_matrix:
    """Convert the result of ``forest.decision_path`` to an indicator matrix."""
    node_count = sum(2 * count - 1 for count in forest.get_leaf_counts())
    ones = np.ones(len(nodes), np.intp)
    return sparse.csr_matrix((ones, nodes, starts), shape=(len(starts) - 1, node_count))


def define_fitted_attribute(path: str, value_type: Any, doc: str, requirement: str = "") -> Any:
    """Return a read-only property for the dotted ``path`` in the fitted state.

    If there is a ``requirement``, a None on the path means that the attribute does not exist.
    """

    def get_value(model: Estimator[Any]) -> Any:
        value = model._get_state()
        for name in path.split("."):
            if (value := getattr(value, name)) is None and requirement:
                raise AttributeError(f"this fitted attribute needs {requirement}")
        return value

    get_value.__annotations__["return"] = value_type
    get_value.__doc__ = doc
    return FittedProperty(get_value)


def get_fitted_model[T](
    model: Any, state_class: type[T], function_name: str, requirement: str
) -> tuple[Estimator[Any], T]:
    """Return a model that was passed to a public function, and its state. Unwraps a search."""
    model = getattr(model, "best_estimator_", model)
    if not (isinstance(model, Estimator) and isinstance(state := model._get_state(), state_class)):
        name = type(model).__name__
        raise TypeError(f"{function_name} needs {requirement} from weald, not {name}")
    return model, state
