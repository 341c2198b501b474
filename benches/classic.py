"""Compare the speed of random forest libraries on the same workload.

Every library gets the same float64 array and builds the same number of full-depth trees on
bootstrap samples, with the same features per split and thread count, and without OOB scoring.
ONNX Runtime and tl2cgen only predict, with weald's exported trees. A ratio is the time of the
fastest other library divided by weald's. It excludes the baseline build, and pyfru's regression
forests, which do less work: they never split a node of four rows or fewer.
"""

import argparse
import importlib
import importlib.util
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import numpy as np
import pandas as pd
from harness import (
    PeakMemoryTracker,
    add_baseline_option,
    compute_geometric_mean,
    describe_machine,
    has_r_package,
    import_weald,
    print_header,
    print_row,
    run_in_subprocess,
    run_r_script,
    time_call,
)

MODULES = {
    "weald": "weald",
    "scikit-learn": "sklearn.ensemble",
    "oneDAL": "sklearnex.ensemble",
    "YDF": "ydf",
    "pyfru": "pyfru",
    "onnxruntime": "onnxruntime",
    "tl2cgen": "tl2cgen",
}
LIBRARIES = [*MODULES, "ranger"]
RUNTIMES = ["onnxruntime", "tl2cgen"]


class Workload(NamedTuple):
    is_classification: bool
    tree_count: int
    max_features: int
    thread_count: int


class Measurement(NamedTuple):
    #: Times in seconds. ``fit`` and ``memory`` are NaN for a library that only predicts.
    fit: float
    predict: float
    #: The increase in peak memory during the fit, in MB.
    memory: float
    #: The test mean squared error, or misclassification rate.
    error: float


#: Measurements by dataset name, and then by library.
Results = dict[str, dict[str, Measurement]]


class YdfAdapter:
    """Gives YDF the ``fit`` and ``predict`` methods of a scikit-learn estimator."""

    def __init__(self, ydf: Any, workload: Workload) -> None:
        self.workload = workload
        self.learner = ydf.RandomForestLearner(
            label="y",
            task=ydf.Task.CLASSIFICATION if workload.is_classification else ydf.Task.REGRESSION,
            num_trees=workload.tree_count,
            num_candidate_attributes=workload.max_features,
            num_threads=workload.thread_count,
            max_depth=-1,
            min_examples=1,
            compute_oob_performances=False,
        )

    def fit(self, X: np.ndarray, y: np.ndarray) -> YdfAdapter:
        self.model = self.learner.train({"x": X, "y": y}, verbose=0)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        method = self.model.predict_class if self.workload.is_classification else self.model.predict
        return method({"x": X}, num_threads=self.workload.thread_count)


def is_installed(library: str) -> bool:
    if library == "ranger":
        return has_r_package(library)
    return importlib.util.find_spec(MODULES[library].split(".")[0]) is not None


def make_forest(library: str, workload: Workload) -> Any:
    module = importlib.import_module(MODULES[library])
    if library == "YDF":
        return YdfAdapter(module, workload)
    class_name = "RandomForestClassifier" if workload.is_classification else "RandomForestRegressor"
    if library == "pyfru":
        return getattr(module, class_name)(
            workload.tree_count, workload.max_features, seed=1, threads=workload.thread_count
        )
    params = {"min_samples_split": 2, "oob_score": False} if library == "weald" else {}
    return getattr(module, class_name)(
        n_estimators=workload.tree_count,
        max_features=workload.max_features,
        n_jobs=workload.thread_count,
        random_state=1,
        **params,
    )


def make_onnx_predictor(forest: Any, thread_count: int) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that converts rows to the export's input type and predicts them."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    session = onnxruntime.InferenceSession(forest.to_onnx().SerializeToString(), options)
    dtype = np.float32 if session.get_inputs()[0].type == "tensor(float)" else np.float64
    outputs = [session.get_outputs()[0].name]
    return lambda X: session.run(outputs, {"X": X.astype(dtype, copy=False)})[0]


def compile_tl2cgen_predictor(
    forest: Any, workload: Workload, timeout: float
) -> Callable[[np.ndarray], np.ndarray]:
    """Compile with tl2cgen's own flags. Its ``export_lib`` has no timeout."""
    import tl2cgen

    with tempfile.TemporaryDirectory() as directory:
        tl2cgen.generate_c_code(forest.to_treelite(), directory, {"parallel_comp": 64})
        library_path = Path(directory, "forest.so")
        command = ["gcc", "-O3", "-std=c99", "-fPIC", "-shared", "-o", library_path]
        # Unlike the timeout of subprocess.run, this one also terminates gcc's child processes.
        command = ["timeout", str(timeout), *command, *Path(directory).glob("*.c"), "-lm"]
        if status := subprocess.run(command).returncode:
            raise RuntimeError(f"gcc exited with status {status} (124 is the {timeout} s timeout)")
        predictor = tl2cgen.Predictor(library_path, nthread=workload.thread_count)

    def predict_rows(X: np.ndarray) -> np.ndarray:
        outputs = predictor.predict(tl2cgen.DMatrix(X))
        return outputs.argmax(axis=-1) if workload.is_classification else outputs

    return predict_rows


