"""The background process. It exchanges pickles with its parent over standard input and output.

In: a Setup, then (id, job) to start a job or (id, None) to cancel it. Out: (id, Result).
"""

import os
import pickle
import queue
import sys
import threading
from collections.abc import Generator
from contextlib import closing
from functools import lru_cache
from typing import BinaryIO

import torch
import transformers

from duplexlm._errors import DuplexError, gist
from duplexlm.background.jobs import Ask, Job, Render, Result, Setup, Transcribe
from duplexlm.background.llm import RemoteLLM, load_llm
from duplexlm.background.whisper import Whisper
from duplexlm.codec.vectors import code_vectors
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.model.monologue import draft
from duplexlm.voice.piper import Piper

_PRIORITY = [Render, Transcribe, Ask]
_REMEMBERED_CLAUSES = 48
Steps = Generator[Result, None, None]


class Worker:
    """Runs one step of the most urgent job at a time, so that it needs only the spare cores."""

    def __init__(self, setup: Setup, replies: BinaryIO) -> None:
        threads = min(8, max(1, torch.get_num_threads() - 1))
        torch.set_num_threads(threads)
        device = torch.device(setup.device)
        self._checkpoint = load_checkpoint(setup.checkpoint, code_vectors)
        # Openers and lead-ins come round again and again.
        self._render = lru_cache(_REMEMBERED_CLAUSES)(Piper(setup.voice, threads).render)
        self._whisper = Whisper(setup.asr, setup.language, device)
        self._llm = load_llm(setup.llm, setup.llm_model, device)
        # First calls are slow, and must not fall inside a conversation.
        self._whisper.transcribe(self._render("Ready in 1 second.").audio)
        self._replies, self._sending = replies, threading.Lock()
        self._open: set[int] = set()
        self._steps: queue.PriorityQueue[tuple[int, int, Steps]] = queue.PriorityQueue()

    def accept(self, number: int, job: Job | None) -> None:
        if job is None:
            self._open.discard(number)
            return
        self._open.add(number)
        steps = self._run(job)
        if isinstance(job, Ask) and isinstance(self._llm, RemoteLLM):
            # It waits on the network, which must not hold up the voice.
            threading.Thread(target=self._finish, args=(number, steps), daemon=True).start()
        else:
            self._steps.put((_PRIORITY.index(type(job)), number, steps))

    def work(self) -> None:
        while True:
            task = self._steps.get()
            if self._advance(*task[1:]):
                self._steps.put(task)

    def _finish(self, number: int, steps: Steps) -> None:
        while self._advance(number, steps):
            pass

    def _advance(self, number: int, steps: Steps) -> bool:
        if number not in self._open:
            steps.close()
            return False
        try:
            result = next(steps)
        except DuplexError as error:
            result = Result(error=str(error))
        except Exception as error:  # One failed job must not end the conversation.
            result = Result(error=f"background work failed: {gist(error)}")
        with self._sending:
            _send(self._replies, number, result)
        if result.done:
            self._open.discard(number)
        return not result.done

    def _run(self, job: Job) -> Steps:
        if isinstance(job, Render):
            yield Result(speech=self._render(self._text_of(job), job.seed))
        elif isinstance(job, Transcribe):
            yield Result(text=self._whisper.transcribe(job.audio))
        else:
            with closing(self._llm.answer(job.history)) as pieces:
                yield from (Result(text=piece, done=False) for piece in pieces)
            yield Result()

    def _text_of(self, job: Render) -> str:
        if isinstance(job.text, str):
            return job.text
        tokens = draft(self._checkpoint.lm, job.text.kind, job.text.features, job.text.seed)
        return str(self._checkpoint.tokenizer.decode(tokens))


def _send(replies: BinaryIO, number: int, result: Result) -> None:
    pickle.dump((number, result), replies)
    replies.flush()


def _listen(workers: list[Worker]) -> None:
    """Ends the process when the parent goes away, even in the middle of loading."""
    try:
        while True:
            number, job = pickle.load(sys.stdin.buffer)
            workers[0].accept(number, job)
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
    setup = pickle.load(sys.stdin.buffer)
    workers: list[Worker] = []
    threading.Thread(target=_listen, args=(workers,), daemon=True).start()
    try:
        workers.append(Worker(setup, replies))
    except DuplexError as error:
        _send(replies, 0, Result(error=str(error)))
        os._exit(1)
    _send(replies, 0, Result())
    workers[0].work()


if __name__ == "__main__":
    main()
