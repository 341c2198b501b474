"""Training forests of effects: the main forest of a fit, and the smaller auxiliary ones."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from weald import _core
from weald._causal.nuisance import NuisanceEstimates
from weald._data.core_inputs import EffectTarget, ForestParams, MomentParams, Query
from weald._data.outliers import clip_outliers
from weald._data.training import TrainingSet, train_forest
from weald._generalized.forest import compute_estimates
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray

#: Auxiliary forests need no standard errors, so each tree draws an independent half-sample.
_AUXILIARY_SAMPLING: ForestParams = {
    "group_size": 1,
    "bootstrap": False,
    "max_samples": {"fraction": 0.5},
}


class ForestFit(NamedTuple):
    forest: _core.Forest
    target: EffectTarget
    #: Both are out of bag, by row, treatment and outcome.
    effects: FloatArray
    std_errors: FloatArray


@dataclass
class EffectTrainer:
    """The training rows, the estimator's validated parameters, and a sequence of seeds."""

    data: TrainingSet
    params: ForestParams
    moment_params: MomentParams
    fit_intercept: bool
    refine: bool
    runtime: Runtime
    _seed_count: int = 0

    @property
    def auxiliary_tree_count(self) -> int:
        return max(50, self.params["n_estimators"] // 4)

    def take_seed(self) -> int:
        """Return the next seed for an auxiliary model. Results depend on the order of calls."""
        self._seed_count += 1
        return (self.params["seed"] + self._seed_count) % 2**64

    def make_target(
        self, nuisance: NuisanceEstimates, y: FloatArray, is_robust: bool
    ) -> EffectTarget:
        """``is_robust`` clips outliers in ``y``, and stabilizes a weak first stage."""
        treatments, instrument = nuisance.treatment.regressors, nuisance.instrument
        if is_robust:
            y = clip_outliers(y, nuisance.design.is_used)
        if is_robust and nuisance.first_stage is not None and nuisance.is_residualized:
            # The local Wald ratio diverges where the first stage is near 0, so the shrunken fitted
            # values replace the treatment. The rest of the treatment gets the pooled effect.
            fitted = nuisance.first_stage.fitted_treatments
            pooled = np.nan_to_num(nuisance.fit_pooled_effects(y))
            y, treatments = y - np.einsum("nt,to->no", treatments - fitted, pooled), fitted
        instruments = None if instrument is None else instrument.regressors
        return EffectTarget(y, treatments, instruments, self.fit_intercept, self.moment_params)

    def fit_main_forest(self, target: EffectTarget) -> ForestFit:
        forest = train_forest(self.data, target, self.params, self.runtime)
        return ForestFit(forest, target, *self._estimate_effects(forest, target, None))

    def predict_auxiliary(
        self,
        target: EffectTarget,
        seed: int,
        weights: FloatArray | None = None,
        *,
        rows: Array | None = None,
        tree_fraction: float = 1.0,
    ) -> FloatArray:
        """Train an auxiliary forest, with ``weights`` if any, and return its effects.

        They are for the training rows with the indices ``rows``, or else for all rows out of bag.
        """
        data = self.data if weights is None else self.data._replace(weights=weights)
        tree_count = int(tree_fraction * self.auxiliary_tree_count)
        params = self.params | _AUXILIARY_SAMPLING | {"n_estimators": tree_count, "seed": seed}
        forest = train_forest(data, target, params, self.runtime)
        return self._estimate_effects(forest, target, rows)[0]

    def _estimate_effects(
        self, forest: _core.Forest, target: EffectTarget, rows: Array | None
    ) -> tuple[FloatArray, FloatArray]:
        features = self.data.features
        query = Query(features, True) if rows is None else Query(features.take(rows))
        axes = {"treatment": range(target.treatments.shape[1]), "outcome": range(target.y.shape[1])}
        return compute_estimates(forest, query, axes, self.runtime)
