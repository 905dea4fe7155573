"""A full-duplex speech model. The names here are the whole public API; the rest may change."""

from typing import TYPE_CHECKING

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE
from duplexlm._errors import DuplexError
from duplexlm.api import Conversation, Event, Model, load

if TYPE_CHECKING:
    from duplexlm.turn_detector import TurnDetector

__all__ = [
    "FRAME_SAMPLES",
    "SAMPLE_RATE",
    "Conversation",
    "DuplexError",
    "Event",
    "Model",
    "TurnDetector",
    "load",
]


def __getattr__(name: str) -> object:
    """`TurnDetector` imports PyTorch, which `load` puts off."""
    if name != "TurnDetector":
        raise AttributeError(f"module 'duplexlm' has no attribute {name!r}")
    from duplexlm.turn_detector import TurnDetector

    return TurnDetector
