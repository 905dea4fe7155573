"""Real people's numbers, spellings and one-word answers, each with a question that it answers."""

from collections import defaultdict
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from numpy.random import Generator

from duplexlm._clock import SAMPLE_RATE, Audio, samples
from training.mini.clips import Clip
from training.mini.sounds import pick
from training.pack import packed_clips

DIGITS = {"ZERO", "OH", "ONE", "TWO", "THREE", "FOUR", "FIVE", "SIX", "SEVEN", "EIGHT", "NINE"}
_COMMANDS = {"ENTER", "ERASE", "RUBOUT", "GO", "HELP", "REPEAT", "START", "STOP"}
_ASKING = ["What is your {}?", "What's your {}?", "And your {}?", "Your {}, please?", "The {}?"]
_SPELLING = ["Could you spell that?", "How is that spelled?", "Please spell it.", "Your name?"]
_YES_OR_NO = ["Shall I book it?", "Is that right?", "Anything else?", "Do you want that?", ""]
_COUNTING = ["How many people?", "How many nights?", "Which option?", "Which floor?", ""]
# What is asked for, and the lengths of the groups in which it may be given.
_NUMBERS = [
    ("phone number", "334"), ("phone number", "334"), ("mobile number", "3322"),
    ("card number", "4444"), ("zip code", "32"), ("zip code", "5"), ("PIN", "4"), ("PIN", "22"),
    ("room number", "3"), ("security code", "3"), ("table number", "2"), ("order number", "44"),
    ("six-digit code", "33"),
]  # fmt: skip
Answer = tuple[str, list[Clip]]  # the question, and the parts of its answer


class Dictation:
    def __init__(self, pack: Path, split: str) -> None:
        self._forms: list[tuple[list[str], Clip]] = []
        self._words: list[Clip] = []
        self._digits: dict[str, list[Audio]] = defaultdict(list)
        for row, audio in packed_clips(pack, "dictation", split):
            if row["source"] == "fsdd":
                self._digits[row["speaker"]].append(audio)
            elif len(words := row["text"].split()) > 1:
                self._forms.append((words, Clip.spoken(audio)))
            else:
                self._words.append(Clip.spoken(audio))

    def form(self, rng: Generator) -> Answer:
        words, clip = pick(rng, self._forms)
        if words[0] in _COMMANDS:
            return "", [clip]
        if all(len(word) == 1 for word in words):
            return pick(rng, _SPELLING), [clip]
        thing = "date of birth" if "NINETEEN" in words else "reference"
        if {*words} <= DIGITS:
            things = {5: "zip code", 7: "phone number", 10: "phone number"}
            thing = things.get(len(words), "house number")
        return pick(rng, _ASKING).format(thing), [clip]

    def word(self, rng: Generator) -> Answer:
        if rng.random() < 0.55:
            return pick(rng, _YES_OR_NO), [pick(rng, self._words)]
        return pick(rng, _COUNTING), self._groups("1", rng)

    def digits(self, rng: Generator) -> Answer:
        """Each digit was recorded alone, so only the words can tell where the number ends."""
        thing, sizes = pick(rng, _NUMBERS)
        return pick(rng, _ASKING).format(thing), self._groups(sizes, rng)

    def _groups(self, sizes: str, rng: Generator) -> list[Clip]:
        own, groups = pick(rng, list(self._digits.values())), []
        for size in sizes:
            digits = [
                np.pad(pick(rng, own), (0, samples(rng.uniform(0, 0.1)))) for _ in range(int(size))
            ]
            groups.append(np.pad(np.concatenate(digits), samples(0.2)))
        whole = Clip.spoken(np.concatenate(groups))
        edges = accumulate((len(group) / SAMPLE_RATE for group in groups), initial=0.0)
        parts = [whole.between(start, end) for start, end in pairwise(edges)]
        return parts if all(part.spans for part in parts) else self._groups(sizes, rng)
