"""Words, without their context, to the eSpeak phonemes that the voices were trained on.

eSpeak is GPL, so English and German come from lexicons, and other languages call an eSpeak that
the user has installed.
"""

import re
import shutil
import subprocess
from collections.abc import Callable
from functools import lru_cache, partial

from anyascii import anyascii

from duplexlm._errors import DuplexError
from duplexlm.tts import english, german
from duplexlm.tts.lexicon import lexicon, look_up

Phonemizer = Callable[[str], str]
BUILT_IN = ("en", "de")
VOWELS = "aeiouæɐɑɒɔəɚɛɜɪʊʌᵻ"

# Phonemes that are already chosen travel through the text in a private plane of Unicode.
_PLANE = 0xF0000
LITERAL = "[\U000f0000-\U000fffff]+"
# The lexicon gives these as they sound before a vowel, or as letters.
_IN_ISOLATION = {"at": "æt", "it": "ɪt", "that": "ðæt", "but": "bˌʌt", "what": "wˌʌt",
                 "not": "nˌɑːt", "mm": "m", "hmm": "hˈʌm", "hm": "hˈʌm", "read": "ɹˈiːd",
                 "can": "kæn", "mhm": "m hˈʌm", "ok": "oʊkˈeɪ", "json": "dʒˈeɪsən",
                 "jpeg": "dʒˈeɪpɛɡ"}  # fmt: skip
# Capitals are spelled if there are up to three, and else said if they can be. But for these:
_SAID = re.compile(
    "NOT|NO|YES|ALL|AND|THE|YOU|ARE|BUT|FOR|NOW|NEW|OFF|ON|ANY|ONE|TWO|DO|IS|OUT|TOO|OK|"
    "PIN|SIM|ZIP|RAM|ROM|GIF|LAN|JSON|JPEG"
)
_SPELLED = re.compile(
    "UCLA|USDA|ACLU|ESPN|ADHD|ASAP|NAACP|YMCA|YWCA|NCAA|AARP|ASPCA|IEEE|NYSE|OECD"
)
_SAYABLE = re.compile(r"[^AEIOU][HLRT]?([AEIOUY]{1,2}[^AEIOU]{1,2})*[AEIOUY]{1,2}[^AEIOU]{0,2}")
_VOWEL = f"[ˈˌ]?[{VOWELS}]"
# The lexicon is American, and many Piper voices learned from British phonemes.
_TO_BRITISH = [
    (r"ɑː(?!ɹ)", "ɒ"), (r"ɔ(?![ːɪ])", "ɒ"), ("oʊ", "əʊ"), ("oː", "ɔː"), ("æ", "a"), ("ɾ", "t"),
    ("ʔn̩", "tən"), ("ᵻ", "ɪ"), (rf"ɚ(?={_VOWEL})", "əɹ"), ("ɚ", "ə"),
    (rf"ɪɹ(?!{_VOWEL})", "iə"), (rf"ɛɹ(?!{_VOWEL})", "eə"), (rf"ʊɹ(?!{_VOWEL})", "ʊə"),
    (rf"ɹ(?!{_VOWEL})", ""),
]  # fmt: skip


def phonemizer_for(espeak_voice: str, prefers_espeak: bool = False) -> Phonemizer:
    """A function from a word or a few to their phonemes, without punctuation."""
    if espeak_voice.split("-")[0] == "en":
        return partial(_phonemize, _english, _TO_BRITISH if espeak_voice != "en-us" else [])
    if espeak_voice == "de" and not (prefers_espeak and shutil.which("espeak-ng")):
        return partial(_phonemize, _german, [])
    if not shutil.which("espeak-ng"):
        raise DuplexError(
            f"this voice speaks '{espeak_voice}', and only English and German are built in. "
            "Install espeak-ng and put it on PATH."
        )
    return partial(_phonemize, partial(_espeak, voice=espeak_voice), [])


def literal(phonemes: str) -> str:
    """Text that every phonemizer reads as exactly these phonemes."""
    return "".join(chr(_PLANE + ord(symbol)) for symbol in phonemes)


