"""Reading a long panel, and listing the comparisons that it allows.

Periods are identified by their index in ascending order. A *cohort* is the units that are first
treated in one period. A *cell* compares one cohort with untreated units, by the change in the
outcome from the cohort's *base period*, its last before the treatment, to one other period.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from weald import _core
from weald._data.schema import read_times
from weald._data.targets import encode_labels, read_single_column
from weald._utils.typing import Array

#: The adoption period of a unit that is never treated.
NEVER = np.iinfo(np.int32).max


class CellRules(NamedTuple):
    uses_later_cohorts: bool
    anticipation: int
    #: The event times to estimate.
    event_times: range


class Cell(NamedTuple):
    cohort: int
    period: int
    base_period: int
    #: The units that are observed in both periods, and their rows in each.
    units: Array
    base_rows: Array
    rows: Array
    in_cohort: Array


@dataclass(frozen=True)
class Panel:
    period_labels: list[Any]
    #: Each row's unit.
    units: Array
    #: The row of each unit and period, or -1 if there is none with a positive weight.
    rows: Array
    #: Each unit's first treated period.
    adoptions: Array
    #: The period after each unit's last untreated row. If it precedes the unit's adoption, the
    #: unit was not observed in between, and so its cohort is unknown.
    earliest_adoptions: Array

    @classmethod
    def read(cls, unit: Any, period: Any, is_treated: Array, is_used: Array) -> Self:
        row_count, used_rows = len(is_used), np.flatnonzero(is_used)
        labels = read_single_column(unit, "unit", row_count)
        unit_labels, units = encode_labels(labels, "unit")
        period_labels, periods = _read_periods(period, is_used)
        shape = len(unit_labels), len(period_labels)
        _core.check_memory("a table of every unit and period", [*shape, 32])
        rows = np.full(shape, -1)
        rows[units[used_rows], periods] = used_rows

        def describe_row(index: np.intp) -> str:
            return f"unit {labels[used_rows[index]]} in period {period_labels[periods[index]]}"

        if (is_repeated := rows[units[used_rows], periods] != used_rows).any():
            raise ValueError(
                f"there are several rows for {describe_row(is_repeated.argmax())}; a panel needs "
                "at most one row for each unit and period"
            )
        treated = (rows >= 0) & is_treated[rows]
        adoptions = np.where(treated.any(axis=1), treated.argmax(axis=1), NEVER)
        if (is_reversed := (periods > adoptions[units[used_rows]]) & ~is_treated[used_rows]).any():
            raise ValueError(
                f"the treatment switches off for {describe_row(is_reversed.argmax())}, but it must "
                "stay on once it is adopted; drop such rows, or mark all rows from a unit's first "
                "treatment as treated"
            )
        ends = np.where((rows >= 0) & ~treated, np.arange(shape[1]) + 1, 0).max(axis=1)
        return cls(period_labels, units, rows, adoptions, np.where(adoptions == NEVER, NEVER, ends))

    def find_untreated_units(self, rules: CellRules, period: int) -> Array:
        """Return whether each unit may serve as a comparison up to ``period``."""
        is_untreated = self.earliest_adoptions > period + rules.anticipation
        return is_untreated & (rules.uses_later_cohorts | (self.adoptions == NEVER))

    def iterate_untreated_steps(self, rules: CellRules) -> Iterator[Array]:
        """For each two consecutive periods, yield the two rows of each comparison unit."""
        for period in range(1, len(self.period_labels)):
            pairs = self.rows[self.find_untreated_units(rules, period), period - 1 : period + 1]
            yield pairs[(pairs >= 0).all(axis=1)]

    def list_cell_periods(self, rules: CellRules) -> list[tuple[int, range]]:
        """Return each cohort that has a base period, with the periods in the event window."""
        cohorts = np.unique(self.adoptions[self.adoptions > rules.anticipation]).tolist()
        first, stop = rules.event_times.start, rules.event_times.stop
        return [
            (cohort, range(max(cohort + first, 0), min(cohort + stop, len(self.period_labels))))
            for cohort in cohorts
            if cohort != NEVER
        ]

    def iterate_cells(self, rules: CellRules) -> Iterator[Cell]:
        """Yield, by cohort, each cell that has both treated and comparison units."""
        for cohort, periods in self.list_cell_periods(rules):
            base = cohort - 1 - rules.anticipation
            is_member = (self.adoptions == cohort) & (self.earliest_adoptions == cohort)
            for period in (each for each in periods if each != base):
                is_untreated = self.find_untreated_units(rules, max(period, base))
                is_observed = (self.rows[:, [base, period]] >= 0).all(axis=1)
                units = np.flatnonzero(is_observed & (is_untreated | is_member))
                in_cohort = is_member[units]
                if in_cohort.any() and not in_cohort.all():
                    rows = self.rows[units, base], self.rows[units, period]
                    yield Cell(cohort, period, base, units, *rows, in_cohort)

    def count_treated_rows(self, rules: CellRules) -> int:
        """Count the treated rows within the event window, whether or not a cell has them."""
        event_times = np.arange(len(self.period_labels)) - self.adoptions[:, None]
        is_counted = (event_times >= 0) & (event_times < rules.event_times.stop)
        return int(np.sum(is_counted & (self.rows >= 0)))


def _read_periods(period: Any, is_used: Array) -> tuple[list[Any], Array]:
    """Return the distinct periods in order, and the index of each used row's."""
    encoding, values = read_times(period, "period", len(is_used))
    distinct, indices = np.unique(values[is_used], return_inverse=True)
    labels = encoding.decode(distinct)
    if labels.dtype.kind == "f" and (labels == labels.round()).all():
        return [int(label) for label in labels], indices
    return list(labels) if labels.dtype.kind in "mM" else labels.tolist(), indices
