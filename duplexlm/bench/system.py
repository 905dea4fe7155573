"""What the bench needs of a system, and how its audio is read."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._errors import DuplexError
from duplexlm.dialogue.event import Event
from duplexlm.train.activity import Span, join

STOP_S = 0.4  # A shorter silence is only a breath.
_AUDIBLE = 10 ** (-50 / 20)
_HOP = SAMPLE_RATE // 250

# Like `Conversation.step`: hears a chunk, and returns the chunk to play next with its event.
Stepper = Callable[[Audio], tuple[Audio, Event]]
NO_EVENT = Event(time=0.0)  # of a system that tells nothing about itself


@dataclass(frozen=True)
class System:
    name: str
    family: str  # Systems that differ only in patience share a curve.
    settings: dict[str, Any]  # everything that its behaviour depends on
    chunk: int
    open: Callable[[], AbstractContextManager[Stepper]]


def strict(step: Stepper, place: str = "") -> Stepper:
    """Raises an event's error, since a conversation that lost a part of itself is not scored."""

    def checked(chunk: Audio) -> tuple[Audio, Event]:
        audio, event = step(chunk)
        if event.error:
            raise DuplexError(place + event.error)
        return audio, event

    return checked


def audible_spans(audio: Audio, bridge_s: float = STOP_S) -> list[Span]:
    """A system's output holds its voice alone, so a level is enough to find it."""
    hops = audio[: len(audio) // _HOP * _HOP].reshape(-1, _HOP)
    loud = np.flatnonzero(np.square(hops).mean(axis=1) > _AUDIBLE**2).tolist()
    return join(((n * _HOP / SAMPLE_RATE, (n + 1) * _HOP / SAMPLE_RATE) for n in loud), bridge_s)
