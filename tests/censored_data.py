"""Censored times on the step data: the hazard is 1 where K < 30, and 5 elsewhere."""

import numpy as np
from step_data import K, X

import weald

_RNG = np.random.default_rng(3)
HAZARD = np.where(K < 30, 1.0, 5.0)
_EVENT_TIME, _CENSORING_TIME = _RNG.exponential(1 / HAZARD), _RNG.exponential(1.5, 600)
TIME, EVENT = np.minimum(_EVENT_TIME, _CENSORING_TIME), _EVENT_TIME <= _CENSORING_TIME
#: Two competing causes, with codes that are not consecutive.
CAUSE = EVENT * np.where(_RNG.random(600) < np.where(X[:, 1] > 0, 0.9, 0.1), 2, 7)
#: scikit-survival's form of the outcomes.
OUTCOMES = np.rec.fromarrays([EVENT, TIME], names="status,days").view(np.ndarray)


def make_survival_forest(**params):
    return weald.SurvivalForest(**{"n_estimators": 40, "random_state": 0} | params)


def fit_survival_forest(X=X, time=TIME, event=EVENT, weights=None, clusters=None, **params):
    return make_survival_forest(**params).fit(X, time, weights, event=event, clusters=clusters)
