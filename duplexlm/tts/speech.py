from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from duplexlm._clock import Audio

TimedWords = list[tuple[str, float]]  # each written word and the second at which it starts
Plan = NDArray[np.float32]


@dataclass(frozen=True)
class Speech:
    """A rendered clause."""

    audio: Audio  # 24 kHz, a whole number of frames
    words: TimedWords


@dataclass(frozen=True)
class Planned:
    """A clause that the native voice will turn into sound, a frame on each tick."""

    plan: Plan  # [T, D]
    words: TimedWords
