"""Detecting rows without overlap, where a treatment or instrument barely varies given X.

A causal forest cannot split off a region in which all rows have the same treatment. It reports the
effect of the neighboring rows there, with their small standard error. A second, small forest
estimates the conditional variance of the treatment to detect such regions.
"""

from typing import Any, Self

import numpy as np

from weald import _core
from weald._causal.nuisance import NuisanceEstimates, ResidualizedVariable
from weald._causal.residualizer import Residualizer, multiply_column_pairs
from weald._causal.treatment import MIN_CLUSTERS_PER_ARM, add_baseline_column
from weald._data.core_inputs import ForestParams, RegressionTarget
from weald._data.sample_design import SampleDesign
from weald._data.training import TrainingSet, train_forest
from weald._generalized.forest import IdentificationWarning
from weald._utils.plotting import PlotAxes, add_legend, get_axes
from weald._utils.results import Result, format_value
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import warn_user

#: Each leaf is large enough to expect this many rows of the rarest arm under random assignment.
_MIN_RARE_ROWS_PER_LEAF = 5
#: Where overlap is poor, this many adjacent rows, or a tenth of all, may be in one arm by chance.
_MAX_CHANCE_RUN_LENGTH = 150
#: A discrete variable is unidentified everywhere if its residuals keep less than this fraction of
#: its variance.
_MIN_VARIANCE_FRACTION = 0.02
#: With two arms, a propensity below this makes an average unstable.
_MIN_STABLE_PROPENSITY = 0.05
#: An average is unidentified if more than this fraction of its rows are.
MAX_UNIDENTIFIED_FRACTION = 0.02


