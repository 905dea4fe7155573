"""Full-Duplex-Bench v1 and v1.5: answer each sample in its own folder."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import soundfile
import soxr

from duplexlm._audio import read_frames
from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio
from duplexlm._errors import DuplexError
from duplexlm._files import atomic, sha256_of

if TYPE_CHECKING:
    from duplexlm.api import Conversation

RATE = 16_000  # The backchannel scorer assumes it.
_FORMAT_VERSION = 1
Words = list[tuple[str, float]]  # with their starts


@dataclass(frozen=True)
class Take:
    """`input.wav` or `clean_input.wav`, and what is made of it."""

    input: Path

    @property
    def output(self) -> Path:
        return self.input.with_name(self.input.name.replace("input", "output"))

    @property
    def notes(self) -> Path:
        return self.output.with_suffix(".duplexlm.json")  # `output.json` is the scorers' own.

    @property
    def samples(self) -> int:
        with self.input.open("rb") as file:
            info = soundfile.info(file)
        return round(info.frames * RATE / info.samplerate)

    def has_whole_output(self) -> bool:
        with suppress(OSError, soundfile.SoundFileError), self.output.open("rb") as file:
            return bool(abs(soundfile.info(file).duration - self.samples / RATE) < 0.1)
        return False

    def words(self, settings: dict[str, Any]) -> Words | None:
        """None unless the output was made from this input, with these settings."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            notes = json.loads(self.notes.read_bytes())
            if notes["made_from"] == self._origin(settings, self.output):
                return [(str(word), float(start)) for word, start in notes["words"]]
        return None

    def answer(self, conversation: "Conversation", settings: dict[str, Any]) -> None:
        sounds: list[Audio] = [np.zeros(FRAME_SAMPLES, np.float32)]
        words, length = [], self.samples
        for frame in read_frames(self.input):
            audio, event = conversation.step(frame)
            if event.error:
                raise DuplexError(f"{self.input}: {event.error}")
            sounds.append(audio)
            words += [
                (word, event.time) for word in event.text.split() if event.time < length / RATE
            ]
        said = soxr.resample(np.concatenate(sounds), SAMPLE_RATE, RATE)[:length].clip(-1, 1)
        # The notes land first, so that a killed run leaves no output without them.
        with atomic(self.output) as wav, atomic(self.notes) as notes, wav.open("wb") as file:
            soundfile.write(file, np.pad(said, (0, length - len(said))), RATE, format="WAV")
            file.flush()
            content = {"made_from": self._origin(settings, wav), "words": words}
            notes.write_text(json.dumps({"format_version": _FORMAT_VERSION} | content), "utf-8")

    def _origin(self, settings: dict[str, Any], output: Path) -> dict[str, Any]:
        return {"settings": settings, "input": sha256_of(self.input), "output": sha256_of(output)}


def find_takes(folder: Path) -> list[Take]:
    inputs = [path for name in ("input.wav", "clean_input.wav") for path in folder.rglob(name)]
    if not inputs:
        raise DuplexError(
            f"{folder}: has no input.wav at any depth. Give the benchmark's folder, or a subset's."
        )
    return list(map(Take, sorted(inputs)))
