"""Take the agent's own voice out of what it hears, with WebRTC's echo canceller."""

import numpy as np
from numpy.typing import NDArray
from pywebrtc_audio import AudioProcessor

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio

_LEAD = 240  # samples. The canceller misses an echo that comes with no delay at all.
_WINDOW, _HOP, _BINS = 960, 480, slice(4, 132)  # 40 ms, every 20 ms, from 100 Hz to 3.3 kHz
_TAPER = np.hanning(_WINDOW)
_DELAYS = 50  # hops: a second
_LONGEST_ECHO = 16  # frames: those delays, and a room
_MEMORY = 0.95  # for each hop
_SURE = 0.26  # more likeness at one delay than at most. A voice of like pitch is alike at them all.


class EchoCanceller:
    """The canceller also dulls speech that overlaps the agent's, so a clean line goes without."""

    def __init__(self, is_on: bool) -> None:
        self.is_on, self._unplayed = is_on, 0
        self._canceller = AudioProcessor(SAMPLE_RATE, echo_cancellation=True)
        self._held_back = np.zeros(_LEAD, np.float32)
        self._tails = np.zeros((2, _WINDOW - _HOP))
        self._played, self._likeness = (
            np.zeros((_DELAYS, _BINS.stop - _BINS.start - 2)),
            np.zeros(_DELAYS),
        )

    def clean(self, heard: Audio, playing: Audio) -> Audio:
        """`playing` is the frame that was sent out to sound while this one was heard."""
        late, self._held_back = np.concatenate([self._held_back, heard[:-_LEAD]]), heard[-_LEAD:]
        self._unplayed = 0 if playing.any() else self._unplayed + 1
        if not self.is_on and self._unplayed > _LONGEST_ECHO:  # There is nothing to learn from.
            return heard
        cleaned = self._canceller.process(late, playing)  # It adapts before it is needed.
        self.is_on = self.is_on or self._hears_itself(heard, playing)
        return cleaned if self.is_on else heard

    def _hears_itself(self, heard: Audio, playing: Audio) -> bool:
        both = np.concatenate([self._tails, [heard, playing]], axis=1)
        self._tails = both[:, FRAME_SAMPLES:]
        for one, other in zip(*_harmonics(both), strict=True):
            self._played = np.concatenate([self._played[1:], [other]])
            self._likeness += (1 - _MEMORY) * (self._played @ one - self._likeness)
        return bool(self._likeness.max() - np.quantile(self._likeness, 0.75) > _SURE)


def _harmonics(audio: NDArray[np.float64]) -> NDArray[np.float64]:
    """[2, samples] -> [2, hops, bins], of length 1. A room and a line leave these in place."""
    windows = np.lib.stride_tricks.sliding_window_view(audio, _WINDOW, axis=1)[:, ::_HOP]
    levels = np.abs(np.fft.rfft(windows * _TAPER)[..., _BINS]) ** 0.5
    ripple = levels[..., 2:] - levels[..., :-2]
    return ripple / (np.linalg.norm(ripple, axis=-1, keepdims=True) + 1e-3)
