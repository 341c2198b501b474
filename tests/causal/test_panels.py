"""Difference-in-differences recovers known effects, and refuses panels that it cannot use."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import weald


def simulate_panel(rng, unit_count=300, confounding=0.0, noise=0.5):
    """Units adopt in 2002, 2003 or never. The effect grows with time, and is larger if x > 0."""
    x = rng.normal(size=unit_count)
    adoption = np.where(
        confounding * x + rng.logistic(size=unit_count) > 0,
        rng.choice([2002, 2003], unit_count),
        9999,
    )
    units = pd.DataFrame(
        {
            "unit": range(unit_count),
            "x": x,
            "adoption": adoption,
            "level": 5 * rng.normal(size=unit_count),
        }
    )
    panel = units.merge(pd.DataFrame({"year": range(2000, 2005)}), how="cross")
    panel["w"] = panel["year"] >= panel["adoption"]
    panel["effect"] = panel["w"] * (1 + panel["year"] - panel["adoption"]) * (1 + (panel["x"] > 0))
    trend = (panel["year"] - 2000) * (1 + confounding * panel["x"])
    return panel.assign(
        y=panel["level"] + trend + panel["effect"] + rng.normal(0, noise, len(panel))
    )


def fit_panel(panel, features=None, clusters=None, sample_weight=None, **params):
    forest = weald.DifferenceInDifferencesForest(
        100, refine=bool(features), random_state=0, **params
    )
    columns = {"treatment": panel["w"], "unit": panel["unit"], "period": panel["year"]}
    return forest.fit(
        features and panel[features], panel["y"], sample_weight, clusters=clusters, **columns
    )


@pytest.fixture(scope="module")
def panel():
    return simulate_panel(np.random.default_rng(0), 100)


@pytest.mark.parametrize("comparison", ["not_yet_treated", "never_treated"])
def test_averages_without_features_equal_differences_of_means(panel, comparison):
    wide = panel.pivot(index="unit", columns="year", values="y")
    adoption, cells = panel.groupby("unit")["adoption"].first(), []
    for cohort in 2002, 2003:
        for year in set(wide) - {cohort - 1}:
            change, limit = wide[year] - wide[cohort - 1], max(year, cohort)
            is_comparison = adoption > (limit if comparison == "not_yet_treated" else 2003)
            effect = change[adoption == cohort].mean() - change[is_comparison].mean()
            cells.append((cohort, year, year - cohort, effect, (adoption == cohort).sum()))
    cells = pd.DataFrame(cells, columns=["cohort", "period", "event_time", "effect", "size"])
    cells["total"], post = cells["effect"] * cells["size"], cells["event_time"] >= 0
    forest = fit_panel(panel, comparison=comparison)
    for name, estimate, rows in [
        ("cohort", forest.average_effect("cohort"), cells[post]),
        ("period", forest.average_effect("period"), cells[post]),
        ("event_time", forest.estimate_event_study(), cells),
    ]:
        sums = rows.groupby(name)[["total", "size"]].sum()
        assert estimate.axes == {name: sums.index.tolist()}
        assert_allclose(estimate.estimate, sums["total"] / sums["size"])
    expected = cells["total"][post].sum() / cells["size"][post].sum()
    assert forest.average_effect().estimate == pytest.approx(expected)


def test_standard_error_of_two_periods_is_that_of_welch(panel):
    panel = panel[panel["year"].isin([2001, 2002])]
    changes = panel.groupby("unit").agg(
        change=("y", lambda y: y.iloc[1] - y.iloc[0]), w=("w", "max")
    )
    groups = changes.groupby("w")["change"]
    expected = np.sqrt((groups.var() / groups.size()).sum())
    assert fit_panel(panel).average_effect().std_error == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:the averages omit")
def test_features_remove_the_bias_of_trends_in_an_unbalanced_panel(rng, close_figures):
    panel = simulate_panel(rng, 900, confounding=0.8).sample(frac=0.92, random_state=0)
    forest, truth = fit_panel(panel, ["x"]), panel["effect"][panel["w"]].mean()
    average, study = forest.average_effect(), forest.estimate_event_study()
    assert average.lower < truth < average.upper < average.lower + 0.35
    assert study.test_pre_trends().p_value > 0.05
    assert study.test_pre_trends().rank == 2
    unadjusted = fit_panel(panel)
    assert unadjusted.average_effect().lower > truth + 0.3
    assert unadjusted.estimate_event_study().test_pre_trends().p_value < 1e-4
    assert_allclose(forest.predict(pd.DataFrame({"x": [-1, 1]})), [1.8, 3.6], atol=0.35)
    assert np.corrcoef(forest.predict(), panel["x"] > 0)[0, 1] > 0.9
    points = np.vstack([line.get_xydata() for line in study.plot().lines[:2]])
    assert_allclose(points, np.c_[[-3, -2, 0, 1, 2], study.estimate])


def test_anticipation_and_window_select_the_event_times(panel):
    early = panel.assign(y=panel["y"] + 10 * (panel["year"] == panel["adoption"] - 1))
    study = fit_panel(early, anticipation=1, event_window=(-3, 1)).estimate_event_study()
    assert (study.reference_time, study.event_times.tolist()) == (-2, [-3, -1, 0, 1])
    assert_allclose(study.estimate, [0, 10, 1.5, 3], atol=0.4)


def test_spelling_order_units_and_zero_weights_change_no_average(panel, rng):
    expected = fit_panel(panel).average_effect()
    dropped = panel[:50].assign(unit=lambda rows: rows["unit"] + 1000, y=1000.0)
    other = pd.concat([panel, dropped], ignore_index=True).sample(frac=1, random_state=0)
    weights = 7 * (other["unit"] < 1000).to_numpy()
    other = other.assign(
        year=pd.to_datetime(other["year"].astype(str), format="%Y"),
        unit="u" + other["unit"].astype(str),
        w=np.where(other["w"], "treated", "control"),
        y=other["y"] * 1e-10,
    )
    actual = fit_panel(pl.from_pandas(other), sample_weight=weights).average_effect()
    assert actual.estimate * 1e10 == pytest.approx(expected.estimate)
    assert actual.std_error * 1e10 == pytest.approx(expected.std_error)


def test_copies_of_a_unit_in_one_cluster_add_no_precision(panel):
    copies = pd.concat([panel, panel.assign(unit=panel["unit"] + 100)], ignore_index=True)
    clustered = fit_panel(copies, clusters=copies["unit"] % 100).average_effect()
    assert clustered.std_error == pytest.approx(
        fit_panel(panel).average_effect().std_error, rel=0.02
    )


def test_saved_and_pickled_models_give_the_same_results(panel, tmp_path):
    forest = fit_panel(
        panel.assign(year=pd.to_datetime(panel["year"].astype(str), format="%Y")), ["x"]
    )
    forest.save(tmp_path / "panel.weald")
    for loaded in weald.load(tmp_path / "panel.weald"), pickle.loads(pickle.dumps(forest)):
        assert (
            f"{loaded}{loaded.average_effect('cohort')}"
            == f"{forest}{forest.average_effect('cohort')}"
        )
        assert_allclose(loaded.effect(panel).std_error, forest.effect(panel).std_error, rtol=0)


def test_few_treated_units_or_no_overlap_give_infinite_errors(panel, rng):
    treated_units = panel["unit"][panel["w"]].unique()
    with pytest.warns(weald.IdentificationWarning, match="under 5 treated"):
        assert (
            fit_panel(panel[~panel["unit"].isin(treated_units[2:])]).average_effect().std_error
            == np.inf
        )
    panel = simulate_panel(rng, 600)
    panel["w"] |= (panel["x"] > 0.3) & (panel["year"] >= 2002)
    with pytest.warns(weald.IdentificationWarning, match="no overlap"):
        assert fit_panel(panel, ["x"]).average_effect().std_error == np.inf


def test_cohort_is_not_its_own_comparison_in_later_periods(rng):
    panel = simulate_panel(rng)
    panel["x"] = 1.0 * (panel["adoption"] < 9999)
    panel["y"] += 3 * panel["x"] * (panel["year"] - 2000)
    with pytest.warns(weald.IdentificationWarning, match="no overlap"):
        forest = fit_panel(panel, ["x"])
    by_period = forest.average_effect("period")
    assert np.isinf(by_period.std_error).tolist() == [False, True, True]
    assert by_period.lower[0] < 1.5 < by_period.upper[0] < 2
    assert forest.predict(pd.DataFrame({"x": [1.0]})) == pytest.approx(1.5, abs=0.3)
    with pytest.raises(ValueError, match="the features in X determine which units are treated"):
        fit_panel(panel, ["x"], comparison="never_treated")


def test_feature_that_follows_the_calendar_keeps_overlap(rng):
    panel = simulate_panel(rng)
    forest = fit_panel(panel, ["x", "year"])
    assert forest.average_effect().std_error < 0.15
    assert np.isfinite(forest.effect(pd.DataFrame({"x": 0, "year": [2001, 2002]})).std_error).all()


def test_gap_before_adoption_creates_no_cohort(panel):
    panel = panel[
        (panel["adoption"] != 2003) & ((panel["year"] != 2002) | (panel["unit"] % 2 == 0))
    ]
    with pytest.warns(UserWarning, match="the averages omit"):
        assert fit_panel(panel, anticipation=1).average_effect("cohort").axes["cohort"] == [2002]


def test_index_levels_serve_as_unit_and_period_and_other_row_orders_are_refused(panel):
    indexed, forest = panel.set_index(["unit", "year"]), weald.DifferenceInDifferencesForest(100)
    columns = dict(
        zip(["unit", "period"], map(indexed.index.get_level_values, [0, 1]), strict=True)
    )
    forest.fit(None, indexed["y"], treatment=indexed["w"], **columns)
    assert forest.average_effect().estimate == fit_panel(panel).average_effect().estimate
    with pytest.raises(ValueError, match="in another order"):
        forest.fit(None, indexed["y"][::-1], treatment=indexed["w"], **columns)


def test_omitted_treated_rows_are_reported(panel):
    always_treated = panel.assign(w=panel["w"] | (panel["unit"] == 0))
    with pytest.warns(UserWarning, match="the averages omit 5 of"):
        fit_panel(always_treated)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            lambda p: p.assign(w=p["year"] == p["adoption"]),
            ValueError,
            r"switches off for unit \d+ in period 200",
        ),
        (
            lambda p: pd.concat([p, p[7:8]], ignore_index=True),
            ValueError,
            "several rows for unit 1 in period 2002",
        ),
        (lambda p: p.assign(w=p["year"] >= 2002), ValueError, "no comparison group"),
        (lambda p: p.assign(w=p["adoption"] < 9999), ValueError, "no comparison group"),
        (lambda p: p.assign(w=p["adoption"]), ValueError, "whether each row is treated"),
        (lambda p: p.assign(w=False), ValueError, "treatment is constant"),
        (lambda p: p.assign(year="wave " + p["year"].astype(str)), TypeError, "period is text"),
        (lambda p: p.assign(year=p["year"].where(p.index > 0)), ValueError, "period contains NaN"),
        (lambda p: p.assign(y=np.nan), ValueError, "y contains NaN"),
    ],
)
def test_invalid_panel_is_refused_with_its_cause(panel, change, error, message):
    with pytest.raises(error, match=message):
        fit_panel(change(panel))


def test_clusters_must_contain_whole_units(panel):
    with pytest.raises(ValueError, match="clusters must be the same in all rows of a unit"):
        fit_panel(panel, clusters=panel["year"])


def test_fit_that_would_take_days_is_refused():
    periods = np.arange(1500)
    panel = pd.DataFrame({"unit": periods.repeat(2), "year": np.c_[periods, periods + 1].ravel()})
    with pytest.raises(ValueError, match=r"would take days.*event_window"):
        fit_panel(panel.assign(w=panel["year"] > panel["unit"], y=0.0))
