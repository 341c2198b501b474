"""Compare `ForestImputer` with IterativeImputer and miceforest, by error and CPU time."""

import argparse
import warnings
from functools import partial

import datasets
import miceforest
import numpy as np
import pandas as pd
from harness import (
    add_data_option,
    compute_geometric_mean,
    measure_cpu_time,
    print_header,
    print_row,
    run_parts,
)
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

import weald

#: None of these was used to choose the defaults.
NAMES = ["Computers", "VietNamI", "hpc_data", "storms", "HI", "nlswork"]
MISSING_FRACTION = 0.2


def load_problem(name: str, args: argparse.Namespace) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return complete rows, and a copy with values missing completely at random."""
    table, target = datasets.read_table(name, args.data)
    table = table.assign(target=target).dropna().sample(args.rows, random_state=0)
    numeric = table.select_dtypes("number").columns
    dtypes = {column: float if column in numeric else "category" for column in table}
    table = table.astype(dtypes).reset_index(drop=True).loc[:, table.nunique() > 1]
    return table, table.mask(np.random.default_rng(0).random(table.shape) < MISSING_FRACTION)


def compute_errors(truth: pd.DataFrame, masked: pd.DataFrame, imputed: pd.DataFrame) -> list[float]:
    """Return the means over the columns of RMSE / standard deviation, and of the error rate."""
    errors: dict[bool, list[float]] = {False: [], True: []}
    for column in truth:
        expected, actual = (table[column][masked[column].isna()] for table in (truth, imputed))
        if expected.dtype == "category":
            errors[True].append(np.mean(expected.to_numpy() != actual.to_numpy()))
        else:
            errors[False].append(np.sqrt(np.mean((expected - actual) ** 2)) / truth[column].std())
    return [np.mean(values) if values else np.nan for values in errors.values()]


def impute_weald(table: pd.DataFrame, **params: object) -> pd.DataFrame:
    return weald.ForestImputer(n_jobs=1, random_state=0, **params).fit_transform(table)


def impute_sklearn(table: pd.DataFrame, max_iter: int) -> pd.DataFrame:
    """Categories are imputed as their codes, and rounded."""
    categorical = table.select_dtypes("category")
    codes = {name: column.cat.codes.replace(-1, np.nan) for name, column in categorical.items()}
    forest = RandomForestRegressor(n_jobs=1, random_state=0)
    imputer = IterativeImputer(forest, max_iter=max_iter, random_state=0)
    imputed = imputer.set_output(transform="pandas").fit_transform(table.assign(**codes))
    for name, dtype in categorical.dtypes.items():
        imputed[name] = pd.Categorical.from_codes(imputed[name].round().astype(int), dtype=dtype)
    return imputed


def impute_miceforest(table: pd.DataFrame, max_iter: int) -> pd.DataFrame:
    """Without mean matching, which would add noise, it returns its predictions."""
    kernel = miceforest.ImputationKernel(table, mean_match_candidates=0, random_state=0)
    kernel.mice(max_iter, num_threads=1)
    return kernel.complete_data()


def compare_libraries(args: argparse.Namespace) -> None:
    libraries = {
        "weald": impute_weald,
        "weald, same work": partial(
            impute_weald, max_iter=args.rounds, min_improvement=-np.inf, max_features=1.0
        ),
        "IterativeImputer": partial(impute_sklearn, max_iter=args.rounds),
        "miceforest": partial(impute_miceforest, max_iter=args.rounds),
    }
    print_header("Imputation", ["Data", "Library", "RMSE / SD", "Error rate", "Seconds"])
    results: dict[str, list[list[float]]] = {library: [] for library in libraries}
    for name in NAMES:
        truth, masked = load_problem(name, args)
        for library, impute in libraries.items():
            seconds, imputed = measure_cpu_time(partial(impute, masked))
            results[library].append([*compute_errors(truth, masked, imputed), seconds])
            print_row(name, library, *results[library][-1])
    for library, rows in results.items():
        *errors, seconds = np.transpose(rows)
        print_row("Mean", library, *map(np.nanmean, errors), compute_geometric_mean(seconds))


def pool_means(y: np.ndarray) -> tuple[float, float]:
    """Return the mean and its 95% margin by Rubin's rules. ``y`` has a row for each imputation."""
    count, within = len(y), np.mean(stats.sem(y, axis=1) ** 2)
    between = (1 + 1 / count) * y.mean(axis=1).var(ddof=1) if count > 1 else 0
    degrees_of_freedom = (count - 1) * (1 + within / between) ** 2 if between else np.inf
    return y.mean(), stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(within + between)


def measure_coverage(args: argparse.Namespace) -> None:
    """Estimate the mean of a column that is missing more often where it tends to be large."""
    print_header("95% intervals of a mean", ["Method", "Bias", "Coverage"])
    estimates: dict[str, list[tuple[float, float]]] = {}
    for seed in range(args.simulations):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(300, 3))
        X[:, 2] += X[:, 0] + X[:, 1] / 2
        X[rng.random(len(X)) < 1 / (1 + np.exp(1 - X[:, 0])), 2] = np.nan
        create_imputer = partial(weald.ForestImputer, n_jobs=1, random_state=seed)
        smooth_imputer = create_imputer(max_features=1.0, min_samples_leaf=5)
        methods = {
            "observed rows": [X[~np.isnan(X[:, 2])]],
            "transform": [create_imputer(skip_complete=True).fit_transform(X)],
            "draws": create_imputer().draw_imputations(X),
            "draws, smoother forests": smooth_imputer.draw_imputations(X),
        }
        for method, tables in methods.items():
            estimates.setdefault(method, []).append(pool_means(np.array(tables)[:, :, 2]))
    for method, pairs in estimates.items():
        means, margins = np.transpose(pairs)
        print_row(method, means.mean(), np.mean(np.abs(means) < margins))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=4, help="the rounds of the other libraries")
    parser.add_argument("--simulations", type=int, default=400)
    warnings.simplefilter("ignore")
    run_parts(parser, libraries=compare_libraries, coverage=measure_coverage)


if __name__ == "__main__":
    main()
