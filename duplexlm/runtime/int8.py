"""Rewrite an ONNX graph's large matrix products to 8 bits.

Every row of the input has a scale of its own, and integers add up exactly in any order. So a
stream's result does not depend on which others share its batch.
"""

from collections.abc import Iterator
from functools import cache, reduce

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

_SMALLEST_MATRIX = 30_000  # Below this, rounding the input takes longer than it saves.
# Long rows have a few large values that would leave the rest no bits. Rotating each block of a row
# and of the weights alike spreads those out, and leaves the product as it was.
_ROTATED_FROM, _BLOCK = 1024, 64
_HADAMARD = reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 6) / 8
_CONSTANTS = {
    "int8/last_axis": np.array([-1]),
    "int8/step": np.array(1 / 127, np.float32),
    "int8/zero": np.array(128, np.uint8),
    "int8/tiny": np.array(1e-12, np.float32),
    "int8/blocks": np.array([0, -1, _BLOCK]),
    "int8/hadamard": _HADAMARD,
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
        if len(matrix) >= _ROTATED_FROM and len(matrix) % _BLOCK == 0:
            matrix = (_HADAMARD @ matrix.reshape(-1, _BLOCK, matrix.shape[1])).reshape(matrix.shape)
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
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))


@cache
def largest_weight() -> int:
    """An x86 processor without VNNI adds pairs of products in 16 bits, which 127 overflows."""
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [4, 256]) for n in "xy")
    ones = numpy_helper.from_array(np.ones((256, 256), np.float32), "w")
    product = helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = helper.make_graph([product], "g", [x], [y], [ones])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    quantize(model, 127)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return 127 if np.allclose(session.run(None, {"x": np.ones((4, 256), "f")})[0], 256) else 63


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
