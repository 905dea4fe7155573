"""Who has the floor, which words of the user's wait for a response, and what was said."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto

from duplexlm._clock import ticks
from duplexlm._errors import DuplexError, PromptError
from duplexlm.dialogue.clauses import ClauseSplitter
from duplexlm.dialogue.event import Note
from duplexlm.dialogue.phrase import Sound
from duplexlm.dialogue.requests import Requests
from duplexlm.jobs import Job, Render, Result
from duplexlm.llm.prose import Prose
from duplexlm.model.features import Context, Meaning, WordFeatures, joint_meaning, word_features
from duplexlm.model.moves import Move
from duplexlm.model.policy_config import PolicyConfig
from duplexlm.model.streams import Action, Status

# A longer turn enters the history in lines, so that a window can be cut from it.
_TURN_WORDS = 1000
_LONG_TURN_WORDS = 50
_NUDGE = "(The user has not spoken. Say something to them.)"


class _Response(Enum):
    """The agent has the floor, but has yet to respond to the user's words."""

    OWN_CHOICE = auto()
    DELEGATE = auto()  # on a client's order
    WITHHELD = auto()  # It was told to stop meanwhile.


class Dialogue(ABC):
    """It carries out the policy's commands. A subclass turns the reply into sound."""

    def __init__(self, requests: Requests, config: PolicyConfig) -> None:
        self.action, self.was_interrupted = Action.SILENCE, False
        self.requests, self.history, self.language = requests, requests.history, requests.language
        self.interruption: Note | None = None  # for the caller to take
        self.answers_first = False  # It says nothing of its own before an answer that is in time.
        self.talks_during_tools, self.speed = True, 1.0
        self.speakers: Sequence[str] = ()
        self.speaker = ""
        self._config, self._held = config, 0
        self._turn: list[tuple[str, Meaning]] = []
        self._to_say: list[str] = []  # clauses
        self._due: _Response | None = None
        self._passed_over = False  # The latest words were not for it, or were only an order.

    def set_speed(self, speed: float) -> None:
        if speed != self.speed:
            raise DuplexError("this model sets its own pace. Leave out the speed, or use `mini`.")

    def set_speaker(self, name: str) -> None:
        known = f"Choose one of {', '.join(self.speakers)}" if self.speakers else "It has only one"
        raise PromptError(f"no such voice. {known}.")

    def words_to_consider(
        self, more_are_coming: bool, overlaps_count: bool = True
    ) -> tuple[str, Context] | None:
        """The user's words, once the model has the floor and has yet to respond to them."""
        if self._due:
            return None if more_are_coming else self.turn_with("")
        overlapped = self._turn and self.has_floor and overlaps_count
        return (self.turn_with("")[0], "overlap") if overlapped else None

    def meaning_with(self, more_words: str, meaning: Meaning = ()) -> Meaning:
        return joint_meaning([*self._turn, (more_words, meaning)])

    def turn_with(self, more_words: str) -> tuple[str, Context]:
        words = " ".join([*(text for text, _ in self._turn), more_words]).split()
        return " ".join(words), "interruption" if self.was_interrupted else "turn"

    def add_user_words(self, text: str, meaning: Meaning = ()) -> None:
        if len(self.turn_with(text)[0].split()) > _TURN_WORDS:
            self.overhear("")
        self._turn.append((text, meaning))
        self._passed_over = False
        if not self.has_floor and len((turn := self.turn_with("")[0]).split()) > _LONG_TURN_WORDS:
            self.requests.prime(turn)

    def pass_over(self, orders: str) -> None:
        """The latest words want no answer. The LLM learns of any orders with the next turn."""
        self.history.defer(orders)
        self._passed_over = True

    def overhear(self, text: str) -> None:
        """The LLM will know these words, and any that were waiting, but is not asked about them."""
        for line in (self.turn_with("")[0], text):
            self.history.add("user", line)
        self._turn = []
        self.requests.prime()

    def cut_in(self, text: str) -> Sound | None:
        """Say this at once, whatever the user is doing. Returns any frame that fades out."""
        fading = self.give_way()
        self.history.add("user", self.turn_with("")[0])
        self._turn, self._due = [], None
        self.say(text)
        return fading

    def stop(self) -> Sound | None:
        """On the user's order. Returns the frame that fades out, if it has the floor."""
        fading = self.give_way()
        self.requests.cancel()
        return fading

    def drop_user_words(self) -> None:
        self._turn = []

    def answer_on_order(self, follows_speech: bool) -> None:
        """Delegate whatever has been said, without waiting for the model to choose that."""
        if self.is_replying:
            return
        if follows_speech or self._turn:
            self.take_floor(words_are_late=True, opens=not self.answers_first)
        self.action, self._due = Action.SPEAK, _Response.DELEGATE

    def say(self, text: str) -> None:
        """On the user's order. It waits while a turn of the user's is being dealt with."""
        self._to_say += ClauseSplitter().add(Prose().add(text, last=True), last=True)

    def take_floor(self, words_are_late: bool, opens: bool = True) -> None:
        """It `opens` with a word of its own, unless it is going on after a stop for nothing."""
        resumes = self.was_interrupted and not words_are_late and not self._turn
        self.action, self._due = Action.SPEAK, self._due or _Response.OWN_CHOICE
        self._begin_turn(resumes, opens)

    def yield_floor(self) -> Sound | None:
        """Returns any frame that fades out."""
        fading = self._fade()
        self.was_interrupted = self._can_resume
        self.action, self._due = Action.SILENCE, None
        return fading

    def give_way(self) -> Sound | None:
        """Set the reply aside for "go on". Returns any frame that fades out."""
        fading = self._fade() if self.action != Action.SILENCE else None
        self._to_say, self.was_interrupted = [], False
        self._due = self._due and _Response.WITHHELD
        self._put_aside()
        return fading

    def respond(self, move: Move, delegate: bool) -> Sound | None:
        """To the user's words. Returns a frame that fades out, if they cut a reply short."""
        turn, context = self.turn_with("")
        features, self._turn = word_features(turn, context, self.meaning_with("")), []
        ordered = self._due == _Response.DELEGATE
        if self._passed_over and not turn:
            move, delegate = Move.PASS, False
        if self._due == _Response.WITHHELD:
            move, delegate = Move.STOP, False
        delegate |= ordered
        goes_on = not delegate and (move == Move.PASS or (move == Move.RESUME and self._has_reply))
        fading = self._fade() if not goes_on and self.is_replying else None
        self._due, self.was_interrupted, self._passed_over = None, False, False
        if goes_on:
            self.history.defer(turn)
        else:
            unasked = ordered and not turn and not self.history.awaits_answer
            self.history.add("user", _NUDGE if unasked else turn)
            self._carry_out(move, delegate, turn, features)
        self.requests.guess("")
        return fading

    @property
    def jobs(self) -> list[Job]:
        return self.requests.jobs

    @property
    def status(self) -> Status:
        if not self.has_floor:
            return Status.INTERRUPTED if self.was_interrupted else Status.NO_REPLY
        return Status.REPLYING if self._due or self._is_busy else Status.NO_REPLY

    @property
    def has_words(self) -> bool:
        """Of the user's, that it has yet to respond to."""
        return bool(self._turn)

    @property
    def has_asked(self) -> bool:
        """Its reply is over, and ended with a question."""
        is_over = not self._has_reply and not self.was_interrupted
        return is_over and self.history.latest_reply.endswith(("?", "？", "؟"))

    @property
    def is_replying(self) -> bool:
        return self.has_floor and not self._due and self._has_reply

    @property
    def upcoming(self) -> Sound:
        """What `play` will most likely give."""
        return Sound()

    def settle(self, sound: Sound) -> Sound:
        """Learn what the networks made of the frame that `play` gave."""
        return sound

    def receive(self, job: Render, result: Result) -> None:  # noqa: B027
        """Take a phrase that the background has rendered."""

    @property
    @abstractmethod
    def awaits_answer(self) -> bool:
        """It has asked the LLM, and has yet to say the first word of the answer."""

    @abstractmethod
    def backchannel(self) -> None: ...

    @abstractmethod
    def advance(self) -> None:
        """Take in the answer's new words."""

    @abstractmethod
    def hurry(self) -> None:
        """Once a tick: take words that the LLM is slow to make a clause of."""

    @abstractmethod
    def play(self, user_has_more: bool = False) -> Sound:
        """The next frame. An answer does not begin while `user_has_more`, which may correct it."""

    @property
    @abstractmethod
    def _has_reply(self) -> bool: ...

    @property
    @abstractmethod
    def _is_busy(self) -> bool: ...

    @abstractmethod
    def _begin_turn(self, resumes: bool, opens: bool) -> None: ...

    @abstractmethod
    def _put_aside(self) -> None: ...

    @abstractmethod
    def _fade(self) -> Sound | None: ...

    @abstractmethod
    def _carry_out(self, move: Move, delegate: bool, turn: str, features: WordFeatures) -> None: ...

    @property
    def has_floor(self) -> bool:
        return self.action == Action.SPEAK

    @property
    def _can_resume(self) -> bool:
        return self._has_reply

    @property
    def _stays_silent(self) -> bool:
        return self._due == _Response.WITHHELD

    def _take_orders(self) -> list[str]:
        """The clauses that it was told to say, once no turn of the user's is in their way."""
        if self._due or self.was_interrupted:
            return []
        clauses, self._to_say = self._to_say, []
        return clauses

    def _holds_answer(self, user_has_more: bool) -> bool:
        """For words that may correct the request, but not for ever."""
        holds = user_has_more and self._held < ticks(self._config.hold_answer_s)
        self._held += holds and self.has_floor
        return holds
