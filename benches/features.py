"""Compare speed with the fastest other library, for each option, input format and data size."""

import argparse
import importlib
import pickle
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import classic
import numpy as np
import pandas as pd
import polars as pl
from harness import (
    add_baseline_option,
    compute_geometric_mean,
    import_weald,
    print_header,
    print_row,
    run_in_subprocess,
    run_parts,
    time_call,
)
from scipy import sparse
from sklearn import ensemble, tree

import weald
from weald._data.schema import Schema

CLASSIFIER = "RandomForestClassifier"
#: A mixed table has this many numeric columns, followed by five text columns.
NUMERIC_COLUMN_COUNT = 15


class Case(NamedTuple):
    name: str
    X: Any
    y: np.ndarray
    class_name: str = "RandomForestRegressor"
    params: dict[str, Any] | None = None
    weights: np.ndarray | None = None
    tree_count: int = 16


def simulate_data(row_count: int, column_count: int = 20) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(size=row_count)


def make_mixed_table(X: np.ndarray, category_count: int) -> pd.DataFrame:
    codes = np.random.default_rng(1).integers(0, category_count, (len(X), 5))
    text = pd.DataFrame(np.char.add("level ", codes.astype(str))).add_prefix("c")
    return pd.DataFrame(X[:, :NUMERIC_COLUMN_COUNT]).add_prefix("x").join(text)


def make_ordinal_encoder(X: Any) -> Callable[[Any], Any]:
    """Return the encoder that other libraries need for text, using pandas's fastest lookup."""
    if not hasattr(X, "columns"):
        return lambda X: X
    categories = {
        name: pd.Index(list(X[name].unique())) for name in X.columns[NUMERIC_COLUMN_COUNT:]
    }

    def encode_table(X: Any) -> np.ndarray:
        table = X.to_pandas() if isinstance(X, pl.DataFrame) else X
        codes = [categories[name].get_indexer(table[name]) for name in categories]
        return np.column_stack([table.iloc[:, :NUMERIC_COLUMN_COUNT], *codes])

    return encode_table


def generate_cases(row_count: int = 10_000) -> Iterator[Case]:
    (X, y), rng = simulate_data(row_count), np.random.default_rng(2)
    labels = np.digitize(y, [-1, 0, 1])
    yield Case("float64, C order", X, y)
    yield Case("float64, Fortran order", np.asfortranarray(X), y)
    yield Case("float32, C order", X.astype(np.float32), y)
    yield Case("float32, Fortran order", np.asfortranarray(X, np.float32), y)
    yield Case("pandas with text", make_mixed_table(X, 30), y)
    yield Case("polars with text", pl.from_pandas(make_mixed_table(X, 30)), y)
    yield Case("2,000 categories", make_mixed_table(X, 2000), y)
    yield Case("missing values", np.where(rng.random(X.shape) < 0.1, np.nan, X), y)
    # Sample weights have the same semantics in every library only without bootstrapping.
    yield Case("weights", X, y, params={"bootstrap": False}, weights=rng.random(row_count))
    uneven_weights = np.random.default_rng(3).lognormal(0, 2, row_count)
    yield Case("uneven weights", X, y, params={"bootstrap": False}, weights=uneven_weights)
    yield Case("3 outputs", X, np.c_[y, X[:, 3] + y, X[:, 4] ** 2])
    yield Case("depth 4", X, y, params={"max_depth": 4}, tree_count=100)
    yield Case("out-of-bag score", X, y, params={"oob_score": True}, tree_count=32)
    yield Case("Poisson", X, rng.poisson(np.exp(y / 2)), params={"criterion": "poisson"})
    yield Case("absolute error", X, y, params={"criterion": "absolute_error"}, tree_count=4)
    yield Case("Gini, 4 classes", X, labels, CLASSIFIER)
    yield Case("entropy, 4 classes", X, labels, CLASSIFIER, {"criterion": "entropy"})
    percentiles = y.argsort().argsort() * 100 // row_count
    yield Case("Gini, 100 classes", X, percentiles, CLASSIFIER, tree_count=4)
    yield Case("extra-trees", X, y, "ExtraTreesRegressor")
    yield Case("extra-trees, 4 classes", X, labels, "ExtraTreesClassifier")
    yield Case("one tree", X, y, "DecisionTreeRegressor")
    yield Case("one tree, 4 classes", X, labels, "DecisionTreeClassifier")
    # A bag-of-words matrix with 40 words per row and Zipf-distributed word frequencies.
    words = (20_000 ** rng.random((row_count, 40))).astype(np.int32)
    coordinates = np.repeat(np.arange(row_count, dtype=np.int32), 40), words.ravel()
    counts = sparse.csr_array((np.ones(words.size), coordinates), shape=(row_count, 20_000))
    topics, params = counts @ rng.normal(size=20_000) > 0, {"max_features": "sqrt"}
    yield Case("sparse text", counts, topics, CLASSIFIER, params)
    X_sparse = sparse.random_array((20_000, 5000), density=0.004, format="csr", rng=rng)
    signs = X_sparse @ rng.normal(size=5000) > 0
    yield Case("sparse, 0.4% stored", X_sparse, signs, CLASSIFIER, params, tree_count=8)
    X_wide, y_wide = simulate_data(500, 10_000)
    yield Case("10,000 columns", X_wide, y_wide > 0, CLASSIFIER, params, tree_count=100)
    for size, tree_count in (100, 500), (1000, 100), (200_000, 4), (2_000_000, 2):
        yield Case(f"{size:,} rows", *simulate_data(size), tree_count=tree_count)


