"""Type checks on parameters. The core checks the ranges of the values that it receives."""

import sys
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def check_integer(name: str, value: Any, *, minimum: int = 1) -> int:
    # The test of the exact type is much faster, and every prediction checks its parameters.
    if type(value) is int and minimum <= value <= sys.maxsize:
        return value
    if not is_integer(value):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value}")
    return min(int(value), sys.maxsize)


def check_optional_integer(name: str, value: Any, *, minimum: int = 1) -> int | None:
    return None if value is None else check_integer(name, value, minimum=minimum)


def check_number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


def check_confidence_level(level: Any) -> float:
    if not 0 < check_number("level", level) < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level}")
    return float(level)


def check_quantiles(name: str, values: Any) -> list[float]:
    if not (quantiles := [check_number(name, value) for value in np.atleast_1d(values).tolist()]):
        raise ValueError(f"{name} is empty")
    return quantiles


def check_bool(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_choice(name: str, value: Any, choices: Sequence[Any], other_type: str = "") -> Any:
    """Return the matching choice. ``other_type`` names another accepted type, for the message."""
    if type(value) is str and value in choices:
        return value
    is_scalar = value is None or np.isscalar(value)
    if not is_scalar or value not in choices:
        prefix = f"{other_type}, or " if other_type else ""
        expected = f"{prefix}one of {', '.join(map(repr, choices))}"
        actual = repr(value) if is_scalar else f"a {type(value).__name__}"
        raise ValueError(f"{name} must be {expected}, not {actual}")
    return choices[choices.index(value)]


def check_size(name: str, value: Any) -> dict[str, float]:
    """Interpret an integer as a count, and any other number as a fraction."""
    if is_integer(value):
        return {"count": check_integer(name, value)}
    return {"fraction": check_number(name, value)}


def check_count(
    name: str, value: Any, total: int, to_integer: Callable[[float], int], minimum: int = 1
) -> int:
    """Read a count, or a fraction of ``total``, which is rounded and raised to ``minimum``."""
    if is_integer(value):
        return check_integer(name, value)
    if not 0 < (fraction := check_number(name, value)) <= 1:
        raise ValueError(f"{name} must be an integer, or a fraction in (0, 1], not {value}")
    return max(minimum, to_integer(fraction * total))


def draw_seed(random_state: Any) -> int:
    if is_integer(random_state):
        check_integer("random_state", random_state, minimum=0)
        return int(random_state) % 2**64
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**63))
    if random_state is not None and not isinstance(random_state, np.random.RandomState):
        raise TypeError(
            f"random_state must be an integer, a generator or None, not {random_state!r}"
        )
    return int(check_random_state(random_state).randint(2**63, dtype=np.int64))
