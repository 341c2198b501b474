"""Sensitivity analysis: bounds, robustness values, benchmarks and the contour plot."""

from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import stdtrit

from weald._causal import omitted_variables
from weald._causal.nuisance import NuisanceEstimates
from weald._causal.trainer import EffectTrainer
from weald._data.schema import Schema
from weald._generalized.estimates import Estimate, JointEstimate
from weald._utils import validation
from weald._utils.plotting import PlotAxes, escape_label, get_axes
from weald._utils.results import Result, format_value
from weald._utils.typing import FloatArray


class ConfounderBenchmarks(Result):
    """How strong a confounder would be if it were like some observed columns."""

    #: The columns of each benchmark.
    names: list[str]
    #: The increase in the outcome's residual variance without the columns, as a fraction up to 1.
    confounding_y: FloatArray
    #: The increase in the variance of the Riesz representer with them, as a fraction up to 1.
    confounding_t: FloatArray
    #: The correlation between the two errors that omitting the columns causes.
    correlation: FloatArray
    #: The estimate without the columns, minus that with them.
    change: FloatArray

    def _get_columns(self) -> dict[str, Any]:
        return {"benchmark": self.names} | {k: v for k, v in vars(self).items() if k != "names"}


class Sensitivity(Result):
    """Bounds on an average effect, if a confounder of a given strength is unobserved."""

    #: The average effect if there is no such confounder.
    estimate: float
    #: The fraction of the outcome's residual variance that the confounder explains.
    confounding_y: float
    #: The fraction of the variance of the Riesz representer that it explains.
    confounding_t: float
    #: The absolute correlation between the errors that it causes in those two.
    correlation: float
    #: The level of each one-sided confidence bound.
    level: float
    #: The strengths of observed columns, if any were requested.
    benchmarks: ConfounderBenchmarks | None
    #: The degrees of freedom of the average effect, or 0 if the effect is not identified.
    _degrees_of_freedom: float
    #: The average effect and the bias scale.
    _joint: JointEstimate

    @property
    def lower(self) -> float:
        """The lowest effect that is consistent with the confounder, without sampling error."""
        return self.estimate - self._get_strength() * self._joint.values[1]

    @property
    def upper(self) -> float:
        """The highest effect that is consistent with the confounder, without sampling error."""
        return self.estimate + self._get_strength() * self._joint.values[1]

    @property
    def lower_confidence_bound(self) -> float:
        """A one-sided confidence bound on `lower`."""
        return self._compute_confidence_bound(-1, self._get_strength())

    @property
    def upper_confidence_bound(self) -> float:
        """A one-sided confidence bound on `upper`."""
        return self._compute_confidence_bound(1, self._get_strength())

    @property
    def robustness_value(self) -> float:
        """The value of both confounding fractions at which `lower` or `upper` reaches 0."""
        return self._convert_to_fraction(self._get_critical_strength())

    @property
    def confidence_robustness_value(self) -> float:
        """The value of both confounding fractions at which a confidence bound reaches 0."""
        side, limit = (-1 if self.estimate > 0 else 1), self._get_critical_strength()
        if side * self._compute_confidence_bound(side, 0) >= 0:
            return 0.0
        if np.isinf(limit):
            return 1.0
        root = brentq(lambda strength: self._compute_confidence_bound(side, strength), 0, 2 * limit)
        return self._convert_to_fraction(root)

    def plot(self, ax: PlotAxes | None = None) -> PlotAxes:
        """Draw contours of the bound that is nearer to 0, with this scenario and any benchmarks."""
        points = {"Scenario": (self.confounding_t, self.confounding_y)}
        if (benchmarks := self.benchmarks) is not None:
            pairs = zip(benchmarks.confounding_t, benchmarks.confounding_y, strict=True)
            points |= dict(zip(benchmarks.names, pairs, strict=True))
        # The axes reach beyond the robustness value, so that the contour of 0 is visible.
        limits = np.max([*points.values(), [1.6 * self.robustness_value] * 2], axis=0)
        x, y = (np.linspace(0, limit, 200) for limit in np.clip(1.2 * limits, 0.05, [0.95, 1]))
        side = -1 if self.estimate > 0 else 1
        strengths = _compute_strength(y[:, None], x, self.correlation)
        bounds = self.estimate + side * strengths * self._joint.values[1]
        ax = get_axes(ax, 6.4, 4.8)
        if np.ptp(bounds) > 0:
            contours = ax.contour(
                x, y, bounds, 8, colors="0.55", linewidths=0.8, linestyles="solid"
            )
            ax.clabel(contours, fmt=lambda value: format_value(float(value), 3), fontsize=8)
        if bounds.min() < 0 < bounds.max():
            ax.contour(x, y, bounds, [0], colors="C3", linewidths=1.8)
        for index, (name, point) in enumerate(points.items()):
            point = min(point[0], x[-1]), point[1]
            ax.plot(*point, "oD"[index > 0], color=f"C{int(index > 0)}", clip_on=False)
            ax.annotate(escape_label(name), point, (6, 4), textcoords="offset points")
        ax.set(
            xlim=(0, x[-1]),
            ylim=(0, y[-1]),
            xlabel="Confounding of the treatment",
            ylabel="Confounding of the outcome",
            title=f"{'Lower' if side < 0 else 'Upper'} bound on the effect; red where it is 0",
        )
        return ax

    def _get_strength(self) -> float:
        return float(_compute_strength(self.confounding_y, self.confounding_t, self.correlation))

    def _get_critical_strength(self) -> float:
        scale = self._joint.values[1]
        return float(abs(self.estimate) / scale if scale else np.inf if self.estimate else 0)

    def _convert_to_fraction(self, strength: float) -> float:
        """Solve ``strength = correlation × c / √(1 − c)`` for c."""
        return float(2 / (1 + np.hypot(1, 2 * self.correlation / strength))) if strength else 0.0

    def _compute_confidence_bound(self, side: int, strength: float) -> float:
        if not self._degrees_of_freedom:
            return side * np.inf
        weights = np.array([1, side * strength])
        std_error = np.sqrt(max(weights @ self._joint.covariance @ weights, 0))
        margin = stdtrit(self._degrees_of_freedom, self.level) * std_error
        return float(self.estimate + side * (strength * self._joint.values[1] + margin))

    def _get_heading(self) -> str:
        return (
            f"Sensitivity to confounding_y={self.confounding_y:g} and "
            f"confounding_t={self.confounding_t:g}, with one-sided {100 * self.level:g}% bounds"
        )

    def _get_columns(self) -> dict[str, Any]:
        names = ["lower_confidence_bound", "lower", "estimate", "upper", "upper_confidence_bound"]
        names += ["robustness_value", "confidence_robustness_value"]
        return {"quantity": names, "value": np.array([getattr(self, name) for name in names])}

    def __repr__(self) -> str:
        return super().__repr__() + ("" if self.benchmarks is None else f"\n\n{self.benchmarks}")

    def _repr_html_(self) -> str:
        benchmarks = "" if self.benchmarks is None else self.benchmarks._repr_html_()
        return super()._repr_html_() + benchmarks


