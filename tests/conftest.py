import matplotlib
import numpy as np
import pytest
from hypothesis import settings

pytest.register_assert_rewrite("plot_assertions")
matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def seed_global_generator():
    """Seed numpy's global generator, which estimators use when ``random_state`` is None."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture
def close_figures():
    from matplotlib import pyplot

    yield
    pyplot.close("all")
