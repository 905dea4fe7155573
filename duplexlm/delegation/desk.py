"""Send each job to where it runs: the background process, our event loop, or the user's."""

import asyncio
import threading
import weakref
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from duplexlm._errors import DuplexError, gist
from duplexlm._language import translated
from duplexlm.background.jobs import Ask, Call, Deliver, Job, Prime, Result
from duplexlm.background.process import STOPPED, Background
from duplexlm.delegation import llms
from duplexlm.delegation.answering import answer
from duplexlm.delegation.story import STORY
from duplexlm.delegation.tools import Tool, by_name, run_call, tool_of

_FIXED_ANSWERS = {"none": "Sorry, I have no language model to ask.", "story": STORY}
_CLOSING_S = 5


def is_embedded(llm: str | llms.AnswerFunction) -> bool:
    return isinstance(llm, str) and llm not in _FIXED_ANSWERS and "://" not in llm


class Desk:
    """What a model's conversations share. It closes when the last of them lets go of it."""

    def __init__(
        self,
        background: Background,
        llm: str | llms.AnswerFunction,
        model: str | None,
        mcp: Sequence[str],
        language: str = "en",
    ) -> None:
        self.language, self.has_llm = language, llm != "none"
        self.can_judge = not (isinstance(llm, str) and llm in _FIXED_ANSWERS)
        self.background, self.loop = background, asyncio.new_event_loop()
        self.is_embedded, self.is_function = is_embedded(llm), not isinstance(llm, str)
        self._connections: list[Future[None]] = []  # A loop holds its tasks only weakly.
        closers: list[Callable[[], Coroutine[Any, Any, None]]] = []
        thread = threading.Thread(target=_serve, args=(self.loop, closers), daemon=True)
        thread.start()
        self.close = weakref.finalize(self, _close, self.background, self.loop, thread)
        try:
            if not isinstance(llm, str):
                self.llm = llms.from_function(llm)
            elif "://" in llm:
                from duplexlm.delegation.remote import RemoteLLM  # Its SDK is slow to import.

                self.llm = remote = RemoteLLM(llm, model)
                closers.append(remote.close)
            elif self.is_embedded:
                self.llm = llms.embedded(self.background.submit)
            else:
                self.llm = llms.always(translated(_FIXED_ANSWERS[llm], language))
            self.tools = [tool for server in mcp for tool in self._connect(server)]
        except BaseException:
            self.close()
            raise

    def _connect(self, server: str) -> list[Tool]:
        from duplexlm.delegation.mcp_servers import stay_connected  # So is this one's.

        offered = Future[list[Tool]]()
        connection = asyncio.run_coroutine_threadsafe(stay_connected(server, offered), self.loop)
        self._connections.append(connection)
        return offered.result()


class Dispatcher:
    """Takes one conversation's jobs to the desk, and holds its tools."""

    def __init__(self, desk: Desk, functions: Sequence[Callable[..., object]]) -> None:
        self.desk, self._tools = desk, by_name([*desk.tools, *map(tool_of, functions)])
        if self._tools and desk.is_function:
            raise DuplexError("an `llm` function is offered no tools. Call them from it instead.")
        self.schemas = tuple(tool.schema for tool in self._tools.values())
        self.users_loop: asyncio.AbstractEventLoop | None = None
        # The user's own function may do anything, so like a tool it never runs on a guess.
        self.llm, self.takes_guesses = desk.llm, not desk.is_function
        self.clients_tools: dict[str, Callable[[Call], Coroutine[Any, Any, Result]]] = {}

    def submit(self, job: Job, deliver: Deliver) -> Callable[[], object]:
        desk = self.desk
        if not desk.close.alive:
            raise DuplexError(STOPPED)
        if isinstance(job, Ask):
            return self._start(answer(self.llm, job, deliver), desk.is_function, deliver)
        if isinstance(job, Call) and job.name in self.clients_tools:
            return self._start(self.clients_tools[job.name](job), False, deliver)
        if isinstance(job, Call):
            is_users = job.name in self._tools and self._tools[job.name].is_users
            return self._start(run_call(job, self._tools), is_users, deliver)
        if isinstance(job, Prime) and not desk.is_embedded:
            deliver(Result())
            return lambda: None
        return desk.background.submit(job, deliver)

    def _start(
        self, work: Coroutine[Any, Any, Result], is_users: bool, deliver: Deliver
    ) -> Callable[[], object]:
        def finish(future: Future[Result]) -> None:
            if future.cancelled():
                deliver(Result(error="background work was cancelled."))
            elif error := future.exception():
                deliver(Result(error=f"background work failed: {gist(error)}"))
            else:
                deliver(future.result())

        loop = self.users_loop if is_users and self.users_loop else self.desk.loop
        future = asyncio.run_coroutine_threadsafe(work, loop)
        future.add_done_callback(finish)
        return future.cancel


def _serve(
    loop: asyncio.AbstractEventLoop, closers: list[Callable[[], Coroutine[Any, Any, None]]]
) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # It cancels what is left.
        runner.get_loop().run_forever()
        for close in closers:
            runner.run(close())


def _close(
    background: Background, loop: asyncio.AbstractEventLoop, thread: threading.Thread
) -> None:
    background.close()
    with suppress(RuntimeError):  # The garbage collector may call this on that very thread.
        loop.call_soon_threadsafe(loop.stop)
        thread.join(_CLOSING_S)
