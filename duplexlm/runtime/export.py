"""Write a network's ONNX graph from its PyTorch definition. This runs in a process of its own."""

import io
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from duplexlm._errors import DuplexError
from duplexlm._files import atomic, cache_folder
from duplexlm.codec.vectors import no_code_vectors
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.model.drafts import WordsReader
from duplexlm.model.onnx_int8 import quantize
from duplexlm.model.products import largest_weight
from duplexlm.runtime.exported import BAD_INPUT, Graph
from duplexlm.runtime.networks import Network, load_part

_CPU = ["CPUExecutionProvider"]


def build(part: Graph, checkpoint: str, path: str, precision: str) -> None:
    try:
        model, facts = _graph(part, Path(checkpoint))
    except DuplexError as error:
        print(error, file=sys.stderr)
        sys.exit(BAD_INPUT)
    if precision == "fast":
        quantize(model, largest_weight())
    _save(model, Path(path), facts)


def _graph(part: Graph, checkpoint: Path) -> tuple[onnx.ModelProto, dict[str, object]]:
    if part == "words":
        loaded = load_checkpoint(checkpoint, no_code_vectors)
        width = loaded.lm.config.meaning_width
        inputs = [torch.ones(1, 5, dtype=torch.long), *[torch.ones(1, width)] * bool(width)]
        return _traced(WordsReader(loaded.lm, loaded.tokenizer), inputs, free_axis=1), {}
    module, frame = load_part(part, checkpoint)
    _, state = module.step(example := torch.cat([frame] * 2))
    inputs = [example, state.position, *state.tails, *state.rings]
    return _traced(_Flat(module, len(state.tails)), inputs, free_axis=0), {
        "silence": frame.tolist()
    }


def _save(model: onnx.ModelProto, path: Path, facts: dict[str, object]) -> None:
    """Its description holds the facts, and the size of the weights that a step reads whole."""
    read = {name for node in model.graph.node if node.op_type != "Gather" for name in node.input}
    size = sum(weight.ByteSize() for weight in model.graph.initializer if weight.name in read)
    model.doc_string = json.dumps(facts | {"weight_bytes": size})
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


def _traced(module: nn.Module, inputs: list[Tensor], free_axis: int) -> onnx.ModelProto:
    names = [f"input_{n}" for n in range(len(inputs))]
    outputs = [f"output_{n}" for n in range(len(module.eval()(*inputs)))]
    file: Any = io.BytesIO()
    # Tracing takes a fifth of the time of `torch.export`, and these steps have no branches.
    torch.onnx.export(
        module,
        tuple(inputs),
        file,
        input_names=names,
        output_names=outputs,
        dynamic_axes={name: {free_axis: "free"} for name in names + outputs * (not free_axis)},
        opset_version=20,
        dynamo=False,
    )
    # Constants are folded, or weights would be transposed anew on every step.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    cache_folder().mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=cache_folder(), prefix=".") as folder:
        options.optimized_model_filepath = folded = str(Path(folder, "folded.onnx"))
        kept = ["MatMulAddFusion"]  # `quantize` looks for plain products.
        onnxruntime.InferenceSession(file.getvalue(), options, _CPU, disabled_optimizers=kept)
        return onnx.load(folded)
