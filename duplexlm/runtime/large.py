"""Load a Moshi-shaped model onto a device, after checking that it fits there."""

import logging
from dataclasses import replace

import torch

from duplexlm import _defaults
from duplexlm._clock import TICK_S
from duplexlm._device import fitting_in_memory, free_bytes, has_bfloat16, memory_bandwidth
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
from duplexlm.runtime.mini import MiniBackend
from duplexlm.runtime.moshi import MoshiBackend
from duplexlm.runtime.prompts import DEFAULT_VOICE, load_voice_prompt, packaged_voices
from duplexlm.runtime.stage import accelerator_for, to_bfloat16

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


def fitting(name: str, weights: int, each: int, device: torch.device, fix: str) -> int:
    """How many conversations of `each` bytes fit beside the weights. Raises if none does."""
    free = free_bytes(device)
    least = 2 if device.type == "cuda" else 1  # A GPU tries a batch of two.
    if (room := int((free - SPARE_BYTES - weights) // each)) < least:
        raise DuplexError(
            f"{name}: needs {(SPARE_BYTES + weights + least * each) / 1e9:.1f} GB, and "
            f"{device} has {free / 1e9:.1f} GB free. {fix}"
        )
    return max(1, room - 1)  # Two conversations change places through the room of a third.


def room_for(source: Source, device: torch.device, precision: str, warns: bool = True) -> int:
    """How many conversations fit. It needs the config only, and so no long download."""
    weights, each = needed_bytes(source.config, *_storage(source, precision))
    room = fitting(source.name, weights, each, device, _smaller(precision))
    floor_s = weights / memory_bandwidth(device) if warns and weights > _SURELY_FAST_BYTES else 0
    if floor_s > TICK_S:
        _log.warning(
            "%s will not keep up on %s: reading its weights takes %.0f ms, of a tick's 80. "
            "It can answer files; to talk, use a GPU or --model mini.",
            source.name, device, 1000 * floor_s,
        )  # fmt: skip
    if warns and device.type == "cuda" and precision != "exact" and not has_bfloat16(device):
        _log.warning("%s only emulates bfloat16, so %s may not keep up.", device, source.name)
    return room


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
    most = room_for(source, device, precision, warns=False)
    room = min(most, _defaults.SLOTS)
    weights, each = needed_bytes(source.config, *_storage(source, precision))
    with fitting_in_memory(source.name, weights + room * each, device, _smaller(precision)):
        generator, checkpoint = load_generator(source, device, precision, room, temperature)
    while 3 * room <= most:  # The rows double as they fill, and old and new exist at once.
        room *= 2
    lm, encoder = generator.lm, generator.encoder
    with torch.inference_mode():
        prompt = load_voice_prompt(voice, packaged, lm, encoder) if voice else None
    backend = MoshiBackend(generator, checkpoint.tokenizer, listener, room, prompt, packaged)
    return backend, checkpoint


def load_generator(
    source: Source,
    device: torch.device,
    precision: str,
    capacity: int,
    temperature: float | None = None,
) -> tuple[Generator, Checkpoint]:
    checkpoint = load_moshi(source, device, *_storage(source, precision))
    codec = load_encoder(source.mimi).to(device), load_decoder(path=source.mimi).to(device)
    for half in (
        codec if precision != "exact" and device.type == "cuda" and has_bfloat16(device) else ()
    ):
        to_bfloat16(half)
    config, tokenizer = checkpoint.lm.config, checkpoint.tokenizer
    starts_word = torch.ones(config.text_card, dtype=torch.bool)
    if has_spaces(config.language):
        pieces = tokenizer.id_to_piece(list(range(len(tokenizer))))
        starts_word[: len(pieces)] = torch.tensor([piece.startswith("▁") for piece in pieces])
    sampling, accelerator = config.sampling, accelerator_for(device)
    if temperature is not None:
        sampling = replace(sampling, temp=temperature, temp_text=temperature)
    generator = Generator(checkpoint.lm, *codec, capacity, accelerator, sampling, starts_word)
    return generator, checkpoint


def _smaller(precision: str) -> str:
    return f"Use {'--precision int8, ' * (precision != 'int8')}a larger GPU, or --model mini."


def _storage(source: Source, precision: str) -> tuple[torch.dtype, bool]:
    if precision == "exact":
        return torch.float32, False
    has_only_q8 = source.has(Q8_WEIGHTS) and not source.has(WEIGHTS)
    return torch.bfloat16, precision == "int8" or has_only_q8 or bool(source.saved.get("quantize"))
