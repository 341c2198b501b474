"""Stacking a causal forest with a linear model and boosted trees, by minimizing the R-loss.

Each treatment's effect on each outcome is stacked separately, as a weighted regression. The
standard errors are widened by an estimate of the squared bias, which is a weighted sum of the
median row's variance, the learners' mean disagreement, and their disagreement in the row. The core
adds the last term. The weights were calibrated on simulations.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weald import _core
from weald._causal.nuisance import NuisanceEstimates
from weald._causal.stacking import BoosterConfig, fit_stack
from weald._causal.trainer import EffectTrainer, ForestFit
from weald._data.core_inputs import Query
from weald._data.outliers import clip_outliers
from weald._data.sample_design import SampleDesign
from weald._stacking.boosting import MIN_BOOSTING_CLUSTERS
from weald._stacking.linear import SplineBasis
from weald._utils.typing import Array, FloatArray

_FOLD_COUNT = 5
_BOOSTERS = [BoosterConfig("best", 6, 0.08)]
_MEDIAN_VARIANCE_WEIGHT = 0.5
_MEAN_DISAGREEMENT_WEIGHT = 0.2


class RefinedFit(NamedTuple):
    #: For new rows, in the order of `list_effect_indices`.
    refinements: list[_core.EffectRefinement]
    #: For the training rows, by row, treatment and outcome.
    effects: FloatArray
    std_errors: FloatArray
    #: Each row's fold, or None if no learners were stacked.
    folds: Array | None = None


def list_effect_indices(treatment_count: int, outcome_count: int) -> list[tuple[int, int]]:
    """Return the (treatment, outcome) pairs in the core's order, where treatment varies fastest."""
    return [(t, o) for o in range(outcome_count) for t in range(treatment_count)]


def refine_effects(
    trainer: EffectTrainer, nuisance: NuisanceEstimates, fit: ForestFit
) -> RefinedFit:
    design, data, seed = nuisance.design, trainer.data, trainer.take_seed()
    finite_errors = fit.std_errors[design.is_used & np.isfinite(fit.std_errors).all(axis=(1, 2))]
    zeros = np.zeros(fit.effects.shape[1:])
    median_errors = np.median(finite_errors, axis=0) if len(finite_errors) else zeros
    bias = np.sqrt(_MEDIAN_VARIANCE_WEIGHT) * median_errors
    std_errors = np.hypot(fit.std_errors, bias)
    sampling_design = SampleDesign.from_training_set(data)
    has_few_clusters = sampling_design.count_clusters() < MIN_BOOSTING_CLUSTERS
    if not nuisance.is_residualized or has_few_clusters or np.isnan(fit.effects).all():
        return RefinedFit(make_identity_refinements(bias), fit.effects, std_errors)

    # The training rows are cross-fitted: a fold affects neither its learners nor their weights.
    basis, effects = SplineBasis.fit(data), np.empty_like(fit.effects)
    folds = sampling_design.assign_folds(_FOLD_COUNT, np.random.default_rng(seed))
    for fold in range(_FOLD_COUNT):
        train = replace(nuisance, design=design.reweight(folds != fold))
        train_effects = trainer.predict_auxiliary(
            fit.target, trainer.take_seed(), train.design.weights, tree_fraction=0.5
        )
        refinements = _fit_refinements(trainer, basis, train, train_effects, zeros, seed + fold)
        rows = np.flatnonzero(folds == fold)
        query = Query(data.features.take(rows))
        for refinement, (t, o) in zip(refinements, list_effect_indices(*bias.shape), strict=True):
            effects[rows, t, o], std_errors[rows, t, o] = refinement.apply(
                fit.effects[rows, t, o], std_errors[rows, t, o], query, trainer.runtime
            )
    refinements = _fit_refinements(trainer, basis, nuisance, fit.effects, bias, seed + _FOLD_COUNT)
    return RefinedFit(refinements, effects, std_errors, folds.astype(np.uint8))


def make_identity_refinements(bias: FloatArray) -> list[_core.EffectRefinement]:
    """Return refinements that keep the forest's effects. ``bias`` is by treatment and outcome."""
    return [_core.EffectRefinement(1.0, bias[index]) for index in list_effect_indices(*bias.shape)]


def _fit_refinements(
    trainer: EffectTrainer,
    basis: SplineBasis,
    nuisance: NuisanceEstimates,
    forest_effects: FloatArray,
    base_bias: FloatArray,
    seed: int,
) -> list[_core.EffectRefinement]:
    """Stack the learners on each effect's standardized deviation δ from the pooled effect."""
    design = nuisance.design
    y = clip_outliers(nuisance.outcome_residuals, design.is_used)
    pooled = nuisance.fit_pooled_effects(y)
    if not np.isfinite(pooled).all():
        return make_identity_refinements(base_bias)
    explained = np.einsum("nt,to->no", nuisance.treatment.residuals, pooled)
    errors, error_scales = design.standardize(y - explained)
    treatments, treatment_scales = design.standardize(_partial_out_treatments(nuisance))
    refinements = []
    for t, o in list_effect_indices(*pooled.shape):
        # The R-loss Σ (ε − Tδ)² is the squared error of δ for the target ε / T, with weights T².
        treatment, scale = treatments[:, t], error_scales[o] / treatment_scales[t]
        squares = treatment**2 + 1e-4
        data = trainer.data._replace(weights=design.weights * squares)
        target = errors[:, o] * treatment / squares
        deviations = (forest_effects[:, t, o] - pooled[t, o]) / scale
        stack = fit_stack(data, basis, target, deviations, _BOOSTERS, seed, trainer.runtime)

        weights, intercept = stack.stacking.weights, stack.stacking.intercept
        stacked = intercept + np.einsum("a,an->n", weights, stack.predictions)
        disagreement = design.mean(_core.compute_disagreement(stack.predictions, stacked, weights))
        bias = abs(scale) * np.sqrt(_MEAN_DISAGREEMENT_WEIGHT * disagreement)
        bias = np.hypot(bias, base_bias[t, o])
        members = [(*each, w) for each, w in zip(stack.learners, weights[1:], strict=True) if w]
        intercept = (1 - weights[0]) * pooled[t, o] + scale * intercept
        ensemble = _core.StackedEnsemble(members, intercept, np.array([scale]), "identity")
        refinements.append(_core.EffectRefinement(weights[0], bias, ensemble, pooled[t, o]))
    return refinements


def _partial_out_treatments(nuisance: NuisanceEstimates) -> FloatArray:
    """Return each treatment's identifying variation, residualized on the other treatments."""
    treatments, precision = nuisance.identifying_treatments, nuisance.precision
    if treatments.shape[1] == 1:
        return treatments
    if nuisance.first_stage is not None:
        standardized, scale = nuisance.design.standardize(treatments)
        correlation = nuisance.design.compute_covariance(standardized)
        precision = np.linalg.pinv(correlation) / scale / scale[:, None]
    return np.einsum("...st,...t->...s", precision, treatments) / precision.diagonal(0, -2, -1)
