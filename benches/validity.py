"""Measure the coverage of causal forests' intervals, and the type I error of their tests.

The name of each ``simulate_`` function is part of its random seed.
"""

import argparse
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from harness import print_header, print_row
from numpy.random import Generator
from scipy.special import expit, softmax

import weald

ROW_COUNT = 600

#: For each quantity, whether its 95% interval contained the true value, or its 5% test rejected.
StudyResults = dict[str, Any]


def fit_forest(rng: Generator, X: Any, y: Any, **arguments: Any) -> Any:
    forest_class = weald.InstrumentalForest if "instrument" in arguments else weald.CausalForest
    forest = forest_class(200, n_jobs=1, random_state=int(rng.integers(2**31)))
    return forest.fit(X, y, **arguments)


def is_covered(result: weald.Estimate, true_value: Any) -> Any:
    """Return whether each interval is finite and contains ``true_value``."""
    return (result.lower < true_value) & (true_value < result.upper) & np.isfinite(result.std_error)


def compute_coverage(forest: Any, targets: list[str], true_value: Any = 1) -> StudyResults:
    """Return the coverage of the average effect on each target population, averaged over arms."""
    return {
        target: np.mean(is_covered(forest.average_effect(target), true_value)) for target in targets
    }


def sample_noise(rng: Generator, *factors: np.ndarray) -> np.ndarray:
    """Return noise of variance 1, split equally between each factor's random effect and the row."""
    random_effects = sum(rng.normal(size=factor.max() + 1)[factor] for factor in factors)
    return (random_effects + rng.normal(size=len(factors[0]))) / np.sqrt(len(factors) + 1)


def simulate_independent_rows(rng: Generator) -> StudyResults:
    X = rng.random((ROW_COUNT, 4))
    w = rng.random(ROW_COUNT) < 0.3 + 0.4 * X[:, 0]
    y = X[:, 0] + X[:, 2] + 2 * w * X[:, 1] + rng.normal(size=ROW_COUNT)
    forest = fit_forest(rng, X, y, treatment=w)
    results = compute_coverage(forest, ["all", "treated", "overlap"])
    return results | {"slope": is_covered(forest.best_linear_projection(X[:, 1]), 2)[1]}


def simulate_weighted_clusters(rng: Generator) -> StudyResults:
    cluster, X = np.arange(ROW_COUNT) // 12, rng.random((ROW_COUNT, 4))
    X[:, 0] = X[cluster, 0]
    w = rng.random(ROW_COUNT)[cluster] < expit(X[:, 0] - 0.5)
    y = X[:, 0] + X[:, 2] + 2 * w * X[:, 1] + sample_noise(rng, cluster)
    # Weights of 1 + 3x make the mean of x 0.6.
    forest = fit_forest(rng, X, y, treatment=w, clusters=cluster, sample_weight=1 + 3 * X[:, 1])
    return {"all": is_covered(forest.average_effect(), 1.2)}


def simulate_nested_control(rng: Generator) -> StudyResults:
    school, X = np.arange(ROW_COUNT) // 15, rng.normal(size=(ROW_COUNT, 4))
    quality = rng.normal(size=ROW_COUNT)[school]
    w = rng.random(ROW_COUNT) < expit(quality + X[:, 0] / 2)
    y = 2 * quality + X[:, 0] + w + rng.normal(size=ROW_COUNT)
    forest = fit_forest(rng, X, y, treatment=w, controls=school.astype(str), clusters=school)
    return {"all": is_covered(forest.average_effect(), 1)}


def simulate_panel(rng: Generator) -> StudyResults:
    (person, year), X = np.divmod(np.arange(ROW_COUNT), 6), rng.normal(size=(ROW_COUNT, 4))
    ability = rng.normal(size=ROW_COUNT)[person]
    w = rng.random(ROW_COUNT) < expit(ability + (year - 2.5) / 3 + X[:, 0] / 2)
    y = 2 * ability + year / 2 + np.sin(X[:, 0]) + w + rng.normal(size=ROW_COUNT)
    forest = fit_forest(rng, X, y, treatment=w, fixed_effects=np.c_[person, year], clusters=person)
    return compute_coverage(forest, ["all", "overlap"])


def simulate_two_way_clusters(rng: Generator) -> StudyResults:
    factors, X = np.divmod(np.arange(900), 30), rng.normal(size=(900, 4))
    t = sample_noise(rng, *factors)
    y = X[:, 0] + t + sample_noise(rng, *factors)
    forest = fit_forest(rng, X, y, treatment=t, clusters=np.column_stack(factors))
    return {"all": is_covered(forest.average_effect(), 1)}


def simulate_trial_of_12_clusters(rng: Generator) -> StudyResults:
    cluster, X = np.arange(ROW_COUNT) % 12, rng.normal(size=(ROW_COUNT, 4))
    w = rng.permutation(12)[cluster] < 6
    y = X[:, 0] + 5 * w + sample_noise(rng, cluster)
    forest = fit_forest(rng, X, y, treatment=w, clusters=cluster, propensity=0.5)
    return {"all": is_covered(forest.average_effect(), 5)}


