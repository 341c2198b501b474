"""Validating the records of a model file against `format.json`.

That file gives each field's type: ``any``, ``null``, ``bool``, ``int``, ``float``, ``str``,
``Forest``, ``BoostedTrees``, a record's name, ``list[T]``, ``dict[T]`` (for any keys), an array
such as ``float(row, treatment)``, or alternatives separated by ``|``. Within one fitted state,
array axes of the same name have the same length; ``_`` is any length.
"""

import json
import re
from collections.abc import Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from weald import _core
from weald._utils.records import SERIALIZABLE_CLASSES

#: The fields of each record, with their types.
RECORD_FIELDS: dict[str, dict[str, str]] = json.loads(
    Path(__file__).with_name("format.json").read_text()
)
_SCALAR_TYPES: dict[str, Any] = {
    "any": object,
    "null": type(None),
    "bool": bool | np.bool_,
    "int": Integral,
    "float": Real,
    "str": str,
    "Forest": _core.Forest,
    "BoostedTrees": _core.BoostedTrees,
    "Estimator": BaseEstimator,
}
_DTYPE_KINDS = {"any": "biufSUmMO", "bool": "b", "int": "iu", "float": "f"}
_COMPOUND_TYPE = re.compile(r"(\w+)([\[(])(.*).")


def check_field_names(record: str, fields: Mapping[str, Any]) -> None:
    expected = RECORD_FIELDS[record].keys()
    if fields.keys() != expected:
        raise ValueError(f"{record} has missing or unknown fields: {fields.keys() ^ expected}")


def check_field_types(record: str, fields: Mapping[str, Any], lengths: dict[str, int]) -> None:
    """``lengths`` holds the axis lengths that are known so far, and is updated."""
    for name, expected in RECORD_FIELDS[record].items():
        if not any(_has_type(fields[name], each, lengths) for each in expected.split(" | ")):
            raise ValueError(f"{record}.{name} must be {expected}")


def _has_type(value: Any, expected: str, lengths: dict[str, int]) -> bool:
    if expected in RECORD_FIELDS:
        if is_match := type(value) is SERIALIZABLE_CLASSES[expected]:
            check_field_types(expected, vars(value), lengths)
        return is_match
    if not (match := _COMPOUND_TYPE.fullmatch(expected)):
        return isinstance(value, _SCALAR_TYPES[expected])
    name, bracket, argument = match.groups()
    if bracket == "[":
        items = value.values() if isinstance(value, dict) else value
        is_container = isinstance(value, dict if name == "dict" else list | tuple)
        return is_container and all(_has_type(item, argument, lengths) for item in items)
    axes = argument.split(", ")
    if not (isinstance(value, np.ndarray) and value.ndim == len(axes)):
        return False
    return value.dtype.kind in _DTYPE_KINDS[name] and all(
        axis == "_" or lengths.setdefault(axis, length) == length
        for axis, length in zip(axes, value.shape, strict=True)
    )
