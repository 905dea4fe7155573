"""Who has the floor, and which reply is being said. Pure: decisions in, commands and sound out.

The model decides when to start, stop, delegate, repeat and resume. This only carries that out.
"""

import random

from sentencepiece import SentencePieceProcessor

from duplexlm._clock import ticks
from duplexlm.dialogue.phrase import Phrase, Sound
from duplexlm.dialogue.reply import Clause, Reply
from duplexlm.dialogue.requests import Request
from duplexlm.dialogue.stock import Stock
from duplexlm.dialogue.turns import Turns, clauses_of
from duplexlm.jobs import Command, Draft, Render, Result, ToolSchema
from duplexlm.model.drafts import Move
from duplexlm.model.lm import Action, Status
from duplexlm.model.words import Context, word_features

_FILLER_AFTER = ticks(0.88)  # Each phrase also ends in up to 0.35 s of silence.
_LONGEST_HOLD = ticks(2.4)
_NOTHING_TO_REPEAT = "I have not said anything yet."


class Dialogue(Turns):
    def __init__(
        self,
        commands: list[Command],
        tokenizer: SentencePieceProcessor,
        seed: int,
        tools: tuple[ToolSchema, ...] = (),
        streams: bool = False,
        language: str = "en",
    ) -> None:
        super().__init__(commands, tools, language)
        self._commands, self._tokenizer, self._seeds = commands, tokenizer, random.Random(seed)
        self._voice_seed, self._streams = self._seeds.getrandbits(32), streams
        self._stock = Stock(commands, self._seeds, self._voice_seed)
        self._interjection: Phrase | None = None
        self._reply = self._new_reply()
        self._last_said: Reply | None = None  # for "say that again"
        self._set_aside: Reply | None = None  # for "go on"
        self._to_say: list[Clause] = []
        self._has_led_in = False
        self._silent = self._held = 0

    @property
    def upcoming(self) -> Sound:
        if self._interjection:
            return self._interjection.upcoming
        return (
            self._reply.phrases[0].upcoming if self.is_replying and self._reply.ready else Sound()
        )

    def say(self, text: str) -> None:
        self._to_say += [Clause(clause, "say") for clause in clauses_of(text)]
        self._take_orders()

    def give_way(self) -> Sound | None:
        fading = self._fade() if self.action != Action.SILENCE else None
        self._put_aside()
        self._to_say, self._interrupted, self._told_to_stop = [], False, self._needs_response
        return fading

    def take_floor(self, words_are_late: bool) -> None:
        """An opener sounds at once, unless it is only going on after a stop for nothing."""
        self.action, self._needs_response = Action.SPEAK, True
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
        self._interrupted, self._must_delegate, self._silent = self._has_reply, False, 0
        return fading

    def respond(self, move: Move, delegate: bool) -> Sound | None:
        fading = super().respond(move, delegate)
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
        reply = self._reply
        held = user_has_more and reply.answer_is_next and self._held < _LONGEST_HOLD
        self._held += held and self.has_floor
        if not self._interjection:
            if not self.has_floor:
                self.action, self._silent = Action.SILENCE, 0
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
    def _has_reply(self) -> bool:
        return not self._reply.finished

    @property
    def _is_busy(self) -> bool:
        return bool(self._interjection) or self._has_reply

    def _carry_out(self, move: Move, delegate: bool, turn: str, context: Context) -> None:
        # "Thanks" or "hello?" before an answer has begun is more of the turn that was delegated.
        waiting = self._reply.request and not self._reply.finished
        adds_to_request = move == Move.REPLY and waiting and not self._reply.answer_has_begun
        if delegate or adds_to_request or (move == Move.RESUME and not self._set_aside):
            self._replace_reply(self.requests.ask())
            self._has_led_in = not turn  # It was ordered to answer, and nobody is waiting.
        elif move == Move.RESUME and self._set_aside:
            self._reply, self._set_aside = self._set_aside, None
        elif move == Move.REPEAT and (again := self._reply if waiting else self._last_said):
            self._put_aside()
            self._reply, self._set_aside = again, None
            again.rewind()
        else:
            self._put_aside()
            if move == Move.REPEAT:
                self._reply.add([Clause(self._phrase(_NOTHING_TO_REPEAT), "model")])
            elif move == Move.REPLY:
                draft = Draft(
                    Status.DRAFT_REPLY, word_features(turn, context), self._seeds.getrandbits(32)
                )
                self._reply.add([Clause(draft, "model")])
        self._reply.advance()

    def _new_reply(self, request: Request | None = None) -> Reply:
        return Reply(self._commands, self._voice_seed, self._streams, request, self.language)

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
