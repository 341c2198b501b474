"""Plots of an `Estimate`. ``series`` has three rows: the estimates, lower and upper bounds."""

import math

import numpy as np

from weald._utils.plotting import PlotAxes, add_legend, create_row_axes, get_axes
from weald._utils.typing import FloatArray

#: A curve through this many rows, evenly spaced in rank, looks the same as one through all rows.
_MAX_PLOTTED_ROWS = 500


def plot_intervals(
    ax: PlotAxes | None, series: FloatArray, names: list[str], axis_label: str
) -> PlotAxes:
    """Plot each estimate as a point on a horizontal line that spans its confidence interval."""
    values, lower, upper = series
    suffixes = np.where(np.isinf(upper), " (not identified)", "")
    ax = create_row_axes(ax, [name + suffix for name, suffix in zip(names, suffixes, strict=True)])
    ax.hlines(range(len(values)), lower, upper)
    for index in np.flatnonzero(np.isinf(upper)).tolist():
        ax.axhline(index, linestyle=":")
    ax.plot(values, range(len(values)), "o")
    ax.set_xlabel(axis_label)
    return ax


def plot_sorted_estimates(
    ax: PlotAxes | None, series: FloatArray, column_names: list[str], axis_label: str
) -> PlotAxes:
    """Plot each column of per-row estimates in ascending order, with a confidence band."""
    if not series.size:
        raise ValueError("there are no rows to plot")
    if unbounded_count := np.isinf(series[2]).sum():
        axis_label += f"\n({unbounded_count:,} are unbounded, and span the axis)"
    # matplotlib omits infinite bounds, so clip them to the range of everything else.
    finite = np.append(series[np.isfinite(series)], 0.0)
    series = np.vstack([series[0], series[1:].clip(finite.min(), finite.max())])
    ax, lines = get_axes(ax), []
    for values, lower, upper in series.reshape(3, -1, len(column_names)).transpose(2, 0, 1):
        order = np.argsort(values)[:: math.ceil(len(values) / _MAX_PLOTTED_ROWS)]
        fractions = np.linspace(0, 1, len(order))
        lines += ax.plot(fractions, values[order])
        ax.fill_between(fractions, lower[order], upper[order], alpha=0.25, linewidth=0)
    ax.axhline(0, color="0.6", linewidth=0.8)
    ax.set(xlabel="Fraction of rows with a lower estimate", ylabel=axis_label)
    if len(lines) > 1:
        add_legend(ax, lines, column_names)
    return ax
