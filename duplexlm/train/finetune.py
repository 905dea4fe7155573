"""A whole run: prepare the corpus, train the conversation, and then the voice."""

import logging
import os
import random
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TypeVar

import torch
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from duplexlm._audio import sample_rate
from duplexlm._defaults import PIPER_VOICES
from duplexlm._device import has_bfloat16
from duplexlm._errors import DuplexError
from duplexlm._files import copy_file
from duplexlm._language import WORDS_FILE, name_of, shipped_words
from duplexlm.addressee.files import FILES as ADDRESSEE_FILES
from duplexlm.addressee.files import has_attention
from duplexlm.addressee.reader import TurnReader
from duplexlm.codec.vectors import code_vectors
from duplexlm.model.bert import by_text
from duplexlm.model.checkpoint import load_checkpoint, read_tokenizer
from duplexlm.model.drafts import can_draft
from duplexlm.model.kyutai import VOICES
from duplexlm.model.moves import CONTROL_MOVES, FLOOR_MOVES, SPEED_MOVES
from duplexlm.model.policy_config import POLICY_FILE
from duplexlm.model.source import CONFIG, EXCHANGES, MIMI, TOKENIZER, WEIGHTS
from duplexlm.released import runs as released
from duplexlm.train import conversation
from duplexlm.train.dataset import AgentStreams, Dataset, Encoded, TextDataset
from duplexlm.train.derivation import derive
from duplexlm.train.distributed import World
from duplexlm.train.evaluation import (
    agents_texts,
    in_turns,
    said,
    samples,
    turn_figures,
    word_errors,
)
from duplexlm.train.exchanges import (
    FITTED,
    Exchange,
    fits_lead_ins,
    mix,
    phrases,
    stock_phrases,
    to_pass_on,
    with_replay,
    without,
    write_exchanges,
)
from duplexlm.train.initialization import base_model, fit_tokenizer, starting_model, take_tokenizer
from duplexlm.train.new_language import teach_completion, turns_of
from duplexlm.train.plan import Options, Plan, make_plan, warn_about
from duplexlm.train.preparation import PreparationConfig, Preparer, PreparerPool, Said
from duplexlm.train.prepared import Prepared, Selection, select
from duplexlm.train.run import Figures, Run
from duplexlm.train.transcripts import AGENT, USER
from duplexlm.train.voice import trainer as voice
from duplexlm.train.voice.utterances import VoiceUtterance
from duplexlm.tts.native.config import VoiceConfig
from duplexlm.tts.native.files import copy_voice, has_voice, read_voice_config
from duplexlm.tts.native.voice import load_voice
from duplexlm.tts.phonemes import BUILT_IN

Item = TypeVar("Item")
Result = TypeVar("Result")
_log = logging.getLogger(__name__)
_FEWEST_STEPS = 100
_TOKENIZER_WORDS = 2_000_000
_JUDGED_TEXTS = 20
_COMPLETION_TEXTS, _COMPLETION_TEXTS_A_STEP = 5000, 8
_MARKS = {"0": 0.0, "1": 1.0, ".": torch.nan}
ENGLISH = "English"


def finetune(
    options: Options,
    recordings: list[Path],
    complain: Callable[[str], None],
    english: Callable[[], list[Said]],
) -> dict[str, dict[str, Figures]]:
    """Bad recordings go to `complain`, and are left out. The main process gets `Run.figures`.

    `english` gives real speech, on which the model is compared with the one that it came from.
    """
    warn_about(plan := make_plan(options))
    with closing(World(options.device)) as world:
        if min(batch := plan.settings.batch, plan.settings.exchanges_per_step) < world.size:
            raise DuplexError(
                f"a batch of {batch} cannot be shared by {world.size} processes. Raise --batch."
            )
        with Run(Path(options.output), world) as run, _deterministic():
            _Finetuning(options, plan, run).train(recordings, complain, english)
    return run.figures if world.is_main else {}


@contextmanager
def _deterministic() -> Iterator[None]:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


