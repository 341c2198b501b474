"""What the learners of an AutoForest are trained on and stacked by, for each criterion."""

import math
from dataclasses import dataclass

import numpy as np

from weald._data.core_inputs import (
    BoostingTarget,
    ClassificationTarget,
    RegressionTarget,
    TweedieTarget,
)
from weald._data.outliers import clip_outliers
from weald._data.sample_design import SampleDesign
from weald._stacking.weights import (
    StackingWeights,
    fit_classification_weights,
    fit_regression_weights,
    fit_weights,
)
from weald._utils.runtime import Runtime
from weald._utils.typing import FloatArray


@dataclass(frozen=True, kw_only=True)
class Objective:
    """A prediction is ``link(offset + scale * stacked scores)``, clipped to any ``bounds``."""

    target: BoostingTarget
    link: str = "identity"
    offset: FloatArray
    scale: FloatArray
    bounds: FloatArray | None = None
    #: The factor from a forest's predictions to scores. If it is 0, forests are not stacked.
    forest_factor: float = 1.0
    #: The factor on the L2 penalty of boosted leaves.
    dispersion: float = 1.0
    #: What the clipping of outliers removed from ``target``, if the model has to restore it.
    outlier_excess: FloatArray | None = None

    @property
    def requires_boosting(self) -> bool:
        """Forests alone can estimate neither a median nor the logarithm of a mean."""
        is_median = (
            isinstance(self.target, RegressionTarget) and self.target.criterion == "absolute_error"
        )
        return is_median or self.link == "log"

    def get_forest_target(self) -> BoostingTarget:
        """Forests estimate the mean for every regression, since medians are slow to search."""
        is_regression = isinstance(self.target, RegressionTarget)
        return RegressionTarget(self.target.y) if is_regression else self.target

    def fit_stacking(
        self, scores: FloatArray, design: SampleDesign, seed: int, is_later: bool, runtime: Runtime
    ) -> StackingWeights:
        """Fit the weights of ``scores``, which are by learner, row and output.

        ``is_later`` says that the rows are later than the training rows. Their bias is no guide to
        that of the final model, so a regression then has no intercept.
        """
        target = self.target
        if isinstance(target, ClassificationTarget):
            return fit_classification_weights(scores, target.y[:, 0], design, seed, runtime)
        if is_later or self.requires_boosting:
            intercept = None if is_later else np.ones(target.y.shape[1])
            return fit_weights(scores, target, design, seed, intercept, runtime)
        prior = np.full(len(scores), 1 / len(scores))
        return fit_regression_weights(scores, target.y, design, seed, prior)


def create_classification_objective(target: ClassificationTarget) -> Objective:
    (count,) = target.class_counts
    # A forest's probabilities count as logits, so that the log odds are a sum over trees.
    return Objective(
        target=target,
        link="softmax",
        offset=np.zeros(count),
        scale=np.ones(count),
        forest_factor=round(2 + 2 * math.log(count), 2),
    )


def create_regression_objective(
    y: FloatArray, criterion: str, design: SampleDesign, is_constrained: bool
) -> Objective:
    """The target is standardized, and its outliers are clipped."""
    clipped = clip_outliers(y, design.is_used)
    standardized, scale = design.standardize(clipped)
    if is_constrained:
        # A negative scale would reverse the monotonic constraints.
        standardized, scale = standardized * np.sign(scale), np.abs(scale)
    has_excess = criterion == "squared_error" and not np.array_equal(clipped, y)
    return Objective(
        target=RegressionTarget(standardized, criterion),
        offset=design.mean(clipped),
        scale=scale,
        bounds=np.array([y[design.is_used].min(axis=0), y[design.is_used].max(axis=0)]),
        outlier_excess=(y - clipped) / scale if has_excess else None,
    )


def create_tweedie_objective(
    totals: FloatArray, exposure: FloatArray | None, power: float, design: SampleDesign
) -> Objective:
    """The target is the rate, scaled to a mean of 1. A ``power`` of 1 gives the Poisson deviance.

    Outlying totals are capped, and every prediction is raised by one factor to restore the mean.
    """
    divisors = 1 if exposure is None else np.where(exposure, exposure, 1)[:, None]
    if not (mean := design.mean(totals / divisors)) > 0:
        raise ValueError("y is 0 in every row, so it has no logarithm to estimate")
    # A large exposure explains a large total, so totals are compared at up to the median exposure.
    factors = (
        1 if exposure is None else np.maximum(divisors / np.median(exposure[design.is_used]), 1)
    )
    capped = np.maximum(
        clip_outliers(totals, design.is_used),
        factors * clip_outliers(totals / factors, design.is_used),
    )
    rates = (capped if capped[design.is_used].any() else totals) / divisors
    y = np.where(design.is_used[:, None], rates / design.mean(rates), 0)
    # The core scales the weights to a mean of 1, which a few large exposures can dominate.
    weights = design.weights[design.is_used]
    typical_weight = min(float(np.median(weights) / weights.mean()), 1.0)
    return Objective(
        target=TweedieTarget(y, power),
        link="log",
        # Rounding removes the last bits, which differ between math libraries.
        offset=np.log(mean).round(12),
        scale=np.ones(1),
        forest_factor=0,
        dispersion=max(float(design.mean((y - 1) ** 2)[0]), 1.0) * typical_weight,
    )
