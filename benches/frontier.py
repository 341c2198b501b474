"""Plot test loss against fit time, for other libraries' defaults and weald at several sizes."""

import argparse
from pathlib import Path

import auto
import datasets
import defaults
import matplotlib.pyplot as plt
import numpy as np
from harness import add_data_option, describe_machine, print_header, print_row

import weald

DEFAULT_DATASETS = ["diamonds", "covertype", "flights"]
#: Pairs of n_estimators and max_samples.
SIZES = [(8, 0.05), (16, 0.05), (8, 0.2), (16, 0.2), (8, 0.6), (16, 0.6), (32, 0.6), (64, 0.8)]
#: Pairs of min_samples_leaf and max_features.
TREE_PARAMS = [(1, 0.5), (5, 0.5), (5, "sqrt")]


def benchmark_forest_sizes(data: datasets.TrainTestSplit, is_classification: bool) -> np.ndarray:
    """Return the Pareto frontier of fit time and test loss, in order of increasing time."""
    forest_class = (
        weald.RandomForestClassifier if is_classification else weald.RandomForestRegressor
    )
    points = []
    for tree_count, max_samples in SIZES:
        for leaf_size, max_features in TREE_PARAMS:
            forest = forest_class(
                tree_count, bootstrap=False, max_samples=max_samples, oob_score=False
            )
            forest.set_params(min_samples_leaf=leaf_size, max_features=max_features, random_state=0)
            predictions, seconds = defaults.fit_predict(forest, data.X, data.y, data.X_test)
            points.append([seconds, auto.compute_loss(predictions, data.y_test)])
    points = np.array(sorted(points))
    return points[points[:, 1] == np.minimum.accumulate(points[:, 1])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--sets", nargs="+", choices=auto.DATASET_NAMES, default=DEFAULT_DATASETS)
    parser.add_argument("--plot", type=Path, default="frontier.png")
    args = parser.parse_args()
    print(describe_machine())
    print_header("Default fit: s / weald's speedup at the same loss", ["Data", *defaults.FORESTS])
    figure, axes = plt.subplots(
        1, len(args.sets), figsize=(3.2 * len(args.sets), 3.2), layout="constrained"
    )
    for name, ax in zip(args.sets, np.atleast_1d(axes), strict=True):
        data = auto.load_split(name, args.data, is_small=False, seed=0)
        is_classification = datasets.is_classification(name)
        frontier = benchmark_forest_sizes(data, is_classification)
        ax.plot(*frontier.T, ".-", drawstyle="steps-post", label="weald")
        cells = []
        for library, run_library in defaults.FORESTS.items():
            predictions, seconds = run_library(data.X, data.y, data.X_test, is_classification)
            loss = auto.compute_loss(predictions, data.y_test)
            ax.plot(seconds, loss, "o", label=library)
            weald_times = frontier[frontier[:, 1] <= loss, 0]
            speedup = f"{seconds / weald_times[0]:.1f}×" if len(weald_times) else "not reached"
            cells.append(f"{seconds:.3g} / {speedup}")
        print_row(name, *cells)
        ax.set(title=name, xscale="log", xlabel="Fit: seconds")
    figure.axes[0].set_ylabel("Test MSE, or Brier score")
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )
    figure.savefig(args.plot, dpi=80)


if __name__ == "__main__":
    main()
