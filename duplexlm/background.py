"""What the worker process runs: recognition, the voice, and any embedded LLM."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from duplexlm._device import release_freed_memory
from duplexlm.addressee.reader import TurnReader
from duplexlm.asr.whisper import Recognition, Whisper, load_recogniser
from duplexlm.jobs import (
    Ask,
    Classify,
    Draft,
    Job,
    Partial,
    Prime,
    Render,
    Result,
    Setup,
    Transcribe,
)
from duplexlm.model.drafts import PhraseWriter
from duplexlm.released.heads import judge_in
from duplexlm.tts.native.phrasing import NativeVoice
from duplexlm.tts.speech import Planned, Speech
from duplexlm.tts.voices import open_voice
from duplexlm.worker.loop import serve

_REMEMBERED_CLAUSES = 48


class Background:
    def __init__(self, setup: Setup) -> None:
        threads = min(8, max(1, torch.get_num_threads() - 1))
        torch.set_num_threads(threads)
        # By now the tick's process has loaded, and its core is free.
        with ThreadPoolExecutor(1) as second_core:
            recogniser = second_core.submit(_warm_recogniser, setup)
            if setup.checkpoint:
                self._load_speaker(setup, setup.checkpoint, threads)
            self._reader = _warm_reader(setup.attention) if setup.attention else None
            self._whisper = recogniser.result()
        self._llm = None
        if setup.llm:
            from duplexlm.llm.embedded.chat import EmbeddedLLM  # Slow, so only if it is needed.

            self._llm = EmbeddedLLM(setup.llm, torch.device(setup.device), setup.language)
        release_freed_memory()

    def run(self, job: Job) -> Iterator[Result | None]:
        if isinstance(job, Render):
            text = job.text if isinstance(job.text, str) else self._worded(job.text)
            speech = self._render(job.speaker, text, job.seed, job.before, job.after, job.speed)
            yield Result(speech=speech)
        elif isinstance(job, Transcribe):
            name = job.name.text if job.name else None
            heard = yield from self._whisper.steps(job.audio, name=name, draft=job.draft)
            yield self._understood(heard, job)
        elif isinstance(job, Classify):
            reader = self._reader
            yield Result(sentences=reader.sentences(job.text, is_role=True) if reader else ())
        else:
            assert self._llm and isinstance(job, Ask | Prime)
            yield from self._llm.run(job)

    def _load_speaker(self, setup: Setup, folder: Path, threads: int) -> None:
        self._writer = PhraseWriter(folder)
        self._voice = open_voice(setup.voice, folder, threads, setup.pronunciations)
        # Openers and lead-ins come round again and again.
        self._render = lru_cache(_REMEMBERED_CLAUSES)(self._speak)
        self._worded = lru_cache(_REMEMBERED_CLAUSES)(self._draft)
        self._render("", "Ready in 1 second.")

    def _understood(self, heard: Recognition, job: Transcribe) -> Result:
        text = "" if heard.is_no_speech else heard.text
        if isinstance(job, Partial) or not text:
            return Result(text=text)
        result = Result(text=text, may_be_foreign=heard.may_be_foreign)
        if not (reader := self._reader):
            return result
        agent, earlier = job.exchange
        return replace(
            result,
            sentences=reader.sentences(text, job.name),
            completion=reader.completion(agent, f"{earlier} {text}"),
            meaning=reader.meaning(text),
        )

    def _speak(self, speaker: str, *clause: Any) -> Speech | Planned:
        voice = self._voice
        if speaker and isinstance(voice, NativeVoice):
            voice = voice.as_speaker(speaker)
        return voice.render(*clause)

    def _draft(self, job: Draft) -> str:
        return self._writer.write(job.kind, job.features, job.seed, job.unlike)


def _warm_reader(folder: Path) -> TurnReader:
    (reader := TurnReader(folder, judge_in(folder))).warm_up()
    return reader


def _warm_recogniser(setup: Setup) -> Whisper:
    """First calls are slow, and must not fall inside a conversation."""
    whisper = load_recogniser(setup.asr, setup.language, torch.device(setup.device), setup.fast)
    whisper.warm_up()
    return whisper


def main() -> None:
    serve(lambda setup: Background(setup).run)
