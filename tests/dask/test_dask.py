"""Fitting and prediction on a local cluster of Dask worker processes."""

import os
import pickle
from pathlib import Path
from unittest import mock

import dask.array as da
import dask.dataframe as dd
import joblib
import model_fixtures
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from step_data import OUTCOME, K, W, X, make_causal_forest, make_classifier, make_forest

import weald
import weald.dask
from weald._utils.runtime import count_threads

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")
TABLE = pd.DataFrame(X).add_prefix("x").assign(text=np.array([*"abc"])[K % 3])
#: Dask names each task after its function. These are the functions of weald.dask that build trees.
TRAINING_TASK_PREFIXES = ("_grow", "_fit_group")


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        # Dask leaves its workers' thread limits in this process's environment variables.
        mock.patch.dict(os.environ),
        LocalCluster(n_workers=2, host="127.0.0.1", **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def count_scheduled_tasks(client):
    return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)


@pytest.mark.parametrize(
    ("estimator", "y", "arguments"),
    [
        (make_forest(n_estimators=37), OUTCOME, {"sample_weight": 1 + W, "clusters": K}),
        (make_classifier(vote_power=2), OUTCOME > 1, {}),
        (weald.QuantileForest(30, random_state=0), OUTCOME, {}),
        (
            make_causal_forest(n_estimators=51, group_size=3),
            OUTCOME,
            {"treatment": W, "controls": K % 2},
        ),
        (weald.AutoForestRegressor(random_state=0), OUTCOME, {}),
        (weald.SurvivalForest(30, random_state=0), OUTCOME**2, {"event": K % 3}),
        (
            make_causal_forest(
                weald.CausalSurvivalForest, n_estimators=20, horizon=0.5, refine=False
            ),
            OUTCOME**2,
            {"event": K % 5 > 0, "treatment": K % 2},
        ),
    ],
)
def test_distributed_fit_is_bit_identical_to_a_local_fit(client, estimator, y, arguments):
    initial_task_count = count_scheduled_tasks(client)
    model = weald.dask.fit(clone(estimator), TABLE, y, client, **arguments)
    assert count_scheduled_tasks(client) > initial_task_count + 10
    assert pickle.dumps(model) == pickle.dumps(clone(estimator).fit(TABLE, y, **arguments))


class WorkerKiller(WorkerPlugin):
    """Terminate the first worker that completes a training task, and create ``marker_path``."""

    def __init__(self, marker_path):
        self.marker_path = marker_path

    def transition(self, key, start, finish, **_):
        if finish == "memory" and str(key).startswith(TRAINING_TASK_PREFIXES):
            try:
                Path(self.marker_path).touch(exist_ok=False)
            except FileExistsError:
                return
            os._exit(1)


