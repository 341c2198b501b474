"""Formatting a tree's rules as text, with the user's names for features, categories and classes."""

import math
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from weald._base.estimator import get_fitted_model
from weald._base.tree_structure import SingleTreeState
from weald._data.encoding import Encoding
from weald._utils import validation
from weald._utils.results import count_significant_digits, format_value
from weald._utils.typing import Array

_SECONDS_PER_HALF_DAY = 43_200.0


class Branch(NamedTuple):
    """A node, and the condition under which its parent sends rows to it."""

    node: int
    depth: int
    #: The feature's name and the condition are empty for the root.
    feature: str
    condition: str


class TreeFormatter:
    """Formats the conditions and predictions of a tree, for each way of displaying it."""

    def __init__(
        self,
        model: Any,
        function_name: str,
        feature_names: Any,
        class_names: Any,
        decimals: int | None,
    ) -> None:
        requirement = "a single tree, such as one of a forest's estimators_,"
        _, state = get_fitted_model(model, SingleTreeState, function_name, requirement)
        self.tree, self._schema, self._decimals = state.structure, state.schema, decimals
        default_names = state.schema.get_feature_names()
        self._feature_names = _read_names("feature_names", feature_names, default_names)
        #: The actions, or the classes of all outputs, concatenated. None for a regression tree.
        self.classes, self.prediction_kind = None, state.get_prediction_kind()
        if self.prediction_kind != "value":
            class_names = None if isinstance(class_names, bool) else class_names
            self.classes = _read_names("class_names", class_names, state.get_output_labels())
        self._class_offsets = [0, *accumulate(self.tree.n_classes.tolist())]
        self._digits = max(6, count_significant_digits(self.tree.value[:, 0, 0]))
        self._features_with_missing = set(state.get_features_with_missing())

    def iterate_branches(
        self, max_depth: int | None, max_categories: int | None = None
    ) -> Iterator[Branch]:
        """Yield the nodes in preorder. A condition lists only categories that can reach it."""
        tree = self.tree
        # Each entry has, by feature, a mask of the categories that can reach the node.
        stack: list[tuple[Branch, dict[int, Array]]] = [(Branch(0, 0, "", ""), {})]
        while stack:
            branch, masks = stack.pop()
            yield branch
            node, feature = branch.node, int(tree.feature[branch.node])
            if feature < 0 or branch.depth == max_depth:
                continue
            threshold, child_masks = float(tree._encoded_thresholds[node]), [masks, masks]
            encoding = self._schema.get_encoding(feature)
            if encoding.is_unordered:
                positions = tree._get_category_positions(node)
                mask, is_left = masks.get(feature, ~np.isnan(positions)), positions <= threshold
                sides = mask & is_left, mask & ~is_left
                child_masks = [masks | {feature: side} for side in sides]
                categories = (encoding.decode(np.flatnonzero(side)) for side in sides)
                conditions = [_format_categories(each, max_categories) for each in categories]
            else:
                value = self._format_threshold(encoding, threshold)
                conditions = [f"<= {value}", f"> {value}"]
            if threshold == math.inf:
                conditions = ["is present", "is missing"]
            elif feature in self._features_with_missing:
                conditions[0 if tree.missing_go_to_left[node] else 1] += " or missing"
            depth, name = branch.depth + 1, self._feature_names[feature]
            right = int(tree.children_right[node])
            stack.append((Branch(right, depth, name, conditions[1]), child_masks[1]))
            stack.append((Branch(node + 1, depth, name, conditions[0]), child_masks[0]))

    def format_prediction(self, node: int) -> str:
        outputs = self.tree.value[node].tolist()
        if self.classes is not None:
            if self.prediction_kind == "action":
                return self.classes[self.tree.value[node].argmax()]
            return ", ".join(
                f"{self.classes[offset + values.index(max(values))]} ({max(values):.0%})"
                for offset, values in zip(self._class_offsets, outputs, strict=False)
            )
        if self._decimals is None:
            return ", ".join(format_value(value, self._digits) for (value,) in outputs)
        return ", ".join(f"{value:.{self._decimals}f}" for (value,) in outputs)

    def format_weight(self, node: int, has_name: bool = True) -> str:
        return "n = " * has_name + format_value(self.tree.weighted_n_node_samples[node])

    def _format_threshold(self, encoding: Encoding, threshold: float) -> str:
        if not math.isfinite(threshold):
            return str(threshold)
        value = _simplify_threshold(threshold, is_time=encoding.kind != "numbers")
        if encoding.kind == "numbers" and encoding.categories is None and not encoding.origin:
            # Ten digits distinguish close values, and hide the rounding error of a midpoint.
            return f"{value:.10g}" if self._decimals is None else f"{value:.{self._decimals}f}"
        return str(encoding.decode(np.array([value]))[0])


def read_label_depth(label: Any) -> float:
    """Convert the parameter ``label`` to the greatest depth at which values have names."""
    depths = {"all": math.inf, "root": 0, "none": -1}
    return depths[validation.check_choice("label", label, [*depths])]


def _simplify_threshold(threshold: float, is_time: bool) -> float:
    """Replace a threshold on a float32 rounding boundary by the round number just below it."""
    with np.errstate(over="ignore"):
        rounded, above = np.float32(threshold), np.float32(np.nextafter(threshold, np.inf))
    if rounded == above:
        return threshold
    half_day = round(threshold / _SECONDS_PER_HALF_DAY) * _SECONDS_PER_HALF_DAY
    return half_day if is_time and np.float32(half_day) == rounded else float(str(rounded))


def _read_names(parameter: str, names: Any, defaults: list[Any]) -> list[str]:
    if names is not None and len(names) != len(defaults):
        raise ValueError(f"{parameter} must have {len(defaults)} names, not {len(names)}")
    return [str(name) for name in (defaults if names is None else names)]


def _format_categories(categories: Array, max_count: int | None) -> str:
    names = [str(category) for category in categories]
    if max_count is not None and len(names) > max_count:
        names = [*names[: max_count - 1], f"{len(names) - max_count + 1} more"]
    return f"= {names[0]}" if len(names) == 1 else f"in {{{', '.join(names)}}}"


def export_text(
    decision_tree: Any,
    *,
    feature_names: Any = None,
    class_names: Any = None,
    max_depth: int | None = 10,
    spacing: int = 3,
    decimals: int | None = None,
    show_weights: bool = False,
) -> str:
    """Return a tree's rules as indented text, down to ``max_depth``.

    Each leaf shows its prediction and the total weight ``n`` of its training rows. The feature and
    class names default to those of the fit. ``show_weights`` adds the weight of each class.
    """
    formatter = TreeFormatter(decision_tree, "export_text", feature_names, class_names, decimals)
    max_depth = validation.check_optional_integer("max_depth", max_depth, minimum=0)
    indent, dash = ("|" + mark * validation.check_integer("spacing", spacing) for mark in " -")
    tree, lines = formatter.tree, []
    for node, depth, feature, condition in formatter.iterate_branches(max_depth):
        line = f"{indent * (depth - 1)}{dash} {feature} {condition}" if depth else "All rows"
        is_leaf = tree.feature[node] < 0
        if is_leaf or depth == max_depth:
            line += f": {formatter.format_prediction(node)}, {formatter.format_weight(node)}"
            if show_weights and formatter.prediction_kind == "class":
                weights = tree.value[node].ravel() * tree.weighted_n_node_samples[node]
                line += f" [{', '.join(map(format_value, weights))}]"
            lines.append(line + ("" if is_leaf else ", split further"))
        elif depth:
            lines.append(line)
    return "\n".join(lines) + "\n"
