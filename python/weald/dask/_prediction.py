"""Predicting a Dask collection, one partition in each task."""

import copy
from typing import Any

import dask
import dask.array
import numpy as np
import pandas
from sklearn.base import is_classifier

from weald._base.estimator import get_fitted_model
from weald._base.fitted_state import FittedState


def predict(model: Any, X: Any, method: str = "predict", **options: Any) -> Any:
    """Predict a Dask DataFrame or Array lazily, partition by partition.

    An Array gives an Array. A DataFrame gives a Series with the same index, or a DataFrame if each
    row has several values. ``method`` can name any method that returns an array, such as
    "predict_proba" or "predict_interval", and ``options`` are passed to that method.
    """
    model, _ = get_fitted_model(model, FittedState, "predict", "a tree or forest")
    if not dask.is_dask_collection(X):
        raise TypeError("X must be a Dask DataFrame or Array; for any other, call model.predict")
    # Dask runs a task on each of its threads, so each task uses only one.
    model = copy.copy(model).set_params(n_jobs=1, progress=False)
    delayed_model = dask.delayed(model, traverse=False)
    if not isinstance(X, dask.array.Array):
        meta = _predict_frame(X._meta, model, method, options)
        return X.map_partitions(_predict_frame, delayed_model, method, options, meta=meta)
    X = X.rechunk({1: -1})
    meta = _predict_array(np.empty((0, X.shape[1]), X.dtype), model, method, options)
    axes = dict(zip("klm", meta.shape[1:], strict=False))
    operands = (X, "ij", delayed_model, None, method, None, options, None)
    return dask.array.blockwise(
        _predict_array, ("i", *axes), *operands, new_axes=axes, concatenate=True, meta=meta
    )


def _predict_array(X: Any, model: Any, method: str, options: dict[str, Any]) -> Any:
    values = getattr(model, method)(X, **options)
    if not isinstance(values, np.ndarray):
        raise TypeError(f"{method} does not return one array for this model")
    return values


def _predict_frame(X: Any, model: Any, method: str, options: dict[str, Any]) -> Any:
    values = _predict_array(X, model, method, options)
    if values.ndim == 1:
        # pandas cannot infer the dtype of text labels from an empty partition.
        dtype = pandas.Series(model.classes_ if is_classifier(model) else values).dtype
        return pandas.Series(values, X.index, dtype, name="prediction")
    return pandas.DataFrame(values, X.index, model.classes_ if "proba" in method else None)
