"""Reading and validating treatments and instruments, which are continuous or discrete."""

import re
from typing import Any, Self

import numpy as np
from scipy import sparse

from weald._data.sample_design import SampleDesign
from weald._data.schema import read_table
from weald._data.tables import wrap_frame
from weald._data.targets import read_numbers
from weald._utils.records import define_record
from weald._utils.results import format_value
from weald._utils.typing import Array, FloatArray

MAX_ARMS = 100
#: An effect is identified only if each arm has this many rows, or clusters. For a continuous
#: variable, the two sides of its mean count as arms.
MIN_CLUSTERS_PER_ARM = 5
#: Matches labels that mean "not treated", after removing case, spaces and punctuation.
_CONTROL_LABEL = re.compile(
    r"(control|ctrl|ctl|comparison|placebo|sham|holdout|baseline|reference)s?(group|arm)?"
    r"|(un|non|not?)(treated|treatment|exposed)|(usual|standard)care|none|no|false|0"
)
#: The squared error of a known propensity may exceed that of a constant by this fraction, which is
#: also about the relative bias that it causes in average effects.
_MAX_EXCESS_ERROR = 0.04
#: Probabilities that were rounded, as in a CSV file, may miss a sum of 1 by this much.
_PROBABILITY_TOLERANCE = 1e-4


