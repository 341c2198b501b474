"""The per-row estimates that a fit keeps, from which every summary is computed.

Y is the outcome, T the treatment and Z the instrument, which is T itself in a causal forest. A
tilde marks a residual, as in Ỹ = Y − E[Y | X], and τ is the effect.
"""

from dataclasses import dataclass

import numpy as np

from weald._causal.regression import fit_pooled_effects
from weald._causal.treatment import TreatmentVariable, add_baseline_column
from weald._data.outliers import clip_outliers
from weald._data.sample_design import SampleDesign
from weald._generalized.estimates import Estimate
from weald._utils.records import define_record, serializable
from weald._utils.typing import Array, FloatArray


@define_record
class ResidualizedVariable:
    """A treatment or instrument, with its residuals from a nuisance model."""

    variable: TreatmentVariable
    residuals: FloatArray
    #: The probability of each non-baseline arm. None if continuous, or with fixed effects.
    probabilities: FloatArray | None = None
    #: Whether the user supplied the conditional mean.
    has_known_mean: bool = False
    #: False if the nuisance model is None, in which case the forest uses the raw values.
    is_residualized: bool = True

    @property
    def regressors(self) -> FloatArray:
        """The columns that the forest is trained on."""
        return self.residuals if self.is_residualized else self.variable.values


@define_record
class FirstStage:
    """The regression of the treatments on the instruments."""

    #: The pooled coefficients of the user's instruments.
    coefficients: Estimate
    #: Each treatment's robust F statistic.
    f_statistics: FloatArray
    #: The local coefficients of the user's instruments, by row, instrument and treatment.
    compliance: FloatArray
    #: E[T̃ | Z, X], by row and treatment.
    fitted_treatments: FloatArray
    #: The weighted fraction of rows whose local first stage is weak.
    weak_fraction: float


