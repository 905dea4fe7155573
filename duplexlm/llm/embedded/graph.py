"""Build a Llama-shaped LLM's ONNX graph, with 8-bit integer products.

Rounding activations ruins a small LLM, since a few channels are far larger than the rest. So both
sides of each product are first turned by a Hadamard matrix, which spreads those channels out and
leaves the product as it was.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

_BLOCK = 64  # channels that are turned together
_HADAMARD = torch.tensor(
    [[(-1.0) ** (i & j).bit_count() / _BLOCK**0.5 for j in range(_BLOCK)] for i in range(_BLOCK)]
)
_WEIGHT_STEPS = 64  # With more, AVX2's 16-bit sums of two products overflow.
_MOST_TOKENS = 8192
_TINY = np.float32(1e-12)


def is_supported(model: Any) -> bool:
    config, linears = model.config, [m for m in model.modules() if isinstance(m, torch.nn.Linear)]
    return (
        config.model_type in ("llama", "granitemoehybrid")
        and config.hidden_act == "silu"
        and getattr(model.model.rotary_emb, "rope_type", None) in ("default", "llama3")
        and not getattr(config, "num_local_experts", 0)
        and all(each.self_attn and each.self_attn.head_dim % 16 == 0 for each in model.model.layers)
        and all(each.bias is None and each.in_features % _BLOCK == 0 for each in linears)
    )


@torch.no_grad()
def quantise(model: Any) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the facts that `QuantisedNetwork` is made from."""
    config, most_tokens = model.config, min(model.config.max_position_embeddings, _MOST_TOKENS)
    state = [f"{kind}{n}" for n in range(config.num_hidden_layers) for kind in "kv"]
    graph = _Graph(model, most_tokens)
    tensors = graph.matrices | {
        "graph": torch.frombuffer(bytearray(graph.serialised(state)), dtype=torch.uint8),
        "embeddings": model.get_input_embeddings().weight.detach(),
    }
    return tensors, {
        "most_tokens": most_tokens,
        "scale": getattr(config, "embedding_multiplier", 1),
        "heads": [config.num_key_value_heads, model.model.layers[0].self_attn.head_dim],
        "state": state,
    }


class _Graph:
    def __init__(self, model: Any, most_tokens: int) -> None:
        self._nodes: list[Any] = []
        self._constants: list[TensorProto] = []
        self.matrices: dict[str, Tensor] = {}  # A graph itself holds no more than 2 GB.
        self._hadamard = self._constant(_HADAMARD)
        config, x = model.config, "x"
        turns = model.model.rotary_emb(torch.zeros(1), torch.arange(most_tokens)[None])
        cos, sin = (self._constant(each[0].chunk(2, dim=-1)[0]) for each in turns)
        residual = getattr(config, "residual_multiplier", 1)
        for n, layer in enumerate(model.model.layers):
            own = layer.self_attn
            joined = [own.q_proj, own.k_proj, own.v_proj]
            qkv = self._linear(self._norm(x, layer.input_layernorm), joined)
            attended = self._node(
                "com.microsoft.GroupQueryAttention",
                *(qkv, "", "", f"k{n}", f"v{n}", "last", "total", cos, sin),
                outputs=[f"attended{n}", f"new_k{n}", f"new_v{n}"],
                num_heads=config.num_attention_heads,
                kv_num_heads=config.num_key_value_heads,
                scale=float(own.scaling),
                do_rotary=1,
            )
            x = self._node("Add", x, self._linear(attended, [own.o_proj], residual))
            if mlp := getattr(layer, "shared_mlp", None):
                rising, falling = [mlp.input_linear], mlp.output_linear
            else:
                rising, falling = [layer.mlp.gate_proj, layer.mlp.up_proj], layer.mlp.down_proj
            both = self._linear(self._norm(x, layer.post_attention_layernorm), rising)
            gate = self._node("Split", both, outputs=[f"gate{n}", f"up{n}"], axis=-1, num_outputs=2)
            silu = self._node("Mul", gate, self._node("Sigmoid", gate))
            hidden = self._node("Mul", silu, f"up{n}")
            x = self._node("Add", x, self._linear(hidden, [falling], residual))
        x = self._node("Slice", x, "first_kept", *map(self._constant, ([most_tokens], [1])))
        scale = 1 / getattr(config, "logits_scaling", 1)
        logits = self._linear(self._norm(x, model.model.norm), [model.lm_head], scale)
        self._node("Identity", logits, outputs=["logits"])

    def serialised(self, state: list[str]) -> bytes:
        def values(names: Iterable[str], kind: int = TensorProto.FLOAT) -> list[Any]:
            return [helper.make_tensor_value_info(name, kind, None) for name in names]

        inputs = values(["x", *state]) + values(["last", "total"], TensorProto.INT32)
        inputs += values(["first_kept"], TensorProto.INT64)
        outputs = values(["logits", *(f"new_{name}" for name in state)])
        graph = helper.make_graph(self._nodes, "llm", inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def _norm(self, x: str, norm: Any) -> str:
        weight, epsilon = self._constant(norm.weight.float()), norm.variance_epsilon
        return self._node("SimplifiedLayerNormalization", x, weight, axis=-1, epsilon=epsilon)

    def _linear(self, x: str, layers: list[Any], factor: float = 1) -> str:
        """Each token has its own scale, so the way a prompt is cut into chunks does not matter."""
        node, constant = self._node, self._constant
        parts = [_rounded(rows) for layer in layers for rows in layer.weight.split(_BLOCK)]
        steps, scales = (torch.cat(each, dim=-1) for each in zip(*parts, strict=True))
        name = f"matrix{len(self.matrices)}"
        self.matrices[name] = steps
        stub = TensorProto(name=name, data_type=TensorProto.INT8, dims=steps.shape)
        stub.data_location = TensorProto.EXTERNAL
        stub.external_data.add(key="location", value=name)
        self._constants.append(stub)

        x = node("MatMul", node("Reshape", x, constant([-1, _BLOCK])), self._hadamard)
        x = node("Reshape", x, constant([1, -1, len(steps)]))
        peak = node("Max", node("ReduceMax", node("Abs", x), constant([-1])), constant(_TINY))
        step, zero = constant(np.float32(1 / 127)), constant(np.uint8(128))
        x = node("QuantizeLinear", node("Div", x, peak), step, zero)
        scale = constant(scales * factor)
        y = node("com.microsoft.MatMulIntegerToFloat", x, name, step, scale, zero)
        return node("Mul", y, peak)

    def _constant(self, value: Any) -> str:
        array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def _node(self, kind: str, *inputs: str, outputs: list[str] | None = None, **more: Any) -> str:
        domain, _, operator = kind.rpartition(".")
        outputs = outputs or [f"value{len(self._nodes)}"]
        self._nodes.append(helper.make_node(operator, inputs, outputs, domain=domain, **more))
        return outputs[0]


def _rounded(rows: Tensor) -> tuple[Tensor, Tensor]:
    """[outputs, inputs] -> integers [inputs, outputs], and a scale for each output."""
    turned = (rows.float().reshape(-1, _BLOCK) @ _HADAMARD).view(rows.shape)
    scales = turned.abs().amax(dim=1).clamp(min=float(_TINY)) / _WEIGHT_STEPS
    return turned.div_(scales[:, None]).round_().to(torch.int8).T.contiguous(), scales
