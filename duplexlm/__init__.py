"""A full-duplex speech model. The names here are the whole public API; the rest may change."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE
from duplexlm._errors import DuplexError

if TYPE_CHECKING:
    from duplexlm.dialogue.conversation import Conversation
    from duplexlm.dialogue.event import Event
    from duplexlm.dialogue.loading import load
    from duplexlm.dialogue.model import Model

__all__ = ["FRAME_SAMPLES", "SAMPLE_RATE", "Conversation", "DuplexError", "Event", "Model", "load"]

# PyTorch takes seconds to import, which `--help` and a mistyped path should not wait for.
_LAZY = {"Conversation": "conversation", "Event": "event", "Model": "model", "load": "loading"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'duplexlm' has no attribute '{name}'")
    return getattr(import_module(f"duplexlm.dialogue.{_LAZY[name]}"), name)
