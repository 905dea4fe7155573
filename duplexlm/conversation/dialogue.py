"""Who has the floor, and which reply is being said. Pure: decisions in, commands and sound out.

The model decides when to start, stop, delegate, repeat and resume. This only carries that out.
"""

import random

from sentencepiece import SentencePieceProcessor

from duplexlm._clock import ticks
from duplexlm.background.jobs import Command, Draft, Render, Result, ToolSchema
from duplexlm.conversation.clauses import ClauseSplitter
from duplexlm.conversation.event import Note
from duplexlm.conversation.history import History
from duplexlm.conversation.phrase import Phrase, Sound
from duplexlm.conversation.reply import Clause, Reply
from duplexlm.conversation.requests import Request, Requests
from duplexlm.conversation.stock import Stock
from duplexlm.model.drafts import Move
from duplexlm.model.lm import Action, Status
from duplexlm.model.words import Context, word_features
from duplexlm.voice.prose import Prose

_TURN_WORDS = 2000  # A quarter of an hour. More would overflow a small LLM's context.
_FILLER_AFTER = ticks(0.88)  # Each phrase also ends in up to 0.35 s of silence.
_LONGEST_HOLD = ticks(2.4)
_NOTHING_TO_REPEAT = "I have not said anything yet."
_NUDGE = "(The user has not spoken. Say something to them.)"


