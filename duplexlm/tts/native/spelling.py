"""Words to units: each sound or letter, and after each word a gap."""

import unicodedata
from collections.abc import Iterable

import regex
from anyascii import anyascii

from duplexlm.tts.native.config import VoiceConfig
from duplexlm.tts.phonemes import phonemizer_for
from duplexlm.tts.pronunciation import Pronouncer, Pronunciations
from duplexlm.tts.speech import COMMA, GAPS, NO_PAUSE, gap_after

STRESSES = "ˈˌ"
_LETTER = rf"(?![{STRESSES}])[\p{{L}}\p{{N}}]\p{{M}}*[ːʰʲ]?"
# Diphthongs and affricates have no border inside them that could be found.
_SOUND = regex.compile(rf"[{STRESSES}]?(?:[aeoɔ][ɪʊ]|ɔø|tʃ|dʒ|{_LETTER})")

# For sounds that a corpus may well lack, where the nearest letter would not do.
_SIMILAR = {"x": "kh", "c": "k", "q": "k", "g": "ɡ", "r": "ɹ", "y": "i", "w": "v", "ʔ": "t",
            "ʒ": "ʃ", "θ": "s", "ð": "d"}  # fmt: skip


class Speller:
    def __init__(self, config: VoiceConfig, pronunciations: Pronunciations | None = None) -> None:
        accent = "en-us" if config.language == "en" else config.language
        phonemize = phonemizer_for(accent) if config.spelling == "phonemes" else None
        self._pronouncer = Pronouncer(config.language, phonemize, pronunciations)
        self._symbols = config.symbols

    def spell(self, words: list[str]) -> list[list[str]]:
        """Each word's units. One with nothing to say has none, and passes its mark back."""
        spelled: list[list[str]] = []
        for reading, sounds in self._pronouncer.pronounce(words):
            units, gap = self._units(sounds), gap_after(reading)
            if not units and gap != NO_PAUSE and (said := [word for word in spelled if word]):
                said[-1][-1] = gap
            spelled.append([*units, gap] if units else [])
        return spelled

    def _units(self, sounds: str) -> list[str]:
        units = []
        for part in unicodedata.normalize("NFD", sounds).split():
            known = (
                c if not self._symbols or c in self._symbols else self._nearest(c) for c in part
            )
            if found := _SOUND.findall("".join(known)):
                units += [*found, COMMA if part.endswith(COMMA) else NO_PAUSE]
        return units[:-1]

    def _nearest(self, symbol: str) -> str:
        letters = symbol if symbol in _SIMILAR else anyascii(symbol).lower()
        choices = (letter + _SIMILAR.get(letter, "") for letter in letters if letter not in GAPS)
        return "".join(next((c for c in each if c in self._symbols), "") for each in choices)


def symbols_of(units: Iterable[str]) -> str:
    """The gaps come first, so that their ids are the same in every voice."""
    return GAPS + "".join(sorted(set("".join(units)) - set(GAPS)))