@define_record
class TreatmentVariable:
    """A treatment or an instrument. It is discrete if it has ``arms``."""

    #: "treatment" or "instrument", for messages.
    name: str
    #: The label of each column of ``values``.
    labels: list[Any]
    #: The numeric columns or, if ``is_categorical``, an indicator of each non-baseline arm.
    values: FloatArray
    #: The arms' labels, baseline first. A single numeric column with two values has two arms.
    arms: list[Any] | None = None
    is_categorical: bool = False

    @classmethod
    def read(
        cls,
        table: Any,
        name: str,
        design: SampleDesign,
        baseline: Any = None,
        infer_baseline: bool = False,
    ) -> Self:
        """Read the argument ``name`` of ``fit``.

        The baseline arm is ``baseline``, or else the first category. With ``infer_baseline``, that
        of unordered text is instead the one label that means "not treated".
        """
        if table is None or sparse.issparse(table):
            raise TypeError(f"{name} must be one or more dense columns, not {type(table).__name__}")
        schema, features = read_table(table, name, len(design))
        if all(encoding.categories is None for encoding in schema.encodings.values()):
            if baseline is not None:
                raise ValueError(
                    f"baseline is for arms of text or categories, but the {name} is numeric"
                )
            values = read_numbers(table, name, len(design))
            distinct = np.unique(values[design.is_used]).tolist()
            arms = distinct if schema.n_features == 1 and len(distinct) == 2 else None
            variable = cls(name, schema.get_feature_names(name), values, arms)
        elif schema.n_features > 1:
            raise TypeError(f"a {name} of text or categories must be a single column")
        else:
            encoding = schema.encodings[0]
            codes = read_numbers(features.to_matrix(), name, len(design))
            categories, used_codes = encoding.categories or (), np.unique(codes[design.is_used])
            arm_codes = {categories[int(code)]: code for code in used_codes}
            is_unordered_text = encoding.kind == "text" and not encoding.is_ordered
            arms = _order_arms(name, [*arm_codes], baseline, infer_baseline and is_unordered_text)
            indicators = (codes == [arm_codes[arm] for arm in arms[1:]]).astype(float)
            variable = cls(name, arms[1:], indicators, arms, is_categorical=True)
        variable._check_variation(design)
        return variable

    @property
    def arm_distance(self) -> float:
        """The difference between the two values of a numeric binary variable, and otherwise 1."""
        return 1.0 if self.arms is None or self.is_categorical else self.arms[1] - self.arms[0]

    def encode(self) -> FloatArray:
        """Return an indicator of each non-baseline arm, or the values of a continuous variable."""
        if self.arms is None or self.is_categorical:
            return self.values
        return (self.values != self.arms[0]).astype(float)

    def compute_arm_indicators(self) -> FloatArray:
        """Return an indicator of each arm, baseline first."""
        return add_baseline_column(self.encode())

    def compute_arm_masks(self) -> tuple[Array, Array]:
        """Return, by row and column, whether the row is in that arm, and in the baseline arm."""
        in_arm = self.encode() > 0
        return in_arm, np.broadcast_to(~in_arm.any(axis=1, keepdims=True), in_arm.shape)

    def find_small_arms(self, design: SampleDesign) -> Array:
        """Return whether each column compares an arm of under `MIN_CLUSTERS_PER_ARM` clusters."""
        if self.arms is None:
            is_low = self.values <= design.mean(self.values)
            sides = is_low, ~is_low
        else:
            sides = self.compute_arm_masks()
        counts = [[design.reweight(mask).count_clusters() for mask in side.T] for side in sides]
        return np.min(counts, axis=0) < MIN_CLUSTERS_PER_ARM

    def describe_contrast(self) -> str:
        """Return a sentence on what an effect compares, or "" for a plain binary treatment."""
        if self.arms is None:
            return f"Effects are per unit of {'each' if self.labels[1:] else 'the'} treatment"
        if self.is_categorical:
            return f"Effect of {', '.join(map(repr, self.labels))} against {self.arms[0]!r}"
        if self.arm_distance == 1:
            return ""
        values = " and ".join(map(format_value, self.arms))
        return f"Effects are per unit of the treatment, which takes {values}"

    def read_propensity(
        self, table: Any, argument_name: str, design: SampleDesign
    ) -> FloatArray | None:
        """Read a known propensity: the expected value of each column of `encode`, given X.

        ``table`` is a scalar, a column for each arm with or without the baseline, or a dict by arm.
        """
        if table is None:
            return None
        (row_count, column_count), arms = self.values.shape, self.arms
        if arms is not None and isinstance(table, dict):
            if table.keys() != set(arms):
                raise ValueError(f"{argument_name} must have the keys {arms}")
            table = np.column_stack([np.broadcast_to(table[arm], row_count) for arm in arms])
        elif (frame := wrap_frame(table)) is not None:
            if arms is not None and set(frame.columns) == set(arms):
                frame = frame[:, [frame.columns.index(arm) for arm in arms]]
            table = frame.to_native()
        elif np.ndim(table) == 0:
            table = np.full(self.values.shape, table)
        propensity = read_numbers(table, argument_name, row_count)
        if arms is not None and propensity.shape[1] == len(arms):
            if not np.allclose(propensity.sum(axis=1), 1, atol=_PROBABILITY_TOLERANCE):
                raise ValueError(f"{argument_name} must sum to 1 over the arms")
            propensity = propensity[:, 1:]
        if propensity.shape[1] != column_count:
            raise ValueError(
                f"{argument_name} must have a column for each of {arms or self.labels}"
            )
        if arms is not None:
            if propensity.min() < 0 or propensity.sum(axis=1).max() > 1 + _PROBABILITY_TOLERANCE:
                raise ValueError(f"{argument_name} must contain probabilities, from 0 to 1")
            observed = add_baseline_column(propensity) * self.compute_arm_indicators()
            if (has_zero_probability := (observed.sum(axis=1) <= 0) & design.is_used).any():
                raise ValueError(
                    f"{argument_name} gives no probability to the observed {self.name} of row "
                    f"{has_zero_probability.argmax()}; there is no overlap where it is 0 or 1"
                )
        self._check_propensity_error(propensity, argument_name, design)
        return propensity

    def _check_propensity_error(
        self, propensity: FloatArray, argument_name: str, design: SampleDesign
    ) -> None:
        """Reject a propensity that predicts worse than a constant, as the wrong arm's does."""
        values = self.encode()
        standardized, scale = design.standardize(values)
        errors = np.where(design.is_used[:, None], (values - propensity) / scale, 0)
        excess = errors**2 - standardized**2
        mean = design.mean(excess)
        limit = np.maximum(_MAX_EXCESS_ERROR, 3 * design.compute_mean_std_error(excess - mean))
        if (is_worse := mean > limit).any():
            index = int(is_worse.argmax())
            label = self.labels[index] if self.arms is None else self.arms[index + 1]
            passed_mean, observed_mean = (
                format_value(design.mean(v)[index]) for v in (propensity, values)
            )
            raise ValueError(
                f"{argument_name} does not fit the {self.name}: read as that of {label!r}, it "
                f"predicts worse than a constant. Its mean is {passed_mean}, but the mean in the "
                f"data is {observed_mean}. Correct it, pass a dict by arm, or omit it to have it "
                "estimated."
            )

    def _check_variation(self, design: SampleDesign) -> None:
        values = self.values[design.is_used]
        is_constant = (values == values[0]).all(axis=0)
        if is_constant.any() or not self.labels:
            column = f" {self.labels[is_constant.argmax()]!r}" if len(self.labels) > 1 else ""
            raise ValueError(
                f"the {self.name}{column} is constant: with the same value in every row, there is "
                "no variation or overlap to identify an effect"
            )
        correlation = design.compute_covariance(design.standardize(self.values)[0])
        if np.linalg.eigvalsh(correlation)[0] < 1e-10:
            raise ValueError(
                f"the {self.name} columns are collinear or duplicates, so their effects are not "
                "identified; drop one, or pass arms as a single column of labels"
            )


def add_baseline_column(probabilities: FloatArray) -> FloatArray:
    """Prepend the baseline arm's probability, which is 1 minus the sum of the others."""
    return np.column_stack([1 - probabilities.sum(axis=1), probabilities])


def _order_arms(name: str, arms: list[Any], baseline: Any, infer_baseline: bool) -> list[Any]:
    """Return ``arms`` with the baseline first."""
    if len(arms) > MAX_ARMS:
        raise ValueError(f"the {name} has {len(arms)} arms, but the maximum is {MAX_ARMS}")
    if baseline is not None and baseline not in set(arms):
        raise ValueError(f"baseline {baseline!r} is not one of the arms {arms}")
    if baseline is None and infer_baseline and len(arms) > 1:
        matches = [a for a in arms if _CONTROL_LABEL.fullmatch(re.sub(r"[\W_]", "", a.lower()))]
        if len(matches) != 1:
            raise ValueError(
                f"it is not clear which of the {name}'s arms {arms} is the control, and the sign "
                "of every effect depends on that; set baseline= to its label"
            )
        baseline = matches[0]
    return sorted(arms, key=lambda arm: arm != baseline)
