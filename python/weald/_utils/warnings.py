"""Warnings that are attributed to the user's line of code."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

import joblib
import sklearn

#: Stack frames in these files are skipped. Pipelines and searches call weald through scikit-learn
#: and joblib, which weald imports anyway.
_LIBRARY_PREFIXES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(sklearn.__file__) + os.sep,
    os.path.dirname(joblib.__file__) + os.sep,
    contextlib.__file__,
)
#: Unlike the filters of `warnings`, this does not affect other threads.
_IS_ENABLED = ContextVar("warnings_enabled", default=True)


def warn_user(message: str, category: type[Warning] = UserWarning) -> None:
    if _IS_ENABLED.get():
        warnings.warn(message, category, skip_file_prefixes=_LIBRARY_PREFIXES)


@contextlib.contextmanager
def suppress_warnings() -> Iterator[None]:
    """Make `warn_user` do nothing in the current thread."""
    with _IS_ENABLED.set(False):
        yield
