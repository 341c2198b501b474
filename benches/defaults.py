"""Each library's default model, with the input preprocessed as its documentation recommends."""

from typing import Any

import numpy as np
import pandas as pd
from datasets import encode_features
from harness import run_r_script, time_call
from sklearn import ensemble

Table = pd.DataFrame
#: The test predictions or class probabilities, and the fit time in seconds.
FitResult = tuple[np.ndarray, float]


def fit_predict(model: Any, X: Any, y: np.ndarray, X_test: Any) -> FitResult:
    seconds = time_call(lambda: model.fit(X, y), time_budget=0.1)[0]
    return getattr(model, "predict_proba", model.predict)(X_test), seconds


def make_sklearn_forest(is_classification: bool) -> Any:
    if is_classification:
        return ensemble.RandomForestClassifier(n_jobs=-1, random_state=0)
    return ensemble.RandomForestRegressor(n_jobs=-1, random_state=0)


def run_sklearn(X: Table, y: np.ndarray, X_test: Table, is_classification: bool) -> FitResult:
    encoded = encode_features(pd.concat([X, X_test]), impute=False)
    model = make_sklearn_forest(is_classification)
    return fit_predict(model, encoded[: len(X)], y, encoded[len(X) :])


def run_ranger(X: Table, y: np.ndarray, X_test: Table, is_classification: bool) -> FitResult:
    encoded = encode_features(pd.concat([X, X_test]))
    arrays = {"X": encoded[: len(X)], "y": y, "X_test": encoded[len(X) :]}
    results = run_r_script("ranger_default.R", arrays, is_classification=int(is_classification))
    predictions = results["predictions"]
    if is_classification:
        predictions = predictions.reshape(-1, len(X_test)).T
    return predictions, results["fit"][0]


def run_ydf(X: Table, y: np.ndarray, X_test: Table, is_classification: bool) -> FitResult:
    import ydf

    task = ydf.Task.CLASSIFICATION if is_classification else ydf.Task.REGRESSION
    learner = ydf.RandomForestLearner(label="target", task=task, compute_oob_performances=False)
    table = _stringify_categories(X).assign(target=y)
    seconds, model = time_call(lambda: learner.train(table, verbose=0), time_budget=0.1)
    predictions = model.predict(_stringify_categories(X_test))
    if not is_classification:
        return predictions, seconds
    if predictions.ndim == 1:
        predictions = np.column_stack([1 - predictions, predictions])
    return predictions[:, np.argsort(np.array(model.label_classes(), int))], seconds


def _stringify_categories(X: Table) -> Table:
    names = X.select_dtypes(exclude=["number", "bool"]).columns
    strings = {name: "v" + X[name].astype(str).fillna("") for name in names}
    return X.assign(**strings).astype(dict.fromkeys(names, object))


FORESTS = {"scikit-learn": run_sklearn, "ranger": run_ranger, "YDF": run_ydf}
