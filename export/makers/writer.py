"""Writes an ONNX network node by node."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from export.graphs.surgery import IR_VERSION, OPSET

Operand = str | NDArray[Any]  # a tensor's name, or a weight


class NetworkWriter:
    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._weights: list[TensorProto] = []

    def add(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        """Returns the name of the result."""
        result = f"{operator}{len(self._nodes)}"
        names = [operand if isinstance(operand, str) else self._weight(operand) for operand in operands]
        self._nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def model(self, picture: str, side: int, output: str, size: int) -> ModelProto:
        """From square pictures to `size` values for each."""
        takes = helper.make_tensor_value_info(picture, TensorProto.FLOAT, ["batch", 3, side, side])
        gives = helper.make_tensor_value_info(output, TensorProto.FLOAT, ["batch", size])
        graph = helper.make_graph(self._nodes, "network", [takes], [gives], self._weights)
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)])

    def _weight(self, values: NDArray[Any]) -> str:
        self._weights.append(numpy_helper.from_array(values.astype(np.float32), f"weight{len(self._weights)}"))
        return self._weights[-1].name
