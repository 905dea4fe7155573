"""Rewrite an ONNX graph's large matrix products to 8 bits, in the way of `products`."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from duplexlm.model.products import BLOCK, HADAMARD, rotates

_SMALLEST_MATRIX = 30_000  # Below this, rounding the input takes longer than it saves.
_CONSTANTS = {
    "int8/last_axis": np.array([-1]),
    "int8/step": np.array(1 / 127, np.float32),
    "int8/zero": np.array(128, np.uint8),
    "int8/tiny": np.array(1e-12, np.float32),
    "int8/blocks": np.array([0, -1, BLOCK]),
    "int8/hadamard": HADAMARD,
}


def quantize(model: onnx.ModelProto, largest_weight: int) -> None:
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    added, nodes = dict(_CONSTANTS), []
    for node in graph.node:
        weight = stored.get(node.input[1]) if node.op_type == "MatMul" else None
        if weight is None or len(weight.dims) != 2 or np.prod(weight.dims) < _SMALLEST_MATRIX:
            nodes.append(node)
            continue
        matrix, x, out = numpy_helper.to_array(weight), node.input[0], node.output[0]
        if rotates(len(matrix)):
            matrix = (HADAMARD @ matrix.reshape(-1, BLOCK, matrix.shape[1])).reshape(matrix.shape)
            added[f"{out}/shape"] = np.array([0, -1, len(matrix)])
            nodes += _rotation(x, out)
            x = nodes[-1].output[0]
        scales = np.abs(matrix).max(axis=0).clip(min=1e-12) / largest_weight
        added[f"{weight.name}/int8"] = np.round(matrix / scales).astype(np.int8)
        added[f"{weight.name}/scales"] = scales
        nodes += _product(x, weight.name, out)
    used = {name for node in nodes for name in node.input}
    tensors = [*stored.values(), *(numpy_helper.from_array(v, k) for k, v in added.items())]
    kept = [tensor for tensor in tensors if tensor.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    if all(opset.domain != "com.microsoft" for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))


def product_graph() -> bytes:
    """One such product, whose weights are inputs."""
    value, real = helper.make_tensor_value_info, TensorProto.FLOAT
    weights = [value("w/int8", TensorProto.INT8, ["in", "out"]), value("w/scales", real, ["out"])]
    nodes = list(_product("x", "w", "y"))
    used = {name for node in nodes for name in node.input}
    constants = [numpy_helper.from_array(v, k) for k, v in _CONSTANTS.items() if k in used]
    inputs, outputs = [value("x", real, ["rows", "in"]), *weights], [value("y", real, None)]
    graph = helper.make_graph(nodes, "product", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def _rotation(x: str, out: str) -> Iterator[onnx.NodeProto]:
    """Of x [B, T, D]."""
    yield helper.make_node("Reshape", [x, "int8/blocks"], [f"{out}/blocks"])
    yield helper.make_node("MatMul", [f"{out}/blocks", "int8/hadamard"], [f"{out}/spread"])
    yield helper.make_node("Reshape", [f"{out}/spread", f"{out}/shape"], [f"{out}/rotated"])


def _product(x: str, weight: str, out: str) -> Iterator[onnx.NodeProto]:
    make, (last_axis, step, zero, tiny, *_) = helper.make_node, _CONSTANTS
    size, peak, scale, unit, integers, sums = (f"{out}/int8/{n}" for n in range(6))
    yield make("Abs", [x], [size])
    yield make("ReduceMax", [size, last_axis], [peak])
    yield make("Add", [peak, tiny], [scale])
    yield make("Div", [x, scale], [unit])
    yield make("QuantizeLinear", [unit, step, zero], [integers])
    operands = [integers, f"{weight}/int8", step, f"{weight}/scales", zero]
    yield make("MatMulIntegerToFloat", operands, [sums], domain="com.microsoft")
    yield make("Mul", [sums, scale], [out])
