"""Average effects, the calibration test and the printed summary."""

import warnings
from typing import Any

import numpy as np
from scipy.special import stdtr

from weald._causal.nuisance import NuisanceEstimates, clip_propensities
from weald._causal.overlap import Overlap, check_identification
from weald._causal.regression import (
    compute_mean_uncertainty,
    compute_uncertainty,
    estimate_pooled_effects,
    fit_pooled_effects,
)
from weald._causal.state import CausalState
from weald._causal.treatment import add_baseline_column
from weald._data.sample_design import SampleDesign
from weald._generalized.estimates import Estimate
from weald._generalized.forest import IdentificationWarning
from weald._utils.results import Result, format_value
from weald._utils.typing import Array, FloatArray

TARGETS = ("all", "treated", "control", "overlap")


def estimate_average_effect(
    state: CausalState, design: SampleDesign, target: str, level: float
) -> Estimate:
    nuisance = state.nuisance
    if target == "overlap":
        variables = nuisance.treatment.residuals, nuisance.exogenous.residuals
        y, variance_factor = nuisance.outcome_residuals, nuisance.variance_factor
        result = estimate_pooled_effects(design, y, *variables, variance_factor)
        is_unidentified = check_identification(nuisance, design, None)
    else:
        if target == "all":
            scores, loadings = nuisance.compute_scores(), nuisance.compute_representers()
            mean = design.mean(scores)
            deviations: FloatArray = scores - mean
            is_unidentified = check_identification(nuisance, design, design)
        else:
            mean, deviations, loadings, is_unidentified = _average_over_arm(
                nuisance, design, target
            )
        result = compute_mean_uncertainty(
            design, mean, deviations, nuisance.variance_factor, loadings
        )
    result = result._replace(values=nuisance.clip_effects(result.values))
    title = nuisance.treatment.variable.describe_contrast()
    return Estimate._from_joint_estimate(
        result.mask_unidentified(is_unidentified[:, None]), level, state.axes, title
    )


def _average_over_arm(
    nuisance: NuisanceEstimates, design: SampleDesign, target: str
) -> tuple[FloatArray, FloatArray, FloatArray, Array]:
    """Average the effects over the "treated" or "control" rows.

    Returns the mean, the rows' deviations and loadings, and which treatments are unidentified.
    """
    treatment, variable = nuisance.treatment, nuisance.treatment.variable
    if variable.arms is None or nuisance.instrument is not None:
        raise ValueError(f"target={target!r} needs a CausalForest with a binary treatment or arms")
    in_arm, in_baseline = variable.compute_arm_masks()
    if target == "treated":
        in_target, in_other, sign = in_arm, in_baseline, 1
        target_arms, other_arms = slice(1, None), slice(0, 1)
    else:
        in_target, in_other, sign = in_baseline, in_arm, -1
        target_arms, other_arms = slice(0, 1), slice(1, None)

    def normalize_weights(weights: FloatArray) -> FloatArray:
        means = design.mean(weights)
        return weights / np.where(means > 0, means, np.nan)

    weights = normalize_weights(in_target * 1.0)
    if treatment.probabilities is None:
        # With fixed effects, the within residuals are weighted by a linear probability model.
        fitted = variable.encode() - treatment.residuals / variable.arm_distance
        propensities = add_baseline_column(fitted).clip(0, 1)
        loadings = propensities[:, target_arms] * nuisance.compute_representers()
        loadings = loadings / design.mean(loadings * treatment.residuals)
    else:
        # Weighting by the odds gives the other arm the feature distribution of the target arm.
        propensities = clip_propensities(treatment.probabilities, nuisance.design)
        odds = (propensities[:, 1:] / propensities[:, :1]) ** sign
        loadings = weights - normalize_weights(in_other * odds)
        loadings *= sign / variable.arm_distance
    corrections = loadings[:, :, None] * nuisance.compute_errors()[:, None, :]
    mean = design.mean(weights[:, :, None] * nuisance.effects + corrections)
    # The effects and the corrections are correlated, so they are added before they are squared.
    deviations = weights[:, :, None] * (nuisance.effects - mean) + corrections
    target_rows = design.reweight(in_target.any(axis=1))
    population = target_rows if target_rows.is_used.any() else None
    is_unidentified = check_identification(nuisance, design, population, other_arms)
    return mean, deviations, loadings, is_unidentified


class Calibration(Estimate):
    """The "mean" and "differential" coefficients, which are 1 if the effects are calibrated."""

    @property
    def p_value(self) -> Any:
        """The one-sided p-value for a positive coefficient. The second one tests heterogeneity."""
        return stdtr(self.degrees_of_freedom, -self._compute_t_statistic())