def generate_models(case: Case, thread_count: int) -> Iterator[tuple[str, Any]]:
    """Yield the name and the model of each installed library that supports ``case``."""
    if case.class_name.startswith("Decision"):
        yield "weald", getattr(weald, case.class_name)(n_jobs=thread_count)
        yield "scikit-learn", getattr(tree, case.class_name)()
        return
    params = {"max_features": 1 / 3, "min_samples_split": 2, "oob_score": False}
    params |= case.params or {}
    for library in filter(classic.is_installed, ["weald", "scikit-learn", "oneDAL"]):
        forest_class = getattr(importlib.import_module(classic.MODULES[library]), case.class_name)
        yield library, forest_class(case.tree_count, n_jobs=thread_count, **params)
    is_default = case.params is None and case.y.ndim == 1 and case.class_name.startswith("Random")
    if is_default and "missing" not in case.name and classic.is_installed("YDF"):
        is_classification, max_features = case.class_name == CLASSIFIER, case.X.shape[1] // 3
        workload = classic.Workload(is_classification, case.tree_count, max_features, thread_count)
        yield "YDF", classic.make_forest("YDF", workload)


def time_model(case: Case, library: str, model: Any) -> dict[str, float]:
    encode = (lambda X: X) if library == "weald" else make_ordinal_encoder(case.X)
    weights, batch = () if case.weights is None else (case.weights,), case.X[:100_000]
    fit_seconds, _ = time_call(lambda: model.fit(encode(case.X), case.y, *weights), time_budget=0.3)
    # Some libraries compile their model in the first call.
    model.predict(encode(batch))
    predict_seconds, _ = time_call(lambda: model.predict(encode(batch)), time_budget=0.1)
    return {"fit": fit_seconds, "predict": predict_seconds}


def benchmark_options(args: argparse.Namespace) -> None:
    rows, speedup_columns = [], (3, 6)
    for case in generate_cases():
        if args.only and not any(word in case.name for word in args.only):
            continue
        # The libraries take turns, so that a slow period of the machine affects each of them.
        times: dict[str, dict[str, float]] = {}
        for library, model in list(generate_models(case, args.threads)) * args.rounds:
            seconds = time_model(case, library, model)
            best = times.get(library, seconds)
            times[library] = {method: min(best[method], seconds[method]) for method in seconds}
        weald_times, row = times.pop("weald"), [case.name]
        for method in "fit", "predict":
            fastest = min(times, key=lambda library: times[library][method])
            row += [
                weald_times[method] * 1e3,
                fastest,
                times[fastest][method] / weald_times[method],
            ]
        rows.append(row)
    columns = ["Case", "Fit: ms", "Fastest other", "Ratio", "Predict: ms", "Fastest other", "Ratio"]
    print_header(f"Options, inputs and sizes, on {args.threads} thread(s)", columns)
    for row in sorted(rows, key=lambda row: min(row[index] for index in speedup_columns)):
        print_row(*row)
    fit, predict = (compute_geometric_mean(row[index] for row in rows) for index in speedup_columns)
    print_row("Geometric mean", "", "", fit, "", "", predict)


def compare_calls(
    name: str, weald_call: Callable[[], Any], sklearn_call: Callable[[], Any]
) -> None:
    times = [time_call(call, max_runs=2000)[0] * 1e3 for call in (weald_call, sklearn_call)]
    print_row(name, *times, times[1] / times[0])


