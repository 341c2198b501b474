"""The result of a fit: one immutable object, which ``fit`` replaces in a single assignment.

A method reads the state once, so neither a failed fit nor a concurrent one can affect it.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cached_property
from typing import Any, ClassVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator

from weald import _core
from weald._data.schema import Schema
from weald._utils.records import serializable
from weald._utils.runtime import Runtime
from weald._utils.typing import FloatArray

#: The name of each output, with a label for each of its columns in a prediction.
OutputGroups = list[tuple[str, list[str]]]


@dataclass_transform(
    frozen_default=True, kw_only_default=True, eq_default=False, field_specifiers=(field,)
)
@dataclass(frozen=True, kw_only=True, eq=False)
class FittedState(ABC):
    """Each family of estimators extends this with the fields that it needs.

    Each subclass is a frozen dataclass too. Unless it is abstract, a model file may contain it.
    """

    schema: Schema
    #: The core object that predicts: a `Forest`, a `StackedEnsemble` or an `EffectModel`.
    predictor: Any
    #: The number of training rows of nonzero weight.
    row_count: int
    #: The number of training rows that repeat an earlier one.
    duplicate_count: int = 0
    seed: int
    #: What `compute_impurity_importance` divides among the features.
    gain_name: ClassVar[str] = "impurity decrease"

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, kw_only=True, eq=False)
        if not inspect.isabstract(cls):
            serializable(cls)

    def __post_init__(self) -> None:
        freeze_arrays(self)

    @property
    def forest(self) -> _core.Forest:
        """The forest whose trees and samples represent the model."""
        return self.predictor

    @cached_property
    def _cache(self) -> dict[str, tuple[Any, Any]]:
        return {}

    def get_cached[T](self, name: str, compute: Callable[[], T], key: Any = None) -> T:
        """Return a view of this state, which is kept until ``key`` changes but is never saved."""
        if (entry := self._cache.get(name)) is None or entry[0] != key:
            entry = self._cache[name] = key, compute()
        return entry[1]

    @abstractmethod
    def get_output_labels(self) -> list[Any]:
        """Return a label for each column of ``predictor.predict``."""

    @abstractmethod
    def get_output_groups(self) -> OutputGroups:
        """Return the description of those columns that a model file gives to Rust programs."""

    def check_can_predict(self) -> None:
        """Raise `NotFittedError` if prediction needs a further step after ``fit``."""
        return

    def expects_new_dates(self) -> bool:
        """Return whether the model is meant for dates outside its training range."""
        return False

    def has_exposure(self) -> bool:
        return False

    def has_quantiles(self) -> bool:
        return False

    def list_importance_methods(self) -> tuple[str, ...]:
        """Return the methods of `weald.importance` that apply, the best first."""
        return ("impurity",)

    def compute_impurity_importance(self, runtime: Runtime) -> tuple[FloatArray, FloatArray]:
        """Return each feature's normalized importance, and its standard error."""
        return _core.compute_impurity_importance(self.forest)

    def describe(self, runtime: Runtime) -> list[str]:
        """Return the lines of the printed summary."""
        importances = self.compute_impurity_importance(runtime)[0]
        names, top = self.schema.get_feature_names(), np.argsort(-importances)[:5]
        leading = [f"{names[i]} ({importances[i]:.0%})" for i in top if importances[i]]
        features = f"Leading features: {', '.join(leading) or 'none, as there are no splits'}"
        return [self.describe_size(), *self.describe_model(), features]

    def describe_size(self) -> str:
        size = f"Fitted on {self.row_count:,} rows and {self.schema.n_features:,} features"
        if self.duplicate_count:
            size += f"; {self.duplicate_count:,} rows are copies, sampled with their originals"
        return size

    def describe_model(self) -> list[str]:
        count, leaf_count = self.forest.count_trees(), np.mean(self.forest.get_leaf_counts())
        trees = "1 tree" if count == 1 else f"{count:,} trees, on average"
        depth = np.mean(self.forest.get_depths())
        return [f"{trees} of {leaf_count:,.0f} leaves and depth {depth:.0f}"]


def freeze_arrays(value: Any) -> None:
    """Make every array in ``value`` read-only, except fields that are marked as editable."""
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    elif isinstance(value, list | tuple):
        for item in value:
            freeze_arrays(item)
    elif is_dataclass(value) and not isinstance(value, Schema | BaseEstimator):
        names = [each.name for each in fields(value) if not each.metadata.get("editable")]
        freeze_arrays([getattr(value, name) for name in names])
