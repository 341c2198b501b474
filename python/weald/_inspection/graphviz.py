"""Writing a tree in Graphviz's DOT language."""

import colorsys
import html
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from weald._base.tree_structure import TreeStructure, find_parents
from weald._inspection.node_colors import choose_node_colors
from weald._inspection.rules import Branch, TreeFormatter, read_label_depth
from weald._utils import validation
from weald._utils.results import format_value
from weald._utils.typing import Array, FloatArray

#: The hues of consecutive classes differ by this fraction of a turn, which keeps all of them apart.
_HUE_STEP = 0.382
#: Graphviz cannot parse these, or would draw them as missing glyphs.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


def export_graphviz(
    decision_tree: Any,
    out_file: Any = None,
    *,
    max_depth: int | None = None,
    feature_names: Any = None,
    class_names: Any = None,
    label: Literal["all", "root", "none"] = "all",
    filled: bool = False,
    leaves_parallel: bool = False,
    impurity: bool | None = None,
    node_ids: bool = False,
    proportion: bool = False,
    rotate: bool = False,
    rounded: bool = False,
    special_characters: bool = False,
    precision: int = 3,
    fontname: str = "helvetica",
    fill_colors: Any = None,
) -> str | None:
    """Describe a tree in Graphviz's DOT language. Names and categories are escaped.

    A row goes to a node's first child if the condition in the node is true.

    Parameters
    ----------
    decision_tree : estimator
        A fitted tree, such as one of a forest's ``estimators_``.
    out_file : path or text file, optional
        Where to write the description. If None, it is returned.
    max_depth : int, optional
        The depth of the last nodes that are shown. Their children are drawn as "(...)".
    feature_names, class_names : list of str, optional
        Names that replace those of the fit. ``class_names=False`` omits the predicted class.
    label : {"all", "root", "none"}
        The nodes in which each value is preceded by its name.
    filled : bool
        Whether to color each node by its prediction.
    leaves_parallel : bool
        Whether to align all leaves.
    impurity : bool, optional
        Whether to show impurities. By default they are shown if the tree has them, which a
        forest's regression tree does only after ``compute_node_stats``. Until then, any tree of a
        forest shows each node's total weight instead of its row count.
    node_ids : bool
        Whether to show each node's index.
    proportion : bool
        Whether to show sizes as percentages, and class weights as probabilities.
    rotate : bool
        Whether depth runs from left to right, instead of downwards.
    rounded : bool
        Whether boxes have rounded corners.
    special_characters : bool
        Whether to write HTML-like labels, with the sign ≤.
    precision : int
        The number of decimals in thresholds, impurities and values.
    fontname : str
        The font of all text.
    fill_colors : list, optional
        If ``filled``, a matplotlib color for each class, or one for a regression tree.
    """
    precision = validation.check_integer("precision", precision, minimum=0)
    formatter = TreeFormatter(
        decision_tree, "export_graphviz", feature_names, class_names, precision
    )
    max_depth = validation.check_optional_integer("max_depth", max_depth, minimum=0)
    tree, label_depth = formatter.tree, read_label_depth(label)
    if impurity is None:
        impurity = isinstance(tree, TreeStructure) and hasattr(tree, "impurity")
    shows_class = class_names is not False
    labeler = _NodeLabeler(formatter, impurity, node_ids, proportion, shows_class, precision)
    last_depth = None if max_depth is None else max_depth + 1
    branches = {branch.node: branch for branch in formatter.iterate_branches(last_depth)}
    colors = choose_node_colors(formatter, [*branches], fill_colors, _get_color) if filled else {}

    font, style = _quote([fontname]), ", ".join(["filled"] * filled + ["rounded"] * rounded)
    statements = [f'node [shape=box, style="{style}", fontname={font}]', f"edge [fontname={font}]"]
    statements += ["rankdir=LR"] * rotate
    parents, leaves = find_parents(tree), []
    for node, depth, *_ in branches.values():
        is_terminal = depth == last_depth or tree.feature[node] < 0
        leaves += [str(node)] * bool(is_terminal)
        if depth == last_depth:
            lines = ["(...)"]
        else:
            left = None if is_terminal else branches[node + 1]
            lines = labeler.list_lines(node, left, depth <= label_depth, special_characters)
        attributes = f"label={_format_html(lines) if special_characters else _quote(lines)}"
        if filled:
            attributes += f', fillcolor="#{bytes(round(255 * c) for c in colors[node]).hex()}"'
        statements.append(f"{node} [{attributes}]")
        if depth:
            answer = f' [label="{node == 1}"]' if depth == 1 else ""
            statements.append(f"{parents[node]} -> {node}{answer}")
    if leaves_parallel:
        statements.append(f"{{rank=same ; {' ; '.join(leaves)}}}")
    text = "digraph Tree {\n" + "".join(f"{statement} ;\n" for statement in statements) + "}\n"

    if out_file is None:
        return text
    if isinstance(out_file, str | os.PathLike):
        Path(out_file).write_text(text, encoding="utf-8")
    else:
        out_file.write(text)
    return None


