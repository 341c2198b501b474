"""The base of generalized random forests, which solve E[Jθ − A | X = x] = 0 for θ(x)."""

from dataclasses import KW_ONLY, dataclass
from itertools import product
from typing import Any, ClassVar, Literal

import numpy as np

from weald import _core
from weald._base.fitted_state import FittedState, OutputGroups
from weald._base.forest import BaseForest
from weald._base.params import MaxFeatures
from weald._data.core_inputs import Features, MomentParams, Query
from weald._generalized.estimates import AxisLabels, Estimate, drop_singleton_axes
from weald._utils import validation
from weald._utils.runtime import Runtime
from weald._utils.typing import FloatArray
from weald._utils.warnings import warn_user


class IdentificationWarning(UserWarning):
    """The data do not identify an effect or a parameter, or identify it only weakly."""


class GeneralizedState(FittedState):
    #: The axes of one row's estimates. In the core's columns, the first axis varies fastest.
    axes: AxisLabels
    oob_estimates: FloatArray
    oob_std_errors: FloatArray
    gain_name: ClassVar[str] = "heterogeneity"

    def get_output_labels(self) -> list[Any]:
        axes = dict(reversed(list(self.axes.items())))
        zeros = np.zeros([len(labels) for labels in axes.values()])
        return Estimate._from_arrays(zeros, zeros, 0.5, axes).names

    def get_output_groups(self) -> OutputGroups:
        (name, labels), *others = self.axes.items()
        groups = product(*(map(str, other_labels) for _, other_labels in others))
        return [(", ".join(group) or name, [*map(str, labels)]) for group in groups]

    def compute_impurity_importance(self, runtime: Runtime) -> tuple[FloatArray, FloatArray]:
        return _core.compute_heterogeneity_importance(self.forest, runtime)

    def estimate(
        self, features: Features | None, runtime: Runtime, with_errors: bool
    ) -> tuple[FloatArray, FloatArray]:
        """Return estimates and standard errors; out of bag, if there are no ``features``."""
        if features is None:
            return self.oob_estimates, self.oob_std_errors
        return compute_estimates(self.predictor, Query(features), self.axes, runtime, with_errors)


def compute_estimates(
    predictor: _core.Forest | _core.EffectModel,
    query: Query,
    axes: AxisLabels,
    runtime: Runtime,
    with_errors: bool = True,
) -> tuple[FloatArray, FloatArray]:
    """Return estimates and standard errors, by row and then ``axes``. Absent errors are NaN."""
    if with_errors and predictor.has_std_errors():
        values, errors = predictor.predict_with_std_errors(query, runtime)
    else:
        values = predictor.predict(query, runtime)
        errors = np.full_like(values, np.nan)
    shape = (len(values), *map(len, axes.values()))
    return values.reshape(shape, order="F"), errors.reshape(shape, order="F")


@dataclass(eq=False, repr=False)
class GeneralizedForest[State: GeneralizedState](BaseForest[State]):
    n_estimators: int = 2000
    _: KW_ONLY
    criterion: Literal["het", "mse"] = "het"
    max_features: MaxFeatures = "poisson"
    min_balance: float = 0.05
    min_eigenvalue: float = 0.0
    bootstrap: bool = False
    max_samples: int | float | None = 0.5
    group_size: int = 2
    honest: bool = True
    honest_prune: Literal["empty", "degenerate"] | None = "empty"

    _state_class: ClassVar[type] = GeneralizedState

    def predict(self, X: Any = None) -> FloatArray:
        """Return each row's estimate. Without ``X``, the training rows are predicted out of bag."""
        state = self._get_state()
        return drop_singleton_axes(self._estimate(state, X, with_errors=False)[0], state.axes)

    def effect(self, X: Any = None, level: float = 0.95) -> Estimate:
        """Like `predict`, with standard errors and confidence intervals.

        The intervals of the published method allow for sampling error but not for smoothing bias,
        so they undercover where the true value changes steeply. ``refine`` allows for both.
        """
        state, level = self._get_state(), validation.check_confidence_level(level)
        values, errors = self._estimate(state, X, with_errors=True)
        axes = {"row": range(len(values)), **state.axes}
        return Estimate._from_arrays(values, errors, level, axes)

    @property
    def oob_prediction_(self) -> FloatArray:
        """Each training row's estimate from the trees that left it out."""
        state = self._get_state()
        return drop_singleton_axes(state.oob_estimates, state.axes)

    def _estimate(self, state: State, X: Any, with_errors: bool) -> tuple[FloatArray, FloatArray]:
        if with_errors and not state.forest.has_std_errors():
            raise ValueError("standard errors need a fit with group_size=2 or more")
        if X is None and not state.forest.has_oob_rows():
            raise ValueError("this fit has no out-of-bag rows: lower max_samples, or pass X")
        features = None if X is None else self._encode_features(state, X)
        with self._create_runtime("Predicting") as runtime:
            values, errors = state.estimate(features, runtime, with_errors)
        if count := np.isnan(values).any(axis=tuple(range(1, values.ndim))).sum():
            warn_user(
                f"{count} of {len(values)} rows get NaN because their local Jacobian is singular, "
                "as happens without overlap, or when n_estimators is too low",
                IdentificationWarning,
            )
        return values.copy(), errors.copy()

    def _read_moment_params(self) -> MomentParams:
        return {
            "score": validation.check_choice("criterion", self.criterion, ("het", "mse")),
            "min_eigenvalue": validation.check_number("min_eigenvalue", self.min_eigenvalue),
        }