def benchmark_small_calls(_: argparse.Namespace) -> None:
    """Time calls on forests of 100 trees. scikit-learn predicts on one thread, its default."""
    (X, y), params = simulate_data(5000), {"max_features": 1 / 3, "min_samples_split": 2}
    numeric_table, mixed_table = pd.DataFrame(X).add_prefix("x"), make_mixed_table(X, 30)
    encoded = make_ordinal_encoder(mixed_table)(mixed_table)
    print_header("Small calls", ["Call", "weald: ms", "scikit-learn: ms", "Ratio"])

    def compare_predict(name: str, X: Any, X_sklearn: Any, batch_size: int = 1) -> list[Any]:
        model = weald.RandomForestRegressor(100, oob_score=False, **params).fit(X, y)
        baseline = ensemble.RandomForestRegressor(100, n_jobs=-1, **params).fit(X_sklearn, y)
        baseline.set_params(n_jobs=None)
        batch, sklearn_batch = X[:batch_size], X_sklearn[:batch_size]
        compare_calls(name, partial(model.predict, batch), partial(baseline.predict, sklearn_batch))
        return [model, baseline]

    models = compare_predict("one numpy row", X, X)
    compare_predict("100 numpy rows", X, X, 100)
    compare_predict("one pandas row", numeric_table, numeric_table)
    compare_predict("one pandas row with text", mixed_table, encoded)
    compare_predict("one polars row with text", pl.from_pandas(mixed_table), encoded)
    compare_calls("pickle", *(partial(pickle.dumps, model) for model in models))
    compare_calls("unpickle", *(partial(pickle.loads, pickle.dumps(model)) for model in models))
    with tempfile.TemporaryDirectory() as directory:
        weald_path, sklearn_path = Path(directory, "model.weald"), Path(directory, "model.pickle")
        models[0].save(weald_path)
        sklearn_path.write_bytes(pickle.dumps(models[1]))
        compare_calls(
            "load a file",
            lambda: weald.load(weald_path),
            lambda: pickle.loads(sklearn_path.read_bytes()),
        )
    compare_calls(
        "start Python and import",
        lambda: subprocess.run([sys.executable, "-c", "import weald"], check=True),
        lambda: subprocess.run([sys.executable, "-c", "import sklearn.ensemble"], check=True),
    )


def time_batches(predict: Callable[[Any], Any], X: Any, batch_size: int) -> float:
    """Return the microseconds per call. The rows vary, since a repeated row stays in cache."""
    batches = [X[start : start + batch_size] for start in range(0, 200 * batch_size, batch_size)]
    seconds, _ = time_call(lambda: [predict(batch) for batch in batches], time_budget=0.3)
    return seconds * 1e6 / len(batches)


def time_table_rows(build_directory: Path | None, thread_count: int) -> list[float]:
    """Return the microseconds to predict one row with text, from pandas and from polars."""
    X, y = simulate_data(5000)
    forest_class, table = (
        import_weald(build_directory).RandomForestRegressor,
        make_mixed_table(X, 30),
    )
    forest = forest_class(100, oob_score=False, n_jobs=thread_count, random_state=0)
    tables = table, pl.from_pandas(table)
    return [time_batches(forest.fit(each, y).predict, each, 1) for each in tables]


def benchmark_latency(args: argparse.Namespace) -> None:
    """Time default forests of 100 trees on 5,000 rows, beside their own ONNX exports."""
    X, y = simulate_data(5000)
    X_test = np.random.default_rng(1).standard_normal(X.shape, np.float32)
    params = {"oob_score": False, "n_jobs": args.threads, "random_state": 0}
    forests = {
        "regression": weald.RandomForestRegressor(100, **params).fit(X, y),
        "4 classes": weald.RandomForestClassifier(100, **params).fit(X, np.digitize(y, [-1, 0, 1])),
    }
    if classic.is_installed("onnxruntime"):
        columns = ["Forest", "Rows", "weald: µs", "ONNX Runtime: µs", "Ratio"]
        print_header(f"Latency of float32 numpy rows, on {args.threads} thread(s)", columns)
        for name, forest in forests.items():
            predictors = forest.predict, classic.make_onnx_predictor(forest, args.threads)
            for batch_size in 1, 4, 16:
                times = [time_batches(predict, X_test, batch_size) for predict in predictors]
                print_row(name, batch_size, *times, times[1] / times[0])
    print_header("Latency of one row with text", ["Table", "weald: µs", "Baseline: µs", "Ratio"])
    times = run_in_subprocess(time_table_rows, None, args.threads)
    baseline_times = args.baseline and run_in_subprocess(
        time_table_rows, args.baseline, args.threads
    )
    for name, current, baseline in zip(
        ("pandas", "polars"), times, baseline_times or [np.nan] * 2, strict=True
    ):
        print_row(name, current, baseline, baseline / current)


