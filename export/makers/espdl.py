"""Reads Espressif's MobileFaceNet from its ESP-DL file: a FlatBuffer shaped like ONNX, with INT8 weights.

The numbers of the fields are their places in the tables of `esp-dl/fbs_loader/espdl.fbs`.
"""

import math
from typing import Any

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto

from edge.vision.alignment import CROP
from export.makers.writer import NetworkWriter

_HEADER_BYTES = 16
_LANES = 16  # output channels that the ESP32-P4 works on at once
_MODEL_GRAPH = 7
_GRAPH_NODES, _GRAPH_WEIGHTS = 0, 2
_NODE_INPUTS, _NODE_OUTPUTS, _NODE_OPERATOR, _NODE_ATTRIBUTES = 0, 1, 3, 5
_ATTRIBUTE_NAME, _ATTRIBUTE_INTS = 0, 11
_TENSOR_SHAPE, _TENSOR_TYPE, _TENSOR_NAME, _TENSOR_DATA, _TENSOR_EXPONENTS = 0, 1, 6, 8, 13


class _Record:
    """A FlatBuffer's table, by the numbers of its fields."""

    def __init__(self, data: bytes, position: int) -> None:
        self._data, self._table = data, Table(data, position)

    def record(self, field: int) -> "_Record":
        return _Record(self._data, self._table.Indirect(self._table.Pos + self._offset(field)))

    def records(self, field: int) -> list["_Record"]:
        return [_Record(self._data, self._table.Indirect(place)) for place in self._places(field)]

    def text(self, field: int) -> str:
        return self._table.String(self._table.Pos + self._offset(field)).decode()

    def texts(self, field: int) -> list[str]:
        return [self._table.String(place).decode() for place in self._places(field)]

    def number(self, field: int) -> int:
        return self._table.Get(number_types.Int32Flags, self._table.Pos + self._offset(field))

    def array(self, field: int, dtype: str, count: int | None = None) -> NDArray[Any]:
        offset = self._offset(field)
        return np.frombuffer(self._data, dtype, count or self._table.VectorLen(offset), self._table.Vector(offset))

    def _offset(self, field: int) -> int:
        return self._table.Offset(4 + 2 * field)

    def _places(self, field: int) -> range:
        start = self._table.Vector(offset := self._offset(field))
        return range(start, start + 4 * self._table.VectorLen(offset), 4)


def read_mobilefacenet(file: bytes) -> ModelProto:
    """In float, taking RGB in [-1, 1]. The file must be the pinned one: this reads only what that holds."""
    data = file[_HEADER_BYTES:]
    graph = _Record(data, int.from_bytes(data[:4], "little")).record(_MODEL_GRAPH)
    weights = {tensor.text(_TENSOR_NAME): _values(tensor) for tensor in graph.records(_GRAPH_WEIGHTS)}
    writer, names = NetworkWriter(), dict[str, str]()
    for node in graph.records(_GRAPH_NODES):
        inputs, operator = node.texts(_NODE_INPUTS), node.text(_NODE_OPERATOR)
        tensors = [names.get(name, "picture") for name in inputs if name not in weights]
        given, options = [weights[name] for name in inputs if name in weights], dict[str, Any]()
        if operator == "Conv":
            named = {attribute.text(_ATTRIBUTE_NAME): attribute for attribute in node.records(_NODE_ATTRIBUTES)}
            given[0] = _kernel(given[0], len(given[1]))
            options = {name: named[name].array(_ATTRIBUTE_INTS, "<i8").tolist() for name in ("pads", "strides")}
            options["group"] = len(given[0]) if given[0].shape[1] == 1 else 1
        elif operator == "Gemm":
            given[0] = _kernel(given[0], len(given[1]))[:, :, 0, 0].T
        # The chip keeps channels last until this Transpose. Here they are first all along.
        result = tensors[0] if operator == "Transpose" else writer.add(operator, *tensors, *given, **options)
        names[node.texts(_NODE_OUTPUTS)[0]] = result
    return writer.model("picture", CROP, result, len(given[1]))


def _values(tensor: _Record) -> NDArray[np.float32]:
    shape = tensor.array(_TENSOR_SHAPE, "<i8").tolist()
    dtype = {TensorProto.INT8: "i1", TensorProto.INT32: "<i4"}[tensor.number(_TENSOR_TYPE)]  # type: ignore[index]
    values = tensor.array(_TENSOR_DATA, dtype, math.prod(shape)).reshape(shape)
    return np.ldexp(values.astype(np.float64), int(tensor.array(_TENSOR_EXPONENTS, "<i8")[0])).astype(np.float32)


def _kernel(packed: NDArray[np.float32], outputs: int) -> NDArray[np.float32]:
    """From (outputs / lanes, rows, columns, inputs, lanes), whatever shape it declares, to ONNX's order."""
    rows, columns = packed.shape[:2]
    lanes = packed.reshape(outputs // _LANES, rows, columns, -1, _LANES)
    return lanes.transpose(0, 4, 3, 1, 2).reshape(outputs, -1, rows, columns)
