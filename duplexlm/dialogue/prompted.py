"""The dialogue of a Moshi-shaped model, which writes its own text and audio from a cue per step.

Unless it is steered, it only follows what the model says, and feeds it any words that are ordered.
"""

from collections import deque
from dataclasses import dataclass, replace

from sentencepiece import SentencePieceProcessor

from duplexlm._clock import ticks
from duplexlm.dialogue.dialogue import Dialogue
from duplexlm.dialogue.event import Source
from duplexlm.dialogue.phrase import FADE_OUT, Sound
from duplexlm.dialogue.requests import Request, Requests
from duplexlm.model.features import Context, Meaning, WordFeatures
from duplexlm.model.monologue import EPAD, PAD, TokenDecoder
from duplexlm.model.moves import Move
from duplexlm.model.policy_config import PolicyConfig
from duplexlm.model.streams import NOTHING, Action
from duplexlm.runtime.generator import Cue
from duplexlm.tts.speech import NO_PAUSE, gap_after


@dataclass(frozen=True)
class _Word:
    text: str
    source: Source


class PromptedDialogue(Dialogue):
    def __init__(
        self,
        requests: Requests,
        config: PolicyConfig,
        tokenizer: SentencePieceProcessor,
        is_steered: bool,
        has_llm: bool,
    ) -> None:
        super().__init__(requests, config)
        self._own_end, self._fed_end = ticks(config.own_reply_end_s), ticks(config.fed_reply_end_s)
        self._stall, self._lead_in = ticks(config.longest_stall_s), ticks(config.longest_lead_in_s)
        self._tokenizer, self._decoder = tokenizer, TokenDecoder(tokenizer)
        self._is_steered, self._has_llm = is_steered, has_llm
        self._queue, self._fed = deque[_Word](), list[_Word]()
        self._rest = deque[int]()  # of the tokens of the last word fed
        self._request: Request | None = None
        self._free = not is_steered  # to choose its own words
        self._starts = self._is_put_aside = self._just_fed = False
        self._was_hushed = is_steered
        self._quiet = self._since_start = self._stopped = 0
        self._own_words = ""
        self._next_source: Source = "model"

    def words_to_consider(
        self, more_are_coming: bool, overlaps_count: bool = True
    ) -> tuple[str, Context] | None:
        return (
            super().words_to_consider(more_are_coming, overlaps_count) if self._is_steered else None
        )

    def add_user_words(self, text: str, meaning: Meaning = ()) -> None:
        if self._is_steered:
            super().add_user_words(text, meaning)
        else:
            self.history.add("user", text)

    def answer_on_order(self, follows_speech: bool) -> None:
        if self._is_steered:
            super().answer_on_order(follows_speech)
        elif not self.has_floor:
            self._begin()

    def respond(self, move: Move, delegate: bool) -> Sound | None:
        self._is_put_aside &= move != Move.RESUME or delegate
        return super().respond(move, delegate)

    def backchannel(self) -> None:
        self._begin()
        self.action, self._free = Action.BACKCHANNEL, True

    def yield_floor(self) -> Sound | None:
        super().yield_floor()
        self._free = not self._is_steered
        return None

    def advance(self) -> None:
        if request := self._request:
            clauses = request.take_clauses()
            self._queue += [_Word(w, source) for text, source in clauses for w in text.split()]
            self._request = request if request.open else None

    def hurry(self) -> None:
        if self._request:
            self._request.clauses += self._request.splitter.tick(is_first=not self._request.clauses)

    def play(self, user_has_more: bool = False) -> Sound:
        if clauses := self._take_orders():
            if not self._has_fed_reply:
                self._forget()
            self._queue += [_Word(word, "say") for word in " ".join(clauses).split()]
            self._quiet = self._quiet if self.has_floor else self._stall
            self.action, self._stopped = Action.SPEAK, 0
        self._stopped = max(0, self._stopped - 1)
        hushed = self.action == Action.SILENCE if self._is_steered else self._stopped > 0
        gain = None if not hushed else FADE_OUT * (not self._was_hushed)
        self._was_hushed = hushed
        return Sound(
            plan=Cue(text=PAD, hushed=True) if hushed else self._cue(user_has_more), gain=gain
        )

    def settle(self, sound: Sound) -> Sound:
        (token, chosen), cue = sound.tokens, sound.plan
        assert isinstance(cue, Cue)
        source, self._next_source = self._next_source, "model"
        piece = self._decoder.read(PAD if cue.hushed else token)
        self._note_own_words(piece * (source == "model" and not self._just_fed))
        self._just_fed = chosen > PAD and chosen in (cue.text, cue.offer)
        if self._just_fed:
            self._next_source = self._take_token()
        self._quiet = 0 if chosen > PAD or chosen == EPAD else self._quiet + 1
        self._since_start += 1
        if not self._is_steered and chosen > PAD:
            self.action = Action.SPEAK
        elif self.action == Action.BACKCHANNEL and self._since_start > 1:
            self._free = False
            self.action = self.action if self._quiet < self._fed_end else Action.SILENCE
        elif self._is_steered and self._request and self._free:
            # Its lead-in ends with a clause, or it would go on to answer by itself.
            ends = (
                chosen < len(self._tokenizer)
                and gap_after(self._tokenizer.decode([chosen])) != NO_PAUSE
            )
            self._free = self._since_start < self._lead_in and not (chosen > PAD and ends)
        # The listener has a tokenizer of its own, and has learned to do without the text.
        token = PAD if self.action == Action.SILENCE else NOTHING
        return replace(sound, piece=piece, source=source, token=token)

    @property
    def awaits_answer(self) -> bool:
        is_queued = bool(self._queue) and self._queue[0].source == "llm"
        return self._has_fed_reply and not self._fed and bool(self._request or is_queued)

    @property
    def _has_fed_reply(self) -> bool:
        return bool(self._queue or self._rest or self._request) and not self._is_put_aside

    @property
    def _has_reply(self) -> bool:
        return self._has_fed_reply or (
            self._free and self.has_floor and self._quiet < self._own_end
        )

    @property
    def _is_busy(self) -> bool:
        return self._has_reply or self._quiet < self._fed_end

    @property
    def _can_resume(self) -> bool:
        return self._is_steered and self._has_reply

    def _begin_turn(self, resumes: bool, opens: bool) -> None:
        self._begin()
        self._free = not (resumes and self._has_fed_reply)

    def _put_aside(self) -> None:
        self._is_put_aside, self._free = True, not self._is_steered
        self._stopped = ticks(self._config.stopped_s)
        self.action = self.action if self._due else Action.SILENCE

    def _begin(self) -> None:
        self.action, self._starts, self._own_words = Action.SPEAK, True, ""
        self._quiet = self._since_start = self._stopped = 0

    def _cue(self, user_has_more: bool) -> Cue:
        starts, self._starts = self._starts, False
        feeds = self.has_floor and not self._due and self._has_fed_reply
        is_first = bool(self._queue) and self._queue[0].source == "llm" and not self._fed
        held = self._holds_answer(feeds and user_has_more and is_first)
        if feeds and self._rest:
            return Cue(text=self._rest[0])
        while feeds and self._queue and not self._tokenizer.encode(self._queue[0].text):
            self._queue.popleft()
        finishes_word = not self._fed and self._since_start < 2 * self._lead_in
        if feeds and self._queue and not held:
            self._free = not self._is_steered
            first = self._tokenizer.encode(self._queue[0].text)[0]
            nudge = EPAD if self._quiet >= self._stall else NOTHING
            return Cue(text=nudge, offer=first, finishes_word=finishes_word)
        if self._free and not (
            self._fed and self.has_floor and self._quiet < self._fed_end and self._is_steered
        ):
            return Cue(text=EPAD if starts else NOTHING)
        return Cue(offer=PAD, finishes_word=finishes_word)

    def _take_token(self) -> Source:
        if not self._rest:
            word = self._queue.popleft()
            self._rest += self._tokenizer.encode(word.text)
            self._fed.append(word)
            self.history.add("assistant", word.text * (word.source != "model"))
        self._rest.popleft()
        return self._fed[-1].source

    def _note_own_words(self, piece: str) -> None:
        """A lead-in stays out of the history, which must end with the user's turn for the LLM."""
        self._own_words += piece * (self.has_floor and not self._has_fed_reply)
        if not self._due:
            whole, _, self._own_words = (
                self._own_words + " " * (self._quiet >= self._fed_end - 1)
            ).rpartition(" ")
            self.history.add("assistant", whole.strip())

    def _forget(self) -> None:
        self._queue, self._rest, self._fed, self._request = deque(), deque(), [], None
        self._is_put_aside, self._held = False, 0

    def _fade(self) -> None:
        if self.is_replying:
            heard, unheard = (
                " ".join(word.text for word in words) for words in (self._fed, self._queue)
            )
            self.interruption = {"heard": heard, "unheard": unheard}
            self.history.add("assistant", self._own_words.strip())
            self._own_words = ""
        self._rest.clear()

    def _carry_out(self, move: Move, delegate: bool, turn: str, features: WordFeatures) -> None:
        if delegate and self._has_llm:
            self._forget()
            self._request, self._own_words, self._since_start = self.requests.ask(), "", 0
        elif move == Move.REPEAT and not delegate and self._fed:
            self._queue.extendleft(reversed(self._fed))
            self._fed, self._is_put_aside = [], False
        elif move == Move.STOP and not delegate:
            self._is_put_aside, self._free = True, False
        else:
            self.requests.cancel()
            self._forget()
            self._free, self._starts = True, self._starts or self._quiet > self._fed_end
            self._quiet = 0
