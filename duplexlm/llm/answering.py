"""Run one request: keep what can be spoken, and end it if it stalls or never stops."""

import asyncio
import re
from contextlib import aclosing

from duplexlm._errors import DuplexError
from duplexlm.jobs import Ask, Deliver, Result
from duplexlm.llm.prose import Prose
from duplexlm.llm.providers import LLM

STALL_S, LONGEST_S = 30, 120
_WRAP_UP_LETTERS, _MOST_LETTERS = 1500, 2000  # about two minutes of speech
_MOST_WRITTEN_LETTERS = 100_000  # with code and reasoning
_SLICE = 200


async def answer(llm: LLM, job: Ask, deliver: Deliver) -> Result:
    """Delivers the text as it comes, and returns the last result."""
    prose, spoken, written, last = Prose(), 0, 0, Result()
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
    return Result(text=prose.add("", last=True), calls=last.calls)


def _last_words(text: str, spoken: int) -> str | None:
    """As much of `text` as is still to be said, if the answer must end within it."""
    if ending := re.compile(r"[.!?](?=\s)|\n").search(text, max(0, _WRAP_UP_LETTERS - spoken)):
        return text[: ending.end()]
    room = _MOST_LETTERS - spoken
    return text[:room].rpartition(" ")[0] if len(text) > room else None
