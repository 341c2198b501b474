"""Measure the size of a regression forest on a million rows, and the peak memory of its fit."""

import argparse
import time
import warnings

import numpy as np
from harness import PeakMemoryTracker, describe_machine, print_header, print_row, run_in_subprocess

import weald

ROW_COUNT, COLUMN_COUNT, TREE_COUNT = 1_000_000, 50, 8


def measure_fit(thread_count: int) -> list[float]:
    warnings.filterwarnings("ignore", ".* no out-of-bag")
    rng = np.random.default_rng(0)
    X = rng.random((ROW_COUNT, COLUMN_COUNT))
    y = np.sin(6 * X[:, 0] * X[:, 1]) + X[:, 2] + rng.normal(size=ROW_COUNT)
    forest = weald.RandomForestRegressor(
        TREE_COUNT, min_samples_split=2, n_jobs=thread_count, random_state=0
    )
    memory, start = PeakMemoryTracker(), time.perf_counter()
    forest.fit(X, y)
    seconds, peak_bytes = time.perf_counter() - start, memory.get_increase_mb() * 1e6
    model_bytes = forest._state.forest.count_bytes()
    node_count = sum(2 * tree.get_n_leaves() - 1 for tree in forest.estimators_)
    overhead = (peak_bytes - model_bytes) / X.nbytes
    return [seconds, model_bytes / 1e6, model_bytes / node_count, overhead]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    args = parser.parse_args()
    print(describe_machine())
    columns = ["Threads", "Seconds", "Model: MB", "Bytes per node", "Peak overhead / size of X"]
    print_header(f"{ROW_COUNT:,} × {COLUMN_COUNT}, {TREE_COUNT} trees", columns)
    for thread_count in args.threads:
        print_row(thread_count, *run_in_subprocess(measure_fit, thread_count) or ["failed"])


if __name__ == "__main__":
    main()
