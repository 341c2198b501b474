"""Threads, instruction sets, forks, interrupts, memory limits and progress bars."""

import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import joblib
import numpy as np
import pytest
from step_data import NOISE, Y, make_forest

import weald
from weald._utils.runtime import count_threads

#: The CPU time that a call consumes before SIGINT is sent, which takes it past input validation.
INTERRUPT_CPU_SECONDS = 0.3
#: The CPU time within which an interrupted call must return.
MAX_INTERRUPTED_CPU_SECONDS = 5

requires_procfs = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/statm")


def compute_result_bytes(n_jobs=2):
    model = make_forest(n_estimators=50, max_features=1, n_jobs=n_jobs).fit(NOISE, Y + NOISE[:, 0])
    return np.r_[model.predict(NOISE), model.oob_prediction_, model.feature_importances_].tobytes()


def test_concurrent_fits_with_any_thread_count_are_bit_identical():
    with ThreadPoolExecutor(4) as executor:
        assert len(set(executor.map(compute_result_bytes, [1, 2, 3, 7, None, -1] * 2))) == 1


def test_baseline_instruction_set_is_bit_identical():
    code = "import sys, test_runtime; sys.stdout.buffer.write(test_runtime.compute_result_bytes())"
    environment = os.environ | {"WEALD_SIMD": "baseline", "PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment)
    assert output == compute_result_bytes()


def test_consecutive_seeds_have_no_tree_in_common():
    first, second = (
        make_forest(random_state=seed).fit(NOISE, Y).predict_trees(NOISE).T for seed in (1, 2)
    )
    assert not {tree.tobytes() for tree in first} & {tree.tobytes() for tree in second}


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_process_can_fit():
    expected = compute_result_bytes()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(compute_result_bytes).get(timeout=60) == expected


@contextmanager
def expect_interrupt():
    """Send SIGINT to this process during the block, and assert that the block stops promptly.

    The signal is triggered by CPU time, so machine load does not affect it. The block must need
    far more than MAX_INTERRUPTED_CPU_SECONDS to complete, and must release the GIL, since a Python
    thread sends the signal.
    """
    start, block_exited = time.process_time(), threading.Event()

    def send_sigint():
        while not block_exited.wait(0.01):
            if time.process_time() - start > INTERRUPT_CPU_SECONDS:
                os.kill(os.getpid(), signal.SIGINT)
                return

    # A shell starts background jobs with SIGINT ignored.
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    sender = threading.Thread(target=send_sigint)
    sender.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        block_exited.set()
        sender.join()
        signal.signal(signal.SIGINT, previous_handler)
    # Python raises KeyboardInterrupt even after a call that ignored the signal and ran to its end.
    assert time.process_time() - start < MAX_INTERRUPTED_CPU_SECONDS


def test_interrupted_fit_preserves_the_previous_fit(rng):
    model = make_forest().fit(NOISE, Y)
    expected, X = model.predict(NOISE), rng.normal(size=(100_000, 20))
    model.set_params(n_estimators=200_000, max_depth=4, n_jobs=2)
    with expect_interrupt():
        model.fit(X, X[:, 0])
    np.testing.assert_array_equal(model.predict(NOISE), expected)


ROWS = np.arange(30_000)
#: Each of these needs far more than MAX_INTERRUPTED_CPU_SECONDS to complete.
LONG_CALLS = {
    "shap_values": lambda model, X: weald.shap_values(model, np.tile(X, (10, 1))),
    "importance": lambda model, X: weald.importance(model, X, X[:, 0], n_repeats=10**6),
    "partial_dependence": lambda model, X: weald.partial_dependence(
        model, X, [0, 1], grid_resolution=2000
    ),
    "survival curves": lambda model, X: (
        weald.SurvivalForest(2, max_depth=1, oob_score=False)
        .fit(X, X[:, 0] ** 2, event=X[:, 1] > -2)
        .predict_survival(np.tile(X, (20, 1)), 1)
    ),
    "policy search": lambda model, X: weald.PolicyTree().fit(np.tile(X, 20), X),
    "local linear fit": lambda model, X: weald.LocalLinearForest(500).fit(np.tile(X, 6), X[:, 0]),
    "panel fit": lambda model, X: weald.DifferenceInDifferencesForest().fit(
        X, X[:, 0], treatment=ROWS % 30 > ROWS // 600 + 1, unit=ROWS // 30, period=ROWS % 30
    ),
    "isolation fit": lambda model, X: weald.IsolationForest(
        n_estimators=10**5, max_samples=0.5
    ).fit(X),
    "imputer fit": lambda model, X: weald.ForestImputer(n_estimators=2000).fit(X),
    "select_features": lambda model, X: weald.select_features(model, X, X[:, 0], n_shuffles=999),
    "causal fit": lambda model, X: weald.CausalForest(20_000, n_jobs=2).fit(
        X, X[:, 0], treatment=X[:, 1]
    ),
}


@pytest.mark.parametrize("call", LONG_CALLS.values(), ids=LONG_CALLS)
def test_long_calls_are_interruptible(rng, call):
    X = rng.normal(size=(30_000, 5))
    model = make_forest(n_jobs=2).fit(X, X[:, 0])
    with expect_interrupt():
        call(model, X)


@requires_procfs
def test_requests_beyond_available_memory_raise_before_allocating():
    code = """
        import resource, numpy as np, pytest, weald
        X = np.random.default_rng(0).random((50_000, 3))
        model = weald.RandomForestRegressor(300, max_depth=1, n_jobs=2).fit(X, X[:, 0])
        expected = model.predict(X)
        used_bytes = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 10**9,) * 2)
        for call in (
            lambda: weald.RandomForestRegressor(100_000, n_jobs=2).fit(X, X[:, 0]),
            lambda: weald.RandomForestClassifier().fit(X, np.arange(50_000).astype(str)),
            lambda: model.predict_trees(np.tile(X, (20, 1))),
            lambda: model.proximities(X),
        ):
            with pytest.raises(MemoryError, match="GB"):
                call()
        assert np.array_equal(model.predict(X), expected)
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True, timeout=120)


@requires_procfs
def test_allocation_failure_raises_and_does_not_abort(tmp_path):
    code = f"""
        import pickle, resource, numpy as np, weald
        path, X = {str(tmp_path / "model")!r}, np.random.default_rng(0).random((100_000, 3))
        y = X[:, 0] + X[::-1, 1]
        model = weald.ExtraTreesRegressor(12, n_jobs=1).fit(X, y)
        model.save(path)
        calls = dict(
            save=lambda: model.save(path),
            pickle=lambda: [pickle.dumps(model) for _ in range(50)],
            load=lambda: [weald.load(path) for _ in range(50)],
            auto=lambda: [weald.AutoForestRegressor().fit(X, y) for _ in range(50)],
        )
        for name, call in calls.items():
            for free_megabytes in 5, 50, 120:
                page_count = int(open("/proc/self/statm").read().split()[0])
                limit = page_count * resource.getpagesize() + free_megabytes * 2**20
                resource.setrlimit(resource.RLIMIT_AS, (limit, -1))
                try:
                    call()
                except MemoryError:
                    continue
                finally:
                    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
                assert name == "save", (name, free_megabytes)
        assert weald.load(path).score(X, y) > 0.99
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True, timeout=300)


def test_omp_num_threads_limits_only_negative_n_jobs(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (count_threads(-1), count_threads(3)) == (1, 3)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib_workers_do_not_oversubscribe_the_cpus(backend):
    parallel = joblib.Parallel(max(2, joblib.cpu_count()), backend=backend)
    assert parallel(joblib.delayed(count_threads)(-1) for _ in range(2)) == [1, 1]


@pytest.mark.parametrize(("progress", "is_shown"), [(True, True), ("auto", False)])
def test_progress_bar_is_shown_without_a_terminal_only_on_request(rng, capsys, progress, is_shown):
    X = rng.normal(size=(20_000, 10))
    make_forest(n_estimators=60, n_jobs=1, progress=progress).fit(X, X[:, 0])
    assert ("Fitting" in capsys.readouterr().err) == is_shown
