"""Generate the API reference in docs/reference/api/ from the docstrings of the installed weald.

The script starts from the public names and inspects the objects at run time, so the output does
not depend on which private module or base class defines a member.
"""

import ast
import functools
import inspect
import re
import textwrap
import typing
from annotationlib import Format, ForwardRef, get_annotations
from collections.abc import Callable, Iterator
from itertools import takewhile
from pathlib import Path
from types import UnionType
from typing import Any, NamedTuple

from numpydoc.docscrape import NumpyDocString, Parameter
from sklearn.base import BaseEstimator

import weald
import weald.dask

OUTPUT_DIRECTORY = Path(__file__).parent / "reference" / "api"
HEADER = "<!-- Generated from the docstrings by `./dev docs`. Do not edit. -->"
MAX_SIGNATURE_WIDTH = 88
LIST_SECTIONS = ("Parameters", "Other Parameters", "Returns", "Yields", "Raises", "Warns")
TEXT_SECTIONS = ("Warnings", "Notes", "References")


class Member(NamedTuple):
    """A method or property. ``function`` is None for a descriptor that has no getter function."""

    function: Callable[..., Any] | None
    docstring: str
    is_method: bool


# Introspection


def is_weald_class(value: Any) -> bool:
    return inspect.isclass(value) and value.__module__.partition(".")[0] == "weald"


def get_exports(predicate: Callable[[Any], bool], module: Any = weald) -> list[Any]:
    return [value for name in module.__all__ if predicate(value := getattr(module, name))]


def get_exported_subclasses(base: type) -> list[type]:
    return get_exports(lambda value: inspect.isclass(value) and issubclass(value, base))


def walk_subclasses(base: type) -> Iterator[type]:
    subclass: type
    for subclass in base.__subclasses__():
        yield subclass
        yield from walk_subclasses(subclass)


def get_return_annotation(function: Callable[..., Any] | None) -> Any:
    if function is None:
        return Any
    return get_annotations(inspect.unwrap(function), format=Format.FORWARDREF).get("return", Any)


def get_fields(cls: type) -> dict[str, Any]:
    """Return the annotation of each public field of ``cls``, inherited fields first."""
    return {
        name: annotation
        for base in filter(is_weald_class, reversed(cls.__mro__))
        for name, annotation in get_annotations(base, format=Format.FORWARDREF).items()
        if not name.startswith("_") and typing.get_origin(annotation) is not typing.ClassVar
    }


def get_members(cls: type) -> dict[str, Member]:
    """Return the public methods and properties that weald defines for ``cls``, by name."""
    members = {}
    for name in dir(cls):
        owners = [base for base in cls.__mro__ if name in vars(base)]
        is_metadata_request = re.fullmatch(r"set_\w+_request", name)
        if name.startswith("_") or is_metadata_request or not is_weald_class(owners[0]):
            continue
        definitions = [vars(owner)[name] for owner in owners]
        descriptor = definitions[0]
        if not hasattr(descriptor, "__get__") or inspect.ismemberdescriptor(descriptor):
            continue
        is_method = inspect.isroutine(value := getattr(cls, name, None)) and callable(value)
        getter = getattr(descriptor, "fget", None) or getattr(descriptor, "func", None)
        docstrings = [each.__doc__ for each in definitions if each.__doc__ != type(each).__doc__]
        docstring = next(filter(None, [value.__doc__ if is_method else "", *docstrings]), "")
        members[name] = Member(value if is_method else getter, docstring, is_method)
    return members


@functools.cache
def find_result_classes() -> list[type]:
    """Return the classes of the objects that the public API returns, exported or not."""
    result_base = list(filter(is_weald_class, weald.Estimate.__mro__))[-1]
    classes = {cls for cls in walk_subclasses(result_base) if not inspect.isabstract(cls)}
    annotations = list(map(get_return_annotation, get_exports(inspect.isfunction)))
    for cls in [*get_exported_subclasses(BaseEstimator), *classes]:
        annotations += [get_return_annotation(each.function) for each in get_members(cls).values()]
        annotations += [value for name, value in get_fields(cls).items() if name.endswith("_")]
    # A class that extends a foreign class, such as Sequence, is described by that base instead.
    classes |= {
        cls for cls in filter(is_weald_class, annotations) if get_foreign_base(cls) is object
    }
    public_classes = (cls for cls in classes if is_weald_class(cls) and cls.__name__[0] != "_")
    return sorted(public_classes, key=lambda cls: cls.__name__)


def get_foreign_base(cls: type) -> type:
    return next(base for base in cls.__mro__ if not is_weald_class(base))


@functools.cache
def read_field_comments() -> dict[tuple[str, str], str]:
    """Return the ``#:`` comment above each annotated field, by class name and field name.

    This parses the whole package, because ``inspect.getsource`` cannot locate a class whose
    ``__module__`` has been set to "weald".
    """
    comments = {}
    for path in sorted(Path(weald.__file__).parent.rglob("*.py")):
        source = path.read_text(encoding="utf-8")
        lines = [line.strip() for line in source.splitlines()]
        for class_node in ast.walk(ast.parse(source)):
            if not isinstance(class_node, ast.ClassDef):
                continue
            for node in class_node.body:
                if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                    preceding_lines = reversed(lines[: node.lineno - 1])
                    block = list(takewhile(lambda line: line.startswith("#:"), preceding_lines))
                    text = "\n".join(line[2:].strip() for line in reversed(block))
                    if text:
                        comments[class_node.name, node.target.id] = text
    return comments


