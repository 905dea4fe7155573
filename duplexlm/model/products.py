"""Matrix products in 8 bits on ONNX Runtime, for layers that take many rows at once.

Every row of the input has a scale of its own, and integers add up exactly in any order. So a
stream's result does not depend on which others share its batch.
"""

from contextlib import suppress
from functools import cache, reduce

import numpy as np
import onnxruntime

from duplexlm._files import atomic, cache_folder

# Long rows have a few large values that would leave the rest no bits. Rotating each block of a row
# and of the weights alike spreads those out, and leaves the product as it was.
ROTATED_FROM, BLOCK = 1024, 64
HADAMARD = reduce(np.kron, [np.array([[1, 1], [1, -1]], np.float32)] * 6) / 8


def cpu_session(graph: str | bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Outside the arena, weights are really freed once they have been repacked.
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


@cache
def _product(threads: int) -> onnxruntime.InferenceSession:
    """Its graph is kept on disk, since `onnx` takes a second to import."""
    path = cache_folder() / "product-1.onnx"
    with suppress(Exception):  # Missing or damaged. ONNX Runtime's errors share no base class.
        return cpu_session(path.read_bytes(), threads)
    from duplexlm.model.onnx_int8 import product_graph

    graph = product_graph()
    with suppress(OSError), atomic(path) as partial:
        partial.write_bytes(graph)
    return cpu_session(graph, threads)


def multiply(x: np.ndarray, steps: np.ndarray, scales: np.ndarray, threads: int) -> np.ndarray:
    return _product(threads).run(None, {"x": x, "w/int8": steps, "w/scales": scales})[0]


@cache
def largest_weight() -> int:
    """An x86 processor without VNNI adds pairs of products in 16 bits, which 127 overflows."""
    ones, steps = np.ones((4, 256), np.float32), np.full((256, 256), 127, np.int8)
    return 127 if np.allclose(multiply(ones, steps, ones[0] / 127, 1), 256) else 63


def rotates(inputs: int) -> bool:
    return inputs >= ROTATED_FROM and inputs % BLOCK == 0
