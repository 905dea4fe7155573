"""What a voice returns, and the pause that follows a written word in any script."""

import unicodedata
from dataclasses import dataclass

import numpy as np
import regex
from numpy.typing import NDArray

from duplexlm._clock import Audio

TimedWords = list[tuple[str, float]]  # each written word and the second at which it starts
Plan = NDArray[np.float32]

SLOWEST, FASTEST = 0.5, 2

NO_PAUSE, COMMA, FULL_STOP = " ", ",", "."
GAPS = NO_PAUSE + COMMA + FULL_STOP + "?!"
_MARKS = {"?": r"[?؟]", "!": "!", FULL_STOP: r"\p{STerm}", COMMA: r"[\p{Term}—–]"}


@dataclass(frozen=True)
class Speech:
    audio: Audio  # 24 kHz, a whole number of frames
    words: TimedWords


@dataclass(frozen=True)
class Planned:
    """A clause that the native voice will turn into sound, a frame on each tick."""

    plan: Plan  # [T, D]
    words: TimedWords


def checked_speed(speed: float) -> float:
    """The speaking rate, as a multiple of the voice's own."""
    if (
        isinstance(speed, bool)
        or not isinstance(speed, int | float)
        or not SLOWEST <= speed <= FASTEST
    ):
        raise ValueError(f"speed is a number from {SLOWEST} to {FASTEST}, not {speed!r}")
    return float(speed)


def gap_after(word: str) -> str:
    ending = regex.split(r"[\p{L}\p{N}]", unicodedata.normalize("NFKC", word))[-1]
    return next((gap for gap, mark in _MARKS.items() if regex.search(mark, ending)), NO_PAUSE)
