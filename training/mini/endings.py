"""Texts that are finished, unfinished, or ask for time. All three come from the same sentences."""

import random
import re
import string
from pathlib import Path
from types import ModuleType

from duplexlm.model.features import split_words
from duplexlm.train.exchanges import Exchange
from training.pack import read_rows, speech_rows, split_of


def english_sentences(pack: Path, split: str) -> list[str]:
    """What the user's side of the corpora lacks: read prose, and a clerk's side of a call."""
    said = [
        sentence
        for dialogue in read_rows(pack / "text/dialogues_sgd.jsonl.gz")[:800]
        for turn in dialogue["turns"]
        if turn["speaker"] == "agent"
        for sentence in re.split(r"(?<=[.?!]) ", turn["text"])
    ]
    read = [row["text"] for row in speech_rows(pack, split) if row["text"]]
    return [text for text in said if text and split_of(text.casefold()) == split] + read * 3


def compose_endings(
    wording: ModuleType, exchanges: list[Exchange], sentences: list[str], count: int
) -> list[Exchange]:
    rng = random.Random("train")
    turns = [e.user for e in exchanges if e.user and not any(h in e.user for h in wording.HOLDS)]

    def finished() -> str:
        if rng.random() < 0.04:
            return " ".join(rng.choices(wording.NUMBERS, k=rng.randint(1, 7)))
        if rng.random() < 0.06:
            return f"{rng.choice(wording.HESITATIONS)} {rng.choice(wording.SHORT_ANSWERS)}"
        text = rng.choice(turns if rng.random() < 0.7 else sentences)
        # A request that follows "hold on" takes it back.
        return f"{rng.choice(wording.HOLDS)} {text}" if rng.random() < 0.04 else text

    def unfinished() -> str:
        while len(words := finished().split()) < 3:
            pass
        kept = words[: rng.randint(1, len(words) - (rng.random() < 0.85))]
        trails_off = len(kept) == len(words) or rng.random() < 0.15
        trails_off |= " ".join(split_words(" ".join(kept))) in wording.SHORT_ANSWERS
        return " ".join(kept + [rng.choice(wording.TRAILING_WORDS)] * trails_off)

    def hold() -> str:
        before = rng.choice([unfinished(), unfinished(), "", "", rng.choice(wording.PREAMBLES)])
        asking = " ".join(rng.choices(wording.HOLDS, k=rng.choice([1, 1, 1, 2])))
        return f"{before} {asking} {rng.choice(wording.AFTER_HOLDS)}".strip()

    def blurred(text: str, kind: str) -> str:
        """Length must tell nothing, and a word never seen is most often a name that ends a turn."""
        if kind == "hold":
            return text
        words = text.split()[-rng.choice([2, 3, 4, 5, 6, 9, 9]) :]
        for place in range(len(words)):
            is_last = place == len(words) - 1
            if rng.random() < (0.05 if is_last and kind == "unfinished" else 0.12):
                words[place] = "".join(rng.choices(string.ascii_lowercase, k=5)) + words[place][-2:]
        return " ".join(words)

    makers = rng.choices([finished, unfinished, hold], [52, 40, 8], k=count)
    return [Exchange(kind=make.__name__, user=blurred(make(), make.__name__)) for make in makers]
