"""Record the results of every estimator, or compare them bit for bit with an earlier record.

Use it around a change that must not alter results:

    python benches/fitted_results.py record before.npz
    python benches/fitted_results.py compare before.npz
"""

import argparse
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import Ridge

import weald

ROW_COUNT = 1200
rng = np.random.default_rng(0)
NUMBERS = rng.normal(size=(ROW_COUNT, 6))
TABLE = pd.DataFrame(NUMBERS, columns=list("abcdef")).assign(
    incomplete=np.where(rng.random(ROW_COUNT) < 0.2, np.nan, NUMBERS[:, 0] + NUMBERS[:, 1]),
    city=rng.choice(["Oslo", "Bergen", "Bodø", None], ROW_COUNT),
    shop=pd.Categorical(rng.integers(150, size=ROW_COUNT)),
    size=pd.Categorical.from_codes(rng.integers(3, size=ROW_COUNT), ["S", "M", "L"], True),
    time=np.datetime64("2020-01-01") + rng.integers(10**13, size=ROW_COUNT).astype("m8[us]"),
    key=2**60 + rng.integers(50, size=ROW_COUNT),
)
SPARSE = sparse.random_array((ROW_COUNT, 400), density=0.008, rng=rng, format="csr")
Y = NUMBERS[:, 0] * 2 + np.sin(3 * NUMBERS[:, 1]) + (TABLE["city"] == "Oslo") + NUMBERS[:, 5] / 2
Y = Y.to_numpy() + rng.normal(size=ROW_COUNT)
CLASSES = np.array(["low", "mid", "high"])[np.digitize(Y, [-1, 1.5])]
WEIGHTS, CLUSTERS = rng.exponential(size=ROW_COUNT), rng.integers(200, size=ROW_COUNT)
INSTRUMENT = rng.integers(2, size=ROW_COUNT)
TREATMENT = (INSTRUMENT + NUMBERS[:, 0] / 2 + rng.normal(size=ROW_COUNT) / 2 > 0.5) * 1
ARMS = rng.choice(["control", "a", "b"], ROW_COUNT)
DOSES = NUMBERS[:, :2] / 2 + rng.normal(size=(ROW_COUNT, 2))
OUTCOME = Y + TREATMENT * (1 + NUMBERS[:, 2] + NUMBERS[:, 2] * NUMBERS[:, 3]) + DOSES[:, 0]
TWO_OUTPUTS, WITH_OUTLIER = np.c_[Y, OUTCOME], np.append(1e5, Y[1:])
COPIES = np.arange(ROW_COUNT) % 500

RF, RFC = (
    partial(kind, 24) for kind in (weald.RandomForestRegressor, weald.RandomForestClassifier)
)
CF, IV = (partial(kind, 64) for kind in (weald.CausalForest, weald.InstrumentalForest))
#: Each case is an estimator, X, y and the other arguments of `fit`.
CASES: dict[str, tuple[Any, Any, Any, dict[str, Any]]] = {
    "regressor": (RF(), TABLE, Y, {}),
    "weighted": (RF(group_size=2), TABLE, Y, {"sample_weight": WEIGHTS, "clusters": CLUSTERS}),
    "duplicates": (RF(), NUMBERS[COPIES], Y[COPIES], {}),
    "honest": (RF(honest=True, max_features="poisson"), TABLE, TWO_OUTPUTS, {}),
    "poisson": (RF(criterion="poisson", max_leaf_nodes=20), NUMBERS, Y.clip(0), {}),
    "absolute": (RF(criterion="absolute_error", max_depth=4), TABLE, Y, {}),
    "monotonic": (RF(monotonic_cst={"a": 1}, ccp_alpha=0.003), TABLE, Y, {}),
    "sparse": (RF(), SPARSE, Y, {}),
    "extra": (weald.ExtraTreesRegressor(24, max_samples=0.7), TABLE, Y, {}),
    "classifier": (RFC(class_weight="balanced"), TABLE, CLASSES, {}),
    "voting": (RFC(voting="hard", vote_power="oob", criterion="entropy"), TABLE, CLASSES, {}),
    "subsample": (RFC(class_weight="balanced_subsample"), TABLE, np.c_[Y > 0, Y > 2], {}),
    "extra_classifier": (weald.ExtraTreesClassifier(24, bootstrap=True), TABLE, Y > 0, {}),
    "tree": (weald.DecisionTreeRegressor(prune="1se"), TABLE, Y, {"sample_weight": WEIGHTS}),
    "tree_classifier": (weald.DecisionTreeClassifier(prune="min"), TABLE, CLASSES, {}),
    "scored_tree": (weald.DecisionTreeClassifier(prune="min", scoring="f1"), TABLE, Y > 0, {}),
    "quantile": (weald.QuantileForest(24), TABLE, Y, {"sample_weight": WEIGHTS}),
    "grf_quantile": (weald.QuantileForest(24, criterion="quantile", honest=True), TABLE, Y, {}),
    "large_leaves": (weald.QuantileForest(24, max_depth=1), NUMBERS, Y, {}),
    "auto": (weald.AutoForestRegressor(), TABLE, Y, {"clusters": CLUSTERS}),
    "auto_outlier": (weald.AutoForestRegressor(), NUMBERS, np.c_[WITH_OUTLIER, Y], {}),
    "auto_classifier": (weald.AutoForestClassifier(), TABLE, CLASSES, {}),
    "auto_binary": (weald.AutoForestClassifier(), NUMBERS, Y > 0, {"sample_weight": WEIGHTS}),
    "moments": (weald.MomentForest(32, honest_prune=None), TABLE, Y, {"jacobian": WEIGHTS}),
    "causal": (CF(), TABLE, OUTCOME, {"treatment": TREATMENT}),
    "plain": (CF(refine=False, model_y=Ridge()), NUMBERS, OUTCOME, {"treatment": TREATMENT}),
    "known": (CF(), NUMBERS, Y, {"treatment": INSTRUMENT, "propensity": 0.5, "clusters": CLUSTERS}),
    "no_overlap": (CF(refine=False), NUMBERS, Y, {"treatment": INSTRUMENT * (NUMBERS[:, 0] > 0)}),
    "arms": (CF(honest_prune="degenerate"), NUMBERS, TWO_OUTPUTS, {"treatment": ARMS}),
    "doses": (CF(criterion="mse"), NUMBERS, OUTCOME, {"treatment": DOSES, "controls": WEIGHTS}),
    "panel": (CF(), NUMBERS, OUTCOME, {"treatment": TREATMENT, "fixed_effects": CLUSTERS % 20}),
    "iv": (IV(), TABLE, OUTCOME, {"treatment": TREATMENT, "instrument": INSTRUMENT}),
    "overidentified": (
        IV(refine=False),
        NUMBERS,
        OUTCOME,
        {"treatment": TREATMENT, "instrument": np.c_[INSTRUMENT, DOSES[:, 1]]},
    ),
    "search": (
        weald.OOBSearch(RF(random_state=0), {"min_samples_split": [2, 20], "max_depth": [3, 9]}),
        TABLE,
        Y,
        {},
    ),
}
ATTRIBUTES = """feature_importances_ oob_score_ oob_error_ oob_prediction_ oob_decision_function_
    ccp_alpha_ tree_weights_ propensity_ expected_y_ compliance_ first_stage_f_ best_score_"""