@functools.cache
def get_link_targets() -> dict[str, str]:
    """Return the relative URL of each documented class and function, by name."""
    targets = {cls.__name__: f"{cls.__name__}.md" for cls in get_exported_subclasses(BaseEstimator)}
    for page, values in [
        ("functions.md", get_exports(inspect.isfunction)),
        ("results.md", find_result_classes()),
        ("warnings.md", get_exported_subclasses(Warning)),
    ]:
        targets |= {value.__name__: f"{page}#{value.__name__.lower()}" for value in values}
    return targets


# Markdown


def format_link(name: str) -> str:
    target = get_link_targets().get(name.removeprefix("weald."))
    return f"[`{name}`]({target})" if target else f"`{name}`"


def format_annotation(annotation: Any) -> str:
    """Format a type without module names, expanding aliases and hiding private classes."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if "ndarray" in getattr(origin or annotation, "__name__", "").lower():
        return "ndarray"
    if isinstance(annotation, typing.TypeAliasType):
        return format_annotation(annotation.__value__)
    if isinstance(annotation, ForwardRef | str):
        return str(getattr(annotation, "__forward_arg__", annotation))
    if origin is UnionType:
        return " or ".join(map(format_annotation, arguments))
    if origin is typing.Literal:
        return " or ".join(map(repr, arguments))
    if origin is not None:
        return f"{format_annotation(origin)}[{', '.join(map(format_annotation, arguments))}]"
    if is_weald_class(annotation) and annotation.__name__ not in get_link_targets():
        annotation = get_foreign_base(annotation)
    literals = {type(None): "None", ...: "..."}
    return literals.get(annotation) or str(getattr(annotation, "__name__", annotation))


def format_text(lines: list[str]) -> str:
    """Convert reStructuredText's inline markup to Markdown, and link the documented names."""

    def convert_markup(match: re.Match[str]) -> str:
        return f"`{match['literal']}`" if match["literal"] else format_link(match["reference"])

    text = re.sub(r"::$", ":", "\n".join(lines).strip(), flags=re.MULTILINE)
    pattern = r"``(?P<literal>.+?)``|(?::\w+:)?`~?(?P<reference>[^`]+)`"
    return re.sub(pattern, convert_markup, text, flags=re.DOTALL)


def format_entry(entry: Parameter) -> str:
    """Format a parameter, attribute or return value as a list item."""
    type_text = re.sub(r"\b(?:weald(?:\._\w+)+|collections\.abc|typing)\.", "", entry.type)
    type_text = re.sub(
        r"\b[A-Z]\w+",
        lambda match: format_link(match[0]) if match[0] in get_link_targets() else match[0],
        "" if type_text == "Any" else type_text.replace("`", ""),
    )
    name = f"**`{entry.name}`**" if entry.name else ""
    label = f"{name} ({type_text})" if name and type_text else name or type_text
    description = textwrap.indent(format_text(entry.desc), "  ").lstrip()
    return "- " + ": ".join(filter(None, [label, description]))


def format_list(title: str, entries: list[Parameter]) -> list[str]:
    return [title, "\n".join(map(format_entry, entries))] if entries else []


def format_signature(name: str, function: Callable[..., Any]) -> str:
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    text = inspect.Signature(parameters).format(max_width=MAX_SIGNATURE_WIDTH - len(name))
    # A block marked as Python would be executed by the tests and reformatted by ruff.
    return f"```text\n{name}{text}\n```"


def parse_docstring(docstring: str | None) -> NumpyDocString:
    return NumpyDocString(inspect.cleandoc(docstring or ""))


def format_summary(docstring: str | None) -> str:
    return format_text([" ".join(parse_docstring(docstring)["Summary"])])


def format_docstring(sections: NumpyDocString, title_template: str = "**{}**") -> list[str]:
    """Return the Markdown blocks of every section but "Attributes"."""
    blocks = [format_text(sections["Summary"]), format_text(sections["Extended Summary"])]
    for title in LIST_SECTIONS:
        blocks += format_list(title_template.format(title), sections[title])
    for title in TEXT_SECTIONS:
        if sections[title]:
            blocks += [title_template.format(title), format_text(sections[title])]
    if names := [name for group, _ in sections["See Also"] for name, _ in group]:
        blocks.append(f"See also {', '.join(map(format_link, names))}.")
    if examples := "\n".join(sections["Examples"]).strip():
        blocks += [title_template.format("Examples"), f"```pycon\n{examples}\n```"]
    return blocks


def format_function(
    heading: str, name: str, function: Callable[..., Any], docstring: str | None
) -> list[str]:
    sections = parse_docstring(docstring)
    blocks = [heading, format_signature(name, function), *format_docstring(sections)]
    return_type = get_return_annotation(function)
    if not sections["Returns"] and return_type in find_result_classes():
        blocks.append(f"**Returns** {format_link(return_type.__name__)}")
    return blocks


