"""Measure how time and memory scale as each dimension of the problem grows by factors of ten."""

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from harness import (
    PeakMemoryTracker,
    describe_machine,
    print_header,
    print_row,
    run_in_subprocess,
    time_call,
)

import weald

DEFAULT_SIZES = {"rows": 100_000, "columns": 10, "classes": 0, "categories": 0, "trees": 4}
#: For each dimension: the values to measure, and overrides of DEFAULT_SIZES for the others.
SERIES = {
    "rows": ([100_000, 1_000_000, 10_000_000], {}),
    "columns": ([1_000, 10_000, 100_000], {"rows": 1_000}),
    "classes": ([10, 100, 1_000, 10_000], {}),
    "categories": ([1_000, 10_000, 100_000], {"rows": 500_000}),
    "trees": ([1_000, 10_000, 100_000], {"rows": 1_000}),
}


def time_once(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure_forest(sizes: dict[str, int]) -> list[float]:
    rng, row_count = np.random.default_rng(0), sizes["rows"]
    X = rng.random((row_count, sizes["columns"]), np.float32)
    y = X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(0, 0.1, row_count)
    forest_class = weald.RandomForestRegressor
    if sizes["classes"]:
        y = (y.argsort().argsort() * sizes["classes"] // row_count).astype(str)
        forest_class = weald.RandomForestClassifier
    if sizes["categories"]:
        codes = rng.integers(sizes["categories"], size=row_count)
        X = pd.DataFrame(X).assign(category=np.char.add("level ", codes.astype(str)))
        y = y + np.sin(codes)
    params, memory = {"oob_score": False, "n_jobs": 2, "random_state": 0}, PeakMemoryTracker()
    # The first run also pays for fresh memory, so every size must have the same number of runs.
    fit_seconds, forest = time_call(
        lambda: forest_class(sizes["trees"], **params).fit(X, y), time_budget=np.inf, max_runs=3
    )
    times, memory_mb = [fit_seconds], memory.get_increase_mb()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.weald"
        times.append(time_once(lambda: forest.predict(X[:1000])))
        times.append(time_once(lambda: forest.save(path)))
        times.append(time_once(lambda: weald.load(path)))
        node_count = 2 * sum(tree.get_n_leaves() for tree in forest.estimators_)
        byte_counts = forest._state.forest.count_bytes(), path.stat().st_size
        return [*times, memory_mb, *(count / node_count for count in byte_counts)]


def measure_quantile_forest(row_count: int, is_zero_inflated: bool) -> list[float]:
    """Leaf size grows with ``row_count``, because leaves are either all zeros or depth-limited."""
    rng = np.random.default_rng(0)
    X, y = rng.random((row_count, 5)), rng.lognormal(size=row_count)
    y = y * (X[:, 0] > 0.9) if is_zero_inflated else y + X[:, 0]
    forest = weald.QuantileForest(20, max_depth=None if is_zero_inflated else 3, n_jobs=2)
    return [time_call(call)[0] for call in (lambda: forest.fit(X, y), lambda: forest.predict(X))]


def benchmark_large_leaves() -> None:
    warnings.filterwarnings("ignore", ".* no out-of-bag")
    columns = ["Case", "Rows", "Fit: s", "Predict all rows: s"]
    print_header("A quantile forest of 20 trees with large leaves", columns)
    for name, is_zero_inflated in ("90% zeros", True), ("`max_depth=3`", False):
        for row_count in 5_000, 50_000, 500_000:
            print_row(name, f"{row_count:,}", *measure_quantile_forest(row_count, is_zero_inflated))


def main() -> None:
    parser, choices = argparse.ArgumentParser(description=__doc__), [*SERIES, "leaves"]
    parser.add_argument("--sizes", nargs="+", choices=choices, default=choices)
    dimensions = parser.parse_args().sizes
    print(describe_machine())
    columns = ["Size", "Fit growth", "Fit: s", "Predict 1,000 rows: s", "Save: s", "Load: s"]
    columns += ["Fit peak: MB", "Memory: bytes per node", "File: bytes per node"]
    print_header("Scaling, on 2 threads", columns)
    for dimension in filter(SERIES.__contains__, dimensions):
        values, overrides = SERIES[dimension]
        previous_seconds = np.nan
        for value in values:
            sizes = DEFAULT_SIZES | overrides | {dimension: value}
            cells = run_in_subprocess(measure_forest, sizes) or [np.nan]
            print_row(f"{value:,} {dimension}", cells[0] / previous_seconds, *cells)
            previous_seconds = cells[0]
    if "leaves" in dimensions:
        benchmark_large_leaves()


if __name__ == "__main__":
    main()
