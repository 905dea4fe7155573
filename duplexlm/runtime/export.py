"""Write a network's ONNX graph from its PyTorch definition. This runs in a process of its own."""

from pathlib import Path

import onnx
import torch
from onnx_ir.passes.common import DeduplicateHashedInitializersPass
from onnxscript.optimizer import optimize
from torch import Tensor

from duplexlm._files import atomic
from duplexlm.runtime import int8
from duplexlm.runtime.exported import Network, Part, load_part

_FOLDED_VALUES = 1 << 30


def build(part: Part, checkpoint: str, exact: str, wanted: str) -> None:
    if not Path(exact).exists():
        module, frame = load_part(part, Path(checkpoint))
        _export(module, torch.cat([frame] * 2), Path(exact))
    if wanted != exact:
        int8.quantize(model := onnx.load(exact), int8.largest_weight())
        _save(model, Path(wanted))


def _save(model: onnx.ModelProto, path: Path) -> None:
    """Its description is the size of the weights that a step reads whole."""
    read = {name for node in model.graph.node if node.op_type != "Gather" for name in node.input}
    model.doc_string = str(sum(w.ByteSize() for w in model.graph.initializer if w.name in read))
    with atomic(path) as partial:
        partial.write_bytes(model.SerializeToString())


def _export(module: Network, example: Tensor, path: Path) -> None:
    _, state = module.step(example)
    rows = {0: torch.export.Dim.DYNAMIC}
    shapes = (rows, rows, [rows] * len(state.tails), [rows] * len(state.rings))
    inputs = (example, state.position, state.tails, state.rings)
    traced = torch.export.export(module, inputs, dynamic_shapes=shapes)
    program = torch.onnx.export(traced, optimize=False, verbose=False)
    assert program is not None
    # By default, weights this large would be transposed anew on every step.
    optimize(program.model, input_size_limit=_FOLDED_VALUES, output_size_limit=_FOLDED_VALUES)
    DeduplicateHashedInitializersPass(size_limit=_FOLDED_VALUES)(program.model)
    _save(program.model_proto, path)
