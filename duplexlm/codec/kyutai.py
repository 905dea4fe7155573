"""Kyutai's own file of Mimi has the tensors of `kyutai/mimi`, under other names."""

import re
from collections.abc import Callable, Collection

import torch
from einops import rearrange
from torch import Tensor

_PROJECTION = re.compile(r"([qkv])_proj\.weight")
_RENAMINGS = [
    (r"^(en|de)coder\.layers", r"\1coder.model"),
    (r"^(decoder\.model\.(2|5|8|11))\.conv\.", r"\1.convtr.convtr."),
    (r"^upsample\.conv\.", "upsample.convtr.convtr.convtr."),
    (r"\.conv\.", ".conv.conv."),
    (r"^downsample\.", "downsample.conv."),
    (r"_transformer\.layers", "_transformer.transformer.layers"),
    (_PROJECTION.pattern, "in_proj_weight"),
    ("o_proj", "out_proj"),
    (r"mlp\.fc", "linear"),
    ("input_layernorm", "norm1"),
    ("post_attention_layernorm", "norm2"),
    ("self_attn_layer_scale", "layer_scale_1"),
    ("mlp_layer_scale", "layer_scale_2"),
    ("semantic_residual_vector_quantizer", "rvq_first"),
    ("acoustic_residual_vector_quantizer", "rvq_rest"),
    (r"layers\.(\d+)\.codebook\.", r"vq.layers.\1._codebook."),
    ("embed_sum", "embedding_sum"),
    (r"\.initialized", "._initialized"),
]


def _original_name(name: str) -> str:
    for pattern, replacement in _RENAMINGS:
        name = re.sub(pattern, replacement, name)
    return name


def read_original(name: str, read: Callable[[str], Tensor], names: Collection[str]) -> Tensor:
    """The tensor that `kyutai/mimi` has under `name`."""
    original = _original_name(name)
    newer = re.sub(r"(in|out)_proj[._]weight", r"\1_projs.0.weight", original)
    tensor = read(newer if newer in names else original).float()
    if not (projection := _PROJECTION.search(name)):
        return tensor
    rows = tensor.chunk(3)["qkv".index(projection[1])]
    # The original rotates neighbouring channels together, and the other one the halves of a head.
    return rows if projection[1] == "v" else rearrange(rows, "(h d n) i -> (h n d) i", h=8, n=2)


def as_original(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    original = {_original_name(name): tensor for name, tensor in weights.items()}
    for name in (name for name in weights if name.endswith("q_proj.weight")):
        q, k, v = (weights[_PROJECTION.sub(rf"{x}_proj.weight", name)] for x in "qkv")
        paired = (rearrange(rows, "(h n d) i -> (h d n) i", h=8, n=2) for rows in (q, k))
        original[_original_name(name)] = torch.cat([*paired, v])
    return original