class Dialogue:
    def __init__(
        self,
        commands: list[Command],
        tokenizer: SentencePieceProcessor,
        seed: int,
        tools: tuple[ToolSchema, ...] = (),
        streams: bool = False,
    ) -> None:
        self._commands, self._tokenizer, self._seeds = commands, tokenizer, random.Random(seed)
        self._voice_seed, self._streams = self._seeds.getrandbits(32), streams
        self.action = Action.SILENCE
        self.history = History()
        self.requests = Requests(commands, self.history, tools)
        self.interruption: Note | None = None  # for the caller to take
        self._stock = Stock(commands, self._seeds, self._voice_seed)
        self._interjection: Phrase | None = None
        self._reply = self._new_reply()
        self._last_said: Reply | None = None  # for "say that again"
        self._set_aside: Reply | None = None  # for "go on"
        self._turn: list[str] = []
        self._to_say: list[Clause] = []
        self._needs_response = False  # It has the floor, but has not yet considered the words.
        self._interrupted = self._told_to_stop = self._has_led_in = False
        self._silent = self._held = 0
        self._must_delegate = False
        self.talks_during_tools = True

    def words_to_consider(
        self, more_are_coming: bool, overlaps_count: bool = True
    ) -> tuple[str, Context] | None:
        """The user's words, once the model has the floor and has yet to respond to them."""
        if self._needs_response:
            return None if more_are_coming else self.turn_with("")
        overlapped = self._turn and self._has_floor and overlaps_count
        return (self.turn_with("")[0], "overlap") if overlapped else None

    def turn_with(self, more_words: str) -> tuple[str, Context]:
        words = " ".join([*self._turn, more_words]).split()[-_TURN_WORDS:]
        return " ".join(words), "interruption" if self._interrupted else "turn"

    @property
    def status(self) -> Status:
        if not self._has_floor:
            return Status.INTERRUPTED if self._interrupted else Status.NO_REPLY
        busy = self._needs_response or self._interjection or not self._reply.finished
        return Status.REPLYING if busy else Status.NO_REPLY

    @property
    def is_replying(self) -> bool:
        return self._has_floor and not self._needs_response and not self._reply.finished

    @property
    def upcoming(self) -> Sound:
        """What `play` will most likely give."""
        if self._interjection:
            return self._interjection.upcoming
        return (
            self._reply.phrases[0].upcoming if self.is_replying and self._reply.ready else Sound()
        )

    def say(self, text: str) -> None:
        """On the user's order. It waits while a turn of the user's is being dealt with."""
        clauses = ClauseSplitter().add(Prose().add(text, last=True), last=True)
        self._to_say += [Clause(clause, "say") for clause in clauses]
        self._take_orders()

    def stop(self) -> Sound | None:
        """On the user's order. Returns the frame that fades out, if it has the floor."""
        fading = self._fade() if self.action != Action.SILENCE else None
        self.requests.cancel()
        self._put_aside()
        self._to_say, self._interrupted, self._told_to_stop = [], False, self._needs_response
        return fading

    def add_user_words(self, text: str) -> None:
        self._turn.append(text)

    def drop_user_words(self) -> None:
        self._turn = []

    def answer_on_order(self, follows_speech: bool) -> None:
        """Delegate whatever has been said, without waiting for the model to choose that."""
        if self.is_replying:
            return
        if follows_speech or self._turn:
            self.take_floor(words_are_late=True)
        self.action, self._needs_response, self._silent = Action.SPEAK, True, 0
        self._must_delegate, self._told_to_stop = True, False

    def take_floor(self, words_are_late: bool) -> None:
        """An opener sounds at once, unless it is only going on after a stop for nothing."""
        self.action, self._needs_response, self._silent = Action.SPEAK, True, 0
        resumes = self._interrupted and not words_are_late and not self._turn
        if not resumes and not self._interjection:
            self._interjection = self._stock.take("opener")

    def backchannel(self) -> None:
        self._interjection = self._stock.take("backchannel")
        if self._interjection:
            self.action = Action.BACKCHANNEL

    def yield_floor(self) -> Sound:
        fading = self._fade()
        self.action, self._needs_response, self._told_to_stop = Action.SILENCE, False, False
        self._interrupted, self._must_delegate = not self._reply.finished, False
        return fading

    def respond(self, move: Move, delegate: bool) -> Sound | None:
        """To the user's words. Returns a frame that fades out, if they cut a reply short."""
        (turn, context), self._turn = self.turn_with(""), []
        ordered, self._must_delegate = self._must_delegate and not self._told_to_stop, False
        if self._told_to_stop:
            move, delegate = Move.STOP, False
        delegate |= ordered
        goes_on = not delegate and (
            move == Move.PASS or (move == Move.RESUME and not self._reply.finished)
        )
        fading = self._fade() if not goes_on and self.is_replying else None
        self._needs_response = self._interrupted = self._told_to_stop = False
        if not goes_on:
            unasked = ordered and not turn and not self.history.awaits_answer
            self.history.add("user", _NUDGE if unasked else turn)
            self._carry_out(move, delegate, word_features(turn, context))
            self._has_led_in |= ordered and not turn
        self.requests.guess("")
        self._take_orders()
        return fading

    def receive(self, job: Render, result: Result) -> None:
        aside = self._set_aside.phrases if self._set_aside else []
        for phrase in (*self._stock.phrases, *self._reply.phrases, *aside):
            if phrase.job is job:
                phrase.set_speech(result.speech, self._tokenizer)
        self.advance()

    def advance(self) -> None:
        self._reply.advance()

    def hurry(self) -> None:
        self._reply.hurry(self._interjection.frames_left if self._interjection else 0)

    def play(self, user_has_more: bool = False) -> Sound:
        """The next frame. An answer does not begin while `user_has_more`, which may correct it."""
        reply = self._reply
        held = user_has_more and reply.answer_is_next and self._held < _LONGEST_HOLD
        self._held += held and self._has_floor
        if not self._interjection:
            if not self._has_floor:
                self.action = Action.SILENCE
                self._stock.refill()  # Not sooner, or it would hold up the reply.
                return Sound()
            if reply.ready and not held and not self._needs_response:
                sound, words = reply.play()
                self.history.add("assistant", words)
                self._silent, self._has_led_in, self._last_said = 0, True, reply
                return sound
            self._interjection = self._something_to_fill_the_wait(at_once=held)
        if not self._interjection:
            self._silent += 1
            return Sound()
        sound, _ = self._interjection.play()
        self._interjection = None if self._interjection.finished else self._interjection
        self._silent = 0
        return sound

    @property
    def _has_floor(self) -> bool:
        return self.action == Action.SPEAK

    def _carry_out(self, move: Move, delegate: bool, features: list[int]) -> None:
        # "Thanks" or "hello?" before an answer has begun is more of the turn that was delegated.
        waiting = self._reply.request and not self._reply.finished
        adds_to_request = move == Move.REPLY and waiting and not self._reply.answer_has_begun
        if delegate or adds_to_request or (move == Move.RESUME and not self._set_aside):
            self._replace_reply(self.requests.ask())
        elif move == Move.RESUME and self._set_aside:
            self._reply, self._set_aside = self._set_aside, None
        elif move == Move.REPEAT and (again := self._reply if waiting else self._last_said):
            self._put_aside()
            self._reply, self._set_aside = again, None
            again.rewind()
        else:
            self._put_aside()
            if move == Move.REPEAT:
                self._reply.add([Clause(_NOTHING_TO_REPEAT, "model")])
            elif move == Move.REPLY:
                draft = Draft(Status.DRAFT_REPLY, features, self._seeds.getrandbits(32))
                self._reply.add([Clause(draft, "model")])
        self._reply.advance()

    def _new_reply(self, request: Request | None = None) -> Reply:
        return Reply(self._commands, self._voice_seed, self._streams, request)

    def _replace_reply(self, request: Request) -> None:
        for stale in filter(None, (self._reply, self._set_aside)):
            stale.drop()
        self._reply, self._set_aside, self._last_said = self._new_reply(request), None, None
        self._has_led_in, self._held = False, 0

    def _put_aside(self) -> None:
        if not self._reply.finished:
            self._set_aside = self._reply
        self._reply = self._new_reply()

    def _take_orders(self) -> None:
        if self._to_say and not self._needs_response and not self._interrupted:
            if self._reply.finished:
                self._reply = self._new_reply()
            self._reply.add(self._to_say)
            self._reply.advance()
            self._to_say, self.action = [], Action.SPEAK

    def _fade(self) -> Sound:
        if self.is_replying:
            self.interruption = self._reply.interruption
        interjection, self._interjection = self._interjection, None
        if interjection:
            return interjection.interrupt()
        return self._reply.interrupt() if self.is_replying else Sound()

    def _something_to_fill_the_wait(self, at_once: bool) -> Phrase | None:
        if self.requests.tools_are_running and not self.talks_during_tools:
            return None
        reply = self._reply
        awaits_answer = self.is_replying and reply.request is not None
        if awaits_answer and not self._has_led_in and (not reply.has_words or at_once):
            self._has_led_in = True
            return self._stock.take("lead-in")
        is_due = self._silent >= _FILLER_AFTER or (at_once and reply.ready)
        if is_due and (awaits_answer or self._needs_response) and not self._told_to_stop:
            filler = self._stock.take("filler")
            self._stock.refill("filler")
            return filler
        return None