def with_s(stem: str) -> str:
    """The phonemes of an English plural or possessive."""
    return stem + ("ᵻz" if stem[-1] in "szʃʒ" else "s" if stem[-1] in "ptkfθ" else "z")


def _phonemize(look: Phonemizer, accent: list[tuple[str, str]], text: str) -> str:
    parts = []
    for given, possessive, plain in re.findall(f"({LITERAL})(['’]s\\b)?|([^{LITERAL[1:]})", text):
        sounds = "".join(chr(ord(symbol) - _PLANE) for symbol in given) or look(plain)
        parts.append(with_s(sounds) if possessive else sounds)
    phonemes = " ".join(filter(None, parts))
    for pattern, replacement in accent:
        phonemes = re.sub(pattern, replacement, phonemes)
    return phonemes


@lru_cache(maxsize=10_000)
def _english(text: str) -> str:
    plain = "".join(anyascii(c) if c.isalnum() or c == "’" else c for c in text)
    plain = plain.replace("(s)", "s")
    if re.search(r"\d", plain):
        plain = " ".join(english.spoken(plain.split()))
    words = re.findall(r"[A-Za-z]+(?:['-][A-Za-z]+)*", plain)
    return " ".join(filter(None, map(_english_word, words)))


def _english_word(word: str) -> str:
    lower, known = word.lower(), lexicon("en")
    if "-" in word and not (word[1:].islower() and lower in known):
        return " ".join(_english_word(part) if part != "A" else "ˈeɪ" for part in word.split("-"))
    if plural := re.fullmatch(r"([A-Z]{2,}|[B-HJ-Z](?='))'?s", word):
        return with_s(_english_word(plural[1]))
    if len(halves := re.split(r"(?<=[a-z]{3})(?=[A-Z])|(?<=^[ie])(?=[A-Z])", word)) > 1:
        return " ".join(map(_english_word, halves))  # "OpenAI", "iPad"
    if re.fullmatch("[A-Z]{2,}", word) and not _is_said(word):
        return " ".join("ˈeɪ" if letter == "a" else known[letter] for letter in lower)
    if lower.endswith("'s") and lower not in known and (stem := _english_word(word[:-2])):
        return with_s(stem)
    lower = re.sub("^(h?)m{2,}$", r"\1mm", lower)
    is_sayable = re.search("[aeiouy]|^(shh+|pss+t|pff+t|[bg]rr+|zz+)$", lower)
    if not is_sayable and lower not in known and lower not in _IN_ISOLATION:
        return " ".join(known[letter] for letter in lower if letter in known)
    return _IN_ISOLATION.get(lower) or look_up(lower, "en")


def _is_said(capitals: str) -> bool:
    """NASA is said as a word, and HTML or UCLA is spelled."""
    if len(capitals) <= 3 or _SAID.fullmatch(capitals):
        return bool(_SAID.fullmatch(capitals))
    is_word = capitals.lower() in lexicon("en") and re.search("[AEIOUY]", capitals)
    return bool(is_word or _SAYABLE.fullmatch(capitals)) and not _SPELLED.fullmatch(capitals)


@lru_cache(maxsize=10_000)
def _german(text: str) -> str:
    if re.search(r"\d", text):
        text = " ".join(german.spoken(text.split()))
    plain = "".join(c if c in "äöüÄÖÜß" else anyascii(c) for c in text)
    spelled = re.sub(r"\b[A-Z]{2,3}\b", lambda capitals: " ".join(capitals[0]), plain)
    words = re.findall(r"[^\W_]+", spelled.replace("'", ""))
    known = lexicon("de")
    words = [word if word in known else word.replace("ß", "ss") for word in map(str.lower, words)]
    return " ".join(filter(None, (look_up(word, "de") for word in words)))


@lru_cache(maxsize=10_000)
def _espeak(word: str, voice: str) -> str:
    command = ["espeak-ng", "-q", "--ipa", "-v", voice, "--stdin"]
    result = subprocess.run(command, input=word, capture_output=True, encoding="utf-8", check=False)
    if result.returncode:
        raise DuplexError(f"espeak-ng has no voice '{voice}'. Install a newer espeak-ng.")
    return " ".join(re.sub(r"\([a-z-]+\)", "", result.stdout).split())  # Drop language switches.
