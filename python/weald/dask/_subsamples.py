"""Training each group of trees on a random subsample of a table that is too large for memory.

A *pilot* subsample determines the schema before the groups are trained, and is used afterwards for
the out-of-bag score. The groups' trees are then pooled into one forest.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import pandas
from sklearn.base import clone, is_classifier

from weald import _core
from weald._base.forest import BaseForest
from weald._base.supervised import OOBResults, SupervisedState, read_evaluation_set
from weald._data.core_inputs import Query
from weald._data.row_order import check_partition_order, subtract_index_hashes
from weald._data.schema import Schema
from weald._data.training import SharedTable
from weald._ensemble.estimators import AveragingForest, ForestClassifier
from weald._ensemble.voting import VotingState
from weald._utils import validation
from weald._utils.runtime import Runtime
from weald._utils.typing import Array, FloatArray
from weald.dask._partitions import (
    Partition,
    PartitionedTable,
    concatenate_partitions,
    is_drawn,
    take_rows,
)
from weald.dask._transfer import OpaquePayload, collect_results, count_worker_threads, send_payload

_MAX_SAMPLE_ROWS = 1_000_000
#: The fraction of a worker thread's memory that one group's fit may use.
_MEMORY_FRACTION = 0.2
#: Each group needs a pass over the table, which costs too much for fewer trees than this.
_MIN_GROUP_TREES = 10
_MAX_GROUPS = 50
#: If a column has more distinct values in a partition, its categories come from the pilot alone.
_MAX_SCANNED_CATEGORIES = 1000


@dataclass
class _GroupTrainer:
    """Fits groups that all have the same schema and classes."""

    estimator: Any
    schema: Schema
    #: A row of each class. They are appended to every subsample, with a weight of 0.
    class_examples: Partition

    def fit_group(self, subsample: Partition, params: dict[str, Any]) -> Any:
        _check_not_empty(subsample)
        inputs = {name: subsample[name] for name in self.class_examples}
        inputs = concatenate_partitions([inputs, self.class_examples])
        is_sampled = np.arange(len(inputs["X"])) < len(subsample["X"])
        weights = is_sampled * np.ravel(inputs.pop("sample_weight", 1.0))
        X, y = SharedTable(inputs.pop("X"), self.schema), inputs.pop("y")
        return clone(self.estimator).set_params(**params).fit(X, y, weights, **inputs)


def choose_sample_size(estimator: Any, table: PartitionedTable, sample_rows: int | None) -> int:
    if sample_rows is not None:
        return validation.check_integer("sample_rows", sample_rows)
    workers = table.client.scheduler_info()["workers"].values()
    memory = min((w["memory_limit"] / w["nthreads"] for w in workers), default=0) or math.inf
    tree_count = estimator.n_estimators if isinstance(estimator, BaseForest) else 1
    group_size = max(2 * _MIN_GROUP_TREES, tree_count / _MAX_GROUPS)
    # A row is stored as it was read, concatenated, encoded and ranked, and has nodes in each tree.
    input_bytes = 2 * table.byte_count / max(table.row_count, 1)
    row_bytes = input_bytes + 16 * table.column_count + 100 + 40 * group_size
    return int(min(_MAX_SAMPLE_ROWS, _MEMORY_FRACTION * memory / row_bytes))


def fit_on_subsamples(estimator: Any, table: PartitionedTable, sample_size: int) -> SupervisedState:
    """Return the fitted state of the pooled forest."""
    _check_supports_subsamples(estimator)
    client, fraction = table.client, sample_size / table.row_count
    tree_count = validation.check_integer("n_estimators", estimator.n_estimators)
    # If there are enough trees, each row is expected to be in two subsamples.
    group_count = max(min(math.ceil(2 / fraction), tree_count // _MIN_GROUP_TREES, _MAX_GROUPS), 1)
    rng = np.random.default_rng(validation.draw_seed(estimator.random_state))
    pilot_seed, *seeds = rng.integers(2**63, size=group_count + 1).tolist()

    trainer, pilot = _scan_table(estimator, table, table.draw_subsample(fraction, pilot_seed))
    payload = send_payload(client, trainer)
    # Duplicate rows must be in the same subsamples, or they would inflate the out-of-bag score.
    stump = trainer.fit_group(pilot, {"n_estimators": 1, "max_depth": 1, "random_state": 0})
    if has_duplicates := stump._get_state().duplicate_count > 0:
        pilot = table.compute(table.draw_subsample(fraction, pilot_seed, by_content=True))

    def create_task(index: int) -> Any:
        size, seed = len(range(index, tree_count, group_count)), seeds[index]
        params = {"n_estimators": size, "random_state": seed % 2**32}
        subsample = table.draw_subsample(fraction, seed, has_duplicates)
        return dask.delayed(_fit_group)(payload, subsample, params)

    groups: list[SupervisedState] = []
    with estimator._create_runtime("Fitting") as runtime:
        # Each pass over the table trains one group on each thread, which bounds the memory use.
        while batch := range(len(groups), group_count)[: count_worker_threads(client)]:
            runtime.report_progress(len(groups), group_count)
            futures = client.compute([create_task(index) for index in batch])
            models = collect_results(client, futures, Runtime(1, False, ""))
            groups += [model._get_state() for model in models]
        state = _pool_groups(groups, table.row_count)
        if not estimator.oob_score:
            return state
        inputs = pilot["X"], pilot["y"], pilot.get("sample_weight")
        rows = read_evaluation_set(estimator, state, *inputs, out_of_bag=False)
        oob_masks = [~is_drawn(pilot["keys"], fraction, seed) for seed in seeds]
        raw = _predict_out_of_bag(groups, rows.query, oob_masks, runtime)
        oob = OOBResults.compute(
            state.encoding, rows.target.y, raw, rows.weights, estimator.oob_score
        )
    return replace(state, oob=replace(oob, predictions=None))


def _check_supports_subsamples(estimator: Any) -> None:
    if not isinstance(estimator, AveragingForest):
        reason = f"a {type(estimator).__name__} needs the same training rows in all of its trees"
    elif estimator.group_size != 1:
        reason = "group_size is for standard errors, which need half-samples of the whole table"
    elif estimator.warm_start or (isinstance(estimator, ForestClassifier) and estimator.vote_power):
        reason = "warm_start and vote_power need the training rows again"
    else:
        return
    raise ValueError(
        f"cannot fit on subsamples: {reason}. Increase sample_rows to the size of the table, fit "
        "on a sample of it, or use a random forest or extra-trees with other settings."
    )


def _check_not_empty(subsample: Partition) -> None:
    if not len(subsample["X"]):
        raise ValueError("a subsample has no rows: increase sample_rows")


def _scan_table(
    estimator: Any, table: PartitionedTable, delayed_pilot: Any
) -> tuple[_GroupTrainer, Partition]:
    """In one pass, check the row order, find the categories and classes, and draw the pilot."""
    has_classes, partitions = is_classifier(estimator), table.partitions
    kinds = "OUT" if estimator.categorical_features is None else "OUTiufbmM"
    examples = [dask.delayed(_find_examples)(each, has_classes, kinds) for each in partitions]
    differences = [dask.delayed(_subtract_index_hashes)(each) for each in partitions]
    pilot, examples, differences = table.compute((delayed_pilot, examples, differences))
    check_partition_order(differences)
    _check_not_empty(pilot)
    class_examples = _find_examples(concatenate_partitions(examples), has_classes, "")
    X = concatenate_partitions([*examples, pilot])["X"]
    schema = Schema.fit(X, estimator.categorical_features)[0]
    template = clone(estimator).set_params(oob_score=False, n_jobs=1, progress=False, verbose=0)
    return _GroupTrainer(template, schema, class_examples), pilot


def _find_examples(partition: Partition, has_classes: bool, dtype_kinds: str) -> Partition:
    """Return the first row of each class, and of each value in the columns of ``dtype_kinds``."""
    X, y = pandas.DataFrame(partition["X"]), pandas.DataFrame(partition["y"])
    masks = [~column.duplicated() for _, column in X.items() if column.dtype.kind in dtype_kinds]
    masks = [mask for mask in masks if mask.sum() <= _MAX_SCANNED_CATEGORIES]
    masks += [~column.duplicated() for _, column in y.items() if has_classes]
    return take_rows(partition, np.any([np.zeros(len(X), bool), *masks], axis=0))


def _subtract_index_hashes(partition: Partition) -> dict[str, int]:
    return subtract_index_hashes(**partition)


def _fit_group(trainer: OpaquePayload, subsample: Partition, params: dict[str, Any]) -> Any:
    return trainer.contents.fit_group(subsample, params)


def _pool_groups(groups: list[SupervisedState], row_count: int) -> SupervisedState:
    """Return the state of a forest that has all the groups' trees, and no training rows."""
    forest = _core.Forest.pool([group.forest for group in groups])
    state = replace(
        groups[0], predictor=forest, row_count=row_count, duplicate_count=0, sample_weight=None
    )
    if not isinstance(state, VotingState):
        return state
    if state.is_hard_voting:
        forest = _core.Forest.pool([group.unweighted_forest for group in groups])
    return replace(state, trained_forest=forest, tree_weights=np.ones(forest.count_trees()))


def _predict_out_of_bag(
    groups: list[SupervisedState], query: Query, oob_masks: list[Array], runtime: Runtime
) -> FloatArray:
    """Average each row's predictions over the trees of the groups that did not draw it."""
    forests = [group.forest for group in groups]
    counts = [mask[:, None] * f.count_trees() for f, mask in zip(forests, oob_masks, strict=True)]
    sums = sum(count * f.predict(query, runtime) for f, count in zip(forests, counts, strict=True))
    with np.errstate(invalid="ignore"):
        return sums / np.sum(counts, axis=0)
