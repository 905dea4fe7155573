"""One clause on its way from text to sound."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from sentencepiece import SentencePieceProcessor

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio
from duplexlm.dialogue.event import Source
from duplexlm.jobs import Draft, Render
from duplexlm.model.monologue import PAD, frame_of, lay_out
from duplexlm.tts.speech import Plan, Planned, Speech

if TYPE_CHECKING:
    from duplexlm.runtime.generator import Cue

FADE_OUT = np.linspace(1, -1, FRAME_SAMPLES, dtype=np.float32).clip(0) ** 2
_FADE_IN_SAMPLES = 240
_LATE_FADE_OUT = np.linspace(2, 0, FRAME_SAMPLES, dtype=np.float32).clip(max=1) ** 2


@dataclass(frozen=True)
class Sound:
    """One frame of the agent. One with a `plan` gets its audio and codes at the end of the tick."""

    audio: Audio = field(default_factory=lambda: np.zeros(FRAME_SAMPLES, np.float32))
    words: tuple[str, ...] = ()
    token: int = PAD
    source: Source | None = None
    plan: "Plan | Cue | None" = None
    codes: tuple[int, ...] | None = None
    gain: Audio | None = None  # for each sample, also applied at the end of the tick
    tokens: tuple[int, ...] = ()  # of a model that writes its own: this frame's and the next
    piece: str = ""  # of its text, with any space before it

    @property
    def fades_out(self) -> bool:
        return self.gain is not None and not self.gain[-1]

    def trailing_off(self) -> "Sound":
        return replace(self, gain=_LATE_FADE_OUT)


class Phrase:
    def __init__(self, text: str | Draft, seed: int, source: Source) -> None:
        self.job = Render(text, seed)
        self._source = source
        self.requested = False
        self._words = text.split() if isinstance(text, str) else []
        self._starts: list[float] = []  # of the words, in seconds
        self._words_heard = 0
        self._sounds: list[Sound] | None = None
        self._next = 0
        self._resuming = False

    @property
    def rendered(self) -> bool:
        return self._sounds is not None

    @property
    def finished(self) -> bool:
        return self._sounds is not None and self._next >= len(self._sounds)

    @property
    def frames_left(self) -> int:
        return len(self._sounds or ()) - self._next

    @property
    def upcoming(self) -> Sound:
        return self._sounds[self._next] if self._sounds and not self.finished else Sound()

    @property
    def words_to_come(self) -> list[str]:
        return self._words[self._words_heard :]

    def request(self, **manner: Any) -> None:
        """With these fields of its `Render`."""
        self.job = replace(self.job, **manner)
        self.requested = True

    def set_speech(
        self, speech: Speech | Planned | None, tokenizer: SentencePieceProcessor
    ) -> None:
        self._sounds = []
        if not speech:
            return
        self._words = [word for word, _ in speech.words]
        self._starts = [start for _, start in speech.words]
        if isinstance(speech, Planned):
            frames = [Sound(plan=plan) for plan in speech.plan]
        else:
            frames = [Sound(audio) for audio in speech.audio.reshape(-1, FRAME_SAMPLES)]
        tokens = lay_out(speech.words, len(frames), tokenizer)
        for n, (frame, token) in enumerate(zip(frames, tokens, strict=True)):
            words = tuple(word for word, start in speech.words if frame_of(start) == n)
            self._sounds.append(replace(frame, words=words, token=token, source=self._source))

    def play(self) -> tuple[Sound, list[str]]:
        """The next frame, and those of its words that are heard for the first time."""
        assert self._sounds
        sound = self._sounds[self._next]
        self._next += 1
        reached = [word for earlier in self._sounds[: self._next] for word in earlier.words]
        new_words = reached[self._words_heard :]
        self._words_heard += len(new_words)
        if self._resuming:
            sound, self._resuming = replace(sound, gain=self._fade_in(self._next - 1)), False
        return sound, new_words

    def _fade_in(self, frame: int) -> Audio:
        # It ends where the frame's first word begins, so that nothing of the word before is heard.
        start = next((s for s in self._starts if frame_of(s) == frame), 0)
        silent = max(0, start * SAMPLE_RATE - frame * FRAME_SAMPLES - _FADE_IN_SAMPLES)
        return ((np.arange(FRAME_SAMPLES, dtype=np.float32) - silent) / _FADE_IN_SAMPLES).clip(0, 1)

    def interrupt(self) -> Sound:
        """A frame that fades out. Playing on would start again from the word that was cut."""
        if not self._sounds or self.finished or not (self._next or self.job.joins_on):
            return Sound()
        cut = self._sounds[self._next]
        self._next = max((n for n in range(self._next) if self._sounds[n].words), default=0)
        self._resuming = True
        return Sound(cut.audio, plan=cut.plan, gain=FADE_OUT)
