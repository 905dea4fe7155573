"""Find a name in a transcript, however the recogniser has spelled it."""

import re
from functools import lru_cache

from duplexlm.addressee.sentence import Name
from duplexlm.tts.phonemes import phonemizer_for

_WORD = re.compile(r"[^\W_]+")
_MOST_DIFFERENCE, _MOST_IF_UNSURE = 0.27, 0.4  # of the name's length
_VOWELS = "aeiouæɐɑɒɔəɚɛɜɪʊʌᵻ"
_ALIKE = (_VOWELS, "tdɾʔ", "pb", "kɡ", "fvθ", "szθ", "ʃʒ", "mnŋ", "lɹ", "ji", "wu", "vbw")


def marked(text: str, name: Name, mark: str) -> str:
    """With `mark` for each word or run of words that sounds like the name."""
    words, parts = list(_WORD.finditer(text)), _WORD.findall(name.text)
    sound, found = _sound(" ".join(parts)), []
    most = _MOST_IF_UNSURE if name.is_unsure else _MOST_DIFFERENCE
    for first, word in enumerate(words):
        for last in words[first : first + len(parts) + 1]:
            heard = text[word.start() : last.end()]
            if _WORD.findall(heard.casefold()) == [part.casefold() for part in parts]:
                found.append((0.0, word.start(), last.end()))
            # Whisper gives a capital to what it takes for a name.
            elif sound and heard[0].isupper() and not re.search(r"[,'’]", heard):
                difference = _distance(_sound(heard), sound) / len(sound)
                found += [(difference, word.start(), last.end())] * (difference <= most)
    spans: list[tuple[int, int]] = []
    for _, start, end in sorted(found):
        if all(end <= other_start or other_end <= start for other_start, other_end in spans):
            spans.append((start, end))
    for start, end in sorted(spans, reverse=True):
        text = text[:start] + mark + text[end:]
    return text


@lru_cache(maxsize=2_000)
def _sound(words: str) -> str:
    """A long vowel or a diphthong counts as its first sound."""
    phonemes = re.sub(r"[ˈˌː\s\u0329]", "", phonemizer_for("en-us")(words.lower()))
    return re.sub(r"(?<=[eaoɔ])[ɪʊ]", "", phonemes)


def _distance(one: str, other: str) -> float:
    """An edit distance in which like sounds, and a vowel more or less, cost little."""

    def missing(sound: str) -> float:
        return 0.7 if sound in _VOWELS + "hjɹ" else 1.2

    def swapped(a: str, b: str) -> float:
        return 0 if a == b else 0.4 if any(a in alike and b in alike for alike in _ALIKE) else 1.4

    row = [sum(map(missing, other[:n])) for n in range(len(other) + 1)]
    for a in one:
        above, row = row, [row[0] + missing(a)]
        for n, b in enumerate(other):
            row.append(
                min(above[n] + swapped(a, b), above[n + 1] + missing(a), row[n] + missing(b))
            )
    return row[-1]
