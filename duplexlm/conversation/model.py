"""Everything that conversations share: the weights and the background process."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

from numpy.typing import ArrayLike

from duplexlm import _defaults
from duplexlm._clock import Audio
from duplexlm.attention.bearing import Bearing
from duplexlm.background.jobs import Command
from duplexlm.background.mailbox import Mailbox
from duplexlm.conversation.conversation import Conversation
from duplexlm.conversation.dialogue import Dialogue
from duplexlm.conversation.event import Event
from duplexlm.conversation.manner import Listening, Manner
from duplexlm.conversation.mind import Mind
from duplexlm.conversation.tick import checked, tick
from duplexlm.conversation.turns import Turns
from duplexlm.delegation.desk import Desk, Dispatcher
from duplexlm.model.checkpoint import Checkpoint
from duplexlm.runtime.engine import Engine

if TYPE_CHECKING:
    from duplexlm.runtime.duet import Duet


class Model:
    """Made by `load`. Any number of conversations can share one."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        engine: "Engine | Duet",
        desk: Desk,
        steers: bool = True,
        bearing: Bearing | None = None,
    ) -> None:
        """`checkpoint` is the model that listens, which is not always the one that speaks."""
        self._steers, self._bearing = steers, bearing
        self._checkpoint, self._engine, self._desk = checkpoint, engine, desk

    def conversation(
        self,
        *,
        say: str | None = None,
        seed: int = 0,
        llm_delay: float | None = None,
        live: bool = False,
        patience: float = _defaults.PATIENCE,
        backchannels: bool = True,
        instructions: str | None = None,
        tools: Sequence[Callable[..., object]] = (),
        name: str | None = None,
        listening: Listening = "normal",
        speak_up: str | None = None,
    ) -> Conversation:
        """Open a conversation.

        say: words to open with. Without them the model never speaks first.
        seed: picks among the model's own phrases, and varies the voice.
        llm_delay: seconds until each answer arrives, in place of the time it really took.
            Recognition and the voice then take fixed times too, so that a run repeats exactly.
        live: frames come from a device, in real time, so `step` never waits. Otherwise `step`
            waits whenever the audio would get ahead of the background.
        patience: from 0, which answers soonest, to 1, which cuts in least.
        backchannels: whether it may say "yeah" during a long turn.
        instructions: the LLM's role, and PersonaPlex's.
        tools: typed functions, plain or async, that the LLM may call. It reads their docstrings.
        name, listening, speak_up: the first values of the conversation's settings.
        """
        if llm_delay is not None and not 0 <= llm_delay < math.inf:
            raise ValueError(f"llm_delay is a number of seconds from 0 up, not {llm_delay}")
        if not 0 <= patience <= 1:
            raise ValueError(f"patience is a number from 0 to 1, not {patience}")
        manner = Manner(
            name=name, listening=listening, backchannels=backchannels, speak_up=speak_up
        )
        engine, desk = self._engine, self._desk
        mind, dispatcher = (
            Mind(self._checkpoint, self._bearing, patience, self._steers),
            Dispatcher(desk, tools),
        )
        mailbox = Mailbox(dispatcher.submit, live, llm_delay)

        def dialogue(commands: list[Command]) -> Turns:
            schemas, language = dispatcher.schemas, desk.language
            if isinstance(engine, Engine):
                return Dialogue(commands, mind.tokenizer, seed, schemas, engine.speaks, language)
            from duplexlm.conversation.prompter import Prompter

            dispatcher.takes_guesses &= desk.has_llm
            return Prompter(
                commands, engine.tokenizer, schemas, language, self._steers, desk.has_llm
            )

        engine.admit(mind.seat, seed)
        try:
            return Conversation(
                engine, mind, dialogue, dispatcher, mailbox, say, instructions, manner
            )
        except BaseException:
            engine.leave(mind.seat)
            raise

    def step(
        self, frames: Mapping[Conversation, ArrayLike]
    ) -> dict[Conversation, tuple[Audio, Event]]:
        """Step these conversations as one batch, each with its frame. The others stand still.

        Each gives what its own `step` would, but together they take less time.
        """
        if any(getattr(each, "_engine", None) is not self._engine for each in frames):
            raise ValueError("the keys of `frames` are conversations that this model opened")
        heard = {conversation: checked(frame) for conversation, frame in frames.items()}
        return tick(self._engine, heard) if heard else {}

    def close(self) -> None:
        """End the background process and any MCP servers, as the program's exit also does."""
        self._desk.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
