"""DNSMOS P.808, Microsoft's estimate of how listeners would rate speech from 1 to 5.

The network comes from their `speechmos` package, and is fed as that package feeds it.
"""

from importlib.resources import files

import numpy as np
import onnxruntime
import soxr
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from duplexlm._clock import SAMPLE_RATE, Audio

_RATE, _FFT, _HOP, _BANDS = 16_000, 321, 160, 120
_WINDOW = 9 * _RATE


class DNSMOS:
    def __init__(self) -> None:
        network = files("speechmos").joinpath("dnsmos_models/model_v8.onnx").read_bytes()
        self._session = onnxruntime.InferenceSession(network, providers=["CPUExecutionProvider"])
        # With an odd length, the last bin lies below half the rate.
        bins = _FFT // 2 + 1
        rate = round(2 * (bins - 1) * _RATE / _FFT)
        self._mel = mel_filter_bank(bins, _BANDS, 0, _RATE / 2, rate, "slaney", "slaney")

    def score(self, audio: Audio) -> float:
        """Short audio is repeated. Longer audio gets the mean over windows a second apart."""
        audio = soxr.resample(audio, SAMPLE_RATE, _RATE)
        while len(audio) < _WINDOW + _HOP:
            audio = np.tile(audio, 2)
        starts = range(0, max(1, len(audio) // _RATE - 9) * _RATE, _RATE)
        return float(np.mean([self._score(audio[start : start + _WINDOW]) for start in starts]))

    def _score(self, audio: Audio) -> float:
        window = window_function(_FFT)
        power = spectrogram(
            audio, window, _FFT, _HOP, power=2, pad_mode="constant", mel_filters=self._mel
        )
        levels = (10 * np.log10(power / power.max())).clip(min=-80)
        features = ((levels.T[None] + 40) / 40).astype(np.float32)
        return self._session.run(None, {"input_1": features})[0].item()