def convert_to_arrow(
    data: datasets.TrainTestSplit, is_classification: bool
) -> tuple[Any, Any, Any]:
    """Return ``X``, ``y`` and ``X_test`` as pyfru requires them. The conversion is not timed."""
    import pyarrow as pa

    X, X_test = (
        pa.table({f"x{index}": column for index, column in enumerate(matrix.T)})
        for matrix in (data.X, data.X_test)
    )
    y = pa.array(data.y.astype(str)).dictionary_encode() if is_classification else data.y
    return X, pa.chunked_array([y]), X_test


def fit_forest(library: str, workload: Workload, X: Any, y: Any) -> Any:
    forest = make_forest(library, workload)
    forest.fit(X, y)
    return forest


def measure_library(
    library: str, data: datasets.TrainTestSplit, workload: Workload, args: argparse.Namespace
) -> Measurement:
    X, y, X_test, y_test = data
    if library == "baseline":
        import_weald(args.baseline)
        library = "weald"
    elif library == "pyfru":
        X, y, X_test = convert_to_arrow(data, workload.is_classification)
    if library == "ranger":
        variables = {name: int(value) for name, value in workload._asdict().items()}
        results = run_r_script("ranger.R", {"X": X, "y": y, "X_test": X_test}, **variables)
        fit_seconds, predict_seconds, memory_mb = (
            results[name].item() for name in ("fit", "predict", "memory")
        )
        predictions = results["predictions"]
    else:
        if library in RUNTIMES:
            fit_seconds, memory_mb, forest = np.nan, np.nan, fit_forest("weald", workload, X, y)
            predict = (
                make_onnx_predictor(forest, workload.thread_count)
                if library == "onnxruntime"
                else compile_tl2cgen_predictor(forest, workload, args.compile_timeout)
            )
        else:
            # Import the library before memory tracking starts.
            make_forest(library, workload)
            memory = PeakMemoryTracker()
            fit_seconds, forest = time_call(lambda: fit_forest(library, workload, X, y))
            memory_mb, predict = memory.get_increase_mb(), forest.predict
        # YDF compiles its model in the first call, so no library's first call is timed.
        predict(X_test)
        predict_seconds, predictions = time_call(lambda: predict(X_test), time_budget=0.2)
    residuals = predictions.astype(float).ravel() - y_test
    error = float(np.mean(residuals != 0 if workload.is_classification else residuals**2))
    return Measurement(fit_seconds, predict_seconds, memory_mb, error)


def run_rounds(
    libraries: list[str],
    data: datasets.TrainTestSplit,
    workload: Workload,
    args: argparse.Namespace,
) -> dict[str, Measurement]:
    """Return each library's minimum of each measurement, or NaN if the library fails.

    The libraries are interleaved, so that a transient slowdown does not affect just one of them.
    """
    runs: dict[str, list[Measurement | None]] = {library: [] for library in libraries}
    for library in libraries * args.rounds:
        if None not in runs[library]:
            runs[library].append(run_in_subprocess(measure_library, library, data, workload, args))
    return {
        library: Measurement(*np.fmin.reduce([run or [np.nan] * 4 for run in values]))
        for library, values in runs.items()
    }


def compute_speedups(results: Results, field: str) -> list[float]:
    """Return, for each dataset, the time of the fastest other library divided by weald's."""
    speedups = []
    for name, runs in results.items():
        excluded = ["weald", "baseline"] + ["pyfru"] * (not datasets.is_classification(name))
        times = [getattr(run, field) for library, run in runs.items() if library not in excluded]
        speedups.append(np.fmin.reduce([np.nan, *times]) / getattr(runs["weald"], field))
    return speedups


def print_table(
    title: str, results: Results, field: str, scale: float = 1, **columns: list[float]
) -> None:
    """Print ``field`` for each library that has it, followed by the extra ``columns``."""
    table = pd.DataFrame.from_dict(results, orient="index")
    table = table.map(lambda run: getattr(run, field) * scale).dropna(axis=1, how="all")
    print_header(title, ["Data", *table, *columns])
    for row in table.assign(**columns).itertuples():
        print_row(*row)


