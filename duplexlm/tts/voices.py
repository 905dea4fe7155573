"""The interface of a voice, and what each value of --voice means."""

import logging
from pathlib import Path
from typing import Protocol

from duplexlm._defaults import PIPER_VOICES
from duplexlm._errors import DuplexError
from duplexlm._language import name_of
from duplexlm.tts.native.files import has_voice, read_voice_config
from duplexlm.tts.phonemes import phonemizer_for
from duplexlm.tts.pronunciation import Pronunciations
from duplexlm.tts.speech import Planned, Speech

_log = logging.getLogger(__name__)


class Voice(Protocol):
    def render(
        self, text: str, seed: int = 0, before: str = "", after: str = "", speed: float = 1.0
    ) -> Speech | Planned:
        """A clause, given the words around it. The same arguments give the same sound."""


def is_native(voice: str) -> bool:
    return voice.partition(":")[0] == "native"


def speakers_of(voice: str, checkpoint: Path) -> list[str]:
    """Those that a conversation may change between, with the chosen one first."""
    names = read_voice_config(checkpoint).speakers if is_native(voice) else []
    if (chosen := voice.partition(":")[2]) not in ("", *names) and is_native(voice):
        known = f"Choose one of {', '.join(names)}" if names else "It has one: use --voice native"
        raise DuplexError(f"{voice}: the model has no such voice. {known}.")
    return sorted(names, key=lambda name: name != chosen)


def choose_voice(asked: str, checkpoint: Path, language: str) -> str:
    """`auto` is the checkpoint's own voice, or Piper's if it has none in its language."""
    voice = asked
    if asked == "auto":
        voice = "native" if has_voice(checkpoint) else "piper"
    if (spoken := _spoken_language(voice, checkpoint)) is None or spoken == language:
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


def _spoken_language(voice: str, checkpoint: Path) -> str | None:
    """A file of the user's is taken on trust."""
    if is_native(voice):
        return read_voice_config(checkpoint).language
    kind, _, name = voice.partition(":")
    if kind == "piper" and name:
        return name.partition("_")[0]
    return "en" if kind in ("piper", "kokoro") else None


def open_voice(
    name: str, checkpoint: Path, threads: int = 1, pronunciations: Pronunciations | None = None
) -> Voice:
    """`name` comes from `choose_voice`. Each kind imports only the libraries that it needs."""
    if is_native(name):
        from duplexlm.tts.native.phrasing import NativeVoice
        from duplexlm.tts.native.voice import load_planner

        return NativeVoice(load_planner(checkpoint), pronunciations)
    if name.partition(":")[0] == "kokoro":
        from duplexlm.tts.kokoro import Kokoro

        return Kokoro(name.partition(":")[2] or "af_heart", threads, pronunciations)
    from duplexlm.tts.piper import Piper

    return Piper(name, threads, pronunciations)
