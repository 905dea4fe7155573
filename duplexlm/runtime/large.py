"""Load a Moshi-shaped model onto a device, after checking that it fits there."""

import logging
from dataclasses import replace

import torch

from duplexlm import _defaults
from duplexlm._clock import TICK_S
from duplexlm._device import free_bytes, memory_bandwidth
from duplexlm._errors import DuplexError
from duplexlm._language import has_spaces
from duplexlm.codec.weights import load_decoder, load_encoder
from duplexlm.model.checkpoint import Checkpoint, load_moshi
from duplexlm.model.config import ModelConfig
from duplexlm.model.int8 import round_to_int8
from duplexlm.model.kyutai import Q8_WEIGHTS, WEIGHTS
from duplexlm.model.source import Source
from duplexlm.model.weights import empty_lm
from duplexlm.runtime.generator import Generator
from duplexlm.runtime.graphs import accelerator_for
from duplexlm.runtime.mini import MiniBackend
from duplexlm.runtime.moshi import MoshiBackend
from duplexlm.runtime.stage import to_bfloat16
from duplexlm.runtime.voice_prompts import DEFAULT_VOICE, load_voice_prompt, packaged_voices

SPARE_BYTES = 1.5e9  # for the codec, a step's own work and the libraries
_SURELY_FAST_BYTES = 2e8
_log = logging.getLogger(__name__)


def needed_bytes(config: ModelConfig, dtype: torch.dtype, eight_bits: bool) -> tuple[int, int]:
    """For the weights, and for each conversation."""
    lm = empty_lm(config, dtype)
    if eight_bits:
        round_to_int8(lm, only_if_faster=False)
    weights = sum(tensor.nbytes for tensor in lm.state_dict().values())
    return weights, sum(tensor.nbytes for tensor in lm.new_state(1).tensors)


def room_for(source: Source, device: torch.device, precision: str, warns: bool = True) -> int:
    """How many conversations fit. It needs the config only, and so no long download."""
    weights, each = needed_bytes(source.config, *_storage(source, precision))
    free, least = (
        free_bytes(device),
        2 if device.type == "cuda" else 1,
    )  # A GPU tries a batch of two.
    if (room := int((free - SPARE_BYTES - weights) // each)) < least:
        smaller = "--precision int8, " * (precision != "int8")
        raise DuplexError(
            f"{source.name}: needs {(SPARE_BYTES + weights + least * each) / 1e9:.1f} GB, and "
            f"{device} has {free / 1e9:.1f} GB free. Use {smaller}a larger GPU, or --model mini."
        )
    if (
        warns
        and weights > _SURELY_FAST_BYTES
        and (floor_s := weights / memory_bandwidth(device)) > TICK_S
    ):
        _log.warning(
            "%s will not keep up on %s: reading its weights takes %.0f ms, of a tick's 80. "
            "It can answer files; to talk, use a GPU or --model mini.",
            source.name, device, 1000 * floor_s,
        )  # fmt: skip
    return max(1, room - 1)  # Two conversations change places through the room of a third.


def load_backend(
    source: Source,
    device: torch.device,
    precision: str,
    temperature: float | None,
    voice: str | None,
    listener: MiniBackend | None,
) -> tuple[MoshiBackend, Checkpoint]:
    packaged = packaged_voices(source) if source.config.takes_prompts else {}
    voice = voice or (DEFAULT_VOICE if DEFAULT_VOICE in packaged else None)
    fitting = room_for(source, device, precision, warns=False)
    room = min(fitting, _defaults.SLOTS)
    generator, checkpoint = load_generator(source, device, precision, room, temperature)
    while 3 * room <= fitting:  # The rows double as they fill, and old and new exist at once.
        room *= 2
    with torch.inference_mode():
        prompt = (
            load_voice_prompt(voice, packaged, generator.lm, generator.encoder) if voice else None
        )
    return MoshiBackend(
        generator, checkpoint.tokenizer, listener, room, prompt, packaged
    ), checkpoint


def load_generator(
    source: Source,
    device: torch.device,
    precision: str,
    capacity: int,
    temperature: float | None = None,
) -> tuple[Generator, Checkpoint]:
    checkpoint = load_moshi(source, device, *_storage(source, precision))
    encoder, decoder = (
        load_encoder(source.mimi).to(device),
        load_decoder(path=source.mimi).to(device),
    )
    if precision != "exact" and device.type == "cuda":
        to_bfloat16(encoder)
        to_bfloat16(decoder)
    config, tokenizer = checkpoint.lm.config, checkpoint.tokenizer
    starts_word = torch.ones(config.text_card, dtype=torch.bool)
    if has_spaces(config.language):
        pieces = tokenizer.id_to_piece(list(range(len(tokenizer))))
        starts_word[: len(pieces)] = torch.tensor([piece.startswith("▁") for piece in pieces])
    sampling = (
        config.sampling
        if temperature is None
        else replace(config.sampling, temp=temperature, temp_text=temperature)
    )
    accelerator = accelerator_for(device)
    return Generator(
        checkpoint.lm, encoder, decoder, capacity, accelerator, sampling, starts_word
    ), checkpoint


def _storage(source: Source, precision: str) -> tuple[torch.dtype, bool]:
    if precision == "exact":
        return torch.float32, False
    is_rounded = source.saved.get("quantize") or (
        source.has(Q8_WEIGHTS) and not source.has(WEIGHTS)
    )
    return torch.bfloat16, precision == "int8" or bool(is_rounded)
