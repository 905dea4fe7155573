"""What the bench needs of a system, and how its audio is read."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm.train.activity import Span, join

STOP_S = 0.4  # A shorter silence is only a breath.
_AUDIBLE = 10 ** (-50 / 20)
_HOP = SAMPLE_RATE // 250

# Hears a chunk. Returns the chunk to play next, and whether the system calls it a backchannel.
Listener = Callable[[Audio], tuple[Audio, bool]]


@dataclass(frozen=True, kw_only=True)
class System:
    name: str
    family: str  # Systems that differ only in patience share a curve.
    settings: dict[str, Any]  # everything that its behaviour depends on
    chunk: int
    open: Callable[[], AbstractContextManager[Listener]]


def audible_spans(audio: Audio, bridge_s: float = STOP_S) -> list[Span]:
    """A system's output holds its voice alone, so a level is enough to find it."""
    hops = audio[: len(audio) // _HOP * _HOP].reshape(-1, _HOP)
    loud = np.flatnonzero(np.square(hops).mean(axis=1) > _AUDIBLE**2).tolist()
    return join(((n * _HOP / SAMPLE_RATE, (n + 1) * _HOP / SAMPLE_RATE) for n in loud), bridge_s)
