"""The one clock that the codec, the model and every driver share."""

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 24_000
FRAME_SAMPLES = 1_920
TICK_S = FRAME_SAMPLES / SAMPLE_RATE

Audio = NDArray[np.float32]


def samples(seconds: float) -> int:
    return round(seconds * SAMPLE_RATE)


def ticks(seconds: float) -> int:
    return round(seconds / TICK_S)
