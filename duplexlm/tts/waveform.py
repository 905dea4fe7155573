"""What the voices that make their own audio, Piper and Kokoro, have in common."""

import re
from abc import ABC, abstractmethod
from itertools import accumulate

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio
from duplexlm.tts.pronunciation import Pronouncer
from duplexlm.tts.speech import Speech

_PAUSE_S = {".": 0.24, "!": 0.24, "?": 0.24, ",": 0.1, ";": 0.16, ":": 0.16}
_AUDIBLE = 0.01


class WaveformVoice(ABC):
    _pronouncer: Pronouncer

    def render(
        self, text: str, seed: int = 0, before: str = "", after: str = "", speed: float = 1.0
    ) -> Speech:
        """The words around the clause decide how it is read, but not its melody."""
        words, skipped = text.split(), len(before.split())
        said = self._pronouncer.pronounce(f"{before} {text} {after}".split())
        said = said[skipped : skipped + len(words)]
        if not any(c.isalnum() for _, sounds in said for c in sounds):
            return Speech(np.zeros(0, np.float32), [])
        spaced = [f"{sounds}{_punctuation(reading)} " for reading, sounds in said]
        spelled = [self._ids_of(sounds) for sounds in (*spaced[:-1], spaced[-1].rstrip())]
        audio, id_starts = self._synthesise([i for ids in spelled for i in ids], seed, speed)
        audio *= 0.5 / max(np.abs(audio).max(), 1e-3)

        audible = np.flatnonzero(np.abs(audio) > _AUDIBLE)
        begin, end = max(0, audible[0] - 480), audible[-1] + 960
        first_ids = list(accumulate(map(len, spelled[:-1]), initial=0))
        starts = (id_starts[first_ids].clip(begin, audible[-1]) - begin) / SAMPLE_RATE
        audio = audio[begin:end]
        pause = int(_PAUSE_S.get(_punctuation(words[-1]), 0) * SAMPLE_RATE / max(speed, 1))
        audio = np.pad(audio, (0, pause + -(len(audio) + pause) % FRAME_SAMPLES))
        return Speech(audio, list(zip(words, starts.tolist(), strict=True)))

    @abstractmethod
    def _ids_of(self, sounds: str) -> list[int]: ...

    @abstractmethod
    def _synthesise(self, ids: list[int], seed: int, speed: float) -> tuple[Audio, NDArray]:
        """The audio at 24 kHz, and the samples at which each id starts and the last one ends."""


def onnx_session(model: onnx.ModelProto, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def _punctuation(word: str) -> str:
    mark = re.search(r"([.,;:!?])[\"'”’)]*$", word)
    return mark[1] if mark else ""