def simulate_unequal_clusters(rng: Generator) -> StudyResults:
    cluster = rng.choice(30, ROW_COUNT, p=softmax(rng.normal(size=30)))
    X, w = rng.normal(size=(ROW_COUNT, 4)), rng.permutation(30)[cluster] < 15
    y = X[:, 0] + w + sample_noise(rng, cluster)
    forest = fit_forest(rng, X, y, treatment=w, clusters=cluster, propensity=0.5)
    return {"all": is_covered(forest.average_effect(), 1)}


def simulate_duplicate_rows(rng: Generator) -> StudyResults:
    X, w, rows = rng.normal(size=(200, 4)), rng.random(200) < 0.5, np.arange(ROW_COUNT) % 200
    y = X[:, 0] + w + rng.normal(size=200)
    forest = fit_forest(rng, X[rows], y[rows], treatment=w[rows])
    return {"all": is_covered(forest.average_effect(), 1)}


def simulate_three_arms(rng: Generator) -> StudyResults:
    X = rng.random((ROW_COUNT, 4))
    arm = np.argmax(np.outer(X[:, 0], [0, 0.5, -0.5]) + rng.gumbel(size=(ROW_COUNT, 3)), axis=1)
    y = X[:, 0] + arm * 2 * X[:, 1] + rng.normal(size=ROW_COUNT)
    forest = fit_forest(rng, X, y, treatment=np.array(["control", "a", "b"])[arm])
    return compute_coverage(forest, ["all", "treated"], [1, 2])


def simulate_one_instrument(rng: Generator) -> StudyResults:
    X, noise = rng.normal(size=(ROW_COUNT, 4)), rng.normal(size=ROW_COUNT)
    z = rng.random(ROW_COUNT) < expit(X[:, 0] / 2)
    w = z & (rng.random(ROW_COUNT) < expit(noise + X[:, 1] / 2))
    forest = fit_forest(rng, X, X[:, 0] + w + noise, treatment=w, instrument=z)
    return compute_coverage(forest, ["compliers", "all"])


def simulate_three_instruments(rng: Generator) -> StudyResults:
    X, z, noise = (rng.normal(size=(ROW_COUNT, count)) for count in (4, 3, 2))
    t = z @ [0.4, 0.3, 0] + X[:, 0] / 2 + noise.sum(axis=1)
    forest = fit_forest(rng, X, X[:, 0] + t + noise[:, 0], treatment=t, instrument=z)
    return {"compliers": is_covered(forest.average_effect(), 1)}


def run_null_tests(rng: Generator, cluster_size: int) -> StudyResults:
    cluster, X = np.arange(ROW_COUNT) // cluster_size, rng.normal(size=(ROW_COUNT, 4))
    w = rng.random(ROW_COUNT)[cluster] < 0.5
    y = X[:, 0] + w + sample_noise(rng, cluster)
    forest = fit_forest(rng, X, y, treatment=w, clusters=cluster)
    groups, differences = forest.estimate_group_effects(X), np.diff(np.eye(4), axis=0)
    p_values = {
        "calibration": forest.calibration().p_value[1],
        "cross_validate_rate": forest.cross_validate_rate(X).p_value,
        "equal group effects": groups.test_joint_null(differences).p_value,
        "rate of a feature": forest.rate(X[:, 0]).p_value,
        "no slopes": forest.best_linear_projection(X).test_joint_null(np.eye(5)[1:]).p_value,
    }
    return {name: p_value < 0.05 for name, p_value in p_values.items()}


def simulate_null_of_rows(rng: Generator) -> StudyResults:
    return run_null_tests(rng, 1)


def simulate_null_of_clusters(rng: Generator) -> StudyResults:
    return run_null_tests(rng, 10)


def run_study(simulate: Callable[[Generator], StudyResults], seed: int) -> StudyResults:
    warnings.simplefilter("ignore", weald.IdentificationWarning)
    return simulate(np.random.default_rng([seed, *simulate.__name__.encode()]))


def main() -> None:
    prefix = "simulate_"
    designs = {
        name.removeprefix(prefix): function
        for name, function in globals().items()
        if name.startswith(prefix)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--designs", nargs="+", choices=designs, default=list(designs))
    parser.add_argument("--studies", type=int, default=600)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.studies)
    print_header(f"{args.studies} studies each", ["Design", "Coverage, or type I error"])
    for name in args.designs:
        with ProcessPoolExecutor() as pool:
            studies = list(pool.map(partial(run_study, designs[name]), seeds))
        rates = (f"{key}: {np.mean([study[key] for study in studies]):.1%}" for key in studies[0])
        print_row(name.replace("_", " "), "; ".join(rates))


if __name__ == "__main__":
    main()
