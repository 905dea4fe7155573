"""Texts that are finished, unfinished, or ask for time. All three come from the same sentences."""

import random
import re
from pathlib import Path

from duplexlm.train.exchanges import Exchange
from training import wording
from training.pack import read_rows, speech_rows, split_of


def _sentences(pack: Path, split: str) -> list[str]:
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


def compose_endings(pack: Path, split: str, turns: list[str], count: int) -> list[Exchange]:
    rng, sentences = random.Random(split), _sentences(pack, split)

    def finished() -> str:
        if rng.random() < 0.04:
            return " ".join(rng.choices(wording.NUMBERS, k=rng.randint(1, 7)))
        text = rng.choice(turns if rng.random() < 0.7 else sentences)
        # A request that follows "hold on" takes it back.
        return f"{rng.choice(wording.HOLDS)} {text}" if rng.random() < 0.04 else text

    def unfinished() -> str:
        while len(words := finished().split()) < 3:
            pass
        kept = words[: rng.randint(1, len(words) - (rng.random() < 0.85))]
        trails_off = len(kept) == len(words) or rng.random() < 0.15
        return " ".join(kept + [rng.choice(wording.TRAILING_WORDS)] * trails_off)

    def hold() -> str:
        before = rng.choice([unfinished(), unfinished(), "", "", rng.choice(wording.PREAMBLES)])
        asking = " ".join(rng.choices(wording.HOLDS, k=rng.choice([1, 1, 1, 2])))
        return f"{before} {asking} {rng.choice(wording.AFTER_HOLDS)}".strip()

    makers = rng.choices([finished, unfinished, hold], [50, 42, 8], k=count)
    return [Exchange(kind=make.__name__, user=make()) for make in makers]
