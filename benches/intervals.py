"""Compare the coverage and size of 90% intervals and sets with MAPIE's around LightGBM."""

import argparse
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pandas as pd
from harness import add_data_option, compute_geometric_mean, print_header, print_row, run_parts
from lightgbm import LGBMClassifier, LGBMRegressor
from mapie.classification import CrossConformalClassifier
from mapie.regression import CrossConformalRegressor
from sklearn.model_selection import KFold

import weald

LEVEL = 0.9
MAX_TRAIN_ROWS, MAX_TEST_ROWS = 4000, 5000
#: The constants of the method were chosen on the regression data sets in `datasets.DATASETS`.
REGRESSION_NAMES = [name for name in datasets.HELD_OUT if not datasets.is_classification(name)]
CLASSIFICATION_NAMES = [name for name in datasets.HELD_OUT if datasets.is_classification(name)]


def load_table(name: str, data_directory: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """Text becomes categorical, which LightGBM needs."""
    X, target = datasets.read_table(name, data_directory)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    X.columns = [f"x{index}" for index in range(X.shape[1])]
    return X, datasets.encode_target(name, target)


def predict_with_mapie(X: Any, y: np.ndarray, X_test: Any, is_classification: bool) -> np.ndarray:
    """Return CV+ intervals, or cross-conformal sets, over 5 folds."""
    options = {"confidence_level": LEVEL, "cv": KFold(5, shuffle=True, random_state=0)}
    if is_classification:
        model = CrossConformalClassifier(LGBMClassifier(verbose=-1, n_jobs=1), **options)
        return model.fit_conformalize(X, y).predict_set(X_test)[1][:, :, 0]
    model = CrossConformalRegressor(LGBMRegressor(verbose=-1, n_jobs=1), **options)
    return model.fit_conformalize(X, y).predict_interval(X_test)[1][:, :, 0]


def score_predictions(predicted: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Return the coverage, and the mean width or number of classes."""
    if predicted.dtype == bool:
        return predicted[np.arange(len(y)), y].mean(), predicted.sum(axis=1).mean()
    lower, upper = predicted.T
    return np.mean((lower <= y) & (y <= upper)), np.mean(upper - lower)


def measure_split(X: Any, y: np.ndarray, is_classification: bool, seed: int) -> list[Any]:
    order = np.random.default_rng(seed).permutation(len(y))
    train, test = np.split(order, [min(MAX_TRAIN_ROWS, int(0.6 * len(y)))])
    test, predictions = test[:MAX_TEST_ROWS], []
    for family in "AutoForest", "RandomForest":
        model_class = getattr(weald, family + ("Classifier" if is_classification else "Regressor"))
        model = model_class(random_state=seed, n_jobs=1).fit(X.iloc[train], y[train])
        predict = model.predict_set if is_classification else model.predict_interval
        predictions.append(predict(X.iloc[test], LEVEL))
    predictions.append(predict_with_mapie(X.iloc[train], y[train], X.iloc[test], is_classification))
    return [score_predictions(predicted, y[test]) for predicted in predictions]


def print_table(title: str, names: list[str], args: argparse.Namespace) -> None:
    coverages = [f"Coverage, {name}" for name in ("AutoForest", "random forest", "MAPIE")]
    print_header(title, ["Data", *coverages, "Size, AutoForest", "Size, random forest"])
    ratios = []
    for name in names:
        X, y = load_table(name, args.data)
        is_classification = datasets.is_classification(name)
        results = [measure_split(X, y, is_classification, seed) for seed in range(args.splits)]
        coverage, size = np.mean(results, axis=0).T
        ratios.append(size[:2] / size[2])
        print_row(name, *(f"{value:.3f}" for value in coverage), *(f"{r:.2f}" for r in ratios[-1]))
    means = map(compute_geometric_mean, np.transpose(ratios))
    print_row("Geometric mean", "", "", "", *(f"{mean:.2f}" for mean in means))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--splits", type=int, default=3, help="number of random splits")
    run_parts(
        parser,
        intervals=lambda args: print_table("Intervals", REGRESSION_NAMES, args),
        sets=lambda args: print_table("Sets", CLASSIFICATION_NAMES, args),
    )


if __name__ == "__main__":
    main()