@dataclass(frozen=True)
class _NodeLabeler:
    formatter: TreeFormatter
    shows_impurity: bool
    shows_id: bool
    shows_proportions: bool
    shows_class: bool
    precision: int

    @cached_property
    def _impurities(self) -> FloatArray:
        return self.formatter.tree.impurity

    @cached_property
    def _sizes(self) -> tuple[str, Array]:
        """The name and values of the row counts or, if the tree lacks those, of the weights."""
        tree = self.formatter.tree
        counts = getattr(tree, "n_node_samples", None)
        return ("weight", tree.weighted_n_node_samples) if counts is None else ("samples", counts)

    def list_lines(
        self, node: int, left: Branch | None, has_names: bool, uses_symbols: bool
    ) -> list[str]:
        """Return a node's unescaped text. ``left`` is its left child, if it has one."""
        lines = [f"node #{node}" if has_names else f"#{node}"] * self.shows_id
        if left is not None:
            condition = re.sub("^<=", "≤", left.condition) if uses_symbols else left.condition
            lines.append(f"{left.feature} {condition}")
        return lines + [f"{k} = {v}" if has_names else v for k, v in self._list_fields(node)]

    def _list_fields(self, node: int) -> Iterable[tuple[str, str]]:
        formatter, tree = self.formatter, self.formatter.tree
        if self.shows_impurity:
            yield getattr(tree, "_criterion", ""), f"{self._impurities[node]:.{self.precision}f}"
        name, sizes = self._sizes
        size = sizes[node]
        yield name, f"{size / sizes[0]:.1%}" if self.shows_proportions else format_value(size)
        if formatter.prediction_kind != "class":
            yield formatter.prediction_kind, formatter.format_prediction(node)
            return
        values = tree.value[node] * (self.shows_proportions or tree.weighted_n_node_samples[node])
        outputs = [row[:count] for row, count in zip(values.tolist(), tree.n_classes, strict=True)]
        rounded = ([f"{round(value, self.precision):.15g}" for value in row] for row in outputs)
        yield "value", " ".join(f"[{', '.join(row)}]" for row in rounded)
        if self.shows_class:
            yield "class", formatter.format_prediction(node)


def _get_color(class_index: int) -> tuple[float, float, float]:
    return colorsys.hsv_to_rgb((0.58 + class_index * _HUE_STEP) % 1, 0.9, 0.9)


def _escape_line(line: str) -> str:
    """Graphviz interprets backslash sequences, such as the node's name, in both kinds of label."""
    return _CONTROL_CHARACTERS.sub(" ", line).replace("\\", "\\\\")


def _quote(lines: list[str]) -> str:
    escaped = (_escape_line(line).replace("&", "&amp;").replace('"', '\\"') for line in lines)
    return '"' + "\\n".join(escaped) + '"'


def _format_html(lines: list[str]) -> str:
    return "<" + "<br/>".join(html.escape(_escape_line(line), False) for line in lines) + ">"
