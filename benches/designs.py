"""Simulated causal studies with known treatment effects.

WA designs are from Wager and Athey (2018), and NW designs from Nie and Wager (2021). A
design's name is part of its random seed, so renaming a design changes its data.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

#: The designs on which the constants of `refine=True` were tuned.
TUNING_DESIGNS = ["WA1", "WA2", "NWA", "NWB", "NWC", "NWD", "IV"]
TUNING_DESIGNS += ["linear", "step", "sparse", "wave", "product", "dose", "IV step"]
#: Designs that were not used for tuning.
HELD_OUT_DESIGNS = ["sparse ramp", "sparse pair", "unrelated", "interaction", "quadratic", "box"]
HELD_OUT_DESIGNS += ["weak", "constant", "radial", "IV slope"]


class Study(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    treatment: np.ndarray
    #: None if the treatment is unconfounded.
    instrument: np.ndarray | None
    effect: np.ndarray

    def select_rows(self, rows: slice) -> Study:
        return Study(*(None if array is None else array[rows] for array in self))


def _evaluate_design(name: str, X: np.ndarray) -> tuple[np.ndarray | float, ...]:
    """Return the propensity, the baseline outcome and the treatment effect at ``X``."""
    a, b, c, d, e = X.T[:5]
    sine, relu = np.sin(np.pi * a * b), np.maximum(X.T, 0)
    abc, de = (a + b + c).clip(0), (d + e).clip(0)
    return {
        "WA1": lambda: (0.25 + 5 * a * (1 - a) ** 3, 2 * a - 1, 0.0),
        "WA2": lambda: (0.5, 0.0, np.prod(1 + expit(20 * (X.T[:2] - 1 / 3)), axis=0)),
        "NWA": lambda: (sine.clip(0.1, 0.9), sine + 2 * (c - 0.5) ** 2 + d + e / 2, (a + b) / 2),
        "NWB": lambda: (0.5, np.maximum(a + b, relu[2]) + de, a + np.logaddexp(0, b)),
        "NWC": lambda: (expit(-b - c), 2 * np.logaddexp(0, a + b + c), 1.0),
        "IV": lambda: (1 / 3, 3 * (relu[3] + relu[4]), relu[0] + relu[1]),
        "NWD": lambda: (1 / (1 + np.exp(-a) + np.exp(-b)), (abc + de) / 2, abc - de),
        "linear": lambda: (expit(a / 2), a + c * d, X[:, :6] @ np.linspace(0.4, 0.1, 6)),
        "step": lambda: (0.3, b + np.abs(c), 2.0 * (a > 0.3)),
        "sparse": lambda: (expit(c / 2), c + relu[3], 1.5 * np.tanh(2 * a)),
        "wave": lambda: (expit(b / 2), np.sin(b) + c, np.sin(2 * a) + np.cos(b) / 2),
        "product": lambda: (0.5, a + b, a * b / 2 + (c > 0) * (d > 0)),
        "dose": lambda: (expit(a + b), a + np.abs(b), 0.5 + np.exp(-(c**2))),
        "IV step": lambda: (expit(b / 2), 2 * b + c * d, 1 + 2.0 * (a > 0)),
        "sparse ramp": lambda: (expit(b / 2), b + d * e / 2, relu[0] - c / 2),
        "sparse pair": lambda: (0.4, np.abs(c) + d, (a > 0) + np.tanh(b)),
        "unrelated": lambda: (expit(c / 2 - d / 2), c**2 / 2 + np.sin(d), 2 * expit(2 * (a - b))),
        "interaction": lambda: (expit(c / 2), c + relu[3], 0.5 + 0.7 * a * b),
        "quadratic": lambda: (0.5, a + np.cos(b), a**2 / 3 - b / 2),
        "box": lambda: (expit(e / 2), e + relu[2], 1.5 * (np.abs(a) < 1) * (b > -0.5)),
        "weak": lambda: (0.35, 2 * np.tanh(a + b), 0.3 + 0.15 * c),
        "constant": lambda: (expit(a / 2 + b / 3), a * b + c, 0.8),
        "radial": lambda: (0.5, d - e, 2 * np.exp(-(a**2 + b**2) / 2)),
        "IV slope": lambda: (0.5, np.abs(b) + c, 1 + 0.6 * a),
    }[name]()


def simulate_study(name: str, row_count: int, seed: int, column_count: int = 10) -> Study:
    rng = np.random.default_rng([seed, *name.encode()])
    sample_features = rng.random if name in ("WA1", "WA2", "NWA") else rng.standard_normal
    X = sample_features(
        (row_count, 5 * column_count if name.startswith("sparse") else column_count)
    )
    propensity, baseline, effect = _evaluate_design(name, X)
    noise = rng.standard_normal(row_count)
    treatment, instrument = (rng.random(row_count) < propensity).astype(float), None
    if name.startswith("IV"):
        # The assignment is the instrument, and compliance is correlated with the outcome's noise.
        instrument, treatment = treatment, treatment * (rng.random(row_count) < expit(noise))
    elif name == "dose":
        treatment = 2 * propensity + rng.normal(0, 0.5, row_count)
    y = baseline + (treatment - 0.5) * effect + noise
    return Study(X, y, treatment, instrument, np.broadcast_to(effect, row_count))