@serializable
@dataclass(frozen=True, kw_only=True)
class NuisanceEstimates:
    design: SampleDesign
    #: Ỹ, by row and outcome.
    outcome_residuals: FloatArray
    treatment: ResidualizedVariable
    #: It has one column per treatment, as `combine_instruments` returns it.
    instrument: ResidualizedVariable | None
    first_stage: FirstStage | None = None
    #: The out-of-bag τ, by row, treatment and outcome, with missing values imputed.
    effects: FloatArray
    #: Each row's fold, if the refinement of ``effects`` was cross-fitted.
    folds: Array | None = None
    #: The inverse of E[Z̃T̃′ | X], by row, treatment and instrument.
    precision: FloatArray
    #: The conditional standard deviation of Z, by row and instrument.
    conditional_std: FloatArray
    #: Whether there is no overlap, by row and treatment.
    is_unidentified: Array
    #: Y − Ỹ. Format 1 files have neither this nor ``outcome_range``.
    expected_outcomes: FloatArray | None
    #: A row of each outcome's minimum, and a row of its maximum.
    outcome_range: FloatArray | None
    #: Corrects variances for the degrees of freedom that fixed effects use.
    variance_factor: float

    @property
    def exogenous(self) -> ResidualizedVariable:
        """Z: the instrument if there is one, and otherwise the treatment."""
        return self.instrument or self.treatment

    @property
    def is_residualized(self) -> bool:
        return self.treatment.is_residualized and self.exogenous.is_residualized

    @property
    def identifying_treatments(self) -> FloatArray:
        """The part of T̃ that identifies τ, which is all of it if there is no instrument."""
        if self.first_stage is None:
            return self.treatment.residuals
        return self.first_stage.fitted_treatments

    def fit_pooled_effects(self, y: FloatArray) -> FloatArray:
        """Regress ``y`` on T̃ with the instrument Z̃, for a constant effect."""
        treatments, instruments = self.treatment.residuals, self.exogenous.residuals
        return fit_pooled_effects(self.design, y, treatments, instruments)

    def impute_effects(self, effects: FloatArray) -> FloatArray:
        """Replace each NaN in ``effects`` with the pooled effect, or with 0 if there is none."""
        if not (is_missing := np.isnan(effects)).any():
            return effects
        pooled = np.nan_to_num(self.fit_pooled_effects(self.outcome_residuals))
        return np.where(is_missing, pooled, effects)

    def compute_errors(self) -> FloatArray:
        """Return ε = Ỹ − T̃τ, by row and outcome."""
        explained = np.einsum("nt,nto->no", self.treatment.residuals, self.effects)
        return self.outcome_residuals - explained

    def compute_representers(self) -> FloatArray:
        """Return the Riesz representers α. For arms, they are signed inverse propensities."""
        return np.einsum("ntz,nz->nt", self.precision, self.exogenous.residuals)

    def compute_scores(self) -> FloatArray:
        """Return the doubly robust scores τ + αε, by row, treatment and outcome."""
        errors = self.compute_errors()
        return self.effects + self.compute_representers()[:, :, None] * errors[:, None, :]

    def compute_r_loss(self, effects: FloatArray) -> float:
        """Return the mean of (Ỹ − T̃τ)² for ``effects``. Several outcomes are standardized."""
        y = clip_outliers(self.outcome_residuals, self.design.is_used)
        errors = y - np.einsum("nt,nto->no", self.identifying_treatments, effects)
        scale = self.design.standardize(y)[1] if errors.shape[1] > 1 else 1
        return float(self.design.mean((errors / scale) ** 2).mean())

    def predict_arm_outcomes(self) -> FloatArray:
        """Return the expected potential outcomes, by row, arm and outcome."""
        variable = self.treatment.variable
        if variable.arms is None or self.instrument is not None:
            raise ValueError("outcomes by arm need a CausalForest whose treatment has arms")
        if self.expected_outcomes is None:
            raise ValueError("a model from a format 1 file lacks its outcomes; fit it again")
        means = variable.encode() * variable.arm_distance - self.treatment.residuals
        baseline = self.expected_outcomes - np.einsum("nt,nto->no", means, self.effects)
        return baseline[:, None] + np.insert(self.effects * variable.arm_distance, 0, 0, axis=1)

    def compute_arm_scores(self) -> FloatArray:
        """Return doubly robust scores of the potential outcomes, by row, arm and outcome."""
        if self.instrument is not None or self.treatment.probabilities is None:
            raise ValueError(
                "by_arm needs propensities, so a CausalForest with a binary treatment or arms, "
                "and without fixed effects"
            )
        propensities = clip_propensities(self.treatment.probabilities, self.design)
        weights = self.treatment.variable.compute_arm_indicators() / propensities
        return self.predict_arm_outcomes() + weights[:, :, None] * self.compute_errors()[:, None, :]

    def compute_max_effects(self) -> FloatArray | None:
        """Return each outcome's bound on |τ|: no arm can change it by more than its range."""
        if self.treatment.variable.arms is None or self.outcome_range is None:
            return None
        return np.ptp(self.outcome_range, axis=0) / self.treatment.variable.arm_distance

    def clip_effects(self, effects: FloatArray) -> FloatArray:
        """Bound cross-fitted or averaged effects, which do not come from the `EffectModel`."""
        bounds = self.compute_max_effects()
        return effects if bounds is None else np.clip(effects, -bounds, bounds)

    def find_small_arms(self, design: SampleDesign) -> Array:
        """Return whether, for each treatment, ``design`` has too few clusters in some arm."""
        is_small = self.treatment.variable.find_small_arms(design)
        if self.instrument is None:
            return is_small
        return is_small | self.instrument.variable.find_small_arms(design).any()


def clip_propensities(probabilities: FloatArray, design: SampleDesign) -> FloatArray:
    """Return each arm's probability, baseline first, within [1/n, 1 − 1/n] for n rows."""
    minimum = 1 / max(design.is_used.sum(), 2)
    return np.clip(add_baseline_column(probabilities), minimum, 1 - minimum)
