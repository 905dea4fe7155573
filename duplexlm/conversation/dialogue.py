"""The word queue, the history and the open request. Pure: decisions in, commands and sound out.

The model decides when to start, stop and delegate. This only carries those decisions out.
"""

import random
from collections import deque
from collections.abc import Sequence
from itertools import islice

from sentencepiece import SentencePieceProcessor

from duplexlm.background.jobs import Ask, Cancel, Command, Draft, Message, Render, Result
from duplexlm.conversation.clauses import ClauseSplitter
from duplexlm.conversation.phrase import Phrase, Sound
from duplexlm.model.lm import Action, Status
from duplexlm.model.words import Context, word_features

_STOCK = {Action.SPEAK: Status.DRAFT_OPENER, Action.BACKCHANNEL: Status.DRAFT_BACKCHANNEL}
_RENDER_AHEAD = 3
_HISTORY_WORDS = 500
_TURN_WORDS = 2000  # A quarter of an hour. More would overflow a small LLM's context.
_NO_ANSWER = "Sorry, I could not get an answer."


class Dialogue:
    def __init__(
        self, commands: list[Command], tokenizer: SentencePieceProcessor, seed: int
    ) -> None:
        self._commands, self._tokenizer, self._seeds = commands, tokenizer, random.Random(seed)
        self._voice_seed = self._seeds.getrandbits(32)
        self.action = Action.SILENCE
        self.history: list[Message] = []
        self._needs_response = False  # It has the floor, but has not yet considered the words.
        self._interrupted = False
        self._turn: list[str] = []
        self._queue: deque[Phrase] = deque()
        self._request: Ask | None = None
        self._splitter, self._answered = ClauseSplitter(), False
        # An opener and a backchannel are rendered beforehand, since they must sound at once.
        self._stock: dict[Action, Phrase] = {}
        self._interjection: Phrase | None = None
        self._restock()

    def words_to_consider(self, more_are_coming: bool) -> tuple[str, Context] | None:
        """The user's words, once the model has the floor and has yet to respond to them."""
        text = " ".join(self._turn)
        if self._needs_response:
            return (
                None if more_are_coming else (text, "interruption" if self._interrupted else "turn")
            )
        return (text, "overlap") if text and self.action == Action.SPEAK else None

    @property
    def status(self) -> Status:
        if self.action != Action.SPEAK:
            return Status.INTERRUPTED if self._interrupted else Status.NO_REPLY
        busy = self._needs_response or self._interjection or self._queue or self._request
        return Status.REPLYING if busy else Status.NO_REPLY

    def say(self, text: str) -> None:
        """Take the floor with these words, on the user's order."""
        self._enqueue(ClauseSplitter().add(text, last=True), remembered=True)
        if self._queue:
            self.action = Action.SPEAK

    def draft(self, kind: Status, features: list[int]) -> Draft:
        return Draft(kind, features, self._seeds.getrandbits(32))

    def add_user_words(self, text: str) -> None:
        self._turn.append(text)

    def take_floor(self, words_are_late: bool) -> None:
        """An opener sounds at once, unless it is only going on after a stop for nothing."""
        self.action, self._needs_response = Action.SPEAK, True
        resumes = self._interrupted and not words_are_late and not self._turn
        if not resumes and not self._interjection:
            self._interject(Action.SPEAK)

    def backchannel(self) -> None:
        self._interject(Action.BACKCHANNEL)
        if self._interjection:
            self.action = Action.BACKCHANNEL

    def yield_floor(self) -> Sound:
        playing = self._queue[0] if self._queue and not self._needs_response else None
        sounding = self._interjection or playing
        self.action, self._needs_response, self._interjection = Action.SILENCE, False, None
        self._interrupted = bool(self._queue or self._request)
        return sounding.interrupt() if sounding else Sound()

    def respond(self, own_words: str | Draft | None, delegate: bool) -> Sound:
        """Replace the reply, and return the next frame.

        With no words of its own and nothing to delegate, it goes on with the reply it had.
        """
        turn, self._turn = " ".join(" ".join(self._turn).split()[-_TURN_WORDS:]), []
        mid_reply = self._queue and not self._needs_response and not self._interjection
        self._needs_response = self._interrupted = False
        if not own_words and not delegate:
            return self.play()
        fading = self._queue[0].interrupt() if mid_reply else None
        self._commands += [Cancel(phrase.job) for phrase in self._queue if phrase.requested]
        self._queue.clear()
        if self._request:
            self._commands.append(Cancel(self._request))
        self._remember("user", turn)
        self._enqueue([own_words] if own_words else [], remembered=not delegate)
        self._request = Ask([dict(message) for message in self.history]) if delegate else None
        if self._request:
            self._splitter, self._answered = ClauseSplitter(), False
            self._commands.append(self._request)
        return fading or self.play()

    def receive(self, job: Render | Ask, result: Result) -> None:
        """Results of jobs that were replaced in the meantime find no owner, and are dropped."""
        if job is self._request:
            clauses = self._splitter.add(result.text, last=result.done)
            self._answered |= bool(clauses)
            if result.done:
                self._request = None
                clauses += [_NO_ANSWER] if result.error or not self._answered else []
            self._enqueue(clauses, remembered=not result.error)
        for phrase in (*self._stock.values(), *islice(self._queue, _RENDER_AHEAD)):
            if phrase.job is job:
                phrase.set_speech(result.speech, self._tokenizer)
        self._advance_queue()

    def play(self) -> Sound:
        """The next frame."""
        if self._interjection:
            sound, _ = self._interjection.play()
            if self._interjection.finished:
                self._interjection = None
            return sound
        if self.action != Action.SPEAK:
            self.action = Action.SILENCE
            self._restock()  # Not sooner, or it would hold up the reply.
        ready = self.action == Action.SPEAK and not self._needs_response
        if not (ready and self._queue and self._queue[0].rendered):
            return Sound()
        sound, new_words = self._queue[0].play()
        if self._queue[0].remembered:
            self._remember("assistant", " ".join(new_words))
        self._advance_queue()
        return sound

    def _restock(self) -> None:
        for action, kind in _STOCK.items():
            if action not in self._stock:
                self._stock[action] = self._phrase(self.draft(kind, word_features("")), False)
                self._render(self._stock[action])

    def _phrase(self, text: str | Draft, remembered: bool) -> Phrase:
        return Phrase(text, self._voice_seed, remembered)

    def _interject(self, action: Action) -> None:
        if action in self._stock and self._stock[action].rendered:
            phrase = self._stock.pop(action)
            self._interjection = None if phrase.finished else phrase

    def _enqueue(self, clauses: Sequence[str | Draft], remembered: bool) -> None:
        self._queue += (self._phrase(clause, remembered) for clause in clauses)
        self._advance_queue()

    def _advance_queue(self) -> None:
        while self._queue and self._queue[0].finished:
            self._queue.popleft()
        for phrase in islice(self._queue, _RENDER_AHEAD):
            self._render(phrase)

    def _render(self, phrase: Phrase) -> None:
        if not phrase.requested:
            phrase.requested = True
            self._commands.append(phrase.job)

    def _remember(self, role: str, text: str) -> None:
        history = self.history
        if not text:
            return
        if history and history[-1]["role"] == role:
            history[-1]["content"] += f" {text}"
        else:
            history.append({"role": role, "content": text})
        # Halving it now and then lets the LLM reuse its cache on the turns in between.
        if role == "user" and _word_count(history) > _HISTORY_WORDS:
            while len(history) > 1 and (
                _word_count(history) > _HISTORY_WORDS // 2 or history[0]["role"] != "user"
            ):
                del history[0]


def _word_count(history: list[Message]) -> int:
    return sum(len(message["content"].split()) for message in history)
