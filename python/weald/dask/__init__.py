"""Fitting and predicting on a Dask cluster. This module needs the ``dask`` extra."""

from typing import Any

import dask
from distributed import Client, get_client

from weald._base.estimator import Estimator
from weald._data.training import FOREST_TRAINER
from weald.dask._alignment import check_row_order
from weald.dask._partitions import PartitionedTable
from weald.dask._prediction import predict
from weald.dask._ranges import DistributedTrainer
from weald.dask._subsamples import choose_sample_size, fit_on_subsamples

__all__ = ["fit", "predict"]


def fit[T: Estimator[Any]](
    estimator: T,
    X: Any,
    y: Any,
    client: Client | None = None,
    *,
    sample_rows: int | None = None,
    **fit_params: Any,
) -> T:
    """Fit an estimator on the workers of a cluster, and return it.

    Parameters
    ----------
    estimator : estimator
        A weald forest.
    X, y
        The training data. Data in memory are sent to each worker once, and the result is
        bit-identical to a local fit. If they are Dask collections of more than ``sample_rows``
        rows, each group of trees is trained on a random subsample of that size. Only random
        forests and extra-trees support subsamples.
    client : distributed.Client, optional
        The default is the current client.
    sample_rows : int, optional
        For Dask collections, the number of rows in a subsample. The default is one million, or
        fewer if the workers' memory requires it.
    **fit_params
        Arguments for the estimator's ``fit``. If ``X`` is a Dask collection, each argument that
        has a value for every row must be one too.
    """
    if not isinstance(estimator, Estimator):
        raise TypeError(f"fit needs a forest from weald, not {type(estimator).__name__}")
    client = client or get_client()
    inputs = {"X": X, "y": y, **fit_params}
    if dask.is_dask_collection(X):
        table = PartitionedTable(client, inputs)
        sample_size = choose_sample_size(estimator, table, sample_rows)
        if sample_size < table.row_count:
            estimator._state = fit_on_subsamples(estimator, table, sample_size)
            return estimator
        inputs |= table.collect_inputs()
    elif sample_rows is not None:
        raise ValueError("sample_rows is for a Dask DataFrame or Array, but X is in memory")
    else:
        collections = {name: each for name, each in inputs.items() if dask.is_dask_collection(each)}
        check_row_order({"X": []} | {name: [each] for name, each in collections.items()})
        inputs |= dask.compute(collections, scheduler=client)[0]
    with FOREST_TRAINER.set(DistributedTrainer(client)):
        return estimator.fit(inputs.pop("X"), inputs.pop("y"), **inputs)
