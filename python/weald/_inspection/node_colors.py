"""The fill colors of a tree's nodes, for `plot_tree` and `export_graphviz`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from weald._inspection.rules import TreeFormatter
from weald._utils.typing import FloatArray

#: Default colors are mixed with white, so that black text stays legible.
_DEFAULT_SATURATION = 0.6


def choose_node_colors(
    formatter: TreeFormatter,
    nodes: list[int],
    fill_colors: Any,
    get_default_color: Callable[[int], tuple[float, float, float]],
) -> dict[int, FloatArray]:
    """Return RGB values. The hue shows the class, and the saturation its probability.

    In a regression tree, the saturation shows the prediction. Only the first output is used.
    """
    class_count = int(formatter.tree.n_classes[0])
    if fill_colors is None:
        colors = [get_default_color(index) for index in range(class_count)]
    else:
        from matplotlib import colors as color_utils

        if isinstance(fill_colors, str) or len(fill_colors) != class_count:
            raise ValueError(f"fill_colors must be a list of {class_count} colors: {fill_colors!r}")
        colors = [color_utils.to_rgb(color) for color in fill_colors]
    values = formatter.tree.value[nodes, 0]
    maxima = values.max(axis=1)
    low, high = (1 / class_count, 1) if formatter.classes else (maxima.min(), maxima.max())
    saturations = np.clip((maxima - low) / (high - low or 1), 0, 1)
    saturations *= _DEFAULT_SATURATION if fill_colors is None else 1
    mixed = 1 - saturations[:, None] * (1 - np.array(colors)[values.argmax(axis=1)])
    return dict(zip(nodes, mixed, strict=True))
