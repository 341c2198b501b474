"""Measure weald.dask: the speedup from a second worker, and a table larger than worker memory."""

import argparse
import tempfile
import time
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client
from harness import PeakMemoryTracker, print_header, print_row, read_memory_mb, run_parts

import weald
import weald.dask

COLUMN_COUNT = 20
PARTITION_ROWS = 100_000
WORKER_MEMORY_MB = 800


def make_partition(index: int, partition_count: int) -> pd.DataFrame:
    """Simulate the Friedman #1 problem, with each partition covering one interval of ``x3``."""
    rng = np.random.default_rng([index, partition_count])
    X = rng.random((PARTITION_ROWS, COLUMN_COUNT))
    X[:, 3] = (index + X[:, 3]) / partition_count
    a, b, c, d, e = X.T[:5]
    y = 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e + rng.normal(size=len(X))
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def start_client(worker_count: int, **options: str) -> Client:
    return Client(
        n_workers=worker_count,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        **options,
    )


def benchmark_scaling(args: argparse.Namespace) -> None:
    X = make_partition(0, 1)
    y, times = X.pop("y"), []
    print_header(f"{args.trees} trees on {len(X):,} rows", ["Workers", "Fit: s", "Speedup"])
    for worker_count in 1, 2:
        with start_client(worker_count) as client:
            forest, start = weald.RandomForestRegressor(args.trees), time.perf_counter()
            weald.dask.fit(forest, X, y, client)
            times.append(time.perf_counter() - start)
        print_row(worker_count, times[-1], times[0] / times[-1])


def benchmark_large_table(args: argparse.Namespace) -> None:
    row_count, test = args.partitions * PARTITION_ROWS, make_partition(0, 1)
    table_mb = row_count * (COLUMN_COUNT + 1) * 8e-6
    title = f"{row_count:,} sorted rows, {table_mb:,.0f} MB; workers of {WORKER_MEMORY_MB} MB"
    columns = ["Fit", "Trees", "Seconds", "Test RMSE", "OOB RMSE"]
    print_header(title, [*columns, "Worker peak: MB", "Client increase: MB"])

    def print_result(
        name: str, forest: weald.RandomForestRegressor, start: float, *memory_cells: object
    ) -> None:
        seconds, mse = time.perf_counter() - start, np.mean((forest.predict(test) - test.y) ** 2)
        print_row(name, forest.n_estimators, seconds, mse**0.5, forest.oob_error_, *memory_cells)

    with tempfile.TemporaryDirectory() as directory:
        for index in range(args.partitions):
            make_partition(index, args.partitions).to_parquet(
                Path(directory, f"{index:04}.parquet")
            )
        with start_client(2, memory_limit=f"{WORKER_MEMORY_MB}MB") as client:
            table = dd.read_parquet(directory)
            memory, start = PeakMemoryTracker(), time.perf_counter()
            forest = weald.RandomForestRegressor(100, random_state=0)
            weald.dask.fit(forest, table.drop(columns="y"), table["y"], client)
            worker_peak_mb = max(client.run(read_memory_mb, "VmHWM").values())
            print_result("Dask", forest, start, worker_peak_mb, memory.get_increase_mb())
        memory, start = PeakMemoryTracker(), time.perf_counter()
        table = pd.read_parquet(directory)
        y = table.pop("y")
        forest = weald.RandomForestRegressor(args.local_trees, min_samples_leaf=5).fit(table, y)
        print_result("One process", forest, start, "", memory.get_increase_mb())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trees", type=int, default=1200)
    parser.add_argument("--partitions", type=int, default=150)
    parser.add_argument("--local-trees", type=int, default=10)
    run_parts(parser, large=benchmark_large_table, scaling=benchmark_scaling)


if __name__ == "__main__":
    main()
