"""One reply on its way from clauses to sound."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from duplexlm.dialogue.event import Note, Source
from duplexlm.dialogue.phrase import Phrase, Sound
from duplexlm.dialogue.requests import Request
from duplexlm.jobs import Draft, Render
from duplexlm.tts.speech import COMMA, NO_PAUSE, gap_after

_RENDER_AHEAD = 3
_RUNNING_OUT = 6  # frames: enough to plan the next words, even behind a recognition


@dataclass(frozen=True)
class Clause:
    text: str | Draft
    source: Source
    remembered: bool = True  # An LLM would imitate an apology.


class Reply:
    def __init__(
        self,
        voice_seed: int,
        streams: bool,
        request: Request | None = None,
        speed: float = 1.0,
        speaker: str = "",
    ) -> None:
        """A voice that `streams` joins clauses up, so they can be as short as need be."""
        self._voice_seed, self._streams, self.request = voice_seed, streams, request
        self._last_job = Render("", voice_seed)
        self._clauses: list[Clause] = []
        self._queue: deque[tuple[Clause, Phrase]] = deque()
        self._heard: list[str] = []
        self.answer_has_begun, self.speed, self.speaker = False, speed, speaker

    @property
    def finished(self) -> bool:
        return not self._queue and not (self.request and self.request.open)

    @property
    def is_about_to_speak(self) -> bool:
        """It has words to say, or the first are arriving."""
        is_arriving = self.request and self.request.splitter.is_fresh and not self.answer_has_begun
        return bool(self._queue or is_arriving)

    @property
    def ready(self) -> bool:
        return bool(self._queue) and self._queue[0][1].rendered

    @property
    def answer_is_next(self) -> bool:
        """What it would say now is the LLM's first word."""
        is_llm = bool(self._queue) and self._queue[0][0].source == "llm"
        return is_llm and not self.answer_has_begun

    @property
    def phrases(self) -> list[Phrase]:
        return [phrase for _, phrase in islice(self._queue, _RENDER_AHEAD)]

    @property
    def interruption(self) -> Note:
        unheard = [word for _, phrase in self._queue for word in phrase.words_to_come]
        return {"heard": " ".join(self._heard), "unheard": " ".join(unheard)}

    def add(self, clauses: Iterable[Clause]) -> None:
        for clause in clauses:
            self._clauses.append(clause)
            self._queue.append((clause, Phrase(clause.text, self._voice_seed, clause.source)))

    def change_speaker(self, speaker: str) -> None:
        """Unless it has begun: nobody's voice changes in mid-sentence."""
        if not self._heard:
            self.speaker = speaker
            self.render_again()

    def rewind(self, speaker: str) -> None:
        self.speaker = speaker
        clauses, self._clauses, self._heard = self._clauses, [], []
        self._queue.clear()
        self._last_job = Render("", self._voice_seed)
        self.add(clauses)

    def render_again(self) -> None:
        """At the present speed, from the start of the clause that it was in."""
        self._last_job = Render("", self._voice_seed)
        self._queue = deque((c, Phrase(c.text, self._voice_seed, c.source)) for c, _ in self._queue)

    def hurry(self, other_frames: int) -> None:
        """Once a tick: take words that the LLM is slow to make a clause of."""
        if not (request := self.request) or not request.open:
            return
        frames = other_frames + sum(phrase.frames_left for phrase in self.phrases)
        if not self._streams:
            request.clauses += request.splitter.tick(is_first=not request.clauses)
        elif frames <= _RUNNING_OUT and all(phrase.rendered for phrase in self.phrases):
            request.clauses += request.splitter.on_demand(
                self._last_job.runs_on, not request.clauses
            )

    def advance(self) -> None:
        """Take in the answer's new clauses, and keep the next few rendered."""
        for text, source in self.request.take_clauses() if self.request else ():
            self.add([Clause(text, source, remembered=source == "llm")])
        while self._queue and self._queue[0][1].finished:
            self._queue.popleft()
        for n, phrase in enumerate(self.phrases):
            if not phrase.requested:
                (before, after), speed, speaker = self._around(n), self.speed, self.speaker
                phrase.request(
                    before=before, after=after, speed=speed, streams=self._streams, speaker=speaker
                )
                self._last_job = phrase.job

    def play(self) -> tuple[Sound, str]:
        """The next frame, and its words for the history."""
        clause, phrase = self._queue[0]
        sound, new_words = phrase.play()
        self._heard += new_words
        self.answer_has_begun |= clause.source == "llm"
        self.advance()
        if phrase.finished and phrase.job.runs_on and not self.ready:
            sound = sound.trailing_off()
        return sound, " ".join(new_words) if clause.remembered else ""

    def interrupt(self) -> Sound:
        return self._queue[0][1].interrupt() if self._queue else Sound()

    def _around(self, n: int) -> tuple[str, str]:
        """The words before and after the queue's nth clause."""
        last = self._last_job
        before = last.text if isinstance(last.text, str) else ""
        if before and self._streams and not last.runs_on and gap_after(before) == NO_PAUSE:
            before += COMMA
        if n + 1 == len(self._queue):
            return (
                before,
                self.request.splitter.waiting if self.request and self.request.open else "",
            )
        following = self._queue[n + 1][0]
        is_same_text = following.source == self._queue[n][0].source != "model"
        return before, str(following.text) if is_same_text else ""