def fit_overlap_models(
    residualizer: Residualizer,
    treatment: ResidualizedVariable,
    instrument: ResidualizedVariable | None,
    is_unbounded: Array | bool,
) -> tuple[list[_core.OverlapModel], Array]:
    """Return the models for new rows, and whether each training row and treatment lacks overlap.

    ``is_unbounded`` marks the treatments that the instruments do not identify in any row.
    """
    trainer, design = residualizer.trainer, residualizer.design
    params: ForestParams = {
        "n_estimators": max(16, trainer.auxiliary_tree_count // 10),
        "max_samples": {"fraction": 0.5},
        "weighted_sampling": False,
        "seed": trainer.take_seed(),
    }

    def fit_models(data: TrainingSet) -> tuple[list[_core.OverlapModel], Array]:
        models = [_fit_model(treatment, is_unbounded, data, design, params, trainer.runtime)]
        if instrument is not None:
            models.append(_fit_model(instrument, False, data, design, params, trainer.runtime))
        return models, _core.find_unidentified_effects(models, data.features, trainer.runtime)

    models, is_unidentified = fit_models(trainer.data)
    if residualizer.controls is not None:
        # New rows have no controls, so models that use them apply only to the training rows.
        is_unidentified = is_unidentified | fit_models(residualizer.data)[1]
    exogenous = instrument or treatment
    if exogenous.has_known_mean and exogenous.probabilities is not None:
        is_impossible = add_baseline_column(exogenous.probabilities) <= 0
        is_unidentified = is_unidentified | is_impossible[:, :1] | is_impossible[:, 1:]
    return models, is_unidentified


def _fit_model(
    residualized: ResidualizedVariable,
    is_unbounded: Array | bool,
    data: TrainingSet,
    design: SampleDesign,
    params: ForestParams,
    runtime: Runtime,
) -> _core.OverlapModel:
    """Fit a forest to the arm indicators, or to the products of the standardized residuals."""
    variable, has_arms = residualized.variable, residualized.probabilities is not None
    residuals, residual_scale = design.standardize(residualized.residuals)
    values, scale = design.standardize(variable.values)
    # ``rarity`` is about the number of rows that contain one row of the rarest arm.
    if has_arms:
        target = variable.encode()
        frequencies = design.mean(target)
        covariance: FloatArray = frequencies[:, None] * (np.eye(len(frequencies)) - frequencies)
        rarity = float(1 / variable.compute_arm_indicators()[design.is_used].mean(axis=0).min())
    else:
        target, covariance = multiply_column_pairs(residuals), design.compute_covariance(residuals)
        rarity = float(design.mean(residuals**4).max())
    # The design effect accounts for treatments that are correlated within clusters.
    row_squares = np.sum((values * design.weights[:, None]) ** 2)
    rarity *= max(1, np.sum(design.sum_by_cluster(values) ** 2) / row_squares)
    run_length = min(_MAX_CHANCE_RUN_LENGTH, design.is_used.sum() / 10)
    leaf_size = round(max(_MIN_RARE_ROWS_PER_LEAF * rarity, run_length / 2))
    params = params | {"tree": {"min_samples_leaf": leaf_size, "min_balance": 0.05}}
    forest = train_forest(data, RegressionTarget(target), params, runtime)
    min_fraction = _MIN_VARIANCE_FRACTION if has_arms else 1e-12
    is_determined = ((residual_scale / scale) ** 2 < min_fraction) | ~residuals.any(axis=0)
    is_unidentified = is_determined | variable.find_small_arms(design) | is_unbounded
    return _core.OverlapModel(forest, has_arms, covariance, is_unidentified.tolist())


def warn_of_unidentified_rows(is_unidentified: Array) -> None:
    if count := is_unidentified.any(axis=1).sum():
        warn_user(
            f"no overlap for {count} of {len(is_unidentified)} rows: too few similar rows differ "
            f"in treatment (each arm needs {MIN_CLUSTERS_PER_ARM} rows, or clusters, and X must "
            "not determine it), an instrument does not affect it, or too few remain uncensored. "
            "Their effects are not identified: the estimates are extrapolated from other rows, and "
            "the standard errors are infinite.",
            IdentificationWarning,
        )


def check_identification(
    nuisance: NuisanceEstimates,
    design: SampleDesign,
    population: SampleDesign | None,
    arms: slice = slice(None),
) -> Array:
    """Return whether a summary of ``design`` is unidentified for each treatment, and warn if so.

    The summary averages over ``population``, and divides by the propensities of ``arms``. If
    ``population`` is None, it is overlap-weighted, so any row with overlap identifies it.
    """
    is_small, message = nuisance.find_small_arms(design), None
    if population is None:
        lacks_overlap = design.mean(nuisance.is_unidentified) == 1
    else:
        fractions = population.mean(nuisance.is_unidentified)
        lacks_overlap = fractions > MAX_UNIDENTIFIED_FRACTION
        if problem := _describe_poor_overlap(nuisance, float(fractions.max()), population, arms):
            target = "overlap" if nuisance.instrument is None else "compliers"
            message = f'{problem}. See overlap(), and consider target="{target}" or a subset.'
    if is_small.any():
        message = (
            f"under {MIN_CLUSTERS_PER_ARM} of these rows, or clusters, are in one arm, so there is "
            "too little overlap to identify the result, and its standard error is infinite"
        )
    if message:
        warn_user(message, IdentificationWarning)
    return is_small | lacks_overlap


def _describe_poor_overlap(
    nuisance: NuisanceEstimates, unidentified_fraction: float, population: SampleDesign, arms: slice
) -> str | None:
    first_stage, exogenous = nuisance.first_stage, nuisance.exogenous
    if unidentified_fraction > MAX_UNIDENTIFIED_FRACTION:
        return (
            f"{unidentified_fraction:.0%} of these rows have no overlap, too weak an instrument or "
            "too heavy censoring, so the result is not identified and its standard error is "
            "infinite"
        )
    if first_stage is not None and first_stage.weak_fraction > 0:
        return f"the instrument is weak for {first_stage.weak_fraction:.1%} of the rows"
    if exogenous.probabilities is None or exogenous.has_known_mean:
        return None
    propensities = add_baseline_column(exogenous.probabilities)
    minimum = propensities[population.is_used, arms].min(initial=1)
    if minimum >= _MIN_STABLE_PROPENSITY * 2 / propensities.shape[1]:
        return None
    return (
        f"poor overlap: an arm of the {exogenous.variable.name} has a probability of only "
        f"{format_value(max(minimum, 0))} in some rows, so the result may be unstable"
    )


class Overlap(Result):
    """How much the treatment, or the instrument, varies among similar training rows."""

    #: Each row's probability of the second arm if there are two, or of every arm if there are more.
    #: For a continuous variable, its standard deviation conditional on the features.
    values: FloatArray
    #: For each row, whether there is too little variation to identify its effect.
    unidentified: Array
    _name: str
    _arms: list[Any] | None
    #: For each arm or column, the values to show and their weights.
    _groups: dict[str, tuple[FloatArray, FloatArray]]

    @classmethod
    def _from_nuisance(cls, nuisance: NuisanceEstimates) -> Self:
        variable, probabilities = nuisance.exogenous.variable, nuisance.exogenous.probabilities
        arms, design = None if probabilities is None else variable.arms, nuisance.design
        if probabilities is None:
            values, in_group = (
                nuisance.conditional_std,
                np.ones_like(nuisance.conditional_std, bool),
            )
        else:
            is_binary = probabilities.shape[1] == 1
            values = probabilities if is_binary else add_baseline_column(probabilities)
            in_group = variable.compute_arm_indicators() > 0
        columns, masks = np.broadcast_to(values, in_group.shape).T, in_group.T & design.is_used
        groups = {
            format_value(label): (column[mask], design.weights[mask])
            for label, column, mask in zip(arms or variable.labels, columns, masks, strict=True)
        }
        values = values[:, 0] if values.shape[1] == 1 else values
        is_unidentified = np.asarray(nuisance.is_unidentified.any(axis=1))
        return cls(values.copy(), is_unidentified, variable.name, arms, groups)

    def plot(self, ax: PlotAxes | None = None) -> PlotAxes:
        """Draw a histogram of ``values`` for each arm."""
        ax = get_axes(ax)
        edges = np.histogram_bin_edges(self.values, 40, (0, 1) if self._arms else None).tolist()
        patches: list[Any] = [
            ax.hist(values, edges, weights=w / w.sum(), histtype="stepfilled", alpha=0.5)[2]
            for values, w in self._groups.values()
        ]
        add_legend(ax, [patch[0] for patch in patches], list(self._groups), self._name)
        ax.set(xlabel=self._describe_values().capitalize(), ylabel="Fraction of rows")
        return ax

    def _describe_values(self) -> str:
        if self._arms is None:
            return f"standard deviation of the {self._name}"
        return "propensity" if len(self._arms) == 2 else "probability of the arm received"

    def _get_heading(self) -> str:
        return f"Overlap: {self._describe_values()}. Rows with none: {self.unidentified.sum()}."

    def _get_columns(self) -> dict[str, Any]:
        quantiles = {"min": 0, "5%": 0.05, "median": 0.5, "95%": 0.95, "max": 1}
        table = [
            np.quantile(values, list(quantiles.values()), weights=weights, method="inverted_cdf")
            for values, weights in self._groups.values()
        ]
        counts = [len(values) for values, _ in self._groups.values()]
        columns = dict(zip(quantiles, np.transpose(table), strict=True))
        return {self._name: list(self._groups), "rows": counts} | columns
