"""Threads and progress bars for calls into the core."""

import multiprocessing
import os
import sys
import threading
import time
from functools import cache
from typing import Any, Self

import joblib
from joblib.parallel import get_active_backend

from weald._utils.validation import check_choice, check_integer

#: With ``progress="auto"``, the progress bar appears only after this delay.
_PROGRESS_DELAY_SECONDS = 2.0
_MAX_THREADS = 1024


_count_cpus = cache(joblib.cpu_count)


def _is_limit_set_by_dask() -> bool:
    """Starting Dask's worker processes leaves their thread limits in the parent's environment."""
    if "distributed.nanny" not in sys.modules or multiprocessing.parent_process() is not None:
        return False
    variables = sys.modules["dask"].config.get("distributed.nanny.pre-spawn-environ")
    is_same_limit = os.environ["OMP_NUM_THREADS"] == str(variables.get("OMP_NUM_THREADS"))
    return is_same_limit and all(
        name in os.environ for name in variables if variables[name] is not None
    )


def _read_thread_limit(fallback: str = "") -> str:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return fallback if limit and _is_limit_set_by_dask() else limit


_THREAD_LIMIT_AT_IMPORT = _read_thread_limit()


def _check_n_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and check_integer("n_jobs", n_jobs, minimum=-sys.maxsize) == 0:
        raise ValueError("n_jobs must not be 0; use -1 for all CPUs")


def count_threads(n_jobs: Any) -> int:
    """Interpret ``n_jobs`` as scikit-learn does, within joblib's thread limit for its workers."""
    _check_n_jobs(n_jobs)
    if n_jobs is None:
        return joblib.effective_n_jobs(None)
    if n_jobs > 0:
        return min(int(n_jobs), _MAX_THREADS)
    # joblib's worker threads get one CPU each, and its worker processes get OMP_NUM_THREADS.
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread and get_active_backend()[0].nesting_level:
        return 1
    limit = _read_thread_limit(_THREAD_LIMIT_AT_IMPORT)
    available = min(_count_cpus(), int(limit)) if limit.isdecimal() else _count_cpus()
    return max(available + 1 + int(n_jobs), 1)


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Runtime:
    """The thread count and progress bar of one call. As a context manager, it closes the bar."""

    _bar: Any = None

    def __init__(self, n_jobs: Any, progress: Any, description: str) -> None:
        _check_n_jobs(n_jobs)
        self._n_jobs, self._description = n_jobs, description
        self._progress = check_choice("progress", progress, ("auto", True, False))
        self._start_time = time.monotonic()

    @property
    def thread_count(self) -> int:
        return count_threads(self._n_jobs)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._bar is not None:
            if error is None:
                self._bar.update(self._bar.total - self._bar.n)
            self._bar.close()

    def report_progress(self, completed: int, total: int) -> None:
        """Update the progress bar. The core calls this periodically for the current stage."""
        if self._bar is None:
            elapsed = time.monotonic() - self._start_time
            is_enabled = self._progress
            if is_enabled == "auto":
                is_enabled = elapsed > _PROGRESS_DELAY_SECONDS and _is_interactive()
            if not is_enabled:
                return
            from tqdm import tqdm

            self._bar = tqdm(total=total, desc=self._description, leave=self._progress != "auto")
        if total != self._bar.total or completed < self._bar.n:
            self._bar.reset(total=total)
        self._bar.update(completed - self._bar.n)
