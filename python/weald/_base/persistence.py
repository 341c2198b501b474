"""Estimators as model files. A pickle contains the same bytes.

The core stores what prediction needs: the schema, the trees and the ensemble. This module stores
the rest, parameters and fitted attributes, in the file's JSON *estimator document*.
"""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator

from weald import _core
from weald._base.fitted_state import FittedState
from weald._base.format_schema import RECORD_FIELDS, check_field_names, check_field_types
from weald._base.serialization import IndexedObjects, ValueEncoder, decode_json
from weald._base.sklearn_objects import (
    add_missing_sklearn_params,
    describe_sklearn_object,
    is_unfitted_sklearn_estimator,
    rebuild_sklearn_object,
)
from weald._data.schema import Schema
from weald._utils.records import SERIALIZABLE_CLASSES, serializable
from weald._utils.results import Result
from weald._utils.runtime import Runtime
from weald._utils.warnings import warn_user

#: For each earlier format, a function from a file's models to decoders for its obsolete tags.
MIGRATIONS: dict[int, Callable[[list[Any]], dict[str, Callable[[Any], Any]]]] = {}


@serializable
@dataclass(frozen=True)
class UnsavedParameter:
    """Replaces a parameter that a file cannot contain, or that loading cannot rebuild."""

    description: str


def load(path: str | os.PathLike[str]) -> Any:
    """Read an estimator that ``save`` wrote. Unlike unpickling, this runs no code from the file.

    Raises ValueError if the file is damaged, or was written by a newer version of weald.
    """
    _core.check_memory("the model file", [Path(path).stat().st_size])
    return deserialize_estimator(Path(path).read_bytes(), [])


def save_estimator(estimator: Any, path: str | os.PathLike[str]) -> None:
    file = _EstimatorEncoder(is_pickling=False).encode_file(estimator)
    with Runtime(1, "auto", "Saving") as runtime:
        _core.save(file, os.path.realpath(path), runtime)


def serialize_estimator(estimator: Any) -> tuple[bytes, list[Any]]:
    """Return the contents of a model file, and the objects that pickle must store beside it."""
    encoder = _EstimatorEncoder(is_pickling=True)
    with Runtime(1, False, "") as runtime:
        return _core.serialize(encoder.encode_file(estimator), runtime), list(encoder.pickled)


def deserialize_estimator(contents: bytes, pickled: list[Any]) -> Any:
    add_missing_sklearn_params(pickled)
    with Runtime(1, "auto", "Loading") as runtime:
        version, (document, arrays, forests, models) = _core.deserialize(contents, runtime)
    if not document:
        raise ValueError("this model file was written from Rust, and has no Python estimator")
    notes: list[str] = []

    def decode_sklearn_object(name: str, params: dict[str, Any] | None) -> Any:
        value, note = rebuild_sklearn_object(name, params)
        notes.extend([note] if note else [])
        return UnsavedParameter(name) if value is None else value

    decoders: dict[str, Callable[[Any], Any]] = {
        "estimator": lambda content: build_estimator(*content),
        "record": lambda content: build_record(*content),
        "sklearn": lambda content: decode_sklearn_object(*content),
        "forest": forests.__getitem__,
        "model": models.__getitem__,
        "other": pickled.__getitem__,
    }
    if version in MIGRATIONS:
        decoders |= MIGRATIONS[version](models)
    try:
        estimator = decode_json(document, arrays, decoders)
        if not isinstance(estimator, Result):
            estimator._get_state()
    except MemoryError, ImportError:
        raise
    except Exception as error:
        raise ValueError(f"the model file is damaged: invalid metadata ({error!r})") from error
    for note in notes:
        warn_user(f"{note}; the loaded model predicts as before, but a new fit may differ")
    return estimator


def build_estimator(
    name: str, state: Any, params: dict[str, Any], attributes: dict[str, Any]
) -> Any:
    """A parameter that the file lacks gets its default. ``attributes`` were added by the user."""
    estimator = SERIALIZABLE_CLASSES[name](**params)
    if not isinstance(state, estimator._state_class | None):
        raise ValueError(f"a {name} cannot have a {type(state).__name__}")
    if state is not None:
        estimator._state = state
    vars(estimator).update({k: v for k, v in attributes.items() if not hasattr(estimator, k)})
    return estimator