def estimate_calibration(state: CausalState, level: float) -> Calibration:
    """Regress each outcome's residual on T̃ × mean(τ) and T̃ × (τ − mean(τ))."""
    nuisance, design, effects = state.nuisance, state.nuisance.design, state.nuisance.effects
    # The mean of a fold's effects comes from the other folds, so it is negatively correlated with
    # the fold's outcomes. Deviations are therefore measured from it, not from the overall mean.
    folds = np.zeros(len(design), int) if nuisance.folds is None else nuisance.folds
    fold_means = [design.reweight(folds == fold).mean(effects) for fold in range(folds.max() + 1)]
    deviations = effects - np.array(fold_means)[folds]
    terms = np.stack([np.broadcast_to(design.mean(effects), effects.shape), deviations], -1)
    t, z = nuisance.treatment.residuals, nuisance.exogenous.residuals
    fitted = z @ fit_pooled_effects(design, t, z, z)
    regressors, instruments = (np.einsum("nt,ntop->onp", each, terms) for each in (t, fitted))
    # A forest without splits has no variation to test.
    sizes = np.abs(regressors).max(axis=1)
    is_tested = (sizes > 1e-9 * sizes.max(axis=1, keepdims=True)) & np.isfinite(instruments).all()

    def compute_influences(clustering: SampleDesign) -> tuple[FloatArray, FloatArray]:
        coefficients = np.zeros((2, len(regressors)))
        influences = np.zeros((clustering.count_clusters(), *coefficients.shape))
        for outcome, mask in enumerate(is_tested):
            if mask.any():
                y = nuisance.outcome_residuals[:, [outcome]]
                slopes, slope_influences = clustering.fit_regression(
                    regressors[outcome][:, mask], y, instruments[outcome][:, mask]
                )
                coefficients[mask, outcome] = slopes[:, 0]
                influences[:, mask, outcome] = slope_influences[..., 0]
        return coefficients, influences

    loadings = instruments[0]
    result = compute_uncertainty(design, compute_influences, loadings, nuisance.variance_factor)
    axes = {"term": ["mean", "differential"], "outcome": state.axes["outcome"]}
    return Calibration._from_joint_estimate(result.mask_unidentified(~is_tested.T), level, axes)


class Summary(Result):
    """The main estimates of a fit, with notes on its data."""

    #: The sentences that are printed above the table.
    notes: list[str]
    #: The average effects and the calibration test, by name.
    estimates: dict[str, Estimate]

    def _get_heading(self) -> str:
        return "\n".join(self.notes) + "\n"

    def _get_columns(self) -> dict[str, Any]:
        names = [
            f"{title}: {name}" if estimate.axes else title
            for title, estimate in self.estimates.items()
            for name in estimate.names
        ]
        return {"quantity": names} | {
            field: np.concatenate([np.ravel(getattr(e, field)) for e in self.estimates.values()])
            for field in ("estimate", "std_error", "lower", "upper", "p_value")
        }


def summarize_fit(state: CausalState, heading: list[str], level: float) -> Summary:
    nuisance, design = state.nuisance, state.nuisance.design
    if nuisance.instrument is not None:
        targets = {"compliers": "overlap", "all": "all"}
    else:
        is_binary = len(nuisance.treatment.variable.arms or ()) == 2
        targets = {name: name for name in (TARGETS if is_binary else ("all", "overlap"))}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", IdentificationWarning)
        estimates = {
            f"average effect ({name})": estimate_average_effect(state, design, target, level)
            for name, target in targets.items()
        }
    notes, overlap = heading.copy(), Overlap._from_nuisance(nuisance)
    values, cluster_count = overlap.values[design.is_used], design.count_clusters()
    if contrast := nuisance.treatment.variable.describe_contrast():
        notes.append(contrast)
    if cluster_count < len(values):
        notes.append(f"Clusters: {cluster_count:,}")
    notes.append(
        f"Overlap: {overlap._describe_values()} from {format_value(values.min())} to "
        f"{format_value(values.max())}; rows with none: "
        f"{overlap.unidentified[design.is_used].sum():,}"
    )
    if nuisance.first_stage is not None:
        statistics = map(format_value, nuisance.first_stage.f_statistics)
        notes.append(f"First-stage F: {', '.join(statistics)}")
    notes += [f"Warning: {warning.message}" for warning in caught[:1]]
    return Summary(notes, estimates | {"calibration": estimate_calibration(state, level)})
