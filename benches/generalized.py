"""Compare the speed and size of generalized forests with grf, EconML and quantile-forest."""

import argparse
import pickle
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from datasets import NON_FEATURE_COLUMNS, encode_features
from designs import Study, simulate_study
from harness import (
    PeakMemoryTracker,
    compute_geometric_mean,
    describe_machine,
    has_r_package,
    print_header,
    print_row,
    run_in_subprocess,
    run_r_script,
    time_call,
)
from sklearn.ensemble import RandomForestRegressor

import weald

COLUMN_COUNT = 20
QUANTILES = [0.1, 0.5, 0.9]
#: The tree count for each training size. It falls with size, so that every library finishes.
TREE_COUNTS = {2_000: 2000, 20_000: 400, 200_000: 50}
#: The libraries to compare with, for each forest type.
BASELINES = {
    "causal": ["grf", "EconML"],
    "instrumental": ["grf", "EconML"],
    "moment": ["EconML"],
    "Meinshausen quantile": ["quantile-forest"],
    "quantile": ["grf"],
}
#: The real studies for each forest type, which are read from causal_NAME.parquet.
STUDIES = {
    "causal": ["nsw", "ihdp", "card", "401k", "nsw_cps", "schoolrct"],
    "instrumental": ["card", "401k"],
}

#: A function that returns a fitted model, and a function that predicts the test rows with it.
TimedCalls = tuple[Callable[[], Any], Callable[[Any], Any]]


class Workload(NamedTuple):
    forest_type: str
    tree_count: int
    thread_count: int
    train: Study
    X_test: np.ndarray


class Measurement(NamedTuple):
    #: Times in seconds.
    fit: float
    predict: float
    #: The increase in peak memory during the fit, and the serialized size, in MB.
    memory: float
    size: float


def make_weald_calls(workload: Workload) -> TimedCalls:
    forest_type, tree_count, thread_count, (X, y, t, *_), X_test = workload
    params = {"n_jobs": thread_count, "random_state": 0}
    if "quantile" in forest_type:
        if forest_type == "quantile":
            params |= {"criterion": "quantile", "bootstrap": False, "max_samples": 0.632}
            params |= {"min_samples_leaf": 1, "min_samples_split": 6}
        forest = weald.QuantileForest(tree_count, oob_score=False, **params)
        return lambda: forest.fit(X, y), lambda model: model.predict(X_test, QUANTILES)
    if forest_type == "moment":
        design = np.column_stack([t, np.ones(len(t))])
        forest = weald.MomentForest(tree_count, n_relevant=1, **params)
        alpha, jacobian = design * y[:, None], design[:, :, None] * design[:, None, :]
        return lambda: forest.fit(X, alpha, jacobian=jacobian), lambda model: model.effect(X_test)
    return (
        lambda: fit_causal_forest(workload.train, n_estimators=tree_count, refine=False, **params),
        lambda model: model.effect(X_test),
    )


def fit_causal_forest(study: Study, **params: Any) -> Any:
    """Fit an instrumental forest if ``study`` has an instrument, and a causal forest otherwise."""
    X, y, t, z, _ = study
    if z is None:
        return weald.CausalForest(**params).fit(X, y, treatment=t)
    return weald.InstrumentalForest(**params).fit(X, y, treatment=t, instrument=z)