def _compute_strength(confounding_y: Any, confounding_t: Any, correlation: float) -> Any:
    """Return the largest bias, as a multiple of the bias scale."""
    return correlation * np.sqrt(confounding_y * confounding_t / (1 - confounding_t))


def read_scenario(
    confounding_y: Any, confounding_t: Any, correlation: Any
) -> tuple[float, float, float]:
    for name, value in ("confounding_y", confounding_y), ("confounding_t", confounding_t):
        if not 0 <= validation.check_number(name, value) < 1:
            raise ValueError(f"{name} must be at least 0 and below 1, not {value}")
    if not 0 < abs(validation.check_number("correlation", correlation)) <= 1:
        raise ValueError(f"correlation must be from -1 to 1 and not 0, but is {correlation}")
    return float(confounding_y), float(confounding_t), abs(float(correlation))


def analyze_average(
    nuisance: NuisanceEstimates,
    average: Estimate,
    effect: tuple[int, int],
    target: str,
    scenario: tuple[float, float, float],
    benchmarks: ConfounderBenchmarks | None,
) -> Sensitivity:
    """``average`` has every effect for ``target``, and ``effect`` is the index of one."""
    arrays = average.estimate, average.std_error, average.degrees_of_freedom
    value, std_error, degrees = (
        float(np.reshape(a, nuisance.effects.shape[1:])[effect]) for a in arrays
    )
    terms = omitted_variables.compute_bias_terms(nuisance, nuisance.design, effect, target)
    joint = omitted_variables.estimate_bias_scale(terms, nuisance.design, nuisance.variance_factor)
    degrees = degrees if np.isfinite(std_error) else 0.0
    return Sensitivity(value, *scenario, average.level, benchmarks, degrees, joint)


def benchmark_columns(
    trainer: EffectTrainer,
    nuisance: NuisanceEstimates,
    schema: Schema,
    benchmarks: Any,
    effect: tuple[int, int],
    target: str,
) -> ConfounderBenchmarks:
    """Compare a fit on all of the trainer's features with a fit without each benchmark's."""
    if nuisance.variance_factor != 1:
        raise ValueError("benchmarks need a fit without fixed effects")
    items = [benchmarks] if isinstance(benchmarks, str) else benchmarks
    groups = [[index] for index in range(schema.n_features)]
    if items is not None:
        groups = [sorted(schema.find_features(item, "benchmarks")) for item in items]
    if not (groups and all(groups)):
        raise ValueError("benchmarks must name one or more columns, or groups of columns")
    design, names = nuisance.design, schema.get_feature_names()

    def compute_terms(columns: list[int]) -> omitted_variables.BiasTerms:
        refit = omitted_variables.refit_without_columns(trainer, nuisance, columns)
        return omitted_variables.compute_bias_terms(refit, design, effect, target)

    full = compute_terms([])
    rows = [omitted_variables.compare_bias_terms(full, compute_terms(g), design) for g in groups]
    labels = [", ".join(names[index] for index in group) for group in groups]
    return ConfounderBenchmarks(labels, *np.transpose(rows))