class _Finetuning:
    def __init__(self, options: Options, plan: Plan, run: Run) -> None:
        self._options, self._run, self._world = options, run, run.world
        self._bfloat16 = options.precision == "fast" and has_bfloat16(run.world.device)
        self._follow(plan)

    def _follow(self, plan: Plan) -> None:
        options, self._plan = self._options, plan
        config = PreparationConfig(
            language=plan.model.language,
            asr=plan.asr,
            aligner=options.aligner,
            agent_channel=int(options.agent_channel == "right"),
            needs_users_words=plan.has_heads,
            mimi=plan.parent.mimi if plan.inherits else None,
            bfloat16=self._bfloat16,
            completion=plan.reader_folder(self._run.folder)
            if plan.model.reads_completion
            else None,
            takes_earlier_labels=not options.asr,
        )
        self._preparers = PreparerPool(config, self._world.devices)

    def train(
        self,
        recordings: list[Path],
        complain: Callable[[str], None],
        english: Callable[[], list[Said]],
    ) -> None:
        options, plan, run = self._options, self._plan, self._run
        if plan.tokenizer_file:
            read_tokenizer(plan.tokenizer_file)  # A bad one is refused before any work.
        labelled = self._prepare("Reading", Preparer.label, recordings)
        for fault in (each for each in labelled if isinstance(each, DuplexError)):
            complain(str(fault))
        good = [each for each in labelled if isinstance(each, Prepared)]
        chosen = select(good, Path(options.corpus), options.speaker or [], plan.voice.most_hours)
        learns_voice = bool(options.speaker) and not plan.model.is_moshi
        converses = any(each.answered for each in chosen.training) or plan.model.is_moshi
        if not converses and not learns_voice:
            raise DuplexError(
                f"{options.corpus}: has no turn of the user's that the agent answered. Check "
                "--agent-channel; to learn a voice from readings, add --speaker all."
            )
        keys = [each.key for each in chosen.training + chosen.held_out]
        identity, is_older = plan.identity(options, keys), False
        if run.identity not in (None, identity) and (begun := self._as_begun(keys)):
            (plan, is_older), identity = begun, str(run.identity)
            self._follow(plan)
        exchanges = self._exchanges(chosen, is_older) if converses and plan.has_heads else []
        run.begin(identity)
        if self._world.is_main and not run.is_done(conversation.STAGE):
            self._copy_from_parent(keeps_model=not converses, keeps_voice=not learns_voice)
        self._world.barrier()
        if converses and not run.is_done(conversation.STAGE):
            self._train_conversation(chosen, exchanges)
        self._world.close()  # The rest is the main process's alone.
        if not self._world.is_main:
            return
        if converses and plan.inherits and plan.model.duplex_heads and not run.is_done(ENGLISH):
            self._compare_on(english())
        if learns_voice and not run.is_done(voice.STAGE):
            self._train_voice(chosen)
        old_voice = plan.parent.folder if learns_voice else None
        unseen = chosen.held_out or chosen.training
        if learns_voice and plan.asr and "words" not in run.figures[voice.STAGE]["after"]:
            self._judge_voice(agents_texts(unseen, _JUDGED_TEXTS))
        for name, audio in samples(run.folder, old_voice, unseen, self._world.device):
            run.save_sample(name, audio)

    def _as_begun(self, keys: list[str]) -> tuple[Plan, bool] | None:
        """The plan of a run that an earlier release began, and whether that was in format 1."""
        for plan in (make_plan(self._options, release) for release in released.FORMATS):
            if self._run.identity == plan.format_1_identity(self._options, keys):
                return plan.as_format_1(), True
            if self._run.identity == plan.identity(self._options, keys):
                return plan, False
        return None

    def _prepare(
        self, doing: str, work: Callable[[Preparer, Item], Result], items: list[Item]
    ) -> list[Result]:
        """Each process does its share, and gets all the results."""
        share = self._world.share(items)
        results = self._run.track(self._preparers.map(work, share), len(share), doing)
        return self._world.gather(list(results))

    def _copy_from_parent(self, keeps_model: bool, keeps_voice: bool) -> None:
        model, parent, out = self._plan.model, self._plan.parent, self._run.folder
        if self._plan.inherits and parent.mimi:
            copy_file(parent.mimi, out / MIMI)
        if self._plan.words and self._plan.words != shipped_words(model.language):
            copy_file(self._plan.words, out / WORDS_FILE)
        names = [POLICY_FILE] + [VOICES] * model.takes_prompts
        names += [TOKENIZER, WEIGHTS, EXCHANGES, CONFIG] * keeps_model
        names += ADDRESSEE_FILES * self._plan.keeps_classifier
        for name in filter(parent.has, names):
            copy_file(parent.path(name), out / name)
        if model.is_moshi or not keeps_voice:
            return
        spoken = "en"
        if has_voice(folder := self._plan.parent_folder):
            copy_voice(folder, out)
            spoken = read_voice_config(folder).language
        if spoken != model.language:
            lack = f"it speaks {name_of(spoken)} and lacks {name_of(model.language)}"
            piper = PIPER_VOICES.get(model.language)
            lack += f", so {piper} will be the default" if piper else ""
            _log.warning("The voice is kept, but %s. --speaker learns one from the corpus.", lack)

    def _train_conversation(self, chosen: Selection, exchanges: list[Exchange]) -> None:
        plan, settings = self._plan, self._plan.settings
        if self._world.is_main and exchanges and (plan.inherited or plan.given or plan.from_words):
            taught = plan.given + without(plan.from_words, plan.given)
            kept = to_pass_on(
                plan.inherited, with_replay(taught, plan.other_language), exchanges, plan.sentences
            )
            write_exchanges(kept, self._run.folder / EXCHANGES)
        tokenizer = self._tokenizer(chosen.training, exchanges)
        if plan.takes_multilingual_encoder:
            self._teach_completion(chosen.training)
        training, held_out = self._encode(chosen)
        agent = AgentStreams(training, tokenizer)
        pool = with_replay(exchanges, plan.other_language)
        pool = [e for e in pool if plan.model.is_moshi or can_draft(tokenizer, e.agent)]
        derived = derive((each.labels() for each in chosen.held_out), ["known"])
        unseen = without(derived, exchanges) if exchanges else []
        meanings, sentences = self._meanings(pool, unseen)
        texts = TextDataset(pool, meanings, sentences)
        data = Dataset(training, agent, texts)
        validation = Dataset(held_out, agent, TextDataset(unseen, meanings) if unseen else texts)
        if settings.passes:
            frames = settings.passes * sum(each.frames for each in chosen.training)
            enough = max(_FEWEST_STEPS, frames // (settings.batch * settings.window_frames))
            settings = replace(settings, steps=min(settings.steps, enough))
        base, run, shards = base_model(plan), self._run, self._options.fsdp
        lm = starting_model(plan, tokenizer, training, self._bfloat16)
        lm.config = replace(lm.config, fits_lead_ins=bool(lm.heads) and fits_lead_ins(exchanges))
        conversation.train_conversation(
            lm, base, tokenizer, data, validation, settings, run, self._bfloat16, shards
        )

    def _teach_completion(self, recordings: list[Prepared]) -> None:
        plan, out = self._plan, self._run.folder
        if self._world.is_main and not has_attention(out):
            _log.info("Learning how %s turns end ...", name_of(plan.model.language))
            turns = turns_of(each.labels() for each in recordings)
            count = min(_COMPLETION_TEXTS, _COMPLETION_TEXTS_A_STEP * plan.settings.steps)
            with self._rounding():
                teach_completion(out, plan.model.language, turns, plan.given, plan.own_words, count)
        self._world.barrier()

    def _meanings(
        self, pool: list[Exchange], unseen: list[Exchange]
    ) -> tuple[dict[str, Tensor], tuple[Tensor, Tensor] | None]:
        """As `TextDataset` takes them."""
        plan, folder = self._plan, self._plan.reader_folder(self._run.folder)
        if not (folder and plan.model.meaning_width):
            return {}, None
        _log.info("Reading the exchanges ...")
        reader, rng = TurnReader(folder), random.Random(0)
        kinds = ["reply"] + [FITTED] * plan.model.unified
        texts = [each.user for each in pool if each.kind in kinds]
        drawn = plan.settings.steps * plan.settings.exchanges_per_step  # A short run needs few.
        texts = rng.sample(texts, min(len(texts), drawn))
        sentences = rng.sample(plan.sentences, min(len(plan.sentences), drawn))
        with self._rounding():
            texts += [each.user for each in unseen]
            meanings = by_text(reader.encoder.meanings, filter(None, texts))
            if not (sentences and reader.classifier):
                return meanings, None
            read = by_text(reader.classifier.meanings, (each.user for each in sentences))
        marks = [[_MARKS[mark] for mark in each.addressed] for each in sentences]
        return meanings, (torch.stack([read[each.user] for each in sentences]), torch.tensor(marks))

    def _rounding(self) -> torch.autocast:
        """For the sentence encoder, which runs on the CPU. Cached casts would outlast a step."""
        rounds = self._bfloat16 and self._world.device.type == "cpu"
        return torch.autocast("cpu", enabled=rounds, cache_enabled=False)

    @torch.inference_mode()
    def _compare_on(self, speech: list[Said]) -> None:
        recordings = self._prepare("Encoding English", Preparer.alone, speech)
        for when, folder in (("before", self._plan.weights_folder), ("after", self._run.folder)):
            figures = turn_figures(load_checkpoint(folder, code_vectors).lm, recordings)
            self._run.record(ENGLISH, when, figures)

    def _exchanges(self, chosen: Selection, is_older: bool) -> list[Exchange]:
        plan, words = self._plan, self._plan.from_words
        openers = phrases(plan.given + plan.inherited + words, "opener")
        derived = derive((each.labels() for each in chosen.training), openers)
        asked_for = words if self._options.words else []
        stock = stock_phrases(plan.given, asked_for, derived, plan.inherited, words)
        lacking = [kind for kind, texts in stock.items() if not texts]
        if lacking and plan.model.duplex_heads and not is_older:
            raise DuplexError(
                f"{self._options.corpus}: no {name_of(plan.model.language)} {lacking[0]} recurs in "
                f"it. Translate a copy of {shipped_words('en')}, and give it as --words."
            )
        spoken = (word.text for each in chosen.training for word in each.labels().said(AGENT))
        any_word = next(filter(None, spoken), "")  # Side heads need one, and never say it.
        stock |= {kind: [any_word] for kind in lacking}
        for kind in ("opener", "backchannel", "lead-in") if plan.model.duplex_heads else ():
            _log.info("Its %ss: %s", kind, " | ".join(stock[kind]))
        return mix(plan.inherited, derived, plan.given, words, stock)

    def _tokenizer(
        self, recordings: list[Prepared], exchanges: list[Exchange]
    ) -> SentencePieceProcessor:
        model = self._plan.model
        if self._plan.tokenizer == "keep":
            return read_tokenizer(self._plan.parent.tokenizer)
        _log.info("The text layers are rebuilt for a new tokenizer.")
        taught = {each.agent for each in exchanges + self._plan.other_language}
        moves = [*FLOOR_MOVES, *(m for m in SPEED_MOVES if m in taught and model.duplex_heads)]
        if path := self._plan.tokenizer_file:
            return take_tokenizer(path, model.language, moves if model.duplex_heads else ())
        texts = [e.agent for e in exchanges if model.duplex_heads and e.agent not in CONTROL_MOVES]
        for recording in recordings:
            if len(texts) < _TOKENIZER_WORDS:
                texts += [word.text for word in recording.labels().said(AGENT)]
        return fit_tokenizer(texts, model.text_card, model.language, moves)

    def _encode(self, chosen: Selection) -> tuple[list[Encoded], list[Encoded]]:
        """The recordings to train on, and those to validate on."""
        plan, everything = self._plan, chosen.training + chosen.held_out
        answering = [each for each in chosen.training if each.answered]
        answering = answering[: plan.settings.agent_recordings or None]
        with_agent = set(everything if plan.model.is_moshi else answering)
        voiced = set(chain(*chosen.voices.values())) or set(() if plan.inherits else everything)
        bfloat16 = self._bfloat16 and plan.model.audio_input == "vectors"

        def encode(preparer: Preparer, each: Prepared) -> Encoded:
            agent = preparer.encode(each, AGENT, bfloat16) if each in with_agent else None
            user = preparer.encode(each, USER, bfloat16)
            prosody = preparer.prosody(each) if plan.model.has_memory else None
            return Encoded(each, user, agent, each in voiced, preparer.readings(each), prosody)

        recordings = self._prepare("Encoding", encode, everything)
        training = recordings[: len(chosen.training)]
        return training, recordings[len(training) :] or training

    def _train_voice(self, chosen: Selection) -> None:
        plan, corpus = self._plan, Path(self._options.corpus)
        if any(sample_rate(first.path) < 16_000 for first, *_ in chosen.voices.values()):
            _log.warning(
                "The speaker was recorded at telephone quality, and the voice will sound like that."
            )
        speakers = [self._readings(theirs, chosen.held_out) for theirs in chosen.voices.values()]
        inherits = has_voice(plan.parent_folder) and not self._options.from_scratch
        parent = load_voice(plan.parent_folder) if inherits else None
        built_in = "phonemes" if plan.model.language in BUILT_IN else "letters"
        config = replace(
            parent.config if parent else VoiceConfig(),
            language=plan.model.language,
            spelling=built_in if plan.voice.spelling == "auto" else plan.voice.spelling,  # type: ignore[arg-type]
            pace=VoiceConfig.pace,
            speakers=list(chosen.voices) if len(speakers) > 1 else [],
        )
        voice.train_voice(corpus, speakers, config, plan.voice, parent, self._run, self._bfloat16)

    def _readings(self, recordings: list[Prepared], held_out: list[Prepared]) -> voice.Readings:
        measured = self._prepare("Measuring the voice", Preparer.utterances, recordings)
        learned, held = list[VoiceUtterance](), list[VoiceUtterance]()
        for each, utterances in zip(recordings, measured, strict=True):
            (held if each in held_out and len(recordings) > 1 else learned).extend(utterances)
        return learned or held, held

    def _judge_voice(self, texts: list[str]) -> None:
        for when, folder in (("before", self._plan.parent_folder), ("after", self._run.folder)):
            if texts and has_voice(folder):
                judged = load_voice(folder)
                sounds = [said(judged, *each) for each in in_turns(texts, judged.config.speakers)]
                heard = self._prepare("Transcribing the voice", Preparer.transcribe, sounds)
                errors = word_errors(texts, heard, self._plan.model.language)
                self._run.record(voice.STAGE, when, self._run.figures[voice.STAGE][when] | errors)
