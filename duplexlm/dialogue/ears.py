"""Cut the user's audio into utterances for recognition. Pure: frames in, commands out."""

from collections import deque
from dataclasses import dataclass

import numpy as np

from duplexlm._clock import Audio, ticks
from duplexlm.addressee.sentence import Name, Sentence
from duplexlm.jobs import Cancel, Command, Result, Transcribe

_PRE_ROLL = ticks(0.64)
_LIKELY_END = ticks(0.24)
_BRIEF_END = ticks(0.48)
_SURE_END = ticks(1.6)
_SHORTEST = ticks(0.24)  # Whisper invents words for anything briefer.
_LONG = ticks(10)  # From here on any pause ends the utterance.
_LONG_IF_EAGER = ticks(2.24)
_LONGEST = ticks(26)  # Whisper hears 30 s at most.
_CUT_SEARCH = ticks(4)
_SURELY_NEAR = ticks(0.64)  # of speech, however much else is in the background


@dataclass(frozen=True)
class Utterance:
    text: str
    sentences: tuple[Sentence, ...]
    audio: Audio
    sounds_distant: bool


class Ears:
    """Recognition starts at each likely end. It is a guess, dropped if the user goes on.

    A guess is kept back until the utterance is over, since Whisper mishears fragments.
    """

    def __init__(self, commands: list[Command]) -> None:
        self._commands = commands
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
        self.last_words = ""  # before this silence, from when they are recognised

    @property
    def recognising(self) -> bool:
        """Words are on their way for an utterance that is over."""
        return any(job not in self._heard for job in self._certain)

    @property
    def idle(self) -> bool:
        return not self._speech_frames and not self._certain

    @property
    def busy(self) -> bool:
        """The user is speaking, or has said words that are not yet known."""
        speaking = self._speech_frames > 1 and self._quiet < _LIKELY_END
        return speaking or bool(self._guess or self._certain)

    @property
    def surely_over(self) -> bool:
        return self._quiet >= _SURE_END and not self.busy

    @property
    def guess(self) -> Utterance | None:
        return self._heard.get(self._guess) if self._guess else None

    @property
    def sounds_distant(self) -> bool:
        """Of the latest utterance."""
        return self._far_frames > self._near_frames < _SURELY_NEAR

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
        # A breath after the words does not take them back.
        if overlapping or (is_speech and self._speech_frames >= _SHORTEST):
            self._latest, self.last_words = None, ""
        if is_speech and self._guess:
            self._commands.append(Cancel(self._guess))
            self._heard.pop(self._guess, None)
            self._distant.discard(self._guess)
            self._guess = None
        if self._quiet == _LIKELY_END and self._speech_frames >= _SHORTEST:
            self._guess = self._latest = self._transcribe(len(self._frames))
        end, long = (_BRIEF_END, _LONG_IF_EAGER) if self.is_eager else (_SURE_END, _LONG)
        if self._guess and (overlapping or self._quiet >= end or len(self._frames) > long):
            self.end_utterance()
        elif self._quiet >= _SURE_END:
            self._speech_frames = 0
        if not self._speech_frames:
            del self._frames[:-_PRE_ROLL]
        elif len(self._frames) >= _LONGEST:
            loudness = np.square(self._frames[-_CUT_SEARCH:]).sum(axis=1)
            cut = len(self._frames) - _CUT_SEARCH + int(loudness.argmin())
            self._certain.append(self._transcribe(cut))
            del self._frames[:cut]

    def end_utterance(self) -> None:
        if self._speech_frames:
            self._certain.append(self._guess or self._transcribe(len(self._frames)))
            self._guess, self._speech_frames = None, 0
            del self._frames[: len(self._frames) - min(self._quiet, _PRE_ROLL)]

    def drop_all(self) -> None:
        self._commands += [Cancel(job) for job in (self._guess, *self._certain) if job]
        self._guess = self._latest = None
        self._frames, self._speech_frames, self._heard, self.last_words = [], 0, {}, ""
        self._distant.clear()
        self._certain.clear()

    def receive(self, job: Transcribe, result: Result) -> None:
        text, is_distant = result.text, job in self._distant
        self._distant.discard(job)
        if job is self._guess or job in self._certain:
            self._heard[job] = Utterance(
                text, result.sentences or (Sentence(text),), job.audio, is_distant
            )
        if job is self._latest:
            self.last_words = text

    def take_utterances(self) -> list[Utterance]:
        """Those that are both over and recognised, in order."""
        taken = []
        while self._certain and self._certain[0] in self._heard:
            taken.append(self._heard.pop(self._certain.popleft()))
        return [utterance for utterance in taken if utterance.text]

    def _transcribe(self, frames: int) -> Transcribe:
        job = Transcribe(np.concatenate(self._frames[:frames]), self.name)
        self._distant |= {job} if self.sounds_distant else set()
        self._commands.append(job)
        return job
