"""The open request to the LLM, the guess that may come before it, and the tools that it calls."""

import itertools
import math
import statistics
from collections import deque
from dataclasses import dataclass, field

from duplexlm._language import fixed_phrase
from duplexlm.dialogue.clauses import ClauseSplitter
from duplexlm.dialogue.event import Note, Source
from duplexlm.dialogue.history import EMBEDDED_WORDS, History, arguments_of
from duplexlm.jobs import Ask, Call, Job, Message, Mode, Prime, Result, ToolSchema
from duplexlm.llm.prompt import system_message, with_recalled

_MOST_ROUNDS = 8
_EMPTY = "the LLM's answer had no words to say. Check --llm, or ask again."
_NO_END = f"the LLM called tools {_MOST_ROUNDS} times without an answer. Check their results."


@dataclass(eq=False)
class Request:
    id: int
    clauses: list[str] = field(default_factory=list)  # of the answer so far
    open: bool = True
    apology: str = ""  # to say after the clauses, if it failed
    messages: list[Message] = field(default_factory=list)
    recalled: tuple[str, ...] = ()
    job: Ask | None = None
    splitter: ClauseSplitter = field(default_factory=ClauseSplitter)
    written: str = ""  # in this round
    calls: tuple[Call, ...] = ()  # that have yet to start
    rounds: int = 0
    waited: int | None = 0  # ticks for its first words or calls; None once they have come
    taken: int = 0  # of the clauses

    def take_clauses(self) -> list[tuple[str, Source]]:
        """Those that are new, and then any apology."""
        new: list[tuple[str, Source]] = [(text, "llm") for text in self.clauses[self.taken :]]
        new += [(self.apology, "model")] if self.apology else []
        self.taken, self.apology = len(self.clauses), ""
        return new


@dataclass
class Notes:
    requests: list[Note] = field(default_factory=list)
    tool_calls: list[Note] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


