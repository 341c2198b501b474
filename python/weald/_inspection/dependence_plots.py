"""Plots of partial dependence.

For one feature, ``average`` is by grid point and output, and ``curves`` has a first axis for rows.
"""

from itertools import batched
from typing import Any

import numpy as np

from weald._inspection.grid import GridAxis
from weald._utils.plotting import PlotAxes, add_legend, create_row_axes, escape_label, get_axes
from weald._utils.typing import Array, FloatArray

_MAX_CURVES = 200
MAX_CATEGORIES = 60
#: matplotlib has ten default colors, so each ten outputs get another line style.
_LINE_STYLES = ("-", "--", ":")


def sample_curves(curves: FloatArray) -> FloatArray:
    return curves[np.random.default_rng(0).permutation(len(curves))[:_MAX_CURVES]]


def plot_curves(
    ax: PlotAxes | None,
    axis: GridAxis,
    average: FloatArray,
    curves: FloatArray,
    outputs: list[Any],
    quantity: str,
) -> PlotAxes:
    ax, points, lines = get_axes(ax), _select_points(axis, average), []
    x = convert_to_coordinates(axis.grid[points])
    for index in range(len(outputs)):
        if len(curves):
            color = "0.3" if len(outputs) == 1 else f"C{index}"
            ax.plot(x, curves[:, points, index].T, color=color, alpha=0.1, lw=0.7)
        style = _LINE_STYLES[index // 10 % len(_LINE_STYLES)]
        lines += ax.plot(x, average[points, index], color=f"C{index}", ls=style, lw=2.5, zorder=3)
    if len(outputs) > 1:
        add_legend(ax, lines, outputs, outside=True)
    ax.margins(y=0.08)
    _annotate_axis(ax, axis, points, "x")
    ax.set_ylabel(escape_label(quantity, 60))
    return ax


def plot_categories(
    ax: PlotAxes | None,
    axis: GridAxis,
    average: FloatArray,
    curves: FloatArray,
    outputs: list[Any],
    quantity: str,
) -> PlotAxes:
    points, markers = _select_points(axis, average), []
    ax = create_row_axes(ax, [f"{axis.grid[i]} ({axis.rug[i]:,})" for i in points], zero_line=False)
    y = np.arange(len(points))
    jittered = (y + np.linspace(-0.3, 0.3, len(curves))[:, None]).ravel()
    for index in range(len(outputs)):
        color = "0.3" if len(outputs) == 1 else f"C{index}"
        ax.plot(curves[:, points, index].ravel(), jittered, ".", color=color, alpha=0.15, ms=3)
        markers += ax.plot(average[points, index], y, "o", color=f"C{index}", zorder=3)
    if len(outputs) > 1:
        add_legend(ax, markers, outputs, outside=True)
    ax.set(xlabel=escape_label(quantity, 60), ylabel=f"{_format_axis_label(axis)} (rows)")
    return ax


def plot_heatmap(
    ax: PlotAxes | None, axes: list[GridAxis], average: FloatArray, quantity: str
) -> PlotAxes:
    selections = [_select_points(axes[0], average), _select_points(axes[1], average.T)]
    pairs = list(zip(axes, selections, strict=True))
    width, height = (0.18 * len(points) * axis.is_categorical for axis, points in pairs)
    ax = get_axes(ax, max(7.0, 3 + width), max(5.0, 2 + height))
    x, y = (
        np.arange(len(points)) if axis.is_categorical else convert_to_coordinates(axis.grid[points])
        for axis, points in pairs
    )
    mesh = ax.pcolormesh(x, y, average[np.ix_(*selections)].T, shading="nearest")
    ax.figure.colorbar(mesh, ax=ax, label=escape_label(quantity, 60))
    for (axis, points), centers, direction in zip(pairs, (x, y), "xy", strict=True):
        _annotate_axis(ax, axis, points, direction)
        # The cells of the extreme quantiles would otherwise extend far beyond the data.
        if not axis.is_categorical and len(np.unique(centers)) > 2:
            ax.set(**{f"{direction}lim": centers[[0, -1]]})
    return ax


def create_panels(axes: list[GridAxis]) -> Array:
    """Return matplotlib axes for each feature, in rows tall enough for their categories."""
    from matplotlib import pyplot

    column_count = 2 if len(axes) == 4 else min(len(axes), 3)
    counts = [min(len(axis.grid), MAX_CATEGORIES) * axis.is_categorical for axis in axes]
    heights = [max(3, 0.8 + 0.16 * max(row)) for row in batched(counts, column_count, strict=False)]
    figure = pyplot.figure(figsize=(4.4 * column_count, sum(heights)), layout="constrained")
    grid = figure.add_gridspec(len(heights), column_count, height_ratios=heights)
    return np.array([figure.add_subplot(grid[index]) for index in range(len(axes))])


def share_value_limits(panels: Array, axes: list[GridAxis]) -> None:
    """Give the predictions one scale, so that the sizes of the effects are comparable."""
    pairs = zip(panels, axes, strict=True)
    limit_names = [(panel, "xlim" if axis.is_categorical else "ylim") for panel, axis in pairs]
    limits = [getattr(panel, f"get_{name}")() for panel, name in limit_names]
    for panel, name in limit_names:
        panel.set(**{name: (np.min(limits), np.max(limits))})


def _select_points(axis: GridAxis, average: FloatArray) -> Array:
    """Return the indices of the grid points to plot. Of many categories, the rarest are omitted."""
    if not axis.is_categorical:
        return np.argsort(axis.encoded)
    order = axis.sort_points(average)
    return order[np.isin(order, np.argsort(-axis.rug, kind="stable")[:MAX_CATEGORIES])]


def _format_axis_label(axis: GridAxis) -> str:
    omitted_count = max(len(axis.grid) - MAX_CATEGORIES, 0) * axis.is_categorical
    note = f" ({omitted_count:,} rarer categories omitted)" if omitted_count else ""
    return escape_label(axis.name) + note + " (seconds)" * (axis.grid.dtype.kind == "m")


def convert_to_coordinates(values: Array) -> Array:
    if values.dtype.kind == "m":
        return values / np.timedelta64(1, "s")
    return values.astype("M8[us]") if values.dtype.kind == "M" else values.astype(float)


def _annotate_axis(ax: PlotAxes, axis: GridAxis, points: Array, direction: str) -> None:
    """Label the "x" or "y" axis with a feature, and add its rug or its category ticks."""
    plot_axis, is_x = getattr(ax, f"{direction}axis"), direction == "x"
    plot_axis.set_label_text(_format_axis_label(axis))
    if axis.is_categorical:
        rotation = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_x else {}
        labels = [escape_label(category) for category in axis.grid[points]]
        plot_axis.set_ticks(range(len(labels)), labels, **rotation)
        return
    marks, offsets = convert_to_coordinates(axis.rug), np.full(len(axis.rug), 0.015)
    arguments = (marks, offsets, "|") if is_x else (offsets, marks, "_")
    transform = getattr(ax, f"get_{direction}axis_transform")()
    ax.plot(*arguments, color="0.1", alpha=0.3, transform=transform, scalex=False, scaley=False)
    if axis.grid.dtype.kind == "M":
        format_dates(plot_axis)


def format_dates(plot_axis: Any) -> None:
    from matplotlib.dates import ConciseDateFormatter

    plot_axis.set_major_formatter(ConciseDateFormatter(plot_axis.get_major_locator()))  # type: ignore[no-untyped-call]
