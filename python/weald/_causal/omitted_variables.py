"""The omitted variable bias of an average effect (Chernozhukov, Cinelli, Newey, Sharma, Syrgkanis).

An average effect is E[α Y] for its Riesz representer α. A confounder that explains the fractions
c_y of the outcome's residual variance σ², and c_t of the true α's second moment, biases it by at
most √(c_y c_t / (1 − c_t)) √(σ² ν²), where ν² = E[α²]. The last factor is the *bias scale*.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from weald._causal.nuisance import NuisanceEstimates, clip_propensities
from weald._causal.regression import compute_mean_uncertainty
from weald._causal.residualizer import Residualizer
from weald._causal.trainer import EffectTrainer
from weald._data.core_inputs import Features
from weald._data.sample_design import SampleDesign
from weald._generalized.estimates import JointEstimate
from weald._utils.typing import FloatArray


class BiasTerms(NamedTuple):
    """Values by row, whose means are the average effect, σ² and ν²."""

    effects: FloatArray
    squared_errors: FloatArray
    squared_representers: FloatArray


def compute_bias_terms(
    nuisance: NuisanceEstimates, design: SampleDesign, effect: tuple[int, int], target: str
) -> BiasTerms:
    """Return the terms of the average of one ``effect``, a pair of a treatment and an outcome.

    For all rows, α = E[T̃T̃′ | X]⁻¹T̃ with the treatment residuals T̃, and that inverse is
    ``precision``. The overlap target replaces it by the inverse of the pooled covariance. The
    treated and control targets multiply α by P(arm | X) / P(arm).
    """
    (column, outcome), treatment = effect, nuisance.treatment
    effects, weights = nuisance.effects[:, column, outcome], np.ones(len(design))
    errors, precision = nuisance.compute_errors()[:, outcome], nuisance.precision
    if target == "overlap":
        residuals = treatment.residuals - design.mean(treatment.residuals)
        precision = np.linalg.pinv(design.compute_covariance(residuals))[None]
        y = nuisance.outcome_residuals[:, outcome]
        slopes = precision[0] @ design.mean(residuals * y[:, None])
        effects, errors = slopes[column] * weights, y - design.mean(y) - residuals @ slopes
        representers = residuals @ precision[0, column]
    else:
        representers = nuisance.compute_representers()[:, column]
    # The derivative of α with respect to the treatment has the mean ν² too.
    derivatives = precision[:, column, column]
    if target in ("treated", "control"):
        if treatment.probabilities is None:
            raise ValueError(f"target={target!r} needs propensities, so no fixed effects")
        arm = column + 1 if target == "treated" else 0
        in_arm = treatment.variable.compute_arm_indicators()[:, arm]
        propensity_ratios = clip_propensities(treatment.probabilities, nuisance.design)[:, arm]
        weights, propensity_ratios = (
            in_arm / design.mean(in_arm),
            propensity_ratios / design.mean(in_arm),
        )
        representers, derivatives = (
            propensity_ratios * representers,
            weights * propensity_ratios * derivatives,
        )
    # This doubly robust form of α² is insensitive to errors in α, but its mean can be negative.
    second_moments = 2 * derivatives - representers**2
    second_moments = second_moments if design.mean(second_moments) > 0 else representers**2
    mean = design.mean(weights * effects + representers * errors)
    return BiasTerms(
        mean + weights * (effects - mean) + representers * errors, errors**2, second_moments
    )


def estimate_bias_scale(
    terms: BiasTerms, design: SampleDesign, variance_factor: float
) -> JointEstimate:
    """Estimate the average effect and its bias scale jointly."""
    effect, error_variance, second_moment = (float(design.mean(values)) for values in terms)
    scale = np.sqrt(error_variance) * np.sqrt(second_moment)
    relative_moment_sum = (
        terms.squared_errors / (error_variance or 1) + terms.squared_representers / second_moment
    )
    deviations = np.column_stack([terms.effects - effect, scale * (relative_moment_sum / 2 - 1)])
    return compute_mean_uncertainty(design, np.array([effect, scale]), deviations, variance_factor)


def refit_without_columns(
    trainer: EffectTrainer, nuisance: NuisanceEstimates, columns: list[int]
) -> NuisanceEstimates:
    """Estimate the nuisances again, from the trainer's features other than ``columns``."""
    if nuisance.expected_outcomes is None:
        raise ValueError("a model from a format 1 file lacks its outcomes; fit it again")
    # Constant columns keep their indices, so every refit draws the same candidate features.
    matrix = trainer.data.features.to_matrix()
    is_kept = ~np.isin(np.arange(matrix.shape[1]), columns)
    if sparse.issparse(matrix):
        features = Features.from_sparse(
            (matrix @ sparse.diags_array(is_kept * 1.0)).sorted_indices()
        )
    else:
        features = Features(len(matrix), [np.where(is_kept, matrix, 0.0)])
    trainer = replace(trainer, data=trainer.data.replace_features(features))
    residualizer = Residualizer(trainer, nuisance.design, [], None, None, [])
    treatment = residualizer.residualize_treatment(
        nuisance.treatment.variable, "model_t", "auto", None
    )
    outcomes = nuisance.expected_outcomes + nuisance.outcome_residuals
    y = residualizer.residualize_outcomes(outcomes, "auto", None, treatment)
    precision = residualizer.estimate_precision(treatment)
    refit = replace(nuisance, treatment=treatment, outcome_residuals=y, precision=precision)
    effects = trainer.predict_auxiliary(
        trainer.make_target(refit, y, is_robust=True), trainer.take_seed()
    )
    return replace(refit, effects=refit.impute_effects(effects))


def compare_bias_terms(full: BiasTerms, reduced: BiasTerms, design: SampleDesign) -> FloatArray:
    """Return the c_y, c_t and correlation of the omitted columns, and the change in the effect.

    The confounder is assumed to be as strong as those columns. So c_y is
    (σ²_reduced − σ²_full) / σ²_full, and c_t is (ν²_full − ν²_reduced) / ν²_reduced.
    """
    means = np.array([[design.mean(values) for values in terms] for terms in (full, reduced)])
    change, error_gain, representer_gain = (means[1] - means[0]) * [1, 1, -1]
    fractions = [error_gain / (means[0, 1] or 1), representer_gain / means[1, 2]]
    correlation = np.sign(change)
    if min(error_gain, representer_gain) > 0:
        correlation = change / np.sqrt(error_gain) / np.sqrt(representer_gain)
    return np.array([*np.clip(fractions, 0, 1), np.clip(correlation, -1, 1), change])
