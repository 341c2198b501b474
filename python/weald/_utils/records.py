"""The registry of classes that a model file may contain."""

from dataclasses import dataclass, field
from typing import dataclass_transform

#: By record name. `_base/format.json` declares the fields of each record that is not an estimator.
SERIALIZABLE_CLASSES: dict[str, type] = {}


def serializable[T: type](cls: T) -> T:
    """Allow model files to contain instances of ``cls``."""
    SERIALIZABLE_CLASSES[cls.__name__] = cls
    return cls


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def define_record[T](cls: type[T]) -> type[T]:
    """Make a frozen dataclass that model files may contain."""
    return serializable(dataclass(cls, frozen=True, eq=False))
