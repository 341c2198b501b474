"""The package has no import cycles, and each subpackage imports only those below it."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import weald

LAYERS = [
    "_core",
    "_utils",
    "_data",
    "_base",
    "_uncertainty",
    "_export",
    "_tree",
    "_ensemble",
    "_unsupervised",
    "_stacking",
    "_auto",
    "_generalized",
    "_causal",
    "_survival",
    "_tuning",
    "_inspection",
    "_panel",
    "_policy",
    "_migration",
    "dask",
]
ROOT = Path(weald.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def find_imports(module):
    """Return the weald modules that `module` imports anywhere, inside functions too."""
    names = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            names |= {
                name if name in {*MODULES, "weald._core"} else node.module for name in members
            }
    return {name for name in names if name.split(".")[0] == "weald"}


def get_layer(module):
    return LAYERS.index(module.split(".")[1]) if "." in module else len(LAYERS)


def test_modules_have_no_import_cycle():
    graph = {module: find_imports(module) for module in MODULES}
    assert set(TopologicalSorter(graph).static_order()) == {*MODULES, "weald._core"}


def test_no_module_imports_from_a_higher_layer():
    edges = [(module, imported) for module in MODULES for imported in find_imports(module)]
    assert len(edges) > len(MODULES)
    assert [edge for edge in edges if get_layer(edge[1]) > get_layer(edge[0])] == []
