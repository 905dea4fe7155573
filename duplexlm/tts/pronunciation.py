"""The front end that every voice shares: written words to what is said, and to its phonemes."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from num2words import num2words

from duplexlm._errors import DuplexError, gist
from duplexlm.tts import english, german
from duplexlm.tts.homographs import disambiguated
from duplexlm.tts.lexicon import lexicon
from duplexlm.tts.phonemes import LITERAL, VOWELS, Phonemizer, literal
from duplexlm.tts.speech import COMMA, NO_PAUSE, gap_after

FORMAT_VERSION = 1
Pronunciations = Mapping[str, str]  # a respelling, or /IPA/, for each written word or phrase

_MOST_BYTES = 200_000
NORMALISERS = {"en": english.spoken, "de": german.spoken}
# From the IPA of dictionaries, and of keyboards, to eSpeak's.
_TO_ESPEAK = {"g": "ɡ", "'": "ˈ", ":": "ː", r"[.\u0361]": "", "ʤ": "dʒ", "ʧ": "tʃ"}
_TO_AMERICAN = {"r": "ɹ", "ɝː?": "ɜː", "ɒ": "ɑː", "əʊ": "oʊ", "ɫ": "l", "e(?!ɪ)": "ɛ",
                f"([ˈˌ])([^{VOWELS} ]+)": r"\2\1"}  # fmt: skip


def read_pronunciations(path: Path) -> dict[str, str]:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise ValueError(f"it is over {_MOST_BYTES // 1000} kB")
        is_utf16 = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        saved = tomllib.loads(content.decode("utf-16" if is_utf16 else "utf-8-sig"))
        if (version := saved.pop("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise ValueError(f"its format is {version!r}, and this duplexlm reads {FORMAT_VERSION}")
        if list(saved) != ["words"] or not isinstance(saved["words"], dict):
            raise ValueError("it must hold one table, [words]")
        for written, said in saved["words"].items():
            if not isinstance(said, str):
                raise ValueError(f"`{written}` needs a string, and quotes if it has a full stop")
            if not written.strip() or not any(map(str.isalnum, said)):
                raise ValueError(f"`{written}` = `{said}` has nothing to read or nothing to say")
    except (OSError, ValueError) as error:
        raise DuplexError(
            f"{path}: not a file of pronunciations ({gist(error)}). Write UTF-8 TOML: a line "
            '[words], then lines such as "Nguyen" = "win".'
        ) from error
    return dict(saved["words"])


class Pronouncer:
    def __init__(
        self, language: str, phonemize: Phonemizer | None, pronunciations: Pronunciations | None
    ) -> None:
        """Without `phonemize`, the voice reads letters."""
        self._language, self._phonemize = language, phonemize
        self._own = {
            " ".join(_nfc(written).split()): self._respelled(written, said.strip())
            for written, said in (pronunciations or {}).items()
        }
        # An entry in lower case stands for any case.
        options = (
            f"(?i:{re.escape(written)})" if written.islower() else re.escape(written)
            for written in sorted(self._own, key=lambda written: (-len(written), written))
        )
        self._own_rule = (
            rf"(?u)(?<!\w)({'|'.join(options)})(?!\w|['’](?!s\b)\w)",
            self._own_reading,
        )

    def pronounce(self, words: list[str]) -> list[tuple[str, str]]:
        """For each written word, its reading with its punctuation, and that reading's sounds."""
        words = [re.sub(LITERAL, "", _nfc(word)) for word in words]
        if self._own:
            words = english.rewritten(words, [self._own_rule])
        normalise = NORMALISERS.get(self._language)
        readings = normalise(words) if normalise else list(map(self._read_out, words))
        if self._language != "en" or not self._phonemize:
            return [(reading, self._sounds(reading)) for reading in readings]
        sounds = list(map(self._sounds, disambiguated(readings)))
        ends = [True, *(gap_after(reading) not in (NO_PAUSE, COMMA) for reading in readings)]
        return [
            (reading, _stressed(sounds[n]) if ends[n] and ends[n + 1] else sounds[n])
            for n, reading in enumerate(readings)
        ]

    def _sounds(self, reading: str) -> str:
        """Commas inside a reading are kept, as between the groups of a telephone number."""
        parts = map(self._phonemize or _letters, reading.replace("—", ", ").split(", "))
        return ", ".join(filter(None, parts))

    def _read_out(self, word: str) -> str:
        with suppress(NotImplementedError):  # num2words lacks the language
            return re.sub(
                r"\d{1,12}", lambda n: f" {num2words(int(n[0]), lang=self._language)} ", word
            )
        return word

    def _own_reading(self, written: str) -> str | None:
        return self._own.get(written) or self._own.get(written.lower())

    def _respelled(self, written: str, said: str) -> str:
        if not re.fullmatch("/.+/", said):
            return _nfc(said)
        if not self._phonemize:
            raise DuplexError(f"{written} = {said}: this voice reads letters. Respell the word.")
        sounds, is_english = said[1:-1], self._language == "en"
        for theirs, ours in (_TO_ESPEAK | (_TO_AMERICAN if is_english else {})).items():
            sounds = re.sub(theirs, ours, sounds)
        known = lexicon("en").symbols() if is_english else set(sounds)
        if unknown := [symbol for symbol in sounds if symbol not in known or ord(symbol) > 0xFFFD]:
            raise DuplexError(
                f"{written} = {said}: the voice has no sound `{unknown[0]}`. Use the nearest that "
                "its language has, or respell the word."
            )
        return literal(sounds)


def _stressed(sounds: str) -> str:
    """The lexicon gives "you" or "where" as they sound in passing, not as a whole sentence."""
    return sounds if "ˈ" in sounds else re.sub(f"ˌ?([{VOWELS}])", r"ˈ\1", sounds, count=1)


def _letters(text: str) -> str:
    return text.casefold().replace("-", " ").strip(".,;:!?")


def _nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)
