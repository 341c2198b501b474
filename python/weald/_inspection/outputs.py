"""Selecting one of a model's classes or outputs."""

from typing import Any


def find_output(output: Any, labels: list[Any]) -> int:
    """Return the index of the label ``output``. If all labels are text, it may be an index."""
    if output in labels:
        return labels.index(output)
    if all(isinstance(label, str) for label in labels) and output in range(len(labels)):
        return int(output)
    raise ValueError(f"output must be one of {labels}, not {output!r}")


def select_outputs(labels: list[Any], output: Any, are_classes: bool) -> slice:
    """Select ``output``. The default is the second of two classes, or else all outputs."""
    if output is not None:
        return slice(start := find_output(output, labels), start + 1)
    return slice(1 if are_classes and len(labels) == 2 else 0, None)
