"""The pipeline step that encodes a table for trees that were exported to scikit-learn.

It refers only to the standard library, numpy, pandas and scikit-learn, so that it can be unpickled
without weald.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import methodcaller
from typing import Any

import numpy as np
import pandas
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer

from weald._data.encoding import Encoding
from weald._export.layout import ColumnLayout

#: These steps must give the same result as the core's label normalization.
NORMALIZATION_STEPS: tuple[Callable[[Any], Any], ...] = (
    partial(unicodedata.normalize, "NFKC"),
    str.casefold,
    str.split,
    " ".join,
    methodcaller("rstrip", "."),
    # The endpoints of an interval may be integers or floats.
    partial(re.sub, r"\.0+(?=(,[^,]+)?[)\]]$)", ""),
)


def build_encoder(layout: ColumnLayout) -> ColumnTransformer:
    schema = layout.schema
    names = list(schema.names or ()) if schema.has_text_names() else range(schema.n_features)
    to_floats = FunctionTransformer(methodcaller("astype", float))
    blocks: list[Any] = [("numbers", to_floats, [names[i] for i in layout.plain_features])]
    for feature, encoding in schema.encodings.items():
        steps = [pandas.Series, methodcaller("astype", object), *_list_parsing_steps(encoding)]
        if encoding.categories is None:
            steps.append(methodcaller("to_numpy", float, na_value=np.nan))
            steps.append(methodcaller("reshape", -1, 1))
        else:
            steps += _list_lookup_steps(encoding)
            steps.append(partial(np.take, layout.position_tables[feature], axis=0))
        blocks.append((f"x{feature}", _chain_functions(steps), names[feature]))
    encodings = map(schema.get_encoding, range(schema.n_features))
    row = [[0] if each.categories == () else each.decode(np.zeros(1)) for each in encodings]
    return ColumnTransformer(blocks).fit(pandas.DataFrame(dict(zip(names, row, strict=True))))


def _chain_functions(functions: Sequence[Any]) -> Pipeline:
    return make_pipeline(*map(FunctionTransformer, functions))


def _list_parsing_steps(encoding: Encoding) -> list[Any]:
    """Return steps that convert a series of objects to text, or to offsets from the origin."""
    to_text = methodcaller("map", str, na_action="ignore")
    if encoding.kind == "text":
        return [to_text]
    if encoding.kind == "numbers":
        return [methodcaller("sub", encoding.origin), pandas.to_numeric]
    origin: Any = pandas.Timedelta(encoding.origin, "s")
    # pandas parses a time of day as a duration only if it is text.
    steps: list[Any] = [to_text, pandas.to_timedelta]
    if encoding.kind != "durations":
        origin = pandas.Timestamp(encoding.origin, unit="s", tz="UTC")
        steps = [partial(pandas.to_datetime, utc=True)]
    return [*steps, methodcaller("sub", origin), methodcaller("div", pandas.Timedelta(1, "s"))]


def _list_lookup_steps(encoding: Encoding) -> list[Any]:
    """Return steps that convert parsed values to category codes, or to -1 if they are unseen."""
    if encoding.kind == "text":
        return [_build_text_lookup(encoding.categories or ()).transform, partial(np.max, axis=1)]
    categories = pandas.Index(encoding.categories)
    if encoding.kind == "numbers" and any(categories % 1) and categories.astype("f4").is_unique:
        # A non-integer category may be float32 at fit and float64 at prediction, or the reverse.
        return [methodcaller("astype", "f4"), categories.astype("f4").get_indexer]
    return [categories.get_indexer]


def _build_text_lookup(categories: Sequence[str]) -> FeatureUnion:
    """Return a step that gives two columns of codes: for exact labels, and for normalized ones."""

    def build_lookup(codes: dict[str, int], steps: Sequence[Any]) -> Pipeline:
        functions = [
            *(methodcaller("map", step, na_action="ignore") for step in steps),
            pandas.Index(list(codes), dtype=object).get_indexer,
            partial(np.take, np.c_[[*codes.values(), -1]], axis=0),
        ]
        return _chain_functions(functions)

    exact = {label: code for code, label in enumerate(categories)}
    # A label may be passed as bytes.
    as_bytes = {str(label.encode(errors="surrogatepass")): code for label, code in exact.items()}
    forms = [reduce(lambda text, step: step(text), NORMALIZATION_STEPS, c) for c in categories]
    counts = Counter(forms)
    normalized = {form: code for code, form in enumerate(forms) if counts[form] == 1}
    return make_union(
        build_lookup(as_bytes | exact, ()), build_lookup(normalized, NORMALIZATION_STEPS)
    )
