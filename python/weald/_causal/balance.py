"""Covariate balance: how similar the arms are, before and after propensity weighting."""

from typing import Any

import numpy as np

from weald._causal.nuisance import NuisanceEstimates, clip_propensities
from weald._causal.projection import CovariateMatrix
from weald._data.sample_design import SampleDesign
from weald._utils.plotting import PlotAxes, add_legend, create_row_axes, escape_label
from weald._utils.results import Result
from weald._utils.typing import FloatArray


class Balance(Result):
    """The imbalance of each covariate term and, if there are several, each arm or treatment."""

    #: The label of each entry.
    names: list[str]
    #: The imbalance in the raw data.
    unadjusted: FloatArray
    #: The imbalance after inverse propensity weighting, or after residualizing the treatment.
    adjusted: FloatArray
    #: The name of the statistic: a standardized mean difference, or a correlation.
    measure: str

    def plot(self, ax: PlotAxes | None = None, top: int | None = 40) -> PlotAxes:
        """Draw the ``top`` terms by unadjusted imbalance, with the usual thresholds of ±0.1."""
        order = np.argsort(-np.abs(self.unadjusted), kind="stable")[:top]
        ax = create_row_axes(ax, [self.names[index] for index in order])
        handles = ax.plot(self.unadjusted[order], range(len(order)), "o", fillstyle="none")
        handles += ax.plot(self.adjusted[order], range(len(order)), "o")
        for threshold in -0.1, 0.1:
            ax.axvline(threshold, color="0.6", linestyle=":")
        add_legend(ax, handles, ["Unadjusted", "Adjusted"])
        ax.set_xlabel(escape_label(self.measure, 80))
        return ax

    def _get_heading(self) -> str:
        return self.measure

    def _get_columns(self) -> dict[str, Any]:
        return {"term": self.names, "unadjusted": self.unadjusted, "adjusted": self.adjusted}


def compute_balance(
    nuisance: NuisanceEstimates, covariates: CovariateMatrix, target: str
) -> Balance:
    """Measure balance across the instrument if there is one, and otherwise the treatment."""
    design, exogenous = nuisance.design, nuisance.exogenous
    variable, columns = exogenous.variable, _standardize_keeping_sign(design, covariates.columns)
    if exogenous.probabilities is None or variable.arms is None:
        measure = f"Correlation with the {variable.name}"
        weighted = columns.T * (design.weights / design.weights.sum())
        unadjusted: FloatArray = weighted @ _standardize_keeping_sign(design, variable.values)
        adjusted: FloatArray = weighted @ _standardize_keeping_sign(design, exogenous.residuals)
    else:
        measure = f"Standardized mean difference from {variable.name} {variable.arms[0]!r}"
        indicators = variable.compute_arm_indicators()
        propensities = clip_propensities(exogenous.probabilities, design)
        tilting: Any = {
            "all": 1.0,
            "treated": 1 - propensities[:, :1],
            "control": propensities[:, :1],
            "overlap": 1 / np.sum(1 / propensities, axis=1, keepdims=True),
        }[target]
        arms = [design.reweight(indicator) for indicator in indicators.T]
        variances = np.array([arm.mean((columns - arm.mean(columns)) ** 2) for arm in arms])
        pooled_std = np.sqrt((variances[1:] + variances[0]) / 2).clip(1e-12)

        def compute_differences(arm_weights: FloatArray) -> FloatArray:
            means = np.array([design.reweight(weights).mean(columns) for weights in arm_weights.T])
            return ((means[1:] - means[0]) / pooled_std).T

        unadjusted = compute_differences(indicators)
        adjusted = compute_differences(indicators * tilting / propensities)
    suffixes = [f", {label}" for label in variable.labels] if len(variable.labels) > 1 else [""]
    names = [name + suffix for name in covariates.names for suffix in suffixes]
    return Balance(names, unadjusted.ravel(), adjusted.ravel(), measure)


def _standardize_keeping_sign(design: SampleDesign, values: FloatArray) -> FloatArray:
    standardized, scale = design.standardize(values)
    return standardized * np.sign(scale)