class Requests:
    def __init__(
        self,
        tools: tuple[ToolSchema, ...] = (),
        language: str = "en",
        waits: deque[int] | None = None,
        most_words: int = EMBEDDED_WORDS,
    ) -> None:
        """`waits` are the ticks that the LLM lately took to begin, and are added to."""
        self._waits = deque[int](maxlen=1) if waits is None else waits
        self.history, self.language, self._tools = History((), most_words), language, tools
        self._system = system_message(None, language)
        self._mode: Mode = "answer"
        self._ids, self._notes = itertools.count(1), Notes()
        self._current: Request | None = None
        self._guess: Request | None = None
        self._guess_results: list[Result] = []
        self._running: dict[Call, tuple[Request, list[Message]]] = {}
        self._priming: Prime | None = None

    @property
    def jobs(self) -> list[Job]:
        asks = [request.job for request in (self._current, self._guess) if request]
        return [*filter(None, (self._priming, *asks)), *self._running]

    @property
    def expected_wait(self) -> float:
        """Ticks until the open request's first words. An LLM counts as quick until it is not."""
        if not (request := self._current):
            return 0
        if self._running or request.calls or request.rounds > 1:
            return math.inf
        if request.waited is None:
            return 0
        return statistics.median_low(self._waits or [0]) - request.waited

    @property
    def tools_are_running(self) -> bool:
        return bool(self._running)

    def instruct(self, instructions: str | None, name: str | None = None) -> None:
        self._system = system_message(instructions, self.language, name)
        self._mode = "group" if name else "answer"
        self.offer(self._tools)

    def offer(self, tools: tuple[ToolSchema, ...]) -> None:
        self._tools = tools
        self.prime()

    def prime(self, next_turn: str = "") -> None:
        """So that an embedded LLM has only the newest words left to read when it is asked."""
        if not (self._current and self._current.open):
            messages = [self._system, *self.history.window(next_turn)]
            self._priming = Prime(
                messages, self._tools, mode=self._mode, earlier=self.history.statements
            )

    def take_notes(self) -> Notes:
        notes, self._notes = self._notes, Notes()
        return notes

    def guess(self, turn: str) -> None:
        """Ask as if the user's turn were over with these words. "" drops the guess."""
        messages, recalled = self._prompt(turn) if turn and not self._running else ([], ())
        if self._guess and self._guess.messages != messages:
            self._cancel(self._guess)
            self._guess = None
        if messages and not self._guess:
            self._guess, self._guess_results = (
                Request(next(self._ids), messages=messages, recalled=recalled),
                [],
            )
            self._send(self._guess, "guessed")

    def ask(self) -> Request:
        """Replace the open request with one for the history as it stands."""
        self.cancel()
        if self._guess and self._guess.messages == self._prompt()[0]:
            request = self._current = self._guess
            self._guess = None
            self._note(request, "sent", messages=request.messages)
            for result in self._guess_results:
                self._take(request, result)
        else:
            self.guess("")
            request = self._current = Request(next(self._ids))
            self._go_on()
        return request

    def cancel(self) -> None:
        """Tools that have started run to their end, and the history keeps their results."""
        if self._current:
            self._cancel(self._current)

    def tick(self, may_call_tools: bool) -> None:
        for each in (self._current, self._guess):
            if each and each.job and each.waited is not None:
                each.waited += 1
        if not (request := self._current) or not request.open:
            return
        if request.calls and may_call_tools:
            calls, request.calls = request.calls, ()
            own = History(request.messages)
            own.add("assistant", request.written.strip())
            results = zip(own.add_calls(calls), self.history.add_calls(calls), strict=True)
            request.messages, request.written = own.messages, ""
            for call, messages in zip(calls, results, strict=True):
                self._running[call] = request, list(messages)
                self._note_call(request, call, "started", arguments=arguments_of(call))

    def receive(self, job: Ask | Call, result: Result) -> None:
        """Results of jobs that were replaced in the meantime find no owner, and are dropped."""
        if isinstance(job, Call):
            request, messages = self._running.pop(job)
            outcome = f"Error: {result.error}" if result.error else result.text
            for message in messages:
                message["content"] = outcome
            self._note_call(request, job, "failed" if result.error else "finished", result=outcome)
            self._go_on()
        elif self._guess and job is self._guess.job:
            self._time(self._guess, result)
            self._guess_results.append(result)
        elif self._current and job is self._current.job:
            self._time(self._current, result)
            self._take(self._current, result)

    def _time(self, request: Request, result: Result) -> None:
        if request.waited is not None and (result.text or result.calls):
            self._waits.append(request.waited)
            request.waited = None

    def _take(self, request: Request, result: Result) -> None:
        request.written += result.text
        # Half a clause from a broken stream could mislead.
        request.clauses += request.splitter.add(result.text, last=result.done and not result.error)
        if not result.done:
            return
        request.job, request.calls, error = None, result.calls, result.error
        if request.calls and request.rounds > _MOST_ROUNDS:
            error = _NO_END
        elif request.calls:
            return
        elif not any(letter.isalnum() for letter in request.written):
            error = error or _EMPTY
        request.open = False
        if error:
            key = "lost_answer" if request.clauses else "no_answer"
            request.apology = fixed_phrase(key, self.language)
            self._notes.errors.append(error)
        self._note(request, "failed" if error else "cut off" if result.cut_off else "answered")

    def _go_on(self) -> None:
        """A request waits for running tools, since it must know what they did."""
        if (request := self._current) and request.open and not self._running:
            if not request.messages:
                request.messages, request.recalled = self._prompt()
            self._send(request, "sent")

    def _prompt(self, next_turn: str = "") -> tuple[list[Message], tuple[str, ...]]:
        window = self.history.window(next_turn)
        recalled = tuple(self.history.recalled(window))
        return [with_recalled(self._system, recalled), *window], recalled

    def _send(self, request: Request, state: str) -> None:
        self._priming = None
        request.job = Ask(
            request.messages,
            self._tools,
            None,
            self._mode,
            request.recalled,
            self.history.statements,
        )
        request.rounds += 1
        self._note(request, state, messages=request.messages)

    def _cancel(self, request: Request) -> None:
        if request.open:
            request.open, request.job = False, None
            self._note(request, "cancelled")

    def _note(self, request: Request, state: str, **details: object) -> None:
        self._notes.requests.append({"id": request.id, "state": state, **details})

    def _note_call(self, request: Request, call: Call, state: str, **details: object) -> None:
        note = {"id": call.id, "request": request.id, "name": call.name, "state": state}
        self._notes.tool_calls.append(note | details)
