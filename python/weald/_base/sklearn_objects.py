"""scikit-learn's estimators and metrics as parameters, saved by name so that they outlive it."""

import inspect
from functools import cache
from typing import Any

from sklearn import metrics
from sklearn.utils import all_estimators


@cache
def list_sklearn_objects() -> dict[str, Any]:
    """Return the estimator classes and metric functions of the installed version, by name."""
    scores = [name for name in metrics.__all__ if name.endswith(("_score", "_error", "_loss"))]
    return dict(all_estimators()) | {name: getattr(metrics, name) for name in scores}


def describe_sklearn_object(value: Any) -> tuple[str, dict[str, Any] | None] | None:
    """Return the name and any parameters that rebuild ``value``, if it is scikit-learn's."""
    if not str(getattr(value, "__module__", "")).startswith("sklearn"):
        return None
    name = getattr(value, "__name__", type(value).__name__)
    # A frozen estimator consists of its fit, which a name and parameters cannot rebuild.
    if list_sklearn_objects().get(name) is type(value) and name != "FrozenEstimator":
        return name, value.get_params(deep=False)
    return (name, None) if list_sklearn_objects().get(name) is value else None


def is_unfitted_sklearn_estimator(value: Any) -> bool:
    _, params = describe_sklearn_object(value) or (None, None)
    return params is not None and vars(value).keys() == params.keys()


def rebuild_sklearn_object(name: str, params: dict[str, Any] | None) -> tuple[Any, str]:
    """Invert `describe_sklearn_object`. Returns the object or None, and a note of any loss."""
    value = list_sklearn_objects().get(name)
    if value is None:
        return None, f"the installed scikit-learn has no {name}"
    if params is None or not isinstance(value, type):
        return value, ""
    accepted = inspect.signature(value).parameters
    try:
        estimator = value(**{key: params[key] for key in params if key in accepted})
    except TypeError as error:
        return None, f"the installed scikit-learn cannot rebuild {name}: {error}"
    # By the time that a parameter is removed, its default is one of these values.
    dropped = {
        key: param
        for key, param in params.items()
        if key not in accepted and not (param is None or str(param) in ("deprecated", "warn"))
    }
    return estimator, f"the installed {name} does not take {dropped}" if dropped else ""


def add_missing_sklearn_params(value: Any) -> None:
    """Give estimators that an older scikit-learn pickled the defaults of newer parameters."""
    if isinstance(value, list | tuple):
        for item in value:
            add_missing_sklearn_params(item)
    elif list_sklearn_objects().get(type(value).__name__) is type(value):
        for name, parameter in inspect.signature(type(value)).parameters.items():
            add_missing_sklearn_params(vars(value).setdefault(name, parameter.default))
