"""A whole run: prepare the corpus, train the conversation, and then the voice."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import soundfile
import torch
from sentencepiece import SentencePieceProcessor

from duplexlm._device import has_bfloat16
from duplexlm._errors import DuplexError
from duplexlm._files import copy_file, sha256_of
from duplexlm._language import name_of
from duplexlm.addressee.files import FILES as ATTENTION_FILES
from duplexlm.model.checkpoint import locate, read_tokenizer
from duplexlm.model.drafts import CONTROL_MOVES
from duplexlm.model.kyutai import VOICES
from duplexlm.model.source import CONFIG, EXCHANGES, MIMI, TOKENIZER, WEIGHTS
from duplexlm.train import samples, syllabus, trainer
from duplexlm.train.dataset import Agent, Dataset, Recording, Texts
from duplexlm.train.derivation import derive
from duplexlm.train.exchanges import Exchange, write_exchanges
from duplexlm.train.monitor import Monitor
from duplexlm.train.output import Output
from duplexlm.train.plan import Options, Plan, make_plan
from duplexlm.train.preparation import Preparer, Recipe, Workshop
from duplexlm.train.prepared import Prepared, key_of
from duplexlm.train.selection import Selection, select
from duplexlm.train.stage import Workplace
from duplexlm.train.starting import starting_model
from duplexlm.train.team import Team
from duplexlm.train.tokenizer import fit_tokenizer, take_tokenizer
from duplexlm.train.transcripts import AGENT, USER
from duplexlm.train.voice import trainer as voice_trainer
from duplexlm.tts.native.config import VoiceConfig
from duplexlm.tts.native.voice import copy_voice, has_voice, load_voice
from duplexlm.tts.phonemes import BUILT_IN

Item = TypeVar("Item")
Result = TypeVar("Result")
Table = dict[str, tuple[dict[str, float], dict[str, float]]]  # each stage's before and after
_log = logging.getLogger(__name__)
_FEWEST_STEPS = 100
_TOKENIZER_WORDS = 2_000_000


def finetune(options: Options, recordings: list[Path], complain: Callable[[str], None]) -> Table:
    """Bad recordings go to `complain`, and are left out. Only the leader gets the table."""
    plan, team = make_plan(options), Team(options.device)
    if min(plan.settings.batch, plan.settings.exchanges_per_step) < team.size:
        raise DuplexError(
            f"a batch of {plan.settings.batch} cannot be shared by {team.size} processes. "
            "Raise --batch."
        )
    with ExitStack() as stack:
        stack.callback(team.disband)
        output = Output(Path(options.output), team.leads)
        stack.callback(output.release)
        output.claim()
        team.wait()
        monitor = Monitor(output.folder, team.leads)
        stack.callback(monitor.close)
        stack.enter_context(_deterministic())
        place = Workplace(
            team, output, monitor, options.precision == "fast" and has_bfloat16(team.device)
        )
        _Job(options, plan, place).run(recordings, complain)
    stages = (trainer.STAGE, voice_trainer.STAGE) if team.leads else ()
    return {
        s: (output.figures(s, "before") or {}, after)
        for s in stages
        if (after := output.figures(s, "after"))
    }


@contextmanager
def _deterministic() -> Iterator[None]:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


class _Job:
    def __init__(self, options: Options, plan: Plan, place: Workplace) -> None:
        self._options, self._plan, self._place, self._out = (
            options,
            plan,
            place,
            place.output.folder,
        )
        recipe = Recipe(
            language=plan.model.language,
            asr=options.asr,
            aligner=options.aligner,
            agent_channel=int(options.agent_channel == "right"),
            needs_users_words=plan.has_heads,
            mimi=plan.parent.mimi if plan.inherits else None,
            bfloat16=place.bfloat16,
        )
        self._workshop = Workshop(recipe, place.team.devices)

    def run(self, recordings: list[Path], complain: Callable[[str], None]) -> None:
        options, plan, place = self._options, self._plan, self._place
        labelled = self._on_all("Reading", Preparer.label, recordings)
        for fault in (each for each in labelled if isinstance(each, DuplexError)):
            complain(str(fault))
        good = [each for each in labelled if isinstance(each, Prepared)]
        chosen = select(good, Path(options.corpus), options.speaker, plan.voice.most_hours)
        learns_voice = bool(options.speaker) and not plan.model.is_moshi
        converses = any(each.answered for each in chosen.training) or plan.model.is_moshi
        if not converses and not learns_voice:
            raise DuplexError(
                f"{options.corpus}: has no turn of the user's that the agent answered. Check "
                "--agent-channel; to learn a voice from readings, add --speaker all."
            )
        sources = [
            path and sha256_of(path)
            for path in (plan.parent.weights, plan.parent.lora, self._tokenizer_file)
        ]
        settled = replace(plan, parent=None), options.speaker, options.precision  # type: ignore[arg-type]
        place.output.settle(
            key_of(settled, sources, [each.key for each in chosen.training + chosen.held_out])
        )
        place.team.wait()
        if place.team.leads and not place.is_done(trainer.STAGE):
            self._copy_what_stays(keeps_model=not converses, keeps_voice=not learns_voice)
        if converses and not place.is_done(trainer.STAGE):
            self._train_conversation(chosen)
        place.team.disband()
        if place.team.leads and learns_voice and not place.is_done(voice_trainer.STAGE):
            self._train_voice(chosen)
        if place.team.leads:
            parent = plan.parent.folder if learns_voice else None
            for name, audio in samples.make(
                self._out, parent, chosen.held_out or chosen.training, place.team.device
            ):
                place.monitor.note_sample(name, audio)

    @property
    def _tokenizer_file(self) -> Path | None:
        path = Path(self._plan.tokenizer)
        return (
            path if self._plan.tokenizer not in ("keep", "new") and read_tokenizer(path) else None
        )

    def _on_all(
        self, doing: str, work: Callable[[Preparer, Item], Result], items: list[Item]
    ) -> list[Result]:
        share = self._place.team.share(items)
        results = self._place.monitor.track(self._workshop.map(work, share), len(share), doing)
        return self._place.team.joined(list(results))

    def _copy_what_stays(self, keeps_model: bool, keeps_voice: bool) -> None:
        plan, parent = self._plan, self._plan.parent
        if plan.inherits and parent.mimi:
            copy_file(parent.mimi, self._out / MIMI)
        for name in [VOICES] * plan.model.takes_prompts + [
            TOKENIZER,
            WEIGHTS,
            EXCHANGES,
            CONFIG,
        ] * keeps_model:
            if parent.has(name):
                copy_file(parent.path(name), self._out / name)
        if not plan.model.is_moshi and plan.model.language == parent.config.language:
            for name in filter(parent.has, ATTENTION_FILES):
                copy_file(parent.path(name), self._out / name)
        if plan.model.is_moshi or not keeps_voice:
            return
        folder = locate(parent.folder or parent.name)
        if has_voice(folder):
            copy_voice(folder, self._out)
        if (
            spoken := load_voice(folder).config.language if has_voice(folder) else "en"
        ) != plan.model.language:
            _log.warning(
                "The voice is kept, but it speaks %s and lacks %s. "
"--speaker learns one from the corpus.",
                name_of(spoken), name_of(plan.model.language),
            )  # fmt: skip

    def _train_conversation(self, chosen: Selection) -> None:
        plan, place = self._plan, self._place
        exchanges = self._exchanges(chosen.training) if plan.has_heads else []
        tokenizer = self._tokenizer(chosen.training, exchanges)
        training, held_out = self._encode(chosen)
        agent, texts = Agent(training, tokenizer), Texts(exchanges)
        derived = derive((each.labels() for each in chosen.held_out), ["known"])
        unseen = syllabus.without(derived, exchanges) if exchanges else []
        data = (
            Dataset(training, agent, texts),
            Dataset(held_out, agent, Texts(unseen) if unseen else texts),
        )
        settings = plan.settings
        if settings.passes:
            frames = settings.passes * sum(each.frames for each in chosen.training)
            enough = max(_FEWEST_STEPS, frames // (settings.batch * settings.window_frames))
            settings = replace(settings, steps=min(settings.steps, enough))
        lm = starting_model(plan, tokenizer, training, place.bfloat16)
        trainer.Run(lm, tokenizer, data, settings, place, self._options.fsdp).train()

    def _exchanges(self, recordings: list[Prepared]) -> list[Exchange]:
        plan = self._plan
        openers = syllabus.phrases(plan.given + plan.inherited, "opener")
        derived = derive((each.labels() for each in recordings), openers)
        first_word = next(
            (w.text for each in recordings for w in each.labels().said(AGENT) if w.text), ""
        )
        pool = syllabus.blend(plan.inherited, derived, plan.given, first_word)
        for kind in ("opener", "backchannel", "lead-in") if plan.model.duplex_heads else ():
            _log.info("Its %ss: %s", kind, " | ".join(syllabus.phrases(pool, kind)))
        if self._place.team.leads and (plan.inherited or plan.given):
            write_exchanges(
                syllabus.to_pass_on(plan.inherited, plan.given, pool), self._out / EXCHANGES
            )
        return pool

    def _tokenizer(
        self, recordings: list[Prepared], exchanges: list[Exchange]
    ) -> SentencePieceProcessor:
        model = self._plan.model
        if self._plan.tokenizer == "keep":
            return read_tokenizer(self._plan.parent.tokenizer)
        _log.info("The text layers are rebuilt for a new tokenizer.")
        if path := self._tokenizer_file:
            return take_tokenizer(path, model.language, with_moves=model.duplex_heads)
        texts = [
            each.agent
            for each in exchanges
            if model.duplex_heads and each.agent not in CONTROL_MOVES
        ]
        for recording in recordings:
            if len(texts) < _TOKENIZER_WORDS:
                texts += [word.text for word in recording.labels().said(AGENT)]
        return fit_tokenizer(texts, model.text_card, model.language)

    def _encode(self, chosen: Selection) -> tuple[list[Recording], list[Recording]]:
        model, everything = self._plan.model, chosen.training + chosen.held_out
        talkative = [each for each in chosen.training if each.answered]
        agents = set(
            everything
            if model.is_moshi
            else talkative[: self._plan.settings.agent_recordings or None]
        )
        rough = self._place.bfloat16 and model.audio_input == "vectors"
        voiced = set(chosen.voice if self._plan.inherits or chosen.voice else everything)

        def encode(preparer: Preparer, each: Prepared) -> Recording:
            agent = preparer.encode(each, AGENT, rough) if each in agents else None
            return Recording(each, preparer.encode(each, USER, rough), agent, each in voiced)

        recordings = self._on_all("Encoding", encode, everything)
        training = recordings[: len(chosen.training)]
        return training, recordings[len(training) :] or training

    def _train_voice(self, chosen: Selection) -> None:
        plan, folder = self._plan, locate(self._plan.parent.folder or self._plan.parent.name)
        if soundfile.info(chosen.voice[0].path).samplerate < 16_000:
            _log.warning(
                "The speaker was recorded at telephone quality, and the voice will sound like that."
            )
        measured = self._on_all(
            "Measuring the voice", lambda preparer, each: preparer.utterances.of(each), chosen.voice
        )
        is_held = [each in chosen.held_out and len(chosen.voice) > 1 for each in chosen.voice]
        learned, held = (
            [u for its, h in zip(measured, is_held, strict=True) if h == side for u in its]
            for side in (False, True)
        )
        parent = (
            load_voice(folder) if has_voice(folder) and not self._options.from_scratch else None
        )
        built_in = "phonemes" if plan.model.language in BUILT_IN else "letters"
        config = replace(
            parent.config if parent else VoiceConfig(),
            language=plan.model.language,
            spelling=built_in if plan.voice.spelling == "auto" else plan.voice.spelling,  # type: ignore[arg-type]
            pace=VoiceConfig.pace,
        )
        voice_trainer.train_voice(
            Path(self._options.corpus),
            (learned or held, held),
            config,
            plan.voice,
            parent,
            self._place,
        )
