"""Checking that Dask collections have their rows in the same order.

Dask does not fix the order of the rows that a shuffle or a join returns. Converting a column to
an array, or computing it separately, reruns the query with a plan that may give another order.
"""

import re
from typing import Any

from dask.core import get_dependencies

#: Dask names a task after its operation. These operations order their rows arbitrarily.
_REORDERING_TASK = re.compile(r"(\w*(shuffle|broadcastjoin|hashjoin)|hash-join)[\w-]*", re.I)


def check_row_order(inputs: dict[str, list[Any]]) -> None:
    """Reject inputs that do not all depend on the same reordering tasks.

    ``inputs`` maps each input's name to its delayed partitions. An input in memory has none.
    """
    tasks = {name: _find_reordering_tasks(partitions) for name, partitions in inputs.items()}
    for name in tasks:
        if tasks[name] != tasks["X"]:
            raise ValueError(
                f"X and {name} come from separate runs of a merge or shuffle, so their rows may be "
                "in different orders. Pass both as columns of one Dask DataFrame, with no "
                "conversion to arrays, or call persist() on that DataFrame first."
            )


def _find_reordering_tasks(partitions: list[Any]) -> set[str]:
    """Skips tasks that have one input, since the alias of a persisted result keeps its name."""
    names = set()
    for graph in {id(each.__dask_graph__()): each.__dask_graph__() for each in partitions}.values():
        tasks = dict(graph)
        for key in tasks:
            name = str(key[0] if isinstance(key, tuple) else key)
            if _REORDERING_TASK.fullmatch(name) and len(get_dependencies(tasks, key)) > 1:
                names.add(name)
    return names
