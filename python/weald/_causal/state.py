"""The fitted state of a causal or instrumental forest."""

from abc import abstractmethod
from typing import Any, cast

import numpy as np

from weald import _core
from weald._causal.effect_order import EffectOrder
from weald._causal.nuisance import NuisanceEstimates
from weald._causal.overlap import warn_of_unidentified_rows
from weald._data.core_inputs import Features
from weald._data.row_order import RowOrder, check_row_hashes
from weald._data.sample_design import SampleDesign
from weald._generalized.estimates import drop_singleton_axes
from weald._generalized.forest import GeneralizedState
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray

_LEAKAGE_ADVICE = (
    "Use cross_validate_rate(X) to test for heterogeneity, or estimate_group_effects(X) for "
    "effects by predicted rank."
)


class EffectState(GeneralizedState):
    """The axes are "treatment" and "outcome". ``oob_std_errors`` does not reflect overlap."""

    predictor: _core.EffectModel

    @abstractmethod
    def get_unidentified_rows(self) -> Array:
        """Return whether there is no overlap, by training row and treatment."""

    @property
    def forest(self) -> _core.Forest:
        return self.predictor.forest

    def estimate(
        self, features: Features | None, runtime: Runtime, with_errors: bool
    ) -> tuple[FloatArray, FloatArray]:
        effects, std_errors, is_unidentified = self.estimate_rows(features, runtime, with_errors)
        warn_of_unidentified_rows(is_unidentified)
        return effects, np.where(is_unidentified[:, :, None], np.inf, std_errors)

    def estimate_rows(
        self, features: Features | None, runtime: Runtime, with_errors: bool = True
    ) -> tuple[FloatArray, FloatArray, Array]:
        """Like `estimate`, but return which effects have no overlap, instead of warning."""
        estimates = super().estimate(features, runtime, with_errors)
        if features is None:
            return *estimates, self.get_unidentified_rows()
        models = self.predictor.overlap_models
        return *estimates, _core.find_unidentified_effects(models, features, runtime)


class CausalState(EffectState):
    nuisance: NuisanceEstimates
    effect_orders: list[EffectOrder]
    #: The two hashes of `hash_row_order`, or none if the training table had no pandas index.
    index_hashes: list[int]

    def get_unidentified_rows(self) -> Array:
        return self.nuisance.is_unidentified

    def get_oob_nuisance(self) -> NuisanceEstimates:
        """Return ``nuisance``, or raise ValueError if its effects are not out of bag."""
        if not self.forest.has_oob_rows():
            raise ValueError("summaries need out-of-bag effects: fit with a lower max_samples")
        return self.nuisance

    def select_rows(self, subset: Any, **inputs: Any) -> SampleDesign:
        """Restrict the design to ``subset``. Checks the row order of it and of ``inputs``."""
        row_order = cast(RowOrder, tuple(self.index_hashes) or None)
        check_row_hashes(row_order, subset=subset, **inputs)
        design = self.nuisance.design.restrict(subset)
        if subset is not None:
            self.check_leakage("subset", design.is_used.astype(float), self.nuisance.design)
        return design

    def check_leakage(
        self, name: str, values: FloatArray, design: SampleDesign, advice: str = _LEAKAGE_ADVICE
    ) -> None:
        """Reject the input ``name`` if its ``values`` are a function of the estimated effects."""
        if any(order.detect_leakage(values, design.is_used) for order in self.effect_orders):
            raise ValueError(
                f"{name} is a function of this forest's estimated effects, which depend on the "
                f"same outcomes, so the result would be biased and its p-value invalid. {advice}"
            )

    def find_effect(self, treatment: Any, outcome: Any) -> tuple[int, int]:
        """Return the indices of a treatment and an outcome, from their labels or indices."""
        return self._find_label("treatment", treatment), self._find_label("outcome", outcome)

    def drop_outcome_axis(self, values: FloatArray) -> FloatArray:
        """Drop the last axis of ``values`` if there is one outcome."""
        return drop_singleton_axes(values, {"outcome": self.axes["outcome"]})

    def _find_label(self, axis: str, label: Any) -> int:
        labels = list(self.axes[axis])
        if label in labels:
            return labels.index(label)
        if (label is None and len(labels) == 1) or label in range(len(labels)):
            return int(label or 0)
        raise ValueError(f"{axis}= must name one of {labels}, not {label!r}")
