"""The dialogue of a model that speaks for itself. Pure: decisions in, a cue for each step out.

Unless it is steered, it only follows what the model says, and feeds it any words that are ordered.
"""

from collections import deque
from dataclasses import dataclass, replace

from sentencepiece import SentencePieceProcessor

from duplexlm._clock import ticks
from duplexlm.dialogue.event import Source
from duplexlm.dialogue.phrase import FADE_OUT, Sound
from duplexlm.dialogue.reply import APOLOGIES
from duplexlm.dialogue.requests import Request
from duplexlm.dialogue.turns import Turns, clauses_of
from duplexlm.jobs import Command, ToolSchema
from duplexlm.model.drafts import Move
from duplexlm.model.lm import NOTHING, Action
from duplexlm.model.monologue import EPAD, PAD, TokenDecoder
from duplexlm.model.words import Context
from duplexlm.runtime.generator import Cue
from duplexlm.tts.gaps import NO_PAUSE, gap_after

_OWN_END, _FED_END = ticks(1.2), ticks(0.64)  # of padding, after which a reply is over
_LONGEST_STALL = ticks(0.72)  # between fed words, before one is forced
_LONGEST_LEAD_IN, _LONGEST_HOLD, _STOPPED = ticks(1.6), ticks(2.4), ticks(2)


@dataclass(frozen=True)
class _Word:
    text: str
    source: Source


