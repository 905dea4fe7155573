"""Time a Moshi-shaped config on random weights, which needs no download."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import nn

from duplexlm._clock import FRAME_SAMPLES
from duplexlm._errors import DuplexError
from duplexlm.bench.speed.report import Load, memory_mb, timing_of
from duplexlm.codec.mimi import CARDINALITY, CODEBOOKS, Decoder, Encoder
from duplexlm.model.config import ModelConfig
from duplexlm.model.int8 import round_to_int8
from duplexlm.model.lm import DuplexLM
from duplexlm.model.transformer import Layer
from duplexlm.model.weights import empty_lm
from duplexlm.runtime.generator import Generator, Talker
from duplexlm.runtime.stage import accelerator_for, to_bfloat16

_WARM_UP = 5


def check_shape(name: str, config: ModelConfig) -> None:
    shape = config.card, config.codebooks, config.acoustic_delay
    if not config.is_moshi or shape != (CARDINALITY, CODEBOOKS, 1):
        raise DuplexError(f"{name}: not shaped like Moshi. Start from a copy of moshi-7b.toml.")


def random_lm(
    config: ModelConfig, device: torch.device, dtype: torch.dtype, eight_bits: bool
) -> DuplexLM:
    """A layer at a time, so that it never needs more memory than it ends up with."""
    lm = empty_lm(config, dtype)
    for layer in [module for module in lm.modules() if isinstance(module, Layer)]:
        _randomise(layer, device)
        if eight_bits:
            round_to_int8(layer, only_if_faster=False)
    _randomise(lm, device)
    return lm


def random_codec(device: torch.device, bfloat16: bool) -> tuple[Encoder, Decoder]:
    with torch.device("meta"):
        halves = Encoder(), Decoder()
    for half in halves:
        _randomise(half.requires_grad_(False).eval(), device)
        if bfloat16:
            to_bfloat16(half)
    return halves


def _randomise(model: nn.Module, device: torch.device) -> None:
    for module in model.modules():
        if any(weight.is_meta for weight in module.parameters(recurse=False)):
            for weight in module.to_empty(device=device, recurse=False).parameters(recurse=False):
                weight.normal_(std=weight.shape[-1] ** -0.5)


def loads(lm: DuplexLM, sizes: list[int], count: int, bandwidth: float) -> Iterator[Load]:
    device = lm.device
    codec = random_codec(device, bfloat16=lm.text_emb.weight.dtype == torch.bfloat16)
    generator = Generator(lm, *codec, max(sizes), accelerator_for(device))
    read = (t for m in (lm, *codec) for k, t in m.state_dict().items() if "emb" not in k)
    weights, talkers = sum(t.nbytes for t in read), [Talker(seed) for seed in range(max(sizes))]
    for size in sizes:
        frames = np.random.default_rng(0).normal(0, 0.05, (size, FRAME_SAMPLES)).astype(np.float32)
        step = partial(generator.step, talkers[:size], frames)
        yield Load(
            conversations=size,
            doing="speaking",
            tick=timing_of(step, count, _WARM_UP),
            stages={},
            floor_ms=round(1000 * (weights + size * generator.stage.state_bytes) / bandwidth, 2),
            memory_mb=memory_mb(device),
        )
