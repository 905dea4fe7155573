"""Every kind of LLM as one shape: a request in, a stream of results out; and its limits."""

import asyncio
import copy
import inspect
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress

from duplexlm._errors import DuplexError, gist
from duplexlm.jobs import Ask, Deliver, Message, Result, Submit
from duplexlm.llm.prose import Prose, Reasoning
from duplexlm.worker.process import STOPPED

STALL_S, LONGEST_S = 30, 120
_WRAP_UP_LETTERS, _MOST_LETTERS = 1500, 2000  # about two minutes of speech
_MOST_WRITTEN_LETTERS = 100_000  # with code and reasoning
_SLICE = 200
_log = logging.getLogger(__name__)

Results = AsyncGenerator[Result, None]
LLM = Callable[[Ask], Results]
AnswerFunction = Callable[[list[Message]], Awaitable[str] | AsyncIterator[str]]


async def answer(llm: LLM, job: Ask, deliver: Deliver, reasoning: Reasoning = "marked") -> Result:
    """Delivers what can be spoken as it comes, and returns the last result."""
    prose, spoken, written, last = Prose(reasoning), 0, 0, Result()
    now = asyncio.get_running_loop().time
    end = now() + LONGEST_S
    try:
        async with asyncio.timeout(STALL_S) as deadline, aclosing(llm(job)) as results:
            async for last in results:
                deadline.reschedule(min(now() + STALL_S, end))
                for start in range(0, len(last.text), _SLICE):
                    text = prose.add(piece := last.text[start : start + _SLICE])
                    written += len(piece)
                    if (rest := _last_words(text, spoken)) is not None:
                        return Result(text=rest, cut_off=True)
                    if written > _MOST_WRITTEN_LETTERS:
                        return Result(cut_off=True)
                    if text:
                        spoken += len(text)
                        deliver(Result(text=text, done=False))
                await asyncio.sleep(0)  # An LLM that never waits could not be cancelled.
    except TimeoutError:
        if spoken and now() >= end:
            return Result(cut_off=True)
        waited = f"no answer in {LONGEST_S}" if now() >= end else f"nothing for {STALL_S}"
        return Result(
            error=f"the LLM timed out: it sent {waited} s. Check it, or use a faster one."
        )
    except DuplexError as error:
        return Result(error=str(error))
    text = prose.add("", last=True)
    if prose.notice:
        _log.warning("%s", prose.notice)
    rest = _last_words(text, spoken)
    return Result(text=text, calls=last.calls) if rest is None else Result(text=rest, cut_off=True)


def _last_words(text: str, spoken: int) -> str | None:
    """As much of `text` as is still to be said, if the answer must end within it."""
    if ending := re.compile(r"[.!?](?=\s)|\n").search(text, max(0, _WRAP_UP_LETTERS - spoken)):
        return text[: ending.end()]
    room = _MOST_LETTERS - spoken
    return text[:room].rpartition(" ")[0] if len(text) > room else None


def always(answer: str) -> LLM:
    async def ask(_: Ask) -> Results:
        yield Result(text=answer)

    return ask


def embedded(submit: Submit) -> LLM:
    """The one in the background process."""

    async def ask(job: Ask) -> Results:
        loop, results = asyncio.get_running_loop(), asyncio.Queue[Result | None]()

        def deliver(result: Result | None) -> None:
            with suppress(RuntimeError):  # The model was closed, and the loop with it.
                loop.call_soon_threadsafe(results.put_nowait, result)

        cancel = submit(job, deliver)
        try:
            while result := await results.get():
                if result.error:
                    raise DuplexError(result.error)
                yield result
                if result.done:
                    return
            raise DuplexError(STOPPED)
        finally:
            cancel()

    return ask


def from_function(function: AnswerFunction) -> LLM:
    name = getattr(function, "__name__", "the `llm` function")
    tests = (inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    if not any(test(f) for test in tests for f in (function, type(function).__call__)):
        raise DuplexError(f"{name}: is not async. Define it with `async def`.")

    def checked(text: object) -> Result:
        if not isinstance(text, str):
            raise TypeError(f"it gave {type(text).__name__} in place of a string")
        return Result(text=text, done=False)

    async def ask(job: Ask) -> Results:
        try:
            answer = function(copy.deepcopy(job.messages))
            if inspect.isawaitable(answer):
                yield checked(await answer)
            else:
                async for piece in answer:
                    yield checked(piece)
        except Exception as error:  # Whatever the user's code raises, the conversation goes on.
            raise DuplexError(f"{name}: failed ({type(error).__name__}: {gist(error)}).") from error

    return ask
