"""Compare `LocalLinearForest` with grf's ``ll_regression_forest``, both with their defaults."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import datasets
import numpy as np
from harness import (
    compute_geometric_mean,
    describe_machine,
    print_header,
    print_row,
    run_r_script,
    time_call,
)
from sklearn.metrics import root_mean_squared_error

import weald

#: For each design: the number of columns, the noise's standard deviation, and the mean.
DESIGNS = {
    "softplus": (5, 1.0, lambda X: np.log1p(np.exp(6 * (2 * X[:, 0] - 1)))),
    "friedman": (
        10,
        5.0,
        lambda X: (
            10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + X[:, 3:5] @ [10, 5]
        ),
    ),
    "linear": (20, 1.0, lambda X: X @ np.linspace(2, 0, 20)),
    "steps": (10, 1.0, lambda X: 3 * (X[:, 0] > 0.5) * (X[:, 1] > 0.3) + X[:, 2]),
}
REAL_TABLES = ["Computers", "deliveries", "VietNamI", "nlswork"]


def iterate_problems(row_count: int) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each name, its features, its outcomes, and the values to predict."""
    rng = np.random.default_rng(0)
    for name, (column_count, noise, compute_mean) in DESIGNS.items():
        X = rng.random((2 * row_count, column_count))
        yield name, X, compute_mean(X) + rng.normal(0, noise, len(X)), compute_mean(X)
    for name in REAL_TABLES:
        table, target = datasets.read_table(name, Path())
        rows = rng.permutation(len(table))[: 2 * row_count]
        y = target.to_numpy(float)[rows]
        yield name, datasets.encode_features(table)[rows], y, y


def fit_and_predict(
    forest: weald.LocalLinearForest, X: np.ndarray, y: np.ndarray, X_test: np.ndarray
) -> np.ndarray:
    return forest.fit(X, y).predict(X_test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1000, help="training rows, and test rows")
    parser.add_argument("--threads", type=int, default=2)
    args, ratios = parser.parse_args(), []
    print(describe_machine())
    columns = ["Data", "Columns", "RMSE / grf's", "weald: s", "grf: s", "Speedup", "Coverage"]
    print_header(f"Local linear forests: fit and predict, {args.rows:,} rows each", columns)
    forest = weald.LocalLinearForest(n_jobs=args.threads, random_state=1)
    for name, X, y, truth in iterate_problems(args.rows):
        arrays = {"X": X[: args.rows], "y": y[: args.rows], "X_test": X[args.rows :]}
        seconds, values = time_call(partial(fit_and_predict, forest, **arrays))
        grf, truth = (
            run_r_script("local_linear.R", arrays, thread_count=args.threads),
            truth[args.rows :],
        )
        errors = [root_mean_squared_error(truth, each) for each in (values, grf["estimate"])]
        coverage = np.mean(abs(values - truth) < 1.96 * forest.predict_std(arrays["X_test"]))
        ratios.append((errors[0] / errors[1], grf["seconds"].item() / seconds))
        cells = ratios[-1][0], seconds, grf["seconds"].item(), ratios[-1][1]
        print_row(name, X.shape[1], *cells, coverage if name in DESIGNS else np.nan)
    error_ratio, speedup = map(compute_geometric_mean, zip(*ratios, strict=True))
    print(f"\nGeometric means: RMSE {error_ratio:.2f} of grf's, speedup {speedup:.1f}×.")


if __name__ == "__main__":
    main()
