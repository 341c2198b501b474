"""`export_graphviz` describes the same tree as scikit-learn's does, and escapes users' text."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba
from numpy.testing import assert_allclose
from sklearn import tree
from step_data import NOISY_LABELS, NOISY_Y, K, X, Y, make_forest

import weald


def parse_graph(text):
    """Return the edges, and the numbers in all labels."""
    labels = " ".join(re.findall(r'^\d+ \[label="(.*?)"', text, re.MULTILINE))
    numbers = re.findall(r"-?\d+\.?\d*", labels.replace("\\n", " "))
    return re.findall(r"^(\d+) -> (\d+)", text, re.MULTILINE), [*map(float, numbers)]


@pytest.mark.parametrize("options", [{}, {"proportion": True, "node_ids": True}, {"max_depth": 1}])
@pytest.mark.parametrize("kind", ["Regressor", "Classifier"])
def test_graph_matches_scikit_learn(rng, kind, options):
    y, weights, graphs = NOISY_Y if kind == "Regressor" else NOISY_LABELS, rng.random(600), []
    for library in weald, tree:
        model = getattr(library, f"DecisionTree{kind}")(max_depth=3, min_samples_leaf=30)
        model.fit(X.astype(np.float32), y, weights)
        text = library.export_graphviz(
            model, class_names=None if library is tree else False, **options
        )
        graphs.append(parse_graph(text))
    assert graphs[0][0] == graphs[1][0]
    assert_allclose(graphs[0][1], graphs[1][1], atol=1.1e-3)


@pytest.mark.parametrize(
    ("special_characters", "expected"),
    [
        (False, r'"a\"] \\N <b> &amp;lt; = '),
        (True, r'<a"] \\N &lt;b&gt; &amp;lt; = '),
    ],
)
def test_names_and_categories_are_escaped(special_characters, expected):
    table = pd.DataFrame({'a"]\n\\N <b> &lt;': np.where(Y > 0, "x\\", "y\\")})
    model = weald.DecisionTreeClassifier().fit(table, Y > 0)
    text = weald.export_graphviz(model, special_characters=special_characters)
    assert re.search(re.escape(f"0 [label={expected}") + r"[xy]\\\\(\\n|<br/>)gini", text)


def test_forest_member_shows_what_it_stores(tmp_path):
    member, file = make_forest(max_depth=1).fit(X, Y)[0], io.StringIO()
    assert weald.export_graphviz(member, file) is None
    assert re.search(r'"x0 <= 29.500\\nweight = 600\\nvalue = ', file.getvalue())
    with pytest.raises(AttributeError, match="compute_node_stats"):
        weald.export_graphviz(member, impurity=True)
    weald.export_graphviz(member.compute_node_stats(X, Y), tmp_path / "tree.dot", label="root")
    text = (tmp_path / "tree.dot").read_text()
    assert (text.count("squared_error = "), text.count("samples = ")) == (1, 1)


@pytest.mark.usefixtures("close_figures")
def test_pure_leaves_have_the_fill_colors():
    model, colors = weald.DecisionTreeClassifier().fit(K[:, None], Y > 0), ["red", "blue"]
    text = weald.export_graphviz(model, filled=True, fill_colors=colors)
    assert re.findall("#(.{6})", text) == ["ffffff", "ff0000", "0000ff"]
    boxes = weald.plot_tree(model, fill_colors=colors, label="root").texts
    assert [box.get_bbox_patch().get_facecolor() for box in boxes[1:]] == [*map(to_rgba, colors)]
    assert ["=\N{NO-BREAK SPACE}" in box.get_text() for box in boxes] == [True, False, False]
    with pytest.raises(ValueError, match="2 colors"):
        weald.plot_tree(model, fill_colors=["red"])
