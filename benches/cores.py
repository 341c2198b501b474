"""Estimate the parallelism of default fits: their total work divided by their critical path.

Each fit runs on 64 threads, however few cores the machine has. The kernel shares the cores equally
among the runnable threads, so with a core for each thread, an interval would take its CPU time
divided by their number. The sum over all intervals estimates the critical path. The parallelism
cannot exceed the thread count, and idle threads that have not yet gone to sleep inflate it.
"""

import argparse
import os
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from designs import Study, simulate_study
from harness import describe_machine, print_header, print_row

import weald

ESTIMATORS = [name for name in weald.__all__ if name.endswith(("Regressor", "Classifier"))]
ESTIMATORS += ["QuantileForest", "CausalForest"]
SAMPLING_INTERVAL_SECONDS = 0.002


@cache
def get_study(row_count: int) -> Study:
    return simulate_study("NWB", row_count, seed=0)


def prepare_worker(row_count: int) -> int:
    """Simulate the data before sampling starts, and return the process ID."""
    get_study(row_count)
    return os.getpid()


def fit_estimator(name: str, row_count: int, thread_count: int) -> None:
    X, y, treatment, *_ = get_study(row_count)
    arguments = {"treatment": treatment} if name == "CausalForest" else {}
    target = y > np.mean(y) if name.endswith("Classifier") else y
    getattr(weald, name)(n_jobs=thread_count, random_state=0).fit(X, target, **arguments)


def sample_threads(process_id: int) -> tuple[float, int]:
    """Return the CPU seconds that a process has used, and its number of runnable threads."""
    runnable_count = 0
    for thread in os.scandir(f"/proc/{process_id}/task"):
        with suppress(FileNotFoundError, ProcessLookupError):
            runnable_count += b") R " in Path(thread, "stat").read_bytes()
    # This is the ID that clock_getcpuclockid returns on Linux.
    return time.clock_gettime(~process_id << 3 | 2), runnable_count


def measure_fit(name: str, row_count: int, thread_count: int) -> tuple[float, float]:
    """Return the total work and the critical path, in CPU seconds."""
    with ProcessPoolExecutor(1) as pool:
        process_id = pool.submit(prepare_worker, row_count).result()
        samples = [sample_threads(process_id)]
        future = pool.submit(fit_estimator, name, row_count, thread_count)
        while not future.done():
            time.sleep(SAMPLING_INTERVAL_SECONDS)
            samples.append(sample_threads(process_id))
        future.result()
    cpu_seconds, runnable_counts = np.transpose(samples)
    work = np.diff(cpu_seconds)
    return work.sum(), np.sum(work / runnable_counts[1:].clip(1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--estimators", nargs="+", choices=ESTIMATORS, default=ESTIMATORS)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=64)
    args = parser.parse_args()
    print(describe_machine())
    columns = ["Estimator", "Work: s", "Critical path: s", "Ratio"]
    print_header(f"Default fits on {args.rows:,} rows and {args.threads} threads", columns)
    for name in args.estimators:
        work, critical_path = measure_fit(name, args.rows, args.threads)
        print_row(name, work, critical_path, work / critical_path)


if __name__ == "__main__":
    main()
