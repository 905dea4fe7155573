"""Cut the user's audio into utterances for recognition. Pure: frames in, commands out."""

import numpy as np

from duplexlm._clock import Audio, ticks
from duplexlm.background.jobs import Cancel, Command, Transcribe

_PRE_ROLL = ticks(0.64)
_LIKELY_END = ticks(0.24)
_LONG = ticks(10)  # From here on any pause ends the utterance.
_LONGEST = ticks(26)  # Whisper hears 30 s at most.
_CUT_SEARCH = ticks(4)


class Ears:
    """Recognition starts at each likely end. It is a guess, dropped if the user goes on."""

    def __init__(self, commands: list[Command]) -> None:
        self._commands = commands
        self._frames: list[Audio] = []
        self._has_speech = False
        self._quiet = 0
        self._guess: Transcribe | None = None
        self._certain: set[Transcribe] = set()

    @property
    def recognising(self) -> bool:
        """Words are on their way for an utterance that is over."""
        return bool(self._certain)

    @property
    def idle(self) -> bool:
        return not self._has_speech and not self._certain

    def hear(self, frame: Audio, is_speech: bool) -> None:
        """`is_speech` is the model's own estimate."""
        self._frames.append(frame)
        self._quiet = 0 if is_speech else self._quiet + 1
        self._has_speech |= is_speech
        if is_speech and self._guess:
            self._commands.append(Cancel(self._guess))
            self._guess = None
        if not self._has_speech:
            del self._frames[:-_PRE_ROLL]
        elif self._quiet == _LIKELY_END:
            self._guess = self._transcribe(len(self._frames))
            if len(self._frames) > _LONG:
                self.end_utterance()
        elif len(self._frames) >= _LONGEST and not self._guess:
            loudness = np.square(self._frames[-_CUT_SEARCH:]).sum(axis=1)
            cut = len(self._frames) - _CUT_SEARCH + int(loudness.argmin())
            self._certain.add(self._transcribe(cut))
            del self._frames[:cut]

    def end_utterance(self) -> None:
        if self._has_speech:
            self._certain.add(self._guess or self._transcribe(len(self._frames)))
            self._guess, self._has_speech = None, False
            del self._frames[: len(self._frames) - min(self._quiet, _PRE_ROLL)]

    def accept(self, job: Transcribe) -> bool:
        """Whether this job's words count."""
        if job is self._guess:
            self.end_utterance()
        wanted = job in self._certain
        self._certain.discard(job)
        return wanted

    def _transcribe(self, frames: int) -> Transcribe:
        job = Transcribe(np.concatenate(self._frames[:frames]))
        self._commands.append(job)
        return job
