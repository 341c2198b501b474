"""Models fitted on a table with integer, missing, categorical and date values."""

import numpy as np
import pandas as pd
from step_data import OUTCOME, K, W, X, Y, make_causal_forest, make_forest

import weald

RNG = np.random.default_rng(4)
#: The dollar signs, the leading underscore and the long category test how plots handle labels.
TABLE = pd.DataFrame(
    {
        "k": K,
        "incomplete": np.where(RNG.random(600) < 0.2, np.nan, X[:, 1]),
        "$category": RNG.choice(["a", "_b", "$c^$", "d" * 80], 600),
        "day": np.datetime64("2020-01-01") + RNG.integers(900, size=600).astype("m8[D]"),
    }
)
TARGET = Y + 3 * TABLE["incomplete"].fillna(2) + 4 * (TABLE["$category"] == "a")
TARGET += TABLE["day"].dt.year % 10
LABELS = TARGET // 8
MODEL_FACTORIES = {
    "regressor": lambda: make_forest(max_features=2).fit(TABLE, TARGET),
    "classifier": lambda: weald.RandomForestClassifier(10, vote_power=3).fit(TABLE, LABELS),
    "quantile": lambda: weald.QuantileForest(10).fit(TABLE, TARGET),
    "causal": lambda: make_causal_forest(n_estimators=20).fit(TABLE, OUTCOME, treatment=W),
}
