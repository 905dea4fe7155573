"""What follows a word: nothing, or one of four kinds of pause, in any script."""

import unicodedata

import regex

NO_PAUSE, COMMA, FULL_STOP = " ", ",", "."
GAPS = NO_PAUSE + COMMA + FULL_STOP + "?!"
_MARKS = {"?": r"[?؟]", "!": "!", FULL_STOP: r"\p{STerm}", COMMA: r"[\p{Term}—–]"}


def gap_after(word: str) -> str:
    ending = regex.split(r"[\p{L}\p{N}]", unicodedata.normalize("NFKC", word))[-1]
    return next((gap for gap, mark in _MARKS.items() if regex.search(mark, ending)), NO_PAUSE)
