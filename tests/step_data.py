"""Step-function data that most tests share, and estimator factories with small defaults."""

import numpy as np

import weald

#: The only informative feature: each of the integers 0 to 59, ten times.
K = np.tile(np.arange(60), 10)
#: A regression target that is 0 where K < 30, and 10 elsewhere.
Y = np.where(K < 30, 0.0, 10.0)
#: Three uninformative features.
NOISE = np.random.default_rng(0).normal(size=(600, 3))
X = np.column_stack([K, NOISE])
#: One value of K on each side of the step. These are also indices of rows with those values.
QUERY_ROWS = [10, 50]
X_QUERY = np.column_stack([QUERY_ROWS, np.zeros((2, 3))])

#: A randomized binary treatment.
W = np.random.default_rng(1).integers(2, size=600)
#: The true treatment effect: 1 where K < 30, and 3 elsewhere.
EFFECT = np.where(K < 30, 1.0, 3.0)
#: The error term of the outcome.
ERROR = np.random.default_rng(2).normal(scale=0.2, size=600)
OUTCOME = W * EFFECT + ERROR

#: The step with Gaussian noise added, and class labels from thresholding it at the midpoint.
NOISY_Y = Y + 25 * ERROR
NOISY_LABELS = np.where(NOISY_Y > 5, "high", "low")


def make_forest(**params):
    defaults = {"n_estimators": 20, "max_features": None, "random_state": 0}
    return weald.RandomForestRegressor(**defaults | params)


def make_classifier(**params):
    return weald.RandomForestClassifier(**{"n_estimators": 30, "random_state": 0} | params)


def make_causal_forest(estimator_class=weald.CausalForest, **params):
    return estimator_class(**{"n_estimators": 200, "random_state": 0} | params)


def predict_numeric(model, X):
    """Return a classifier's probabilities, or any other model's predictions."""
    return getattr(model, "predict_proba", model.predict)(X)
