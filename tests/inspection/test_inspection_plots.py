"""The tables and plots of inspection results show the values that the results hold."""

import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
import shap
from matplotlib import colors, dates, pyplot
from mixed_type_models import LABELS, MODEL_FACTORIES, TABLE, TARGET
from numpy.testing import assert_allclose, assert_array_equal
from plot_assertions import (
    assert_has_band,
    assert_has_intervals,
    assert_has_line,
    get_y_tick_labels,
    render_plot,
)

import weald

pytestmark = pytest.mark.usefixtures("close_figures")


@pytest.fixture(scope="module")
def regressor():
    return MODEL_FACTORIES["regressor"]()


@pytest.fixture(scope="module")
def classifier():
    model = weald.RandomForestClassifier(10, vote_power=3, random_state=0)
    return model.fit(TABLE, LABELS)


@pytest.fixture(scope="module")
def tree():
    return weald.DecisionTreeRegressor(prune="min", random_state=0).fit(TABLE, TARGET)


def assert_table_has_columns(result, **expected_columns):
    """Assert that ``to_frame`` has these columns, and that ``repr`` names them."""
    table = result.to_frame()
    for name, expected in expected_columns.items():
        assert_array_equal(table[name], expected)
        assert name in repr(result)


def test_pruning_plot_shows_the_error_by_leaf_count(tree):
    table = tree.pruning_
    assert_table_has_columns(table, n_leaves=table.n_leaves, cv_error=table.cv_error)
    ax = render_plot(table)
    assert_has_line(ax, table.n_leaves, table.cv_error)
    lower, upper = table.cv_error - table.std_error, table.cv_error + table.std_error
    assert_has_band(ax, table.n_leaves, lower, upper)
    assert_has_line(ax, [tree.get_n_leaves()], [table.cv_error.min()])


def test_importance_plot_shows_sorted_bars_with_two_standard_errors(regressor):
    result = weald.importance(regressor, TABLE, TARGET)
    order = np.argsort(-result.values)
    values, std_errors = result.values[order], result.std_error[order]
    names = list(TABLE.columns[order])
    assert_table_has_columns(result, feature=names, importance=values, std_error=std_errors)
    ax = render_plot(result)
    assert get_y_tick_labels(ax) == names
    assert_allclose([bar.get_width() for bar in ax.patches], values)
    assert_has_intervals(ax, values - 2 * std_errors, values + 2 * std_errors)


def test_oob_curve_plot_shows_both_errors(regressor):
    curve = weald.oob_curve(regressor, TABLE, TARGET, validation=(TABLE, TARGET))
    assert_table_has_columns(curve, error=curve.error, validation_error=curve.validation_error)
    ax = render_plot(curve)
    assert_has_line(ax, curve.n_trees, curve.error)
    assert_has_line(ax, curve.n_trees, curve.validation_error)


@pytest.mark.parametrize("class_index", [0, -1])
def test_shap_plot_shows_every_value_of_the_selected_class(classifier, class_index):
    result = weald.shap_values(classifier, TABLE[:100])
    assert_array_equal(result.to_frame(), result.values.reshape(100, -1))
    assert f"{np.abs(result.values).mean(axis=(0, 2)).max():.4g}" in repr(result)
    values = result.values[:, :, class_index]
    ax = render_plot(result, output=classifier.classes_[class_index])
    order = np.argsort(-np.abs(values).sum(axis=0))
    assert get_y_tick_labels(ax) == list(TABLE.columns[order])
    x, y = np.concatenate([points.get_offsets() for points in ax.collections]).T
    for position, feature in enumerate(order):
        assert_allclose(np.sort(x[y.round() == position]), np.sort(values[:, feature]))


@pytest.mark.parametrize("feature", ["k", "incomplete", "day"])
def test_dependence_plot_shows_the_average_and_ice_curves_of_each_class(classifier, feature):
    result = weald.partial_dependence(classifier, TABLE[:8], feature, ice=True)
    assert_table_has_columns(result, **{feature: result.grid})
    assert_array_equal(result.to_frame().iloc[:, 1:], result.average)
    ax, x = render_plot(result), dates.date2num(result.grid) if feature == "day" else result.grid
    assert ax.get_xlabel() == feature
    for curves in result.average, *result.individual:
        for class_curve in curves.T:
            assert_has_line(ax, x, class_curve)


