"""A builder of ONNX graphs from nested calls: `op.Relu(op.MatMul(x, weights))`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

OPSET, IR_VERSION = 17, 8  # of 2022, so that the runtimes in experiments' software support them
type Shapes = Mapping[str, Sequence[int | str] | None]


class Nodes:
    """Each operator call appends a node, and returns the names of its outputs.

    An input is the name of an earlier output, or a number or an array, which becomes a constant.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        def add_node(*inputs: Any, outputs: int | list[str] = 1, **attributes: Any) -> Any:
            if isinstance(outputs, int):
                outputs = [f"{self.name}_{len(self.nodes)}_{index}" for index in range(outputs)]
            names = [x if isinstance(x, str) else self.add_constant(x) for x in inputs]
            self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
            return outputs[0] if len(outputs) == 1 else outputs

        return add_node

    def add_constant(self, values: Any, float_type: type = np.float32) -> str:
        array, name = np.asarray(values), f"{self.name}_constant_{len(self.constants)}"
        array = array.astype(float_type) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def add_double(self, value: float) -> str:
        return self.add_constant(float(value), np.float64)

    def build_graph(self, inputs: Shapes, outputs: Shapes) -> GraphProto:
        """Build the graph from the nodes so far. All `inputs` and `outputs` are float32."""
        input_info, output_info = _describe_tensors(inputs), _describe_tensors(outputs)
        return helper.make_graph(self.nodes, self.name, input_info, output_info, self.constants)


def _describe_tensors(shapes: Shapes) -> list[ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in shapes.items()
    ]
