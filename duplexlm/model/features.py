"""The user's recognised words as the model reads them: a whole turn, and how it ends."""

import re
import zlib
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import Literal

import numpy as np
import regex

from duplexlm._language import UNSPACED

BUCKETS = 32_768
ENDING_FEATURES = 12
READING_WIDTH = 9  # the completion head's four chances, four kinds of last mark, and certainty
_MOST_WORDS, _RECENT_WORDS = 40, 7

# When the words were said: in the user's own turn, making the model stop, or while it talked on.
Context = Literal["turn", "interruption", "overlap"]
Meaning = tuple[float, ...]  # a sentence encoder's vector; empty if it is not known


@dataclass(frozen=True)
class WordFeatures:
    hashes: tuple[int, ...]
    meaning: Meaning = ()


def split_words(text: str) -> list[str]:
    """In a script without spaces, each letter counts as one."""
    spaced = regex.sub(rf"{UNSPACED}\p{{M}}*", r" \g<0> ", re.sub("['’]", "", text.casefold()))
    return regex.findall(r"[\p{L}\p{N}_][\p{L}\p{N}\p{M}_]*", spaced)[-_MOST_WORDS:]


def hashed(features: list[str]) -> list[int]:
    return [1 + zlib.crc32(feature.encode()) % (BUCKETS - 1) for feature in features]


def word_features(text: str, context: Context = "turn", meaning: Meaning = ()) -> WordFeatures:
    """Hashed words and pairs of words, which need no vocabulary in any language."""
    words = split_words(text)
    pairs = [f"{a} {b}" for a, b in pairwise(["<start>", *words, "<end>"])]
    marks = f"<length {len(words).bit_length()}>", f"<{context}>"
    return WordFeatures(tuple(hashed([*words, *pairs, *marks])), meaning)


def joint_meaning(parts: list[tuple[str, Meaning]]) -> Meaning:
    """Of utterances in a row, each of which counts by its length. Unknown if any one's is."""
    if not (said := [part for part in parts if part[0].strip()]) or not all(m for _, m in said):
        return ()
    total = sum(len(text) * np.array(meaning) for text, meaning in said)
    return tuple((total / np.linalg.norm(total)).tolist())


class Ending(IntEnum):
    FINISHED = 0
    UNFINISHED = 1
    HOLD = 2  # asks for time, as "let me check" does


def ending_features(text: str) -> list[int]:
    """Always `ENDING_FEATURES` long, and all zeros if there are no words."""
    words = split_words(re.sub(r"\d+", "0", text))
    if not words:
        return [0] * ENDING_FEATURES
    recent = ["<start>", *words][-_RECENT_WORDS:]
    features = [
        *(f"{' '.join(recent[-count:])} <end>" for count in (1, 2, 3)),
        *(f"{a} {b}" for a, b in pairwise(recent)),
        f"{recent[-2]} * <end>",
        f"*{words[-1][-2:]} <end>",
        "<any>",
    ]
    return hashed(features) + [0] * (ENDING_FEATURES - len(features))
