"""The column names and encodings that ``fit`` infers, and matching later tables to them."""

import difflib
import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np

from weald import _core
from weald._data.columns import DATE_KINDS, is_missing_label
from weald._data.core_inputs import Features
from weald._data.encoding import MIN_WARNED_ROWS, Encoding, create_cell_encoder
from weald._data.profile import profile_columns
from weald._data.tables import InputTable, convert_to_table, format_names, reject_column_name
from weald._data.targets import read_vector
from weald._utils.records import define_record
from weald._utils.typing import Array, FloatArray
from weald._utils.warnings import warn_user

_IDENTITY_ENCODING = Encoding()
_FLOAT_DTYPES = (np.dtype(np.float64), np.dtype(np.float32))
#: An all-missing column causes a warning if its probability, at the training rate, is below this.
_ALL_MISSING_P_VALUE = 1e-3


def read_table(
    values: Any, name: str, n_rows: int, are_features: bool = False
) -> tuple[Schema, Features]:
    """Read another tabular argument, such as ``controls``, in the same way as ``X``."""
    reject_column_name(values, name)
    try:
        schema, features = Schema.fit(convert_to_table(values), None, are_features)
    except (TypeError, ValueError) as error:
        error_class = TypeError if isinstance(error, TypeError) else ValueError
        raise error_class(f"{name}: {error}") from None
    if features.n_rows != n_rows:
        is_list = isinstance(values, list | tuple)
        hint = "; pass the columns themselves, not their names" if is_list else ""
        raise ValueError(f"{name} has {features.n_rows} rows, but X has {n_rows}{hint}")
    return schema, features


def read_times(values: Any, name: str, n_rows: int) -> tuple[Encoding, FloatArray]:
    """Read a column that orders the rows in time. Returns its encoding and its encoded values."""
    schema, features = read_table(values, name, n_rows)
    if (encoding := schema.get_encoding(0)).is_unordered and encoding.kind == "text":
        raise TypeError(
            f"{name} is text, whose order in time is unknown; pass numbers, dates or ordered "
            "categories"
        )
    return encoding, read_vector(features.to_matrix(), name, n_rows)


