"""One small fitted model of each estimator class, on a table with every column type.

When run as a script with an output directory, this module writes each model as a model file and as
a pickle, with the outputs that later releases must reproduce. The files in ``models/`` depend on
the data, column names and parameters below, so these must not change.
"""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import max_error

import weald

# The data are deterministic, so that the saved outputs do not depend on numpy's random generators.
ROW = np.arange(80)
TABLE = pd.DataFrame(
    {
        "k": ROW * 37 % 80,
        "gaps": np.where(ROW % 7 == 0, np.nan, ROW * 11 % 13 / 4),
        "text": np.array(["north", "süd", None, "$x"])[ROW % 4],
        "size": pd.Categorical.from_codes(ROW % 3, ["small", "medium", "large"], ordered=True),
        "day": np.datetime64("2020-01-01") + (ROW * 29 % 31).astype("m8[D]"),
        "huge": 2**60 + ROW * 3 % 17,
    }
)
Y = (TABLE["k"] / 8 + 3 * (ROW % 4 == 1) + ROW % 3 + ROW * 5 % 11 / 8).to_numpy()
LABELS = np.array(["low", "mid", "high"])[(Y // 6).astype(int)]
W = ROW * 7 // 5 % 2
WEIGHTS = 1 + ROW % 5 / 2

SMALL_FOREST = {"n_estimators": 8, "random_state": 0}
MODELS = {
    "step": lambda: weald.DecisionTreeRegressor(random_state=0).fit(ROW[:, None], 10 * (ROW >= 30)),
    "pruned": lambda: weald.DecisionTreeClassifier(prune="min", random_state=0).fit(TABLE, LABELS),
    "regressor": lambda: weald.RandomForestRegressor(oob_score=max_error, **SMALL_FOREST).fit(
        TABLE, Y, WEIGHTS, clusters=ROW // 2
    ),
    "extra": lambda: weald.ExtraTreesRegressor(max_depth=3, **SMALL_FOREST).fit(
        TABLE, np.c_[Y, -Y]
    ),
    "classifier": lambda: weald.RandomForestClassifier(
        voting="hard", vote_power=2, class_weight="balanced_subsample", **SMALL_FOREST
    ).fit(TABLE, LABELS),
    "weighted_classifier": lambda: weald.RandomForestClassifier(
        class_weight="balanced", group_size=2, **SMALL_FOREST
    ).fit(TABLE, LABELS, WEIGHTS),
    "honest": lambda: weald.RandomForestRegressor(honest=True, **SMALL_FOREST).fit(
        TABLE, Y, WEIGHTS
    ),
    "extra_classifier": lambda: weald.ExtraTreesClassifier(max_samples=0.6, **SMALL_FOREST).fit(
        TABLE, LABELS, WEIGHTS
    ),
    "auto_regressor": lambda: weald.AutoForestRegressor(random_state=0).fit(
        TABLE[:24], Y[:24], WEIGHTS[:24]
    ),
    "auto": lambda: weald.AutoForestClassifier(random_state=0).fit(TABLE[:24], Y[:24] > 6),
    "auto_counts": lambda: weald.AutoForestRegressor(criterion="poisson", random_state=0).fit(
        TABLE[:32], Y[:32] // 2, exposure=WEIGHTS[:32], time=ROW[:32]
    ),
    "quantiles": lambda: weald.QuantileForest(**SMALL_FOREST).fit(TABLE, Y, WEIGHTS),
    "moments": lambda: weald.MomentForest(**SMALL_FOREST).fit(TABLE, Y, jacobian=WEIGHTS),
    "causal": lambda: weald.CausalForest(min_samples_arm=1, model_t=None, **SMALL_FOREST).fit(
        TABLE, Y * W, treatment=pd.Categorical(np.where(W, "b", "a"), ordered=True)
    ),
    "refined": lambda: weald.CausalForest(min_samples_arm=1, **SMALL_FOREST).fit(
        TABLE, Y * W, treatment=W, propensity=0.5
    ),
    "sklearn_nuisance": lambda: weald.CausalForest(
        min_samples_arm=1, model_t=LogisticRegression(tol=1e-3), refine=False, **SMALL_FOREST
    ).fit(ROW[:, None], Y * W, treatment=W),
    "instrumental": lambda: weald.InstrumentalForest(model_z=None, **SMALL_FOREST).fit(
        TABLE, Y + W, treatment=W + ROW % 3 / 4, instrument=W
    ),
    "survival": lambda: weald.SurvivalForest(min_samples_leaf=3, group_size=2, **SMALL_FOREST).fit(
        TABLE, Y, WEIGHTS, event=ROW * 3 % 7 % 3
    ),
    "causal_survival": lambda: weald.CausalSurvivalForest(
        horizon=8, min_samples_arm=1, refine=False, **SMALL_FOREST
    ).fit(TABLE, Y + W, event=ROW % 5 > 0, treatment=W, propensity=0.5),
    "local_linear": lambda: weald.LocalLinearForest(**SMALL_FOREST, max_samples=0.2).fit(
        TABLE, Y, WEIGHTS
    ),
    "policy": lambda: weald.PolicyTree().fit(TABLE, np.c_[Y, 12 - Y, 5 + ROW % 3], WEIGHTS),
    "panel": lambda: weald.DifferenceInDifferencesForest(100, random_state=0).fit(
        TABLE, Y, treatment=(ROW >= 40) & (ROW % 40 * 3 % 11 < 5), unit=ROW % 40, period=ROW // 40
    ),
    "extra_tree": lambda: weald.ExtraTreeRegressor(max_depth=3, random_state=0).fit(TABLE, Y),
    "extra_tree_classifier": lambda: weald.ExtraTreeClassifier(random_state=0).fit(TABLE, LABELS),
    "embedding": lambda: weald.RandomTreesEmbedding(**SMALL_FOREST).fit(TABLE, None, WEIGHTS),
    "two_quantile_outputs": lambda: weald.QuantileForest(**SMALL_FOREST).fit(TABLE, np.c_[Y, W]),
    "isolation": lambda: weald.IsolationForest(contamination=0.1, **SMALL_FOREST).fit(
        TABLE, sample_weight=WEIGHTS
    ),
    "imputer": lambda: weald.ForestImputer(**SMALL_FOREST).fit(TABLE),
    "search": lambda: weald.OOBSearch(
        weald.RandomForestRegressor(**SMALL_FOREST), {"max_depth": [1, None]}
    ).fit(TABLE, Y),
}


def list_options(model):
    """Return the keyword arguments that the model needs in order to predict."""
    return {"exposure": 1} if getattr(model, "criterion", None) == "poisson" else {}


def collect_outputs(model):
    """Return the arrays that a loaded model must reproduce, keyed by name."""
    model = getattr(model, "best_estimator_", model)
    X = ROW[:, None] if model.n_features_in_ == 1 else TABLE
    y = LABELS if hasattr(model, "classes_") else Y
    attributes = [
        "feature_importances_",
        "oob_score_",
        "oob_error_",
        "oob_prediction_",
        "oob_decision_function_",
        "ccp_alpha_",
    ]
    outputs = {name: getattr(model, name) for name in attributes if hasattr(model, name)}
    if isinstance(model, weald.RandomTreesEmbedding):
        return outputs | {"transform": model.transform(X).toarray()}
    if hasattr(model, "oob_errors_"):
        imputed = model.transform(X)[["gaps", "text"]].to_numpy()
        return {"gaps": imputed[:, 0].astype(float), "text": imputed[:, 1] == "north"}
    if hasattr(model, "offset_"):
        outputs["decision_function"] = model.decision_function(X)
        outputs["estimators_samples_"] = np.concatenate(model.estimators_samples_)
    outputs["predict"] = getattr(model, "predict_proba", model.predict)(X, **list_options(model))
    if hasattr(model, "forest_weights"):
        # These outputs regenerate each tree's sample from the seed.
        outputs["estimators_samples_"] = np.concatenate(model.estimators_samples_)
        outputs["forest_weights"] = model.forest_weights(X, X).toarray()
        outputs["oob_forest_weights"] = model.forest_weights(None, X).toarray()
    if hasattr(model, "estimators_") and hasattr(model, "oob_score_"):
        outputs["oob_curve"] = weald.oob_curve(model, X, y).error
        outputs["importance"] = weald.importance(model, X, y, "permutation").values
    if isinstance(model, weald.QuantileForest):
        outputs["predict_interval"] = model.predict_interval(X)
        outputs["oob_quantiles"] = model.predict(X, [0.1, 0.9], oob=True)
    if hasattr(model, "predict_incidence"):
        outputs["incidence"] = model.predict_incidence(X, oob=True)
        outputs["curve_std_error"] = model.estimate_curves(X, level=0.95).std_error
    if hasattr(model, "effect"):
        outputs["std_error"] = model.effect(X).std_error
    if hasattr(model, "estimate_event_study"):
        outputs["event_study"] = model.estimate_event_study().to_frame().to_numpy()
    if hasattr(model, "doubly_robust_scores"):
        average = model.average_effect("overlap")
        outputs["average_effect"] = [average.estimate, average.std_error]
        outputs["doubly_robust_scores"] = model.doubly_robust_scores()
    return outputs


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    output_directory = Path(sys.argv[1])
    for name, fit in MODELS.items():
        model = fit()
        model.save(output_directory / f"{name}.weald")
        (output_directory / f"{name}.pickle").write_bytes(pickle.dumps(model))
        np.savez_compressed(output_directory / f"{name}.npz", **collect_outputs(model))