def format_methods(cls: type, heading_prefix: str) -> list[str]:
    return [
        block
        for name, (function, docstring, is_method) in get_members(cls).items()
        if is_method and function is not None
        for block in format_function(f"{heading_prefix}{name}`", name, function, docstring)
    ]


def collect_attributes(cls: type, field_names: list[str]) -> list[Parameter]:
    """Merge the given fields, the properties and the docstring's "Attributes" section."""
    attributes = {}
    for name in field_names:
        comments = (read_field_comments().get((base.__name__, name)) for base in cls.__mro__)
        description = next(filter(None, comments), "").splitlines()
        attributes[name] = Parameter(name, format_annotation(get_fields(cls)[name]), description)
    for name, member in get_members(cls).items():
        if not member.is_method:
            type_text = format_annotation(get_return_annotation(member.function))
            description = inspect.cleandoc(member.docstring).splitlines()
            attributes[name] = Parameter(name, type_text, description)
    documented = parse_docstring(cls.__doc__)["Attributes"]
    documented_names = {name for entry in documented for name in entry.name.split(", ")}
    return [
        entry for name, entry in attributes.items() if name not in documented_names
    ] + documented


# Pages


def render_estimator_page(cls: type) -> list[str]:
    fitted_field_names = [name for name in get_fields(cls) if name.endswith("_")]
    method_names = [name for name, member in get_members(cls).items() if member.is_method]
    return [
        f"# `{cls.__name__}`",
        format_signature(f"weald.{cls.__name__}", cls),
        *format_docstring(parse_docstring(cls.__doc__), "## {}"),
        *format_list("## Fitted attributes", collect_attributes(cls, fitted_field_names)),
        "## Methods",
        ", ".join(f"[`{name}`](#{name})" for name in method_names),
        "The estimator also has scikit-learn's `get_params`, `set_params` and metadata routing.",
        *format_methods(cls, "### `"),
    ]


def render_function_page(title: str, module: Any) -> list[str]:
    blocks = [f"# {title}", format_summary(module.__doc__) if module is not weald else ""]
    for function in get_exports(inspect.isfunction, module):
        name = function.__name__
        qualified_name = f"{module.__name__}.{name}"
        blocks += format_function(f"## `{name}`", qualified_name, function, function.__doc__)
    return blocks


def render_class_page(title: str, classes: list[type]) -> list[str]:
    blocks = [f"# {title}"]
    for cls in classes:
        name = cls.__name__
        blocks += [f"## `{name}`", *format_docstring(parse_docstring(cls.__doc__))]
        if name not in weald.__all__:
            blocks.append("This class is only returned. It cannot be imported from `weald`.")
        blocks += format_list("**Attributes**", collect_attributes(cls, list(get_fields(cls))))
        blocks += format_methods(cls, f"### `{name}.")
    return blocks


def render_index_page() -> list[str]:
    def format_table(title: str, rows: list[tuple[str, Any]]) -> list[str]:
        summaries = (format_summary(value.__doc__).replace("|", r"\|") for _, value in rows)
        lines = [f"| {link} | {text} |" for (link, _), text in zip(rows, summaries, strict=True)]
        return [f"## {title}", "\n".join(["| Name | Summary |", "|---|---|", *lines])]

    blocks = [
        "# API reference",
        "These pages have the same text as `help(weald.NAME)`. The [API overview](../overview.md)\n"
        "compares the estimators. `weald.__version__` is the installed version.",
    ]
    for title, values in [
        ("Estimators", get_exported_subclasses(BaseEstimator)),
        ("Functions", get_exports(inspect.isfunction)),
        ("Results", find_result_classes()),
        ("Warnings", get_exported_subclasses(Warning)),
    ]:
        blocks += format_table(title, [(format_link(value.__name__), value) for value in values])
    dask_rows = [
        (f"[`weald.dask.{name}`](dask.md#{name})", getattr(weald.dask, name))
        for name in weald.dask.__all__
    ]
    return blocks + format_table("Dask", dask_rows)


def render_pages() -> dict[str, str]:
    """Return the Markdown of each page, by file name."""
    pages = {
        "README.md": render_index_page(),
        "functions.md": render_function_page("Functions", weald),
        "dask.md": render_function_page("`weald.dask`", weald.dask),
        "results.md": render_class_page("Results", find_result_classes()),
        "warnings.md": render_class_page("Warnings", get_exported_subclasses(Warning)),
    }
    for cls in get_exported_subclasses(BaseEstimator):
        pages[f"{cls.__name__}.md"] = render_estimator_page(cls)
    return {
        file_name: "\n\n".join(filter(None, [HEADER, *blocks])) + "\n"
        for file_name, blocks in pages.items()
    }


def write_pages() -> None:
    pages = render_pages()
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for path in OUTPUT_DIRECTORY.glob("*.md"):
        path.unlink()
    for file_name, text in pages.items():
        (OUTPUT_DIRECTORY / file_name).write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    write_pages()
