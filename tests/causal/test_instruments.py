"""The first stage of an instrumental forest, with weak and with multiple instruments."""

import re

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from step_data import EFFECT, ERROR, W, X, make_causal_forest

import weald
from weald._causal.instruments import combine_instruments
from weald._causal.nuisance import ResidualizedVariable
from weald._causal.treatment import TreatmentVariable
from weald._data.sample_design import SampleDesign


def simulate_instruments(rng, coefficients):
    """Return X, y, treatment and instruments. The true effect is 1, and OLS estimates about 1.5."""
    z, noise = rng.normal(size=(2000, len(coefficients))), rng.normal(size=(2, 2000))
    t = z @ coefficients + noise.sum(axis=0)
    return rng.normal(size=(2000, 3)), t + noise[0], t, z


def test_first_stage_matches_statsmodels(rng):
    t = W * (rng.random(600) < 0.7)
    forest = make_causal_forest(weald.InstrumentalForest, model_t=None, model_z=None)
    forest.fit(X, t * EFFECT + ERROR, treatment=t, instrument=W)
    reference = sm.OLS(t, sm.add_constant(W)).fit(cov_type="HC3")
    assert_allclose(forest.first_stage_.estimate, reference.params[1])
    assert_allclose(forest.first_stage_.std_error, reference.bse[1])
    assert forest.first_stage_f_ == pytest.approx(reference.tvalues[1] ** 2, rel=0.01)
    assert re.search(f"First-stage F.*{forest.first_stage_f_:.4g}", str(forest.summary()))


def test_multiple_instruments_reduce_the_standard_error(rng):
    X, y, t, z = simulate_instruments(rng, [0.4, 0.4, 0.4])
    forest = make_causal_forest(weald.InstrumentalForest)
    combined = forest.fit(X, y, treatment=t, instrument=z).average_effect()
    single = forest.fit(X, y, treatment=t, instrument=z[:, 0]).average_effect()
    assert combined.estimate == pytest.approx(1, abs=0.1)
    assert combined.std_error < 0.7 * single.std_error


@pytest.mark.parametrize("seed", range(3))
def test_moderately_weak_instrument_gives_stable_averages(rng, seed):
    X, y, t, z = simulate_instruments(rng, [0.2])
    forest = make_causal_forest(weald.InstrumentalForest, random_state=seed)
    default = forest.fit(X, y, treatment=t, instrument=z).average_effect()
    assert default.estimate == forest.average_effect("compliers").estimate
    assert abs(forest.average_effect("all").estimate - default.estimate) < default.std_error
    assert np.abs(forest.predict() - 1).mean() < 0.5


def test_combined_instrument_is_the_leave_one_cluster_out_prediction(rng):
    clusters, z = rng.integers(8, size=80), rng.normal(size=(80, 3))
    t = z.sum(axis=1, keepdims=True) + rng.normal(size=(80, 1))
    z, t = z - z.mean(axis=0), t - t.mean()
    treatment, instrument = (
        ResidualizedVariable(TreatmentVariable(name, [*range(values.shape[1])], values), values)
        for name, values in [("treatment", t), ("instrument", z)]
    )
    combined = combine_instruments(
        SampleDesign(np.ones(80), clusters), treatment, instrument
    ).residuals
    expected = [
        z[row] @ np.linalg.lstsq(z[clusters != cluster], t[clusters != cluster, 0])[0]
        for row, cluster in enumerate(clusters)
    ]
    assert abs(np.corrcoef(combined[:, 0], expected)[0, 1]) == pytest.approx(1, abs=1e-9)
