"""Tests of the examples, of the manual's code blocks and links, and of the API reference."""

import html
import inspect
import re
import runpy
from pathlib import Path

import model_fixtures
import pytest
from sklearn.base import BaseEstimator

import weald
import weald.dask

ROOT = Path(__file__).parent.parent
REFERENCE_DIRECTORY = ROOT / "docs" / "reference" / "api"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def read_page(page):
    return page.read_text(encoding="utf-8")


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def find_python_blocks(page):
    return re.findall(r"```python\n(.*?)```", read_page(page), re.DOTALL)


def remove_code_blocks(text):
    return re.sub(r"```.*?```", "", text, flags=re.DOTALL)


def find_anchors(page):
    """Return the anchors that GitHub derives from the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", remove_code_blocks(read_page(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def find_links(page):
    """Return the target file and the anchor of each relative link in `page`."""
    text = remove_code_blocks(read_page(page))
    return [
        ((page.parent / path if path else page).resolve(), anchor)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text)
    ]


def find_documented_names(text):
    """Return the names that have a list entry or a heading in a part of the API reference."""
    labels = re.findall(r"^(?:- \*\*|#+ )`(.*?)`", text, re.MULTILINE)
    return set(re.findall(r"\w+", " ".join(labels)))


def get_public_names(instance):
    return {name for name in dir(instance) if not name.startswith("_") and hasattr(instance, name)}


def test_quickstart_reports_low_errors(capsys):
    runpy.run_path(ROOT / "examples" / "quickstart.py")
    ames_errors, attrition_errors = (
        re.findall(r"(?:RMSE|error) +([\d,.]+)", line)
        for line in capsys.readouterr().out.splitlines()
    )
    assert max(float(rmse.replace(",", "")) for rmse in ames_errors) < 30_000
    assert max(map(float, attrition_errors)) < 20


@pytest.mark.parametrize("name", ["class_size", "marriage", "pensions", "survival", "workflow"])
def test_example_writes_images_used_in_manual(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples" / f"{name}.py")
    image_names = {file.name for file in tmp_path.iterdir()}
    assert image_names
    assert image_names <= {file.name for file in ROOT.glob("docs/img/*")}


@pytest.mark.parametrize("page", list(filter(find_python_blocks, PAGES)), ids=get_page_id)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(find_python_blocks(page)), {})


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_resolve(page):
    for target, anchor in find_links(page):
        assert target.exists()
        assert not anchor or anchor in find_anchors(target)


@pytest.mark.parametrize("index", [ROOT / "README.md", ROOT / "docs/README.md"], ids=get_page_id)
def test_index_links_to_every_page(index):
    linked_pages = {target for target, _ in find_links(index)}
    expected_pages = {page.resolve() for page in ROOT.glob("docs/*/*.md")}
    assert expected_pages - linked_pages == set()


def test_reference_is_up_to_date():
    expected_pages = runpy.run_path(ROOT / "docs" / "generate_reference.py")["render_pages"]()
    committed_pages = {page.name: read_page(page) for page in REFERENCE_DIRECTORY.iterdir()}
    assert committed_pages == expected_pages, "Run ./dev docs to regenerate the API reference."


def test_reference_index_lists_every_export():
    index_text = read_page(REFERENCE_DIRECTORY / "README.md")
    listed_names = set(re.findall(r"`(?:weald\.)?([\w.]+)`", index_text))
    exported_names = {*weald.__all__, *(f"dask.{name}" for name in weald.dask.__all__)}
    assert exported_names - listed_names == set()


@pytest.mark.parametrize("fixture_name", model_fixtures.MODELS)
def test_reference_documents_every_estimator_member(fixture_name):
    model = model_fixtures.MODELS[fixture_name]()
    page_text = read_page(REFERENCE_DIRECTORY / f"{type(model).__name__}.md")
    names = get_public_names(model) - get_public_names(BaseEstimator())
    names = {name for name in names if not re.fullmatch(r"set_(output|\w+_request)", name)}
    assert names - find_documented_names(page_text) == set()


@pytest.fixture(scope="module")
def results():
    """One instance of each result class, obtained through the public API."""
    X, y, rows = model_fixtures.TABLE[["k"]], model_fixtures.Y, model_fixtures.ROW
    tree = weald.DecisionTreeRegressor(prune="min", random_state=0).fit(X, y)
    forest = weald.RandomForestRegressor(20, random_state=0).fit(X, y)
    causal_forest = weald.CausalForest(100, random_state=0)
    causal_forest.fit(X, y, treatment=model_fixtures.W, propensity=0.5)
    survival_forest = weald.SurvivalForest(20, random_state=0).fit(X, y, event=model_fixtures.W)
    classifier = weald.RandomForestClassifier(20, random_state=0).fit(X, y > 6)
    return [
        classifier.check_drift(X),
        classifier.choose_threshold(),
        classifier.compute_class_report(),
        tree.tree_,
        tree.pruning_,
        weald.AutoForestRegressor(random_state=0).fit(X, y).choices_,
        weald.OOBSearch(forest, {"max_depth": [2, 3]}).fit(X, y).results_,
        weald.importance(forest, X, y),
        weald.oob_curve(forest, X, y),
        weald.compute_interactions(
            weald.DecisionTreeRegressor().fit(pair := X.assign(y=y), y), pair
        ),
        weald.partial_dependence(forest, X, "k"),
        weald.select_features(forest, X, y),
        weald.ForestImputer(n_estimators=5).fit(X).oob_errors_,
        weald.shap_values(forest, X),
        causal_forest.average_effect(),
        causal_forest.average_effect().test_joint_null(),
        causal_forest.calibration(),
        causal_forest.compute_balance(X),
        causal_forest.overlap(),
        causal_forest.rate(X["k"]),
        causal_forest.summary(),
        survival_forest.compute_scores(X, y, event=model_fixtures.W),
        survival_forest.estimate_curves(X),
        (sensitivity := causal_forest.analyze_sensitivity(covariates=X)),
        sensitivity.benchmarks,
        weald.compute_qini_curve(y, 1, y),
        weald.DifferenceInDifferencesForest(100)
        .fit(None, y, treatment=rows % 4 == 1, unit=rows // 2, period=rows % 2)
        .estimate_event_study(),
    ]


def test_reference_documents_every_result_member(results):
    sections = read_page(REFERENCE_DIRECTORY / "results.md").split("\n## ")[1:]
    section_by_class = {section.split("`")[1]: section for section in sections}
    missing_names = {
        f"{type(result).__name__}.{name}"
        for result in results
        for name in get_public_names(result)
        if name not in find_documented_names(section_by_class[type(result).__name__])
    }
    assert missing_names == set()
    assert set(section_by_class) == {type(result).__name__ for result in results}


def test_every_result_displays_its_printed_table_as_html(results):
    for result in filter(lambda result: hasattr(result, "to_frame"), results):
        text = html.unescape(re.sub(r"<.*?>", " ", result._repr_html_()))
        assert text.split() == repr(result).split()


def test_reference_has_no_private_names(results):
    public_classes = {type(result) for result in results}
    public_classes |= set(filter(inspect.isclass, (getattr(weald, name) for name in weald.__all__)))
    private_class_names = {
        base.__name__
        for cls in public_classes
        for base in cls.__mro__
        if base.__module__.startswith("weald") and base not in public_classes
    }
    for page in REFERENCE_DIRECTORY.iterdir():
        text = read_page(page)
        assert re.findall(r"\b_[A-Za-z]\w*", text) == []
        # Only code spans and types are checked, since a name such as Result is also a word.
        code = re.findall(r"`[^`]+`|(?<=\*\* )\(.*?\)(?=:|$)", text, re.MULTILINE)
        assert set(re.findall(r"\w+", " ".join(code))) & private_class_names == set()
