"""Compare AutoForest with CatBoost and LightGBM, all with their default parameters."""

import argparse
import pickle
import warnings
from typing import Any

import accuracy_data
import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
from datasets import TrainTestSplit
from harness import (
    add_data_option,
    compute_geometric_mean,
    print_header,
    print_row,
    run_parts,
    time_call,
)
from sklearn import metrics
from sklearn.datasets import make_friedman1
from sklearn.model_selection import KFold, cross_val_predict

import weald


def make_auto_forest(is_classification: bool, **params: Any) -> Any:
    model_class = weald.AutoForestClassifier if is_classification else weald.AutoForestRegressor
    return model_class(random_state=0, **params)


def predict_values(model: Any, X: Any) -> np.ndarray:
    return getattr(model, "predict_proba", model.predict)(X)


def compute_losses(predictions: np.ndarray, y: np.ndarray) -> list[float]:
    """Return the MSE and the RMSE or, for probabilities, the Brier score and the log loss."""
    if predictions.ndim == 1:
        mse = metrics.mean_squared_error(y, predictions)
        return [mse, np.sqrt(mse)]
    labels = np.arange(predictions.shape[1])
    brier = metrics.brier_score_loss(y, predictions, labels=labels)
    return [brier, metrics.log_loss(y, predictions, labels=labels)]


def list_text_columns(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude=["number", "bool"]))


def measure_catboost(split: TrainTestSplit, is_classification: bool) -> list[float]:
    """Return the two test losses and the fit time."""
    names = list_text_columns(split.X)
    X, X_test = (
        each.assign(**{name: each[name].astype(object).fillna("").astype(str) for name in names})
        for each in (split.X, split.X_test)
    )
    model_class = catboost.CatBoostClassifier if is_classification else catboost.CatBoostRegressor
    model = model_class(verbose=0, allow_writing_files=False, cat_features=names)
    seconds, _ = time_call(lambda: model.fit(X, split.y), max_runs=1)
    return [*compute_losses(predict_values(model, X_test), split.y_test), seconds]


def measure_auto_forest(split: TrainTestSplit, is_classification: bool) -> list[float]:
    """Like `measure_catboost`, followed by the out-of-bag loss and the model's size in MB."""
    model = make_auto_forest(is_classification)
    seconds, _ = time_call(lambda: model.fit(split.X, split.y), max_runs=1)
    oob = model.oob_decision_function_ if is_classification else model.oob_prediction_
    losses = compute_losses(predict_values(model, split.X_test), split.y_test)
    return [*losses, seconds, compute_losses(oob, split.y)[0], len(pickle.dumps(model)) / 1e6]


def benchmark_accuracy(args: argparse.Namespace) -> None:
    columns = ["Data", "Shape", "Classes", "Loss", "RMSE or log loss", "Fit time", "OOB / test"]
    print_header("AutoForest relative to CatBoost", columns)
    measure_peer, ratios = joblib.Memory(args.cache, verbose=0).cache(measure_catboost), []
    for name in accuracy_data.TUNING if args.tuning else accuracy_data.HELD_OUT:
        is_classification = accuracy_data.is_classification(name)
        splits = list(accuracy_data.iter_splits(name, args.data))
        peer, own = (
            np.mean([measure(split, is_classification) for split in splits], axis=0)
            for measure in (measure_peer, measure_auto_forest)
        )
        ratios.append([*own[:3] / peer, own[3] / own[0]])
        X, y, _, y_test = splits[0]
        shape = f"{len(y) + len(y_test):,} × {X.shape[1]}"
        print_row(name.split("/")[-1], shape, y.max() + 1 if is_classification else "", *ratios[-1])
    print_row("Geometric mean", "", "", *map(compute_geometric_mean, np.transpose(ratios)))
    print_row("Median", "", "", *np.median(ratios, axis=0))


def benchmark_large_table(args: argparse.Namespace) -> None:
    print_header("1,000,000 × 20, relative to CatBoost", ["Task", "Loss", "Fit time", "Model, MB"])
    measure_peer = joblib.Memory(args.cache, verbose=0).cache(measure_catboost)
    matrix, outcome = make_friedman1(1_100_000, 20, noise=1, random_state=0)
    X, size = pd.DataFrame(matrix).add_prefix("x"), 1_000_000
    for task, y in ("Regression", outcome), ("Classification", (outcome > 14).astype(int)):
        arguments = TrainTestSplit(X[:size], y[:size], X[size:], y[size:]), y.dtype.kind == "i"
        peer, own = measure_peer(*arguments), measure_auto_forest(*arguments)
        print_row(task, own[0] / peer[0], own[2] / peer[2], own[4])


def fit_lightgbm(X: pd.DataFrame, y: Any, is_classification: bool, **params: Any) -> Any:
    model_class = lightgbm.LGBMClassifier if is_classification else lightgbm.LGBMRegressor
    return model_class(verbose=-1, n_jobs=1, **params).fit(X, y)


def encode_for_lightgbm(X: pd.DataFrame) -> pd.DataFrame:
    """Replace any ``time`` column by its calendar features, and text by categories."""
    if "time" in X:
        parts = "year", "month", "day", "day_of_week", "day_of_year", "hour"
        derived = {f"time_{part}": getattr(X["time"].dt, part) for part in parts}
        X = X.assign(**derived, time=X["time"].astype("int64"))
    return X.astype(dict.fromkeys(list_text_columns(X), "category"))


