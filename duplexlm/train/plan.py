"""Settle what a run is to do from its options, and refuse quickly what it cannot."""

import hashlib
import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from transformers.models.whisper.tokenization_whisper import LANGUAGES

from duplexlm import _defaults, _language
from duplexlm._errors import DuplexError
from duplexlm._files import sha256_of
from duplexlm.addressee.files import has_attention, has_classifier
from duplexlm.model import source
from duplexlm.model.config import ModelConfig
from duplexlm.model.source import EXCHANGES, Source, locate, shipped_models
from duplexlm.released import runs as released
from duplexlm.train.exchanges import Exchange, exchanges_of, read_exchanges, replayable
from duplexlm.train.new_language import MEANING_WIDTH, translated
from duplexlm.train.prepared import key_of
from duplexlm.train.settings import ConversationSettings, VoiceSettings, read_config

_log = logging.getLogger(__name__)
_MULTILINGUAL_ASR = "openai/whisper-small"  # Base mishears over a quarter of German words.
_SHAPE = "temporal depth card codebooks acoustic_delay audio_input duplex_heads"
_HASHED_MODEL_FIELDS = (
    "temporal depth text_card card codebooks acoustic_delay audio_input duplex_heads language "
    "thresholds patient_head side_heads takes_prompts sampling"
)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of `duplexlm finetune`."""

    corpus: str
    output: str
    model: str | None
    config: str | None
    from_scratch: bool
    steps: int | None
    batch: int | None
    seed: int | None
    lora: int | None
    heads: bool
    language: str | None
    tokenizer: str | None
    speaker: list[str] | None
    exchanges: str | None
    words: str | None
    agent_channel: str
    asr: str | None
    aligner: str
    device: str
    precision: str
    fsdp: bool


@dataclass(frozen=True, kw_only=True)
class Plan:
    parent: Source
    inherits: bool  # its weights. Its voice and its exchanges are taken either way.
    model: ModelConfig
    settings: ConversationSettings
    voice: VoiceSettings
    tokenizer: str  # `keep`, `new` or a file
    asr: str | None  # None: no recogniser knows the language
    words: Path | None  # the file of its own words
    given: list[Exchange]
    inherited: list[Exchange]
    from_words: list[Exchange]
    other_language: list[Exchange]  # the parent's, which are replayed so that it keeps them
    sentences: list[Exchange]  # that teach whom words are for

    @property
    def has_heads(self) -> bool:
        return self.model.duplex_heads or self.model.side_heads

    @property
    def parent_folder(self) -> Path:
        return locate(self.parent.name)

    @property
    def weights_folder(self) -> Path:
        return self.parent.folder or self.parent_folder

    @property
    def keeps_classifier(self) -> bool:
        """The parent's, which reads its own language only."""
        return not self.model.is_moshi and self.model.language == self.parent.config.language

    @property
    def takes_multilingual_encoder(self) -> bool:
        return bool(self.model.meaning_width) and not self.keeps_classifier

    def reader_folder(self, out: Path) -> Path | None:
        """The checkpoint whose sentence encoder reads the user's words, if the model has one."""
        if self.takes_multilingual_encoder:
            return out
        reads = self.model.reads_completion or self.model.meaning_width
        has_one = self.keeps_classifier and any(map(has_attention, (self.weights_folder, out)))
        return out if reads and has_one else None  # The parent's files are copied there.

    @property
    def own_words(self) -> _language.OwnWords:
        return _read_words(self.words)

    @property
    def tokenizer_file(self) -> Path | None:
        return None if self.tokenizer in ("keep", "new") else Path(self.tokenizer)

    def identity(self, options: Options, recordings: list[str]) -> str:
        """A hash of all that the weights depend on."""
        added = self.from_words, self.other_language, self.settings.base_minutes
        later: list[object] = ["reads_completion"] * self.model.reads_completion
        later += ["trains_audio_input"] * self.settings.trains_audio_input
        later += ["muon"] * self.settings.muon
        later += [self.own_words] * self.takes_multilingual_encoder
        later += [[(each.user, each.addressed) for each in self.sentences]] * self.model.unified
        return key_of(self.format_1_identity(options, recordings), *added, *later)

    def as_format_1(self) -> "Plan":
        """A run that was begun in that format goes on as it began."""
        settings = replace(self.settings, base_minutes=0)
        return replace(self, settings=settings, words=None, from_words=[], other_language=[])

    def format_1_identity(self, options: Options, recordings: list[str]) -> str:
        """Saved runs resume only if this text stays as it is."""
        model = ", ".join(f"{k}={getattr(self.model, k)!r}" for k in _HASHED_MODEL_FIELDS.split())
        plan = (
            f"Plan(parent=None, inherits={self.inherits}, model=ModelConfig({model}), "
            f"settings={repr(self.settings).removeprefix('Conversation')}, voice={self.voice}, "
            f"tokenizer={self.tokenizer!r}, given={self.given}, inherited={self.inherited})"
        )
        files = self.parent.weights, self.parent.lora, self.tokenizer_file
        hashes = [path and sha256_of(path) for path in files]
        speaker = options.speaker and "\n".join(options.speaker)
        text = f"(({plan}, {speaker!r}, {options.precision!r}), {hashes}, {recordings})"
        return hashlib.sha256(text.encode()).hexdigest()[:32]


