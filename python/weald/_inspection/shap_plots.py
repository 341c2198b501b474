"""Plots of SHAP values. ``values`` is by row and feature, for one output."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from weald._data.core_inputs import Features
from weald._data.schema import Schema
from weald._inspection.dependence_plots import MAX_CATEGORIES, convert_to_coordinates, format_dates
from weald._utils.plotting import PlotAxes, create_row_axes, escape_label, get_axes
from weald._utils.results import format_value
from weald._utils.typing import Array, FloatArray

#: These differ from the blue and red of the colormap for ordered values.
_CATEGORY_COLORS = ("tab:purple", "tab:cyan", "tab:green", "tab:orange")
#: With more, the labels of six-digit values overlap.
_MAX_TICK_INTERVALS = 5
_RANK_STYLE: dict[str, Any] = {"cmap": "coolwarm", "vmin": 0, "vmax": 1}


def plot_beeswarm(
    ax: PlotAxes | None, schema: Schema, features: Features, values: FloatArray, top: int
) -> PlotAxes:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import Normalize

    order = np.argsort(-np.abs(values).sum(axis=0), kind="stable")[:top]
    names, has_categories = schema.get_feature_names(), bool(schema.list_unordered_columns())
    ax = create_row_axes(ax, [names[i] for i in order], spacing=0.42 if has_categories else 0.3)
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
    for position, feature in enumerate(order):
        x, y, encoded = values[:, feature], position + jitter, features.get_column(feature)
        if not schema.get_encoding(feature).is_unordered:
            _scatter_by_rank(ax, x, y, encoded, size=5)
            continue
        codes, counts, means = _summarize_categories(encoded, x)
        leading = np.sort(
            np.argsort(-np.abs(counts * means), kind="stable")[: len(_CATEGORY_COLORS)]
        )
        is_other = ~np.isin(encoded, codes[leading])
        ax.scatter(x[is_other], y[is_other], s=5, c="0.6", linewidths=0)
        anchor: dict[str, Any] = {"xy": (0, position - 0.47), "xycoords": ax.get_yaxis_transform()}
        labels = list_labels(schema, feature, codes[leading])
        for index, label, color in zip(leading, labels, _CATEGORY_COLORS, strict=False):
            rows = encoded == codes[index]
            ax.scatter(x[rows], y[rows], s=5, c=color, linewidths=0)
            text = f"{escape_label(label, 12)} {_format_change(means[index])}"
            style: dict[str, Any] = {"color": color, "fontsize": 7, "va": "center"}
            style["bbox"] = {"facecolor": "white", "edgecolor": "none", "pad": 0}
            note = ax.annotate(text, xytext=(6, 0), textcoords="offset points", **anchor, **style)
            anchor = {"xy": (1, 0.5), "xycoords": note}
    ax.locator_params("x", nbins=_MAX_TICK_INTERVALS)
    ax.set_ylim(top=-0.8 if has_categories else -0.6)
    _add_rank_colorbar(ax, ScalarMappable(Normalize(0, 1), _RANK_STYLE["cmap"]), "Value")
    return ax


def plot_waterfall(
    ax: PlotAxes | None, schema: Schema, row: Features, values: FloatArray, base: float, top: int
) -> PlotAxes:
    """``values`` is by feature, for the only row of ``row``."""
    order, names = np.argsort(-np.abs(values), kind="stable"), schema.get_feature_names()
    changes = values[order[:top]]
    labels = [f"{names[i]} = {list_labels(schema, i, row.get_column(i))[0]}" for i in order[:top]]
    if len(others := order[top:]):
        changes = np.append(changes, values[others].sum())
        labels.append(f"{len(others):,} other feature{'s' * (len(others) > 1)}")
    # The bars accumulate from the base value, at the bottom, to the prediction, at the top.
    ends = base + np.cumsum(changes[::-1])[::-1]
    ax = create_row_axes(ax, labels, zero_line=False, spacing=0.3)
    colors = np.where(changes > 0, "tab:red", "tab:blue").tolist()
    ax.barh(np.arange(len(changes)), changes, left=ends - changes, color=colors)
    for position, (end, change) in enumerate(zip(ends, changes, strict=True)):
        point = max(end, end - change), position
        style: dict[str, Any] = {"textcoords": "offset points", "va": "center", "fontsize": 8}
        ax.annotate(_format_change(change), point, (3, 0), **style)
    ax.axvline(base, color="0.6", linewidth=0.8)
    ax.use_sticky_edges = False
    ax.margins(x=0.25)
    ax.locator_params("x", nbins=_MAX_TICK_INTERVALS)
    ax.set_title(f"From the base value {format_value(base)} to {format_value(ends[0])}", size=10)
    return ax


def plot_dependence(
    ax: PlotAxes | None,
    schema: Schema,
    features: Features,
    values: FloatArray,
    feature: int,
    color_feature: int | None,
    quantity: str,
) -> PlotAxes:
    encoding, name = schema.get_encoding(feature), escape_label(schema.get_feature_names()[feature])
    encoded, effects = features.get_column(feature), values[:, feature]
    if encoding.categories is None:
        ax, is_shown = get_axes(ax), ~np.isnan(encoded)
        decoded = encoding.decode(encoded[is_shown])
        x, y, missing = convert_to_coordinates(decoded), effects[is_shown], effects[~is_shown]
        ax.axhline(0, color="0.6", linewidth=0.8)
        edge = ax.get_yaxis_transform()
        ax.plot(np.full(len(missing), 0.015), missing, "_", c="0.4", transform=edge, scalex=False)
        name += " (seconds)" * (encoding.kind == "durations")
        ax.set(xlabel=name + " (missing: left edge)" * bool(len(missing)), ylabel=quantity)
    else:
        ax, positions = _create_category_axes(ax, schema, feature, encoded, effects)
        is_shown = ~np.isnan(positions)
        x, y = effects[is_shown], positions[is_shown]
        y += np.random.default_rng(0).uniform(-0.3, 0.3, len(y))
        ax.locator_params("x", nbins=_MAX_TICK_INTERVALS)
        ax.set(xlabel=quantity, ylabel=f"{name} (rows)")
    if color_feature is None:
        ax.scatter(x, y, s=8, linewidths=0, alpha=0.7)
    else:
        points = _scatter_by_rank(ax, x, y, features.get_column(color_feature)[is_shown], size=8)
        _add_rank_colorbar(ax, points, escape_label(schema.get_feature_names()[color_feature]))
    if x.dtype.kind == "M":
        format_dates(ax.xaxis)
    return ax


def _create_category_axes(
    ax: PlotAxes | None, schema: Schema, feature: int, encoded: FloatArray, effects: FloatArray
) -> tuple[PlotAxes, FloatArray]:
    """Mark each category's mean. Also returns each row's y position, or NaN if it is omitted."""
    encoded = np.nan_to_num(encoded, nan=np.inf)
    codes, counts, means = _summarize_categories(encoded, effects)
    shown = np.sort(np.argsort(-counts, kind="stable")[:MAX_CATEGORIES])[::-1]
    if schema.get_encoding(feature).is_ordered:
        shown = shown[np.argsort(codes[shown])]
    labels = list_labels(schema, feature, np.where(np.isinf(codes), np.nan, codes)[shown])
    ax = create_row_axes(ax, [f"{a} ({n:,})" for a, n in zip(labels, counts[shown], strict=True)])
    ax.plot(means[shown], np.arange(len(shown)), "|", color="black", markersize=12)
    positions = np.full(len(encoded), np.nan)
    for position, code in enumerate(codes[shown]):
        positions[encoded == code] = position
    return ax, positions


def _summarize_categories(encoded: FloatArray, effects: FloatArray) -> list[Array]:
    """Return the code, row count and mean effect of each category, by ascending effect."""
    is_present = ~np.isnan(encoded)
    codes, inverse, counts = np.unique(encoded[is_present], return_inverse=True, return_counts=True)
    means = np.bincount(inverse, effects[is_present]) / counts
    return [each[np.argsort(means, kind="stable")] for each in (codes, counts, means)]


def list_labels(schema: Schema, feature: int, encoded: FloatArray) -> list[str]:
    """Format a feature's encoded values as they were in the table."""
    values, is_present = np.full(len(encoded), "missing", object), ~np.isnan(encoded)
    values[is_present] = schema.get_encoding(feature).decode(encoded[is_present])
    # An integer is often a year or a code, so it gets no rounding or separators.
    return [f"{v:.0f}" if isinstance(v, float) and v % 1 == 0 else format_value(v) for v in values]


def _format_change(value: float) -> str:
    return ("+" if value >= 0 else "−") + format_value(abs(value), 3)


def _scatter_by_rank(ax: PlotAxes, x: Array, y: Array, encoded: FloatArray, size: int) -> Any:
    ranks = rankdata(encoded, nan_policy="omit")
    has_rank = ~np.isnan(ranks)
    percentiles = (ranks[has_rank] - 0.5) / max(has_rank.sum(), 1)
    ax.scatter(x[~has_rank], y[~has_rank], s=size, c="0.6", linewidths=0)
    return ax.scatter(x[has_rank], y[has_rank], s=size, c=percentiles, linewidths=0, **_RANK_STYLE)


def _add_rank_colorbar(ax: PlotAxes, mappable: Any, name: str) -> None:
    colorbar = ax.figure.colorbar(mappable, ax=ax, label=name, aspect=40)
    colorbar.set_ticks([0, 1], labels=["low", "high"])
