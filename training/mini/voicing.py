"""Trim speech found by its level to what Silero hears as a voice. For labels only.

By level alone, the breath after a last word counts as speech, and the turn seems to end late.
"""

from functools import cache

import numpy as np
import onnxruntime
import soxr

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm.bench.baselines import SILERO_FILE, model_file
from duplexlm.train.activity import Span

_RATE, _WINDOW, _CONTEXT = 16_000, 512, 64
_STEP_S = _WINDOW / _RATE
_VOICED = 0.35
_EARLY_S = 0.15  # Silero is slower to notice a start than an end.


@cache
def _silero() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model_file(SILERO_FILE), options)


def voiced(audio: Audio, spans: list[Span]) -> list[Span]:
    narrow = soxr.resample(audio, SAMPLE_RATE, _RATE)
    narrow = np.pad(narrow * (0.5 / np.abs(narrow).max()), (_CONTEXT, _WINDOW))
    state, times = np.zeros((2, 1, 128), np.float32), []
    for n in range((len(narrow) - _CONTEXT) // _WINDOW):
        window = narrow[None, n * _WINDOW : (n + 1) * _WINDOW + _CONTEXT]
        chance, state = _silero().run(
            None, {"input": window, "state": state, "sr": np.array(_RATE)}
        )
        times += [n * _STEP_S] * (chance.item() > _VOICED)
    trimmed = []
    for start, end in spans:
        if inside := [time for time in times if start <= time < end]:
            trimmed.append((max(start, inside[0] - _EARLY_S), min(end, inside[-1] + _STEP_S)))
    return [(start, end) for start, end in trimmed if end - start > 0.05] or spans