@define_record
class ColumnMetadata:
    """The part of a `Schema` that a model file stores for Python alone. Keys are column indices."""

    labels: tuple[Hashable, ...] | None
    missing_fractions: dict[int, float]
    singleton_fractions: dict[int, float]
    na_like_categories: dict[int, str | None]
    ranges: FloatArray | None


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on."""

    n_features: int
    names: tuple[Hashable, ...] | None
    #: By column index. Numeric columns that need no conversion are omitted.
    encodings: dict[int, Encoding]
    #: By column index. Columns that had no missing values are omitted.
    missing_fractions: dict[int, float] = field(default_factory=dict, compare=False)
    #: Each column's encoded minimum and maximum. A sparse table, and format 1, have none.
    ranges: FloatArray | None = field(default=None, compare=False)

    @classmethod
    def fit(
        cls, X: Any, categorical_features: Any = None, are_features: bool = True
    ) -> tuple[Self, Features]:
        """Infer the schema of ``X``, and return it with the encoded table.

        ``are_features`` is False for a table that trees do not split on, such as a treatment. The
        warnings and hints that concern ``categorical_features`` are then omitted.
        """
        table = InputTable(X)
        for size, axis_name in zip(table.shape, ("sample", "feature"), strict=True):
            if size == 0:
                raise ValueError(
                    f"X has 0 {axis_name}(s) (shape={table.shape}) while a minimum of 1 is "
                    "required."
                )
        schema = cls(table.shape[1], table.names, {})
        if isinstance(categorical_features, str) and categorical_features == "from_dtype":
            # Columns with a categorical dtype are always detected.
            categorical_features = None
        categorical = schema.find_features(categorical_features, "categorical_features")
        if table.is_numeric_matrix() and not categorical:
            features = table.to_features()
            return schema._add_profile(features), features
        if not categorical and (matrix := table.to_float_matrix()) is not None:
            features = Features(len(matrix), [matrix])
            return schema._add_profile(features), features
        blocks, float_columns = [], table.to_float_columns()
        for index in range(schema.n_features):
            unordered = index in categorical
            if index in float_columns and not unordered:
                blocks.append(float_columns[index][:, None])
                continue
            column, name = table.get_column(index), table.describe_column(index)
            encoding = Encoding.fit(column, name, unordered=unordered, is_feature=are_features)
            blocks.append(encoding.apply(column, name)[:, None])
            if encoding != _IDENTITY_ENCODING:
                schema.encodings[index] = encoding
        features = Features(table.shape[0], blocks)
        return schema._add_profile(features), features

    def _add_profile(self, features: Features) -> Self:
        missing_fractions, ranges = profile_columns(features)
        return replace(self, missing_fractions=missing_fractions, ranges=ranges)

    def encode(self, X: Any, estimator_name: str) -> Features:
        """Encode ``X`` as at fit."""
        if self._is_encoded_matrix(X):
            return Features(len(X), [X])
        if isinstance(X, list) and not X:
            return Features(0, [np.empty((0, self.n_features))])
        table = InputTable(X)
        positions = self.match_columns(table, estimator_name)
        if _is_zero_probe(X) and any(e.kind != "numbers" for e in self.encodings.values()):
            row = [np.nan if index in self.encodings else 0.0 for index in positions]
            return Features(1, [np.array([row])])
        needs_encoding = self.encodings or not table.is_numeric_matrix()
        features = self._encode_columns(table, positions) if needs_encoding else table.to_features()
        if features.n_rows > MIN_WARNED_ROWS and features.sparse is None:
            self._warn_of_missing_columns(features, table, positions)
        return features

    def _is_encoded_matrix(self, X: Any) -> bool:
        """Return whether ``X`` is a float matrix that needs no conversion, error or warning.

        For a few rows, the general path would take longer than the prediction.
        """
        return (
            type(X) is np.ndarray
            and X.shape[1:] == self._unencoded_row_shape
            and X.dtype in _FLOAT_DTYPES
            and X.flags.aligned
            and (len(X) <= MIN_WARNED_ROWS or not np.count_nonzero(np.isnan(X[0])))
        )

    @cached_property
    def _unencoded_row_shape(self) -> tuple[int] | None:
        return None if self.encodings or self.has_text_names() else (self.n_features,)

    @cached_property
    def _cell_encoder(self) -> _core.CellEncoder:
        return create_cell_encoder(map(self.get_encoding, range(self.n_features)))

    def __getstate__(self) -> dict[str, Any]:
        """Cached properties are not pickled."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def _warn_of_missing_columns(
        self, features: Features, table: InputTable, positions: Sequence[int]
    ) -> None:
        """Warn of all-missing columns, as after a failed join, unless chance explains them."""
        first_row = np.concatenate([block[0] for block in features.blocks])
        for index in np.flatnonzero(np.isnan(first_row)).tolist():
            fraction = self.missing_fractions.get(index, 0.0)
            if (
                fraction**features.n_rows < _ALL_MISSING_P_VALUE
                and np.isnan(features.get_column(index)).all()
                and table.get_column(positions[index]).is_all_missing()
            ):
                warn_user(
                    f"{table.describe_column(positions[index])} is missing in all "
                    f"{features.n_rows:,} rows, but was missing in {fraction:.0%} of the rows at "
                    "fit"
                )

    def warn_of_new_dates(self, features: Features) -> None:
        """Warn of each date column whose values are all outside its range at fit."""
        for index, low, high in self._date_ranges:
            values = features.get_column(index)
            values = values[~np.isnan(values)]
            if len(values) and ((values < low) | (values > high)).all():
                first, last = self.encodings[index].decode(np.array([low, high]))
                warn_user(
                    f"all dates in column {self.get_feature_labels()[index]!r} are outside its "
                    f"range at fit, {first} to {last}. Trees do not extrapolate a trend, so "
                    "out-of-bag scores and intervals may understate the error on these rows."
                )

    @cached_property
    def _date_ranges(self) -> list[tuple[int, float, float]]:
        return [
            (index, self.ranges[index, 0], self.ranges[index, 1])
            for index, encoding in self.encodings.items()
            if self.ranges is not None
            and encoding.kind in DATE_KINDS
            and encoding.categories is None
        ]

    def _encode_columns(self, table: InputTable, positions: Sequence[int]) -> Features:
        def encode_column(index: int) -> Array:
            position = positions[index]
            column, name = table.get_column(position), table.describe_column(position)
            return self.get_encoding(index).apply(column, name)

        if not self.encodings and (matrix := table.to_float_matrix()) is not None:
            return Features(len(matrix), [matrix[:, positions]])
        # For a few rows, Python objects are faster than an array for each column.
        if (rows := table.to_row_lists()) is None:
            blocks = [encode_column(index)[:, None] for index in range(self.n_features)]
            return Features(table.shape[0], blocks)
        matrix, rejected_indices = self._cell_encoder.encode_rows(rows, positions)
        for index in rejected_indices:
            matrix[:, index] = encode_column(index)
        return Features(len(matrix), [matrix])

    def get_encoding(self, index: int) -> Encoding:
        return self.encodings.get(index, _IDENTITY_ENCODING)

    def adds_categories_to(self, other: Schema) -> bool:
        """Return whether this schema differs from ``other``, and only by more categories."""
        encodings = self.encodings.copy()
        for index, encoding in self.encodings.items():
            old = other.get_encoding(index)
            if encoding.categories and set(old.categories or ()) < set(encoding.categories):
                encodings[index] = replace(
                    encoding, categories=old.categories, na_like_category=old.na_like_category
                )
        return self != other and replace(self, encodings=encodings) == other

    def list_unordered_columns(self) -> list[tuple[int, int]]:
        """Return the index and category count of each unordered column."""
        items = self.encodings.items()
        return [(index, len(e.categories or ())) for index, e in items if e.is_unordered]

    def to_core(self) -> tuple[_core.Schema, ColumnMetadata]:
        """Split the schema into the two parts that a model file stores."""
        names, items = self.names and self.get_feature_names(), self.encodings.items()
        core = _core.Schema(self.n_features, names or None, {i: e.core for i, e in items})
        return core, ColumnMetadata(
            self.names,
            self.missing_fractions,
            {index: encoding.singleton_fraction for index, encoding in items},
            {index: encoding.na_like_category for index, encoding in items},
            self.ranges,
        )

    @classmethod
    def from_core(cls, core: _core.Schema, metadata: ColumnMetadata) -> Self:
        """Invert `to_core`."""
        if metadata.labels is not None and len(metadata.labels) != core.feature_count:
            raise ValueError(f"ColumnMetadata.labels must have {core.feature_count} entries")
        if metadata.ranges is not None and metadata.ranges.shape != (core.feature_count, 2):
            raise ValueError(f"ColumnMetadata.ranges must have the shape {core.feature_count, 2}")
        encodings = {
            index: Encoding(
                *encoding.get_fields(),
                metadata.na_like_categories[index],
                metadata.singleton_fractions[index],
            )
            for index, encoding in core.encodings.items()
        }
        return cls(
            core.feature_count,
            metadata.labels,
            encodings,
            metadata.missing_fractions,
            metadata.ranges,
        )

    def get_feature_names(self, prefix: str = "x") -> list[str]:
        """Return the column names as strings. The default is ``prefix`` followed by the index."""
        if self.names is None:
            return [f"{prefix}{index}" for index in range(self.n_features)]
        return [str(name) for name in self.names]

    def get_feature_labels(self) -> list[Any]:
        """Return the column labels with their original types, or else the default names."""
        return list(self.names or self.get_feature_names())

    def has_text_names(self) -> bool:
        return self.names is not None and all(isinstance(name, str) for name in self.names)

    def find_feature(self, feature: Any) -> int:
        """Return the index of ``feature``, which is a column label or, failing that, an index."""
        names = self.names or ()
        if not isinstance(feature, str):
            names, feature = tuple(map(_replace_nan, names)), _replace_nan(feature)
        if feature in names:
            return names.index(feature)
        if isinstance(feature, Integral) and -self.n_features <= int(feature) < self.n_features:
            return int(feature) % self.n_features
        similar = difflib.get_close_matches(str(feature), self.get_feature_names()[:10_000], n=1)
        hint = f"; did you mean {similar[0]!r}?" if similar and self.names else ""
        raise ValueError(f"X has no column {feature!r}{hint}")

    def find_features(self, features: Any, name: str) -> set[int]:
        """Convert the parameter ``name``, which has labels, indices or a mask, to indices."""
        if features is None:
            return set()
        if isinstance(features, str) or not isinstance(features, Iterable):
            features = [features]
        features = list(features)
        if features and all(isinstance(flag, bool | np.bool_) for flag in features):
            if len(features) != self.n_features:
                raise ValueError(
                    f"a {name} mask needs one entry for each column: it has "
                    f"{len(features)}, but X has {self.n_features} columns"
                )
            return set(np.flatnonzero(features).tolist())
        try:
            return {self.find_feature(feature) for feature in features}
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None

    def match_columns(self, table: InputTable, estimator_name: str) -> Sequence[int]:
        """Return the position in ``table`` of each fitted column."""
        if self.names is not None and table.names is not None:
            if table.names == self.names:
                return range(self.n_features)
            positions = {name: position for position, name in enumerate(table.names)}
            names = self.names
            if not all(map(positions.__contains__, names)):
                positions = {_replace_nan(name): position for name, position in positions.items()}
                names = tuple(map(_replace_nan, names))
            if missing_names := [name for name in names if name not in positions]:
                raise ValueError(
                    f"X lacks columns that {estimator_name} was fitted on: "
                    f"{format_names(missing_names)}"
                )
            return [positions[name] for name in names]
        if table.has_dict_keys():
            raise ValueError(
                f"X is a dict or a list of dicts, but {estimator_name} was fitted without column "
                "names to match its keys to; pass an array or a list of rows"
            )
        if table.shape[1] != self.n_features:
            raise ValueError(
                f"X has {table.shape[1]} features, but {estimator_name} is expecting "
                f"{self.n_features} features as input."
            )
        if table.names is None and self.has_text_names():
            warn_user(
                f"X does not have valid feature names, but {estimator_name} was fitted with "
                "feature names; its columns are matched by position"
            )
        return range(self.n_features)


def _is_zero_probe(X: Any) -> bool:
    """MAPIE tests that a model is fitted by predicting a row of zeros, whatever its columns."""
    return type(X) is np.ndarray and len(X) == 1 and X.dtype == np.float64 and not X.any()


def _replace_nan(label: Any) -> Any:
    """Make missing column labels, as `pandas.get_dummies` creates them, equal to each other."""
    if isinstance(label, tuple):
        return tuple(map(_replace_nan, label))
    return math.nan if isinstance(label, Hashable) and is_missing_label(label) else label
