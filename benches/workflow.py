"""Benchmark importance, ICE, SHAP, grid search, weighted voting and standard errors."""

import argparse
import itertools
from typing import Any

import datasets
import numpy as np
import shap
from harness import (
    PeakMemoryTracker,
    add_data_option,
    has_r_package,
    print_header,
    print_row,
    run_parts,
    run_r_script,
    time_call,
)
from sklearn import ensemble, inspection
from sklearn.datasets import make_friedman1
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score

import weald

PARAM_GRID = {
    "max_features": [20, 25, 30, 35],
    "min_samples_split": [4, 7, 10],
    "max_samples": [0.632, 0.8],
    "splitter": ["best", "random"],
}
SKLEARN_CLASSES = {"best": ensemble.RandomForestRegressor, "random": ensemble.ExtraTreesRegressor}


def fit_matching_forests(name: str, data: datasets.TrainTestSplit) -> list[Any]:
    """Return weald's forest and scikit-learn's, fitted with the same parameters."""
    is_classification = datasets.is_classification(name)
    class_name = "RandomForestClassifier" if is_classification else "RandomForestRegressor"
    params = {"max_features": getattr(weald, class_name)().max_features, "min_samples_split": 5}
    return [
        getattr(library, class_name)(100, n_jobs=1, **params).fit(data.X, data.y)
        for library in (weald, ensemble)
    ]


def compare_inspection_times(name: str, data: datasets.TrainTestSplit) -> None:
    (model, baseline), X, y = fit_matching_forests(name, data), data.X_test, data.y_test
    feature = int(np.argmax(model.feature_importances_))
    grid = np.linspace(X[:, feature].min(), X[:, feature].max(), 100)
    ice_options = {"kind": "individual", "method": "brute", "custom_values": {feature: grid}}
    # The cost of SHAP grows with tree size, so larger trees explain fewer rows.
    X_shap = X[: max(8, 10**5 // model.estimators_[0].tree_.node_count)]
    explainer = shap.TreeExplainer(baseline)
    call_pairs = [
        (
            lambda: weald.importance(model, X, y, "permutation", held_out=True),
            lambda: inspection.permutation_importance(baseline, X, y, n_repeats=1),
        ),
        (
            lambda: weald.partial_dependence(model, X, feature, ice=True, grid=grid),
            lambda: inspection.partial_dependence(baseline, X, [feature], **ice_options),
        ),
        (
            lambda: weald.shap_values(model, X_shap),
            lambda: explainer.shap_values(X_shap, check_additivity=False),
        ),
    ]
    cells = []
    for calls in call_pairs:
        seconds, baseline_seconds = (time_call(call)[0] for call in calls)
        cells += [seconds, baseline_seconds / seconds]
    print_row(name, X.shape[1], *cells)


def benchmark_inspection(args: argparse.Namespace) -> None:
    columns = ["Data", "Columns", "Permutation: s", "Ratio", "ICE: s", "Ratio", "SHAP: s", "Ratio"]
    print_header("100 trees, 1 thread, on the test rows", columns)
    for name in "ames", "california", "friedman", "attrition", "spam", "adult", "letter":
        compare_inspection_times(name, datasets.load_encoded_split(name, args.data))


def benchmark_inspection_memory(_: argparse.Namespace) -> None:
    print_header("Peak memory on 200,000 × 30: MB", ["Call", "Output", "Peak"])
    X, y = make_friedman1(200_000, 30, random_state=0)
    forest = weald.RandomForestRegressor(20, max_depth=8).fit(X, y)
    for name, call in {
        "ICE": lambda: weald.partial_dependence(forest, X, 0, ice=True).individual,
        "SHAP": lambda: weald.shap_values(forest, X).values,
    }.items():
        memory = PeakMemoryTracker()
        print_row(name, call().nbytes / 1e6, memory.get_increase_mb())


def benchmark_grid_search(args: argparse.Namespace) -> None:
    table, y = datasets.read_table("ames", args.data)
    X = datasets.encode_features(table)

    def run_sklearn_search() -> None:
        for values in itertools.product(*PARAM_GRID.values()):
            params = dict(zip(PARAM_GRID, values, strict=True))
            forest_class = SKLEARN_CLASSES[params.pop("splitter")]
            forest_class(args.trees, bootstrap=True, oob_score=True, n_jobs=2, **params).fit(X, y)

    search = weald.OOBSearch(weald.RandomForestRegressor(args.trees, n_jobs=2), PARAM_GRID)
    seconds, _ = time_call(lambda: search.fit(table, y))
    baselines = {"scikit-learn": time_call(run_sklearn_search)[0]}
    if has_r_package("ranger"):
        results = run_r_script("ranger_grid.R", {"X": X, "y": y}, tree_count=args.trees)
        baselines["ranger"] = results["seconds"].item()
    title = f"48 candidates of {args.trees} trees on Ames, 2 threads: seconds"
    print_header(title, ["weald", *baselines, "Ratio"])
    print_row(seconds, *baselines.values(), min(baselines.values()) / seconds)


def benchmark_voting(args: argparse.Namespace) -> None:
    columns = ["Data", "Unweighted", "Hard, p = 5", 'Soft, "oob"', "scikit-learn"]
    print_header("Accuracy of 100 trees, over 10 × 5 folds", columns)
    models = [
        weald.RandomForestClassifier(100, random_state=0),
        weald.RandomForestClassifier(100, voting="hard", vote_power=5, random_state=0),
        weald.RandomForestClassifier(100, vote_power="oob", random_state=0),
        ensemble.RandomForestClassifier(100, n_jobs=-1, random_state=0),
    ]
    folds = RepeatedStratifiedKFold(n_repeats=10, random_state=0)
    for name in "sonar", "attrition", "credit", "spam", "mammography":
        table, y = datasets.read_table(name, args.data)
        X = datasets.encode_features(table)
        unweighted, *alternatives = (cross_val_score(model, X, y, cv=folds) for model in models)
        # Nadeau and Bengio's correction of the standard error, for overlapping training sets.
        factor = np.sqrt(1 / len(unweighted) + 1 / 4)
        cells = (
            f"{differences.mean():+.4f} ± {differences.std(ddof=1) * factor:.4f}"
            for differences in np.subtract(alternatives, unweighted)
        )
        print_row(name, f"{unweighted.mean():.4f}", *cells)


def benchmark_standard_errors(_: argparse.Namespace) -> None:
    title = "predict_std relative to the standard deviation over 100 refits"
    print_header(title, ["Sample of each tree", "Trees", "Ratio"])
    X_query = make_friedman1(100, 5, random_state=1000)[0]
    for bootstrap, tree_count in itertools.product((False, True), (500, 4000)):
        forest = weald.RandomForestRegressor(
            tree_count, bootstrap=bootstrap, group_size=2, oob_score=False
        )
        predictions, std_errors = [], []
        for seed in range(100):
            X, y = make_friedman1(1000, 5, noise=1, random_state=seed)
            predictions.append(forest.set_params(random_state=seed).fit(X, y).predict(X_query))
            std_errors.append(forest.predict_std(X_query))
        ratio = np.sqrt(np.mean(np.square(std_errors)) / np.var(predictions, axis=0, ddof=1).mean())
        print_row("bootstrap of a half-sample" if bootstrap else "half-sample", tree_count, ratio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--trees", type=int, default=200, help="trees per grid search candidate")
    run_parts(
        parser,
        explain=benchmark_inspection,
        memory=benchmark_inspection_memory,
        grid=benchmark_grid_search,
        voting=benchmark_voting,
        errors=benchmark_standard_errors,
    )


if __name__ == "__main__":
    main()
