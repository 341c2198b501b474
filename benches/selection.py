"""Compare `select_features` with BorutaPy: false positives, power, and CPU time on one thread."""

import argparse
from functools import partial
from typing import Any

import datasets
import numpy as np
import pandas as pd
from boruta import BorutaPy
from harness import (
    add_data_option,
    compute_geometric_mean,
    measure_cpu_time,
    print_header,
    print_row,
    run_parts,
)
from sklearn import ensemble

import weald

TREE_COUNT, ROW_COUNT, NOISE_COUNT = 100, 200, 10
DESIGNS = ["independent", "correlated", "high cardinality", "clustered", "beside a signal"]
#: None of these was used to choose the defaults.
NAMES = ["Computers", "VietNamI", "hpc_data", "mlc_churn"]


def make_noise(design: str, rng: np.random.Generator) -> tuple[Any, np.ndarray, Any]:
    """Return X, y and the clusters. Columns after the first `NOISE_COUNT` are relevant."""
    X, y = rng.normal(size=(ROW_COUNT, NOISE_COUNT)), rng.normal(size=ROW_COUNT)
    if design == "correlated":
        X += 2 * rng.normal(size=(ROW_COUNT, 2)).repeat(NOISE_COUNT // 2, axis=1)
    elif design == "high cardinality":
        levels = enumerate([2, 5, 20, 50, 100])
        codes = {f"x{i}": pd.Categorical(rng.integers(n, size=ROW_COUNT)) for i, n in levels}
        return pd.DataFrame(X).add_prefix("x").assign(**codes), y, None
    elif design == "clustered":
        clusters = rng.choice(30, ROW_COUNT, p=rng.dirichlet(np.full(30, 2)))
        X[:, ::2] = X[clusters, ::2]
        return X, y + 2 * rng.normal(size=30)[clusters], clusters
    elif design == "beside a signal":
        signal = rng.normal(size=(ROW_COUNT, 3))
        return np.c_[X, signal], y + signal @ [1, 0.6, 0.3], None
    return X, y, None


def create_forest(library: Any, is_classification: bool, seed: int, **params: Any) -> Any:
    name = "RandomForestClassifier" if is_classification else "RandomForestRegressor"
    max_features = "sqrt" if is_classification else 1 / 3
    params |= {"max_features": max_features, "n_jobs": 1, "random_state": seed}
    return getattr(library, name)(TREE_COUNT, **params)


def select_weald(X: Any, y: Any, is_classification: bool, seed: int, **options: Any) -> np.ndarray:
    forest = create_forest(weald, is_classification, seed, max_depth=options.pop("max_depth", None))
    return weald.select_features(forest, X, y, **options).support


def select_boruta(X: np.ndarray, y: Any, is_classification: bool, seed: int) -> np.ndarray:
    """BorutaPy recommends trees of depth 3 to 7."""
    forest = create_forest(ensemble, is_classification, seed, max_depth=5)
    return BorutaPy(forest, n_estimators=TREE_COUNT, random_state=seed).fit(X, y).support_


def measure_false_positives(args: argparse.Namespace) -> None:
    print_header("Runs that select any noise", ["Design", "Fraction", "Power by effect size"])
    for index, design in enumerate(DESIGNS):
        supports = []
        for seed in range(args.simulations):
            X, y, clusters = make_noise(design, np.random.default_rng([seed, index, 1]))
            supports.append(select_weald(X, y, False, seed, clusters=clusters))
        noise, signal = np.split(np.array(supports), [NOISE_COUNT], axis=1)
        print_row(design, noise.any(axis=1).mean(), signal.mean(axis=0))


def compare_libraries(args: argparse.Namespace) -> None:
    libraries = {
        "weald": select_weald,
        "weald, depth 5": partial(select_weald, max_depth=5),
        "BorutaPy": select_boruta,
    }
    columns = ["Data", "Library", "Columns selected", "Noise selected", "Seconds"]
    print_header("Real tables, with a shuffled copy of each column as noise", columns)
    times: dict[str, list[float]] = {library: [] for library in libraries}
    for name in NAMES:
        X, y, *_ = datasets.load_encoded_split(name, args.data)
        X, y = X[: args.rows], y[: args.rows]
        X = np.c_[X, np.random.default_rng(0).permuted(X, axis=0)]
        for library, select in libraries.items():
            call = partial(select, X, y, datasets.is_classification(name), 0)
            seconds, support = measure_cpu_time(call)
            real, noise = np.split(support, 2)
            print_row(name, library, f"{real.sum()} of {len(real)}", noise.sum(), seconds)
            times[library].append(seconds)
    for library, seconds in times.items():
        print_row("Geometric mean", library, "", "", compute_geometric_mean(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--simulations", type=int, default=200)
    run_parts(parser, libraries=compare_libraries, noise=measure_false_positives)


if __name__ == "__main__":
    main()