def print_times(results: Results, thread_count: int) -> None:
    for field, scale, unit in ("fit", 1, "seconds"), ("predict", 1e3, "milliseconds"):
        title = f"{field.capitalize()}, {thread_count} thread{'s' * (thread_count > 1)}: {unit}"
        speedups = compute_speedups(results, field)
        print_table(title, results, field, scale, Ratio=speedups)
        print(f"\n{describe_speedups(speedups, decimals=1).capitalize()}.")
        if ratios := compute_ratios(results, field, "baseline", "weald"):
            print(f"Speedup over the baseline: {describe_speedups(ratios, decimals=2)}.")


def compute_ratios(results: Results, field: str, numerator: str, denominator: str) -> list[float]:
    """Return the ratios of two libraries' ``field``, on the datasets where both are positive."""
    pairs = [
        [getattr(runs.get(library), field, 0) for library in (numerator, denominator)]
        for runs in results.values()
    ]
    return [a / b for a, b in pairs if a > 0 and b > 0]


def describe_speedups(speedups: list[float], decimals: int) -> str:
    mean, minimum = compute_geometric_mean(speedups), min(speedups)
    return f"geometric mean {mean:.{decimals}f}×, minimum {minimum:.{decimals}f}×"


def print_report(results_by_threads: dict[int, Results]) -> None:
    for thread_count, results in results_by_threads.items():
        print_times(results, thread_count)
    results = next(iter(results_by_threads.values()))
    print_table("Test error", results, "error")
    print_table("Peak memory of a fit: MB", results, "memory")
    if ratios := compute_ratios(results, "error", "weald", "scikit-learn"):
        ratio = compute_geometric_mean(ratios)
        print(f"\nTest error relative to scikit-learn: geometric mean {ratio:.3f}.")
    if {1, 2} <= results_by_threads.keys():
        serial, parallel = results_by_threads[1], results_by_threads[2]
        speedups = [serial[name]["weald"].fit / parallel[name]["weald"].fit for name in results]
        print(f"Fit speedup from 1 to 2 threads: {describe_speedups(speedups, decimals=2)}.")


def plot_speedups(results: Results, path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 2, figsize=(8, 4.2), sharey=True, layout="constrained")
    for field, ax in zip(("fit", "predict"), axes, strict=True):
        speedups = compute_speedups(results, field)
        ax.bar_label(ax.barh(list(results), speedups), fmt="%.1f", padding=2, fontsize=8)
        ax.axvline(1, color="0.2", linewidth=1)
        title = f"{field.capitalize()}: {compute_geometric_mean(speedups):.1f}×"
        ax.set(title=title, ylim=(len(speedups), -1))
        ax.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("Speedup over the fastest other library", fontsize=10)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        help="directory of NAME.parquet files: time the tuning datasets, not the held-out ones",
    )
    parser.add_argument("--sets", nargs="+", choices=datasets.SPECS)
    parser.add_argument(
        "--libraries",
        nargs="*",
        choices=LIBRARIES,
        default=[library for library in LIBRARIES if library != "tl2cgen"],
        help="libraries to time beside weald, if installed (default: all except tl2cgen)",
    )
    add_baseline_option(parser)
    parser.add_argument("--tree-fraction", type=float, default=1, help="scales every tree count")
    parser.add_argument("--compile-timeout", type=float, default=300, help="seconds, for tl2cgen")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--plot", type=Path, help="image of the speedups at the first thread count")
    args = parser.parse_args()
    libraries = ["weald"] + ["baseline"] * bool(args.baseline)
    libraries += [each for each in args.libraries if each != "weald" and is_installed(each)]
    print(describe_machine())

    results_by_threads: dict[int, Results] = {thread_count: {} for thread_count in args.threads}
    print_header(
        "Workloads", ["Data", "Training rows", "Columns", "Classes", "Trees", "Features per split"]
    )
    for name in args.sets or (datasets.DATASETS if args.data else datasets.HELD_OUT):
        data = datasets.load_encoded_split(name, args.data)
        is_classification, tree_count = datasets.SPECS[name]
        tree_count = max(2, round(tree_count * args.tree_fraction))
        row_count, column_count = data.X.shape
        max_features = int(column_count**0.5) if is_classification else column_count // 3
        class_count = data.y.max() + 1 if is_classification else ""
        print_row(name, f"{row_count:,}", column_count, class_count, tree_count, max_features)
        for thread_count, results in results_by_threads.items():
            workload = Workload(is_classification, tree_count, max_features, thread_count)
            results[name] = run_rounds(libraries, data, workload, args)
    print_report(results_by_threads)
    if args.plot:
        plot_speedups(results_by_threads[args.threads[0]], args.plot)


if __name__ == "__main__":
    main()
