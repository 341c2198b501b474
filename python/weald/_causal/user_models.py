"""Cross-fitting a scikit-learn estimator that the user passed as a nuisance model."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import has_fit_parameter

from weald._causal.treatment import MAX_ARMS
from weald._data.sample_design import SampleDesign
from weald._data.training import TrainingSet
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import warn_user

_FOLD_COUNT = 5


@dataclass(frozen=True)
class UserModel:
    model: Any
    #: The name of the parameter, such as "model_y", for messages.
    name: str
    #: The features and controls, without any encoding.
    table: Any
    data: TrainingSet

    def predict_held_out(self, values: FloatArray, arms: list[Any] | None, seed: int) -> FloatArray:
        """Predict ``values`` out of fold. If there are ``arms``, its columns are indicators."""
        # Weights and clusters are passed by name, which metadata routing would reject.
        with config_context(enable_metadata_routing=False):
            if _is_frozen(self.model):
                predictions = self._predict_frozen(values.shape, arms)
            else:
                blocks = [values] if arms and is_classifier(self.model) else values.T[:, :, None]
                predictions = np.hstack([self._cross_fit(block, seed) for block in blocks])
        if not np.isfinite(predictions).all():
            raise ValueError(f"{self.name} predicted NaN or infinity")
        return predictions

    def _predict_frozen(self, shape: tuple[int, ...], arms: list[Any] | None) -> FloatArray:
        """Convert the predictions of a model that was fitted on the original values or labels."""
        model, (row_count, column_count) = self.model, shape
        if not is_classifier(model):
            predictions = np.reshape(model.predict(self.table), (row_count, -1))
            if arms is not None and column_count == 1 and not isinstance(arms[0], str):
                predictions = (predictions - arms[0]) / (arms[1] - arms[0])
        elif arms is None:
            predictions = (model.predict_proba(self.table) @ model.classes_.astype(float))[:, None]
        elif set(classes := model.classes_.tolist()) != set(arms):
            raise ValueError(f"{self.name} has the classes {classes}, but the arms are {arms}")
        else:
            predictions = model.predict_proba(self.table)[:, [*map(classes.index, arms[1:])]]
        if predictions.shape != shape:
            raise ValueError(
                f"{self.name} must predict {column_count} columns, not {predictions.shape[1]}"
            )
        return predictions

    def _cross_fit(self, values: FloatArray, seed: int) -> FloatArray:
        """Predict each fold with a clone that is fitted on the other folds."""
        design, rng = SampleDesign.from_training_set(self.data), np.random.default_rng(seed)
        folds = design.assign_folds(_FOLD_COUNT, rng)
        target: Array = values[:, 0]
        if is_classifier(self.model):
            # Reversing the columns numbers the classes in the order of the arms.
            classes, codes = np.unique(values[:, ::-1], axis=0, return_inverse=True)
            if len(classes) > MAX_ARMS:
                raise ValueError(f"{self.name} is a classifier, but its target is continuous")
            target = codes.ravel()
        params = self.model.get_params().items()
        unseeded = [key for key, value in params if key.endswith("random_state") and value is None]
        predictions = np.empty_like(values)
        for fold in np.unique(folds):
            train = np.flatnonzero(design.is_used & (folds != fold))
            test = np.flatnonzero(folds == fold)
            seeds = {key: int(rng.integers(2**31)) for key in unseeded}
            model = clone(self.model).set_params(**seeds)
            fit_params = self._make_fit_params(train, design.weights[train])
            try:
                model.fit(_safe_indexing(self.table, train), target[train], **fit_params)
            except (TypeError, ValueError) as error:
                error.add_note(f"This is from {self.name}, which gets the table with no encoding.")
                raise
            X_test = _safe_indexing(self.table, test)
            if is_classifier(model):
                predictions[test] = model.predict_proba(X_test) @ classes[model.classes_, ::-1]
            else:
                predictions[test] = np.reshape(model.predict(X_test), (-1, 1))
        return predictions

    def _make_fit_params(self, train: Array, weights: FloatArray) -> dict[str, Any]:
        (prefix, model), params = _find_final_step(self.model), {}
        if self.data.clusters is not None and has_fit_parameter(model, "clusters"):
            params[f"{prefix}clusters"] = self.data.clusters[train]
        if np.ptp(weights) > 0 and has_fit_parameter(model, "sample_weight"):
            params[f"{prefix}sample_weight"] = weights / weights.mean()
        elif np.ptp(weights) > 0:
            warn_user(f"{self.name} takes no sample_weight, so it is fitted unweighted")
        return params


def needs_raw_target(model: Any) -> bool:
    """Return whether a nuisance model can predict only an untransformed variable."""
    return hasattr(model, "fit") and (is_classifier(model) or _is_frozen(model))


def _is_frozen(model: Any) -> bool:
    return isinstance(_find_final_step(model)[1], FrozenEstimator)


def _find_final_step(model: Any) -> tuple[str, Any]:
    """Return the prefix of fit parameters for the last step of nested pipelines, and that step."""
    prefix = ""
    while isinstance(model, Pipeline):
        prefix, model = f"{prefix}{model.steps[-1][0]}__", model[-1]
    return prefix, model


def concatenate_tables(X: Any, controls: Any = None) -> Any:
    """Return one table that supports row indexing, from the same library as ``X``."""
    if sparse.issparse(X) or sparse.issparse(controls):
        parts = [sparse.csr_array(part) for part in (X, controls) if part is not None]
        return sparse.hstack(parts, "csr")
    if controls is None:
        return X
    frame, control_frame = (nw.from_native(table, pass_through=True) for table in (X, controls))
    if not isinstance(frame, nw.DataFrame):
        return np.column_stack([X, controls])
    if not isinstance(control_frame, nw.DataFrame):
        columns = {f"control{i}": values for i, values in enumerate(np.transpose(controls))}
        control_frame = nw.from_dict(columns, backend=frame.implementation)
    elif control_frame.implementation != frame.implementation:
        control_frame = nw.from_arrow(control_frame, backend=frame.implementation)
    # scikit-learn rejects a table in which only some column names are strings.
    frame = frame.rename({name: str(name) for name in frame.columns})
    for column in control_frame.iter_columns():
        name = str(column.name)
        while name in frame.columns:
            name += "_control"
        frame = frame.with_columns(column.alias(name))
    return frame.to_native()
