"""A full-duplex speech model. The names here are the whole public API; the rest may change."""

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE
from duplexlm._errors import DuplexError
from duplexlm.api import Conversation, Event, Model, load

__all__ = ["FRAME_SAMPLES", "SAMPLE_RATE", "Conversation", "DuplexError", "Event", "Model", "load"]
