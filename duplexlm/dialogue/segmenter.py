"""Cut the user's audio into utterances for recognition."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from duplexlm._clock import TICK_S, Audio, ticks
from duplexlm.addressee.sentence import Name, Sentence
from duplexlm.jobs import Partial, Result, Transcribe
from duplexlm.model.features import Meaning
from duplexlm.model.policy_config import PolicyConfig

_LONGEST = ticks(26)  # Whisper hears 30 s at most.
_CUT_SEARCH = ticks(4)


@dataclass(frozen=True)
class Utterance:
    text: str
    sentences: tuple[Sentence, ...]
    audio: Audio
    is_far: bool
    may_be_foreign: bool
    meaning: Meaning = ()


class UtteranceSegmenter:
    """Recognition starts as soon as the user is quiet. It is a guess, dropped if they go on.

    A guess is kept back until the utterance is over, since Whisper mishears fragments. Until then
    its words, like those of a `Partial`, are only shown.
    """

    def __init__(self, config: PolicyConfig, makes_partials: bool = False) -> None:
        self.makes_partials = makes_partials
        self._config, self._pre_roll = config, ticks(config.pre_roll_s)
        self._likely_end, self._sure_end = ticks(config.likely_end_s), ticks(config.sure_end_s)
        self._shortest = ticks(config.shortest_speech_s)
        self._frames: list[Audio] = []
        self._speech_frames = self._quiet = 0
        self._guess: Transcribe | None = None
        self._certain: deque[Transcribe] = deque()
        self._heard: dict[Transcribe, Utterance] = {}
        self._distant: set[Transcribe] = set()
        self._near_frames = self._far_frames = 0
        self.name: Name | None = None
        self.is_eager = False  # Utterances then end at shorter pauses.
        self._latest: Transcribe | None = None
        self._newest: Transcribe | None = None  # the same, but kept while the agent speaks
        self._finished_p: float | None = None  # of its words
        self.last: Result | None = None  # of the words before this silence, once they are known
        self.exchange = ("", "")  # the agent's latest words, and the user's before this utterance
        self._partial: Partial | None = None
        self._partial_at, self.words_so_far = 0, ""  # of the utterance that is under way

    @property
    def jobs(self) -> list[Transcribe]:
        return list(filter(None, (*self._certain, self._guess, self._partial)))

    @property
    def recognising(self) -> bool:
        """Words are on their way for an utterance that is over."""
        return any(job not in self._heard for job in self._certain)

    @property
    def has_words_to_come(self) -> bool:
        """An utterance is over, and has yet to be taken, whether or not its words are known."""
        return bool(self._certain)

    @property
    def quiet_s(self) -> float:
        return self._quiet * TICK_S

    @property
    def last_words(self) -> str:
        return self.last.text if self.last else ""

    @property
    def awaits_words(self) -> bool:
        """The words before this silence are not yet known, but are due."""
        is_coming = not self.last and bool(self._latest or self._speech_frames >= self._shortest)
        return is_coming and not self.words_are_overdue

    @property
    def words_are_overdue(self) -> bool:
        return not self.last and self._quiet >= ticks(self._config.words_wait_s)

    @property
    def idle(self) -> bool:
        return not self._speech_frames and not self._certain

    @property
    def busy(self) -> bool:
        """The user is speaking, or has said words that are not yet known."""
        speaking = self._speech_frames > 1 and self._quiet < self._likely_end
        return speaking or bool(self._guess or self._certain)

    @property
    def surely_over(self) -> bool:
        """Sooner if the words read as finished, and later if they read as unfinished."""
        config, wait_s = self._config, self._config.sure_end_s
        if self._finished_p is not None and self._finished_p > config.finished_p:
            wait_s = config.finished_end_s
        elif self._finished_p is not None and self._finished_p < 1 - config.finished_p:
            wait_s = config.unfinished_end_s
        return self._quiet >= ticks(wait_s) and not self.busy

    @property
    def guess(self) -> Utterance | None:
        return self._heard.get(self._guess) if self._guess else None

    @property
    def is_far(self) -> bool:
        """Of the latest utterance."""
        return self._far_frames > self._near_frames < ticks(self._config.surely_near_s)

    def hear(
        self, frame: Audio, is_speech: bool, overlapping: bool = False, is_far: bool = False
    ) -> None:
        """The model judges `is_speech` and `is_far`. Words `overlapping` its reply cannot wait."""
        if is_speech and not self._speech_frames:
            self._near_frames = self._far_frames = 0
        self._near_frames += is_speech and not is_far
        self._far_frames += is_speech and is_far
        self._frames.append(frame)
        self._quiet = 0 if is_speech else self._quiet + 1
        self._speech_frames += is_speech
        if is_speech:
            self._newest = self._finished_p = None
        # A breath after the words does not take them back.
        if overlapping or (is_speech and self._speech_frames >= self._shortest):
            self._latest = self.last = None
        if is_speech and self._guess:
            self._heard.pop(self._guess, None)
            self._distant.discard(self._guess)
            self._guess = None
        config = self._config
        if self._quiet == ticks(config.recognise_after_s) and self._speech_frames >= self._shortest:
            self._guess = self._latest = self._newest = self._transcribe(len(self._frames))
        elif is_speech and self._is_partial_due:
            self._partial = Partial(
                np.concatenate(self._frames), self.name, draft=self.words_so_far
            )
            self._partial_at = self._speech_frames
        end = ticks(config.eager_end_s) if self.is_eager else self._sure_end
        long = ticks(config.eager_utterance_s if self.is_eager else config.long_utterance_s)
        may_end = self._guess and self._quiet >= self._likely_end
        if may_end and (overlapping or self._quiet >= end or len(self._frames) > long):
            self.end_utterance()
        elif self._quiet >= self._sure_end:
            self._speech_frames = 0
        if not self._speech_frames:
            del self._frames[: -self._pre_roll]
        elif len(self._frames) >= _LONGEST:
            loudness = np.square(self._frames[-_CUT_SEARCH:]).sum(axis=1)
            cut = len(self._frames) - _CUT_SEARCH + int(loudness.argmin())
            self._certain.append(self._transcribe(cut))
            del self._frames[:cut]
            self._begin_anew()

    def end_utterance(self) -> None:
        if self._speech_frames:
            self._certain.append(self._guess or self._transcribe(len(self._frames)))
            self._guess, self._speech_frames = None, 0
            self._begin_anew()
            del self._frames[: len(self._frames) - min(self._quiet, self._pre_roll)]

    def drop_all(self) -> None:
        self._guess = self._latest = None
        self._frames, self._speech_frames, self._heard, self.last = [], 0, {}, None
        self._begin_anew()
        self._distant.clear()
        self._certain.clear()

    def receive(self, job: Transcribe, result: Result) -> None:
        text, is_distant = result.text, job in self._distant
        self._distant.discard(job)
        if job is self._guess or job in self._certain:
            self._heard[job] = Utterance(
                text,
                result.sentences or (Sentence(text),),
                job.audio,
                is_distant,
                result.may_be_foreign,
                result.meaning,
            )
        if job is self._latest:
            self.last = result
        if job is self._newest:
            self._finished_p = next(iter(result.completion), None)
        if job is self._guess or job is self._partial:
            self.words_so_far, self._partial = text or self.words_so_far, None

    def take_utterances(self) -> list[Utterance]:
        """Those that are both over and recognised, in order."""
        taken = []
        while self._certain and self._certain[0] in self._heard:
            taken.append(self._heard.pop(self._certain.popleft()))
        return [utterance for utterance in taken if utterance.text]

    @property
    def _is_partial_due(self) -> bool:
        is_stale = self._speech_frames - self._partial_at >= ticks(self._config.partial_every_s)
        return self.makes_partials and is_stale and not self._partial

    def _begin_anew(self) -> None:
        self._partial, self._partial_at, self.words_so_far = None, self._speech_frames, ""

    def _transcribe(self, frames: int) -> Transcribe:
        audio, self._partial = np.concatenate(self._frames[:frames]), None
        job = Transcribe(audio, self.name, self.exchange, self.words_so_far)
        self._distant |= {job} if self.is_far else set()
        return job
