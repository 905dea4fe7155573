"""Put a model together from its checkpoint, its backend and its worker."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from duplexlm import _defaults
from duplexlm._clock import Audio, ticks
from duplexlm._device import device_name
from duplexlm._errors import DuplexError
from duplexlm._files import download
from duplexlm._language import default_llm, language_of, llm_lacks, name_of
from duplexlm.addressee.files import encoder_name, has_attention, has_classifier
from duplexlm.codec.codes import MIMI
from duplexlm.dialogue.dialogue import Dialogue
from duplexlm.dialogue.event import Event
from duplexlm.dialogue.history import EMBEDDED_WORDS, SERVER_WORDS
from duplexlm.dialogue.policy import TurnPolicy
from duplexlm.dialogue.requests import Requests
from duplexlm.dialogue.session import Session, tick
from duplexlm.dialogue.settings import TurnSettings
from duplexlm.dialogue.synthesised import SynthesisedDialogue
from duplexlm.jobs import Setup
from duplexlm.llm.choice import choose_llm
from duplexlm.llm.prose import Reasoning
from duplexlm.llm.providers import AnswerFunction
from duplexlm.llm.router import JobRouter, Services, is_embedded
from duplexlm.model.config import ModelConfig
from duplexlm.model.listener import Listener
from duplexlm.model.policy_config import PolicyConfig, read_policy
from duplexlm.model.source import Source, find, locate, state_terms
from duplexlm.released.off_axis import OffAxisDetector, load_off_axis_detector
from duplexlm.released.turns import ReleasedTurns
from duplexlm.runtime.backend import Backend
from duplexlm.runtime.mini import MiniBackend, MiniSpec
from duplexlm.tts.voices import choose_voice, is_native, speakers_of
from duplexlm.worker.mailbox import Mailbox
from duplexlm.worker.process import WorkerProcess

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """The arguments of `load`."""

    model: str
    voice: str
    pronunciations: dict[str, str]
    asr: str
    llm: str | AnswerFunction
    llm_model: str | None
    llm_options: Mapping[str, object] | None
    llm_reasoning: Reasoning
    mcp: Sequence[str]
    device: str
    precision: str
    floor: str | None
    temperature: float | None


@dataclass(frozen=True)
class Pipeline:
    """Everything that a model's conversations share."""

    listener: Listener  # which is not always the model that speaks
    backend: Backend
    services: Services
    policy: PolicyConfig
    has_classifier: bool
    off_axis: OffAxisDetector | None  # of an earlier checkpoint
    steers: bool = True
    moshi_tokenizer: SentencePieceProcessor | None = None
    uses_torch: bool = True
    speakers: Sequence[str] = ()
    llm_waits: deque[int] = field(default_factory=lambda: deque(maxlen=3))

    def new_session(
        self,
        settings: TurnSettings,
        patience: float,
        tools: Sequence[Callable[..., object]],
        seed: int,
        live: bool,
        llm_delay: float | None,
        guesses: bool,
    ) -> Session:
        config, listener, services = self.policy, self.listener, self.services
        router = JobRouter(services, tools)
        waits = self.llm_waits if llm_delay is None else deque([ticks(llm_delay)], maxlen=3)
        most_words = EMBEDDED_WORDS if services.is_embedded else SERVER_WORDS
        requests = Requests(router.schemas, services.language, waits, most_words)
        dialogue: Dialogue
        if self.moshi_tokenizer:
            from duplexlm.dialogue.prompted import PromptedDialogue

            router.takes_guesses &= services.has_llm
            dialogue = PromptedDialogue(
                requests, config, self.moshi_tokenizer, self.steers, services.has_llm
            )
        else:
            dialogue = SynthesisedDialogue(
                requests, config, listener.tokenizer, seed, self.backend.speaks, self.speakers
            )
            dialogue.fits_lead_ins = listener.config.fits_lead_ins
        dialogue.answers_first = services.can_judge
        policy, model = TurnPolicy(config, patience, self.steers), listener.config
        released = None if model.unified else ReleasedTurns(model, config, self.off_axis)
        parts = dialogue, self.has_classifier, router, Mailbox(router.submit, live, llm_delay)
        return Session(listener, policy, *parts, settings, guesses, released)

    def tick(self, frames: Mapping[Session, Audio]) -> dict[Session, tuple[Audio, Event]]:
        if not self.uses_torch:
            return tick(self.backend, frames)
        from duplexlm.runtime.networks import one_thread

        with one_thread():
            return tick(self.backend, frames)


def assemble(worker: WorkerProcess, options: LoadOptions) -> Pipeline:
    device, source = device_name(options.device), find(options.model)
    if source.folder is None:
        state_terms(source)
    language = source.config.language
    if source.config.is_moshi:
        return _assemble_moshi(worker, options, source, device)
    if options.floor or options.temperature:
        raise DuplexError(
            f"{options.model}: takes its own turns, and samples nothing. "
            "Leave out --floor and --temperature."
        )
    folder = locate(options.model)
    config = _listeners_config(options.model, folder)
    voice = choose_voice(options.voice, folder, language)
    speakers = speakers_of(voice, folder)
    spec = MiniSpec(
        checkpoint=folder,
        own_voice=is_native(voice),
        device=device,
        fast=options.precision != "exact",
    )
    attention = folder if has_attention(folder) else None
    addressee = _addressee_parts(attention)
    policy = read_policy(folder, config.thresholds)
    if options.llm == "auto":  # Beside a Moshi-shaped model it stays small.
        options = replace(options, llm=choose_llm(language, device))
    _download_together(options, language, attention)
    # First exports come before the background loads, so that their memory does not add up.
    exported = spec.export()
    language = language_of(language, folder)
    with _services(worker, options, folder, attention, voice, language, device) as services:
        backend = MiniBackend(spec, exported)
        parts = backend.listener, backend, services, policy, *addressee
        return Pipeline(*parts, uses_torch=not exported, speakers=speakers)


