"""The arguments and the result of the importances that a fitted state computes from rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from weald._data.core_inputs import EvaluationSet, RegressionTarget
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray

#: The maximum number of permuted predictions that are in memory at once, for each forest.
_MAX_BATCH_VALUES = 1 << 22

#: Each group's importance, its standard error, and a description of what it measures.
type ImportanceValues = tuple[FloatArray, FloatArray, str]


class ImportanceRequest(NamedTuple):
    rows: EvaluationSet
    #: The index of each feature's group, or None if it has none.
    feature_groups: list[int | None]
    repeat_count: int
    seed: int
    runtime: Runtime
    #: These two are the user's arguments, which only some models take.
    quantiles: Any
    exposure: Any

    def replace_targets(self, y: FloatArray) -> ImportanceRequest:
        return self._replace(rows=self.rows._replace(target=RegressionTarget(y)))

    def count_groups(self) -> int:
        return 1 + max(group or 0 for group in self.feature_groups)

    def draw_permutations(self, is_used: Array) -> Array:
        """Return a row of row indices for each repeat. Only the used rows are permuted."""
        indices = np.tile(np.arange(len(is_used), dtype=np.uint32), (self.repeat_count, 1))
        indices[:, is_used] = np.random.default_rng(self.seed).permuted(indices[:, is_used], axis=1)
        return indices

    def iterate_batches(self, prediction_size: int) -> Iterator[tuple[range, list[int | None]]]:
        """Yield a range of groups, and each feature's index in that range, if it has one."""
        groups, size = self.feature_groups, max(_MAX_BATCH_VALUES // prediction_size, 1)
        for start in range(0, self.count_groups(), size):
            batch = range(self.count_groups())[start : start + size]
            yield batch, [g - start if g is not None and g in batch else None for g in groups]
