"""What a server's clients may do to a conversation, beyond its public API.

All of it runs between steps, on the thread that steps.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial

from duplexlm._errors import PromptError
from duplexlm.api import Conversation
from duplexlm.dialogue.synthesised import SynthesisedDialogue
from duplexlm.jobs import Ask, Call, Message, Result, ToolSchema
from duplexlm.llm.providers import Results
from duplexlm.llm.tools import NO_RESULT, RESULT_LETTERS, TOOL_TIMEOUT_S


@dataclass(frozen=True)
class Hearing:
    user_is_speaking: bool
    words_are_coming: bool


class Steering:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        session = self._session = conversation._session
        self._dialogue, self._segmenter = session.dialogue, session.segmenter
        self._policy, self._router = session.policy, session.router
        self.language = self._dialogue.language
        self.has_speed = isinstance(self._dialogue, SynthesisedDialogue)  # Moshi sets its own pace.
        self.voices = list(self._dialogue.speakers)
        self._offered: tuple[ToolSchema, ...] = ()

    @property
    def hearing(self) -> Hearing:
        return Hearing(self._session.user_is_speaking, self._segmenter.has_words_to_come)

    def show_partials(self, shows: bool) -> None:
        self._segmenter.makes_partials = shows

    def instruct(self, instructions: str | None) -> None:
        if (instructions or None) != self.conversation.instructions:
            self.conversation.instructions = instructions

    def instruct_llm(self, instructions: str) -> None:
        """For the LLM alone: orders in them about turn-taking are not looked for."""
        instruct = self._dialogue.requests.instruct
        self._session.orders.append(lambda: instruct(instructions, self.conversation.name))

    def choose_voice(self, name: str) -> None:
        """One that is packaged with the model, if it takes any; never a file."""
        if name in self.voices:
            self.conversation.voice = name
        else:
            self.conversation._backend.prompt(self._session.slot, voice=name)

    def prefer_voice(self, name: str) -> None:
        """Clients name one of OpenAI's by default, so one that it lacks is no error."""
        with suppress(PromptError):
            self.choose_voice(name)

    def set_speed(self, speed: float) -> None:
        if self.has_speed:
            self.conversation.speed = speed

    def set_manner(self, patience: float, takes_floor: bool = True, yields: bool = True) -> None:
        self._policy.patience = patience
        self._policy.takes_floor, self._policy.yields = takes_floor, yields

    def remember(self, role: str, text: str) -> None:
        self._dialogue.history.add(role, text)

    def forget(self, unheard: Sequence[str]) -> None:
        self._dialogue.history.forget(unheard)

    def edit_history(self, edit: Callable[[list[Message]], list[Message]]) -> None:
        """The user's words that await a response count as its last message."""
        dialogue, turn = self._dialogue, self._dialogue.turn_with("")[0]
        edited = edit([*dialogue.history.messages, {"role": "user", "content": turn, "open": True}])
        with self._session.changing:
            dialogue.history.rewrite([message for message in edited if "open" not in message])
        if (rest := next(m["content"] for m in edited if "open" in m)) != turn:
            dialogue.drop_user_words()
            if rest:
                dialogue.add_user_words(rest)

    def interject(self, text: str) -> None:
        """As if the user had said this over any reply."""
        self.conversation.stop()
        self._session.orders.append(partial(self.remember, "user", text))
        self.answer()

    def end_turn(self) -> None:
        self._segmenter.end_utterance()

    def drop_turn(self) -> None:
        self._segmenter.drop_all()
        self._dialogue.drop_user_words()

    def answer(self) -> None:
        """Unless it is replying already."""
        self._segmenter.end_utterance()
        order = partial(self._dialogue.answer_on_order, self._segmenter.recognising)
        self._session.orders.append(order)

    def offer(
        self,
        tools: Sequence[ToolSchema],
        output: Callable[[str], Awaitable[str]],
        fills_waits: bool = False,
    ) -> None:
        """Tools that the client runs. `output` waits for the result of a call with that id."""

        async def run(call: Call) -> Result:
            try:
                async with asyncio.timeout(TOOL_TIMEOUT_S):
                    return Result(text=(await output(call.id))[:RESULT_LETTERS])
            except TimeoutError:
                return Result(error=NO_RESULT)

        if tuple(tools) == self._offered:
            return
        self._offered, self._dialogue.talks_during_tools = tuple(tools), fills_waits or not tools
        names = self._router.clients_tools = {t["function"]["name"]: run for t in tools}
        own = [tool for tool in self._router.schemas if tool["function"]["name"] not in names]
        self._dialogue.requests.offer((*own, *tools))

    def ask_client_first(self, clients_answer: Callable[[], Awaitable[str | None]]) -> None:
        """The model's LLM gets a request only if that gives None."""
        fallback = self._router.llm

        async def ask(job: Ask) -> Results:
            goes_on = job.messages[-1]["role"] == "tool"
            if not goes_on and (text := await clients_answer()) is not None:
                yield Result(text=text)
                return
            async with aclosing(fallback(job)) as results:
                async for result in results:
                    yield result

        self._router.llm, self._router.takes_guesses = ask, False
