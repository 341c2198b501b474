"""Compare `IsolationForest` with scikit-learn's and isotree's: AUC, and CPU time on one thread."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import isotree
import numpy as np
import pandas as pd
from harness import (
    add_data_option,
    compute_geometric_mean,
    measure_cpu_time,
    print_header,
    print_row,
    run_parts,
)
from sklearn import ensemble
from sklearn.metrics import roc_auc_score

import weald

NAMES = ["mammography", "covertype", "letter", "mnist5k", "spam", "credit", "attrition", "adult"]
NAMES += ["hpc_data", "mlc_churn", "lending_club", "storms"]
MAX_ANOMALY_FRACTION = 0.05


def score_weald(X: Any, seed: int) -> np.ndarray:
    return -weald.IsolationForest(random_state=seed, n_jobs=1).fit(X).score_samples(X)


def score_sklearn(X: np.ndarray, seed: int) -> np.ndarray:
    return -ensemble.IsolationForest(random_state=seed, n_jobs=1).fit(X).score_samples(X)


def score_isotree(X: np.ndarray, seed: int) -> np.ndarray:
    options = {"ntrees": 100, "sample_size": min(256, len(X)), "ndim": 1, "missing_action": "fail"}
    return isotree.IsolationForest(random_seed=seed, nthreads=1, **options).fit(X).predict(X)


def load_problem(name: str, data_directory: Path) -> tuple[pd.DataFrame, np.ndarray]:
    """The most frequent class is normal, and a sample of the rarest class is anomalous."""
    table, target = datasets.read_table(name, data_directory)
    counts = target.astype(str).value_counts()
    normal, rare = (np.flatnonzero(target.astype(str) == counts.index[i]) for i in (0, -1))
    rare = np.random.default_rng(0).permutation(rare)[: int(MAX_ANOMALY_FRACTION * len(normal))]
    rows = np.concatenate([normal, rare])
    return table.iloc[rows], np.arange(len(rows)) >= len(normal)


def evaluate(score: Callable[[int], np.ndarray], y: np.ndarray, seed_count: int) -> list[float]:
    """Return the mean AUC, its standard error, and the median milliseconds."""
    runs = [measure_cpu_time(partial(score, seed)) for seed in range(seed_count)]
    aucs = [roc_auc_score(y, scores) for _, scores in runs]
    milliseconds = 1000 * np.median([seconds for seconds, _ in runs])
    return [np.mean(aucs), np.std(aucs, ddof=1) / np.sqrt(seed_count), milliseconds]


def compare_libraries(args: argparse.Namespace) -> None:
    libraries = ["weald", "weald, raw table", "scikit-learn", "isotree"]
    columns = [f"{name}: {unit}" for unit in ("AUC", "ms") for name in libraries]
    print_header("Isolation forests: fit and score", ["Data", "Shape", *columns, "Speedup"])
    results = []
    for name in NAMES:
        table, y = load_problem(name, args.data)
        X = datasets.encode_features(table)
        calls = (score_weald, X), (score_weald, table), (score_sklearn, X), (score_isotree, X)
        results.append(np.transpose([evaluate(partial(*call), y, args.seeds) for call in calls]))
        aucs, _, times = results[-1]
        print_row(name, "{:,} × {}".format(*X.shape), *aucs, *times, times[2] / times[0])
    aucs, errors, times = np.moveaxis(results, 1, 0)
    for index, library in enumerate(libraries):
        error = np.linalg.norm(errors[:, index]) / len(NAMES)
        ratio = compute_geometric_mean(times[:, index] / times[:, 0])
        print(f"\n{library}: AUC {aucs[:, index].mean():.3f} ± {error:.3f}, time {ratio:.1f}×")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--seeds", type=int, default=10)
    run_parts(parser, libraries=compare_libraries)


if __name__ == "__main__":
    main()
