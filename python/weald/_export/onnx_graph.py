"""Building an ONNX graph node by node."""

from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from weald._utils.typing import Array

ML_DOMAIN = "ai.onnx.ml"


class GraphBuilder:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def add_input(self, name: str, dtype: Any, column_count: int) -> str:
        self.inputs.append(_make_value_info(name, dtype, column_count))
        return name

    def add_output(self, name: str, source: str, dtype: Any, *row_shape: int) -> None:
        # An input may have the same name.
        while any(value.name == name for value in self.inputs):
            name += "_"
        self.nodes.append(helper.make_node("Identity", [source], [name]))
        self.outputs.append(_make_value_info(name, dtype, *row_shape))

    def add_node(self, operator: str, *operands: str | Array, **attributes: Any) -> str:
        """Each operand is the name of a value, or a constant. Returns the name of the result."""
        names = [each if isinstance(each, str) else self._add_constant(each) for each in operands]
        result = f"weald/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def add_cast(self, name: str, dtype: Any) -> str:
        return self.add_node("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _add_constant(self, array: Array) -> str:
        self.constants.append(numpy_helper.from_array(array, f"weald/c{len(self.constants)}"))
        return self.constants[-1].name


def _make_value_info(name: str, dtype: Any, *row_shape: int) -> Any:
    element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element_type, [None, *row_shape])