def test_categorical_dependence_plot_shows_a_point_per_category_and_class(classifier):
    result = weald.partial_dependence(classifier, TABLE, "$category", ice=True)
    ax = render_plot(result)
    order = np.argsort(-result.average[:, -1], kind="stable")
    labels = np.array(["$c^$", "_b (", "a (1", "dddd"])[order]
    assert [label[:4] for label in get_y_tick_labels(ax)] == list(labels)
    for class_averages in result.average[order].T:
        assert_has_line(ax, class_averages, range(4))


def test_two_feature_dependence_plot_shows_the_average_as_a_mesh(regressor):
    result = weald.partial_dependence(regressor, TABLE, ["day", "$category"])
    assert_table_has_columns(result, average=result.average.ravel())
    (mesh,) = render_plot(result).collections
    assert_allclose(mesh.get_array(), result.average.T[np.argsort(-result.average.mean(axis=0))])


def test_plot_tree_shows_each_node_without_overlaps(tree):
    ax, nodes = weald.plot_tree(tree, node_ids=True), tree.tree_
    ax.figure.canvas.draw()
    assert len(ax.texts) > 20
    for text in ax.texts:
        node_id, condition, *_ = text.get_text().replace(r"\$", "$").splitlines()
        node = int(node_id.removeprefix("#"))
        assert f"= {nodes.n_node_samples[node]}" in text.get_text().replace("\u00a0", " ")
        if node > 0:
            (parent,) = np.flatnonzero(
                (nodes.children_left == node) | (nodes.children_right == node)
            )
            assert condition.startswith(TABLE.columns[nodes.feature[parent]])
    boxes = [text.get_window_extent() for text in ax.texts]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))


def test_shap_plot_colors_span_the_observed_values_of_a_mostly_missing_feature():
    x = np.where(np.arange(100) < 80, np.nan, np.arange(100.0))[:, None]
    tree = weald.DecisionTreeRegressor().fit(x, np.arange(100))
    percentiles = render_plot(weald.shap_values(tree, x)).collections[1].get_array()
    assert_allclose(percentiles, (np.arange(20) + 0.5) / 20)


@pytest.mark.parametrize("top", [0, -1])
def test_plots_reject_a_top_below_1(regressor, top):
    importance = weald.importance(regressor, method="impurity")
    for result in weald.shap_values(regressor, TABLE[:5]), importance:
        with pytest.raises(ValueError, match="top"):
            result.plot(top=top)


def test_categories_are_sorted_by_effect_unless_the_grid_is_given(regressor):
    result = weald.partial_dependence(regressor, TABLE, "$category")
    assert_has_line(render_plot(result), np.sort(result.average)[::-1], range(4))
    assert_table_has_columns(result, **{"$category": result.grid[np.argsort(-result.average)]})
    given = weald.partial_dependence(regressor, TABLE, "$category", grid=["_b", "a"])
    assert_table_has_columns(given, **{"$category": ["_b", "a"]})


def test_dependence_panels_show_the_leading_features_on_one_scale(regressor):
    k, incomplete, category = weald.plot_partial_dependence(regressor, TABLE, top=3, center=True)
    assert list(np.argsort(-regressor.feature_importances_)[:3]) == [0, 1, 2]
    expected = weald.partial_dependence(regressor, TABLE, "k", center=True)
    assert_has_line(k, expected.grid, expected.average)
    assert k.get_ylim() == incomplete.get_ylim() == category.get_xlim()


@pytest.fixture(scope="module")
def explained(regressor):
    return weald.shap_values(regressor, TABLE[:100])


