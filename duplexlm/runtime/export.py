"""Write a network's ONNX graph from its PyTorch definition. This runs in a process of its own."""

import io
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from duplexlm._files import atomic
from duplexlm.model.onnx_int8 import quantize
from duplexlm.model.products import largest_weight
from duplexlm.runtime.exported import Network, Part, load_part

_CPU = ["CPUExecutionProvider"]


def build(part: Part, checkpoint: str, exact: str, wanted: str) -> None:
    if not Path(exact).exists():
        module, frame = load_part(part, Path(checkpoint))
        _export(module, torch.cat([frame] * 2), Path(exact))
    if wanted != exact:
        quantize(model := onnx.load(exact), largest_weight())
        _save(model, Path(wanted))


def _save(model: onnx.ModelProto, path: Path) -> None:
    """Its description is the size of the weights that a step reads whole."""
    read = {name for node in model.graph.node if node.op_type != "Gather" for name in node.input}
    model.doc_string = str(sum(w.ByteSize() for w in model.graph.initializer if w.name in read))
    with atomic(path) as partial:
        partial.write_bytes(model.SerializeToString())


class _Flat(nn.Module):
    """The step with plain tensors for its inputs and outputs."""

    def __init__(self, network: Network, tails: int) -> None:
        super().__init__()
        self.network, self.tails = network, tails

    def forward(self, x: Tensor, position: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        step = self.network(x, position, list(past[: self.tails]), list(past[self.tails :]))
        return tuple(tensor for group in step for tensor in group)


def _export(module: Network, example: Tensor, path: Path) -> None:
    _, state = module.step(example)
    inputs = (example, state.position, *state.tails, *state.rings)
    names = [f"input_{n}" for n in range(len(inputs))]
    flat = _Flat(module, len(state.tails)).eval()
    outputs = [f"output_{n}" for n in range(len(flat(*inputs)))]
    file: Any = io.BytesIO()
    # Tracing takes a fifth of the time of `torch.export`, and these steps have no branches.
    torch.onnx.export(
        flat,
        inputs,
        file,
        input_names=names,
        output_names=outputs,
        dynamic_axes={name: {0: "batch"} for name in names + outputs},
        opset_version=20,
        dynamo=False,
    )
    # Constants are folded, or weights would be transposed anew on every step.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with atomic(path) as partial:
        options.optimized_model_filepath = str(partial)
        kept = ["MatMulAddFusion"]  # `quantize` looks for plain products.
        onnxruntime.InferenceSession(file.getvalue(), options, _CPU, disabled_optimizers=kept)
        _save(onnx.load(partial), partial)
