"""Estimates with standard errors, and contrasts and joint tests of them."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from weald._generalized.estimate_plots import plot_intervals, plot_sorted_estimates
from weald._utils.plotting import PlotAxes
from weald._utils.records import serializable
from weald._utils.results import Result
from weald._utils.typing import FloatArray

#: The name and labels of each axis of an array.
AxisLabels = Mapping[str, Sequence[Any]]
#: A result omits these axes if they have a length of 1.
_OPTIONAL_AXES = ("treatment", "outcome", "parameter", "instrument", "rule")


def _squeeze_axes(axes: AxisLabels) -> AxisLabels:
    return {
        name: labels
        for name, labels in axes.items()
        if len(labels) != 1 or name not in _OPTIONAL_AXES
    }


def drop_singleton_axes(values: FloatArray, axes: AxisLabels) -> Any:
    """Drop the optional axes of length 1. ``axes`` describes the trailing axes of ``values``."""
    leading_shape = values.shape[: values.ndim - len(axes)]
    return values.reshape(leading_shape + tuple(map(len, _squeeze_axes(axes).values())))[()]


class JointTest(Result):
    """The result of a Wald test that several estimates are all 0."""

    #: The Wald statistic.
    statistic: float
    #: The number of linearly independent estimates that were tested.
    rank: int
    #: The p-value, from a chi-squared distribution, or from an F distribution if the estimates
    #: have finite degrees of freedom.
    p_value: float

    def _get_columns(self) -> dict[str, Any]:
        return {name: [value] for name, value in vars(self).items()}


class JointEstimate(NamedTuple):
    """Jointly distributed estimates. All but ``covariance`` have the shape of ``values``."""

    values: FloatArray
    std_errors: FloatArray
    covariance: FloatArray
    degrees_of_freedom: FloatArray

    def mask_unidentified(self, is_unidentified: Any) -> JointEstimate:
        """Set an infinite standard error where ``is_unidentified`` is True, or a value is NaN."""
        is_unidentified = is_unidentified | np.isnan(self.values) | np.isnan(self.std_errors)
        covariance, indices = self.covariance.copy(), np.flatnonzero(is_unidentified)
        covariance[indices], covariance[:, indices] = np.nan, np.nan
        covariance[indices, indices] = np.inf
        std_errors = np.where(is_unidentified, np.inf, self.std_errors)
        return self._replace(std_errors=std_errors, covariance=covariance)


@serializable
class Estimate(Result):
    """Point estimates with standard errors, confidence intervals and p-values.

    These are either all scalars or all arrays of the same shape.
    """

    #: The point estimates.
    estimate: Any
    #: The standard errors. An infinite one means that the data do not identify the value.
    std_error: Any
    #: The confidence level of `lower` and `upper`, such as 0.95.
    level: float
    #: A mapping from the name of each axis of ``estimate`` to its labels.
    axes: AxisLabels
    #: The heading that is printed above the table.
    title: str = field(default="", kw_only=True)
    #: The covariance matrix of the estimates, in the order of `names`. It is None for per-row
    #: estimates.
    covariance: FloatArray | None = field(default=None, kw_only=True)
    #: The degrees of freedom of the t distribution that intervals and p-values use. They are
    #: infinite if the normal distribution is used.
    degrees_of_freedom: Any = field(default=np.inf, kw_only=True)

    @classmethod
    def _from_arrays(
        cls,
        estimate: FloatArray,
        std_error: FloatArray,
        level: float,
        axes: AxisLabels,
        title: str = "",
        **fields: Any,
    ) -> Self:
        estimate, std_error = (drop_singleton_axes(array, axes) for array in (estimate, std_error))
        return cls(estimate, std_error, level, _squeeze_axes(axes), title=title, **fields)

    @classmethod
    def _from_joint_estimate(
        cls, result: JointEstimate, level: float, axes: AxisLabels, title: str = "", **fields: Any
    ) -> Self:
        fields["covariance"] = result.covariance
        fields["degrees_of_freedom"] = drop_singleton_axes(result.degrees_of_freedom, axes)
        return cls._from_arrays(result.values, result.std_errors, level, axes, title, **fields)

    @property
    def lower(self) -> Any:
        """The lower bound of each confidence interval."""
        return self.estimate - self._compute_critical_value() * self.std_error

    @property
    def upper(self) -> Any:
        """The upper bound of each confidence interval."""
        return self.estimate + self._compute_critical_value() * self.std_error

    @property
    def p_value(self) -> Any:
        """The p-value of the two-sided test that each true value is 0."""
        return 2 * stdtr(self.degrees_of_freedom, -np.abs(self._compute_t_statistic()))

    @property
    def names(self) -> list[str]:
        """The label of each estimate, in the order of the printed table."""
        labels = zip(*self._get_label_columns().values(), strict=True)
        return [", ".join(map(str, parts)) for parts in labels] if self.axes else ["estimate"]

    def compute_contrast(self, weights: Any) -> Estimate:
        """Estimate linear combinations of these estimates.

        Parameters
        ----------
        weights : dict, or array-like of shape (n_estimates,) or (n_contrasts, n_estimates)
            The coefficients, in the order of `names`. A matrix has a row for each contrast. A
            dict maps names to coefficients, and omitted names have a coefficient of 0.
        """
        matrix = self._read_contrasts(weights)
        is_used = matrix.any(axis=0)
        values, covariance = self._get_joint_distribution(is_used)
        is_identified = np.isfinite(covariance.diagonal())
        matrix = matrix[:, is_used]
        covariance = (
            matrix @ np.where(np.outer(is_identified, is_identified), covariance, 0) @ matrix.T
        )
        variances = np.where(matrix[:, ~is_identified].any(axis=1), np.inf, covariance.diagonal())
        np.fill_diagonal(covariance, variances.clip(0))
        shape = () if isinstance(weights, Mapping) or np.ndim(weights) == 1 else (len(matrix),)
        return Estimate(
            (matrix @ values).reshape(shape)[()],
            np.sqrt(covariance.diagonal()).reshape(shape)[()],
            self.level,
            {"contrast": range(len(matrix))} if shape else {},
            covariance=covariance,
            degrees_of_freedom=self._get_min_degrees_of_freedom(is_used),
        )

    def test_joint_null(self, weights: Any = None) -> JointTest:
        """Test that all true values are 0, with a Wald test.

        Parameters
        ----------
        weights : dict or array-like, default=None
            Contrasts to test instead of the estimates themselves, as in `compute_contrast`.
        """
        if weights is not None:
            return self.compute_contrast(weights).test_joint_null()
        is_used = np.ones(np.size(self.estimate), bool)
        values, covariance = self._get_joint_distribution(is_used)
        scales = np.sqrt(covariance.diagonal())
        if not np.isfinite(scales).all():
            raise ValueError("an estimate is not identified, so there is no joint test of it")
        scales[scales == 0] = 1
        correlation, values = covariance / scales / scales[:, None], values / scales
        rank = int(np.linalg.matrix_rank(correlation, rtol=1e-10, hermitian=True))
        statistic = float(values @ np.linalg.pinv(correlation, 1e-10, hermitian=True) @ values)
        df = self._get_min_degrees_of_freedom(is_used)
        if rank == 0 or np.isinf(df):
            return JointTest(statistic, rank, float(chdtrc(rank, statistic)) if rank else 1.0)
        # Hotelling's T² distribution allows for a covariance that is estimated from few clusters.
        denominator_df = df - rank + 1
        if denominator_df <= 0:
            raise ValueError(f"there are too few clusters to test {rank} estimates jointly")
        f_statistic = statistic * denominator_df / rank / df
        return JointTest(statistic, rank, float(fdtrc(rank, denominator_df, f_statistic)))

    def _read_contrasts(self, weights: Any) -> FloatArray:
        names = self.names
        if isinstance(weights, Mapping):
            if unknown := [name for name in weights if name not in names]:
                raise ValueError(f"weights names {unknown}, which are not among {names}")
            weights = [weights.get(name, 0) for name in names]
        matrix = np.atleast_2d(np.asarray(weights, float))
        if matrix.shape[1:] != (len(names),) or not (np.isfinite(matrix).all() and matrix.any()):
            raise ValueError(f"weights must have a finite number for each of {names}, not all 0")
        return matrix

    def _get_joint_distribution(self, is_used: Any) -> tuple[FloatArray, FloatArray]:
        if self.covariance is None:
            raise ValueError("these estimates have no covariance; only summaries of effects do")
        return np.ravel(self.estimate)[is_used], self.covariance[np.ix_(is_used, is_used)]

    def _get_min_degrees_of_freedom(self, is_used: Any) -> float:
        df = np.broadcast_to(self.degrees_of_freedom, np.shape(self.estimate))
        return float(df.ravel()[is_used].min())

    def _compute_critical_value(self) -> Any:
        return stdtrit(self.degrees_of_freedom, (1 + self.level) / 2)

    def plot(self, ax: PlotAxes | None = None) -> PlotAxes:
        """Plot the estimates and their confidence intervals. Per-row estimates are sorted.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. If None, a new figure is created.
        """
        series = np.reshape([self.estimate, self.lower, self.upper], (3, -1))
        axis_label = f"Estimate, with {100 * self.level:g}% interval"
        if "row" not in self.axes:
            return plot_intervals(ax, series, self.names, axis_label)
        column_axes = {name: labels for name, labels in self.axes.items() if name != "row"}
        return plot_sorted_estimates(ax, series, replace(self, axes=column_axes).names, axis_label)

    def _get_heading(self) -> str:
        return self.title

    def _compute_t_statistic(self) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.estimate == 0, 0.0, np.divide(self.estimate, self.std_error))[()]

    def _get_label_columns(self) -> dict[str, Any]:
        grids = np.meshgrid(*map(np.asarray, self.axes.values()), indexing="ij")
        return {name: grid.ravel() for name, grid in zip(self.axes, grids, strict=True)}

    def _get_columns(self) -> dict[str, Any]:
        names = ["estimate", "std_error", "lower", "upper"]
        if "row" not in self.axes:
            names.append("p_value")
        return self._get_label_columns() | {name: np.ravel(getattr(self, name)) for name in names}
