"""The first stage: the effect of the instruments on the treatments, overall and in each row."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from weald._causal.nuisance import FirstStage, NuisanceEstimates, ResidualizedVariable
from weald._causal.regression import estimate_pooled_effects, fit_pooled_effects
from weald._causal.trainer import EffectTrainer
from weald._causal.treatment import TreatmentVariable
from weald._data.core_inputs import EffectTarget
from weald._data.sample_design import SampleDesign
from weald._generalized.estimates import Estimate
from weald._generalized.forest import IdentificationWarning
from weald._utils.results import format_value
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import warn_user

#: Below this first-stage F statistic, a 95% confidence set for the effect is unbounded.
_UNBOUNDED_F = 3.84
#: The usual rule of thumb for a weak instrument.
_WEAK_F = 10
#: A row's first stage is weak below this fraction of the pooled one, and is raised to it.
_MIN_RELATIVE_STRENGTH = 0.1


class InstrumentSet(NamedTuple):
    """The user's instruments, and their reduction to one for each treatment."""

    original: ResidualizedVariable
    combined: ResidualizedVariable
    #: Whether there are more instruments than treatments. If not, ``combined`` is ``original``.
    is_overidentified: bool
    #: Each treatment's F statistic, for the original and for the combined instruments.
    f_statistics: FloatArray
    combined_f_statistics: FloatArray

    @classmethod
    def fit(
        cls, design: SampleDesign, treatment: ResidualizedVariable, instrument: ResidualizedVariable
    ) -> Self:
        statistics = _compute_f_statistics(design, treatment.residuals, instrument.residuals)
        if statistics.min() < _WEAK_F:
            warn_user(
                f"the instrument is weak: its first-stage F is {format_value(statistics.min())}, "
                f"below {_WEAK_F}, so effects are barely identified and intervals may undercover",
                IdentificationWarning,
            )
        if instrument.residuals.shape[1] == treatment.residuals.shape[1]:
            return cls(instrument, instrument, False, statistics, statistics)
        combined = combine_instruments(design, treatment, instrument)
        combined_statistics = _compute_f_statistics(design, treatment.residuals, combined.residuals)
        return cls(instrument, combined, True, statistics, combined_statistics)

    @property
    def is_unbounded(self) -> Array:
        """For each treatment, whether the confidence set for its effect is unbounded."""
        return self.combined_f_statistics < _UNBOUNDED_F


def combine_instruments(
    design: SampleDesign, treatment: ResidualizedVariable, instrument: ResidualizedVariable
) -> ResidualizedVariable:
    """Reduce the instruments to one for each treatment, as two-stage least squares does.

    The coefficients for each cluster are fitted without it (jackknife IV), which removes the
    many-instruments bias towards least squares.
    """
    instruments, is_used = design.standardize(instrument.residuals)[0], design.is_used
    treatments = design.standardize(treatment.residuals)[0]
    slopes, influences = design.fit_regression(instruments, treatments)
    # ``influences`` is in the order of the cluster IDs, unlike `SampleDesign.renumber_clusters`.
    clusters = np.unique(design.cluster_ids[is_used], return_inverse=True)[1]
    combined = np.zeros_like(treatment.residuals)
    combined[is_used] = np.einsum("nz,nzt->nt", instruments[is_used], slopes - influences[clusters])
    # Rounding removes the last bits, which differ between LAPACK implementations.
    combined = combined.round(10)
    variable = TreatmentVariable("instrument", treatment.variable.labels, combined)
    return ResidualizedVariable(variable, combined, has_known_mean=instrument.has_known_mean)


