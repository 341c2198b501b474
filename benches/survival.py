"""Compare the speed and accuracy of survival forests with grf, ranger and scikit-survival."""

import argparse
import warnings
from functools import partial
from typing import Any

import numpy as np
from datasets import encode_features
from harness import (
    PeakMemoryTracker,
    compute_geometric_mean,
    print_header,
    print_row,
    run_in_subprocess,
    run_parts,
    run_r_script,
    time_call,
)
from sklearn.model_selection import StratifiedKFold
from survival_data import (
    HELD_OUT_DATASETS,
    HELD_OUT_DESIGNS,
    TUNING_DATASETS,
    TUNING_DESIGNS,
    SurvivalStudy,
    load_dataset,
    simulate_survival_study,
)

import weald

LIBRARIES = ["weald", "ranger", "grf", "scikit-survival"]
#: The tree count for each training size. It falls with size, so that grf finishes.
TREE_COUNTS = {2_000: 500, 20_000: 100, 200_000: 10}
#: scikit-survival stores a curve in every node, so its memory grows quadratically.
MAX_SKSURV_ROWS = 10_000
#: The curves of the test rows have at most this many values in total.
MAX_CURVE_VALUES = 20_000_000

type Sample = tuple[Any, np.ndarray, np.ndarray]


def make_structured_outcomes(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    return np.rec.fromarrays([event, time], names="event,time")


def simulate_sample(row_count: int) -> Sample:
    """Return 20 features, times that are all distinct, and events in about 60% of the rows."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, 20))
    event_time = rng.exponential(np.exp(X[:, 0] / 2 + np.abs(X[:, 1]) / 2 - X[:, 2] * X[:, 3] / 4))
    censoring_time = rng.exponential(2.5, row_count)
    return X, np.minimum(event_time, censoring_time), event_time <= censoring_time


def time_weald(
    sample: Sample, X_test: np.ndarray, tree_count: int, threads: int, leaf_count: float
) -> list[float]:
    """Time a forest that is configured as in ``survival.R``, with about ``leaf_count`` leaves.

    grf needs an event in each child, so the same ``min_samples_split`` would give it smaller trees.
    """
    X, time, event = sample
    params = {"bootstrap": False, "max_samples": 0.632, "min_samples_leaf": 1, "min_balance": 0.05}
    params |= {"min_samples_split": 16, "oob_score": False, "n_jobs": threads, "random_state": 0}
    forest = weald.SurvivalForest(10, **params)

    def count_leaves() -> float:
        return np.mean([len(set(leaves)) for leaves in forest.apply(X).T[:10]])

    for _ in range(4):
        forest.fit(X, time, event=event)
        forest.min_samples_split = int(forest.min_samples_split * count_leaves() / leaf_count)
    forest.n_estimators = tree_count
    fit_seconds, _ = time_call(partial(forest.fit, X, time, event=event), 2)
    predict_seconds, _ = time_call(partial(forest.predict_survival, X_test))
    return [fit_seconds, predict_seconds, count_leaves()]


def time_sksurv(sample: Sample, tree_count: int, threads: int) -> float:
    """Time 20 trees, which are independent, and scale the result to ``tree_count``."""
    from sksurv.ensemble import RandomSurvivalForest

    X, *outcomes = sample
    forest = RandomSurvivalForest(20, min_samples_split=16, min_samples_leaf=1, n_jobs=threads)
    return (
        time_call(partial(forest.fit, X, make_structured_outcomes(*outcomes)))[0] * tree_count / 20
    )


def benchmark_speed(args: argparse.Namespace) -> None:
    columns = ["Data", "Rows", "Trees", "Leaves", "Fit: s", "Ratio to grf", "Ratio to sksurv"]
    print_header("Equal work: weald / grf", [*columns, "Curves: s", "Ratio"])
    samples = [("simulated", simulate_sample(rows), TREE_COUNTS[rows]) for rows in args.rows]
    for name in ("rotterdam", "flchain", "nafld1") if args.real else ():
        table, *outcomes = load_dataset(name)
        samples.append((name, (encode_features(table), *outcomes), 200))
    for name, (X, time, event), tree_count in samples:
        X_test = X[: min(2000, MAX_CURVE_VALUES // len(np.unique(time[event])))]
        sample, threads = (X, time, event), args.threads
        grf = run_r_script(
            "survival.R",
            {"X": X, "time": time, "event": event, "X_test": X_test},
            library_name="grf",
            tree_count=tree_count,
            max_features=int(np.sqrt(X.shape[1])),
            thread_count=threads,
            time_budget=2,
        )
        grf_fit, grf_predict, grf_leaves = (grf[key].item() for key in ("fit", "predict", "leaves"))
        arguments = sample, X_test, tree_count, threads, grf_leaves
        fit, predict, leaves = run_in_subprocess(time_weald, *arguments)
        is_small = len(X) <= MAX_SKSURV_ROWS
        sksurv_fit = is_small and run_in_subprocess(time_sksurv, sample, tree_count, threads)
        print_row(
            *(name, f"{len(X):,}", tree_count, f"{leaves:,.0f} / {grf_leaves:,.0f}"),
            *(f"{fit:.3g} / {grf_fit:.3g}", grf_fit / fit, (sksurv_fit or np.nan) / fit),
            *(f"{predict:.3g} / {grf_predict:.3g}", grf_predict / predict),
        )


def measure_million_rows(thread_count: int) -> list[float]:
    X, time, event = simulate_sample(10**6)
    forest, memory = weald.SurvivalForest(100, n_jobs=thread_count), PeakMemoryTracker()
    seconds, _ = time_call(partial(forest.fit, X, time, event=event))
    return [seconds, memory.get_increase_mb()]


def benchmark_memory(args: argparse.Namespace) -> None:
    print_header("100 trees on 1,000,000 rows with distinct times", ["Fit: s", "Peak: MB"])
    print_row(*run_in_subprocess(measure_million_rows, args.threads))


def predict_by_default(
    library: str, train: Sample, test_table: Any, times: np.ndarray, thread_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the risks and the survival curves of a library's default forest."""
    X, time, event = train
    if library == "weald":
        forest = weald.SurvivalForest(n_jobs=thread_count, random_state=0).fit(X, time, event=event)
        return forest.predict(test_table), forest.predict_survival(test_table, times)
    if library == "scikit-survival":
        from sksurv.ensemble import RandomSurvivalForest

        forest = RandomSurvivalForest(n_jobs=thread_count, random_state=0)
        forest.fit(X, make_structured_outcomes(time, event))
        curves = np.insert(forest.predict_survival_function(test_table, True), 0, 1, axis=1)
        columns = np.searchsorted(forest.unique_times_, times, "right")
        return forest.predict(test_table), curves[:, columns]
    arrays = {"X": X, "time": time, "event": event, "X_test": test_table, "times": times}
    variables = {"library_name": library, "tree_count": 0, "thread_count": thread_count}
    results = run_r_script("survival.R", arrays, **variables)
    return results["risk"], results["survival"].reshape(len(times), -1).T


def cross_validate(name: str, library: str, thread_count: int) -> np.ndarray:
    """Return the mean concordance and integrated Brier score, by scikit-survival's metrics."""
    from sksurv.metrics import concordance_index_censored, integrated_brier_score

    table, time, event = load_dataset(name)
    X, outcomes = encode_features(table), make_structured_outcomes(time, event)
    times, scores = np.linspace(*np.quantile(time[event], [0.05, 0.8]), 50), []
    for train, test in StratifiedKFold(3, shuffle=True, random_state=0).split(X, event):
        X_train, X_test = (
            table.iloc[rows] if library == "weald" else X[rows] for rows in (train, test)
        )
        sample = X_train, time[train], event[train]
        risks, curves = predict_by_default(library, sample, X_test, times, thread_count)
        is_scored = (times >= time[test].min()) & (times < time[test].max())
        concordance = concordance_index_censored(event[test], time[test], risks)[0]
        arguments = outcomes, outcomes[test], curves[:, is_scored], times[is_scored]
        scores.append([concordance, integrated_brier_score(*arguments)])
    return np.mean(scores, axis=0)


def benchmark_accuracy(args: argparse.Namespace) -> None:
    def print_scores(label: str, scores: np.ndarray) -> None:
        print_row(label, *(" / ".join(f"{score:.4f}" for score in each) for each in scores.T))

    title = f"Default forests, by 3-fold cross-validation: {' / '.join(LIBRARIES)}"
    print_header(title, ["Data", "Concordance", "Integrated Brier score"])
    all_scores = []
    for name in TUNING_DATASETS if args.tuning else HELD_OUT_DATASETS:
        all_scores.append([cross_validate(name, library, args.threads) for library in LIBRARIES])
        print_scores(name, np.array(all_scores[-1]))
    print_scores("Mean", np.mean(all_scores, axis=0))


def fit_causal_forest(study: SurvivalStudy, **params: Any) -> Any:
    forest = weald.CausalSurvivalForest(horizon=study.horizon, target=study.target, **params)
    return forest.fit(study.X, study.time, event=study.event, treatment=study.treatment)


def run_causal_grf(study: SurvivalStudy, X_test: np.ndarray, **variables: Any) -> dict[str, Any]:
    arrays = {name: getattr(study, name) for name in ("X", "time", "event", "treatment")}
    variables |= {"library_name": "grf", "target": study.target, "horizon": study.horizon}
    return run_r_script("survival.R", arrays | {"X_test": X_test}, time_budget=1e-9, **variables)


def benchmark_causal_speed(args: argparse.Namespace) -> None:
    columns = ["Rows", "Trees", "Times", "Fit: s", "Ratio"]
    print_header("Causal survival forests, with refine=False: weald / grf", columns)
    for row_count in args.rows:
        # grf holds several matrices of rows by distinct times, so large tables have few times.
        design, tree_count = (
            "crossing" if row_count < 20_000 else "monthly",
            4 * TREE_COUNTS[row_count],
        )
        study = simulate_survival_study(design, row_count, 0)
        params = {"n_estimators": tree_count, "refine": False, "n_jobs": args.threads}
        params["min_samples_arm"] = 5  # This is grf's default node size.
        seconds, _ = time_call(partial(fit_causal_forest, study, **params))
        grf = run_causal_grf(study, study.X[:2], tree_count=tree_count, thread_count=args.threads)
        grf_seconds, time_count = (
            grf["fit"].item(),
            len(np.unique(study.time.clip(0, study.horizon))),
        )
        cells = (
            f"{row_count:,}",
            tree_count,
            f"{time_count:,}",
            f"{seconds:.3g} / {grf_seconds:.3g}",
        )
        print_row(*cells, grf_seconds / seconds)


def benchmark_effects(args: argparse.Namespace) -> None:
    columns = ["Design", "Censored", "weald", "weald, refine=False", "grf"]
    print_header(f"RMSE of effects, with defaults on 2,000 rows, over {args.seeds} seeds", columns)
    ratios = []
    for name in TUNING_DESIGNS if args.tuning else HELD_OUT_DESIGNS:
        test, errors = simulate_survival_study(name, 2000, 10**6), []
        for seed in range(args.seeds):
            study = simulate_survival_study(name, 2000, seed)
            fit = partial(fit_causal_forest, study, n_jobs=args.threads, random_state=seed)
            effects = [fit(refine=refine).predict(test.X) for refine in (True, False)]
            grf = run_causal_grf(study, test.X, tree_count=2000, thread_count=args.threads)
            errors.append([(each - test.effect) ** 2 for each in (*effects, grf["effect"])])
        rmse = np.sqrt(np.mean(errors, axis=(0, 2)))
        ratios.append(rmse / rmse[-1])
        print_row(name, f"{np.mean(~test.event & (test.time < test.horizon)):.0%}", *rmse)
    print_row(
        "Geometric mean, relative to grf", "", *map(compute_geometric_mean, np.transpose(ratios))
    )


def benchmark_coverage(args: argparse.Namespace) -> None:
    title = f"95% intervals of the average effect, on 1,000 rows, over {args.repeats} seeds"
    print_header(title, ["Design", "Coverage", "Bias / standard error", "Not identified"])
    for name in TUNING_DESIGNS if args.tuning else HELD_OUT_DESIGNS:
        true_effect, rows = simulate_survival_study(name, 200_000, 10**6).effect.mean(), []
        for seed in range(args.repeats):
            study = simulate_survival_study(name, 1000, seed)
            params = {"n_estimators": args.coverage_trees, "n_jobs": args.threads}
            result = fit_causal_forest(study, random_state=seed, **params).average_effect()
            is_covered = result.lower <= true_effect <= result.upper
            rows.append([is_covered, result.estimate - true_effect, result.std_error])
        results = np.array(rows)
        is_identified = np.isfinite(results[:, 2])
        coverage, bias, std_error = results[is_identified].mean(axis=0)
        print_row(name, f"{coverage:.1%}", bias / std_error, np.sum(~is_identified))


def main() -> None:
    warnings.simplefilter("ignore", weald.IdentificationWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="*", type=int, choices=TREE_COUNTS, default=TREE_COUNTS)
    parser.add_argument("--real", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--tuning", action="store_true", help="use the tuning data instead")
    parser.add_argument("--seeds", type=int, default=4, help="studies for each RMSE")
    parser.add_argument("--repeats", type=int, default=400, help="studies for each coverage")
    parser.add_argument("--coverage-trees", type=int, default=400)
    parser.add_argument("--threads", type=int, default=2)
    run_parts(
        parser,
        speed=benchmark_speed,
        memory=benchmark_memory,
        accuracy=benchmark_accuracy,
        causal_speed=benchmark_causal_speed,
        effects=benchmark_effects,
        coverage=benchmark_coverage,
    )


if __name__ == "__main__":
    main()
