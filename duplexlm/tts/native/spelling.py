"""Words to units: each sound or letter, and after each word a gap."""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import regex
from anyascii import anyascii
from num2words import num2words

from duplexlm.tts import english, german
from duplexlm.tts.native.config import VoiceConfig
from duplexlm.tts.phonemes import phonemizer_for
from duplexlm.tts.speech import GAPS, NO_PAUSE, gap_after

STRESSES = "ˈˌ"
_RULES = {"en": english.spoken, "de": german.spoken}
_LETTER = rf"(?![{STRESSES}])[\p{{L}}\p{{N}}]\p{{M}}*[ːʰʲ]?"
# Diphthongs and affricates have no border inside them that could be found.
_SOUND = regex.compile(rf"[{STRESSES}]?(?:[aeoɔ][ɪʊ]|ɔø|tʃ|dʒ|{_LETTER})|\s+")


class Speller:
    def __init__(self, config: VoiceConfig) -> None:
        self._language, self._symbols = config.language, config.symbols
        accent = "en-us" if config.language == "en" else config.language
        self._sounds = phonemizer_for(accent) if config.spelling == "phonemes" else str.casefold

    def spell(self, words: list[str]) -> list[list[str]]:
        """Each word's units. One with nothing to say has none, and passes its mark back."""
        spelled: list[list[str]] = []
        rules = _RULES.get(self._language)
        for reading in rules(words) if rules else map(self._read_out, words):
            units, gap = self._units(reading), gap_after(reading)
            if not units and gap != NO_PAUSE and (said := [word for word in spelled if word]):
                said[-1][-1] = gap
            spelled.append([*units, gap] if units else [])
        return spelled

    def _read_out(self, word: str) -> str:
        with suppress(NotImplementedError):  # num2words lacks the language
            return regex.sub(
                r"\d{1,12}", lambda n: f" {num2words(int(n[0]), lang=self._language)} ", word
            )
        return word

    def _units(self, reading: str) -> list[str]:
        sounds = unicodedata.normalize("NFD", self._sounds(reading.replace("-", " ")))
        if self._symbols:
            sounds = "".join(c if c in self._symbols else self._nearest(c) for c in sounds)
        units = "|".join(_SOUND.findall(sounds)).strip("| ")
        return regex.sub(r"\s[\s|]*\|", f"{NO_PAUSE}|", units).split("|") if units else []

    def _nearest(self, symbol: str) -> str:
        return "".join(c for c in anyascii(symbol).lower() if c in self._symbols and c not in GAPS)


def symbols_of(units: Iterable[str]) -> str:
    """The gaps come first, so that their ids are the same in every voice."""
    return GAPS + "".join(sorted(set("".join(units)) - set(GAPS)))
