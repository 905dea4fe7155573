"""Words to the eSpeak phonemes that Piper voices were trained on.

eSpeak is GPL, so English and German come from gruut's lexicons, and other languages call an eSpeak
that the user has installed.
"""

import re
import shutil
import sqlite3
import subprocess
import threading
from collections.abc import Callable
from contextlib import closing
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import gruut
from anyascii import anyascii

from duplexlm._errors import DuplexError
from duplexlm._files import atomic, cache_folder

Phonemizer = Callable[[str], str]
BUILT_IN = ("en", "de")

_BREAKS = str.maketrans({"/": " ", "–": " ", "—": ", "})
# The lexicon gives these as they sound before a vowel, or as letters.
_IN_ISOLATION = {"at": "æt", "it": "ɪt", "that": "ðæt", "but": "bˌʌt", "what": "wˌʌt",
                 "not": "nˌɑːt", "mm": "m", "hmm": "hˈʌm", "read": "ɹˈiːd",
                 "can": "kæn"}  # fmt: skip
_VOWEL = "[ˈˌ]?[aeiouæɐɑɒɔəɚɛɜɪʊʌᵻ]"
# gruut's lexicon is American, and many Piper voices learned from British phonemes.
_TO_BRITISH = [
    (r"ɑː(?!ɹ)", "ɒ"), (r"ɔ(?![ːɪ])", "ɒ"), ("oʊ", "əʊ"), ("oː", "ɔː"), ("æ", "a"), ("ɾ", "t"),
    ("ʔn̩", "tən"), ("ᵻ", "ɪ"), (rf"ɚ(?={_VOWEL})", "əɹ"), ("ɚ", "ə"),
    (rf"ɪɹ(?!{_VOWEL})", "iə"), (rf"ɛɹ(?!{_VOWEL})", "eə"), (rf"ʊɹ(?!{_VOWEL})", "ʊə"),
    (rf"ɹ(?!{_VOWEL})", ""),
]  # fmt: skip


def phonemizer_for(espeak_voice: str, prefers_espeak: bool = False) -> Phonemizer:
    """A function from a word or a few to their phonemes, without punctuation."""
    if espeak_voice.split("-")[0] == "en":
        return partial(_english, british=espeak_voice != "en-us")
    if espeak_voice == "de" and not (prefers_espeak and shutil.which("espeak-ng")):
        return _german
    if not shutil.which("espeak-ng"):
        raise DuplexError(
            f"this voice speaks '{espeak_voice}', and only English and German are built in. "
            "Install espeak-ng and put it on PATH."
        )
    return partial(_espeak, voice=espeak_voice)


@lru_cache(maxsize=10_000)
def _english(text: str, british: bool) -> str:
    letters = "".join(anyascii(c) if c.isalnum() or c == "’" else c for c in text)
    phonemes = " ".join(filter(None, map(_english_word, letters.translate(_BREAKS).split())))
    for pattern, replacement in _TO_BRITISH if british else ():
        phonemes = re.sub(pattern, replacement, phonemes)
    return phonemes


def _english_word(word: str) -> str:
    word = re.sub(r"[A-Z]{4,}", _as_a_word_if_it_is_one, word)
    if plural := re.fullmatch(r"\W*([A-Z]{2,})'?s\W*", word):
        stem = _english_word(plural[1])
        return stem + ("ɪz" if stem[-1] in "sʃ" else "s" if stem[-1] == "f" else "z")
    if len(halves := re.split(r"(?<=[a-z]{3})(?=[A-Z])", word)) > 1:  # "OpenAI"
        return " ".join(map(_english_word, halves))
    parts = [_IN_ISOLATION.get(text.lower(), sounds) for text, sounds in _look_up(word, "en-us")]
    phonemes = " ".join(filter(None, parts))
    if re.search(r"\b[A-Z]{2,}", word):
        return re.sub(r"(?<!\S)ɐ(?!\S)", "ˈeɪ", phonemes)  # The letter in "USA", not the article.
    return phonemes


def _as_a_word_if_it_is_one(capitals: re.Match[str]) -> str:
    """NASA can be said, and HTML or UCLA cannot."""
    sayable = re.fullmatch(r"[^AEIOU]{1,3}([AEIOUY]{1,2}[^AEIOU]{1,3})*[AEIOUY]{0,2}", capitals[0])
    is_word = len(capitals[0]) > 5 or (sayable and re.match(r".[HLRT]?[AEIOUY]", capitals[0]))
    return capitals[0].lower() if is_word else capitals[0]


@lru_cache(maxsize=10_000)
def _german(text: str) -> str:
    letters = "".join(c if c in "äöüÄÖÜß" else anyascii(c) for c in text.translate(_BREAKS))
    spelled = re.sub(r"\b[A-Z]{2,3}\b", lambda capitals: " ".join(capitals[0]), letters)
    # Without its marks, so that gruut sees no abbreviation in the last word of a sentence.
    words = re.findall(r"[^\W_]+", spelled.replace("'", ""))
    return " ".join(sounds for word in words for _, sounds in _look_up(word, "de-de") if sounds)


@lru_cache(maxsize=10_000)
def _espeak(word: str, voice: str) -> str:
    command = ["espeak-ng", "-q", "--ipa", "-v", voice, "--stdin"]
    result = subprocess.run(command, input=word, capture_output=True, encoding="utf-8", check=False)
    if result.returncode:
        raise DuplexError(f"espeak-ng has no voice '{voice}'. Install a newer espeak-ng.")
    return " ".join(re.sub(r"\([a-z-]+\)", "", result.stdout).split())  # Drop language switches.


def _look_up(text: str, language: str) -> list[tuple[str, str]]:
    """Each spoken part of the text, with its phonemes. Those of a new word are guessed."""
    processor = _processor(language, threading.get_ident())
    graph, root = processor(text, lang=language)
    sentences = processor.sentences(graph, root, pos=False)
    return [(p.text, "".join(p.phonemes or [])) for each in sentences for p in each if p.is_spoken]


@cache
def _processor(language: str, _thread: int) -> gruut.TextProcessor:
    """A connection to SQLite belongs to one thread."""
    processor = gruut.TextProcessor(default_lang=language, model_prefix="espeak")
    lexicon: Any = processor.get_settings(language).lookup_phonemes
    lexicon.db_path = _indexed(lexicon.db_path, language)
    return processor


def _indexed(database: Path, language: str) -> Path:
    """As it is installed, each new word would read the whole table."""
    path = cache_folder() / f"lexicon-{language}-{database.stat().st_size}.db"
    try:
        if not path.exists():
            with atomic(path) as partial:
                shutil.copyfile(database, partial)
                with closing(sqlite3.connect(partial)) as connection:
                    connection.execute("CREATE INDEX by_word ON word_phonemes (word)")
    except (OSError, sqlite3.Error):
        return database
    return path