def make_plan(options: Options, release: int | None = None) -> Plan:
    """A `release` gives the plan of a run that was begun by a release that wrote that format."""
    find = partial(released.find, version=release) if release else source.find
    language = options.language and _language.code_of(options.language)
    config = read_config(options.config) if options.config else None
    parent = find(options.model or _shipped_for(language))
    shape = config.model if config and config.model else parent.config
    shape = released.shape(shape, options.config, release) if release else shape
    is_alike = all(getattr(shape, name) == getattr(parent.config, name) for name in _SHAPE.split())
    inherits = is_alike and not options.from_scratch
    if not inherits and not options.from_scratch and options.model:
        raise DuplexError(
            f"{options.model}: has another shape than the config's [model]. "
            "Remove that table, or add --from-scratch."
        )
    if not language:
        language = (parent.config if inherits or shape.language == "en" else shape).language
    model = replace(parent.config if inherits else shape, language=language)
    if config and config.model and inherits and not model.is_moshi:
        model = replace(model, thresholds=shape.thresholds, text_card=shape.text_card)
        model = replace(model, patient_head=model.patient_head or shape.patient_head)
        model = replace(model, reads_completion=model.reads_completion or shape.reads_completion)
        model = replace(model, unified=model.unified or shape.unified)
    has_new_heads = not inherits or (model.is_moshi and options.heads and not model.side_heads)
    model = replace(model, side_heads=model.is_moshi and (model.side_heads or options.heads))
    if has_new_heads:
        model = replace(model, unified=not release and (model.duplex_heads or model.side_heads))
    model = replace(model, patient_head=model.patient_head and not model.unified)
    is_same_language = language == parent.config.language
    classifies = model.unified and is_same_language and has_classifier(locate(parent.name))
    if model.duplex_heads and (classifies or not (is_same_language or release in (2, 3, 4))):
        model = replace(model, meaning_width=MEANING_WIDTH)
    default = "mini" if not inherits else "finetune" if is_same_language else "new-language"
    config = config or read_config("moshi-7b" if model.is_moshi else default)
    flags = {"steps": options.steps, "batch": options.batch, "seed": options.seed}
    shared = {name: value for name, value in flags.items() if value is not None}
    lora = config.training.lora_rank * inherits if options.lora is None else options.lora
    if lora and not inherits:
        raise DuplexError(
            "--lora adapts a trained model, but this run starts from scratch. Leave it out."
        )
    tokenizer = options.tokenizer or ("keep" if inherits and is_same_language else "new")
    if tokenizer == "keep" and not inherits:
        raise DuplexError(
            "--tokenizer keep needs a model to start from. Give the tokenizer's file instead."
        )
    # A Moshi that is given heads starts with what `mini` knows of words.
    borrows = model.is_moshi and not parent.has(EXCHANGES)
    teacher = find(_shipped_for(language)) if borrows else parent
    knows_words = teacher.config.language == language and teacher.has(EXCHANGES)
    known = read_exchanges(teacher.path(EXCHANGES)) if teacher.has(EXCHANGES) else []
    given = read_exchanges(Path(options.exchanges)) if options.exchanges else []
    sentences = [each for each in known + given if each.addressed]
    known, given = ([each for each in some if not each.addressed] for some in (known, given))
    replays = inherits and not model.is_moshi and not knows_words and config.training.base_minutes
    words = Path(options.words) if options.words else _words_for(language, parent)
    own_words = released.words(_read_words(words)) if release == 2 else _read_words(words)
    own, replayed = exchanges_of(own_words) if words else [], replayable(known)
    if replays and model.meaning_width:
        replayed = translated(
            known, _read_words(_words_for(parent.config.language, parent)), own_words
        )
    passes = 0 if options.steps else config.training.passes
    return Plan(
        parent=parent,
        inherits=inherits,
        model=model,
        settings=replace(config.training, lora_rank=lora, passes=passes, **shared),  # type: ignore[arg-type]
        voice=replace(config.voice, **shared),  # type: ignore[arg-type]
        tokenizer=tokenizer,
        asr=options.asr or _asr_for(language),
        words=words,
        given=given,
        inherited=known if knows_words else [],
        from_words=own if options.words or not knows_words else [],
        other_language=replayed if replays else [],
        sentences=sentences if classifies and model.judges_sentences else [],
    )


def _read_words(path: Path | None) -> _language.OwnWords:
    return _language.read_words(path) if path else _language.OwnWords()


def _asr_for(language: str) -> str | None:
    if language == "en":
        return _defaults.ASR
    return _MULTILINGUAL_ASR if language in LANGUAGES else None


def _words_for(language: str, parent: Source) -> Path | None:
    if parent.config.language == language and parent.has(_language.WORDS_FILE):
        return parent.path(_language.WORDS_FILE)
    return path if (path := _language.shipped_words(language)).exists() else None


def _shipped_for(language: str | None) -> str:
    return name if (name := f"mini-{language}") in shipped_models() else "mini"


def warn_about(plan: Plan) -> None:
    source.state_terms(plan.parent)
    language, asr = plan.model.language, plan.asr or "Whisper"
    name = _language.name_of(language)
    if language not in LANGUAGES or (asr.endswith(".en") and language != "en"):
        _log.warning("%s does not know %s, so the model will not understand its users.", asr, name)
    if _language.llm_lacks(_language.default_llm(language), language):
        _log.warning("The embedded LLM lacks %s. Run the model with an --llm that has it.", name)
    if not plan.words:
        _log.warning(
            "With no words for %s, it will apologise in English, and know of 'stop' and 'go on' "
            "only what --exchanges says. Translate a copy of %s, and give it as --words.",
            name, _language.shipped_words("en"),
        )  # fmt: skip
    if not plan.inherits:
        _log.info("The model is trained from scratch.")
