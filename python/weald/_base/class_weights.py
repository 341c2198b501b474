"""Converting ``class_weight`` to row weights."""

from typing import Any

import numpy as np

from weald import _core
from weald._utils import validation
from weald._utils.typing import Array, FloatArray


def apply_class_weight(
    class_weight: Any, sample_weight: FloatArray | None, classes: list[Array], y: Array
) -> FloatArray:
    """Multiply ``sample_weight`` by the weight of each row's class in each output of ``y``."""
    is_balanced = not isinstance(class_weight, dict | list)
    if is_balanced:
        choices = ("balanced", "balanced_subsample")
        validation.check_choice("class_weight", class_weight, choices, "a dict")
    else:
        class_weight = [class_weight] if isinstance(class_weight, dict) else class_weight
        if len(class_weight) != len(classes):
            raise ValueError("class_weight needs a dict for each output of y")
    weights = sample_weight = _rescale(np.ones(len(y)) if sample_weight is None else sample_weight)
    for output, (labels, column) in enumerate(zip(classes, y.T, strict=True)):
        if is_balanced:
            factors = _core.balance_class_weights(column, len(labels), sample_weight)
            np.divide(factors, sample_weight, factors, where=sample_weight > 0)
        else:
            factors = _read_class_factors(class_weight[output], labels.tolist())[column]
        weights = _rescale(weights * _rescale(factors))
    return weights


def _rescale(weights: FloatArray) -> FloatArray:
    """Keep the scale of the weights, unless a product of several could overflow or underflow."""
    return weights if 1e-100 < weights.max() < 1e100 else weights / (weights.max() or 1)


def _read_class_factors(class_weight: Any, labels: list[Any]) -> FloatArray:
    if not isinstance(class_weight, dict):
        raise TypeError("class_weight needs a dict for each output of y")
    # A class may be absent from one fold of the data, so only a mismatch both ways is an error.
    omitted = [label for label in labels if label not in class_weight]
    if omitted and (unknown := [label for label in class_weight if label not in labels]):
        raise ValueError(f"class_weight names classes that y lacks, {unknown}, and omits {omitted}")
    values = [class_weight.get(label, 1) for label in labels]
    factors = np.array([validation.check_number("class_weight", value) for value in values])
    if not (np.isfinite(factors).all() and factors.min() >= 0 and factors.max() > 0):
        raise ValueError("class_weight must be finite, not negative and not all zero")
    return factors