def add_first_stage(
    nuisance: NuisanceEstimates, instruments: InstrumentSet, trainer: EffectTrainer
) -> NuisanceEstimates:
    """Fit the local first stage, and convert the precision of E[Z̃Z̃′ | X] to that of E[Z̃T̃′ | X]."""
    design, t, z = nuisance.design, nuisance.treatment.residuals, instruments.combined.residuals
    pooled, seed = fit_pooled_effects(design, t, z, z), trainer.take_seed()
    if instruments.combined_f_statistics.min() > 0:
        # In this forest, the instrument acts as the treatment, and the treatment as the outcome.
        local = trainer.predict_auxiliary(EffectTarget(t, z, None, True, {}), seed)
        slopes, weak_fraction = _shrink_local_slopes(design, local, pooled, t, z)
        compliance = slopes
    else:
        slopes, weak_fraction = np.tile(np.eye(len(pooled)), (len(t), 1, 1)), 1.0
        compliance = np.zeros_like(slopes)
    original = instruments.original
    coefficients = estimate_pooled_effects(
        design, t, original.residuals, original.residuals, nuisance.variance_factor
    )
    if instruments.is_overidentified:
        compliance = coefficients.values @ np.linalg.pinv(pooled) @ compliance
    axes = {"instrument": original.variable.labels, "treatment": nuisance.treatment.variable.labels}
    first_stage = FirstStage(
        Estimate._from_joint_estimate(coefficients, 0.95, axes),
        instruments.f_statistics,
        compliance,
        np.einsum("nz,nzt->nt", z, slopes),
        weak_fraction,
    )
    precision = np.linalg.solve(slopes, nuisance.precision)
    return replace(nuisance, first_stage=first_stage, precision=precision)


def _shrink_local_slopes(
    design: SampleDesign,
    local: FloatArray,
    pooled: FloatArray,
    treatments: FloatArray,
    instruments: FloatArray,
) -> tuple[FloatArray, float]:
    """Shrink a forest's ``local`` first stages towards ``pooled``, and return the weak fraction.

    The scores divide by these slopes, so noise must not bring them near 0. Their deviations are
    multiplied by their calibration slope in predicting the treatments, minus its standard error.
    """
    local = np.where(np.isfinite(local), local, pooled)
    deviations = local - design.mean(local)
    errors, scale = design.standardize(treatments - instruments @ pooled)
    predictions = np.einsum("nz,nzt->nt", instruments, deviations) / scale
    variance, shrinkage = design.mean(np.sum(predictions**2, axis=1)), 0.0
    if variance > 1e-12:
        slope = design.mean(np.sum(predictions * errors, axis=1)) / variance
        influences = np.sum(predictions * (errors - slope * predictions), axis=1) / variance
        lower_bound = slope - design.compute_mean_std_error(influences)
        shrinkage = round(float(np.clip(lower_bound, 0, 1)), 8)
    deviations = shrinkage * deviations
    # The smallest eigenvalue of a row's first stage, relative to the pooled one, is 1 plus this.
    eigenvalues = np.linalg.eigvals(np.linalg.solve(pooled, deviations)).real.min(axis=1)
    is_weak = 1 + eigenvalues < _MIN_RELATIVE_STRENGTH
    deviations[is_weak] *= ((_MIN_RELATIVE_STRENGTH - 1) / eigenvalues[is_weak])[:, None, None]
    return pooled + deviations, float(design.mean(is_weak))


def _compute_f_statistics(
    design: SampleDesign, treatments: FloatArray, instruments: FloatArray
) -> FloatArray:
    """Return each treatment's robust F statistic, conditional on the other treatments."""
    treatments, instruments = design.standardize(treatments)[0], design.standardize(instruments)[0]
    surplus = instruments.shape[1] - treatments.shape[1]
    try:
        slopes = design.fit_regression(instruments, treatments)[0]
        fitted = instruments @ slopes
        if surplus:
            # The Wald statistic of the best combination is divided by its degrees of freedom.
            return _compute_f_statistics(design, treatments, fitted) / (surplus + 1)
        # Each column is the combination of instruments that predicts exactly one treatment.
        covariance = design.compute_covariance(instruments)
        isolating = instruments @ np.linalg.solve(covariance, np.linalg.inv(slopes).T)
    except np.linalg.LinAlgError:
        return np.zeros(treatments.shape[1])
    statistics = []
    for index, instrument in enumerate(isolating.T[:, :, None]):
        others, target = np.delete(np.arange(len(slopes)), index), treatments[:, [index]]
        if len(others):
            coefficients = design.fit_regression(fitted[:, others], target)[0]
            target = target - treatments[:, others] @ coefficients
        slope, influences = design.fit_regression(instrument, target)
        statistics.append(slope.item() ** 2 / max(float(np.sum(influences**2)), 1e-300))
    return np.array(statistics)
