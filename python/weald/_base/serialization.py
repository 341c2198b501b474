"""Labels, parameters and arrays as tagged JSON.

A value that JSON lacks is an object with one key, its tag. Decoding creates only the types that
have a tag, so it runs no code from a file.
"""

import datetime as dt
import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np

from weald._utils.typing import Array


def _make_random_state(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def _make_generator(state: Any) -> np.random.Generator:
    bit_generator = np.random.PCG64()
    bit_generator.state = state
    return np.random.Generator(bit_generator)


def _make_pandas_label(name: str, arguments: list[Any]) -> Any:
    import pandas

    arguments = [pandas.Timestamp(a) if isinstance(a, dt.datetime) else a for a in arguments]
    return {"Interval": pandas.Interval, "Period": pandas.Period}[name](*arguments)


#: For each tag: the type, its conversion to a simpler value, and the inverse.
_CONVERSIONS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "float": (float, repr, float),
    "tuple": (tuple, list, tuple),
    "set": (set, list, set),
    "dict": (dict, lambda value: [[*item] for item in value.items()], dict),
    "range": (range, lambda value: [value.start, value.stop, value.step], lambda v: range(*v)),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "uuid": (UUID, str, UUID),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, lambda v: [*v.as_integer_ratio()], lambda v: Fraction(v[0], v[1])),
    "datetime": (dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "date": (dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": (dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "timedelta": (
        dt.timedelta,
        lambda v: [v.days, v.seconds, v.microseconds],
        lambda v: dt.timedelta(*v),
    ),
    "random_state": (
        np.random.RandomState,
        lambda v: v.get_state(legacy=False),
        _make_random_state,
    ),
}
_TAGS = {conversion[0]: tag for tag, conversion in _CONVERSIONS.items()}
_DTYPE = re.compile(r"[<>|][biufSUmM][1-9]\d*(\[\w+\])?")


class IndexedObjects(list[Any]):
    """Objects that are stored outside the JSON, each once, and referred to by index."""

    def __init__(self) -> None:
        self._indices: dict[int, int] = {}

    def add(self, value: Any) -> int:
        if id(value) not in self._indices:
            self._indices[id(value)] = len(self)
            self.append(value)
        return self._indices[id(value)]


class ValueEncoder(ABC):
    def __init__(self) -> None:
        self.arrays = IndexedObjects()

    def encode(self, value: Any) -> Any:
        cls = type(value)
        if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
            return value
        if cls is list:
            return [self.encode(item) for item in value]
        if cls in _TAGS:
            return self._encode_as(cls, value)
        if cls is np.ndarray and _DTYPE.fullmatch(value.dtype.str):
            return {"array": [self.arrays.add(value), value.dtype.str, [*value.shape]]}
        if cls is np.ndarray and value.dtype.kind in "OT" and value.ndim == 1:
            return {"objects": self.encode(value.tolist())}
        if isinstance(value, np.generic) and _DTYPE.fullmatch(np.asarray(value).dtype.str):
            return {"scalar": self.encode(np.asarray(value))}
        return self.encode_object(value)

    @abstractmethod
    def encode_object(self, value: Any) -> Any:
        """Encode a value that has no exact tag."""

    def encode_equivalent(self, value: Any) -> Any:
        """Encode another library's value as its nearest equivalent, or return None."""
        name = type(value).__name__
        if isinstance(value, np.random.Generator):
            state = value.bit_generator.state
            return {"generator": self.encode(state)} if state["bit_generator"] == "PCG64" else None
        if type(value).__module__.startswith("pandas") and name == "Interval":
            return {"pandas": [name, self.encode([value.left, value.right, value.closed])]}
        if type(value).__module__.startswith("pandas") and name == "Period":
            return {"pandas": [name, self.encode([value.start_time, value.freqstr])]}
        for base in dt.datetime, dt.timedelta, dict, tuple:
            if isinstance(value, base):
                return self._encode_as(base, value)
        return self.encode(np.asarray(value).tolist()) if hasattr(value, "__array__") else None

    def _encode_as(self, cls: type, value: Any) -> Any:
        return {_TAGS[cls]: self.encode(_CONVERSIONS[_TAGS[cls]][1](value))}


def decode_json(text: str, arrays: list[bytes], decoders: dict[str, Callable[[Any], Any]]) -> Any:
    """``decoders`` handles the tags that `ValueEncoder.encode_object` wrote."""
    # Several references to one array share its buffer, so they take no more memory.
    buffers = [bytearray(array) for array in arrays]

    def decode_array(index: int, dtype: str, shape: list[int]) -> Array:
        if not _DTYPE.fullmatch(dtype):
            raise ValueError(f"unknown dtype {dtype}")
        return np.frombuffer(buffers[index], dtype).reshape(shape)

    decoders = {tag: conversion[2] for tag, conversion in _CONVERSIONS.items()} | decoders
    decoders["array"] = lambda content: decode_array(*content)
    decoders["objects"] = lambda items: np.fromiter(items, object, len(items))
    decoders["scalar"] = lambda array: array[()]
    decoders["pandas"] = lambda content: _make_pandas_label(*content)
    decoders["generator"] = _make_generator

    def decode_tagged(tagged: dict[str, Any]) -> Any:
        ((tag, content),) = tagged.items()
        # A range is far larger than its text, so no decoder may iterate over one.
        if isinstance(content, range) or (tag == "dict" and {*map(type, content)} - {list}):
            raise ValueError(f"invalid {tag}")
        return decoders[tag](content)

    return json.loads(text, object_hook=decode_tagged)