def test_shap_plot_labels_and_colors_each_category(explained):
    ax, values = render_plot(explained), explained.values[TABLE["$category"][:100] == "a", 2]
    (label,) = [text for text in ax.texts if text.get_text() == f"a +{values.mean():.3g}"]
    color = colors.to_rgba(label.get_color())
    (points,) = [each for each in ax.collections if [*map(tuple, each.get_facecolor())] == [color]]
    assert_allclose(points.get_offsets()[:, 0], values)


def test_waterfall_leads_from_the_base_value_to_the_prediction(regressor, explained):
    ax = explained.plot_waterfall(7, top=2)
    ax.figure.canvas.draw()
    starts, widths = np.transpose([(bar.get_x(), bar.get_width()) for bar in ax.patches])
    assert_allclose(starts + widths, [regressor.predict(TABLE[7:8])[0], *starts[:-1]])
    assert starts[-1] == pytest.approx(explained.base_values[7])
    assert get_y_tick_labels(ax) == ["incomplete = missing", "k = 7", "2 other features"]
    with pytest.raises(ValueError, match="row must be a position among 100"):
        explained.plot_waterfall(100)


@pytest.mark.parametrize("feature", ["incomplete", "day"])
def test_shap_dependence_plot_shows_values_against_the_feature(explained, feature):
    ax, x = explained.plot_dependence(feature, color="k"), TABLE[feature][:100].to_numpy()
    ax.figure.canvas.draw()
    x, y = dates.date2num(x) if feature == "day" else x, explained.to_frame()[feature]
    assert_allclose(ax.collections[-1].get_offsets(), np.c_[x, y][~np.isnan(x)])
    assert_allclose(ax.lines[-1].get_ydata(), y[np.isnan(x)])


def test_shap_dependence_plot_sorts_categories_by_their_mean(regressor):
    table = TABLE[:100].assign(**{"$category": TABLE["$category"][:100].replace("d" * 80, None)})
    explained = weald.shap_values(regressor, table)
    groups = explained.to_frame()["$category"].groupby(table["$category"].fillna("missing"))
    means, ax = groups.mean().sort_values(ascending=False), explained.plot_dependence("$category")
    assert_has_line(ax, means, range(4))
    assert get_y_tick_labels(ax) == [f"{name} ({groups.size()[name]})" for name in means.index]


def test_explanation_feeds_the_plots_of_shap():
    table = TABLE[:60].rename(columns={"$category": "c"}).replace({"$c^$": "b", "d" * 80: None})
    model = weald.RandomForestClassifier(5, random_state=0).fit(table, LABELS[:60] > 0)
    explained = weald.shap_values(model, table)
    for explanation in explained.to_explanation(True), explained.to_explanation()[:, :, 1]:
        totals = explanation.base_values + explanation.values.sum(axis=1)
        assert_allclose(totals, model.predict_proba(table)[:, 1], atol=1e-12)
        assert list(explanation.display_data[:, 2]) == list(table["c"].fillna("missing"))
    shap.plots.waterfall(explanation[0], show=False)
    assert f"{table['day'][0]:%Y-%m-%d} = day" in get_y_tick_labels(pyplot.gcf().axes[0])
    pyplot.figure()
    assert set(get_y_tick_labels(shap.plots.beeswarm(explanation, show=False))) == set(table)
    ax = shap.plots.scatter(explanation[:, "c"], show=False)
    assert {label.get_text() for label in ax.get_xticklabels()} >= {"a", "_b", "b"}


def test_html_has_the_table_and_escapes_labels():
    name, label = "<script>alert(1)</script>", '<img src="x">&amp;'
    table = TABLE[["k"]].assign(**{name: np.where(TABLE["k"] < 30, label, "b")})
    model = weald.DecisionTreeClassifier().fit(table[[name]], table[name])
    result = weald.partial_dependence(model, table, name, output=label)
    root = ElementTree.fromstring(result._repr_html_())
    assert {element.tag for element in root.iter()} == {"div", "p", "table", "tr", "th", "td"}
    assert list(root.itertext()) == [f"Probability: {label}", name, "average", label, "1", "b", "0"]
