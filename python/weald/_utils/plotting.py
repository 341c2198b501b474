"""Utilities for all plots. matplotlib is imported on first use."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    PlotAxes = Axes
else:
    PlotAxes = Any


def get_axes(ax: PlotAxes | None, width: float = 6.4, height: float = 4.0) -> PlotAxes:
    """Return ``ax`` or, if it is None, new axes whose size is in inches."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    # Reuse an empty current figure, since the user has created it for this plot.
    if pyplot.get_fignums() and not pyplot.gcf().axes:
        return pyplot.gca()
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def escape_label(label: Any, max_length: int = 40) -> str:
    """Escape mathtext in ``label``, and elide its middle if it is longer than ``max_length``."""
    text, half = str(label), max_length // 2
    text = text if len(text) <= max_length else f"{text[:half]}…{text[1 - half :]}"
    return text.replace("$", r"\$")


def add_legend(
    ax: PlotAxes,
    handles: Sequence[Any],
    labels: Sequence[Any],
    title: Any = "",
    outside: bool = False,
) -> None:
    location: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if outside else {}
    # Labels are set afterwards, since matplotlib skips those that start with an underscore.
    legend = ax.legend(
        handles,
        ["label"] * len(handles),
        title=escape_label(title),
        frameon=False,
        ncols=1 + len(handles) // 15,
        **location,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(escape_label(label))


def create_row_axes(
    ax: PlotAxes | None, labels: Sequence[Any], zero_line: bool = True, spacing: float = 0.2
) -> PlotAxes:
    """Return axes with one y tick per label, from the top down. ``zero_line`` marks x = 0."""
    # Use the shortest truncation that keeps the labels distinct.
    for max_length in (40, 60, 80, 10**6):
        tick_labels = [escape_label(label, max_length) for label in labels]
        if len(set(tick_labels)) == len(set(map(str, labels))):
            break
    if ax is None:
        ax = get_axes(None, height=max(2.0, 0.9 + spacing * len(labels)))
        width = max(6.4, 4 + 0.08 * max(map(len, tick_labels), default=0))
        ax.figure.set_figwidth(width)  # type: ignore[union-attr]
    ax.set_yticks(np.arange(len(labels)), tick_labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    if zero_line:
        ax.axvline(0, color="0.6", linewidth=0.8)
    return ax
