"""Every kind of LLM as one shape: a request in, a stream of results out."""

import asyncio
import copy
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import suppress

from duplexlm._errors import DuplexError, gist
from duplexlm.jobs import Ask, Message, Result, Submit
from duplexlm.worker.process import STOPPED

Results = AsyncGenerator[Result, None]
LLM = Callable[[Ask], Results]
AnswerFunction = Callable[[list[Message]], Awaitable[str] | AsyncIterator[str]]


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
