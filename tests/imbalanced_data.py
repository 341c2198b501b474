"""A binary classification problem in which about 3.6% of the rows are positive."""

import numpy as np

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4000, 6))
Y = RNG.random(4000) < 0.03 * np.exp(0.6 * X[:, 0])
