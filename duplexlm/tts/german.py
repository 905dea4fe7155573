"""Write German numbers, units and abbreviations as they are spoken."""

import re
from decimal import Decimal

from num2words import num2words

MONTHS = "Januar|Februar|März|April|Mai|Juni|Juli|August|September|Oktober|November|Dezember"
_SHORT_FORMS = {
    "z.B.": "zum Beispiel", "d.h.": "das heißt", "ca.": "circa", "usw.": "und so weiter",
    "bzw.": "beziehungsweise", "Dr.": "Doktor", "Nr.": "Nummer", "Mio.": "Millionen",
    "Mrd.": "Milliarden", "km/h": "Stundenkilometer", "km": "Kilometer", "kg": "Kilogramm",
    "cm": "Zentimeter", "°C": "Grad Celsius", "°": "Grad", "%": "Prozent", "€": "Euro",
    "$": "Dollar", "&": "und", "+": "plus", "×": "mal", "=": "gleich",
}  # fmt: skip
_SHORT = re.compile(rf"(?<![^\W\d])({'|'.join(map(re.escape, _SHORT_FORMS))})(?![^\W\d])")
_NUMBER = re.compile(r"(\d{1,3}(?:\.\d{3}){1,3}(?!\d)|\d{1,12})(?:,(\d{1,9}))?")


def spoken(words: list[str]) -> list[str]:
    """One reading for each word."""
    return list(map(_reading, ["", *words], words, [*words[1:], ""]))


def _reading(before: str, word: str, after: str) -> str:
    if re.fullmatch(r"\d{1,2}\.", word) and re.match(f"{MONTHS}|Jahrhundert", after):
        is_inflected = before.lower() in ("am", "vom", "zum", "im", "dem", "den", "des")
        return num2words(int(word[:-1]), lang="de", to="ordinal") + "n" * is_inflected
    if word.startswith("Uhr") and re.fullmatch(r"\d{1,2}:\d\d", before):
        return word[3:]  # It has been said, between the hour and the minutes.
    if year := re.fullmatch(r"(1[1-9]\d\d)(\W*)", word):
        return num2words(int(year[1]), lang="de", to="year") + year[2]
    word = re.sub(r"\b(\d{1,2}):(?:00|0?(\d{1,2}))\b", r"\1 Uhr \2", word)
    word = re.sub(r"^[-−](?=\d)", "minus ", word)
    word = _SHORT.sub(lambda short: f" {_SHORT_FORMS[short[0]]}", word)
    return " ".join(_NUMBER.sub(_number, word).split()).replace(" .", ".").replace(" ,", ",")


def _number(match: re.Match[str]) -> str:
    whole = match[1].replace(".", "")
    return f" {num2words(Decimal(f'{whole}.{match[2]}') if match[2] else int(whole), lang='de')} "
