"""Everything that conversations share: the weights and the background process."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Self

from numpy.typing import ArrayLike

from duplexlm import _defaults
from duplexlm._clock import Audio
from duplexlm.addressee.off_axis import OffAxisDetector
from duplexlm.dialogue.conversation import Conversation
from duplexlm.dialogue.dialogue import Dialogue
from duplexlm.dialogue.event import Event
from duplexlm.dialogue.manner import Listening, Manner
from duplexlm.dialogue.mind import Mind
from duplexlm.dialogue.tick import checked, tick
from duplexlm.dialogue.turns import Turns
from duplexlm.jobs import Command
from duplexlm.llm.router import JobRouter, Services
from duplexlm.model.checkpoint import Checkpoint
from duplexlm.runtime.mini import MiniBackend
from duplexlm.worker.mailbox import Mailbox

if TYPE_CHECKING:
    from duplexlm.runtime.moshi import MoshiBackend


class Model:
    """Made by `load`. Any number of conversations can share one."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        engine: "MiniBackend | MoshiBackend",
        services: Services,
        steers: bool = True,
        bearing: OffAxisDetector | None = None,
    ) -> None:
        """`checkpoint` is the model that listens, which is not always the one that speaks."""
        self._steers, self._bearing = steers, bearing
        self._checkpoint, self._backend, self._services = checkpoint, engine, services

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
        engine, services = self._backend, self._services
        mind, router = (
            Mind(self._checkpoint, self._bearing, patience, self._steers),
            JobRouter(services, tools),
        )
        mailbox = Mailbox(router.submit, live, llm_delay)

        def dialogue(commands: list[Command]) -> Turns:
            schemas, language = router.schemas, services.language
            if isinstance(engine, MiniBackend):
                return Dialogue(commands, mind.tokenizer, seed, schemas, engine.speaks, language)
            from duplexlm.dialogue.prompter import Prompter

            router.takes_guesses &= services.has_llm
            return Prompter(
                commands, engine.tokenizer, schemas, language, self._steers, services.has_llm
            )

        engine.admit(mind.slot, seed)
        try:
            return Conversation(engine, mind, dialogue, router, mailbox, say, instructions, manner)
        except BaseException:
            engine.leave(mind.slot)
            raise

    def step(
        self, frames: Mapping[Conversation, ArrayLike]
    ) -> dict[Conversation, tuple[Audio, Event]]:
        """Step these conversations as one batch, each with its frame. The others stand still.

        Each gives what its own `step` would, but together they take less time.
        """
        if any(getattr(each, "_backend", None) is not self._backend for each in frames):
            raise ValueError("the keys of `frames` are conversations that this model opened")
        heard = {conversation: checked(frame) for conversation, frame in frames.items()}
        return tick(self._backend, heard) if heard else {}

    def close(self) -> None:
        """End the background process and any MCP servers, as the program's exit also does."""
        self._services.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