def build_record(name: str, fields: dict[str, Any]) -> Any:
    check_field_names(name, fields)
    check_field_types(name, fields, {})
    if not issubclass(cls := SERIALIZABLE_CLASSES[name], FittedState):
        return cls(**fields)
    core_schema, groups, predictor = fields.pop("model")
    schema = Schema.from_core(core_schema, fields.pop("columns"))
    state = cls(schema=schema, predictor=predictor, **fields)
    if len(state.get_output_labels()) != sum(len(labels) for _, labels in groups):
        raise ValueError(f"the labels in {name} do not match the model's outputs")
    return state


def _get_serializable_class(estimator: Any) -> Any:
    """A user's subclass is saved as the class that it extends."""
    return next(cls for cls in type(estimator).__mro__ if cls in SERIALIZABLE_CLASSES.values())


class _EstimatorEncoder(ValueEncoder):
    def __init__(self, is_pickling: bool) -> None:
        super().__init__()
        self.is_pickling = is_pickling
        self.forests, self.models, self.pickled = (IndexedObjects() for _ in range(3))

    def encode_file(self, estimator: Any) -> Any:
        encode = self._encode_record if isinstance(estimator, Result) else self._encode_estimator
        document = encode(estimator)
        text = json.dumps(document, allow_nan=False, separators=(",", ":"))
        _core.check_memory("serializing the model", [sum(array.nbytes for array in self.arrays)])
        return text, [array.tobytes() for array in self.arrays], self.forests, self.models

    def encode_object(self, value: Any) -> Any:
        if isinstance(value, _core.Forest | _core.BoostedTrees):
            return {"forest": self.forests.add(value)}
        if type(value) in SERIALIZABLE_CLASSES.values():
            is_estimator = isinstance(value, BaseEstimator)
            return self._encode_estimator(value) if is_estimator else self._encode_record(value)
        # scikit-learn's own pickles may not load in its next release, so names are preferred.
        if self.is_pickling and not is_unfitted_sklearn_estimator(value):
            return {"other": self.pickled.add(value)}
        if description := describe_sklearn_object(value):
            return {"sklearn": self.encode([*description])}
        if (encoded := self.encode_equivalent(value)) is not None:
            return encoded
        if not (callable(value) or hasattr(value, "fit") or hasattr(value, "bit_generator")):
            raise TypeError(
                f"a model file cannot hold the label or parameter {value!r}; use pickle"
            )
        warn_user(
            f"a model file holds no code, so the parameter {value!r} is omitted; the loaded model "
            "predicts as this one does, but the parameter must be set again before another fit"
        )
        return self.encode(UnsavedParameter(repr(value)))

    def _encode_estimator(self, estimator: Any) -> Any:
        # The state comes first, so that its model is the first in the file.
        state = self.encode(estimator._state)
        cls = _get_serializable_class(estimator)
        params = {each.name: getattr(estimator, each.name) for each in fields(cls)}
        added = {k: v for k, v in vars(estimator).items() if k != "_state" and k not in params}
        if self.is_pickling and added:
            attributes = {"other": self.pickled.add(added)}
        else:
            # By scikit-learn's convention, a trailing underscore marks a result of fitting.
            attributes = self.encode({k: v for k, v in added.items() if k.endswith("_")})
        return {"estimator": [cls.__name__, state, self.encode(params), attributes]}

    def _encode_record(self, record: Any) -> Any:
        name, values, reference = type(record).__name__, vars(record), {}
        if isinstance(record, FittedState):
            schema, columns = record.schema.to_core()
            model = schema, record.get_output_groups(), record.predictor
            values, reference = values | {"columns": columns}, {"model": self.models.add(model)}
        pairs = [
            [field, reference if field == "model" else self.encode(values[field])]
            for field in RECORD_FIELDS[name]
        ]
        return {"record": [name, {"dict": pairs}]}
