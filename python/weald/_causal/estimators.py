"""The public causal and instrumental forests."""

from typing import Any, Self, cast

from weald._base.estimator import define_estimator, define_fitted_attribute
from weald._base.fitted_state import freeze_arrays
from weald._causal.base import BaseCausalForest
from weald._causal.fitting import CausalPipeline, FitArguments, InstrumentalPipeline
from weald._causal.nuisance import FirstStage
from weald._causal.overlap import Overlap
from weald._generalized.estimates import Estimate, drop_singleton_axes
from weald._utils.typing import FloatArray


@define_estimator
class CausalForest(BaseCausalForest):
    """Estimates heterogeneous treatment effects, assuming that all confounders are observed.

    The model is Y − E[Y | X] = τ(X) (T − E[T | X]) + ε, for the outcome Y and the treatment T.
    Results have axes for rows, treatments and outcomes, in that order. The axis of a single
    treatment or outcome is dropped.
    """

    @property
    def propensity_(self) -> FloatArray | None:
        """Each training row's probability of the second arm, or of every arm if there are more.

        It is None for a continuous treatment, and with fixed effects.
        """
        nuisance = self._get_state().nuisance
        if nuisance.treatment.probabilities is None:
            return None
        propensities = Overlap._from_nuisance(nuisance).values
        freeze_arrays(propensities)
        return propensities

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        treatment: Any,
        controls: Any = None,
        fixed_effects: Any = None,
        propensity: Any = None,
        expected_y: Any = None,
        clusters: Any = None,
    ) -> Self:
        """Residualize the outcome and the treatment, and train the forest on the residuals.

        Parameters
        ----------
        X : array, table or sparse matrix of shape (n_samples, n_features)
            The features that the effect may depend on. They also adjust for confounding.
        y : array-like of shape (n_samples,) or (n_samples, n_outcomes)
            The outcome.
        sample_weight : array-like of shape (n_samples,), optional
            Row weights for the forests and for every summary. They do not affect sampling.
        treatment : array-like of shape (n_samples,) or (n_samples, n_treatments)
            For numeric or boolean columns, an effect is that of an increase by 1. One text or
            categorical column defines arms, each of which is compared with the ``baseline``.
        controls : array or table with a row for each of X, optional
            Further confounders, which only the nuisance models use. A categorical control that is
            nested in ``clusters`` is absorbed, like ``fixed_effects``.
        fixed_effects : array-like of shape (n_samples,) or (n_samples, n_factors), optional
            Labels, such as a panel's entity and period, whose additive effects are absorbed from
            the outcome and the treatment.
        propensity : number, array-like or dict, optional
            Known treatment probabilities, or conditional means of a continuous treatment, which
            replace ``model_t``. With two arms, a number or one column is the probability of the
            second in ``arms_``. Otherwise pass a dict or table by arm, or columns in the order of
            ``arms_``.
        expected_y : array-like of the shape of y, optional
            Held-out predictions of y from the features, which replace ``model_y``.
        clusters : array-like of shape (n_samples,) or (n_samples, 2), optional
            Rows with the same label are sampled together, and standard errors are cluster-robust.
            With two columns, trees sample by the first, and summaries use two-way clustering.
        """
        arguments = FitArguments(
            y, sample_weight, treatment, controls, fixed_effects, expected_y, clusters, propensity
        )
        with self._create_runtime("Fitting") as runtime:
            state = CausalPipeline(self, X, arguments, runtime).run()
        self._state = state
        return self


@define_estimator
class InstrumentalForest(BaseCausalForest):
    """Estimates heterogeneous treatment effects that an instrument identifies.

    For one instrument Z, the effect is τ(X) = Cov(Y, Z | X) / Cov(T, Z | X). It is the effect on
    compliers, the rows whose treatment the instrument changes. Results have the same axes as those
    of `CausalForest`.
    """

    model_z: Any = "auto"

    first_stage_ = define_fitted_attribute(
        "nuisance.first_stage.coefficients",
        Estimate,
        "The average effect of each instrument on each treatment.",
    )

    @property
    def first_stage_f_(self) -> Any:
        """Each treatment's robust first-stage F statistic."""
        state = self._get_state()
        statistics = cast(FirstStage, state.nuisance.first_stage).f_statistics
        return drop_singleton_axes(statistics, {"treatment": state.axes["treatment"]})

    @property
    def compliance_(self) -> FloatArray:
        """Each training row's first stage: the effect of each instrument on each treatment."""
        state = self._get_state()
        compliance = cast(FirstStage, state.nuisance.first_stage).compliance
        axes = {"instrument": range(compliance.shape[1]), "treatment": state.axes["treatment"]}
        return drop_singleton_axes(compliance, axes)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        treatment: Any,
        instrument: Any,
        controls: Any = None,
        fixed_effects: Any = None,
        instrument_propensity: Any = None,
        expected_y: Any = None,
        clusters: Any = None,
    ) -> Self:
        """Residualize the outcome, the treatment and the instrument, and train the forest.

        ``instrument`` has the same forms as ``treatment``, and needs at least as many columns or
        arms. ``instrument_propensity`` has its known probabilities or conditional means, which
        replace ``model_z``. The other arguments are as in `CausalForest.fit`.
        """
        arguments = FitArguments(
            y, sample_weight, treatment, controls, fixed_effects, expected_y, clusters
        )._replace(instrument=instrument, instrument_propensity=instrument_propensity)
        with self._create_runtime("Fitting") as runtime:
            state = InstrumentalPipeline(self, X, arguments, runtime).run()
        self._state = state
        return self
