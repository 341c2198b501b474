"""Sending data to the workers, and collecting their results."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

from distributed import Client, Future, wait

from weald._utils.runtime import Runtime

_POLL_SECONDS = 0.2


class OpaquePayload:
    """Prevents Dask from searching ``contents`` for tasks."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents

    def get_payload(self) -> Self:
        return self


def send_payload(client: Client, contents: Any) -> Future[Any]:
    """Return a future of an `OpaquePayload`. Unlike scattered data, it survives a lost worker."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(OpaquePayload.get_payload, OpaquePayload(contents), pure=False)


def collect_results(client: Client, futures: list[Future[Any]], runtime: Runtime) -> Iterator[Any]:
    """Yield the results in order, and release each on its worker. An error cancels the others."""
    try:
        for done_count, future in enumerate(futures):
            while True:
                runtime.report_progress(done_count, len(futures))
                with suppress(TimeoutError):
                    wait(future, _POLL_SECONDS)
                    break
            yield future.result()
            future.release()
    finally:
        client.cancel(futures)


def count_worker_threads(client: Client) -> int:
    return max(sum(client.nthreads().values()), 1)