def list_calls(model: Any, X: Any, y: Any) -> dict[str, Callable[[], Any]]:
    """Calls that return arrays. Those that do not apply to `model` raise."""
    rows = X[:40]
    return {name: partial(getattr, model, name) for name in ATTRIBUTES.split()} | {
        "predict": lambda: getattr(model, "predict_proba", model.predict)(X),
        "predict_few": lambda: getattr(model, "predict_proba", model.predict)(X[:3]),
        "predict_std": lambda: model.predict_std(rows),
        "predict_interval": lambda: model.predict_interval(X),
        "apply": lambda: model.apply(rows),
        "encode": lambda: model.encode(X),
        "forest_weights": lambda: model.forest_weights(rows, X).toarray(),
        "samples": lambda: np.concatenate(model.estimators_samples_),
        "impurity": lambda: model.tree_.impurity,
        "pruning": lambda: model.pruning_.to_frame(),
        "choices": lambda: model.choices_.weights,
        "oob_curve": lambda: weald.oob_curve(model, X, y).error,
        "corrected": lambda: weald.importance(model, X, y).values,
        "permutation": lambda: weald.importance(model, X, y, "permutation").values,
        "shap": lambda: weald.shap_values(model, rows).values,
        "dependence": lambda: weald.partial_dependence(model, rows, 2, grid_resolution=5).average,
        "std_error": lambda: model.effect(X).std_error,
        "oob_std_error": lambda: model.effect().std_error,
        "refine_weights": lambda: list(model.refine_weights_.values()),
        "summary": lambda: model.summary().to_frame().iloc[:, 1:],
        "projection": lambda: model.best_linear_projection(NUMBERS[:, 2:4]).std_error,
        "rate": lambda: model.cross_validate_rate(X, treatment=0, outcome=0).toc,
        "scores": lambda: model.doubly_robust_scores(),
    }


def collect_results() -> Iterator[tuple[str, Any]]:
    for case, (model, X, y, options) in CASES.items():
        if "random_state" in model.get_params():
            model.set_params(random_state=0)
        for name, call in list_calls(model.fit(X, y, **options), X, y).items():
            try:
                yield f"{case}.{name}", np.asarray(call(), float)
            except AttributeError, TypeError, ValueError:
                continue


def compare_results(actual: dict[str, Any], expected: dict[str, Any]) -> int:
    """Print each difference, and return their number."""
    differences = [f"{name}: in one record only" for name in actual.keys() ^ expected.keys()]
    for name in actual.keys() & expected.keys():
        new, old = actual[name], expected[name]
        if new.shape != old.shape:
            differences.append(f"{name}: shape {new.shape}, expected {old.shape}")
        elif not np.array_equal(new, old, equal_nan=True):
            error = np.nanmax(np.abs(new - old)) / np.abs(old[np.isfinite(old)]).max()
            differences.append(f"{name}: relative error {error:.1e}")
    print(*sorted(differences), f"{len(differences)} of {len(expected)} arrays differ", sep="\n")
    return len(differences)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("path")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    results = dict(collect_results())
    if arguments.action == "record":
        np.savez(arguments.path, **results)
    else:
        sys.exit(compare_results(results, dict(np.load(arguments.path))) > 0)
