"""Time a config on random weights, which needs no download."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from duplexlm._clock import FRAME_SAMPLES
from duplexlm._device import has_bfloat16
from duplexlm._errors import DuplexError
from duplexlm.bench.speed.report import Load, memory_mb, timing_of
from duplexlm.codec.codes import CARDINALITY, CODEBOOKS
from duplexlm.codec.mimi import Decoder, Encoder
from duplexlm.model.config import ModelConfig
from duplexlm.model.int8 import round_to_int8
from duplexlm.model.lm import LATENT_WIDTH, DuplexLM
from duplexlm.model.transformer import Layer
from duplexlm.model.weights import empty_lm
from duplexlm.runtime.generator import Generator, Talker
from duplexlm.runtime.networks import Network
from duplexlm.runtime.pool import Stream
from duplexlm.runtime.stage import Stage, accelerator_for, streaming_step, to_bfloat16
from duplexlm.runtime.temporal import Temporal
from duplexlm.tts.native.config import VoiceConfig
from duplexlm.tts.native.depth import Depth

_WARM_UP = 5
NetworkAndFrame = tuple[Network, Tensor]
# A step of so many conversations, the bytes of its weights, and those of each one's state.
RandomTick = tuple[Callable[[int], object], int, int]


def check_shape(name: str, config: ModelConfig) -> None:
    is_mini = config.duplex_heads and config.audio_input == "vectors"
    shape = config.card, config.codebooks, config.acoustic_delay
    if not (config.is_moshi or is_mini) or shape != (CARDINALITY, CODEBOOKS, 1):
        raise DuplexError(f"{name}: shaped like neither mini.toml nor moshi-7b.toml. Copy one.")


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


def random_parts(
    config: ModelConfig, device: torch.device, fast: bool
) -> dict[str, NetworkAndFrame]:
    """The four networks of a `mini`, each with one frame of input."""
    encoder, decoder = random_codec(device, fast and device.type == "cuda" and has_bfloat16(device))
    temporal = Temporal(DuplexLM(config, torch.randn(CODEBOOKS, CARDINALITY, LATENT_WIDTH)))
    depth = Depth(voice := VoiceConfig()).to(device)
    depth.use_codebooks(encoder.quantizer)
    return {
        "encoder": (encoder, torch.randn(1, FRAME_SAMPLES)),
        "temporal": (temporal.to(device).eval(), torch.rand(1, 1, sum(temporal.widths))),
        "depth": (depth.eval(), torch.randn(1, 1, voice.plan_width)),
        "decoder": (decoder, torch.randn(1, 1, LATENT_WIDTH)),
    }


@torch.inference_mode()
def mini_tick(config: ModelConfig, device: torch.device, fast: bool, most: int) -> RandomTick:
    """As a GPU runs it: in PyTorch, with a wait after listening and one after speaking."""
    parts, streams = random_parts(config, device, fast), [Stream() for _ in range(most)]
    stages = {
        name: Stage(*streaming_step(network, frame.to(device)), accelerator_for(device), most)
        for name, (network, frame) in parts.items()
    }

    @torch.inference_mode()
    def step(size: int) -> None:
        for name, (_, frame) in parts.items():
            outputs = stages[name](streams[:size], torch.cat([frame] * size))
            if name in ("temporal", "decoder"):
                outputs[0].cpu()

    weights = sum(weight.nbytes for network, _ in parts.values() for weight in network.parameters())
    return step, weights, sum(stage.state_bytes for stage in stages.values())


def moshi_tick(lm: DuplexLM, most: int) -> RandomTick:
    codec = random_codec(lm.device, bfloat16=lm.text_emb.weight.dtype == torch.bfloat16)
    generator = Generator(lm, *codec, most, accelerator_for(lm.device))
    read = (t for m in (lm, *codec) for k, t in m.state_dict().items() if "emb" not in k)
    talkers = [Talker(seed) for seed in range(most)]
    frames = np.random.default_rng(0).normal(0, 0.05, (most, FRAME_SAMPLES)).astype(np.float32)
    weights, each = sum(t.nbytes for t in read), generator.stage.state_bytes
    return lambda size: generator.step(talkers[:size], frames[:size]), weights, each


def load(tick: RandomTick, device: torch.device, size: int, count: int, bandwidth: float) -> Load:
    step, weights, each = tick
    return Load(
        conversations=size,
        doing="speaking",
        tick=timing_of(partial(step, size), count, _WARM_UP),
        stages={},
        floor_ms=round(1000 * (weights + size * each) / bandwidth, 2),
        memory_mb=memory_mb(device),
    )
