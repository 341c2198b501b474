"""Absorbing fixed effects with the within transformation.

The effects of a factor that is nested in the clusters cannot be learned out of bag, because whole
clusters are held out. The within transformation removes them exactly, which is valid in the
partially linear model.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from weald._data.core_inputs import Features
from weald._data.sample_design import SampleDesign
from weald._data.targets import encode_labels, read_columns
from weald._data.training import TrainingSet
from weald._generalized.forest import IdentificationWarning
from weald._stacking.linear import SplineBasis
from weald._utils.results import format_value
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import warn_user

#: Spline terms are absorbed too, if there are this many residual degrees of freedom for each.
_MIN_ROWS_PER_TERM = 10
#: The within and pooled estimates differ significantly beyond this many standard errors.
_MAX_HAUSMAN_STATISTIC = 3.0
#: The Hausman test is skipped if the within transformation leaves less than this fraction of an
#: instrument's standard deviation.
_MIN_WITHIN_STD_FRACTION = 0.3


@dataclass(frozen=True)
class FixedEffects:
    design: SampleDesign
    #: For each factor, each row's category code.
    factors: list[Array]
    #: Further columns to absorb, which are orthonormal under the row weights.
    basis: FloatArray | None = None

    def absorb(self, values: FloatArray) -> FloatArray:
        """Return the residuals of a weighted regression on the factors and any ``basis``."""
        weights, rows = self.design.weights, np.arange(len(values))
        standardized, scale = self.design.standardize(values)
        blocks = [sparse.csr_array((np.ones(len(rows)), (rows, codes))) for codes in self.factors]
        indicators = sparse.hstack(blocks, "csr")
        weighted = indicators.T @ sparse.diags_array(weights)
        gram = weighted @ indicators
        # With this Jacobi preconditioner, a single factor converges in one iteration.
        inverse = sparse.diags_array(1 / np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        sums = (weighted @ standardized).T
        effects = [cg(gram, each, rtol=1e-12, atol=1e-12, M=inverse)[0] for each in sums]
        residuals = standardized - indicators @ np.transpose(effects)
        if self.basis is not None:
            residuals -= self.basis @ (self.basis.T @ (residuals * weights[:, None]))
        # Rounding gives exact zeros for a variable that the factors determine.
        return residuals.round(9) * self.design.is_used[:, None] * scale

    def add_spline_terms(self, splines: SplineBasis) -> Self:
        """Also absorb the numeric features, whose within variation a tree cannot observe."""
        terms, weights = splines.matrix.T, self.design.weights
        free_rows = self.design.is_used.sum() - sum(map(self._count_categories, self.factors))
        if not 0 < terms.shape[1] <= free_rows / _MIN_ROWS_PER_TERM:
            return self
        within = self.absorb(self.design.standardize(terms)[0])
        eigenvalues, vectors = np.linalg.eigh(within.T @ (within * weights[:, None]))
        is_kept = eigenvalues > 1e-10 * weights.sum()
        return replace(self, basis=within @ (vectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])))

    def compute_variance_factor(self) -> float:
        """Return n / (n − k), where k counts the parameters of factors not nested in clusters."""
        crossed = [factor for factor in self.factors if not _is_nested(factor, self.design)]
        parameter_count = sum(self._count_categories(factor) - 1 for factor in crossed)
        row_count = int(self.design.is_used.sum())
        return row_count / max(row_count - parameter_count, 1)

    def _count_categories(self, factor: Array) -> int:
        return replace(self.design, cluster_ids=factor).count_clusters()


def read_factors(table: Any, name: str, row_count: int) -> list[Array]:
    """Return the category codes of each column of ``table``, which may be None."""
    columns = [] if table is None else read_columns(table, name, row_count)
    return [encode_labels(column, name)[1] for column in columns]


def find_nested_columns(
    features: Features, columns: Iterable[int], design: SampleDesign
) -> dict[int, Array]:
    """Return the category codes of each of ``columns`` that is nested in the clusters."""
    if design.count_clusters() == design.is_used.sum():
        return {}
    factors = ((c, np.unique(features.get_column(c), return_inverse=True)[1]) for c in columns)
    return {column: factor for column, factor in factors if _is_nested(factor, design)}


def _is_nested(factor: Array, design: SampleDesign) -> bool:
    """Return whether most rows have a category that occurs repeatedly, and in one cluster only."""
    codes, cluster_ids = factor[design.is_used], design.cluster_ids[design.is_used]
    last_cluster = np.zeros(int(codes.max()) + 1, cluster_ids.dtype)
    last_cluster[codes] = cluster_ids
    has_one_cluster = np.bincount(codes, cluster_ids != last_cluster[codes]) == 0
    return bool((has_one_cluster & (np.bincount(codes) > 1))[codes].mean() > 0.5)


def warn_of_nested_confounders(
    data: TrainingSet, names: list[str], design: SampleDesign, variables: list[FloatArray]
) -> None:
    """Run a Hausman test: warn if absorbing a nested column changes the pooled effect.

    ``variables`` has the residuals of the treatments, the outcomes and the instruments.
    """
    if data.features.sparse is not None:
        return
    factors = find_nested_columns(data.features, range(data.features.count_columns()), design)
    categories, instruments = dict(data.categories), variables[2]
    # Columns with one value per cluster all give the same test, so only one column of each
    # cardinality is tested, preferably a categorical one.
    order = sorted(factors, key=lambda column: column not in categories)
    for column in {int(factors[column].max()): column for column in reversed(order)}.values():
        absorbed = [FixedEffects(design, [factors[column]]).absorb(each) for each in variables]
        if np.any(absorbed[2].std(axis=0) < _MIN_WITHIN_STD_FRACTION * instruments.std(axis=0)):
            continue
        demeaned = [each - design.mean(each) for each in variables]
        try:
            pooled, pooled_influences = design.fit_regression(*demeaned)
            within, within_influences = design.fit_regression(*absorbed)
        except np.linalg.LinAlgError:
            continue
        std_errors = np.hypot.reduce(pooled_influences - within_influences, axis=0)
        if (differs := np.abs(pooled - within) > _MAX_HAUSMAN_STATISTIC * std_errors).any():
            warn_user(
                f"{names[column]!r} is nested in the clusters, so the forests cannot adjust for "
                f"it, and it is a confounder: the effect is {format_value(pooled[differs][0])} "
                f"overall but {format_value(within[differs][0])} within its categories. Pass it "
                "as fixed_effects=.",
                IdentificationWarning,
            )
            return
