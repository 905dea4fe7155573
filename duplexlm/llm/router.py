"""Send each job to where it runs: the background process, our event loop, or the user's."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from typing import Any

from duplexlm._errors import DuplexError, gist
from duplexlm._language import fixed_phrase
from duplexlm.jobs import Ask, Call, Deliver, Job, Prime, Result
from duplexlm.llm import providers
from duplexlm.llm.builtin import TIMER, Timers
from duplexlm.llm.prose import Reasoning
from duplexlm.llm.story import STORY
from duplexlm.llm.tools import Tool, by_name, run_call, tool_of
from duplexlm.worker.process import STOPPED, WorkerProcess

_FIXED_ANSWERS = ("none", "story")
_CLOSING_S = 5


def is_embedded(llm: str | providers.AnswerFunction) -> bool:
    return isinstance(llm, str) and llm not in _FIXED_ANSWERS and "://" not in llm


class Services:
    """What a model's conversations share. It closes when the last of them lets go of it."""

    def __init__(
        self,
        worker: WorkerProcess,
        llm: str | providers.AnswerFunction,
        model: str | None,
        mcp: Sequence[str],
        language: str = "en",
        options: Mapping[str, object] | None = None,
        reasoning: Reasoning = "marked",
    ) -> None:
        self.reasoning, self.faults = reasoning, list[str]()
        self.language, self.has_llm = language, llm != "none"
        self.can_judge = not (isinstance(llm, str) and llm in _FIXED_ANSWERS)
        self.worker, self.loop = worker, asyncio.new_event_loop()
        self.is_embedded, self.is_function = is_embedded(llm), not isinstance(llm, str)
        self._connections: list[Future[None]] = []  # A loop holds its tasks only weakly.
        closers = AsyncExitStack()
        thread = threading.Thread(target=_serve, args=(self.loop, closers), daemon=True)
        thread.start()
        self.close = weakref.finalize(self, _close, self.worker, self.loop, thread)
        try:
            if not isinstance(llm, str):
                self.llm = providers.from_function(llm)
            elif "://" in llm:
                from duplexlm.llm.remote import RemoteLLM  # Its SDK is slow to import.

                self.llm = remote = RemoteLLM(llm, model, options)
                closers.push_async_callback(remote.close)
            elif self.is_embedded:
                self.llm = providers.embedded(self.worker.submit)
            else:
                answer = STORY if llm == "story" else fixed_phrase("no_llm", language)
                self.llm = providers.always(answer)
            self.tools = self._connect(mcp) if mcp else []
        except BaseException:
            self.close()
            raise

    def _connect(self, servers: Sequence[str]) -> list[Tool]:
        from duplexlm.llm.mcp_servers import McpConnection, entries_of  # So is this one's.

        entries = [entry for server in servers for entry in entries_of(os.fspath(server)).items()]
        connections = [McpConnection(*entry, self.faults.append) for entry in entries]
        for each in connections:
            self._connections.append(asyncio.run_coroutine_threadsafe(each.keep_up(), self.loop))
        return [tool for each in connections for tool in each.offered.result()]


class JobRouter:
    """Takes one conversation's jobs to where they run, and holds its tools."""

    def __init__(self, services: Services, functions: Sequence[Callable[..., object]]) -> None:
        self.services, self._tools = services, by_name([*services.tools, *map(tool_of, functions)])
        if self._tools and services.is_function:
            raise DuplexError("an `llm` function is offered no tools. Call them from it instead.")
        self.schemas = tuple(tool.schema for tool in self._tools.values())
        self.users_loop: asyncio.AbstractEventLoop | None = None
        # The user's own function may do anything, so like a tool it never runs on a guess.
        self.llm, self.takes_guesses = services.llm, not services.is_function
        self.clients_tools: dict[str, Callable[[Call], Coroutine[Any, Any, Result]]] = {}
        self.timers, self._faults_told = Timers(), len(services.faults)

    def take_errors(self) -> list[str]:
        """What has gone wrong outside any job since the last call."""
        errors = self.services.faults[self._faults_told :]
        self._faults_told += len(errors)
        return errors

    def submit(self, job: Job, deliver: Deliver) -> Callable[[], object]:
        services = self.services
        if not services.close.alive:
            raise DuplexError(STOPPED)
        if isinstance(job, Ask):
            work = providers.answer(self.llm, job, deliver, services.reasoning)
            return self._start(work, services.is_function, deliver)
        if isinstance(job, Call) and job.name == TIMER and services.is_embedded:
            deliver(Result(text=self.timers.run(job.arguments)))
            return lambda: None
        if isinstance(job, Call) and job.name in self.clients_tools:
            return self._start(self.clients_tools[job.name](job), False, deliver)
        if isinstance(job, Call):
            is_users = job.name in self._tools and self._tools[job.name].is_users
            return self._start(run_call(job, self._tools), is_users, deliver)
        if isinstance(job, Prime) and not services.is_embedded:
            deliver(Result())
            return lambda: None
        return services.worker.submit(job, deliver)

    def _start(
        self, work: Coroutine[Any, Any, Result], is_users: bool, deliver: Deliver
    ) -> Callable[[], object]:
        loop = self.users_loop if is_users and self.users_loop else self.services.loop
        future = asyncio.run_coroutine_threadsafe(work, loop)
        future.add_done_callback(lambda _: deliver(_outcome(future)))
        return future.cancel


def _outcome(future: Future[Result]) -> Result:
    if future.cancelled():
        return Result(error="background work was cancelled.")
    error = future.exception()
    return Result(error=f"background work failed: {gist(error)}") if error else future.result()


def _serve(loop: asyncio.AbstractEventLoop, closers: AsyncExitStack) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # It cancels what is left.
        runner.get_loop().run_forever()
        runner.run(closers.aclose())


def _close(
    worker: WorkerProcess, loop: asyncio.AbstractEventLoop, thread: threading.Thread
) -> None:
    worker.close()
    with suppress(RuntimeError):  # The garbage collector may call this on that very thread.
        loop.call_soon_threadsafe(loop.stop)
        thread.join(_CLOSING_S)