class Prompter(Turns):
    def __init__(
        self,
        commands: list[Command],
        tokenizer: SentencePieceProcessor,
        tools: tuple[ToolSchema, ...],
        language: str,
        is_steered: bool,
        has_llm: bool,
    ) -> None:
        super().__init__(commands, tools, language)
        self._tokenizer, self._reader = tokenizer, TokenDecoder(tokenizer)
        self._is_steered, self._has_llm = is_steered, has_llm
        self._queue, self._fed, self._to_say = deque[_Word](), list[_Word](), list[_Word]()
        self._rest = deque[int]()  # of the tokens of the last word fed
        self._request: Request | None = None
        self._taken = 0  # of its clauses
        self._free = not is_steered  # to choose its own words
        self._starts = self._is_put_aside = self._just_fed = False
        self._was_hushed = is_steered
        self._quiet = self._held = self._since_start = self._stopped = 0
        self._own_words = ""
        self._next_source: Source = "model"

    def words_to_consider(
        self, more_are_coming: bool, overlaps_count: bool = True
    ) -> tuple[str, Context] | None:
        return (
            super().words_to_consider(more_are_coming, overlaps_count) if self._is_steered else None
        )

    def add_user_words(self, text: str) -> None:
        if self._is_steered:
            super().add_user_words(text)
        else:
            self.history.add("user", text)

    def answer_on_order(self, follows_speech: bool) -> None:
        if self._is_steered:
            super().answer_on_order(follows_speech)
        elif not self.has_floor:
            self._begin()

    def say(self, text: str) -> None:
        self._to_say += [
            _Word(word, "say") for clause in clauses_of(text) for word in clause.split()
        ]

    def give_way(self) -> Sound | None:
        self._fade()
        self._to_say, self._interrupted, self._told_to_stop = [], False, self._needs_response
        self._is_put_aside, self._free, self._stopped = True, not self._is_steered, _STOPPED
        self.action = self.action if self._needs_response else Action.SILENCE
        return None

    def take_floor(self, words_are_late: bool) -> None:
        resumes = self._interrupted and not words_are_late and not self._turn
        self._begin()
        self._needs_response, self._free = True, not (resumes and self._has_fed_reply)

    def respond(self, move: Move, delegate: bool) -> Sound | None:
        self._is_put_aside &= move != Move.RESUME or delegate
        return super().respond(move, delegate)

    def backchannel(self) -> None:
        self._begin()
        self.action, self._free = Action.BACKCHANNEL, True

    def yield_floor(self) -> Sound | None:
        self._fade()
        self._interrupted = self._is_steered and self._has_reply
        self.action, self._free = Action.SILENCE, not self._is_steered
        self._needs_response = self._told_to_stop = self._must_delegate = False
        return None

    def advance(self) -> None:
        if not (request := self._request):
            return
        self._queue += [
            _Word(word, "llm")
            for clause in request.clauses[self._taken :]
            for word in clause.split()
        ]
        self._taken = len(request.clauses)
        if request.failed:
            self._queue += [
                _Word(word, "model") for word in self._phrase(APOLOGIES[bool(self._taken)]).split()
            ]
        self._request = request if request.open else None

    def hurry(self) -> None:
        if self._request:
            self._request.clauses += self._request.splitter.tick(is_first=not self._request.clauses)

    def play(self, user_has_more: bool = False) -> Sound:
        if self._to_say and not self._needs_response and not self._interrupted:
            if not self._has_fed_reply:
                self._forget()
            self._queue, self._to_say, self._stopped = deque([*self._queue, *self._to_say]), [], 0
            self._quiet, self.action = (
                self._quiet if self.has_floor else _LONGEST_STALL,
                Action.SPEAK,
            )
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
        piece = self._reader.read(PAD if cue.hushed else token)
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
            self.action = self.action if self._quiet < _FED_END else Action.SILENCE
        elif self._is_steered and self._request and self._free:
            # Its lead-in ends with a clause, or it would go on to answer by itself.
            ends = (
                chosen < len(self._tokenizer)
                and gap_after(self._tokenizer.decode([chosen])) != NO_PAUSE
            )
            self._free = self._since_start < _LONGEST_LEAD_IN and not (chosen > PAD and ends)
        # The listener has a tokenizer of its own, and has learned to do without the text.
        token = PAD if self.action == Action.SILENCE else NOTHING
        return replace(sound, piece=piece, source=source, token=token)

    @property
    def _has_fed_reply(self) -> bool:
        return bool(self._queue or self._rest or self._request) and not self._is_put_aside

    @property
    def _has_reply(self) -> bool:
        return self._has_fed_reply or (self._free and self.has_floor and self._quiet < _OWN_END)

    @property
    def _is_busy(self) -> bool:
        return self._has_reply or self._quiet < _FED_END

    def _begin(self) -> None:
        self.action, self._starts, self._own_words = Action.SPEAK, True, ""
        self._quiet = self._since_start = self._stopped = 0

    def _cue(self, user_has_more: bool) -> Cue:
        starts, self._starts = self._starts, False
        feeds = self.has_floor and not self._needs_response and self._has_fed_reply
        is_first = bool(self._queue) and self._queue[0].source == "llm" and not self._fed
        held = feeds and user_has_more and is_first and self._held < _LONGEST_HOLD
        self._held += held
        if feeds and self._rest:
            return Cue(text=self._rest[0])
        while feeds and self._queue and not self._tokenizer.encode(self._queue[0].text):
            self._queue.popleft()
        if feeds and self._queue and not held:
            self._free = not self._is_steered
            first = self._tokenizer.encode(self._queue[0].text)[0]
            nudge = EPAD if self._quiet >= _LONGEST_STALL else NOTHING
            return Cue(
                text=nudge,
                offer=first,
                finishes_word=not self._fed and self._since_start < 2 * _LONGEST_LEAD_IN,
            )
        if self._free and not (
            self._fed and self.has_floor and self._quiet < _FED_END and self._is_steered
        ):
            return Cue(text=EPAD if starts else NOTHING)
        return Cue(
            offer=PAD, finishes_word=not self._fed and self._since_start < 2 * _LONGEST_LEAD_IN
        )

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
        if not self._needs_response:
            whole, _, self._own_words = (
                self._own_words + " " * (self._quiet >= _FED_END - 1)
            ).rpartition(" ")
            self.history.add("assistant", whole.strip())

    def _forget(self) -> None:
        self._queue, self._rest, self._fed, self._request = deque(), deque(), [], None
        self._is_put_aside, self._taken, self._held = False, 0, 0

    def _fade(self) -> None:
        if self.is_replying:
            heard, unheard = (
                " ".join(word.text for word in words) for words in (self._fed, self._queue)
            )
            self.interruption = {"heard": heard, "unheard": unheard}
            self.history.add("assistant", self._own_words.strip())
            self._own_words = ""
        self._rest.clear()

    def _carry_out(self, move: Move, delegate: bool, turn: str, context: Context) -> None:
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
            self._free, self._starts = True, self._starts or self._quiet > _FED_END
            self._quiet = 0
