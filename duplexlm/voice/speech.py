from dataclasses import dataclass

from duplexlm._clock import Audio


@dataclass(frozen=True)
class Speech:
    """A rendered clause."""

    audio: Audio  # 24 kHz, a whole number of frames
    words: list[tuple[str, float]]  # each written word and the second at which it starts