def make_sorted_table(row_count=30_000):
    """Return a table sorted by x, in which only the last row has the category "rare"."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": np.sort(rng.random(row_count)), "noise": rng.random(row_count)})
    is_last = np.arange(row_count) == row_count - 1
    table["text"] = np.where(is_last, "rare", rng.choice([*"ab"], row_count))
    table["y"] = 10 * table["x"] + (table["text"] == "a") + rng.normal(0, 0.1, row_count)
    return table


def fit_on_subsamples(estimator, table, partition_count=7, **argument_columns):
    frame = dd.from_pandas(table, npartitions=partition_count)
    arguments = {name: frame[column] for name, column in argument_columns.items()}
    X = frame[["x", "noise", "text"]]
    return weald.dask.fit(estimator, X, frame["y"], sample_rows=3000, **arguments)


@pytest.mark.parametrize("is_partitioned", [False, True])
def test_worker_failure_does_not_change_the_model(client, tmp_path, is_partitioned):
    def fit_model():
        if is_partitioned:
            return fit_on_subsamples(make_forest(), make_sorted_table())
        return weald.dask.fit(make_forest(n_estimators=200), TABLE, OUTCOME)

    expected, marker_path = pickle.dumps(fit_model()), tmp_path / "killed"
    client.register_plugin(WorkerKiller(marker_path), name="worker-killer")
    assert pickle.dumps(fit_model()) == expected
    assert marker_path.exists()
    client.wait_for_workers(2)
    client.unregister_worker_plugin("worker-killer")


def test_subsamples_span_all_partitions_and_ignore_the_partitioning(client):
    table = make_sorted_table()
    model = fit_on_subsamples(make_forest(n_estimators=41), table)
    residual_std = np.std(model.predict(table) - table["y"])
    assert residual_std < 0.12
    assert model.oob_error_ == pytest.approx(residual_std, rel=0.15)
    assert len(model.estimators_) == 41
    repartitioned = fit_on_subsamples(make_forest(n_estimators=41), table, partition_count=3)
    repartitioned = pickle.loads(pickle.dumps(repartitioned))
    assert_array_equal(repartitioned.predict(table), model.predict(table))
    assert repartitioned.oob_score_ == model.oob_score_
    assert not hasattr(model, "estimators_samples_")
    with pytest.raises(ValueError, match="subsamples"):
        model.forest_weights(table[:2], table)


def test_subsamples_keep_all_classes_and_apply_weights_and_clusters(client):
    table = make_sorted_table().assign(cluster=np.arange(30_000) // 20)
    labels = np.random.default_rng(1).integers(2, size=1500)[table["cluster"]]
    table = table.assign(y=np.where(table["text"] == "rare", 2, labels), weight=1 + 9 * labels)
    estimator = make_classifier(n_estimators=40)
    model = fit_on_subsamples(estimator, table, clusters="cluster")
    assert_array_equal(model.classes_, [0, 1, 2])
    assert model.oob_score_ == pytest.approx(0.5, abs=0.1)
    stumps = fit_on_subsamples(estimator.set_params(max_depth=1), table, sample_weight="weight")
    assert stumps.predict_proba(table)[:, 1].mean() == pytest.approx(10 / 11, abs=0.03)


@pytest.mark.parametrize("estimator", [weald.QuantileForest(), make_forest(group_size=2)])
def test_subsampling_raises_for_estimators_that_need_all_rows(client, estimator):
    with pytest.raises(ValueError, match="sample_rows"):
        fit_on_subsamples(estimator, make_sorted_table())


def test_fit_from_parquet_and_predict_to_parquet(client, tmp_path):
    table = make_sorted_table().assign(a=1, b=2, c=3)
    dd.from_pandas(table, npartitions=4).to_parquet(tmp_path / "input")
    frame = dd.read_parquet(tmp_path / "input")
    labels, X = (frame["y"] > 5).astype(str), frame[["x", "noise", "text", "a"]]
    model = weald.dask.fit(weald.RandomForestClassifier(10), X, labels, sample_rows=2000)
    weald.dask.predict(model, X).to_frame().to_parquet(tmp_path / "output")
    predictions = pd.read_parquet(tmp_path / "output")["prediction"]
    assert np.mean(predictions.to_numpy() == labels.compute().to_numpy()) > 0.98


def test_dask_arrays_with_different_chunks(client):
    features, y = da.from_array(X, (100, 2)), da.from_array(OUTCOME, 250)
    reference = make_forest().fit(X, OUTCOME)
    assert_array_equal(weald.dask.fit(make_forest(), features, y).predict(X), reference.predict(X))
    subsampled = weald.dask.fit(make_forest(), features, da.from_array(K, 250), sample_rows=300)
    assert subsampled.oob_score_ > 0.99
    assert_array_equal(weald.dask.predict(reference, features).compute(), reference.predict(X))


def test_predictions_are_lazy_and_match_local_predictions(client):
    model, table = model_fixtures.MODELS["classifier"](), model_fixtures.TABLE
    frame = dd.from_pandas(table, npartitions=3)
    assert_array_equal(weald.dask.predict(model, frame).compute(), model.predict(table))
    probabilities = weald.dask.predict(model, frame, "predict_proba").compute()
    assert_allclose(probabilities[model.classes_], model.predict_proba(table))
    failing_frame = frame.map_partitions(lambda partition: 1 / 0, meta=frame.head(0))
    predictions = weald.dask.predict(model, failing_frame)
    with pytest.raises(ZeroDivisionError, match="division by zero"):
        predictions.compute()


def test_worker_thread_limit_does_not_apply_to_the_client_process(client):
    assert os.environ["OMP_NUM_THREADS"] == "1"
    assert count_threads(-1) == joblib.cpu_count()
    assert client.submit(count_threads, -1).result() == 1


@pytest.mark.parametrize("sample_rows", [None, 1000])
@pytest.mark.parametrize("options", [{}, {"shuffle_method": "tasks"}, {"broadcast": True}], ids=str)
def test_rows_stay_aligned_after_a_merge(client, tmp_path, sample_rows, options):
    table = make_sorted_table(4000).assign(key=np.arange(4000) * 7 % 300)
    dd.from_pandas(table, npartitions=4).to_parquet(tmp_path)
    keys = dd.from_pandas(pd.DataFrame({"key": range(300), "extra": 1}), npartitions=2)
    merged = dd.read_parquet(tmp_path).merge(keys, on="key", **options)

    def fit_model(frame, y):
        return weald.dask.fit(make_forest(), frame[["x", "text"]], y, sample_rows=sample_rows)

    with pytest.raises(ValueError, match=r"order.*persist"):
        fit_model(merged, merged["y"].to_dask_array())
    assert fit_model(merged, merged["y"]).oob_score_ > 0.99
    persisted = merged.persist()
    assert fit_model(persisted, persisted["y"].to_dask_array()).oob_score_ > 0.99


@pytest.mark.parametrize("sample_rows", [None, 1000])
def test_reordered_index_raises(client, sample_rows):
    frame = dd.from_pandas(make_sorted_table(4000), npartitions=4)
    reversed_partitions = frame["y"].map_partitions(lambda partition: partition.iloc[::-1])
    shuffled = make_sorted_table(4000)["y"].sample(frac=1, random_state=0)
    for y in reversed_partitions, dd.from_pandas(shuffled, npartitions=4, sort=False):
        with pytest.raises(ValueError, match=r"index.*order"):
            weald.dask.fit(make_forest(), frame[["x"]], y, sample_rows=sample_rows)


@pytest.mark.parametrize("sample_rows", [None, 1000])
def test_separately_persisted_columns_of_a_merge_raise(client, tmp_path, sample_rows):
    table = make_sorted_table(3000).assign(id=np.arange(3000), unused=1)
    dd.from_pandas(table[["id", "x", "unused"]], npartitions=4).to_parquet(tmp_path / "left")
    dd.from_pandas(table[["id", "y"]], npartitions=4).to_parquet(tmp_path / "right")
    merged = dd.read_parquet(tmp_path / "left").merge(dd.read_parquet(tmp_path / "right"), on="id")
    features, y = merged[["x"]].persist(), merged["y"].persist()
    with pytest.raises(ValueError, match=r"\by .*partitions"):
        weald.dask.fit(make_forest(), features, y, sample_rows=sample_rows)


def test_in_memory_fit_accepts_a_target_with_other_partitions_or_index(client):
    table = make_sorted_table(2000)
    features = dd.from_pandas(table[["x"]], npartitions=4)
    expected = make_forest().fit(table[["x"]], table["y"]).oob_score_
    for y, partition_count in (table["y"], 3), (table["y"].set_axis(range(1, 2001)), 4):
        dask_y = dd.from_pandas(y, npartitions=partition_count)
        assert weald.dask.fit(make_forest(), features, dask_y).oob_score_ == expected


def test_duplicate_rows_do_not_inflate_the_oob_score_of_subsamples(client, rng):
    table = make_sorted_table(1500).assign(y=rng.normal(size=1500))
    duplicated = pd.concat([table] * 8, ignore_index=True)
    assert fit_on_subsamples(make_forest(n_estimators=60), duplicated).oob_score_ < 0.05