def make_econml_calls(workload: Workload) -> TimedCalls:
    from econml.grf import CausalForest, CausalIVForest

    forest_type, tree_count, thread_count, (X, y, t, z, _), X_test = workload
    params = {"max_samples": 0.5, "subforest_size": 2, "criterion": "het", "n_jobs": thread_count}

    def residualize(target: np.ndarray) -> np.ndarray:
        # econml.grf has no nuisance models. These split on as many rows as weald's and grf's do.
        nuisance_model = RandomForestRegressor(
            max(50, tree_count // 4),
            max_samples=0.29,
            min_samples_split=6,
            oob_score=True,
            n_jobs=thread_count,
        )
        return target - nuisance_model.fit(X, target).oob_prediction_

    def fit_model() -> Any:
        if forest_type == "moment":
            return CausalForest(tree_count, **params).fit(X, t, y)
        if z is None:
            return CausalForest(tree_count, **params).fit(X, residualize(t), residualize(y))
        forest = CausalIVForest(tree_count, **params)
        return forest.fit(X, residualize(t), residualize(y), Z=residualize(z))

    return fit_model, lambda model: model.predict(X_test, interval=True)


def make_quantile_forest_calls(workload: Workload) -> TimedCalls:
    from quantile_forest import RandomForestQuantileRegressor

    forest = RandomForestQuantileRegressor(
        workload.tree_count,
        max_features=1 / 3,
        min_samples_leaf=5,
        max_samples_leaf=None,
        n_jobs=workload.thread_count,
    )
    return (
        lambda: forest.fit(workload.train.X, workload.train.y),
        lambda model: model.predict(workload.X_test, QUANTILES),
    )


CALL_FACTORIES = {
    "weald": make_weald_calls,
    "EconML": make_econml_calls,
    "quantile-forest": make_quantile_forest_calls,
}


def run_grf(workload: Workload, seed: int = 1, time_budget: float = 0.5) -> dict[str, np.ndarray]:
    arrays = {name: array for name, array in workload.train._asdict().items() if array is not None}
    return run_r_script(
        "grf.R",
        arrays | {"X_test": workload.X_test},
        forest_type=workload.forest_type,
        tree_count=workload.tree_count,
        thread_count=workload.thread_count,
        max_features=workload.X_test.shape[1] // 3,
        seed=seed,
        time_budget=time_budget,
    )


def measure_library(library: str, workload: Workload) -> Measurement:
    if library == "grf":
        results = run_grf(workload)
        return Measurement(*(results[field].item() for field in Measurement._fields))
    warnings.simplefilter("ignore", weald.IdentificationWarning)
    fit, predict = CALL_FACTORIES[library](workload)
    memory = PeakMemoryTracker()
    fit_seconds, model = time_call(fit)
    memory_mb = memory.get_increase_mb()
    predict_seconds, _ = time_call(lambda: predict(model))
    return Measurement(fit_seconds, predict_seconds, memory_mb, len(pickle.dumps(model)) / 1e6)


def make_workload(forest_type: str, row_count: int, tree_count: int, thread_count: int) -> Workload:
    design = "IV" if forest_type == "instrumental" else "NWB"
    study = simulate_study(design, row_count + min(row_count, 20_000), 0, COLUMN_COUNT)
    train = study.select_rows(slice(row_count))
    return Workload(forest_type, tree_count, thread_count, train, study.X[row_count:])


def load_workload(forest_type: str, path: Path, thread_count: int) -> Workload:
    """Train on the whole study, ignoring any clusters, and predict at most 1,000 of its rows."""
    table = pd.read_parquet(path)
    if "replicate" in table:
        table = table[table.replicate == table.replicate.min()]
    X = encode_features(table.drop(columns=NON_FEATURE_COLUMNS, errors="ignore"))
    y, treatment = table.target.to_numpy(float), table.treatment.to_numpy(float)
    instrument = table.instrument.to_numpy(float) if forest_type == "instrumental" else None
    study = Study(X, y, treatment, instrument, np.full(len(y), np.nan))
    tree_count = TREE_COUNTS[2_000 if len(y) < 5_000 else 20_000]
    return Workload(forest_type, tree_count, thread_count, study, X[:1000])


def compare_libraries(forest_type: str, baselines: list[str], args: argparse.Namespace) -> None:
    def format_values(values: np.ndarray) -> str:
        return " / ".join(f"{value:.3g}" for value in values)

    libraries = ["weald", *baselines]
    columns = ["Data", "Rows", "Trees", "Fit: s", "Ratio", "Predict: s", "Ratio", "Both: ratio"]
    title = f"{forest_type.capitalize()}: {' / '.join(libraries)}"
    print_header(title, [*columns, "Model: MB", "Size ratio"])
    speedups = []
    workloads = [
        ("simulated", make_workload(forest_type, row_count, TREE_COUNTS[row_count], args.threads))
        for row_count in args.rows
    ]
    for name in STUDIES.get(forest_type, []) if args.data else []:
        path = args.data / f"causal_{name}.parquet"
        workloads.append((name, load_workload(forest_type, path, args.threads)))
    for name, workload in workloads:
        measurements = [
            run_in_subprocess(measure_library, library, workload) or [np.nan] * 4
            for library in libraries
        ]
        fit, predict, _, size = np.transpose(measurements)
        speedups.append(
            [np.nanmin(times[1:]) / times[0] for times in (fit, predict, fit + predict)]
        )
        fit_speedup, predict_speedup, total_speedup = speedups[-1]
        print_row(
            name,
            f"{len(workload.train.y):,}",
            workload.tree_count,
            *(format_values(fit), fit_speedup),
            *(format_values(predict), predict_speedup, total_speedup),
            *(format_values(size), size[0] / np.nanmin(size[1:])),
        )
    if speedups:
        fit, predict, total = map(compute_geometric_mean, np.transpose(speedups))
        print(f"\nGeometric means: fit {fit:.1f}×, predict {predict:.1f}×, both {total:.1f}×.")


def benchmark_arms(arm_counts: list[int], thread_count: int) -> None:
    columns = ["Arms", "Fit: s", "Growth", "Predict 1,000 rows: s", "Growth"]
    print_header("A causal forest of 200 trees on 10,000 rows, by treatment arms", columns)
    rng, times = np.random.default_rng(0), []
    X = rng.normal(size=(10_000, 10))
    for arm_count in arm_counts:
        arms = rng.integers(arm_count, size=len(X))
        y = X[:, 0] + X[:, 1] * arms / arm_count + rng.normal(size=len(X))
        forest = weald.CausalForest(200, refine=False, n_jobs=thread_count, random_state=0)
        fit, _ = time_call(partial(forest.fit, X, y, treatment=pd.Categorical(arms)))
        predict, _ = time_call(partial(forest.effect, X[:1000]), time_budget=0.2)
        times.append((fit, predict))
        print_row(arm_count, fit, fit / times[0][0], predict, predict / times[0][1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="*", choices=BASELINES, default=BASELINES)
    parser.add_argument("--rows", nargs="*", type=int, choices=TREE_COUNTS, default=TREE_COUNTS)
    parser.add_argument("--data", type=Path, help="directory of causal_NAME.parquet files")
    parser.add_argument("--arms", nargs="*", type=int, default=[2, 5, 10, 20], help="arm counts")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--million", action="store_true", help="also fit 1M rows, with weald only")
    parser.add_argument("--without", nargs="+", default=[], help="libraries to exclude")
    args = parser.parse_args()
    print(describe_machine())
    excluded = args.without + ["grf"] * (not has_r_package("grf"))
    for forest_type in args.kinds:
        if baselines := [library for library in BASELINES[forest_type] if library not in excluded]:
            compare_libraries(forest_type, baselines, args)
    if args.arms:
        benchmark_arms(args.arms, args.threads)
    if args.million:
        columns = ["Rows", "Fit: s", "Predict: s", "Peak: MB", "Model: MB"]
        print_header("A causal forest of 200 trees", columns)
        workload = make_workload("causal", 10**6, 200, args.threads)
        print_row("1,000,000", *run_in_subprocess(measure_library, "weald", workload))


if __name__ == "__main__":
    main()
