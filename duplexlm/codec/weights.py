"""Load `kyutai/mimi`, or a model's own file of Mimi, into our layers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch
from einops import rearrange
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from duplexlm._errors import DuplexError
from duplexlm._files import hub_file
from duplexlm.codec.codes import CODEBOOKS, MIMI
from duplexlm.codec.kyutai import read_original
from duplexlm.codec.mimi import STRIDES, Decoder, Encoder, Quantizer

Weights = dict[str, Tensor]
Read = Callable[[str], Tensor]
Module = TypeVar("Module", bound=nn.Module)


def weights_path() -> Path:
    return hub_file(*MIMI)


def load_quantizer(codebooks: int = CODEBOOKS) -> Quantizer:
    return _load(partial(Quantizer, codebooks), partial(_quantizer, codebooks=codebooks))


def load_encoder(path: Path | None = None) -> Encoder:
    return _load(Encoder, _encoder, path)


def load_decoder(codebooks: int = CODEBOOKS, path: Path | None = None) -> Decoder:
    return _load(partial(Decoder, codebooks), partial(_decoder, codebooks=codebooks), path)


def _load(
    build: Callable[[], Module], convert: Callable[[Read], Weights], path: Path | None = None
) -> Module:
    with torch.device("meta"):
        module = build()
    path = path or weights_path()
    try:
        with safe_open(path, "pt") as file:
            names, read = set(file.keys()), file.get_tensor
            if "downsample.conv.weight" not in names:
                read = partial(read_original, read=read, names=names)
            weights = {name: tensor.contiguous() for name, tensor in convert(read).items()}
        module.load_state_dict(weights, assign=True)
    except (SafetensorError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise DuplexError(f"{path}: not Mimi's weights ({cause}). Download it again.") from error
    return module.requires_grad_(False).eval()


def _common(read: Read, half: str, codebooks: int) -> Weights:
    return {
        **_conv(read, "first.linear", f"{half}.layers.0"),
        **_conv(read, "last.linear", f"{half}.layers.14"),
        **_transformer(read, f"{half}_transformer"),
        **{f"quantizer.{name}": tensor for name, tensor in _quantizer(read, codebooks).items()},
    }


def _encoder(read: Read) -> Weights:
    weights = _common(read, "encoder", CODEBOOKS)
    weights["downsample.linear.weight"] = _taps_first(read("downsample.conv.weight"))
    for i in range(len(STRIDES)):
        weights |= _residual(read, f"blocks.{i}", f"encoder.layers.{3 * i + 1}")
        weights |= _conv(read, f"strided.{i}.linear", f"encoder.layers.{3 * i + 3}")
    return weights


def _decoder(read: Read, codebooks: int) -> Weights:
    weights = _common(read, "decoder", codebooks)
    weights["upsample"] = read("upsample.conv.weight")[:, 0].T
    for i, stride in enumerate(STRIDES[::-1]):
        ours, theirs = f"strided.{i}.conv.linear", f"decoder.layers.{3 * i + 2}.conv"
        # The kernel's second half acts on the earlier input.
        halves = read(f"{theirs}.weight").unflatten(-1, (2, stride)).flip(-2)
        weights[f"{ours}.weight"] = rearrange(halves, "i o tap s -> (s o) (tap i)")
        weights[f"{ours}.bias"] = read(f"{theirs}.bias").repeat(stride)
        weights |= _residual(read, f"blocks.{i}", f"decoder.layers.{3 * i + 3}")
    return weights


def _taps_first(weight: Tensor) -> Tensor:
    return rearrange(weight, "o i tap -> o (tap i)")


def _conv(read: Read, ours: str, theirs: str) -> Weights:
    return {
        f"{ours}.weight": _taps_first(read(f"{theirs}.conv.weight")),
        f"{ours}.bias": read(f"{theirs}.conv.bias"),
    }


def _residual(read: Read, ours: str, theirs: str) -> Weights:
    narrow = _conv(read, f"{ours}.narrow.linear", f"{theirs}.block.1")
    return narrow | _conv(read, f"{ours}.widen", f"{theirs}.block.3")


def _transformer(read: Read, name: str) -> Weights:
    weights: Weights = {}
    for i in range(8):
        at = f"{name}.layers.{i}"
        # The layer scales fold into the matrices before them.
        attention_scale = read(f"{at}.self_attn_layer_scale.scale")[:, None]
        mlp_scale = read(f"{at}.mlp_layer_scale.scale")[:, None]
        layer = {
            "qkv.weight": torch.cat([read(f"{at}.self_attn.{x}_proj.weight") for x in "qkv"]),
            "out.weight": read(f"{at}.self_attn.o_proj.weight") * attention_scale,
            "fc1.weight": read(f"{at}.mlp.fc1.weight"),
            "fc2.weight": read(f"{at}.mlp.fc2.weight") * mlp_scale,
        }
        for part in ("weight", "bias"):
            layer[f"norm1.{part}"] = read(f"{at}.input_layernorm.{part}")
            layer[f"norm2.{part}"] = read(f"{at}.post_attention_layernorm.{part}")
        weights |= {f"transformer.layers.{i}.{key}": value for key, value in layer.items()}
    return weights


def _quantizer(read: Read, codebooks: int) -> Weights:
    semantic, acoustic = (
        f"quantizer.{branch}_residual_vector_quantizer" for branch in ("semantic", "acoustic")
    )
    books = [f"{semantic}.layers.0", *(f"{acoustic}.layers.{k}" for k in range(codebooks - 1))]
    sums = torch.stack([read(f"{book}.codebook.embed_sum") for book in books])
    usage = torch.stack([read(f"{book}.codebook.cluster_usage") for book in books])
    centroids = sums / usage.clamp(min=1e-5)[..., None]
    weights = {"centroids": centroids, "half_norms": centroids.square().sum(-1) / 2}
    for i, branch in enumerate((semantic, acoustic)):
        weights[f"inputs.{i}.weight"] = read(f"{branch}.input_proj.weight")[..., 0]
        weights[f"outputs.{i}.weight"] = read(f"{branch}.output_proj.weight")[..., 0]
    return weights
