"""Plotting a tree. Depth runs from left to right, so that long names fit.

A *terminal* node is one that is drawn without children: a leaf, or a node of the maximum depth.
"""

import textwrap
from collections import Counter
from typing import Any, Literal

import numpy as np

from weald._base.tree_structure import find_parents
from weald._inspection.node_colors import choose_node_colors
from weald._inspection.rules import Branch, TreeFormatter, read_label_depth
from weald._utils import validation
from weald._utils.plotting import PlotAxes, escape_label, get_axes
from weald._utils.results import format_value

#: The limits of the default depth, if there are no axes to fit the diagram into.
_MAX_DEPTH, _MAX_TERMINAL_NODES = 8, 24
_MAX_CATEGORIES = 6
_MAX_LINE_LENGTH = 30
_MAX_FONT_SIZE, _MIN_FONT_SIZE = 8, 5.5
#: The width of a column of boxes and the height of a line, in inches per point of font size.
_COLUMN_WIDTH, _LINE_HEIGHT = 0.29, 1.25 / 72


def plot_tree(
    decision_tree: Any,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    label: Literal["all", "root", "none"] = "all",
    filled: bool = True,
    impurity: bool = False,
    node_ids: bool = False,
    proportion: bool = False,
    rounded: bool = True,
    precision: int | None = None,
    fontsize: float | None = None,
    fill_colors: Any = None,
    ax: PlotAxes | None = None,
) -> PlotAxes:
    """Plot a tree. Each box shows the condition that leads to it, its prediction and its weight.

    By default, a large tree is truncated to a depth that is legible. A dashed box has further
    splits. ``filled`` colors each box by its prediction, and ``fill_colors`` can list a color for
    each class. ``proportion`` shows weights as percentages of the total. ``label`` selects the
    boxes in which the weight and the impurity are named.
    """
    from matplotlib.colors import to_rgb

    formatter = TreeFormatter(decision_tree, "plot_tree", feature_names, class_names, precision)
    if max_depth is None:
        max_depth = _choose_max_depth(formatter, ax)
    max_depth = validation.check_integer("max_depth", max_depth, minimum=0)
    tree, branches = formatter.tree, list(formatter.iterate_branches(max_depth, _MAX_CATEGORIES))
    label_depth = read_label_depth(label)
    texts = {
        b.node: _format_box(formatter, b, b.depth <= label_depth, impurity, node_ids, proportion)
        for b in branches
    }
    colors: dict[int, Any] = dict.fromkeys(texts, "white")
    if filled:
        colors = choose_node_colors(formatter, [*texts], fill_colors, lambda i: to_rgb(f"C{i}"))
    # Terminal nodes are stacked vertically, and each parent is midway between its children.
    y, total_height = {}, 0.0
    for node, depth, *_ in branches:
        if tree.feature[node] < 0 or depth == max_depth:
            height = max(texts[node].count("\n") + 2.2, 3.8)
            y[node] = total_height + height / 2
            total_height += height
    for node, *_ in reversed(branches):
        if node not in y:
            y[node] = (y[node + 1] + y[tree.children_right[node]]) / 2

    column_count, parents = max(branch.depth for branch in branches) + 1, find_parents(tree)
    size = np.array([column_count * _COLUMN_WIDTH, (total_height + 2) * _LINE_HEIGHT])
    ax = get_axes(ax, *size * (fontsize or _MAX_FONT_SIZE))
    fontsize = fontsize or min(_MAX_FONT_SIZE, *(_get_size_in_inches(ax) / size))
    for node, depth, *_ in branches:
        if depth:
            x = [depth - 1, depth - 0.5, depth - 0.5, depth]
            ax.plot(x, [y[parents[node]]] * 2 + [y[node]] * 2, color="0.5", linewidth=0.8)
        is_truncated = depth == max_depth and tree.feature[node] >= 0
        box = {
            "boxstyle": "round" if rounded else "square",
            "fc": colors[node],
            "ec": "0.4",
            "ls": "--" if is_truncated else "-",
        }
        ax.text(depth, y[node], texts[node], ha="center", va="center", size=fontsize, bbox=box)
    ax.set(xlim=(-0.4, column_count - 0.5), ylim=(total_height, 0))
    ax.set_axis_off()
    return ax


def _get_size_in_inches(ax: PlotAxes) -> Any:
    """If ``ax`` is the figure's only axes, a layout engine will expand it to the figure's size."""
    fills_figure = len(ax.figure.axes) == 1 and ax.figure.get_layout_engine() is not None
    return np.array((ax.figure if fills_figure else ax).bbox.size) / ax.figure.dpi


def _choose_max_depth(formatter: TreeFormatter, ax: PlotAxes | None) -> int:
    max_depth, max_terminal_count = _MAX_DEPTH, _MAX_TERMINAL_NODES
    if ax is not None:
        width, height = _get_size_in_inches(ax) / _MIN_FONT_SIZE
        max_depth = max(1, int(width / _COLUMN_WIDTH) - 1)
        max_terminal_count = max(2, height / _LINE_HEIGHT / 5)
    node_counts = Counter(branch.depth for branch in formatter.iterate_branches(max_depth, 1))
    # Each pair of siblings adds one terminal node.
    terminal_counts = 1 + np.cumsum([node_counts[depth] // 2 for depth in range(1, max_depth + 1)])
    return int(np.sum(terminal_counts <= max_terminal_count))


def _format_box(
    formatter: TreeFormatter,
    branch: Branch,
    has_names: bool,
    impurity: bool,
    node_ids: bool,
    proportion: bool,
) -> str:
    condition = f"{branch.feature} {branch.condition}" if branch.depth else "All rows"
    lines = textwrap.wrap(condition, _MAX_LINE_LENGTH, max_lines=5, placeholder=" …")
    node, weights = branch.node, formatter.tree.weighted_n_node_samples
    size = formatter.format_weight(node, has_names)
    if proportion:
        size = f"{weights[node] / weights[0]:.1%}" + " of all" * has_names
    summary = formatter.format_prediction(node) + ", " + size.replace(" ", "\N{NO-BREAK SPACE}")
    lines += textwrap.wrap(summary, _MAX_LINE_LENGTH)
    if impurity:
        lines.append("impurity " * has_names + format_value(formatter.tree.impurity[node]))
    return "\n".join(map(escape_label, [f"#{node}"] * node_ids + lines))
