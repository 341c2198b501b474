"""Compare the effects and intervals of causal forests with refine=True, refine=False and grf."""

import argparse
import time
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from designs import HELD_OUT_DESIGNS, TUNING_DESIGNS, Study, simulate_study
from generalized import Workload, fit_causal_forest, run_grf
from harness import compute_geometric_mean, describe_machine, print_header, print_row

import weald


def load_split(name: str, seed: int, data_directory: Path) -> tuple[Study, Study]:
    """Return the training rows and the test rows."""
    if name == "IHDP":
        table = pd.read_parquet(data_directory / "causal_ihdp.parquet")
        table = table[table.replicate == np.unique(table.replicate)[seed % 10]]
        table = table.sample(frac=1, random_state=seed)
        X = table.filter(regex=r"^x\d+$").to_numpy(float)
        y, t, effect = table[["target", "treatment", "true_effect"]].to_numpy(float).T
        study, train_size = Study(X, y, t, None, effect), 600
    else:
        study, train_size = simulate_study(name, 3000, seed), 2000
    return study.select_rows(slice(train_size)), study.select_rows(slice(train_size, None))


def compute_metrics(estimates: np.ndarray, std_errors: np.ndarray, test: Study) -> list[float]:
    """Return the RMSE, the coverage overall and in the top decile of effects, and the mean width.

    An infinite interval counts as not covering.
    """
    errors, is_finite = estimates - test.effect, np.isfinite(std_errors)
    is_covered = is_finite & (abs(errors) <= 1.96 * std_errors)
    is_top_decile = test.effect >= np.quantile(test.effect, 0.9)
    coverages = is_covered.mean(), is_covered[is_top_decile].mean()
    return [np.mean(errors**2) ** 0.5, *coverages, 3.92 * std_errors[is_finite].mean()]


def evaluate_grf(train: Study, test: Study, seed: int) -> list[float]:
    forest_type = "causal" if train.instrument is None else "instrumental"
    workload = Workload(forest_type, 2000, joblib.cpu_count(), train, test.X)
    results = run_grf(workload, seed, time_budget=1e-9)
    return [*compute_metrics(results["estimate"], results["std_error"], test), results["fit"][0]]


def evaluate_weald(train: Study, test: Study, seed: int, refine: bool) -> list[float]:
    start = time.perf_counter()
    forest = fit_causal_forest(train, refine=refine, random_state=seed)
    seconds, effects = time.perf_counter() - start, forest.effect(test.X)
    return [*compute_metrics(effects.estimate, effects.std_error, test), seconds]


def evaluate_methods(name: str, seed: int, data_directory: Path) -> list[list[float]]:
    train, test = load_split(name, seed, data_directory)
    weald_metrics = [evaluate_weald(train, test, seed, refine) for refine in (True, False)]
    return [*weald_metrics, evaluate_grf(train, test, seed)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="directory that contains causal_ihdp.parquet")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(100, 104))
    parser.add_argument("--tuning", action="store_true", help="evaluate the designs used in tuning")
    args = parser.parse_args()
    warnings.simplefilter("ignore", weald.IdentificationWarning)
    print(describe_machine())
    columns = ["Design", "RMSE", "Coverage", "In the top decile", "Width", "Fit: s"]
    print_header("Effects on test rows: refine=True / refine=False / grf", columns)
    results = []
    for name in (TUNING_DESIGNS if args.tuning else HELD_OUT_DESIGNS) + ["IHDP"] * bool(args.data):
        seeds = range(10) if name == "IHDP" else args.seeds
        results.append(np.mean([evaluate_methods(name, seed, args.data) for seed in seeds], axis=0))
        print_row(name, *(" / ".join(f"{x:.2f}" for x in metric) for metric in results[-1].T))
    refined, _, grf = np.moveaxis(results, 1, 0)
    for index, metric in (0, "RMSE"), (3, "Width"), (4, "Fit time"):
        ratios = refined[:, index] / grf[:, index]
        mean_ratio = compute_geometric_mean(ratios)
        print(f"\n{metric} relative to grf: {mean_ratio:.2f}, at most {max(ratios):.2f}.")
    print(f"\nMean coverage: {refined[:, 1].mean():.3f}, and grf's {grf[:, 1].mean():.3f}.")


if __name__ == "__main__":
    main()
