"""The interface of a voice, and what each value of --voice means."""

from pathlib import Path
from typing import Protocol

from duplexlm.tts.native.phrasing import NativeVoice
from duplexlm.tts.native.voice import read_voice
from duplexlm.tts.speech import Planned, Speech


class Voice(Protocol):
    def render(
        self, text: str, seed: int = 0, before: str = "", after: str = ""
    ) -> Speech | Planned:
        """A clause, given the words around it. The same arguments give the same sound."""


def open_voice(name: str, checkpoint: Path, threads: int = 1) -> Voice:
    """`name` comes from `resolve_voice`."""
    if name == "native":
        return NativeVoice(read_voice(checkpoint).planner)
    from duplexlm.tts.piper import Piper  # It brings ONNX Runtime along.

    return Piper(name, threads)