def _assemble_moshi(
    worker: WorkerProcess, options: LoadOptions, source: Source, device: str
) -> Pipeline:
    import torch

    from duplexlm.model.drafts import listener_of
    from duplexlm.runtime.large import load_backend, room_for

    config, voice = source.config, None if options.voice in ("auto", "native") else options.voice
    if voice and not config.takes_prompts:
        raise DuplexError(
            f"{options.model}: has its own voice only. Leave out --voice, or use personaplex."
        )
    if options.pronunciations:
        raise DuplexError(f"{options.model}: pronounces words itself. Leave out --pronunciations.")
    is_steered = bool(options.floor) or config.side_heads
    if not is_steered:
        if options.llm not in ("auto", "none", "story") or options.mcp:
            _log.warning(
                "%s has no DELEGATE head, so it asks no LLM. --floor mini gives it one.",
                options.model,
            )
        options = replace(options, llm="none", llm_model=None, mcp=())
    # Where nothing steers, `mini` still tells the recogniser when the user speaks.
    folder = (
        locate(options.floor or _defaults.MODEL) if options.floor or not config.side_heads else None
    )
    floor = _listeners_config(options.floor or _defaults.MODEL, folder) if folder else None
    if floor and options.floor and floor.language != config.language:
        _log.warning(
            "%s reads words in another language, so it will delegate nearly all.", options.floor
        )
    attention = folder if options.floor and folder and has_attention(folder) else None
    addressee = _addressee_parts(attention)
    room_for(source, torch.device(device), options.precision)
    spec = MiniSpec(
        checkpoint=folder or Path(),
        own_voice=False,
        device=device,
        fast=options.precision != "exact",
    )
    exported = bool(floor) and spec.export()
    language = language_of(config.language, source.folder)
    with _services(worker, options, None, attention, "", language, device) as services:
        mini = MiniBackend(spec, exported) if floor else None
        services.worker.wait_until_loaded()  # Its models take their memory first.
        backend, own = load_backend(
            source, torch.device(device), options.precision, options.temperature, voice, mini
        )
        listener = mini.listener if mini else listener_of(own.lm, own.tokenizer)
        policy = read_policy(folder or source.folder, listener.config.thresholds)
        return Pipeline(
            listener, backend, services, policy, *addressee, is_steered, backend.tokenizer
        )


def _addressee_parts(folder: Path | None) -> tuple[bool, OffAxisDetector | None]:
    return (has_classifier(folder), load_off_axis_detector(folder)) if folder else (False, None)


def _download_together(options: LoadOptions, language: str, attention: Path | None) -> None:
    """Under one progress bar. Whatever loads a model reports a failure to get it."""
    names = [encoder_name(attention)] if attention else []
    if options.asr == "auto":
        names.append(_defaults.ENGLISH_ASR if language == "en" else _defaults.ASR)
    if is_embedded(options.llm) and not Path(str(options.llm)).is_dir():
        names.append(str(options.llm))
    with suppress(DuplexError):
        download([MIMI, *((name, None) for name in names)])


def _listeners_config(name: str, folder: Path) -> ModelConfig:
    if not (config := find(folder.resolve()).config).duplex_heads:
        raise DuplexError(f"{name}: has no action head, so it cannot take turns. Use `mini`.")
    return config


@contextmanager
def _services(
    worker: WorkerProcess,
    options: LoadOptions,
    checkpoint: Path | None,
    attention: Path | None,
    voice: str,
    language: str,
    device: str,
) -> Iterator[Services]:
    """The background loads while the block runs. If either fails, it is closed."""
    llm = default_llm(language) if options.llm == "auto" else options.llm
    if isinstance(llm, str) and llm_lacks(llm, language):
        _log.warning("%s lacks %s. Give --llm one that has it.", llm, name_of(language))
    if options.asr.endswith(".en") and language != "en":
        _log.warning(
            "%s lacks %s. Give --asr a Whisper without `.en`.", options.asr, name_of(language)
        )
    setup = Setup(
        checkpoint=checkpoint,
        attention=attention,
        voice=voice,
        pronunciations=options.pronunciations,
        asr=options.asr,
        llm=str(llm) if is_embedded(llm) else None,
        language=language,
        device=device,
        fast=options.precision != "exact",
    )
    worker.load(setup)
    services = Services(
        worker,
        llm,
        options.llm_model,
        options.mcp,
        language,
        options.llm_options,
        options.llm_reasoning,
    )
    try:
        yield services
        services.worker.wait_until_loaded()
    except BaseException:
        services.close()
        raise
