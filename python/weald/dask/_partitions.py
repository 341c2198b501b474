"""The inputs of a fit as aligned Dask partitions, and random subsamples of their rows."""

from functools import cached_property
from typing import Any

import dask
import dask.array
import dask.sizeof
import numpy as np
import pandas
from dask.dataframe.dispatch import concat
from distributed import Client
from scipy import sparse
from sklearn.utils import _safe_indexing

from weald._data.row_order import find_unequal_indexes
from weald._utils.typing import Array
from weald.dask._alignment import check_row_order

#: The same rows of ``X``, ``y`` and any weights or clusters, by their parameter names in ``fit``.
Partition = dict[str, Any]


class PartitionedTable:
    """The inputs of a fit whose ``X`` is a Dask collection."""

    def __init__(self, client: Client, inputs: dict[str, Any]) -> None:
        if inputs["X"].ndim != 2 or inputs["y"] is None:
            raise ValueError("fit needs X as a table with columns, and y")
        self.client, self.column_count = client, inputs["X"].shape[1]
        self._inputs = {name: each for name, each in inputs.items() if each is not None}
        self._chunks = {
            name: _list_chunks(each) if dask.is_dask_collection(each) else []
            for name, each in self._inputs.items()
            # A scalar, such as a known propensity, has no rows.
            if dask.is_dask_collection(each) or np.ndim(each)
        }
        check_row_order(self._chunks)
        sizes = self.compute([dask.delayed(_measure_chunk)(each) for each in self._chunks["X"]])
        self._lengths = [length for length, _ in sizes]
        self.row_count, self.byte_count = sum(self._lengths), sum(size for _, size in sizes)

    def compute(self, tasks: Any) -> Any:
        return dask.compute(tasks, scheduler=self.client)[0]

    def collect_inputs(self) -> dict[str, Any]:
        """Load the Dask inputs into memory, in one run of the graphs whose order was checked."""
        computed = self.compute({name: chunks for name, chunks in self._chunks.items() if chunks})
        inputs = {name: _concatenate_chunks(chunks) for name, chunks in computed.items()}
        # A persisted graph does not show its merge, but separate runs differ in partition lengths.
        for name in find_unequal_indexes(**inputs):
            if list(map(len, computed[name])) != self._lengths:
                raise ValueError(
                    f"{name} must have the rows and partitions of X, or its index. If they come "
                    "from a merge or shuffle, call persist() on one DataFrame that holds both."
                )
        return inputs

    @cached_property
    def partitions(self) -> list[Any]:
        """A delayed `Partition` for each partition of ``X``."""
        if sparse.issparse(self._inputs["X"]._meta):
            raise TypeError("subsamples are drawn from dense chunks; pass a sparse X in memory")
        chunks = {}
        for name, each in self._inputs.items():
            if name not in ("X", "y", "sample_weight", "clusters"):
                raise TypeError(f"fit got an unexpected argument {name!r}")
            if not dask.is_dask_collection(each):
                raise TypeError(f"X is a Dask collection, so {name} must be one too")
            if isinstance(each, dask.array.Array) and each.shape[0] == self.row_count:
                each = each.rechunk({0: tuple(self._lengths)})
            chunks[name] = _list_chunks(each)
            if len(chunks[name]) != len(self._lengths):
                raise ValueError(f"{name} must have the rows and partitions of X")
        return [
            dask.delayed(dict)(**{name: each[index] for name, each in chunks.items()})
            for index in range(len(self._lengths))
        ]

    def draw_subsample(self, fraction: float, seed: int, by_content: bool = False) -> Any:
        """Return a delayed `Partition` of random rows, with their hashes as the entry "keys".

        A row's key depends on its cluster or its index in the table, and not on the partitioning.
        With ``by_content`` it depends on its values, so that duplicate rows are drawn together.
        """
        starts = np.cumsum([0, *self._lengths]).tolist()
        samples = [
            dask.delayed(_draw_rows)(partition, start, fraction, seed, by_content)
            for partition, start in zip(self.partitions, starts, strict=False)
        ]
        return dask.delayed(concatenate_partitions)(samples)


def take_rows(partition: Partition, mask: Array) -> Partition:
    rows = np.flatnonzero(mask)
    return {name: _safe_indexing(each, rows) for name, each in partition.items()}


def concatenate_partitions(partitions: list[Partition]) -> Partition:
    """Only the entries of the first partition are kept."""
    return {name: _concatenate_chunks([p[name] for p in partitions]) for name in partitions[0]}


def is_drawn(keys: Array, fraction: float, seed: int) -> Array:
    return pandas.util.hash_array(keys ^ np.uint64(seed)) < fraction * 2.0**64


def _draw_rows(
    partition: Partition, start: int, fraction: float, seed: int, by_content: bool
) -> Partition:
    row_count = len(partition["X"])
    if any(len(each) != row_count for each in partition.values()):
        raise ValueError(f"{', '.join(partition)} must have the same rows in each partition")
    if by_content:
        frames = [pandas.DataFrame(partition[name]).reset_index(drop=True) for name in ("X", "y")]
        keys = pandas.util.hash_pandas_object(pandas.concat(frames, axis=1), index=False).to_numpy()
    else:
        labels = np.asarray(partition.get("clusters", np.arange(start, start + row_count)))
        keys = pandas.util.hash_array(labels.ravel())
    return take_rows(partition | {"keys": keys}, is_drawn(keys, fraction, seed))


def _list_chunks(collection: Any) -> list[Any]:
    """Return one delayed chunk for each range of rows."""
    if isinstance(collection, dask.array.Array):
        whole_rows = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
        return list(whole_rows.to_delayed().ravel())
    # Optimization would merge partitions, in a way that depends on which columns are read.
    return collection.to_delayed(optimize_graph=False)


def _measure_chunk(X: Any) -> tuple[int, int]:
    return X.shape[0], dask.sizeof.sizeof(X)


def _concatenate_chunks(chunks: list[Any]) -> Any:
    if sparse.issparse(chunks[0]):
        return sparse.vstack(chunks)
    if isinstance(chunks[0], np.ndarray):
        return (np.ma if np.ma.isMaskedArray(chunks[0]) else np).concatenate(chunks)
    return concat(chunks, uniform=True)
