"""The interface of a voice, and what each value of --voice means."""

import logging
from pathlib import Path
from typing import Protocol

from duplexlm._defaults import PIPER_VOICES
from duplexlm._errors import DuplexError
from duplexlm._language import name_of
from duplexlm.tts.native.phrasing import NativeVoice
from duplexlm.tts.native.voice import read_voice, resolve_voice, spoken_language
from duplexlm.tts.phonemes import phonemizer_for
from duplexlm.tts.pronunciation import Pronunciations
from duplexlm.tts.speech import Planned, Speech

_log = logging.getLogger(__name__)


class Voice(Protocol):
    def render(
        self, text: str, seed: int = 0, before: str = "", after: str = "", speed: float = 1.0
    ) -> Speech | Planned:
        """A clause, given the words around it. The same arguments give the same sound."""


def choose_voice(asked: str, checkpoint: Path, language: str) -> str:
    """`auto` takes the language's Piper voice, if the checkpoint's own does not speak it."""
    voice = resolve_voice(asked, checkpoint)
    if (spoken := spoken_language(voice, checkpoint)) is None or spoken == language:
        return voice
    advice = "Give --voice a Piper voice that has it."
    if asked == "auto" and (piper := PIPER_VOICES.get(language)):
        from duplexlm.tts.piper import locate_piper

        try:
            phonemizer_for(language)
            locate_piper(piper)
        except DuplexError as error:  # A checkpoint that worked offline must go on working.
            advice = f"{piper} has it, but {error}"
        else:
            return piper
    _log.warning("The voice speaks %s and lacks %s. %s", name_of(spoken), name_of(language), advice)
    return voice


def open_voice(
    name: str, checkpoint: Path, threads: int = 1, pronunciations: Pronunciations | None = None
) -> Voice:
    """`name` comes from `choose_voice`. Only Piper and Kokoro import ONNX Runtime."""
    if name == "native":
        return NativeVoice(read_voice(checkpoint).planner, pronunciations)
    if name.partition(":")[0] == "kokoro":
        from duplexlm.tts.kokoro import Kokoro

        return Kokoro(name.partition(":")[2] or "af_heart", threads, pronunciations)
    from duplexlm.tts.piper import Piper

    return Piper(name, threads, pronunciations)