def benchmark_large_tree(_: argparse.Namespace) -> None:
    X, y = simulate_data(400_000)
    print_header("One tree on 400,000 rows", ["Tree", "1 thread: s", "2 threads: s", "Ratio"])
    for name, target in ("DecisionTreeRegressor", y), ("DecisionTreeClassifier", y > 0):
        trees = [getattr(weald, name)(n_jobs=count, random_state=0) for count in (1, 2)]
        times = [time_call(partial(model.fit, X, target), time_budget=2)[0] for model in trees]
        print_row(name, *times, times[0] / times[1])


def benchmark_methods(args: argparse.Namespace) -> None:
    """Time the remaining methods that scikit-learn also has, on the training rows."""
    X, y = simulate_data(10_000)
    labels = np.digitize(y, [-1, 0, 1])
    forests = [
        library.RandomForestClassifier(30, oob_score=False, n_jobs=args.threads).fit(X, labels)
        for library in (weald, ensemble)
    ]
    trees = [library.DecisionTreeClassifier().fit(X, labels) for library in (weald, tree)]

    def bind_method(models: list[Any], method: str, *arguments: Any) -> list[Callable[[], Any]]:
        return [partial(getattr(model, method), *arguments) for model in models]

    calls = {
        "predict_proba": bind_method(forests, "predict_proba", X),
        "predict_trees": [
            partial(forests[0].predict_trees, X),
            lambda: np.stack([model.predict_proba(X) for model in forests[1].estimators_]),
        ],
        "apply": bind_method(forests, "apply", X),
        "decision_path": bind_method(forests, "decision_path", X),
        "feature_importances_": [
            partial(getattr, forest, "feature_importances_") for forest in forests
        ],
        "cost_complexity_pruning_path": bind_method(
            trees, "cost_complexity_pruning_path", X, labels
        ),
        "export_text": [
            partial(library.export_text, model, max_depth=10)
            for library, model in zip((weald, tree), trees, strict=True)
        ],
    }
    print_header("Other calls", ["Call", "weald: ms", "scikit-learn: ms", "Ratio"])
    for name, (weald_call, sklearn_call) in calls.items():
        compare_calls(name, weald_call, sklearn_call)


def benchmark_table_encoding(_: argparse.Namespace) -> None:
    title = "Encoding a table with text, as a fraction of a default fit"
    print_header(title, ["Rows", "pandas", "polars"])
    for row_count in 100, 1000, 30_000:
        X, y = simulate_data(row_count)
        table = make_mixed_table(X, 30)
        fit_seconds, _ = time_call(partial(weald.RandomForestClassifier().fit, table, y > 0))
        times = [time_call(partial(Schema.fit, X))[0] for X in (table, pl.from_pandas(table))]
        print_row(f"{row_count:,}", *(f"{seconds / fit_seconds:.1%}" for seconds in times))


def benchmark_cycles(args: argparse.Namespace) -> None:
    """Divide whole calls by their node visits, so ranking, sampling and leaves are included."""
    columns = ["Rows", "Depth", "Fit, per row, feature and depth", "Predict, per row and depth"]
    print_header(f"CPU cycles at {args.gigahertz} GHz: 8 of 20 features, on all rows", columns)
    params = {"bootstrap": False, "max_features": 8, "min_samples_split": 2, "n_jobs": 1}
    for row_count, tree_count in (1000, 200), (30_000, 20), (500_000, 4):
        X, y = simulate_data(row_count)
        for depth in 6, None:
            forest = weald.RandomForestRegressor(tree_count, max_depth=depth, **params)
            calls = partial(forest.fit, X, y), partial(forest.predict, X)
            times = [time_call(call)[0] for call in calls]
            visit_count = row_count * (forest.decision_path(X[:1000])[0].nnz / 1000 - tree_count)
            fit, predict = (1e9 * args.gigahertz * seconds / visit_count for seconds in times)
            print_row(f"{row_count:,}", depth or "full", fit / params["max_features"], predict)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", help="substrings of the names of the cases to run")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3, help="timings of each option's case")
    parser.add_argument("--gigahertz", type=float, default=3.2, help="CPU frequency under load")
    add_baseline_option(parser)
    warnings.simplefilter("ignore")
    run_parts(
        parser,
        options=benchmark_options,
        small_calls=benchmark_small_calls,
        latency=benchmark_latency,
        large_tree=benchmark_large_tree,
        methods=benchmark_methods,
        encoding=benchmark_table_encoding,
        cycles=benchmark_cycles,
    )


if __name__ == "__main__":
    main()
