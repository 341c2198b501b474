"""Choosing how a column is converted to floats, and warning of values that look like mistakes.

The conversion itself is `_core.ColumnEncoding`, so that Rust programs get the same values.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from weald import _core
from weald._data.columns import (
    DATE_KINDS,
    MAX_EXACT_INTEGER,
    ColumnKind,
    RawColumn,
    parse_iso_dates,
)
from weald._data.text import check_unparsed_text
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import warn_user

#: Up to this many rows may all be unseen, or all missing, without a warning.
MIN_WARNED_ROWS = 10
#: Labels that CSV readers convert to missing values by default.
_NA_LIKE_LABELS = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None"}
#: From this ``singleton_fraction`` on, a column is like an identifier: most new rows are unseen.
_IDENTIFIER_SINGLETON_FRACTION = 0.5
_NUMBER_TYPES = (int, np.float64, np.int64, bool, np.float32, np.int32, np.bool_)


@dataclass(frozen=True)
class Encoding:
    kind: ColumnKind = "numbers"
    #: Subtracted from huge integers, and from times in seconds, so that close values stay distinct.
    origin: int = 0
    #: The categories that were seen, or declared with an order. Each is encoded as its index.
    categories: tuple[Any, ...] | None = None
    is_ordered: bool = False
    #: A category that file readers convert to a missing value, if the column had no missing values.
    na_like_category: str | None = None
    #: The fraction of rows whose category occurred once. It is the Good-Turing estimate of how
    #: often a new row has an unseen category.
    singleton_fraction: float = field(default=0.0, compare=False)

    @classmethod
    def fit(
        cls, column: RawColumn, name: str, *, unordered: bool = False, is_feature: bool = True
    ) -> Self:
        """``unordered`` makes a category of each value, whatever the column's dtype."""
        is_declared = unordered or column.is_categorical
        if column.kind == "text" and not is_declared:
            check_unparsed_text(column.values.tolist(), name, is_feature)
        if is_declared or column.kind == "text":
            encoding = cls._fit_categories(column, is_ordered=column.is_ordered and not unordered)
            if column.kind == "text" and is_feature and not unordered:
                encoding._warn_of_similar_categories(name)
            return encoding
        values = column.values
        if column.kind != "numbers":
            times = values[~np.isnat(values)]
            return cls(column.kind, int(_split_seconds(times)[0].min()) if len(times) else 0)
        if not has_huge_integers(values):
            return cls()
        encoding = cls(origin=int(values.min()))
        distinct = RawColumn("numbers", np.unique(values))
        if len(np.unique(encoding.apply(distinct, name))) < len(distinct.values):
            raise ValueError(
                f"{name} has integers that are too close together, for their range, to tell apart "
                "in float64; rescale it, or list it in categorical_features"
            )
        return encoding

    @classmethod
    def _fit_categories(cls, column: RawColumn, is_ordered: bool) -> Self:
        labels, counts = _get_labels(column), column.count_values()
        is_category = (labels == labels) & ((counts > 0) | is_ordered)
        labels, counts, singleton_fraction = labels[is_category], counts[is_category], 0.0
        if not is_ordered:
            labels, inverse = np.unique(labels, return_inverse=True)
            singleton_count = np.sum(np.bincount(inverse, counts) == 1)
            singleton_fraction = float(singleton_count / max(counts.sum(), 1))
        categories, na_like = tuple(labels.tolist()), None
        if column.kind == "text" and not column.has_missing_values():
            na_like = min(_NA_LIKE_LABELS.intersection(categories), default=None)
        return cls(column.kind, 0, categories, is_ordered, na_like, singleton_fraction)

    @cached_property
    def core(self) -> _core.ColumnEncoding:
        return _core.ColumnEncoding(self.kind, self.origin, self.categories, self.is_ordered)

    @property
    def is_unordered(self) -> bool:
        return self.categories is not None and not self.is_ordered

    def apply(self, column: RawColumn, name: str, warns: bool = True) -> Array:
        """Return the column as float32 or float64, with NaN for missing and unseen values."""
        if column.kind == "text" and self.kind in DATE_KINDS:
            column = parse_iso_dates(column, name)
        if warns:
            self._warn_of_na_like_category(column, name)
        values = column.values
        if column.kind != self.kind:
            if not (column.is_all_missing() or self.categories == ()):
                raise TypeError(f"{name} holds {column.kind}, but it held {self.kind} at fit")
            return column.expand(np.full(len(values), np.nan))
        if self.kind == "text":
            encoded = self.core.encode_labels(values.tolist())
        elif self.kind != "numbers":
            encoded = self.core.encode_times(*_split_seconds(values))
        elif self.categories is None and self.origin == 0:
            encoded = convert_to_floats(values)
        elif self.origin and values.dtype.kind == "f":
            raise TypeError(f"{name} holds floats, which cannot hold the integers it had at fit")
        else:
            wide_dtype = {"f": np.float64, "u": np.uint64}.get(values.dtype.kind, np.int64)
            encoded = self.core.encode_numbers(np.require(values, wide_dtype, "A"))
        if self.categories and warns:
            self._warn_of_unseen_categories(column, np.isnan(encoded), name)
        return column.expand(encoded)

    def decode(self, values: Array) -> Array:
        """Invert `apply`. Times are rounded to microseconds."""
        if self.categories is not None:
            categories = np.array(self.categories, object if self.kind == "text" else None)
            values = categories[np.asarray(values, int)]
        if self.kind == "text" or (self.kind == "numbers" and self.origin == 0):
            return values
        if self.kind == "numbers":
            return np.array([self.origin + int(value) for value in values])
        elapsed = np.timedelta64(self.origin, "s") + np.round(values * 1e6).astype("m8[us]")
        times = elapsed if self.kind == "durations" else np.datetime64(0, "s") + elapsed
        candidates = (times.astype(f"{times.dtype.kind}8[{unit}]") for unit in ("D", "s", "us"))
        return next(rounded for rounded in candidates if (rounded == times).all())

    def _warn_of_similar_categories(self, name: str) -> None:
        if ambiguous := self.core.find_ambiguous_label(self.categories or ()):
            _, similar = ambiguous
            warn_user(
                f"{name} has categories that differ only in case or spacing, such as {similar}, "
                "and they are treated as different; clean them or, if they do differ, list the "
                "column in categorical_features"
            )

    def _warn_of_na_like_category(self, column: RawColumn, name: str) -> None:
        category = self.na_like_category
        if category is None or category in column.values.tolist():
            return
        if column.has_missing_values() or (len(column.values) and column.is_all_missing()):
            warn_user(
                f"{name} has missing values. At fit it had none, but had the category "
                f"{category!r}, which a file reader may have converted to a missing value"
            )

    def _warn_of_unseen_categories(self, column: RawColumn, is_unseen: Array, name: str) -> None:
        """Unseen categories are encoded as missing. Warn where they look like a mistake."""
        if not (self.categories and is_unseen.any()):
            return
        counts = column.count_values() * (column.values == column.values)
        if not (unseen := column.values[is_unseen & (counts > 0)].tolist()):
            return
        expected_count = counts.sum() * self.singleton_fraction
        max_count = max(MIN_WARNED_ROWS, (expected_count + counts.sum()) / 2)
        is_identifier = self.singleton_fraction >= _IDENTIFIER_SINGLETON_FRACTION
        if counts[is_unseen].sum() > max_count and not is_identifier:
            warn_user(
                f"most rows of {name} have categories that the fit never saw, such as "
                f"{unseen[0]!r}, which count as missing; it saw {self.categories[0]!r}"
            )
        elif self.is_ordered:
            warn_user(
                f"{name} has {unseen[0]!r}, which counts as missing, since it is not among the "
                "ordered categories that were declared at fit"
            )
        elif self.kind == "text" and (ambiguous := self.core.find_ambiguous_label(unseen)):
            label, matches = ambiguous
            warn_user(
                f"{name} has {label!r}, which counts as missing, since it could mean any of "
                f"{matches}"
            )


