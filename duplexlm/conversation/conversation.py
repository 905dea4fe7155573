"""One conversation: 80 ms in, 80 ms and an event out."""

import asyncio
import copy
import logging
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from numpy.typing import ArrayLike

from duplexlm._clock import TICK_S, Audio
from duplexlm._errors import DuplexError
from duplexlm.background.jobs import Ask, Call, Command, Job, Prime, Render, Result, Transcribe
from duplexlm.background.mailbox import Mailbox
from duplexlm.background.process import CRASHED
from duplexlm.conversation.ears import Ears
from duplexlm.conversation.event import Event
from duplexlm.conversation.mind import Decision, Mind
from duplexlm.conversation.phrase import Sound
from duplexlm.conversation.tick import checked, tick
from duplexlm.conversation.turns import Turns
from duplexlm.delegation.desk import Dispatcher
from duplexlm.model.lm import Action, Status
from duplexlm.model.words import word_features
from duplexlm.runtime.engine import Chances, Engine, Percept

if TYPE_CHECKING:
    from duplexlm.runtime.duet import Duet

_log = logging.getLogger(__name__)
_ACTION_NAMES: dict[Action, Any] = {action: action.name.lower() for action in Action}


class Conversation:
    """Made by `Model.conversation`.

    One `step` runs at a time. `say`, `stop`, `instructions` and `history` work from any thread or
    tool, and take effect on the next step.
    """

    def __init__(
        self,
        engine: "Engine | Duet",
        mind: Mind,
        dialogue: Callable[[list[Command]], Turns],
        dispatcher: Dispatcher,
        mailbox: Mailbox,
        say: str | None,
        instructions: str | None,
    ) -> None:
        self._engine, self._mind = engine, mind
        self._dispatcher, self._mailbox = dispatcher, mailbox
        self._commands: list[Command] = []
        self._ears = Ears(self._commands)
        self._dialogue = dialogue(self._commands)
        self._orders: deque[Callable[[], Sound | None]] = deque()
        self._stepping, self._changing = threading.Lock(), threading.Lock()
        self._sounding, self._user_text, self._delegated = Sound(), "", False
        self._errors: list[str] = []
        self._ticks, self._crashes = 0, dispatcher.desk.background.crashes
        self._speakers_so_far: set[str] = set()
        self._instructions = _checked_text("instructions", instructions or "") or None
        engine.prompt(mind.seat, role=self._instructions or "")
        self._dialogue.requests.instruct(instructions)
        self._dialogue.say(_checked_text("say", say or ""))
        self._post()
        results = mailbox.finish_all()
        for job, result in results:
            if isinstance(job, Prime) and result.error:
                raise DuplexError(result.error)
        self._receive(results)

    def step(self, frame: ArrayLike) -> tuple[Audio, Event]:
        """Hear 1,920 mono floats at 24 kHz; return the 1,920 to play next, and their event."""
        return self._step(checked(frame), None)

    async def astep(self, frame: ArrayLike) -> tuple[Audio, Event]:
        """`step` on another thread. Your async tools and `llm` then run on this event loop."""
        return await asyncio.to_thread(self._step, checked(frame), asyncio.get_running_loop())

    def say(self, text: str) -> None:
        """Speak these words, after any that are queued. The user can interrupt them."""
        self._orders.append(partial(self._dialogue.say, _checked_text("text", text)))

    def stop(self) -> None:
        """Fade out, and cancel the open request. Tools that have started run to their end."""
        self._orders.append(self._dialogue.stop)

    @property
    def instructions(self) -> str | None:
        """The LLM's role, from the next request on; and PersonaPlex's, if set before any step."""
        return self._instructions

    @instructions.setter
    def instructions(self, text: str | None) -> None:
        self._engine.prompt(self._mind.seat, role=_checked_text("instructions", text or ""))
        self._instructions = text or None
        self._orders.append(partial(self._dialogue.requests.instruct, text))

    @property
    def history(self) -> list[dict[str, Any]]:
        """A copy of the turns as they were heard, and of tool calls, as OpenAI chat messages."""
        with self._changing:
            return copy.deepcopy(self._dialogue.history.messages)

    @property
    def idle(self) -> bool:
        """The model is silent, and no speech, order or tool is waiting to be dealt with."""
        busy = self._orders or self._dialogue.requests.tools_are_running
        return self._dialogue.action == Action.SILENCE and self._ears.idle and not busy

    def close(self) -> None:
        """Cancel this conversation's background work, and give up its place in the batch."""
        self._mailbox.cancel_all()
        self._engine.leave(self._mind.seat)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _now(self) -> float:
        return self._ticks * TICK_S

    def _step(self, heard: Audio, loop: asyncio.AbstractEventLoop | None) -> tuple[Audio, Event]:
        self._dispatcher.users_loop = loop
        return tick(self._engine, {self: heard})[self]

    def _perceive(self, heard: Audio) -> Percept:
        """The first of a tick's three parts. The networks run between them."""
        dialogue, ears = self._dialogue, self._ears
        self._ticks += 1
        results = self._mailbox.collect(self._now)  # It may wait for a tool that reads history.
        with self._changing:
            self._errors, self._user_text = self._receive(results), " ".join(ears.take_words())
            if self._user_text:
                dialogue.add_user_words(self._user_text)
            pending = dialogue.words_to_consider(ears.recognising, self._mind.takes_floor)
        words = word_features(*pending) if pending else None
        return self._mind.perceive(
            heard, self._sounding, dialogue.action, dialogue.status, words, ears.last_words
        )

    def _choose(self, percept: Percept, chances: Chances) -> Sound:
        with self._changing:
            sound = self._act(percept, self._mind.decide(percept, chances))
            self._manage_requests()
        self._post()
        return sound

    def _conclude(self, sound: Sound) -> tuple[Audio, Event]:
        with self._changing:
            self._sounding = self._dialogue.settle(sound)
        return sound.audio.copy(), self._event()

    def _act(self, percept: Percept, decision: Decision) -> Sound:
        dialogue, ears = self._dialogue, self._ears
        overlapping = dialogue.action == Action.SPEAK
        ears.hear(percept.user, decision.user_is_speaking, overlapping)

        fading, self._delegated = None, False
        goes_on = decision.action == Action.SPEAK and dialogue.status == Status.REPLYING
        if dialogue.action == Action.SPEAK and not goes_on:
            fading = dialogue.yield_floor()
        elif percept.words:
            self._delegated = decision.delegate
            fading = dialogue.respond(decision.move, decision.delegate)
        elif dialogue.action != Action.SPEAK and decision.action == Action.SPEAK:
            ears.end_utterance()
            dialogue.take_floor(words_are_late=ears.recognising)
        elif dialogue.action == Action.SILENCE and decision.action == Action.BACKCHANNEL:
            dialogue.backchannel()
        while self._orders:
            faded = self._orders.popleft()()
            fading = fading or faded
        return fading or dialogue.play(user_has_more=ears.busy)

    def _manage_requests(self) -> None:
        dialogue, ears = self._dialogue, self._ears
        if dialogue.action != Action.SPEAK and self._dispatcher.takes_guesses:
            turn, context = dialogue.turn_with(ears.guessed_words)
            likely = ears.last_words and self._mind.would_delegate(turn, context)
            dialogue.requests.guess(turn if likely else "")
        dialogue.hurry()
        dialogue.requests.tick(may_call_tools=dialogue.is_replying and ears.surely_over)
        dialogue.advance()

    def _receive(self, results: list[tuple[Job, Result]]) -> list[str]:
        """Returns what went wrong with the voice and recognition."""
        errors = []
        for job, result in results:
            if isinstance(job, Ask | Call):
                self._dialogue.requests.receive(job, result)
                continue
            errors += [result.error] if result.error else []
            if isinstance(job, Transcribe):
                self._ears.receive(job, result.text)
            elif isinstance(job, Render):
                self._dialogue.receive(job, result)
        self._dialogue.advance()
        return errors

    def _post(self) -> None:
        for command in self._commands:
            self._mailbox.send(command, self._now)
        self._commands.clear()

    def _event(self) -> Event:
        dialogue, sound, notes = (
            self._dialogue,
            self._sounding,
            self._dialogue.requests.take_notes(),
        )
        crashes = self._dispatcher.desk.background.crashes
        crashed, self._crashes = crashes > self._crashes, crashes
        errors = [*[CRASHED] * crashed, *self._errors, *notes.errors]
        error = " ".join(dict.fromkeys(errors)) or None
        if error:
            _log.warning("%s", error)
        interruption, dialogue.interruption = dialogue.interruption, None
        return Event(
            time=round(self._now, 2),
            action=_ACTION_NAMES[dialogue.action],
            text=self._spaced("agent", " ".join(sound.words)) or self._first_unspaced(sound.piece),
            delegate=self._delegated,
            user_text=self._spaced("user", self._user_text),
            error=error,
            source=sound.source if sound.words or sound.piece else None,
            requests=copy.deepcopy(tuple(notes.requests)),
            tool_calls=tuple(notes.tool_calls),
            interruption=interruption,
        )

    def _spaced(self, speaker: str, text: str) -> str:
        if not text:
            return ""
        space = " " if speaker in self._speakers_so_far else ""
        self._speakers_so_far.add(speaker)
        return space + text

    def _first_unspaced(self, piece: str) -> str:
        if "agent" in self._speakers_so_far:
            return piece
        return self._spaced("agent", piece.lstrip())


def _checked_text(name: str, text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{name} is a string, not {type(text).__name__}")
    return text
