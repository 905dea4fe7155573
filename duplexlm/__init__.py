"""A full-duplex speech model. The names here are the whole public API; the rest may change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from duplexlm._errors import DuplexError

if TYPE_CHECKING:
    from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE
    from duplexlm.api import Conversation, Event, Model, load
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
_MODULES = {"TurnDetector": "turn_detector", "FRAME_SAMPLES": "_clock", "SAMPLE_RATE": "_clock"}


def __getattr__(name: str) -> Any:
    """They are imported late, since `--help` and the worker should not wait for them."""
    if name not in __all__:
        raise AttributeError(f"module 'duplexlm' has no attribute {name!r}")
    return getattr(import_module(f"duplexlm.{_MODULES.get(name, 'api')}"), name)
