"""Measure prediction interval coverage, and estimate average effects, on real data."""

import argparse
import warnings

import datasets
import numpy as np
import pandas as pd
from harness import add_data_option, print_header, print_row, run_parts

import weald

FOLD_COUNT = 5
MAX_ROWS = 50_000
#: For each study: its title, its file, and the column to pass as each argument of fit.
STUDIES = [
    ("401(k) participation", "401k", {"treatment": "treatment", "instrument": "instrument"}),
    ("401(k) eligibility", "401k", {"treatment": "instrument"}),
    ("NSW job training", "nsw", {"treatment": "treatment"}),
    ("Financial education", "schoolrct", {"treatment": "treatment", "clusters": "cluster"}),
]


def benchmark_prediction_intervals(args: argparse.Namespace) -> None:
    columns = ["Data", "Coverage", "Uncalibrated coverage"]
    print_header(f"90% prediction intervals, over {FOLD_COUNT} folds", columns)
    for name in "concrete", "ames", "california", "diamonds", "flights":
        X, y = datasets.read_table(name, args.data)
        ranks, coverages = np.random.default_rng(0).permutation(len(y)), []
        for fold in range(FOLD_COUNT):
            is_used, is_in_fold = ranks < MAX_ROWS, ranks % FOLD_COUNT == fold
            train, test = is_used & ~is_in_fold, is_used & is_in_fold
            forest = weald.QuantileForest(random_state=fold).fit(X[train], y[train])
            intervals = forest.predict_interval(X[test]), forest.predict(X[test], [0.05, 0.95])
            coverages.append([y[test].between(*bounds.T).mean() for bounds in intervals])
        print_row(name, *np.mean(coverages, axis=0))


def benchmark_average_effects(args: argparse.Namespace) -> None:
    print_header("Average effects in real studies", ["Study", "Estimate", "Standard error"])
    for title, name, columns in STUDIES:
        table = pd.read_parquet(args.data / f"causal_{name}.parquet")
        X = table.drop(columns=datasets.NON_FEATURE_COLUMNS, errors="ignore")
        arguments = {argument: table[column] for argument, column in columns.items()}
        arguments |= {"propensity": 0.5} if "clusters" in columns else {}
        forest_class = weald.InstrumentalForest if "instrument" in columns else weald.CausalForest
        average = (
            forest_class(random_state=0).fit(X, table.target, **arguments).average_effect("all")
        )
        print_row(title, average.estimate, average.std_error)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    warnings.simplefilter("ignore", UserWarning)
    run_parts(parser, predictions=benchmark_prediction_intervals, studies=benchmark_average_effects)


if __name__ == "__main__":
    main()
