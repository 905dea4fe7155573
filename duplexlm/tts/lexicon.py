"""The data of gruut's language packages: lexicons, and CRFs for new words and parts of speech.

gruut itself is not used, since it installs a top-level `tests` package. Each CRF is given the
features that gruut trained it on.
"""

import sqlite3
import string
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path

import pycrfsuite


class _Lexicon(Mapping[str, str]):
    """Each lower-case word's usual phonemes. A dictionary of them would take 25 MB more."""

    def __init__(self, language: str) -> None:
        self._run = sqlite3.connect(":memory:", check_same_thread=False).execute
        self._run("ATTACH ? AS gruut", [str(_data(language, "espeak/lexicon.db"))])
        self._run("CREATE TABLE words (word PRIMARY KEY, sounds) WITHOUT ROWID")
        self._run(
            "INSERT OR IGNORE INTO words SELECT word, replace(phonemes, ' ', '') "
            "FROM word_phonemes WHERE role = '' ORDER BY word, pron_order, id DESC"
        ).connection.commit()
        self._run("DETACH gruut")

    def __getitem__(self, word: str) -> str:
        if not (row := self._run("SELECT sounds FROM words WHERE word = ?", [word]).fetchone()):
            raise KeyError(word)
        return row[0]

    def __iter__(self) -> Iterator[str]:
        return (word for (word,) in self._run("SELECT word FROM words"))

    def __len__(self) -> int:
        return self._run("SELECT count(*) FROM words").fetchone()[0]

    def symbols(self) -> set[str]:
        return set(self._run("SELECT group_concat(sounds, ' ') FROM words").fetchone()[0])


lexicon = cache(_Lexicon)


def look_up(word: str, language: str) -> str:
    """The phonemes of a lower-case word. Those of a new word are guessed."""
    known = lexicon(language)
    return known.get(word) or known.get(word.replace("'", "")) or _guess(word, language)


def parts_of_speech(tokens: list[str]) -> list[str]:
    """The Penn Treebank tag of each English word or mark."""

    def describe(n: int, offset: int) -> dict[str, str | int]:
        token = tokens[n + offset]
        features: dict[str, str | int] = {
            "bias": 1,
            "word": b64encode(token.encode()).decode(),
            "len(word)": len(token),
            "word.ispunctuation": token in string.punctuation,
            "word.isdigit()": token.isdigit(),
        }
        for k in (2, 3):
            features |= {f"word[:{k}]": token[:k], f"word[-{k}:]": token[-k:]}
        return {f"{offset:+}:{name}" if offset else name: v for name, v in features.items()}

    rows = []
    for n in range(len(tokens)):
        rows.append(row := dict[str, str | int](BOS=n == 0, EOS=n == len(tokens) - 1))
        for other in range(max(0, n - 2), min(len(tokens), n + 3)):
            row |= describe(n, other - n)
    return _crf("en", "pos/model.crf").tag(rows)


def _guess(word: str, language: str) -> str:
    letters = [b64encode(letter.encode()).decode() for letter in word]
    features = [
        {"bias": 1, "grapheme": letter, "begin": n == 0, "end": n == len(word) - 1}
        | {f"grapheme{k:+}": letters[n + k] for k in range(-3, 4) if k and 0 <= n + k < len(word)}
        for n, letter in enumerate(letters)
    ]
    labels = _crf(language, "espeak/g2p/model.crf").tag(features)
    return b"".join(map(b64decode, labels)).decode().replace("_", "").replace("|", "")


@cache
def _crf(language: str, name: str) -> pycrfsuite.Tagger:
    tagger = pycrfsuite.Tagger()
    tagger.open(str(_data(language, name)))
    return tagger


def _data(language: str, name: str) -> Path:
    return Path(str(files(f"gruut_lang_{language}") / name))
