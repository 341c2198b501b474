"""The doubly robust value of a policy."""

from typing import Any

import numpy as np

from weald._causal.overlap import check_identification
from weald._causal.regression import compute_mean_uncertainty
from weald._causal.state import CausalState
from weald._data.sample_design import SampleDesign
from weald._data.targets import encode_labels, read_single_column
from weald._generalized.estimates import Estimate
from weald._utils import validation
from weald._utils.typing import Array


def read_actions(
    state: CausalState, design: SampleDesign, name: str, actions: Any, by_position: Any
) -> Array:
    """Return the index of each row's arm, from labels or positions. A scalar is broadcast."""
    arms, row_count = state.nuisance.treatment.variable.arms, len(design)
    if arms is None or state.nuisance.instrument or state.nuisance.treatment.probabilities is None:
        raise ValueError(
            "evaluate_policy needs a binary treatment or arms, and no instrument or fixed effects"
        )
    actions = np.full(row_count, actions) if np.ndim(actions) == 0 else actions
    values = read_single_column(actions, name, row_count)
    labels, codes = encode_labels(values[design.is_used], name)
    if labels.dtype == bool and len(arms) > 2:
        raise ValueError(f"{name} is boolean, but there are {len(arms)} arms; pass their labels")
    domains: dict[str, Any] = {}
    if by_position is not None:
        by_position = validation.check_bool("by_position", by_position)
    if by_position in (None, False):
        domains[f"the arms {arms}"] = arms
    if by_position in (None, True):
        domains[f"the positions 0 to {len(arms) - 1}"] = range(len(arms))
    labels, expected = labels.tolist(), " or ".join(domains)
    mappings = {
        tuple(map(domain.index, labels))
        for domain in domains.values()
        if set(labels) <= set(domain)
    }
    if not mappings:
        condition = "" if by_position is None else f"with by_position={by_position}, "
        raise ValueError(f"{condition}{name} must be {expected}, but has {labels[:10]}")
    if len(mappings) > 1:
        raise ValueError(f"{name} could be {expected}; set by_position=False or True")
    indices = np.zeros(row_count, int)
    indices[design.is_used] = np.array(mappings.pop())[codes]
    state.check_leakage(name, indices.astype(float), design, "Learn the policy on other rows.")
    return indices


def estimate_policy_value(
    state: CausalState, design: SampleDesign, policies: list[Array], level: float
) -> Estimate:
    """Average the scores of the first policy's arms, minus those of any second policy's."""
    nuisance = state.nuisance
    scores, rows = nuisance.compute_arm_scores(), np.arange(len(design))
    coefficients = np.zeros(scores.shape[:2])
    for sign, indices in zip((1, -1), policies, strict=False):
        coefficients[rows, indices] += sign
    values = np.einsum("na,nao->no", coefficients, scores)
    mean = design.mean(values)
    result = compute_mean_uncertainty(design, mean, values - mean, nuisance.variance_factor)
    # Rows on which two policies agree need no overlap.
    population = design.reweight(coefficients.any(axis=1))
    is_unidentified = population.is_used.any() and (
        check_identification(nuisance, design, population).any()
    )
    title = "Value of the policy" + " minus that of the reference" * (len(policies) - 1)
    return Estimate._from_joint_estimate(
        result.mask_unidentified(is_unidentified), level, {"outcome": state.axes["outcome"]}, title
    )