def benchmark_forward_splits(args: argparse.Namespace) -> None:
    columns = ["Data", "Rows", "Loss / LightGBM", "Without time=", "Estimated / test", "Coverage"]
    print_header("Predicting the last fifth of the rows", columns)
    ratios = []
    for name in accuracy_data.TIMED_TUNING if args.tuning else accuracy_data.TIMED_HELD_OUT:
        X, y, is_classification = accuracy_data.read_timed_table(name)
        is_test = (X["time"] > X["time"].quantile(0.8)).to_numpy()
        (X_train, y_train), (X_test, y_test) = ((X[rows], y[rows]) for rows in (~is_test, is_test))
        encoded = encode_for_lightgbm(X)
        peer = fit_lightgbm(encoded[~is_test], y_train, is_classification)
        peer_loss = compute_losses(predict_values(peer, encoded[is_test]), y_test)[0]
        model = make_auto_forest(is_classification).fit(X_train, y_train, time=X_train["time"])
        untimed = make_auto_forest(is_classification).fit(X_train, y_train)
        loss, untimed_loss = (
            compute_losses(predict_values(each, X_test), y_test)[0] for each in (model, untimed)
        )
        if is_classification:
            oob = model.oob_decision_function_
            is_covered = model.predict_set(X_test)[np.arange(len(y_test)), y_test]
        else:
            oob, (lower, upper) = model.oob_prediction_, model.predict_interval(X_test).T
            is_covered = (lower <= y_test) & (y_test <= upper)
        is_late = ~np.isnan(oob.reshape(len(oob), -1)[:, 0])
        estimate = compute_losses(oob[is_late], y_train[is_late])[0]
        ratios.append(
            [loss / peer_loss, untimed_loss / peer_loss, estimate / loss, is_covered.mean()]
        )
        print_row(name.split("/")[-1], f"{len(y):,}", *ratios[-1])
    print_row("Geometric mean", "", *map(compute_geometric_mean, np.transpose(ratios)))


def benchmark_criteria(args: argparse.Namespace) -> None:
    print_header("Other criteria", ["Data", "Criterion", "Loss / LightGBM"])
    for name, criterion, objective, power in [
        ("AER/NMES1988", "poisson", "poisson", 1),
        ("AER/NMES1988", "tweedie", "tweedie", 1.5),
        ("modeldata/check_times", "tweedie", "tweedie", 1.5),
        ("AER/CPS1988", "absolute_error", "l1", None),
        ("MASS/Boston", "absolute_error", "l1", None),
        ("california", "absolute_error", "l1", None),
    ]:
        X, y = accuracy_data.read_table(name, args.data)
        is_test, encoded = np.arange(len(y)) % 3 == 0, encode_for_lightgbm(X)
        model = make_auto_forest(False, criterion=criterion).fit(X[~is_test], y[~is_test])
        peer = fit_lightgbm(encoded[~is_test], y[~is_test], False, objective=objective)
        own_loss, peer_loss = (
            metrics.mean_absolute_error(y[is_test], predictions)
            if power is None
            else metrics.mean_tweedie_deviance(y[is_test], predictions, power=power)
            for predictions in (model.predict(X[is_test]), peer.predict(encoded[is_test]))
        )
        print_row(name.split("/")[-1], criterion, own_loss / peer_loss)


def draw_confounded_study(design: str, seed: int) -> tuple[np.ndarray, ...]:
    """Return 1,000 rows of 20 correlated features, a treatment whose effect is 0.5, and y."""
    rng, lags = np.random.default_rng(seed), np.arange(20)
    X = rng.multivariate_normal(np.zeros(20), 0.7 ** np.abs(lags - lags[:, None]), 1000)
    if design == "linear":
        treatment_mean = outcome_mean = X @ (1 / (1 + lags))
    else:
        treatment_mean = X[:, 0] + np.sin(2 * X[:, 2]) + (X[:, 5] > 0)
        outcome_mean = np.tanh(X[:, 0]) + X[:, 2] + X[:, 0] * (X[:, 5] > 0)
    treatment = treatment_mean + rng.normal(size=1000)
    return X, treatment, 0.5 * treatment + outcome_mean + rng.normal(size=1000)


def benchmark_double_machine_learning(args: argparse.Namespace) -> None:
    columns = ["Design", "Nuisance model", "Mean estimate", "Standard error", "Coverage"]
    print_header(f"Double machine learning, {args.studies} studies", columns)
    learners = {
        "AutoForest": make_auto_forest(False),
        "weald random forest": weald.RandomForestRegressor(100, oob_score=False, random_state=0),
    }
    for design in "linear", "nonlinear":
        for name, learner in learners.items():
            results = []
            for seed in range(args.studies):
                X, *targets = draw_confounded_study(design, seed)
                t, y = (each - cross_val_predict(learner, X, each, cv=KFold(3)) for each in targets)
                effect = t @ y / (t @ t)
                std_error = np.linalg.norm(t * (y - effect * t)) / (t @ t)
                results.append([effect, abs(effect - 0.5) < 1.96 * std_error])
            effects, is_covered = np.transpose(results)
            std_error = effects.std(ddof=1) / np.sqrt(len(effects))
            print_row(design, name, effects.mean(), std_error, is_covered.mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--tuning", action="store_true", help="use the tuning tables instead")
    parser.add_argument("--cache", help="directory that caches CatBoost's results")
    parser.add_argument("--studies", type=int, default=40)
    warnings.simplefilter("ignore", UserWarning)
    run_parts(
        parser,
        accuracy=benchmark_accuracy,
        large=benchmark_large_table,
        forward=benchmark_forward_splits,
        criteria=benchmark_criteria,
        dml=benchmark_double_machine_learning,
    )


if __name__ == "__main__":
    main()
