"""Adapting thresholds to scikit-learn, which rounds its inputs to float32.

The core puts a threshold on a float32 rounding boundary wherever it can, and rounding then moves
no input across it. Any other threshold *needs float64*: it separates values that float32 merges,
or it is from a format 1 model file. A column with such a threshold is rounded by a lookup table
instead, to the float32 that represents the next threshold.
"""

from functools import partial
from itertools import groupby
from operator import methodcaller
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from weald._export.layout import ColumnLayout, NodeTable
from weald._utils.typing import Array, FloatArray

_MAX_FLOAT32 = float(np.finfo(np.float32).max)


def narrow_thresholds(layout: ColumnLayout) -> tuple[list[NodeTable], ColumnTransformer | None]:
    """Return trees with float32 thresholds, and any step that must round their input."""
    trees = layout.build_node_tables()
    features = np.concatenate([tree.feature for tree in trees])
    thresholds = np.concatenate([tree.threshold for tree in trees])
    # An infinite threshold separates missing values from all others, in any precision.
    is_finite = np.isfinite(thresholds)
    narrowed = np.where(is_finite, _round_down(thresholds), thresholds)
    with np.errstate(over="ignore"):
        needs_float64 = np.float32(thresholds) == np.float32(np.nextafter(thresholds, np.inf))
    steps = {}
    for column in np.intersect1d(
        features[needs_float64 & is_finite], layout.list_numeric_columns()
    ):
        nodes = np.flatnonzero((features == column) & is_finite)
        distinct, inverse = np.unique(thresholds[nodes], return_inverse=True)
        # The extra entry represents the inputs above every threshold.
        table = _make_increasing(_round_down(np.append(distinct, distinct[-1])))
        if not np.isfinite(table).all():
            raise ValueError("scikit-learn reads float32, which cannot hold the values of X")
        narrowed[nodes] = table[inverse]
        steps[int(column)] = _make_lookup(distinct, table)
    parts = np.split(narrowed, np.cumsum([len(tree.right) for tree in trees])[:-1])
    trees = [tree._replace(threshold=part) for tree, part in zip(trees, parts, strict=True)]
    return trees, _join_columns(steps, layout.column_count) if steps else None


def _round_down(values: FloatArray) -> Array:
    nearest = values.clip(-_MAX_FLOAT32, _MAX_FLOAT32).astype(np.float32)
    with np.errstate(over="ignore"):
        return np.where(nearest > values, np.nextafter(nearest, -np.inf), nearest)


def _make_increasing(values: Array) -> Array:
    """Make sorted float32 values strictly increasing, by the smallest possible increments."""
    # Adjacent floats map to consecutive integers, which are made to increase and mapped back.
    magnitudes = np.abs(values).view(np.int32).astype(np.int64)
    offsets = np.arange(len(values))
    ordinals = (
        np.maximum.accumulate(np.where(values < 0, -magnitudes, magnitudes) - offsets) + offsets
    )
    return np.sign(ordinals).astype(np.float32) * np.abs(ordinals).astype(np.int32).view(np.float32)


def _make_lookup(thresholds: FloatArray, table: Array) -> Any:
    # NaN sorts after infinity, so it selects the last entry of the table.
    steps = [
        partial(np.searchsorted, np.append(thresholds, np.inf)),
        partial(np.take, np.append(table, np.float32(np.nan))),
        methodcaller("reshape", -1, 1),
    ]
    return make_pipeline(*map(FunctionTransformer, steps))


def _join_columns(steps: dict[int, Any], column_count: int) -> ColumnTransformer:
    """Apply each step to its column, and keep all columns in their order."""
    blocks: list[Any] = []
    for has_step, run in groupby(range(column_count), steps.__contains__):
        columns = list(run)
        if has_step:
            blocks += [(f"x{column}", steps[column], column) for column in columns]
        else:
            blocks.append((f"x{columns[0]}", "passthrough", columns))
    return ColumnTransformer(blocks).fit(np.zeros((1, column_count)))
