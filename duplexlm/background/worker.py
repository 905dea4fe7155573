"""The background process. It exchanges pickles with its parent over standard input and output.

In: a Setup, then (id, job) to start a job or (id, None) to cancel it. Out: (id, Result).
"""

import os
import pickle
import queue
import sys
import threading
from collections.abc import Callable, Generator
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
import transformers
from transformers import AutoModel, AutoTokenizer

from duplexlm._clock import FRAME_SAMPLES
from duplexlm._errors import DuplexError, gist
from duplexlm.attention.files import not_whole, read_part
from duplexlm.attention.reader import Reader
from duplexlm.attention.reading import Reading
from duplexlm.background.jobs import Ask, Draft, Job, Prime, Read, Render, Result, Setup, Transcribe
from duplexlm.background.pretrained import load_pretrained
from duplexlm.background.whisper import load_recogniser
from duplexlm.codec.vectors import no_code_vectors
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.model.drafts import draft
from duplexlm.native.phrasing import Phraser
from duplexlm.native.voice import load_planner
from duplexlm.voice.speech import Planned, Speech

_PRIORITY = {Render: 0, Transcribe: 1, Read: 1, Prime: 2, Ask: 2}
_REMEMBERED_CLAUSES = 48
_DRAFT_TRIES = 6
Steps = Generator[Result, None, None]
Inbox = queue.SimpleQueue[tuple[int, Job | None]]


class Worker:
    """Runs one step of the most urgent job at a time, so that it needs only the spare cores."""

    def __init__(self, setup: Setup) -> None:
        threads = min(8, max(1, torch.get_num_threads() - 1))
        torch.set_num_threads(threads)
        device = torch.device(setup.device)
        if setup.checkpoint:
            self._checkpoint = load_checkpoint(setup.checkpoint, no_code_vectors)
            # Openers and lead-ins come round again and again.
            self._render = lru_cache(_REMEMBERED_CLAUSES)(
                _voice(setup.voice, setup.checkpoint, threads)
            )
            self._worded = lru_cache(_REMEMBERED_CLAUSES)(self._draft)
            self._render("Ready in 1 second.")
        self._whisper = load_recogniser(setup.asr, setup.language, device, setup.fast)
        self._reader = load_reader(setup.attention) if setup.attention else None
        self._llm = None
        if setup.llm:
            from duplexlm.background.embedded import EmbeddedLLM  # Slow, so only if it is needed.

            self._llm = EmbeddedLLM(setup.llm, device)
        # First calls are slow, and must not fall inside a conversation.
        self._whisper.transcribe(np.zeros(FRAME_SAMPLES, np.float32))

    def work(self, inbox: Inbox, replies: BinaryIO) -> None:
        jobs: dict[int, tuple[int, Steps]] = {}
        while True:
            while not jobs or not inbox.empty():
                number, job = inbox.get()
                if job:
                    jobs[number] = _PRIORITY[type(job)], self._run(job)
                else:
                    jobs.pop(number, None)
            number = min(jobs, key=lambda n: jobs[n][0])
            priority, steps = jobs.pop(number)
            result = _next_result(steps)
            _send(replies, number, result)
            if not result.done:
                jobs[number] = priority, steps  # now behind its equals, so that they take turns

    def _run(self, job: Job) -> Steps:
        if isinstance(job, Render):
            text = job.text if isinstance(job.text, str) else self._worded(job.text)
            around = (job.before, job.after) if job.before or job.after else ()
            yield Result(speech=self._render(text, job.seed, *around))
        elif isinstance(job, Transcribe):
            text = self._whisper.transcribe(job.audio, name=job.name)
            yield Result(text=text, readings=self._read(text, job.name, job.is_name_unsure))
        elif isinstance(job, Read):
            yield Result(readings=self._read(job.text, None, False))
        else:
            assert self._llm and isinstance(job, Ask | Prime)
            yield from self._llm.run(job)

    def _read(self, text: str, name: str | None, is_unsure: bool) -> tuple[Reading, ...]:
        return self._reader.read(text, name, is_unsure) if self._reader else ()

    def _draft(self, job: Draft) -> str:
        lm, tokenizer = self._checkpoint.lm, self._checkpoint.tokenizer
        for attempt in range(_DRAFT_TRIES):
            text = draft(lm, tokenizer, job.kind, job.features, job.seed + attempt)
            if text not in job.unlike:
                break
        return text


def load_reader(folder: Path) -> Reader:
    encoder, weights = read_part(folder, "reader")
    reader = Reader(*load_pretrained(encoder, torch.device("cpu"), AutoModel, AutoTokenizer))
    try:
        reader.adapt(weights)
    except (KeyError, RuntimeError) as error:
        raise not_whole(folder, error) from error
    reader.read("Ready.")
    return reader


def _voice(voice: str, checkpoint: Path, threads: int) -> Callable[..., Speech | Planned]:
    if voice == "native":
        return Phraser(load_planner(checkpoint)).render
    from duplexlm.voice.piper import Piper  # It brings ONNX Runtime along.

    return Piper(voice, threads).render


def _next_result(steps: Steps) -> Result:
    try:
        return next(steps)
    except DuplexError as error:
        return Result(error=str(error))
    except Exception as error:  # One failed job must not end the conversation.
        return Result(error=f"background work failed: {gist(error)}")


def _send(replies: BinaryIO, number: int, result: Result) -> None:
    pickle.dump((number, result), replies)
    replies.flush()


def _listen(inbox: Inbox) -> None:
    """Ends the process when the parent goes away, even in the middle of loading."""
    try:
        while True:
            inbox.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must stay out of the replies.
    if hasattr(os, "nice"):
        os.nice(5)
    transformers.logging.set_verbosity_error()
    transformers.logging.set_tqdm_hook(
        lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True})
    )
    setup, inbox = pickle.load(sys.stdin.buffer), Inbox()
    threading.Thread(target=_listen, args=(inbox,), daemon=True).start()
    try:
        worker = Worker(setup)
    except DuplexError as error:
        _send(replies, 0, Result(error=str(error)))
        os._exit(1)
    _send(replies, 0, Result())
    worker.work(inbox, replies)
