"""The inputs of an ONNX graph, and the nodes that encode them as the trees expect."""

from typing import Any

import numpy as np
from onnx import numpy_helper

from weald import _core
from weald._data.columns import MAX_EXACT_INTEGER
from weald._data.core_inputs import CalendarFeature, Features
from weald._data.encoding import Encoding
from weald._data.schema import Schema
from weald._export.layout import ColumnLayout
from weald._export.onnx_graph import ML_DOMAIN, GraphBuilder

#: The resolution in seconds of each calendar part, and the number of those steps after which it
#: repeats. The Gregorian calendar repeats after 400 years.
_CALENDAR_CYCLES = {"time_of_day": (1, 86_400), "weekday": (86_400, 7)}
_GREGORIAN_CYCLE = 86_400, 146_097


class GraphInputs:
    def __init__(
        self, graph: GraphBuilder, schema: Schema, calendar: list[CalendarFeature], float_type: str
    ) -> None:
        self._graph, names = graph, schema.get_feature_names()
        dtypes = [_choose_input_dtype(schema.get_encoding(i)) for i in range(schema.n_features)]
        plain = [index for index in range(schema.n_features) if index not in schema.encodings]
        is_matrix = set(dtypes) == {np.float32}
        dtypes = [float_type if dtype is np.float32 else dtype for dtype in dtypes]
        if is_matrix:
            X = graph.add_input("X", float_type, schema.n_features)

            def select(features: list[int]) -> str:
                return graph.add_node("Gather", X, np.array(features, np.int64), axis=1)

            columns = {index: select([index]) for index in schema.encodings}
            self._plain_blocks = [select(plain) if schema.encodings else X]
        else:
            if len(set(names)) < len(names) or "" in names:
                raise ValueError("ONNX needs column names that are distinct and not empty")
            columns = {i: graph.add_input(names[i], dtype, 1) for i, dtype in enumerate(dtypes)}
            self._plain_blocks = [columns[index] for index in plain]
        #: By feature that has an encoding: its values, or the codes of its categories.
        self._encoded = {
            index: self._encode(columns[index], encoding, dtypes[index], names[index])
            for index, encoding in schema.encodings.items()
        }
        self._derived = [self._derive_part(columns[index], part) for index, _, part in calendar]

    def add_matrix(self, layout: ColumnLayout) -> str:
        """The matrix is float64, so that the runtime compares and sums in float64."""
        graph, tables = self._graph, layout.position_tables
        encoded = [
            graph.add_node("Gather", tables[feature], name) if feature in tables else name
            for feature, name in self._encoded.items()
        ]
        blocks = [
            graph.add_cast(b, np.float64) for b in self._plain_blocks + encoded + self._derived
        ]
        return blocks[0] if len(blocks) == 1 else graph.add_node("Concat", *blocks, axis=1)

    def _encode(self, column: str, encoding: Encoding, dtype: Any, name: str) -> str:
        if dtype is np.int64 and max(encoding.categories or [encoding.origin]) >= 2**63:
            raise ValueError(f"ONNX cannot hold the integers of {name!r}, beyond int64")
        if encoding.categories is None:
            return self._graph.add_node("Sub", column, np.array(encoding.origin, dtype))
        # A column without categories still needs one key. It selects the row for a missing value.
        keys = np.array(encoding.categories or ["" if dtype is object else 0], dtype)
        return self._graph.add_node(
            "LabelEncoder",
            self._graph.add_node("Reshape", column, np.array([-1])),
            domain=ML_DOMAIN,
            keys_tensor=numpy_helper.from_array(keys),
            values_tensor=numpy_helper.from_array(np.arange(len(keys), dtype=np.int64)),
            default_tensor=numpy_helper.from_array(np.array([-1], np.int64)),
        )

    def _derive_part(self, seconds: str, part: str) -> str:
        """Look the part up in a table of one cycle, whose last entry is for a missing time."""
        resolution, length = _CALENDAR_CYCLES.get(part, _GREGORIAN_CYCLE)
        times = np.append(np.arange(length) * resolution, np.nan)[:, None]
        table = _core.derive_calendar_columns([(0, 0, part)], Features(len(times), [times]))
        add_node = self._graph.add_node

        def divide(name: str, divisor: int) -> str:
            return add_node("Floor", add_node("Div", name, np.array(divisor, float)))

        steps = divide(seconds, resolution)
        index = add_node(
            "Sub", steps, add_node("Mul", divide(steps, length), np.array(length, float))
        )
        index = add_node("Where", add_node("IsNaN", index), np.array(length, float), index)
        return add_node(
            "Gather", table[:, 0].astype(np.float32), self._graph.add_cast(index, np.int64)
        )


def _choose_input_dtype(encoding: Encoding) -> Any:
    """Times are passed as float64 seconds since 1970."""
    if encoding.kind != "numbers":
        return object if encoding.kind == "text" else np.float64
    categories = np.array(encoding.categories or ())
    if encoding.origin or np.abs(categories).max(initial=0) > MAX_EXACT_INTEGER:
        return np.int64
    are_distinct = len(np.unique(categories.astype(np.float32))) == len(categories)
    return np.float32 if are_distinct else np.float64
