"""The dialogue of `mini`, whose replies are rendered clause by clause by a voice."""

import random
from collections import deque
from collections.abc import Sequence
from typing import get_args

from sentencepiece import SentencePieceProcessor

from duplexlm._clock import ticks
from duplexlm._language import fixed_phrase
from duplexlm.dialogue.dialogue import Dialogue
from duplexlm.dialogue.phrase import Phrase, Sound
from duplexlm.dialogue.reply import Clause, Reply
from duplexlm.dialogue.requests import Request, Requests
from duplexlm.jobs import Draft, Job, Render, Result
from duplexlm.model.features import WordFeatures
from duplexlm.model.moves import SPEED_MOVES, Move, StockKind, fitted_prompt, stock_prompt
from duplexlm.model.policy_config import PolicyConfig
from duplexlm.model.streams import Action, Status
from duplexlm.tts.speech import FASTEST, SLOWEST

_REMEMBERED = 3  # phrases of each kind, which it tries not to say again
_SPEED_STEP = 1.25
_WORDING = ticks(0.24)  # that a fitted lead-in may take, after which any will do


class _PreparedPhrases:
    """The model's phrases that must sound at once, and so are worded and rendered beforehand."""

    def __init__(self, seeds: random.Random, voice_seed: int, speaker: str) -> None:
        self._seeds, self._voice_seed = seeds, voice_seed
        self._manner = {"speed": 1.0, "speaker": speaker}
        self._phrases: dict[StockKind, Phrase] = {}
        self._lately = {kind: deque[str](maxlen=_REMEMBERED) for kind in get_args(StockKind)}
        self.refill()

    @property
    def phrases(self) -> list[Phrase]:
        return list(self._phrases.values())

    def refill(self, *kinds: StockKind) -> None:
        for kind in kinds or get_args(StockKind):
            if kind not in self._phrases:
                seed, lately = self._seeds.getrandbits(32), tuple(self._lately[kind])
                draft = Draft(*stock_prompt(kind), seed, lately)
                self._phrases[kind] = Phrase(draft, self._voice_seed, "model")
                self._phrases[kind].request(**self._manner)

    def change(self, **manner: object) -> None:
        if self._manner | manner != self._manner:
            self._manner, self._phrases = self._manner | manner, {}
            self.refill()

    def take(self, kind: StockKind) -> Phrase | None:
        if kind not in self._phrases or not self._phrases[kind].rendered:
            return None
        phrase = self._phrases.pop(kind)
        self._lately[kind].append(" ".join(phrase.words_to_come))
        return None if phrase.finished else phrase


