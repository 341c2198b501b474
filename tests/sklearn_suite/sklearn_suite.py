"""A pytest plugin that runs scikit-learn's installed tests against weald: `./dev sklearn`.

It substitutes weald's classes and functions for those of the same name, and makes `pytest.raises`
and `pytest.warns` check the class of an error or warning but not its text. A failure is expected
only if `known_failures.toml` lists both its test and its error.
"""

import importlib
import re
import tomllib
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pytest

import weald

SUBSTITUTED_MODULES = ["sklearn.ensemble", "sklearn.tree"]
MANUAL = Path(__file__).parents[2] / "docs" / "guide" / "from-scikit-learn.md"
#: For each topic in the manual, a regular expression for the error of each pattern of test names.
KNOWN_FAILURES = tomllib.loads(Path(__file__).with_name("known_failures.toml").read_text())
FAILURE_COUNTS = Counter()


def pytest_configure(config):
    if undocumented := [t for t in KNOWN_FAILURES if f"\n| {t} |" not in MANUAL.read_text()]:
        raise pytest.UsageError(f"{MANUAL.name} has no table row for {undocumented}")
    # Both are imported first, so that scikit-learn's other estimators keep its own trees.
    for module in [importlib.import_module(name) for name in SUBSTITUTED_MODULES]:
        for name in set(module.__all__) & set(weald.__all__):
            setattr(module, name, getattr(weald, name))
    pytest.raises, pytest.warns = ignore_match(pytest.raises), ignore_match(pytest.warns)


def ignore_match(function):
    return lambda *args, match=None, **kwargs: function(*args, **kwargs)


def pytest_runtest_setup():
    # Some tests leave `random_state` None, which would make the set of failures vary.
    np.random.seed(0)  # noqa: NPY002


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.excinfo is not None:
        name, error = item.name.removeprefix("test_"), call.excinfo.exconly()
        for topic, errors in KNOWN_FAILURES.items():
            for pattern, expected_error in errors.items():
                if matches_name(name, pattern) and re.search(expected_error, error, re.DOTALL):
                    FAILURE_COUNTS[topic, pattern] += 1
                    report.outcome, report.wasxfail = "skipped", topic
                    return report
    return report


def matches_name(name, pattern):
    """A pattern is a test's name, optionally followed by a space and a glob of its parameters."""
    (function, _, parameters), (expected, _, glob) = name.partition("["), pattern.partition(" ")
    return function == expected and fnmatchcase(parameters.removesuffix("]"), glob or "*")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("known failures")
    for topic, errors in KNOWN_FAILURES.items():
        count = sum(FAILURE_COUNTS[topic, pattern] for pattern in errors)
        unused = [pattern for pattern in errors if not FAILURE_COUNTS[topic, pattern]]
        note = f" (listed, but did not fail: {', '.join(unused)})" if unused else ""
        terminalreporter.line(f"{count:4} {topic}{note}")
