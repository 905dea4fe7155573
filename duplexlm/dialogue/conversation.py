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
from duplexlm.dialogue.conduct import Conduct
from duplexlm.dialogue.ears import Ears
from duplexlm.dialogue.event import Event
from duplexlm.dialogue.manner import Listening, Manner
from duplexlm.dialogue.mind import Decision, Mind
from duplexlm.dialogue.phrase import Sound
from duplexlm.dialogue.tick import checked, tick
from duplexlm.dialogue.turns import Turns
from duplexlm.jobs import Ask, Call, Command, Job, Prime, Render, Result, Transcribe
from duplexlm.llm.router import JobRouter
from duplexlm.model.lm import Action, Status
from duplexlm.model.words import word_features
from duplexlm.runtime.backend import Observation, Prediction
from duplexlm.runtime.mini import MiniBackend
from duplexlm.worker.mailbox import Mailbox
from duplexlm.worker.process import CRASHED

if TYPE_CHECKING:
    from duplexlm.runtime.moshi import MoshiBackend

_log = logging.getLogger(__name__)
_ACTION_NAMES: dict[Action, Any] = {action: action.name.lower() for action in Action}


class Conversation:
    """Made by `Model.conversation`.

    One `step` runs at a time. `say`, `stop`, `history` and the settings work from any thread or
    tool, and take effect on the next step.
    """

    def __init__(
        self,
        engine: "MiniBackend | MoshiBackend",
        mind: Mind,
        dialogue: Callable[[list[Command]], Turns],
        router: JobRouter,
        mailbox: Mailbox,
        say: str | None,
        instructions: str | None,
        manner: Manner,
    ) -> None:
        self._backend, self._mind = engine, mind
        self._router, self._mailbox = router, mailbox
        self._commands: list[Command] = []
        self._ears = Ears(self._commands)
        self._dialogue = dialogue(self._commands)
        self._conduct = Conduct(self._commands, self._dialogue, self._ears, mind, manner)
        self._check(manner)
        self._conduct.attention.can_speak_up = self._can_speak_up
        self._orders: deque[Callable[[], Sound | None]] = deque()
        self._stepping, self._changing = threading.Lock(), threading.Lock()
        self._sounding, self._user_text, self._delegated = Sound(), "", False
        self._overheard = ""
        self._errors: list[str] = []
        self._ticks, self._crashes = 0, router.services.worker.crashes
        self._speakers_so_far: set[str] = set()
        self._instructions = _checked_text("instructions", instructions or "") or None
        engine.prompt(mind.slot, role=self._instructions or "")
        self._conduct.instruct(self._instructions)
        self._dialogue.say(_checked_text("say", say or ""))
        self._finish_jobs()
        self._conduct.apply_settings()  # The role may have held some.
        self._finish_jobs()

    def step(self, frame: ArrayLike) -> tuple[Audio, Event]:
        """Hear 1,920 mono floats at 24 kHz; return the 1,920 to play next, and their event."""
        return self._step(checked(frame), None)

    async def astep(self, frame: ArrayLike) -> tuple[Audio, Event]:
        """`step` on another thread. Your async tools and `llm` then run on this event loop."""
        return await asyncio.to_thread(self._step, checked(frame), asyncio.get_running_loop())

    def say(self, text: str, *, urgent: bool = False) -> None:
        """Speak these words, after any that are queued. The user can interrupt them.

        `urgent` words come at once, and for 8 s do not stop for the user's speech.
        """
        speak = self._conduct.cut_in if urgent else self._dialogue.say
        self._orders.append(partial(speak, _checked_text("text", text)))

    def stop(self) -> None:
        """Fade out, and cancel the open request. Tools that have started run to their end."""
        self._orders.append(self._dialogue.stop)

    @property
    def instructions(self) -> str | None:
        """The LLM's role, from the next request on; and PersonaPlex's, if set before any step."""
        return self._instructions

    @instructions.setter
    def instructions(self, text: str | None) -> None:
        self._backend.prompt(self._mind.slot, role=_checked_text("instructions", text or ""))
        self._instructions = text or None
        self._orders.append(partial(self._conduct.instruct, self._instructions))

    @property
    def name(self) -> str | None:
        """With one, it follows a group, and speaks only when it is spoken to."""
        return self._conduct.attention.manner.name

    @name.setter
    def name(self, name: str | None) -> None:
        self._change(name=name)

    @property
    def listening(self) -> Listening:
        """`patient` sits out pauses. `hold` is silent until it is next spoken to."""
        return self._conduct.attention.manner.listening

    @listening.setter
    def listening(self, how: Listening) -> None:
        self._change(listening=how)

    @property
    def backchannels(self) -> bool:
        return self._conduct.attention.manner.backchannels

    @backchannels.setter
    def backchannels(self, allowed: bool) -> None:
        self._change(backchannels=allowed)

    @property
    def speak_up(self) -> str | None:
        """When it should cut in on the user. The LLM checks each sentence against this."""
        return self._conduct.attention.manner.speak_up

    @speak_up.setter
    def speak_up(self, instruction: str | None) -> None:
        self._change(speak_up=instruction)

    @property
    def history(self) -> list[dict[str, Any]]:
        """A copy of the turns as they were heard, and of tool calls, as OpenAI chat messages."""
        with self._changing:
            return copy.deepcopy(self._dialogue.history.messages)

    @property
    def idle(self) -> bool:
        """The model is silent, and no speech, order or tool is waiting to be dealt with."""
        busy = self._orders or self._dialogue.requests.tools_are_running or not self._conduct.idle
        return self._dialogue.action == Action.SILENCE and self._ears.idle and not busy

    def close(self) -> None:
        """Cancel this conversation's background work, and give up its place in the batch."""
        self._mailbox.cancel_all()
        self._backend.leave(self._mind.slot)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _now(self) -> float:
        return self._ticks * TICK_S

    @property
    def _can_speak_up(self) -> bool:
        """The lookout's requests are guesses too."""
        return self._router.takes_guesses and self._router.services.can_judge

    def _change(self, **settings: Any) -> None:
        self._check(Manner(**settings))
        with self._changing:
            self._conduct.attention.change(**settings)

    def _check(self, manner: Manner) -> None:
        if manner.name and not self._mind.attends:
            raise DuplexError(
                "this model has no reader, so it cannot tell who is spoken to. "
                "Leave out the name, or use `mini`."
            )
        if (manner.speak_up or manner.listening != "normal") and not self._mind.steers:
            raise DuplexError("this model takes no orders about its turns. Add --floor mini.")
        if manner.speak_up and not self._can_speak_up:
            raise DuplexError(
                "speaking up needs an LLM to judge what is said. Give --llm a model or a URL."
            )

    def _finish_jobs(self) -> None:
        self._post()
        results = self._mailbox.finish_all()
        for job, result in results:
            if isinstance(job, Prime) and result.error:
                raise DuplexError(result.error)
        self._receive(results)

    def _step(self, heard: Audio, loop: asyncio.AbstractEventLoop | None) -> tuple[Audio, Event]:
        self._router.users_loop = loop
        return tick(self._backend, {self: heard})[self]

    def _perceive(self, heard: Audio) -> Observation:
        """The first of a tick's three parts. The networks run between them."""
        dialogue, ears, conduct = self._dialogue, self._ears, self._conduct
        self._ticks += 1
        results = self._mailbox.collect(self._now)  # It may wait for a tool that reads history.
        with self._changing:
            self._errors = self._receive(results)
            conduct.attention.can_speak_up = self._can_speak_up
            self._user_text, self._overheard = conduct.listen()
            overlaps_count = self._mind.takes_floor and not conduct.insists
            pending = dialogue.words_to_consider(ears.recognising, overlaps_count)
        words = word_features(*pending) if pending else None
        return self._mind.perceive(
            heard,
            self._sounding,
            dialogue.action,
            dialogue.status,
            words,
            ears.last_words,
            conduct.attention.may_backchannel,
        )

    def _choose(self, observation: Observation, chances: Prediction) -> Sound:
        with self._changing:
            sound = self._act(
                observation, self._mind.decide(observation, chances, self._conduct.stance)
            )
            self._manage_requests()
        self._post()
        return sound

    def _conclude(self, sound: Sound) -> tuple[Audio, Event]:
        with self._changing:
            self._sounding = self._dialogue.settle(sound)
        return sound.audio.copy(), self._event()

    def _act(self, observation: Observation, decision: Decision) -> Sound:
        dialogue, ears = self._dialogue, self._ears
        overlapping = dialogue.action == Action.SPEAK
        ears.hear(observation.user, decision.user_is_speaking, overlapping, decision.is_far)

        given_way, fading, self._delegated = self._conduct.give_way(), None, False
        goes_on = decision.action == Action.SPEAK and dialogue.status == Status.REPLYING
        if dialogue.action == Action.SPEAK and not goes_on:
            fading = dialogue.yield_floor()
        elif observation.words:
            self._delegated = decision.delegate
            fading = dialogue.respond(decision.move, decision.delegate)
        elif dialogue.action != Action.SPEAK and decision.action == Action.SPEAK:
            ears.end_utterance()
            dialogue.take_floor(words_are_late=ears.recognising)
        elif dialogue.action == Action.SILENCE and decision.action == Action.BACKCHANNEL:
            dialogue.backchannel()
        fadings = [given_way, fading, self._conduct.speak_up()]
        while self._orders:
            fadings.append(self._orders.popleft()())
        user_has_more = ears.busy and not ears.sounds_distant
        return next(filter(None, fadings), None) or dialogue.play(user_has_more)

    def _manage_requests(self) -> None:
        dialogue, ears = self._dialogue, self._ears
        if dialogue.action != Action.SPEAK and self._router.takes_guesses:
            turn, context = dialogue.turn_with(ears.guess.text if ears.guess else "")
            is_due = ears.last_words and self.listening != "hold"
            likely = is_due and self._mind.would_delegate(turn, context)
            dialogue.requests.guess(turn if likely else "")
        if self.idle and not dialogue.was_interrupted and dialogue.history.make_room():
            dialogue.requests.prime()  # now, while nobody is waiting
        dialogue.hurry()
        dialogue.requests.tick(may_call_tools=dialogue.is_replying and ears.surely_over)
        dialogue.advance()

    def _receive(self, results: list[tuple[Job, Result]]) -> list[str]:
        """Returns what went wrong, but for the requests, which keep their own notes."""
        errors = []
        for job, result in results:
            is_for_conduct = self._conduct.receive(job, result)
            if isinstance(job, Ask | Call) and not is_for_conduct:
                self._dialogue.requests.receive(job, result)
                continue
            errors += [result.error] if result.error else []
            if isinstance(job, Transcribe):
                self._ears.receive(job, result)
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
        crashes = self._router.services.worker.crashes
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
            overheard=self._overheard,
            settings=self._conduct.take_changes(),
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
