"""A stereo WAV file that is complete after every frame, however the program ends."""

import wave
from pathlib import Path

import numpy as np

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._errors import DuplexError


class Recorder:
    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".wav":
            raise DuplexError(f"{path}: the recording is a WAV file. End its name in .wav.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("xb", buffering=0)
        except OSError as error:
            raise DuplexError(f"{path}: {error.strerror}. Give --record a new name.") from error
        self.path = path
        # Unlike libsndfile, `wave` rewrites the header's lengths on every write.
        self._wav = wave.open(self._file, "wb")  # noqa: SIM115
        self._wav.setparams((2, 2, SAMPLE_RATE, 0, "NONE", ""))

    def write(self, agent: Audio, user: Audio) -> None:
        stereo = np.stack([agent, user], axis=1).clip(-1, 1)
        try:
            self._wav.writeframes((stereo * 32767).astype(np.int16).tobytes())
        except OSError as error:
            raise DuplexError(f"{self.path}: {error.strerror}. Check the disk's space.") from error

    def close(self) -> None:
        empty = not self._wav.getnframes()
        self._wav.close()
        self._file.close()
        if empty:
            self.path.unlink()
