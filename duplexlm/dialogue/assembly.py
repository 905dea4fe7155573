"""Put a model together from its checkpoint, its engine and its background."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from duplexlm import _defaults
from duplexlm._device import choose_device
from duplexlm._errors import DuplexError
from duplexlm._language import default_llm, llm_lacks, name_of
from duplexlm.addressee.files import has_attention
from duplexlm.addressee.off_axis import load_off_axis_detector
from duplexlm.codec.vectors import no_code_vectors
from duplexlm.dialogue.model import Model
from duplexlm.jobs import Setup
from duplexlm.llm.providers import AnswerFunction
from duplexlm.llm.router import Services, is_embedded
from duplexlm.model.checkpoint import Checkpoint, load_checkpoint, locate
from duplexlm.model.source import Source, find, state_terms
from duplexlm.runtime.mini import MiniBackend, MiniSpec
from duplexlm.tts.native.voice import resolve_voice, spoken_language
from duplexlm.worker.process import WorkerProcess

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Order:
    """The arguments of `load`."""

    model: str
    voice: str
    asr: str
    llm: str | AnswerFunction
    llm_model: str | None
    mcp: Sequence[str]
    device: str
    precision: str
    floor: str | None
    temperature: float | None


def assemble(worker: WorkerProcess, order: Order) -> Model:
    device, source = choose_device(order.device), find(order.model)
    if source.folder is None:
        state_terms(source)
    language = source.config.language
    if source.config.is_moshi:
        return _assemble_moshi(worker, order, source, device)
    if order.floor or order.temperature:
        raise DuplexError(
            f"{order.model}: takes its own turns, and samples nothing. "
            "Leave out --floor and --temperature."
        )
    folder = locate(order.model)
    checkpoint, voice = _listener(order.model, folder), resolve_voice(order.voice, folder)
    if (spoken := spoken_language(voice, folder)) and spoken != language:
        _log.warning(
            "The voice speaks %s and lacks %s. Give --voice a Piper voice that has it.",
            name_of(spoken),
            name_of(language),
        )
    plan = MiniSpec(
        checkpoint=folder,
        own_voice=voice == "native",
        device=device,
        fast=order.precision != "exact",
    )
    attention = folder if has_attention(folder) else None
    bearing = load_off_axis_detector(attention) if attention else None
    # First exports come before the background loads, so that their memory does not add up.
    exported = plan.export()
    with _services(worker, order, folder, attention, voice, language, device) as services:
        return Model(
            checkpoint, MiniBackend(plan, exported, checkpoint.lm), services, bearing=bearing
        )


def _assemble_moshi(
    worker: WorkerProcess, order: Order, source: Source, device: torch.device
) -> Model:
    from duplexlm.runtime.large import load_backend, room_for

    config, voice = source.config, None if order.voice in ("auto", "native") else order.voice
    if voice and not config.takes_prompts:
        raise DuplexError(
            f"{order.model}: has its own voice only. Leave out --voice, or use personaplex."
        )
    is_steered = bool(order.floor) or config.side_heads
    if not is_steered:
        if order.llm not in ("auto", "none", "story") or order.mcp:
            _log.warning(
                "%s has no DELEGATE head, so it asks no LLM. --floor mini gives it one.",
                order.model,
            )
        order = replace(order, llm="none", llm_model=None, mcp=())
    # Where nothing steers, `mini` still tells the recogniser when the user speaks.
    folder = (
        locate(order.floor or _defaults.MODEL) if order.floor or not config.side_heads else None
    )
    listener = _listener(order.floor or _defaults.MODEL, folder) if folder else None
    if listener and order.floor and listener.lm.config.language != config.language:
        _log.warning(
            "%s reads words in another language, so it will delegate nearly all.", order.floor
        )
    attention = folder if order.floor and folder and has_attention(folder) else None
    bearing = load_off_axis_detector(attention) if attention else None
    room_for(source, device, order.precision)
    plan = MiniSpec(
        checkpoint=folder or Path(), own_voice=False, device=device, fast=order.precision != "exact"
    )
    exported = bool(listener) and plan.export()
    with _services(worker, order, None, attention, "", config.language, device) as services:
        engine = MiniBackend(plan, exported, listener.lm) if listener else None
        services.worker.wait_until_loaded()  # Its models take their memory first.
        duet, own = load_backend(source, device, order.precision, order.temperature, voice, engine)
        return Model(listener or own, duet, services, is_steered, bearing)


def _listener(name: str, folder: Path) -> Checkpoint:
    if not find(folder.resolve()).config.duplex_heads:
        raise DuplexError(f"{name}: has no action head, so it cannot take turns. Use `mini`.")
    return load_checkpoint(folder, no_code_vectors)  # The engine reads the audio.


@contextmanager
def _services(
    worker: WorkerProcess,
    order: Order,
    checkpoint: Path | None,
    attention: Path | None,
    voice: str,
    language: str,
    device: torch.device,
) -> Iterator[Services]:
    """The background loads while the block runs. If either fails, it is closed."""
    llm = default_llm(language) if order.llm == "auto" else order.llm
    if isinstance(llm, str) and llm_lacks(llm, language):
        _log.warning("%s lacks %s. Give --llm one that has it.", llm, name_of(language))
    if order.asr.endswith(".en") and language != "en":
        _log.warning(
            "%s lacks %s. Give --asr a Whisper without `.en`.", order.asr, name_of(language)
        )
    setup = Setup(
        checkpoint=checkpoint,
        attention=attention,
        voice=voice,
        asr=order.asr,
        llm=str(llm) if is_embedded(llm) else None,
        language=language,
        device=str(device),
        fast=order.precision != "exact",
    )
    worker.load(setup)
    services = Services(worker, llm, order.llm_model, order.mcp, language)
    try:
        yield services
        services.worker.wait_until_loaded()
    except BaseException:
        services.close()
        raise
