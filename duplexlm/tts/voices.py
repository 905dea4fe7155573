"""The interface of a voice, and what each value of --voice means."""

from pathlib import Path
from typing import Protocol

from duplexlm.tts.native.phrasing import NativeVoice
from duplexlm.tts.native.voice import read_voice
from duplexlm.tts.pronunciation import Pronunciations
from duplexlm.tts.speech import Planned, Speech


class Voice(Protocol):
    def render(
        self, text: str, seed: int = 0, before: str = "", after: str = "", speed: float = 1.0
    ) -> Speech | Planned:
        """A clause, given the words around it. The same arguments give the same sound."""


def open_voice(
    name: str, checkpoint: Path, threads: int = 1, pronunciations: Pronunciations | None = None
) -> Voice:
    """`name` comes from `resolve_voice`. Only Piper and Kokoro import ONNX Runtime."""
    if name == "native":
        return NativeVoice(read_voice(checkpoint).planner, pronunciations)
    if name.partition(":")[0] == "kokoro":
        from duplexlm.tts.kokoro import Kokoro

        return Kokoro(name.partition(":")[2] or "af_heart", threads, pronunciations)
    from duplexlm.tts.piper import Piper

    return Piper(name, threads, pronunciations)
