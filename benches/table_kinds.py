"""Time the isolation forest, the imputer and feature selection through each kind of table."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from harness import describe_machine, measure_cpu_time, print_header, print_row
from scipy import sparse

import weald

OPTIONS: dict[str, Any] = {"n_jobs": 1, "random_state": 0}


def list_tables(X: np.ndarray) -> dict[str, Any]:
    frame = pd.DataFrame(X).add_prefix("x")
    tables = {"numpy": X, "pandas": frame, "polars": pl.from_pandas(frame)}
    return tables | {"pyarrow": pa.table(frame), "sparse": sparse.csr_array(X)}


def create_calls(table: Any, y: np.ndarray) -> dict[str, Callable[[], Any]]:
    forest = weald.IsolationForest(**OPTIONS).fit(table)
    selector = weald.RandomForestRegressor(5, max_depth=6, **OPTIONS)
    calls = {
        "IsolationForest.fit": partial(weald.IsolationForest(**OPTIONS).fit, table),
        "score_samples": partial(forest.score_samples, table),
        "select_features": partial(weald.select_features, selector, table, y),
    }
    if not sparse.issparse(table):
        imputer = weald.ForestImputer(n_estimators=10, max_depth=6, skip_complete=True, **OPTIONS)
        calls["ForestImputer.fit"] = partial(imputer.fit, table)
        calls["transform"] = partial(imputer.transform, table)
    return calls


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(describe_machine())
    rng = np.random.default_rng(0)
    for shape in (100, 10), (10_000, 10), (500, 500):
        X = rng.normal(size=shape)
        X[:, :3][rng.random((len(X), 3)) < 0.1] = np.nan
        tables, times = list_tables(X), dict[str, list[float]]()
        for table in tables.values():
            for name, call in create_calls(table, X[:, -1]).items():
                seconds = min(measure_cpu_time(call)[0] for _ in range(3))
                times.setdefault(name, []).append(1000 * seconds)
        print_header("{:,} × {}: CPU milliseconds".format(*shape), ["Call", *tables])
        for name, milliseconds in times.items():
            print_row(name, *milliseconds)


if __name__ == "__main__":
    main()