class SynthesisedDialogue(Dialogue):
    def __init__(
        self,
        requests: Requests,
        config: PolicyConfig,
        tokenizer: SentencePieceProcessor,
        seed: int,
        streams: bool,
        speakers: Sequence[str] = (),
    ) -> None:
        """It begins as the first of any `speakers`."""
        super().__init__(requests, config)
        self.speakers, self.speaker = speakers, next(iter(speakers), "")
        self._tokenizer, self._seeds = tokenizer, random.Random(seed)
        self._voice_seed, self._streams = self._seeds.getrandbits(32), streams
        self._prepared = _PreparedPhrases(self._seeds, self._voice_seed, self.speaker)
        self._interjection: Phrase | None = None
        self._reply = self._new_reply()
        self._last_said: Reply | None = None  # for "say that again"
        self._set_aside: Reply | None = None  # for "go on"
        self._has_led_in = self.fits_lead_ins = False
        self._to_fit: tuple[Status, WordFeatures] | None = None
        self._fitting_for, self._fitted_lately = 0, deque[str](maxlen=2)
        self._fitted: Phrase | None = None
        self._silent, self._usual_speed = 0, self.speed

    @property
    def upcoming(self) -> Sound:
        if self._interjection:
            return self._interjection.upcoming
        return (
            self._reply.phrases[0].upcoming if self.is_replying and self._reply.ready else Sound()
        )

    @property
    def awaits_answer(self) -> bool:
        reply = self._reply
        return bool(reply.request) and not reply.finished and not reply.answer_has_begun

    @property
    def jobs(self) -> list[Job]:
        return [*(phrase.job for phrase in self._phrases if phrase.requested), *super().jobs]

    def say(self, text: str) -> None:
        super().say(text)
        self._say_orders()

    def set_speed(self, speed: float) -> None:
        self._usual_speed = speed
        self._speak_at(speed)

    def set_speaker(self, name: str) -> None:
        if name not in self.speakers:
            return super().set_speaker(name)
        if name != self.speaker:
            self.speaker = name
            self._prepared.change(speaker=name)
            self._reply.change_speaker(name)

    def backchannel(self) -> None:
        self._interjection = self._prepared.take("backchannel")
        if self._interjection:
            self.action = Action.BACKCHANNEL

    def yield_floor(self) -> Sound | None:
        self._silent = 0
        return super().yield_floor()

    def respond(self, move: Move, delegate: bool) -> Sound | None:
        fading = super().respond(move, delegate)
        self._say_orders()
        return fading

    def receive(self, job: Render, result: Result) -> None:
        for phrase in self._phrases:
            if phrase.job is job:
                phrase.set_speech(result.speech, self._tokenizer)
        self.advance()

    def advance(self) -> None:
        self._reply.advance()

    def hurry(self) -> None:
        self._reply.hurry(self._interjection.frames_left if self._interjection else 0)

    def play(self, user_has_more: bool = False) -> Sound:
        reply = self._reply
        held = self._holds_answer(user_has_more and reply.answer_is_next)
        if not self._interjection:
            if not self.has_floor:
                self.action, self._silent = Action.SILENCE, 0
                self._prepared.refill()  # Not sooner, or it would hold up the reply.
                return Sound()
            if reply.ready and not held and not self._due:
                sound, words = reply.play()
                self.history.add("assistant", words)
                self._silent, self._has_led_in, self._last_said = 0, True, reply
                return sound
            if self._due or not user_has_more:
                self._interjection = self._something_to_fill_the_wait()
        if not self._interjection:
            self._silent += 1
            return Sound()
        sound, _ = self._interjection.play()
        self._interjection = None if self._interjection.finished else self._interjection
        self._silent = 0
        return sound

    @property
    def _phrases(self) -> list[Phrase]:
        aside = self._set_aside.phrases if self._set_aside else []
        own = filter(None, (*self._prepared.phrases, self._fitted))
        return [*self._reply.phrases, *own, *aside]

    @property
    def _has_reply(self) -> bool:
        return not self._reply.finished

    @property
    def _is_busy(self) -> bool:
        return bool(self._interjection) or self._has_reply

    def _carry_out(self, move: Move, delegate: bool, turn: str, features: WordFeatures) -> None:
        is_asking = self._reply.request and not self._reply.finished
        if delegate or (move == Move.RESUME and not self._set_aside):
            self._replace_reply(self.requests.ask())
            self._has_led_in = not turn  # It was ordered to answer, and nobody is waiting.
            fits = turn and self.fits_lead_ins and self.answers_first
            self._to_fit = fitted_prompt(turn, features.meaning) if fits else None
        elif move in SPEED_MOVES:
            self._change_speed(move)
        elif move == Move.RESUME and self._set_aside:
            self._reply, self._set_aside = self._set_aside, None
        elif move == Move.REPEAT and (again := self._reply if is_asking else self._last_said):
            self._put_aside()
            self._reply, self._set_aside = again, None
            again.rewind(self.speaker)
        else:
            self._put_aside()
            if move == Move.REPEAT:
                self._reply.add([Clause(fixed_phrase("nothing_said", self.language), "model")])
            elif move == Move.REPLY:
                draft = Draft(Status.DRAFT_REPLY, features, self._seeds.getrandbits(32))
                self._reply.add([Clause(draft, "model")])
        self._reply.advance()

    def _change_speed(self, move: Move) -> None:
        """It goes on at that speed. Who asks for slower speech has likely missed the last reply."""
        steps = {Move.SLOWER: self.speed / _SPEED_STEP, Move.FASTER: self.speed * _SPEED_STEP}
        self._speak_at(min(max(round(steps.get(move, self._usual_speed), 3), SLOWEST), FASTEST))
        for reply in filter(None, (self._reply, self._set_aside)):
            reply.render_again()
        if self._has_reply:
            return
        if move == Move.SLOWER and self._last_said and self._last_said is not self._set_aside:
            self._reply = self._last_said
            self._reply.rewind(self.speaker)
        else:
            self._reply = self._new_reply()
            self._reply.add([Clause(fixed_phrase("new_speed", self.language), "model")])

    def _speak_at(self, speed: float) -> None:
        self.speed = speed
        self._prepared.change(speed=speed)
        for reply in filter(None, (self._reply, self._last_said, self._set_aside)):
            reply.speed = speed

    def _new_reply(self, request: Request | None = None) -> Reply:
        return Reply(self._voice_seed, self._streams, request, self.speed, self.speaker)

    def _replace_reply(self, request: Request) -> None:
        self._reply, self._set_aside, self._last_said = self._new_reply(request), None, None
        self._has_led_in, self._held, self._fitted = False, 0, None

    def _put_aside(self) -> None:
        if not self._reply.finished:
            self._set_aside = self._reply
        self._reply = self._new_reply()

    def _begin_turn(self, resumes: bool, opens: bool) -> None:
        if opens and not resumes and not self._interjection:
            self._interjection = self._prepared.take("opener")

    def _say_orders(self) -> None:
        if clauses := self._take_orders():
            if self._reply.finished:
                self._reply = self._new_reply()
            self._reply.add(Clause(text, "say") for text in clauses)
            self._reply.advance()
            self.action = Action.SPEAK

    def _fade(self) -> Sound:
        if self.is_replying:
            self.interruption = self._reply.interruption
        interjection, self._interjection = self._interjection, None
        if interjection:
            return interjection.interrupt()
        return self._reply.interrupt() if self.is_replying else Sound()

    def _something_to_fill_the_wait(self) -> Phrase | None:
        if self._stays_silent or (self.requests.tools_are_running and not self.talks_during_tools):
            return None
        reply, config = self._reply, self._config
        is_asking = self.is_replying and reply.request is not None
        if is_asking and not self._has_led_in and not reply.is_about_to_speak:
            wait = ticks(config.answer_wait_s) * self.answers_first
            due_in = wait - max(self._silent, self.requests.expected_wait)
            is_worded = due_in > _WORDING or self._word_lead_in()
            if due_in <= 0 and is_worded:
                self._has_led_in = True
                return self._take_fitted() or self._prepared.take("lead-in")
        is_stalled = self._due or (is_asking and not reply.is_about_to_speak)
        if is_stalled and self._silent >= ticks(config.filler_after_s):
            filler = self._prepared.take("filler")
            self._prepared.refill("filler")
            return filler
        return None

    def _word_lead_in(self) -> bool:
        """Only once one is likely, since it takes the worker's time. Returns whether to go on."""
        if self._to_fit:
            seed, lately = self._seeds.getrandbits(32), tuple(self._fitted_lately)
            draft = Draft(*self._to_fit, seed, lately)
            self._fitted = Phrase(draft, self._voice_seed, "model")
            self._fitted.request(speed=self.speed, speaker=self.speaker)
            self._to_fit, self._fitting_for = None, 0
        self._fitting_for += 1
        return not self._fitted or self._fitted.rendered or self._fitting_for > _WORDING

    def _take_fitted(self) -> Phrase | None:
        fitted, self._fitted = self._fitted, None
        if not fitted or not fitted.frames_left:
            return None
        if (text := " ".join(fitted.words_to_come)) in self._fitted_lately:
            return None
        self._fitted_lately.append(text)
        return fitted