def create_cell_encoder(encodings: Iterable[Encoding]) -> _core.CellEncoder:
    """Return a fast path of `Encoding.apply` for Python objects that are numbers or known labels.

    It rejects any other column, which needs the checks and warnings of `Encoding.apply`.
    """
    columns = [
        (encoding.core, encoding.na_like_category is None)
        if encoding.kind == "text"
        else (encoding.kind, encoding.categories, encoding.origin) == ("numbers", None, 0)
        for encoding in encodings
    ]
    return _core.CellEncoder(columns, _NUMBER_TYPES)


def has_huge_integers(values: Array) -> bool:
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or values.size == 0:
        return False
    return max(-int(values.min()), int(values.max())) > MAX_EXACT_INTEGER


def convert_to_floats(values: Array) -> Array:
    """Convert to the narrowest float dtype that loses nothing, copying only if necessary."""
    dtype = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
    return values if values.dtype == dtype and values.flags.aligned else values.astype(dtype)


def _get_labels(column: RawColumn) -> Array:
    """Return the values in a form that does not depend on their time unit."""
    if column.kind in ("numbers", "text"):
        return column.values
    return Encoding(column.kind).core.encode_times(*_split_seconds(column.values))


def _split_seconds(times: Array) -> tuple[Array, FloatArray]:
    """Return whole seconds and their fractions, which are the same for every time unit."""
    seconds = times.astype(f"{times.dtype.kind}8[s]")
    return seconds.astype(np.int64), (times - seconds) / np.timedelta64(1, "s")
