"""A generalized random forest for user-defined moment equations."""

from typing import Any, Self

import numpy as np

from weald._base.estimator import define_estimator
from weald._base.params import read_forest_params
from weald._data.core_inputs import MomentTarget, Query
from weald._data.duplicates import group_duplicate_rows
from weald._data.targets import read_numbers
from weald._data.training import TrainingSet, train_forest
from weald._generalized.forest import GeneralizedForest, GeneralizedState, compute_estimates
from weald._utils import validation
from weald._utils.typing import FloatArray


@define_estimator
class MomentForest(GeneralizedForest[GeneralizedState]):
    """A generalized random forest for any linear moment equations, E[Jθ − A | X = x] = 0.

    It estimates the parameter vector θ(x) from each row's vector A and Jacobian J. Results have a
    column for each of the first ``n_relevant`` parameters, or are one-dimensional if there is one.
    """

    n_relevant: int | None = None
    min_samples_leaf: int | float = 5

    def fit(
        self, X: Any, alpha: Any, sample_weight: Any = None, *, jacobian: Any, clusters: Any = None
    ) -> Self:
        """Fit the forest.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (n_samples, n_features)
            The features that θ may depend on.
        alpha : array-like of shape (n_samples, d) or (n_samples,)
            The vector A of each row, where d is the number of parameters.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row's equations. If None, all rows have the same weight.
        jacobian : array-like of shape (n_samples, d, d), (n_samples, d * d) or (d, d)
            The matrix J of each row, or one matrix for all rows. Entry (i, j) multiplies θ[j] in
            equation i.
        clusters : array-like of shape (n_samples,), default=None
            Cluster labels. Rows with the same label are sampled and held out together.

        Returns
        -------
        self : MomentForest
            The fitted estimator.
        """
        schema, data = TrainingSet.read(
            X, self.categorical_features, sample_weight, clusters, alpha=alpha, jacobian=jacobian
        )
        alpha = read_numbers(alpha, "alpha", data.features.n_rows)
        n_relevant = validation.check_optional_integer("n_relevant", self.n_relevant)
        n_relevant = n_relevant or alpha.shape[1]
        jacobian = _read_jacobian(jacobian, *alpha.shape)
        target = MomentTarget(alpha, jacobian, n_relevant, self._read_moment_params())
        axes = {"parameter": range(n_relevant)}
        with self._create_runtime("Fitting") as runtime:
            # A Jacobian that all rows share is a broadcast view, which must not be copied.
            jacobians = [jacobian] if jacobian.strides[0] else []
            data = group_duplicate_rows(data, [alpha, *jacobians], runtime)
            seed = validation.draw_seed(self.random_state)
            params = read_forest_params(vars(self), schema, data, seed)
            forest = train_forest(data, target, params, runtime)
            query = Query(data.features, out_of_bag=True)
            values, errors = compute_estimates(forest, query, axes, runtime)
        self._state = GeneralizedState(
            schema=schema,
            predictor=forest,
            row_count=data.count_weighted_rows(),
            duplicate_count=data.duplicate_count,
            seed=seed,
            axes=axes,
            oob_estimates=values,
            oob_std_errors=errors,
        )
        return self


def _read_jacobian(values: Any, n_rows: int, n_params: int) -> FloatArray:
    shape, expected_shape = np.shape(values), (n_rows, n_params, n_params)
    if shape == (n_params, n_params):
        return np.broadcast_to(read_numbers(values, "jacobian", n_params), expected_shape)
    is_flat = shape == (n_rows, n_params**2) or (shape == (n_rows,) and n_params == 1)
    if not is_flat and shape != expected_shape:
        raise ValueError(f"jacobian must have the shape {expected_shape}, not {shape}")
    matrix = values if is_flat else np.reshape(values, (n_rows, -1))
    return read_numbers(matrix, "jacobian", n_rows).reshape(expected_shape)
